"""Judge each marker's priors on the training samples, and then update its calls."""

from typing import NamedTuple

import numpy as np

from allelo.callers.linkage.discordance import apply_discordance_trend, fit_discordance_trend
from allelo.callers.linkage.dtypes import CALL, MARKER_FIT
from allelo.callers.linkage.kernels import PRIOR_SCALE
from allelo.callers.linkage.prior_weights import apply_prior, fit_prior_weights
from allelo.callers.linkage.shared_uncertainty import (
    fit_shared_uncertainty,
    reduce_shared_uncertainty,
)
from allelo.core.batching import N_LANES
from allelo.genetics.genotypes import POSTERIOR_SCALE
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.simd import allocate_lanes, unpack_lanes, view_lanes

CLEAR_POSTERIOR = 0.999
"""No prior could take a call this certain below 0.9, so none is applied."""
_POSTERIOR_UNIT, _PRIOR_UNIT = np.float32(1 / POSTERIOR_SCALE), np.float32(1 / PRIOR_SCALE)


class PredictedCalls(NamedTuple):
    """The calls of some markers, in C-contiguous arrays.

    Attributes
    ----------
    posteriors : uint16, shape (markers, samples, 3)
        In their stored form.
    priors : uint8, shape (markers, samples, 3)
        From ``HaplotypeModel.predict_genotypes``.
    points : float32, shape (markers, 2, samples)
        Contrast and strength; NaN where missing.
    is_diploid : shape (markers, samples)
        Other calls are neither judged nor updated.
    """

    posteriors: Integers
    priors: Integers
    points: Floats
    is_diploid: Booleans


class CallUpdates(NamedTuple):
    """New posteriors for some calls.

    Attributes
    ----------
    cells : shape (calls,)
        Ascending flat indices into (markers, samples).
    posteriors : float32, shape (calls, 3)
    discordance : shape (markers,)
        The mean probability that the trends took from the marker's diploid calls.
    """

    cells: Integers
    posteriors: Floats
    discordance: Floats


def fit_markers(calls: PredictedCalls, samples: Integers, weights: Floats) -> Array:
    """Return a ``MARKER_FIT`` for each marker, from ``samples`` with these float32 ``weights``."""
    n_markers = len(calls.posteriors)
    fits = allocate_lanes(MARKER_FIT, -(-n_markers // N_LANES))
    _fill_fits(calls, samples, weights, allocate_lanes(CALL, len(samples)), fits)
    return unpack_lanes(fits, MARKER_FIT, n_markers)


def update_calls(calls: PredictedCalls, fits: Array, *, keep_unchanged: bool) -> CallUpdates:
    """Apply the priors to uncertain calls, and the trends to all.

    With ``keep_unchanged``, the result has every call, and not only those that were updated.
    """
    size = calls.is_diploid.size  # most of these pages are never touched
    cells, posteriors = np.empty(size, np.int64), np.empty((size, 3), np.float32)
    updates = CallUpdates(cells, posteriors, np.zeros(len(fits), np.float32))
    has_trend = fits["trend"].any(axis=(1, 2))
    count = _fill_updates(calls, fits, has_trend, keep_unchanged, updates)
    updates.discordance[has_trend] /= calls.is_diploid[has_trend].sum(axis=1).clip(1)
    return CallUpdates(cells[:count], posteriors[:count], updates.discordance)


@compile_kernel
def _fill_fits(
    calls: PredictedCalls, samples: Integers, weights: Floats, buffer: Floats, fits: Floats
) -> None:
    records, n_calls = view_lanes(buffer, CALL), len(samples)
    for group in range(len(fits)):
        for lane in range(N_LANES):
            m = min(group * N_LANES + lane, len(calls.posteriors) - 1)
            posteriors, priors, points = calls.posteriors[m], calls.priors[m], calls.points[m]
            for i in range(n_calls):
                target, sample = buffer[i, lane:], np.uint64(samples[i])
                for g in range(3):
                    target[np.uint64(g * N_LANES)] = posteriors[sample, g]
                    target[np.uint64((3 + g) * N_LANES)] = priors[sample, g]
                target[6 * N_LANES], target[7 * N_LANES] = points[0, sample], points[1, sample]
                target[8 * N_LANES] = weights[i] * calls.is_diploid[m, sample]
        for i in range(n_calls):
            p, prior = records[i].posterior, records[i].prior
            outlier_term = min(min(p[0], p[1]), p[2])  # which storing added to each genotype
            for g in range(3):
                p[g], prior[g] = (p[g] - outlier_term) * _POSTERIOR_UNIT, prior[g] * _PRIOR_UNIT
        fit = view_lanes(fits, MARKER_FIT)[group]
        fit_prior_weights(records, n_calls, fit)
        for g in range(3):
            fit_shared_uncertainty(records, n_calls, g, fit)
            fit_discordance_trend(records, n_calls, g, fit)


@compile_subroutine
def _find_best_genotype(p: Floats) -> int:
    return 0 if p[0] >= max(p[1], p[2]) else 1 + int(p[2] > p[1])


@compile_kernel
def _fill_updates(
    calls: PredictedCalls, fits: Array, has_trend: Booleans, keep_unchanged: bool, out: CallUpdates
) -> int:
    """Write the start of ``out.cells`` and ``out.posteriors``, and return its length."""
    count, n_samples = 0, calls.is_diploid.shape[1]
    for m in range(len(fits)):
        stored, priors, is_diploid = calls.posteriors[m], calls.priors[m], calls.is_diploid[m]
        for i in range(n_samples):
            best = max(stored[i, 0], stored[i, 1], stored[i, 2])
            is_updated = best < CLEAR_POSTERIOR * POSTERIOR_SCALE and is_diploid[i]
            is_updated = is_updated and max(priors[i, 0], priors[i, 1], priors[i, 2]) > 0
            if not (is_updated or has_trend[m] or keep_unchanged):
                continue
            p, outlier_term = out.posteriors[count], min(stored[i, 0], stored[i, 1], stored[i, 2])
            for g in range(3):
                p[g] = np.float32(stored[i, g] - outlier_term) * _POSTERIOR_UNIT
            if is_updated:
                reduce_shared_uncertainty(fits[m], _find_best_genotype(p), p)
                aa = np.float32(priors[i, 0]) * _PRIOR_UNIT
                ab = np.float32(priors[i, 1]) * _PRIOR_UNIT
                bb = np.float32(priors[i, 2]) * _PRIOR_UNIT
                apply_prior(fits[m], (aa, ab, bb), p)
            if has_trend[m] and is_diploid[i]:
                x, y = calls.points[m, 0, i], calls.points[m, 1, i]
                moved = apply_discordance_trend(fits[m], _find_best_genotype(p), x, y, p)
                out.discordance[m] += moved
                is_updated |= moved > 0
            if is_updated or keep_unchanged:
                out.cells[count], count = m * n_samples + i, count + 1
    return count
