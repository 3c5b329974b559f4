"""Read the tables of wells in a plate reader's export, as an ``InstrumentFormat`` describes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, groupby, takewhile
from operator import itemgetter
from typing import NoReturn

import numpy as np
import polars as pl

from allelo.formats.delimited.numbers import NumberFormat
from allelo.formats.delimited.table import DelimitedTable, normalise_column_name
from allelo.formats.delimited.tokenizer import split_line
from allelo.formats.intensities import IntensityBlock, IntensityStream, NoIntensitiesError
from allelo.formats.long_table import check_wells_identified, may_have_unidentified_rows
from allelo.formats.plates.calls import AllelePair
from allelo.formats.plates.instruments import InstrumentFormat
from allelo.formats.plates.wells import build_well_stream, divide_by_reference

_SIGNAL_ROLES = ("x", "y", "reference")
_MAX_PREAMBLE_LINES = 100_000
_SUBHEADER = re.compile(r'[\t,;][\t,;"]*(Wavelength|Time|Chromatic)\b')
_RUN_DATA_KEYS = (
    {"allele1reporter"},
    {"target", "cqmean"},
    {"fluor", "content"},
    {"dataset", "target"},
)

type _Segment = str | DelimitedTable | None
"""A run of ordinary lines, a header line as a table, or None for a line that ends a table."""


def read_instrument_export(instrument: InstrumentFormat, table: DelimitedTable) -> IntensityStream:
    """Read every table of wells in the file whose first such table is ``table``."""
    return build_well_stream(iter_raw_wells(table, instrument), is_b_first=instrument.is_b_first)


def iter_raw_wells(first: DelimitedTable, instrument: InstrumentFormat) -> Iterator[IntensityBlock]:
    """Yield the input of ``interpret_wells``, with each row's ``table`` index in the file."""
    has_rows = False
    for index, parts in groupby(_iter_well_tables(first, instrument), itemgetter(0)):
        tables = map(itemgetter(1), parts)
        has_rows, table = True, next(tables)
        blocks = (
            block
            for part in chain([table], tables)
            for block in _read_well_table(part, instrument, index)
        )
        if "reference" in instrument.find_columns(table):
            yield _divide_whole_table(table, list(blocks))
        else:
            yield from blocks
    if not has_rows:
        raise first.make_error("there are no rows below the header", "Copy or export it again")


def _divide_whole_table(table: DelimitedTable, blocks: Sequence[IntensityBlock]) -> IntensityBlock:
    """Whether the signals need dividing by the reference dye is decided once for all blocks."""
    values = np.concatenate([block.signal[:, 0] for block in blocks])
    rows = pl.concat(block.rows for block in blocks)
    return IntensityBlock(rows, divide_by_reference(table, values)[:, None])


def _read_well_table(
    table: DelimitedTable, instrument: InstrumentFormat, index: int
) -> Iterator[IntensityBlock]:
    """Yield the wells of a file's table with this ``index``; any reference is a third channel."""
    columns = instrument.find_columns(table)
    text = {role: column for role, column in columns.items() if role not in _SIGNAL_ROLES}
    numbers = [columns[role] for role in _SIGNAL_ROLES if role in columns]
    declared = _parse_preamble_alleles(table, instrument)
    for rows, values in table.iter_blocks(text, numbers, min_cells=max(columns.values()) + 1):
        if may_have_unidentified_rows(rows["well" if "well" in text else "sample"]):
            has_signal = np.isfinite(values[:, :2]).any(axis=1)
            check_wells_identified(table.source, rows.filter(has_signal))
        rows.insert_column(0, pl.Series("table", np.full(len(rows), index, np.int32)))
        yield IntensityBlock(_add_alleles(rows, declared), values[:, None])


def _add_alleles(rows: pl.DataFrame, alleles: dict[str, AllelePair]) -> pl.DataFrame:
    if not alleles:
        return rows
    return rows.with_columns(
        pl.col("marker").replace_strict(list(alleles), bases, default=None).alias(name)
        for name, *bases in zip(("allele_a", "allele_b"), *alleles.values(), strict=True)
    )


def _parse_preamble_alleles(
    table: DelimitedTable, instrument: InstrumentFormat
) -> dict[str, AllelePair]:
    """Return alleles A and B by marker, from the allele table in the preamble if there is one."""
    if (keys := instrument.allele_table) is None:
        return {}
    lines = (split_line(text, table.separator) for text in table.preamble_lines)
    section = dropwhile(lambda row: not set(keys) <= set(map(normalise_column_name, row)), lines)
    if (header := next(section, None)) is None:
        return {}
    marker, a, b = map([normalise_column_name(cell) for cell in header].index, keys)
    rows = takewhile(lambda row: len(row) > max(marker, a, b) and any(row), section)
    return {row[marker]: (row[a], row[b]) for row in rows}


def is_call_map(table: DelimitedTable) -> bool:
    """Return whether the line is the export type of a Fluidigm call map."""
    return table.keys[0] == "exporttype" and any("callmap" in key for key in table.keys)


def reject_call_map(table: DelimitedTable) -> NoReturn:
    """Raise NoIntensitiesError for a Fluidigm call map."""
    cause = "this Fluidigm call map has calls but no intensities"
    remedy = "Export the chip again, as Detailed Table Results"
    raise NoIntensitiesError(table.source, cause, remedy, line=table.header_line)


def is_run_data(table: DelimitedTable) -> bool:
    """Return whether the header is that of a real-time instrument's setup, curves or Cq values.

    Some of these tables would otherwise be detected as sample sheets.
    """
    keys = set(table.keys)
    is_by_cycle = bool(keys & {"well", "a1"}) and bool(keys & {"cycle", "cyclenumber", "reading"})
    return is_by_cycle or any(keys >= required for required in _RUN_DATA_KEYS)


def reject_run_data(table: DelimitedTable) -> NoReturn:
    """Raise NoIntensitiesError for a real-time instrument's setup, curves or Cq values."""
    cause = "this is a run's setup or amplification data, without the alleles' endpoint signals"
    remedy = "Export the genotyping results, which CFX calls Allelic Discrimination or End Point"
    raise NoIntensitiesError(table.source, cause, remedy, line=table.header_line)


def _iter_well_tables(
    first: DelimitedTable, instrument: InstrumentFormat
) -> Iterator[tuple[int, DelimitedTable]]:
    """Yield each table of wells with its index in the file; a long one comes in several parts.

    A format with an ``allele_table`` gets the preamble of each of several concatenated reports.
    """
    table: DelimitedTable | None = None
    preamble: list[str] = []
    index, n_lines = -1, 0
    has_content = re.compile(rf"[^\s{re.escape(first.separator)}]").search
    for segment in _iter_segments(first, instrument):
        if not isinstance(segment, str):
            preamble = [] if table and segment is None else preamble
            table, index, n_lines = segment, index + (segment is not None), n_lines + 1
            continue
        if table and has_content(body := _drop_subheader(segment)):
            yield index, replace(table, header_line=n_lines, preamble_lines=preamble, body=body)
        elif instrument.allele_table and not table and len(preamble) < _MAX_PREAMBLE_LINES:
            preamble += segment.splitlines()
        n_lines += segment.count("\n")


def _drop_subheader(body: str) -> str:
    """Empty the line of wavelengths or times that BMG may put below the header."""
    line = body[: body.find("\n")]
    return body[len(line) :] if _SUBHEADER.match(line) else body


def _iter_segments(first: DelimitedTable, instrument: InstrumentFormat) -> Iterator[_Segment]:
    """Split the whole file at the lines that start or end a table."""
    table_end = re.compile(f'\n[" ]*(?:{instrument.end_pattern or "(?!)"})')
    # The other columns may differ between headers, so only the required ones give keywords.
    columns = instrument.find_columns(first)
    roles = "x", "y", "well" if "well" in columns else "sample", *instrument.required
    headings = (_lower_ascii(first.header[columns[role]]) for role in roles)
    keywords = [re.findall(r"[^\W_]+|$", heading)[0] for heading in headings]
    for block in first.read_text_blocks():
        text = b"\n".join([b"", *block.content.splitlines(), b""]).decode()
        breaks: dict[int, _Segment] = {end.start() + 1: None for end in table_end.finditer(text)}
        for match in re.finditer(instrument.end_heading, text) if instrument.end_heading else ():
            breaks[text.rfind("\n", 0, match.start()) + 1] = None
        # A search that ignores case takes several times as long.
        for match in re.finditer(max(keywords, key=len), lowered := _lower_ascii(text)):
            start = text.rfind("\n", 0, match.start()) + 1
            line = slice(start, text.find("\n", start))
            if all(keyword in lowered[line] for keyword in keywords):  # much faster than is_header
                header = [""] * first.has_row_names + split_line(text[line], first.separator)
                table = replace(first, header=header, number_format=NumberFormat())
                if instrument.is_header(table):
                    breaks[start] = table
        offset = 1
        for start in sorted(breaks):
            yield text[offset:start]
            yield breaks[start]
            offset = text.find("\n", start) + 1
        yield text[offset:]


def _lower_ascii(text: str) -> str:
    """Unlike ``str.lower``, this never changes the offsets of characters."""
    return text.encode().lower().decode()
