"""Fit each probe set's cluster centres by EM, and call genotypes from all probe sets jointly."""

from typing import NamedTuple

import numpy as np

from allelo.callers.apex import likelihood
from allelo.callers.apex.likelihood import CLUSTERS, N_READINGS, POINT, POINT_FIT, POINT_STATE, SUMS
from allelo.callers.apex.priors import ProbeSetPrior, build_batch_prior, build_chemistry_prior
from allelo.core.batching import N_LANES
from allelo.genetics.chromosomes import HAPLOID_HETEROZYGOSITY
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.kernel_arguments import as_kernel_array
from allelo.numerics.simd import allocate_lanes, pack_lanes, unpack_lanes

_EM_STEPS = 6
_KNOWN_GENOTYPE_ODDS, _INITIAL_SMOOTHING = 30.0, 0.001
_MIN_LOG_SIGNAL_RATIO, _MIN_CLUSTER_FRACTION = np.log(3), 0.1
_NOISE_PRIOR_COUNT, _MIN_NOISE_VARIANCE = 8.0, 0.25**2
_EQUILIBRIUM_COUNT = 10.0


class ProbeSetFit(NamedTuple):
    """The result of fitting a block of markers.

    Attributes
    ----------
    posteriors : shape (markers, observations, 3)
        Of AA, AB and BB. The remainder is the probability that the PCR failed.
    weights : shape (markers, observations, probe sets)
        Each probe set's fraction of the support for the best genotype over the second best.
    clusters : CLUSTERS, shape (markers,)
    """

    posteriors: Floats
    weights: Floats
    clusters: Array


def fit_probe_sets(
    readings: Floats,
    ploidy: Integers,
    background: Floats,
    initial_posteriors: Floats,
    known: Integers | None = None,
) -> ProbeSetFit:
    """Fit the clusters from the chemistry's prior, and compute posteriors.

    Parameters
    ----------
    readings : shape (markers, observations, probe sets, 2)
        From ``compute_log_readings``; NaN where missing.
    ploidy : shape (observations,)
    background : shape (markers, readings)
        From ``estimate_log_background``.
    initial_posteriors : shape (markers, observations, 3)
        Approximate posteriors, which determine the clusters' labels.
    known : shape (markers, observations)
        Genotypes, or -1. They guide the clusters, but are not copied into the posteriors.
    """
    points, prior = _build_points(readings, ploidy, known), build_chemistry_prior()
    membership = (initial_posteriors + _INITIAL_SMOOTHING) * points["known_odds"]
    membership *= (initial_posteriors.sum(axis=2) / membership.sum(axis=2))[..., None]
    count, total = (membership.mT @ points[field] for field in ("is_present", "reading"))
    clusters = build_clusters(
        *prior.estimate_centres(count / prior.noise, total / prior.noise),
        prior.noise,
        _estimate_frequencies(membership.sum(axis=1)),
    )
    return _run_em(points, background, clusters, prior)


def adapt_probe_sets(
    readings: Floats, ploidy: Integers, background: Floats, clusters: Array
) -> ProbeSetFit:
    """Refit ``clusters`` to one batch, with themselves as the prior; see ``fit_probe_sets``."""
    prior = build_batch_prior(clusters, readings[:, ploidy > 0])
    no_data, frequency = np.zeros_like(clusters["centre"]), clusters["frequency"]
    initial = build_clusters(*prior.estimate_centres(no_data, no_data), prior.noise, frequency)
    fit = _run_em(_build_points(readings, ploidy), background, initial, prior)
    _clear_markers(fit, ~frequency.any(axis=1))
    return fit


def _build_points(readings: Floats, ploidy: Integers, known: Integers | None = None) -> Array:
    """Return ``POINT`` records of shape (markers, observations)."""
    points = np.empty(readings.shape[:2], POINT)
    readings = readings.reshape(*points.shape, N_READINGS)
    is_present = np.isfinite(readings) & (ploidy > 0)[:, None]
    points["reading"], points["is_present"] = np.where(is_present, readings, 0), is_present
    points["has_data"] = is_present.any(axis=2)
    points["ploidy_odds"] = points["known_odds"] = 1
    points["ploidy_odds"][:, ploidy == 1, 1] = HAPLOID_HETEROZYGOSITY
    if known is not None:
        points["known_odds"][known[..., None] == np.arange(3)] = _KNOWN_GENOTYPE_ODDS
    return points


def build_clusters(centre: Floats, variance: Floats, noise: Floats, frequency: Floats) -> Array:
    """Return ``CLUSTERS`` records from their fields."""
    clusters = np.empty(len(centre), CLUSTERS)
    clusters["centre"], clusters["centre_variance"] = centre, variance
    clusters["noise"], clusters["frequency"] = noise, frequency
    return clusters


def _run_em(
    points: Array, background: Floats, clusters: Array, prior: ProbeSetPrior
) -> ProbeSetFit:
    n_markers, n_observations = points.shape
    # Each marker fills whole rows of lanes, with copies of its last point that have no weight.
    padded = points.take(np.arange(n_observations + -n_observations % N_LANES), 1, mode="clip")
    padded["has_data"][:, n_observations:] = 0
    point_lanes = pack_lanes(padded.ravel())
    states, fit_lanes = (
        allocate_lanes(kind, len(point_lanes)) for kind in (POINT_STATE, POINT_FIT)
    )
    likelihood.initialise_states(point_lanes, clusters, as_kernel_array(background), states)
    for _ in range(_EM_STEPS):
        sum_lanes = allocate_lanes(SUMS, n_markers)
        likelihood.run_e_step(point_lanes, clusters, states, fit_lanes, sum_lanes)
        sums = sum_lanes.reshape(-1, N_LANES).sum(axis=1).view(SUMS)
        clusters = _run_m_step(clusters, prior, sums)
    fits = unpack_lanes(fit_lanes, POINT_FIT, padded.size).reshape(padded.shape)[:, :n_observations]
    fit = ProbeSetFit(fits["posterior"].copy(), _compute_weights(fits), clusters)
    # Without signal above background, the genotype frequencies alone would decide the calls.
    has_signal = (clusters["centre"] - background[:, None]).max(axis=2) > _MIN_LOG_SIGNAL_RATIO
    min_size = _MIN_CLUSTER_FRACTION * points["has_data"].sum(axis=1, keepdims=True)
    _clear_markers(fit, ~(has_signal & (sums["size"] > min_size)).any(axis=1))
    return fit


def _clear_markers(fit: ProbeSetFit, is_cleared: Booleans) -> None:
    """Zero the posteriors, weights and genotype frequencies of some markers, in place."""
    for values in fit.posteriors, fit.weights, fit.clusters["frequency"]:
        values[is_cleared] = 0


def _run_m_step(clusters: Array, prior: ProbeSetPrior, sums: Array) -> Array:
    """Return new clusters, from the ``SUMS`` that the E step collected under ``clusters``."""
    weight, offset, noise = sums["weight"], sums["offset"], clusters["noise"]
    total = weight * clusters["centre"] + offset
    centre, variance = prior.estimate_centres(weight / noise, total / noise)
    shift = centre - clusters["centre"]
    scatter = sums["square"] - 2 * shift * offset + weight * (shift**2 + variance)
    noise = (scatter + _NOISE_PRIOR_COUNT * prior.noise) / (sums["count"] + _NOISE_PRIOR_COUNT)
    # Background readings hardly vary, so without a floor a cluster could collapse onto a few.
    noise = noise.clip(_MIN_NOISE_VARIANCE)
    return build_clusters(centre, variance, noise, _estimate_frequencies(sums["size"]))


def _estimate_frequencies(count: Floats) -> Floats:
    """Return frequencies from genotype counts (markers, 3), shrunk towards Hardy-Weinberg's."""
    q = (count[:, 1] + 2 * count[:, 2] + 1) / (2 * count.sum(axis=1) + 2)
    count = count + _EQUILIBRIUM_COUNT * np.stack([(1 - q) ** 2, 2 * q * (1 - q), q**2], axis=1)
    return np.asarray(count / count.sum(axis=1, keepdims=True))


def _compute_weights(fits: Array) -> Floats:
    """Return each probe set's fraction of the support for the best genotype over the second."""
    rank, points = np.argsort(fits["log_joint"]), np.indices(fits.shape, sparse=True)
    best, second = (fits["log_density"][*points, rank[..., k]] for k in (2, 1))
    support = (best - second).clip(0)
    return np.asarray(support / support.sum(axis=2, keepdims=True).clip(1e-30))
