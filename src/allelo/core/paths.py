"""Normalise the arguments of public functions that take paths or names."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

type PathInput = str | PathLike[str]


def to_path_list(paths: PathInput | Sequence[PathInput] | None) -> list[Path]:
    """Convert one path, several or none to a list."""
    if isinstance(paths, str | PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths or ()]


def to_optional_path(path: PathInput | None) -> Path | None:
    """Convert a path that may be absent."""
    return Path(path) if path else None


def to_name_list(names: str | Sequence[str]) -> list[str]:
    """Convert one name or several to a list."""
    return [names] if isinstance(names, str) else list(names)
