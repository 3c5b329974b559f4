"""Refinement by linkage corrects calls, does no harm, and is reproducible and resumable."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import allelo
from allelo.callers.linkage import haplotype_model
from allelo.execution.executor import Executor
from allelo.methods.linkage import segments
from allelo.pipeline.stages import calling, linkage, writing
from allelo.simulate.signal_model import AFFYMETRIX_CHEMISTRY, draw_signal_model
from tests.support.directories import list_differences, read_directory
from tests.support.linked_population import draw_linked_population

N_MARKERS, N_SAMPLES, ALL = 400, 80, slice(None)
NOISY_CHEMISTRY = AFFYMETRIX_CHEMISTRY._replace(channel_noise=0.13)


class LinkedCohort(NamedTuple):
    """The arguments of ``call_arrays``, the true genotypes, and the rows of planted faults."""

    arguments: dict
    truth: np.ndarray
    compressed: np.ndarray
    misplaced: np.ndarray
    blank_cells: tuple


@pytest.fixture(scope="module", autouse=True)
def use_small_limits():
    """Make a small cohort span several segments, and exceed the training samples."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "_MAX_SEGMENT_SIZE", 150)
        patch.setattr(haplotype_model, "MAX_TRAINING_SIZE", 64)
        yield


@pytest.fixture(scope="module")
def linked():
    rng = np.random.default_rng(3)
    population, positions = draw_linked_population(rng, N_MARKERS, N_SAMPLES)
    common = np.flatnonzero(np.abs(population.haplotypes.mean(axis=(0, 2)) - 0.5) < 0.2)
    compressed, misplaced = common[::16], common[5::16]
    model = draw_signal_model(rng, NOISY_CHEMISTRY, population)
    model.paralogue[compressed, 0] = 4, 0
    signal = model.measure_signal(rng, population.count_allele_copies(ALL, ALL), ALL, ALL)
    blank_cells = common[2::4], np.arange(len(common[2::4]))
    signal[blank_cells] = 1
    positions[misplaced] = np.roll(positions[misplaced], len(misplaced) // 2)
    arguments = {"x": signal[..., 0], "y": signal[..., 1], "chromosomes": ["1"] * N_MARKERS}
    arguments["positions"] = positions.tolist()
    return LinkedCohort(
        arguments, population.compute_genotypes(ALL), compressed, misplaced, blank_cells
    )


@pytest.fixture(scope="module")
def plain(linked):
    return allelo.call_arrays(**linked.arguments, linkage=False)


@pytest.fixture(scope="module")
def refined_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("linkage") / "out"


@pytest.fixture(scope="module")
def refined(linked, refined_directory):
    return allelo.call_arrays(**linked.arguments, output=refined_directory, threads=2)


def count_outcomes(calls, truth, rows=ALL):
    """Return the numbers of correct and of wrong calls."""
    genotypes, truth = calls.genotypes[rows], truth[rows]
    is_compared = (genotypes >= 0) & (truth >= 0)
    return (genotypes == truth)[is_compared].sum(), (genotypes != truth)[is_compared].sum()


def list_codes(calls):
    return [diagnostic.code for diagnostic in calls.summary.diagnostics]


def test_linkage_makes_more_correct_calls_and_fewer_errors(linked, plain, refined):
    before, after = (count_outcomes(calls, linked.truth) for calls in (plain, refined))
    assert after[0] > before[0]
    assert after[1] < 0.7 * before[1]


def test_compressed_clusters_are_relabelled(linked, plain, refined):
    before, after = (count_outcomes(c, linked.truth, linked.compressed) for c in (plain, refined))
    assert after[0] > before[0]
    assert after[1] < 0.6 * before[1]
    (diagnostic,) = (d for d in refined.summary.diagnostics if d.code == "linkage_refinement")
    assert set(diagnostic.markers) & set(refined.markers["marker"][linked.compressed])


def test_changes_are_counted(plain, refined):
    n_changed = (plain.genotypes != refined.genotypes).sum(axis=1)
    assert_array_equal(refined.markers["n_linkage_changes"], n_changed)
    (diagnostic,) = (d for d in refined.summary.diagnostics if d.code == "linkage_refinement")
    assert f"changed {n_changed.sum():,} calls" in diagnostic.message
    is_replaced = (plain.genotypes != refined.genotypes) & (plain.genotypes >= 0)
    is_replaced &= refined.genotypes >= 0
    assert set(refined.markers["marker"].filter(is_replaced.any(axis=1))) <= set(diagnostic.markers)
    assert "linkage_refinement" not in list_codes(plain)


def test_rare_alleles_and_points_without_signal_are_unchanged(linked, plain, refined):
    frequency = np.ma.masked_less(linked.truth, 0).mean(axis=1) / 2
    is_rare = np.minimum(frequency, 1 - frequency) < 0.01
    assert is_rare.sum() > 20
    assert_array_equal(refined.genotypes[is_rare], plain.genotypes[is_rare])
    assert (refined.genotypes[linked.blank_cells] == -1).all()


def test_misplaced_markers_have_low_scores_and_keep_their_calls(linked, plain, refined):
    scores = refined.markers["linkage_score"]
    assert scores[linked.misplaced].median() < 0.5 < 0.8 < scores.median()
    assert np.mean((plain.genotypes != refined.genotypes)[linked.misplaced]) < 0.005


def test_sample_checks_use_calls_before_refinement(plain, refined):
    columns = ["contamination", "gq_p10", "lrr_sd"]
    assert refined.samples[columns].equals(plain.samples[columns])


def test_shuffled_positions_give_unrefined_calls(linked):
    arguments = {name: values[:120] for name, values in linked.arguments.items()}
    arguments["positions"] = np.random.default_rng(0).permutation(arguments["positions"]).tolist()
    calls = allelo.call_arrays(**arguments)
    assert "linkage_refinement" not in list_codes(calls)


def test_result_is_independent_of_blocks_and_of_pickling(linked, refined, monkeypatch):
    def map_pickled(self, task, items):
        return (pickle.loads(pickle.dumps(task))(item) for item in items)

    monkeypatch.setattr("allelo.core.batching.MAX_MARKERS_PER_BLOCK", 64)
    monkeypatch.setattr(Executor, "map", map_pickled)
    calls = allelo.call_arrays(**linked.arguments, threads=1)
    assert_array_equal(calls.posteriors, refined.posteriors)
    assert calls.markers.equals(refined.markers)


def test_interrupted_run_is_refined_exactly_once(linked, refined, refined_directory, tmp_path):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    for module, name in (linkage, "regrade_plots"), (writing, "write_outputs"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(module, name, raise_interrupt)
            with pytest.raises(KeyboardInterrupt):
                allelo.call_arrays(**linked.arguments, output=tmp_path / "out")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calling, "load_method", pytest.fail)
        allelo.call_arrays(**linked.arguments, output=tmp_path / "out")
    assert (
        list_differences(read_directory(tmp_path / "out"), read_directory(refined_directory)) == []
    )
