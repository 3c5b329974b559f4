"""Rewrite irregular text so that each line holds exactly one complete data row."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from allelo.core.errors import InputError
from allelo.formats.delimited.tokenizer import TokenizedBlock
from allelo.formats.io.source import Source
from allelo.numerics.array_types import Integers

TRUNCATION_REMEDY = "The file is cut short or was edited: copy or export it again"

_COMMENT_PREFIXES = ("##", "#%", "# ", "!sample_table_end")  # a sample name may start with a bare #
_HEADER_SECTION, _DATA_SECTION, _CONTROLS_SECTION = "[Header]", "[Data]", "[Controls]"
_NON_DATA_PATTERN = r"^(#([#% ]|$)|\[(Header|Controls)]$)"


@dataclass
class TextPosition:
    """Where the next block starts.

    Attributes
    ----------
    line
        The one-based number of its first line. It affects only messages, so it is not compared.
    section
        The title of the section that it lies in, if that is not the table.
    """

    line: int = field(compare=False)
    section: str | None = None


@dataclass(frozen=True)
class RowNormaliser:
    """Drops empty rows, comments and repeated headers, and pads rows of at least ``min_cells``."""

    source: Source
    separator: str
    header: Sequence[str]
    min_cells: int

    def has_only_data_rows(self, tokens: TokenizedBlock) -> bool:
        """Return whether a tokenized block that starts in the table needs no normalisation."""
        cells = list(filter(len, (tokens.strings, tokens.unparsed)))
        if any(part.eq(self.header[0]).any() for part in cells):
            return False
        if not tokens.has_markup:
            return True
        first_cells = tokens.strings[tokens.string_indices[:, :1].ravel()], tokens.unparsed
        return not any(part.str.contains(_NON_DATA_PATTERN).any() for part in first_cells)

    def normalise_block(self, block: bytes, position: TextPosition) -> tuple[bytes, Integers]:
        """Return the data rows of ``block`` and their line numbers, and advance ``position``."""
        output, lines = io.StringIO(), []
        writer = csv.writer(output, delimiter=self.separator, lineterminator="\n")
        for line, cells in self._split_rows(block, position):
            if self._is_data_row(cells, line, position):
                writer.writerow(self._pad_row(cells, line))
                lines.append(line)
        return output.getvalue().encode(), np.array(lines, np.int64)

    def check_complete(self, position: TextPosition) -> None:
        """Raise InputError if the text ended within the preamble of a concatenated report."""
        if position.section in (_HEADER_SECTION, _DATA_SECTION):
            cause = "the file ends within the header of a report"
            raise InputError(self.source, cause, TRUNCATION_REMEDY, line=position.line - 1)

    def _split_rows(self, block: bytes, position: TextPosition) -> Iterator[tuple[int, list[str]]]:
        text = io.StringIO(block.decode(), newline=None)
        reader = csv.reader(text, delimiter=self.separator, skipinitialspace=True, strict=True)
        first_line = position.line
        try:
            for cells in reader:
                line, position.line = position.line, first_line + reader.line_num
                yield line, cells if position.line == line + 1 else self._join_lines(cells, line)
        except csv.Error as error:
            cause = f"a quotation mark is misplaced or a cell is too long ({error})"
            raise InputError(self.source, cause, "Correct the row", line=position.line) from error

    def _join_lines(self, cells: list[str], line: int) -> list[str]:
        """Join multi-line cells. Reject one that spans a whole row, as two ditto marks produce."""
        for cell in cells:
            if "\n" in cell and cell.count(self.separator) >= max(len(self.header) - 1, 1):
                cause = "a quotation mark is not closed until a later row"
                raise InputError(self.source, cause, "Remove or close it", line=line)
        return [cell.replace("\n", " ") for cell in cells]

    def _is_data_row(self, cells: list[str], line: int, position: TextPosition) -> bool:
        """Classify a row, and track the section that it lies in.

        Concatenated reports repeat their preamble and header, and a manifest ends with [Controls].
        """
        if not "".join(cells).strip():
            return False
        first = cells[0].strip()
        is_data_section = first == _DATA_SECTION and position.section
        if is_data_section or first in (_HEADER_SECTION, _CONTROLS_SECTION):
            position.section = first
            return False
        if position.section == _DATA_SECTION or (first and first == self.header[0]):
            if _trim_row(cells) != _trim_row(self.header):
                cause = "a second table begins here, with different columns"
                raise InputError(self.source, cause, "Save it as a separate file", line=line)
            position.section = None
            return False
        is_comment = f"{first} ".startswith(_COMMENT_PREFIXES) and not any(cells[1:])
        return not (position.section or is_comment)

    def _pad_row(self, cells: list[str], line: int) -> list[str]:
        width = len(self.header)
        if len(cells) < self.min_cells or "".join(cells[width:]).strip():
            cause = f"the header has {len(_trim_row(self.header))} cells and this row {len(cells)}"
            remedy = TRUNCATION_REMEDY if len(cells) < width else "Remove or name the extra column"
            raise InputError(self.source, cause, remedy, line=line)
        return cells[:width] + [""] * (width - len(cells))


def _trim_row(cells: Sequence[str]) -> list[str]:
    """Strip each cell and drop trailing empty cells."""
    trimmed = [cell.strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed
