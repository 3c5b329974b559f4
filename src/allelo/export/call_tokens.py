"""Spell calls with each marker's own alleles, in lines that are markers or that are samples."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from allelo.core.batching import CELLS_PER_BLOCK, split_by_cell_count
from allelo.execution.transpose import DiskTranspose
from allelo.export.context import ExportContext, ExportPartition
from allelo.export.text_rows import WORD_BYTES, build_token_table, join_coded_rows
from allelo.genetics.genotypes import MAX_PLOIDY, NO_CALL
from allelo.numerics.array_types import Array, Integers
from allelo.numerics.frames import find_distinct_rows
from allelo.store.cohort import Cohort

_CELLS_PER_SAMPLE_BATCH = 4 * CELLS_PER_BLOCK


class CallTokens(NamedTuple):
    """The text of every possible call of an export.

    A call's token is ``table[marker_offsets[marker] + sample_offsets[sample] + genotype code]``.
    """

    table: Array
    marker_offsets: Integers
    sample_offsets: Integers

    @classmethod
    def from_markers(
        cls, context: ExportContext, markers: pl.DataFrame, format_call: Callable[..., str]
    ) -> Self:
        """Tabulate ``format_call(genotype code, ploidy, *row)`` for the rows of ``markers``."""
        distinct, indices = find_distinct_rows(markers)
        sample_ploidy = context.cohort.sample_ploidy[context.columns]
        ploidies, groups = np.unique(sample_ploidy, return_inverse=True)
        calls = [(code, n) for n in ploidies.tolist() for code in range(NO_CALL, n + 1)]
        zero_offsets = np.flatnonzero([code == 0 for code, _ in calls]).astype(np.int8)
        table = build_token_table(
            [format_call(*call, *row) for row in distinct.iter_rows() for call in calls]
        )
        return cls(table, indices.astype(np.intp) * len(calls), zero_offsets[groups])

    @classmethod
    def from_dosages(cls, context: ExportContext, separator: str, no_call: str) -> Self:
        """Spell each call as its genotype code."""
        table = build_token_table(
            [f"{separator}{code}" for code in (no_call, *range(MAX_PLOIDY + 1))]
        )
        return cls(
            table, np.zeros(len(context.rows), np.intp), np.ones(len(context.columns), np.int8)
        )

    def join_marker_rows(self, prefixes: list[str], genotypes: Integers, rows: slice) -> Array:
        """Return the uint8 text of a line for each of the exported markers at ``rows``."""
        offsets = self.marker_offsets[rows], self.sample_offsets
        return join_coded_rows(prefixes, self.table, genotypes, *offsets)


def list_alleles(code: int, ploidy: int, a: str, b: str) -> list[str]:
    """Return the alleles of a genotype code, A first; none for a no call."""
    return [] if code < 0 else [a] * (ploidy - code) + [b] * code


def format_allele_run(code: int, ploidy: int, a: str, b: str) -> str:
    """Return a call as ``AG``, or as ``AT/A`` if an allele has several bases; ``--`` if none."""
    return ("/" if len(a + b) > 2 else "").join(list_alleles(code, ploidy, a, b)) or "--"


def format_sample_lines(
    context: ExportContext, name: str, order: Integers, prefixes: list[str], tokens: CallTokens
) -> Iterator[Array]:
    """Yield text with one line per sample, transposing the genotypes on disk.

    Parameters
    ----------
    name
        The format's name, for progress messages and the temporary directory.
    order, prefixes
        The index among the exported samples of the one on each line, and the text that starts it.
    """
    n_words = len(context.rows) * tokens.table.itemsize // WORD_BYTES
    slices = split_by_cell_count(len(order), n_words, _CELLS_PER_SAMPLE_BATCH)
    batches, executor = [(rows, prefixes[rows]) for rows in slices], context.executor
    with context.open_transpose(name, len(order), np.int8) as codes:
        transpose = partial(_transpose_partition, context.cohort, codes, order)
        executor.run_stage("Ordering by sample", transpose, context.partitions)
        ordered = tokens._replace(sample_offsets=tokens.sample_offsets[order])
        task = partial(_format_batch, codes.merge_chunks(executor), ordered)
        yield from executor.map_stage(f"Writing the {name} file", task, batches)


def format_marker_lines(
    cohort: Cohort, tokens: CallTokens, partition: ExportPartition, prefixes: list[str]
) -> Array:
    """Return the uint8 text of a line for each marker of ``partition``."""
    genotypes = partition.read_genotypes(cohort)
    return tokens.join_marker_rows(prefixes, genotypes, partition.output_rows)


def _transpose_partition(
    cohort: Cohort, codes: DiskTranspose, order: Integers, partition: ExportPartition
) -> None:
    codes.write_columns(partition.output_rows.start, partition.read_genotypes(cohort).T[order])


def _format_batch(
    codes: DiskTranspose, tokens: CallTokens, batch: tuple[slice, list[str]]
) -> Array:
    samples, prefixes = batch
    offsets = tokens.sample_offsets[samples], tokens.marker_offsets
    return join_coded_rows(prefixes, tokens.table, codes.read_rows(samples), *offsets)
