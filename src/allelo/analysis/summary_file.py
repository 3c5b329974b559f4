"""Write and read ``summary.json``, the summary of a result for programs to read."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from allelo.core.atomic_files import replace_files
from allelo.core.diagnostics import make_diagnostic
from allelo.core.export_specs import COHORT_TABLE_FILES, SUMMARY_FILE, list_result_files
from allelo.core.summary import Summary
from allelo.curation.decision_log import DECISION_LOG_FILE
from allelo.store.metadata import RunMetadata, encode_diagnostic
from allelo.store.result_directory import has_stale_outputs, mark_outputs_stale


def write_summary_file(summary: Summary, metadata: RunMetadata, directory: Path) -> None:
    """Write the counts, inputs, options and diagnostics of a run, and list its files."""
    content = {
        "version": metadata.version,
        **vars(summary),
        "diagnostics": list(map(encode_diagnostic, summary.diagnostics)),
        "inputs": [record._asdict() for record in metadata.inputs],
        "options": metadata.options.to_json(),
    }
    _write_with_file_list(content, directory)


def read_current_summary(directory: Path) -> Summary | None:
    """Return the summary as written; None if it is unreadable, or a review may have outdated it."""
    if has_stale_outputs(directory) or (directory / DECISION_LOG_FILE).exists():
        return None
    return read_summary_file(directory)


def read_summary_file(directory: Path) -> Summary | None:
    """Return the summary as written; None if it is absent or unreadable."""
    try:
        content = json.loads((directory / SUMMARY_FILE).read_bytes())
        content["diagnostics"] = [make_diagnostic(**item) for item in content["diagnostics"]]
        return Summary(**{field.name: content[field.name] for field in fields(Summary)})
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None


def update_file_list(directory: Path) -> None:
    """Update ``files`` in the summary, if there is one; mark a corrupt one to be rewritten."""
    if not (path := directory / SUMMARY_FILE).exists():
        return
    if read_summary_file(directory) is None:
        mark_outputs_stale(directory)
    else:
        _write_with_file_list(json.loads(path.read_bytes()), directory)


def _write_with_file_list(content: dict[str, Any], directory: Path) -> None:
    files = sorted([*list_result_files(directory), *COHORT_TABLE_FILES])
    with replace_files([directory / SUMMARY_FILE]) as (file,):
        file.write(f"{json.dumps(content | {'files': files}, indent=2)}\n".encode())
