"""Evaluation by distinct rows against evaluation of every row."""

import numpy as np
import polars as pl

from allelo.numerics.frames import map_distinct_rows


def test_map_distinct_rows_equals_direct_evaluation():
    codes = np.random.default_rng(0).integers(0, 3, (2, 5000))
    rows = pl.DataFrame(
        {"a": pl.Series(["A", "", None])[codes[0]], "b": pl.Series([True, False, None])[codes[1]]}
    )
    row_counts = []

    def describe_rows(rows):
        row_counts.append(len(rows))
        return rows.select(text=pl.format("{}/{}", pl.col("a").fill_null("?"), "b"))

    assert map_distinct_rows(describe_rows, rows).equals(describe_rows(rows))
    assert row_counts == [9, 5000]
