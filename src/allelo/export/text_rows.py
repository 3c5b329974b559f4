"""Format lines of text quickly, from tokens that are zero-padded to whole 64-bit words."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl
from numba.cpython.unsafe.numbers import leading_zeros

from allelo.core.batching import split_by_cell_count
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.kernel_arguments import as_kernel_array

WORD_BYTES = 8
_CELLS_PER_STEP, LINES_PER_STEP = 1 << 16, 1 << 13  # so that their words stay in the CPU cache
_NEWLINE = np.uint64(ord("\n"))
_GROUP_DIGITS = 4
_GROUP_SIZE = 10**_GROUP_DIGITS
_MAX_TABULATED, _MIN_TABULATED_VALUES = 99_999, 2000  # a small export would not repay the table
_MAX_MAGNITUDE = 1e14  # times 10**4 fits in int64


def build_token_table(tokens: Sequence[str]) -> Array:
    """Return the tokens padded to equally many words; as uint64 if one word holds each."""
    encoded = [token.encode() for token in tokens]
    n_words = -(-max(map(len, encoded), default=1) // WORD_BYTES)
    table = np.array(encoded, f"S{n_words * WORD_BYTES}")
    return table.view("<u8") if n_words == 1 else table


def pad_text(text: pl.Series) -> Array:
    """Return what ``build_token_table`` would, without making a Python string of each row."""
    lengths = text.str.len_bytes()
    width = -(-int(lengths.to_numpy().max(initial=1)) // WORD_BYTES) * WORD_BYTES
    padded = text.str.pad_end(width - lengths + text.str.len_chars(), "\0").str.join()
    return np.frombuffer(padded.cast(pl.Binary).item(), f"S{width}")


def look_up_tokens(table: Array, codes: Integers) -> Array:
    """Return ``table[codes]``. The code -1 selects the last token."""
    return table.take(codes, mode="wrap")


def format_decimals(values: Floats, n_decimals: int) -> list[Array]:
    """Return fields that spell a tab and then each value with up to 4 decimals, or ``NaN``."""
    if values.size >= _MIN_TABULATED_VALUES:
        scaled = np.rint(np.multiply(values, 10**n_decimals, dtype=np.float64))
        if not (np.abs(scaled) > _MAX_TABULATED).any():
            indices = np.fmin(scaled + _MAX_TABULATED, 2 * _MAX_TABULATED + 1)  # NaN is the last
            return [_build_decimal_tokens(n_decimals).take(indices.astype(np.intp))]
    return _format_digit_groups(values, n_decimals)


@cache
def _build_decimal_tokens(n_decimals: int) -> Array:
    """Return one word for each number of up to five digits, in ascending order, and for NaN."""
    values = np.append(np.arange(-_MAX_TABULATED, _MAX_TABULATED + 1) / 10**n_decimals, np.nan)
    tokens = np.zeros(len(values), "<u8")
    for field in reversed(_format_digit_groups(values, n_decimals)):
        n_bits = 8 * np.strings.str_len(field.view(f"S{WORD_BYTES}")).astype(np.uint64)
        tokens = tokens << n_bits | field
    return tokens


def _format_digit_groups(values: Floats, n_decimals: int) -> list[Array]:
    is_missing = ~np.isfinite(values)
    magnitude = np.abs(np.where(is_missing, 0, values).astype(np.float64)).clip(max=_MAX_MAGNITUDE)
    scaled = np.rint(magnitude * 10**n_decimals).astype(np.int64)
    sign_offset = ((values < 0) & (scaled > 0)) * _GROUP_SIZE
    remaining, fraction = np.divmod(scaled, 10**n_decimals)
    fields = [_build_fraction_tokens(n_decimals).take(fraction) * ~is_missing]
    is_pending = np.ones(values.shape, bool)
    while is_pending.any():
        remaining, group = np.divmod(remaining, _GROUP_SIZE)
        has_more = remaining > 0
        group += np.where(has_more, 2 * _GROUP_SIZE, sign_offset)
        group[is_missing] = -1
        fields.append(look_up_tokens(_build_group_tokens(), group) * is_pending)
        is_pending = has_more
    return fields[::-1]


@cache
def _build_fraction_tokens(n_decimals: int) -> Array:
    tokens = [f".{value:0{n_decimals}}" for value in range(10**n_decimals)]
    return build_token_table(tokens) if n_decimals else np.zeros(1, "<u8")


@cache
def _build_group_tokens() -> Array:
    """Return a number's leading digits, the same if negative, its inner digits, and NaN."""
    patterns = "\t{}", "\t-{}", f"{{:0{_GROUP_DIGITS}}}"
    groups = [pattern.format(value) for pattern in patterns for value in range(_GROUP_SIZE)]
    return build_token_table([*groups, "\tNaN"])


def split_text_rows(n_rows: int, n_columns: int) -> list[slice]:
    """Return slices of rows that are small enough to format at once."""
    return split_by_cell_count(n_rows, n_columns, _CELLS_PER_STEP)


def join_rows(prefixes: Sequence[str], fields: Sequence[Array]) -> Array:
    """Return the uint8 text of one line per prefix: the prefix, then each column's tokens.

    Each of ``fields`` has shape (rows, columns), and one or more words in a cell.
    """
    cells = [field[..., None].view("<u8") for field in fields]
    words = cells[0] if len(cells) == 1 else np.concatenate(cells, axis=2)
    words = np.ascontiguousarray(words).reshape(len(prefixes), -1)
    prefix_bytes, prefix_ends, text = _prepare_lines(prefixes, words.size)
    return text[: _write_lines(prefix_bytes, prefix_ends, words, text)]


def join_long_rows(fields: Sequence[Array]) -> Array:
    """Return the uint8 text of one line for each cell of ``fields``, which broadcast together.

    Each token of the first field must start with a line feed, as the lines are joined as one.
    """
    return join_rows([""], [field.reshape(1, -1) for field in np.broadcast_arrays(*fields)])[1:]


def join_coded_rows(
    prefixes: Sequence[str],
    table: Array,
    codes: Integers,
    row_offsets: Integers,
    column_offsets: Integers,
) -> Array:
    """Return what ``join_rows`` does for ``table[row_offsets[:, None] + column_offsets + codes]``.

    ``codes`` is int8, of shape (rows, columns). No array of the tokens is made.
    """
    tokens = table[:, None].view("<u8")
    prefix_bytes, prefix_ends, text = _prepare_lines(prefixes, codes.size * tokens.shape[1])
    offsets = row_offsets.astype(np.intp), column_offsets.astype(np.intp)
    codes = as_kernel_array(codes, np.int8)
    return text[: _write_coded_lines(prefix_bytes, prefix_ends, tokens, codes, *offsets, text)]


def _prepare_lines(prefixes: Sequence[str], n_words: int) -> tuple[Array, Integers, Array]:
    """Return the joined prefixes, the end offset of each, and a buffer for the longest text."""
    encoded = [prefix.encode() for prefix in prefixes]
    prefix_bytes = np.frombuffer(b"".join(encoded), np.uint8)
    text = np.empty(len(prefix_bytes) + len(prefixes) + (n_words + 1) * WORD_BYTES, np.uint8)
    return prefix_bytes, np.cumsum([len(prefix) for prefix in encoded]), text


@compile_kernel
def _write_lines(prefix_bytes: Array, prefix_ends: Integers, words: Array, text: Array) -> int:
    """Fill ``text`` and return the number of bytes used."""
    size = np.uint64(0)
    for row in range(len(words)):
        size = _append_prefix(text, size, prefix_bytes, prefix_ends, row)
        for column in range(words.shape[1]):
            size = _append_word(text, size, words[row, column])
        size = _append_word(text, size, _NEWLINE)
    return int(size)


@compile_kernel
def _write_coded_lines(
    prefix_bytes: Array,
    prefix_ends: Integers,
    tokens: Array,
    codes: Integers,
    row_offsets: Integers,
    column_offsets: Integers,
    text: Array,
) -> int:
    """Fill ``text`` and return the number of bytes used. ``tokens`` has a row of words for each."""
    size = np.uint64(0)
    for row in range(len(codes)):
        size, offset = _append_prefix(text, size, prefix_bytes, prefix_ends, row), row_offsets[row]
        for column in range(codes.shape[1]):
            token = np.uint64(offset + column_offsets[column] + codes[row, column])
            size = _append_word(text, size, tokens[token, 0])
            for word in range(1, tokens.shape[1]):
                size = _append_word(text, size, tokens[token, word])
        size = _append_word(text, size, _NEWLINE)
    return int(size)


@compile_subroutine
def _append_prefix(
    text: Array, size: np.uint64, prefix_bytes: Array, prefix_ends: Integers, row: int
) -> np.uint64:
    for offset in range(prefix_ends[row - 1] if row else 0, prefix_ends[row]):
        text[size] = prefix_bytes[offset]
        size += np.uint64(1)
    return size


@compile_subroutine
def _append_word(text: Array, size: np.uint64, word: np.uint64) -> np.uint64:
    """Store the whole word, which compiles to one move. The next overwrites its padding."""
    for byte in range(WORD_BYTES):
        text[size + np.uint64(byte)] = word >> np.uint64(8 * byte)
    return size + np.uint64(WORD_BYTES) - np.uint64(leading_zeros(word) >> np.uint64(3))
