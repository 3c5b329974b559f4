"""Turn the calls of a file that lists them sample by sample into blocks of markers, on disk."""

import os
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np
import polars as pl

from allelo.core.batching import CELLS_PER_BLOCK, split_by_cell_count, split_into_slices
from allelo.formats.calls.letters import CONTRADICTED_TOKEN, CallDecoder
from allelo.formats.delimited.grid_rows import TOKEN_DTYPE
from allelo.formats.genotypes import GenotypeBlock
from allelo.numerics.array_types import Array, Integers

_CELLS_PER_BLOCK = 4 * CELLS_PER_BLOCK
_ROWS_PER_MAPPING = 1024  # the system maps up to 64 kB around each row's cells


class SampleRows:
    """A temporary file of tokens, with a row of ``n_markers`` for each sample."""

    def __init__(self, n_markers: int) -> None:
        self.n_markers = n_markers
        self._file = tempfile.TemporaryFile(prefix="allelo-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append_rows(self, tokens: Integers) -> None:
        """Append whole rows."""
        self._file.write(np.ascontiguousarray(tokens).data)

    def allocate_rows(self, n_samples: int) -> None:
        """Make the file ``n_samples`` rows of no calls."""
        self._file.truncate(n_samples * self.n_markers * np.dtype(TOKEN_DTYPE).itemsize)

    def write_cells(self, samples: Integers, markers: Integers, tokens: Integers) -> None:
        """Add calls to allocated rows. A cell that is given different calls becomes a no call."""
        is_called = tokens > 0  # a failed well must not erase the call of its rerun
        indices = (samples.astype(np.intp) * self.n_markers + markers)[is_called]
        cells, tokens = self._map_rows().reshape(-1), tokens[is_called]
        previous = cells[indices]
        cells[indices] = tokens
        is_contradicted = (cells[indices] != tokens) | ((previous > 0) & (previous != tokens))
        cells[indices[is_contradicted]] = CONTRADICTED_TOKEN

    def iter_blocks(self, names: pl.Series, decoder: CallDecoder) -> Iterator[GenotypeBlock]:
        """Yield the calls of the markers ``names``."""
        n_samples = len(self._map_rows())
        for columns in split_by_cell_count(self.n_markers, n_samples, _CELLS_PER_BLOCK):
            tokens = np.empty((columns.stop - columns.start, n_samples), TOKEN_DTYPE)
            for rows in split_into_slices(n_samples, _ROWS_PER_MAPPING):
                tokens[:, rows] = self._map_rows()[rows, columns].T
            yield decoder.decode_block(names[columns], tokens)

    def _map_rows(self) -> Array:
        """Return a new mapping, so that the pages that it touches do not stay resident."""
        self._file.seek(0, os.SEEK_END)  # flushes
        return np.memmap(self._file, TOKEN_DTYPE, "r+").reshape(-1, self.n_markers)
