"""Learn the prior from the best labellings of many markers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from allelo.callers.dosage.curve import N_SHAPE_FEATURES, CurvePoints
from allelo.callers.dosage.expectation import (
    BACKGROUND_DENSITY,
    NO_SIGNAL_AREA,
    compute_class_posteriors,
    compute_cluster_sums,
    compute_residuals,
)
from allelo.callers.dosage.maximisation import (
    update_clusters,
    update_shifts,
    update_weights,
)
from allelo.callers.dosage.model import BlockPoints, Clusters, DosagePrior, Fits, SampleGroups
from allelo.callers.dosage.segregation import build_hypotheses
from allelo.numerics.array_types import Floats

_BACKGROUND_QUANTILE, _MAX_CHANNEL_DIFFERENCE = 0.06, 0.4
_CURVE_DEVIATIONS = np.repeat([0.4, 0.7, 0.7], 2)
_CURVE_CORRELATIONS = np.kron([[1, 0.3, 0.1], [0.3, 1, 0.4], [0.1, 0.4, 1]], [[1, 0.7], [0.7, 1]])
_INITIAL_SATURATION = 0.7
_INITIAL_SHAPES = np.array(
    [[0, 0, 0, 0, 0.7, 0], [np.log(0.03), 0, 0, 0, 0, 0], [np.log(0.02), 0, 0, 0, 0, 0]]
)
_INITIAL_SHIFT_VARIANCES, _SHIFT_PRIOR_COUNT = np.array([0.01, 0.01]), 10.0
_CURVE_PRIOR_COUNT = 8.0  # in markers
_INITIAL_PARALOGUE_RATE, _PARALOGUE_PRIOR_COUNT = np.array(0.05), 50.0
_INITIAL_DEVIATION_RATIOS, _DEVIATION_PRIOR_COUNT = np.array([0.12, 0.12]), 20.0
_INITIAL_OUTLIER_DENSITIES, _OUTLIER_PRIOR_COUNT = np.array([1e-4, 1e-3]), 1000.0  # in points
_PLOT_MARGIN = 1.0  # in log2, for brighter markers and dimmer backgrounds
_MAX_DEVIATION = 3.0  # in standard deviations
_SHAPE_RIDGE = np.array([0.5, 4, 4, 4, 2, 2])  # in clusters
_MAX_CLUSTER_WEIGHT = 20.0  # a cluster with this many members has half the weight of a huge one


class PriorSums(NamedTuple):
    """Sufficient statistics for ``DosagePrior``, summed over markers.

    Attributes
    ----------
    component_counts : shape (3,)
        The expected number of markers in each component of the ``CurveMixture``.
    curve_moments : shape (7, 7)
        The weighted second moments of the single-locus curves, each followed by a 1.
    shape_gram, shape_projection
        The two sides of the normal equations for ``shape_coefficients``.
    deviation_moments : shape (2, 2)
        For contrast and strength: the sums of the centres' squared deviations from the curves,
        relative to the clusters' variances, and their effective numbers.
    outlier_counts : shape (3,)
        The expected numbers of artefacts and of readings without signal, and the number of points.
    shift_moments : shape (3,)
        The sums of the squared shifts in contrast and in strength, and their number.
    hypothesis_counts
        The expected number of markers for each hypothesis, with the groups concatenated.
    """

    component_counts: Floats
    curve_moments: Floats
    shape_gram: Floats
    shape_projection: Floats
    deviation_moments: Floats
    outlier_counts: Floats
    shift_moments: Floats
    hypothesis_counts: Floats


def build_initial_prior(blocks: Iterable[Floats], groups: SampleGroups) -> DosagePrior:
    """Return a broad prior, whose background is a low quantile of each channel over all points.

    Each of ``blocks`` holds contrast and strength in shape (markers, 2, observations), or NaN.
    """
    present = [block.swapaxes(0, 1)[:, np.isfinite(block).all(axis=1)] for block in blocks]
    contrast, strength = np.concatenate([[[0], [-1]], *present], axis=1)  # never empty
    channels = [strength - contrast / 2, strength + contrast / 2]
    background = np.quantile(channels, _BACKGROUND_QUANTILE, axis=1)
    # Where one allele is always rare, only its channel shows the background, and the other signal.
    background = np.minimum(background, background.min() + _MAX_CHANNEL_DIFFERENCE)
    signal = np.log2((np.exp2(np.quantile(channels, 0.8, axis=1)) - np.exp2(background)).clip(0.1))
    signal = np.maximum(signal, signal.max() - _MAX_CHANNEL_DIFFERENCE)
    return DosagePrior(
        np.concatenate([background, signal, [_INITIAL_SATURATION] * 2]),
        _CURVE_CORRELATIONS * np.outer(_CURVE_DEVIATIONS, _CURVE_DEVIATIONS),
        _INITIAL_PARALOGUE_RATE,
        _INITIAL_SHAPES,
        _INITIAL_DEVIATION_RATIOS,
        _INITIAL_OUTLIER_DENSITIES,
        _INITIAL_SHIFT_VARIANCES,
        groups.build_initial_weights(),
    )


def compute_prior_sums(points: BlockPoints, fits: Fits, prior: DosagePrior) -> PriorSums:
    """Sum over ``fits``, which has one fit for each marker."""
    fits = fits.select_fits(np.flatnonzero(fits.counts.sum(axis=(0, 1)) > 1))
    fractions, counts = points.groups.fractions, fits.counts.sum(axis=0)
    _, moments, shift_sums, _ = compute_cluster_sums(points, fits)
    shifts, shift_variances, _ = update_shifts(fits.shifts, shift_sums, prior, recentre=False)
    shift_moments = np.append((shifts**2 + shift_variances).sum(axis=(1, 2)), shifts[0].size)
    update = update_clusters(fits, counts, moments, fractions, prior)
    terms = prior.curve_mixture.evaluate_curves(fits.curve)
    weight = terms.probability[0] * terms.scale[0]
    curves = np.vstack([fits.curve, np.ones(len(weight))])
    curve_moments = (curves * weight) @ curves.T
    curve_moments[:-1, :-1] += update.curve_covariance @ weight
    squares = (
        update.deviation_squares.clip(0, _MAX_DEVIATION**2) * prior.deviation_ratios[:, None, None]
    )

    clusters = Clusters(*fits.clusters)
    features = CurvePoints.from_curves(fits.curve, fractions).compute_shape_features()
    features = features.reshape(N_SHAPE_FEATURES, -1).astype(float)
    weighted = features * (counts / (counts + _MAX_CLUSTER_WEIGHT)).ravel()
    shapes = [clusters.slope, np.log(clusters.variance), np.log(clusters.strength_variance)]
    posteriors = update_weights(points, fits, prior).hypothesis_posteriors
    return PriorSums(
        terms.probability.sum(axis=1, dtype=float),
        curve_moments,
        weighted @ features.T,
        weighted @ np.reshape(shapes, (3, -1)).T,
        np.sum([squares, update.deviation_counts], axis=(2, 3)),
        _count_outliers(points, fits, prior),
        shift_moments * (points.n_batches > 1),
        np.concatenate([posterior.sum(axis=1, dtype=float) for posterior in posteriors]),
    )


def estimate_prior(
    block_sums: Sequence[PriorSums], initial: DosagePrior, group_ploidy: Sequence[int]
) -> DosagePrior:
    """Return the prior that the sums give, shrunk towards ``initial``.

    The deviations and the outlier densities can only rise above their initial values, since the
    markers that fit well say nothing about the rare ones that do not.
    """
    sums = PriorSums(*(np.sum(values, axis=0) for values in zip(*block_sums, strict=True)))
    anchor = np.append(initial.curve_mean, 1)
    moments = sums.curve_moments + np.outer(anchor, anchor)
    mean = moments[-1, :-1] / moments[-1, -1]
    scatter = moments[:-1, :-1] - moments[-1, -1] * np.outer(mean, mean)
    scatter += _CURVE_PRIOR_COUNT * initial.curve_covariance
    n_paralogues = sums.component_counts[1:].sum() + _PARALOGUE_PRIOR_COUNT * initial.paralogue_rate
    target = sums.shape_projection + _SHAPE_RIDGE[:, None] * initial.shape_coefficients.T
    shift_squares = sums.shift_moments[:2] + _SHIFT_PRIOR_COUNT * initial.shift_variances
    squares, n_deviations = sums.deviation_moments
    squares = squares + _DEVIATION_PRIOR_COUNT * initial.deviation_ratios
    outliers = sums.outlier_counts[:2] / [_compute_plot_area(mean), NO_SIGNAL_AREA]
    outliers += _OUTLIER_PRIOR_COUNT * initial.outlier_densities
    hypotheses = [build_hypotheses(ploidy) for ploidy in group_ploidy]
    counts = np.split(sums.hypothesis_counts, np.cumsum([len(h.share) for h in hypotheses])[:-1])
    return DosagePrior(
        mean,
        scatter / (sums.component_counts[0] + _CURVE_PRIOR_COUNT),
        n_paralogues / (sums.component_counts.sum() + _PARALOGUE_PRIOR_COUNT),
        np.linalg.solve(sums.shape_gram + np.diag(_SHAPE_RIDGE), target).T,
        np.maximum(squares / (n_deviations + _DEVIATION_PRIOR_COUNT), initial.deviation_ratios),
        np.maximum(
            outliers / (sums.outlier_counts[2] + _OUTLIER_PRIOR_COUNT), initial.outlier_densities
        ),
        shift_squares / (sums.shift_moments[2] + _SHIFT_PRIOR_COUNT),
        [h.estimate_weights(count) for h, count in zip(hypotheses, counts, strict=True)],
    )


def _count_outliers(points: BlockPoints, fits: Fits, prior: DosagePrior) -> Floats:
    """Return ``PriorSums.outlier_counts``, of the points that are above the background."""
    _, _, is_present, density = points.values[fits.marker].swapaxes(0, 1)
    is_counted = (is_present > 0) & (density < BACKGROUND_DENSITY)
    posteriors = compute_class_posteriors(points, fits, compute_residuals(points, fits).density)
    outlier = (1 - posteriors.sum(axis=0, dtype=float))[is_counted]
    n_artefacts = (outlier * prior.outlier_densities[0] / density[is_counted]).sum()
    return np.array([n_artefacts, outlier.sum() - n_artefacts, len(outlier)])


def _compute_plot_area(curve: Floats) -> float:
    """Return the area of the box in which each log channel is between background and homozygote."""
    background, signal = curve[:4].reshape(2, 2)
    return float(np.prod(np.logaddexp2(0, signal - background) + _PLOT_MARGIN))
