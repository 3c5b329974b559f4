"""A model's clusters become points that reproduce them, and are refitted along with a batch."""

from dataclasses import replace

import numpy as np

from allelo.callers import default
from allelo.callers.default import LABELLING, adaptation
from allelo.callers.default.kernels import DEGREES_OF_FREEDOM
from allelo.genetics.chromosomes import Region
from allelo.genetics.signal_block import SignalBlock
from tests.support.synthetic import simulate_intensities


def test_synthetic_points_reproduce_the_clusters_and_keep_a_rare_one():
    fits = np.zeros(1, LABELLING)
    fits["count"], fits["centre"] = [4990, 9, 1], [[-6, -1], [0, -0.5], [6, -1]]
    fits["covariance"] = [0.04, 0.01, 0.02]
    (points,) = adaptation.synthesise_points(fits, 192)
    clusters = [points[:, np.abs(points[0] - centre) < 3] for centre in (-6, 0, 6)]
    assert [cluster.shape[1] for cluster in clusters] == [192, 3, 1]
    assert np.allclose([cluster.mean(axis=1) for cluster in clusters], fits["centre"][0], atol=1e-4)
    # Student t scatter is the mean outer product under the weights of its M step.
    scale, residuals = np.array([[0.04, 0.01], [0.01, 0.02]]), clusters[0].T - [-6, -1]
    distance = (residuals @ np.linalg.inv(scale) * residuals).sum(axis=1)
    weight = (DEGREES_OF_FREEDOM + 2) / (DEGREES_OF_FREEDOM + distance)
    assert np.allclose((residuals.T * weight) @ residuals / 192, scale, atol=0.003)


def test_labellings_are_searched_only_where_the_batch_contradicts_the_model(monkeypatch):
    data = simulate_intensities(200, 96)
    signal = np.stack([data.x, data.y], axis=2)[:, :, None]
    first, second = (
        SignalBlock(np.arange(200), signal[:, s], s, s * 0, np.full(48, 2, "i1"), Region.AUTOSOME)
        for s in np.arange(96).reshape(2, -1)
    )
    model = default.initialise_cohort_model([first], np.ones(96), np.median(data.x + data.y))
    clusters = default.fit_clusters(default.prepare_kernel_inputs(first, model))
    row = np.flatnonzero(clusters["count"][:, 0].min(axis=1) > 6)[0]
    inputs = default.prepare_kernel_inputs(second, replace(model, is_pretrained=True))
    searched = []
    monkeypatch.setattr(
        adaptation,
        "fit_clusters",
        lambda inputs: searched.append(len(inputs.points)) or default.fit_clusters(inputs),
    )
    fit = clusters[row, 0]  # loses its heterozygotes, and expects them far from their position
    fit["count"], fit["centre"][1] = [fit["count"][0], 0, fit["count"][2]], [0, 3]
    truth = data.truth[:, 48:]
    expected = fit["count"] + np.bincount(truth[row, truth[row] >= 0])
    refitted = adaptation.refit_clusters(inputs, clusters, 48)
    assert 0 < sum(searched) < 40
    assert np.allclose(refitted["count"][row, 0], expected, atol=1.5)
    calls = default.predict_genotypes(inputs, refitted).posteriors.argmax(axis=2)
    assert np.mean((calls == truth)[truth >= 0]) > 0.98
