"""Quantile-normalise each channel of two-channel arrays separately, between arrays.

The channels of an Axiom scan have independent gains. Normalising them together leaves that
difference in place: it shifts the contrast of most SNPs, and the total intensity of A/T and C/G
SNPs, whose alleles are both read in one channel.
"""

import numpy as np

from allelo.numerics.array_types import Floats, Integers
from allelo.preprocess.quantile_normalisation import (
    MIN_QUANTILE_VALUES,
    QUANTILE_PROBABILITIES,
    interpolate_shifts,
)

_MIN_INTENSITY = 1e-3  # keeps logarithms finite


def compute_channel_quantiles(signal: Floats, channel: Integers, n_channels: int) -> Floats:
    """Return one array's quantiles of log2 intensity, of shape (channels, quantiles).

    ``signal`` and ``channel`` have shape (markers, probes, 2). A channel without values gets NaN.
    """
    quantiles = np.full((n_channels, len(QUANTILE_PROBABILITIES)), np.nan)
    for index in range(n_channels):
        if len(values := signal[(channel == index) & ~np.isnan(signal)]):
            # Sorting is faster than the repeated partitions of ``np.quantile``.
            ranks = QUANTILE_PROBABILITIES * (len(values) - 1)
            quantiles[index] = np.interp(
                ranks, np.arange(len(values)), _compute_log(np.sort(values))
            )
    return quantiles


def compute_channel_shifts(quantiles: Floats, reference: Floats, channel: Integers) -> Floats:
    """Return the log2 shift of each of ``quantiles`` that maps it to ``reference``.

    An array's shifts average zero, so that a sample without DNA keeps its low intensity. A channel
    with fewer than ``MIN_QUANTILE_VALUES`` cells is only scaled.

    Parameters
    ----------
    quantiles : shape (arrays, channels, quantiles)
        An array with any NaN is not shifted.
    reference : shape (channels, quantiles)
    channel
        The channel of each probe of the design.
    """
    shifts = reference - quantiles
    is_small = np.bincount(channel.ravel(), minlength=len(reference)) < MIN_QUANTILE_VALUES
    shifts[:, is_small] = shifts[:, is_small].mean(axis=2, keepdims=True)
    return np.asarray(np.nan_to_num(shifts - shifts.mean(axis=(1, 2), keepdims=True)))


def normalise_channels(
    signal: Floats, channel: Integers, quantiles: Floats, shifts: Floats
) -> None:
    """Apply ``shifts`` to ``signal`` in place, interpolating between each array's ``quantiles``.

    ``signal`` has shape (markers, arrays, probes, 2), and ``channel`` (markers, probes, 2).
    """
    by_probe = np.moveaxis(signal, 1, -1)
    for index in range(shifts.shape[1]):
        values = by_probe[channel == index]
        shift = interpolate_shifts(_compute_log(values), quantiles[:, index], shifts[:, index])
        by_probe[channel == index] = values * np.exp2(shift)


def _compute_log(values: Floats) -> Floats:
    return np.asarray(np.log2(np.maximum(values, _MIN_INTENSITY)))
