"""Polysomic inheritance, and the statistics of polyploid samples and markers."""

import numpy as np
import pytest

from allelo.callers.dosage.batches import find_batches
from allelo.callers.dosage.families import partition_samples
from allelo.genetics.chromosomes import Sex
from allelo.genetics.polysomic import compute_gamete_frequencies, compute_offspring_frequencies
from allelo.quality import ploidy_estimates
from allelo.quality.mendel import Kinship
from allelo.quality.polysomic_tests import compute_equilibrium_p, compute_segregation_p
from allelo.store.genotype_codec import decode_genotypes, encode_genotypes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_family(rng, n_markers, n_offspring):
    parents = rng.binomial(4, 0.4, (2, n_markers, 1))
    return rng.hypergeometric(parents, 4 - parents, 2, (2, n_markers, n_offspring)).sum(axis=0)


def test_gametes_have_textbook_ratios():
    np.testing.assert_allclose(compute_offspring_frequencies(4, 4)[2, 2] * 36, [1, 8, 18, 8, 1])
    np.testing.assert_allclose(compute_gamete_frequencies(6)[3] * 20, [1, 9, 9, 1])
    # Random chromatid segregation is double reduction at a rate of 1/7.
    np.testing.assert_allclose(compute_gamete_frequencies(4, 1 / 7)[1] * 28, [15, 12, 1])


@pytest.mark.parametrize("index_b", [0, 1, 2])
def test_codec_round_trips_mixed_ploidy(index_b):
    dosages, ploidy = np.int8([[1, 4, -1, 1, 2, -1]]), np.int8([[4, 4, 4, 3, 2, 2]])
    alleles = encode_genotypes(dosages, ploidy, np.array([index_b]), 4)
    assert alleles[0, 3].tolist() == [[0, 1, 1, -2], [0, 0, 1, -2], [1, 1, 2, -2]][index_b]
    assert alleles[0, 5].tolist() == [-1, -1, -2, -2]
    np.testing.assert_array_equal(decode_genotypes(alleles, np.array([index_b])), dosages)


def test_impossible_dosages_are_counted():
    kinship = Kinship(np.array([[0, 1, 2]]), np.empty((0, 2), int), np.zeros(3), Sex.MALE)
    trios = np.int8(
        [[2, 0, 4], [1, 0, 4], [2, 1, 0], [1, 1, 0], [0, 3, -1], [1, 3, -1], [-1, 0, 0]]
    )
    errors = kinship.count_dosage_errors(trios, np.full(3, 4, np.int8))
    assert errors.by_marker.tolist() == [0, 1, 1, 0, 1, 0, 0]


def test_polysomic_tests_accept_true_ratios_and_reject_shifted_ones(rng):
    panel = rng.multinomial(200, [0.2401, 0.4116, 0.2646, 0.0756, 0.0081], 500)
    family = rng.multinomial(200, np.array([1, 5, 5, 1, 0]) / 12, 500)
    assert 0.01 < (compute_equilibrium_p(panel) < 0.05).mean() < 0.08
    assert (compute_segregation_p(family) < 0.05).mean() < 0.08
    assert compute_equilibrium_p(np.array([[0, 48, 82, 53, 15]])) < 0.01
    assert compute_segregation_p(np.array([[33, 134, 0, 33, 0]])) < 1e-6


def test_ploidy_is_estimated_only_from_distinct_peaks(rng):
    ploidy = np.array([2, 3, 4, 6, 8])
    dosage = rng.binomial(ploidy, rng.uniform(0.1, 0.9, (600, 1)))
    fractions = np.column_stack([rng.normal(dosage / ploidy, 0.02), rng.random(600)])
    histograms = ploidy_estimates.count_fractions(fractions, np.arange(6), 6)
    assert ploidy_estimates.estimate_ploidies(histograms).tolist() == [*ploidy, 0]


def test_families_are_separated_from_each_other_and_from_an_unrelated_sample(rng):
    parts = [draw_family(rng, 200, size) for size in (60, 30, 25)]
    dosages = np.hstack([*parts, rng.binomial(4, 0.4, (200, 1))])
    labels = partition_samples(np.eye(5, dtype=np.float32)[dosages])
    assert sorted(np.bincount(labels)) == [1, 25, 30, 60]


def test_linkage_does_not_split_a_family(rng):
    dosages = draw_family(rng, 200, 120)
    dosages[:40] = rng.integers(2, size=120)
    assert not partition_samples(np.eye(5, dtype=np.float32)[dosages]).any()


@pytest.mark.parametrize("shift_sd", [0, 0.7])
def test_batches_are_found_only_where_residuals_share_a_shift(rng, shift_sd):
    is_second = np.arange(100) < 30
    residuals = rng.normal(is_second[:, None] * rng.normal(0, shift_sd, (150, 1, 2)))
    labels = find_batches(residuals, np.zeros(100, int))
    np.testing.assert_array_equal(labels != labels[-1], is_second & (shift_sd > 0))
