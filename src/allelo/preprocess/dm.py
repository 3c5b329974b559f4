"""DM, the dynamic model of Di et al. (2005): call genotypes from one array's probe quartets."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from allelo.genetics.genotypes import NO_CALL
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.kernel_arguments import as_kernel_array

DM_SEED_THRESHOLD = 0.26
"""Calls with a smaller p-value initialise SNiPer-HD and the PICR energy fit."""
DEFAULT_PIXEL_COUNT = 9
DEFAULT_RELATIVE_DEVIATION = 0.1
MIN_DM_VARIANCE = 1e-6

_PM_A, _MM_A, _PM_B, _MM_B = range(4)
_NULL, _AA, _BB, _AB = range(4)  # a tie goes to the earlier model
_GENOTYPE_BY_MODEL = np.array([NO_CALL, 0, 2, 1], np.int8)
_MANTISSA_BITS, _SQRT_HALF_BITS = 52, 0x3FE6A09E667F3BCD  # of a float64

type _PixelMoments = tuple[float, float, float]
"""The count, mean and sum of squared deviations of the pixels of one or more cells."""


class DmCalls(NamedTuple):
    """The best model of each marker on one array, before any threshold.

    Attributes
    ----------
    genotype : int8, shape (markers,)
        0 for AA, 1 for AB and 2 for BB; ``NO_CALL`` if Null is best or no quartet is complete.
    p_value : float32, shape (markers,)
        The p-value of the best model; smaller is more confident. 0.5 if no quartet is complete.
    """

    genotype: Integers
    p_value: Floats


def call_dm(mean: Floats, deviation: Floats | None, pixels: Floats | Integers | None) -> DmCalls:
    """Select, for each marker, the model that its quartets favour most consistently.

    Parameters
    ----------
    mean, deviation, pixels : shape (markers, quartets, 4)
        The mean intensity, standard deviation and pixel count of the cells PM_A, MM_A, PM_B and
        MM_B. A quartet with a non-finite mean is ignored. A missing pixel count defaults to 9,
        and a missing deviation to a tenth of the mean.

    Examples
    --------
    >>> calls = call_dm(np.tile([1000.0, 200, 300, 180], (1, 6, 1)), None, None)
    >>> calls.genotype.item(), calls.p_value.item()
    (0, 0.0078125)
    """
    scores = compute_dm_scores(compute_dm_log_likelihoods(mean, deviation, pixels))
    p_values = compute_signed_rank_p_values(scores)
    return DmCalls(_GENOTYPE_BY_MODEL[p_values.argmin(0)], p_values.min(0).astype(np.float32))


def compute_dm_log_likelihoods(
    mean: Floats, deviation: Floats | None, pixels: Floats | Integers | None
) -> Floats:
    """Return the log likelihoods of Null, AA, BB and AB, as float64 (4, markers, quartets).

    The parameters are those of ``call_dm``. An incomplete quartet has 0 for every model.
    """
    if mean.ndim != 3 or mean.shape[2] != 4:
        raise ValueError(f"mean must have shape (markers, quartets, 4); got {mean.shape}")
    columns = (np.nan if values is None else values for values in (mean, deviation, pixels))
    means, deviations, counts = (
        as_kernel_array(np.broadcast_to(values, mean.shape), np.float32).ravel()
        for values in columns
    )
    output = np.zeros((4, *mean.shape[:2]))
    _fill_log_likelihoods(means, deviations, counts, output.reshape(4, -1))
    return output


def compute_dm_scores(log_likelihoods: Floats) -> Floats:
    """Subtract from each model's log likelihood (axis 0) the highest of the other three."""
    scores = np.empty_like(log_likelihoods)
    for model, score in enumerate(scores):
        first, second, third = (log_likelihoods[other] for other in range(4) if other != model)
        np.subtract(log_likelihoods[model], np.maximum(np.maximum(first, second), third), out=score)
    return scores


def compute_signed_rank_p_values(scores: Floats) -> Floats:
    """Return exact one-sided mid-p-values of Wilcoxon's signed-rank test along the last axis.

    Zeros are dropped, and equal magnitudes are ranked in input order.

    Examples
    --------
    >>> compute_signed_rank_p_values(np.array([[1.0, -2.0, 3.0]]))
    array([0.3125])
    """
    *shape, n_quartets = scores.shape
    p_values = np.empty(shape)
    rows = as_kernel_array(scores, np.float64).reshape(p_values.size, n_quartets)
    _fill_p_values(rows, _build_mid_p_table(n_quartets), p_values.reshape(-1))
    return p_values


@cache
def _build_mid_p_table(n_quartets: int) -> Floats:
    """Tabulate mid-p-values by the number of non-zero scores and the positive rank sum."""
    probability = np.zeros((n_quartets + 1, n_quartets * (n_quartets + 1) // 2 + 1))
    probability[0, 0] = 1
    for rank in range(1, n_quartets + 1):
        probability[rank] = probability[rank - 1] / 2
        probability[rank, rank:] += probability[rank - 1, :-rank] / 2
    return np.asarray(probability[:, ::-1].cumsum(axis=1)[:, ::-1] - probability / 2)


@compile_subroutine
def _to_moments(mean: Floats, deviation: Floats, pixels: Floats, cell: int) -> _PixelMoments:
    """Return the moments of one ``cell``, in double precision."""
    value, sd, n_pixels = mean[cell], deviation[cell], pixels[cell]
    sd = sd if (sd >= 0) & (sd < math.inf) else DEFAULT_RELATIVE_DEVIATION * value
    n_pixels = n_pixels if (n_pixels > 0) & (n_pixels < math.inf) else DEFAULT_PIXEL_COUNT
    return n_pixels * 1.0, value * 1.0, n_pixels * 1.0 * sd * sd


@compile_subroutine
def _pool_moments(first: _PixelMoments, second: _PixelMoments) -> _PixelMoments:
    n_pixels, difference = first[0] + second[0], second[1] - first[1]
    shift = difference * second[0] / n_pixels
    return n_pixels, first[1] + shift, first[2] + second[2] + first[0] * difference * shift


@compile_subroutine
def _fit_normal(moments: _PixelMoments) -> float:
    """Return the maximised log likelihood of one normal distribution for the pixels."""
    variance = max(moments[2] / moments[0], MIN_DM_VARIANCE)
    return -0.5 * moments[0] * (1 + _compute_log(2 * math.pi * variance))


@compile_subroutine
def _compute_log(value: float) -> float:
    """Return the logarithm of a positive float64 to 1e-15. Unlike ``math.log``, it vectorises."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    z, series = (mantissa - 1) / (mantissa + 1), 0.0
    for power in range(17, 0, -2):  # of the series of artanh
        series = series * z * z + 2 / power
    return float(np.int32(exponent) * math.log(2) + z * series)


@compile_kernel
def _fill_log_likelihoods(mean: Floats, deviation: Floats, pixels: Floats, output: Floats) -> None:
    """Fit the four models. One whose foreground is not above its background reduces to Null.

    The inputs are flat, with four cells for each quartet. The loop has no branch, so it vectorises.
    """
    for i in range(output.shape[1]):
        a = _to_moments(mean, deviation, pixels, 4 * i + _PM_A)
        b = _to_moments(mean, deviation, pixels, 4 * i + _PM_B)
        mismatch_a = _to_moments(mean, deviation, pixels, 4 * i + _MM_A)
        mismatch_b = _to_moments(mean, deviation, pixels, 4 * i + _MM_B)
        matches, mismatches = _pool_moments(a, b), _pool_moments(mismatch_a, mismatch_b)
        high, low = (a, b) if a[1] > b[1] else (b, a)
        null = _fit_normal(_pool_moments(matches, mismatches))
        homozygous = _fit_normal(high) + _fit_normal(_pool_moments(low, mismatches))
        heterozygous = _fit_normal(matches) + _fit_normal(mismatches)
        is_complete = abs(a[1] + b[1] + mismatch_a[1] + mismatch_b[1]) < math.inf
        background = max(mismatch_a[1], mismatch_b[1]) if is_complete else math.inf
        output[_NULL, i] = null = null if is_complete else 0.0
        output[_AA, i] = homozygous if (a[1] > b[1]) & (a[1] > background) else null
        output[_BB, i] = homozygous if (b[1] > a[1]) & (b[1] > background) else null
        output[_AB, i] = heterozygous if low[1] > background else null


@compile_kernel
def _fill_p_values(scores: Floats, mid_p_table: Floats, p_values: Floats) -> None:
    for row in range(len(scores)):
        n_scores = rank_sum = 0
        for i in range(scores.shape[1]):
            score = scores[row, i]
            n_scores += score != 0
            if score > 0:
                for j in range(scores.shape[1]):
                    other = abs(scores[row, j])
                    rank_sum += (other > 0) & ((other < score) | ((other == score) & (j <= i)))
        p_values[row] = mid_p_table[n_scores, rank_sum]
