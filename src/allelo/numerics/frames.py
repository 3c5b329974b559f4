"""Evaluate string expressions on long tables whose columns have few distinct values."""

from collections.abc import Callable

import numpy as np
import polars as pl

from allelo.numerics.array_types import Integers

_MIN_ROWS = 2000  # with fewer, finding the distinct rows costs more than it saves


def map_distinct_rows(
    function: Callable[[pl.DataFrame], pl.DataFrame], rows: pl.DataFrame
) -> pl.DataFrame:
    """Return ``function(rows)``, computed from the distinct rows only.

    ``function`` must return one row for each row, which depends on no other row. An array's alleles
    and strands have a few dozen combinations, and finding them costs as much as one string
    operation.
    """
    if len(rows) < _MIN_ROWS:
        return function(rows)
    distinct, indices = find_distinct_rows(rows)
    return function(distinct)[pl.Series(indices)]


def find_distinct_rows(rows: pl.DataFrame) -> tuple[pl.DataFrame, Integers]:
    """Return the distinct rows in order of appearance, and each row's uint32 index among them."""
    indexed = rows.with_row_index("_row")
    first_rows = indexed.select(pl.first("_row").over(rows.columns)).to_series().to_numpy()
    is_first = first_rows == np.arange(len(rows))
    return rows.filter(is_first), (np.cumsum(is_first, dtype=np.uint32) - 1)[first_rows]
