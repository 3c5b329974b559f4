"""Tell the files that allelo wrote in an output directory from those of the user."""

import json
import re
from itertools import count
from pathlib import Path
from typing import Any

from allelo.core.atomic_files import replace_files
from allelo.core.export_specs import (
    EXPORT_SPECS,
    IDENTIFIER_MAP_FILE,
    SAMPLE_DIRECTORIES,
    is_derived_file,
)
from allelo.core.progress import Progress
from allelo.curation.decision_log import DECISION_LOG_FILE
from allelo.store import result_directory

_INVENTORY_FILE = ".files.json"
"""Lists what a run wrote. Later exports are in the export record."""
_INTERNAL_ENTRIES = (
    result_directory.STORE_NAME,
    DECISION_LOG_FILE.parent.name,
    result_directory.STALE_NOTICE_FILE,
    result_directory.EXPORT_RECORD_FILE,
    result_directory.WRITE_LOCK,
    result_directory.REVIEW_LOCK,
    _INVENTORY_FILE,
)
_LOG_NAME_PATTERN = re.compile(
    r"(.*[._-])?(logs?|stdout|stderr)([._-].*)?"
    r"|.*\.(out|err|done|[oe]\d+(\.\d+)?)"
    r"|\.(snakemake|nextflow).*",
    re.IGNORECASE,
)
_BACKUP_SUFFIX = ".backup"


def has_only_logs(directory: Path) -> bool:
    """Return whether a directory holds nothing but logs, and hidden or empty files.

    Shells, schedulers and workflow engines leave these before a command starts.
    """
    return directory.is_dir() and all(map(_is_log_or_placeholder, directory.iterdir()))


def _is_log_or_placeholder(path: Path) -> bool:
    if _LOG_NAME_PATTERN.fullmatch(path.name):
        return True
    if path.is_dir():
        return not any(path.iterdir())
    return path.name.startswith(".") or path.lstat().st_size == 0


def write_inventory(directory: Path) -> None:
    """Record the entries of a new result, before any file of the user's joins them."""
    names = sorted({path.name for path in directory.iterdir()} - {_INVENTORY_FILE})
    with replace_files([directory / _INVENTORY_FILE]) as (file,):
        file.write(json.dumps(names).encode())


def read_export_record(directory: Path) -> dict[str, dict[str, Any]]:
    """Return the main ``file`` and the ``options`` of each format that was exported."""
    return _read_json(directory / result_directory.EXPORT_RECORD_FILE, dict)


def _read_json[Container](path: Path, container_type: type[Container]) -> Container:
    """Return an empty container for an absent or damaged file, so that ``--force`` can mend it."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        content = None
    return content if isinstance(content, container_type) else container_type()


def move_user_files(old: Path, new: Path, progress: Progress) -> None:
    """Move from ``old`` to ``new`` whatever allelo did not write; an interruption loses nothing."""
    formats = read_export_record(old).keys() & EXPORT_SPECS.keys()
    for entry in list(old.iterdir()):
        if entry.name in SAMPLE_DIRECTORIES and entry.is_dir():
            is_exported = any(EXPORT_SPECS[name].sample_directory == entry.name for name in formats)
            for path in list(entry.iterdir()):
                if not (is_exported and is_derived_file(path.name)):
                    move_without_overwriting(path, new / entry.name, progress)
        elif not _is_own_file(old, entry.name, formats):
            move_without_overwriting(entry, new, progress)


def move_without_overwriting(path: Path, directory: Path, progress: Progress) -> None:
    """Move ``path`` into ``directory``, with the suffix ``.backup`` if its name is in use there."""
    directory.mkdir(exist_ok=True)
    suffixes = ("", _BACKUP_SUFFIX)
    names = (path.name + (suffixes[n] if n < 2 else f"{_BACKUP_SUFFIX}{n}") for n in count())
    name = next(name for name in names if not (directory / name).exists(follow_symlinks=False))
    path.rename(directory / name)
    if name != path.name:
        progress.tell(f"Renamed your {path.name} to {name}, since an output has that name.")


def protect_user_files(directory: Path, format_name: str, progress: Progress) -> None:
    """Rename any file that the first export of a format would overwrite."""
    if format_name not in read_export_record(directory):
        for name in EXPORT_SPECS[format_name].files:
            if (directory / name).exists():
                move_without_overwriting(directory / name, directory, progress)


def _is_own_file(directory: Path, name: str, exported_formats: set[str]) -> bool:
    if not result_directory.is_result_directory(directory):
        return False
    if name in _INTERNAL_ENTRIES:
        return True
    if formats := {key for key in EXPORT_SPECS if name in _list_format_files(key)}:
        return not formats.isdisjoint(exported_formats)
    if inventory := _read_json(directory / _INVENTORY_FILE, list):
        return name in inventory
    return is_derived_file(name)  # the result predates inventories


def _list_format_files(name: str) -> tuple[str, ...]:
    spec = EXPORT_SPECS[name]
    return *spec.files, *spec.index_files, IDENTIFIER_MAP_FILE.format(format=name)
