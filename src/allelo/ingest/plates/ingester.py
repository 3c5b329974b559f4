"""Ingest tables of wells: check control spots, and write each plot's baseline and well flags."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_count, truncate_list
from allelo.formats.intensities import IntensityBlock, IntensityStream
from allelo.genetics.genotypes import NO_CALL
from allelo.genetics.observations import PADDING_SAMPLE, ControlSpot, Observations, WellFlag
from allelo.ingest.base import IngestContext, write_sample_rows, write_well_index
from allelo.ingest.discovery import InputSet, IntensityInput
from allelo.ingest.plates.merging import PlateFileMerger, name_samples_by_well
from allelo.ingest.tables import ingester as tables
from allelo.ingest.tables.assembly import MAX_INTENSITY, BlockAssembler
from allelo.ingest.tables.external_sort import ExternalSorter
from allelo.ingest.tables.key_index import KeyIndex
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.reductions import average_probes, count_prior_occurrences
from allelo.preprocess.plates.background import PlateLevels, sum_plate_signal
from allelo.preprocess.plates.baseline import estimate_baselines
from allelo.quality.control_spots import detect_failed_wells
from allelo.store.arrays import ArrayStore
from allelo.store.assay_frames import read_assay_frames
from allelo.store.cohort import Cohort

_WELL_COST = 4
"""A well takes this many times the memory of an array's reading, since tables list it by name."""
_MIN_UNNAMED_WELLS = 40
"""Fewer samples of a table without wells, which seldom has controls, do not show the origin of its
rays. In real KASP plots of 5 to 20 samples, the array caller made under a third of the errors."""
_WELL_KEYS = ["plate", "well"]
_WELL_ARRAYS = [f"observation_{name}" for name in ("sample", "plate", "well", "flag", "instrument")]


def ingest_plate_tables(inputs: InputSet, context: IngestContext) -> ArrayStore:
    """Create a store whose observations are wells, or else scans if ``_has_wells`` says so."""
    sorter, control_spots = ExternalSorter(context.scratch_directory), ControlSpotCollector()
    merger = PlateFileMerger(context.layout_tables)

    def merge_well_tables(items: list[IntensityInput]) -> list[IntensityInput]:
        blocks = merger.merge_files([item for item in items if item.intensities.has_wells])
        wells = IntensityStream(control_spots.extract_control_spots(blocks), has_wells=True)
        others = [item for item in items if not item.intensities.has_wells]
        return [IntensityInput("wells", "wells", wells), *others]

    tables.read_tables(inputs, sorter, context, merge_well_tables)
    context.diagnostics.extend(merger.check_names())
    sorter.features.rows = merger.fill_alleles(sorter.features.rows)
    units = sorter.units.rows = name_samples_by_well(sorter.units.rows)
    if _has_wells(units, inputs, context.model):
        samples = context.annotate_samples(units.select("sample").unique(maintain_order=True))
        sorter.retain_units(units["sample"].is_in(samples["sample"].implode()).to_numpy())
        units = sorter.units.rows
        store, assembler = tables.sort_tables(sorter, context, cost=_WELL_COST, has_wells=True)
        has_failed_spots = control_spots.flag_failed_wells(units, context.diagnostics)
        write_wells(store, assembler, samples, units, has_failed_spots, context)
    else:
        store, assembler = tables.sort_tables(sorter, context)
        read_block = tables.index_scans(store, sorter, assembler, context)
        tables.write_signal(store, assembler, read_block, context)
    return store


def _has_wells(units: pl.DataFrame, inputs: InputSet, model: Cohort | None) -> bool:
    """Return whether the tables name wells, put a sample on two plates, or are of a PCR assay."""
    if units["well"].count() or (units["plate"].count() and units["sample"].is_duplicated().any()):
        return True
    if not any(item.intensities.is_endpoint for item in inputs.intensities):
        return False
    return model.metadata.has_wells if model else len(units) >= _MIN_UNNAMED_WELLS


class ControlSpotCollector:
    """Accumulates the intensities of each well's control spots."""

    def __init__(self) -> None:
        self._wells = KeyIndex(dict.fromkeys(_WELL_KEYS, pl.String()), _WELL_KEYS)
        self._signal: Floats = np.empty((0, len(ControlSpot), 2), np.float32)
        self._names: dict[str, None] = {}

    def extract_control_spots(self, blocks: Iterable[IntensityBlock]) -> Iterator[IntensityBlock]:
        """Keep the rows that have a ``spot``, and yield the others."""
        for rows, signal in blocks:
            if "spot" in rows.columns and (is_spot := rows["spot"].is_not_null().to_numpy()).any():
                self._add_spots(rows.filter(is_spot), signal[is_spot, 0])
                rows, signal = rows.filter(~is_spot), signal[~is_spot]
            if len(rows):
                yield IntensityBlock(rows, signal)

    def flag_failed_wells(self, units: pl.DataFrame, diagnostics: list[Diagnostic]) -> Booleans:
        """Return whether the control spots failed in the ``plate`` and ``well`` of each row."""
        wells = self._wells.rows
        if wells.is_empty():
            return np.zeros(len(units), bool)
        is_failed = detect_failed_wells(self._signal, wells["plate"].rank("dense").to_numpy())
        names = truncate_list(self._names, len(ControlSpot))
        message = f"Checked the control spots ({names}) of {format_count(len(wells), 'well')}."
        diagnostics.append(make_diagnostic("control_spots_checked", message, severity="info"))
        wells = wells.with_columns(is_failed=is_failed)
        joined = units.join(wells, on=_WELL_KEYS, how="left", maintain_order="left")
        return joined["is_failed"].fill_null(False).to_numpy()

    def _add_spots(self, rows: pl.DataFrame, signal: Floats) -> None:
        self._names |= dict.fromkeys(rows["marker"].unique(maintain_order=True))
        wells = self._wells.index_rows(rows)
        n_new = len(self._wells.rows) - len(self._signal)
        self._signal = np.pad(self._signal, [(0, n_new), (0, 0), (0, 0)], constant_values=np.nan)
        is_rejected = (signal == 0).all(axis=1, keepdims=True)  # by the scanner
        self._signal[wells, rows["spot"].to_numpy()] = np.where(is_rejected, np.nan, signal)


def write_wells(
    store: ArrayStore,
    assembler: BlockAssembler,
    samples: pl.DataFrame,
    units: pl.DataFrame,
    has_failed_spots: Booleans,
    context: IngestContext,
) -> None:
    """Write the samples, and each marker's wells side by side, padded to the maximum number.

    ``units`` has the columns ``sample``, ``plate`` and ``well``; ``has_failed_spots`` is by unit.
    """
    executor, blocks = context.executor, range(len(assembler.blocks))
    n_wells = max(executor.map_stage("Matching names", partial(_count_wells, assembler), blocks))
    samples = samples.select("sample", index=write_sample_rows(store, samples), sheet_plate="plate")
    units = units.join(samples, on="sample", maintain_order="left")
    units = units.with_columns(pl.col("plate").fill_null(pl.col("sheet_plate")))
    indices = write_well_index(store, units, units["index"].to_numpy())

    sum_plates = partial(_sum_plates, assembler, indices.plate)
    sums = np.sum(list(executor.map_stage("Measuring plates", sum_plates, blocks)), axis=0)
    levels = PlateLevels.from_sums(sums)
    if assembler.n_probes > 1:
        levels = PlateLevels.without_background(levels.intensity)

    (n_markers,) = store.get_shape("variant_id")
    for name in _WELL_ARRAYS:
        store.allocate_array(name, (n_markers, n_wells))
    store.allocate_array("signal", (n_markers, n_wells, assembler.n_probes, 2))
    store.allocate_array("plot_frame", (n_markers, len(levels.intensity), 3))
    model_frames = _read_model_frames(context.model, store.read_text("variant_id"))
    task = _WellWriter(store, assembler, indices, has_failed_spots, levels, model_frames)
    executor.run_stage("Storing signals", task, blocks)


@dataclass(frozen=True)
class _WellWriter:
    """Writes a block. ``model_frames`` is by marker, and the other arrays are by unit."""

    store: ArrayStore
    assembler: BlockAssembler
    unit_indices: Observations
    has_failed_spots: Booleans
    levels: PlateLevels
    model_frames: Floats

    def __call__(self, block: int) -> None:
        n_wells = self.store.get_shape("signal")[1]
        signal, units, calls = _assemble_wells(self.assembler, block, n_wells)
        sample, plate, well = (
            np.append(values, padding)[units]
            for values, padding in zip(self.unit_indices, (PADDING_SAMPLE, 0, 0), strict=True)
        )
        has_failed_spots = np.append(self.has_failed_spots, False)[units]
        valid_signal = np.where(has_failed_spots[..., None], np.nan, average_probes(signal))
        frames = self.model_frames[self.assembler.blocks[block]]
        baselines, flags = estimate_baselines(valid_signal, sample, plate, self.levels, frames)
        flags[has_failed_spots] = WellFlag.FAILED_SPOTS
        arrays = dict(zip(_WELL_ARRAYS, (sample, plate, well, flags, calls), strict=True))
        for name, values in (arrays | {"signal": signal, "plot_frame": baselines}).items():
            self.store.write_rows(name, self.assembler.blocks[block], values)


def _assemble_wells(
    assembler: BlockAssembler, block: int, n_wells: int
) -> tuple[Floats, Integers, Integers]:
    """Return a block's signal, and each well's unit (-1 for padding) and instrument call."""
    keys, values = assembler.read_flat(block)
    (row, unit, probe), well = assembler.unravel_keys(keys), _index_wells(assembler, keys)
    units = np.full((assembler.count_markers(block), n_wells), -1)
    units[row, well] = unit
    calls = np.full(units.shape, NO_CALL, np.int8)
    batches = assembler.readings.read_block(block)
    parts = [np.broadcast_to(batch.instrument_call, batch.signal.shape[:2]) for batch in batches]
    calls[row, well] = np.concatenate(parts, axis=None)
    keys = (row * n_wells + well) * assembler.n_probes + probe
    return assembler.scatter_readings(block, n_wells, keys, values), units, calls


def _index_wells(assembler: BlockAssembler, keys: Integers) -> Integers:
    """Return each reading's index among its marker's wells. A repeated reading is another well."""
    repeats = count_prior_occurrences(keys)
    stride = repeats.max() + 1
    wells, inverse = np.unique(keys // assembler.n_probes * stride + repeats, return_inverse=True)
    return count_prior_occurrences(wells // stride // assembler.n_units)[inverse]


def _count_wells(assembler: BlockAssembler, block: int) -> int:
    """Return the maximum number of wells of a marker in the block."""
    return int(_index_wells(assembler, assembler.read_flat(block)[0]).max()) + 1


def _sum_plates(assembler: BlockAssembler, unit_plates: Integers, block: int) -> Floats:
    """Return ``sum_plate_signal`` of a block's readings."""
    keys, values = assembler.read_flat(block)
    is_valid = np.abs(values[:, 0] + values[:, 1]) < MAX_INTENSITY
    plates = unit_plates[assembler.unravel_keys(keys)[1][is_valid]]
    return sum_plate_signal(values[is_valid].T, plates, unit_plates.max() + 1)


def _read_model_frames(model: Cohort | None, markers: pl.Series) -> Floats:
    """Return shape (markers, 3): the median baselines and scale in ``model``, or else NaN."""
    if model is None or not model.has_array("plot_frame"):
        return np.full((len(markers), 3), np.nan, np.float32)
    medians = read_assay_frames(model)
    rows = markers.replace_strict(model.markers["marker"], range(len(medians)), default=-1)
    return np.asarray(np.pad(medians, [(0, 1), (0, 0)], constant_values=np.nan)[rows.to_numpy()])
