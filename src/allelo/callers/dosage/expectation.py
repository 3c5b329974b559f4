"""The E step: each point's class probabilities, and their sums for each cluster."""

import math
from typing import NamedTuple

import numpy as np

from allelo.callers.dosage.kernels import DEGREES_OF_FREEDOM, POINT_TERMS, accumulate_moments
from allelo.callers.dosage.model import BlockPoints, Clusters, DosagePrior, Fits
from allelo.core.batching import N_LANES
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.jit import allocate_aligned_zeros
from allelo.numerics.kernel_arguments import pack_row_indices
from allelo.numerics.simd import allocate_lanes

_NO_SIGNAL_SPREAD = 0.5
NO_SIGNAL_AREA = np.pi * _NO_SIGNAL_SPREAD / 4
"""The integral of the no-signal density over its peak, on the side that is above background."""
_MIN_RELATIVE_SIGNAL, BACKGROUND_DENSITY = 0.03, 100.0
"""A weaker point is background, even where a batch's shift moves a cluster onto it."""
_MAX_LEVERAGE = 0.9


class ClusterSums(NamedTuple):
    """The sufficient statistics of each fit, as ``accumulate_moments`` describes them."""

    counts: Floats
    moments: Floats
    shift_sums: Floats
    log_likelihood: Floats


class Residuals(NamedTuple):
    """Points relative to each cluster, as float32 of shape (classes, fits, observations).

    Attributes
    ----------
    distance
        The squared Mahalanobis distance, allowing for the sample's noise.
    density
        The cluster's density, without its mixing proportion; 0 for a missing point.
    """

    contrast: Floats
    strength: Floats
    distance: Floats
    density: Floats


def compute_outlier_density(contrast: Floats, strength: Floats, prior: DosagePrior) -> Floats:
    """Return the weighted density of artefacts, which lie anywhere, and of background readings."""
    a, b = prior.curve_mean[:2].astype(np.float32)
    artefact_density, no_signal_density = prior.outlier_densities.tolist()
    distance = (contrast - (b - a)) ** 2 + (strength - (a + b) / 2).clip(0) ** 2
    density = artefact_density + no_signal_density / (1 + distance / _NO_SIGNAL_SPREAD) ** 3
    is_background = compute_relative_signal(contrast, strength, prior) < _MIN_RELATIVE_SIGNAL
    return np.where(is_background, BACKGROUND_DENSITY, density)


def compute_relative_signal(contrast: Floats, strength: Floats, prior: DosagePrior) -> Floats:
    """Return the signal above the run's background, relative to a typical homozygote's."""
    background, signal = np.exp2(prior.curve_mean[:4], dtype=np.float32).reshape(2, 2)
    channels = np.exp2(np.stack([strength - contrast / 2, strength + contrast / 2], axis=-1))
    a, b = np.moveaxis((channels - background).clip(0) / signal, -1, 0)
    return np.asarray(a + b)


def compute_cluster_sums(points: BlockPoints, fits: Fits) -> ClusterSums:
    """Run the compiled E step."""
    peak, precisions = _compute_predictive_scales(Clusters(*fits.clusters))
    (n_classes, n_fits), n_batches = peak.shape, fits.shifts.shape[1]
    n_rows = -(-n_fits // N_LANES)
    clusters = np.concatenate([fits.clusters[:3], precisions / DEGREES_OF_FREEDOM])
    shapes = fits.weights.shape[:2], (n_classes, 6), (n_batches, 4), (1, 1)
    buffers = [allocate_aligned_zeros(n_rows, math.prod(shape) * N_LANES) for shape in shapes]
    lane_fits = pack_row_indices(np.arange(n_fits))
    accumulate_moments(
        points.values,
        points.precision,
        points.batch,
        points.group,
        fits.marker[lane_fits],
        _pack_fits(clusters.swapaxes(0, 1), lane_fits),
        _pack_fits(fits.weights * peak, lane_fits),
        _pack_fits(fits.shifts.swapaxes(0, 1), lane_fits),
        allocate_lanes(POINT_TERMS, n_classes),
        *buffers,
    )
    counts, moments, shift_sums, log_likelihood = (
        _unpack_fits(buffer, shape, n_fits) for buffer, shape in zip(buffers, shapes, strict=True)
    )
    return ClusterSums(
        counts.swapaxes(0, 1), moments, shift_sums, log_likelihood[0, 0].astype(float)
    )


def _pack_fits(values: Floats, lane_fits: Integers) -> Floats:
    """Return a lane buffer of ``values``, (m, n, fits), with the fit of each row and lane."""
    by_lane = values.take(lane_fits, axis=2).transpose(2, 0, 1, 3)
    buffer = allocate_aligned_zeros(len(by_lane), math.prod(by_lane.shape[1:]))
    buffer.reshape(by_lane.shape)[:] = by_lane
    return buffer


def _unpack_fits(buffer: Floats, shape: tuple[int, ...], n_fits: int) -> Floats:
    """Return shape (n, m, fits) from a lane buffer in which each fit has ``shape``, (m, n)."""
    by_lane = buffer.reshape(len(buffer), *shape, N_LANES).transpose(2, 1, 0, 3)
    return by_lane.reshape(*shape[::-1], len(buffer) * N_LANES)[..., :n_fits]


def compute_residuals(points: BlockPoints, fits: Fits) -> Residuals:
    """Measure each point of a fit's marker against each of the fit's clusters."""
    clusters = Clusters(*fits.clusters[..., None])
    peak, precisions = _compute_predictive_scales(clusters)
    contrast, strength, is_present = points.values[fits.marker, :3].swapaxes(0, 1)
    shift_x, shift_y = fits.shifts.swapaxes(1, 2).take(points.batch, axis=2)
    dx, dy = contrast - shift_x - clusters.contrast, strength - shift_y - clusters.strength
    distance = precisions[0] * (dx - clusters.slope * dy) ** 2 + precisions[1] * dy**2
    distance *= points.precision
    kernel = (1 + distance / DEGREES_OF_FREEDOM) ** -(DEGREES_OF_FREEDOM / 2 + 1)
    return Residuals(dx, dy, distance, kernel * peak * (points.precision * is_present))


def compute_held_out_density(points: BlockPoints, fits: Fits, residuals: Residuals) -> Floats:
    """Return ``Residuals.density`` with each point's own pull on the centres removed.

    Otherwise a stray point would draw an empty cluster to itself, and then fit it perfectly.
    """
    clusters, dof = Clusters(*fits.clusters[..., None]), DEGREES_OF_FREEDOM
    weight = compute_class_posteriors(points, fits, residuals.density) * points.precision
    weight *= (dof + 2) / (dof + residuals.distance)
    offsets = residuals.contrast - clusters.slope * residuals.strength, residuals.strength
    distance, determinant = np.zeros_like(weight), np.ones_like(weight)
    for offset, variance, centre_variance in zip(offsets, clusters[3:5], clusters[5:], strict=True):
        inflation = 1 / (1 - np.minimum(weight * (centre_variance / variance), _MAX_LEVERAGE))
        precision = 1 / (variance / points.precision + centre_variance * inflation)
        distance += precision * (offset * inflation) ** 2
        determinant *= precision
    kernel = (1 + distance / dof) ** -(dof / 2 + 1)
    return np.asarray(kernel * np.sqrt(determinant) * (residuals.density > 0) / (2 * np.pi))


def compute_class_posteriors(points: BlockPoints, fits: Fits, density: Floats) -> Floats:
    """Return shape (classes, fits, observations). The remainder of 1 is the outlier probability."""
    return np.asarray(
        _weight_density(points, fits, density) / compute_mixture_density(points, fits, density)
    )


def compute_mixture_density(points: BlockPoints, fits: Fits, density: Floats) -> Floats:
    """Return the density of all clusters and of outliers: shape (fits, observations)."""
    return np.asarray(
        _weight_density(points, fits, density).sum(axis=0) + points.values[fits.marker, 3]
    )


def _weight_density(points: BlockPoints, fits: Fits, density: Floats) -> Floats:
    return np.asarray(density * np.moveaxis(fits.weights, 0, 2).take(points.group, axis=2))


def _compute_predictive_scales(clusters: Clusters) -> tuple[Floats, Floats]:
    """Return the density at each centre, and the two precisions, with the centre's uncertainty."""
    variance = clusters.variance + clusters.centre_variance
    strength_variance = clusters.strength_variance + clusters.centre_strength_variance
    precisions = 1 / np.array([variance, strength_variance])
    return np.sqrt(precisions[0] * precisions[1]) / (2 * np.pi), precisions
