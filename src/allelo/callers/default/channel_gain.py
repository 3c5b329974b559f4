"""Estimate each sample's gain in channel B relative to channel A, before any cluster is fitted.

A gain moves both homozygotes in the same direction, whereas heterozygosity, noise and background
move them in opposite directions. So a sample's gain is the shift that a low and a high quantile of
its contrasts have in common. Its bias terms later remove what remains.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from allelo.callers.default.model import CohortModel
from allelo.callers.default.transform import transform_signal
from allelo.core.batching import split_into_slices
from allelo.core.task_mapping import TaskMapper
from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.reductions import compute_quantiles

MIN_GAIN_MARKERS = 100
"""With fewer, the quantiles of a sample's contrasts depend mostly on its genotypes."""
MIN_CONTRAST_RANGE = 2.0
"""A sample whose quantiles are closer than this does not show both homozygotes."""
MIN_CONTRAST_SHIFT = 0.3
"""A smaller shift is left to the bias terms."""
_QUANTILES = 0.1, 0.9
_N_ITERATIONS = 5  # the signal floor makes the contrast shift less than the log gain
_MAX_MARKERS, _OBSERVATIONS_PER_TASK = 1000, 2000


def fit_channel_gains(
    model: CohortModel, blocks: Sequence[SignalBlock], map_tasks: TaskMapper = map
) -> CohortModel:
    """Return ``model`` with the samples' gains, relative to the prior if that is pretrained."""
    blocks = [block for block in blocks if np.array_equal(block.sample, blocks[0].sample)]
    if sum(len(block.rows) for block in blocks) < MIN_GAIN_MARKERS:
        return model
    quantiles = _compute_contrast_quantiles(model, blocks, map_tasks)
    is_polymorphic = quantiles[:, 1] - quantiles[:, 0] > MIN_CONTRAST_RANGE
    if not model.is_pretrained and is_polymorphic.any():
        reference = _compute_reference_quantiles(quantiles[is_polymorphic])
        model = replace(model, prior=replace(model.prior, contrast_quantiles=reference))
    reference = model.prior.contrast_quantiles
    if np.ptp(reference) <= MIN_CONTRAST_RANGE:
        return model
    shift = _compute_common_shift(quantiles - reference)
    is_shifted = is_polymorphic & (np.abs(shift) > MIN_CONTRAST_SHIFT)
    for _ in range(_N_ITERATIONS if is_shifted.any() else 0):
        gain = model.effects.channel_gain * np.exp2(np.where(is_shifted, shift, 0))
        model = replace(model, effects=replace(model.effects, channel_gain=gain))
        shifted_blocks = [block.exclude_samples(~is_shifted) for block in blocks]
        quantiles = _compute_contrast_quantiles(model, shifted_blocks, map_tasks)
        shift = _compute_common_shift(quantiles - reference)
    return model


def _compute_contrast_quantiles(
    model: CohortModel, blocks: Sequence[SignalBlock], map_tasks: TaskMapper
) -> Floats:
    """Return shape (samples, 2), NaN if not measured, from blocks with the same observations."""
    first, step = blocks[0], 1 + sum(len(block.rows) for block in blocks) // _MAX_MARKERS
    fitted = np.flatnonzero(first.ploidy > 0)
    batches = [fitted[part] for part in split_into_slices(len(fitted), _OBSERVATIONS_PER_TASK)]

    def select_observations(columns: Integers) -> SignalBlock:
        signal = np.concatenate([block.signal[::step].take(columns, axis=1) for block in blocks])
        observations = first.sample[columns], first.plate[columns], first.ploidy[columns]
        return SignalBlock(np.arange(len(signal)), signal, *observations, first.region)

    quantiles = np.full((len(model.effects.noise), 2), np.nan)
    results = map_tasks(partial(_measure_block, model), map(select_observations, batches))
    for columns, values in zip(batches, results, strict=True):
        quantiles[first.sample[columns]] = values
    return quantiles


def _measure_block(model: CohortModel, block: SignalBlock) -> Floats:
    contrast = np.ascontiguousarray(transform_signal(block, model)[:, 0].T)
    return compute_quantiles(contrast, _QUANTILES).T


def _compute_reference_quantiles(quantiles: Floats) -> Floats:
    """Return the median over the half of the samples whose channels are the most balanced."""
    imbalance = np.abs(quantiles.sum(axis=1))
    return np.asarray(np.median(quantiles[imbalance <= np.median(imbalance)], axis=0))


def _compute_common_shift(shifts: Floats) -> Floats:
    """Return each row's value that is nearer to 0, or 0 where its two values differ in sign."""
    return np.asarray(np.clip(0, shifts.min(axis=1), shifts.max(axis=1)))
