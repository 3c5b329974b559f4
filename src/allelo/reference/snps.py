"""Find the strand of SNPs from their flanks, their marker file or the genome's base."""

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from allelo.genetics.alleles import PLUS_STRAND, complement_allele_columns, is_strand_ambiguous
from allelo.genetics.flanks import SNP_FLANK_LENGTH, find_bracket
from allelo.numerics.array_types import Array, Booleans, Integers
from allelo.numerics.frames import map_distinct_rows
from allelo.reference import reasons

SNP_RADIUS = SNP_FLANK_LENGTH
"""The genome's bases that are compared on each side of a SNP: a multiple of 8, to fill words."""
_MIN_FLANK_BASES = 10
_MIN_IDENTITY = 0.85
"""Of one flank, since the other may contain an indel. Chance reaches this 3 times in 100,000."""
_MIN_MARGIN = 3  # in matching bases, between the two strands

# A base's code has one of four bits and a fifth bit for being known; any other letter is 0.
_BASE_BITS, _KNOWN_BITS = np.frombuffer(b"\x0f" * 8 + b"\x10" * 8, np.uint64)
_CODES, _COMPLEMENT_CODES = (
    bytes(16 | 1 << bases.index(byte) if byte in bases else 0 for byte in range(256))
    for bases in (b"ACGT", b"TGCA")
)


def resolve_snps(markers: pl.DataFrame, windows: Array) -> pl.DataFrame:
    """Return ``markers`` with the alleles, the strand columns, ``unresolved`` and ``agrees`` set.

    The strand is determined by the flanks, else by the marker file, else by the genome's base
    ``ref``, which is uninformative at A/T and C/G markers. ``windows`` has a row of bytes for each
    marker: the genome within ``SNP_RADIUS`` of it. ``agrees`` is whether the marker matches the
    genome at its position, and is null if it would match any position.
    """
    is_match, is_opposite = _compare_flanks(markers["flanks"], windows)
    evidence = markers.select(
        *("allele_a", "allele_b", "strand", "is_top", "is_forward", "ref"),
        is_match=is_match,
        is_opposite=is_opposite,
    )
    return markers.with_columns(map_distinct_rows(_choose_strands, evidence))


def _choose_strands(markers: pl.DataFrame) -> pl.DataFrame:
    is_plus, is_ambiguous = pl.col("strand") == PLUS_STRAND, is_strand_ambiguous()
    has_ref = (pl.col("ref") == pl.col("allele_a")) | (pl.col("ref") == pl.col("allele_b"))
    fallback = pl.when(is_plus).then(False).when(~is_ambiguous).then(~has_ref)
    is_compatible = pl.col("is_match").fill_null(True)
    markers = markers.with_columns(
        agrees=pl.coalesce("is_match", pl.when(is_plus | is_ambiguous).then(has_ref)),
        is_opposite=pl.when(is_compatible).then(pl.coalesce("is_opposite", fallback)),
    )
    is_complemented = pl.col("is_opposite").fill_null(False)
    is_resolved = pl.col("is_opposite").is_not_null()
    reason = pl.when(~pl.col("is_match")).then(pl.lit(reasons.MISMATCH))
    return markers.select(
        "agrees",
        *complement_allele_columns(is_complemented),
        pl.col("is_top", "is_forward") ^ is_complemented,
        strand=pl.when(is_resolved).then(pl.lit(PLUS_STRAND)).otherwise("strand"),
        unresolved=pl.when(~is_resolved).then(reason.otherwise(pl.lit(reasons.AMBIGUOUS_STRAND))),
    )


def _compare_flanks(flanks: pl.Series, windows: Array) -> tuple[pl.Series, pl.Series]:
    """Return whether the flanks match the genome, and whether on the minus strand, or null."""
    query, text = _encode_flanks(flanks), windows.tobytes()
    plus = _split_windows(text.translate(_CODES))
    minus = _split_windows(text.translate(_COMPLEMENT_CODES)[::-1])[:, ::-1]
    n_plus, is_testable, is_plus_match = _score_flanks(query, plus)
    n_minus, _, is_minus_match = _score_flanks(query, minus)
    is_match = is_plus_match | is_minus_match
    has_strand = is_match & (abs(n_plus - n_minus) >= _MIN_MARGIN)
    is_minus = _make_nullable_series(n_minus > n_plus, has_strand)
    return _make_nullable_series(is_match, is_testable | is_match), is_minus


def _encode_flanks(flanks: pl.Series) -> Integers:
    """Return the codes of the left and right flanks, as words of shape (2, markers, words)."""
    text, padding = pl.col("flanks"), "N" * SNP_RADIUS
    table = flanks.fill_null("[]").to_frame("flanks")
    lengths, opening, closing = (
        table.select(
            length=text.str.len_bytes().cast(pl.Int64) + SNP_RADIUS,
            opening=find_bracket(text, "["),
            closing=find_bracket(text, "]"),
        )
        .to_numpy()
        .T
    )
    joined = f"{padding}{table['flanks'].str.join(padding).item()}{padding}".encode()
    codes = sliding_window_view(np.frombuffer(joined.translate(_CODES), np.uint8), SNP_RADIUS)
    starts = np.cumsum(lengths) - lengths
    sides = codes[starts + np.stack([opening, closing + 1 + SNP_RADIUS])]
    return np.asarray(sides.view(np.uint64))


def _split_windows(codes: bytes) -> Integers:
    """Return the two sides of consecutive windows in the form of ``_encode_flanks``."""
    windows = np.frombuffer(codes, np.uint8).reshape(-1, 2 * SNP_RADIUS + 1)
    return np.stack([windows[:, :SNP_RADIUS], windows[:, -SNP_RADIUS:]]).view(np.uint64)


def _score_flanks(query: Integers, genome: Integers) -> tuple[Integers, Booleans, Booleans]:
    """Return the matching base count, whether a flank is long enough, and whether one matches."""
    shared = query & genome
    n_equal, n_known = (
        np.einsum("smw->sm", np.bitwise_count(shared & bits)) for bits in (_BASE_BITS, _KNOWN_BITS)
    )
    is_testable = n_known >= _MIN_FLANK_BASES
    is_match = np.asarray((is_testable & (n_equal >= _MIN_IDENTITY * n_known)).any(axis=0))
    return n_equal.sum(axis=0, dtype=np.int16), np.asarray(is_testable.any(axis=0)), is_match


def _make_nullable_series(values: Booleans, is_known: Booleans) -> pl.Series:
    return pl.Series(values).set(pl.Series(~is_known), None)
