"""SNiPer-HD, compared with worked values and with mclust, and its edge cases."""

import numpy as np
import pytest

from allelo.callers.sniper_hd.mixture import (
    MAX_ITERATIONS,
    TOLERANCE,
    SniperMixture,
    compute_relative_allele_signals,
    fit_sniper_mixture,
    predict_sniper_posteriors,
    run_sniper_em,
)
from allelo.callers.sniper_hd.seeds import compute_seed_calls
from allelo.core.method_specs import METHOD_SPECS

pytestmark = pytest.mark.slow

POINTS = [(0.9, 0.8), (0.8, 0.9), (0.85, 0.85), (0.55, 0.45), (0.45, 0.55), (0.2, 0.1), (0.1, 0.2)]
LABELS = [0, 0, 0, 1, 1, 2, 2]

MCLUST = """
suppressMessages(library(mclust))
table <- as.matrix(read.table(commandArgs(TRUE)[1]))
control <- emControl(tol = 1e-12, itmax = 1000)
fit <- meEII(table[, -1], unmap(table[, 1]), control = control)
cat(format(with(fit$parameters, c(pro, mean, variance$sigmasq, t(fit$z))), digits = 12))
"""


def make_ras(points):
    return np.array(points, np.float32).reshape(len(points), -1).T[None]


def make_mask(n, indices=()):
    return np.isin(np.arange(n), indices)


def fit_points(points, seeds, haploids=()):
    n = len(points)
    return fit_sniper_mixture(
        make_ras(points), np.array([seeds], np.int8), ~make_mask(n), make_mask(n, haploids)
    )


def predict_points(points, parameters, haploids=()):
    return predict_sniper_posteriors(
        make_ras(points), parameters, make_mask(len(points), haploids)
    )[0]


def call_points(points, seeds, haploids=()):
    return (
        predict_points(points, fit_points(points, seeds, haploids), haploids)
        .argmax(axis=1)
        .tolist()
    )


def simulate_ras(n_markers, n_probes, n_samples, noise, centres=(0.8, 0.5, 0.2), frequency=0.4):
    rng = np.random.default_rng(0)
    genotype = rng.binomial(2, frequency, (n_markers, n_samples)).astype(np.int8)
    ras = np.take(centres, genotype)[:, None] + rng.normal(
        0, noise, (n_markers, n_probes, n_samples)
    )
    return ras.astype(np.float32), genotype


def assert_arrays_close(first, second, atol=0):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=atol)


def test_relative_allele_signals_are_nan_for_invalid_input():
    pairs = [[(3, 1), (0, 5)], [(0, 0), (np.nan, 1)], [(1, np.inf), (-2, 1)]]
    ras = compute_relative_allele_signals(np.array([pairs], np.float32))
    np.testing.assert_array_equal(ras, [[[0.75, np.nan, np.nan], [0, np.nan, np.nan]]])
    assert ras.dtype == np.float32


class TestWorkedExample:
    def test_em_step_matches_worked_values(self):
        step = run_sniper_em(make_ras(POINTS), np.array([LABELS]), make_mask(7), max_iterations=1)
        weight, centre, variance = step.mixture
        assert weight[0] == pytest.approx([3 / 7, 2 / 7, 2 / 7])
        assert centre.ravel() == pytest.approx([0.85, 0.85, 0.5, 0.5, 0.15, 0.15])
        assert variance == pytest.approx([0.00214286], abs=1e-8)
        assert step.log_likelihood == pytest.approx([15.60122], abs=1e-5)

    def test_posteriors_match_worked_values(self):
        new = [(0.675, 0.675), (0.70, 0.68), (0.95, 0.05)]
        between, near, outlier = predict_points(new, fit_points(POINTS, LABELS))
        assert between == pytest.approx([0.6, 0.4, 0], abs=1e-5)
        assert between.max() < METHOD_SPECS["sniper-hd"].default_threshold == 0.95
        assert 1 - near[0] == pytest.approx(0.00494, abs=1e-5)
        assert 1 - outlier[1] < 1e-6


class TestEm:
    @pytest.mark.parametrize(("n_probes", "noise"), [(2, 0.12), (6, 0.2)])
    def test_em_agrees_with_mclust(self, n_probes, noise, run_tool, tmp_path):
        ras, seeds = simulate_ras(1, n_probes, 300, noise)
        np.savetxt(tmp_path / "table", np.column_stack([seeds[0], ras[0].T]))
        (tmp_path / "em.R").write_text(MCLUST)
        expected = np.array(
            run_tool("Rscript", tmp_path / "em.R", tmp_path / "table").split(), float
        )
        parameters = run_sniper_em(
            ras, seeds, make_mask(300), tolerance=0, max_iterations=200
        ).mixture
        actual = [*parameters, predict_sniper_posteriors(ras, parameters, make_mask(300))]
        np.testing.assert_allclose(np.concatenate([a.ravel() for a in actual]), expected, atol=5e-5)

    def test_em_stops_at_first_change_below_tolerance(self):
        ras, seeds = simulate_ras(1, 6, 300, 0.15)
        seeds[:, :200] = np.roll(seeds[:, :200], 1)
        n = run_sniper_em(ras, seeds, make_mask(300)).n_iterations.item()
        steps = [run_sniper_em(ras, seeds, make_mask(300), max_iterations=k + 1) for k in range(n)]
        log_likelihoods = np.concatenate([step.log_likelihood for step in steps])
        assert 2 < n < MAX_ITERATIONS
        is_small = abs(np.diff(log_likelihoods)) < TOLERANCE * abs(log_likelihoods[:-1])
        assert is_small.tolist() == [False] * (n - 2) + [True]

    def test_em_includes_unseeded_samples_after_first_step(self):
        points, seeds = [*POINTS, (0.9, 0.9)], [*LABELS, -1]
        first = run_sniper_em(make_ras(points), np.array([seeds]), make_mask(8), max_iterations=1)
        assert_arrays_close(first.mixture, fit_points(POINTS, LABELS), 1e-6)
        assert fit_points(points, seeds).weight[0] == pytest.approx([4 / 8, 2 / 8, 2 / 8])

    def test_fit_ignores_non_training_samples(self):
        ras, seeds = make_ras([(0.6, 0.7), *POINTS]), np.array([[0, *LABELS]])
        assert_arrays_close(
            fit_sniper_mixture(ras, seeds, ~make_mask(8, [0]), make_mask(8)),
            fit_points(POINTS, LABELS),
        )

    def test_results_are_independent_of_block(self):
        ras, seeds = simulate_ras(8, 6, 150, 0.2)
        ras[1, 4:], ras[2], ras[3, 0, ::2], seeds[4] = np.nan, np.nan, np.nan, -1
        is_haploid = make_mask(150, range(0, 150, 7))
        parameters = fit_sniper_mixture(ras, seeds, ~make_mask(150), is_haploid)
        joint = predict_sniper_posteriors(ras, parameters, is_haploid)
        for m in range(8):
            single = fit_sniper_mixture(ras[[m]], seeds[[m]], ~make_mask(150), is_haploid)
            assert_arrays_close(single, [p[[m]] for p in parameters])
            assert_arrays_close(predict_sniper_posteriors(ras[[m]], single, is_haploid), joint[[m]])
        for subset in [0], [149], range(3, 80):
            assert_arrays_close(
                predict_sniper_posteriors(ras[..., subset], parameters, is_haploid[subset]),
                joint[:, subset],
            )


class TestSpecialCases:
    def test_equidistant_point_has_equal_posteriors(self):
        centre = np.array([[[0.75], [0.5], [0.25]]])
        parameters = SniperMixture(np.full((1, 3), 1 / 3), centre, np.array([1e-4]))
        assert predict_points([0.625], parameters).tolist() == [[0.5, 0.5, 0]]

    @pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)])
    def test_fit_sorts_classes_by_centre(self, order):
        assert_arrays_close(
            fit_points(POINTS, np.take(order, LABELS)), fit_points(POINTS, LABELS), 1e-6
        )

    @pytest.mark.parametrize("seed", range(3))
    @pytest.mark.parametrize(("centre", "genotype"), [(0.52, 0), (0.48, 2)])
    def test_fit_labels_single_class_as_nearer_homozygote(self, seed, centre, genotype):
        parameters = fit_points([centre - 0.01, centre + 0.01], [seed] * 2)
        assert parameters.weight[0].tolist() == np.eye(3)[genotype].tolist()
        assert parameters.centre[0, genotype] == pytest.approx([centre])
        assert np.isnan(parameters.centre).sum() == 2

    @pytest.mark.parametrize(("upper", "lower"), [(0, 1), (0, 2), (1, 2), (2, 0)])
    def test_fit_labels_two_classes_by_centroid(self, upper, lower):
        assert call_points([0.8, 0.81, 0.2], [upper, upper, lower]) == [0, 0, 1]
        assert call_points([0.8, 0.21, 0.2], [upper, lower, lower]) == [1, 2, 2]

    def test_fit_removes_class_without_members(self):
        ras, seeds = simulate_ras(1, 1, 200, 0.03, centres=(0.8, 0.5, 0.5), frequency=0.2)
        seeds = seeds.clip(0, 1)
        expected = fit_points(ras[0, 0], seeds[0])
        seeds[0, np.abs(ras[0, 0] - 0.5).argmin()] = 2
        assert fit_points(ras[0, 0], seeds[0]).weight[0, 2] == 0
        assert_arrays_close(fit_points(ras[0, 0], seeds[0]), expected, 1e-5)

    def test_fit_never_adds_classes(self):
        assert call_points(POINTS, [0, 0, 0, -1, -1, -1, -1]) == [0] * 7

    def test_fit_uses_fallback_centres_without_seeds(self):
        assert_arrays_close(fit_points(POINTS, [-1] * 7), fit_points(POINTS, LABELS))

    def test_fit_clips_variance_to_minimum(self):
        assert fit_points([0.75, 0.75, 0.5], [0, 0, 1]).variance == 1e-6


class TestMissingData:
    def test_fit_uses_only_observed_coordinates(self):
        parameters = fit_points([*POINTS, (np.nan, 0.85), (np.nan, np.nan)], [*LABELS, 0, 1])
        assert parameters.weight[0] == pytest.approx([4 / 8, 2 / 8, 2 / 8])
        assert parameters.variance == pytest.approx([0.03 / 15], rel=1e-5)
        half, none = predict_points([(np.inf, 0.675), (np.nan, np.nan)], parameters)
        assert half == pytest.approx([2 / 3, 1 / 3, 0], abs=1e-4)
        assert not none.any()

    def test_predict_ignores_untrained_probe(self):
        with_missing_probe, complete = (
            fit_points([(*p, np.nan) for p in POINTS], LABELS),
            fit_points(POINTS, LABELS),
        )
        assert np.isnan(with_missing_probe.centre[..., 2]).all()
        partly_trained, single = predict_points(
            [(0.7, 0.68, 0.1), (np.nan, np.nan, 0.1)], with_missing_probe
        )
        assert partly_trained.tolist() == predict_points([(0.7, 0.68)], complete)[0].tolist()
        assert not single.any()

    def test_fit_imputes_missing_centre_from_other_probes(self):
        parameters = fit_points([*POINTS[:5], (0.15, np.nan)], LABELS[:6])
        assert parameters.centre[0, 2] == pytest.approx([0.15, 0.15])

    @pytest.mark.parametrize(("points", "training"), [([np.nan] * 2, [0, 1]), ([0.8, 0.2], [])])
    def test_fit_without_data_gives_zero_weights_and_posteriors(self, points, training):
        parameters = fit_sniper_mixture(
            make_ras(points), np.zeros((1, 2)), make_mask(2, training), make_mask(2)
        )
        assert not parameters.weight.any()
        assert not predict_points([0.8, 0.5], parameters).any()

    def test_predict_rejects_mismatched_probe_count(self):
        with pytest.raises(ValueError, match="centre has the shape"):
            predict_points([0.8], fit_points(POINTS, LABELS))


class TestHaploids:
    def test_predict_excludes_heterozygous_class(self):
        haploid, diploid = predict_points(
            [(0.5, 0.5)] * 2, fit_points(POINTS, LABELS), haploids=[0]
        )
        assert haploid == pytest.approx([0.6, 0, 0.4], abs=1e-4)
        assert diploid[1] == 1

    @pytest.mark.parametrize("seeds", [[0, 0, 2], [2, 2, 0], [1, 1, 1], [0, 1, 2]])
    def test_fit_labels_two_haploid_classes_as_homozygotes(self, seeds):
        assert call_points([0.8, 0.81, 0.2], seeds, haploids=range(3)) == [0, 0, 2]

    def test_fit_labels_male_only_class_as_homozygous(self):
        assert call_points([0.8, 0.81, 0.79, 0.2], [0, 0, 0, 2], haploids=[2, 3]) == [0, 0, 0, 2]

    def test_fit_labels_diploid_class_by_centroid(self):
        assert call_points([0.8, 0.81, 0.79, 0.4], [0, 0, 0, 2], haploids=[0]) == [0, 0, 0, 1]


class TestSeedCalls:
    @pytest.mark.parametrize("centres", [(0.98, 0.55, 0.02), (0.72, 0.5, 0.28), (0.9, 0.7, 0.35)])
    @pytest.mark.parametrize("frequency", [0, 0.03, 0.5, 0.8])
    def test_seed_calls_recover_simulated_genotypes(self, centres, frequency):
        ras, genotype = simulate_ras(5, 1, 400, 0.025, centres, frequency)
        assert (compute_seed_calls(ras) == genotype).mean() > 0.998

    def test_seed_calls_skip_missing_probes(self):
        points = [(np.nan, 0.85), (1.2, 1.0), (0.5, np.inf), (np.nan, np.nan), (0, -0.1)]
        assert compute_seed_calls(make_ras(points)).tolist() == [[0, 0, 1, -1, 2]]
        assert compute_seed_calls(make_ras([np.nan] * 2)).tolist() == [[-1, -1]]
