"""Form the union of the batches' markers, and reconcile their alleles and positions."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import InputError
from allelo.core.formatting import format_name_list
from allelo.curation.allele_matching import match_alleles
from allelo.genetics.alleles import has_bases, name_indel_alleles
from allelo.genetics.chromosomes import normalise_chromosome_name
from allelo.pipeline.merging.batch import Batch
from allelo.reference.alignment import sort_by_contig
from allelo.store.tables import read_marker_flanks


def merge_markers(batches: Sequence[Batch]) -> tuple[pl.DataFrame, list[Diagnostic]]:
    """Return the merged table, and set each batch's ``rows`` and ``is_swapped``.

    A marker is described by the first of the batches that know most about it.
    """
    completeness = [pl.col("ref").is_not_null(), has_bases(), pl.col("position") > 0]
    markers = pl.DataFrame()
    for index, batch in enumerate(batches):
        flanks = read_marker_flanks(batch.cohort.arrays)
        table = batch.read_markers().with_columns(flanks, source_batch=index)
        markers = (
            pl.concat([markers, table], how="diagonal")
            .sort(completeness, descending=True, maintain_order=True)
            .unique("marker", keep="first", maintain_order=True)
        )
    markers = sort_by_contig(_unify_contigs(markers).drop("input_row").with_row_index("input_row"))
    diagnostics = [item for batch in batches for item in _match_markers(batch, markers)]
    n_batches = sum((batch.rows >= 0).astype(np.int32) for batch in batches)
    for batch in batches:
        if not batch.cohort.layout.has_wells and not (batch.rows[n_batches > 1] >= 0).any():
            cause = "it shares no marker name with the other batches"
            raise InputError(batch.directory, cause, "Merge only batches of related arrays")
    if len(names := markers["marker"].filter(np.asarray(n_batches < len(batches)))):
        message = (
            f"Not every batch has {format_name_list(names, 'marker')} of {len(markers):,}. The "
            "other batches' samples have no call there, which does not lower their call rates."
        )
        diagnostics.append(make_diagnostic("markers_not_shared", message, markers=names))
    return markers.drop("source_batch"), diagnostics


def _unify_contigs(markers: pl.DataFrame) -> pl.DataFrame:
    """Give the spellings of a chromosome, such as 1 and chr1, the form of the first."""
    for column in "chromosome", "contig":
        first: dict[str, str] = {}
        names = markers[column].unique(maintain_order=True)
        spellings = {
            name: first.setdefault(normalise_chromosome_name(name), name) for name in names
        }
        markers = markers.with_columns(pl.col(column).replace(spellings))
    return markers


def _match_markers(batch: Batch, markers: pl.DataFrame) -> Iterator[Diagnostic]:
    """Set the batch's ``rows`` and ``is_swapped``, and report how it differs from ``markers``."""
    own = batch.read_markers().with_row_index("row")
    names = pl.concat([markers["chromosome"], own["chromosome"]]).unique()
    normalised = {name: normalise_chromosome_name(name) for name in names}
    left, right = (pl.col(f"chromosome{side}").replace(normalised) for side in ("", "_right"))
    is_placed = (pl.col("position") > 0) & (pl.col("position_right") > 0)
    is_placed &= name_indel_alleles()[0].is_null()  # alignment to a genome moves an indel
    pairs = markers.with_row_index("merged_row").join(own, on="marker")
    pairs = pairs.with_columns(is_ordered=True, is_ordered_right=True)
    # Unnamed strands are related by the other SNPs, and differently for each describing batch.
    pairs = pl.concat(map(match_alleles, pairs.partition_by("source_batch"))).sort("merged_row")
    matches = pairs.select(
        "marker",
        "row",
        "merged_row",
        is_swapped=pl.col("is_flipped").fill_null(False),
        has_other_alleles=pl.col("is_flipped").is_null(),
        is_moved=is_placed & ((left != right) | (pl.col("position") != pl.col("position_right"))),
    )
    _check_agreement(batch, matches, len(own))
    kept = matches.filter(~pl.col("has_other_alleles"))
    batch.rows, batch.is_swapped = np.full(len(markers), -1, np.int32), np.zeros(len(markers), bool)
    merged_rows = kept["merged_row"].to_numpy()
    batch.rows[merged_rows], batch.is_swapped[merged_rows] = kept["row"], kept["is_swapped"]
    if len(names := matches.filter("is_swapped")["marker"]):
        message = (
            f"{batch.name} has alleles A and B reversed at {format_name_list(names, 'marker')}. "
            "Its calls and intensities there were exchanged, so that they keep their bases."
        )
        yield make_diagnostic("batch_allele_order", message, severity="info", markers=names)
    if len(names := matches.filter("has_other_alleles")["marker"]):
        message = (
            f"Left out the calls of {batch.name} at {format_name_list(names, 'marker')}, where it "
            "has other alleles or an unknown strand. Call all batches with the same marker file."
        )
        yield make_diagnostic("batch_allele_mismatch", message, markers=names)
    if len(names := matches.filter("is_moved")["marker"]):
        message = (
            f"{batch.name} has other positions for {format_name_list(names, 'marker')}. Those of "
            "another batch were used; check that all are on the same genome build."
        )
        yield make_diagnostic("batch_position_mismatch", message, markers=names)


def _check_agreement(batch: Batch, matches: pl.DataFrame, n_markers: int) -> None:
    """Refuse a batch whose annotation is of another array or genome build altogether."""
    for column, noun in ("has_other_alleles", "alleles"), ("is_moved", "positions"):
        if 2 * len(names := matches.filter(column)["marker"]) > n_markers:
            cause = (
                f"its {noun} contradict another batch's at {format_name_list(names, 'marker')} "
                f"of {n_markers:,}"
            )
            raise InputError(batch.directory, cause, "Call all batches with the same marker file")
