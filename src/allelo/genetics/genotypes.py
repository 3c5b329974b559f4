"""Convert any caller's posteriors to genotype calls, and combine replicate wells."""

from typing import NamedTuple

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.fast_math import approximate_log2
from allelo.numerics.jit import compile_kernel
from allelo.numerics.kernel_arguments import as_kernel_array

GENOTYPE_NAMES = {0: "AA", 1: "AB", 2: "BB"}
NO_CALL = -1
MAX_PLOIDY = 8
MAX_QUALITY = 60
"""The Phred score of the smallest error probability that float32 posteriors resolve."""
POSTERIOR_SCALE = 10_000
"""The stored integer that represents a probability of 1."""
CONSENSUS_THRESHOLD = 0.85
"""The fraction of a sample's called wells that must agree, when their calls are certain."""
_MIN_ERROR_PROBABILITY = np.float32(10 ** (-MAX_QUALITY / 10))
_PHRED_PER_BIT = np.float32(-10 * np.log10(2))


class Calls(NamedTuple):
    """Genotype calls of shape (markers, samples) or (markers, observations).

    Attributes
    ----------
    genotype : int8
        The count of allele B, or ``NO_CALL``. A haploid call is 0 or 2.
    quality : int8
        The Phred-scaled probability that the call is wrong, or ``NO_CALL``.
    posterior : uint16, with a last axis for the count of allele B
        In units of 1 / ``POSTERIOR_SCALE``. The outlier probability is divided evenly among the
        possible genotypes, because it carries no information about them.
    """

    genotype: Integers
    quality: Integers
    posterior: Integers


def format_genotype(dosage: int, ploidy: int) -> str:
    """Return the alleles of a genotype with ``dosage`` copies of B.

    Examples
    --------
    >>> format_genotype(1, 4)
    'AAAB'
    """
    return "A" * (ploidy - dosage) + "B" * dosage


def get_genotype_names(ploidy: int) -> list[str]:
    """Return the name of each genotype of a ploidy, indexed by its count of allele B."""
    return [format_genotype(dosage, ploidy) for dosage in range(ploidy + 1)]


def call_from_posteriors(posteriors: Floats, ploidy: Integers, threshold: float) -> Calls:
    """Call the most probable genotype wherever its posterior is at least ``threshold``.

    Parameters
    ----------
    posteriors : float32, shape (markers, samples, highest ploidy + 1)
        They may sum to less than 1; the remainder is the outlier probability.
    ploidy : int8, shape (markers, samples)
        1 excludes AB, and 0 gives no call.

    Examples
    --------
    >>> posteriors = np.array([[[0.99, 0.01, 0], [0.2, 0.8, 0]]])
    >>> calls = call_from_posteriors(posteriors, np.array([[2, 2]]), threshold=0.85)
    >>> calls.genotype.tolist(), calls.quality.tolist()
    ([[0, -1]], [[20, -1]])
    """
    if posteriors.shape[-1] > 3:
        return _call_dosages(posteriors, ploidy, threshold)
    genotype, quality = np.empty(ploidy.shape, np.int8), np.empty(ploidy.shape, np.int8)
    calls = Calls(genotype, quality, np.empty(posteriors.shape, np.uint16))
    posteriors = np.ascontiguousarray(posteriors, np.float32).ravel()
    ploidy = as_kernel_array(ploidy, np.int8).ravel()
    _fill_calls(posteriors, ploidy, np.float32(threshold), *(array.ravel() for array in calls))
    return calls


def compute_consensus_posteriors(
    posteriors: Floats, is_called: Booleans, sample: Integers, n_samples: int
) -> Floats:
    """Average each sample's posteriors over its called wells, or over all if none was called.

    Discordant wells therefore give no call, unless nearly all of them agree.

    Parameters
    ----------
    posteriors : shape (markers, observations, genotypes)
    is_called, sample : shape (markers, observations)
        An observation with a negative ``sample`` is ignored.

    Returns
    -------
    float32, shape (markers, n_samples, genotypes)
        Zero for a sample without a well.
    """
    marker, observation = np.nonzero(sample >= 0)
    index, size = marker * n_samples + sample[marker, observation], len(posteriors) * n_samples
    is_called = is_called[marker, observation]
    weight = is_called | (np.bincount(index, is_called, size) == 0)[index]
    sums = [np.bincount(index, weight * p, size) for p in posteriors[marker, observation].T]
    means = np.stack(sums, axis=-1) / np.bincount(index, weight, size).clip(1)[:, None]
    return np.asarray(means.reshape(-1, n_samples, len(sums)), np.float32)


def compute_consensus_calls(
    well_genotypes: Integers, sample: Integers, ploidy: Integers, max_ploidy: int = 2
) -> Calls:
    """Call each sample from the genotypes of its wells, which are treated as certain.

    ``well_genotypes`` and ``sample`` have shape (markers, observations), and ``ploidy`` has shape
    (markers, samples).
    """
    one_hot = (well_genotypes[:, :, None] == np.arange(max_ploidy + 1)).astype(np.float32)
    posteriors = compute_consensus_posteriors(one_hot, well_genotypes >= 0, sample, ploidy.shape[1])
    return call_from_posteriors(posteriors, ploidy, CONSENSUS_THRESHOLD)


def _call_dosages(posteriors: Floats, ploidy: Integers, threshold: float) -> Calls:
    """Do for any ploidy what ``_fill_calls`` does for at most 2."""
    is_possible = np.arange(posteriors.shape[-1]) <= ploidy[..., None]
    posteriors = posteriors * is_possible
    outlier = (1 - posteriors.sum(axis=-1)).clip(0) / (ploidy + np.float32(1))
    best = posteriors.max(axis=-1)
    is_called = (best >= threshold) & (ploidy > 0)
    phred = -10 * np.log10(np.maximum(1 - best - outlier, _MIN_ERROR_PROBABILITY))
    return Calls(
        np.where(is_called, posteriors.argmax(axis=-1), NO_CALL).astype(np.int8),
        np.where(is_called, phred + 0.5, NO_CALL).astype(np.int8),
        ((posteriors + outlier[..., None] * is_possible) * POSTERIOR_SCALE + 0.5).astype(np.uint16),
    )


@compile_kernel
def _fill_calls(
    posteriors: Floats,
    ploidy: Integers,
    threshold: np.float32,
    genotype: Integers,
    quality: Integers,
    quantised: Integers,
) -> None:
    """Write the fields of ``Calls``. The arrays are flat, as only a constant stride vectorises."""
    zero, half, scale = np.float32(0), np.float32(0.5), np.float32(POSTERIOR_SCALE)
    for i in range(len(ploidy)):
        is_diploid = np.float32(ploidy[i] == 2)
        aa, ab, bb = posteriors[3 * i], posteriors[3 * i + 1] * is_diploid, posteriors[3 * i + 2]
        outlier = max(np.float32(1) - aa - ab - bb, zero) / (np.float32(2) + is_diploid)
        quantised[3 * i] = np.int32((aa + outlier) * scale + half)
        quantised[3 * i + 1] = np.int32((ab + outlier) * is_diploid * scale + half)
        quantised[3 * i + 2] = np.int32((bb + outlier) * scale + half)
        best = max(aa, ab, bb)
        is_called = (best >= threshold) & (ploidy[i] > 0)
        genotype[i] = (ab == best) + 2 * (bb == best) if is_called else NO_CALL
        phred = (
            approximate_log2(max(np.float32(1) - best - outlier, _MIN_ERROR_PROBABILITY))
            * _PHRED_PER_BIT
        )
        quality[i] = np.int32(phred + half) if is_called else NO_CALL
