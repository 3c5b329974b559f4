"""The registry of ingesters, and the entry points that the pipeline calls."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_name_list
from allelo.formats.detection import Platform
from allelo.ingest.annotation import AnnotationTable
from allelo.ingest.base import IngestContext, Ingester
from allelo.ingest.discovery import InputSet
from allelo.ingest.illumina.manifests import select_manifests
from allelo.numerics.array_types import Booleans
from allelo.store.arrays import ArrayStore

INGESTERS: dict[Platform, str] = {
    "affymetrix": "allelo.ingest.affymetrix.ingester:ingest_cel_files",
    "apex": "allelo.ingest.apex:ingest_spot_tables",
    "genomestudio": "allelo.ingest.illumina.genomestudio:ingest_genomestudio_tables",
    "illumina": "allelo.ingest.illumina.ingester:ingest_illumina_scans",
    "plates": "allelo.ingest.plates.ingester:ingest_plate_tables",
    "table": "allelo.ingest.tables.ingester:ingest_tables",
}
"""Each platform's ``Ingester``. It is imported on use, because SciPy is slow to import."""


def ingest_inputs(inputs: InputSet, context: IngestContext) -> ArrayStore:
    """Create the store in ``context.directory``, and record its ``ingest_diagnostics``."""
    ingester: Ingester = resolve_name(INGESTERS[inputs.platform])
    scratch = context.scratch_directory.absolute() / "ingest"
    shutil.rmtree(scratch, ignore_errors=True)  # left by an interrupted run
    scratch.mkdir()
    context = replace(context, scratch_directory=scratch, diagnostics=list(inputs.diagnostics))
    store = ingester(inputs, context)
    store.update_metadata(ingest_diagnostics=context.diagnostics)
    shutil.rmtree(scratch)
    return store


def exclude_uncallable_markers(
    store: ArrayStore, marker_tables: Sequence[AnnotationTable], is_zeroed: Booleans | None
) -> list[Diagnostic]:
    """Store which markers are intensity-only in a manifest or zeroed in a cluster file.

    ``is_zeroed`` has a value for each marker of the store, and is None without a cluster file.
    """
    manifests = [table.rows for table in select_manifests(marker_tables)]
    if is_zeroed is None and not manifests:
        return []
    markers = store.read_text("variant_id")
    is_excluded = np.zeros(len(markers), bool)
    for rows in manifests:
        is_excluded |= markers.is_in(
            rows["marker"].filter(rows["is_intensity_only"]).implode()
        ).to_numpy()
    reasons = {"intensity-only in the manifest": markers.filter(is_excluded)}
    if is_zeroed is not None:
        reasons["zeroed in the cluster file"] = markers.filter(is_zeroed & ~is_excluded)
        is_excluded |= is_zeroed
    store.write_array("marker_is_withheld", is_excluded)
    return [_report_exclusion(names, reason) for reason, names in reasons.items() if len(names)]


def _report_exclusion(names: pl.Series, reason: str) -> Diagnostic:
    message = f"Excluded {format_name_list(names, 'marker')} from calls and call rates: {reason}."
    return make_diagnostic("uncallable_markers", message, severity="info", markers=names)
