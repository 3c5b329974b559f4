"""Results, review logs and validator files of format 1 open whole, and keep their meaning."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import allelo
from allelo.analysis.plot_features import PlotFeatureExtractor
from allelo.store.cohort import Cohort
from allelo.store.metadata import RunMetadata
from allelo.store.result_directory import read_store_attributes
from allelo.validator.network import read_validator

ARCHIVES = Path(__file__).parents[1] / "fixtures" / "format1"
NAMES = ["affymetrix-cel", "apex", "dynamic-lda", "illumina-idat", "plates", "sniper-hd"]


@pytest.fixture
def released(request, tmp_path, monkeypatch):
    """The released result of the given name, unpacked into the working directory."""
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(ARCHIVES / f"{request.param}.tar.xz", filter="data")
    return allelo.open_result("result")


def call_again(**options):
    arguments = json.loads(Path("call.json").read_text())
    return allelo.call(arguments.pop("intensities"), "again", **arguments, **options)


def read_table(path):
    return pl.read_csv(path, separator="\t", infer_schema=False)


def drop_withdrawn_status(table):
    """Remove the one difference from the release, which reported failed plots as ambiguous."""
    if "n_ambiguous" in table.columns:
        is_withdrawn = (pl.col("grade") == "fail") & (pl.col("is_reviewed") == "true")
        return table.with_columns(pl.when(~is_withdrawn).then("n_ambiguous"))
    status = pl.col("^(status|reasons)$").str.replace("failed in review", "ambiguous")
    return table.with_columns(status.str.split(", ").list.unique(maintain_order=True))


def read_vcf_records(path):
    """Return the records, without the flag ``PR``, which format 1 lacked."""
    lines = gzip.decompress(path.read_bytes()).replace(b";PR\t", b"\t").splitlines()
    return [line for line in lines if line[:2] != b"##"]


def restore_replicate_quality(record):
    """Add the GQ that the release dropped when a review withdrew the other well of a sample."""
    return record.replace(b"GT:GQ\t./.:.\t0/1:.\t", b"GT:GQ\t./.:.\t0/1:60\t")


@pytest.mark.parametrize("released", NAMES, indirect=True)
class TestResult:
    def test_genotypes_match_released_export(self, released):
        matrix = pl.read_csv("result/genotypes.tsv", separator="\t")
        assert matrix["marker"].to_list() == released.markers["marker"].to_list()
        assert matrix.columns[1:] == released.samples["sample"].to_list()
        assert np.array_equal(matrix.drop("marker").to_numpy(), released.genotypes())

    def test_every_stored_array_is_readable(self, released):
        names = [path.parent.name for path in Path("result/cohort.vcz").glob("*/.zarray")]
        assert len(names) > 40
        for name in names:
            assert released.store.read(name).shape == released.store.arrays.get_shape(name)

    def test_metadata_keeps_every_released_key(self, released):
        stored = read_store_attributes(released.folder)
        rewritten = RunMetadata.from_json(stored).to_json()
        assert {key: rewritten[key] for key in stored} == stored
        assert set(stored["notes"] + stored["checks"]) <= set(released.summary.notes)

    def test_refreshed_files_keep_released_columns_and_values(self, released):
        original = Path(shutil.copytree("result", "original"))
        for path in released.folder.glob("*.tsv"):
            path.write_text("stale")
        Path("result/genotypes.vcf.gz").write_text("stale")
        Path("result/OUT_OF_DATE.txt").touch()
        released.export()
        for path in original.glob("*.tsv"):
            expected = read_table(path)
            actual = read_table(released.folder / path.name)[expected.columns]
            assert_frame_equal(drop_withdrawn_status(actual), drop_withdrawn_status(expected))
        vcf = "genotypes.vcf.gz"
        expected_records = list(map(restore_replicate_quality, read_vcf_records(original / vcf)))
        assert read_vcf_records(released.folder / vcf) == expected_records

    def test_result_serves_as_model(self, released):
        again = call_again(model="result")
        overall = allelo.compare(again.folder, released.folder).overall
        assert again.summary.call_rate > 0.85
        assert overall["concordance"] > 0.97


@pytest.mark.parametrize(
    ("released", "n_grades"), [("illumina-idat", 59), ("plates", 5)], indirect=["released"]
)
def test_review_log_is_applied(released, n_grades):
    assert released.grades["is_reviewed"].sum() == n_grades
    assert f"Review set {n_grades} grades and 2 calls." in released.summary.notes


@pytest.mark.parametrize("released", ["illumina-idat"], indirect=True)
def test_validator_file_gives_released_probabilities(released):
    expected = pl.read_csv("validator_grades.tsv", separator="\t")
    extractor = PlotFeatureExtractor.from_cohort(Cohort.from_result(released.folder))
    _, features = extractor.extract_features(slice(0, len(expected)))
    probabilities = read_validator(Path("validator.json")).predict_pass_probability(features)
    np.testing.assert_allclose(probabilities, expected["pass_probability"], atol=1e-5)
    assert len(call_again(validator="validator.json").grades) == len(expected)
