"""Ingest GenomeStudio tables, and normalise them if they hold raw intensities.

Normalisation reads the sorted blocks twice: first to fit each scan's affine transforms to a
subset of the markers, and then to apply them. The subset includes markers that are not selected,
so that a short list of markers is normalised as the whole array is.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from allelo.core.atomic_files import write_atomically
from allelo.core.batching import CELLS_PER_BLOCK, split_into_slices
from allelo.formats.intensities import RAW_SCALE
from allelo.ingest.base import IngestContext
from allelo.ingest.discovery import InputSet
from allelo.ingest.illumina import manifests
from allelo.ingest.illumina.manifests import NormalisationBins
from allelo.ingest.tables import ingester as tables
from allelo.ingest.tables.external_sort import ExternalSorter
from allelo.numerics.array_types import Floats, Integers
from allelo.preprocess.illumina import affine
from allelo.store.arrays import ArrayStore

_BY_POOL, _SCALES_ONLY = "by pool", "scales"  # stored as ``RunMetadata.normalisation``
_MAX_MARKERS_PER_BIN = 10_000
_CELLS_PER_TASK = 4 * CELLS_PER_BLOCK
_MAX_SCANS_PER_TASK = 256


def ingest_genomestudio_tables(inputs: InputSet, context: IngestContext) -> ArrayStore:
    """Create a store from Final Reports or Full Data Tables."""
    sorter = ExternalSorter(context.scratch_directory)
    tables.read_tables(inputs, sorter, context)
    store, assembler = tables.sort_tables(sorter, context)
    reader = tables.index_scans(store, sorter, assembler, context)
    read_block: tables.BlockReader = reader
    markers = sorter.features.rows["marker"]
    if inputs.scale == RAW_SCALE and (mode := _choose_normalisation(len(markers), context)):
        names = store.read_text("variant_id")
        names.append(markers.gather(np.argsort(assembler.marker_rows)[len(names) :]))
        read_block = _fit_normalisation(store, reader, names, mode, context)
    tables.write_signal(store, assembler, read_block, context)
    return store


def _choose_normalisation(n_markers: int, context: IngestContext) -> str | None:
    """Return the model's mode if there is a model; otherwise the fullest that the data allow.

    Each bead pool has its own background, so without a manifest one offset would clip some pools.
    """
    if context.model:
        return context.model.metadata.normalisation
    if n_markers < affine.MIN_AFFINE_MARKERS:
        return None
    return _BY_POOL if manifests.select_manifests(context.marker_tables) else _SCALES_ONLY


def _fit_normalisation(
    store: ArrayStore,
    read_block: tables.ScanReader,
    markers: pl.Series,
    mode: str,
    context: IngestContext,
) -> tables.BlockReader:
    """Return a reader of normalised blocks, or ``read_block`` itself if every scan failed.

    ``markers`` names each row of the assembler, whether it is stored or not.
    """
    executor, n_scans = context.executor, len(read_block.selected)
    marker_tables = context.marker_tables if mode == _BY_POOL else ()
    bead_types = manifests.look_up_bead_types(markers, marker_tables)
    binning = manifests.assign_normalisation_bins(bead_types)

    subset, block_size = _subsample_bins(binning), store.metadata.block_size
    n_parts = min(1 + len(subset.order) * n_scans // _CELLS_PER_TASK, len(subset.order))
    assembler = read_block.assembler
    assembler = replace(assembler, blocks=[*assembler.blocks, *assembler.excluded_blocks])
    task = partial(
        _save_markers, replace(read_block, assembler=assembler), context.scratch_directory
    )
    paths = list(executor.map(task, np.array_split(np.sort(subset.order), n_parts)))
    batch_size = int(np.clip(_CELLS_PER_TASK // len(subset.order), 1, _MAX_SCANS_PER_TASK))
    batches = split_into_slices(n_scans, batch_size)
    fits = executor.map_stage("Fitting scans", partial(_fit_scans, paths, subset), batches)
    scan_transforms, exposures = zip(*(fit for batch in fits for fit in batch), strict=True)

    transforms, is_failed = np.array(scan_transforms), affine.find_failed_scans(exposures)
    if is_failed.all():
        return read_block  # sample QC will report the cause
    transforms = affine.replace_failed_transforms(transforms, is_failed)
    if mode == _SCALES_ONLY:
        transforms *= affine.AffineTransform()  # the identity: 1 for the scales, 0 for the rest
    marker_bins = binning.find_marker_bins()
    store.update_metadata(normalisation=mode)
    return partial(_read_normalised_block, read_block, block_size, transforms, marker_bins)


def _subsample_bins(binning: NormalisationBins) -> NormalisationBins:
    """Return up to ``_MAX_MARKERS_PER_BIN`` evenly spaced markers of each bin."""
    parts, bins, start = [], [], 0
    for rows, is_one_colour in binning.bins:
        members = binning.order[rows]
        parts.append(members[:: -(-len(members) // _MAX_MARKERS_PER_BIN)])
        bins.append(affine.NormalisationBin(slice(start, start + len(parts[-1])), is_one_colour))
        start += len(parts[-1])
    return NormalisationBins(np.concatenate(parts), bins)


def _save_markers(read_block: tables.ScanReader, directory: Path, rows: Integers) -> Path:
    """Save sorted marker rows with shape (scans, 2, markers), so that a scan can be read alone."""
    starts = np.array([block.start for block in read_block.assembler.blocks])
    blocks = np.searchsorted(starts, rows, "right") - 1
    offsets = rows - starts[blocks]
    parts = [read_block(block)[offsets[blocks == block], :, 0] for block in np.unique(blocks)]
    path = directory / f"raw-{rows[0]}.npy"
    with write_atomically(path) as file:
        np.save(file, np.ascontiguousarray(np.concatenate(parts).transpose(1, 2, 0)))
    return path


def _fit_scans(
    paths: Sequence[Path], subset: NormalisationBins, scans: slice
) -> list[tuple[Floats, affine.ScanExposure]]:
    """Return each scan's transforms, of shape (bins, 6), and its exposure."""
    parts = [np.load(path, mmap_mode="r")[scans].copy() for path in paths]
    raw = np.concatenate(parts, axis=2).take(subset.order.argsort().argsort(), axis=2)
    return [
        (affine.fit_bin_transforms(x, y, subset.bins), affine.measure_exposure(x, y))
        for x, y in raw
    ]


def _read_normalised_block(
    read_block: tables.BlockReader,
    block_size: int,
    transforms: Floats,
    marker_bins: Integers,
    block: int,
) -> Floats:
    """Apply ``transforms``, of shape (scans, bins, 6), to a block of raw signal."""
    raw = read_block(block)[:, :, 0]
    bins = marker_bins[block * block_size :][: len(raw)]
    return affine.apply_transforms(raw, transforms, bins)[:, :, None]
