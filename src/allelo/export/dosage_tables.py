"""Counts of allele B, a row for each marker: the matrix, and the tables of three R packages."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
import polars as pl

from allelo.core.errors import AlleloError
from allelo.core.formatting import format_name_list
from allelo.export.call_tokens import CallTokens, format_marker_lines
from allelo.export.context import ExportContext, ExportPartition, sanitise_spreadsheet_name
from allelo.export.mapping_family import MappingFamily, find_mapping_family
from allelo.export.vcf_sites import number_unplaced_markers
from allelo.genetics.genotypes import NO_CALL
from allelo.numerics.array_types import Array, Integers
from allelo.store.cohort import Cohort

logger = logging.getLogger(__name__)

_PARENT_COLUMNS = "P1", "P2"


def write_matrix(context: ExportContext, file: BinaryIO) -> None:
    """Write genotype codes: the count of allele B, and -1 for a no call."""
    samples, markers = context.sanitise_labels()
    file.write(("\t".join(["marker", *samples]) + "\n").encode())
    task = partial(
        format_marker_lines, context.cohort, CallTokens.from_dosages(context, "\t", f"{NO_CALL}")
    )
    file.writelines(context.map_partitions("Writing the matrix", task, markers))


def write_polymapr(context: ExportContext, file: BinaryIO) -> None:
    """Write polymapR's dosage matrix: P1, P2 and their offspring, or else all the samples."""
    family = find_mapping_family(context.cohort, context.options)
    _write_r_table(context, file, "polymapR", [], family)


def write_mappoly(context: ExportContext, file: BinaryIO) -> None:
    """Write the table of MAPpoly's ``read_geno_csv``."""
    family = find_mapping_family(context.cohort, context.options)
    assert family is not None
    is_placed = context.markers["position"] > 0
    loci = pl.select(
        sequence=pl.when(is_placed).then(_quote_chromosomes(context)),
        sequence_position=pl.when(is_placed).then(context.markers["position"]),
    )
    _write_r_table(context, file, "MAPpoly", loci.get_columns(), family)


def write_gwaspoly(context: ExportContext, file: BinaryIO) -> None:
    """Write the genotype file of ``read.GWASpoly``, in its numeric format."""
    positions = number_unplaced_markers(context.markers).alias("Position")
    _write_r_table(
        context, file, "GWASpoly", [_quote_chromosomes(context).alias("Chrom"), positions]
    )


def _write_r_table(
    context: ExportContext,
    file: BinaryIO,
    program: str,
    columns: Sequence[pl.Series],
    family: MappingFamily | None = None,
) -> None:
    """Write a CSV of each marker's name, any parents' dosages, its ``columns`` and its dosages."""
    context = _select_usable_samples(context, program, family)
    samples, markers = context.sanitise_labels()
    headings = [*(_PARENT_COLUMNS if family else ()), *(column.name for column in columns)]
    file.write(f"{','.join(_quote_names(pl.Series(['Marker', *headings, *samples])))}\n".encode())
    cells = ("," + column.cast(pl.String).fill_null("NA") for column in columns)
    tokens, names = CallTokens.from_dosages(context, ",", "NA"), _quote_names(markers)
    suffixes = pl.select(pl.concat_str(pl.repeat("", len(names)), *cells)).to_series()
    description = f"Writing the {program} table"
    if family is None:
        task = partial(format_marker_lines, context.cohort, tokens)
        file.writelines(context.map_partitions(description, task, names + suffixes))
        return
    # The parents are read with their offspring, so that each block is decoded once.
    context = replace(context, columns=np.concatenate([*family.parents, context.columns]))
    items = [
        (partition, names[partition.output_rows], suffixes[partition.output_rows])
        for partition in context.partitions
    ]
    format_lines = partial(_format_family_lines, context.cohort, tokens, family.parents)
    file.writelines(context.executor.map_stage(description, format_lines, items))


def _select_usable_samples(
    context: ExportContext, program: str, family: MappingFamily | None
) -> ExportContext:
    """Keep the called offspring, or all called samples, that have the commonest ploidy.

    The programs assume one ploidy, and GWASpoly would impute a whole sample that has no calls.
    """
    cohort, columns = context.cohort, context.columns
    candidates = columns[family.is_offspring[columns]] if family else columns
    if not len(called := candidates[~cohort.is_failed[candidates]]):
        raise AlleloError(f"No sample with calls is left for {program}. Check the selection.")
    ploidy = np.bincount(cohort.sample_ploidy[called]).argmax()
    columns = called[cohort.sample_ploidy[called] == ploidy]
    if len(omitted := np.setdiff1d(candidates, columns)):
        names = format_name_list(cohort.samples["sample"].gather(omitted), "sample")
        logger.warning(
            "The %s table lacks %s: failed, or not of ploidy %d.", program, names, ploidy
        )
    return replace(context, columns=columns)


def _format_family_lines(
    cohort: Cohort,
    tokens: CallTokens,
    parents: Sequence[Integers],
    item: tuple[ExportPartition, pl.Series, pl.Series],
) -> Array:
    """Format a partition whose first columns are the ``parents``, which follow the names."""
    partition, names, suffixes = item
    edges = np.cumsum([len(samples) for samples in parents])
    *replicates, offspring = np.split(partition.read_genotypes(cohort), edges, axis=1)
    first, second = (_format_majority_dosages(calls, cohort.max_ploidy) for calls in replicates)
    cells = zip(names, first, second, suffixes, strict=True)
    prefixes = [f"{name},{p1},{p2}{suffix}" for name, p1, p2, suffix in cells]
    return tokens.join_marker_rows(prefixes, offspring, partition.output_rows)


def _format_majority_dosages(replicates: Integers, max_ploidy: int) -> list[str]:
    """Return at each marker the dosage that most of the called ``replicates`` have, or NA."""
    votes = (replicates[:, :, None] == np.arange(max_ploidy + 1)).sum(axis=1)
    has_majority = 2 * votes.max(axis=1) > votes.sum(axis=1)
    labels = [*map(str, range(max_ploidy + 1)), "NA"]
    return [labels[code] for code in np.where(has_majority, votes.argmax(axis=1), -1).tolist()]


def _quote_chromosomes(context: ExportContext) -> pl.Series:
    names = context.markers["contig"]
    return _quote_names(
        context.identifiers.sanitise_names("chromosome", names, sanitise_spreadsheet_name)
    )


def _quote_names(names: pl.Series) -> pl.Series:
    """R's ``read.table`` would take an unquoted apostrophe for a quote, and # for a comment."""
    return '"' + names.str.replace_all('"', '""') + '"'
