"""Standard plate shapes, and the row and column that a well's name denotes."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

import polars as pl

PLATE_SHAPES = (8, 12), (16, 24), (32, 48)
"""The rows and columns of 96-, 384- and 1,536-well plates."""
NUMBERED_PLATE_SHAPES = PLATE_SHAPES[:2]
"""The plates whose wells an instrument may number, in row-major order from 1."""
ROW_NAMES = (*ascii_uppercase, "AA", "AB", "AC", "AD", "AE", "AF")
"""Those of the largest plate."""
_LETTERED_WELL = re.compile(r"([A-Z]|A[A-F])\s?(0?[1-9]|[1-9]\d)")
_NUMBERED_WELL = re.compile(r"0*([1-9]\d{0,2})")
_FLUIDIGM_INLET = re.compile(r"S(\d{1,3})(?:-A\d+)?")


class WellPositions(NamedTuple):
    """Each well's zero-based row and column, or None; and whether they are Fluidigm inlets."""

    positions: list[tuple[int, int] | None]
    are_inlets: bool


def strip_assay_inlet(well: pl.Expr) -> pl.Expr:
    """Name a Fluidigm chamber, such as S96-A01, after its sample inlet, S96."""
    return well.str.replace(r"^(S\d+)-A\d+$", "$1")


def locate_wells(wells: Sequence[str | None]) -> WellPositions:
    """Return the positions that the names of one plate's wells denote.

    A name may be a position (B07), a number (19) on the smallest plate that holds the highest
    number, or a Fluidigm sample inlet (S19), which is laid out like its number. S19 is a position
    if the plate has other rows too.

    Examples
    --------
    >>> locate_wells(["B07", "19", "AF48", "tube", None]).positions
    [(1, 6), (1, 6), (31, 47), None, None]
    >>> locate_wells(["S01", "S96-A07"])
    WellPositions(positions=[(0, 0), (7, 11)], are_inlets=True)
    """
    names = [(well or "").upper() for well in wells]
    if are_inlets := all(_FLUIDIGM_INLET.fullmatch(name) for name in names if name):
        names = [name[1:].partition("-")[0] for name in names]
    numbers = [int(match[1]) if (match := _NUMBERED_WELL.fullmatch(name)) else 0 for name in names]
    (small_rows, small_columns), (_, large_columns) = NUMBERED_PLATE_SHAPES
    is_small = max(numbers, default=0) <= small_rows * small_columns
    n_columns = small_columns if is_small else large_columns
    positions = [
        divmod(number - 1, n_columns) if number else _locate_lettered_well(name)
        for name, number in zip(names, numbers, strict=True)
    ]
    return WellPositions(positions, are_inlets)


def _locate_lettered_well(name: str) -> tuple[int, int] | None:
    match = _LETTERED_WELL.fullmatch(name)
    return (ROW_NAMES.index(match[1]), int(match[2]) - 1) if match else None
