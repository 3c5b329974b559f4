"""Parse the text blocks of a table, each independently of the others if possible.

A block's rows depend on the blocks before it only through a ``ParserState``, which seldom changes
after the first. A task is therefore given the state that is current when it is submitted. If that
turns out to be wrong, or the task finds an error, the caller parses the block again.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.errors import InputError
from allelo.core.task_mapping import TaskMapper
from allelo.formats.delimited.numbers import (
    DECIMAL_POINT_NUMBER,
    NumberFormat,
    NumberParseError,
    detect_decimal_separator,
)
from allelo.formats.delimited.row_normaliser import RowNormaliser, TextPosition
from allelo.formats.delimited.tokenizer import (
    ColumnType,
    TokenizedBlock,
    split_line,
    tokenize_block,
)
from allelo.formats.io.text_blocks import TextBlock
from allelo.numerics.array_types import Floats, Integers

_SAMPLE_BYTES = 1 << 14  # of a block, searched for the decimal separator
_PREFIX_BYTES = 1 << 12

type TextColumns = Mapping[str, int | Sequence[int]]


class RowBlock(NamedTuple):
    """Consecutive rows of a table.

    Attributes
    ----------
    text
        The text columns, stripped and null if empty, and ``line``, the one-based line number.
    numbers : float32, shape (rows, columns)
        The numeric columns, NaN if missing.
    """

    text: pl.DataFrame
    numbers: Floats


class ColumnSelection(NamedTuple):
    """The columns to read from a table.

    Attributes
    ----------
    text
        The index of each text column by output name. Several indices give an array column.
    numbers
        The indices of the numeric columns, in output order.
    required
        The text columns that may be empty only in an empty row, which is dropped.
    min_cells
        The minimum number of cells in a row; by default, up to the last named column.
    group_key
        Matches at the start of a line. Adjacent lines with equal group 1 are in the same block.
    """

    text: TextColumns
    numbers: Sequence[int] = ()
    required: Sequence[str] = ()
    min_cells: int | None = None
    group_key: re.Pattern[bytes] | None = None


@dataclass
class ParserState:
    """What the blocks so far determine about the next."""

    position: TextPosition
    number_format: NumberFormat = field(default_factory=NumberFormat)


class BlockParser:
    """Converts text blocks to row blocks.

    The tokenizer handles well-formed blocks directly. Any other block is first rewritten by the
    much slower ``RowNormaliser``.
    """

    def __init__(self, normaliser: RowNormaliser, columns: ColumnSelection) -> None:
        self._normaliser, self._separator = normaliser, normaliser.separator
        text, numbers, self._required, *_ = columns
        self._types = np.full(len(normaliser.header), ColumnType.UNUSED, np.int8)
        # Column 0 distinguishes data rows from comments and repeated headers.
        self._types[np.hstack([0, *text.values()])] = ColumnType.TEXT
        self._types[list(numbers)] = ColumnType.NUMBER
        text_columns = np.flatnonzero(self._types == ColumnType.TEXT)
        self._text_order = {name: np.searchsorted(text_columns, text[name]) for name in text}
        self._number_columns = np.flatnonzero(self._types == ColumnType.NUMBER)
        self._number_order = np.searchsorted(self._number_columns, numbers)

    def map_blocks[Output](
        self,
        convert: Callable[[RowBlock], Output],
        blocks: Iterator[TextBlock],
        state: ParserState,
        map_tasks: TaskMapper,
    ) -> Iterator[Output]:
        """Yield ``convert`` of each block that has rows, in order, and advance ``state``."""
        for block in islice(blocks, 1):
            yield from self._convert_block(convert, block, state)
        if (second := next(blocks, None)) is None:
            return
        pending: deque[tuple[TextBlock, ParserState]] = deque()

        def iter_tasks() -> Iterator[tuple[TextBlock, ParserState]]:
            for block in chain([second], blocks):
                pending.append((block, deepcopy(state)))
                yield pending[-1]

        for outputs, final in map_tasks(partial(self._try_block, convert), iter_tasks()):
            block, assumed = pending.popleft()
            if outputs is None or assumed != state:
                outputs = self._convert_block(convert, block, state)
            else:
                final.position.line += state.position.line - assumed.position.line
                state.position, state.number_format = final.position, final.number_format
            yield from outputs

    def _try_block[Output](
        self, convert: Callable[[RowBlock], Output], task: tuple[TextBlock, ParserState]
    ) -> tuple[list[Output] | None, ParserState]:
        """Return a block's outputs, None after an error, and the state that follows it."""
        block, state = task[0], deepcopy(task[1])
        try:
            return self._convert_block(convert, block, state), state
        except InputError:
            return None, state

    def _convert_block[Output](
        self, convert: Callable[[RowBlock], Output], block: TextBlock, state: ParserState
    ) -> list[Output]:
        rows = self._drop_empty_rows(self._parse_block(block.content, state))
        return [convert(rows)] if len(rows.text) else []

    def _parse_block(self, block: bytes, state: ParserState) -> RowBlock:
        position, number_format = state.position, state.number_format
        if self._separator == " ":
            block = re.sub(rb"(?<![^\r\n]) | (?![^\r\n])", b"", re.sub(rb"[ \t]+", b" ", block))
        tokens = None if position.section else self._tokenize_block(block, number_format)
        is_splittable = tokens is None and not position.section and b'"' not in block
        if is_splittable and (cut := block.find(b"\n[Controls]") + 1):
            # A manifest is regular up to this line, and need not be normalised before it.
            head, tail = (self._parse_block(part, state) for part in (block[:cut], block[cut:]))
            return RowBlock(
                pl.concat([head.text, tail.text]), np.vstack([head.numbers, tail.numbers])
            )
        if tokens and self._normaliser.has_only_data_rows(tokens):
            lines = tokens.lines + position.line
            position.line += tokens.n_lines
        else:
            block, lines = self._normaliser.normalise_block(block, position)
            tokens = self._tokenize_block(block, number_format)
            assert tokens is not None
        text = tokens.gather_text(self._text_order) if self._text_order else []
        numbers = self._parse_numbers(tokens, lines, number_format)
        return RowBlock(pl.DataFrame([*text, pl.Series("line", lines)]), numbers)

    def _tokenize_block(self, block: bytes, number_format: NumberFormat) -> TokenizedBlock | None:
        if number_format.decimal_separator is None and len(self._number_columns):
            number_format.decimal_separator = self._detect_decimal_separator(block)
        decimal = number_format.decimal_separator
        usable = None if decimal == self._separator else decimal
        return tokenize_block(block, self._separator, self._types, usable)

    def _detect_decimal_separator(self, block: bytes) -> str | None:
        """Search the first lines, so that the tokenizer can parse the other numbers itself."""
        if b"." in block[:_PREFIX_BYTES] and self._starts_with_decimal_point(block):
            return "."
        head = block[: block.find(b"\n", _SAMPLE_BYTES) + 1] or block
        tokens = tokenize_block(head, self._separator, self._types, None)
        if tokens and len(cells := tokens.unparsed.head(_SAMPLE_BYTES)):
            return detect_decimal_separator(cells)
        return None

    def _starts_with_decimal_point(self, block: bytes) -> bool:
        """Return whether a number in the first rows proves the usual format, which is quick."""
        prefix = block[:_PREFIX_BYTES].decode(errors="replace")
        for line in prefix.splitlines(keepends=True):
            cells = split_line(line.rstrip("\r\n"), self._separator)
            if not line.endswith(("\r", "\n")):
                cells = cells[:-1]  # the prefix ends within it
            elif len(cells) != len(self._types):
                continue
            numbers = (
                cells[index] for index in self._number_columns[self._number_columns < len(cells)]
            )
            if any(map(DECIMAL_POINT_NUMBER.fullmatch, numbers)):
                return True
        return False

    def _parse_numbers(
        self, tokens: TokenizedBlock, lines: Integers, number_format: NumberFormat
    ) -> Floats:
        """Fill in the numbers that the tokenizer left unparsed, and order the columns."""
        values = tokens.numbers
        number_format.update_magnitude(values)
        if len(tokens.unparsed):
            flat_indices = np.flatnonzero(np.isnan(values))
            try:
                values.flat[flat_indices] = number_format.parse_cells(tokens.unparsed)
            except NumberParseError as error:
                row, column = divmod(flat_indices[error.index], values.shape[1])
                name = self._normaliser.header[self._number_columns[column]]
                cause = f"in column {name!r}, {error.cause}"
                source, line = self._normaliser.source, int(lines[row])
                raise InputError(source, cause, error.remedy, line=line) from None
        is_in_order = np.array_equal(self._number_order, np.arange(values.shape[1]))
        return values if is_in_order else values.take(self._number_order, axis=1)

    def _drop_empty_rows(self, block: RowBlock) -> RowBlock:
        """Drop empty rows, and raise InputError if another row lacks a required value."""
        text, numbers = block
        if not any(text[name].has_nulls() for name in self._required):
            return block
        keep = ~text.select(pl.all_horizontal(pl.exclude("line").is_null())).to_series().to_numpy()
        if numbers.size:
            keep |= ~np.isnan(numbers).all(axis=1)
        text = text.filter(keep)
        for name in self._required:
            if len(lines := text["line"].filter(text[name].is_null())):
                source, cause = self._normaliser.source, f"the row has no {name}"
                raise InputError(source, cause, "Complete or delete it", line=lines[0])
        return RowBlock(text, numbers[keep] if numbers.size else numbers)
