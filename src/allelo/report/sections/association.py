"""Hardy-Weinberg failures against association rank and quality index, after Hua et al. (2007)."""

from collections.abc import Iterable, Mapping
from string.templatelib import Template
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.analysis.study_design import StudyDesign
from allelo.core.formatting import format_count, format_percentage
from allelo.genetics.chromosomes import Region
from allelo.numerics.array_types import Floats
from allelo.plots.axes import compute_tick_values
from allelo.quality import curves
from allelo.quality.curves import HWE_LEVEL, Curve
from allelo.quality.silhouette import MIN_QUALITY_INDEX
from allelo.report.charts import (
    ChartAxis,
    LineChart,
    build_axis,
    build_histogram_outline,
    format_percentage_tick,
    render_line_chart,
)
from allelo.report.data import ReportData
from allelo.report.markup import Section, render_legend
from allelo.report.sections.cluster_plots import render_cluster_plots
from allelo.report.sections.relative_signals import build_relative_signal_plots

_MIN_MARKERS = 20  # a rate among fewer is mostly noise
_TOP_SIZES = (100, 1000, 10_000, 100_000)
_INDEX_EDGES = np.arange(41) / 40
_INDEX_LABELS = {k / 5: f"{k / 5:g}" for k in range(6)}
_CURVE_LABELS = {
    "all": "all markers",
    "kept": f"kept: quality index of {MIN_QUALITY_INDEX:g} or more",
    "chance": "the most that chance explains, on average",
}


class TopMarkerRates(NamedTuple):
    """The Hardy-Weinberg failure rate and mean call rate of the most associated markers."""

    hwe_failure_rate: float
    call_rate: float


class AssociationSection(NamedTuple):
    """Quality along the association ranking, in sliding windows of ``window`` markers.

    ``top_rates`` is keyed by the number of top markers, and then by ``all`` or ``kept``: before or
    after the quality index filter.
    """

    n_cases: int
    n_controls: int
    window: int
    charts: list[LineChart]
    top_rates: dict[int, dict[str, TopMarkerRates]]


class QualitySection(NamedTuple):
    """The number of markers that have a quality index, and of those that pass its filter."""

    n_indexed: int
    n_kept: int
    charts: list[LineChart]


def render_association_section(data: ReportData) -> Section | None:
    """Return the charts and rates of ``build_association_section``, if there are any."""
    if not (section := build_association_section(data)):
        return None
    cases, controls = (
        format_count(section.n_cases, "case"),
        format_count(section.n_controls, "control"),
    )
    body = t"""<p>Miscalled markers gather among the strongest associations. If failures rise or
the call rate falls towards the left, distrust the top of the list.</p>
{_render_curve_legend(section.charts)}<div class="charts">{map(render_line_chart, section.charts)}
{_render_top_rates(section.top_rates)}</div>
<p class="aside">Polymorphic autosomal markers, ranked by Fisher's exact allele test of {cases}
against {controls}, in windows of {format_count(section.window, "marker")}. A marker fails with an
exact Hardy-Weinberg p-value under {HWE_LEVEL} in the controls.</p>"""
    return Section("association", "Association", body)


def render_quality_section(data: ReportData) -> Section | None:
    """Return the charts of ``build_quality_section``, and plots from across the index's range."""
    if not (section := build_quality_section(data)):
        return None
    n_indexed, n_kept, charts = section
    note = t"""<p class="aside">Failures are among polymorphic autosomal markers, in all samples
with no parent in the cohort. In the middle chart a marker fails under {HWE_LEVEL}.</p>"""
    body = t"""<p>The index says how well a marker's worst cluster stands apart, from -1 to 1. Of
{format_count(n_indexed, "marker")} that have one,
{n_kept:,} ({n_kept / n_indexed:.1%}) reach {MIN_QUALITY_INDEX}.
No call is removed for a low index; filter by markers.tsv.</p>
{_render_curve_legend(charts)}<div class="charts">{map(render_line_chart, charts)}</div>
{note if len(charts) > 1 else None}
<h3>Relative allele signals, from the lowest index to the highest</h3>
{render_cluster_plots(build_relative_signal_plots(data))}"""
    return Section("quality-index", "Quality index", body)


def _render_curve_legend(charts: list[LineChart]) -> Template:
    names = {name for chart in charts for name in chart.curves}
    return render_legend(
        {f"line {key}": text for key, text in _CURVE_LABELS.items() if key in names}
    )


def _render_top_rates(top_rates: dict[int, dict[str, TopMarkerRates]]) -> Template:
    subsets, rows = list(top_rates[max(top_rates)]), []
    for size, by_subset in top_rates.items():
        values = [format_percentage(rates.hwe_failure_rate, 1) for rates in by_subset.values()]
        values += [format_percentage(rates.call_rate) for rates in by_subset.values()]
        cells = [t"<td>{value}</td>" for value in values]
        label = "any rank" if size == max(top_rates) else f"{size:,}"
        rows.append(t"<tr><th>{label}</th>{cells}</tr>")
    return t"""<figure><h4>Among the strongest associations</h4><table class="rates">
<tr><th></th><th colspan="{len(subsets)}">Failing</th><th colspan="{len(subsets)}">Call rate</th>
</tr><tr><th>Top</th>{(t"<th>{name}</th>" for name in subsets * 2)}</tr>{rows}</table></figure>"""


def build_association_section(data: ReportData) -> AssociationSection | None:
    """Return the section, or None without cases and controls or with too few markers."""
    if "association_p" not in data.markers.columns:
        return None
    markers = _select_testable_markers(data).drop_nulls(["association_p", "hwe_p_controls"])
    if not (subsets := _split_by_quality_filter(markers)):
        return None
    # The paper shows the top fifth of 500,000 markers in windows of 2,000.
    n_top = min(len(markers), max(len(markers) // 5, 2000))
    window = int(np.clip(round(n_top // 10, -1), _MIN_MARKERS, 2000))
    top_sizes = [*(size for size in _TOP_SIZES if size < len(markers)), len(markers)]
    top_rates: dict[int, dict[str, TopMarkerRates]] = {size: {} for size in top_sizes}
    failures, call_rates = {}, {}
    for name, subset in subsets.items():
        p = subset["association_p"].to_numpy()
        is_failure = curves.flag_hwe_failures(subset["hwe_p_controls"].to_numpy())
        measures = is_failure, subset["call_rate"].to_numpy()
        failures[name], call_rates[name] = (
            curves.compute_mean_along_ranking(p, values, window=window, n_top=n_top)
            for values in measures
        )
        for size in top_sizes:
            means = (curves.compute_mean_among_top(p, values, size) for values in measures)
            top_rates[size][name] = TopMarkerRates(*means)
    ranks = build_axis("rank by association, strongest first", n_top, "{:,.0f}".format)
    expected = Curve(np.array([0.0, n_top]), np.full(2, HWE_LEVEL))
    charts = [
        _build_failure_chart("Hardy-Weinberg failures in controls", ranks, failures, expected),
        LineChart("Call rate", ranks, _build_rate_axis(call_rates.values()), call_rates),
    ]
    design = StudyDesign.from_cohort(data.cohort)
    n_cases, n_controls = int(design.is_case.sum()), int(design.is_control.sum())
    return AssociationSection(n_cases, n_controls, window, charts, top_rates)


def build_quality_section(data: ReportData) -> QualitySection | None:
    """Return the section, or None if no marker has a quality index."""
    if "quality_index" not in data.markers.columns or not data.markers["quality_index"].count():
        return None
    index = data.markers["quality_index"].drop_nulls().to_numpy()
    charts = [_build_index_histogram(index)]
    markers = _select_testable_markers(data).drop_nulls(["hwe_p"])
    if markers["quality_index"].count() >= _MIN_MARKERS:
        charts += [_plot_failures_by_index(markers), _plot_failures_by_level(markers)]
    return QualitySection(len(index), int((index >= MIN_QUALITY_INDEX).sum()), charts)


def _select_testable_markers(data: ReportData) -> pl.DataFrame:
    """Keep autosomal markers, as in the paper, that are polymorphic; the others pass every test."""
    is_polymorphic = pl.col("frequency_b").is_between(0, 1, closed="none")
    return data.markers.filter(pl.Series(data.cohort.regions == Region.AUTOSOME), is_polymorphic)


def _split_by_quality_filter(markers: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return ``all`` markers and those ``kept`` by the filter, if each has enough markers."""
    subsets = {"all": markers}
    if "quality_index" in markers.columns:
        subsets["kept"] = markers.filter(pl.col("quality_index") >= MIN_QUALITY_INDEX)
    return {name: subset for name, subset in subsets.items() if len(subset) >= _MIN_MARKERS}


def _build_index_histogram(index: Floats) -> LineChart:
    heights = np.histogram(index.clip(0, 1), _INDEX_EDGES)[0]
    cutoff = int(np.searchsorted(_INDEX_EDGES, MIN_QUALITY_INDEX))
    x = ChartAxis("quality index (negative ones at 0)", 0, 1, _INDEX_LABELS)
    y = build_axis("markers", max(1.05 * heights.max(), 5), "{:,.0f}".format)
    areas = {
        "area dropped": build_histogram_outline(_INDEX_EDGES[: cutoff + 1], heights[:cutoff]),
        "area kept": build_histogram_outline(_INDEX_EDGES[cutoff:], heights[cutoff:]),
    }
    return LineChart("Quality index", x, y, areas)


def _plot_failures_by_index(markers: pl.DataFrame) -> LineChart:
    index, hwe_p = markers["quality_index"].to_numpy(), markers["hwe_p"].to_numpy()
    min_count = max(_MIN_MARKERS, len(markers) // 10)  # or else the curve ends in noise
    curve = curves.compute_hwe_failure_by_quality(index, hwe_p, _INDEX_EDGES, min_markers=min_count)
    x = ChartAxis("minimum quality index kept", 0, 1, _INDEX_LABELS)
    expected = Curve(np.array([0.0, 1.0]), np.full(2, HWE_LEVEL))
    return _build_failure_chart("Hardy-Weinberg failures by index", x, {"plain": curve}, expected)


def _plot_failures_by_level(markers: pl.DataFrame) -> LineChart:
    levels = np.linspace(0, HWE_LEVEL, 51)[1:]
    failures = {
        name: curves.compute_hwe_failure_by_level(subset["hwe_p"].to_numpy(), levels)
        for name, subset in _split_by_quality_filter(markers).items()
    }
    x = build_axis("p-value under which a marker fails", HWE_LEVEL, "{:g}".format)
    expected = Curve(levels, levels)
    return _build_failure_chart("Hardy-Weinberg failures by p-value", x, failures, expected)


def _build_failure_chart(
    title: str, x: ChartAxis, failures: Mapping[str, Curve], expected: Curve
) -> LineChart:
    """Chart failure rates beside the rate ``expected`` by chance."""
    lines = {"chance": expected, **failures}
    maximum = np.nanmax(np.concatenate([curve.y for curve in lines.values()]))
    y = build_axis("markers failing", min(1.1 * maximum, 1), format_percentage_tick)
    return LineChart(title, x, y, lines)


def _build_rate_axis(call_rates: Iterable[Curve]) -> ChartAxis:
    """Return an axis that ends at 100%, with ticks at round distances below it."""
    extent = float(np.clip(1.1 * (1 - min(curve.y.min() for curve in call_rates)), 0.001, 1))
    ticks = [1 - distance for distance in compute_tick_values(extent, 5)]
    return ChartAxis(
        "call rate", 1 - extent, 1, {rate: format_percentage_tick(rate) for rate in ticks}
    )
