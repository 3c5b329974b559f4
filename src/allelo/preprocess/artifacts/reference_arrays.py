"""Compress arrays to *profiles* of one byte per cell on a common scale, and select references."""

from collections.abc import Sequence

import numpy as np

from allelo.numerics.array_types import Floats, Integers
from allelo.preprocess.artifacts.filters import subsample_image

MAX_REFERENCE_ARRAYS = 5
MISSING_PROFILE_CODE = 0

_ANCHOR_QUANTILES = 0.05, 0.95
_LOW_CODE, _HIGH_CODE = 30, 140
"""The codes of the anchor quantiles. Expression arrays need the higher codes for their peaks."""
_MIN_LOG_RANGE = 0.5  # limits how far the noise of an array without signal is magnified
_MAX_DISTANCE_RATIO = 2.3  # of a reference's distance to that of the nearest one
_MAX_DUPLICATE_DISTANCE = 0.5  # separate scans of one sample are about 3 apart


def compute_log_intensities(mean: Floats) -> Floats:
    """Return log2 of the intensities, clipped below at an intensity of 1."""
    return np.log2(np.maximum(mean, np.float32(1)))


def compute_array_profile(mean: Floats) -> Integers:
    """Quantise log intensities linearly to uint8 codes, with ``MISSING_PROFILE_CODE`` for NaN."""
    codes = compute_log_intensities(mean)
    sample = subsample_image(codes)
    if np.isnan(sample).all():
        return np.full(mean.shape, MISSING_PROFILE_CODE, np.uint8)
    low, high = np.nanquantile(sample, _ANCHOR_QUANTILES).tolist()
    codes -= low
    codes *= (_HIGH_CODE - _LOW_CODE) / max(high - low, _MIN_LOG_RANGE)
    codes += _LOW_CODE + 0.5
    return np.asarray(np.fmax(codes.clip(1, 255, out=codes), MISSING_PROFILE_CODE), np.uint8)


def select_reference_profiles(profile: Integers, candidates: Sequence[Integers]) -> list[Integers]:
    """Return up to ``MAX_REFERENCE_ARRAYS`` candidates nearest to ``profile``, except duplicates.

    Selecting by distance keeps different tissues and batches apart.
    """
    sample = subsample_image(profile).astype(np.int16)
    distance = np.array([_compute_distance(sample, subsample_image(other)) for other in candidates])
    nearest = [i for i in distance.argsort(stable=True) if distance[i] < np.inf]
    similar = [i for i in nearest if distance[i] <= _MAX_DISTANCE_RATIO * distance[nearest[0]]]
    return [candidates[i] for i in similar[:MAX_REFERENCE_ARRAYS]]


def compute_median_profile(profiles: Sequence[Integers]) -> Integers:
    """Return each cell's median code, rounded down.

    An odd-even transposition sort of whole images is faster than sorting cell by cell.
    """
    ranked = list(profiles)
    for phase in range(len(ranked)):
        for i in range(phase % 2, len(ranked) - 1, 2):
            ranked[i : i + 2] = np.minimum(*ranked[i : i + 2]), np.maximum(*ranked[i : i + 2])
    low, high = ranked[(len(ranked) - 1) // 2], ranked[len(ranked) // 2]
    return np.where(low == MISSING_PROFILE_CODE, high, low + (high - low) // 2)


def _compute_distance(sample: Integers, other: Integers) -> float:
    """Return the mean of the smallest 80% of absolute differences, which artifacts hardly affect.

    The distance is infinite if ``other`` is a duplicate or lacks half of the cells of ``sample``.
    """
    is_present = (sample != MISSING_PROFILE_CODE) & (other != MISSING_PROFILE_CODE)
    counts = np.bincount(np.abs(sample - other)[is_present])
    if 2 * counts.sum() <= np.count_nonzero(sample):
        return np.inf
    n_kept = 1 + counts.sum() * 4 // 5
    # The mean of non-negative integers is the sum, over each value, of the fraction that exceed it.
    distance = float((n_kept - counts.cumsum()).clip(0).sum() / n_kept)
    return distance if distance > _MAX_DUPLICATE_DISTANCE else np.inf
