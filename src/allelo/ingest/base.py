"""The ``Ingester`` protocol, its context, and the steps that every ingester shares."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import polars as pl

from allelo.core.batching import choose_block_size
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import AlleloError
from allelo.core.formatting import format_name_list
from allelo.execution.executor import Executor
from allelo.execution.transpose import DiskTranspose
from allelo.formats.io.source import Source
from allelo.formats.marker_table import conform_to_marker_schema
from allelo.formats.name_lists import Selection
from allelo.formats.sample_sheet import SAMPLE_DETAIL_COLUMNS
from allelo.genetics.observations import NO_TEMPLATE_CONTROL, Observations
from allelo.ingest.annotation import AnnotationTable, annotate_markers, annotate_samples
from allelo.ingest.discovery import InputSet
from allelo.numerics.array_types import Array, Integers
from allelo.reference.alignment import ReferenceGenome
from allelo.reference.known_alleles import assign_known_references
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort
from allelo.store.metadata import RunMetadata
from allelo.store.schema import ARRAY_SPECS
from allelo.store.tables import write_markers, write_samples


@dataclass(frozen=True, kw_only=True)
class IngestContext:
    """Everything that an ingester needs besides the intensity files.

    Attributes
    ----------
    directory
        Where the store is created.
    metadata
        That of the new store, except for the block size and the observation layout.
    model
        The result given as ``--model``, whose probe order and normalisation are reused.
    rectangles
        A table of regions to mask on CEL files.
    selection
        The samples and markers to store.
    diagnostics
        The findings so far, to which the ingester appends.
    """

    directory: Path
    scratch_directory: Path
    metadata: RunMetadata
    executor: Executor
    marker_tables: Sequence[AnnotationTable] = ()
    sample_tables: Sequence[AnnotationTable] = ()
    layout_tables: Sequence[AnnotationTable] = ()
    model: Cohort | None = None
    reference: ReferenceGenome | None = None
    rectangles: Path | None = None
    selection: Selection = field(default_factory=Selection)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def annotate_markers(self, markers: pl.DataFrame) -> pl.DataFrame:
        """Return the selected markers in store order, annotated and with their ``input_row``."""
        model_markers = conform_to_marker_schema(self.model.markers) if self.model else None
        markers = annotate_markers(markers, self.marker_tables, model_markers, self.diagnostics)
        if name_filter := self.selection.markers:
            markers = markers.filter(name_filter.select_names(markers["marker"], self.diagnostics))
        if self.reference:
            return self.reference.align_markers(
                markers, self.diagnostics, self.executor.map_locally
            )
        aligned_model = self.model.markers if self.model else None
        return assign_known_references(markers, aligned_model, self.diagnostics)

    def annotate_samples(self, samples: pl.DataFrame) -> pl.DataFrame:
        """Return the selected samples in input order, annotated and with their ``input_row``."""
        name_filter = self.selection.samples
        return annotate_samples(samples, self.sample_tables, name_filter, self.diagnostics)

    def restrict_inputs(self, sources: Iterable[Source]) -> Self:
        """Return a context whose metadata lists only the scans in ``sources``."""
        names = set(map(str, sources))
        inputs = [record for record in self.metadata.inputs if record.name in names]
        return replace(self, metadata=replace(self.metadata, inputs=inputs))

    def create_store(
        self, markers: pl.DataFrame, cells_per_marker: int, *, has_wells: bool = False
    ) -> ArrayStore:
        """Create the store with its markers, in blocks sized for ``cells_per_marker`` A/B pairs."""
        block_size = choose_block_size(cells_per_marker, len(markers))
        metadata = replace(self.metadata, block_size=block_size, has_wells=has_wells)
        store = ArrayStore.create_empty(self.directory, metadata)
        write_markers(store, markers)
        return store


class Ingester(Protocol):
    """Converts one platform's files. ``dispatch.INGESTERS`` lists the implementations."""

    def __call__(self, inputs: InputSet, context: IngestContext, /) -> ArrayStore:
        """Return a new store with its markers, samples, observations and ``signal``."""


def write_scan_samples(
    store: ArrayStore, scans: pl.DataFrame, diagnostics: list[Diagnostic]
) -> None:
    """Write the samples and observations of arrays, where a scan observes every marker once.

    ``scans`` comes from ``annotate_samples``. An optional ``failure`` column says why a scan has
    no signal.
    """
    if len(controls := scans.filter("is_blank")["sample"]):
        message = f"Excluded {format_name_list(controls, 'no-template control')} from the samples."
        diagnostics.append(make_diagnostic("controls_excluded", message, severity="info"))
    observations = write_well_index(store, scans, write_sample_rows(store, scans))
    for name, values in zip(("sample", "plate", "well"), observations, strict=True):
        store.write_array(f"observation_{name}", values[None])


def write_sample_rows(store: ArrayStore, rows: pl.DataFrame) -> Integers:
    """Write the rows as samples, and return each row's sample index or ``NO_TEMPLATE_CONTROL``."""
    is_control = rows["is_blank"]
    if is_control.all():
        raise AlleloError("Every sample is a no-template control. Check the control column.")
    samples = rows.filter(~is_control)
    write_samples(store, samples.select("sample", "stated_sex", *SAMPLE_DETAIL_COLUMNS))
    if "failure" in samples.columns:
        store.write_array("sample_fault", samples["failure"].fill_null("").to_list())
    return np.where(is_control, NO_TEMPLATE_CONTROL, np.cumsum(~is_control.to_numpy()) - 1)


def write_well_index(store: ArrayStore, rows: pl.DataFrame, samples: Integers) -> Observations:
    """Write the sorted plate and well names, and return each row's indices beside ``samples``."""
    indices = []
    for column in "plate", "well":
        names = rows[column].fill_null("")
        distinct_names = names.unique().sort()
        store.write_array(f"{column}_id", distinct_names.to_list())
        indices.append(distinct_names.search_sorted(names).cast(pl.Int32).to_numpy())
    return Observations(samples, *indices)


type BlockTransform = Callable[[slice, dict[str, Array]], dict[str, Array]]
"""Maps the rows of a block of markers and its arrays, by name, to the arrays to store."""


class ScanBuffer:
    """A scratch directory with a file for each scan.

    ``shapes`` maps the name of each stored array to its shape for one marker of one scan.
    """

    def __init__(
        self, directory: Path, shapes: dict[str, tuple[int, ...]], n_markers: int, n_scans: int
    ) -> None:
        self._shapes = shapes
        dtype = np.dtype([(name, ARRAY_SPECS[name].dtype, shape) for name, shape in shapes.items()])
        self._transpose = DiskTranspose(directory, n_markers, range(n_scans + 1), dtype)

    def write_scan(self, index: int, arrays: dict[str, Array]) -> None:
        """Write one scan, with its markers in store order. Any task may call this."""
        records = np.empty(self._transpose.n_rows, self._transpose.cell_dtype)
        for name in self._shapes:
            records[name] = arrays[name]
        self._transpose.write_columns(index, records)

    def flush_to_store(
        self,
        store: ArrayStore,
        failures: Sequence[str | None],
        executor: Executor,
        transform: BlockTransform | None = None,
    ) -> None:
        """Copy all scans to the store. A scan with a failure gets each array's fill value."""
        for name, shape in self._shapes.items():
            store.allocate_array(name, (self._transpose.n_rows, len(failures), *shape))
        for index, failure in enumerate(failures):
            if failure:
                self.write_scan(index, {name: ARRAY_SPECS[name].fill for name in self._shapes})
        task = partial(_copy_block, self._transpose.merge_chunks(executor), store, transform)
        executor.run_stage("Storing signals", task, store.blocks)


def _copy_block(
    transpose: DiskTranspose, store: ArrayStore, transform: BlockTransform | None, rows: slice
) -> None:
    records = transpose.read_rows(rows)
    arrays = {name: records[name] for name in records.dtype.names or ()}
    for name, values in (transform(rows, arrays) if transform else arrays).items():
        store.write_rows(name, rows, values)
