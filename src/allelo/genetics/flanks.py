"""Parse flanking sequences in vendor notation: ``ACGT[A/G]TTGA`` or ``ACGT[-/AG]TTGA``."""

import polars as pl

SNP_FLANK_LENGTH = 24
"""The number of bases kept on each side of a SNP."""
INDEL_FLANK_LENGTH = 64
"""The same for an indel, whose flanks must extend past any repeat that contains it."""

_FLANK_PATTERN = r"^[A-Z]*\[([A-Z]+|-)/([A-Z]+|-)\][A-Z]*$"
_COMPLEMENTS = str.maketrans("ACGT[]", "TGCA][")
_WEAK_BASES, _STRONG_BASES = {"A", "T"}, {"C", "G"}


def trim_flanks(flanks: pl.Series) -> pl.DataFrame:
    """Return upper-case ``flanks`` of the stored length, and the ``flank_alleles`` in brackets.

    Both are null unless one pair of alleles is bracketed. Slicing is several times faster than a
    regular expression with groups.
    """
    text, start, stop, pair = map(pl.col, ("flanks", "start", "stop", "flank_alleles"))
    is_snp = (stop - start == len("[A/G")) & ~pair.str.contains("-", literal=True)
    length = pl.when(is_snp).then(SNP_FLANK_LENGTH).otherwise(INDEL_FLANK_LENGTH)
    offset = (start - length).clip(0)
    trimmed = (
        flanks.to_frame("flanks")
        .with_columns(start=find_bracket(text, "["), stop=find_bracket(text, "]"))
        .with_columns(flank_alleles=text.str.slice(start + 1, (stop - start - 1).clip(0)))
        .select(text.str.slice(offset, (stop + 1 + length - offset).clip(0)), pair)
    )
    is_valid = trimmed["flanks"].str.contains(_FLANK_PATTERN)
    if is_valid.all():
        return trimmed
    trimmed = trimmed.select(pl.all().str.to_uppercase())
    return trimmed.select(pl.when(text.str.contains(_FLANK_PATTERN)).then(pl.all()))


def find_bracket(flanks: pl.Expr, bracket: str) -> pl.Expr:
    """Return the index of the first ``bracket``, as a signed integer."""
    return flanks.str.find(bracket, literal=True).cast(pl.Int64)


def reverse_complement_flanks(flanks: pl.Series) -> pl.Series:
    """Apply ``reverse_complement_sequence`` to each of ``flanks``, none of which is null."""
    if flanks.is_empty():
        return flanks
    text = reverse_complement_sequence(flanks.str.join("\n").item())
    complements: pl.Series = pl.Series([text]).str.split("\n").item()
    return complements.reverse()


def reverse_complement_sequence(bases: str) -> str:
    """Return the reverse complement of upper-case ``bases``, which may contain brackets."""
    return bases.translate(_COMPLEMENTS)[::-1]


def is_top_strand(flanks: str) -> bool | None:
    """Return whether an A/T or C/G marker's flanks are on Illumina's TOP strand, or None.

    Bases are compared in pairs, outwards from the marker. The first pair with exactly one A or T
    decides: on the TOP strand it is the left base. The result is None if there is no such pair.

    Examples
    --------
    >>> is_top_strand("GAC[A/T]GCA"), is_top_strand("TGC[A/T]GTC")
    (True, False)
    """
    left, right = flanks.partition("[")[0], flanks.partition("]")[2]
    for left_base, right_base in zip(reversed(left), right, strict=False):
        if left_base in _WEAK_BASES and right_base in _STRONG_BASES:
            return True
        if left_base in _STRONG_BASES and right_base in _WEAK_BASES:
            return False
    return None
