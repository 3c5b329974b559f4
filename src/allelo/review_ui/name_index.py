"""Substring search in the names of a whole array's markers, within a few milliseconds."""

from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.numerics.array_types import Booleans


class NameMatches(NamedTuple):
    """Whether each name contains the text, and whether it equals it. Both ignore case."""

    is_partial: Booleans
    is_exact: Booleans


class NameIndex:
    """Lower-case names, stored so that one comparison tests the same byte of every name.

    Column k holds byte k of each name that has one. The longest names come first, so every column
    is aligned with the start of the others, and none is padded.

    Examples
    --------
    >>> matches = NameIndex(pl.Series(["rs1", "xRS12", None, "r"])).match_text("Rs1")
    >>> matches.is_partial.tolist(), matches.is_exact.tolist()
    ([True, True, False, False], [True, False, False, False])
    """

    def __init__(self, names: pl.Series) -> None:
        keys = names.fill_null("").str.to_lowercase()
        self._sizes = sizes = keys.str.len_bytes().to_numpy().astype(np.int32)
        order = np.argsort(-sizes, kind="stable")
        self._ranks = np.empty_like(order)
        self._ranks[order] = np.arange(len(order))
        text = np.frombuffer(keys.str.join("").item().encode(), np.uint8)
        starts = (sizes.cumsum() - sizes)[order]
        n_longer = len(sizes) - np.bincount(sizes).cumsum()[:-1]
        self._columns = [text[starts[:count] + offset] for offset, count in enumerate(n_longer)]

    def match_text(self, text: str) -> NameMatches:
        """Return the names that contain or equal ``text``, which must not be empty."""
        key = text.lower().encode()
        is_found = np.zeros(len(self._sizes), bool)
        for offset in range(len(self._columns) - len(key) + 1):
            columns = self._columns[offset : offset + len(key)]
            is_match = np.ones(count := len(columns[-1]), bool)
            for column, byte in zip(columns, key, strict=True):
                is_match &= column[:count] == byte
                if not is_match.any():
                    break
            is_found[:count] |= is_match
        is_partial = is_found.take(self._ranks)
        return NameMatches(is_partial, is_partial & (self._sizes == len(key)))
