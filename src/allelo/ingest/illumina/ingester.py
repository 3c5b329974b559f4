"""Ingest IDAT and GTC files: fit each scan in its own task, then transpose and normalise."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.diagnostics import make_diagnostic
from allelo.core.errors import AlleloError, InputError
from allelo.execution.transpose import DiskTranspose
from allelo.formats.illumina.control_probes import read_control_probes
from allelo.formats.marker_table import conform_to_marker_schema
from allelo.ingest.annotation import AnnotationTable
from allelo.ingest.base import IngestContext, write_scan_samples
from allelo.ingest.discovery import InputSet
from allelo.ingest.illumina.manifests import select_manifests
from allelo.ingest.illumina.scans import (
    BeadLookup,
    ManifestMismatchError,
    ScanFiles,
    assign_sample_names,
    group_scan_files,
)
from allelo.numerics.array_types import Floats, Integers
from allelo.preprocess.illumina import affine
from allelo.store.arrays import ArrayStore

_MAX_MISMATCHED_SCANS = 5
_TASK_BYTES_PER_MARKER = 100
_RAW_PAIR = np.dtype((np.uint16, 2))


class _ScanFit(NamedTuple):
    """``transforms`` has shape (bins, 6). ``failure`` is the error of a scan that is unreadable."""

    transforms: Floats
    exposure: affine.ScanExposure
    controls: Floats
    failure: str | None = None


def ingest_illumina_scans(inputs: InputSet, context: IngestContext) -> ArrayStore:
    """Create a store from IDAT and GTC files. An unreadable scan is a sample without signal."""
    scans = group_scan_files([file.source for file in inputs.scans])
    diagnostics = context.diagnostics
    scans, names, sheets = assign_sample_names(scans, context.sample_tables, diagnostics)
    samples = replace(context, sample_tables=sheets).annotate_samples(names.to_frame())
    scans = [scans[row] for row in samples["input_row"]]
    context = context.restrict_inputs(source for scan in scans for source in scan.files.values())
    beads, control_names = _choose_manifest(context.marker_tables, scans)
    if beads.manifest["pool"].has_nulls():
        message = f"{beads.name} gives no bead pools, so each assay type is normalised as one pool."
        diagnostics.append(make_diagnostic("missing_bead_pools", message))
    markers = context.annotate_markers(conform_to_marker_schema(beads.manifest))

    input_rows = markers["input_row"].to_numpy()
    binned_rows = np.empty_like(beads.binning.order)
    binned_rows[beads.binning.order] = np.arange(len(binned_rows))
    raw = DiskTranspose(context.scratch_directory, len(markers), range(len(scans) + 1), _RAW_PAIR)
    executor = context.executor.reserve_cohort_memory(len(markers))
    executor = executor.limit_task_memory(_TASK_BYTES_PER_MARKER * len(beads.manifest))
    with executor.run_concurrently(partial(context.create_store, markers, len(scans))) as creation:
        task = partial(_fit_scan, beads, binned_rows[input_rows], raw)
        fits = list(executor.map_stage("Reading scans", task, list(enumerate(scans))))
    if (is_failed := affine.find_failed_scans([fit.exposure for fit in fits])).all():
        raise AlleloError(
            f"No scan, such as {scans[0].source}, has a signal above its background. "
            "Check that these are the right files."
        )
    transforms = np.array([fit.transforms for fit in fits])
    transforms = affine.replace_failed_transforms(transforms, is_failed)

    store = creation.result()
    failures = pl.Series([fit.failure for fit in fits], dtype=pl.String)
    write_scan_samples(store, samples.with_columns(failure=failures), diagnostics)
    _write_controls(store, control_names, np.array([fit.controls for fit in fits]))
    store.allocate_array("signal", (len(markers), len(scans), 1, 2))
    marker_bins = beads.binning.find_marker_bins()[input_rows]
    write = partial(_write_block, store, raw.merge_chunks(executor), transforms, marker_bins)
    executor.run_stage("Storing signals", write, store.blocks)
    return store


def _fit_scan(
    beads: BeadLookup, binned_rows: Integers, raw: DiskTranspose, item: tuple[int, ScanFiles]
) -> _ScanFit:
    """Fit a scan's transforms, and write its ``binned_rows`` as a column of ``raw``."""
    column, files = item
    try:
        scan = beads.read_scan(files)
    except InputError as error:
        raw.write_columns(column, np.zeros(raw.n_rows, _RAW_PAIR))
        transforms = np.zeros((len(beads.binning.bins), 6), np.float32)
        controls = np.full((2, len(beads.control_addresses)), np.nan, np.float32)
        return _ScanFit(transforms, affine.ScanExposure(), controls, str(error))
    raw.write_columns(column, scan.markers.take(binned_rows, axis=0))
    x, y = scan.markers.T
    transforms = affine.fit_bin_transforms(x, y, beads.binning.bins)
    return _ScanFit(transforms, affine.measure_exposure(x, y), scan.controls)


def _write_block(
    store: ArrayStore, raw: DiskTranspose, transforms: Floats, marker_bins: Integers, rows: slice
) -> None:
    signal = affine.apply_transforms(raw.read_rows(rows), transforms, marker_bins[rows])
    store.write_rows("signal", rows, signal[:, :, None])


def _write_controls(store: ArrayStore, names: Sequence[str], controls: Floats) -> None:
    """Store the controls that any scan has; ``controls`` has shape (scans, 2, len(names))."""
    if (is_present := np.isfinite(controls).any(axis=(0, 1))).any():
        store.write_array("control_id", np.array(names, object)[is_present])
        store.write_array("control_signal", controls[:, :, is_present])


def _choose_manifest(
    tables: Sequence[AnnotationTable], scans: Sequence[ScanFiles]
) -> tuple[BeadLookup, list[str]]:
    """Return the first manifest with which a scan can be read, and its controls' names."""
    if not (manifests := select_manifests(tables)):
        remedy = "Give the array's BPM or CSV manifest with --markers"
        raise InputError(scans[0].source, "a scan cannot be read without its manifest", remedy)
    step = -(-len(scans) // _MAX_MISMATCHED_SCANS)
    interleaved = [scan for start in range(step) for scan in scans[start::step]]
    errors = []
    for manifest in manifests:
        controls = read_control_probes(manifest.source) if manifest.source else {}
        beads = BeadLookup(manifest.name, manifest.rows, list(controls))
        if (error := _try_manifest(beads, interleaved)) is None:
            return beads, list(controls.values())
        errors.append(error)
    raise errors[0]


def _try_manifest(beads: BeadLookup, scans: Sequence[ScanFiles]) -> InputError | None:
    """Return None once a scan is read, or an error after ``_MAX_MISMATCHED_SCANS`` mismatches."""
    mismatches: list[InputError] = []
    read_errors: list[InputError] = []
    for scan in scans:
        try:
            beads.read_scan(scan)
        except InputError as error:
            (mismatches if isinstance(error, ManifestMismatchError) else read_errors).append(error)
        else:
            return None
        if len(mismatches) == _MAX_MISMATCHED_SCANS:
            break
    return (mismatches or read_errors)[0]
