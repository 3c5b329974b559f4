"""Illumina's normalisation: an affine transform per scan and bin maps homozygotes to the axes.

The algorithm is that of Peiffer et al. (2006), Genome Research 16:1136, with the details that
gtc2vcf documents.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.kernel_arguments import as_kernel_array
from allelo.preprocess.illumina.homozygote_lines import (
    N_GRID_POINTS,
    LineBuffers,
    fit_robust_line,
    select_nearest_points,
)
from allelo.quality.intensity import MIN_RELATIVE_INTENSITY

MIN_AFFINE_MARKERS = 192
"""A bin with fewer markers is only scaled, because its homozygote lines cannot be fitted."""
_MAX_LINE_ANGLE = 0.35  # radians from the axis; real lines are within a tenth of this
_N_TRIMMED = 5
_MAX_FLATNESS = 0.25
_EXCESS_BACKGROUND_RATIO = 1.5
_MAX_EXPOSURE_MARKERS = 10_000


class AffineTransform(NamedTuple):
    """The six normalisation parameters, in the order of a GTC file. ``rotation`` is in radians."""

    offset_x: float = 0.0
    offset_y: float = 0.0
    scale_x: float = 1.0
    scale_y: float = 1.0
    shear: float = 0.0
    rotation: float = 0.0


class NormalisationBin(NamedTuple):
    """Consecutive rows that share a transform: one assay type in one bead pool."""

    rows: slice
    is_one_colour: bool


class ScanExposure(NamedTuple):
    """Intensity statistics of a raw scan; NaN if it has no data.

    Attributes
    ----------
    signal
        The median of X + Y.
    background
        The sum of the two channels' 10th percentiles, as a fraction of ``signal``.
    flatness
        The ratio of the 10th to the 95th percentile, in the channel where it is larger.
    """

    signal: float = np.nan
    background: float = np.nan
    flatness: float = np.nan


def apply_transforms(raw: Array, transforms: Floats, marker_bins: Integers) -> Floats:
    """Return normalised X and Y as float32, clipped at 0, and NaN where both raw values are 0.

    Parameters
    ----------
    raw : shape (markers, scans, 2)
    transforms : shape (scans, bins, 6)
    marker_bins : shape (markers,)
        The index of each marker's bin.

    Examples
    --------
    >>> transforms = np.array([[AffineTransform(200, 100, 5000, 4000, shear=0.03, rotation=0.02)]])
    >>> apply_transforms(np.array([[[5200, 1100]]]), transforms, np.array([0])).round(3)
    array([[[0.998, 0.225]]], dtype=float32)
    """
    offset_x, offset_y, scale_x, scale_y, shear, rotation = transforms.astype(np.float64).T
    cosine, sine = np.cos(rotation), np.sin(rotation)
    x_weights = (cosine + shear * sine) / scale_x, (sine - shear * cosine) / scale_x
    y_weights = -sine / scale_y, cosine / scale_y
    terms = np.array([offset_x, offset_y, *x_weights, *y_weights], np.float32, order="C")
    signal = raw.astype(np.float32, order="C")
    _transform_rows(signal.reshape(len(signal), -1), terms, as_kernel_array(marker_bins, np.intp))
    return signal


@compile_kernel
def _transform_rows(signal: Floats, terms: Floats, marker_bins: Integers) -> None:
    """Update rows of interleaved X and Y. ``terms`` has shape (6, bins, scans)."""
    zero = np.float32(0)
    for marker in range(len(signal)):
        row, index = signal[marker], marker_bins[marker]
        for scan in range(terms.shape[2]):
            x, y = row[2 * scan], row[2 * scan + 1]
            x = np.float32(np.nan) if (x == zero) & (y == zero) else x
            x, y = x - terms[0, index, scan], y - terms[1, index, scan]
            u = terms[2, index, scan] * x + terms[3, index, scan] * y
            v = terms[4, index, scan] * x + terms[5, index, scan] * y
            row[2 * scan], row[2 * scan + 1] = zero if u < zero else u, zero if v < zero else v


def fit_bin_transforms(x: Array, y: Array, bins: Sequence[NormalisationBin]) -> Floats:
    """Fit a transform to each bin of one scan, and return them as float32 of shape (bins, 6)."""
    fits = [fit_affine_transform(x[b.rows], y[b.rows], is_one_colour=b.is_one_colour) for b in bins]
    return np.array(fits, np.float32)


def fit_affine_transform(x: Array, y: Array, *, is_one_colour: bool = False) -> AffineTransform:
    """Fit the transform of one bin to its raw intensities, which are NaN or both 0 where missing.

    If the homozygote lines cannot be fitted, the transform has no shear or rotation.
    """
    points, is_candidate = np.empty((4, len(x)), np.float32), np.zeros((2, len(x)), bool)
    points[0], points[1] = x, y
    buffers = LineBuffers.from_point_count(len(x))
    offset_x, offset_y, shear, rotation, n_aa, n_bb = _fit_axes(points, is_candidate, buffers)
    scale_x = _compute_trimmed_mean(points[2, :n_aa], 0.25)
    scale_y = _compute_trimmed_mean(points[3, :n_bb], 0.25)
    transform = AffineTransform(offset_x, offset_y, scale_x, scale_y, shear, rotation)
    if all(map(math.isfinite, transform)):
        return transform
    x, y = _select_measured_points(x, y)
    if len(x) == 0:
        return AffineTransform()
    return _fit_one_colour_scale(x, y) if is_one_colour else _fit_two_colour_scales(x, y)


def measure_exposure(x: Array, y: Array) -> ScanExposure:
    """Measure the signal and background of a raw scan, on a regular subsample of its markers.

    Many markers lack each allele, so a channel's low percentiles measure its background.
    """
    step = 1 + len(x) // _MAX_EXPOSURE_MARKERS
    x, y = _select_measured_points(x[::step], y[::step])
    if len(x) == 0:
        return ScanExposure()
    (signal,) = _select_quantiles(x + y, 0.5)
    low, high = np.transpose([_select_quantiles(values, 0.1, 0.95) for values in (x, y)]).clip(1e-9)
    return ScanExposure(signal, low.sum() / signal, (low / high).max())


def find_failed_scans(exposures: Sequence[ScanExposure]) -> Booleans:
    """Flag the scans whose own transforms would scale background up until it resembled signal.

    A low scanner gain reduces the background too, so such scans are not flagged.
    """
    signal, background, flatness = np.transpose(exposures)
    is_flat: Booleans = ~(flatness < _MAX_FLATNESS)
    if is_flat.all():
        return is_flat
    is_weak = signal < MIN_RELATIVE_INTENSITY * np.median(signal[~is_flat])
    max_background = _EXCESS_BACKGROUND_RATIO * np.median(background[~is_flat & ~is_weak])
    return np.asarray(is_flat | (is_weak & (background >= max_background)))


def replace_failed_transforms(transforms: Floats, is_failed: Booleans) -> Floats:
    """Return ``transforms`` (scans, bins, 6), with the median of the others for each failed scan.

    The median preserves a failed scan's low intensity, which its own transforms would hide.
    """
    return np.where(is_failed[:, None, None], np.median(transforms[~is_failed], axis=0), transforms)


def _select_measured_points(x: Array, y: Array) -> tuple[Floats, Floats]:
    """Return the points with a positive and finite sum, as float32."""
    x, y = x.astype(np.float32), y.astype(np.float32)
    total = x + y
    is_measured = (total > 0) & (total < np.inf)
    return x[is_measured], y[is_measured]


@compile_kernel
def _fit_axes(
    points: Floats, is_candidate: Booleans, buffers: LineBuffers
) -> tuple[float, float, float, float, int, int]:
    """Return both offsets, the shear, the rotation, and the numbers of AA and BB homozygotes.

    The first two rows of ``points`` hold X and Y, and are overwritten. The other two receive the
    intensities of the homozygotes, of which there are none if the fit fails. Each step flags in
    ``is_candidate`` the candidates for AA and BB that are found in the current coordinates.
    """
    failure = 0.0, 0.0, 0.0, 0.0, 0, 0
    n_inliers, min_x, min_y = _keep_inliers(
        points[0], points[1], points[2], buffers.point_values[0]
    )
    if n_inliers < MIN_AFFINE_MARKERS:
        return failure
    x, y, is_aa, is_bb = (
        points[0][:n_inliers],
        points[1][:n_inliers],
        is_candidate[0],
        is_candidate[1],
    )
    _move_origin(x, y, min_x, min_y)
    select_nearest_points(x, y, 0.0, is_aa, buffers)
    select_nearest_points(y, x, 0.0, is_bb, buffers)
    aa_intercept, aa_slope = fit_robust_line(x, y, is_aa, np.True_, buffers)
    bb_intercept, bb_slope = fit_robust_line(y, x, is_bb, np.True_, buffers)
    if not (abs(aa_slope) < _MAX_LINE_ANGLE and abs(bb_slope) < _MAX_LINE_ANGLE):
        return failure
    origin_x = (bb_intercept + bb_slope * aa_intercept) / (1 - bb_slope * aa_slope)
    origin_y = aa_intercept + aa_slope * origin_x

    _move_origin(x, y, origin_x, origin_y)
    select_nearest_points(x, y, -origin_x, is_aa, buffers)
    select_nearest_points(y, x, -origin_y, is_bb, buffers)
    rotation = math.atan(fit_robust_line(x, y, is_aa, np.False_, buffers)[1])
    if not abs(rotation) < _MAX_LINE_ANGLE:
        return failure

    cosine, sine = np.float32(math.cos(rotation)), np.float32(math.sin(rotation))
    for i in range(len(x)):
        x[i], y[i] = cosine * x[i] + sine * y[i], cosine * y[i] - sine * x[i]
    select_nearest_points(y, x, 0.0, is_bb, buffers)
    shear = fit_robust_line(y, x, is_bb, np.False_, buffers)[1]
    for i in range(len(x)):
        x[i] -= np.float32(shear) * y[i]
    n_aa, n_bb = _copy_homozygotes(x, y, points[2]), _copy_homozygotes(y, x, points[3])
    return min_x + origin_x, min_y + origin_y, shear, rotation, n_aa, n_bb


@compile_subroutine
def _keep_inliers(
    x: Floats, y: Floats, fractions: Floats, buffer: Floats
) -> tuple[int, float, float]:
    """Move the inliers to the start of ``x`` and ``y``; return their count and both minima.

    Among enough measured points, X, Y and Y / (X + Y) are trimmed at both ends.
    """
    n_measured = 0
    for i in range(len(x)):
        x[n_measured], y[n_measured] = x[i], y[i]
        n_measured += 0 < x[i] + y[i] < np.inf
    x, y, fractions = x[:n_measured], y[:n_measured], fractions[:n_measured]
    for i in range(len(x)):
        fractions[i] = y[i] / (x[i] + y[i])
    low_x, high_x = _find_trim_limits(x, buffer)
    low_y, high_y = _find_trim_limits(y, buffer)
    low_fraction, high_fraction = _find_trim_limits(fractions, buffer)
    count, min_x, min_y = np.uint64(0), np.float32(np.inf), np.float32(np.inf)
    for i in range(len(x)):
        u, v = x[i], y[i]
        if (
            low_x < u < high_x
            and low_y < v < high_y
            and low_fraction < fractions[i] < high_fraction
        ):
            x[count], y[count], min_x, min_y = u, v, min(min_x, u), min(min_y, v)
            count += np.uint64(1)
    return int(np.int64(count)), np.float64(min_x), np.float64(min_y)


@compile_subroutine
def _find_trim_limits(values: Floats, buffer: Floats) -> tuple[np.float32, np.float32]:
    """Return the ``_N_TRIMMED``-th lowest and highest values; infinite if there are too few."""
    low, high = np.float32(np.inf), np.float32(-np.inf)
    if len(values) < N_GRID_POINTS:
        return high, low
    lowest, highest = buffer[:_N_TRIMMED], buffer[_N_TRIMMED : 2 * _N_TRIMMED]
    lowest[:], highest[:] = low, high
    for i in range(len(values)):
        if values[i] < low or values[i] > high:
            low = high = values[i]
            for rank in range(_N_TRIMMED):
                lowest[rank], low = min(lowest[rank], low), max(lowest[rank], low)
                highest[rank], high = max(highest[rank], high), min(highest[rank], high)
            low, high = lowest[-1], highest[-1]
    return low, high


@compile_subroutine
def _move_origin(x: Floats, y: Floats, origin_x: float, origin_y: float) -> None:
    for i in range(len(x)):
        x[i], y[i] = x[i] - np.float32(origin_x), y[i] - np.float32(origin_y)


@compile_subroutine
def _copy_homozygotes(x: Floats, y: Floats, selected: Floats) -> int:
    """Copy ``x`` of the points near its axis to the start of ``selected``, and return the count.

    The floor is a tenth of the mean. A tenth of the 99th percentile, as in descriptions of the
    method, reproduces real GTC files less well.
    """
    total = np.float32(0)
    for i in range(len(x)):
        total += x[i]
    floor, count = np.float32(max(0.1 * float(total) / len(x), 0.0)), np.uint64(0)
    for i in range(len(x)):  # without a branch, which would be unpredictable
        selected[count] = x[i]
        count += np.uint64((x[i] > np.float32(5) * y[i]) & (x[i] > floor))
    return int(np.int64(count))


def _fit_two_colour_scales(x: Floats, y: Floats) -> AffineTransform:
    """Scale each channel by the points within 10 degrees of its axis or, if none, by all points."""
    slope = np.tan(np.radians(10))
    scales = _compute_trimmed_mean(x[y < slope * x]), _compute_trimmed_mean(y[x < slope * y])
    scale_x, scale_y = np.nan_to_num(scales, nan=_compute_trimmed_mean(x + y))
    return AffineTransform(scale_x=scale_x, scale_y=scale_y)


def _fit_one_colour_scale(x: Floats, y: Floats) -> AffineTransform:
    """Fit one offset and one scale for both alleles, which are read in the same channel."""
    minor, scale = np.minimum(x, y), _compute_trimmed_mean(x + y)
    background = float(np.nan_to_num(_compute_trimmed_mean(minor[5 * minor < x + y])))
    offset = min(background / 2, scale / 10)
    return AffineTransform(offset, offset, scale - 2 * offset, scale - 2 * offset)


def _select_quantiles(values: Floats, *probabilities: float) -> list[float]:
    """Return nearest-rank quantiles. NumPy vectorises a partition about one rank only."""
    ranks = (min(int(probability * len(values)), len(values) - 1) for probability in probabilities)
    return [float(np.partition(values, rank)[rank]) for rank in ranks]


def _compute_trimmed_mean(values: Floats, tail_fraction: float = 0.1) -> float:
    """Return the mean without ``tail_fraction`` of the values at each end; NaN if empty."""
    n_tail = int(tail_fraction * len(values))
    kept = np.sort(values)[n_tail : len(values) - n_tail]
    return float(kept.sum()) / len(kept) if len(kept) else np.nan
