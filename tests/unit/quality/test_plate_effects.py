"""The plate-against-the-rest test needs both frequencies and positions to differ."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency, power_divergence

from allelo.quality import plate_effects

POPULATION, FAMILY = [25, 50, 25], [0, 50, 50]


def find_plates(counts, *, shift=0.0, inflation=1.0, excess_inflation=1.0, is_faulty=False):
    """Test one marker with these genotype counts by plate; the first plate's points are shifted."""
    rng, n_plates = np.random.default_rng(0), len(counts)
    plate, genotype = np.divmod(np.arange(3 * n_plates).repeat(np.ravel(counts)), 3)
    points = rng.normal([2.0 * genotype, shift * (plate == 0)], 0.15).astype(np.float32)
    moments = plate_effects.sum_plate_moments(
        np.eye(3)[None, genotype], plate, n_plates, points[None]
    )
    calibration = plate_effects.PlateCalibration(
        *np.full((n_plates, 3), [inflation, 0.5, excess_inflation]).T, np.full(n_plates, is_faulty)
    )
    return np.flatnonzero(plate_effects.find_plate_effects(moments, calibration)).tolist()


def test_genotypes_are_counted_on_interleaved_plates():
    rng, plate = np.random.default_rng(0), np.repeat([1, -1, 0, 1, 0], [40, 3, 1, 1, 20])
    genotypes = rng.integers(4, size=(2, len(plate)))  # 3 is no call
    counts = plate_effects.count_plate_genotypes(np.eye(4)[genotypes, :3], plate, 2)
    for index, code in np.ndindex(2, 3):
        expected = (genotypes[:, plate == index] == code).sum(axis=1)
        assert counts[:, index, code].tolist() == expected.tolist()


def test_g_statistic_matches_scipy():
    counts = np.array([[10.0, 30, 5], [20, 20, 20], [7, 1, 9]])
    table = [counts[0], counts[1:].sum(axis=0)]
    expected = chi2_contingency(table, lambda_="log-likelihood").statistic
    assert plate_effects.compute_g_statistics(counts[None])[0, 0] == pytest.approx(expected)


def test_few_markers_diverge_by_chance_among_a_thousand_plates():
    counts = np.random.default_rng(0).multinomial(96, [0.25, 0.5, 0.25], (200, 1000)).astype(float)
    counts[0, 7] = [8, 80, 8]
    is_divergent = plate_effects.flag_divergent_markers(counts)
    assert is_divergent[0]
    assert is_divergent[1:].mean() < 0.05


@pytest.mark.parametrize(
    ("first_plate", "shift", "expected"),
    [(FAMILY, 0, []), (POPULATION, 0.8, []), (FAMILY, 0.8, [0])],
)
def test_artefact_changes_frequencies_and_positions(first_plate, shift, expected):
    assert find_plates([first_plate, POPULATION, POPULATION], shift=shift) == expected


@pytest.mark.parametrize(("inflation", "expected"), [(15, [0]), (30, [])])
def test_shifted_family_is_artefact_only_if_its_frequencies_are_unusual(inflation, expected):
    counts = [FAMILY, *[POPULATION] * 6]
    assert find_plates(counts, shift=0.45, inflation=inflation) == expected


@pytest.mark.parametrize(
    ("is_faulty", "excess_inflation", "expected"), [(True, 1, [0]), (True, 30, []), (False, 1, [])]
)
def test_unusual_heterozygote_excess_is_artefact_on_faulty_plate(
    is_faulty, excess_inflation, expected
):
    counts = [[31, 60, 0], *[[7, 34, 56]] * 4]
    assert find_plates(counts, is_faulty=is_faulty, excess_inflation=excess_inflation) == expected


def test_heterozygote_excess_matches_scipy():
    counts = np.array([[10.0, 80, 10], [40, 20, 40], [90, 10, 0]])
    expected = power_divergence(counts[:2].T, [[25], [50], [25]], lambda_=0).statistic * [1, -1]
    excess = plate_effects.compute_heterozygote_excess(counts)
    assert excess == pytest.approx([*expected, np.nan], nan_ok=True)


@pytest.mark.parametrize(("n_families", "n_faults"), [(1, 0), (2, 0), (8, 0), (96, 4)])
def test_homozygotes_in_heterozygous_cluster_are_told_from_families(n_families, n_faults):
    rng, n_markers, n_plates = np.random.default_rng(n_families), 300, 6
    frequency = rng.uniform(0.1, 0.9, (n_markers, 1))
    frequency[:n_faults] = 0.3
    parents = rng.binomial(2, frequency, (2, n_markers, n_plates * n_families))
    genotypes = rng.binomial(1, parents.repeat(96 // n_families, axis=2) / 2).sum(axis=0)
    genotypes[:n_faults, :96] = genotypes[:n_faults, :96].clip(1)
    points = rng.normal(np.stack([2.0 * genotypes, 0 * genotypes], 1), 0.15).astype(np.float32)
    plate = np.arange(n_plates).repeat(96)
    moments = plate_effects.sum_plate_moments(np.eye(3)[genotypes], plate, n_plates, points)
    comparisons = [(np.arange(n_plates), plate_effects.compare_plates(moments[:32]))]
    calibration = plate_effects.PlateCalibration.from_comparisons(comparisons, n_plates)
    is_affected = plate_effects.find_plate_effects(moments, calibration)
    assert np.argwhere(is_affected).tolist() == [[marker, 0] for marker in range(n_faults)]


def test_neither_of_two_plates_is_trusted():
    assert find_plates([FAMILY, POPULATION], shift=0.8) == [0, 1]


@pytest.mark.parametrize(("inflation", "expected"), [(1, [0]), (30, [])])
def test_heterozygous_plate_is_artefact_unless_it_differs_everywhere(inflation, expected):
    assert find_plates([[0, 92, 0], [92, 0, 0], [92, 0, 0]], inflation=inflation) == expected
