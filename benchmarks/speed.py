"""The standard speed benchmark: the whole command against a loop of scikit-learn mixtures.

The input is 200 copies of the real ``affymetrix-trios`` summaries, each with 2% noise: 20,000
markers by 1,258 samples. The two are timed alternately, so that machine load affects both equally.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import allelo
from benchmarks.common import (
    BENCHMARK_SETS_DIRECTORY,
    measure_cpu_seconds,
    measure_host_speedup,
    print_header,
    print_row,
    run_allelo,
    run_on_two_threads,
)

TRIOS = BENCHMARK_SETS_DIRECTORY / "affymetrix-trios"
N_COPIES = 200


def write_input(path: Path, n_copies: int = N_COPIES) -> np.ndarray:
    """Write the summary file and return its first copy, of shape (markers, 2, samples)."""
    real = pl.read_csv(TRIOS / "intensities.txt.gz", separator="\t", infer_schema_length=None)
    values, rng = real.drop("probeset_id").to_numpy(), np.random.default_rng(0)
    with path.open("wb") as file:
        for copy in range(n_copies):
            noisy = np.rint(values * rng.normal(1, 0.02, values.shape)).astype(int)
            names = real["probeset_id"].str.replace("-([AB])$", f"_{copy}-$1")
            table = pl.DataFrame(noisy, real.columns[1:], orient="row").insert_column(0, names)
            table.write_csv(file, separator="\t", include_header=copy == 0)
            if copy == 0:
                first = noisy.reshape(-1, 2, noisy.shape[1])
    return first


def time_scikit_learn(signal: np.ndarray) -> float:
    with threadpool_limits(1):
        start = time.process_time()
        for a, b in np.log2(signal):
            GaussianMixture(3).fit_predict(np.column_stack([b - a, (a + b) / 2]))
        return time.process_time() - start


def time_function(summary: Path, output: Path) -> float:
    """Return the CPU seconds of ``allelo.call`` on one thread."""
    with threadpool_limits(1):
        seconds = measure_cpu_seconds(
            lambda: allelo.call(summary, output, export="matrix", threads=1)
        )
    shutil.rmtree(output)
    return seconds


def measure_round(signal: np.ndarray, summary: Path, output: Path) -> dict[str, float]:
    peer_seconds = N_COPIES * time_scikit_learn(signal)
    command = "call", summary, "-o", output, "--export", "matrix"
    one_thread = run_allelo(*command, "--threads", 1)
    shutil.rmtree(output)
    two_threads, serial_share = run_on_two_threads(*command)
    shutil.rmtree(output)
    with_plates = run_allelo(*command, "--threads", 1, "--samples", TRIOS / "samples.tsv")
    shutil.rmtree(output)
    function_seconds = time_function(summary, output)
    peer_seconds = (peer_seconds + N_COPIES * time_scikit_learn(signal)) / 2
    return {
        "CPU s on one thread": one_thread.cpu_seconds,
        "speed-up over scikit-learn": peer_seconds / one_thread.cpu_seconds,
        "the same on two threads": peer_seconds / two_threads.cpu_seconds,
        "the same with a sheet of 19 plates": peer_seconds / with_plates.cpu_seconds,
        "the same from Python": peer_seconds / function_seconds,
        "two threads against one": one_thread.wall_seconds / two_threads.wall_seconds,
        "the same for zlib alone": measure_host_speedup(),
        "serial share of the CPU time, %": 100 * serial_share,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    n_rounds, measurements = parser.parse_args().rounds, defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch_directory:
        summary, output = Path(scratch_directory, "summary.txt"), Path(scratch_directory, "out")
        signal = write_input(summary)
        time_function(summary, output)  # compiles, and warms every cache
        for _ in range(n_rounds):
            for name, value in measure_round(signal, summary, output).items():
                measurements[name].append(value)
    print_header("Measure", "Median", "Range")
    for name, values in measurements.items():
        low, median, high = min(values), statistics.median(values), max(values)
        print_row(name, f"{median:.3g}", f"{low:.3g} to {high:.3g}")


if __name__ == "__main__":
    main()
