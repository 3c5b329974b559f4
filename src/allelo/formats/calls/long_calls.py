"""Read tables with a row for each call: a Final Report, or any with sample, marker and call."""

import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import IO

import numpy as np
import polars as pl

from allelo.core.names import deduplicate_names, unescape_formulas
from allelo.formats.calls.letters import CallDecoder, name_strand
from allelo.formats.calls.sample_rows import SampleRows
from allelo.formats.column_names import CALL_KEYS, MARKER_KEYS, SAMPLE_KEYS
from allelo.formats.delimited.regular_blocks import count_character, iter_parsed_blocks
from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.genotypes import GenotypeBlock, GenotypeStream
from allelo.formats.string_index import StringIndex
from allelo.genetics import alleles
from allelo.numerics.array_types import Integers

_STRAND_KEYS = {
    "top": alleles.TOP_STRAND,
    "forward": alleles.FORWARD_STRAND,
    "plus": alleles.PLUS_STRAND,
    "design": alleles.INPUT_STRAND,
    "": alleles.INPUT_STRAND,
}
"""What follows Allele1 and Allele2 in the headings of each strand, in order of preference."""
_NAME_KEYS = {"marker": ("snpname", *MARKER_KEYS), "sample": SAMPLE_KEYS}


def is_long_call_table(table: DelimitedTable) -> bool:
    """Return whether the header has a marker, a sample, and a call or its two alleles."""
    has_names = len(table.find_columns(_NAME_KEYS)) == 2
    return has_names and bool(_find_call_columns(table)[0])


def read_long_calls(table: DelimitedTable, *others: DelimitedTable) -> GenotypeStream:
    """Read the rows, in any order, of tables that have one header.

    A name with at least twice as many rows as there are markers is several samples, one for each
    scan. Other repeated rows are replicate wells, which give no call if they disagree.
    """
    for other in others:
        if other.keys != table.keys:
            raise other.make_error(f"its columns are not those of {table.source}", "Give it alone")
    calls, bases, strand = _find_call_columns(table)
    columns = table.find_columns(_NAME_KEYS) | calls | bases
    decoder = CallDecoder(table.source, strand)
    markers, samples, assay_bases = StringIndex(), StringIndex(), _AssayBases()
    row_counts, n_blocks = np.zeros(0, np.int64), 0
    with tempfile.TemporaryFile(prefix="allelo-") as spill:
        for text in chain.from_iterable(_iter_rows(part, columns) for part in (table, *others)):
            text = text.drop_nulls(["marker", "sample"])
            marker = markers.index_strings(text["marker"]) - 1
            sample = samples.index_strings(text["sample"]) - 1
            cells = text.select(pl.concat_str(list(calls), separator="/")).to_series()
            for array in sample, marker, decoder.encode_cells(cells):
                np.save(spill, array)
            if bases:
                assay_bases.record_rows(marker, text)
            counts = np.bincount(sample, minlength=len(row_counts))
            counts[: len(row_counts)] += row_counts
            row_counts, n_blocks = counts, n_blocks + 1
        if not len(row_counts):
            raise table.make_error("no row names a sample and a marker", "Export it again")
        marker_names = markers.strings[1:]
        rows, owners = _scatter_calls(spill, n_blocks, row_counts, len(marker_names))
    names = pl.select(unescape_formulas(pl.lit(samples.strings[1:].gather(owners)))).to_series()
    blocks = rows.iter_blocks(marker_names, decoder)
    return GenotypeStream(
        deduplicate_names(names.to_list()),
        assay_bases.add_bases(blocks, strand) if bases else blocks,
    )


def _iter_rows(table: DelimitedTable, columns: dict[str, int]) -> Iterator[pl.DataFrame]:
    """Yield blocks of the named ``columns``, stripped and null if empty."""
    separator, n_columns = table.separator, len(table.header)
    header = separator.join(map(str, range(n_columns))).encode() + b"\n"
    heading = table.header[columns["marker"]]

    def parse_regular(content: bytes) -> pl.DataFrame | None:
        if count_character(content, separator) != count_character(content, "\n") * (n_columns - 1):
            return None
        cells = pl.read_csv(
            header + content,
            columns=sorted(columns.values()),
            separator=separator,
            quote_char=None,
            infer_schema=False,
            truncate_ragged_lines=True,
        ).select(**{name: str(index) for name, index in columns.items()})
        if b" " in content or (separator != "\t" and b"\t" in content):
            cells = cells.select(pl.all().str.strip_chars().replace("", None))
        names = cells["marker"]
        return None if names.has_nulls() or (names == heading).any() else cells

    def iter_general(remainder: DelimitedTable) -> Iterator[pl.DataFrame]:
        return (block.text for block in remainder.iter_blocks(columns))

    return iter_parsed_blocks(table, parse_regular, iter_general)


def _find_call_columns(table: DelimitedTable) -> tuple[dict[str, int], dict[str, int], str]:
    """Return the columns of the calls, those of bases beside A and B, and the bases' strand."""

    def find_pair(name: str, key: str) -> dict[str, int]:
        columns = table.find_columns({f"{name}_{n}": [f"allele{n}{key}"] for n in (1, 2)})
        return columns if len(columns) == 2 else {}

    key = next((key for key in _STRAND_KEYS if find_pair("base", key)), "")
    if letters := find_pair("call", "ab"):
        return letters, find_pair("base", key), _STRAND_KEYS[key]
    return find_pair("call", key) or table.find_columns({"call": CALL_KEYS}), {}, _STRAND_KEYS[key]


def _scatter_calls(
    spill: IO[bytes], n_blocks: int, row_counts: Integers, n_markers: int
) -> tuple[SampleRows, Integers]:
    """Return the spilled calls with a row for each scan, and the index of the name of each row."""
    n_extra = (row_counts // n_markers - 1).clip(0)
    repeated = np.flatnonzero(n_extra)
    first_extra_row = len(row_counts) + np.cumsum(n_extra) - n_extra
    n_seen = np.zeros((len(repeated), n_markers), np.int16)
    rows = SampleRows(n_markers)
    rows.allocate_rows(len(row_counts) + int(n_extra.sum()))
    spill.seek(0)
    for _ in range(n_blocks):
        sample, marker, tokens = (np.load(spill) for _ in range(3))
        if len(repeated) and len(indices := np.flatnonzero(n_extra[sample])):
            name = sample[indices]
            cell = np.searchsorted(repeated, name) * n_markers + marker[indices]
            in_block = pl.DataFrame({"cell": cell}).select(pl.int_range(pl.len()).over("cell"))
            scan = np.minimum(n_seen.flat[cell] + in_block.to_series().to_numpy(), n_extra[name])
            np.add.at(n_seen.reshape(-1), cell, 1)
            sample[indices] = np.where(scan > 0, first_extra_row[name] + scan - 1, name)
        rows.write_cells(sample, marker, tokens)
    return rows, np.append(np.arange(len(row_counts)), np.repeat(repeated, n_extra[repeated]))


class _AssayBases:
    """The base that a report gives beside each marker's A, and the one beside its B."""

    def __init__(self) -> None:
        self._index = StringIndex()
        self._bases: Integers = np.zeros((0, 2), np.uint32)

    def record_rows(self, marker: Integers, text: pl.DataFrame) -> None:
        """Note the bases in rows of the report, whose markers have the indices ``marker``."""
        if (n_new := int(marker.max(initial=0)) + 1 - len(self._bases)) > 0:
            self._bases = np.pad(self._bases, [(0, n_new), (0, 0)])
        # The first allele of a call is A if it has one, and the second is B if it has one.
        for side, letter in enumerate("AB"):
            is_new = (text[f"call_{side + 1}"] == letter).fill_null(False).to_numpy()
            is_new = is_new & (self._bases[marker, side] == 0)
            bases = text[f"base_{side + 1}"].filter(is_new).replace("-", None)
            self._bases[marker[is_new], side] = self._index.index_strings(bases)

    def add_bases(self, blocks: Iterator[GenotypeBlock], strand: str) -> Iterator[GenotypeBlock]:
        """Yield ``blocks``, which hold all the markers in order, with their bases."""
        names, start = self._index.strings.replace("", None), 0
        for block in blocks:
            a, b = map(names.gather, self._bases[start : start + len(block.markers)].T)
            markers = block.markers.with_columns(allele_a=a, allele_b=b, is_ordered=True)
            yield block._replace(markers=name_strand(markers, strand))
            start += len(markers)
