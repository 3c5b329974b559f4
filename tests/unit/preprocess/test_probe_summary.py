"""The weighting and combination of a marker's probes."""

import numpy as np
import pytest

from allelo.preprocess.probe_summary import (
    combine_probes,
    fit_probe_model,
    temper_posteriors,
)

N_SAMPLES = 300
ALL_SAMPLES = np.ones(N_SAMPLES, bool)
GENOTYPE = np.arange(N_SAMPLES) % 3 - 1


def simulate_log_signal(slopes, noises):
    """Return the log2 intensities of one marker whose probes have different mean contrasts."""
    rng = np.random.default_rng(0)
    contrast = np.outer(GENOTYPE, slopes) + rng.normal(
        np.linspace(-1, 1, len(slopes)), noises, (N_SAMPLES, len(slopes))
    )
    return np.stack([10 - contrast / 2, 10 + contrast / 2], axis=-1)[None].astype(np.float32)


def compute_combined_contrast(log_signal, probes):
    return np.diff(combine_probes(log_signal, probes).log_signal[0])[:, 0]


def test_fit_probe_model_downweights_non_responsive_and_noisy_probes():
    log_signal = simulate_log_signal([2, 2, 2, 0, 2], [0.2, 0.2, 0.2, 0.2, 1.5])
    probes = fit_probe_model(log_signal, ALL_SAMPLES)
    assert probes.weight.sum() == pytest.approx(1)
    assert probes.weight[0, 3:].max() < probes.weight[0, :3].min() / 10
    unweighted = np.diff(log_signal[0].mean(axis=1))[:, 0]
    weighted = compute_combined_contrast(log_signal, probes)
    assert (
        1 - np.corrcoef(weighted, GENOTYPE)[0, 1]
        < (1 - np.corrcoef(unweighted, GENOTYPE)[0, 1]) / 5
    )


@pytest.mark.parametrize("error", [np.nan, 5.0])
def test_combine_probes_tolerates_one_missing_or_outlying_cell(error):
    log_signal = simulate_log_signal([2] * 5, 0.15)
    probes = fit_probe_model(log_signal, ALL_SAMPLES)
    corrupted = log_signal.copy()
    corrupted[0, :, 0, 1] += error
    assert (
        np.abs(
            compute_combined_contrast(corrupted, probes)
            - compute_combined_contrast(log_signal, probes)
        ).max()
        < 0.25
    )


def test_combine_probes_returns_nan_without_informative_probes():
    log_signal = simulate_log_signal([2, 2, 0], 0.2)
    log_signal[0, 0, :2] = np.nan
    assert np.isnan(
        compute_combined_contrast(log_signal, fit_probe_model(log_signal, ALL_SAMPLES))
    ).nonzero()[0].tolist() == [0]


def test_combine_probes_ignores_padding_probes():
    log_signal = simulate_log_signal([2, 1, 2], 0.2)
    padded = np.concatenate([log_signal, np.full_like(log_signal, np.nan)], axis=2)
    expected = combine_probes(log_signal, fit_probe_model(log_signal, ALL_SAMPLES)).log_signal
    np.testing.assert_allclose(
        combine_probes(padded, fit_probe_model(padded, ALL_SAMPLES)).log_signal, expected, atol=1e-4
    )


def test_fit_probe_model_slopes_are_unbiased_by_missing_values():
    log_signal = simulate_log_signal([1, 2, 3], 0.1)
    incomplete = log_signal.copy()
    incomplete[0, : N_SAMPLES // 2, 2] = np.nan
    expected, probes = (
        fit_probe_model(log_signal, ALL_SAMPLES),
        fit_probe_model(incomplete, ALL_SAMPLES),
    )
    assert probes.slope[0] / probes.slope[0, 0] == pytest.approx(
        expected.slope[0] / expected.slope[0, 0], rel=0.05
    )


def test_fit_probe_model_keeps_weights_even_in_small_incomplete_cohort():
    log_signal = simulate_log_signal([2] * 10, 0.2)[:, :30].repeat(500, axis=0)
    log_signal[np.random.default_rng(1).random(log_signal.shape[:3]) < 0.1] = np.nan
    assert fit_probe_model(log_signal, ALL_SAMPLES[:30]).weight.max() < 0.2


@pytest.mark.parametrize("error", [np.nan, 8.0])
def test_missing_or_outlying_probe_reduces_evidence_and_log_odds(error):
    log_signal = simulate_log_signal([2] * 4, 0.2)
    probes = fit_probe_model(log_signal, ALL_SAMPLES)
    log_signal[0, 0, 0, 1] += error
    evidence = combine_probes(log_signal, probes).evidence
    assert evidence[0, 0] == pytest.approx(1 - (probes.weight * probes.slope)[0, 0], abs=0.01)
    posteriors = temper_posteriors(
        np.tile(np.float32([0.98, 0.01, 0]), (1, N_SAMPLES, 1)), evidence
    )[0]
    assert posteriors[0, 0] / posteriors[0, 1] == pytest.approx(98 ** evidence[0, 0], rel=1e-3)
    assert np.median(posteriors[:, 0]) == np.float32(0.98)
