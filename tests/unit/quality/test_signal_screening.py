"""Swapped channels, polyploidy and background are found, and diploid designs raise no alarm."""

import numpy as np
import pytest

from allelo.analysis.batch_checks.ploidy_screening import find_polyploidy
from allelo.quality.channel_swaps import find_swapped_samples
from allelo.quality.ploidy_evidence import LogChannels
from tests.support.dosage_signal import DESIGNS, draw_dosages, measure_dosages


def may_be_polyploid(signal):
    batch = np.zeros(signal.shape[:2], int)
    if LogChannels.draw_pilot(signal, batch).is_clearly_diploid():
        return False
    return LogChannels.draw_subset(signal, batch).may_be_polyploid()


def is_background_only(signal):
    return LogChannels.draw_pilot(signal, np.zeros(signal.shape[:2], int)).is_background_only()


@pytest.mark.parametrize("background", [0.03, 0.25])
@pytest.mark.parametrize("n_markers", [6, 24, 300])
@pytest.mark.parametrize("design", DESIGNS)
def test_diploid_designs_raise_no_warning(design, n_markers, background):
    rng = np.random.default_rng(1)
    signal = measure_dosages(rng, DESIGNS[design](rng, n_markers, 96), background=background)
    assert not find_swapped_samples(signal).any()
    assert not may_be_polyploid(signal)
    assert not is_background_only(signal)


@pytest.mark.parametrize("n_swapped", [1, 10, 38])
@pytest.mark.parametrize("design", ["population", "f2", "inbred lines", "f1 with parents"])
def test_find_swapped_samples_names_exactly_the_swapped(design, n_swapped):
    rng = np.random.default_rng(2)
    signal = measure_dosages(rng, DESIGNS[design](rng, 300, 96))
    is_swapped = np.arange(96) >= 96 - n_swapped
    signal[:, is_swapped] = signal[:, is_swapped, ::-1]
    assert find_swapped_samples(signal).tolist() == is_swapped.tolist()


@pytest.mark.parametrize("n_noise_markers", [1, 3])
def test_noise_markers_among_symmetric_plots_cause_no_swap(n_noise_markers):
    rng = np.random.default_rng(0)
    genotypes = rng.binomial(2, rng.uniform(0.3, 0.7, (60, 1)), (60, 288))
    centres = np.array([[1000, 50], [600, 600], [50, 1000]])
    signal = centres[genotypes] * rng.normal(1, 0.03, (60, 288, 2))
    signal[:n_noise_markers] = rng.uniform(0, 1000, (n_noise_markers, 288, 2))
    assert not find_swapped_samples(signal.astype(np.float32)).any()


def test_one_smeared_marker_among_identical_plots_causes_no_swap():
    rng = np.random.default_rng(1)
    genotypes = rng.binomial(2, 0.5, (21, 30))
    genotypes[:3] = np.arange(30) % 3
    centres = np.array([[1000, 40], [520, 300], [50, 600]])
    signal = centres[genotypes] * rng.normal(1, 0.02, (21, 30, 2))
    signal[0, 1::3, 0] += np.linspace(0, 900, 10)
    assert not find_swapped_samples(signal.astype(np.float32)).any()


def test_find_swapped_samples_separates_equal_halves():
    rng = np.random.default_rng(3)
    signal, is_swapped = measure_dosages(rng, draw_dosages(rng, 300, 96)), np.arange(96) >= 48
    signal[:, is_swapped] = signal[:, is_swapped, ::-1]
    assert find_swapped_samples(signal).tolist() in (is_swapped.tolist(), (~is_swapped).tolist())


@pytest.mark.parametrize("background", [0.03, 0.25])
@pytest.mark.parametrize("ploidy", [3, 4, 6])
def test_polyploids_are_recognised(ploidy, background):
    rng = np.random.default_rng(4)
    signal = measure_dosages(rng, draw_dosages(rng, 100, 96, ploidy), background=background)
    assert may_be_polyploid(signal)
    assert not is_background_only(signal)


def test_few_markers_with_only_extreme_dosages_give_a_warning():
    rng = np.random.default_rng(6)
    dosage = rng.binomial(2, 0.5, (8, 200)) / 6
    dosage[::2] = 1 - dosage[::2]
    signal = measure_dosages(rng, dosage, noise=0.05)
    finding = find_polyploidy(signal, np.zeros((8, 200), int), has_wells=False)
    assert not finding.is_general
    assert "8 markers tested are closer than a diploid's" in finding.message


@pytest.mark.parametrize("background", [0.03, 0.25])
@pytest.mark.parametrize("fault", ["paralogues", "mixtures", "noise", "channel gains"])
def test_faulty_diploids_are_not_polyploid(fault, background):
    rng = np.random.default_rng(5)
    dosage = draw_dosages(rng, 200, 96)
    if fault == "paralogues":
        dosage[:60] = (dosage[:60] + dosage[60:120]) / 2
    if fault == "mixtures":
        dosage[:, :30] += rng.uniform(0.1, 0.5, 30) * (dosage[:, 30:60] - dosage[:, :30])
    noise = 0.35 if fault == "noise" else 0.08
    signal = measure_dosages(rng, dosage, background=background, noise=noise)
    if fault == "channel gains":
        signal *= rng.lognormal(0, 0.25, (96, 2)).astype(np.float32)
    assert not may_be_polyploid(signal)
    assert not is_background_only(signal)
