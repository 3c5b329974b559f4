"""Map the log intensities of each array onto a reference distribution, by a few quantiles."""

import math
from collections.abc import Iterable

import numpy as np

from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.array_types import Floats
from allelo.numerics.jit import compile_kernel

QUANTILE_PROBABILITIES = np.array([1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99]) / 100
MIN_QUANTILE_VALUES = 2000
"""With fewer intensities, a sample's quantiles reflect its genotypes more than its array."""
_N_QUANTILES = len(QUANTILE_PROBABILITIES)


def compute_sample_quantiles(log_blocks: Iterable[SignalBlock], n_samples: int) -> Floats:
    """Estimate each sample's quantiles from blocks of log intensities.

    The quantiles of the blocks are averaged, so that memory does not grow with the cohort.

    Returns
    -------
    shape (n_samples, quantiles)
        NaN for a sample with fewer than ``MIN_QUANTILE_VALUES`` intensities.
    """
    sums, counts = np.zeros((n_samples, _N_QUANTILES)), np.zeros(n_samples)
    for block in log_blocks:
        ranked = np.sort(np.moveaxis(block.signal, 1, 0).reshape(len(block.sample), -1))
        count = np.isfinite(ranked).sum(axis=1) * (block.ploidy > 0)
        ranks = np.outer(count, QUANTILE_PROBABILITIES).astype(int)
        quantiles = np.nan_to_num(np.take_along_axis(ranked, ranks, axis=1))
        np.add.at(sums, block.sample, quantiles * count[:, None])
        np.add.at(counts, block.sample, count)
    return np.where(counts[:, None] >= MIN_QUANTILE_VALUES, sums / counts.clip(1)[:, None], np.nan)


def match_quantiles(log_signal: Floats, quantiles: Floats, reference: Floats) -> None:
    """Shift each observation's values, in place, so that its quantiles equal ``reference``.

    Parameters
    ----------
    log_signal : shape (markers, observations, ...)
        Values beyond the outermost quantiles are shifted by the same amount as those quantiles.
    quantiles : shape (observations, quantiles)
        An observation with a NaN quantile is unchanged.
    reference : shape (quantiles,)
    """
    log_signal += interpolate_shifts(log_signal, quantiles, reference - quantiles)


def interpolate_shifts(log_signal: Floats, quantiles: Floats, shifts: Floats) -> Floats:
    """Apply ``np.interp`` to each observation of ``log_signal`` (markers, observations, ...).

    ``quantiles`` and their ``shifts`` have shape (observations, quantiles). The result is float32,
    and 0 for an observation with any NaN among them.
    """
    is_valid = np.isfinite(quantiles + shifts).all(axis=1, keepdims=True)
    knots, levels = (np.where(is_valid, table, 0).astype(float) for table in (quantiles, shifts))
    slopes, widths = np.zeros_like(levels), np.diff(knots)
    np.divide(np.diff(levels), widths, out=slopes[:, :-1], where=widths > 0)
    segments = np.empty((log_signal.shape[1], 3, _N_QUANTILES))
    np.stack([knots, levels, slopes], axis=1, out=segments)
    result = np.array(log_signal, np.float32, order="C")
    _interpolate_values(segments, result.reshape(*result.shape[:2], math.prod(result.shape[2:])))
    return result


@compile_kernel
def _interpolate_values(segments: Floats, values: Floats) -> None:
    """Replace ``values`` by a function with each observation's knots, levels and slopes."""
    for marker in range(len(values)):
        for i in range(values.shape[1]):
            knots, levels, slopes = segments[i, 0], segments[i, 1], segments[i, 2]
            for j in range(values.shape[2]):
                value, k = values[marker, i, j], 0
                for knot in range(1, _N_QUANTILES):  # a binary search would mispredict its branches
                    k += value >= knots[knot]
                offset = min(max(value - knots[k], 0.0), knots[-1] - knots[0])
                values[marker, i, j] = levels[k] + slopes[k] * offset
