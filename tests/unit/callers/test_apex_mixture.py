"""EM over APEX probe sets, on readings simulated from its own model."""

import numpy as np
import pytest

from allelo.callers.apex.mixture import fit_probe_sets
from allelo.callers.apex.readings import compute_log_readings, estimate_log_background

N_MARKERS, N_SAMPLES = 3, 41
GENOTYPE = np.random.default_rng(0).integers(3, size=(N_MARKERS, N_SAMPLES))
SIGNAL_BY_GENOTYPE = np.array([[0.8, 0.01], [0.45, 0.45], [0.01, 0.8]])


@pytest.fixture
def readings():
    rng = np.random.default_rng(1)
    product = rng.lognormal(0, 0.3, (N_MARKERS, N_SAMPLES, 1, 1))
    noise = rng.lognormal(0, 0.2, (N_MARKERS, N_SAMPLES, 4, 2))
    signal = SIGNAL_BY_GENOTYPE[GENOTYPE][:, :, None] * product * noise
    return compute_log_readings(signal.astype(np.float32))


def fit_readings(readings, genotype=GENOTYPE, ploidy=2):
    initial = (0.1 + 0.7 * np.eye(3, dtype=np.float32))[genotype]
    ploidy = np.broadcast_to(ploidy, genotype.shape[1])
    background = estimate_log_background(readings[:, :0])
    return fit_probe_sets(readings, ploidy, background, initial * (ploidy > 0)[:, None])


def test_fit_probe_sets_recovers_genotypes_and_centres(readings):
    fit = fit_readings(readings)
    assert (fit.posteriors.argmax(axis=2) == GENOTYPE).all()
    expected = np.tile(compute_log_readings(SIGNAL_BY_GENOTYPE), 4)
    assert np.abs(fit.clusters["centre"] - expected).max() < 0.3
    np.testing.assert_allclose(fit.weights.sum(axis=2), 1, atol=1e-5)


def test_fit_probe_sets_is_independent_of_other_markers_and_excluded_samples(readings):
    expected = fit_readings(readings)
    samples = np.r_[0:10, :N_SAMPLES]
    ploidy = np.r_[[0] * 10, [2] * N_SAMPLES]
    fit = fit_readings(readings[1:2, samples], GENOTYPE[1:2, samples], ploidy)
    assert not fit.posteriors[0, :10].any()
    np.testing.assert_allclose(fit.posteriors[0, 10:], expected.posteriors[1], atol=1e-5)
    np.testing.assert_allclose(fit.clusters["noise"][0], expected.clusters["noise"][1], atol=1e-5)


def test_fit_probe_sets_gives_no_posterior_to_a_failed_pcr_or_a_missing_sample(readings):
    readings[:, 0], readings[:, 1] = compute_log_readings(np.zeros(2)), np.nan
    posteriors = fit_readings(readings).posteriors
    assert posteriors[:, 0].max() < 0.5
    assert not posteriors[:, 1].any()
