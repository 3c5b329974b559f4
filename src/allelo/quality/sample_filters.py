"""Sample quality filters. Each returns a string per sample: the reason for failure, or null."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from allelo.genetics.observations import ChannelState
from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.reductions import compute_quantile
from allelo.quality.intensity import MIN_RELATIVE_INTENSITY, compute_log_totals

MAX_SAMPLE_NOISE = 4.0
MIN_FIT_RATE, MAX_FIT_SHORTFALL = 0.6, 0.13
MIXTURE_NOISE, MIXTURE_HETEROZYGOSITY = 2.0, 1.5
"""Mixed DNA exceeds both. Valid samples exceed one: in noisy batches, and in hybrids."""
MIN_DM_CALL_RATE = 0.5
MIN_SIGNAL_WELL_FRACTION = 1 / 3
_MIN_WELL_COUNT = 4


def flag_missing_signal(
    blocks: Sequence[SignalBlock], n_samples: int, *, by_well: bool
) -> pl.Series:
    """Flag samples with no intensities or, if ``by_well``, with signal in too few wells.

    ``by_well`` means that a missing value is a well without signal, and not a marker that is
    absent from the input.
    """
    n_total, n_present = np.zeros((2, n_samples))
    for block in blocks:
        np.add.at(n_total, block.sample, (block.ploidy > 0) * len(block.rows))
        np.add.at(n_present, block.sample, np.isfinite(compute_log_totals(block)).sum(axis=0))
    is_sparse = (n_total >= _MIN_WELL_COUNT) & (n_present < MIN_SIGNAL_WELL_FRACTION * n_total)
    template = "signal in only {:.0f} of {:.0f} wells"
    sparse = _format_reasons(by_well & is_sparse, template, n_present, n_total)
    return _format_reasons((n_total > 0) & (n_present == 0), "no signal").fill_null(sparse)


def flag_low_intensity(relative_intensity: Floats) -> pl.Series:
    """Flag samples whose relative total intensity is below ``MIN_RELATIVE_INTENSITY``."""
    is_weak = relative_intensity < MIN_RELATIVE_INTENSITY
    return _format_reasons(is_weak, "weak signal, {:.0%} of the usual", relative_intensity)


def flag_unusable_channels(channel_states: Integers) -> pl.Series:
    """Flag samples whose channels are swapped and cannot be exchanged back, or are background."""
    swapped = _format_reasons(channel_states == ChannelState.EXCLUDED, "X and Y are exchanged")
    is_background = channel_states == ChannelState.BACKGROUND
    return swapped.fill_null(_format_reasons(is_background, "no signal above background"))


def flag_low_dm_call_rate(call_rate: Floats) -> pl.Series:
    """Flag arrays whose call rate under the dynamic model is below ``MIN_DM_CALL_RATE``."""
    is_low = call_rate < MIN_DM_CALL_RATE
    return _format_reasons(is_low, "DM calls only {:.0%} of its markers", call_rate)


def flag_poor_fit(noise: Floats, heterozygosity: Floats, fit_rate: Floats) -> pl.Series:
    """Flag samples by their effects in the default caller: mixed DNA, noise or a low fit rate.

    A sample whose ``fit_rate`` is NaN has too few markers to be assessed, and passes.
    """
    noise = np.where(np.isnan(fit_rate), 1, noise)
    max_heterozygosity = MIXTURE_HETEROZYGOSITY * max(float(np.median(heterozygosity)), 1)
    min_fit_rate = np.fmax(compute_quantile(fit_rate, 0.5) - MAX_FIT_SHORTFALL, MIN_FIT_RATE)
    is_mixed = (noise > MIXTURE_NOISE) & (heterozygosity > max_heterozygosity)
    reason = "noisy and too often heterozygous, as mixed or degraded DNA is"
    mixed = _format_reasons(is_mixed, reason)
    noisy = _format_reasons(noise > MAX_SAMPLE_NOISE, "{:.1f} times as noisy as usual", noise)
    template = "only {:.0%} of its markers fall clearly in a cluster"
    unclustered = _format_reasons(fit_rate < min_fit_rate, template, fit_rate)
    return mixed.fill_null(noisy).fill_null(unclustered)


def _format_reasons(is_failed: Booleans, template: str, *columns: Floats) -> pl.Series:
    """Return ``template`` formatted with each failed sample's ``columns``, and null elsewhere."""
    reasons: list[str | None] = [None] * len(is_failed)
    for index in np.flatnonzero(is_failed).tolist():
        reasons[index] = template.format(*(column[index] for column in columns))
    return pl.Series(reasons, dtype=pl.String)
