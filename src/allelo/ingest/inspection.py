"""Describe the parts of an input, as a run would recognise them."""

from pathlib import Path

from allelo.core.errors import InputError
from allelo.formats.descriptions import Description
from allelo.formats.detection import INTENSITIES, build_wrong_kind_error, detect_format
from allelo.formats.intensities import NoIntensitiesError
from allelo.formats.io.source import Source
from allelo.ingest.discovery import find_input_sources


def describe_input(path: Path) -> Description:
    """Return the format and counts of a file or, under ``files``, those of each of its parts."""
    sources = find_input_sources(path)
    parts = [
        {"path": str(source)} | _describe_source(source, is_only_source=len(sources) == 1)
        for source in sources
    ]
    if not any(part["format"] for part in parts):
        raise build_wrong_kind_error(path, sources, INTENSITIES)
    return parts[0] if len(parts) == 1 else {"path": str(path), "files": parts}


def _describe_source(source: Source, *, is_only_source: bool) -> Description:
    if (file := detect_format(source)) is None:
        return {"format": None}
    kind = file.format.kind
    # As in a run, one damaged scan does not hide the others.
    reported = InputError if file.format.extension and not is_only_source else NoIntensitiesError
    try:
        content = file.read_content()
    except reported as error:
        return {"format": file.format.name, "holds": "no intensities", "notes": [str(error)]}
    return {"format": file.format.name, "holds": kind.name} | kind.describe(content)
