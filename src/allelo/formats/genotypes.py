"""The blocks in which any call set is read, and the reader of genotype matrices."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.names import deduplicate_names, unescape_formulas
from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.marker_table import conform_to_marker_schema
from allelo.genetics.genotypes import MAX_PLOIDY
from allelo.numerics.array_types import Integers

_LOCUS_KEYS = ("chrom", "chromosome", "position", "sequence", "sequenceposition")


class GenotypeBlock(NamedTuple):
    """Consecutive markers of a call set.

    Attributes
    ----------
    markers
        The columns of ``MARKER_SCHEMA``, and optionally ``is_ordered``: whether ``allele_a`` is
        known to be the assay's allele A.
    codes : int8, shape (markers, samples)
        The count of allele B, and -1 for a no-call.
    ploidy : int8, shape (samples,), or one number
        At least 2, or 0 if the file does not show it.
    """

    markers: pl.DataFrame
    codes: Integers
    ploidy: Integers | int = 0


class GenotypeStream(NamedTuple):
    """A call set's unique sample names, and its blocks, which can be iterated only once."""

    samples: list[str]
    blocks: Iterable[GenotypeBlock]


def is_genotype_matrix(table: DelimitedTable) -> bool:
    """Return whether the header is a marker column followed by samples."""
    return table.keys[0] in ("marker", "probesetid") and len(table.named_columns) > 1


def read_genotype_matrix(table: DelimitedTable) -> GenotypeStream:
    """Read a matrix of genotype codes. Missing values are no-calls."""
    columns = [index for index in table.named_columns[1:] if table.keys[index] not in _LOCUS_KEYS]
    if not columns:
        raise table.make_error("this table has no samples", "Give one with a column for each")
    samples = parse_sample_names(table.header[index] for index in columns)
    return GenotypeStream(samples, _iter_matrix_blocks(table, columns))


def parse_sample_names(headings: Iterable[str]) -> list[str]:
    """Return unique names, without the apostrophes that guard spreadsheets against formulas."""
    names = pl.select(unescape_formulas(pl.lit(pl.Series(list(headings), dtype=pl.String))))
    return deduplicate_names(names.to_series().to_list())


def _iter_matrix_blocks(table: DelimitedTable, columns: list[int]) -> Iterator[GenotypeBlock]:
    for text, numbers in table.iter_blocks({"marker": 0}, columns, required=["marker"]):
        values = np.where(np.isnan(numbers), -1, numbers)
        codes = values.clip(-1, MAX_PLOIDY).astype(np.int8)
        if len(invalid := np.argwhere(codes != values)):
            row, column = invalid[0]
            name = table.header[columns[column]]
            cause = f"in column {name!r}, {values[row, column]:g} is not a genotype"
            remedy = "Use the count of allele B, and -1 for no call"
            raise table.make_error(cause, remedy, text["line"][int(row)])
        markers = text.with_columns(unescape_formulas(pl.col("marker")))
        yield GenotypeBlock(conform_to_marker_schema(markers), codes)
