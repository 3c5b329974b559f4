"""Time every function, method and export on a small and a large simulated study.

Each task runs in this process on one thread, after a warm-up on the small study. A command costs
the same as its function, plus the start-up that ``small_run`` measures.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_limits

import allelo
from allelo.core.export_specs import EXPORT_SPECS
from benchmarks.common import measure_cpu_seconds, print_header, print_row

type Tasks = Iterator[tuple[str, Callable[[], object]]]

SMALL_SHAPE = 200, 48
FAMILY_EXPORTS = "polymapr", "mappoly"


class Study(NamedTuple):
    """A simulation, and the tasks that are timed on it, in order."""

    platform: str
    large_shape: tuple[int, int]
    list_tasks: Callable[[allelo.SimulatedCohort, Path], Tasks]
    ploidy: int = 2
    design: str = "population"


def call_cohort(cohort: allelo.SimulatedCohort, output: Path, **options: object) -> allelo.Result:
    markers = [path for path in (cohort.markers, cohort.cdf, cohort.probes) if path]
    options = {"markers": markers, "samples": cohort.samples, "export": "none"} | options
    return allelo.call(cohort.intensities, output, threads=1, force=True, **options)


def list_methods(methods: tuple[str, ...], cohort: allelo.SimulatedCohort, output: Path) -> Tasks:
    for method in methods:
        call = partial(call_cohort, cohort, output, method=method, known=cohort.known)
        yield f"`call --method {method}`", call


def list_cel_tasks(cohort: allelo.SimulatedCohort, output: Path) -> Tasks:
    yield from list_methods(("auto", "dm", "sniper-hd", "picr"), cohort, output)
    repair = partial(allelo.repair, markers=[cohort.cdf, cohort.probes], threads=1)
    yield "`repair`", partial(repair, cohort.intensities, output.with_name("repaired"))


def list_family_tasks(cohort: allelo.SimulatedCohort, output: Path) -> Tasks:
    yield "`call --ploidy 4`", partial(call_cohort, cohort, output, ploidy=4)
    for name in FAMILY_EXPORTS:
        yield (
            f"`export --format {name}`",
            partial(allelo.open_result(output).export, name, threads=1),
        )


def list_result_tasks(cohort: allelo.SimulatedCohort, output: Path) -> Tasks:
    """Yield the tasks that follow a call: those on its result, and a second batch."""
    yield "`inspect`, the input", partial(allelo.inspect, cohort.intensities)
    yield "`call`", partial(call_cohort, cohort, output)
    yield "`inspect`, the result", partial(allelo.inspect, output)
    for name in EXPORT_SPECS:
        if name not in FAMILY_EXPORTS:
            export = partial(allelo.open_result(output).export, name, threads=1)
            yield f"`export --format {name}`", export
    for name in "genotypes.vcf.gz", "genotypes.bed", "genotypes.tsv", "FinalReport.txt":
        yield f"`compare`, with {name}", partial(allelo.compare, output, output / name)
    yield "`Result.markers`", lambda: allelo.open_result(output).markers
    for name in "genotypes", "posteriors", "genotype_frame", "call_frame":
        yield f"`Result.{name}`", getattr(allelo.open_result(output), name)
    result = allelo.open_result(output)
    yield "`plot`, one marker", partial(result.plot, result.store.markers["marker"][0])
    x, y = result.store.read("signal")[:, :, 0].transpose(2, 0, 1)
    yield "`call_arrays`", partial(allelo.call_arrays, x, y, threads=1)
    second, model = output.with_name("second"), output / "clusters.allelo"
    yield "`call --model`", partial(call_cohort, cohort, second, model=model)
    merge = partial(allelo.merge, repeats="last", export="none", threads=1)
    yield "`merge`", partial(merge, [output, second], output.with_name("merged"))


STUDIES = (
    Study("illumina", (20_000, 300), list_result_tasks),
    Study("illumina-idat", (50_000, 96), partial(list_methods, ("auto",))),
    Study("illumina-table", (1_000, 1_000), partial(list_methods, ("auto", "m-d"))),
    Study("affymetrix", (5_000, 200), list_family_tasks, ploidy=4, design="f1"),
    Study("affymetrix-cel", (10_000, 48), list_cel_tasks),
    Study("axiom-cel", (20_000, 48), partial(list_methods, ("auto",))),
    Study("plates", (96, 2_000), partial(list_methods, ("auto",))),
    Study("snpstream", (48, 2_000), partial(list_methods, ("auto", "getgenos"))),
    Study("apex", (200, 400), partial(list_methods, ("auto", "dynamic-lda", "simple-lda"))),
)


def time_study(study: Study, shape: tuple[int, int]) -> dict[str, float]:
    """Return the CPU seconds of each task on a simulation of ``shape`` (markers, samples)."""
    cohorts = []
    with tempfile.TemporaryDirectory() as scratch_directory:
        simulate = partial(
            allelo.simulate_cohort,
            study.platform,
            Path(scratch_directory, "in"),
            n_markers=shape[0],
            n_samples=shape[1],
            ploidy=study.ploidy,
            design=study.design,
        )
        seconds = {"`simulate`": measure_cpu_seconds(lambda: cohorts.append(simulate()))}
        tasks = study.list_tasks(cohorts[0], Path(scratch_directory, "out"))
        return seconds | {name: measure_cpu_seconds(task) for name, task in tasks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", nargs="*", choices=[study.platform for study in STUDIES])
    platforms = parser.parse_args().platforms
    print_header("Study", "Task", "Small, CPU ms", "Large, CPU s", "CPU ns a genotype")
    for study in (study for study in STUDIES if not platforms or study.platform in platforms):
        with threadpool_limits(1):
            shapes = SMALL_SHAPE, SMALL_SHAPE, study.large_shape
            _, small, large = (time_study(study, shape) for shape in shapes)
        n_markers, n_samples = study.large_shape
        label = f"`{study.platform}`, {n_markers:,} by {n_samples:,}"
        for name, seconds in large.items():
            cost = seconds / (n_markers * n_samples) * 1e9
            print_row(label, name, f"{small[name] * 1e3:,.0f}", f"{seconds:.2f}", f"{cost:,.0f}")
            label = ""


if __name__ == "__main__":
    main()
