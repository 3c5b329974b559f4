"""Estimate affinities without sequences, from each cell's intensity in a cohort's AA and BB arrays.

A cell's intensity is modelled as ``scale * (intercept + slope * dose)``, where the scale belongs to
the SNP on that array, and the dose is 1, 0 or -1 for AA, AB or BB. Doses and lines are estimated
alternately. If the cohort lacks a genotype, symmetry determines the slope: in BB, a probe for A has
the intensity that its partner probe for B has in AA.

The subroutines work on one SNP in each SIMD lane, with these arguments:

y : shape (arrays, cells, lanes)
    The intensities, divided by each array's median; NaN where missing.
cells, arrays
    A ``_CELL`` record for each cell ``j``, and an ``_ARRAY`` record for each array ``s``.
contrast
    The median contrast of a homozygote.
stride
    The distance between partner cells: cell ``j`` is paired with ``j ^ stride``.
"""

import math

import numpy as np

from allelo.core.batching import N_LANES
from allelo.numerics import simd
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.kernel_arguments import as_kernel_array, pack_row_indices
from allelo.numerics.reductions import compute_quantile
from allelo.numerics.simd import Lanes, LaneView, broadcast_lanes, select_lanes, view_floats
from allelo.preprocess.picr.copy_numbers import Affinities

MIN_AFFINITY_ARRAYS = 3
"""With fewer arrays, spatial artifacts cannot be distinguished from probe affinities."""

_MAX_SAMPLED_MARKERS = 5000
_HOMOZYGOTE_QUANTILE = 0.65  # of the absolute contrast: most genotypes are homozygous
_MIN_CONTRAST = 0.05
_MIN_RELATIVE_CONTRAST = 0.95
"""Of the median array's contrast. Degraded DNA looks heterozygous, and would flatten the lines."""
_N_ITERATIONS = 3
_OUTLIER_SCALE = 0.3  # the relative error that halves an intensity's weight
_PRIOR_COUNT = 0.5  # the weight of the symmetry prior, in arrays
_MISMATCH_RESPONSE = 0.4  # the slope of a mismatch probe, relative to a perfect match
_MAX_RELATIVE_SLOPE = 0.95  # keeps both affinities positive
_MIN_DETERMINANT = 1e-4  # of a correlation matrix that is not singular in float32
_CELL = np.dtype([("intercept", "f4"), ("slope", "f4"), ("prior", "f4")])  # prior: of their ratio
_ARRAY = np.dtype([("dose", "f4"), ("scale", "f4"), ("ranked", "f4")])  # ranked: a sort buffer


def estimate_cohort_affinities(intensity: Floats, has_mismatches: bool) -> Affinities:
    """Estimate affinities from raw float32 ``intensity`` of shape (arrays, markers, cells).

    Arrays of low contrast are excluded if enough others remain.
    """
    n_arrays, n_markers, n_cells = intensity.shape
    sample = intensity[:, :: math.ceil(n_markers / _MAX_SAMPLED_MARKERS)]
    medians = compute_quantile(sample.reshape(n_arrays, -1), 0.5).clip(1)
    contrasts = estimate_homozygote_contrast(compute_pair_contrast(sample, has_mismatches))
    is_included = contrasts >= _MIN_RELATIVE_CONTRAST * np.median(contrasts)
    if is_included.sum() >= MIN_AFFINITY_ARRAYS:
        medians[~is_included], contrasts = np.nan, contrasts[is_included]
    values = np.empty((n_markers, n_cells, 2), np.float32)
    _fill_affinities(
        as_kernel_array(intensity, np.float32),
        pack_row_indices(np.arange(n_markers)),
        medians,
        float(np.median(contrasts)),
        2 if has_mismatches else 1,
        simd.allocate_lane_floats(n_arrays * n_cells).reshape(n_arrays, n_cells, N_LANES),
        simd.allocate_lanes(_CELL, n_cells),
        simd.allocate_lanes(_ARRAY, n_arrays),
        values,
    )
    return Affinities(values, has_mismatches)


def compute_pair_contrast(intensity: Floats, has_mismatches: bool) -> Floats:
    """Average (A - B) / (A + B) over the perfect-match pairs on the last axis; NaN if none."""
    perfect_matches = intensity[..., :: 2 if has_mismatches else 1].clip(1)
    a, b = perfect_matches[..., 0::2], perfect_matches[..., 1::2]
    contrast = (a - b) / (a + b)
    count = np.isfinite(contrast).sum(axis=-1)
    return np.asarray(np.nansum(contrast, axis=-1) / np.where(count > 0, count, np.nan))


def estimate_homozygote_contrast(contrast: Floats) -> Floats:
    """Estimate the absolute contrast of a homozygote from the SNPs on the last axis."""
    quantile = compute_quantile(np.abs(contrast), _HOMOZYGOTE_QUANTILE)
    return np.asarray(np.fmax(quantile, _MIN_CONTRAST))


@compile_kernel
def _fill_affinities(
    intensity: Floats,
    groups: Integers,
    medians: Floats,
    contrast: float,
    stride: int,
    y: Floats,
    cell_buffer: Floats,
    array_buffer: Floats,
    values: Floats,
) -> None:
    """Fit the SNPs of each row of ``groups``, and write their affinities to ``values``.

    A NaN median excludes an array.
    """
    cells, arrays = simd.view_lanes(cell_buffer, _CELL), simd.view_lanes(array_buffer, _ARRAY)
    n_arrays, n_cells, _ = y.shape
    for group in range(len(groups)):
        markers = simd.view_scalars(groups[group])
        for s in range(n_arrays):
            row = view_floats(y[s])
            simd.load_columns(intensity[s], markers, 0, n_cells, row)
            for j in range(n_cells):
                row[j] = select_lanes(row[j] > 0, row[j] / medians[s], math.nan)
        _initialise_doses(y, contrast, stride, arrays)
        _initialise_lines(y, contrast, stride, cells, arrays)
        for iteration in range(_N_ITERATIONS):
            if iteration:
                _update_doses(y, cells, arrays)
            _update_priors(y, contrast, stride, cells, arrays)
            _update_lines(y, cells, arrays)
        for j in range(n_cells):
            intercept, slope = cells[j].intercept, cells[j].slope
            simd.scatter_lanes(values, markers, 2 * j, (intercept + slope) / 2)
            simd.scatter_lanes(values, markers, 2 * j + 1, (intercept - slope) / 2)


@compile_subroutine
def _round_dose(dose: Lanes) -> Lanes:
    """Return the nearest of 1, 0 and -1; 0 for NaN."""
    return (dose > 0.5) - (dose < -0.5)


@compile_subroutine
def _compute_contrast(y: Floats, s: int, j: int, stride: int) -> tuple[Lanes, Lanes]:
    """Return the contrast of cell ``j`` with its partner and 1, or two zeros if one is missing."""
    a, b = view_floats(y[s])[j], view_floats(y[s])[j + stride]
    return select_lanes(a + b > 0, (a - b) / (a + b), 0), a + b > 0


@compile_subroutine
def _initialise_doses(y: Floats, contrast: float, stride: int, arrays: LaneView) -> None:
    """Set each array's dose from the mean contrast of its perfect matches."""
    for s in range(len(y)):
        total = count = broadcast_lanes(0)
        for j in range(0, y.shape[1], 2 * stride):
            pair_contrast, is_present = _compute_contrast(y, s, j, stride)
            total, count = total + pair_contrast, count + is_present
        arrays[s].dose, arrays[s].scale = _round_dose(total / count / contrast), 1


@compile_subroutine
def _initialise_lines(
    y: Floats, contrast: float, stride: int, cells: LaneView, arrays: LaneView
) -> None:
    """Give each cell the line of the default slope through its median."""
    for j in range(y.shape[1]):
        response, count = _get_default_response(j, contrast, stride), broadcast_lanes(0)
        for s in range(len(y)):
            cell = view_floats(y[s])[j]
            value = select_lanes(cell > 0, cell / (1 + response * arrays[s].dose), math.inf)
            count += cell > 0
            for rank in range(s):  # an insertion sort without branches
                other = arrays[rank].ranked
                arrays[rank].ranked, value = min(other, value), max(other, value)
            arrays[s].ranked = value
        median = broadcast_lanes(math.nan)
        for rank in range(len(y)):
            median = select_lanes(count >= max(2 * rank, 1), arrays[rank].ranked, median)
        cells[j].intercept, cells[j].slope = median, response * median


@compile_subroutine
def _get_default_response(j: int, contrast: float, stride: int) -> float:
    """Return the default ratio of slope to intercept of cell ``j``."""
    return contrast * (-1 if j & stride else 1) * (_MISMATCH_RESPONSE if j % stride else 1)


@compile_subroutine
def _compute_weights(y: Lanes, fitted: Lanes) -> tuple[Lanes, Lanes]:
    """Return the regression weight, and that times ``y``; both 0 for NaN.

    The weight is that of relative noise, and is reduced for an outlier.
    """
    squared_error = (y - fitted) * (y - fitted) * max(y, fitted)
    weight = y / (fitted * fitted * y + squared_error * (1 / _OUTLIER_SCALE**2))
    return select_lanes(weight > 0, weight, 0), select_lanes(weight > 0, weight * y, 0)


@compile_subroutine
def _update_priors(
    y: Floats, contrast: float, stride: int, cells: LaneView, arrays: LaneView
) -> None:
    """Estimate each cell's ratio of slope to intercept, assuming symmetry with its partner."""
    for j in range(y.shape[1]):
        if not j & stride:
            total = broadcast_lanes(_get_default_response(j, contrast, stride))
            count = broadcast_lanes(1)
            for s in range(len(y)):
                pair_contrast, is_present = _compute_contrast(y, s, j, stride)
                total += arrays[s].dose * pair_contrast
                count += abs(arrays[s].dose) * is_present
            cells[j].prior, cells[j + stride].prior = total / count, -total / count


@compile_subroutine
def _update_lines(y: Floats, cells: LaneView, arrays: LaneView) -> None:
    """Regress each cell on the doses, with the pseudo-observation slope = prior * intercept.

    Doses are measured from the weaker homozygote. Its readings have by far the largest weights,
    and with any other origin their terms would cancel in float32.
    """
    for j in range(y.shape[1]):
        intercept, slope, prior = cells[j].intercept, cells[j].slope, cells[j].prior
        ridge, origin = _PRIOR_COUNT / (intercept * intercept), select_lanes(slope > 0, -1, 1)
        n, sum_d = ridge * prior * prior, -ridge * prior * (1 + prior * origin)
        sum_dd = ridge * (1 + prior * origin) * (1 + prior * origin)
        sum_y = sum_dy = broadcast_lanes(0)
        for s in range(len(y)):
            value, d = view_floats(y[s])[j] / arrays[s].scale, arrays[s].dose - origin
            weight, weighted = _compute_weights(value, intercept + slope * arrays[s].dose)
            n, sum_d, sum_dd = n + weight, sum_d + weight * d, sum_dd + weight * d * d
            sum_y, sum_dy = sum_y + weighted, sum_dy + weighted * d
        determinant = n * sum_dd - sum_d * sum_d
        fitted_slope = (n * sum_dy - sum_d * sum_y) / determinant
        fitted = (sum_dd * sum_y - sum_d * sum_dy) / determinant - fitted_slope * origin
        limit = _MAX_RELATIVE_SLOPE * fitted
        fitted_slope = min(max(fitted_slope, -limit), limit)
        cells[j].intercept = select_lanes(fitted > 0, fitted, intercept)
        cells[j].slope = select_lanes(fitted > 0, fitted_slope, slope)


@compile_subroutine
def _update_doses(y: Floats, cells: LaneView, arrays: LaneView) -> None:
    """Regress each array on the intercepts ``u`` and slopes ``v``, for its scale and dose."""
    for s in range(len(y)):
        uu = uv = vv = uy = vy = broadcast_lanes(0)
        array, row = arrays[s], view_floats(y[s])
        for j in range(y.shape[1]):
            u, v = cells[j].intercept, cells[j].slope
            weight, weighted = _compute_weights(row[j], array.scale * (u + v * array.dose))
            u, v = select_lanes(weight, u, 0), select_lanes(weight, v, 0)
            uu, uv, vv = uu + weight * u * u, uv + weight * u * v, vv + weight * v * v
            uy, vy = uy + weighted * u, vy + weighted * v
        determinant = uu * vv - uv * uv
        scale = (vv * uy - uv * vy) / determinant
        dose = _round_dose((uu * vy - uv * uy) / (vv * uy - uv * vy))
        is_solved = (scale > 0) * (determinant > _MIN_DETERMINANT * uu * vv)
        array.scale = select_lanes(is_solved, scale, array.scale)
        array.dose = select_lanes(is_solved, dose, array.dose)
