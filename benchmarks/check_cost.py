"""Measure the share of a run's CPU time that the checks of signals, plates and samples take.

The simulated arrays lie on plates of 96 and include 24 mixtures, so that every check has work.
They are passed in memory: a run that also parses files gives the checks a smaller share.
The largest cohorts repeat their markers, which are slow to simulate. The intensities are
mapped from a file, and the calls that are returned take 14 bytes each.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import allelo
from allelo.analysis.batch_checks.gene_copies import GeneCopyTest
from allelo.analysis.batch_checks.plate_effects import PlateEffectTest
from allelo.core.allocator import retain_freed_memory
from allelo.pipeline import runner
from allelo.pipeline.stages.preparation import check_signals
from allelo.pipeline.stages.sample_checks import check_samples
from benchmarks.common import measure_cpu_seconds, print_header, print_row
from benchmarks.contamination import CHEMISTRIES, simulate_mixtures

PLATE_SIZE = 96
MAX_SIMULATED_GENOTYPES = 10**8
STAGE_LABELS: dict[object, str] = {check_signals: "signals", check_samples: "samples"}
METHOD_LABELS = {
    (GeneCopyTest, "from_method"): "signals",
    (PlateEffectTest, "from_method"): "plates",
    (PlateEffectTest, "find_affected_plates"): "plates",
}
LABELS = "signals", "plates", "samples"


@lru_cache(1)
def simulate_signal(n_samples: int, n_markers: int) -> np.ndarray:
    return simulate_mixtures(CHEMISTRIES["Illumina"], n_markers, n_samples, seed=0)[0]


def measure_run(n_samples: int, n_markers: int) -> tuple[float, dict[str | None, float]]:
    """Return the CPU seconds of a run on one thread, and those of each of the ``LABELS``."""
    distinct = simulate_signal(n_samples, min(n_markers, MAX_SIMULATED_GENOTYPES // n_samples))
    plates = (np.arange(n_samples) // PLATE_SIZE).tolist()
    seconds: dict[str | None, float] = defaultdict(float)

    def add_timer(function: Callable[..., Any], label: str | None) -> Callable[..., Any]:
        @wraps(function)
        def call_timed(*arguments: Any) -> Any:
            start = time.process_time()
            output = function(*arguments)
            seconds[label] += time.process_time() - start
            return output

        return call_timed

    stages = [
        stage._replace(function=add_timer(stage.function, STAGE_LABELS.get(stage.function)))
        for stage in runner.STAGES
    ]
    with ExitStack() as stack:
        stack.enter_context(patch.object(runner, "STAGES", stages))
        for (owner, name), label in METHOD_LABELS.items():
            stack.enter_context(patch.object(owner, name, add_timer(getattr(owner, name), label)))
        output = Path(stack.enter_context(tempfile.TemporaryDirectory()), "result")
        shape = n_markers, n_samples, 2
        signal = np.memmap(output.with_name("signal"), np.float32, "w+", shape=shape)
        distinct.take(np.arange(n_markers), axis=0, out=signal, mode="wrap")
        x, y = np.moveaxis(signal, 2, 0)
        total = measure_cpu_seconds(
            lambda: allelo.call_arrays(x, y, plates=plates, output=output, threads=1)
        )
    return total, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "shapes", nargs="*", default=["48x200000", "1258x20000"], help="samples x markers"
    )
    shapes = parser.parse_args().shapes
    retain_freed_memory()
    measure_run(2 * PLATE_SIZE, 500)  # loads the kernels
    print_header("samples", "markers", "run, CPU s", *LABELS, "all checks")
    for shape in shapes:
        n_samples, n_markers = map(int, shape.split("x"))
        total, seconds = measure_run(n_samples, n_markers)
        shares = [seconds[label] / total for label in LABELS]
        cells = (f"{share:.1%}" for share in [*shares, sum(shares)])
        print_row(f"{n_samples:,}", f"{n_markers:,}", f"{total:.1f}", *cells)


if __name__ == "__main__":
    main()
