"""Read and write a store's arrays and metadata in Zarr format 2, without interpreting them.

The headers are written directly: through the zarr package they take a fifth of a small run.
"""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from allelo.core.atomic_files import write_atomically
from allelo.core.batching import split_into_slices
from allelo.core.errors import DamagedStoreError
from allelo.numerics.array_types import Array
from allelo.store.chunks import ChunkedArray, Rows
from allelo.store.metadata import RunMetadata
from allelo.store.result_directory import STORE_NAME, read_store_attributes
from allelo.store.schema import ARRAY_SPECS, CHUNKED_DIMENSIONS, SCANS, VCF_ZARR_VERSION


class ArrayReader:
    """Read access to the store in a result directory. Array names are those of ``ARRAY_SPECS``."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()  # Dask workers run in other directories
        self.path = self.directory / STORE_NAME
        self._arrays: dict[str, ChunkedArray] = {}

    @cached_property
    def metadata(self) -> RunMetadata:
        return RunMetadata.from_json(read_store_attributes(self.directory))

    @property
    def blocks(self) -> list[slice]:
        """The marker rows of each chunk. One task processes one block."""
        return split_into_slices(self.get_shape("variant_id")[0], self.metadata.block_size)

    def read(self, name: str, rows: Rows = slice(None)) -> Array:
        """Return rows of an array, as a new array that the caller may modify."""
        return self.open_array(name).read(rows)

    def read_text(self, name: str) -> pl.Series:
        """Return a string array in row-major order, with null for each empty string."""
        return self.open_array(name).read_strings()

    def has_array(self, name: str) -> bool:
        """Return whether the array was written, even if its files have since been deleted."""
        is_known = name in self._arrays or name in (self.metadata.checksums or {})
        return is_known or os.path.exists(f"{self.path}/{name}/.zarray")  # noqa: PTH110

    def list_arrays(self) -> list[str]:
        """Return the names of the arrays that are on disk."""
        names = ARRAY_SPECS.keys() & {path.name for path in self.path.iterdir()}
        return sorted(filter(self.has_array, names))

    def get_shape(self, name: str) -> tuple[int, ...]:
        return self.open_array(name).shape

    def open_array(self, name: str) -> ChunkedArray:
        """Return an array's chunks; raise ``DamagedStoreError`` if its header is unreadable."""
        if name not in self._arrays:
            spec, path = ARRAY_SPECS[name], self.path / name / ".zarray"
            try:
                header = json.loads(path.read_bytes())
                shape, rows_per_chunk = tuple(header["shape"]), header["chunks"][0]
                if spec.dtype is not str:  # format 1 has clusters in double precision
                    spec = spec._replace(dtype=np.dtype(header["dtype"]))
            except FileNotFoundError, ValueError, KeyError, TypeError:
                raise DamagedStoreError(path, "this array is missing or corrupt") from None
            checksums = (self.metadata.checksums or {}).get(name)
            self._arrays[name] = ChunkedArray(path.parent, spec, shape, rows_per_chunk, checksums)
        return self._arrays[name]


class ArrayStore(ArrayReader):
    """Read and write access. Only ingestion and the pipeline's stages hold one."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._written_text: dict[str, pl.Series] = {}

    def __getstate__(self) -> dict[str, object]:
        """Omit the text, which few of Dask's tasks need."""
        return vars(self) | {"_written_text": {}}

    @classmethod
    def create_empty(cls, directory: Path, metadata: RunMetadata) -> Self:
        """Create a store with no arrays in ``directory``, replacing any that is there."""
        store = cls(directory)
        _create_empty_directory(store.path)
        _write_json(store.path / ".zgroup", {"zarr_format": 2})
        store.metadata = metadata
        store.update_metadata()
        return store

    def read_text(self, name: str) -> pl.Series:
        """Like ``ArrayReader.read_text``, but without decoding what ``write_text`` was given."""
        values = self._written_text.get(name)
        return super().read_text(name) if values is None else values.clone()

    def update_metadata(self, **changes: Any) -> None:
        """Replace the named fields of ``metadata``, in memory and on disk."""
        self.metadata = replace(self.metadata, **changes)
        attributes = {
            "vcf_zarr_version": VCF_ZARR_VERSION,
            "source": f"allelo {self.metadata.version}",
            "allelo": self.metadata.to_json(),
        }
        _write_json(self.path / ".zattrs", attributes)

    def allocate_array(self, name: str, shape: tuple[int, ...]) -> None:
        """Create an array without chunks, for tasks to fill through ``write_rows``."""
        if name in (checksums := self.metadata.checksums or {}):
            self.update_metadata(
                checksums={key: checksums[key] for key in checksums if key != name}
            )
        self._written_text.pop(name, None)
        spec = ARRAY_SPECS[name]
        limits = dict.fromkeys(CHUNKED_DIMENSIONS, self.metadata.block_size) | {SCANS: 1}
        chunks = [
            min(size, limits.get(dimension, size))
            for dimension, size in zip(spec.dimensions, shape, strict=True)
        ]
        array = ChunkedArray(self.path / name, spec, tuple(map(int, shape)), int(chunks[0]))
        header = {
            "zarr_format": 2,
            "shape": array.shape,
            "chunks": [max(int(size), 1) for size in chunks],
            "dtype": array.dtype.str,
            "fill_value": None,  # xarray would mask it, and every chunk is written
            "order": "C",
            "filters": [{"id": "vlen-utf8"}] if spec.dtype is str else None,
            "compressor": spec.compressor.get_config(),
        }
        attributes = {"_ARRAY_DIMENSIONS": spec.dimensions, "description": spec.description}
        _create_empty_directory(array.directory)
        (array.directory / ".zattrs").write_text(json.dumps(attributes))
        _write_json(array.directory / ".zarray", header)  # the array exists from here on
        self._arrays[name] = array

    def write_array(self, name: str, values: Array | Sequence[Any]) -> None:
        """Create an array and write all of it."""
        dtype = ARRAY_SPECS[name].dtype
        array = np.asarray(values, object if dtype is str else dtype)
        self.allocate_array(name, array.shape)
        self.write_rows(name, slice(None), array)

    def write_text(self, name: str, values: pl.Series | pl.DataFrame) -> None:
        """Like ``write_array``, and much faster for strings. Null is stored as an empty string."""
        self.allocate_array(name, values.shape)
        if isinstance(values, pl.DataFrame):
            row_major = np.arange(values.height * values.width).reshape(values.shape[::-1]).T
            values = pl.concat(values.get_columns()).gather(row_major.ravel())
        self.open_array(name).write_strings(values)
        self._written_text[name] = values.replace("", None).alias("").rechunk()

    def write_rows(self, name: str, rows: slice, values: Array) -> None:
        """Write whole chunks of an allocated array; ``values`` are broadcast to their shape."""
        self.open_array(name).write(rows, values)


def _create_empty_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True)
    except FileExistsError:
        shutil.rmtree(path)
        path.mkdir()


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with write_atomically(path) as file:
        file.write(json.dumps(content).encode())
