"""A model file calls a later batch as its result does, and holds nothing of a sample."""

import json
import zipfile

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.methods.pretrained.model_file import HEADER_FILE, extract_model_file
from allelo.store.schema import ARRAY_SPECS
from tests.support.batch_tables import (
    N_MARKERS,
    call_batch,
    edit_calls,
    get_true_genotypes,
    grade_plot,
    simulate_batch,
)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """At m0 only S0 is not AA. The review fails m1, and changes every BB at m2 to AB."""
    is_rare, is_carrier = pl.col("marker") == "m0", pl.col("sample") == "S0"
    table = simulate_batch(range(40)).with_columns(
        x=pl.when(is_rare)
        .then(pl.when(is_carrier).then(531).otherwise(1000 + pl.col("x") / 20))
        .otherwise("x"),
        y=pl.when(is_rare).then(pl.when(is_carrier).then(487).otherwise(60)).otherwise("y"),
        sample="private-" + pl.col("sample"),
    )
    directory = tmp_path_factory.mktemp("training") / "private-directory"
    result = call_batch(directory, table, project="private-project")
    grade_plot(result, "m1", "fail")
    edit_calls(
        result, "m2", result.samples["sample"].filter(result.genotypes()[2] == 2).to_list(), "AB"
    )
    return result


@pytest.fixture(scope="module")
def model(training):
    return training.export("model")[0]


def test_file_has_no_name_and_no_array_by_sample(model):
    with zipfile.ZipFile(model) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert not any(b"private" in content for content in members.values())
    arrays = {name.split("/")[1] for name in members if name.endswith("/.zarray")}
    dimensions = {dimension for name in arrays for dimension in ARRAY_SPECS[name].dimensions}
    assert "cluster_centre" in arrays
    assert dimensions.isdisjoint({"samples", "observations", "scans", "pairs"})


def test_inspect_describes_the_file(model):
    description = allelo.inspect(model)
    keys = "format", "n_samples", "n_fitted", "n_failed_review"
    assert [description[key] for key in keys] == ["allelo model", 40, N_MARKERS, 1]


def test_centre_of_single_member_is_rounded(training, model, tmp_path):
    exact = training.store.read("cluster_centre")[0, 0]
    saved = extract_model_file(model, tmp_path).read("cluster_centre")[0, 0]
    assert np.allclose(saved[0], exact[0], atol=0.005)
    assert np.array_equal(saved[1], np.round(exact[1] * 4) / 4)
    assert not np.allclose(saved[1], exact[1], atol=0.005)


@pytest.mark.parametrize("n_samples", [1, 60])
def test_review_holds_in_later_batch(model, tmp_path, n_samples):
    samples = range(100, 100 + n_samples)
    result = call_batch(tmp_path / "out", simulate_batch(samples, seed=1), model=model)
    truth = get_true_genotypes(range(N_MARKERS), samples)
    assert np.array_equal(result.genotypes()[3:], truth[3:])
    assert (result.genotypes()[2] != 2).all()
    failed = result.markers[3:].vstack(result.markers[1]).filter(grade="fail")
    assert failed["marker"].to_list() == ["m1"]
    assert "model's review" in failed["reasons"].item()


@pytest.fixture(scope="module")
def second(model, tmp_path_factory):
    table = simulate_batch(range(100, 130), seed=1)
    return call_batch(tmp_path_factory.mktemp("second") / "out", table, model=model)


def test_merge_takes_the_clusters_that_rest_on_most_samples(training, second, tmp_path):
    merged = allelo.merge([training.folder, second.folder], tmp_path / "merged", export="none")
    assert merged.store.read("cluster_count")[5, 0].sum() == pytest.approx(70, abs=0.5)


def test_review_passes_through_a_chain_of_models(second, tmp_path):
    table = simulate_batch(range(200, 300), seed=2)
    third = call_batch(tmp_path / "third", table, model=second.export("model")[0])
    assert third.markers["grade"][1] == "fail"
    assert (third.genotypes()[2] != 2).all()


def test_plate_model_calls_one_well(tmp_path):
    table = simulate_batch(range(40), range(3), plate="private")
    model = call_batch(tmp_path / "first", table, export="model").folder / "clusters.allelo"
    result = call_batch(tmp_path / "new", simulate_batch([50], range(3), plate="Q"), model=model)
    assert np.array_equal(result.genotypes(), get_true_genotypes(range(3), [50]))
    assert result.markers["grade"].to_list() == ["pass"] * 3
    assert extract_model_file(model, tmp_path / "extracted").read("plate_id").tolist() == [""]


@pytest.mark.parametrize(("n_samples", "dead"), [(3, []), (9, [0, 1])])
def test_model_of_few_samples_is_refused(tmp_path, n_samples, dead):
    with pytest.raises(allelo.AlleloError, match="at least 8 samples"):
        call_batch(tmp_path / "out", simulate_batch(range(n_samples), dead=dead), export="model")


def test_truncated_or_newer_file_is_refused(model, tmp_path):
    (truncated := tmp_path / "truncated.allelo").write_bytes(model.read_bytes()[:-500])
    with zipfile.ZipFile(newer := tmp_path / "newer.allelo", "w") as archive:
        archive.writestr(HEADER_FILE, json.dumps({"format": 99}))
    for path, message in (truncated, "truncated or corrupt"), (newer, "Upgrade allelo"):
        with pytest.raises(allelo.InputError, match=message):
            call_batch(tmp_path / "out", simulate_batch([0]), model=path)


def test_clusters_move_in_proportion_to_the_batch(training, model, tmp_path):
    """In the new batches the heterozygotes of m5 have 1.5 times as much B as in the model."""
    shifts = []
    for n_samples in 8, 20, 200:
        samples = range(100, 100 + n_samples)
        table = simulate_batch(samples, seed=3)
        is_shifted = (pl.col("marker") == "m5") & pl.col("y").is_between(300, 700)
        table = table.with_columns(y=pl.col("y") * pl.when(is_shifted).then(1.5).otherwise(1))
        result = call_batch(tmp_path / str(n_samples), table, model=model)
        centres = [item.store.read("cluster_centre")[5, 0, 1, 0] for item in (result, training)]
        shifts.append(centres[0] - centres[1])
    assert np.array_equal(result.genotypes()[5:6], get_true_genotypes([5], samples))
    assert abs(shifts[0]) < 0.01
    assert 0.05 < shifts[1] < shifts[2] < np.log2(1.5)
