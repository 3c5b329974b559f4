"""Scatter charts whose points name their samples, at a size that no cohort can exceed."""

from collections.abc import Iterable, Mapping
from html import escape
from string.templatelib import Template
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.numerics.array_types import Floats, Integers
from allelo.report.charts import ChartAxis, ChartFrame, build_axis, format_percentage_tick
from allelo.report.columns import Column
from allelo.report.markup import Markup, render_legend

_MAX_EXACT_POINTS = 2000
_COARSE_CELL = 5  # SVG units, just under a point's diameter
_RADIUS, _RADIUS_PER_DECADE = 3, 2  # a dot grows with the number of points that coincide in it
_MAX_NAMED = 3
_MAX_LABELS, _MAX_LABEL_LENGTH = 5, 20
_CHARACTER_WIDTH, _LINE_HEIGHT, _LABEL_OFFSET = 7, 11, 6
_PADDING = 0.04


class ScatterAxis(NamedTuple):
    """A numeric column, and any values that its axis spans whatever the data."""

    column: Column
    spanned: tuple[float, ...] = ()

    def fit_values(self, values: Floats) -> ChartAxis:
        """Return an axis that extends slightly beyond ``values``."""
        limits = np.concatenate([values, self.spanned])
        padding = _PADDING * float(np.ptp(limits)) or _PADDING
        is_fraction = self.column.kind == "percentage"
        format_label = format_percentage_tick if is_fraction else "{:g}".format
        minimum, maximum = float(limits.min()) - padding, float(limits.max()) + padding
        return build_axis(self.column.title, maximum, format_label, minimum)


class ScatterChart(NamedTuple):
    """A chart of two columns of a table.

    Attributes
    ----------
    groups
        The legend's label for each group, by CSS class and in drawing order.
    labelled_groups
        The groups whose outermost points are named beside them, so that a print identifies them.
    is_linked
        Whether each point is one sample, which a click finds in the sample table.
    """

    title: str
    note: str
    x: ScatterAxis
    y: ScatterAxis
    groups: Mapping[str, str]
    labelled_groups: tuple[str, ...] = ()
    is_linked: bool = True


class Circle(NamedTuple):
    """A dot or a well. ``group`` is its CSS class, and ``name`` the sample that a click finds."""

    x: int
    y: int
    radius: float
    group: str
    name: str
    tooltip: str


def render_scatter_chart(
    chart: ScatterChart, table: pl.DataFrame, names: pl.Series, group_indices: Integers
) -> Template | None:
    """Return a figure, or None if the table has no point with both coordinates.

    Each row of ``table`` has a name and an index into ``chart.groups``, or -1 to leave it out.
    """
    columns = chart.x.column, chart.y.column
    if any(column.name not in table for column in columns):
        return None
    x, y = (table[column.name].to_numpy().astype(float) for column in columns)
    rows = np.flatnonzero(np.isfinite(x + y) & (group_indices >= 0))
    if not len(rows):
        return None
    frame = ChartFrame(chart.x.fit_values(x[rows]), chart.y.fit_values(y[rows]))
    positions = np.zeros((len(table), 2), int)
    positions[rows] = frame.project_points(x[rows], y[rows]).round()
    cell_size = 1 if len(rows) <= _MAX_EXACT_POINTS else _COARSE_CELL
    members, counts = _merge_overlapping(rows, positions[rows] // cell_size, group_indices[rows])
    top, groups = members[:, 0], list(chart.groups)
    growth = np.log10(counts) * (_RADIUS_PER_DECADE if cell_size == 1 else 0)
    member_names = np.array(names[members.ravel()].to_list(), object).reshape(members.shape)
    tooltips = (
        f"{_join_names(listed, count)}\n{columns[0].title}: {x_text}\n{columns[1].title}: {y_text}"
        for listed, count, x_text, y_text in zip(
            member_names.tolist(),
            counts.tolist(),
            columns[0].format_numbers(x[top]),
            columns[1].format_numbers(y[top]),
            strict=True,
        )
    )
    circles = list(
        map(
            Circle,
            *positions[top].T.tolist(),
            (_RADIUS + growth).round(1).tolist(),
            [groups[index] for index in group_indices[top].tolist()],
            member_names[:, 0] if chart.is_linked else [""] * len(top),
            tooltips,
            strict=True,
        )
    )
    is_labelled = np.array([group in chart.labelled_groups for group in groups])
    candidates = np.flatnonzero(is_labelled[group_indices[top]] & (counts == 1))
    labels = _render_labels(circles, positions[top], candidates, frame.width)
    present = [groups[index] for index in np.flatnonzero(np.bincount(group_indices[rows]))]
    legend = render_legend({group: chart.groups[group] for group in present})
    content = t'<g class="points">{render_circles(circles)}</g>{labels}'
    return t"""<figure class="identifiable"><h4>{chart.title}</h4>
{frame.render_svg(chart.title, content)}
<figcaption>{legend}{chart.note}</figcaption></figure>"""


def render_circles(circles: Iterable[Circle]) -> Markup:
    """Return SVG circles for ``static/charts.js`` to identify."""
    return Markup(
        "".join(
            f'<circle cx="{x}" cy="{y}" r="{radius}" class="{group}" data-name="{escape(name)}">'
            f"<title>{escape(tooltip, quote=False)}</title></circle>"
            for x, y, radius, group, name, tooltip in circles
        )
    )


def _merge_overlapping(
    rows: Integers, cells: Integers, group_indices: Integers
) -> tuple[Integers, Integers]:
    """Merge the ``rows`` whose ``cells``, of shape (rows, 2), are equal.

    Returns
    -------
    members : shape (cells, _MAX_NAMED)
        The first rows of each cell, the last group's first. The cells are in drawing order.
    counts
        The number of rows in each cell. Any ``members`` beyond it are padding.
    """
    keys = cells[:, 0] << 16 | cells[:, 1]
    order = np.lexsort((-group_indices, keys))
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    members = order.take(starts[:, None] + np.arange(_MAX_NAMED), mode="clip")
    drawing_order = np.lexsort((-members[:, 0], group_indices[members[:, 0]]))
    return rows[members[drawing_order]], counts[drawing_order]


def _join_names(names: list[str], count: int) -> str:
    listed = ", ".join(names[:count])
    return listed if count <= len(names) else f"{listed} and {count - len(names)} more"


def _render_labels(
    circles: list[Circle], positions: Integers, candidates: Integers, width: int
) -> list[Template]:
    """Name the outermost ``candidates``, where a label would cover no point or label."""
    if not len(candidates):
        return []
    distances = np.abs(positions[candidates] - np.median(positions, axis=0)).sum(axis=1)
    ranked = candidates[np.argsort(-distances, kind="stable")]
    occupied = positions[:, [0, 0, 1]]  # the left edge, right edge and row of each obstacle
    labels = []
    for index in ranked[: 4 * _MAX_LABELS].tolist():
        x, y, _, _, name, _ = circles[index]
        name = name if len(name) <= _MAX_LABEL_LENGTH else f"{name[: _MAX_LABEL_LENGTH - 1]}…"
        anchor, direction = ("end", -1) if 2 * x > width else ("start", 1)
        start = x + direction * _LABEL_OFFSET
        left, right = sorted([start, start + direction * _CHARACTER_WIDTH * len(name)])
        is_beside = (occupied[:, 0] <= right) & (occupied[:, 1] >= left)
        if not (is_beside & (np.abs(occupied[:, 2] - y) < _LINE_HEIGHT)).any():
            occupied = np.vstack([occupied, [left, right, y]])
            labels.append(
                t'<text class="label" x="{start}" y="{y + 3}" text-anchor="{anchor}">{name}</text>'
            )
            if len(labels) == _MAX_LABELS:
                break
    return labels
