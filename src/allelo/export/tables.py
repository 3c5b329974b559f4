"""Write a result's tables of markers, samples, plates, plots, wells and probe weights."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import polars as pl
import polars.selectors as cs

from allelo.analysis.call_statistics import P_VALUE_COLUMNS, CallStatistics
from allelo.analysis.plates import build_plot_table
from allelo.analysis.sample_checks.pairs import build_related_table
from allelo.core.atomic_files import replace_files
from allelo.core.export_specs import (
    COHORT_TABLE_FILES,
    PLATE_SUMMARY_FILE,
    PLATE_TABLE_FILES,
    RELATED_TABLE_FILE,
    WEIGHT_TABLE_FILE,
)
from allelo.core.names import escape_formulas
from allelo.curation.grades import read_plot_grades
from allelo.execution.executor import Executor
from allelo.genetics.apex_design import APEX_PROBE_SETS
from allelo.methods.base import load_method
from allelo.numerics.frames import map_distinct_rows
from allelo.store.cohort import Cohort
from allelo.store.observation_table import build_observation_table

_ROWS_PER_WRITE = 1 << 15


def write_result_tables(
    cohort: Cohort, statistics: CallStatistics, directory: Path, executor: Executor
) -> None:
    """Write the marker, sample and plate tables, and those of plate assays and of APEX."""
    with replace_files([directory / name for name in COHORT_TABLE_FILES]) as (markers, samples):
        append_table(markers, statistics.markers, executor.map_locally)
        append_table(samples, statistics.samples)
    if statistics.plates is not None:
        with replace_files([directory / PLATE_SUMMARY_FILE]) as (file,):
            append_table(file, statistics.plates)
    if cohort.has_array("sample_gq_p10"):  # results from before the sample checks lack it
        with replace_files([directory / RELATED_TABLE_FILE]) as (file,):
            append_table(file, build_related_table(cohort))
    if statistics.reruns is not None:
        _write_plate_tables(cohort, statistics.reruns, directory, executor)
    # On larger arrays than APEX slides the table would be enormous, so weights stay in the store.
    if cohort.has_array("spot_signal") and cohort.has_array("observation_weight"):
        task = partial(_build_weight_table, cohort)
        with replace_files([directory / WEIGHT_TABLE_FILE]) as (file,):
            for table in executor.map_stage("Listing weights", task, cohort.blocks):
                append_table(file, table)


def append_table(
    file: BinaryIO, table: pl.DataFrame, map_tasks: Callable[..., Iterable[bytes]] = map
) -> None:
    """Append rounded, spreadsheet-safe rows to ``file``, with a header if it is empty."""
    if file.tell() == 0:
        file.write(table.clear().write_csv(separator="\t").encode())
    file.writelines(map_tasks(_format_rows, table.iter_slices(_ROWS_PER_WRITE)))


def _write_plate_tables(
    cohort: Cohort, reruns: pl.DataFrame, directory: Path, executor: Executor
) -> None:
    paths = [directory / name for name in PLATE_TABLE_FILES]
    task = partial(_build_plate_tables, cohort)
    with replace_files(paths) as (plot_file, well_file, rerun_file):
        for plots, wells in executor.map_stage("Listing wells", task, cohort.blocks):
            append_table(plot_file, plots)
            append_table(well_file, wells)
        append_table(rerun_file, reruns)


def _build_plate_tables(cohort: Cohort, block: slice) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return one block's rows of ``plots.tsv`` and of ``wells.tsv``."""
    wells, keys = build_observation_table(cohort, block), ["marker", "plate"]
    plots, grades = build_plot_table(wells), read_plot_grades(cohort, block)
    grades = grades.select(*keys, "grade", "pass_probability", "reasons", "is_reviewed")
    plots = plots.join(grades, on=keys, how="left", nulls_equal=True, maintain_order="left")
    return load_method(cohort.metadata.options.method).add_plot_columns(plots, cohort, block), wells


def _build_weight_table(cohort: Cohort, block: slice) -> pl.DataFrame:
    """Return one block's rows of ``weights.tsv``: each APEX probe set's weight in each call."""
    weights = cohort.read("observation_weight", block).reshape(-1, len(APEX_PROBE_SETS))
    columns = pl.DataFrame(weights.astype(float).round(4), APEX_PROBE_SETS, orient="row")
    table = build_observation_table(cohort, block).hstack(columns)
    return table.filter(role="sample").select("marker", "sample", "call", *APEX_PROBE_SETS)


def _format_rows(table: pl.DataFrame) -> bytes:
    rounded = table.with_columns(
        *map(_escape_text, filter(_may_have_formulas, table.select(cs.string()))),
        cs.by_dtype(pl.Float64).exclude(P_VALUE_COLUMNS).round(6),
        *(
            map_distinct_rows(
                lambda rows: rows.select(_round_p_value(*rows.columns)), table[[name]]
            )[name]
            for name in P_VALUE_COLUMNS
            if name in table.columns
        ),
    )
    return rounded.write_csv(separator="\t", include_header=False).encode()


def _may_have_formulas(text: pl.Series) -> bool:
    """Test the first character by comparisons, at a tenth of the cost of the patterns."""
    return bool((text.is_between("+", ".") | text.is_between("=", "A", closed="left")).any())


def _escape_text(column: pl.Series) -> pl.Expr:
    text = pl.col(column.name)
    is_number = text.str.contains(r"^-\d+([.,]\d+)?$")  # such as the phenotype -9
    return pl.when(is_number).then(text).otherwise(escape_formulas(text))


def _round_p_value(column: str) -> pl.Expr:
    """Round to six significant digits through text; a large power of ten would add error digits."""
    p = pl.col(column)
    exponent = p.clip(1e-300).log10().floor()
    text = pl.format("{}e{}", (p / 10.0**exponent).round(5), exponent.cast(pl.Int16))
    return text.cast(pl.Float64).alias(column)
