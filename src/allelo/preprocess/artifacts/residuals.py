"""Fit the components of a cell's expected intensity, using only the cells in ``is_fitted``."""

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.jit import compile_kernel
from allelo.preprocess.artifacts import filters
from allelo.preprocess.artifacts.filters import subsample_image
from allelo.preprocess.artifacts.reference_arrays import MISSING_PROFILE_CODE

_CELLS_PER_KNOT = 200
_TREND_RADIUS = 8
_MAX_PLANE_RESIDUAL = 0.7
"""Cells further from the median (log2) may be undetected artifacts, and would bias the plane."""


def fit_calibration_table(observed: Floats, profile: Integers, is_fitted: Booleans) -> Floats:
    """Return the median of the log2 image ``observed`` at each of the 256 codes of ``profile``.

    The table is interpolated between knots of equal cell count. It is NaN for a missing code.
    """
    codes = subsample_image(profile)
    is_used = subsample_image(is_fitted) & (codes != MISSING_PROFILE_CODE)
    codes, values = codes[is_used], subsample_image(observed)[is_used]
    table = np.full(256, np.nan, np.float32)
    if len(codes):
        size = min(_CELLS_PER_KNOT, len(codes))
        knots = codes.argsort(stable=True)[len(codes) % size :].reshape(-1, size)
        ordered = np.sort(values.take(knots))  # several times as fast as ``np.median``
        medians = (ordered[:, (size - 1) // 2] + ordered[:, size // 2]) / 2
        table[:] = np.interp(np.arange(256), codes.take(knots).mean(axis=1), medians)
        table[MISSING_PROFILE_CODE] = np.nan
    return table


def remove_linear_trend(residual: Floats, is_fitted: Booleans) -> None:
    """Subtract, in place, the least-squares plane that uneven staining adds to a whole array."""
    n_rows, n_columns = residual.shape
    cells = filters.get_subsample_indices(residual.size)[subsample_image(is_fitted)]
    values = residual.take(cells)
    is_inlier = np.abs(values - filters.compute_median(values)) < _MAX_PLANE_RESIDUAL
    cells, values = cells[is_inlier], values[is_inlier]
    design = np.stack([np.ones(len(cells)), *np.divmod(cells, n_columns)])
    intercept, y_slope, x_slope = np.linalg.lstsq(design @ design.T, design @ values)[0].tolist()
    residual -= intercept + y_slope * np.arange(n_rows, dtype=np.float32)[:, None]
    residual -= x_slope * np.arange(n_columns, dtype=np.float32)


def estimate_group_effects(residual: Floats, groups: Integers, is_fitted: Booleans) -> Floats:
    """Return, for each cell, the mean residual of the other cells of its probe group; 0 if none.

    That effect is biological: the sample's genotype, or its expression of a gene. On the oldest
    arrays a group's cells are adjacent and would absorb an artifact, so there the local mean is
    removed first.
    """
    is_used = is_fitted & np.isfinite(residual)
    values = np.where(is_used, residual, np.float32(0))
    if _has_adjacent_cells(groups):
        values -= filters.compute_local_mean(values, is_used.astype(np.float32), _TREND_RADIUS)
    sums = np.zeros((groups.max(initial=0) + 1, 2), np.float32)
    _average_other_cells(values.reshape(-1), groups.reshape(-1), is_used.reshape(-1), sums)
    return values


def _has_adjacent_cells(groups: Integers) -> bool:
    """Return whether most cells are in the same probe group as the preceding cell."""
    cells = filters.get_subsample_indices(groups.size)
    group = groups.take(cells)
    return bool(np.mean((group >= 0) & (group == groups.take(cells - 1))) > 0.5)


@compile_kernel
def _average_other_cells(values: Floats, groups: Integers, is_used: Booleans, sums: Floats) -> None:
    """Replace ``values`` by leave-one-out group means. ``sums`` is a zeroed (groups, 2) buffer."""
    zero = np.float32(0)
    for cell in range(len(groups)):
        if groups[cell] >= 0 and is_used[cell]:
            sums[np.uint32(groups[cell]), 0] += values[cell]
            sums[np.uint32(groups[cell]), 1] += np.float32(1)
    for cell in range(len(groups)):
        row, weight = np.uint32(max(groups[cell], 0)), np.float32(is_used[cell])
        total, n_others = sums[row, 0] - weight * values[cell], sums[row, 1] - weight
        values[cell] = total / n_others if (groups[cell] >= 0) & (n_others > 0) else zero
