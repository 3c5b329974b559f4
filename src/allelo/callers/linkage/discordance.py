"""Find the parts of clusters that neighbouring markers contradict, and lower their posteriors.

A cluster that hides another genotype, such as carriers of an allele that binds weakly, disagrees
with the neighbours on one side. A wrong position, a crossover or a young allele causes disagreement
wherever the point lies, and so changes nothing here.
"""

import math

import numpy as np

from allelo.callers.linkage.dtypes import Record
from allelo.numerics.array_types import Floats
from allelo.numerics.jit import compile_subroutine
from allelo.numerics.simd import LaneView, select_lanes

MIN_CHI_SQUARE, FULL_CHI_SQUARE = 14.0, 28.0
"""Between these, of 2 degrees of freedom, a trend goes from no weight to full weight."""
MAX_TREND_SAMPLES = 100.0
"""Larger clusters count as this size, so that a trend must be large as well as significant."""
MIN_SCATTER = 0.8
"""Added to a cluster's sum of squares, so that a trend in tiny disagreements is not significant."""
MAX_ERROR_PROBABILITY = np.float32(0.5)
_TRANSFERS = np.array([[-1, 1, 0], [0.5, -1, 0.5], [0, 1, -1]], np.float32)  # [called, true]


@compile_subroutine
def fit_discordance_trend(calls: LaneView, n_calls: int, g: int, fit: LaneView) -> None:
    """Regress the priors' disagreement d with cluster ``g`` on contrast x and strength y."""
    count = x = y = d = xx = xy = yy = xd = yd = dd = 0.0
    for i in range(n_calls):
        call = calls[i]
        is_member = (call.posterior[g] > 0.5) * (abs(call.position[0]) < 1e3)  # false for NaN
        weight, d_i = is_member * call.weight, 1 - call.prior[g]
        x_i = select_lanes(is_member, call.position[0], 0)
        y_i = select_lanes(is_member, call.position[1], 0)
        wx, wy, wd = weight * x_i, weight * y_i, weight * d_i
        count, x, y, d = count + weight, x + wx, y + wy, d + wd
        xx, xy, yy = xx + wx * x_i, xy + wx * y_i, yy + wy * y_i
        xd, yd, dd = xd + wx * d_i, yd + wy * d_i, dd + wd * d_i
    inverse = 1 / max(count, 1)
    x, y, d = x * inverse, y * inverse, d * inverse
    xx, xy, yy = xx * inverse - x * x + 1e-4, xy * inverse - x * y, yy * inverse - y * y + 1e-4
    xd, yd, dd = xd * inverse - x * d, yd * inverse - y * d, (dd + MIN_SCATTER) * inverse - d * d
    determinant = max(xx * yy - xy * xy, 1e-8)
    slope_x, slope_y = (yy * xd - xy * yd) / determinant, (xx * yd - xy * xd) / determinant
    explained = max(slope_x * xd + slope_y * yd, 0)
    chi_square = explained / dd * min(count, MAX_TREND_SAMPLES)
    weight = min(max((chi_square - MIN_CHI_SQUARE) / (FULL_CHI_SQUARE - MIN_CHI_SQUARE), 0), 1)
    # The disagreement on the cluster's better side is the haplotype model's own.
    fit.trend[g, 0] = weight * (min(d, math.sqrt(explained)) - slope_x * x - slope_y * y)
    fit.trend[g, 1], fit.trend[g, 2] = weight * slope_x, weight * slope_y


@compile_subroutine
def apply_discordance_trend(fit: Record, g: int, x: float, y: float, p: Floats) -> float:
    """Move probability from the call ``g`` to the adjacent genotypes in ``p``, and return it."""
    error = fit.trend[g, 0] + fit.trend[g, 1] * x + fit.trend[g, 2] * y
    moved = p[g] * min(error, MAX_ERROR_PROBABILITY) if error > 0 else np.float32(0)
    for h in range(3):
        p[h] += _TRANSFERS[g, h] * moved
    return float(moved)
