"""Map alleles A and B to bases, to strands, and to VCF's REF and ALT.

In a marker table, ``allele_a`` and ``allele_b`` are given on the marker's ``strand``. ``is_top``
and ``is_forward`` are True if that is also the TOP or the forward strand, False if it is the
opposite one, and null if unknown. Functions that return an expression read these columns.
"""

from collections import Counter
from functools import partial

import polars as pl

from allelo.core.formatting import format_count
from allelo.numerics.frames import find_distinct_rows, map_distinct_rows

PLUS_STRAND, TOP_STRAND, FORWARD_STRAND, INPUT_STRAND = "plus", "top", "forward", "as given"
VCF_INPUT_STRAND = "unnamed"
"""The spelling of ``INPUT_STRAND`` in a VCF, whose values cannot contain spaces."""
AB_CODING = "ab"
"""The ``strand`` argument that requests the letters A and B instead of bases."""
STRAND_DESCRIPTIONS = {
    PLUS_STRAND: "the plus strand of the genome",
    TOP_STRAND: "Illumina's TOP strand",
    FORWARD_STRAND: "the forward strand of the source sequence",
    INPUT_STRAND: "the strand of the input, which does not name it",
}
_STRAND_COLUMNS = "allele_a", "allele_b", "strand", "is_top", "is_forward", "ref", "unresolved"
_UNKNOWN_REF = "N"
"""VCF requires bases in REF, so an unknown allele A is N there and symbolic only in ALT."""


def reverse_complement_allele(allele: pl.Expr) -> pl.Expr:
    """Return the reverse complement. A value that is not a sequence of ACGT is unchanged."""
    complement = allele.str.replace_many(list("ACGT"), list("TGCA")).str.reverse()
    return pl.when(_is_base_sequence(allele)).then(complement).otherwise(allele)


def complement_allele_columns(condition: pl.Expr) -> list[pl.Expr]:
    """Return ``allele_a`` and ``allele_b``, reverse-complemented where ``condition`` is True."""
    return [
        pl.when(condition).then(reverse_complement_allele(pl.col(name))).otherwise(name).alias(name)
        for name in ("allele_a", "allele_b")
    ]


def has_bases(suffix: str = "") -> pl.Expr:
    """Test whether ``allele_a{suffix}`` and ``allele_b{suffix}`` are distinct sequences of ACGT."""
    a, b = pl.col(f"allele_a{suffix}"), pl.col(f"allele_b{suffix}")
    return (_is_base_sequence(a) & _is_base_sequence(b) & (a != b)).fill_null(False)


def is_snp(suffix: str = "") -> pl.Expr:
    """Test whether ``allele_a{suffix}`` and ``allele_b{suffix}`` are distinct single bases."""
    pair = pl.col(f"allele_a{suffix}") + pl.col(f"allele_b{suffix}")
    return has_bases(suffix) & (pair.str.len_bytes() == 2)


def is_unanchored_indel() -> pl.Expr:
    """Test for I and D, or - and bases: an indel without the base before it, which VCF needs."""
    pair = pl.col("allele_a") + "/" + pl.col("allele_b")
    return pair.str.contains("^(I/D|D/I|-/[ACGT]+|[ACGT]+/-)$").fill_null(False)


def is_strand_ambiguous(suffix: str = "") -> pl.Expr:
    """Test for A/T and C/G markers, whose pair of bases is the same on both strands."""
    pair = pl.col(f"allele_a{suffix}") + pl.col(f"allele_b{suffix}")
    return pair.is_in(["AT", "TA", "CG", "GC"])


def has_swapped_alleles() -> pl.Expr:
    """Test whether the ``_right`` side of two joined marker tables has A and B exchanged.

    The result is False where either side has no bases, unless both are indels, which are matched
    by their longer allele. It is null where the two sides have different alleles, and at A/T and
    C/G markers on two named strands whose relation is unknown.
    """
    a, b = pl.col("allele_a"), pl.col("allele_b")
    right_a, right_b = pl.col("allele_a_right"), pl.col("allele_b_right")
    complement_a, complement_b = map(reverse_complement_allele, (right_a, right_b))
    return (
        pl.when(~(has_bases() & has_bases("_right")))
        .then((_is_insertion_first(a, b) != _is_insertion_first(right_a, right_b)).fill_null(False))
        .when((a == right_a) & (b == right_b))
        .then(is_strand_ambiguous() & ~is_same_strand())
        .when((a == right_b) & (b == right_a))
        .then(~is_strand_ambiguous() | is_same_strand())
        .when((a == complement_a) & (b == complement_b))
        .then(False)
        .when((a == complement_b) & (b == complement_a))
        .then(True)
    )


def find_reversed_alleles(left: pl.DataFrame, right: pl.DataFrame) -> pl.Series:
    """Return the mask of the rows in which two marker tables give A and B in opposite orders.

    At an A/T or C/G marker the other strand looks the same. It counts only if both tables call its
    strand the same, and no other SNP shows that they mean different strands by that name.
    """
    columns = ["allele_a", "allele_b", "strand", "is_top", "is_forward"]
    pairs = left[columns].hstack(right[columns].rename(lambda name: f"{name}_right"))
    kinds, indices = find_distinct_rows(pairs)
    is_comparable = pl.col("strand") == pl.col("strand_right")
    a, is_ambiguous = pl.col("allele_a"), is_strand_ambiguous()
    is_complemented = is_snp() & ~is_ambiguous & has_swapped_alleles().is_not_null()
    is_complemented &= (a != pl.col("allele_a_right")) & (a != pl.col("allele_b_right"))
    is_comparable &= ~(is_comparable & is_complemented).any()
    is_reversed = has_swapped_alleles() & (~is_ambiguous | is_comparable)
    return kinds.select(is_reversed.fill_null(False)).to_series()[indices]


def convert_to_strand(markers: pl.DataFrame, strand: str | None = None) -> pl.DataFrame:
    """Return the stored marker table with its alleles on ``strand``, or null where unresolved.

    ``strand=None`` selects the plus strand if the markers were aligned to a reference genome,
    and otherwise leaves each marker on its input strand. An unresolved indel becomes I and D.
    """
    if strand is None and not has_reference_alleles(markers):
        return markers
    convert = partial(_convert_alleles, strand or PLUS_STRAND)
    return markers.with_columns(map_distinct_rows(convert, markers.select(_STRAND_COLUMNS)))


def _convert_alleles(strand: str, markers: pl.DataFrame) -> pl.DataFrame:
    conflicts_with_reference = pl.col("ref").is_not_null() & pl.col("unresolved").is_not_null()
    is_plus = (pl.col("strand") == PLUS_STRAND) & ~conflicts_with_reference
    is_on_strand = {
        PLUS_STRAND: pl.when(is_plus).then(True),
        TOP_STRAND: pl.col("is_top"),
        FORWARD_STRAND: pl.col("is_forward"),
        AB_CODING: pl.lit(None, pl.Boolean),
    }[strand]
    on_strand = complement_allele_columns(~is_on_strand)
    return markers.select(
        *(
            pl.when(is_on_strand.is_not_null()).then(bases).when(strand != AB_CODING).then(letter)
            for bases, letter in zip(on_strand, name_indel_alleles(), strict=True)
        ),
        strand=pl.lit(strand),
        ref=pl.when(strand == PLUS_STRAND).then("ref"),
    )


def has_reference_alleles(markers: pl.DataFrame) -> bool:
    """Return whether any marker has a ``ref`` allele from a reference genome."""
    return markers["ref"].null_count() < len(markers)


def name_indel_alleles(suffix: str = "") -> tuple[pl.Expr, pl.Expr]:
    """Return I or D for allele A and for allele B; null unless the marker is an indel."""
    is_first = _is_insertion_first(pl.col(f"allele_a{suffix}"), pl.col(f"allele_b{suffix}"))
    insertion, deletion = pl.lit("I"), pl.lit("D")
    return (
        pl.when(is_first).then(insertion).when(~is_first).then(deletion),
        pl.when(is_first).then(deletion).when(~is_first).then(insertion),
    )


def format_allele_strings(markers: pl.DataFrame) -> pl.DataFrame:
    """Return columns ``a`` and ``b``: the bases if both are known, else I and D, or A and B."""
    letter_a, letter_b = name_indel_alleles()
    return markers.select(
        a=pl.when(has_bases()).then("allele_a").otherwise(letter_a.fill_null("A")),
        b=pl.when(has_bases()).then("allele_b").otherwise(letter_b.fill_null("B")),
    )


def build_vcf_alleles(markers: pl.DataFrame) -> pl.DataFrame:
    """Return VCF's ``ref``, ``alt`` and ``second_alt``, and the allele indices of A and B.

    REF is allele A unless the marker has a reference allele. A second ALT exists only where the
    reference is neither A nor B, so (``index_a``, ``index_b``) is (0, 1), (1, 0) or (1, 2).
    """
    return map_distinct_rows(_build_vcf_alleles, markers["allele_a", "allele_b", "ref"])


def _build_vcf_alleles(markers: pl.DataFrame) -> pl.DataFrame:
    a, b, ref = pl.col("a"), pl.col("b"), pl.col("ref")
    index_b = pl.when(ref.is_null() | (ref == a)).then(1).when(ref == b).then(0).otherwise(2)
    is_symbolic = markers.select(~has_bases()).to_series()
    symbols = pl.when(is_symbolic).then("<" + pl.all() + ">").otherwise(pl.all()).name.keep()
    alleles = format_allele_strings(markers).select(symbols).with_columns(markers["ref"])
    return alleles.select(
        ref.fill_null(pl.when(is_symbolic).then(pl.lit(_UNKNOWN_REF)).otherwise(a)),
        alt=pl.when(index_b == 1).then(b).otherwise(a),
        second_alt=pl.when(index_b == 2).then(b),
        index_a=(index_b != 1).cast(pl.Int8),
        index_b=index_b.cast(pl.Int8),
    )


def describe_strands(markers: pl.DataFrame, strand: str | None = None) -> str:
    """Return a sentence that counts the markers on each strand, after conversion to ``strand``."""
    if strand == AB_CODING:
        return "Markers' alleles: written as A and B, on no strand."
    # Markers have few distinct alleles and strands, so each combination is examined once.
    kinds = markers.group_by(name for name in _STRAND_COLUMNS if name in markers).len()
    is_indel = ~has_bases() & name_indel_alleles()[0].is_not_null()
    kinds = kinds.with_columns(n_without_bases=pl.col("len") * ~(has_bases() | is_indel))
    converted = convert_to_strand(kinds, strand) if "ref" in markers else kinds
    counts: Counter[str] = Counter()
    n_indels, n_without_bases = 0, int(kinds["n_without_bases"].sum())
    for name, count, is_resolved, is_letter_pair in converted.select(
        "strand", "len", has_bases=has_bases(), is_indel=is_indel
    ).rows():
        counts[name] += count * is_resolved
        n_indels += count * is_letter_pair
    clauses = [f"{counts[s]:,} on {text}" for s, text in STRAND_DESCRIPTIONS.items() if counts[s]]
    if n_unresolved := len(markers) - counts.total() - n_indels - n_without_bases:
        subject = format_count(n_unresolved, "marker")
        target = STRAND_DESCRIPTIONS[strand or PLUS_STRAND]
        clauses.append(f"{subject} not resolved to {target}, written as A and B")
    if n_indels:
        clauses.append(f"{format_count(n_indels, 'indel')} written as I and D")
    if n_without_bases:
        clauses.append(f"{n_without_bases:,} without known bases, written as A and B")
    return f"Markers' alleles: {'; '.join(clauses)}."


def is_same_strand() -> pl.Expr:
    """Test whether joined marker tables share a strand. An unnamed strand matches any other."""
    left, right = (pl.col(name).fill_null(INPUT_STRAND) for name in ("strand", "strand_right"))
    return pl.coalesce(
        pl.when((left == right) & (left != INPUT_STRAND)).then(True),
        pl.col("is_top") == pl.col("is_top_right"),
        pl.col("is_forward") == pl.col("is_forward_right"),
        pl.when((left == INPUT_STRAND) | (right == INPUT_STRAND)).then(True),
    )


def _is_insertion_first(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    """Test whether ``a`` is longer than ``b``, as bases or as I and D; null if not an indel."""
    length_a, length_b = (
        pl.when(_is_base_sequence(allele))
        .then(allele.str.len_bytes())
        .when(allele.is_in(["I", "D", "-"]))
        .then(allele == "I")
        for allele in (a, b)
    )
    return pl.when(length_a != length_b).then(length_a > length_b)


def _is_base_sequence(allele: pl.Expr) -> pl.Expr:
    return allele.str.contains("^[ACGT]+$")
