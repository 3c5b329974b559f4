"""Read and write the rows of a Zarr array that is chunked along its first axis only.

Zarr's own indexing goes through one event loop, which holds the GIL for about a millisecond a
chunk and copies the chunk twice. Here each thread calls the codec directly.
"""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from isal.isal_zlib import crc32
from numcodecs import VLenUTF8

from allelo.core.atomic_files import write_atomically
from allelo.core.errors import DamagedStoreError
from allelo.numerics.array_types import Array, Integers
from allelo.store.schema import SPARSE_ARRAYS, ArraySpec
from allelo.store.text_codec import encode_strings, split_strings, to_text_series

type Rows = slice | Integers

_BLOSC_HEADER = struct.Struct("<4xI4xI")  # the sizes before and after compression
_MIN_KERNEL_STRINGS = 50_000  # Python decodes fewer before Numba has started


@dataclass(frozen=True)
class ChunkedArray:
    """One array's chunk files. The codec is that of ``spec``, and text has dtype object.

    Reading a chunk that is missing, or contradicts its header or its entry in ``checksums``, raises
    ``DamagedStoreError``. Zarr itself would return the fill value for a missing chunk.
    """

    directory: Path
    spec: ArraySpec
    shape: tuple[int, ...]
    rows_per_chunk: int
    checksums: str | None = None

    @property
    def chunk_paths(self) -> list[Path]:
        return list(map(self.get_chunk_path, range(self._n_chunks)))

    @property
    def _chunk_size(self) -> int:
        return self.rows_per_chunk * math.prod(self.shape[1:])

    @property
    def _n_chunks(self) -> int:
        return 0 if 0 in self.shape else -(-self.shape[0] // self.rows_per_chunk)

    def read(self, rows: Rows) -> Array:
        """Return the given rows, decoding each chunk once."""
        if isinstance(rows, slice):
            requested = range(self.shape[0])[rows]
            if requested.step == 1:
                return self._read_range(requested)
            rows = np.array(requested, np.intp)
        values = self._allocate_rows(len(rows))
        chunk_indices, offsets = np.divmod(rows, self.rows_per_chunk)
        order = np.argsort(chunk_indices, kind="stable")
        buffer = self._allocate_rows(self.rows_per_chunk)
        for members in np.split(order, np.unique(chunk_indices[order], return_index=True)[1])[1:]:
            first, last = members[0], members[-1]
            chunk = self._read_chunk(chunk_indices[first], buffer)
            if last - first + 1 == len(members):  # "clip" lets NumPy write without a temporary copy
                chunk.take(offsets[members], axis=0, out=values[first : last + 1], mode="clip")
            else:
                values[members] = chunk[offsets[members]]
        return values

    def write(self, rows: slice, values: Array) -> None:
        """Write rows that make up whole chunks, so that no two tasks share a file."""
        requested = range(self.shape[0])[rows]
        values = np.broadcast_to(values, (len(requested), *self.shape[1:]))
        for chunk_index, chunk_rows, value_rows in self._split_by_chunk(requested):
            assert chunk_rows.start == 0
            if chunk_rows.stop == self.rows_per_chunk:
                chunk = np.ascontiguousarray(values[value_rows], self.dtype)
            else:
                assert requested.stop == self.shape[0]
                chunk = self._fill_chunk(self._allocate_rows(self.rows_per_chunk))
                chunk[chunk_rows] = values[value_rows]
            self._write_chunk(
                chunk_index, VLenUTF8().encode(chunk.copy()) if self._is_text else chunk
            )

    def read_strings(self) -> pl.Series:
        """Return a whole text array in row-major order, with null for each empty string."""
        if (size := math.prod(self.shape)) >= _MIN_KERNEL_STRINGS:
            with suppress(pl.exceptions.ComputeError):  # the other reader names the corrupt chunk
                strings = split_strings(b"".join(map(self._read_delimited, range(self._n_chunks))))
                # The count is higher if a string contains a NUL.
                if len(strings) == self._n_chunks * self._chunk_size:
                    return strings[:size]
        return to_text_series(self.read(slice(None)).ravel())

    def write_strings(self, strings: pl.Series) -> None:
        """Invert ``read_strings``."""
        for index, chunk in enumerate(encode_strings(strings, self._chunk_size or 1)):
            self._write_chunk(index, chunk)

    def _write_chunk(self, chunk_index: int, uncompressed: Array | bytes) -> None:
        with write_atomically(self.get_chunk_path(chunk_index)) as file:
            file.write(self.spec.compressor.encode(uncompressed))

    def write_missing_chunks(self) -> None:
        """Write the fill value to every chunk that does not exist."""
        chunk = self.spec.compressor.encode(
            self._fill_chunk(self._allocate_rows(self.rows_per_chunk))
        )
        for path in self.chunk_paths:
            if not path.exists():
                with write_atomically(path) as file:
                    file.write(chunk)

    def _read_range(self, requested: range) -> Array:
        values = self._allocate_rows(len(requested))
        for chunk_index, chunk_rows, value_rows in self._split_by_chunk(requested):
            if chunk_rows == slice(0, self.rows_per_chunk):
                self._read_chunk(chunk_index, values[value_rows])
            else:
                buffer = self._allocate_rows(self.rows_per_chunk)
                values[value_rows] = self._read_chunk(chunk_index, buffer)[chunk_rows]
        return values

    def _split_by_chunk(self, requested: range) -> Iterator[tuple[int, slice, slice]]:
        """Yield each chunk's index, and the shared rows relative to the chunk and to the range."""
        size = self.rows_per_chunk
        if not requested or 0 in self.shape:
            return
        for first in range(requested.start // size * size, requested.stop, size):
            start, stop = max(first, requested.start), min(first + size, requested.stop)
            yield (
                first // size,
                slice(start - first, stop - first),
                slice(start - requested.start, stop - requested.start),
            )

    def _read_chunk(self, chunk_index: int, buffer: Array) -> Array:
        """Decode a chunk into ``buffer``."""
        is_sparse = self.checksums is None and self.directory.name in SPARSE_ARRAYS
        if is_sparse and not self.get_chunk_path(chunk_index).exists():
            return self._fill_chunk(buffer)
        with self._open_chunk(chunk_index) as compressed:
            if self._is_text:
                strings = VLenUTF8().decode(self.spec.compressor.decode(compressed))
                buffer[:] = strings.reshape(buffer.shape)
            elif _BLOSC_HEADER.unpack_from(compressed)[0] == buffer.nbytes:
                self.spec.compressor.decode(compressed, out=buffer)
            else:
                raise ValueError("wrong size")
        return buffer

    def _read_delimited(self, chunk_index: int) -> bytes:
        from allelo.store.text_kernels import delimit_strings  # inspect must not import Numba

        with self._open_chunk(chunk_index) as compressed:
            return delimit_strings(self.spec.compressor.decode(compressed), self._chunk_size)

    @contextmanager
    def _open_chunk(self, chunk_index: int) -> Iterator[bytes]:
        """Yield a chunk's verified file, and translate the errors of decoding it."""
        path = self.get_chunk_path(chunk_index)
        try:
            compressed = path.read_bytes()
            checksum = self.checksums and self.checksums[8 * chunk_index : 8 * chunk_index + 8]
            if checksum and checksum != compute_checksum(compressed):
                raise ValueError("wrong checksum")
            if _BLOSC_HEADER.unpack_from(compressed)[1] != len(compressed):
                raise ValueError("wrong size")
            yield compressed
        except FileNotFoundError:
            raise DamagedStoreError(path, "this chunk is missing") from None
        except (ValueError, RuntimeError, struct.error) as error:
            raise DamagedStoreError(path, f"this chunk is corrupt ({error})") from None

    def get_chunk_path(self, chunk_index: int) -> Path:
        """Return the file of a chunk, named as in Zarr format 2."""
        return self.directory / f"{chunk_index}{'.0' * (len(self.shape) - 1)}"

    def _allocate_rows(self, n_rows: int) -> Array:
        return np.empty((n_rows, *self.shape[1:]), self.dtype)

    def _fill_chunk(self, buffer: Array) -> Array:
        buffer.fill("" if self._is_text else self.spec.fill or 0)
        return buffer

    @property
    def _is_text(self) -> bool:
        return self.spec.dtype is str

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(object if self._is_text else self.spec.dtype)


def compute_checksum(content: bytes) -> str:
    """Return the CRC-32 of a chunk's file, as eight hexadecimal digits."""
    return f"{crc32(content):08x}"
