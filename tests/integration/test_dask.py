"""A real Dask scheduler and two worker processes give the same files as threads."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from distributed import Client

import allelo
from allelo.core.errors import InputError
from allelo.execution.factory import start_executor
from allelo.formats.io.source import list_sources
from allelo.review_ui.session import ReviewSession
from allelo.store.cohort import Cohort
from tests.support.directories import list_differences, read_directory

EXPORTS = ["vcf", "plink", "matrix", "grid", "genepop"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DAEMON_SETTINGS = {  # by default the daemons monitor themselves up to 100 times a second
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__TICK__LIMIT": "1h",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "10s",
}


class Cluster(NamedTuple):
    client: Client
    address: str
    workers: list[subprocess.Popen]


@contextmanager
def start_daemon(directory, program, *options):
    """Run a Dask program in its own directory, where the tests' relative paths are invalid."""
    command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *LOOPBACK, *options]
    command += ["--scheduler-file", "scheduler.json"]
    with subprocess.Popen(command, cwd=directory, env=os.environ | DAEMON_SETTINGS) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    options = "--no-nanny", "--nthreads", "1", "--local-directory", "."
    with ExitStack() as stack:
        stack.enter_context(start_daemon(directory, "scheduler", "--port", "0"))
        workers = [
            stack.enter_context(start_daemon(directory, "worker", *options)) for _ in range(2)
        ]
        client = Client(scheduler_file=directory / "scheduler.json", set_as_default=False)
        stack.enter_context(client).wait_for_workers(2, timeout=120)
        yield Cluster(client, client.scheduler.address, workers)


@pytest.fixture
def call_on_both_executors(dask_cluster, tmp_path, monkeypatch):
    """Call with threads and on the cluster, in several blocks, and check that they agree."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("allelo.core.batching.MAX_MARKERS_PER_BLOCK", 100)

    def call_and_compare(inputs, name="out", **options):
        local = allelo.call(inputs, f"threads/{name}", **options)
        remote = allelo.call(inputs, f"dask/{name}", scheduler=dask_cluster.address, **options)
        assert list_differences(read_directory(local.folder), read_directory(remote.folder)) == []
        assert remote.store.metadata.block_size <= 100
        assert (remote.genotypes() >= 0).mean() > 0.5
        return remote

    return call_and_compare


def simulate_inputs(platform, n_samples, n_markers):
    return allelo.simulate_cohort(platform, "in", n_samples=n_samples, n_markers=n_markers)


def test_idats_with_corrupt_file_and_every_export_match_threads(
    call_on_both_executors, monkeypatch
):
    monkeypatch.setattr("allelo.execution.transpose.MAX_COLUMN_CHUNKS", 3)
    cohort = simulate_inputs("illumina-idat", 12, 200)
    damaged = min(cohort.intensities.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:100])
    options = {"markers": cohort.markers, "samples": cohort.samples, "reference": cohort.genome}
    result = call_on_both_executors(
        cohort.intensities, export=[*EXPORTS, "penncnv"], baf_lrr=True, **options
    )
    assert result.samples["failure"][0].startswith(f"{damaged}:")
    call_on_both_executors(cohort.intensities, "pretrained", model=result.folder, **options)


def test_cel_methods_and_repair_match_threads(call_on_both_executors, dask_cluster):
    cohort = simulate_inputs("affymetrix-cel", 12, 150)
    markers = [cohort.cdf, cohort.probes]
    call_on_both_executors(cohort.intensities, "auto", markers=markers, repair="impute")
    for method in "dm", "sniper-hd", "picr":
        call_on_both_executors(
            cohort.intensities, method, markers=markers, method=method, repair="none"
        )
    cels = sorted(cohort.intensities.iterdir())[:2]
    local = allelo.repair(cels, "local", markers=markers)
    remote = allelo.repair(cels, "remote", markers=markers, scheduler=dask_cluster.address)
    assert remote.arrays == local.arrays
    assert list_differences(read_directory(local.folder), read_directory(remote.folder)) == []


def test_raw_table_matches_threads(call_on_both_executors, monkeypatch):
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", 1 << 16)
    cohort = simulate_inputs("illumina", 20, 300)
    table = pl.read_csv(cohort.truth, separator="\t").fill_null(0)
    rng = np.random.default_rng(0)
    table = pl.concat([table.with_columns(pl.col("marker") + copy) for copy in "abcd"])
    raw = {
        f"{sample.name}.{channel} Raw": (copies * 2000 + 200) * rng.normal(1, 0.05, len(table))
        for sample in table.drop("marker")
        for channel, copies in zip("XY", [2 - sample.clip(0), sample.clip(0)], strict=True)
    }
    table.select(Name="marker", **raw).write_csv("raw.txt", separator="\t")
    assert call_on_both_executors("raw.txt", "raw").store.metadata.normalisation == "scales"


def test_apex_methods_match_threads(call_on_both_executors):
    cohort = simulate_inputs("apex", 44, 12)
    for method in "auto", "dynamic-lda", "simple-lda":
        call_on_both_executors(cohort.intensities, method, method=method, known=cohort.known)


def test_reviewed_plates_match_threads(call_on_both_executors, dask_cluster):
    cohort = simulate_inputs("plates", 40, 6)
    call_on_both_executors(cohort.intensities, "getgenos", method="getgenos")
    result = call_on_both_executors(cohort.intensities, known=cohort.truth, export="none")
    session = ReviewSession(result.folder, Cohort.from_result(result.folder))
    session.set_grades([session.get_queue_page("", "all", 0)["plots"][0]["queue_index"]], "fail")
    exported = [
        result.export("matrix", scheduler=scheduler)[0].read_text()
        for scheduler in (dask_cluster.address, None)
    ]
    assert exported[0] == exported[1]
    assert any(set(line.split()[1:]) == {"-1"} for line in exported[0].splitlines())


def test_input_error_propagates_from_worker(dask_cluster, tmp_path):
    with (
        start_executor(scheduler=dask_cluster.address) as workers,
        pytest.raises(InputError, match=r"absent: there is no such file\. Check the path\.$"),
    ):
        workers.run_stage("Reading", list_sources, [tmp_path / "absent"])


def test_no_task_outlives_executor(dask_cluster, tmp_path):
    scripts = ["timeout 5 sh -c 'until ls *.started; do sleep 0.01; done'; exit 1"]
    scripts += [f"touch {index}.started; sleep 0.5; touch {index}.finished" for index in range(3)]
    run_script = partial(subprocess.check_call, shell=True, cwd=tmp_path)
    with (
        pytest.raises(subprocess.CalledProcessError),
        start_executor(scheduler=dask_cluster.address) as workers,
    ):
        workers.run_stage("Sleeping", run_script, scripts)
    started, finished = (
        {path.stem for path in tmp_path.glob(end)} for end in ("*.started", "*.finished")
    )
    assert started == finished != set()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that each process reads its way")
def test_error_names_file_invisible_to_workers(dask_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = simulate_inputs("illumina-idat", 3, 100)
    with pytest.raises(ConnectionError, match=r"worker at .* cannot see /proc/self/cwd/in/idats"):
        allelo.call(
            "/proc/self/cwd" / cohort.intensities,
            "out",
            markers=cohort.markers,
            scheduler=dask_cluster.address,
        )


def test_error_names_address_without_scheduler(run_cli, cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("allelo.execution.dask_executor._CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistened_socket.getsockname()[1]}"
        process = run_cli(
            "call", cohort.intensities, "-o", tmp_path / "out", "--scheduler", address
        )
    assert f"No Dask scheduler answers at {address}" in process.output


def test_error_names_extra_when_dask_is_missing(run_cli, result, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    process = run_cli("export", result.folder, "--format", "vcf", "--scheduler", "127.0.0.1:1")
    assert "allelo[dask]" in process.output


def test_run_survives_worker_killed_during_write(
    call_on_both_executors, dask_cluster, tmp_path, monkeypatch
):
    """It also covers M-D and a Final Report. It is the last, since it leaves one worker."""
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", 1 << 16)

    def install_kill_hook():
        rename = Path.replace

        def kill_once(temporary_path, path):
            if path.parent.name == "call_GQ":
                try:
                    (tmp_path / "died").mkdir()
                except FileExistsError:
                    return rename(temporary_path, path)
                os.truncate(temporary_path, 10)
                os.kill(os.getpid(), signal.SIGKILL)
            return rename(temporary_path, path)

        Path.replace = kill_once

    cohort = simulate_inputs("illumina", 20, 200)
    dask_cluster.client.run(install_kill_hook)
    call_on_both_executors(cohort.intensities, method="m-d", markers=cohort.markers)
    assert {worker.poll() for worker in dask_cluster.workers} == {None, -signal.SIGKILL}
    assert not dask_cluster.client.list_datasets()
