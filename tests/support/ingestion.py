"""Run the ingestion alone, which takes a fraction of the time of ``allelo.call``."""

from allelo.execution.factory import start_executor
from allelo.formats.detection import MARKERS, SAMPLES
from allelo.formats.name_lists import read_selection
from allelo.ingest import discovery
from allelo.ingest.base import IngestContext
from allelo.ingest.dispatch import ingest_inputs
from allelo.store.arrays import ArrayStore
from allelo.store.metadata import RunMetadata, RunOptions


def ingest_files(directory, paths, marker_paths=(), sample_paths=(), **name_lists):
    """Run only the ingestion, and return the store."""
    inputs = discovery.discover_inputs(paths)
    marker_paths = inputs.extract_array_designs(marker_paths)
    directory.mkdir()
    with start_executor(1, "2GB", None) as executor:
        context = IngestContext(
            directory=directory,
            scratch_directory=directory,
            metadata=RunMetadata(inputs.file_records, RunOptions("auto", 0.9, repair="none"), None),
            executor=executor,
            marker_tables=discovery.read_annotation_tables(marker_paths, inputs, MARKERS),
            sample_tables=discovery.read_annotation_tables(sample_paths, inputs, SAMPLES),
            selection=read_selection(**name_lists),
        )
        ingest_inputs(inputs, context)
    return ArrayStore(directory)
