"""The lists to act on: samples, plates and plots, and what a review has already decided."""

from string.templatelib import Template

import numpy as np
import polars as pl

from allelo.core.formatting import format_count, format_name_list
from allelo.curation.decision_log import DECISION_LOG_FILE
from allelo.curation.patched_reader import EXCLUDED_IN_REVIEW
from allelo.report.columns import CALL_RATE, PLATE, REASONS, SAMPLE, STATUS, Column
from allelo.report.data import ReportData
from allelo.report.markup import Section
from allelo.report.statuses import Status, find_statuses
from allelo.report.tables import render_table
from allelo.store.cohort import Cohort

_MAX_PRINTED_ROWS = 2000
_MAX_PRINTED_MARKERS = 25  # of an array, whose failed markers are filtered and not repeated
_MAX_PLOT_ROWS = 5000


def render_action_section(data: ReportData) -> Section:
    """Return each list, which is only a heading if it is empty, and the review's decisions."""
    parts = _render_reruns, _render_checks, _render_plates, _render_failed_plots, _render_review
    return Section("actions", "Actions", [render(data) for render in parts])


def _render_reruns(data: ReportData) -> Template:
    samples = data.samples[find_statuses(data.samples, Status.FAILED, Status.RERUN)]
    title = _render_title("sample-reruns", "Samples to drop or rerun", len(samples))
    if samples.is_empty():
        return title
    n_failed = len(find_statuses(samples, Status.FAILED))
    notes = []
    if n_failed:
        notes.append(f"Samples marked Failed ({n_failed:,}) have no genotypes. ")
    if not data.summary.n_called_samples:
        notes.append("No genotype was called. Resolve the findings before rerunning any sample. ")
    elif n_doubtful := len(samples) - n_failed:
        notes.append(
            f"Samples marked Rerun ({n_doubtful:,}) are in the exports, but their genotypes are "
            "incomplete or doubtful. "
        )
    source, columns = "samples.tsv", [PLATE, Column("well", "Well")]
    if data.cohort.layout.has_wells:
        source, columns = "rerun.tsv", [Column("wells", "Plate and well")]
        notes.append("rerun.tsv lists the wells and every assay to repeat.")
    table = render_table(
        "sample-rerun-table",
        samples.sort("status", "call_rate", maintain_order=True),
        [SAMPLE, STATUS, *columns, CALL_RATE, REASONS],
        source=source,
        n_visible=_MAX_PRINTED_ROWS,
    )
    return t"{title}<p>{notes}</p>{table}"


def _render_checks(data: ReportData) -> Template:
    samples = data.samples[np.flatnonzero(data.samples["needs_check"].to_numpy())]
    title = _render_title("sample-checks", "Samples to check", len(samples))
    if samples.is_empty():
        return title
    table = render_table(
        "sample-check-table",
        samples,
        [SAMPLE, PLATE, Column("well", "Well"), CALL_RATE, REASONS],
        source="samples.tsv",
        n_visible=_MAX_PRINTED_ROWS,
    )
    return t"""{title}
<p>These were called and are in the exports. Compare them with the project's records.</p>{table}"""


def _render_plates(data: ReportData) -> Template | None:
    if data.plates is None:
        return None
    plates = data.plates[find_statuses(data.plates, Status.FAILED, Status.CHECK)]
    title = _render_title("plate-actions", "Plates to rerun or check", len(plates))
    if plates.is_empty():
        return title
    columns = [PLATE._replace(kind="name"), STATUS, REASONS]
    table = render_table(
        "plate-action-table", plates, columns, source="plates.tsv", n_visible=_MAX_PRINTED_ROWS
    )
    return t"{title}{table}"


def _render_failed_plots(data: ReportData) -> Template:
    plots, has_plates = data.failed_plots, len(data.cohort.layout.plot_plates) > 1
    heading = "Assays with failed plots" if has_plates else f"Failing {data.marker_noun}s"
    title = _render_title("failed-plots", heading, plots["row"].n_unique())
    n_graded = int(np.count_nonzero(np.bincount(data.grades["row"].to_numpy())))
    if n_empty := len(data.markers) - n_graded:
        count = format_count(n_empty, data.marker_noun)
        title += t"<p>Not counted here: {count} that had nothing to call.</p>"
    if plots.is_empty():
        return title
    plots = data.add_plot_counts(plots)
    if plots["is_reviewed"].any():
        graded_by = pl.when("is_reviewed").then(pl.lit("Review")).otherwise(pl.lit("Automatic"))
        plots = plots.with_columns(graded_by=graded_by)
    columns = [
        Column("marker", data.marker_noun.title(), "name"),
        *[PLATE] * has_plates,
        CALL_RATE,
        Column("graded_by", "Graded by"),
        REASONS,
    ]
    table = render_table(
        "failed-plot-table",
        plots.head(_MAX_PLOT_ROWS),
        columns,
        source="markers.tsv" if data.plots is None else "plots.tsv",
        n_visible=_MAX_PRINTED_MARKERS if data.plots is None else _MAX_PRINTED_ROWS,
        n_total=len(plots),
    )
    return t"{title}<p>{_describe_failed_calls(data, plots)}</p>{table}"


def _describe_failed_calls(data: ReportData, plots: pl.DataFrame) -> Template:
    """Say how many plots failed, and what became of their calls."""
    n_calls = sum(int(counts.to_numpy().sum()) for counts in plots["n_aa", "n_ab", "n_bb"])
    n_reviewed = plots["is_reviewed"].sum()
    parts = [t"{len(plots):,} of {format_count(len(data.grades), 'cluster plot')} failed. "]
    if data.plots is not None and n_reviewed:
        parts.append(t"The calls of the {n_reviewed:,} failed in review were withdrawn. ")
    if n_calls:
        filtering = "The FILTER column of a VCF marks them."
        if len(data.cohort.layout.plot_plates) > 1:
            filtering = (
                "An assay fails as a whole, and a VCF marks it, only if most of its plots do."
            )
        parts.append(t"""<b>Failed plots still hold {format_count(n_calls, "call")}</b>, which
count in the call rates and are in the exports, unless those were made with
<code>--passing-only</code>. {filtering} """)
    else:
        parts.append(t"They hold no calls. ")
    if n_calls and n_reviewed < len(plots):
        parts.append(t"Drop the failed plots, or judge them with <code>allelo review</code>.")
    return t"{parts}"


def _render_review(data: ReportData) -> Template:
    cohort = data.cohort
    failures = data.summary.set_aside
    excluded = [name for name, failure in failures.items() if failure == EXCLUDED_IN_REVIEW]
    exclusion = t"<p>Excluded {format_name_list(excluded, 'sample')}, as listed above.</p>"
    if cohort.manual_grades.is_empty() and cohort.manual_calls.is_empty():
        title = _render_title("review", "Review decisions", len(excluded))
        return t"{title}{exclusion if excluded else t'<p>Every grade is automatic.</p>'}"
    decisions = cohort.manual_grades.with_columns(pl.col("grade").str.to_titlecase())
    if len(cohort.manual_calls):
        edits = _count_edits(cohort)
        decisions = decisions.join(edits, on=["row", "plot"], how="full", coalesce=True)
    title = _render_title("review", "Review decisions", len(decisions) + len(excluded))
    decisions = decisions.sort("row", "plot")
    decisions = decisions.with_columns(
        marker=cohort.markers["marker"].gather(decisions["row"]),
        plate=cohort.layout.plot_plates.gather(decisions["plot"]),
    )
    columns = [
        Column("marker", data.marker_noun.title(), "name"),
        PLATE,
        Column("grade", "Grade given", "status"),
        Column("n_edits", "Calls changed", "count"),
    ]
    table = render_table("review-table", decisions, columns, source=DECISION_LOG_FILE.as_posix())
    return t"""{title}<p>The counts, call rates and plots in this report include these decisions.
</p>{exclusion if excluded else None}{table}"""


def _count_edits(cohort: Cohort) -> pl.DataFrame:
    """Return the number of edited calls, ``n_edits``, for each ``row`` and ``plot`` with any."""
    edits = cohort.manual_calls
    rows = edits["row"].unique().sort()
    plates = cohort.read_observations(rows.to_numpy()).plate
    layouts = rows.search_sorted(edits["row"]).to_numpy() % len(plates)  # arrays share one layout
    plots = cohort.layout.get_plot_indices(plates[layouts, edits["observation"].to_numpy()])
    return edits.group_by("row", plot=pl.Series(plots, dtype=pl.UInt32)).len("n_edits")


def _render_title(anchor: str, title: str, count: int) -> Template:
    text = f"{count:,}" if count else "none"
    return t'<h3 id="{anchor}">{title} <span class="count">{text}</span></h3>'
