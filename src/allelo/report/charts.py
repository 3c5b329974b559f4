"""Axes, line charts and bar charts as inline SVG.

Matplotlib would take 88 ms and 73 kB for each of about 45 plots.
"""

from collections.abc import Callable, Iterable, Mapping
from html import escape
from itertools import pairwise
from string.templatelib import Template
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.numerics.array_types import Floats, Integers
from allelo.plots.axes import compute_tick_values
from allelo.quality.curves import Curve
from allelo.report.markup import Content, Markup

_CALL_RATE_EDGES = [0.0, 0.5, 0.8, 0.9, 0.95, 0.97, 0.98, 0.99, 0.995, 1.0]
_LEFT, _TOP, _RIGHT, _BOTTOM = 54, 8, 14, 38  # margins, in SVG units


class ChartAxis(NamedTuple):
    """A linear axis. ``labels`` maps the value of each tick to its text."""

    title: str
    minimum: float
    maximum: float
    labels: Mapping[float, str]

    def normalise_values(self, values: Floats) -> Floats:
        """Map the axis's range onto 0 to 1."""
        return np.asarray((values - self.minimum) / (self.maximum - self.minimum))

    def locate_ticks(self, start: int, end: int) -> list[tuple[int, str]]:
        """Return each tick's coordinate, on an axis from ``start`` to ``end``, and its HTML."""
        scale = (end - start) / (self.maximum - self.minimum)
        return [
            (round(start + (value - self.minimum) * scale), escape(text))
            for value, text in self.labels.items()
        ]


class ChartFrame(NamedTuple):
    """Two axes around an area of ``width`` by ``height`` SVG units."""

    x: ChartAxis
    y: ChartAxis
    width: int = 320
    height: int = 210

    def project_points(self, x: Floats, y: Floats) -> Floats:
        """Return SVG coordinates, with shape (points, 2)."""
        rows = self.height * (1 - self.y.normalise_values(y))
        return np.column_stack([self.width * self.x.normalise_values(x), rows])

    def render_svg(self, label: str, content: Content) -> Template:
        """Return ``content`` over the grid, the ticks and the titles of the axes."""
        x, y, width, height = self
        columns, rows = x.locate_ticks(0, width), y.locate_ticks(height, 0)
        grid = [f"M{column} 0V{height}" for column, _ in columns]
        grid += [f"M0 {row}H{width}" for row, _ in rows]
        x_ticks = (
            f'<text x="{column}" y="{height + 15}">{text}</text>' for column, text in columns
        )
        y_ticks = (f'<text x="-6" y="{row + 4}">{text}</text>' for row, text in rows)
        box = f"{-_LEFT} {-_TOP} {_LEFT + width + _RIGHT} {_TOP + height + _BOTTOM}"
        axes = f"""<svg class="chart" viewBox="{box}" role="img" aria-label="{escape(label)}">
<path class="grid" d="{"".join(grid)}"/><path class="axis" d="M0 0V{height}H{width}"/>
<g text-anchor="end">{"".join(y_ticks)}</g><g text-anchor="middle">{"".join(x_ticks)}
<text x="{width // 2}" y="{height + 33}">{escape(x.title)}</text>
<text transform="translate(-43 {height // 2}) rotate(-90)">{escape(y.title)}</text></g>"""
        return t"{Markup(axes)}{content}</svg>"


class LineChart(NamedTuple):
    """A chart of ``curves``, which are keyed by CSS class."""

    title: str
    x: ChartAxis
    y: ChartAxis
    curves: Mapping[str, Curve]


def build_axis(
    title: str, maximum: float, format_label: Callable[[float], str], minimum: float = 0
) -> ChartAxis:
    """Return an axis with ticks at round values."""
    ticks = compute_tick_values(maximum, 5, minimum=minimum)
    return ChartAxis(title, minimum, maximum, {value: format_label(value) for value in ticks})


def format_percentage_tick(fraction: float) -> str:
    """Return a fraction in percent, with as few digits as it needs."""
    return f"{100 * fraction:g}%"


def build_histogram_outline(edges: Floats, heights: Integers) -> Curve:
    """Return the step curve around a histogram's bars, starting and ending at height 0."""
    return Curve(np.repeat(edges, 2), np.pad(np.repeat(heights, 2), 1).astype(float))


def render_line_chart(chart: LineChart) -> Template:
    """Return a titled figure. Points that are not finite are skipped."""
    frame, paths = ChartFrame(chart.x, chart.y), []
    for css_class, curve in chart.curves.items():
        points = frame.project_points(curve.x, curve.y)
        points = points[np.isfinite(points).all(axis=1)]
        if segments := "L".join(f"{x:.1f} {y:.1f}" for x, y in points.tolist()):
            # The empty last segment makes a single point visible.
            paths.append(t'<path class="line {css_class}" d="M{segments}h0"/>')
    return t"<figure><h4>{chart.title}</h4>{frame.render_svg(chart.title, paths)}</figure>"


def render_call_rate_histogram(title: str, call_rates: pl.Series) -> Template:
    """Return bars for bins that narrow towards 100%, with the highest bin first."""
    counts = np.histogram(call_rates.to_numpy(), _CALL_RATE_EDGES)[0].tolist()  # omits NaN
    labels = (f"{100 * low:g} to {100 * high:g}%" for low, high in pairwise(_CALL_RATE_EDGES))
    return _render_bars(title, list(zip(labels, counts, strict=True))[::-1])


def render_frequency_bars(title: str, counts: Iterable[tuple[str, int]]) -> Template | None:
    """Return a bar for each non-zero count, by descending count and then by label."""
    ranked = sorted((item for item in counts if item[1]), key=lambda item: (-item[1], item[0]))
    return _render_bars(title, ranked) if ranked else None


def _render_bars(title: str, counts: list[tuple[str, int]]) -> Template:
    """Draw the bars as SVG, which browsers print even when they leave out backgrounds."""
    maximum = max(count for _, count in counts) or 1
    rows = (
        t'<span>{label}</span><span class="number">{count:,}</span><svg aria-hidden="true">'
        t'<rect width="{max(count / maximum, 0.01 * bool(count)):.1%}" height="100%"/></svg>'
        for label, count in counts
    )
    return t'<figure><h4>{title}</h4><div class="bars">{rows}</div></figure>'
