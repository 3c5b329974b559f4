"""Ingest CEL files: read and correct each array in its own task, then transpose."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import AlleloError, InputError
from allelo.core.formatting import format_name_list
from allelo.core.method_specs import METHOD_SPECS
from allelo.core.names import deduplicate_names
from allelo.formats.affymetrix.cdf import Cdf, read_cdf
from allelo.formats.affymetrix.cel import get_array_name
from allelo.formats.marker_table import conform_to_marker_schema
from allelo.ingest.affymetrix.array_task import ArrayIngestResult, ArrayIngestTask
from allelo.ingest.affymetrix.artifact_correction import ArtifactCorrector, limit_array_workers
from allelo.ingest.affymetrix.channels import REFERENCE_ARRAY, ChannelNormaliser
from allelo.ingest.affymetrix.mask_regions import MaskRegions
from allelo.ingest.base import IngestContext, ScanBuffer, write_scan_samples
from allelo.ingest.discovery import InputSet
from allelo.store.arrays import ArrayStore


def ingest_cel_files(inputs: InputSet, context: IngestContext) -> ArrayStore:
    """Create a store from CEL files. An unreadable or unusable array is a sample without signal."""
    files, cdf, diagnostics = inputs.cel_files, read_cdf(inputs.cdf_file), context.diagnostics
    method = context.metadata.options.method
    _check_design(cdf, method)
    markers = context.annotate_markers(conform_to_marker_schema(cdf.markers.to_frame("marker")))
    file_names = list(map(get_array_name, files))
    samples = context.annotate_samples(pl.DataFrame({"sample": file_names}))
    diagnostics += [
        make_diagnostic(
            "sample_file", f"Sample {name} is {files[row]}.", severity="info", samples=[name]
        )
        for name, row in samples["sample", "input_row"].iter_rows()
        if name != file_names[row]
    ]
    rows = samples["input_row"].to_list()
    regions = MaskRegions(context.rectangles, cdf, files, deduplicate_names(file_names), rows)
    inputs = replace(inputs, scans=[inputs.scans[row] for row in rows])
    files, context = inputs.cel_files, context.restrict_inputs(inputs.cel_files)

    executor, order = limit_array_workers(context.executor, cdf), markers["input_row"].to_numpy()
    prefer_sequences = METHOD_SPECS[method].prefers_probe_sequences
    corrector = ArtifactCorrector.from_reference_panel(
        cdf, inputs, context.model, diagnostics, executor, prefer_sequences=prefer_sequences
    )
    store = context.create_store(markers, len(files) * cdf.perfect_match.shape[1])
    if corrector.affinities:
        store.write_array("affinity", np.nan_to_num(corrector.affinities.values[order], copy=False))
    task = ArrayIngestTask(files, corrector, regions, store, order)
    buffer = ScanBuffer(context.scratch_directory, task.shapes, len(markers), len(files))
    results = task.ingest_arrays(buffer, executor)
    failures = [result.failure for result in results]
    if all(failures):
        raise AlleloError(results[0].error)
    samples = samples.with_columns(failure=pl.Series(failures, dtype=pl.String))
    write_scan_samples(store, samples, diagnostics)
    transform = None
    if cdf.n_channels > 1:
        quantiles = [result.channel_quantiles for result in results]
        normaliser = ChannelNormaliser.from_quantiles(cdf.channel, order, quantiles, context.model)
        store.write_array(REFERENCE_ARRAY, normaliser.reference)
        transform = normaliser.normalise_block
    buffer.flush_to_store(store, failures, context.executor, transform)
    diagnostics.extend(_summarise_results(samples["sample"], results))
    return store


def _check_design(cdf: Cdf, method: str) -> None:
    if cdf.markers.is_empty():
        remedy = "Give the CDF of a genotyping array, or use allelo repair to correct these arrays"
        raise InputError(cdf.name, "this array has no SNP probe sets", remedy)
    if METHOD_SPECS[method].requires_mismatch_probes and cdf.mismatch is None:
        cause = f"this array has no mismatch probes, which method {method} requires"
        raise InputError(cdf.name, cause, "Choose another method")


def _summarise_results(
    samples: pl.Series, results: Sequence[ArrayIngestResult]
) -> Iterator[Diagnostic]:
    if len(names := samples.filter([result.lacks_pixel_statistics for result in results])):
        message = "Some CEL files lack pixel statistics, so DM assumed 9 pixels and 10% noise."
        yield make_diagnostic("missing_pixel_statistics", message, severity="info", samples=names)
    is_masked = [result.masked_fraction > 0 and not result.failure for result in results]
    if len(names := samples.filter(is_masked)):
        message = f"Masked blemishes on {format_name_list(names, 'array')}; the report shows them."
        yield make_diagnostic("artifacts_masked", message, severity="info", samples=names)
