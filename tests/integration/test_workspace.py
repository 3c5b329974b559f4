"""Nothing is overwritten by accident, nothing unfinished looks finished, and runs resume."""

import os
import shutil

import numpy as np
import pytest

import allelo
from allelo.core.progress import Progress
from allelo.execution import memory
from allelo.pipeline import runner, workspace
from allelo.pipeline.stages import calling, preparation, writing
from allelo.store.result_directory import lock_result
from tests.support.directories import read_directory


@pytest.fixture
def intensities(tmp_path):
    return allelo.simulate_cohort(
        "illumina-table", tmp_path / "in", n_samples=30, n_markers=200
    ).intensities


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


def inject_interrupt(monkeypatch, module, name, *, after=0):
    """Make a function in ``module`` raise as Ctrl-C would, after ``after`` successful calls."""
    original, calls = getattr(module, name), []

    def call_or_interrupt(*arguments, **options):
        calls.append(None)
        if len(calls) > after:
            raise KeyboardInterrupt
        return original(*arguments, **options)

    monkeypatch.setattr(module, name, call_or_interrupt)


def test_result_is_kept_without_force(intensities, output):
    allelo.call(intensities, output)
    before = read_directory(output)
    with pytest.raises(allelo.AlleloError, match="Add --force"):
        allelo.call(intensities, output, threshold=0.99)
    assert read_directory(output) == before
    assert sorted(path.name for path in output.parent.iterdir()) == ["in", "out"]


@pytest.mark.parametrize("name", ["out", "out.partial"])
def test_force_preserves_unrelated_directory(intensities, output, name):
    directory = output.with_name(name)
    directory.mkdir()
    (directory / "thesis.txt").write_text("years of work")
    with pytest.raises(allelo.AlleloError, match=r"exists and (is|was) not"):
        allelo.call(intensities, output, force=True)
    assert read_directory(directory) == {"thesis.txt": b"years of work"}


def test_force_removes_stale_exports_and_keeps_user_files(intensities, output):
    allelo.call(intensities, output, export="plink")
    (output / "review").mkdir()
    (output / "review" / "log").write_text("decisions")
    inside = shutil.copy(intensities, output)
    allelo.call(inside, output, export="matrix", force=True)
    assert (output / "review" / "log").read_text() == "decisions"
    assert (output / intensities.name).read_bytes() == intensities.read_bytes()
    assert [path.name for path in output.glob("genotypes*")] == ["genotypes.tsv"]


def test_force_does_not_replace_its_own_input(intensities, output):
    allelo.call(intensities, output)
    with pytest.raises(allelo.InputError, match="would be replaced"):
        allelo.call(intensities, output, samples=output / "samples.tsv", force=True)


def test_bad_input_with_force_preserves_previous_result(intensities, output):
    allelo.call(intensities, output)
    before = read_directory(output)
    intensities.write_bytes(intensities.read_bytes()[:-100])
    with pytest.raises(allelo.InputError, match="cut short"):
        allelo.call(intensities, output, force=True)
    assert read_directory(output) == before
    assert not output.with_suffix(".partial").exists()


@pytest.mark.parametrize(
    ("module", "name", "after"),
    [
        (preparation, "fit_cohort_model", 0),
        (calling, "call_from_posteriors", 2),
        (writing, "write_outputs", 0),
    ],
)
def test_finished_stages_are_not_repeated(intensities, output, monkeypatch, module, name, after):
    monkeypatch.setattr("allelo.core.batching.MAX_MARKERS_PER_BLOCK", 40)
    with monkeypatch.context() as patch:
        inject_interrupt(patch, module, name, after=after)
        with pytest.raises(KeyboardInterrupt):
            allelo.call(intensities, output, threads=1)
    assert not output.exists()
    for interrupted_run in (
        output.with_suffix(".partial"),
        *output.with_suffix(".partial").glob("building.*"),
    ):
        with pytest.raises(allelo.InputError):
            allelo.open_result(interrupted_run)

    inject_interrupt(monkeypatch, preparation, "ingest_inputs")
    assert allelo.call(intensities, output).summary.call_rate > 0.9
    assert not output.with_suffix(".partial").exists()


@pytest.fixture
def interrupted_run(intensities, output, monkeypatch):
    with monkeypatch.context() as patch:
        inject_interrupt(patch, writing, "write_outputs")
        with pytest.raises(KeyboardInterrupt):
            allelo.call(intensities, output)


@pytest.mark.usefixtures("interrupted_run")
class TestResuming:
    def test_input_change_with_same_size_and_mtime_restarts_run(self, run_cli, intensities, output):
        status = intensities.stat()
        header, rows = intensities.read_bytes().split(b"\n", 1)
        intensities.write_bytes(header + b"\n" + rows.replace(rows[:2], b"ZZ", 1))
        os.utime(intensities, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert "Starting afresh" in run_cli("call", intensities, "-o", output).output
        assert allelo.open_result(output).markers["marker"].str.starts_with("ZZ").sum() == 1

    def test_changed_options_restart_run(self, intensities, output):
        result = allelo.call(intensities, output, threshold=0.9999)
        assert np.min(result.qualities()[result.genotypes() >= 0]) >= 40

    def test_transient_error_preserves_completed_stages(
        self, run_cli, intensities, output, monkeypatch
    ):
        with monkeypatch.context() as patch:
            patch.setattr(runner, "DEFAULT_VALIDATOR_PATH", output / "absent")
            assert run_cli("call", intensities, "-o", output).exit_code == 1
        assert "Resuming" in run_cli("call", intensities, "-o", output).output


def test_lock_excludes_second_writer(intensities, output):
    result = allelo.call(intensities, output)
    for holder in (
        workspace.open_workspace(output, "first", Progress(), force=True),
        lock_result(output),
    ):
        with pytest.raises(KeyboardInterrupt), holder:  # noqa: PT012
            with pytest.raises(allelo.AlleloError, match="Another run, review or export"):
                allelo.call(intensities, output, force=True)
            with pytest.raises(allelo.AlleloError, match="Another run, review or export"):
                result.export("matrix")
            raise KeyboardInterrupt
    assert result.export("matrix") == [output / "genotypes.tsv"]


def test_tasks_of_killed_run_cannot_write_into_resumed_run(intensities, output, monkeypatch):
    stores = []

    def interrupt_or_write_late(cohort, *_):
        stores.append(cohort.arrays)
        if len(stores) == 2:
            stores[0].write_rows("call_GQ", slice(None), 0)
        raise KeyboardInterrupt

    monkeypatch.setattr("allelo.pipeline.stages.writing.write_outputs", interrupt_or_write_late)
    for error in KeyboardInterrupt, FileNotFoundError:
        with pytest.raises(error):
            allelo.call(intensities, output)
    assert stores[1].read("call_GQ").any()


def test_run_over_memory_limit_is_rejected_and_resumes(intensities, output, monkeypatch):
    monkeypatch.setattr(memory, "_BYTES_PER_MARKER", 10**7)
    with pytest.raises(allelo.AlleloError, match=r"2GB is too low.*at least 2501MB"):
        allelo.call(intensities, output)
    assert not output.exists()
    inject_interrupt(monkeypatch, preparation, "ingest_inputs")  # it must not be read again
    assert allelo.call(intensities, output, max_memory="2501MB").summary.n_markers == 200
    with pytest.raises(allelo.AlleloError, match="too low"):
        allelo.open_result(output).export("plink")


def test_recreated_output_directory_does_not_displace_previous_result(intensities, output):
    allelo.call(intensities, output)
    before = read_directory(output)
    (partial := output.with_suffix(".partial")).mkdir()
    (partial / ".allelo-workspace").touch()
    output.rename(partial / "previous")
    output.mkdir()
    with pytest.raises(allelo.AlleloError, match="Add --force"):
        allelo.call(intensities, output)
    assert read_directory(output) == before


def test_unreadable_review_log_stops_run_before_ingestion(intensities, output, monkeypatch):
    allelo.call(intensities, output)
    (output / "review").mkdir()
    (output / "review" / "decisions.jsonl").write_text("not JSON\n")
    monkeypatch.setattr(preparation, "ingest_inputs", pytest.fail)
    with pytest.raises(allelo.InputError, match="not a review decision"):
        allelo.call(intensities, output, force=True)
