"""Checksum a store's chunks, flush them to disk, and verify them when a run resumes."""

import json
from collections.abc import Iterable
from itertools import batched, chain
from pathlib import Path

from allelo.core.atomic_files import TEMPORARY_SUFFIX, flush_to_disk
from allelo.core.errors import DamagedStoreError
from allelo.core.task_mapping import TaskMapper
from allelo.store.arrays import ArrayReader, ArrayStore
from allelo.store.chunks import compute_checksum
from allelo.store.result_directory import is_result_directory
from allelo.store.schema import SPARSE_ARRAYS

_MISSING_CHECKSUM = "-" * 8
_FILES_PER_TASK = 64


def write_checkpoint(store: ArrayStore, *, flush: bool = True, map_tasks: TaskMapper = map) -> None:
    """Record the checksums of arrays completed since the last checkpoint.

    A checksummed array may be replaced whole, but no longer written in part. ``flush`` first waits
    until those arrays are on disk, and then until their checksums are.
    """
    checksums, names = dict(store.metadata.checksums or {}), _list_unverified_arrays(store)
    for directory in store.path, *(store.path / name for name in names):
        for path in directory.iterdir():
            if path.name.endswith(TEMPORARY_SUFFIX):  # left by a killed task
                path.unlink(missing_ok=True)
    for name in set(names).intersection(SPARSE_ARRAYS):
        store.open_array(name).write_missing_chunks()
    paths = {name: store.open_array(name).chunk_paths for name in names}
    batches = batched(chain.from_iterable(paths.values()), _FILES_PER_TASK, strict=False)
    values = chain.from_iterable(map_tasks(_checksum_files, batches))
    for name in names:
        if _MISSING_CHECKSUM not in (text := "".join(next(values) for _ in paths[name])):
            checksums[name] = text
    if flush:
        flush_store(store)
    store.update_metadata(checksums=dict(sorted(checksums.items())))
    if flush:
        flush_to_disk([store.path / ".zattrs", store.path])


def flush_store(store: ArrayStore) -> None:
    """Wait until the store is on disk, given that its checksummed arrays are."""
    directories = [store.path / name for name in _list_unverified_arrays(store)]
    files = chain.from_iterable(directory.iterdir() for directory in directories)
    flush_to_disk([*files, *directories, *store.path.glob(".z*"), store.path])


def _list_unverified_arrays(store: ArrayStore) -> list[str]:
    return [name for name in store.list_arrays() if name not in (store.metadata.checksums or ())]


def is_store_intact(directory: Path) -> bool:
    """Return whether all headers are readable, and every checksummed chunk is as it was written."""
    if not is_result_directory(directory):
        return False
    arrays = ArrayReader(directory)
    try:
        json.loads((arrays.path / ".zgroup").read_bytes())
        for name in arrays.list_arrays():
            json.loads((arrays.open_array(name).directory / ".zattrs").read_bytes())
        return all(
            "".join(_checksum_files(arrays.open_array(name).chunk_paths)) == expected
            for name, expected in (arrays.metadata.checksums or {}).items()
        )
    except DamagedStoreError, FileNotFoundError, ValueError:
        return False


def checksum_block(arrays: ArrayReader, names: Iterable[str], rows: slice) -> str:
    """Return one checksum for a block's chunks in the named arrays."""
    index = rows.start // arrays.metadata.block_size
    paths = [arrays.open_array(name).get_chunk_path(index) for name in names]
    return compute_checksum("".join(_checksum_files(paths)).encode())


def _checksum_files(paths: Iterable[Path]) -> list[str]:
    checksums = []
    for path in paths:
        try:
            checksums.append(compute_checksum(path.read_bytes()))
        except FileNotFoundError:
            checksums.append(_MISSING_CHECKSUM)
    return checksums
