"""GetGenos (Huang et al. 2004): cluster a plot's wells by angle, and suggest a grade for the plot.

Allele X is the blue channel and allelo's allele A, so XX lies at 0 degrees and YY at 90.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from allelo.core.parameters import check_ranges
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.reductions import compute_quantile

GETGENOS_GRADES = ("Fail", "Suggested Fail", "Look", "Suggested Pass", "Pass")
THREE_WAY_GRADES = ("fail", "fail", "look", "pass", "pass")
"""The category in which the paper displays each of ``GETGENOS_GRADES``."""
N_BINS = 90
XX, XY, YY, FAILED_WELL = 0, 1, 2, -1


@dataclass(frozen=True)
class GetGenosParameters:
    """The parameters of the paper's appendix, with angles in degrees and rates in percent.

    The last two are allelo's own. The manual describes them all. The field names are the names that
    ``--parameter`` accepts.
    """

    xx_min_angle: float = 7.5
    yy_max_angle: float = 82.5
    xx_angle: float = 8
    yy_angle: float = 82
    xx_percent: float = 10
    yy_percent: float = 10
    big_group: int = 4
    min_space: float = 4
    min_baseline: float = 1000
    pass_rate: float = 90
    suggested_pass_rate: float = 75
    suggested_fail_rate: float = 50
    fail_rate: float = 30
    pass_hw_score: float = 5
    suggest_fail_hw_score: float = 10
    min_signal_percent: float = 10
    scale: Literal["auto", "snpstream", "relative"] = "auto"

    def __post_init__(self) -> None:
        percent, non_negative = (0, 100), (0, math.inf)
        check_ranges(
            self,
            xx_min_angle=(0, 90),
            yy_max_angle=(self.xx_min_angle, 90),
            xx_angle=(0, 90),
            yy_angle=(self.xx_angle, 90),
            xx_percent=percent,
            yy_percent=percent,
            big_group=(1, math.inf),
            min_space=(0, 90),
            min_baseline=non_negative,
            pass_rate=percent,
            suggested_pass_rate=percent,
            suggested_fail_rate=percent,
            fail_rate=percent,
            pass_hw_score=non_negative,
            suggest_fail_hw_score=non_negative,
            min_signal_percent=percent,
        )


DEFAULT_GETGENOS_PARAMETERS = GetGenosParameters()


def compute_angles(blue: Floats, green: Floats) -> Floats:
    """Return the angles from the blue axis, 0 to 90 degrees. A negative intensity counts as 0."""
    radians = np.arctan2(np.maximum(green, 0), np.maximum(blue, 0), dtype=float)
    return np.asarray(np.degrees(radians))


def call_plots(
    blue: Floats, green: Floats, parameters: GetGenosParameters = DEFAULT_GETGENOS_PARAMETERS
) -> Integers:
    """Return genotypes (0 XX, 1 XY, 2 YY, -1 failed) for intensities of shape (plots, wells).

    A well with a NaN intensity fails and does not affect the clusters.

    Examples
    --------
    >>> call_plots(np.array([[4000.0, 300, 90]]), np.array([[100.0, 20, 3000]]))
    array([[ 0, -1,  2]], dtype=int8)
    """
    angle = np.where(_has_signal(blue + green, parameters), compute_angles(blue, green), np.nan)
    low, high = (bound[:, :, None] for bound in compute_cluster_intervals(angle, parameters))
    is_inside = [(low[:, code] <= angle) & (angle <= high[:, code]) for code in (XX, XY, YY)]
    conditions = [angle < parameters.xx_min_angle, angle > parameters.yy_max_angle, *is_inside]
    return np.select(conditions, [XX, YY, XX, XY, YY], FAILED_WELL).astype(np.int8)


def compute_cluster_intervals(
    angle: Floats, parameters: GetGenosParameters
) -> tuple[Floats, Floats]:
    """Return the lower and upper angles of each plot's three clusters, shape (plots, 3).

    ``angle`` has shape (plots, wells) and is NaN for a failed well. A cluster extends ``min_space``
    beyond its wells, but at most halfway to the next cluster. An absent one has an empty interval.
    """
    is_member = _label_clusters(angle, parameters)[:, None] == np.arange(3)[:, None]
    first = np.where(is_member, angle[:, None], np.inf).min(axis=2, initial=np.inf)
    last = np.where(is_member, angle[:, None], -np.inf).max(axis=2, initial=-np.inf)
    low, high = first - parameters.min_space, last + parameters.min_space
    for left, right in (XX, XY), (XX, YY), (XY, YY):
        has_both = np.isfinite(last[:, left]) & np.isfinite(first[:, right])
        midpoint = (last[has_both, left] + first[has_both, right]) / 2
        high[has_both, left] = np.minimum(high[has_both, left], midpoint)
        low[has_both, right] = np.maximum(low[has_both, right], midpoint)
    low = np.maximum(low, [0, parameters.xx_min_angle, 0])
    return low, np.minimum(high, [90, parameters.yy_max_angle, 90])


def suggest_grades(
    call_rate: Floats,
    chi_square: Floats,
    parameters: GetGenosParameters = DEFAULT_GETGENOS_PARAMETERS,
) -> Integers:
    """Return each plot's grade as an index into ``GETGENOS_GRADES``.

    ``call_rate`` (0 to 1) and the Hardy-Weinberg statistic ``chi_square`` have shape (plots,). NaN
    counts as 0 in both.

    Examples
    --------
    >>> [GETGENOS_GRADES[i] for i in suggest_grades(np.array([0.95, 0.95]), np.array([0.6, 7.0]))]
    ['Pass', 'Look']
    """
    percent = (100 * np.nan_to_num(call_rate)).round(9)  # unrounded, 100 * 0.55 exceeds 55
    score = np.nan_to_num(chi_square)
    is_in_hwe = score <= parameters.pass_hw_score
    rules = {
        "Fail": percent < parameters.fail_rate,
        "Suggested Fail": (percent < parameters.suggested_fail_rate)
        | (score > parameters.suggest_fail_hw_score),
        "Pass": is_in_hwe & (percent > parameters.pass_rate),
        "Suggested Pass": is_in_hwe & (percent > parameters.suggested_pass_rate),
    }
    grades = [GETGENOS_GRADES.index(grade) for grade in rules]
    return np.select(list(rules.values()), grades, GETGENOS_GRADES.index("Look")).astype(np.int8)


def _has_signal(total: Floats, parameters: GetGenosParameters) -> Booleans:
    """Return which wells reach ``min_baseline`` and ``min_signal_percent`` of the plot's median."""
    is_usable = (total >= parameters.min_baseline) & (total > 0) & np.isfinite(total)
    usable = np.where(is_usable, total, np.nan)
    min_total = compute_quantile(usable, 0.5) * parameters.min_signal_percent / 100
    return np.asarray(usable >= min_total[:, None])


def _label_clusters(angle: Floats, parameters: GetGenosParameters) -> Integers:
    """Return the genotype of each well's group, or ``FAILED_WELL`` if it is not a valid cluster."""
    is_present = ~np.isnan(angle)
    group, values = _group_wells(angle, is_present, parameters.min_space), angle[is_present]
    size = np.bincount(group)[group]

    def sum_by_group(terms: Floats | Booleans) -> Floats:
        return np.asarray(np.bincount(group, terms)[group], float)

    mean = sum_by_group(values) / size
    is_xx = 100 * sum_by_group(values < parameters.xx_angle) >= parameters.xx_percent * size
    is_yy = 100 * sum_by_group(values > parameters.yy_angle) >= parameters.yy_percent * size
    is_xx |= mean < parameters.xx_min_angle
    is_yy |= mean > parameters.yy_max_angle
    is_invalid = (size < parameters.big_group) | (is_xx & is_yy)
    labels = np.full(angle.shape, FAILED_WELL, np.int8)
    labels[is_present] = np.select([is_invalid, is_xx, is_yy], [FAILED_WELL, XX, YY], XY)
    return labels


def _group_wells(angle: Floats, is_present: Booleans, min_space: float) -> Integers:
    """Return a group index for each present well.

    Within a plot, a new group starts where occupied 1-degree bins are ``min_space`` or more apart.
    """
    plot = np.nonzero(is_present)[0]
    bin_index = plot * N_BINS + np.minimum(angle[is_present].astype(int), N_BINS - 1)
    occupied = np.flatnonzero(np.bincount(bin_index))
    is_new_plot = np.diff(occupied // N_BINS, prepend=-1) > 0
    group = np.zeros(len(angle) * N_BINS, int)
    group[occupied] = np.cumsum(is_new_plot | (np.diff(occupied, prepend=0) >= min_space))
    return np.asarray(group[bin_index])
