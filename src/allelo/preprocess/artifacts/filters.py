"""Box filters, binary morphology and subsampling for images of arrays."""

from functools import lru_cache

import numpy as np

from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.jit import compile_kernel

_SUBSAMPLE_SIZE = 16_000
_DEVIATIONS_PER_MAD = 1.4826
_MIN_RELATIVE_WEIGHT = 0.25
"""A window with less than this fraction of the mean weight has its mean shrunk towards zero."""


def compute_local_mean(image: Floats, weights: Floats, radius: int, clip: float = np.inf) -> Floats:
    """Return the weighted mean of ``image``, clipped to ±``clip``, in a square around each cell.

    Both images must be float32 and finite. The cost does not depend on ``radius``.
    """
    means = np.empty_like(image)
    mean_weight = (2 * radius + 1) ** 2 * float(subsample_image(weights).mean())
    sums = np.zeros((4, image.shape[1] + 2 * radius + 1))
    min_weight = _MIN_RELATIVE_WEIGHT * mean_weight + 1e-6
    _run_box_filter(image, weights, radius, clip, min_weight, sums, means)
    return means


def dilate_mask(mask: Booleans, radius: int) -> Booleans:
    """Return ``mask`` dilated by a square of side ``2 * radius + 1``."""
    dilated = mask.copy()
    for _ in range(radius):
        for image in dilated, dilated.T:
            image[1:] |= image[:-1]
            image[:-1] |= image[1:]
    return dilated


def close_mask(mask: Booleans, radius: int) -> Booleans:
    """Return the morphological closing of ``mask``, which fills gaps up to ``2 * radius`` wide."""
    return ~dilate_mask(~dilate_mask(mask, radius), radius)


def subsample_image(image: Array) -> Array:
    """Return up to 16,000 cells of ``image``: the same cells for every image of its size."""
    return image.take(get_subsample_indices(image.size))


@lru_cache(maxsize=4)
def get_subsample_indices(n_cells: int) -> Integers:
    """Return the sorted flat indices that ``subsample_image`` selects.

    They are random, because a regular stride could alias with the layout and select only
    mismatch probes.
    """
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(n_cells, min(n_cells, _SUBSAMPLE_SIZE), replace=False))


def estimate_location_and_scale(values: Floats) -> tuple[float, float]:
    """Return the median, and the standard deviation implied by the median absolute deviation.

    Examples
    --------
    >>> estimate_location_and_scale(np.array([1.0, 2, 3, 4, 100]))
    (3.0, 1.4826)
    """
    median = compute_median(values)
    return median, _DEVIATIONS_PER_MAD * compute_median(np.abs(values - median))


def compute_median(values: Floats) -> float:
    """Return the nearest-rank median of a non-empty vector without NaN, in linear time."""
    rank = round((len(values) - 1) / 2)
    return float(np.partition(values, rank)[rank])


@compile_kernel
def _run_box_filter(
    values: Floats,
    weights: Floats,
    radius: int,
    clip: float,
    min_weight: float,
    sums: Floats,
    means: Floats,
) -> None:
    """Write the weighted box means to ``means``.

    ``sums`` is a zeroed buffer, wider than the image by one window. Rows 0 and 1 hold the sums of
    values and weights down the window's columns, and rows 2 and 3 their cumulative sums.
    """
    n_rows, n_columns = values.shape
    width = 2 * radius + 1
    column_value, column_weight = sums[0, radius + 1 :], sums[1, radius + 1 :]
    for row in range(-radius, n_rows):
        for edge, sign in (row + radius, 1.0), (row - radius - 1, -1.0):
            if 0 <= edge < n_rows:
                for x in range(n_columns):
                    weight = sign * weights[edge, x]
                    column_value[x] += weight * min(max(values[edge, x], -clip), clip)
                    column_weight[x] += weight
        if row < 0:
            continue
        value = weight = 0.0
        for x in range(n_columns + width):
            value += sums[0, x]
            weight += sums[1, x]
            sums[2, x], sums[3, x] = value, weight
        value_ahead, weight_ahead = sums[2, width:], sums[3, width:]
        for x in range(n_columns):
            weight = max(weight_ahead[x] - sums[3, x], min_weight)
            means[row, x] = np.float32(value_ahead[x] - sums[2, x]) / np.float32(weight)
