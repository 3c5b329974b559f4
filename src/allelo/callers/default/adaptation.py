"""Adapt a pretrained model's clusters to a new batch, in proportion to the evidence of each.

The model's clusters are turned back into points, as many as it had samples. These are fitted
together with the batch, as one more plate, so that the result approximates a joint run. EM starts
from the model's labelling, and others are searched only at markers where that fits poorly.
"""

import math
from dataclasses import fields, replace

import numpy as np

from allelo.callers.default.em_runs import RAW_FIT
from allelo.callers.default.kernel_inputs import KernelInputs, prepare_kernel_inputs
from allelo.callers.default.kernels import DEGREES_OF_FREEDOM, NULL
from allelo.callers.default.mixture import fit_clusters, refine_clusters
from allelo.callers.default.model import CohortModel, SampleEffects
from allelo.genetics.chromosomes import Region
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.jit import compile_kernel

MIN_BATCH_FRACTION, MIN_BATCH_SIZE = 0.25, 16
"""Of the model's samples, and in all. A batch below either only shifts the clusters, as a plate."""
MAX_SYNTHETIC_POINTS = 192
"""Unless the batch is larger still. It bounds the work, and lets old evidence fade."""
MIN_MODEL_FRACTION, MIN_LABELLING_PROBABILITY = 0.5, 0.99
"""A labelling is retained only if it rests on this fraction of the batch, and was this certain."""
MAX_VARIANCE_RATIO, MAX_TAIL_INCREASE, MAX_UNCALLED_INCREASE = 1.5, 0.02, 0.01
"""By how much the batch may widen retained clusters in contrast, and add to their outliers."""
MAX_SENSITIVITY_INCREASE = 0.5
"""In log variance. A greater one means that the batch lies unusually far from the clusters."""
_MIN_RETAINED_POINTS = 3  # of a cluster, when the model is scaled down
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def count_synthetic_points(n_model_samples: int, n_batch_samples: int) -> int:
    """Return the points that stand for the model; 0 if the batch is too small to refit it.

    >>> [count_synthetic_points(400, size) for size in (8, 100, 300, 1000)]
    [0, 192, 300, 400]
    """
    if n_batch_samples < max(MIN_BATCH_SIZE, MIN_BATCH_FRACTION * n_model_samples):
        return 0
    return min(n_model_samples, max(MAX_SYNTHETIC_POINTS, n_batch_samples))


def refit_clusters(inputs: KernelInputs, clusters: Array, n_points: int) -> Array:
    """Fit the observations of ``inputs`` together with up to ``n_points`` from ``clusters``.

    Those and the result are ``LABELLING`` records of shape (markers, N_LABELLINGS). A marker keeps
    its clusters if it has none, or if the batch has no signal there.
    """
    n_observed = np.count_nonzero(inputs.flag_fitted_points(), axis=1)
    fits = clusters.view(RAW_FIT)[:, 0].copy().view(clusters.dtype)
    is_adapted = (n_observed > 0) & (fits["probability"] > 0)
    if not is_adapted.any():
        return clusters
    joint = _append_points(inputs, synthesise_points(fits, n_points))
    refitted, refined = np.zeros(clusters.shape, clusters.dtype), refine_clusters(joint, fits)
    refitted.view(RAW_FIT)[:, 0] = refined.view(RAW_FIT)
    refitted["probability"][:, 0] = 1
    is_retained = sum(fits["count"].T) >= MIN_MODEL_FRACTION * n_observed
    is_retained &= (fits["probability"] >= MIN_LABELLING_PROBABILITY) & _has_good_fit(fits, refined)
    if (is_searched := is_adapted & ~is_retained).any():
        refitted[is_searched] = fit_clusters(joint._replace(points=joint.points[is_searched]))
    refitted[~is_adapted] = clusters[~is_adapted]
    return refitted


def _has_good_fit(fits: Array, refined: Array) -> Booleans:
    """Return where the points that turned ``fits`` into ``refined`` lie within their clusters."""
    fractions = refined["count"] / (refined["count"] @ np.ones(3, np.float32)).clip(1e-6)[:, None]
    variance, new_variance = (
        np.vecdot(f["covariance"][..., 0], fractions) for f in (fits, refined)
    )
    tail_increase = np.einsum("mgc,mg->m", refined["tail"] - fits["tail"], fractions)
    uncalled_increase = np.einsum("mk->m", refined["weight"][:, NULL:] - fits["weight"][:, NULL:])
    return np.asarray(
        (new_variance <= MAX_VARIANCE_RATIO * variance)
        & (refined["sensitivity"] - fits["sensitivity"] <= MAX_SENSITIVITY_INCREASE)
        & (tail_increase <= MAX_TAIL_INCREASE)
        & (uncalled_increase <= MAX_UNCALLED_INCREASE)
    )


def synthesise_points(fits: Array, n_points: int) -> Floats:
    """Return points with each cluster's size, mean and shape: (markers, 2, slots), or NaN."""
    sizes, n_slots = _allocate_points(fits["count"], n_points), n_points + 2 * _MIN_RETAINED_POINTS
    points = np.full((len(fits), 2, n_slots), np.nan, np.float32)
    centres, covariances = (np.ascontiguousarray(fits[name]) for name in ("centre", "covariance"))
    _fill_points(sizes, centres, covariances, _tabulate_offsets(n_slots), points)
    return points


@compile_kernel
def _fill_points(
    sizes: Integers, centres: Floats, covariances: Floats, offsets: Floats, points: Floats
) -> None:
    """Write each cluster's points: ``offsets`` times the Cholesky factor, about its centre."""
    for m in range(len(points)):
        start = 0
        for g in range(3):
            size = sizes[m, g]
            x_scale = math.sqrt(max(covariances[m, g, 0], np.float32(1e-12)))
            slope = covariances[m, g, 1] / x_scale
            y_scale = math.sqrt(max(covariances[m, g, 2] - slope * slope, np.float32(0)))
            # Offsets come in opposite pairs after a zero, which only a cluster of odd size takes.
            u, v = offsets[0, 1 - size % 2 :], offsets[1, 1 - size % 2 :]
            x, y = points[m, 0, start : start + size], points[m, 1, start : start + size]
            centre_x, centre_y = centres[m, g, 0], centres[m, g, 1]
            for i in range(len(x)):
                x[i] = centre_x + x_scale * u[i]
                y[i] = centre_y + slope * u[i] + y_scale * v[i]
            start += size


def _allocate_points(counts: Floats, n_points: int) -> Integers:
    """Scale each marker's ``counts`` down to about ``n_points``, keeping its rare genotypes."""
    counts = counts.T.astype(float, order="C")  # NumPy is slow to reduce a short last axis
    stops = np.rint(counts.cumsum(axis=0) * (n_points / counts.sum(axis=0).clip(n_points)))
    sizes = np.maximum(
        np.diff(stops, axis=0, prepend=0), np.rint(counts.clip(max=_MIN_RETAINED_POINTS))
    )
    return np.ascontiguousarray(sizes.T, int)


def _tabulate_offsets(n_offsets: int) -> Floats:
    """Return shape (2, more than ``n_offsets``): evenly spread standard Student t draws."""
    index = np.arange(n_offsets // 2 + 1)
    quantile = 0.98 * ((0.6 + index / _GOLDEN_RATIO) % 1)
    radius = np.sqrt(DEGREES_OF_FREEDOM * ((1 - quantile) ** (-2 / DEGREES_OF_FREEDOM) - 1))
    angle = np.pi * (0.25 + index * 2**0.5)
    offsets = radius * np.stack([np.cos(angle), np.sin(angle)])
    pairs = np.stack([offsets, -offsets], axis=2, dtype=np.float32)
    return np.pad(pairs.reshape(2, -1), [(0, 0), (1, 0)])


def _append_points(inputs: KernelInputs, points: Floats) -> KernelInputs:
    """Return ``inputs`` with ``points`` as the observations of a typical sample, on a new plate."""
    block, model, n_points = inputs.block, inputs.model, points.shape[2]
    ploidy = 1 if block.region in (Region.Y, Region.MT) else 2
    first_marker = replace(  # which is enough to give the layout and the priors
        block,
        rows=block.rows[:1],
        signal=np.pad(block.signal[:1], [(0, 0), (0, n_points), (0, 0), (0, 0)]),
        sample=np.pad(block.sample, (0, n_points), constant_values=len(model.effects.noise)),
        plate=np.pad(block.plate, (0, n_points), constant_values=block.plate.max() + 1),
        ploidy=np.pad(block.ploidy, (0, n_points), constant_values=ploidy),
    )
    joint = prepare_kernel_inputs(first_marker, _append_typical_sample(model))
    return joint._replace(points=np.concatenate([inputs.points, points], axis=2))


def _append_typical_sample(model: CohortModel) -> CohortModel:
    typical = SampleEffects.from_relative_intensity(np.ones(1))
    typical = replace(typical, heterozygosity=model.prior.mean_heterozygosity[None])
    effects = {
        item.name: np.concatenate([getattr(model.effects, item.name), getattr(typical, item.name)])
        for item in fields(SampleEffects)
    }
    return replace(model, effects=SampleEffects(**effects))
