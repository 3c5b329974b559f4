"""Find regions of any shape and size in which a residual image is elevated."""

import math

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.reductions import compute_quantile
from allelo.preprocess.artifacts import filters
from allelo.preprocess.artifacts.filters import estimate_location_and_scale, subsample_image
from allelo.preprocess.artifacts.regions import CellRegions, find_connected_regions

_WINDOW_RADII = 2, 7  # narrow and wide
_SEED_Z_SCORE, _GROWTH_Z_SCORE = 6.0, 2.5
_WIDE_GROWTH_FRACTION = 0.6  # of the wide window's seed threshold
_MIN_SHIFT, _MIN_CLIP = 0.25, 1.0  # log2
_MIN_SHIFT_TO_NOISE = 1.2  # for a narrow window, in standard deviations of one cell
_OUTLIER_FRACTION, _MIN_OUTLIER_COMPONENT_SIZE = 0.025, 18
_DIFFUSE_THRESHOLD = math.log2(1.35)  # from Harshlight's test for diffuse defects
_CRITICAL_Z_SCORE = 3.090232  # one-sided p = 0.001


def compute_critical_fraction(null_fraction: float, n_cells: Integers | int) -> Floats:
    """Return the fraction of outlying cells that a region exceeds with probability 0.001.

    This is Harshlight's normal approximation, for ``n_cells`` cells that are each outlying with
    probability ``null_fraction``.

    Examples
    --------
    >>> compute_critical_fraction(0.05, 317).round(4).item()
    0.0878
    """
    standard_error = np.sqrt(null_fraction * (1 - null_fraction) / n_cells)
    return np.asarray(null_fraction + _CRITICAL_Z_SCORE * standard_error)


def find_elevated_regions(residual: Floats, weights: Floats, is_fitted: Booleans) -> CellRegions:
    """Grow regions from seeds: high means in narrow or wide windows, and connected outliers.

    Real residuals are spatially correlated, so each threshold is scaled by the deviation that its
    image shows over the cells in ``is_fitted``. ``residual`` is in log2 units, and must be 0 where
    ``weights`` is 0.
    """
    is_used = subsample_image(is_fitted)
    null = subsample_image(residual)[is_used]
    is_seed, is_elevated, min_shift = _threshold_local_means(residual, weights, is_used, null)
    is_outlier = residual > max(2 * min_shift, float(compute_quantile(null, 1 - _OUTLIER_FRACTION)))
    outliers = find_connected_regions(is_outlier)
    outliers = outliers.select_regions(outliers.size >= _MIN_OUTLIER_COMPONENT_SIZE)
    is_seed.reshape(-1)[outliers.cell] = True
    regions = find_connected_regions(is_seed | is_elevated | is_outlier)
    regions = regions.select_regions(regions.compute_sums(is_seed.take(regions.cell)) > 0)
    fraction = regions.compute_means(residual.take(regions.cell) > _DIFFUSE_THRESHOLD)
    null_fraction = float(np.mean(null > _DIFFUSE_THRESHOLD))
    return regions.select_regions(fraction > compute_critical_fraction(null_fraction, regions.size))


def _threshold_local_means(
    residual: Floats, weights: Floats, is_used: Booleans, null: Floats
) -> tuple[Booleans, Booleans, float]:
    """Return the seeds, the cells that they may grow into, and the smallest shift above noise.

    ``is_used`` selects the residuals ``null`` from the image's subsample. Noise is estimated
    between neighbours, because a large artifact inflates every other deviation. A wide window
    extends far beyond a sharp edge, so it counts only where the narrow window agrees.
    """
    clip = max(3 * estimate_location_and_scale(null)[1], _MIN_CLIP)
    narrow, wide = (filters.compute_local_mean(residual, weights, r, clip) for r in _WINDOW_RADII)
    noise = estimate_location_and_scale(null - subsample_image(narrow)[is_used])[1]
    min_shift = max(_MIN_SHIFT, _MIN_SHIFT_TO_NOISE * noise)
    narrow_scale = min(_centre_image(narrow, is_used), noise / 2)
    wide_threshold = max(_SEED_Z_SCORE * min(_centre_image(wide, is_used), noise / 4), _MIN_SHIFT)

    growth_threshold = _WIDE_GROWTH_FRACTION * wide_threshold
    is_elevated = (wide > growth_threshold) & (narrow > growth_threshold)
    is_seed = is_elevated & (wide > wide_threshold)
    is_seed |= narrow > max(_SEED_Z_SCORE * narrow_scale, 1.5 * min_shift)
    is_elevated |= narrow > max(_GROWTH_Z_SCORE * narrow_scale, min_shift)
    return is_seed, is_elevated, min_shift


def _centre_image(image: Floats, is_used: Booleans) -> float:
    """Subtract the median from ``image`` in place, and return its robust standard deviation."""
    median, scale = estimate_location_and_scale(subsample_image(image)[is_used])
    image -= median
    return scale
