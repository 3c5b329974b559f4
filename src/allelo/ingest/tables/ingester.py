"""Ingest long and wide tables. The ingesters of other text formats reuse these steps."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.batching import split_into_slices
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import AlleloError, InputError
from allelo.core.formatting import format_name_list, truncate_list
from allelo.formats.illumina.genomestudio import ReportRowCounts, check_report_completeness
from allelo.formats.marker_table import MARKER_SCHEMA
from allelo.ingest.annotation import check_allele_order
from allelo.ingest.base import IngestContext, write_scan_samples
from allelo.ingest.discovery import InputSet, IntensityInput
from allelo.ingest.tables.assembly import BlockAssembler, enumerate_scans
from allelo.ingest.tables.external_sort import ExternalSorter
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

type BlockReader = Callable[[int], Floats]
"""Returns the signal of the block with a given index. It must be picklable."""


def ingest_tables(inputs: InputSet, context: IngestContext) -> ArrayStore:
    """Create a store from tables in which every scan observes every marker."""
    sorter = ExternalSorter(context.scratch_directory)
    read_tables(inputs, sorter, context)
    store, assembler = sort_tables(sorter, context)
    write_signal(store, assembler, index_scans(store, sorter, assembler, context), context)
    return store


def read_tables(
    inputs: InputSet,
    sorter: ExternalSorter,
    context: IngestContext,
    transform: Callable[[list[IntensityInput]], list[IntensityInput]] = list,
) -> None:
    """Append the tables to ``sorter``, after passing their list through ``transform``."""
    tables = [item.table for item in inputs.intensities if item.table]
    n_bytes = sum(source.size for source in inputs.table_sources)
    with context.executor.progress.stage("Reading intensities", n_bytes) as advance:
        for table in tables:
            table.map_tasks, table.advance = context.executor.map, advance
        for item in (items := transform(inputs.intensities)):
            sorter.append_table(item.intensities)
        sorter.index_pending()
    if len(sorter.other_alleles):
        sorter.features.rows = _reconcile_alleles(
            sorter.features.rows, sorter.other_alleles, context
        )
    reports, diagnostics = [], context.diagnostics
    long_tables = [item for item in items if item.intensities.samples is None]
    for item, n_rows in zip(long_tables, sorter.sample_counts, strict=True):
        if size := item.intensities.declared_size:
            reports.append(ReportRowCounts(item.name, size, n_rows))
        elif not item.intensities.has_wells:
            diagnostics += _check_last_rows(item.name, n_rows)
    diagnostics.extend(
        make_diagnostic("table_irregularity", f"{item.name}: {message}.")
        for item in items
        for message in item.intensities.messages
    )
    if names := [str(table.source) for table in tables if table.ends_mid_line]:
        message = f"The last line of {truncate_list(names)} has no line end, and may be truncated."
        diagnostics.append(make_diagnostic("missing_line_end", message))
    if sorter.features.rows.is_empty():
        raise build_table_error(context, "no well holds a sample", "Export the results again")
    diagnostics.extend(check_report_completeness(reports))


def _reconcile_alleles(
    features: pl.DataFrame, others: pl.DataFrame, context: IngestContext
) -> pl.DataFrame:
    """Give each feature the alleles of its first row that has any; raise if others reverse them."""
    features = features.with_row_index("feature").cast({"feature": pl.Int32})
    unknown = features.filter(pl.col("allele_a").is_null() | pl.col("allele_b").is_null())
    first = others.filter(pl.col("feature").is_in(unknown["feature"].implode()))
    first = first.unique("feature", keep="first")
    features = features.update(first, on="feature", include_nulls=True, maintain_order="left")
    names = truncate_list(context.metadata.input_names)
    check_allele_order(features[others["feature"]], others, names)
    return features.drop("feature")


def _check_last_rows(name: str, n_rows: Counter[str]) -> list[Diagnostic]:
    """Warn if the rows per sample are those of a complete long table that has lost its end."""
    counts = np.array(list(n_rows.values()))
    shortfall = counts[:1] - counts
    is_cut_by_sample = not shortfall[:-1].any()
    is_cut_by_marker = np.isin(shortfall, [0, 1]).all() and (np.diff(shortfall) >= 0).all()
    if not ((shortfall > 0).any() and (is_cut_by_sample or is_cut_by_marker)):
        return []
    samples = list(compress(n_rows, shortfall))
    message = (
        f"{name} ends with only {counts[-1]:,} of {counts[0]:,} rows for "
        f"{format_name_list(samples, 'sample')}, so it may be truncated. Check its source."
    )
    return [make_diagnostic("truncated_table", message, samples=samples)]


def sort_tables(
    sorter: ExternalSorter, context: IngestContext, *, cost: int = 1, has_wells: bool = False
) -> tuple[ArrayStore, BlockAssembler]:
    """Create the store with its markers and probe names, and sort the readings into its blocks.

    ``cost`` is the memory of a reading, relative to that of one on an array.
    """
    feature_map = map_features(sorter.features.rows, context)
    n_cells = cost * feature_map.n_probes * count_observations(sorter)
    store = context.create_store(feature_map.markers, n_cells, has_wells=has_wells)
    if feature_map.n_probes > 1:
        store.write_array("probe_id", build_probe_names(feature_map, sorter.features.rows["probe"]))
    return store, sort_readings(store, sorter, feature_map, context)


def count_observations(sorter: ExternalSorter) -> int:
    """Return the maximum number of observations of a marker, for choosing the block size."""
    return max(int(sorter.readings_per_feature.max()), sorter.units.rows["sample"].n_unique())


def sort_readings(
    store: ArrayStore, sorter: ExternalSorter, feature_map: FeatureMap, context: IngestContext
) -> BlockAssembler:
    """Sort the readings into the store's blocks."""
    _, rows, probe_indices, n_probes = feature_map
    n_stored = store.blocks[-1].stop
    excluded_blocks = [
        slice(n_stored + block.start, n_stored + block.stop)
        for block in split_into_slices(int(rows.max()) + 1 - n_stored, store.metadata.block_size)
    ]
    stops = [block.stop for block in (*store.blocks, *excluded_blocks)]
    feature_blocks = np.searchsorted(stops, rows, "right").astype(np.int32)
    readings = sorter.sort_runs(feature_blocks, context.executor)
    return BlockAssembler(readings, rows, probe_indices, n_probes, store.blocks, excluded_blocks)


@dataclass(frozen=True)
class ScanReader:
    """A ``BlockReader`` of the scans ``selected`` among those that ``scan_counts`` enumerates."""

    assembler: BlockAssembler
    scan_counts: Integers
    selected: Integers

    def __call__(self, block: int) -> Floats:
        signal = self.assembler.assemble_scans(self.scan_counts, block)
        return signal if len(self.selected) == signal.shape[1] else signal.take(self.selected, 1)


def index_scans(
    store: ArrayStore, sorter: ExternalSorter, assembler: BlockAssembler, context: IngestContext
) -> ScanReader:
    """Write a sample and an observation for each selected scan; return a reader of their signal."""
    n_units = assembler.n_units
    counts = _count_scans(assembler, context) if sorter.may_repeat else np.ones(n_units, int)
    units = sorter.units.rows[enumerate_scans(counts)[1]].drop("copy")
    scans = context.annotate_samples(units)
    write_scan_samples(store, scans, context.diagnostics)
    return ScanReader(assembler, counts, scans["input_row"].to_numpy())


def write_signal(
    store: ArrayStore, assembler: BlockAssembler, read_block: BlockReader, context: IngestContext
) -> None:
    """Write ``signal`` for the scans of ``index_scans``."""
    store.allocate_array("signal", (*get_scan_shape(store), assembler.n_probes, 2))
    task = partial(_write_block, store, assembler, read_block)
    context.executor.run_stage("Storing signals", task, range(len(assembler.blocks)))


def get_scan_shape(store: ArrayStore) -> tuple[int, int]:
    """Return the numbers of markers and of scans, once ``index_scans`` has run."""
    return store.get_shape("variant_id")[0], store.get_shape("observation_sample")[1]


def build_table_error(context: IngestContext, cause: str, remedy: str) -> InputError:
    """Return an error about the tables as a whole."""
    return InputError(truncate_list(context.metadata.input_names), cause, remedy)


def _count_scans(assembler: BlockAssembler, context: IngestContext) -> Integers:
    """Return each unit's number of scans. Repeats of only some markers are an error."""
    scan_counts, n_features, n_repeated = np.zeros((3, assembler.n_units), np.int64)
    blocks = range(len(assembler.blocks))
    for counts in context.executor.map_stage("Matching names", assembler.count_repeats, blocks):
        scan_counts = np.maximum(scan_counts, counts[0])
        n_features, n_repeated = n_features + counts[1], n_repeated + counts[2]
    is_partly_repeated = (n_repeated > 0) & (2 * n_repeated < n_features)
    if 2 * is_partly_repeated.sum() > assembler.n_units:
        cause = "most samples have two rows for some markers but not for others"
        raise build_table_error(context, cause, "Rename the markers, or add a probe column")
    return np.asarray(scan_counts)


def _write_block(
    store: ArrayStore, assembler: BlockAssembler, read_block: BlockReader, block: int
) -> None:
    store.write_rows("signal", assembler.blocks[block], read_block(block))


class FeatureMap(NamedTuple):
    """The annotated markers in store order, and each feature's marker row and probe index."""

    markers: pl.DataFrame
    marker_rows: Integers
    probe_indices: Integers
    n_probes: int


def index_markers(features: pl.DataFrame, context: IngestContext) -> tuple[pl.DataFrame, Integers]:
    """Return the annotated markers in store order, and each feature's row among them.

    Markers that are not selected have the rows that follow.
    """
    keys = ["marker", "copy"]
    markers = features.unique(keys, keep="first", maintain_order=True)
    indices = markers[keys].with_row_index()
    input_rows = features.join(indices, on=keys, nulls_equal=True, maintain_order="left")["index"]
    markers = context.annotate_markers(markers.select(list(MARKER_SCHEMA)))
    stored = markers["input_row"].to_numpy()
    order = np.append(stored, np.flatnonzero(~np.isin(np.arange(len(indices)), stored)))
    return markers, np.argsort(order)[input_rows.to_numpy()]


def map_features(features: pl.DataFrame, context: IngestContext) -> FeatureMap:
    """Order each marker's probes as in the model, if it names them, and otherwise by name."""
    markers, rows = index_markers(features, context)
    is_stored = rows < len(markers)
    names = markers["marker"].gather(rows[is_stored])
    probes = features.filter(is_stored).select(pl.col("probe").fill_null(""), marker=names)
    probes = probes.with_columns(index=pl.col("probe").rank("dense").over("marker") - 1)
    indices, n_probes = np.zeros(len(rows), np.int64), 1
    indices[is_stored] = probes["index"].to_numpy()
    if context.model and context.model.has_array("probe_id"):
        indices[is_stored] = _match_model_probes(probes, context.model)
        n_probes = context.model.n_probes
    return FeatureMap(markers, rows, indices, max(int(indices.max()) + 1, n_probes))


def build_probe_names(feature_map: FeatureMap, probes: pl.Series) -> Array:
    """Return ``probe_id``, of shape (markers, probes), from each feature's probe name."""
    names = np.full((feature_map.marker_rows.max() + 1, feature_map.n_probes), "", object)
    names[feature_map.marker_rows, feature_map.probe_indices] = probes.fill_null("").to_numpy()
    return names[: len(feature_map.markers)]


def _match_model_probes(probes: pl.DataFrame, model: Cohort) -> Integers:
    """Return each probe's index in the model, or its ``index`` if the model lacks its marker."""
    names = model.read("probe_id")
    rows, indices = np.nonzero(names != "")
    model_probes = model.markers[rows, ["marker"]].with_columns(
        probe=pl.Series(names[rows, indices].tolist(), dtype=pl.String), model_index=indices
    )
    joined = probes.join(model_probes, on=["marker", "probe"], how="left", maintain_order="left")
    is_in_model = pl.col("marker").is_in(model_probes["marker"].implode())
    if len(unknown := joined.filter(is_in_model, pl.col("model_index").is_null())):
        marker, probe = unknown["marker", "probe"].row(0)
        raise AlleloError(
            f"The model has no probe {probe!r} at marker {marker!r}. Name the probes as in its run."
        )
    return joined["model_index"].fill_null(joined["index"]).to_numpy()
