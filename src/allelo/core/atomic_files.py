"""Write files atomically, so that a task may be killed, or run twice at once."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

TEMPORARY_SUFFIX = ".partial"
_MAX_FLUSH_THREADS = 16  # a journal commits concurrent requests together, about ten times faster
_MIN_PATHS_PER_THREAD = 16


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, which replaces ``path`` only if the body succeeds."""
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(8)}{TEMPORARY_SUFFIX}")
    try:
        with temporary_path.open("wb") as file:
            yield file
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


def find_temporary_files(path: Path) -> Iterator[Path]:
    """Yield the temporary files for ``path`` that killed processes left."""
    return path.parent.glob(f".{glob.escape(path.name)}.*{TEMPORARY_SUFFIX}")


@contextmanager
def create_temporary_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory for ``path``, after deleting any that killed processes left."""
    for abandoned in find_temporary_files(path):
        shutil.rmtree(abandoned, ignore_errors=True)
    with TemporaryDirectory(TEMPORARY_SUFFIX, f".{path.name}.", path.parent) as absolute_path:
        yield Path(absolute_path)


@contextmanager
def replace_files(paths: Sequence[Path]) -> Iterator[list[BinaryIO]]:
    """Replace a set of files. A kill may leave some missing, but never old ones beside new."""
    for path in paths:
        for temporary_path in find_temporary_files(path):
            temporary_path.unlink(missing_ok=True)
    with ExitStack() as stack:
        files = [stack.enter_context(write_atomically(path)) for path in reversed(paths)][::-1]
        yield files
        for file in files:
            file.close()  # a full disk raises here, before any old file is deleted
        flush_to_disk(Path(file.name) for file in files)
        for path in paths[1:]:
            path.unlink(missing_ok=True)


def flush_to_disk(paths: Iterable[Path]) -> None:
    """Wait until these files, and these directories' entries, would survive a power failure."""
    paths = list(paths)
    n_threads = min(len(paths) // _MIN_PATHS_PER_THREAD, _MAX_FLUSH_THREADS)
    if n_threads < 2:
        _flush_paths(paths)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(_flush_paths, (paths[start::n_threads] for start in range(n_threads))))


def _flush_paths(paths: Iterable[Path]) -> None:
    for path in paths:
        _flush_path(path)


def _flush_path(path: Path) -> None:
    is_directory = path.is_dir()
    if is_directory and os.name == "nt":  # Windows cannot open a directory
        return
    descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
