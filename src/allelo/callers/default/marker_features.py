"""Describe each marker's fitted clusters relative to the run's prior, for the error model."""

import math
from typing import NamedTuple, Self

import numpy as np

from allelo.callers.default.dtypes import LABELLING
from allelo.callers.default.genotype_frequencies import MAX_EFFECTIVE_COUNT, compute_hybrid_factor
from allelo.callers.default.kernel_inputs import KernelInputs
from allelo.callers.default.kernels import NULL, OUTLIER
from allelo.numerics.array_types import Array, Floats
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.simd import Lanes, LaneView, allocate_lanes, exp_lanes, log_lanes, view_lanes

MAX_COUNT = 1000.0
"""Counts of points saturate here, so that no feature of a larger cohort is extrapolated."""

_SYMMETRIC_FIELDS = {
    "strength": 3,
    "strength_z_score": 3,
    "gap": 2,
    "separation": 2,
    "contrast_variance": 3,
    "strength_variance": 3,
    "count": 3,
    "fraction": 3,
    "tail": 6,
}
_SIGNED_FIELDS = {"contrast": 3, "contrast_z_score": 3, "correlation": 3}
_MARKER_FIELDS = [
    "total_count",
    "labelling_uncertainty",
    "sensitivity",
    "null_fraction",
    "outlier_fraction",
    "frequency_misfit",
    "heterozygote_excess",
    "heterozygote_z_score",
    "mean_heterozygosity",
    "hybrid_factor",
    "contrast_range",
]
FEATURES = np.dtype(
    [(name, "f4", (size,)) for name, size in (_SYMMETRIC_FIELDS | _SIGNED_FIELDS).items()]
    + [(name, "f4") for name in _MARKER_FIELDS]
)
"""Exchanging alleles A and B reverses each field, and negates those in ``_SIGNED_FIELDS``."""
N_FEATURES = FEATURES.itemsize // 4


def _build_mirror() -> tuple[Array, Floats]:
    sizes = _SYMMETRIC_FIELDS | _SIGNED_FIELDS | dict.fromkeys(_MARKER_FIELDS, 1)
    fields = np.split(np.arange(N_FEATURES), np.cumsum(list(sizes.values()))[:-1])
    signs = np.repeat([-1 if name in _SIGNED_FIELDS else 1 for name in sizes], list(sizes.values()))
    return np.concatenate([indices[::-1] for indices in fields]), signs.astype(np.float32)


MIRROR_INDICES, MIRROR_SIGNS = _build_mirror()
"""With the alleles exchanged, the features are ``features[MIRROR_INDICES] * MIRROR_SIGNS``."""


class _TypicalMarker(NamedTuple):
    """Moments of the run's prior. Arrays have shape (genotypes, 2), for contrast and strength."""

    centre: Floats
    centre_deviation: Floats
    log_variance: Floats
    heterozygosity: float
    hybrid_factor: float

    @classmethod
    def from_inputs(cls, inputs: KernelInputs) -> Self:
        prior = inputs.model.prior
        centre = np.tensordot(prior.weights, prior.means, 1)
        variances = np.diagonal(prior.covariances, axis1=1, axis2=2).reshape(-1, 3, 2)
        deviation = np.sqrt(np.tensordot(prior.weights, variances + (prior.means - centre) ** 2, 1))
        log_variance = np.tensordot(prior.weights, np.log(prior.shapes[:, :, [0, 2]]), 1)
        return cls(
            centre.astype(np.float32),
            deviation.astype(np.float32),
            log_variance.astype(np.float32),
            float(prior.mean_heterozygosity),
            compute_hybrid_factor(prior.frequency_weights),
        )


def compute_marker_features(inputs: KernelInputs, fits: Floats) -> Floats:
    """Return a lane buffer of ``FEATURES``, given one of each marker's best ``LABELLING``."""
    features, grid = allocate_lanes(FEATURES, len(fits)), inputs.priors.frequencies
    log_grid = np.column_stack([grid["log_observed"], grid["log_weight"]])
    heterozygosities = np.exp(grid["log_observed"][:, 1])
    _fill_features(fits, _TypicalMarker.from_inputs(inputs), log_grid, heterozygosities, features)
    return features


@compile_subroutine
def _compute_arcsinh(value: Lanes) -> Lanes:
    return (1 - 2 * (value < 0)) * log_lanes(abs(value) + math.sqrt(value * value + 1))


@compile_subroutine
def _describe_clusters(fit: LaneView, typical: _TypicalMarker, features: LaneView) -> None:
    total = max(fit.count[0] + fit.count[1] + fit.count[2], 1e-3)
    for g in range(3):
        x, y, shape = fit.centre[g, 0], fit.centre[g, 1] - typical.centre[g, 1], fit.covariance[g]
        features.contrast[g], features.strength[g] = x, y
        features.contrast_z_score[g] = (x - typical.centre[g, 0]) / typical.centre_deviation[g, 0]
        features.strength_z_score[g] = y / typical.centre_deviation[g, 1]
        features.contrast_variance[g] = log_lanes(shape[0]) - typical.log_variance[g, 0]
        features.strength_variance[g] = log_lanes(shape[2]) - typical.log_variance[g, 1]
        features.correlation[g] = shape[1] / math.sqrt(shape[0] * shape[2])
        features.count[g] = log_lanes(min(fit.count[g], MAX_COUNT) + 0.3)
        features.fraction[g] = fit.count[g] / total
        for channel in range(2):
            features.tail[2 * g + channel] = log_lanes(fit.tail[g, channel] + 1e-3)
    for g in range(2):
        gap = fit.centre[g + 1, 0] - fit.centre[g, 0]
        deviation = math.sqrt(fit.covariance[g, 0]) + math.sqrt(fit.covariance[g + 1, 0])
        features.gap[g] = _compute_arcsinh(2 * gap)
        features.separation[g] = _compute_arcsinh(gap / deviation)


@compile_subroutine
def _describe_frequencies(
    fit: LaneView, odds: float, log_grid: Floats, heterozygosities: Floats, features: LaneView
) -> None:
    """Compare the genotype counts with the run's grid of frequencies, and with Hardy-Weinberg's."""
    total = fit.count[0] + fit.count[1] + fit.count[2] + 3e-6
    aa, ab = (fit.count[0] + 1e-6) / total, (fit.count[1] + 1e-6) / total
    bb, effective_total = (fit.count[2] + 1e-6) / total, total / (1 + total / MAX_EFFECTIVE_COUNT)
    entropy = -(aa * log_lanes(aa) + ab * log_lanes(ab) + bb * log_lanes(bb))
    mass = heterozygosity = 0.0
    for k in range(len(log_grid)):
        log_ratio = aa * log_grid[k, 0] + ab * log_grid[k, 1] + bb * log_grid[k, 2] + entropy
        weight = exp_lanes(effective_total * log_ratio + log_grid[k, 3])
        mass, heterozygosity = mass + weight, heterozygosity + weight * heterozygosities[k]
    features.frequency_misfit = log_lanes(1 - min(log_lanes(mass), 0))
    features.heterozygote_excess = _compute_arcsinh(10 * (ab - heterozygosity / mass))
    total, a, b = min(total, MAX_COUNT), aa + ab / 2, bb + ab / 2
    n_expected = total * (2 * a * b * odds) / (a * a + b * b + 2 * a * b * odds)
    z_score = (total * ab - n_expected) / math.sqrt(n_expected + 1)
    features.heterozygote_z_score = _compute_arcsinh(z_score)
    features.total_count = log_lanes(total + 0.3)


@compile_kernel
def _fill_features(
    fits: Floats, typical: _TypicalMarker, log_grid: Floats, heterozygosities: Floats, out: Floats
) -> None:
    """``log_grid`` has each grid point's log frequencies of AA, AB and BB, and its log weight."""
    for group in range(len(fits)):
        fit, features = view_lanes(fits, LABELLING)[group], view_lanes(out, FEATURES)[group]
        _describe_clusters(fit, typical, features)
        _describe_frequencies(fit, typical.heterozygosity, log_grid, heterozygosities, features)
        features.labelling_uncertainty = log_lanes(1.001 - fit.probability)
        features.sensitivity = fit.sensitivity
        features.null_fraction = log_lanes(fit.weight[NULL] + 1e-3)
        features.outlier_fraction = log_lanes(fit.weight[OUTLIER] + 1e-3)
        features.mean_heterozygosity = min(typical.heterozygosity, 1.0)
        features.hybrid_factor = typical.hybrid_factor
        features.contrast_range = typical.centre[2, 0] - typical.centre[0, 0]
