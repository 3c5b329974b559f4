"""Accuracy, calibration and speed of the dosage caller.

python -m benchmarks.dosage [simulated] [real] [speed]
"""

import sys
import tempfile
import warnings
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import allelo
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.dosage.method import DosageMethod
from benchmarks.common import measure_cpu_seconds, print_header, print_row
from benchmarks.real_sets import call_set, flag_scored_markers, score_result

REAL_SETS = {
    "axiom-rose-family": 4,
    "fitpoly-hexaploid": 6,
    "axiom-rose-panel": 4,
    "illumina-potato": 4,
}
REAL_METRICS = "call rate", "vs fitpoly", "mendel", "segregation fits"
ERROR_BINS = 0.001, 0.01, 0.05, 0.15, 0.5


class Scenario(NamedTuple):
    """A simulated cohort. The caller gets its sample sheet only if ``has_sheet``."""

    platform: str
    design: str
    ploidy: int
    n_samples: int = 200
    n_markers: int = 400
    has_sheet: bool = False


SCENARIOS = (
    Scenario("affymetrix", "population", 4),
    Scenario("affymetrix", "f1", 4),
    Scenario("affymetrix", "f1", 4, has_sheet=True),
    Scenario("affymetrix", "full-sibs", 4, n_samples=248),
    Scenario("affymetrix", "population", 4, n_samples=48),
    Scenario("illumina-table", "population", 4),
    Scenario("illumina-table", "f1", 4),
    Scenario("plates", "population", 4, n_markers=96),
    Scenario("affymetrix", "population", 3),
    Scenario("illumina-table", "f1", 6, n_markers=200),
    Scenario("illumina-table", "population", 8, n_markers=200),
)


def call_scenario(scenario: Scenario, directory: Path) -> tuple[allelo.Result, np.ndarray]:
    """Return the result, and the true dosages in its order."""
    options = scenario._asdict()
    has_sheet = options.pop("has_sheet")
    cohort = allelo.simulate_cohort(output=directory / "input", seed=2, force=True, **options)
    result = allelo.call(
        cohort.intensities,
        directory / "result",
        samples=cohort.samples if has_sheet else None,
        ploidy=scenario.ploidy,
        export="none",
        threads=1,
        force=True,
    )
    truth = pl.read_csv(cohort.truth, separator="\t")
    truth = result.markers.select("marker").join(truth, "marker", maintain_order="left")
    return result, truth[result.samples["sample"].to_list()].to_numpy()


def score_scenario(result: allelo.Result, truth: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return a row of the table of simulations, and the observed and expected numbers of errors.

    Those have shape (2, bins + 1): the calls in each of ``ERROR_BINS``, and then whole labellings.
    """
    is_typed = truth >= 0
    posteriors = result.store.read("posterior") / 1e4
    is_wrong, error_probability = posteriors.argmax(axis=2) != truth, 1 - posteriors.max(axis=2)
    is_called = is_typed & (result.genotypes() >= 0)
    is_top = is_typed & (error_probability <= np.quantile(error_probability[is_typed], 0.9))
    is_passing = (result.markers["grade"] == "pass").to_numpy()
    is_shifted = (is_wrong & is_called).sum(axis=1) > 0.3 * is_called.sum(axis=1)
    bins = np.digitize(error_probability[is_typed], ERROR_BINS)
    by_bin = [np.bincount(bins, v[is_typed], 6)[1:5] for v in (is_wrong, error_probability)]
    labelling = result.store.read("dosage_probability")[:, 0]
    is_mislabelled = is_wrong.mean(axis=1, where=is_typed) > 0.3
    by_marker = is_mislabelled[labelling > 0].sum(), (1 - labelling[labelling > 0]).sum()
    cells = [
        f"{is_called.sum() / is_typed.sum():.1%}",
        f"{is_wrong[is_called].mean():.2%}",
        f"{is_wrong[is_top].mean():.2%}",
        f"{is_passing.mean():.0%}",
        f"{is_shifted[is_passing].mean():.1%}" if is_passing.any() else "",
        ", ".join(f"{ratio:.1f}" for ratio in np.divide(*by_bin)),
    ]
    return cells, np.column_stack([by_bin, by_marker])


def report_simulated(directory: Path) -> None:
    print_header(
        *("platform", "design", "ploidy", "samples", "called", "wrong", "wrong at 90% called"),
        *("markers passing", "of those, shifted", "errors over expected"),
    )
    errors = defaultdict[int, list[np.ndarray]](list)
    for scenario in SCENARIOS:
        design = scenario.design + ", with sheet" * scenario.has_sheet
        cells, counts = score_scenario(*call_scenario(scenario, directory))
        errors[scenario.ploidy].append(counts)
        print_row(scenario.platform, design, scenario.ploidy, scenario.n_samples, *cells)
    bins = (f"{100 * low:g}-{high:.0%}" for low, high in pairwise(ERROR_BINS))
    print_header("ploidy", *bins, "labellings")
    for ploidy, parts in sorted(errors.items()):
        print_row(ploidy, *(f"{n:,.0f} / {mean:,.1f}" for n, mean in np.sum(parts, axis=0).T))


def report_real(directory: Path) -> None:
    print_header("set", "caller", *REAL_METRICS, "markers without signal")
    for name, ploidy in REAL_SETS.items():
        result = call_set(name, directory / name, ploidy=ploidy, threads=1)
        labelling = result.store.read("dosage_probability")[flag_scored_markers(name, result), 0]
        for caller, metrics in score_result(name, result).items():
            cells = (f"{metrics[key]:.2f}%" if key in metrics else "" for key in REAL_METRICS)
            print_row(name, caller, *cells, (labelling == 0).sum() if caller == "allelo" else "")


def report_speed(directory: Path) -> None:
    """Time the caller on 200 tetraploids, and one five-component mixture for each marker."""
    cohort = call_scenario(SCENARIOS[0], directory)[0].store
    method = DosageMethod.from_cohort(cohort)
    (block,) = read_signal_blocks(cohort, slice(0, cohort.n_markers))
    points = method.model.prepare_points(block).values[:50, :2]
    mixture = GaussianMixture(5, random_state=0)
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        mixture.fit(points[0].T)  # loads its libraries
        peer = measure_cpu_seconds(lambda: [mixture.fit_predict(xy.T) for xy in points])
    own = measure_cpu_seconds(lambda: method.call_block(block)) / cohort.n_markers
    peer /= len(points)
    print_header("CPU ms a marker", "scikit-learn, one start", "ratio")
    print_row(f"{own * 1e3:.2f}", f"{peer * 1e3:.1f}", f"{peer / own:.1f}")


def main() -> None:
    reports = {"simulated": report_simulated, "real": report_real, "speed": report_speed}
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[1:] or reports:
            reports[name](Path(directory))


if __name__ == "__main__":
    main()
