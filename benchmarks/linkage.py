"""Compare the calls with and without linkage, on the real sets and on simulated designs.

With ``speed`` as the argument, measure the refinement's share of a run instead.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import allelo
from allelo.callers.linkage.haplotype_model import HaplotypeModel, Panel, compute_map_distances
from allelo.callers.linkage.marker_fits import PredictedCalls, fit_markers, update_calls
from allelo.genetics.genotypes import POSTERIOR_SCALE
from allelo.simulate.mating_designs import apply_mating_design
from allelo.simulate.population import draw_population
from allelo.simulate.signal_model import (
    AFFYMETRIX_CHEMISTRY,
    ILLUMINA_CHEMISTRY,
    Chemistry,
    draw_signal_model,
)
from benchmarks.common import print_header, print_row
from benchmarks.real_sets import (
    call_set,
    flag_scored_markers,
    read_pedigree,
    read_stored_calls,
    score_result,
)

HAPMAP_SETS = "affymetrix-hapmap", "illumina-hapmap"
SETS = *HAPMAP_SETS, "illumina-outbred-mice", "illumina-mice", "affymetrix-trios"
"""The real sets whose markers have positions."""
COLUMNS = "call rate", "vs truth", "duplicates", "mendel", "inbred hets"
DESIGNS = "linked-population", "f2", "recombinant-inbreds", "full-sibs"
SPEED_SHAPES = (200_000, 48), (10_000, 500), (2000, 2000)
SCALING_MARKERS, SCALING_SIZES, UNCERTAIN_FRACTIONS = 160, (1000, 10_000, 100_000), (0.002, 0.05)
RARE_FREQUENCY = 0.01


class SimulatedCohort(NamedTuple):
    """The arguments of ``allelo.call_arrays``, and the true genotypes with -1 where unknown."""

    arguments: dict[str, Any]
    truth: np.ndarray


class StageTimer(logging.Handler):
    """Records the CPU seconds before each of the pipeline's log messages, by its stage."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = {}
        self.start_time = time.process_time()

    def emit(self, record: logging.LogRecord) -> None:
        self.seconds[record.getMessage().split()[2]] = seconds = (
            time.process_time() - self.start_time
        )
        self.start_time += seconds


def simulate_design(
    design: str, n_markers: int, n_samples: int, chemistry: Chemistry = AFFYMETRIX_CHEMISTRY
) -> SimulatedCohort:
    """Simulate the intensities of ``design`` in memory."""
    rng, everything = np.random.default_rng(0), slice(None)
    population = draw_population(
        rng, n_markers, n_samples, plate_size=96, has_sex_chromosomes=False
    )
    if design != "population":
        population = apply_mating_design(rng, population, design)
    signal_model = draw_signal_model(rng, chemistry, population)
    signal = np.empty((n_markers, n_samples, 2), np.float32)
    for start in range(0, n_markers, step := max(10**6 // n_samples, 1)):
        rows = slice(start, start + step)
        copies = population.count_allele_copies(rows, everything)
        signal[rows] = signal_model.measure_signal(rng, copies, rows, everything)
    arguments = {
        "x": signal[..., 0],
        "y": signal[..., 1],
        "chromosomes": population.markers["chromosome"].to_list(),
        "positions": population.markers["position"].to_list(),
    }
    return SimulatedCohort(arguments, population.compute_genotypes(everything))


def shuffle_positions(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return ``arguments`` with each marker at another marker's chromosome and position."""
    order = np.random.default_rng(0).permutation(len(arguments["positions"]))
    return arguments | {
        key: [arguments[key][i] for i in order] for key in ("chromosomes", "positions")
    }


def format_accuracy(calls: np.ndarray, truth: np.ndarray) -> str:
    """Format the call rate and the errors, in percent, among genotypes with a truth."""
    is_compared = (calls >= 0) & (truth >= 0)
    n_errors, n_compared = (calls != truth)[is_compared].sum(), is_compared.sum()
    call_rate = n_compared / (truth >= 0).sum()
    return f"{100 * call_rate:.2f}, {100 * n_errors / n_compared:.3f} ({n_errors})"


def compare_real_sets(directory: Path) -> None:
    print_header("set", "linkage", *COLUMNS)
    for name in SETS:
        for linkage in False, True:
            result = call_set(name, directory / name, linkage=linkage)
            metrics = score_result(name, result)["allelo"]
            cells = (f"{metrics[label]:.3f}" if label in metrics else "" for label in COLUMNS)
            print_row(name, linkage, *cells)


def compare_unrelated_samples(directory: Path) -> None:
    """Call one scan of each founder on its own, and all samples at shuffled positions."""
    print_header("set", "samples", "positions", "without linkage", "with linkage")
    for name in *HAPMAP_SETS, "illumina-outbred-mice":
        result = allelo.open_result(directory / name)
        rows, columns = flag_scored_markers(name, result), np.flatnonzero(~result.store.is_failed)
        markers, truth = result.markers.filter(rows), read_stored_calls(name, "truth", result)[rows]
        signal = result.store.read("signal")[rows, :, 0]
        cases = [("shuffled", columns)]
        if name in HAPMAP_SETS:
            pedigree = read_pedigree(name, result).with_row_index()
            is_child = pl.any_horizontal(
                pl.col("father", "mother").is_in(pedigree["individual"].to_list())
            )
            founders = pedigree.filter(
                ~is_child.fill_null(False), pl.col("individual").is_first_distinct()
            )
            cases.insert(0, ("true", founders["index"].to_numpy()))
        for positions, samples in cases:
            arguments = {
                "x": signal[:, samples, 0],
                "y": signal[:, samples, 1],
                "chromosomes": markers["chromosome"].to_list(),
                "positions": markers["position"].to_list(),
            }
            arguments = shuffle_positions(arguments) if positions == "shuffled" else arguments
            calls = (allelo.call_arrays(**arguments, linkage=on).genotypes for on in (False, True))
            print_row(
                name,
                len(samples),
                positions,
                *(format_accuracy(c, truth[:, samples]) for c in calls),
            )


def compare_designs() -> None:
    print_header("design", "without linkage", "with linkage", "a tenth misplaced: without", "with")
    for design in DESIGNS:
        arguments, truth = simulate_design(design, 2000, 96)
        moved = shuffle_positions({key: values[::10] for key, values in arguments.items()})
        misplaced = arguments | {key: list(arguments[key]) for key in ("chromosomes", "positions")}
        for key in "chromosomes", "positions":
            misplaced[key][::10] = moved[key]
        plain = allelo.call_arrays(**arguments, linkage=False).genotypes
        refined, refined_misplaced = (
            allelo.call_arrays(**a).genotypes for a in (arguments, misplaced)
        )
        cells = [format_accuracy(calls, truth) for calls in (plain, refined)]
        cells += [format_accuracy(calls[::10], truth[::10]) for calls in (plain, refined_misplaced)]
        print_row(design, *cells)


def compare_rare_alleles() -> None:
    print_header("chemistry", "linkage", "carriers", "sensitivity", "precision")
    for label, chemistry in ("Affymetrix", AFFYMETRIX_CHEMISTRY), ("Illumina", ILLUMINA_CHEMISTRY):
        arguments, truth = simulate_design("linked-population", 2000, 600, chemistry)
        frequency = np.ma.masked_less(truth, 0).mean(axis=1).filled(0)[:, None] / 2
        is_rare = (np.minimum(frequency, 1 - frequency) < RARE_FREQUENCY) & (truth >= 0)
        major = 2 * (frequency > 0.5)
        is_carrier = is_rare & (truth != major)
        for linkage in False, True:
            calls = allelo.call_arrays(**arguments, linkage=linkage).genotypes
            n_correct = (is_carrier & (calls == truth)).sum()
            n_called = (is_rare & (calls >= 0) & (calls != major)).sum()
            rates = (f"{n_correct / total:.2%}" for total in (is_carrier.sum(), n_called))
            print_row(label, linkage, is_carrier.sum(), *rates)


def measure_speed(directory: Path, shapes: tuple[tuple[int, int], ...] = SPEED_SHAPES) -> None:
    """Time runs from memory, whose rest is the shortest since they read no file."""
    logger = logging.getLogger("allelo.pipeline.runner")
    logger.setLevel(logging.INFO)
    allelo.call_arrays(**simulate_design("f2", 500, 48).arguments)  # loads the kernels
    print_header("markers", "samples", "refinement, ns a genotype", "the rest", "added")
    for n_markers, n_samples in shapes:
        arguments, _ = simulate_design(
            "linked-population", n_markers, n_samples, ILLUMINA_CHEMISTRY
        )
        logger.addHandler(timer := StageTimer())
        allelo.call_arrays(**arguments, output=directory / "speed", force=True, threads=1)
        logger.removeHandler(timer)
        total = sum(timer.seconds.values())
        seconds, scale = timer.seconds["refine_calls"], 1e9 / (n_markers * n_samples)
        costs = (f"{scale * value:.0f}" for value in (seconds, total - seconds))
        print_row(n_markers, n_samples, *costs, f"{seconds / (total - seconds):.0%}")


def measure_scaling() -> None:
    """Time the kernels of one segment on synthetic posteriors, at growing numbers of samples."""
    print_header("samples", *(f"{fraction:.1%} uncertain" for fraction in UNCERTAIN_FRACTIONS))
    rng, rows = np.random.default_rng(0), np.arange(SCALING_MARKERS)
    distances = compute_map_distances(0 * rows, rows)
    for n_samples in SCALING_SIZES:
        shape, samples = (SCALING_MARKERS, n_samples), np.arange(n_samples)
        model = HaplotypeModel(Panel.from_samples(samples, samples), switch_rate=0.02)
        certain = (POSTERIOR_SCALE * np.eye(3, dtype=np.uint16))[rng.integers(3, size=shape)]
        points, is_diploid = np.zeros((shape[0], 2, n_samples), np.float32), np.ones(shape, bool)
        costs = []
        for fraction in UNCERTAIN_FRACTIONS:
            posteriors, is_uncertain = certain.copy(), rng.random(shape) < fraction
            posteriors[is_uncertain] = np.array([0.9, 0.1, 0]) * POSTERIOR_SCALE
            start_time = time.process_time()
            priors = model.predict_genotypes(posteriors, rows, rows, distances, is_uncertain)
            calls = PredictedCalls(posteriors, priors, points, is_diploid)
            fits = fit_markers(calls, model.panel.training, model.panel.training_weights)
            update_calls(calls, fits, keep_unchanged=False)
            costs.append(f"{1e9 * (time.process_time() - start_time) / is_diploid.size:.0f}")
        print_row(f"{n_samples:,}", *costs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["accuracy", "speed"], default="accuracy")
    with tempfile.TemporaryDirectory() as scratch_directory:
        if parser.parse_args().part == "speed":
            measure_speed(Path(scratch_directory))
            measure_scaling()
        else:
            compare_real_sets(Path(scratch_directory))
            compare_unrelated_samples(Path(scratch_directory))
            compare_designs()
            compare_rare_alleles()
