"""Recognise a duplicated genome, in which many probes read two copies of a gene.

With one copy fixed, the three genotypes lie in one half of the plot. With both segregating, there
are five dosages, as in a tetraploid.
"""

import numpy as np

from allelo.numerics.array_types import Booleans, Floats

_MIN_CLUSTER_FRACTION, _MIN_MARKERS = 0.05, 10
_MAX_COMPRESSED_OFFSET = 0.2  # of the inner homozygote from the middle, relative to the outer
_MIN_COMPRESSED_FRACTION = 0.1  # diploid arrays have up to 0.04
_N_DRAWS, _MIN_PREDICTED_FRACTION = 2000, 0.04  # a prior predicts about half the true fraction
_MAX_INBRED_HETEROZYGOSITY, _MIN_FALSE_HETEROZYGOSITY = 0.04, 0.12
_MIN_FALSE_HETEROZYGOTE_MARKERS = 0.05
_ONE_COPY_DOSAGES = np.array([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [1, 0, 1, 0, 1]])
_MIN_UNEXPLAINED_FRACTION = 0.08


def flag_compressed_markers(counts: Floats, contrast: Floats) -> Booleans:
    """Flag markers whose homozygotes lie at one edge and in the middle of the plot.

    ``counts`` and ``contrast``, of shape (markers, 3), describe the diploid clusters.
    """
    return np.asarray(_has_both_homozygotes(counts) & _is_compressed(contrast))


def predicts_compressed_markers(weights: Floats, means: Floats, covariances: Floats) -> bool:
    """Return whether a Gaussian mixture over the three clusters' contrasts often compresses them.

    The shapes are (components,), (components, 3) and (components, 3, 3).
    """
    rng = np.random.default_rng(0)
    component = np.searchsorted(weights.cumsum()[:-1], np.linspace(0, weights.sum(), _N_DRAWS))
    noise = np.linalg.cholesky(covariances)[component] @ rng.standard_normal((_N_DRAWS, 3, 1))
    return bool(_is_compressed(means[component] + noise[..., 0]).mean() > _MIN_PREDICTED_FRACTION)


def is_duplicated_genome(counts: Floats, contrast: Floats) -> bool:
    """Return whether compressed markers are common among those that show both homozygotes."""
    n_compressed = int(flag_compressed_markers(counts, contrast).sum())
    n_tested = int(_has_both_homozygotes(counts).sum())
    return n_compressed >= max(_MIN_MARKERS, _MIN_COMPRESSED_FRACTION * n_tested)


def find_inbred_reference_markers(counts: Floats) -> Booleans | None:
    """Return the markers that show the samples to be inbred, if many others contradict them.

    Those others have one homozygote and a large cluster of heterozygotes, which in inbred lines
    must be the second homozygote of a compressed marker. Returns None for any other cohort.
    """
    aa, ab, bb = _to_frequencies(counts).T
    has_both = _has_both_homozygotes(counts)
    is_reference = has_both & (ab < _MAX_INBRED_HETEROZYGOSITY)
    is_false = (ab > _MIN_FALSE_HETEROZYGOSITY) & (np.minimum(aa, bb) < 0.01) & (ab < 0.95)
    is_inbred = is_reference.sum() >= _MIN_MARKERS and is_reference.sum() > 0.3 * has_both.sum()
    is_contradicted = is_false.sum() > _MIN_FALSE_HETEROZYGOTE_MARKERS * (has_both | is_false).sum()
    return is_reference if is_inbred and is_contradicted else None


def flag_two_segregating_copies(counts: Floats, *, is_inbred: bool = False) -> Booleans:
    """Flag markers whose tetraploid dosage ``counts``, (markers, 5), one copy cannot give.

    Examples
    --------
    >>> counts = np.array([[25, 50, 25, 0, 0], [25, 0, 50, 0, 25], [6, 25, 38, 25, 6]])
    >>> flag_two_segregating_copies(counts).tolist()
    [False, False, True]
    """
    frequencies = _to_frequencies(counts)
    unexplained = (frequencies @ (1 - _ONE_COPY_DOSAGES.T)).min(axis=1)
    lowest, _, middle, _, highest = frequencies.T
    has_three_homozygotes = (middle > _MIN_FALSE_HETEROZYGOSITY) & (
        np.minimum(lowest, highest) > 0.02
    )
    return np.asarray((unexplained > _MIN_UNEXPLAINED_FRACTION) | is_inbred & has_three_homozygotes)


def _is_compressed(contrast: Floats) -> Booleans:
    middle = np.median(contrast[:, 1]) if len(contrast) else 0
    inner, outer = np.sort(np.abs(contrast[:, ::2] - middle), axis=1).T
    return np.asarray(inner < _MAX_COMPRESSED_OFFSET * outer)


def _has_both_homozygotes(counts: Floats) -> Booleans:
    return np.asarray(_to_frequencies(counts)[:, ::2].min(axis=1) > _MIN_CLUSTER_FRACTION)


def _to_frequencies(counts: Floats) -> Floats:
    return np.asarray(counts / counts.sum(axis=1, keepdims=True).clip(1))
