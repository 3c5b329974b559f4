"""Convert calls that are spelled with letters, such as ``AG``, ``A:G`` or ``AB``, to codes."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.errors import InputError
from allelo.core.names import MISSING_VALUE_TOKENS, unescape_formulas
from allelo.formats.delimited.grid_rows import TOKEN_DTYPE
from allelo.formats.genotypes import GenotypeBlock
from allelo.formats.marker_table import conform_to_marker_schema
from allelo.formats.string_index import StringIndex
from allelo.genetics import alleles
from allelo.genetics.genotypes import MAX_PLOIDY, NO_CALL
from allelo.numerics.array_types import Integers

CONTRADICTED_TOKEN = 1
"""A no call, as is the token 0. It stands for replicates that disagree."""
_NO_CALL_WORDS = {
    *MISSING_VALUE_TOKENS,
    *("NC", "NOCALL", "NO CALL", "UNCALLABLE", "UNDETERMINED", "UNUSED", "MISSING", "INVALID"),
    *("BAD", "DUPE", "EMPTY", "FAIL", "FAILED", "NTC", "OVER", "SHORT", "UNKNOWN"),
    *("UND", "NOAMP", "INV", "PRA"),  # TaqMan Genotyper's; the last is a possible rare allele
}
_NO_CALL_PATTERN = re.compile(r"[-?0N./ ]*|[?0N.:]*")  # but LGC's -:- is two deletions
_ALLELE_PATTERN = re.compile(r"[ACGT]+|[-BID12]")
_SCORE_SUFFIX = re.compile(r"\|(\d[.,]\d+|0|1|NaN)$")  # a matrix report may append GenCall's
_CHANNEL_ALLELES = {"X": "A", "Y": "B"}
_NO_ALLELE = np.iinfo(np.int16).max


def split_call(cell: str, *, has_runs: bool = True) -> list[str] | None:
    """Return a cell's alleles, an empty list for a no call, and None if it is not a call.

    With ``has_runs``, each letter is an allele unless there are separators. A single allele stands
    for a homozygote.

    >>> split_call("AG"), split_call("-:TA"), split_call("T"), split_call("?"), split_call("AZ")
    (['A', 'G'], ['-', 'TA'], ['T', 'T'], [], None)
    """
    cell = _SCORE_SUFFIX.sub("", cell).upper().removeprefix("'")
    if cell in _NO_CALL_WORDS or _NO_CALL_PATTERN.fullmatch(cell):
        return []
    parts = re.split(r"[:/| ]", cell)
    if len(parts) == 1 and not cell.isalpha():
        return None
    parts = list(cell) if len(parts) == 1 and has_runs else parts
    parts = [_CHANNEL_ALLELES.get(part, part) for part in parts]
    is_valid = all(map(_ALLELE_PATTERN.fullmatch, parts)) and len(parts) <= MAX_PLOIDY
    return parts * (2 if len(parts) == 1 else 1) if is_valid and len(set(parts)) <= 2 else None


class _Tokens(NamedTuple):
    """By token: its alphabetically first and last allele, the last's count, and its ploidy."""

    allele_names: pl.Series
    first: Integers
    last: Integers
    n_last: Integers
    ploidy: Integers


class CallDecoder:
    """Numbers the distinct calls of ``file`` as tokens, and finds each marker's two alleles.

    ``strand`` is that of the bases, if the file names it.
    """

    def __init__(
        self, file: object, strand: str = alleles.INPUT_STRAND, *, has_runs: bool = True
    ) -> None:
        self._file, self._strand, self._has_runs = file, strand, has_runs
        self._index = StringIndex()
        self._tokens: list[int] = []  # by index of the cell
        self._calls: dict[tuple[str, ...], int] = {}  # the token of each call

    def encode_cells(self, cells: pl.Series) -> Integers:
        """Return the token of each cell; 0 is a no call. Raise ``InputError`` at other text."""
        indices = self._index.index_strings(cells)
        for cell in self._index.strings[len(self._tokens) :]:
            call = split_call(cell, has_runs=self._has_runs)
            next_token = CONTRADICTED_TOKEN + 1 + len(self._calls)
            if call is None or next_token > np.iinfo(TOKEN_DTYPE).max:
                remedy = "Write calls as AG, A/G, A:G or AB, and no calls as -- or ?"
                raise InputError(self._file, f"{cell!r} is not a genotype", remedy)
            token = self._calls.setdefault(tuple(sorted(call)), next_token) if call else 0
            self._tokens.append(token)
        return np.array(self._tokens, TOKEN_DTYPE).take(indices)

    def decode_block(self, names: pl.Series, tokens: Integers) -> GenotypeBlock:
        """Return the calls of ``tokens``, of shape (markers, samples).

        A marker with three or more alleles gets no calls.
        """
        table = self._tabulate_tokens()
        first, last = table.first.take(tokens), table.last.take(tokens)
        low, high = first.min(axis=1, keepdims=True), last.max(axis=1, keepdims=True)
        is_called = last >= 0
        has_third = is_called & ((first != low) & (first != high) | (last != low) & (last != high))
        codes = table.n_last.take(tokens) * ((last == high) & (high != low)) - ~is_called
        codes[has_third.any(axis=1)] = NO_CALL
        n_alleles = len(table.allele_names) - 1  # the last name is null
        a = table.allele_names.gather(low.ravel().clip(max=n_alleles))
        b = table.allele_names.gather(np.where(high > low, high, n_alleles).ravel())
        max_ploidy = int(table.ploidy.max())
        ploidy = table.ploidy.take(tokens).max(axis=0) if max_ploidy > 2 else max_ploidy
        markers = pl.DataFrame({"marker": names, "allele_a": a, "allele_b": b})
        return build_letter_block(markers, codes, ploidy, self._strand)

    def _tabulate_tokens(self) -> _Tokens:
        names = sorted({allele for call in self._calls for allele in call})
        ranks = {name: rank for rank, name in enumerate(names)}
        rows = [(_NO_ALLELE, -1, 0, 0)] * (CONTRADICTED_TOKEN + 1)
        rows += [
            (ranks[call[0]], ranks[call[-1]], call.count(call[-1]), len(call))
            for call in self._calls
        ]
        first, last, n_last, ploidy = np.array(rows, np.int16).T.copy()
        allele_names = pl.Series([*names, None], dtype=pl.String)
        return _Tokens(allele_names, first, last, n_last.astype(np.int8), ploidy.astype(np.int8))


def build_letter_block(
    markers: pl.DataFrame, codes: Integers, ploidy: Integers | int, strand: str
) -> GenotypeBlock:
    """Return a block whose ``codes`` count ``allele_b``, whichever allele of the assay that is.

    The letters A and B are the assay's alleles and no bases, and are put in that order. A lone A
    becomes ``allele_a``, and is left for ``resolve_lone_alleles``.
    """
    a, b = pl.col("allele_a"), pl.col("allele_b")
    is_ab = a.eq_missing("B") | b.eq_missing("B")
    is_lone_second_a = a.is_null() & b.eq_missing("A")
    if (rows := markers.select(a.eq_missing("B") | is_lone_second_a).to_series().to_numpy()).any():
        codes[rows] = np.where(codes[rows] < 0, NO_CALL, ploidy - codes[rows])
    markers = markers.with_columns(
        unescape_formulas(pl.col("marker")),
        allele_a=pl.when(is_lone_second_a).then(b).when(~is_ab).then(a),
        allele_b=pl.when(~is_ab, ~is_lone_second_a).then(b),
        is_ordered=is_ab | (a.is_null() & b.is_null()),
    )
    return GenotypeBlock(name_strand(markers, strand), codes, ploidy)


def resolve_lone_alleles(markers: pl.DataFrame) -> pl.DataFrame:
    """Take a lone A for the assay's allele A, unless other ``markers`` of the file have bases."""
    if not pl.concat(markers["allele_a", "allele_b"].get_columns()).is_in(["A", "I", "D"]).all():
        return markers
    is_lone_a = pl.col("allele_a").eq_missing("A") & ~pl.col("is_ordered")
    return markers.with_columns(
        allele_a=pl.when(~is_lone_a).then("allele_a"), is_ordered=pl.col("is_ordered") | is_lone_a
    )


def name_strand(markers: pl.DataFrame, strand: str) -> pl.DataFrame:
    """Return the columns of ``MARKER_SCHEMA`` and ``is_ordered``, for bases on ``strand``."""
    markers = markers.with_columns(
        strand=pl.lit(strand),
        is_top=pl.lit(strand == alleles.TOP_STRAND or None),
        is_forward=pl.lit(strand == alleles.FORWARD_STRAND or None),
    )
    return conform_to_marker_schema(markers, keep=["is_ordered"])
