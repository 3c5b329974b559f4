"""The compiled loops of the dosage caller: the E step, and the likelihood of dosage counts."""

import math

import numpy as np

from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.fast_math import approximate_log2
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.simd import (
    Lanes,
    LaneView,
    broadcast_lanes,
    gather_lanes,
    invert_lanes,
    log_lanes,
    view_lanes,
    view_scalars,
)

f32 = np.float32

DEGREES_OF_FREEDOM = 10
"""Of each bivariate t cluster. The density is then a sixth power, which needs no exponential."""
_MAX_DISTANCE = 1e3  # larger ones lead to slow subnormal densities
_ONE, _LN_2 = f32(1), f32(math.log(2))


def _build_record(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, f32) for name in names])


_VALUE, _POINT = _build_record("value"), _build_record("x", "y")
_CLUSTER = _build_record("x", "y", "slope", "precision_x", "precision_y")
_MOMENTS = _build_record("weight", "x", "y", "xx", "xy", "yy")
_SHIFT_SUMS = _build_record("gradient_x", "gradient_y", "curvature_x", "curvature_y")
POINT_TERMS = _build_record("density", "t_weight")
"""The scratch record of one point in one cluster."""


@compile_kernel
def accumulate_moments(
    points: Floats,
    precision: Floats,
    batch: Integers,
    group: Integers,
    markers: Integers,
    clusters: Floats,
    amplitudes: Floats,
    shifts: Floats,
    scratch: Floats,
    counts: Floats,
    moments: Floats,
    shift_sums: Floats,
    log_likelihood: Floats,
) -> None:
    """Run one E step of each fit, in a SIMD lane of its own, adding to the last four arrays.

    All arrays from ``clusters`` on are lane buffers. Their shapes below are those of one fit.

    Parameters
    ----------
    points, precision, batch, group
        As in ``BlockPoints``.
    markers : shape (rows, lanes)
    clusters : shape (classes, 5)
        Contrast, strength, slope, and the two precisions over ``DEGREES_OF_FREEDOM``.
    amplitudes, counts : shape (groups, classes)
        The weighted density at each centre, and the expected number of members.
    shifts : shape (batches, 2)
    scratch
        A row of ``POINT_TERMS`` for each class.
    moments : shape (classes, 6)
        Weighted sums of 1, x, y, xx, xy and yy, measured from the centre.
    shift_sums : shape (batches, 4)
        The log likelihood's gradient in the two shifts, and its curvature in each.
    """
    n_classes, n, terms = len(scratch), len(batch), view_lanes(scratch, POINT_TERMS)
    for row in range(len(markers)):
        marker, cluster = view_scalars(markers[row]), view_lanes(clusters[row], _CLUSTER)
        amplitude, count = view_lanes(amplitudes[row], _VALUE), view_lanes(counts[row], _VALUE)
        shift, sums = view_lanes(shifts[row], _POINT), view_lanes(shift_sums[row], _SHIFT_SUMS)
        moment = view_lanes(moments[row], _MOMENTS)
        log_sum = rounding_error = broadcast_lanes(0)
        for i in range(n):
            x = gather_lanes(points, marker, i) - shift[batch[i]].x
            y = gather_lanes(points, marker, n + i) - shift[batch[i]].y
            is_present = gather_lanes(points, marker, 2 * n + i)
            total, weight = gather_lanes(points, marker, 3 * n + i), broadcast_lanes(precision[i])
            first = group[i] * n_classes
            for c in range(n_classes):
                _fill_terms(cluster[c], amplitude[first + c].value, x, y, weight, terms[c])
                total += terms[c].density
            term = log_lanes(total) * is_present - rounding_error  # Kahan's summation
            rounding_error, log_sum = (log_sum + term) - log_sum - term, log_sum + term
            scale = is_present * invert_lanes(total)
            for c in range(n_classes):
                posterior = terms[c].density * scale
                count[first + c].value += posterior
                _add_point(
                    cluster[c], x, y, posterior * terms[c].t_weight, moment[c], sums[batch[i]]
                )
        view_lanes(log_likelihood[row], _VALUE)[0].value += log_sum


@compile_subroutine
def _fill_terms(
    cluster: LaneView, amplitude: Lanes, x: Lanes, y: Lanes, precision: Lanes, terms: LaneView
) -> None:
    dy = y - cluster.y
    dx = x - cluster.x - cluster.slope * dy
    distance = precision * (cluster.precision_x * dx * dx + cluster.precision_y * dy * dy)
    u = invert_lanes(1 + min(distance, _MAX_DISTANCE))
    cube = u * u * u
    terms.density = amplitude * precision * cube * cube
    terms.t_weight = u * precision * (1 + 2 / DEGREES_OF_FREEDOM)


@compile_subroutine
def _add_point(
    cluster: LaneView, x: Lanes, y: Lanes, weight: Lanes, moments: LaneView, sums: LaneView
) -> None:
    dx, dy, slope = x - cluster.x, y - cluster.y, cluster.slope
    moments.weight += weight
    moments.x += weight * dx
    moments.y += weight * dy
    moments.xx += weight * dx * dx
    moments.xy += weight * dx * dy
    moments.yy += weight * dy * dy
    curvature_x = weight * DEGREES_OF_FREEDOM * cluster.precision_x
    curvature_y = weight * DEGREES_OF_FREEDOM * cluster.precision_y
    pull = curvature_x * (dx - slope * dy)
    sums.gradient_x += pull
    sums.gradient_y += curvature_y * dy - slope * pull
    sums.curvature_x += curvature_x
    sums.curvature_y += curvature_y + slope * slope * curvature_x


@compile_kernel
def sum_log_gamma(counts: Floats, offsets: Floats, signs: Floats, sums: Floats) -> None:
    """Add ``signs[k] * lgamma(counts[k, fit] + offsets[h, k])``, over k, to ``sums[h, fit]``.

    Uses Stirling's series at z + 2, without its constant, which cancels in a ratio.
    """
    for h in range(len(offsets)):
        row = sums[h]
        for k in range(len(counts)):
            count, offset, sign = counts[k], offsets[h, k], signs[k]
            for fit in range(len(row)):
                z = count[fit] + offset
                shifted = z + f32(2)
                log2_part = (shifted - f32(0.5)) * approximate_log2(shifted)
                log2_part -= approximate_log2(z * (z + _ONE))
                row[fit] += sign * (log2_part * _LN_2 - shifted + f32(1 / 12) / shifted)
