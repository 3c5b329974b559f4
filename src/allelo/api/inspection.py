"""Describe an input file or a result without calling genotypes.

The readers and the statistics are imported on use, since a result with a current ``summary.json``
needs neither, nor Numba.
"""

from pathlib import Path
from typing import Any

from allelo.analysis.summary_file import read_current_summary
from allelo.core.atomic_files import TEMPORARY_SUFFIX
from allelo.core.errors import InputError
from allelo.core.paths import PathInput
from allelo.core.summary import Summary
from allelo.store.arrays import ArrayReader
from allelo.store.result_directory import STORE_NAME, find_complete_result, is_result_directory

_SUMMARY_KEYS = (
    *("n_samples", "n_called_samples", "n_markers", "call_rate"),
    *("set_aside", "alarms", "notes", "strands"),
)
_METADATA_KEYS = "version", "format_version", "inputs", "options"


def inspect(path: PathInput) -> dict[str, Any]:
    """Describe a file, a directory, a result or a model file, as ``allelo inspect`` does.

    Returns
    -------
    dict
        JSON-serialisable: ``path``, ``format``, and counts that depend on the format. A directory,
        archive or workbook with several parts has a list of such descriptions under ``files``,
        in which ``format`` is None for a part that was not recognised.

    Raises
    ------
    InputError
        If no part has a known format, or a part is damaged (other than one scan among several).
    """
    path = Path(path)
    if is_result_directory(path) or path.name == STORE_NAME:
        return {"path": str(path), "format": "allelo result"} | _describe_result(path)
    if path.is_dir() and path.suffix == TEMPORARY_SUFFIX:
        raise InputError(path, "this run has not finished", "Repeat its command to resume it")
    from allelo.ingest.inspection import describe_input
    from allelo.methods.pretrained.model_file import is_model_file

    if is_model_file(path):
        from allelo.methods.pretrained.description import describe_model_file

        return {"path": str(path), "format": "allelo model"} | describe_model_file(path)
    return describe_input(path)


def _describe_result(path: Path) -> dict[str, Any]:
    arrays = ArrayReader(find_complete_result(path))
    for rows in arrays.blocks:
        arrays.read("call_genotype", rows)  # raises an error that names a damaged chunk
    summary = read_current_summary(arrays.directory) or _compute_summary(path)
    description = {key: getattr(summary, key) for key in _SUMMARY_KEYS}
    metadata = arrays.metadata.to_json()
    return description | {key: metadata[key] for key in _METADATA_KEYS}


def _compute_summary(path: Path) -> Summary:
    from allelo.api.result import open_result

    return open_result(path).summary
