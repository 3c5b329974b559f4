"""Estimate latent batch factors: principal components of the residuals of many markers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from allelo.callers.default.kernel_inputs import KernelInputs
from allelo.callers.default.model import MAX_FACTORS, SampleEffects
from allelo.callers.default.sample_effects import CONFIDENT_POSTERIOR
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.reductions import add_rows

SAMPLES_PER_FACTOR, MARKERS_PER_FACTOR = 8, 16
MIN_FACTOR_MARKERS = 32
"""With fewer markers per sample, a factor would merely reproduce one marker's genotypes."""
_MAX_Z_SCORE = 3.0  # so that no single point or sample defines a factor
_N_EXTRA_VECTORS = 4
_N_POWER_ITERATIONS = 6


class StandardisedResiduals(NamedTuple):
    """One block's residuals and calls, with a column per ``sample``.

    ``values`` has two rows per marker. ``calls`` has one, with -1 where no genotype is confident.
    """

    sample: Integers
    values: Floats
    calls: Integers


def standardise_residuals(
    inputs: KernelInputs, fits: Array, posteriors: Floats
) -> StandardisedResiduals:
    """Return the clipped z-scores of contrast and strength about the centres of ``fits``.

    Points that are not assigned confidently to a cluster get 0.
    """
    noise = inputs.model.effects.noise[inputs.block.sample].astype(np.float32)
    centres = fits["centre"].astype(np.float32)
    values, calls = np.zeros_like(inputs.points), np.full(posteriors.shape[:2], -1, np.int8)
    for g in range(3):
        is_member = posteriors[:, None, :, g] > CONFIDENT_POSTERIOR
        np.subtract(inputs.points, centres[:, g, :, None], out=values, where=is_member)
        calls[is_member[:, 0]] = g
    # More background moves both homozygotes towards the middle, so AA takes the opposite sign.
    values[:, 0] *= np.where(calls == 0, -1, 1)
    values = values.reshape(-1, len(noise)) / noise
    values /= np.sqrt(np.mean(values**2, axis=1, keepdims=True)) + 1e-6
    values = values.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    return StandardisedResiduals(inputs.block.sample, values, calls)


def estimate_factor_scores(
    blocks: Sequence[StandardisedResiduals], effects: SampleEffects
) -> Floats:
    """Return the principal components that exceed the noise level: shape (samples, factors).

    Each has about unit variance. Power iteration keeps the time linear in the cohort's size.
    """
    noise = effects.noise
    counts = np.zeros(len(noise), int)
    for block in blocks:
        counts[np.unique(block.sample[block.values.any(axis=0)])] += len(block.values) // 2
    n_markers = int(np.median(counts[counts > 0])) if counts.any() else 0
    if n_markers < MIN_FACTOR_MARKERS:
        return np.zeros((len(noise), 0))
    basis = np.random.default_rng(0).standard_normal((len(noise), MAX_FACTORS + _N_EXTRA_VECTORS))
    for _ in range(_N_POWER_ITERATIONS):
        image = np.zeros_like(basis)
        for block in blocks:
            add_rows(image, block.sample, block.values.T @ _project_residuals(block, basis))
        basis = np.linalg.qr(image)[0]
    projected = np.concatenate([_project_residuals(block, basis) for block in blocks])
    _, singular_values, rotation = np.linalg.svd(projected, full_matrices=False)

    n_samples = int(image.any(axis=1).sum())
    sum_squares = sum(float(np.sum(block.values**2)) for block in blocks)
    # The largest singular value that pure noise would give (Marchenko and Pastur, 1967).
    noise_level = np.sqrt(sum_squares / max(n_samples, 1)) + np.sqrt(sum_squares / len(projected))
    n_distinct = round(effects.weight[image.any(axis=1)].sum())
    limit = min(MAX_FACTORS, n_distinct // SAMPLES_PER_FACTOR, n_markers // MARKERS_PER_FACTOR)
    n_factors = min(limit, int(np.count_nonzero(singular_values > noise_level)))
    scores = basis @ rotation[:n_factors].T * np.sqrt(n_samples) * noise[:, None]
    return np.asarray(scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE))


def _project_residuals(block: StandardisedResiduals, basis: Floats) -> Floats:
    return np.asarray(block.values @ basis[block.sample].astype(np.float32))
