"""Penalties on the log evidence of a labelling that the chemistry makes implausible."""

import math

from allelo.callers.default.kernels.state import get_log_signal
from allelo.numerics.jit import compile_subroutine
from allelo.numerics.simd import Lanes, LaneView

# Each penalty's coefficients, then the limit beyond which it applies.
SIDE_PENALTY, SIDE_MARGIN = 30.0, 0.22
OVERLAP_PENALTY, OVERLAP_PER_POINT, MIN_CLUSTER_GAP = 6.0, 0.1, 2.0
SPLIT_PER_POINT, MIN_INTENSITY_RISE = 2.5, 0.25


@compile_subroutine
def compute_penalty(fit: LaneView, thresholds: tuple[float, float]) -> Lanes:
    """Return a penalty for clusters that chemistry forbids but a Gaussian prior only discourages.

    Splitting a non-elliptical cluster in two gains likelihood with every point, so the penalties
    for signs of a split also grow with the number of points.
    """
    low, high = thresholds
    middle, half_range = (low + high) / 2, high - low
    wrong_side = max(fit.centre[0, 0] - middle, middle - fit.centre[2, 0]) / half_range
    violation = max(wrong_side + SIDE_MARGIN, 0)
    penalty = SIDE_PENALTY * violation * violation
    for g in range(2):
        deviation = math.sqrt(fit.covariance[g, 0]) + math.sqrt(fit.covariance[g + 1, 0])
        overlap = max(MIN_CLUSTER_GAP - (fit.centre[g + 1, 0] - fit.centre[g, 0]) / deviation, 0)
        n_points = min(fit.count[g], fit.count[g + 1])
        penalty += overlap * overlap * (OVERLAP_PENALTY + OVERLAP_PER_POINT * n_points)
    # An allele's first copy must raise its channel, and the second must not lower it much.
    for sign in -1, 1:
        for fewer, more in (1 - sign, 1), (1 - sign, 1 + sign), (1, 1 + sign):
            step = abs(fit.centre[more, 0] - fit.centre[fewer, 0])
            rise = get_log_signal(fit, more, sign) - get_log_signal(fit, fewer, sign)
            shortfall = -rise - 0.5 if fewer == 1 else 1 - rise / (MIN_INTENSITY_RISE * step + 0.05)
            n_points = min(fit.count[fewer], fit.count[more])
            penalty += SPLIT_PER_POINT * min(max(shortfall, 0), 1) * n_points
    return penalty
