"""Seed calls for data without mismatch probes, on which DM cannot run. They are not in the paper.

EM never adds a class and seldom removes one, so the seeds must have the right number of classes,
which fixed thresholds do not give.
"""

import math

import numpy as np

from allelo.genetics.genotypes import NO_CALL
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.kernel_arguments import as_kernel_array

_N_BINS = 48
_PRIOR_CENTRES = (0.18, 0.5, 0.82)  # of BB, AB and AA
_PRIOR_CENTRE_SDS = (0.1, 0.08, 0.1)
_MIN_CENTRE_DISTANCE = 0.1
"""Adjacent centres that are closer than this are one cluster with a tail."""
_MIN_VARIANCE = 0.02**2
_HWE_SHRINKAGE = 0.5
"""The weight with which the class proportions are shrunk towards Hardy-Weinberg proportions."""
_SPLIT_COST = 0.7
"""Hard labels overstate the cost of a split where clusters overlap, so it is discounted."""
_MAX_EFFECTIVE_COUNT = 100.0
"""No cluster is exactly Gaussian, so the likelihood is weighted by at most this many points."""


def compute_seed_calls(ras: Floats) -> Integers:
    """Split each marker's mean relative allele signals at the two most probable thresholds.

    Parameters
    ----------
    ras : float32, shape (markers, probes, observations)
        Relative allele signals; NaN where missing.

    Returns
    -------
    int8, shape (markers, observations)
        Genotype codes; -1 where every probe is missing.
    """
    is_present = np.isfinite(ras)
    with np.errstate(invalid="ignore"):
        mean = np.where(is_present, ras, 0).sum(axis=1) / is_present.sum(axis=1, dtype=np.float32)
    seeds, cumulative = np.full(mean.shape, NO_CALL, np.int8), np.empty((_N_BINS + 1, 3))
    _split_markers(as_kernel_array(mean.clip(0, 1), np.float32), cumulative, seeds)
    return seeds


@compile_subroutine
def _find_bin(x: float) -> int:
    return min(int(x * _N_BINS), _N_BINS - 1)


@compile_subroutine
def _accumulate_moments(values: Floats, cumulative: Floats) -> None:
    """Write the count, sum and sum of squares of the values below each bin edge, skipping NaN."""
    for edge in range(_N_BINS + 1):
        cumulative[edge, 0] = cumulative[edge, 1] = cumulative[edge, 2] = 0
    for x in values:
        if x == x:
            row = cumulative[_find_bin(x) + 1]
            row[0], row[1], row[2] = row[0] + 1, row[1] + x, row[2] + x * x
    for edge in range(_N_BINS):
        for moment in range(3):
            cumulative[edge + 1, moment] += cumulative[edge, moment]


@compile_subroutine
def _score_split(cumulative: Floats, edges: tuple[int, int, int, int]) -> float:
    """Return the log posterior of a split, for equal-variance Gaussians near ``_PRIOR_CENTRES``."""
    n, scatter = cumulative[_N_BINS, 0], cumulative[_N_BINS, 2]
    b = (cumulative[edges[1], 0] + cumulative[edges[2], 0]) / (2 * n)
    equilibrium = (b * b, 2 * b * (1 - b), (1 - b) * (1 - b))
    log_weights, log_prior, previous = 0.0, 0.0, -math.inf
    for k in range(3):
        size = cumulative[edges[k + 1], 0] - cumulative[edges[k], 0]
        if size > 0:
            centre = (cumulative[edges[k + 1], 1] - cumulative[edges[k], 1]) / size
            if centre - previous < _MIN_CENTRE_DISTANCE:
                return -math.inf
            previous = centre
            scatter -= size * centre * centre
            weight = size / n + _HWE_SHRINKAGE * (equilibrium[k] - size / n)
            log_weights += size * math.log(weight)
            log_prior -= ((centre - _PRIOR_CENTRES[k]) / _PRIOR_CENTRE_SDS[k]) ** 2 / 2
    per_point = _SPLIT_COST * log_weights / n - math.log(scatter / n + _MIN_VARIANCE) / 2
    return float(min(n, _MAX_EFFECTIVE_COUNT) * per_point + log_prior)


@compile_kernel
def _split_markers(mean: Floats, cumulative: Floats, seeds: Integers) -> None:
    for marker in range(len(mean)):
        _accumulate_moments(mean[marker], cumulative)
        best, best_lower, best_upper = -math.inf, 0, 0
        for lower in range(_N_BINS + 1):
            # A threshold above an empty bin gives the same split as the previous one.
            if lower > 0 and cumulative[lower, 0] == cumulative[lower - 1, 0]:
                continue
            for upper in range(lower, _N_BINS + 1):
                if upper == lower or cumulative[upper, 0] > cumulative[upper - 1, 0]:
                    score = _score_split(cumulative, (0, lower, upper, _N_BINS))
                    if score > best:
                        best, best_lower, best_upper = score, lower, upper
        for i in range(mean.shape[1]):
            x = mean[marker, i]
            if x == x:
                seeds[marker, i] = (_find_bin(x) < best_lower) + (_find_bin(x) < best_upper)
