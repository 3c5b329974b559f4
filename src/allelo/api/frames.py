"""Select a cohort's calls by name, and label them as data frames."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from allelo.core.errors import AlleloError
from allelo.core.formatting import format_name_list, truncate_list
from allelo.core.names import deduplicate_names
from allelo.export.call_tokens import list_alleles
from allelo.export.sample_signal import read_sample_signal
from allelo.genetics.alleles import convert_to_strand, format_allele_strings
from allelo.genetics.genotypes import NO_CALL
from allelo.numerics.array_types import Array, Integers
from allelo.numerics.frames import find_distinct_rows
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort

type Selector = str | int | slice | Sequence[str] | Sequence[int] | pl.Series | Array | None
"""One or several names or indices, a slice or a Boolean mask. None selects everything."""


def find_indices(names: pl.Series, selector: Selector) -> Integers:
    """Return the indices that ``selector`` picks, in its order, from the column ``names``."""
    indices = np.arange(len(names))
    if selector is None or isinstance(selector, slice):
        return indices[selector or slice(None)]
    values = np.atleast_1d(np.asarray(selector))
    if values.dtype.kind in "biu" or not values.size:
        try:
            return np.asarray(indices[values] if values.size else indices[:0])
        except IndexError as error:
            raise AlleloError(f"The {names.name}s cannot be selected: {error}.") from None
    requested = pl.DataFrame({names.name: list(map(str, values.tolist()))})
    matches = requested.join(
        names.to_frame().with_row_index(), on=names.name, how="left", maintain_order="left"
    )
    if len(absent := matches.filter(pl.col("index").is_null())[names.name]):
        raise AlleloError(
            f"The result lacks {format_name_list(absent, names.name)}. "
            f"It has others ({truncate_list(names)})."
        )
    return matches["index"].to_numpy().astype(np.intp)


def read_cells(
    cohort: Cohort, read_rows: Callable[[Rows], Array], rows: Integers, columns: slice | Integers
) -> Array:
    """Return ``rows``, in any order, and ``columns`` of an array, reading one block at a time."""
    distinct, inverse = np.unique(rows, return_inverse=True)
    edges = np.flatnonzero(np.diff(distinct // cohort.metadata.block_size)) + 1
    groups = np.split(distinct, edges) if len(rows) else [np.zeros(1, np.intp)]
    return np.concatenate([read_rows(group)[:, columns] for group in groups])[inverse]


def build_genotype_frame(cohort: Cohort, rows: Integers, columns: Integers) -> pl.DataFrame:
    """Return the column ``marker``, and each sample's counts of allele B."""
    genotypes = read_cells(cohort, cohort.read_genotypes, rows, columns)
    names = deduplicate_names(cohort.samples["sample"].gather(columns).to_list(), taken=["marker"])
    series = (
        pl.Series(name, values).replace(NO_CALL, None)
        for name, values in zip(names, genotypes.T, strict=True)
    )
    return pl.DataFrame([cohort.markers["marker"].gather(rows), *series])


def build_call_frame(
    cohort: Cohort, rows: Integers, columns: Integers, strand: str | None
) -> pl.DataFrame:
    """Return the table that ``Result.call_frame`` describes."""
    read_selected = partial(read_cells, cohort, rows=rows, columns=columns)
    signal = read_selected(lambda group: np.moveaxis(read_sample_signal(cohort, group), 0, 2))
    genotypes, ploidy = map(read_selected, (cohort.read_genotypes, cohort.get_ploidy))
    pairs = format_allele_strings(convert_to_strand(cohort.markers, strand))[rows]
    return pl.DataFrame(
        {
            "marker": cohort.markers["marker"].gather(np.repeat(rows, len(columns))),
            "sample": cohort.samples["sample"].gather(np.tile(columns, len(rows))),
            "genotype": genotypes.ravel(),
            "alleles": _spell_genotypes(pairs, genotypes, ploidy),
            "quality": read_selected(partial(cohort.read, "call_GQ")).ravel(),
            "x": signal[..., 0].ravel(),
            "y": signal[..., 1].ravel(),
        }
    ).with_columns(
        pl.when(pl.col("genotype", "quality") != NO_CALL).then(pl.col("genotype", "quality")),
        pl.col("x", "y").fill_nan(None),
    )


def _spell_genotypes(pairs: pl.DataFrame, genotypes: Integers, ploidy: Integers) -> pl.Series:
    """Return each call, such as ``A/G`` or null, in row-major order. ``pairs`` has the alleles."""
    distinct, pair_indices = find_distinct_rows(pairs)
    max_ploidy = int(ploidy.max(initial=2))
    calls = list(product(range(max_ploidy + 1), range(NO_CALL, max_ploidy + 1)))
    spellings = [
        "/".join(list_alleles(min(code, n), n, a, b)) or None  # a haploid B has the code 2
        for a, b in distinct.iter_rows()
        for n, code in calls
    ]
    call_indices = (ploidy * (max_ploidy + 2) + genotypes - NO_CALL).astype(np.uint32)
    indices = pair_indices[:, None] * len(calls) + call_indices
    return pl.Series(spellings, dtype=pl.String).gather(indices.ravel())
