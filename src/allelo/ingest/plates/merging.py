"""Merge the files of a plate study: name their plates and assays, and apply the plate layouts."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import InputError
from allelo.core.formatting import format_count, format_name_list, truncate_list
from allelo.core.names import deduplicate_names
from allelo.formats.controls import CONTROL_NAME_PATTERN
from allelo.formats.intensities import IntensityBlock, IntensityStream, RawWells, keep_block
from allelo.formats.plates import cfx
from allelo.formats.plates.layouts import (
    LAYOUT_CONTENT_COLUMNS,
    get_layout_key_columns,
    make_layout_key,
)
from allelo.ingest.annotation import AnnotationTable
from allelo.ingest.discovery import IntensityInput

_ROWS_PER_BATCH = 200_000
"""Files are small, and each table operation has a fixed cost."""
_ALLELE_COLUMNS = ["allele_a", "allele_b"]
_PLACEHOLDER_NAME = r"^Sample X\d+$"
"""BMG's name for a position in a protocol's layout, whatever DNA it holds."""
_MAX_UNIFORM_WELLS = 24
"""If more wells of an assay share a name, and no other has one, it labels the plate."""


class PlateFileMerger:
    """Presents the wells of many files as one long table.

    A file or table that names no plate is one plate, and one that names no assay is one assay.
    Both are named after the file.
    """

    def __init__(self, layouts: Sequence[AnnotationTable]) -> None:
        self._items: list[IntensityInput] = []
        self._stems = pl.Series(dtype=pl.String)
        self._layouts = layouts
        self._match_counts = [0] * len(layouts)
        self._n_wells = 0
        self._example_well: dict[str, str] = {}
        self._unnamed_assays: dict[str, None] = {}
        self._uniform_plates: dict[str, str] = {}
        schema = dict.fromkeys(["marker", *_ALLELE_COLUMNS, "strand"], pl.String)
        self._alleles = pl.DataFrame(
            schema=schema | {"file": pl.Int32, "is_order_assumed": pl.Boolean}
        )

    def merge_files(self, items: Sequence[IntensityInput]) -> Iterator[IntensityBlock]:
        """Yield batches of named wells. This may be called only once."""
        self._items = _join_cfx_runs(items)
        self._stems = pl.Series(deduplicate_names(list(map(_get_run_name, self._items))))
        for rows, signal in _batch_files([item.intensities for item in self._items]):
            if rows.is_empty():
                continue
            rows = self._apply_layouts(self._drop_placeholders(self._name_plates(rows)))
            rows = self._drop_uniform_names(self._name_assays(rows))
            self._collect_alleles(rows)
            yield IntensityBlock(rows, signal)
        self._resolve_alleles()

    def fill_alleles(self, features: pl.DataFrame) -> pl.DataFrame:
        """Return ``features`` with the alleles that any file gave, not only the first."""
        return features.update(
            self._alleles.drop("file", "is_order_assumed"), on="marker", maintain_order="left"
        )

    def check_names(self) -> Iterator[Diagnostic]:
        """After merging, report unnamed wells, and reject an explicit layout that matched none."""
        for index, (name, rows, is_explicit, *_) in enumerate(self._layouts):
            if is_explicit and self._match_counts[index] == 0:
                layout_well, input_well = (
                    ", ".join(f"{key} {well.get(key)}" for key in get_layout_key_columns(rows))
                    for well in (rows.row(0, named=True), self._example_well)
                )
                cause = f"none of its wells ({layout_well}) is among those read ({input_well})"
                raise InputError(name, cause, "Name plates and wells as the intensities do")
            if is_explicit and (n_unlisted := self._n_wells - self._match_counts[index]) > 0:
                message = f"{name} has no entry for {format_count(n_unlisted, 'well')}."
                yield make_diagnostic("unlisted_wells", message)
        if names := self._unnamed_assays:
            message = (
                f"Treated each file that names no assay as one assay ({truncate_list(names)}). "
                "--layout can name the assays."
            )
            yield make_diagnostic("unnamed_assays", message, markers=names)
        if plates := self._uniform_plates:
            message = (
                f"All wells of {format_name_list(plates, 'plate')} have one sample name, such as "
                f"{next(iter(plates.values()))!r}, so they were named by position. "
                "--layout can name the samples."
            )
            yield make_diagnostic("repeated_names", message, plates=plates)
        files_by_message: dict[str, list[str]] = {}
        for item in self._items:
            for message in dict.fromkeys(item.intensities.messages):
                files_by_message.setdefault(message, []).append(item.name)
        for message, files in files_by_message.items():
            yield make_diagnostic("table_irregularity", f"{truncate_list(files)}: {message}.")

    def _drop_placeholders(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A placeholder identifies a sample only within its plate."""
        if len(self._items) == 1 and not rows.get_column("table", default=pl.Series([0])).max():
            return rows
        is_placeholder = (
            pl.col("sample").str.contains(_PLACEHOLDER_NAME) & pl.col("well").is_not_null()
        )
        return rows.with_columns(pl.when(~is_placeholder).then("sample"))

    def _drop_uniform_names(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Remove a name that an operator gave to a whole plate, whose wells are not replicates."""
        if "table" not in rows.columns:
            return rows
        is_sample = (
            ~pl.col("sample").str.contains(CONTROL_NAME_PATTERN) & pl.col("well").is_not_null()
        )
        names = pl.col("sample").filter(is_sample)
        plots = (
            rows.group_by("plate", "marker", maintain_order=True)
            .agg(
                name=names.first(),
                is_uniform=(names.len() > _MAX_UNIFORM_WELLS) & (names.n_unique() == 1),
            )
            .filter("is_uniform")
        )
        if plots.is_empty():
            return rows
        self._uniform_plates |= dict(plots["plate", "name"].iter_rows())
        labels = rows["plate", "marker"].join(
            plots, on=["plate", "marker"], how="left", maintain_order="left"
        )
        return rows.with_columns(
            pl.when(pl.col("sample").ne_missing(labels["name"])).then("sample")
        )

    def _name_plates(self, rows: pl.DataFrame) -> pl.DataFrame:
        if "table" not in rows.columns and len(self._items) == 1:
            return rows  # a single long table may take its plates from the sample sheet
        name = pl.lit(self._stems[rows["file"]])
        if "table" in rows.columns:
            numbered_name = pl.format("{} #{}", name, pl.col("table") + 1)
            name = pl.when(pl.col("table") > 0).then(numbered_name).otherwise(name)
        return rows.with_columns(pl.col("plate").fill_null(name))

    def _apply_layouts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A layout file overrides the names in wells; a sample sheet only fills missing ones."""
        self._n_wells += len(rows)
        self._example_well, file_markers = rows.row(0, named=True), rows["marker"]
        for index, (_, layout, is_explicit, *_) in enumerate(self._layouts):
            keys, listed = get_layout_key_columns(layout), layout.with_columns(is_listed=True)
            wells = rows.select(map(make_layout_key, keys))
            entries = wells.join(listed, on=keys, how="left", maintain_order="left")
            self._match_counts[index] += entries["is_listed"].count()
            preferred, fallback = (entries, rows) if is_explicit else (rows, entries)
            columns = [name for name in LAYOUT_CONTENT_COLUMNS if name in layout.columns]
            rows = rows.with_columns(preferred[name].fill_null(fallback[name]) for name in columns)
        return _drop_shared_alleles(rows, file_markers) if self._layouts else rows

    def _name_assays(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not rows["marker"].has_nulls():
            return rows
        stems = self._stems[rows["file"]]
        unnamed = stems.filter(rows["marker"].is_null()).unique(maintain_order=True)
        self._unnamed_assays |= dict.fromkeys(unnamed)
        return rows.with_columns(pl.col("marker").fill_null(stems))

    def _collect_alleles(self, rows: pl.DataFrame) -> None:
        if "strand" in rows.columns and "allele_a" in rows.columns:
            if "is_order_assumed" not in rows.columns:
                rows = rows.with_columns(is_order_assumed=False)
            alleles = rows.select(self._alleles.columns).drop_nulls(_ALLELE_COLUMNS)
            self._alleles = pl.concat([self._alleles, alleles.unique(maintain_order=True)])

    def _resolve_alleles(self) -> None:
        """Reject an assay with swapped dyes on some plates, which would invert its genotypes.

        A batch may hold only the heterozygotes of a file's assay; its other wells then decide.
        """
        is_assumed = pl.col("is_order_assumed")
        self._alleles = self._alleles.filter(
            ~is_assumed | is_assumed.all().over("file", "marker")
        ).unique(["marker", *_ALLELE_COLUMNS], keep="first", maintain_order=True)
        if len(conflicts := self._alleles.filter(pl.col("marker").is_duplicated())):
            first, second, *_ = conflicts.filter(marker=conflicts["marker"][0]).rows(named=True)
            cause = (
                f"{first['marker']} has the alleles {second['allele_a']}/{second['allele_b']} on "
                f"its two channels, but {first['allele_a']}/{first['allele_b']} in "
                f"{self._items[first['file']].name}"
            )
            remedy = "Give each design of the assay a distinct name"
            raise InputError(self._items[second["file"]].name, cause, remedy)


def name_samples_by_well(units: pl.DataFrame) -> pl.DataFrame:
    """Name each unnamed sample after its well, prefixed by its plate if there are several.

    Well A1 of one plate need not hold the same DNA as well A1 of another.
    """
    is_control = pl.col("well").str.contains(CONTROL_NAME_PATTERN)
    omits_plate = is_control | (pl.col("plate").n_unique() == 1)
    name = pl.when(omits_plate).then("well").otherwise(pl.format("{}_{}", "plate", "well"))
    return units.with_columns(pl.col("sample").fill_null(name))


def _drop_shared_alleles(rows: pl.DataFrame, file_markers: pl.Series) -> pl.DataFrame:
    """Remove the bases of each of a file's assays that a layout has divided into several."""
    is_divided = pl.col("marker").drop_nulls().n_unique().over("file", pl.lit(file_markers)) > 1
    names = [name for name in (*_ALLELE_COLUMNS, "strand") if name in rows.columns]
    return rows.with_columns(pl.when(~is_divided).then(name) for name in names)


def _get_run_name(item: IntensityInput) -> str:
    return item.intensities.run_name or (item.source.stem if item.source else item.name)


def _join_cfx_runs(items: Sequence[IntensityInput]) -> list[IntensityInput]:
    """Replace the CFX files of each run that has end point results with one input."""
    runs: dict[Hashable, list[IntensityInput]] = {}
    for index, item in enumerate(items):
        key: Hashable = index
        if item.source and item.format in (cfx.END_POINT_FORMAT, cfx.DISCRIMINATION_FORMAT.name):
            archive = item.source.member and item.source.path
            key = archive, item.source.file_name.parent, item.intensities.run_name
        runs.setdefault(key, []).append(item)
    joined = []
    for run in runs.values():
        end_points = [item.intensities for item in run if item.format == cfx.END_POINT_FORMAT]
        others = [item for item in run if item.format != cfx.END_POINT_FORMAT]
        if end_points:
            first = others.pop(0) if others else None
            stream = cfx.join_run_streams(
                run[0].name, end_points, first.intensities if first else None
            )
            joined.append(replace(first or run[0], intensities=stream))
        joined += others
    return joined


def _batch_files(streams: Sequence[IntensityStream]) -> Iterator[IntensityBlock]:
    """Yield batches of about ``_ROWS_PER_BATCH`` wells, with each row's ``file`` index."""
    files = [stream.raw_wells or RawWells(stream.blocks, keep_block) for stream in streams]
    for interpret, group in groupby(enumerate(files), lambda pair: pair[1].interpret):
        pending: list[IntensityBlock] = []
        n_rows = 0
        for index, (blocks, _) in group:
            for rows, signal in blocks:
                file = pl.Series("file", np.full(len(rows), index, np.int32))
                pending.append(IntensityBlock(rows.hstack([file]), signal))
                n_rows += len(rows)
                if n_rows >= _ROWS_PER_BATCH:
                    yield interpret(_concatenate_blocks(pending))
                    pending, n_rows = [], 0
        if n_rows:
            yield interpret(_concatenate_blocks(pending))


def _concatenate_blocks(blocks: Sequence[IntensityBlock]) -> IntensityBlock:
    tables = [pl.DataFrame(schema={"plate": pl.String}), *(block.rows for block in blocks)]
    rows = pl.concat(tables, how="diagonal", rechunk=True)
    return IntensityBlock(rows, np.concatenate([block.signal for block in blocks]))
