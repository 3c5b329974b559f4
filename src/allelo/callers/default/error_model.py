"""Calibrate the mixture's posteriors, by allowing that a marker does not follow the mixture.

A variant under the probe, a paralogue or compressed clusters make calls wrong that the mixture is
sure of. A small network estimates from a marker's clusters how often a point of each cluster has
each other genotype. The log odds are linear in the point's position and its sample's effects.
``python -m benchmarks.train_error_model`` trains the network.

The kernel has one marker in each SIMD lane, so it is as fast on one sample as on thousands.
"""

import json
import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from allelo.callers.default.dtypes import LABELLING
from allelo.callers.default.kernel_inputs import KernelInputs
from allelo.callers.default.marker_features import (
    MIRROR_INDICES,
    MIRROR_SIGNS,
    N_FEATURES,
    compute_marker_features,
)
from allelo.genetics.chromosomes import Region
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.kernel_arguments import pack_row_indices
from allelo.numerics.simd import (
    Lanes,
    LaneView,
    allocate_lanes,
    allocate_local_lanes,
    exp2_lanes,
    exp_lanes,
    invert_lanes,
    invert_root_lanes,
    load_columns,
    log_lanes,
    pack_lanes,
    store_columns,
    view_floats,
    view_lanes,
    view_scalars,
)

NETWORK_PATH = Path(__file__).with_name("error_model.json")
TRANSITIONS = (0, 1), (0, 2), (1, 0)
"""Pairs of a cluster and a true genotype. The other three follow by exchanging the alleles."""
N_TERMS = 5
"""Of the log2 odds: 1, the z-scores of contrast and strength, and two of ``get_sample_terms``."""
N_COEFFICIENTS = len(TRANSITIONS) * N_TERMS + 1
"""The last is half the log2 of an exponent on the mixture's posteriors."""
FLATTENING_MARGIN = 0.25
"""A negative log2 exponent is shrunk by this towards 0. Slight flattening withholds many correct
calls for each wrong one, and among them the carriers of rare alleles."""
MAX_FEATURE_Z_SCORE, MAX_POINT_Z_SCORE = 4.0, 3.0
MIN_POSTERIOR, MAX_LOG_ODDS = 1e-12, 30.0

_TILE_SIZE = 48  # observations that are copied into lanes at once
_UNIT = np.dtype([("by_order", "f4", 2)])  # an activation, as fitted and with the alleles exchanged
_TILE = np.dtype(
    [
        ("position", "f4", (2, _TILE_SIZE)),
        ("mixture", "f4", (_TILE_SIZE, 3)),
        ("calibrated", "f4", (_TILE_SIZE, 3)),
    ]
)
_TRANSITIONS_FROM = ((1, 0, 0), (2, 0, 1)), ((0, 0, 2), (2, 1, 2)), ((1, 1, 0), (0, 1, 1))
"""For each cluster's two transitions: the genotype, the order of the alleles, and the index in
``TRANSITIONS``."""


class Network(NamedTuple):
    """A perceptron with two hidden layers. Weights are float32 of shape (inputs, outputs).

    ``mean`` and ``deviation`` standardise the features.
    """

    mean: Floats
    deviation: Floats
    weight0: Floats
    bias0: Floats
    weight1: Floats
    bias1: Floats
    weight2: Floats
    bias2: Floats


@cache
def read_network() -> Network:
    """Return the trained network that ships with the package."""
    arrays = json.loads(NETWORK_PATH.read_bytes())
    return Network(**{name: np.array(values, np.float32) for name, values in arrays.items()})


def get_sample_terms(inputs: KernelInputs) -> Floats:
    """Return each observation's log2 heterozygosity, at most 0, and log2 noise: shape (n, 2)."""
    effects, sample = inputs.model.effects, inputs.block.sample
    terms = effects.heterozygosity[sample].clip(0.03, 1), effects.noise[sample].clip(0.5, 3)
    return np.log2(np.column_stack(terms), dtype=np.float32)


def calibrate_posteriors(
    inputs: KernelInputs, clusters: Array, posteriors: Floats, is_curated: Booleans
) -> None:
    """Apply the error model in place. The probability of an outlier is unchanged.

    The sex chromosomes and MT are left as they are, since the network was trained on diploids.

    Parameters
    ----------
    clusters : array of LABELLING, shape (markers, labellings)
    posteriors : C-contiguous float32, shape (markers, observations, 3)
        From ``predict_genotypes``.
    is_curated : shape (markers,)
        Whether a person confirmed the clusters, which also leaves the marker as it is.
    """
    rows = np.flatnonzero((clusters["probability"][:, 0] > 0) & ~is_curated)
    if inputs.block.region not in (Region.AUTOSOME, Region.PAR) or not len(rows):
        return
    fits, network = pack_lanes(clusters.take(rows * clusters.shape[1])), read_network()
    n_units = N_FEATURES + len(network.bias0) + len(network.bias1) + N_COEFFICIENTS
    _calibrate_markers(
        network,
        fits,
        compute_marker_features(inputs, fits),
        pack_row_indices(rows),
        inputs.points,
        get_sample_terms(inputs),
        allocate_lanes(_UNIT, n_units),
        posteriors,
    )


@compile_subroutine
def _apply_layer(weight: Floats, bias: Floats, minimum: float, units: Floats) -> None:
    """Write the layer's outputs, of at least ``minimum``, after its inputs in ``units``."""
    inputs, outputs = view_lanes(units, _UNIT), view_lanes(units[len(weight) :], _UNIT)
    for j in range(len(bias)):
        first = second = bias[j]
        for k in range(len(weight)):
            first += weight[k, j] * inputs[k].by_order[0]
            second += weight[k, j] * inputs[k].by_order[1]
        outputs[j].by_order[0], outputs[j].by_order[1] = max(first, minimum), max(second, minimum)


@compile_subroutine
def _clip_lanes(value: Lanes, limit: float) -> Lanes:
    """Clip to the range from ``-limit`` to ``limit``. NaN becomes ``-limit``."""
    return min(max(value, -limit), limit)


@compile_subroutine
def _run_network(network: Network, features: LaneView, units: Floats) -> LaneView:
    """Return ``N_COEFFICIENTS`` outputs as ``_UNIT`` records. ``units`` is a buffer."""
    inputs = view_lanes(units, _UNIT)
    for k in range(N_FEATURES):
        values = features[k], features[MIRROR_INDICES[k]] * MIRROR_SIGNS[k]
        for order in range(2):
            z_score = (values[order] - network.mean[k]) / network.deviation[k]
            inputs[k].by_order[order] = _clip_lanes(z_score, MAX_FEATURE_Z_SCORE)
    _apply_layer(network.weight0, network.bias0, 0.0, units)
    _apply_layer(network.weight1, network.bias1, 0.0, units[N_FEATURES:])
    _apply_layer(
        network.weight2, network.bias2, -math.inf, units[N_FEATURES + len(network.bias0) :]
    )
    return view_lanes(units[-N_COEFFICIENTS:], _UNIT)


@compile_subroutine
def _compute_odds(
    outputs: LaneView, order: int, transition: int, terms: tuple[Lanes, Lanes, float, float]
) -> Lanes:
    """Return the odds of a transition, given the ``terms`` of its log odds after the first."""
    first, (x, y, heterozygosity, noise) = N_TERMS * transition, terms
    log_odds = outputs[first].by_order[order] + outputs[first + 3].by_order[order] * heterozygosity
    log_odds += outputs[first + 4].by_order[order] * noise
    log_odds += outputs[first + 1].by_order[order] * (x * (1 - 2 * order))
    log_odds += outputs[first + 2].by_order[order] * y
    return exp2_lanes(min(log_odds, MAX_LOG_ODDS))


@compile_subroutine
def _temper_posteriors(tile: LaneView, size: int, exponent: Lanes) -> None:
    """Raise the mixture's posteriors to a power, and preserve each point's sum.

    Each step has its own short loop, whose iterations the processor can overlap.
    """
    for i in range(size):
        p = tile.mixture[i]
        inverse = invert_lanes(max(p[0] + p[1] + p[2], MIN_POSTERIOR))
        for g in range(3):
            tile.calibrated[i, g] = p[g] * inverse + MIN_POSTERIOR
    powers = view_floats(tile.calibrated)
    for j in range(3 * size):
        powers[j] = exponent * log_lanes(powers[j])
    for j in range(3 * size):
        powers[j] = exp_lanes(powers[j])
    for i in range(size):
        p, q = tile.mixture[i], tile.calibrated[i]
        scale = (p[0] + p[1] + p[2]) / (q[0] + q[1] + q[2])
        for g in range(3):
            p[g], q[g] = q[g] * scale, 0


@compile_subroutine
def _apply_transitions(
    fit: LaneView, outputs: LaneView, g: int, samples: Floats, tile: LaneView
) -> None:
    """Divide the posterior of cluster ``g`` among the genotypes, at each point of ``tile``.

    ``samples`` holds the points' ``get_sample_terms``.
    """
    x_scale = invert_root_lanes(fit.covariance[g, 0])
    y_scale = invert_root_lanes(fit.covariance[g, 2])
    (first, first_order, first_index), (second, second_order, second_index) = _TRANSITIONS_FROM[g]
    for i in range(len(samples)):
        x = _clip_lanes((tile.position[0, i] - fit.centre[g, 0]) * x_scale, MAX_POINT_Z_SCORE)
        y = _clip_lanes((tile.position[1, i] - fit.centre[g, 1]) * y_scale, MAX_POINT_Z_SCORE)
        terms = x, y, samples[i, 0], samples[i, 1]
        first_odds = _compute_odds(outputs, first_order, first_index, terms)
        second_odds = _compute_odds(outputs, second_order, second_index, terms)
        kept = tile.mixture[i, g] / (1 + first_odds + second_odds)
        tile.calibrated[i, g] += kept
        tile.calibrated[i, first] += kept * first_odds
        tile.calibrated[i, second] += kept * second_odds


@compile_kernel
def _calibrate_markers(
    network: Network,
    fits: Floats,
    features: Floats,
    rows: Integers,
    points: Floats,
    samples: Floats,
    units: Floats,
    posteriors: Floats,
) -> None:
    """Update ``posteriors`` at ``rows``, of shape (groups, lanes)."""
    n_points, tile = points.shape[2], allocate_local_lanes(_TILE)
    for group in range(len(rows)):
        fit, markers = view_lanes(fits, LABELLING)[group], view_scalars(rows[group])
        outputs = _run_network(network, view_floats(features[group:]), units)
        halves = outputs[N_COEFFICIENTS - 1].by_order
        log_exponent = halves[0] + halves[1]
        exponent = exp2_lanes(max(log_exponent, min(log_exponent + FLATTENING_MARGIN, 0)))
        for start in range(0, n_points, _TILE_SIZE):
            stop = min(start + _TILE_SIZE, n_points)
            for axis in range(2):
                offset, target = axis * n_points, view_floats(tile.position[axis])
                load_columns(points, markers, offset + start, offset + stop, target)
            load_columns(posteriors, markers, 3 * start, 3 * stop, view_floats(tile.mixture))
            _temper_posteriors(tile, stop - start, exponent)
            for g in range(3):
                _apply_transitions(fit, outputs, g, samples[start:stop], tile)
            store_columns(posteriors, markers, 3 * start, 3 * stop, view_floats(tile.calibrated))
