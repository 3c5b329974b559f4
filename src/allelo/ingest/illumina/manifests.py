"""Look up markers' bead types in Illumina manifests, and group them for normalisation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.formats.illumina.manifest import BEAD_SCHEMA, InfiniumAssay, has_bead_columns
from allelo.ingest.annotation import AnnotationTable
from allelo.numerics.array_types import Integers
from allelo.preprocess.illumina.affine import NormalisationBin

_MIN_POOL_SIZE = 20


class NormalisationBins(NamedTuple):
    """``order`` lists the marker indices bin by bin, and each of ``bins`` is a slice of it."""

    order: Integers
    bins: list[NormalisationBin]

    def find_marker_bins(self) -> Integers:
        """Return the index of each marker's bin."""
        marker_bins = np.empty(len(self.order), np.intp)
        for index, (rows, _) in enumerate(self.bins):
            marker_bins[self.order[rows]] = index
        return marker_bins


def select_manifests(tables: Sequence[AnnotationTable]) -> list[AnnotationTable]:
    """Return the manifests among ``tables``, by ascending number of unknown pools and colours."""
    return sorted((table for table in tables if has_bead_columns(table.rows)), key=_count_unknowns)


def _count_unknowns(manifest: AnnotationTable) -> int:
    has_unknown_colour = manifest.rows["assay"] == InfiniumAssay.ONE_COLOUR.value
    return manifest.rows["pool"].null_count() + int(has_unknown_colour.sum())


def look_up_bead_types(markers: pl.Series, tables: Sequence[AnnotationTable]) -> pl.DataFrame:
    """Return each marker's ``assay`` and ``pool`` in the first manifest that lists it, or nulls."""
    empty = pl.DataFrame(schema={"marker": pl.String, **BEAD_SCHEMA})
    manifests = [empty, *(table.rows for table in select_manifests(tables))]
    merged = pl.concat(rows["marker", "assay", "pool"] for rows in manifests)
    merged = merged.unique("marker", keep="first")
    return markers.to_frame("marker").join(merged, on="marker", how="left", maintain_order="left")


def assign_normalisation_bins(markers: pl.DataFrame) -> NormalisationBins:
    """Group markers by ``assay`` and ``pool``, either of which may be null.

    A pool of under ``_MIN_POOL_SIZE`` markers, whose few genotypes would bias its fit, joins the
    largest pool of its assay.
    """
    largest_pool = pl.col("pool").get(pl.col("size").arg_max()).over("assay")
    pool = pl.when(pl.col("size") >= _MIN_POOL_SIZE).then("pool").otherwise(largest_pool)
    pools = markers.select(pl.col("assay").fill_null(InfiniumAssay.TWO_COLOURS.value), "pool")
    pools = pools.with_columns(size=pl.len().over("assay", "pool")).with_columns(pool=pool)
    ordered = pools.with_row_index().sort("assay", "pool", "index")
    groups = ordered.group_by("assay", "pool", maintain_order=True).len()
    bins = [
        NormalisationBin(slice(stop - size, stop), is_one_colour=assay != InfiniumAssay.TWO_COLOURS)
        for assay, size, stop in groups.select("assay", "len", stop=pl.cum_sum("len")).rows()
    ]
    return NormalisationBins(ordered["index"].to_numpy().astype(np.intp), bins)
