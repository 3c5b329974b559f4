"""Read APEX spot tables, which have a row for each spot and a column for each of four channels."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
import polars as pl

from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.intensities import IntensityBlock, IntensityStream, NoIntensitiesError
from allelo.genetics.apex_design import APEX_CHANNELS, APEX_PROBES
from allelo.numerics.array_types import Array, Integers
from allelo.numerics.frames import map_distinct_rows
from allelo.numerics.reductions import count_prior_occurrences

MAX_SPOT_REPLICATES = 16

_NAME_COLUMNS = {
    "sample": ("sample", "sampleid", "samplename"),
    "marker": ("marker", "snp", "snpid"),
}
_DESIGN_COLUMNS = {"probe": ("probe", "probeid"), "expected": ("expected", "expectedalleleid")}
_PROBE_INDICES = {name.replace("_", ""): index for index, name in enumerate(APEX_PROBES)}


def is_spot_table(table: DelimitedTable) -> bool:
    """Return whether the header has sample, marker and two of: probe, expected, the channels."""
    has_channels = set(APEX_CHANNELS.lower()) <= set(table.keys)
    has_names = len(table.find_columns(_NAME_COLUMNS)) == len(_NAME_COLUMNS)
    return has_names and len(table.find_columns(_DESIGN_COLUMNS)) + has_channels >= 2


def read_spot_table(table: DelimitedTable) -> IntensityStream:
    """Return blocks whose signal has shape (spots, 1, 4), in the order of ``APEX_CHANNELS``.

    Their rows have ``sample``, ``marker``, ``probe`` (one of ``APEX_PROBES``), ``expected`` (the
    bases, such as "CT") and ``replicate``, which counts a sample's spots of a probe from 0.
    """
    columns = table.find_columns(_NAME_COLUMNS | _DESIGN_COLUMNS)
    missing = [name for name in _DESIGN_COLUMNS if name not in columns]
    if missing := missing + [base for base in APEX_CHANNELS if base.lower() not in table.keys]:
        cause = f"the spot table has no column named {' or '.join(missing)}"
        remedy = "Give the columns sample, marker, probe, expected, A, C, G and T"
        raise NoIntensitiesError(table.source, cause, remedy, line=table.header_line)
    channels = [table.keys.index(base) for base in APEX_CHANNELS.lower()]
    table.check_unique_columns(channels)
    return IntensityStream(_iter_spots(table, columns, channels))


def _iter_spots(
    table: DelimitedTable, columns: dict[str, int], channels: list[int]
) -> Iterator[IntensityBlock]:
    counter = _ReplicateCounter()
    for text, values in table.iter_blocks(columns, channels, required=list(columns)):
        probe_indices, expected = _parse_design(table, text)
        replicates = counter.assign_replicates(text, probe_indices)
        if (is_excess := replicates >= MAX_SPOT_REPLICATES).any():
            row = text.row(int(is_excess.argmax()), named=True)
            cause = (
                f"sample {row['sample']!r} has over {MAX_SPOT_REPLICATES} spots of "
                f"{row['probe']} at marker {row['marker']!r}"
            )
            raise table.make_error(cause, "Give each slide a distinct sample name", row["line"])
        probes = pl.Series(APEX_PROBES).gather(probe_indices)
        rows = text.select("sample", "marker", probe=probes, expected=expected)
        yield IntensityBlock(rows.with_columns(replicate=replicates), values[:, None])


def _parse_design(table: DelimitedTable, text: pl.DataFrame) -> tuple[Integers, pl.Series]:
    """Return each row's index into ``APEX_PROBES``, and its expected bases without separators."""
    design = map_distinct_rows(_parse_spellings, text[list(_DESIGN_COLUMNS)])
    if not design["is_valid"].all():
        row = text.hstack(design).filter(~pl.col("is_valid")).row(0, named=True)
        if row["index"] is None:
            cause = f"{row['probe']!r} is not an APEX probe"
            raise table.make_error(cause, f"Use one of {', '.join(APEX_PROBES)}", row["line"])
        cause = f"{row['probe']} cannot expect {row['expected']!r}"
        example = "C/T" if APEX_PROBES[row["index"]].startswith("APEX") else "T"
        raise table.make_error(cause, f"Give its bases in the form {example}", row["line"])
    return design["index"].to_numpy(), design["bases"]


def _parse_spellings(spellings: pl.DataFrame) -> pl.DataFrame:
    """Convert ``probe`` and ``expected`` to the columns ``index``, ``bases`` and ``is_valid``."""
    probe = pl.col("probe").str.to_uppercase().str.replace_all(r"[\W_]", "")
    index = probe.replace_strict(_PROBE_INDICES, default=None)
    bases = pl.col("expected").str.to_uppercase().str.replace_all(r"AND|OR|\W", "")
    is_pair = bases.is_in(["".join(pair) for pair in permutations(APEX_CHANNELS, 2)])
    is_single = bases.is_in(list(APEX_CHANNELS))
    is_valid = pl.when(probe.str.starts_with("APEX")).then(is_pair).otherwise(is_single)
    return spellings.select(index=index, bases=bases, is_valid=is_valid & index.is_not_null())


class _ReplicateCounter:
    """Counts the spots of each sample, marker and probe, across the blocks of a table."""

    def __init__(self) -> None:
        self._indices: dict[str, dict[str, int]] = {column: {} for column in _NAME_COLUMNS}
        self._counts: Array = np.zeros((0, 0, len(APEX_PROBES)), np.uint8)

    def assign_replicates(self, text: pl.DataFrame, probe_indices: Integers) -> Integers:
        """Return the number of earlier spots with each row's sample, marker and probe."""
        samples, markers = (self._index_names(text[column]) for column in self._indices)
        shape = *map(len, self._indices.values()), len(APEX_PROBES)
        padding = [(0, n_new) for n_new in np.subtract(shape, self._counts.shape)]
        self._counts = np.pad(self._counts, padding)
        keys = np.ravel_multi_index((samples, markers, probe_indices), shape)
        replicates: Integers = self._counts.ravel()[keys] + count_prior_occurrences(keys)
        np.maximum.at(self._counts.ravel(), keys, (replicates + 1).astype(np.uint8))
        return replicates

    def _index_names(self, names: pl.Series) -> Integers:
        """Number ``names``. Only one name of each run is looked up, since spots are grouped."""
        indices, (lengths, names) = self._indices[names.name], names.rle().struct.unnest()
        for name in names.unique():
            indices.setdefault(name, len(indices))
        return names.replace_strict(indices).to_numpy().repeat(lengths)
