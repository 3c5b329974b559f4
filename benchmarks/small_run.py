"""Time small tasks, in which start-up dominates, against an earlier revision of allelo.

Each task runs in a new process, alternately on the two revisions. The earlier one is taken from
the git history, and runs on the installed libraries.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.common import SHARED_DIRECTORY, measure_command, print_header, print_row

REPOSITORY = Path(__file__).parents[1]
PLATES = SHARED_DIRECTORY / "data/formats/plates"
CHIP = PLATES / "fluidigm_sturgeon_1381905043_scored.csv"
FIRST_RELEASE = "43c69aa"
CALL_ARRAYS = """
import numpy as np, allelo
rng = np.random.default_rng(0)
copies = rng.binomial(2, rng.uniform(0.1, 0.9, (100, 1)), (100, 96))
x, y = (np.stack([2 - copies, copies]) * 500 + 100) * rng.lognormal(0, 0.1, (2, 100, 96))
for _ in range({}):
    allelo.call_arrays(x, y)
"""


def list_tasks(output: Path) -> dict[str, tuple[object, ...]]:
    """Return the interpreter's arguments for each task. The first is also the first run."""
    call = "-m", "allelo", "call", "-o", output, "--force"
    return {
        "`call`, one plate of 384 wells": (*call, PLATES / "sds_7900.txt"),
        "`call`, one chip of 96 by 96 wells": (*call, CHIP),
        "`inspect`, that result": ("-m", "allelo", "inspect", output),
        "`call_arrays`, 100 by 96, with the imports": ("-c", CALL_ARRAYS.format(1)),
        "the same 20 times in one process": ("-c", CALL_ARRAYS.format(20)),
    }


def measure_task(source_directory: Path, cache_directory: Path, arguments: tuple) -> float:
    """Return the CPU seconds of one process, which keeps kernels and bytecode in the cache."""
    environment = {
        "PYTHONPATH": str(source_directory),
        "PYTHONDONTWRITEBYTECODE": "",
        "NUMBA_CACHE_DIR": str(cache_directory),
    }
    with mock.patch.dict(os.environ, environment):
        return measure_command(sys.executable, *arguments).cpu_seconds


def extract_revision(revision: str, directory: Path) -> Path:
    """Write the package as it was at ``revision`` into ``directory``, and return its ``src``."""
    archive = subprocess.check_output(["git", "archive", revision, "src"], cwd=REPOSITORY)
    subprocess.run(["tar", "--extract", "--directory", directory], input=archive, check=True)
    return directory / "src"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--revision", default=FIRST_RELEASE)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    seconds: dict[str, tuple[list[float], list[float]]] = {}
    with tempfile.TemporaryDirectory() as scratch_directory:
        sources = REPOSITORY / "src", extract_revision(options.revision, Path(scratch_directory))
        for round_index in range(1 + options.rounds):
            for side, source in enumerate(sources):
                directory = Path(scratch_directory, str(side))
                for index, (name, arguments) in enumerate(list_tasks(directory / "out").items()):
                    elapsed = measure_task(source, directory / "cache", arguments)
                    if round_index or not index:
                        label = (
                            name if round_index else "the first run on one plate, which compiles"
                        )
                        seconds.setdefault(label, ([], []))[side].append(elapsed)
    print_header("Task", "CPU s", f"At {options.revision}", "Ratio")
    for name, sides in seconds.items():
        current, earlier = map(statistics.median, sides)
        print_row(name, f"{current:.2f}", f"{earlier:.2f}", f"{current / earlier:.2f}")


if __name__ == "__main__":
    main()
