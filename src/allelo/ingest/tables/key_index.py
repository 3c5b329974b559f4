"""Number the distinct keys, such as markers or samples, in the rows of a table."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from allelo.numerics.array_types import Integers

_MIN_COMPRESSED_ROWS = 1000


class KeyIndex:
    """Assigns consecutive indices to distinct keys. ``rows`` holds the first row of each key."""

    def __init__(self, schema: Mapping[str, pl.DataType], keys: Iterable[str]) -> None:
        self.rows = pl.DataFrame(schema=schema)
        self.keys = list(keys)
        self._next_index = 0

    def index_rows(self, rows: pl.DataFrame) -> Integers:
        """Return each row's int32 index, and add the new keys. An absent column is null."""
        rows = rows.select(
            (pl.col(name) if name in rows.columns else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in self.rows.schema.items()
        )
        if (indices := self._match_cyclic_order(rows)) is None:
            indices = self._insert_rows(rows)
        self._next_index = int(indices[-1]) + 1 if len(indices) else self._next_index
        return indices

    def index_tables(self, tables: Sequence[pl.DataFrame]) -> list[Integers]:
        """Return what ``index_rows`` would for each table, but at the fixed cost of one call."""
        if not tables:
            return []
        indices = self.index_rows(pl.concat(tables, how="diagonal_relaxed"))
        return np.split(indices, np.cumsum([len(table) for table in tables[:-1]], dtype=int))

    def _match_cyclic_order(self, rows: pl.DataFrame) -> Integers | None:
        """Reports list the same markers for each sample, and testing that is faster than a join."""
        known, given = self.rows[self.keys], rows[self.keys]
        if not 0 < len(given) <= len(known):
            return None
        names, name = known.to_series(), given[0, 0]
        start = self._next_index % len(known)
        if names[start] != name:
            start = names.index_of(name) or 0
        head = known[start : start + len(given)]
        n_wrapped = len(given) - len(head)
        if head.equals(given[: len(head)]) and known[:n_wrapped].equals(given[len(head) :]):
            return np.asarray(np.r_[start : start + len(head), :n_wrapped], np.int32)
        return None

    def _insert_rows(self, rows: pl.DataFrame) -> Integers:
        indices = self._look_up_rows(rows)
        if indices.has_nulls():
            new = rows.filter(indices.is_null())
            new = new.unique(self.keys, keep="first", maintain_order=True)
            self.rows = pl.concat([self.rows, new], rechunk=True)
            indices = self._look_up_rows(rows)
        return indices.cast(pl.Int32).to_numpy()

    def _look_up_rows(self, rows: pl.DataFrame) -> pl.Series:
        keys, known = self.keys, self.rows[self.keys].with_row_index()
        joined = rows[keys].join(known, keys, "left", nulls_equal=True, maintain_order="left")
        return joined["index"]


def compress_keys(rows: pl.DataFrame, keys: Sequence[str]) -> tuple[pl.DataFrame, Integers]:
    """Return a subset of ``rows`` with the first row of each key, and each row's index in it.

    Only the repeats of a sorted table, adjacent ones and cycles, are dropped: that needs no hash.
    """
    if len(rows) < _MIN_COMPRESSED_ROWS:
        return rows, np.arange(len(rows), dtype=np.int32)
    is_new = np.arange(len(rows)) == 0
    columns = [rows[key] for key in keys if key in rows.columns]
    for column in columns:
        is_new[1:] |= column[1:].ne_missing(column[:-1]).to_numpy()
    indices = np.cumsum(is_new, dtype=np.int32) - 1
    if not is_new.all():
        rows = rows.filter(is_new)
    columns, is_first_key = [rows[column.name] for column in columns], np.ones(len(rows) - 1, bool)
    for column in columns:
        is_first_key &= column[1:].eq_missing(column[:1]).to_numpy()
    if is_first_key.any():
        period = int(is_first_key.argmax()) + 1
        if all(column[period:].equals(column[:-period]) for column in columns):
            return rows[:period], (np.arange(len(rows), dtype=np.int32) % period)[indices]
    return rows, indices
