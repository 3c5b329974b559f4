"""Read the rows of a grid or a VCF as tokens, without making a string of each call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.formats.delimited.block_parser import TextColumns
from allelo.formats.delimited.regular_blocks import iter_parsed_blocks
from allelo.formats.delimited.table import DelimitedTable
from allelo.numerics.array_types import Integers

TOKEN_DTYPE = np.uint16
_BLOCK_BYTES = 1 << 20
_WORD_BYTES = 8
_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(_WORD_BYTES + 1)], np.uint64)
_HASH_BITS = 17
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_NEWLINE = ord("\n")

type GridRows = tuple[pl.DataFrame, Integers]
"""The rows' text columns, null if empty, and their tokens, of shape (rows, call columns)."""
type CellEncoder = Callable[[pl.Series], Integers]
"""Returns each cell's token, of ``TOKEN_DTYPE``. An empty cell must have the token 0."""


class GridLayout(NamedTuple):
    """The columns to read from a grid.

    Attributes
    ----------
    text, calls
        The index of each text column by name, and the ascending indices of the calls.
    required
        The text columns that may be empty only in an empty row.
    call_end
        The character, if any, after which a cell's text does not affect its token.
    """

    text: Mapping[str, int]
    calls: Sequence[int]
    required: Sequence[str] = ()
    call_end: str = ""


def iter_grid_rows(
    table: DelimitedTable, layout: GridLayout, encode_cells: CellEncoder
) -> Iterator[GridRows]:
    """Yield blocks of rows."""
    cache = _TokenCache(encode_cells)

    def parse_regular(content: bytes) -> GridRows | None:
        cells = _split_regular_block(content, table, layout)
        return None if cells is None else (cells[0], cache.find_tokens(cells[1]))

    def iter_general(remainder: DelimitedTable) -> Iterator[GridRows]:
        columns: TextColumns = {**layout.text, "calls": layout.calls}
        for text, _ in remainder.iter_blocks(columns, required=layout.required):
            tokens = encode_cells(text["calls"].reshape((-1,)))
            yield text.select(*layout.text), tokens.reshape(len(text), -1)

    # Each text column adds to the fixed cost of a block.
    return iter_parsed_blocks(table, parse_regular, iter_general, _BLOCK_BYTES * len(layout.text))


def _split_regular_block(
    content: bytes, table: DelimitedTable, layout: GridLayout
) -> tuple[pl.DataFrame, Integers] | None:
    """Return the text columns, and the first bytes of each call as a uint64.

    The result is None if a row is incomplete or a call has more than 8 bytes.
    """
    content += bytes(_WORD_BYTES)
    data, n_columns, calls = np.frombuffer(content, np.uint8), len(table.header), layout.calls
    is_line_end = data == _NEWLINE
    delimiters = np.flatnonzero(is_line_end | (data == ord(table.separator)))
    has_whole_rows = len(delimiters) == np.count_nonzero(is_line_end) * n_columns
    if not (has_whole_rows and is_line_end[delimiters[n_columns - 1 :: n_columns]].all()):
        return None
    starts = np.append(0, delimiters[:-1] + 1).reshape(-1, n_columns)
    ends = delimiters.reshape(-1, n_columns)
    is_range = calls[-1] - calls[0] + 1 == len(calls)
    selected = slice(calls[0], calls[-1] + 1) if is_range else np.asarray(calls)
    sizes = ends[:, selected] - starts[:, selected]
    words = np.ndarray(len(data) - _WORD_BYTES + 1, "<u8", content, strides=(1,))
    words = words[starts[:, selected]] & _BYTE_MASKS.take(sizes, mode="clip")
    if sizes.max() > _WORD_BYTES:
        truncated = pl.Series(words[sizes > _WORD_BYTES]).unique().to_numpy()
        if not layout.call_end or any(layout.call_end not in c for c in _decode_words(truncated)):
            return None

    def read_column(index: int) -> list[str | None]:
        spans = zip(starts[:, index].tolist(), ends[:, index].tolist(), strict=True)
        return [content[start:end].decode().strip() or None for start, end in spans]

    columns = {name: read_column(index) for name, index in layout.text.items()}
    text = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return None if any(text[name].has_nulls() for name in layout.required) else (text, words)


class _TokenCache:
    """A direct-mapped cache from a cell's bytes to its token. The empty cell, 0, has token 0."""

    def __init__(self, encode_cells: CellEncoder) -> None:
        self._encode_cells = encode_cells
        self._words = np.zeros(1 << _HASH_BITS, np.uint64)
        self._tokens = np.zeros(1 << _HASH_BITS, TOKEN_DTYPE)

    def find_tokens(self, words: Integers) -> Integers:
        """Return the token of each of ``words``."""
        slots = _hash_words(words)
        tokens, is_missed = self._tokens.take(slots), self._words.take(slots) != words
        if is_missed.any():
            missed = words[is_missed]
            distinct = np.sort(pl.Series(missed).unique().to_numpy())
            new_tokens = self._encode_cells(pl.Series(_decode_words(distinct)))
            tokens[is_missed] = new_tokens[np.searchsorted(distinct, missed)]
            new_slots, first = np.unique(_hash_words(distinct), return_index=True)
            self._words[new_slots], self._tokens[new_slots] = distinct[first], new_tokens[first]
        return tokens


def _decode_words(words: Integers) -> list[str]:
    cells = words.astype("<u8").view(f"S{_WORD_BYTES}").tolist()
    return [cell.decode(errors="replace").strip() for cell in cells]


def _hash_words(words: Integers) -> Integers:
    return np.asarray(words * _HASH_MULTIPLIER >> np.uint64(64 - _HASH_BITS)).view(np.intp)
