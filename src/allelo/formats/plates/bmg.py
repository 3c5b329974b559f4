"""Read the exports of BMG's plate readers: a list of wells, or a grid of the plate for each dye."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from allelo.formats.delimited.numbers import NumberFormat, NumberParseError
from allelo.formats.delimited.row_normaliser import TRUNCATION_REMEDY
from allelo.formats.delimited.table import DelimitedTable, normalise_column_name
from allelo.formats.delimited.tokenizer import split_line
from allelo.formats.intensities import IntensityBlock, IntensityStream, NoIntensitiesError
from allelo.formats.io.text_blocks import read_text_lines
from allelo.formats.plates.instruments import InstrumentFormat
from allelo.formats.plates.layouts import is_grid_header
from allelo.formats.plates.wells import build_well_stream, divide_by_reference

_EMISSION_WAVELENGTH = re.compile(r"\d{3}(?:-\d+)?\W+(?:EM ?)?([4-7]\d\d)")
_DYE_TITLE = re.compile(r"(?i)[\W\d]*raw[\W_]*data")
_LAYOUT_TITLE = re.compile(r"(?i)[\W\d]*layout$")
_ROW_LABEL = re.compile(r"[A-Za-z]{1,2}")
_N_DYES = (2, 3)


def _order_dyes(titles: Sequence[str]) -> list[int]:
    """Return the indices of the dyes' titles, by emission wavelength if stated: FAM, HEX, ROX."""
    dyes = [index for index, title in enumerate(titles) if _DYE_TITLE.match(title)]
    matches = {index: _EMISSION_WAVELENGTH.search(titles[index]) for index in dyes}
    wavelengths = {index: match[1] for index, match in matches.items() if match}
    return sorted(dyes, key=wavelengths.__getitem__) if len(wavelengths) == len(dyes) else dyes


class _ListFormat(InstrumentFormat):
    """Every dye's column has the title Raw Data, with or without its filters."""

    def find_columns(self, table: DelimitedTable) -> dict[str, int]:
        dyes = _order_dyes(table.header)
        if len(dyes) not in _N_DYES:
            return {}
        return super().find_columns(table) | dict(zip(("x", "y", "reference"), dyes, strict=False))


LIST_FORMAT = _ListFormat(
    "BMG list of wells",
    {
        "well": "well wellrow",
        "column": "wellcol wellcolumn",
        "sample": "content",
        "kind": "content",
    },
    end_pattern="(?i:User|Test ?name):",
)


@dataclass
class _Grid:
    """A title, the line of its column numbers, and the line and text of each well."""

    title: str
    line: int
    cells: dict[str, tuple[int, str]] = field(default_factory=dict)


def is_dye_grid(table: DelimitedTable) -> bool:
    """Return whether the header numbers a plate's columns, below the title Raw Data."""
    if not is_grid_header(table.header[_find_margin(table.header) :]):
        return False
    titles = (line for line in reversed(table.preamble_lines) if normalise_column_name(line))
    return bool(_DYE_TITLE.match(next(titles, "")))


def read_dye_grids(table: DelimitedTable) -> IntensityStream:
    """Read the grids of one plate. A grid titled Layout names the wells."""
    grids = _read_grids(table)
    dyes = [grids[index] for index in _order_dyes([grid.title for grid in grids])]
    if len(dyes) not in _N_DYES:
        cause = f"a plate needs 2 or 3 grids of raw data, one for each dye, and it has {len(dyes)}"
        remedy = "Export each plate's FAM, HEX and any ROX to a file of its own"
        raise NoIntensitiesError(table.source, cause, remedy, line=table.header_line)
    wells = list(max(dyes, key=lambda grid: len(grid.cells)).cells)
    for grid in dyes:
        if missing := [well for well in wells if well not in grid.cells]:
            raise table.make_error(f"this grid lacks {missing[0]}", TRUNCATION_REMEDY, grid.line)
    cells = [grid.cells[well] for well in wells for grid in dyes]
    try:
        numbers = NumberFormat().parse_cells(
            pl.Series([text for _, text in cells], dtype=pl.String)
        )
    except NumberParseError as error:
        raise table.make_error(error.cause, error.remedy, cells[error.index][0]) from None
    signal = numbers.reshape(len(wells), len(dyes))
    layout = next((grid.cells for grid in grids if _LAYOUT_TITLE.match(grid.title)), {})
    names = [_expand_content(layout[well][1]) if well in layout else None for well in wells]
    rows = pl.DataFrame(
        [wells, names, names], dict.fromkeys(["well", "sample", "kind"], pl.String), orient="col"
    )
    signal = divide_by_reference(table, signal) if len(dyes) == 3 else signal
    rows = rows.with_columns(table=pl.lit(0, pl.Int32))
    return build_well_stream([IntensityBlock(rows, signal[:, None])])


def _read_grids(table: DelimitedTable) -> list[_Grid]:
    """Return the grids of the file, which may be indented by empty columns."""
    grids: list[_Grid] = []
    grid: _Grid | None = None
    title, numbers, margin, line = "", list[str](), _find_margin(table.header), 0
    for line, text in enumerate(read_text_lines(table.source), 1):
        if not any(cells := split_line(text, table.separator)):
            continue
        row = cells[margin:]
        if is_grid_header(row):
            grid, numbers = _Grid(title, line), [cell.lstrip("0") for cell in row[1:] if cell]
            grids.append(grid)
            title = ""
        elif grid and row and _ROW_LABEL.fullmatch(label := row[0]):
            if len(row) <= len(numbers):
                cause = f"the grid has {len(numbers)} columns and this row {len(row) - 1}"
                raise table.make_error(cause, TRUNCATION_REMEDY, line)
            for number, cell in zip(numbers, row[1:], strict=False):
                grid.cells[label + number] = line, cell
        else:
            grid, heading = None, " ".join(filter(None, cells))
            if _DYE_TITLE.match(heading):
                _check_title_used(table, title, line)
            if _DYE_TITLE.match(heading) or not _DYE_TITLE.match(title):
                title = heading
    _check_title_used(table, title, line)
    return grids


def _check_title_used(table: DelimitedTable, title: str, line: int) -> None:
    """Without one dye's grid, the next two dyes would pass for the alleles."""
    if _DYE_TITLE.match(title):
        raise table.make_error(f"no grid follows {title!r}", TRUNCATION_REMEDY, line)


def _find_margin(header: list[str]) -> int:
    """Return the index of the column of row labels, which precedes column 1."""
    return next((index for index, cell in enumerate(header[1:]) if cell), 0)


def _expand_content(content: str) -> str | None:
    """A grid abbreviates the list's Sample X1, Blank B and Negative control N."""
    if re.fullmatch(r"X\d+", content):
        return f"Sample {content}"
    return "Blank" if re.fullmatch(r"[BN]\d*", content) else content or None
