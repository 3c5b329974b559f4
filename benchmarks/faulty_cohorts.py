"""Call the cohorts of ``faulty_signals``, as arrays or as a table of wells."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import allelo
from benchmarks.faulty_signals import FaultyCohort, draw_key

METHOD_ODDS = {"auto": 0.82, "getgenos": 0.06, "sniper-hd": 0.06, "m-d": 0.06}
_MIN_PUBLISHED_METHOD_SAMPLES = 12
_WELLS = [f"{row}{column + 1}" for row in "ABCDEFGHIJKLMNOP" for column in range(24)]


class CalledCohort(NamedTuple):
    """A result, with the ``truth`` and ``fault`` of ``FaultyCohort`` in the result's order."""

    result: allelo.Result
    truth: np.ndarray
    fault: np.ndarray


def draw_method(rng: np.random.Generator, cohort: FaultyCohort) -> str:
    """Draw from ``METHOD_ODDS``, unless the cohort is too small for the published methods."""
    is_small = len(cohort.population.samples) < _MIN_PUBLISHED_METHOD_SAMPLES
    return "auto" if is_small else str(draw_key(rng, METHOD_ODDS))


def call_faulty_cohort(
    rng: np.random.Generator, cohort: FaultyCohort, method: str, directory: Path
) -> CalledCohort:
    population, signal_model, signal, truth, fault, is_plate_assay = cohort
    names = population.markers["marker"], population.samples["sample"]
    options: dict[str, Any] = {"method": method, "threads": 1, "keep_suspect_calls": True}
    if is_plate_assay:
        table = _write_wells(rng, signal_model, signal, *names, directory)
        result = allelo.call(table, directory / "result", export="none", **options)
    else:
        allelo.call_arrays(
            *np.moveaxis(signal, 2, 0),
            markers=names[0].to_list(),
            samples=names[1].to_list(),
            plates=signal_model.plate.tolist() if rng.random() < 0.5 else None,
            output=directory / "result",
            **options,
        )
        result = allelo.open_result(directory / "result")
    rows, columns = (
        stored_names.replace_strict(input_names, range(len(input_names))).to_numpy()
        for input_names, stored_names in zip(
            names, [result.store.markers["marker"], result.store.samples["sample"]], strict=True
        )
    )
    return CalledCohort(result, truth[np.ix_(rows, columns)], fault[rows])


def _write_wells(rng, signal_model, signal, markers, samples, directory):
    """Write a long table with two no-template controls on each plate, and return its path."""
    tables = []
    for plate in np.unique(signal_model.plate):
        members = np.flatnonzero(signal_model.plate == plate)
        no_dna = np.zeros((len(markers), 2, 2))
        controls = signal_model.measure_signal(rng, no_dna, slice(None), members[:2])
        wells = np.hstack([signal[:, members], controls])
        marker, well = np.indices(wells.shape[:2]).reshape(2, -1)
        columns = {
            "sample": pl.Series([*samples[members], "NTC", "NTC"])[well],
            "marker": markers[marker],
            "well": pl.Series(_WELLS)[well],
            "x": wells[marker, well, 0],
            "y": wells[marker, well, 1],
        }
        tables.append(pl.DataFrame(columns).with_columns(plate=pl.lit(f"plate{plate}")))
    pl.concat(tables).write_csv(directory / "wells.csv", float_precision=4)
    return directory / "wells.csv"
