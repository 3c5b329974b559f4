"""Read tables of lettered calls that have a column for each marker, or one for each sample."""

import re
from collections.abc import Iterator, Sequence
from itertools import starmap

import polars as pl

from allelo.core.errors import InputError
from allelo.formats import column_names
from allelo.formats.calls.letters import CallDecoder, split_call
from allelo.formats.calls.sample_rows import SampleRows
from allelo.formats.delimited.grid_rows import GridLayout, iter_grid_rows
from allelo.formats.delimited.table import DelimitedTable, normalise_column_name
from allelo.formats.delimited.tokenizer import split_line
from allelo.formats.genotypes import GenotypeStream, parse_sample_names
from allelo.formats.marker_table import MARKER_NAME_KEYS
from allelo.numerics.array_types import Integers

SAMPLE_KEYS = ("dnaassay", *column_names.SAMPLE_KEYS, "dna", "line")
_N_TESTED_ROWS, _N_TESTED_COLUMNS = 20, 200
_CALL_HEADING = re.compile(r"(?i)(.+)\.gtype")
_BASES = frozenset("ACGT")
_SLASHED_CALL = re.compile(rb"(?i)/(?<=[ABCDGIT-]/)[ABCDGIT-]+(?![^\t,;\r\n])")
_LETTER_PAIR_CELL = re.compile(rb"[\t,;]([ACGT]{2}|AB|BA)(?![^\t,;\r\n])")


def is_sample_grid(table: DelimitedTable) -> bool:
    """Return whether rows are samples, as in allelo's and LGC's grids and Flapjack's files."""
    has_corner = not table.header[0] or table.find_column(*SAMPLE_KEYS) is not None
    return has_corner and bool(_find_call_columns(table))


def is_marker_grid(table: DelimitedTable) -> bool:
    """Return whether rows are markers, as in a matrix report or a Full Data Table."""
    keys = map(normalise_column_name, table.preamble_lines)
    is_report = not table.header[0] and any(key.startswith(("gsgt", "bsgt")) for key in keys)
    if any(map(_CALL_HEADING.fullmatch, table.header[:_N_TESTED_COLUMNS])):
        return table.find_column(*MARKER_NAME_KEYS) is not None
    return (is_report or table.keys[0] in (*MARKER_NAME_KEYS, *column_names.MARKER_KEYS)) and bool(
        _find_call_columns(table)
    )


def read_sample_grid(table: DelimitedTable) -> GenotypeStream:
    """Read a grid whose rows are samples. Columns such as the well may precede the calls."""
    columns = _find_call_columns(table)
    name_column = table.find_column(*SAMPLE_KEYS)
    name_column = name_column if name_column is not None and name_column < columns[0] else 0
    has_runs = not _is_flapjack(table) or _has_flapjack_runs(table, columns[0])
    decoder, rows = CallDecoder(table.source, has_runs=has_runs), SampleRows(len(columns))
    names: list[str] = []
    for block_names, tokens in _iter_named_rows(table, name_column, columns, decoder):
        names += block_names.to_list()
        rows.append_rows(tokens)
    markers = pl.Series([table.header[index] for index in columns])
    return GenotypeStream(parse_sample_names(names), rows.iter_blocks(markers, decoder))


def read_marker_grid(table: DelimitedTable) -> GenotypeStream:
    """Read a grid whose rows are markers."""
    matches = list(map(_CALL_HEADING.fullmatch, table.header))
    if headings := {index: match[1] for index, match in enumerate(matches) if match}:
        name_column = table.find_column(*MARKER_NAME_KEYS) or 0
    else:
        name_column = 0
        headings = {index: table.header[index] for index in _find_call_columns(table)}
    decoder = CallDecoder(table.source)
    rows = _iter_named_rows(table, name_column, list(headings), decoder)
    blocks = starmap(decoder.decode_block, rows)
    return GenotypeStream(parse_sample_names(headings.values()), blocks)


def _is_flapjack(table: DelimitedTable) -> bool:
    return any("fjFile" in line for line in table.preamble_lines)


def _has_flapjack_runs(table: DelimitedTable, first_call: int) -> bool:
    """Return whether AT is a heterozygote in a Flapjack file, and not one allele of an indel.

    Flapjack writes a homozygote's allele once, and a heterozygote's with or without a slash.
    Raise ``InputError`` if neither a slash nor a marker with A, T and AT shows which is meant.
    """
    example = None
    for block in table.read_text_blocks(table.header_line):
        if _SLASHED_CALL.search(block.content):
            return False
        example = example or _LETTER_PAIR_CELL.search(block.content)
    rows = [cells[first_call:] for cells in table.first_cells if len(cells) > first_call]
    markers = list(map(set, zip(*rows, strict=False)))
    if not any(cell in _BASES for cells in markers for cell in cells):
        return True  # homozygotes are written as AA
    if example is None:
        return False
    if example[1] in (b"AB", b"BA") or any(
        len(cell) == 2 == len(set(cell) & cells) for cells in markers for cell in cells
    ):
        return True
    cause = f"{example[1].decode()!r} may be a heterozygote or one allele of an indel"
    raise InputError(table.source, cause, "Write heterozygotes with a slash, as in A/T")


def _iter_named_rows(
    table: DelimitedTable, name_column: int, columns: Sequence[int], decoder: CallDecoder
) -> Iterator[tuple[pl.Series, Integers]]:
    """Yield the names and tokens of the rows that have a name; raise if there is none."""
    layout, has_names = GridLayout({"name": name_column}, columns), False
    for text, tokens in iter_grid_rows(table, layout, decoder.encode_cells):
        if (names := text["name"]).count():
            has_names = True
            yield names.drop_nulls(), tokens[names.is_not_null().to_numpy()]
    if not has_names:
        raise table.make_error("no row has a name", "Put the names in the first column")


def _find_call_columns(table: DelimitedTable) -> list[int]:
    """Return the named columns from the first one whose leading cells are all calls or no calls.

    The list is empty unless most of the leading cells of those columns are, and one is a call.
    """
    heads = (
        line.split(table.separator, _N_TESTED_COLUMNS) for line in table.first_rows[:_N_TESTED_ROWS]
    )
    lines = (table.separator.join(cells[:_N_TESTED_COLUMNS]) for cells in heads)
    rows = [split_line(line, table.separator)[1:] for line in lines]
    parsed = {cell: split_call(cell) for cell in set().union(*rows)}
    if _is_flapjack(table):  # a homozygous insertion is its bases
        parsed |= {
            cell: split_call(cell, has_runs=False) for cell, call in parsed.items() if call is None
        }
    calls = [[parsed[cell] for cell in row] for row in rows]
    columns = list(zip(*(row for row in calls if row), strict=False))
    start = next(
        (index for index, column in enumerate(columns) if None not in column), len(columns)
    )
    cells = [call for column in columns[start:] for call in column]
    if not any(cells) or 2 * cells.count(None) > len(cells):
        return []
    return [index for index in table.named_columns if index > start]
