"""Kills, full disks and Ctrl-C lose nothing, and the same command then gives the same files.

Set ALLELO_KILLS to a number in the thousands to try a kill before every change on disk.
"""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import allelo
from allelo.curation.decision_log import DECISION_LOG_FILE
from allelo.review_ui.session import ReviewSession
from allelo.store.result_directory import WRITE_LOCK
from tests.support.directories import list_differences, read_directory

resource = pytest.importorskip("resource")

N_KILLS = int(os.environ.get("ALLELO_KILLS", 6))
MIN_CHANGES = 200
CHANGES_PER_STATE = max(MIN_CHANGES // N_KILLS, 1)
OUTPUT = Path("work/out")


def simulate_report():
    cohort = allelo.simulate_cohort("illumina", "in", n_samples=20, n_markers=120)
    return cohort.intensities, {"markers": cohort.markers, "known": cohort.truth}


def simulate_idats():
    cohort = allelo.simulate_cohort("illumina-idat", "in", n_samples=6, n_markers=120)
    return cohort.intensities, {"markers": cohort.markers}


def simulate_cels():
    cohort = allelo.simulate_cohort("affymetrix-cel", "in", n_samples=6, n_markers=120)
    return cohort.intensities, {"markers": cohort.cdf}


def simulate_plates():
    return allelo.simulate_cohort("plates", "in", n_samples=40, n_markers=4).intensities, {}


def simulate_apex():
    return allelo.simulate_cohort("apex", "in", n_samples=20, n_markers=8).intensities, {}


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OUTPUT.parent.mkdir()


def capture_states(operation, should_capture):
    """Run ``operation``, and return the files that a kill before each change would leave."""
    states, lock = [], threading.RLock()

    def wrap_change(change):
        def capture_and_change(*paths, **options):
            with lock:
                if should_capture([Path(path) for path in paths if isinstance(path, str | Path)]):
                    directories = [path for path in OUTPUT.parent.rglob("*") if path.is_dir()]
                    states.append((directories, read_directory(OUTPUT.parent)))
                return change(*paths, **options)

        return capture_and_change

    with pytest.MonkeyPatch.context() as patch:
        for name in "mkdir", "rename", "replace", "rmdir", "unlink":
            patch.setattr(os, name, wrap_change(getattr(os, name)))
        operation()
    return states


def restore_state(state):
    directories, files = state
    shutil.rmtree(OUTPUT.parent)
    for directory in OUTPUT.parent, *directories:
        directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (OUTPUT.parent / name).write_bytes(content)


@pytest.mark.parametrize(
    "simulate_inputs",
    [simulate_report, simulate_idats, simulate_cels, simulate_plates, simulate_apex],
)
def test_run_resumes_after_kill_at_any_point(simulate_inputs, monkeypatch):
    monkeypatch.setattr("allelo.core.batching.MAX_MARKERS_PER_BLOCK", 60)
    inputs, options = simulate_inputs()

    def run_call():
        allelo.call(inputs, OUTPUT, export=["plink", "grid"], threads=1, force=True, **options)

    counter = itertools.count(1)
    states = capture_states(run_call, lambda paths: next(counter) % CHANGES_PER_STATE == 0)
    expected = read_directory(OUTPUT)
    assert next(counter) > MIN_CHANGES
    for part in np.array_split(range(len(states)), min(N_KILLS, len(states))):
        state = states[part[len(part) // 2]]
        restore_state(state)
        assert not OUTPUT.exists() or list_differences(read_directory(OUTPUT), expected) == []
        run_call()
        assert list_differences(read_directory(OUTPUT), expected) == []
        assert list(OUTPUT.parent.iterdir()) == [OUTPUT]


def test_killed_replacement_keeps_complete_result_and_review():
    inputs, _ = simulate_plates()
    result = allelo.call(inputs, OUTPUT)
    session = ReviewSession(OUTPUT, result.store)
    session.set_grades([session.get_queue_page("", "all", 0)["plots"][0]["queue_index"]], "fail")
    (OUTPUT / "notes.txt").write_text("mine")
    old = read_directory(OUTPUT)

    def run_call():
        allelo.call(inputs, OUTPUT, threshold=0.99, force=True)

    moved = {"out", "previous", "notes.txt", "fingerprint"}
    states = capture_states(run_call, lambda paths: any(path.name in moved for path in paths))
    new = read_directory(OUTPUT)
    assert (new[str(DECISION_LOG_FILE)], new["notes.txt"]) == (old[str(DECISION_LOG_FILE)], b"mine")
    assert len(states) >= 5
    for state in states:
        restore_state(state)
        actual = read_directory(OUTPUT if OUTPUT.exists() else Path("work/out.partial/previous"))
        assert actual | {"notes.txt": b"mine"} in (old, new)
        run_call()
        assert list_differences(read_directory(OUTPUT), new) == []


def test_killed_export_never_mixes_old_and_new_files():
    inputs, options = simulate_report()
    result = allelo.call(inputs, OUTPUT, export="plink", **options)
    for path in OUTPUT.glob("genotypes.*"):
        path.write_text("old")
    for state in capture_states(lambda: result.export("plink"), lambda paths: True):
        restore_state(state)
        assert len({path.read_bytes() == b"old" for path in OUTPUT.glob("genotypes.*")}) == 1
        result.export("plink")
        assert not [*OUTPUT.glob("*.partial"), *OUTPUT.glob(WRITE_LOCK)]


@contextmanager
def limit_file_size(n_bytes):
    """Writes past this size fail, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("simulate_inputs", [simulate_report, simulate_idats, simulate_plates])
def test_run_resumes_after_full_disk(run_cli, simulate_inputs):
    inputs, options = simulate_inputs()
    flags = [item for name, path in options.items() for item in (f"--{name}", path)]
    command = "call", inputs, *flags, "-o", OUTPUT, "--force"
    assert run_cli(*command).exit_code == 0
    expected = read_directory(OUTPUT)
    for n_bytes in 0, 100, 1000, 10_000:
        with limit_file_size(n_bytes):
            process = run_cli(*command)
        assert process.exit_code == 1
        assert "File too large. Correct that and repeat the command." in process.output
        assert list_differences(read_directory(OUTPUT), expected) == []
    assert "Resuming" in run_cli(*command).output
    assert list_differences(read_directory(OUTPUT), expected) == []


@pytest.mark.parametrize("name", ["vcf", "plink", "matrix", "grid", "genepop", "penncnv"])
def test_full_disk_preserves_previous_export(run_cli, result, name):
    shutil.copytree(result.folder, OUTPUT)
    assert run_cli("export", OUTPUT, "--format", name).exit_code == 0
    before = read_directory(OUTPUT)
    with limit_file_size(5000):
        assert "File too large" in run_cli("export", OUTPUT, "--format", name).output
    assert list_differences(read_directory(OUTPUT), before) == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_run_resumes_after_signal(run_cli, signal_number):
    command = "call", simulate_report()[0], "--export", "matrix", "-o"
    program = [sys.executable, "-m", "allelo"]
    with subprocess.Popen(
        [*program, *command, OUTPUT], stderr=subprocess.PIPE, text=True
    ) as process:
        while not any(Path("work").glob("out.partial/scratch.*/ingest.done")):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        lock_error = run_cli(*command, OUTPUT).output
        process.send_signal(signal_number)
        process.send_signal(signal.SIGCONT)
        message = process.communicate()[1]
    assert "Another run" in lock_error
    assert process.returncode != 0
    assert "Traceback" not in message
    assert not OUTPUT.exists()
    assert "Resuming" in run_cli(*command, OUTPUT).output
    run_cli(*command, "whole")
    assert list_differences(read_directory(OUTPUT), read_directory(Path("whole"))) == []
