"""Transform intensities to contrast and strength, and remove each sample's bias."""

import numpy as np

from allelo.callers.default.model import (
    N_BIAS_TERMS,
    CohortModel,
    MarkerPrior,
    compute_gain_factors,
)
from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.array_types import Array, Floats
from allelo.numerics.fast_math import approximate_log2
from allelo.numerics.jit import compile_kernel, compile_subroutine

SIGNAL_FLOOR = 0.05
"""Added to both channels before the logarithm, as a fraction of the median total intensity."""
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_REFERENCE_STRENGTH = np.float32(-1.5)


def transform_signal(block: SignalBlock, model: CohortModel) -> Floats:
    """Return the bias-corrected points of a block that has one probe per marker.

    Returns
    -------
    float32, shape (markers, 2, observations)
        The contrast b - a and the strength (a + b) / 2, where a and b are the log2 scaled
        intensities; NaN where either is missing.
    """
    bias = model.effects.transposed_bias.take(block.sample, axis=2)
    bias[:, :, block.is_hemizygous] += model.prior.hemizygous_bias.T[:, :, None]
    scale = model.effects.channel_scales.take(block.sample, axis=0) / model.prior.typical_signal
    signal = np.ascontiguousarray(block.signal, np.float32).reshape(len(block.signal), -1)
    points = np.empty((len(signal), 2, len(scale)), np.float32)
    _fill_points(signal, scale.astype(np.float32).ravel(), bias, points)
    return points


def apply_channel_gain(points: Floats, gain: float) -> Floats:
    """Return ``points``, of shape (..., 2), with channel B amplified relative to A by ``gain``."""
    signal = np.exp2(points[..., 1:] + points[..., :1] * [-0.5, 0.5]) - SIGNAL_FLOOR
    a, b = np.moveaxis(signal.clip(0) * compute_gain_factors(np.array(gain)) + SIGNAL_FLOOR, -1, 0)
    return np.stack([np.log2(b / a), np.log2(a * b) / 2], axis=-1)


def compute_bias_terms(contrast: Floats, strength: Floats) -> tuple[Floats, ...]:
    """Return the basis functions of a sample's bias at the given points.

    They depend on a point's position and not on its genotype, so the bias favours no labelling.
    """
    centred = strength - _REFERENCE_STRENGTH
    return contrast * _ZERO + _ONE, contrast, abs(contrast), centred, contrast * centred


def compute_cluster_log_totals(fits: Array, prior: MarkerPrior) -> Floats:
    """Return log2(A + B), in input units, of each marker's largest cluster; NaN if it has none."""
    contrast, strength = fits["centre"][np.arange(len(fits)), fits["count"].argmax(axis=1)].T
    total = np.exp2(strength - contrast / 2) + np.exp2(strength + contrast / 2) - 2 * SIGNAL_FLOOR
    log_totals = np.log2(total.clip(1e-3) * prior.typical_signal)
    return np.where(fits["probability"] > 0, log_totals, np.nan)


_compute_scalar_bias_terms = compile_subroutine(compute_bias_terms)


@compile_kernel
def _fill_points(signal: Floats, scale: Floats, bias: Floats, points: Floats) -> None:
    for marker in range(len(signal)):
        pairs, contrast, strength = signal[marker], points[marker, 0], points[marker, 1]
        for i in range(len(contrast)):
            a = _compute_log_signal(pairs[np.uint64(2 * i)] * scale[np.uint64(2 * i)])
            b = _compute_log_signal(pairs[np.uint64(2 * i + 1)] * scale[np.uint64(2 * i + 1)])
            contrast[i], strength[i] = b - a, (a + b) * _HALF
        for i in range(len(contrast)):
            terms = _compute_scalar_bias_terms(contrast[i], strength[i])
            dx = dy = _ZERO
            for k in range(N_BIAS_TERMS):
                dx, dy = dx + bias[0, k, i] * terms[k], dy + bias[1, k, i] * terms[k]
            contrast[i], strength[i] = contrast[i] - dx, strength[i] - dy


@compile_subroutine
def _compute_log_signal(scaled: np.float32) -> np.float32:
    return approximate_log2((_ZERO if scaled < 0 else scaled) + np.float32(SIGNAL_FLOOR))
