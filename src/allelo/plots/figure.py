"""What the Matplotlib views share: the style, the scatter plot and the legend."""

import io
from collections.abc import Generator
from contextlib import contextmanager
from itertools import cycle, product
from typing import Any, NamedTuple, override

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from allelo.plots.axes import (
    GROUP_COLOURS,
    CoordinateSystem,
    PointStyle,
    classify_points,
    get_point_style,
    sort_point_classes,
)
from allelo.store.cohort import Cohort

_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "savefig.dpi": 300,
    "svg.fonttype": "none",
    "text.parse_math": False,  # names come from input files, and may contain dollar signs
}
_SCREEN_DPI = 110
_MAX_LEGEND_ENTRIES = 21
_MAX_VECTOR_POINTS = 5000


class PlotData(NamedTuple):
    """The input of a view of one marker.

    Attributes
    ----------
    row
        The marker's row in the store.
    observations
        The selected rows of its observation table, with their index in ``observation``.
    colour_by
        ``genotype`` or ``plate``.
    """

    cohort: Cohort
    row: int
    observations: pl.DataFrame
    colour_by: str


class StyledFigure(Figure):
    """A figure that keeps its style when it is saved, and that notebooks show without pyplot."""

    @override
    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(_STYLE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=_SCREEN_DPI)
        return file.getvalue()


@contextmanager
def open_styled_figure() -> Generator[Figure]:
    """Yield an empty figure. What is drawn inside the context has the package's style."""
    with matplotlib.rc_context(_STYLE):
        yield StyledFigure()


def draw_scatter(
    axes: Axes, observations: pl.DataFrame, coordinates: CoordinateSystem, colour_by: str
) -> None:
    """Draw a point for each row of an observation table, and label and scale the axes."""
    points = coordinates.project_points(observations)
    size = 16 if len(points) < 500 else 8 if len(points) < _MAX_VECTOR_POINTS else 3
    # Grouped before projection, so that a plate with no point to draw keeps its legend's colour.
    for style, members in _group_points(observations, colour_by):
        group = coordinates.project_points(members)
        axes.scatter(
            group["plot_x"],
            group["plot_y"],
            s=size,
            color=style.colour,
            marker=style.shape,
            alpha=0.8,
            linewidths=0.8 * (style.shape == "x"),
            rasterized=len(points) > _MAX_VECTOR_POINTS,
        )
    axes.set(xlabel=coordinates.axis_labels[0], ylabel=coordinates.axis_labels[1])
    if coordinates.x_range:
        axes.set_xlim(coordinates.x_range[0] - 0.03, coordinates.x_range[1] + 0.03)
    else:
        maximum = points["plot_x", "plot_y"].to_numpy().max(initial=0)
        axes.update_datalim([(0, 0), (maximum, maximum)])
        axes.autoscale_view()


def add_legend(figure: Figure, data: PlotData) -> None:
    """Add a legend with the size of each group, unless there are too many groups."""
    groups = _group_points(data.observations, data.colour_by)
    if 0 < len(groups) <= _MAX_LEGEND_ENTRIES:
        axes = figure.axes[0]
        figure.legend(
            [axes.scatter([], [], s=24, c=style.colour, marker=style.shape) for style, _ in groups],
            [f"{style.label} ({len(observations):,})" for style, observations in groups],
            loc="outside lower center",
            ncols=min(len(groups), 3 if figure.get_figwidth() < 6 else 5),
            handletextpad=0.1,
            columnspacing=1,
        )


def _group_points(
    observations: pl.DataFrame, colour_by: str
) -> list[tuple[PointStyle, pl.DataFrame]]:
    """Return the style and rows of each plate, or of each class of point."""
    if colour_by == "genotype":
        classes = observations.select(classify_points()).to_series()
        names = sort_point_classes(classes.unique())
        return [(get_point_style(name), observations.filter(classes == name)) for name in names]
    plates = observations.sort("plate").partition_by("plate")
    return [
        (PointStyle(plate["plate"][0] or "no plate", colour, shape), plate)
        for plate, (shape, colour) in zip(plates, cycle(product("o^s", GROUP_COLOURS)))
    ]
