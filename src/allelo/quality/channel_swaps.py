"""Find samples whose intensities of alleles A and B are exchanged.

Genotypes cannot show an exchange, because an inbred line of the other parent also has the opposite
genotype at every marker. The shape of the plots can: no plot is exactly symmetric, so a sample's
points follow each marker's asymmetry, and those of a swapped sample follow its mirror image.
"""

import numpy as np

from allelo.core.batching import split_by_cell_count
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.reductions import compute_quantile
from allelo.quality import signal_points

MIN_CLUSTER_SIZE = 2
_SIGNAL_FLOOR = 0.05  # that of the default caller, whose centres may be the reference
_MIN_SAMPLES, _MAX_REFERENCE_SAMPLES, _N_ITERATIONS = 8, 256, 3
_CELLS_PER_BATCH = 250_000
_MAX_CONTRAST_CORRELATION = 0.2
"""A sample whose contrasts follow the markers' mean contrasts more closely is not swapped."""
_MAX_SCORE, _MAX_Z_SCORE = -0.4, -4.5
"""Of a swapped sample's correlation with the markers' asymmetry."""
_COMMON_FRACTION, _MAX_SCORE_IF_COMMON, _MAX_Z_SCORE_IF_COMMON = 0.02, -0.25, -3.0
"""Once this fraction of a run is certainly swapped, weaker evidence suffices for the others."""
_MAX_ASYMMETRY = 1.0  # in log2 units
_MAX_ASYMMETRY_RATIO = 6.0
"""Relative to the median. One much more asymmetric marker would decide the correlation alone."""
_MIN_EFFECTIVE_TERMS = 4.0
"""Of Kish's effective count, which is 1 if one term holds all the variation in asymmetry."""
_MIN_HOMOZYGOTE_CONTRAST = 0.7
_MIRROR = np.array([-1, 1], np.float32)


def find_swapped_samples(signal: Floats, model_centres: Floats | None = None) -> Booleans:
    """Return whether each sample mirrors ``model_centres`` or, without them, most other samples.

    Parameters
    ----------
    signal : float32, shape (markers, samples, 2)
    model_centres : shape (markers, 3, 2)
        The contrast and strength of AA, AB and BB; NaN for a cluster that has no members.
    """
    totals = signal_points.estimate_sample_totals(signal)
    strong = np.flatnonzero(signal_points.select_strong_samples(totals))
    if len(strong) < (_MIN_SAMPLES if model_centres is None else 1):
        return np.zeros(len(totals), bool)

    def compute_points(samples: Integers | slice) -> Floats:
        a, b = signal_points.compute_log_channels(
            signal[:, samples], totals[samples], _SIGNAL_FLOOR
        )
        return np.stack([b - a, (a + b) / 2])

    reference = compute_points(
        np.random.default_rng(0).permutation(strong)[:_MAX_REFERENCE_SAMPLES]
    )
    high_contrast = compute_quantile(compute_quantile(np.abs(reference[0]).T, 0.9), 0.5)
    threshold = max(0.45 * float(high_contrast), _MIN_HOMOZYGOTE_CONTRAST)
    centres, (scores, n_terms) = model_centres, np.zeros((2, len(totals)))
    candidates = np.arange(len(totals))
    if centres is None:  # a model's centres are not weighted by frequency, so exclude no sample
        mean_contrast = _average_finite(reference[0])
        correlations = [
            _correlate_contrasts(compute_points(batch)[0], mean_contrast)
            for batch in split_by_cell_count(len(totals), len(signal), _CELLS_PER_BATCH)
        ]
        candidates = candidates[np.concatenate(correlations) < _MAX_CONTRAST_CORRELATION]
        if not len(candidates):
            return np.zeros(len(totals), bool)
        centres = _fit_majority_centres(reference, mean_contrast, threshold)
    for batch in split_by_cell_count(len(candidates), len(signal), _CELLS_PER_BATCH):
        index = candidates[batch]
        scores[index], n_terms[index] = _correlate_asymmetry(
            compute_points(index), centres, threshold
        )
    z_scores = np.arctanh(scores.clip(-0.99, 0.99)) * np.sqrt((n_terms - 3).clip(0))
    is_swapped = (scores < _MAX_SCORE) & (z_scores < _MAX_Z_SCORE)
    if is_swapped.sum() >= max(_COMMON_FRACTION * len(totals), 2):
        is_swapped = (scores < _MAX_SCORE_IF_COMMON) & (z_scores < _MAX_Z_SCORE_IF_COMMON)
    return np.asarray(is_swapped)


def _fit_majority_centres(points: Floats, mean_contrast: Floats, threshold: float) -> Floats:
    """Return the centres of the samples in the more common orientation: (markers, 3, 2).

    Fitting the better half of the samples converges on one orientation, even if the two are
    equally common.
    """
    score = _correlate_contrasts(points[0], mean_contrast)
    for _ in range(_N_ITERATIONS):
        centres = _fit_centres(points[:, :, score >= np.median(score)], threshold)
        score, _ = _correlate_asymmetry(points, centres, threshold)
    is_majority = score >= 0 if np.median(score) >= 0 else score < 0
    return _fit_centres(points[:, :, is_majority], threshold)


def _assign_genotypes(contrast: Floats, threshold: float) -> list[Booleans]:
    return [contrast < -threshold, np.abs(contrast) <= threshold, contrast > threshold]


def _fit_centres(points: Floats, threshold: float) -> Floats:
    centres = [
        _average_finite(np.where(is_member, points, np.nan), MIN_CLUSTER_SIZE)
        for is_member in _assign_genotypes(points[0], threshold)
    ]
    return np.stack(centres).transpose(2, 0, 1)


def _correlate_contrasts(contrast: Floats, mean_contrast: Floats) -> Floats:
    expected = mean_contrast[:, None]
    return _normalise_products(_sum_products(contrast, expected, np.isfinite(contrast + expected)))


def _correlate_asymmetry(
    points: Floats, centres: Floats, threshold: float
) -> tuple[Floats, Floats]:
    """Return each sample's correlation with the markers' asymmetry, and its degrees of freedom.

    A cluster's asymmetry is half its distance from the mirror image of the opposite cluster, so a
    homozygote counts only where both homozygotes occur. Each genotype and axis is centred apart,
    which removes the sample's own channel gains.
    """
    asymmetry = (centres - centres[:, ::-1] * _MIRROR) / 2
    midpoints, sums = centres - asymmetry, np.zeros((5, points.shape[2]))
    median_asymmetry = compute_quantile(np.abs(asymmetry[asymmetry != 0]), 0.5)
    limit = np.fmin(_MAX_ASYMMETRY_RATIO * median_asymmetry, _MAX_ASYMMETRY)
    for g, is_member in enumerate(_assign_genotypes(points[0], threshold)):
        for axis in range(1 if g == 1 else 2):  # the strength of AB has no asymmetry
            observed = (points[axis] - midpoints[:, g, axis, None]).clip(-limit, limit)
            expected = asymmetry[:, g, axis, None].clip(-limit, limit)
            sums += _sum_products(observed, expected, is_member & np.isfinite(observed))
    n_effective = sums[2] ** 2 / sums[4].clip(1e-30)
    return _normalise_products(sums), sums[3] * (n_effective >= _MIN_EFFECTIVE_TERMS)


def _sum_products(x: Floats, y: Floats, is_used: Booleans) -> Floats:
    """Return each column's centred sums of xy, xx and yy, degrees of freedom, and sum of y^4.

    ``x`` and ``is_used`` have shape (markers, samples), and ``y`` has shape (markers, 1).
    """
    x = np.where(is_used, x, 0)
    column = np.nan_to_num(y[:, 0] - compute_quantile(y[:, 0], 0.5)).astype(np.float32)
    powers = np.stack([np.ones_like(column), column, column**2, column**4])
    count, sum_y, sum_yy, fourth_powers = powers @ is_used.astype(np.float32)
    sum_x, sum_xy = powers[:2] @ x
    centring = np.stack([sum_x * sum_y, sum_x**2, sum_y**2]) / count.clip(1)
    products = np.stack([sum_xy, np.einsum("ij,ij->j", x, x), sum_yy]) - centring
    return np.vstack([products, (count - 1).clip(0), fourth_powers])


def _normalise_products(sums: Floats) -> Floats:
    return np.asarray(sums[0] / np.sqrt((sums[1] * sums[2]).clip(1e-6)))


def _average_finite(values: Floats, min_count: int = 1) -> Floats:
    """Return the mean over the last axis; NaN with under ``min_count`` finite values."""
    count = np.isfinite(values).sum(axis=-1, dtype=np.float32)
    return np.where(count >= min_count, np.nansum(values, axis=-1) / count.clip(1), np.nan)
