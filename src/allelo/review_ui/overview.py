"""The parts of a result that no decision changes during a review: names, styles and QC."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from allelo.analysis.call_statistics import compute_call_statistics
from allelo.analysis.summary import build_summary
from allelo.core.diagnostic_codes import DiagnosticCode
from allelo.core.export_specs import COHORT_TABLE_FILES, SUMMARY_FILE
from allelo.curation.review_overlay import open_reviewed_cohort
from allelo.execution.factory import start_executor
from allelo.genetics.chromosomes import Region
from allelo.genetics.genotypes import GENOTYPE_NAMES, get_genotype_names
from allelo.genetics.plate_geometry import PLATE_SHAPES, locate_wells
from allelo.plots.axes import COORDINATE_SYSTEMS, get_point_style
from allelo.report.advice import get_advice
from allelo.report.columns import Column
from allelo.report.data import mask_placeholders
from allelo.report.labels import format_identifier, get_project_name
from allelo.report.sections.samples import SAMPLE_COLUMNS
from allelo.store.cohort import Cohort

_EXTRA_COLUMNS = (
    Column("failure", "Failure"),
    Column("gq_p10", "GQ, 10th percentile", "count"),
    Column("n_attempted", "Attempted", "count"),
    *(Column(f"n_{name.lower()}", name, "count") for name in GENOTYPE_NAMES.values()),
)


def build_overview(directory: Path, cohort: Cohort) -> dict[str, Any]:
    """Return the ``Overview`` that ``api.js`` declares. ``cohort`` is the stored cohort."""
    samples, diagnostics = _read_run_files(directory, cohort) or _compute_run_files(directory)
    ploidies = np.unique(cohort.sample_ploidy).tolist()
    genotypes = [name for ploidy in ploidies for name in get_genotype_names(ploidy)]
    samples = mask_placeholders(samples.with_columns(cohort.samples["sample", "failure"]))
    samples = samples.with_columns(pl.when(cs.float().is_finite()).then(cs.float()))  # for JSON
    wells, has_wells = cohort.arrays.read_text("well_id").to_list(), cohort.layout.has_wells
    positions, are_inlets = locate_wells(wells) if has_wells else (None, False)
    return {
        "title": get_project_name(cohort),
        "diagnostics": [item | _get_advice_fields(item["code"]) for item in diagnostics],
        "samples": samples.to_dict(as_series=False),
        "sample_columns": _describe_columns(samples),
        "plates": cohort.arrays.read_text("plate_id").to_list(),
        "wells": wells,
        "well_positions": positions,
        "are_inlets": are_inlets,
        "plate_shapes": PLATE_SHAPES,
        "has_wells": has_wells,
        "has_instrument_calls": has_wells and _has_instrument_calls(cohort),
        "y_chromosome": cohort.sex_system.format_role(Region.Y),
        "genotype_styles": {name: get_point_style(name)._asdict() for name in genotypes},
        "coordinate_systems": {
            name: {"axis_labels": system.axis_labels, "x_range": system.x_range}
            for name, system in COORDINATE_SYSTEMS.items()
        },
    }


def _get_advice_fields(code: DiagnosticCode) -> dict[str, str]:
    advice = get_advice(code)
    return {"title": advice.title, "action": advice.action}


def _describe_columns(samples: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the columns that have values: those of the report as it shows them, then the rest."""
    columns = {column.name: column for column in (*SAMPLE_COLUMNS, *_EXTRA_COLUMNS)}
    for name, values in samples.to_dict().items():
        column = Column(name, format_identifier(name))
        if values.dtype.is_numeric():
            is_count = (values == values.round()).all()
            column = column._replace(kind="count" if is_count else "decimal", decimals=3)
        columns.setdefault(name, column)
    return [
        item._asdict()
        for name, item in columns.items()
        if name in samples and samples[name].count()
    ]


def _has_instrument_calls(cohort: Cohort) -> bool:
    return any((cohort.read("observation_instrument", block) >= 0).any() for block in cohort.blocks)


def _read_run_files(directory: Path, cohort: Cohort) -> tuple[pl.DataFrame, list[Any]] | None:
    """Return the sample table and diagnostics from their files; None if either is unusable."""
    _, sample_file = COHORT_TABLE_FILES
    text_columns = dict.fromkeys(cohort.samples.columns, pl.String)
    try:
        diagnostics = json.loads((directory / SUMMARY_FILE).read_bytes())["diagnostics"]
        samples = pl.read_csv(directory / sample_file, separator="\t", infer_schema=False)
        names = samples["sample"].str.strip_chars_start("'")  # which escapes formulas
    except OSError, ValueError, KeyError, pl.exceptions.PolarsError:
        return None
    if not {"call_rate", "brightness", "noise"} <= set(samples.columns):
        return None
    if not names.equals(cohort.samples["sample"].str.strip_chars_start("'")):
        return None
    return pl.DataFrame(
        column if column.name in text_columns else _parse_numbers(column) for column in samples
    ), diagnostics


def _compute_run_files(directory: Path) -> tuple[pl.DataFrame, list[Any]]:
    reviewed = open_reviewed_cohort(directory)
    with start_executor() as executor:
        statistics = compute_call_statistics(reviewed, executor)
    return statistics.samples, list(map(asdict, build_summary(reviewed, statistics).diagnostics))


def _parse_numbers(column: pl.Series) -> pl.Series:
    numbers = column.cast(pl.Float64, strict=False)
    return numbers if numbers.count() == column.count() else column
