"""Build tables of plots: the validator's features, and error counts from known genotypes."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from allelo.analysis.plot_features import PlotFeatureExtractor, WellsByPlot
from allelo.api.result import Result
from allelo.quality.mendel import Kinship
from allelo.store.cohort import Cohort
from allelo.validator.features import MAX_ERROR_RATE, list_feature_names
from benchmarks.faulty_cohorts import call_faulty_cohort, draw_method
from benchmarks.faulty_signals import simulate_faulty_cohort
from benchmarks.real_sets import (
    ERROR_METRICS,
    call_set,
    flag_scored_markers,
    read_pedigree,
    read_stored_calls,
)

IS_ACCURATE = pl.col("n_wrong") <= MAX_ERROR_RATE * pl.col("n_checked")
MIN_CALL_RATE = 0.75
"""The caller withholds doubtful calls, so a plot's other calls can be sound well below 90%."""
IS_PASS = IS_ACCURATE & (pl.col("call_rate") >= MIN_CALL_RATE)


def get_plot_features(table: pl.DataFrame, n_features: int | None = None) -> dict[str, np.ndarray]:
    return {name: table[name].to_numpy() for name in list_feature_names()[:n_features]}


def label_simulated_plots(seeds: range) -> pl.DataFrame:
    return pl.concat(_label_simulated_cohort(seed) for seed in seeds)


def _label_simulated_cohort(seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    cohort = simulate_faulty_cohort(rng)
    with tempfile.TemporaryDirectory() as directory:
        result, truth, _ = call_faulty_cohort(
            rng, cohort, draw_method(rng, cohort), Path(directory)
        )
        return label_cohort_plots(result.store, truth)


def label_cohort_plots(cohort: Cohort, truth: np.ndarray) -> pl.DataFrame:
    """Label every plot of a cohort, given ``truth`` of shape (markers, samples)."""
    features, plots = _read_features_and_plots(cohort)
    if cohort.layout.has_wells:
        sample = cohort.read_observations(slice(None)).sample.clip(0)
        wells = WellsByPlot.from_cohort(cohort, slice(None))
        truth = wells.group_values(np.take_along_axis(truth, sample, 1))
    is_called = (plots.genotype >= 0) & (plots.ploidy > 0)
    return pl.DataFrame(features).with_columns(
        n_wrong=(is_called & (plots.genotype != truth)).sum(axis=1),
        n_checked=is_called.sum(axis=1),
        source=pl.lit(
            f"{cohort.metadata.options.method} "
            f"on {'plates' if cohort.layout.has_wells else 'arrays'}"
        ),
    )


def label_real_plots(name: str) -> pl.DataFrame:
    """Label the scored markers of a set against its truth or, without one, its trios."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        result = call_set(name, Path(scratch_directory, "result"), linkage=False)
        features, _ = _read_features_and_plots(result.store)
        count_errors = (
            _count_discordant_calls if "vs truth" in ERROR_METRICS[name] else _count_mendel_errors
        )
        table = pl.DataFrame(features | count_errors(name, result))
        return table.filter(flag_scored_markers(name, result)).with_columns(source=pl.lit(name))


def _read_features_and_plots(cohort: Cohort):
    extractor = PlotFeatureExtractor.from_cohort(cohort)
    return extractor.extract_features(slice(None))[1], extractor.reader.read_plots(slice(None))[1]


def _count_discordant_calls(name: str, result: Result) -> dict[str, np.ndarray]:
    calls, truth = result.genotypes(), read_stored_calls(name, "truth", result)
    is_checked = (calls >= 0) & (truth >= 0)
    return {"n_wrong": (is_checked & (calls != truth)).sum(1), "n_checked": is_checked.sum(1)}


def _count_mendel_errors(name: str, result: Result) -> dict[str, np.ndarray]:
    """Count as the scoring tool does: each individual's first scan, in trios with three calls."""
    cohort, calls = result.store, result.genotypes()
    pedigree = read_pedigree(name, result).with_columns(sex=cohort.sex, failure=None)
    kinship = Kinship.from_samples(pedigree)
    is_first = ~np.isin(kinship.trios[:, 0], kinship.replicates[:, 0])
    trios = kinship.trios[is_first & (kinship.trios >= 0).all(axis=1)]
    n_wrong, n_checked = np.zeros((2, len(calls)), int)
    for trio in trios:
        is_called = (calls[:, trio] >= 0).all(axis=1)
        errors = kinship._replace(trios=trio[None]).count_mendel_errors(calls, cohort.regions)
        n_wrong, n_checked = n_wrong + errors.by_marker * is_called, n_checked + is_called
    return {"n_wrong": n_wrong, "n_checked": n_checked}
