"""Priors from neighbours resolve doubt and raise it, within limits that hold for any input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from allelo.callers.linkage.kernels import PRIOR_SCALE
from allelo.callers.linkage.marker_fits import PredictedCalls, fit_markers, update_calls
from allelo.genetics.genotypes import POSTERIOR_SCALE

N_SAMPLES, THRESHOLD = 120, 0.85
GENOTYPES = np.arange(N_SAMPLES) % 3


def spread_calls(genotypes, certainty=1.0):
    """Return probabilities of shape (samples, 3)."""
    return certainty * np.eye(3)[genotypes] + (1 - certainty) / 3


def encode_marker(posteriors, priors, points=None):
    """Return one marker's calls, given probabilities of shape (samples, 3)."""
    posteriors, priors = np.array([posteriors]), np.array([priors])
    posteriors = posteriors + (1 - posteriors.sum(axis=2, keepdims=True)) / 3
    return PredictedCalls(
        np.rint(POSTERIOR_SCALE * posteriors).astype(np.uint16),
        np.rint(PRIOR_SCALE * priors).astype(np.uint8),
        np.zeros((1, 2, priors.shape[1]), np.float32) if points is None else points[None],
        np.ones(priors.shape[:2], bool),
    )


def fit_marker(calls):
    return fit_markers(calls, np.arange(N_SAMPLES), np.ones(N_SAMPLES, np.float32))


def apply_priors(posteriors, priors, predicted=GENOTYPES):
    """Update calls, given as rows, at a marker whose neighbours predict ``predicted``."""
    fits = fit_marker(encode_marker(spread_calls(GENOTYPES), spread_calls(predicted, 0.98)))
    return update_calls(encode_marker(posteriors, priors), fits, keep_unchanged=True).posteriors


def test_fit_matches_least_squares_and_plain_bayes_factor():
    rng = np.random.default_rng(0)
    posteriors = spread_calls(GENOTYPES)
    priors = 0.6 * posteriors + 0.4 * rng.dirichlet([0.3] * 3, N_SAMPLES)
    priors[:30] = np.roll(priors[:30], 1, axis=1)
    (fit,) = fit_marker(encode_marker(posteriors, priors))
    deviations = priors - priors.mean(axis=0)
    slope = np.vdot(deviations, posteriors) / (np.vdot(deviations, priors) + 0.5)
    ratios = 3 * np.vecdot(priors, posteriors)
    assert_allclose(fit["slope"], slope, atol=0.005)
    assert_allclose(fit["log_bayes_factor"], np.log1p(slope * (ratios - 1)).sum(), atol=0.5)


def test_agreement_adds_call_and_disagreement_withholds_it():
    added, withheld = apply_priors([[0.7, 0.3, 0], [0.97, 0.03, 0]], [[1, 0, 0], [0, 1, 0]])
    assert added[0] > THRESHOLD > withheld.max()


def test_no_prior_replaces_call_or_lowers_outlier_probability():
    rng = np.random.default_rng(0)
    posteriors, priors = rng.dirichlet([0.2] * 4, 5000)[:, :3], rng.dirichlet([0.1] * 3, 5000)
    updated = apply_priors(posteriors, priors)
    is_called = (posteriors.max(axis=1) >= THRESHOLD) & (updated.max(axis=1) >= THRESHOLD)
    assert (updated.argmax(axis=1) == posteriors.argmax(axis=1))[is_called].all()
    assert updated[posteriors.max(axis=1) >= 0.999].max(axis=1).min() > 0.9
    assert (updated.sum(axis=1) <= posteriors.sum(axis=1) + 3e-4).all()


def test_priors_unrelated_to_calls_change_nothing():
    posteriors = [[0.7, 0.3, 0], [0.97, 0.03, 0]]
    updated = apply_priors(posteriors, [[1, 0, 0], [0, 1, 0]], predicted=np.sort(GENOTYPES) // 2)
    assert_allclose(updated, posteriors, atol=0.02)


def test_only_uncertain_diploid_calls_with_priors_are_updated():
    fits = fit_marker(encode_marker(spread_calls(GENOTYPES), spread_calls(GENOTYPES, 0.98)))
    calls = encode_marker([[1, 0, 0], *[[0.7, 0.3, 0]] * 3], [*[[1, 0, 0]] * 3, [0, 0, 0]])
    calls.is_diploid[0, 2] = False
    assert update_calls(calls, fits, keep_unchanged=False).cells.tolist() == [1]


def test_predicted_labelling_has_larger_bayes_factor_than_merged_one():
    split, merged = (
        fit_marker(encode_marker(spread_calls(calls), spread_calls(calls, 0.95)))[0]
        for calls in (GENOTYPES, GENOTYPES.clip(max=1))
    )
    assert split["log_bayes_factor"] > merged["log_bayes_factor"] + 30 > 60


@pytest.mark.parametrize("is_confirmed", [True, False])
def test_uncertainty_of_cluster_is_reduced_only_if_neighbours_confirm_it(is_confirmed):
    posteriors, is_uncertain = spread_calls(GENOTYPES), GENOTYPES == 0
    posteriors[is_uncertain] = 0.8, 0.2, 0
    is_contradicted = is_uncertain & (np.arange(N_SAMPLES) < 36) & (not is_confirmed)
    fits = fit_marker(encode_marker(posteriors, spread_calls(GENOTYPES + is_contradicted, 0.98)))
    uninformative = encode_marker([[0.8, 0.2, 0]], [[1 / 3] * 3])
    (updated,) = update_calls(uninformative, fits, keep_unchanged=True).posteriors
    assert_allclose(updated.sum(), 1, atol=1e-6)
    assert (updated[0] > THRESHOLD) == is_confirmed


@pytest.mark.parametrize("is_displaced", [True, False])
def test_discordant_calls_are_withheld_only_if_they_lie_apart(is_displaced):
    is_hidden = (GENOTYPES == 0) & (np.arange(N_SAMPLES) < 40)
    points = np.random.default_rng(0).normal(0, 0.08, (2, N_SAMPLES)).astype(np.float32)
    points[0] += 2 * GENOTYPES
    points[1] -= 0.6 * is_hidden * is_displaced
    points[:, -1] = np.nan
    calls = encode_marker(
        spread_calls(GENOTYPES), spread_calls(GENOTYPES + is_hidden, 0.95), points
    )
    updates = update_calls(calls, fit_marker(calls), keep_unchanged=True)
    assert_allclose(updates.posteriors.sum(axis=1), 1, atol=1e-6)
    is_withheld = updates.posteriors.max(axis=1) < THRESHOLD
    assert is_withheld[is_hidden].mean() == is_displaced
    assert is_withheld[~is_hidden].mean() < 0.1
    assert (updates.discordance[0] > 0.05) == is_displaced
