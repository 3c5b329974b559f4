"""List the warnings on the real diploid sets and study designs, and test those of contamination.

A real mixture shows in the odd and in the even markers alike. Its source also tends to be a
neighbour on the plate, although the search knows nothing of the order of the samples.
"""

import json
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

import allelo
from allelo.analysis.sample_checks.contamination import estimate_contamination
from allelo.analysis.sample_checks.markers import list_eligible_markers
from allelo.core.choices import DEFAULT_MAX_MEMORY
from allelo.core.progress import Progress
from allelo.execution.executor import Executor
from benchmarks import real_sets
from benchmarks.common import SHARED_DIRECTORY, print_header, print_row

MIN_HALF_Z_SCORE, MAX_NEIGHBOUR_DISTANCE = 2, 30


def call_all(output: Path) -> Iterator[tuple[str, allelo.Result]]:
    """Call each real diploid set, and each case of a study design."""
    for name in real_sets.ERROR_METRICS:
        yield name, real_sets.call_set(name, output / name, threads=1)
    for path in sorted(SHARED_DIRECTORY.glob("cases/designs/*/case.json")):
        intensities, *options = json.loads(path.read_text())["arguments"]
        tables = {
            option.removeprefix("--"): path.parent / value
            for option, value in zip(options[::2], options[1::2], strict=True)
        }
        name = path.parent.name
        yield name, allelo.call(path.parent / intensities, output / name, threads=1, **tables)


def count_contamination_evidence(result: allelo.Result) -> list[int]:
    """Count the reported samples, and those with each kind of evidence."""
    rows = list_eligible_markers(result.store)
    with closing(Executor.from_limits(1, DEFAULT_MAX_MEMORY, Progress())) as executor:
        fit, *halves = (
            estimate_contamination(result.store, part, executor)
            for part in (rows, rows[::2], rows[1::2])
        )
    reported = fit.list_contaminated()
    is_shown = [half.fraction > MIN_HALF_Z_SCORE * half.standard_error for half in halves]
    is_in_halves, source = np.all(is_shown, axis=0)[reported], fit.source[reported]
    is_near = (source >= 0) & (np.abs(source - reported) <= MAX_NEIGHBOUR_DISTANCE)
    masks = is_in_halves, source >= 0, is_near, is_in_halves | is_near
    return [len(reported), *(int(mask.sum()) for mask in masks)]


def main() -> None:
    evidence = {}
    print_header("set", "warning", "samples", "markers")
    with tempfile.TemporaryDirectory() as directory:
        for name, result in call_all(Path(directory)):
            for item in result.summary.diagnostics:
                if item.severity != "info":
                    print_row(name, item.code, len(item.samples), len(item.markers))
                if item.code == "contamination":
                    evidence[name] = count_contamination_evidence(result)
    near = f"source within {MAX_NEIGHBOUR_DISTANCE} rows"
    print_header("set", "contaminated", "shown by both halves", "source named", near, "either test")
    for name, counts in evidence.items():
        print_row(name, *counts)


if __name__ == "__main__":
    main()
