"""DM against worked values, and against a direct implementation of its definition."""

import itertools

import numpy as np
import pytest

from allelo.preprocess.dm import (
    DM_SEED_THRESHOLD,
    call_dm,
    compute_dm_log_likelihoods,
    compute_dm_scores,
    compute_signed_rank_p_values,
)

NULL, AA, BB, AB = range(4)
QUARTET = (1000, 200, 300, 180)
SIX_QUARTETS = [
    QUARTET,
    (1500, 260, 420, 240),
    (800, 210, 250, 190),
    (1200, 300, 900, 280),
    (2000, 350, 500, 300),
    (900, 150, 260, 170),
]


def make_marker(quartets):
    return np.array([quartets], np.float32)


def call_marker(quartets):
    genotype, p_value = call_dm(make_marker(quartets), None, None)
    return genotype.item(), p_value.item()


def score_marker(quartets):
    return compute_dm_scores(compute_dm_log_likelihoods(make_marker(quartets), None, None))[:, 0]


def compute_reference_log_likelihoods(mean, deviation, pixels):
    def fit_normal(cells):
        m, v, n = mean[cells], deviation[cells] ** 2, pixels[cells]
        squared_error = v + (m - np.average(m, weights=n)) ** 2
        variance = np.average(squared_error, weights=n)
        return -0.5 * np.sum(n * (squared_error / variance + np.log(2 * np.pi * variance)))

    null = fit_normal([0, 1, 2, 3])
    splits = ([0], [1, 2, 3]), ([2], [0, 1, 3]), ([0, 2], [1, 3])
    return [null] + [
        fit_normal(f) + fit_normal(b) if mean[f].min() > mean[b].max() else null for f, b in splits
    ]


def compute_reference_p_value(values):
    values = values[values != 0]
    ranks = np.abs(values).argsort(kind="stable").argsort() + 1
    sums = np.array([np.dot(s, ranks) for s in itertools.product([0, 1], repeat=len(ranks))])
    observed = ranks[values > 0].sum()
    return np.mean(sums > observed) + np.mean(sums == observed) / 2


def test_dm_log_likelihoods_match_worked_example():
    likelihoods = compute_dm_log_likelihoods(make_marker([QUARTET]), None, None).ravel()
    assert likelihoods == pytest.approx([-261.1568, -201.8882, -261.1568, -212.1364], abs=1e-4)
    assert score_marker([QUARTET])[AA, 0] == pytest.approx(10.2482, abs=1e-4)


@pytest.mark.parametrize(
    ("n_quartets", "p_value"), [(6, 0.0078125), (10, 0.00048828125), (40, 2.0**-41)]
)
def test_call_dm_gives_minimum_p_value_for_identical_quartets(n_quartets, p_value):
    assert call_marker([QUARTET] * n_quartets) == (0, p_value)
    assert call_marker([(300, 180, 1000, 200)] * n_quartets) == (2, p_value)
    assert call_marker([(900, 180, 1000, 200)] * n_quartets) == (1, p_value)


def test_call_dm_gives_no_call_for_constant_quartets():
    flat = [(500, 500, 500, 500)] * 6
    assert compute_signed_rank_p_values(score_marker(flat)).tolist() == [0.5] * 4
    assert call_marker(flat) == (-1, 0.5)


def test_signed_rank_p_value_matches_worked_example():
    assert compute_signed_rank_p_values(np.array([[1.0, -2.0, 3.0]])) == 0.3125


def test_call_dm_tolerates_one_discordant_quartet():
    expected = [10.2482, 7.3619, 23.5062, -41.0058, 16.1309, 10.0176]
    assert score_marker(SIX_QUARTETS)[AA] == pytest.approx(expected, abs=1e-4)
    assert compute_signed_rank_p_values(score_marker(SIX_QUARTETS))[[AA, AB]].tolist() == [
        0.1875,
        0.8125,
    ]
    genotype, p_value = call_marker(SIX_QUARTETS)
    assert genotype == 0
    assert 0.17 < p_value < DM_SEED_THRESHOLD


def test_dm_log_likelihoods_match_reference_implementation():
    rng = np.random.default_rng(0)
    shape = (30, 5, 4)
    cells = rng.integers(1, 9, shape) * 100.0, rng.integers(5, 99, shape) * 1.0
    cells += (rng.choice([9, 16, 25], shape),)
    expected = [
        [compute_reference_log_likelihoods(*quartet) for quartet in zip(*marker, strict=True)]
        for marker in zip(*cells, strict=True)
    ]
    np.testing.assert_allclose(
        compute_dm_log_likelihoods(*cells), np.moveaxis(expected, 2, 0), rtol=1e-6
    )


def test_signed_rank_p_values_match_enumeration_with_zeros_and_ties():
    values = np.random.default_rng(0).integers(-3, 4, (60, 7)).astype(float)
    assert compute_signed_rank_p_values(values).tolist() == [
        compute_reference_p_value(row) for row in values
    ]


@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
@pytest.mark.parametrize("cell", range(4))
def test_call_dm_ignores_quartet_with_non_finite_cell(cell, non_finite):
    incomplete = [200, 100, 9000, 100]
    incomplete[cell] = non_finite
    assert call_marker([incomplete, *SIX_QUARTETS]) == call_marker(SIX_QUARTETS)
    assert call_marker([incomplete]) == (-1, 0.5)


def test_call_dm_rejects_model_when_mismatch_equals_perfect_match():
    assert call_marker([(1000, 1000, 300, 180)] * 6)[0] == -1


def test_dm_log_likelihoods_use_defaults_for_missing_pixel_statistics():
    mean = make_marker(SIX_QUARTETS)
    deviation, pixels = mean / 10, np.full(mean.shape, 9, np.int16)
    deviation[0, 0], pixels[0, 1] = np.nan, 0
    np.testing.assert_allclose(
        compute_dm_log_likelihoods(mean, deviation, pixels),
        compute_dm_log_likelihoods(mean, None, None),
        rtol=1e-6,
    )


def test_call_dm_calls_saturated_cells_with_zero_variance():
    mean = make_marker([(65535, 200, 200, 200)] * 6)
    assert call_dm(mean, np.zeros_like(mean), None) == (0, 0.0078125)


@pytest.mark.parametrize("shape", [(0, 6, 4), (3, 0, 4)])
def test_call_dm_accepts_empty_input(shape):
    genotype, p_value = call_dm(np.empty(shape), None, None)
    assert genotype.tolist() == [-1] * shape[0]
    assert (genotype.dtype, p_value.dtype) == (np.int8, np.float32)


def test_call_dm_rejects_probe_pairs():
    with pytest.raises(ValueError, match="quartets, 4"):
        call_dm(np.ones((2, 6, 2)), None, None)
