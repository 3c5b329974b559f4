"""Assemble the sorted readings of ``external_sort`` into blocks of markers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from allelo.ingest.tables.external_sort import SortedReadings
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.reductions import count_prior_occurrences

MAX_INTENSITY = 1e20
"""A larger magnitude is a placeholder for a missing value, and would overflow."""


@dataclass(frozen=True)
class BlockAssembler:
    """Maps each feature to its marker's row in the store and its index on the probe axis.

    Its arrays of signal are float32, and NaN where a reading is absent, a placeholder, or zero in
    all channels. The rows of markers that are not stored follow, in ``excluded_blocks``.
    """

    readings: SortedReadings
    marker_rows: Integers
    probe_indices: Integers
    n_probes: int
    blocks: Sequence[slice]
    excluded_blocks: Sequence[slice] = ()

    @property
    def n_units(self) -> int:
        return self.readings.n_units

    def count_markers(self, block: int) -> int:
        """Return the number of markers in a block."""
        return int(self.blocks[block].stop - self.blocks[block].start)

    def read_flat(self, block: int) -> tuple[Integers, Floats]:
        """Return each reading's flat index into (markers, units, probes), and its channels."""
        keys, values = [], []
        for feature, unit, signal, _ in self.readings.read_block(block):
            row = self.marker_rows[feature].astype(np.int64) - self.blocks[block].start
            start = row * self.n_units * self.n_probes + self.probe_indices[feature]
            keys.append((start + unit * self.n_probes).ravel())
            values.append(signal.reshape(-1, self.readings.n_channels))
        return np.concatenate(keys), np.concatenate(values)

    def unravel_keys(self, keys: Integers) -> tuple[Integers, Integers, Integers]:
        """Split the indices of ``read_flat`` into marker row, unit and probe."""
        rest, probe = np.divmod(keys, self.n_probes)
        return *np.divmod(rest, self.n_units), probe

    def count_repeats(self, block: int) -> Integers:
        """Return counts of shape (3, units).

        They are the maximum number of readings of one feature, the number of features with a
        reading, and the number with more than one.
        """
        shape, axes = (self.count_markers(block), self.n_units, self.n_probes), (0, 2)
        counts = np.bincount(self.read_flat(block)[0], minlength=np.prod(shape)).reshape(shape)
        return np.stack([counts.max(axes), (counts > 0).sum(axes), (counts > 1).sum(axes)])

    def assemble_scans(self, scan_counts: Integers, block: int) -> Floats:
        """Return a block's signal, with its observations in the order of ``enumerate_scans``.

        ``scan_counts`` is by unit. A unit's k-th reading of a feature belongs to its k-th scan.
        """
        n_scans = int(scan_counts.sum())
        if n_scans == self.n_units:
            return self._assemble_units(block)
        keys, values = self.read_flat(block)
        row, unit, probe = self.unravel_keys(keys)
        scans = np.full((scan_counts.max(), self.n_units), -1)
        scans[enumerate_scans(scan_counts)] = np.arange(n_scans)
        keys = (row * n_scans + scans[count_prior_occurrences(keys), unit]) * self.n_probes + probe
        return self.scatter_readings(block, n_scans, keys, values)

    def scatter_readings(
        self, block: int, n_observations: int, keys: Integers, values: Floats
    ) -> Floats:
        """Return a block's signal, given flat indices into (markers, observations, probes)."""
        cells = self._allocate_cells(block, n_observations)
        cells.ravel()[keys] = values.view(cells.dtype).ravel()
        return _convert_to_signal(cells)

    def _assemble_units(self, block: int) -> Floats:
        cells = self._allocate_cells(block, self.n_units)
        for feature, unit, signal, _ in self.readings.read_block(block):
            row = self.marker_rows[feature] - self.blocks[block].start
            probe, values = self.probe_indices[feature], signal.view(cells.dtype)[..., 0]
            if len(unit) == 1 and (np.diff(unit) == 1).all():  # slices are copied much faster
                cells[row[:, 0], unit[0, 0] : unit[0, -1] + 1, probe[:, 0]] = values
            else:
                cells[row, unit, probe] = values
        return _convert_to_signal(cells)

    def _allocate_cells(self, block: int, n_observations: int) -> Array:
        """Return NaN readings as one element each, which are copied several times faster."""
        shape = self.count_markers(block), n_observations, self.n_probes
        return np.full(shape, _make_missing_cell(self.readings.n_channels))


def enumerate_scans(scan_counts: Integers) -> tuple[Integers, Integers]:
    """Return each scan's repeat index and unit: all first scans, then all second scans, and so on.

    >>> enumerate_scans(np.array([1, 2, 1]))
    (array([0, 0, 0, 1]), array([0, 1, 2, 1]))
    """
    repeat, unit = np.nonzero(np.arange(scan_counts.max())[:, None] < scan_counts)
    return repeat, unit


def _make_missing_cell(n_channels: int) -> np.generic:
    """Return one array element whose bytes are NaN in each channel."""
    missing = np.full(n_channels, np.nan, np.float32)
    cell: np.generic = missing.view(np.uint64 if n_channels == 2 else f"V{missing.nbytes}")[0]
    return cell


def _convert_to_signal(cells: Array) -> Floats:
    signal = cells[..., None].view(np.float32)
    # Vendors write zeros for a marker that they withdrew or a spot that they rejected.
    cells[cells == np.zeros((), cells.dtype)] = _make_missing_cell(signal.shape[-1])
    if max(np.fmax.reduce(signal, None), -np.fmin.reduce(signal, None)) > MAX_INTENSITY:
        signal[np.abs(signal) > MAX_INTENSITY] = np.nan
    return signal
