"""Read allele summaries from Affymetrix Power Tools and the Axiom Analysis Suite."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np
import polars as pl

from allelo.core.errors import InputError
from allelo.core.formatting import format_count, format_name_list, truncate_list
from allelo.formats.delimited.block_parser import ColumnSelection, RowBlock
from allelo.formats.delimited.row_normaliser import TRUNCATION_REMEDY
from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.delimited.tokenizer import split_line
from allelo.formats.intensities import (
    IntensityBlock,
    IntensityStream,
    NoIntensitiesError,
    ParallelBlocks,
)
from allelo.formats.io.source import Source
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.reductions import count_prior_occurrences

_ALLELE_SUFFIX = r"-([A-Fa-f])$"
_ALLELE_INDICES = {letter: "abcdef".index(letter.lower()) for letter in "ABCDEFabcdef"}
_PREFIX_LENGTH, _PREFIX_CELLS = 10_000, 100  # the part of a row used for format detection
_CONTROL_PREFIXES = ("DQC", "AFFX")
_MAX_COPY_NUMBER_RANGE, _MIN_SAMPLES_FOR_RANGE = 1.5, 8
_MAX_LOG_INTENSITY = 20.0
"""Scanners have 16 bits, and linear summaries reach thousands."""


def is_probeset_table(table: DelimitedTable) -> bool:
    """Return whether the header is ``probeset_id`` followed by other columns."""
    return len(table.named_columns) > 1 and table.keys[table.named_columns[0]] == "probesetid"


def is_allele_summary(table: DelimitedTable) -> bool:
    """Return whether the first rows hold intensities; calls and statistics have the same header."""
    if not (is_probeset_table(table) or table.header[0] == ""):
        return False
    start = _get_name_column(table)
    prefixes = (split_line(text[:_PREFIX_LENGTH], table.separator) for text in table.first_rows)
    rows = list(filter(any, (cells[start:_PREFIX_CELLS] for cells in prefixes)))
    if not is_probeset_table(table):  # R writes the probesets as row names, without a heading
        return any(a[0].endswith("-A") and b[0] == f"{a[0][:-1]}B" for a, b in pairwise(rows))
    if not rows or any(re.search(_ALLELE_SUFFIX, cells[0]) for cells in rows):
        return True
    # Copy-number probes may come first. They have no allele suffix, but all values are large.
    return all(re.match(r"[3-9]|[1-9]\d|[12][.,]\d{3}[.,]", cell) for cell in rows[0][1:] if cell)


def reject_probeset_results(table: DelimitedTable) -> NoReturn:
    """Raise NoIntensitiesError for a table of calls, confidences or statistics."""
    cause = "its row names do not end in -A and -B, so it has no allele intensities"
    remedy = "Give the summary file, such as AxiomGT1.summary.txt, which --summaries writes"
    raise NoIntensitiesError(table.source, cause, remedy, line=table.header_line)


def read_allele_summary(table: DelimitedTable) -> IntensityStream:
    """Read a summary file as a wide table on a linear scale, pairing its -A and -B rows.

    Probesets with one allele are omitted, and those with more than two get NaN.
    """
    name_column = _get_name_column(table)
    samples = [index for index in table.named_columns if index > name_column]
    separator = r" \t" if table.separator == " " else re.escape(table.separator)
    cell = rf"[^{separator}\r\n]"
    earlier_cells = rf" *+(?:{cell}*+[{separator}] *+){{{name_column}}}"
    key = re.compile(rf'{earlier_cells}({cell}+?)(?:-[A-Fa-f])?[" ]*[{separator}]'.encode())
    blocks = _SummaryBlocks(
        table, ColumnSelection({"probeset": name_column}, samples, ["probeset"], group_key=key)
    )
    names = [table.header[index] for index in samples]
    return IntensityStream(blocks, samples=names, messages=blocks.messages)


def _get_name_column(table: DelimitedTable) -> int:
    return table.named_columns[0] if is_probeset_table(table) else 0


class _PairedBlock[Output](NamedTuple):
    """A block's output, if it has pairs; its irregular probesets; and its last row, if unpaired."""

    outputs: list[Output]
    unpaired: pl.Series
    multiallelic: pl.Series
    last_values: Floats | None


@dataclass(frozen=True)
class _SummaryBlocks(ParallelBlocks):
    """The paired rows. ``messages`` is filled once they have all been read."""

    table: DelimitedTable
    columns: ColumnSelection
    messages: list[str] = field(default_factory=list)

    def map_blocks[Output](self, function: Callable[[IntensityBlock], Output]) -> Iterator[Output]:
        table, is_logarithmic = self.table, self._is_logarithmic()
        pair = partial(_pair_allele_rows, table.source, is_logarithmic, function)
        unpaired, multiallelic, has_pairs, last_values = [], [], False, None
        for block in table.map_blocks(pair, self.columns):
            yield from block.outputs
            unpaired.append(block.unpaired)
            multiallelic.append(block.multiallelic)
            has_pairs, last_values = has_pairs or bool(block.outputs), block.last_values
        if not has_pairs:
            reject_probeset_results(table)
        names = pl.concat(unpaired)
        if last_values is not None and _is_truncated(names, last_values):
            (last,) = deque(table.iter_blocks(self.columns.text), maxlen=1)
            cause = f"the file ends after {names[-1]!r}, without allele B"
            raise table.make_error(cause, TRUNCATION_REMEDY, last.text["line"][-1])
        if is_logarithmic:
            self.messages.append("its values were taken as log2 intensities")
        if len(names):
            self.messages.append(f"left out {format_name_list(names, 'one-allele probeset')}")
        if len(names := pl.concat(multiallelic)):
            count, examples = format_count(len(names), "probeset"), truncate_list(names)
            self.messages.append(f"did not call {count} with more than two alleles ({examples})")

    def _is_logarithmic(self) -> bool:
        """Return whether the first block that has any intensity has the range of logarithms."""
        for _, values in self.table.iter_blocks(self.columns.text, self.columns.numbers):
            if len(values := values[np.isfinite(values) & (values != 0)]):
                return bool(values.max() <= _MAX_LOG_INTENSITY and np.median(values) > 2)
        return False


def _pair_allele_rows[Output](
    source: Source,
    is_logarithmic: bool,
    function: Callable[[IntensityBlock], Output],
    block: RowBlock,
) -> _PairedBlock[Output]:
    """Apply ``function`` to the pairs of a block that ends at the boundary of a probeset."""
    probesets, values = block.text["probeset"], block.numbers
    marker = pl.col("probeset").str.replace(_ALLELE_SUFFIX, "")
    allele = pl.col("probeset").str.extract(_ALLELE_SUFFIX)
    rows = block.text.select(
        marker=marker,
        group=marker.rle_id(),
        allele=allele.replace_strict(_ALLELE_INDICES, default=-1),
    )
    groups, alleles = rows["group"].to_numpy(), rows["allele"].to_numpy()
    pairs = _match_allele_rows(groups, alleles)
    if len(single := np.setdiff1d(np.flatnonzero(alleles == 1), pairs, assume_unique=True)):
        row = block.text.row(single[0], named=True)
        cause = f"{row['probeset']!r} has no adjacent row for allele A"
        raise InputError(source, cause, "Keep each probeset's rows together", line=row["line"])
    if is_logarithmic:
        values = np.exp2(values)
    is_regular = np.array_equal(pairs.ravel(), np.arange(len(values)))  # which needs no copy
    signal = values.reshape(len(pairs), 2, -1) if is_regular else values[pairs]
    is_multiallelic = np.isin(groups[pairs[:, 0]], groups[alleles > 1])
    signal[is_multiallelic] = np.nan
    markers, is_unpaired = rows["marker"][pairs[:, 0]], ~np.isin(groups, groups[pairs[:, 0]])
    paired = IntensityBlock(markers.to_frame(), signal.transpose(0, 2, 1))
    return _PairedBlock(
        [function(paired)] if len(pairs) else [],
        probesets.filter(is_unpaired),
        markers.filter(is_multiallelic),
        values[-1].copy() if is_unpaired[-1] else None,
    )


def _match_allele_rows(groups: Integers, alleles: Integers) -> Integers:
    """Return the rows, of shape (pairs, 2), of each group's k-th allele A and its k-th allele B."""
    a, b = np.flatnonzero(alleles == 0), np.flatnonzero(alleles == 1)
    keys_a, keys_b = (
        groups[rows] * np.int64(len(groups)) + count_prior_occurrences(groups[rows])
        for rows in (a, b)
    )
    _, in_a, in_b = np.intersect1d(keys_a, keys_b, assume_unique=True, return_indices=True)
    return np.column_stack([a[in_a], b[in_b]])


def _is_truncated(unpaired: pl.Series, values: Floats) -> bool:
    """Return whether the last row, with these ``values``, is a SNP's allele A.

    It is taken for a copy-number probeset if an earlier probeset of its series has only allele A
    too, or if its intensity is the same in all samples.
    """
    name = unpaired[-1]
    series = unpaired.filter(unpaired.str.ends_with("-A")).str.extract(r"^(\D*)")
    if not name.endswith("-A") or name.startswith(_CONTROL_PREFIXES) or series.is_duplicated()[-1]:
        return False
    if len(values := values[np.isfinite(values)]) < _MIN_SAMPLES_FOR_RANGE:
        return True
    low, high = np.quantile(values, [0.05, 0.95])
    return bool(high >= _MAX_COPY_NUMBER_RANGE * low)
