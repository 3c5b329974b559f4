"""The grades of plots and markers: the validator's, unless a review has overridden them."""

import numpy as np
import polars as pl

from allelo.numerics.array_types import Booleans, Integers
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort
from allelo.validator.network import PASS_THRESHOLD
from allelo.validator.qc_flags import QcFlag, describe_qc_flags

_IS_EMPTY = pl.col("qc_flags") == QcFlag.NOTHING_TO_CALL.value


def read_plot_grades(cohort: Cohort, rows: Rows = slice(None)) -> pl.DataFrame:
    """Return a row for each plot of these markers.

    The columns are ``row``, ``plot``, ``marker``, ``plate`` (null on arrays), ``grade``,
    ``pass_probability``, ``reasons``, ``qc_flags`` and ``is_reviewed``.
    """
    probability = cohort.read("plot_pass_probability", rows)
    offset, plot = np.nonzero(~np.isnan(probability))
    row = np.arange(cohort.n_markers, dtype=np.uint32)[rows][offset]
    flags = cohort.read("plot_flaws", rows)[offset, plot]
    pass_probability = probability[offset, plot].astype(float)
    columns = {
        "row": row,
        "plot": plot.astype(np.uint32),
        "marker": cohort.markers["marker"].gather(row),
        "plate": cohort.layout.plot_plates.gather(plot),
        "pass_probability": pass_probability,
        "reasons": describe_qc_flags(flags),
        "qc_flags": flags,
    }
    is_pass = pass_probability > PASS_THRESHOLD
    automatic = pl.Series("grade", ["fail", "pass"]).gather(is_pass.astype(np.uint32))
    plots = pl.DataFrame(columns | {"grade": automatic, "is_reviewed": np.zeros(len(row), bool)})
    if cohort.manual_grades.is_empty():
        return plots
    return plots.update(cohort.manual_grades.with_columns(is_reviewed=True), on=["row", "plot"])


def drop_empty_plots(plots: pl.DataFrame) -> pl.DataFrame:
    """Leave out the plots that have no sample to call."""
    return plots.filter(~_IS_EMPTY)


def rank_plots_for_review(plots: pl.DataFrame) -> pl.DataFrame:
    """Sort plots by rising pass probability, leaving out those with no sample to call."""
    return drop_empty_plots(plots).drop("qc_flags").sort("pass_probability", "row", "plot")


def aggregate_marker_grades(plots: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each marker. It fails if most of its plots do; its worst gives reasons.

    Plots with no sample to call, as on a failed plate, count only if the marker has no other.
    """
    if np.all(np.diff(plots["row"].to_numpy().astype(int)) > 0):  # as on arrays; grouping is slow
        return plots.select("row", "grade", "pass_probability", "reasons", "is_reviewed")
    plots = plots.filter(~_IS_EMPTY | _IS_EMPTY.all().over("row"))
    is_failed = (pl.col("grade") == "fail").mean() > 0.5
    return plots.group_by("row", maintain_order=True).agg(
        grade=pl.when(is_failed).then(pl.lit("fail")).otherwise(pl.lit("pass")),
        pass_probability=pl.median("pass_probability"),
        reasons=pl.col("reasons").get(pl.col("pass_probability").arg_min()),
        is_reviewed=pl.col("is_reviewed").all(),
    )


def build_variant_filters(plots: pl.DataFrame, rows: Integers) -> Booleans:
    """Return these rows of ``variant_filter``, whose columns are PASS and FailedPlot."""
    is_failed = np.isin(rows, aggregate_marker_grades(plots).filter(grade="fail")["row"].to_numpy())
    return np.stack([~is_failed, is_failed], axis=1)
