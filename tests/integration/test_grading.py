"""Grades in a run, and validators trained on a lab's reviews."""

import gzip
from functools import partial

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.analysis.plot_features import read_training_examples
from allelo.curation.grades import read_plot_grades
from allelo.review_ui.session import ReviewSession
from allelo.store.observation_table import build_observation_table
from allelo.validator import training
from allelo.validator.genetic import GeneticConfig, evolve_weights
from allelo.validator.network import DEFAULT_VALIDATOR_PATH, read_validator
from allelo.validator.training import assign_folds

N_PLATES, N_MARKERS, N_WELLS = 6, 12, 40


def write_plates(path, seed):
    """Write plates on which half the plots have a weak AA cluster, which causes no miscall."""
    rng = np.random.default_rng(seed)
    plate, marker, well = np.indices((N_PLATES, N_MARKERS, N_WELLS)).reshape(3, -1)
    genotype = rng.binomial(2, 0.5, len(well))
    signal = np.array([[1000, 60], [600, 600], [60, 1000]])[genotype] * rng.normal(
        1, 0.03, (len(well), 2)
    )
    signal[(genotype == 0) & ((plate + marker) % 2 == 0)] *= 0.6
    pl.DataFrame(
        {
            "sample": [f"S{index}" for index in plate * N_WELLS + well],
            "marker": [f"m{index}" for index in marker],
            "plate": [f"P{index}" for index in plate],
            "well": [f"W{index}" for index in well],
            "x": signal[:, 0],
            "y": signal[:, 1],
        }
    ).write_csv(path)
    return path


def get_expected_grade(plot):
    """Return the grade of a laboratory that fails every plot with a weak AA cluster."""
    return "pass" if (int(plot["plate"][1:]) + int(plot["marker"][1:])) % 2 else "fail"


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    result = allelo.call(write_plates(directory / "wells.csv", 0), directory / "out", export="none")
    session = ReviewSession(result.folder, result.store)
    for queue_index, plot in enumerate(result.grades.to_dicts()):
        session.set_grades([queue_index], get_expected_grade(plot))
    return result.folder


def test_unclustered_markers_fail_with_reasons_and_vcf_filter(tmp_path):
    rng = np.random.default_rng(0)
    fraction = np.array([0.9, 0.5, 0.1])[rng.binomial(2, 0.4, (200, 150))]
    fraction[::50] = rng.uniform(0.1, 0.9, (4, 150))
    x, y = 1000 * np.stack([fraction, 1 - fraction]) * rng.normal(1, 0.05, (2, *fraction.shape))
    allelo.call_arrays(x, y, output=tmp_path / "out")
    result = allelo.open_result(tmp_path / "out")
    result.export("vcf")
    failed = result.markers.filter(grade="fail")
    assert failed["marker"].equals(result.markers["marker"][::50])
    assert not failed["reasons"].has_nulls()
    assert set(result.grades["marker"][:4]) == set(failed["marker"])
    with gzip.open(result.folder / "genotypes.vcf.gz", "rt") as file:
        filtered = [line.split("\t")[2] for line in file if "\tFailedPlot\t" in line]
    assert filtered == failed["marker"].to_list()


def test_lowest_graded_barley_markers_contain_most_errors(shared_directory, tmp_path):
    directory = shared_directory / "data/benchmarks/illumina-barley"
    result = allelo.call(directory / "intensities.txt.gz", tmp_path / "out", export="none")
    truth = pl.read_csv(directory / "key/truth.tsv.gz", separator="\t")
    rows = result.markers.select("marker").join(truth, on="marker", maintain_order="left")
    known, calls = rows.select(result.samples["sample"].to_list()).to_numpy(), result.genotypes()
    n_errors = ((calls != known) & (calls >= 0) & (known >= 0)).sum(axis=1)
    worst = result.markers["pass_probability"].arg_sort()[: len(calls) // 20]
    assert n_errors[worst].sum() >= 0.5 * n_errors.sum()


def test_trained_validator_reproduces_grades_and_preserves_calls(reviewed, run_cli, tmp_path):
    process = run_cli("train-validator", reviewed, "-o", tmp_path / "lab.json")
    heading, _, trained_line, default_line, getgenos_line, _ = process.output.splitlines()
    assert heading == "Learned from 72 reviewed plots."
    assert trained_line.startswith("yours, held out by marker")
    assert getgenos_line.startswith("GetGenos")
    assert float(trained_line.split()[-7]) > 0.9 > 0.3 > float(default_line.split()[-7])

    wells = write_plates(tmp_path / "new.csv", 1)
    run_cli("call", wells, "-o", tmp_path / "trained", "--validator", tmp_path / "lab.json")
    trained_result, default_result = (
        allelo.open_result(tmp_path / "trained"),
        allelo.call(wells, tmp_path / "plain"),
    )
    plots = read_plot_grades(trained_result.store).to_dicts()
    assert np.mean([plot["grade"] == get_expected_grade(plot) for plot in plots]) > 0.95
    assert (trained_result.genotypes() == default_result.genotypes()).all()


def test_train_validator_splits_single_assay_by_plate(reviewed, tmp_path, monkeypatch):
    monkeypatch.setattr(
        training, "evolve_weights", partial(evolve_weights, config=GeneticConfig(n_epochs=5))
    )
    trained = allelo.train_validator(
        reviewed, tmp_path / "m3.json", markers="m3", trainer="genetic", paper_scores=True
    )
    assert (trained.split, sum(trained.agreement["trained"])) == ("plate", N_PLATES)
    assert read_validator(trained.path).weights.shape == (1, 397)


def test_training_examples_label_edited_plot_as_failed(tmp_path):
    result = allelo.call(write_plates(tmp_path / "wells.csv", 0), tmp_path / "out", export="none")
    session = ReviewSession(result.folder, result.store)
    plots = session.get_queue_page("", "all", 0)["plots"][:2]
    for plot, is_reverted in zip(plots, [False, True], strict=True):
        wells = build_observation_table(result.store, np.array([plot["row"]])).with_row_index()
        index, call = wells.filter(plate=plot["plate"], role="sample")["index", "call"].row(0)
        session.set_calls(plot["queue_index"], [index], [None])
        if is_reverted:
            session.set_calls(plot["queue_index"], [index], [call])
    session.set_grades([0], "pass")
    examples = read_training_examples(result.folder)
    is_pass = {row[:2]: row[2] for row in examples["marker", "plate", "is_pass"].rows()}
    assert [is_pass[plot["marker"], plot["plate"]] for plot in plots] == [False, True]
    assert examples["call_rate"].to_list() == [1, 1]
    with pytest.raises(allelo.AlleloError, match="at least 2 of each"):
        allelo.train_validator(result.folder, tmp_path / "lab.json", split="marker")


def test_assign_folds_keeps_groups_intact_and_both_grades_in_training():
    groups = pl.Series(np.repeat(list("abcdefghijkl"), 3))
    is_pass = ~groups.is_in(["a", "f"]).to_numpy()
    folds = assign_folds(groups, is_pass)
    assert (folds.reshape(-1, 3) == folds[::3, None]).all()
    assert all(len(set(is_pass[folds != fold])) == 2 for fold in range(5))


def test_train_validator_rejects_invalid_arguments(reviewed, result, tmp_path):
    other_file, old_validator = tmp_path / "other.json", tmp_path / "old.json"
    other_file.write_text("{}")
    old_validator.write_bytes(DEFAULT_VALIDATOR_PATH.read_bytes())
    for results, output, options, cause in [
        (reviewed, other_file, {"force": True}, "is not a validator"),
        (reviewed, old_validator, {}, "--force"),
        (result.folder, tmp_path / "new.json", {}, "no plot has been reviewed"),
        (reviewed, tmp_path / "new.json", {"markers": "m99"}, "No plot of m99"),
    ]:
        with pytest.raises(allelo.AlleloError, match=cause):
            allelo.train_validator(results, output, **options)
    with pytest.raises(allelo.InputError, match=r"other\.json: this is not a validator"):
        allelo.call(reviewed.parent / "wells.csv", tmp_path / "out", validator=other_file)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.json", "other.json"]
