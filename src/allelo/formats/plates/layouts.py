"""Normalise well names, and read plate layouts: each well's sample and assay, as a list or grid."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from string import ascii_uppercase

import polars as pl

from allelo.core.errors import InputError
from allelo.formats.column_names import MARKER_KEYS, PLATE_KEYS, SAMPLE_KEYS, WELL_KEYS
from allelo.formats.delimited.numbers import normalise_integer_text
from allelo.formats.delimited.table import DelimitedTable
from allelo.genetics.plate_geometry import NUMBERED_PLATE_SHAPES, strip_assay_inlet
from allelo.numerics.frames import map_distinct_rows

LAYOUT_CONTENT_COLUMNS = ("sample", "marker")
_COLUMN_KEYS = {
    "plate": (*PLATE_KEYS, "sampleplate"),
    "well": ("wellposition", *WELL_KEYS, "samplewell", "position", "pos"),
    "sample": (*SAMPLE_KEYS, "name"),
    "marker": MARKER_KEYS,
}
_MIN_GRID_COLUMNS = 6


def is_list_layout(table: DelimitedTable) -> bool:
    """Return whether the header has a plate or well column, and a sample or marker column."""
    names = table.find_columns(_COLUMN_KEYS).keys()
    return bool(names & set(LAYOUT_CONTENT_COLUMNS)) and bool(names & {"plate", "well"})


def is_grid_layout(table: DelimitedTable) -> bool:
    """Return whether the header numbers a plate's columns from 1."""
    return is_grid_header(table.header)


def is_grid_header(cells: Sequence[str]) -> bool:
    """Return whether the cells after the first count from 1."""
    numbers = [cell.lstrip("0") for cell in cells[1:] if cell]
    is_consecutive = numbers == [str(i + 1) for i in range(len(numbers))]
    return is_consecutive and len(numbers) >= _MIN_GRID_COLUMNS


def read_list_layout(table: DelimitedTable) -> pl.DataFrame:
    """Return those of ``plate``, ``well``, ``sample`` and ``marker`` that the table has."""
    return _validate_layout(table, table.read_text(table.find_columns(_COLUMN_KEYS)))


def read_grid_layout(table: DelimitedTable) -> pl.DataFrame:
    """Return ``well`` and ``sample``, or ``marker`` if the top left cell is a word like "Assay"."""
    role = "marker" if table.keys[0].removesuffix("s") in _COLUMN_KEYS["marker"] else "sample"
    columns = {table.header[index]: index for index in table.named_columns if index}
    grid = table.read_text({"row": 0} | columns, required=["row"])
    if len(duplicates := grid.filter(~pl.col("row").is_first_distinct())):
        remedy = "Give one plate per file, or a list with the columns plate, well and sample"
        raise table.make_error("a second plate begins here", remedy, duplicates["line"][0])
    rows = grid.unpivot(index=["row", "line"], value_name=role)
    return _validate_layout(table, rows.select(role, "line", well=pl.concat_str("row", "variable")))


def read_sheet_layout(table: DelimitedTable) -> pl.DataFrame | None:
    """Return the layout in a sample sheet, or None unless it assigns one sample to each well."""
    if "well" in table.find_columns(_COLUMN_KEYS):
        with suppress(InputError):
            return read_list_layout(table)
    return None


def get_layout_key_columns(layout: pl.DataFrame) -> list[str]:
    """Return those of ``plate`` and ``well`` that ``layout`` has, which identify its rows."""
    return [name for name in ("plate", "well") if name in layout.columns]


def _validate_layout(table: DelimitedTable, rows: pl.DataFrame) -> pl.DataFrame:
    """Drop empty rows, empty columns and exact duplicates; require complete and unique keys."""
    contents = [name for name in LAYOUT_CONTENT_COLUMNS if name in rows.columns]
    rows = rows.filter(pl.any_horizontal(pl.col(contents).is_not_null()))
    rows = rows.select(column.name for column in rows if column.count())
    if not (keys := get_layout_key_columns(rows)):
        raise table.make_error("the layout names no well", "Fill in its wells and their contents")
    if len(incomplete := rows.filter(pl.any_horizontal(pl.col(keys).is_null()))):
        cause = f"the row has no {' or no '.join(keys)}"
        raise table.make_error(cause, "Complete or delete it", incomplete["line"][0])
    rows = rows.with_columns(map(make_layout_key, keys))
    rows = rows.unique(rows.drop("line").columns, keep="first", maintain_order=True)
    if len(duplicates := rows.filter(~pl.struct(keys).is_first_distinct())):
        cause = f"{keys[-1]} {duplicates[keys[-1]][0]} is listed twice, with different contents"
        remedy = "Delete the incorrect row, or add a plate column"
        raise table.make_error(cause, remedy, duplicates["line"][0])
    return rows.drop("line")


def normalise_well_names(wells: pl.DataFrame) -> pl.DataFrame:
    """Convert ``well`` to conventional names, and set ``sample`` to null where it equals ``well``.

    A Fluidigm chamber such as S96-A01 is named after its sample inlet, S96. The rows of each
    ``file`` must be adjacent.
    """
    well = pl.col("well")
    name = strip_assay_inlet(normalise_integer_text(well))
    wells = wells.with_columns(map_distinct_rows(lambda rows: rows.select(name), wells[["well"]]))
    if wells["well"].str.contains(r"^\d+$").any():
        files = wells["file", "well", "sample"].partition_by("file")
        names = [name for rows in files for name in _convert_well_numbers(rows)]
        wells = wells.with_columns(well=pl.Series(names, dtype=pl.String))
    return wells.with_columns(pl.when(pl.col("sample").ne_missing(well)).then("sample"))


def make_layout_key(name: str) -> pl.Expr:
    """Return the join key of the column ``plate`` or ``well``."""
    return (make_well_key if name == "well" else normalise_integer_text)(pl.col(name))


def make_well_key(well: pl.Expr) -> pl.Expr:
    """Return a join key that is equal for A1, a1 and A01."""
    return normalise_integer_text(well).str.to_uppercase().str.replace(r"^(\D*)0+(\d)", "$1$2")


def _convert_well_numbers(rows: pl.DataFrame) -> list[str | None]:
    """Return a file's wells, with SDS's row-major numbers converted to positions such as B1.

    They stay numbers unless their range or the default sample names determine the plate's shape.
    """
    numbers: list[str | None] = rows["well"].to_list()
    candidates: list[list[str | None]] = []
    for positions in map(_number_positions, NUMBERED_PLATE_SHAPES):
        if numbers[0] and positions.keys() >= set(filter(None, numbers)):
            names = [number and positions[number] for number in numbers]
            if all(names) and names == rows["sample"].to_list():
                return names
            candidates.append(names)
    return candidates[0] if len(candidates) == 1 else numbers


@cache
def _number_positions(plate_shape: tuple[int, int]) -> dict[str, str]:
    """Return the position of each well by its number, which counts from 1 along the rows."""
    n_rows, n_columns = plate_shape
    names = (f"{row}{i + 1}" for row in ascii_uppercase[:n_rows] for i in range(n_columns))
    return {str(number): name for number, name in enumerate(names, start=1)}
