"""Summarise APEX spots as probe-set intensities, with optional background correction."""

from functools import reduce

import numpy as np

from allelo.genetics.apex_design import APEX_PROBE_INDICES, APEX_REPLICATE_COUNT
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.reductions import compute_quantile

_MAX_CROSSTALK = 0.03
"""The largest fraction of a dye's signal that appears in the second weakest channel."""
_CONTAMINATION_RATIO = 3.0
"""A spot is contaminated if its background exceeds this multiple of the expected background."""
_DROPOUT_RATIO = 0.25
"""A spot has dropped out if its signal is below this fraction of its strongest replicate's."""


def compute_probe_set_signal(spots: Floats, channels: Integers) -> Floats:
    """Sum duplicate spots into the explanatory variables of Podder et al. (2006).

    With any other number of spots, the sum is rescaled to ``APEX_REPLICATE_COUNT`` spots.

    Parameters
    ----------
    spots : shape (markers, observations, 6 probes, replicates, 4 channels)
        NaN where missing.
    channels : shape (markers, 4 probe sets, 2 alleles)
        The channel that measures each allele; -1 if the marker lacks the probe.

    Returns
    -------
    float32, shape (markers, observations, 4 probe sets, 2 alleles)
        NaN for a probe set that lacks either allele.
    """
    markers = np.arange(len(spots))[:, None, None]
    total = np.zeros((*channels.shape, spots.shape[1]), np.float32)
    count = np.zeros_like(total)
    for replicate in range(spots.shape[3]):
        signal = spots[markers, :, APEX_PROBE_INDICES, replicate, channels]
        total += np.where(is_present := np.isfinite(signal), signal, 0)
        count += is_present
    is_complete = count.all(axis=2, keepdims=True)
    mean = total / np.where(is_complete, count, np.nan)
    return np.ascontiguousarray(np.moveaxis(APEX_REPLICATE_COUNT * mean, 3, 1))


def compute_corrected_apex_signal(
    spots: Floats, channels: Integers, min_background: Floats
) -> Floats:
    """Subtract the background, discard defective spots, and apply ``compute_probe_set_signal``.

    At most two channels of a spot carry signal, so its two weakest channels measure background.
    ``min_background``, of shape (observations,), is the floor of the expected background, which
    matters when the scanner has already subtracted it.
    """
    spot_background, highest = _summarise_channels(spots)
    background = compute_quantile(spot_background.reshape(*spots.shape[:2], -1), 0.4)
    background = background[..., None, None]
    peak = (highest - background).clip(0)
    expected = np.maximum(background, min_background[:, None, None]) + _MAX_CROSSTALK * peak
    is_contaminated = spot_background > _CONTAMINATION_RATIO * expected
    max_peak = reduce(np.fmax, np.moveaxis(peak * ~is_contaminated, 3, 0))[..., None]
    is_dropout = (peak < _DROPOUT_RATIO * max_peak) & (max_peak > _CONTAMINATION_RATIO * expected)
    signal = spots - background[..., None]
    signal[is_contaminated | is_dropout] = np.nan
    return compute_probe_set_signal(signal, channels)


def _summarise_channels(spots: Floats) -> tuple[Floats, Floats]:
    """Return the mean of each spot's two weakest channels, and its strongest. NaN ranks highest.

    This sorting network is several times as fast as ``np.sort`` on rows of four.
    """
    channels = np.moveaxis(spots, -1, 0).copy()
    low, high = np.fmin(channels[:2], channels[2:]), np.maximum(channels[:2], channels[2:])
    second = np.fmin(np.maximum(low[0], low[1]), np.fmin(high[0], high[1]))
    return (np.fmin(low[0], low[1]) + second) / 2, np.maximum(high[0], high[1])
