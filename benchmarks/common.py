"""The location of the real data, timers, and Markdown table output."""

import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SHARED_DIRECTORY = Path(
    os.environ.get("ALLELO_SHARED", Path(__file__).resolve().parents[2] / "shared")
)
BENCHMARK_SETS_DIRECTORY = SHARED_DIRECTORY / "data" / "benchmarks"
TIMED_MAIN = """
import pathlib, sys, time
from allelo.cli import main
main(sys.argv[2:], standalone_mode=False)
pathlib.Path(sys.argv[1]).write_text(str(time.thread_time()))
"""
"""Runs the command line, and saves the CPU seconds of the main thread."""


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float


def measure_command(*command: object) -> ResourceUsage:
    """Run ``command`` as a child process and return its resource usage. Requires Unix."""
    start = time.perf_counter()
    process = subprocess.Popen([str(argument) for argument in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"Failed: {command}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return ResourceUsage(
        usage.ru_utime + usage.ru_stime, time.perf_counter() - start, peak_bytes / 1e6
    )


def run_allelo(*arguments: object) -> ResourceUsage:
    """Run the ``allelo`` command line and return its resource usage."""
    return measure_command(sys.executable, "-m", "allelo", *arguments)


def run_on_two_threads(*arguments: object) -> tuple[ResourceUsage, float]:
    """Run the command line, and also return the serial share of its CPU time, imports included.

    That is the share of the main thread, which runs no task.
    """
    with tempfile.NamedTemporaryFile("r") as file:
        usage = measure_command(
            sys.executable, "-c", TIMED_MAIN, file.name, *arguments, "--threads", 2
        )
        return usage, float(file.read()) / usage.cpu_seconds


def measure_host_speedup() -> float:
    """Return the speed-up of two threads on work without a serial part, which a host may limit."""
    data = os.urandom(1 << 24)
    wall_seconds = []
    for n_threads in 1, 2:
        with ThreadPoolExecutor(n_threads) as pool:
            start = time.perf_counter()
            list(pool.map(zlib.compress, [data] * 4))
            wall_seconds.append(time.perf_counter() - start)
    return wall_seconds[0] / wall_seconds[1]


def measure_cpu_seconds(task: Callable[[], object]) -> float:
    """Run ``task`` in this process and return its CPU time, summed over all threads."""
    start = time.process_time()
    task()
    return time.process_time() - start


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*column_names: str) -> None:
    """Print a blank line and the header of a Markdown table."""
    print()
    print_row(*column_names)
    print("|---" * len(column_names) + "|", flush=True)
