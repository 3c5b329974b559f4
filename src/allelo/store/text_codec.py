"""Convert between Polars strings and Zarr's ``vlen-utf8`` form, without a Python object for each.

An encoded chunk has the number of its strings, and then each string's length and UTF-8 bytes. The
numbers are little-endian uint32.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from allelo.numerics.array_types import Array

NUMBER_BYTES = 4


def to_text_series(values: Array) -> pl.Series:
    """Convert an object array of stored strings to a series, with null for each empty string."""
    return pl.Series([value or None for value in values.tolist()], dtype=pl.String)


def encode_strings(strings: pl.Series, chunk_size: int) -> Iterator[bytes]:
    """Yield chunks of ``chunk_size`` strings. Nulls and the padding are empty strings."""
    strings, gap = strings.fill_null(""), "\0" * NUMBER_BYTES
    n_padding = -len(strings) % chunk_size
    lengths = np.pad(strings.str.len_bytes().to_numpy(), (0, n_padding))
    data = bytearray(gap + strings.str.join(gap).item() + gap * n_padding, "utf-8")
    offsets = np.append(0, np.cumsum(lengths + NUMBER_BYTES, dtype=np.int64))
    np.ndarray(len(data) - NUMBER_BYTES + 1, "<u4", data, strides=(1,))[offsets[:-1]] = lengths
    for start, stop in pairwise(offsets[::chunk_size].tolist()):
        yield chunk_size.to_bytes(NUMBER_BYTES, "little") + memoryview(data)[start:stop]


def split_strings(text: bytes) -> pl.Series:
    """Split the output of ``delimit_strings``, with null for each empty string."""
    strings: pl.Series = pl.Series([text]).cast(pl.String).str.split("\0").item()[1:]
    return strings.replace("", None)
