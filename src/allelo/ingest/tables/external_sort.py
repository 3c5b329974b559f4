"""Buffer readings on disk in input order, and sort them by block of markers.

A *reading* is the intensities of one feature in one unit. A *feature* is one probe of one marker.
A *unit* is a sample name with its plate and well. A *run* is a file of readings that fits in
memory, and a *segment* is a range of a run that lies within one block.
"""

import secrets
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from allelo.execution.executor import Executor
from allelo.formats.intensities import IntensityBlock, IntensityStream, map_intensity_blocks
from allelo.formats.marker_table import ALLELE_COLUMNS, MARKER_SCHEMA
from allelo.genetics.genotypes import NO_CALL
from allelo.ingest.tables.key_index import KeyIndex, compress_keys
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.reductions import count_prior_occurrences

_MAX_MERGED_BYTES = 24 << 20
_MIN_BATCH_KEYS = 10_000
"""Indexing has a fixed cost, so the keys of small files are indexed together."""
_SEEK_COST, _OPEN_COST = 1 << 12, 1 << 16  # in bytes that could be sorted in the same time
_SEGMENT_DTYPE = np.dtype([(name, "i4") for name in ("block", "run", "start", "length")])
_ALLELE_PAIR = ["allele_a", "allele_b"]
_UNIT_KEYS = dict.fromkeys(["sample", "plate", "well"], pl.String()) | {"copy": pl.Int32()}


class ReadingBatch(NamedTuple):
    """``signal`` has shape (rows, columns, channels); the others broadcast to (rows, columns)."""

    feature: Integers
    unit: Integers
    signal: Floats
    instrument_call: Integers


@dataclass(frozen=True)
class _Run:
    """``column_units`` are the units of a wide table's columns, and None for a long table."""

    path: Path
    dtype: np.dtype[np.void]
    n_records: int
    column_units: Integers | None = None

    def map_records(self, mode: Literal["r", "r+"] = "r") -> Array:
        """Return the records, mapped from the file."""
        return np.memmap(self.path, self.dtype, mode).view(np.ndarray)

    def read_units(self, is_kept: Booleans) -> tuple[Integers, Integers, Floats, Integers]:
        """Return the features, units (by row or by column), signal and calls of the kept units."""
        records = np.fromfile(self.path, self.dtype)
        if self.column_units is None:
            records = records[is_kept[records["unit"]]]
            units, signal = records["unit"], records["signal"]
        else:
            columns = is_kept[self.column_units]
            units, signal = self.column_units[columns], records["signal"][:, columns]
        return records["feature"], units, signal, records["instrument_call"]


class _LongBlock(NamedTuple):
    """A run whose features and units are still indices into the rows of ``compress_keys``.

    The counts are the numbers of readings that each of those rows stands for.
    """

    run: _Run
    features: pl.DataFrame
    units: pl.DataFrame
    feature_counts: Integers
    unit_counts: Integers


class _WideTable(NamedTuple):
    """The runs of a table, which do not yet have the indices of its rows and columns."""

    runs: list[_Run]
    features: pl.DataFrame
    units: pl.DataFrame


@dataclass(frozen=True)
class SortedReadings:
    """The runs of an external sort, and their segments in order of block."""

    runs: Sequence[_Run]
    segments: Array
    n_units: int
    n_channels: int

    def read_block(self, block: int) -> Iterator[ReadingBatch]:
        """Yield a block's readings from each run, in input order."""
        blocks = self.segments["block"]
        selected = self.segments[bisect_left(blocks, block) : bisect_right(blocks, block)]
        for segments in np.split(selected, np.flatnonzero(np.diff(selected["run"])) + 1):
            run = self.runs[segments["run"][0]]
            records, n_read = np.empty(segments["length"].sum(), run.dtype), 0
            with run.path.open("rb") as file:
                for _, _, start, length in segments.tolist():
                    file.seek(start * records.itemsize)
                    buffer = records[n_read : n_read + length].view(np.uint8)
                    if file.readinto(buffer) < len(buffer):
                        raise OSError(f"The temporary file {run.path} is truncated")
                    n_read += length
            units = records["unit"][:, None] if run.column_units is None else run.column_units[None]
            features, calls = records["feature"][:, None], records["instrument_call"][:, None]
            yield ReadingBatch(features, units, records["signal"], calls)


class ExternalSorter:
    """Writes each block of a table as a run in an empty directory, and then sorts the runs.

    ``extra_keys`` are the columns that distinguish features besides ``marker`` and ``probe``.

    Attributes
    ----------
    features, units
        The indices of both. Their ``copy`` column numbers the repeats of a name in a wide table.
    readings_per_feature
        The number of readings of each feature so far.
    sample_counts
        For each long table, each sample's number of rows.
    other_alleles
        The ``ALLELE_COLUMNS`` and ``feature`` of rows whose alleles differ from its first row's.
    may_repeat
        False if no unit can have two readings of one feature.

    These are up to date only after ``index_pending``.
    """

    def __init__(
        self, directory: Path, extra_keys: Mapping[str, pl.DataType] | None = None
    ) -> None:
        keys = {"probe": pl.String(), "copy": pl.Int32(), **(extra_keys or {})}
        self.directory = directory
        self.features = KeyIndex({**MARKER_SCHEMA, **keys}, ["marker", *keys])
        self.units = KeyIndex(_UNIT_KEYS, _UNIT_KEYS)
        self.readings_per_feature: Integers = np.zeros(0, np.int64)
        self.sample_counts: list[Counter[str]] = []
        schema = {name: MARKER_SCHEMA[name] for name in ALLELE_COLUMNS}
        self.other_alleles = pl.DataFrame(schema=schema | {"feature": pl.Int32()})
        self.may_repeat = False
        self._runs: list[_Run] = []
        self._pending: list[_LongBlock | _WideTable | None] = []  # None ends a long table
        self._n_pending_keys = 0
        self._unit_counts: Integers = np.zeros(0, np.int64)  # of the current long table

    def append_table(self, stream: IntensityStream) -> None:
        """Append a long or a wide table."""
        if stream.samples is None:
            self.append_long_table(stream.blocks)
        else:
            self._append_wide_table(stream.blocks, stream.samples)

    def append_long_table(self, blocks: Iterable[IntensityBlock]) -> None:
        """Append a table with a row for each reading."""
        write = partial(
            _write_long_block, self.directory, self.features.rows.columns, self.features.keys
        )
        for block in map_intensity_blocks(write, blocks):
            self._add_pending(block)
        self._pending.append(None)

    def _append_wide_table(self, blocks: Iterable[IntensityBlock], samples: Sequence[str]) -> None:
        """Append a table with a column for each sample. A repeated name is a new marker or scan."""
        units = pl.DataFrame({"sample": samples})
        if len(set(samples)) < len(samples):
            scan = pl.col("sample").cum_count().over("sample").cast(pl.Int32) - 1
            units = units.with_columns(copy=scan.replace(0, None))
        write = partial(_write_wide_block, self.directory)
        runs, rows = zip(*map_intensity_blocks(write, blocks), strict=True)
        self._add_pending(_WideTable(list(runs), pl.concat(rows), units))

    def index_pending(self) -> None:
        """Index the features and units that were appended, and write their indices to the runs."""
        pending, self._pending, self._n_pending_keys = self._pending, [], 0
        parts = [part for part in pending if part is not None]
        n_earlier_units = len(self.units.rows)
        features = self.features.index_tables([part.features for part in parts])
        units = self.units.index_tables([part.units for part in parts])
        indices = zip(features, units, strict=True)
        for part in pending:
            if part is None:
                self._count_sample_rows()
                continue
            part_features, part_units = next(indices)
            if isinstance(part, _LongBlock):
                self._add_long_block(part, part_features, part_units)
                if "well" not in part.units.columns:  # the plate merger compares those of wells
                    self._collect_other_alleles(part.features, part_features)
            else:
                self.may_repeat |= bool(part_units.min() < n_earlier_units)
                self._add_wide_table(part, part_features, part_units)
            n_earlier_units = max(n_earlier_units, part_units.max() + 1)

    def _add_pending(self, part: _LongBlock | _WideTable) -> None:
        self._pending.append(part)
        self._n_pending_keys += len(part.features) + len(part.units)
        if self._n_pending_keys >= _MIN_BATCH_KEYS:
            self.index_pending()

    def _add_long_block(self, block: _LongBlock, features: Integers, units: Integers) -> None:
        self.may_repeat = True
        records = block.run.map_records("r+")
        for name, indices in ("feature", features), ("unit", units):
            records[name] = indices.take(records[name])
        self._runs.append(block.run)
        self._add_readings(features, block.feature_counts)
        self._unit_counts = _add_counts(self._unit_counts, units, block.unit_counts)

    def _add_wide_table(self, table: _WideTable, features: Integers, units: Integers) -> None:
        if (copy := count_prior_occurrences(features)).any():
            rows = table.features.with_columns(copy=pl.Series(copy).replace(0, None))
            features = self.features.index_rows(rows)
        self._add_readings(features, len(units))
        self._collect_other_alleles(table.features, features)
        for run in table.runs:
            run.map_records("r+")["feature"] = features[: run.n_records]
            features = features[run.n_records :]
            self._runs.append(replace(run, column_units=units))

    def _collect_other_alleles(self, rows: pl.DataFrame, features: Integers) -> None:
        if "strand" not in rows.columns:
            return
        first = self.features.rows[features, _ALLELE_PAIR]
        differs = pl.any_horizontal(pl.col(name).ne_missing(first[name]) for name in _ALLELE_PAIR)
        others = rows.select(*ALLELE_COLUMNS, feature=features).filter(differs)
        if len(others := others.drop_nulls(_ALLELE_PAIR)):
            self.other_alleles = pl.concat([self.other_alleles, others]).unique(maintain_order=True)

    def _add_readings(self, features: Integers, counts: Integers | int) -> None:
        self.readings_per_feature = _add_counts(self.readings_per_feature, features, counts)

    def _count_sample_rows(self) -> None:
        present = np.flatnonzero(self._unit_counts)
        names, counts = self.units.rows["sample"][present], Counter[str]()
        for name, count in zip(names, self._unit_counts[present].tolist(), strict=True):
            counts[name] += count
        self.sample_counts.append(counts)
        self._unit_counts[present] = 0

    def retain_units(self, is_kept: Booleans) -> None:
        """Delete the readings of the other units, and the features that are left without any."""
        if is_kept.all():
            return
        runs, self._runs = self._runs, []
        counts = np.zeros_like(self.readings_per_feature)
        for run in runs:
            features, _, signal, _ = run.read_units(is_kept)
            counts = _add_counts(counts, features, signal.shape[1])
        feature_indices, unit_indices = np.cumsum(counts > 0) - 1, np.cumsum(is_kept) - 1
        for run in runs:
            features, units, signal, calls = run.read_units(is_kept)
            units, features = unit_indices[units], feature_indices[features]
            if signal.size and run.column_units is None:
                self._runs.append(_write_run(self.directory, signal, features, units, calls))
            elif signal.size:
                retained = _write_run(self.directory, signal, features)
                self._runs.append(replace(retained, column_units=units))
            run.path.unlink()
        self.units.rows = self.units.rows.filter(is_kept)
        self.features.rows = self.features.rows.filter(counts > 0)
        self.readings_per_feature = counts[counts > 0]

    def sort_runs(self, feature_blocks: Integers, executor: Executor) -> SortedReadings:
        """Make the readings accessible by block, given each feature's block index."""
        groups, task = list(_group_runs(self._runs)), partial(_sort_group, feature_blocks)
        self._runs, parts = [], []
        results = executor.map_stage("Sorting readings", task, groups)
        for group, (merged, segments) in zip(groups, results, strict=True):
            for run in group if merged else ():
                run.path.unlink()
            segments["run"] += len(self._runs)
            self._runs += [merged] if merged else group
            parts.append(segments)
        segments = np.concatenate(parts)
        segments = segments[np.argsort(segments["block"], kind="stable")]
        n_channels = self._runs[0].dtype["signal"].shape[-1]
        return SortedReadings(self._runs, segments, len(self.units.rows), n_channels)


def _write_wide_block(directory: Path, block: IntensityBlock) -> tuple[_Run, pl.DataFrame]:
    return _write_run(directory, block.signal), block.rows


def _write_long_block(
    directory: Path,
    feature_columns: Sequence[str],
    feature_keys: Sequence[str],
    block: IntensityBlock,
) -> _LongBlock:
    rows, signal = block
    calls: Integers | int = NO_CALL
    if "instrument_call" in rows.columns:
        calls = rows["instrument_call"].fill_null(NO_CALL).to_numpy()
    columns = rows.get_columns()
    unit_rows = pl.DataFrame([column for column in columns if column.name in _UNIT_KEYS])
    feature_rows = pl.DataFrame([column for column in columns if column.name in feature_columns])
    feature_rows, features = compress_keys(feature_rows, [*feature_keys, *_ALLELE_PAIR])
    unit_rows, units = compress_keys(unit_rows, unit_rows.columns)
    run = _write_run(directory, signal, features, units, calls)
    return _LongBlock(run, feature_rows, unit_rows, np.bincount(features), np.bincount(units))


def _write_run(
    directory: Path,
    signal: Floats,
    features: Integers | int = 0,
    units: Integers | int = 0,
    instrument_calls: Integers | int = NO_CALL,
) -> _Run:
    integers = [(name, "i4") for name in ("feature", "unit", "instrument_call")]
    records = np.empty(len(signal), [*integers, ("signal", "f4", signal.shape[1:])])
    records["feature"], records["unit"] = features, units
    records["instrument_call"] = instrument_calls
    for channel in range(signal.shape[2]):  # a short last axis would be copied slowly
        records["signal"][..., channel] = signal[..., channel]
    return _Run(_write_records(directory, records), records.dtype, len(records))


def _write_records(directory: Path, records: Array) -> Path:
    """Write a file under a new name, so that a task that runs twice overwrites nothing."""
    path = directory / secrets.token_hex(8)
    path.write_bytes(records.data)
    return path


def _group_runs(runs: Iterable[_Run]) -> Iterator[list[_Run]]:
    """Yield consecutive runs that have the same columns, and fit in memory together."""
    group: list[_Run] = []
    n_bytes = 0
    for run in runs:
        size = run.n_records * run.dtype.itemsize
        if group and (
            run.column_units is not group[0].column_units or n_bytes + size > _MAX_MERGED_BYTES
        ):
            yield group
            group, n_bytes = [], 0
        group.append(run)
        n_bytes += size
    yield group


def _sort_group(feature_blocks: Integers, runs: Sequence[_Run]) -> tuple[_Run | None, Array]:
    """Return None and the segments of ``runs``, or a sorted copy and its own if that saves time."""
    blocks = [feature_blocks[run.map_records()["feature"]] for run in runs]
    segments = [_find_segments(run_blocks, index) for index, run_blocks in enumerate(blocks)]
    cost = sum(
        _SEEK_COST * len(part) + _OPEN_COST * len(np.unique(part["block"])) for part in segments
    )
    joined, dtype = np.concatenate(blocks), runs[0].dtype
    is_sorted = len(runs) == 1 and (np.diff(joined) >= 0).all()
    if is_sorted or cost < len(joined) * dtype.itemsize:
        return None, np.concatenate(segments)
    order = np.argsort(joined, kind="stable")
    # NumPy copies opaque records whole, and structured ones field by field.
    records = np.concatenate([np.fromfile(run.path, f"V{dtype.itemsize}") for run in runs])
    path = _write_records(runs[0].path.parent, records.take(order))
    return replace(runs[0], path=path, n_records=len(order)), _find_segments(joined[order], 0)


def _find_segments(blocks: Integers, run_index: int) -> Array:
    """Return the segments of a run, given each record's block."""
    starts = np.flatnonzero(np.diff(blocks, prepend=-1))
    segments = np.empty(len(starts), _SEGMENT_DTYPE)
    segments["block"], segments["run"], segments["start"] = blocks[starts], run_index, starts
    segments["length"] = np.diff(starts, append=len(blocks))
    return segments


def _add_counts(counts: Integers, indices: Integers, weights: Integers | int) -> Integers:
    """Return ``counts``, extended as needed, with ``weights`` added at ``indices``."""
    if (n_new := indices.max(initial=-1) + 1 - len(counts)) > 0:
        counts = np.pad(counts, (0, n_new))
    np.add.at(counts, indices, weights)
    return counts
