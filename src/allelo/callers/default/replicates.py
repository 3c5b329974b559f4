"""Weight near-identical samples so that together they count as one observation.

Samples that share their genotypes but not their residuals are independent measurements of the
clusters, and keep their weight. Samples that share both would make each individual look like a
tight cluster of its own.
"""

from collections.abc import Sequence

import numpy as np

from allelo.callers.default.batch_factors import MIN_FACTOR_MARKERS, StandardisedResiduals
from allelo.core.task_mapping import TaskMapper
from allelo.numerics.array_types import Booleans, Floats, Integers

MIN_RESIDUAL_CORRELATION = 0.7
MAX_DISCORDANCE = 0.05
"""The limit of the mean squared difference in the count of allele B."""
MAX_COMPARED_SAMPLES = 2000
"""All pairs are compared, so a larger cohort keeps weights of 1."""


def estimate_sample_weights(
    blocks: Sequence[StandardisedResiduals], n_samples: int, map_tasks: TaskMapper = map
) -> Floats:
    """Return 1 over the number of samples that are near-identical to each, including itself."""
    if n_samples > MAX_COMPARED_SAMPLES:
        return np.ones(n_samples)
    products = np.zeros((n_samples, n_samples), np.float32)
    for sample, block_products in map_tasks(_multiply_residuals, blocks):
        products[np.ix_(sample, sample) if len(sample) < n_samples else ...] += block_products
    norms = np.sqrt(products.diagonal())
    is_correlated = products > np.outer(MIN_RESIDUAL_CORRELATION * norms, norms)
    candidates = np.flatnonzero(np.count_nonzero(is_correlated, axis=1) > 1)
    is_replicate = is_correlated[np.ix_(candidates, candidates)]
    is_replicate &= _compare_calls(blocks, candidates)
    weights = np.ones(n_samples)
    weights[candidates] = 1 / is_replicate.sum(axis=1).clip(1)
    return weights


def _multiply_residuals(block: StandardisedResiduals) -> tuple[Integers, Floats]:
    """Return the block's distinct samples, and the inner products of their residuals."""
    sample, columns = np.unique(block.sample, return_index=True)
    values = block.values.take(columns, axis=1)
    return sample, values.T @ values


def _compare_calls(blocks: Sequence[StandardisedResiduals], samples: Integers) -> Booleans:
    """Return whether each pair of the sorted ``samples`` has the same calls at enough markers."""
    distances, n_shared = np.zeros((2, len(samples), len(samples)), np.float32)
    for block in blocks:
        _, index, columns = np.intersect1d(samples, block.sample, return_indices=True)
        calls, pairs = block.calls[:, columns], np.ix_(index, index)
        is_called, dosage = (calls >= 0).astype(np.float32), calls.clip(0).astype(np.float32)
        squares = (dosage**2).T @ is_called
        distances[pairs] += squares + squares.T - 2 * dosage.T @ dosage
        n_shared[pairs] += is_called.T @ is_called
    return np.asarray((distances < MAX_DISCORDANCE * n_shared) & (n_shared >= MIN_FACTOR_MARKERS))
