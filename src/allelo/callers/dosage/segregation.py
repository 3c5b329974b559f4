"""The prior on a group's dosage frequencies: a mixture of Dirichlet distributions.

Each component, a hypothesis, is centred on the ratios of a panel at one allele frequency, or of the
offspring of two parents. A shifted labelling rarely gives the ratios of any.
"""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from allelo.callers.dosage.kernels import sum_log_gamma
from allelo.genetics.polysomic import (
    compute_apparent_dosages,
    compute_equilibrium_frequencies,
    compute_null_cross_frequencies,
    compute_offspring_frequencies,
    get_parent_ploidies,
)
from allelo.numerics.array_types import Floats, Integers


class Population(IntEnum):
    """A kind of hypothesis. The first four are full-sib families."""

    FAMILY = 0
    DOUBLE_REDUCTION = 1
    DISTORTED_FAMILY = 2
    NULL_ALLELE = 3
    PANEL = 4
    STRUCTURED_PANEL = 5
    ARBITRARY = 6
    FEW_CLONES = 7


_FAMILIES = {  # the rate of double reduction, and the Dirichlet concentration
    Population.FAMILY: (0.01, 400.0),
    Population.DOUBLE_REDUCTION: (0.1, 200.0),
    Population.DISTORTED_FAMILY: (0.03, 25.0),
}
_PANELS = {Population.PANEL: (18, 60.0), Population.STRUCTURED_PANEL: (9, 10.0)}  # grid size first
_INITIAL_WEIGHTS = np.array([0.2, 0.1, 0.14, 0.01, 0.25, 0.24, 0.05, 0.01])  # by Population
_NULL_ALLELE_CONCENTRATION = 200.0
_MIN_NULL_ALLELE_DISTANCE = 0.1  # the total variation from the ratio of every regular cross
_MIN_PSEUDO_COUNT = 0.08  # of a dosage that a hypothesis excludes
_POPULATION_PRIOR_COUNT, _HYPOTHESIS_PRIOR_COUNT = 3.0, 100.0  # in markers


class Hypotheses(NamedTuple):
    """The hypotheses for one ploidy, along the first axis.

    Attributes
    ----------
    pseudo_counts : float32, shape (hypotheses, ploidy + 1)
    population
        Each one's ``Population``.
    share
        Its initial probability within its population.
    parents : shape (hypotheses, 2)
        The parents' apparent dosages; -1 unless it is a family.
    null_fraction : shape (hypotheses, ploidy + 1)
        The fraction of each cluster's members that carry a null allele.
    """

    pseudo_counts: Floats
    population: Integers
    share: Floats
    parents: Integers
    null_fraction: Floats

    @property
    def initial_weights(self) -> Floats:
        return self.estimate_weights(np.zeros(len(self.share)))

    @property
    def clone_weights(self) -> Floats:
        """The prior probabilities for samples that are all one individual."""
        return self.estimate_weights(1e3 * (self.population == Population.FEW_CLONES))

    def estimate_weights(self, marker_counts: Floats) -> Floats:
        """Return the prior probabilities, given each hypothesis's expected number of markers."""
        by_population = np.bincount(self.population, marker_counts)
        is_present = np.bincount(self.population) > 0
        weights = by_population + _POPULATION_PRIOR_COUNT * _INITIAL_WEIGHTS * is_present
        share = marker_counts + _HYPOTHESIS_PRIOR_COUNT * self.share
        share /= (by_population + _HYPOTHESIS_PRIOR_COUNT)[self.population]
        return np.asarray(share * (weights / weights.sum())[self.population])

    def compute_log_likelihoods(self, counts: Floats) -> Floats:
        """Return ln P(labels | hypothesis), (hypotheses, fits), from counts (dosages, fits)."""
        offsets = np.column_stack([self.pseudo_counts, self.pseudo_counts.sum(axis=1)])
        padded = np.zeros((len(counts) + 1, counts.shape[1] + 1), np.float32)  # ends in no counts
        padded[:-1, :-1], padded[-1, :-1] = counts, counts.sum(axis=0)
        signs = np.array([1] * len(counts) + [-1], np.float32)
        sums = np.zeros((len(offsets), padded.shape[1]), np.float32)
        sum_log_gamma(padded, offsets, signs, sums)
        return sums[:, :-1] - sums[:, -1:]

    def predict_frequencies(self, counts: Floats, posterior: Floats) -> Floats:
        """Return the posterior mean frequencies, (dosages, fits), with one member left out.

        A lone point therefore does not support its own class.
        """
        scaled = posterior / (self.pseudo_counts.sum(axis=1)[:, None] + counts.sum(axis=0))
        prior_part = np.einsum("hd,hf->df", self.pseudo_counts, scaled)
        return np.asarray((counts - 1).clip(0) * scaled.sum(axis=0) + prior_part)


@cache
def build_hypotheses(ploidy: int) -> Hypotheses:
    """Return the hypotheses for samples of one ploidy."""
    low, high = get_parent_ploidies(ploidy)
    dense_grid = _build_frequency_grid(64)
    first, second = (compute_equilibrium_frequencies(n, dense_grid) for n in (low, high))
    pair_share = first.T @ second
    if low == high:  # the order of the parents makes no difference
        pair_share = np.triu(pair_share) + np.triu(pair_share, 1)
    pairs = np.nonzero(pair_share)
    parts = []
    for population, (double_reduction, concentration) in _FAMILIES.items():
        counts = concentration * compute_offspring_frequencies(low, high, double_reduction)[pairs]
        parts.append(_build_part(population, counts, pair_share[pairs], np.transpose(pairs)))
    if low == high > 2:
        parts.append(_build_null_allele_part(ploidy, dense_grid))
    for population, (size, concentration) in _PANELS.items():
        frequencies = compute_equilibrium_frequencies(ploidy, _build_frequency_grid(size))
        parts.append(_build_part(population, concentration * frequencies))
    parts.append(_build_part(Population.ARBITRARY, np.full((1, ploidy + 1), 0.6)))
    parts.append(_build_part(Population.FEW_CLONES, np.zeros((1, ploidy + 1))))
    return Hypotheses._make(map(np.concatenate, zip(*parts, strict=True)))


def _build_part(
    population: Population,
    counts: Floats,
    share: Floats | None = None,
    parents: Integers | None = None,
) -> Hypotheses:
    """Return one population's hypotheses; by default equally probable, and without parents."""
    share = np.ones(len(counts)) if share is None else share
    return Hypotheses(
        (counts + _MIN_PSEUDO_COUNT).astype(np.float32),
        np.full(len(counts), population),
        share / share.sum(),
        np.full((len(counts), 2), -1) if parents is None else parents,
        np.zeros(counts.shape, np.float32),
    )


def _build_null_allele_part(ploidy: int, frequency_grid: Floats) -> Hypotheses:
    """Return those crosses with a null allele whose ratio differs from every regular cross's."""
    regular, with_null = compute_null_cross_frequencies(ploidy)
    frequencies = regular + with_null
    crosses = compute_offspring_frequencies(ploidy, ploidy).reshape(-1, 1, 1, ploidy + 1)
    distance = np.abs(frequencies - crosses).sum(axis=3).min(axis=0) / 2
    pairs = np.nonzero(distance > _MIN_NULL_ALLELE_DISTANCE)
    first, second = (
        compute_equilibrium_frequencies(n, frequency_grid) for n in (ploidy - 1, ploidy)
    )
    part = _build_part(
        Population.NULL_ALLELE,
        _NULL_ALLELE_CONCENTRATION * frequencies[pairs],
        (first.T @ second)[pairs],
        np.column_stack([compute_apparent_dosages(ploidy)[pairs[0]], pairs[1]]),
    )
    null_fraction = with_null[pairs] / frequencies[pairs].clip(1e-9)
    return part._replace(null_fraction=null_fraction.astype(np.float32))


def _build_frequency_grid(size: int) -> Floats:
    """Return evenly spaced quantiles of the arcsine distribution, which favours rare alleles."""
    return np.asarray(np.sin((np.arange(size) + 0.5) * np.pi / (2 * size)) ** 2)
