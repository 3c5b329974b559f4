"""The section on markers: their call rates, cluster patterns and defects, and their table."""

from string.templatelib import Template

import numpy as np
import polars as pl

from allelo.report.charts import render_call_rate_histogram, render_frequency_bars
from allelo.report.columns import CALL_RATE, MENDEL_ERRORS, REASONS, REPLICATE_ERRORS, Column
from allelo.report.data import ReportData, rank_by_pass_probability
from allelo.report.markup import Section
from allelo.report.tables import render_table
from allelo.validator.qc_flags import QcFlag, describe_qc_flags

_MAX_ROWS, _MAX_PRINTED_MARKERS = 5000, 25
_CATEGORY_LABELS = {
    "PolyHighResolution": "Three clear clusters",
    "NoMinorHom": "Two clear clusters",
    "MonoHighResolution": "Monomorphic",
    "Hemizygous": "Hemizygous",
    "CallRateBelowThreshold": "Call rate under 97%",
    "OffTargetVariant": "Off-target variant",
    "Other": "Unclear clusters",
}
"""By SNPolisher's name for each category."""
_COLUMNS = (
    Column("grade", "Grade", "status"),
    Column("chromosome", "Chr."),
    Column("position", "Position", "count"),
    CALL_RATE,
    Column("maf", "MAF", "percentage", 1, "Minor allele frequency"),
    MENDEL_ERRORS,
    REPLICATE_ERRORS,
    Column("n_linkage_changes", "Refined", "count", 0, "Calls changed by linkage refinement"),
    Column("n_amplified_blanks", "Amplified controls", "count"),
    Column("pass_probability", "Pass probability", "percentage", 0),
    REASONS._replace(title="Remarks"),
)


def render_marker_section(data: ReportData) -> Section:
    """Return the charts, and a table of the markers with the lowest pass probability."""
    markers, title = data.markers, f"{data.marker_noun.title()}s"
    charts = (
        render_call_rate_histogram(f"{title} by call rate", markers["call_rate"]),
        None if data.cohort.is_polyploid else _render_category_bars(markers),
        _render_reason_bars(data),
    )
    table = render_table(
        "marker-table",
        _select_rows(data),
        [Column("marker", data.marker_noun.title(), "name"), *_COLUMNS],
        source="markers.tsv",
        n_visible=_MAX_PRINTED_MARKERS if data.plots is None else 100,
        n_total=len(markers),
    )
    body = t"""<div class="charts">{charts}</div>
<h3>{title}, from the lowest pass probability</h3>{table}"""
    return Section("markers", title, body)


def _render_category_bars(markers: pl.DataFrame) -> Template | None:
    counts = markers["category"].value_counts().rows()
    categories = ((_CATEGORY_LABELS[name], count) for name, count in counts if name)
    return render_frequency_bars("Cluster patterns, after SNPolisher", categories)


def _render_reason_bars(data: ReportData) -> Template | None:
    if not len(flags := data.failed_plots["qc_flags"].to_numpy()):
        return None
    values = np.array([flag.value for flag in QcFlag])
    counts = np.count_nonzero(flags[:, None] & values, axis=0).tolist()
    reasons = (text[0].upper() + text[1:] for text in describe_qc_flags(values))
    return render_frequency_bars("Why plots failed", zip(reasons, counts, strict=True))


def _select_rows(data: ReportData) -> pl.DataFrame:
    """Return the markers with the lowest pass probability, in order."""
    markers = data.markers[rank_by_pass_probability(data.markers, _MAX_ROWS)]
    if data.plots is not None and data.plots["n_amplified_blanks"].sum():
        controls = data.plots.group_by("marker").agg(pl.sum("n_amplified_blanks"))
        markers = markers.join(controls, on="marker", how="left", maintain_order="left")
    return markers.with_columns(
        pl.when(pl.col("position") > 0).then(pl.col("chromosome", "position")),
        pl.col("grade").str.to_titlecase(),
        maf=0.5 - (pl.col("frequency_b") - 0.5).abs(),
    )
