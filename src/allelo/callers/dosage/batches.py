"""Find undeclared batches, whose samples deviate from their clusters alike at each marker."""

import numpy as np

from allelo.numerics.array_types import Floats, Integers

MIN_BATCH_SIZE = 12
_MIN_MARKERS, _MAX_BATCHES = 20, 64
_MIN_EIGENVALUE_RATIO = 2.0  # relative to the largest that independent residuals would give
_MAX_RESIDUAL = 3.0
_N_ITERATIONS = 20


def index_batches(labels: Integers) -> Integers:
    """Number the distinct ``labels`` from 0, pooling those that are rarer than a batch."""
    _, index, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.unique(np.where(sizes[index] < MIN_BATCH_SIZE, -1, index), return_inverse=True)[1]


def find_batches(residuals: Floats, plate: Integers) -> Integers:
    """Split each plate along the first principal component, for as long as it has one.

    The contrasts go first, since their shifts cause the errors, and the larger variation of the
    strengths would hide them.

    Parameters
    ----------
    residuals : shape (markers, samples, 2)
        Of contrast and strength, in standard deviations, and 0 where missing.
    plate : shape (samples,)
    """
    labels = index_batches(plate)
    if len(residuals) < _MIN_MARKERS:
        return labels
    contrast, strength = residuals.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL).T
    for values in contrast, np.hstack([contrast, strength]):
        pending = np.unique(labels).tolist()
        while pending and labels.max() + 1 < _MAX_BATCHES:
            label = pending.pop(0)
            members = np.flatnonzero((labels == label) & values.any(axis=1))
            if len(moved := _split_batch(values[members])):
                pending += [label, labels.max() + 1]
                labels[members[moved]] = pending[-1]
    return labels


def _split_batch(residuals: Floats) -> Integers:
    """Return the indices on one side of the split with the least variance; none if it is noise."""
    n_samples, n_columns = residuals.shape
    if n_samples < 2 * MIN_BATCH_SIZE:
        return np.empty(0, int)
    centred = residuals - residuals.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-6)
    scores: Floats = np.random.default_rng(0).standard_normal((n_samples,))
    for _ in range(_N_ITERATIONS):  # power iteration
        scores = centred @ (centred.T @ (scores / max(float(np.linalg.norm(scores)), 1e-12)))
    noise_limit = (1 + np.sqrt(n_samples / n_columns)) ** 2  # Marchenko and Pastur's
    if np.linalg.norm(scores) < _MIN_EIGENVALUE_RATIO * noise_limit:
        return np.empty(0, int)
    order, sizes = np.argsort(scores), np.arange(MIN_BATCH_SIZE, n_samples - MIN_BATCH_SIZE + 1)
    explained = (scores - scores.mean())[order].cumsum()[sizes - 1] ** 2 / (
        sizes * (n_samples - sizes)
    )
    return order[: sizes[explained.argmax()]]
