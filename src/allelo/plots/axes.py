"""Coordinate systems, axis ticks and point styles, shared by figures, the report and the review.

The diploid colours are Okabe and Ito's, which colour-blind readers can distinguish.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl


class CoordinateSystem(NamedTuple):
    """Plot coordinates, as expressions of the intensity columns ``x`` and ``y``.

    ``x_range`` is the range of the horizontal axis, if it is fixed.
    """

    x: pl.Expr
    y: pl.Expr
    axis_labels: tuple[str, str]
    x_range: tuple[float, float] | None = None

    def project_points(self, observations: pl.DataFrame) -> pl.DataFrame:
        """Add ``plot_x`` and ``plot_y``, and drop the rows at which either is not finite."""
        points = observations.with_columns(plot_x=self.x, plot_y=self.y)
        return points.filter(pl.col("plot_x").is_finite(), pl.col("plot_y").is_finite())


_A, _B = pl.col("x").clip(0), pl.col("y").clip(0)
COORDINATE_SYSTEMS = {
    "cartesian": CoordinateSystem(pl.col("x"), pl.col("y"), ("Allele A signal", "Allele B signal")),
    "polar": CoordinateSystem(
        pl.arctan2(_B, _A) * (2 / math.pi), _A + _B, ("Theta", "R = A + B"), (0, 1)
    ),
    "p-plot": CoordinateSystem(
        _A / (_A + _B), (_A + _B).log10(), ("A / (A + B)", "log10(A + B)"), (0, 1)
    ),
}


def compute_tick_values(
    maximum: float, max_intervals: int = 4, *, minimum: float = 0
) -> list[float]:
    """Return the multiples of 1, 2 or 5 times a power of ten from ``minimum`` to ``maximum``.

    Matplotlib's locator does the same, but importing it would add 0.65 s to every run.

    Examples
    --------
    >>> compute_tick_values(730)
    [0.0, 200.0, 400.0, 600.0]
    >>> compute_tick_values(12, minimum=-7)
    [-5.0, 0.0, 5.0, 10.0]
    """
    if (extent := maximum - minimum) <= 0:
        return [float(minimum)]
    magnitude = 10.0 ** math.floor(math.log10(extent / max_intervals))
    steps = (magnitude * factor for factor in (1, 2, 5, 10))
    step = next(step for step in steps if extent / step <= max_intervals)
    first, last = math.ceil(minimum / step - 1e-9), math.floor(maximum / step + 1e-9)
    return [index * step for index in range(first, last + 1)]


class PointStyle(NamedTuple):
    """A legend label, a colour, and a Matplotlib marker that keeps greyscale prints legible."""

    label: str
    colour: str
    shape: str


POINT_STYLES = {
    "other": PointStyle("control or set aside", "#a8a8a8", "s"),
    "AA": PointStyle("AA", "#0072b2", "o"),
    "AB": PointStyle("AB", "#009e73", "D"),
    "BB": PointStyle("BB", "#e69f00", "^"),
    "none": PointStyle("no call", "#000000", "x"),
}
"""The style of each class of point in a diploid, in drawing order."""
# The colour and shape of polyploid heterozygotes with 1, 2 and 3 copies of the minor allele.
_MINOR_B_STYLES = ("#cc79a7", "v"), ("#56b4e9", "P"), ("#8c510a", "<")
_MINOR_A_STYLES = ("#6a3d9a", "p"), ("#d55e00", "*"), ("#3d4f66", ">")
GROUP_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")


def classify_points() -> pl.Expr:
    """Return an expression for each observation's class: its call, ``none`` or ``other``."""
    is_sample = pl.col("role") == "sample"
    return pl.when(is_sample).then(pl.col("call").fill_null("none")).otherwise(pl.lit("other"))


def get_point_style(point_class: str) -> PointStyle:
    """Return the style of a value of ``classify_points``, which may be a genotype of any ploidy.

    Homozygotes and balanced heterozygotes look the same at every ploidy.

    Examples
    --------
    >>> get_point_style("AABB")
    PointStyle(label='AABB', colour='#009e73', shape='D')
    """
    if point_class in POINT_STYLES:
        return POINT_STYLES[point_class]
    n_a, n_b = point_class.count("A"), point_class.count("B")
    if n_a == n_b or not (n_a and n_b):
        return POINT_STYLES[point_class[0] + point_class[-1]]._replace(label=point_class)
    styles = _MINOR_B_STYLES if n_b < n_a else _MINOR_A_STYLES
    return PointStyle(point_class, *styles[min(n_a, n_b) - 1])


def sort_point_classes(point_classes: Iterable[str]) -> list[str]:
    """Return the distinct classes in drawing order: genotypes by ploidy and then by dosage.

    Examples
    --------
    >>> sort_point_classes(["none", "ABBB", "AAAB", "BB", "other", "BB"])
    ['other', 'BB', 'AAAB', 'ABBB', 'none']
    """
    return sorted(
        set(point_classes), key=lambda name: (name != "other", name == "none", len(name), name)
    )
