"""Decide, for each marker of two call sets, whether they count the same allele."""

import numpy as np
import polars as pl

from allelo.genetics import alleles
from allelo.numerics.frames import find_distinct_rows

_MIN_STRAND_AGREEMENT = 0.95
"""The fraction of SNPs that a relation between two sets' strands must explain."""
_SIDES = "", "_right"
_STRAND_FLAGS = "is_top", "is_forward"
_ALLELE_COLUMNS = "allele_a", "allele_b", "strand", *_STRAND_FLAGS, "is_ordered"


def match_alleles(markers: pl.DataFrame) -> pl.DataFrame:
    """Add ``is_flipped`` and ``is_unoriented`` to a join of two marker tables.

    ``is_flipped`` is whether the ``_right`` side has A and B exchanged, and null if its alleles
    are others. ``is_unoriented`` marks those where one side has only A and B, and the other has
    bases but not ``is_ordered``. A side may lack the allele that none of its samples has.
    """
    letters = pl.col(f"allele_{name}{side}" for name in "ab" for side in _SIDES)
    # Markers have few distinct alleles and strands, so each combination is examined once.
    columns = [name + side for name in _ALLELE_COLUMNS for side in _SIDES]
    kinds, indices = find_distinct_rows(markers[columns])
    kinds = kinds.with_columns(
        pl.Series("count", np.bincount(indices, minlength=len(kinds))),
        pl.when(letters.str.contains("^([ACGT]+|[-ID])$")).then(letters).name.keep(),
    )
    is_same_strand = _infer_shared_strand(kinds)
    n_left, n_right = (pl.sum_horizontal(map(pl.Expr.is_not_null, _get_pair(s))) for s in _SIDES)
    is_ambiguous = alleles.is_strand_ambiguous() | alleles.is_strand_ambiguous("_right")
    a, b = _get_pair("")
    right_a, right_b = _get_pair("_right")
    is_crossed = _is_crossed(a, b, right_a, right_b)
    is_flipped = (
        pl.when((n_left == 0) | (n_right == 0))
        .then(False)
        .when(is_ambiguous, n_left + n_right == 3)
        .then(is_crossed == is_same_strand)
        .when(alleles.is_strand_ambiguous(), alleles.is_strand_ambiguous("_right"))
        .then(is_crossed == is_same_strand)
        .when(n_left + n_right == 4)
        .then(alleles.has_swapped_alleles())
        .otherwise(_match_lone_allele(n_left + n_right == 2))
    )
    has_order = pl.col("is_ordered") & pl.col("is_ordered_right")
    is_unoriented = ((n_left == 0) | (n_right == 0)) & ~has_order
    return markers.hstack(kinds.select(is_flipped=is_flipped, is_unoriented=is_unoriented)[indices])


def _get_pair(side: str) -> tuple[pl.Expr, pl.Expr]:
    return pl.col(f"allele_a{side}"), pl.col(f"allele_b{side}")


def _is_crossed(a: pl.Expr, b: pl.Expr, right_a: pl.Expr, right_b: pl.Expr) -> pl.Expr:
    """Test whether an allele that both pairs have changes position; null if they share none."""
    is_crossed = pl.when((a == right_b) | (b == right_a)).then(True)
    return is_crossed.when((a == right_a) | (b == right_b)).then(False)


def _match_lone_allele(are_both_lone: pl.Expr) -> pl.Expr:
    """Return ``is_flipped`` where a side has one allele: as it is, complemented, or as I or D."""
    left, right = map(_get_pair, _SIDES)
    complements = map(alleles.reverse_complement_allele, right)
    indel_letters = [
        pl.coalesce(letter, allele.replace("-", "D"))
        for side in _SIDES
        for letter, allele in zip(alleles.name_indel_alleles(side), _get_pair(side), strict=True)
    ]
    return pl.coalesce(
        _is_crossed(*left, *right),
        _is_crossed(*left, *complements),
        _is_crossed(*indel_letters),
        pl.when(are_both_lone).then(left[0].is_null() == right[0].is_null()),  # the two alleles
    )


def _infer_shared_strand(kinds: pl.DataFrame) -> pl.Expr:
    """Return a test of whether the two sides of a marker are on one strand; null if unknown.

    A side that does not name its strand is on the other's own, TOP or forward strand: the first
    that explains the SNPs whose bases differ between strands. Each of ``kinds`` stands for
    ``count`` markers.
    """
    is_unnamed = pl.any_horizontal(
        pl.col(f"strand{side}").fill_null(alleles.INPUT_STRAND) == alleles.INPUT_STRAND
        for side in _SIDES
    )
    informative = kinds.filter(
        is_unnamed, *map(alleles.is_snp, _SIDES), ~alleles.is_strand_ambiguous()
    ).filter(alleles.has_swapped_alleles().is_not_null())
    a, (right_a, right_b) = pl.col("allele_a"), _get_pair("_right")
    flags = [pl.col(flag + side) for flag in _STRAND_FLAGS for side in _SIDES]
    relation, count = pl.lit(None, pl.Boolean), pl.col("count")
    for candidate in pl.lit(True), *flags:
        agrees = (candidate == ((a == right_a) | (a == right_b))).fill_null(False)
        if informative.select((count * agrees).sum() >= _MIN_STRAND_AGREEMENT * count.sum()).item():
            relation = candidate
            break
    by_flags = (pl.col(flag) == pl.col(f"{flag}_right") for flag in _STRAND_FLAGS)
    inferred = pl.coalesce(*by_flags, relation)
    return pl.when(is_unnamed).then(inferred).otherwise(alleles.is_same_strand())
