"""A damaged store is reported or repaired, and never read as data."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray

import allelo
from allelo.pipeline.runner import STAGES
from allelo.pipeline.stages import writing
from allelo.pipeline.workspace import Workspace
from allelo.store.result_directory import EXPORT_RECORD_FILE, WRITE_LOCK
from tests.support.directories import list_differences, read_directory


def flip_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.mark.parametrize("damage", [Path.unlink, truncate_file, flip_byte])
@pytest.mark.parametrize("file", ["call_genotype/0.0.0", "variant_id/0"])
def test_damaged_chunk_is_named_and_exports_are_kept(run_cli, result, tmp_path, damage, file):
    directory = shutil.copytree(result.folder, tmp_path / "copy")
    damage(directory / "cohort.vcz" / file)
    before = read_directory(directory)
    process = run_cli("export", directory, "--format", "vcf")
    assert process.exit_code == 1
    assert f"{file}: this chunk is" in process.stderr
    assert process.stderr.count("\n") == 1
    assert list_differences(read_directory(directory), before) == []


@pytest.mark.parametrize("damage", [Path.unlink, truncate_file])
def test_damage_is_found_in_released_result_without_checksums(tmp_path, damage):
    archive = Path(__file__).parents[1] / "fixtures" / "format1" / "apex.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    damage(tmp_path / "result/cohort.vcz/call_genotype/0.0.0")
    with pytest.raises(allelo.InputError, match="this chunk is"):
        allelo.open_result(tmp_path / "result").genotypes()


def test_deleted_optional_array_is_not_taken_as_absent(result, tmp_path):
    directory = shutil.copytree(result.folder, tmp_path / "copy")
    shutil.rmtree(directory / "cohort.vcz/posterior")
    store = allelo.open_result(directory).store
    assert store.has_array("posterior")
    with pytest.raises(allelo.InputError, match="array is missing"):
        store.read("posterior")


def test_export_without_format_restores_deleted_table(result, tmp_path):
    directory = shutil.copytree(result.folder, tmp_path / "copy")
    (directory / "samples.tsv").unlink()
    (directory / EXPORT_RECORD_FILE).write_text("[1]")
    allelo.open_result(directory).export()
    assert (directory / "samples.tsv").read_text() == (result.folder / "samples.tsv").read_text()


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("file", "message"), [("call_GQ/1.0", "Resuming"), ("signal/1.0.0.0", "has a damaged store")]
)
def test_resumed_run_redoes_damaged_blocks(run_cli, tmp_path, monkeypatch, file, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("allelo.core.batching.MAX_MARKERS_PER_BLOCK", 48)
    report = allelo.simulate_cohort("illumina", "in", n_samples=20, n_markers=100).intensities
    allelo.call(report, "expected")
    with monkeypatch.context() as patch:
        patch.setattr(writing, "write_outputs", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            allelo.call(report, "out")
    flip_byte(*Path("out.partial").glob(f"building.*/cohort.vcz/{file}"))
    Path("out.partial", WRITE_LOCK).unlink(missing_ok=True)  # as filelock does on Windows
    assert message in run_cli("call", report, "-o", "out").output
    assert list_differences(read_directory(Path("out")), read_directory(Path("expected"))) == []


def test_every_file_is_flushed_before_stage_or_result_is_complete(cohort, tmp_path, monkeypatch):
    flushed, unflushed_by_stage = set(), {}

    def record_unflushed(workspace, step):
        if step in {stage.checkpoint for stage in STAGES}:
            unflushed_by_stage[step] = set(workspace.result.rglob("*")) - flushed

    monkeypatch.setattr("allelo.core.atomic_files._flush_path", flushed.add)
    monkeypatch.setattr(Workspace, "mark_done", record_unflushed)
    allelo.call(cohort.intensities, tmp_path / "out")
    assert unflushed_by_stage == {"ingest": set(), "regions": set(), "fit": set()}
    (building,) = {path for path in flushed if path.stem == "building"}
    assert {building / name for name in read_directory(tmp_path / "out")} <= flushed


@pytest.mark.parametrize("platform", ["illumina", "plates", "apex"])
def test_xarray_reads_every_array_unchanged(tmp_path, platform):
    inputs = allelo.simulate_cohort(platform, tmp_path / "in", n_samples=20, n_markers=8)
    store = allelo.call(inputs.intensities, tmp_path / "out").store
    dataset = xarray.open_zarr(store.arrays.path, consolidated=False, chunks=None)
    assert dataset["call_genotype"].dtype == np.int8
    for name, variable in dataset.variables.items():
        np.testing.assert_array_equal(variable.values, store.read(name), err_msg=name)


def test_no_call_has_missing_probabilities(result):
    lines = gzip.decompress((result.folder / "genotypes.vcf.gz").read_bytes()).decode().splitlines()
    calls = [cell.split(":") for line in lines if line[0] != "#" for cell in line.split("\t")[9:]]
    is_missing = np.array([("." in call[0], call[2] == ".") for call in calls])
    assert is_missing[:, 0].any()
    assert np.array_equal(*is_missing.T)
