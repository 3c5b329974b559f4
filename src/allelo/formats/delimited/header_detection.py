"""Enumerate the candidate header rows among the leading lines of a file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, count, dropwhile, islice

from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.delimited.tokenizer import split_line
from allelo.formats.io.decoding import NotTextError
from allelo.formats.io.source import Source
from allelo.formats.io.text_blocks import read_text_lines

MAX_PREAMBLE_LINES = 200
_METADATA_PREFIXES = ("#%", "##", '"#%', '"##')
_TOKEN = re.compile(r"[^\s,;|]+")
_MAX_PREAMBLE_TOKENS, _MAX_WIDE_LINES = 100, 5
_FINAL_REPORT_PREAMBLE_LINES = 12
_N_ROW_NAME_LINES = 20
_DATA_SECTION = re.compile(r'(?i)"?\[data]')
_SECTIONED_EXPORT = re.compile(
    r'"?(\* Block Type|\[Sample Setup]|KBiosciences|LGC-Genomics|# Study Name)'
)
_RESULTS_SECTION = re.compile(r"\W*(\[Results]|Data)\W*|.*VIC ?\(Rn\).*")
"""Applied Biosystems and LGC put sections of any length above their results."""


def is_binary(source: Source) -> bool:
    """Return whether the source does not start as text in a supported encoding."""
    return (lines := _read_leading_lines(source)) is None or "\0" in "".join(lines.values())


def is_empty_text(source: Source) -> bool:
    """Return whether the source is text whose leading lines hold only separators."""
    lines = _read_leading_lines(source)
    return lines is not None and not any(map(_TOKEN.search, lines.values()))


def is_truncated_in_preamble(source: Source) -> bool:
    """Return whether the source starts with Illumina's [Header] and ends before any data row."""
    texts = [text for text in (_read_leading_lines(source) or {}).values() if text]
    if not texts or not "[Header]".startswith(texts[0].rstrip("\t,;")):
        return False
    start = _find_data_section(texts)
    return len(texts) <= (start + 1 if start else _FINAL_REPORT_PREAMBLE_LINES)


def iter_header_candidates(source: Source) -> Iterator[DelimitedTable]:
    """Yield a table for each leading line and separator, the most probable first."""
    lines = _read_leading_lines(source)
    if not lines or lines.get(1, "").startswith("<?xml"):  # attributes would pass for headings
        return
    if any(map(_SECTIONED_EXPORT.match, lines.values())):
        lines = _read_leading_lines(source, start=_RESULTS_SECTION) or lines
    texts = list(lines.values())
    start = _find_data_section(texts)
    # Preamble lines contain spaces too, so the space is the last separator tried.
    for separators in "\t,;|", " ":
        for index, (number, text) in islice(enumerate(lines.items()), start, None):
            ranked = sorted(separators, key=text.count, reverse=True)
            for separator in list(filter(text.count, ranked)) or ranked[:1]:
                if any(header := split_line(text, separator)):
                    preamble, rows = texts[:index], texts[index + 1 :]
                    table = DelimitedTable(source, separator, header, number, preamble, rows)
                    yield from _iter_row_name_variants(table)


def _read_leading_lines(
    source: Source, start: re.Pattern[str] | None = None
) -> dict[int, str] | None:
    """Return the lines that may hold the header by one-based number; None for a binary source.

    They begin at the first match of ``start``, if given. Metadata comments are omitted.
    """
    lines: dict[int, str] = {}
    n_wide_lines = 0
    numbered: Iterator[tuple[int, str]] = enumerate(read_text_lines(source), 1)
    if start:
        numbered = dropwhile(lambda line: not start.fullmatch(line[1]), numbered)
    try:
        for number, text in numbered:
            if text.startswith(_METADATA_PREFIXES):
                continue
            lines[number] = text
            # Preamble lines are short, so a few wide lines show that the table has begun.
            if len(text) > 2 * _MAX_PREAMBLE_TOKENS:
                n_wide_lines += any(islice(_TOKEN.finditer(text), _MAX_PREAMBLE_TOKENS, None))
            if len(lines) == MAX_PREAMBLE_LINES or n_wide_lines == _MAX_WIDE_LINES:
                break
    except NotTextError:
        return None
    return lines


def _iter_row_name_variants(table: DelimitedTable) -> Iterator[DelimitedTable]:
    """Yield ``table``, and its form with row names if each row has one cell more than the header.

    Row names that are numbers or quoted, as R writes them by default, rule out the plain form.
    """
    lines = list(islice(filter(_TOKEN.search, table.first_rows), _N_ROW_NAME_LINES))
    names = []
    for cells in (split_line(line, table.separator) for line in lines):
        if len(cells) != len(table.header) + 1 or not cells[0] or cells[0] in names:
            break
        names.append(cells[0])
    if not 1 < len(names) == len(lines) or any(line.endswith(table.separator) for line in lines):
        yield table
        return
    if not (all(map(str.isdecimal, names)) or all(line.startswith('"') for line in lines)):
        yield table
    yield replace(table, header=["", *table.header], has_row_names=True)


def _find_data_section(texts: list[str]) -> int:
    """Return the index of the line after Illumina's [Data], or 0 if there is none."""
    return next(compress(count(1), map(_DATA_SECTION.match, texts)), 0)
