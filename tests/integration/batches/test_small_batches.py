"""A batch of 8 gets from its model file the linkage and batch factors that it cannot estimate."""

from typing import NamedTuple

import numpy as np
import pytest

import allelo
from allelo.pipeline.stages.linkage import MAX_DISCORDANCE
from allelo.simulate.signal_model import AFFYMETRIX_CHEMISTRY, draw_signal_model
from tests.support.linked_population import draw_linked_population

N_MARKERS, N_SAMPLES, ALL = 600, 64, slice(None)
TRAINING, BATCH = slice(8, None), slice(8)


class Study(NamedTuple):
    """Intensities of shape (markers, samples, 2), genotypes, and scores on one batch factor."""

    signal: np.ndarray
    truth: np.ndarray
    scores: np.ndarray

    def call_samples(self, columns, **options):
        return allelo.call_arrays(
            *np.moveaxis(self.signal[:, columns], 2, 0),
            samples=[f"S{index}" for index in range(N_SAMPLES)[columns]],
            chromosomes=["1"] * N_MARKERS,
            positions=list(range(1, 100_000 * N_MARKERS, 100_000)),
            **options,
        )

    def count_failures(self, calls):
        """Return the numbers of the batch's genotypes that are wrong, and wrong or not called."""
        differs = calls.genotypes != self.truth[:, BATCH]
        return np.count_nonzero(differs & (calls.genotypes >= 0)), np.count_nonzero(differs)


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(5)
    population, _ = draw_linked_population(rng, N_MARKERS, N_SAMPLES)
    model = draw_signal_model(rng, AFFYMETRIX_CHEMISTRY._replace(channel_noise=0.2), population)
    signal = model.measure_signal(rng, population.count_allele_copies(ALL, ALL), ALL, ALL)
    scores, loadings = rng.standard_normal(N_SAMPLES), rng.normal(0, 0.25, (N_MARKERS, 1, 2))
    signal = signal * np.exp2(loadings * scores[:, None])
    return Study(signal, population.compute_genotypes(ALL), scores)


@pytest.fixture(scope="module")
def directory(study, tmp_path_factory):
    """It holds the results ``training`` and ``batch``, each with its model file."""
    directory = tmp_path_factory.mktemp("small_batches")
    study.call_samples(TRAINING, output=directory / "training")
    (model,) = allelo.open_result(directory / "training").export("model")
    study.call_samples(BATCH, output=directory / "batch", model=model)
    allelo.open_result(directory / "batch").export("model")
    return directory


def test_scores_on_the_factor_of_the_model_are_recovered(study, directory):
    scores = allelo.open_result(directory / "batch").store.read("effect_factor")[:, 0]
    assert abs(np.corrcoef(scores, study.scores[BATCH])[0, 1]) > 0.98


def test_factors_and_linkage_each_improve_the_calls(study, directory, monkeypatch):
    model = directory / "batch/clusters.allelo"  # which has inherited both
    refined = study.call_samples(BATCH, model=model)
    unlinked = study.call_samples(BATCH, model=model, linkage=False)
    monkeypatch.setattr(
        "allelo.callers.default.known_factors.remove_factor_effects", lambda *_: None
    )
    plain = study.call_samples(BATCH, model=model, linkage=False)
    errors, misses = zip(*map(study.count_failures, (plain, unlinked, refined)), strict=True)
    assert errors[2] <= errors[1] < 0.6 * errors[0]
    assert misses[2] < 0.95 * misses[1]


def test_refined_markers_of_a_small_batch_keep_the_grades_of_the_model(directory):
    training, batch = (allelo.open_result(directory / name) for name in ("training", "batch"))
    is_changed = (batch.markers["n_linkage_changes"] > 0) & (
        batch.markers["linkage_discordance"] <= MAX_DISCORDANCE
    )
    expected, actual = (r.markers["pass_probability"].filter(is_changed) for r in (training, batch))
    assert len(actual) > 10
    assert actual.equals(expected)


def test_merge_sums_the_changes_by_linkage(directory):
    batches = [directory / "training", directory / "batch"]
    merged = allelo.merge(batches, directory / "merged", export="model")
    first, second = (allelo.open_result(path).markers["n_linkage_changes"] for path in batches)
    assert second.sum() > 0
    assert merged.markers["n_linkage_changes"].equals(first + second)
    assert allelo.inspect(merged.folder / "clusters.allelo")["n_linked"] > N_MARKERS // 2
