"""The cluster plots of the worst markers, and of some from across the run."""

from collections.abc import Iterable, Iterator
from string.templatelib import Template
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from allelo.core.formatting import format_percentage
from allelo.genetics.genotypes import MAX_PLOIDY, get_genotype_names
from allelo.genetics.observations import PADDING_SAMPLE
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.indexing import select_evenly
from allelo.numerics.reductions import average_probes
from allelo.plots.axes import COORDINATE_SYSTEMS, get_point_style
from allelo.report.charts import ChartFrame, build_axis
from allelo.report.data import ReportData, rank_by_pass_probability
from allelo.report.markup import Markup, Section, render_badge
from allelo.store.cohort import Cohort

PLOT_SIZE = 200  # SVG units
_N_WORST_PLOTS, _N_TYPICAL_PLOTS = 20, 8
_MAX_POINTS_PER_CLASS = 400
_MIN_AXIS_RATIO = 0.5
_AXIS_TITLES = COORDINATE_SYSTEMS["cartesian"].axis_labels
_MARKER_COLUMNS = "chromosome", "position", "quality_index"
_CLASS_NAMES = [
    "other",
    *(name for ploidy in range(1, MAX_PLOIDY + 1) for name in get_genotype_names(ploidy)),
    "none",
]
"""The values of ``plots.axes.classify_points``, in drawing order."""
_FIRST_CLASS_BY_PLOIDY = np.array(
    [0, *(_CLASS_NAMES.index("A" * n) for n in range(1, MAX_PLOIDY + 1))]
)


class ClusterPlot(NamedTuple):
    """A plot's statistics and axes, and the count and SVG path of each class of its points."""

    marker: dict[str, Any]
    frame: ChartFrame
    classes: dict[str, tuple[int, str]]


def render_plot_section(data: ReportData) -> Section | None:
    """Return the worst plots, and some that are evenly spaced among the rest in marker order.

    Many failed plots are sampled across their ranking, since the very worst all look alike.
    """
    grades, failed, title = data.grades, data.failed_plots, "Lowest pass probability"
    if len(failed) > _N_WORST_PLOTS:
        title = f"{_N_WORST_PLOTS} of the {len(failed):,} failed plots, in order of severity"
        worst_grades = failed[select_evenly(np.arange(len(failed)), _N_WORST_PLOTS)]
        others = np.flatnonzero((grades["grade"] == "pass").to_numpy())
    else:
        lowest = rank_by_pass_probability(grades, _N_WORST_PLOTS)
        worst_grades, others = grades[lowest], np.delete(np.arange(len(grades)), lowest)
    shown = worst_grades.vstack(grades[select_evenly(others, _N_TYPICAL_PLOTS)])
    if shown.is_empty():
        return None
    plots = list(_build_plots(data, shown))
    worst, typical = plots[:_N_WORST_PLOTS], plots[_N_WORST_PLOTS:]
    body = [
        t"""<p class="aside">Each point is one measurement, as read. Grey points are controls,
failed samples, or samples without the chromosome. Large clusters are thinned.</p>
<h3>{title}</h3>{render_cluster_plots(worst)}""",
        t"<h3>From across the run</h3>{render_cluster_plots(typical)}" if typical else None,
    ]
    return Section("plots", "Cluster plots", body)


def read_point_classes(cohort: Cohort, rows: Integers) -> Integers:
    """Return the class that ``build_cluster_plot`` takes, with shape (markers, observations)."""
    calls = cohort.layout.read_observation_genotypes(rows, cohort.read_genotypes(rows))
    sample = np.broadcast_to(cohort.read_observations(rows).sample, calls.shape)
    index = sample.clip(0)
    is_expected = np.take_along_axis(cohort.get_ploidy(rows) > 0, index, axis=1)
    is_expected &= (sample >= 0) & ~cohort.is_failed[index]
    genotype_classes = _FIRST_CLASS_BY_PLOIDY[cohort.sample_ploidy[index]] + calls
    return np.where(calls >= 0, genotype_classes, len(_CLASS_NAMES) - 1) * is_expected


def _build_plots(data: ReportData, grades: pl.DataFrame) -> Iterator[ClusterPlot]:
    """Yield the plot of each row of ``grades``."""
    cohort, rows = data.cohort, grades["row"].to_numpy()
    signal, classes = average_probes(cohort.read("signal", rows)), read_point_classes(cohort, rows)
    sample, plate, _ = cohort.read_observations(rows)
    is_member = cohort.layout.get_plot_indices(plate) == grades["plot"].to_numpy()[:, None]
    is_member &= sample != PADDING_SAMPLE
    markers = data.markers[[name for name in _MARKER_COLUMNS if name in data.markers]][rows]
    grades = data.add_plot_counts(grades)
    has_plates = len(cohort.layout.plot_plates) > 1
    for index, plot in enumerate(grades.hstack(markers).to_dicts()):
        plot["plate"] = plot["plate"] if has_plates else None
        points = signal[index, is_member[index]]
        yield build_cluster_plot(plot, points, classes[index, is_member[index]], _fit_frame(points))


def _fit_frame(points: Floats) -> ChartFrame:
    """Return axes that hold the origin and every point.

    Neither is stretched far beyond the other, so that one channel's noise cannot look like signal.
    """
    minima, maxima = (
        function.reduce(points.T.copy(), axis=1, initial=0).tolist()
        for function in (np.fmin, np.fmax)
    )
    axes = []
    for title, minimum, highest in zip(_AXIS_TITLES, minima, maxima, strict=True):
        maximum = max(highest, _MIN_AXIS_RATIO * max(maxima))
        padding = 0.03 * (maximum - minimum) or 1
        axes.append(build_axis(title, maximum + padding, _format_intensity, minimum - padding))
    return ChartFrame(axes[0], axes[1], PLOT_SIZE, PLOT_SIZE)


def _format_intensity(value: float) -> str:
    for divisor, suffix in (1e6, "M"), (1e3, "k"):
        if abs(value) >= divisor:
            return f"{value / divisor:g}{suffix}"
    return f"{value:g}"


def build_cluster_plot(
    marker: dict[str, Any], points: Floats, classes: Integers, frame: ChartFrame
) -> ClusterPlot:
    """Thin each class of point separately, so that rare genotypes all appear.

    ``points`` has shape (observations, 2), with NaN for no reading.
    """
    is_finite = np.isfinite(points[:, 0] + points[:, 1])
    pixels = frame.project_points(*points[is_finite].T).round().astype(int)
    paths, drawn_classes = {}, classes[is_finite]
    for index, count in enumerate(np.bincount(classes).tolist()):
        if count:
            name, members = _CLASS_NAMES[index], pixels[drawn_classes == index]
            members = members[:: 1 + len(members) // _MAX_POINTS_PER_CLASS]
            shape = "m-2-2l4 4m0-4l-4 4" if name == "none" else "h0"  # a cross or a dot
            paths[name] = count, (f"M%d %d{shape}" * len(members)) % tuple(members.ravel().tolist())
    return ClusterPlot(marker, frame, paths)


def render_cluster_plots(plots: Iterable[ClusterPlot]) -> Template:
    """Return a grid of figures, each of which stays on one printed page with its caption."""
    return t'<div class="plots">{map(_render_plot, plots)}</div>'


def _render_plot(plot: ClusterPlot) -> Template:
    marker, paths, counts = plot.marker, [], []
    for name, (count, path) in plot.classes.items():
        label, colour, _ = get_point_style(name)
        css_class, symbol = (
            ("crosses", "\N{MULTIPLICATION SIGN}") if name == "none" else ("dots", "●")
        )
        paths.append(f'<path class="{css_class}" stroke="{colour}" d="{path}"/>')
        if name != "other":
            counts.append(f'<span><b style="color:{colour}">{symbol}</b> {label} {count:,}</span> ')
    index = marker.get("quality_index")
    details = [
        marker.get("plate"),
        marker["position"] and f"{marker['chromosome']}:{marker['position']:,}",
        marker["call_rate"] is not None and f"{format_percentage(marker['call_rate'], 1)} called",
        index is not None and f"index {index:.2f}",
        marker["is_reviewed"] and "reviewed",
    ]
    reasons = (
        t'<p class="reasons" data-grade="{marker["grade"]}">{marker["reasons"]}</p>'
        if marker["reasons"]
        else None
    )
    return t"""<figure><h4>{marker["marker"]} {render_badge(marker["grade"].title())}</h4>
<p class="aside">{" · ".join(str(item) for item in details if item)}</p>
{plot.frame.render_svg(f"Cluster plot of {marker['marker']}", Markup("".join(paths)))}
<figcaption><p class="counts">{Markup("".join(counts))}</p>{reasons}</figcaption></figure>"""
