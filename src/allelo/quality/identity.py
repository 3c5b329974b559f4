"""Infer how pairs of samples are related, and find the samples that contradict the sheet.

Rates are judged against those of the cohort's own random pairs, which holds for inbred lines and
crosses too. Each inference also needs statistical support, so a small panel gives none.
"""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.quality.mendel import Kinship
from allelo.quality.relatedness import PairCounts

_MIN_MARKERS = 20
_SIGNIFICANCE_LEVEL = 0.01  # in a run, for each kind of test
_MAX_REFERENCE_SCANS = 3  # of an individual, with which its other scans and children are compared
_LOCUS_LENGTH = 100_000  # bases
_MIN_INDEPENDENT_FRACTION = 0.25  # positions may be in other units, such as centimorgans
# These four are relative to the rate between random samples.
_MAX_DUPLICATE_DISCORDANCE = 0.1
_MAX_REPLICATE_DISCORDANCE = 0.3
_SIBLING_DISCORDANCE = 0.5
_MAX_PARENT_OPPOSITE_RATE = 0.25
# The rates that calling errors and null alleles can give in a poor sample.
_ERROR_DISCORDANCE, _ERROR_OPPOSITE_RATE = 0.02, 0.005
_MIN_FIRST_DEGREE_KINSHIP, _MIN_SECOND_DEGREE_KINSHIP = 2**-2.5, 2**-3.5  # KING's limits
_MIN_KINSHIP_SCORE = 3  # kinship * sqrt(heterozygous calls): 7 standard errors if unlinked


class Relationship(IntEnum):
    """Stored codes, from the most distant relationship to the closest."""

    NONE = 0
    SECOND_DEGREE = 1
    FIRST_DEGREE = 2
    PARENT_CHILD = 3
    SAME_INDIVIDUAL = 4


class RandomPairRates(NamedTuple):
    """The fractions of markers at which two random samples differ, and are opposite homozygotes."""

    discordance: float
    opposite_rate: float

    @classmethod
    def from_counts(cls, counts: Integers) -> Self:
        """Average over markers, given the numbers of AA, AB and BB calls in shape (3, markers)."""
        aa, ab, bb = counts.astype(float)
        n_called = aa + ab + bb
        n_pairs = max((n_called * (n_called - 1)).sum() / 2, 1)
        return cls((aa @ ab + aa @ bb + ab @ bb) / n_pairs, aa @ bb / n_pairs)

    def get_discordance_scale(self, counts: PairCounts) -> Floats:
        """Return ``discordance``, or a pair's heterozygosity if higher, as it is among clones."""
        return np.asarray(
            np.maximum(self.discordance, counts.n_heterozygous / counts.n_compared.clip(1))
        )


def estimate_independent_fraction(contig: Integers, position: Integers) -> float:
    """Return the number of loci per marker, since relatives share linked markers all at once."""
    loci = np.column_stack([contig, position // _LOCUS_LENGTH])[position > 0]
    n_loci = len(np.unique(loci, axis=0)) + np.count_nonzero(position <= 0)
    return max(float(n_loci / max(len(position), 1)), _MIN_INDEPENDENT_FRACTION)


def infer_relationships(
    counts: PairCounts, rates: RandomPairRates, n_samples: int, independent_fraction: float = 1
) -> Integers:
    """Return the ``Relationship`` of each pair, chosen from all pairs of ``n_samples``."""
    scale, kinship = rates.get_discordance_scale(counts), counts.kinship
    is_duplicate = counts.n_different <= _MAX_DUPLICATE_DISCORDANCE * scale * counts.n_compared
    n_different, n_loci = (
        independent_fraction * n for n in (counts.n_different, counts.n_compared)
    )
    is_duplicate &= _is_significant(
        n_different, n_loci, _SIBLING_DISCORDANCE * scale, n_samples**2 / 2
    )
    is_related = kinship * np.sqrt(counts.n_heterozygous) > _MIN_KINSHIP_SCORE
    conditions = {
        Relationship.SAME_INDIVIDUAL: is_duplicate,
        Relationship.FIRST_DEGREE: is_related & (kinship > _MIN_FIRST_DEGREE_KINSHIP),
        Relationship.SECOND_DEGREE: is_related & (kinship > _MIN_SECOND_DEGREE_KINSHIP),
    }
    return np.select(list(conditions.values()), list(conditions), Relationship.NONE)


def contradicts_identity(counts: PairCounts, rates: RandomPairRates) -> Booleans:
    """Return whether each pair differs too often to be one individual."""
    limit = _MAX_REPLICATE_DISCORDANCE * rates.get_discordance_scale(counts)
    return _exceeds_limit(counts.n_different, counts.n_compared, limit, _ERROR_DISCORDANCE)


def contradicts_parentage(counts: PairCounts, rates: RandomPairRates) -> Booleans:
    """Return whether each pair has opposite homozygotes too often to be parent and child."""
    limit = _MAX_PARENT_OPPOSITE_RATE * rates.opposite_rate
    return _exceeds_limit(counts.n_opposite, counts.n_compared, limit, _ERROR_OPPOSITE_RATE)


def supports_parentage(counts: PairCounts) -> Booleans:
    """Return whether calling errors explain each pair's opposite homozygotes.

    In a small panel, many unrelated pairs neither support nor contradict parentage.
    """
    return np.asarray(counts.n_opposite <= 1 + 2 * _ERROR_OPPOSITE_RATE * counts.n_compared)


def _exceeds_limit(
    n_events: Integers, n_trials: Integers, limit: Floats | float, error_rate: float
) -> Booleans:
    is_high = n_events > np.maximum(limit, error_rate) * n_trials
    return np.asarray(is_high & _is_significant(n_events, n_trials, error_rate, len(n_events)))


def _is_significant(
    n_events: Array, n_trials: Array, rate: Floats | float, n_tests: float
) -> Booleans:
    """Test a binomial ``rate`` by the Chernoff bound, with Bonferroni's correction."""
    observed, expected = (np.clip(p, 1e-9, 1 - 1e-9) for p in (n_events / n_trials.clip(1), rate))
    divergence = observed * np.log(observed / expected)
    divergence += (1 - observed) * np.log((1 - observed) / (1 - expected))
    is_unlikely = n_trials * divergence > np.log(max(n_tests, 1) / _SIGNIFICANCE_LEVEL)
    return np.asarray(is_unlikely & (n_trials >= _MIN_MARKERS))


class Pedigree(NamedTuple):
    """What the sheet declares. An individual is identified by the index of its first scan.

    Attributes
    ----------
    individual : shape (samples,)
    parents : shape (samples, 2)
        The individuals that are each sample's father and mother; -1 if absent.
    """

    individual: Integers
    parents: Integers

    @classmethod
    def from_kinship(cls, kinship: Kinship) -> Self:
        """Index the replicates and trios by sample."""
        individual = np.arange(len(kinship.sex))
        individual[kinship.replicates[:, 0]] = kinship.replicates[:, 1]
        parents = np.full((len(individual), 2), -1)
        parents[kinship.trios[:, 0]] = np.append(individual, -1)[kinship.trios[:, 1:]]
        return cls(individual, parents)

    def list_pairs(self) -> Integers:
        """Pair each scan with the first scans of its individual and parents: shape (pairs, 2)."""
        order = np.argsort(self.individual, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(
            self.individual[order], self.individual[order]
        )
        scans = np.full((len(order) + 1, _MAX_REFERENCE_SCANS), -1)  # the last row is for -1
        is_reference = rank < _MAX_REFERENCE_SCANS
        scans[self.individual[order[is_reference]], rank[is_reference]] = order[is_reference]
        others = scans[np.column_stack([self.individual, self.parents])].reshape(len(order), -1)
        is_pair = (others >= 0) & (others != np.arange(len(order))[:, None])
        return np.sort(np.column_stack([np.nonzero(is_pair)[0], others[is_pair]]), axis=1)

    def get_relationships(self, pairs: Integers) -> Integers:
        """Return the declared ``Relationship`` of each pair."""
        individuals = self.individual[pairs]
        is_parent = (self.parents[pairs] == individuals[:, ::-1, None]).any(axis=(1, 2))
        is_same = individuals[:, 0] == individuals[:, 1]
        return np.where(
            is_same, Relationship.SAME_INDIVIDUAL, is_parent * Relationship.PARENT_CHILD
        )


def select_culprits(contradicted: Integers, confirmed: Integers, suspicion: Integers) -> Integers:
    """Blame each contradicted pair on its member with more evidence against it; in a tie, both.

    Parameters
    ----------
    contradicted, confirmed : shape (pairs, 2)
        The declared pairs that the genotypes contradict, and those that they support.
    suspicion : shape (samples,)
        Other evidence against each sample, in units of one contradicted pair.
    """
    against, in_favour = (
        np.bincount(pairs.ravel(), minlength=len(suspicion)) for pairs in (contradicted, confirmed)
    )
    scores = (suspicion + against - in_favour)[contradicted]
    return np.unique(contradicted[scores >= scores[:, ::-1]])
