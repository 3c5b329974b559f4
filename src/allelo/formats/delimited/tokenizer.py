"""Split a block of rows into cells, and parse plain decimal numbers in the same pass.

Polars has a high cost per column, and cohorts have up to 200,000 columns. A compiled kernel
therefore finds the cells, and passes the requested text to Polars as a single column.
"""

import csv
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine

_LF, _CR, _SPACE, _QUOTE, _MINUS, _ZERO, _NINE = b'\n\r "-09'
_MAX_DIGITS = 18  # the capacity of an int64
_MAX_SPLIT_BYTES = 1 << 14  # below this, Python splits text before Polars' CSV reader has started
_DECIMAL_SCALES = 1 / 10.0 ** np.arange(_MAX_DIGITS + 1)
_ONE = np.uint64(1)  # unsigned offsets avoid Numba's check for a negative index


class ColumnType(IntEnum):
    """How the tokenizer treats the cells of a column."""

    UNUSED = 0
    TEXT = 1
    NUMBER = 2


class TokenizedBlock(NamedTuple):
    """The cells of a block, in file order.

    Attributes
    ----------
    strings
        The text cells: stripped, unquoted and null if empty. A cell equal to the one above it is
        not repeated.
    string_indices : uint32, shape (rows, text columns)
        The index of each text cell in ``strings``.
    numbers : float32, shape (rows, numeric columns)
        NaN for a cell that is anything but a minus sign, digits and the decimal separator.
    unparsed
        The text of each such cell, in row-major order.
    lines : int64, shape (rows,)
        The zero-based line of each row in the block.
    n_lines
        The number of lines, including empty ones, which are not rows.
    has_markup
        Whether a cell of ``strings`` or ``unparsed`` has a # or a [.
    """

    strings: pl.Series
    string_indices: Integers
    numbers: Floats
    unparsed: pl.Series
    lines: Integers
    n_lines: int
    has_markup: bool

    def gather_text(self, columns: Mapping[str, Integers | np.intp]) -> list[pl.Series]:
        """Return text columns by name; an array column where ``columns`` has several indices."""
        parts = [self.string_indices[:, indices] for indices in columns.values()]
        cells, gathered = self.strings[np.concatenate(parts, axis=None)], []
        for name, part in zip(columns, parts, strict=True):
            column, cells = cells.slice(0, part.size).alias(name), cells.slice(part.size)
            gathered.append(column if part.ndim == 1 else column.reshape(part.shape))
        return gathered


def split_line(line: str, separator: str) -> list[str]:
    """Return the stripped, unquoted cells of one line, or none if it is malformed."""
    line = " ".join(line.split()) if separator == " " else line
    if '"' not in line:  # several times faster
        return list(map(str.strip, line.split(separator))) if line else []
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def tokenize_block(
    block: bytes, separator: str, types: Integers, decimal: str | None
) -> TokenizedBlock | None:
    """Tokenize complete lines of UTF-8 text.

    Parameters
    ----------
    block, separator
        The text and its column separator.
    types : int8, shape (columns,)
        The ``ColumnType`` of each column.
    decimal
        The decimal separator. If None, only integers are parsed.

    Returns
    -------
    The cells, or None if a line has a different number of cells or an unclosed quotation mark.
    """
    if not block.endswith((b"\n", b"\r")):  # the sentinel that stops every loop in the kernel
        block += b"\n"
    # The buffers are sized for the worst case; untouched pages use no memory.
    max_rows = len(block) // len(types) + 1
    indices = np.empty((max_rows, np.count_nonzero(types == ColumnType.TEXT)), np.uint32)
    numbers = np.empty((max_rows, np.count_nonzero(types == ColumnType.NUMBER)), np.float32)
    lines = np.empty(max_rows, np.int64)
    strings, unparsed = np.empty((2, len(block)), np.uint8)
    previous = np.zeros((len(types), 2), np.uint32)
    buffers = previous, strings, indices.reshape(-1), numbers.reshape(-1), unparsed, lines
    content = np.frombuffer(block, np.uint8)
    separators = ord(separator), ord(decimal) if decimal else -1
    n_rows, n_lines, strings_size, unparsed_size = _scan_block(content, *separators, types, buffers)
    if n_rows < 0:
        return None
    # Without a header, Polars would mistake a first cell such as "x^" for a compression signature.
    texts = [
        b"".join([b"cell\n", cells.data])
        for cells in (strings[:strings_size], unparsed[:unparsed_size])
    ]
    return TokenizedBlock(
        _lines_to_series(texts[0]).rechunk(),
        indices[:n_rows],
        numbers[:n_rows],
        _lines_to_series(texts[1]),
        lines[:n_rows],
        n_lines,
        any(b"#" in text or b"[" in text for text in texts),
    )


def _lines_to_series(text: bytes) -> pl.Series:
    """Return the lines below the first, null if empty."""
    if len(text) < _MAX_SPLIT_BYTES:
        cells = text.decode().split("\n")[1:-1]
        return pl.Series([cell or None for cell in cells], dtype=pl.String)
    return pl.read_csv(text, separator="\r", quote_char=None, schema={"cell": pl.String})["cell"]


@compile_kernel
def _scan_block(
    block: Array, separator: int, decimal: int, types: Integers, buffers: tuple[Array, ...]
) -> tuple[int, int, int, int]:
    """Fill ``buffers``; return the counts of rows, lines, string bytes and unparsed bytes.

    The row count is -1 if a line is malformed. ``previous`` holds the byte offset and the index
    of the last string in each column.
    """
    previous, strings, indices, numbers, unparsed, lines = buffers
    offset = n_indices = n_numbers = strings_size = unparsed_size = np.uint64(0)
    n_rows = n_lines = n_strings = 0
    while offset < len(block):
        if not _is_line_end(block[offset]):
            for column in range(len(types)):
                if types[column] == ColumnType.NUMBER:
                    end, value = _parse_number(block, offset, decimal)
                    if value != value or not _is_cell_end(block[end], separator):
                        value = np.nan
                        end, size = _copy_cell(block, offset, separator, unparsed, unparsed_size)
                        unparsed_size = size
                    numbers[n_numbers] = value
                    n_numbers += _ONE
                else:
                    end, size = _copy_cell(block, offset, separator, strings, strings_size)
                    if types[column] == ColumnType.TEXT:
                        if n_rows == 0 or _is_new(strings, previous[column, 0], strings_size, size):
                            previous[column, 0], previous[column, 1] = strings_size, n_strings
                            strings_size, n_strings = size, n_strings + 1
                        indices[n_indices] = previous[column, 1]
                        n_indices += _ONE
                if column == len(types) - 1 and _is_line_end(block[end]):
                    offset = end
                elif column < len(types) - 1 and block[end] == separator:
                    offset = end + _ONE
                else:
                    return -1, 0, 0, 0
            lines[n_rows] = n_lines
            n_rows += 1
        offset += _ONE
        if offset < len(block) and block[offset] == _LF and block[offset - _ONE] == _CR:
            offset += _ONE
        n_lines += 1
    return n_rows, n_lines, int(np.int64(strings_size)), int(np.int64(unparsed_size))


@compile_subroutine
def _parse_number(block: Array, i: np.uint64, decimal: int) -> tuple[np.uint64, float]:
    """Return the end offset and value of the plain number at offset ``i``; NaN if there is none."""
    is_negative = block[i] == _MINUS
    i += np.uint64(is_negative)
    mantissa = n_leading = n_decimals = 0
    while _ZERO <= block[i] <= _NINE:
        mantissa, n_leading, i = 10 * mantissa + block[i] - _ZERO, n_leading + 1, i + _ONE
    if block[i] == decimal:
        i += _ONE
        while _ZERO <= block[i] <= _NINE:
            mantissa, n_decimals, i = 10 * mantissa + block[i] - _ZERO, n_decimals + 1, i + _ONE
    if not 0 < n_leading + n_decimals <= _MAX_DIGITS:
        return i, np.nan
    return i, (-mantissa if is_negative else mantissa) * _DECIMAL_SCALES[n_decimals]


@compile_subroutine
def _copy_cell(
    block: Array, offset: np.uint64, separator: int, output: Array, size: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """Append a stripped cell and LF to ``output``; return the cell's end and the new ``size``."""
    start, is_quoted = size, False
    if block[offset] <= _QUOTE:
        offset, size, is_quoted = _copy_quoted_text(block, offset, separator, output, size)
    while not (is_quoted or _is_cell_end(block[offset], separator)):
        output[size] = block[offset]
        size, offset = size + _ONE, offset + _ONE
    while size > start and output[size - _ONE] <= _SPACE:
        size -= _ONE
    output[size] = _LF
    return offset, size + _ONE


@compile_subroutine
def _copy_quoted_text(
    block: Array, offset: np.uint64, separator: int, output: Array, size: np.uint64
) -> tuple[np.uint64, np.uint64, bool]:
    """Skip whitespace and copy any quoted text; return ``offset``, ``size`` and whether quoted.

    If the quotation mark is not closed, the offset returned is that of the mark.
    """
    while block[offset] <= _SPACE and not _is_cell_end(block[offset], separator):
        offset += _ONE
    if block[offset] != _QUOTE:
        return offset, size, False
    quote_offset, start, offset = offset, size, offset + _ONE
    while block[offset] != _QUOTE or block[offset + _ONE] == _QUOTE:
        if _is_line_end(block[offset]):
            return quote_offset, start, True
        output[size] = block[offset]
        size += np.uint64(size > start or block[offset] > _SPACE)
        offset += _ONE + np.uint64(block[offset] == _QUOTE)
    return offset + _ONE, size, True


@compile_subroutine
def _is_new(strings: Array, previous_start: np.uint32, start: np.uint64, stop: np.uint64) -> bool:
    """Return whether ``strings[start:stop]`` differs from the string at ``previous_start``.

    The comparison runs backwards, because numbered names differ at their end.
    """
    size = stop - start
    while size and strings[previous_start + size - _ONE] == strings[start + size - _ONE]:
        size -= _ONE
    return bool(size)


@compile_subroutine
def _is_cell_end(byte: int, separator: int) -> bool:
    return byte == separator or _is_line_end(byte)


@compile_subroutine
def _is_line_end(byte: int) -> bool:
    return byte <= _CR and byte in (_LF, _CR)
