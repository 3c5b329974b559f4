"""Locate insertions, deletions and multi-base substitutions in the genome, and left-align them."""

from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.genetics.alleles import INPUT_STRAND, PLUS_STRAND
from allelo.genetics.flanks import reverse_complement_sequence
from allelo.numerics.array_types import Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.reference import reasons

_MAX_POSITION_ERROR = 64
"""The bases by which an indel may differ from its stated position. Vendors' conventions differ."""
_MAX_MISMATCH_FRACTION = 0.1
_MIN_MARGIN = 2  # in mismatches, between the best alignment and the second best
_MIN_FLANK_BASES = 20
_SEED_BASES = 8  # no more than the shortest query has


class _Site(NamedTuple):
    """Alleles on the plus strand, of which ``ref`` starts at index ``start`` of the window."""

    start: int
    ref: str
    allele_a: str
    allele_b: str


def compute_indel_radius() -> pl.Expr:
    """Return the number of genome bases needed on each side of an indel's stated position."""
    length = pl.max_horizontal(pl.col("flanks", "allele_a", "allele_b").str.len_bytes())
    return length.cast(pl.Int32) + _MAX_POSITION_ERROR


def resolve_indels(markers: pl.DataFrame) -> pl.DataFrame:
    """Update the same columns as ``resolve_snps``, and also ``position`` and ``ref``.

    ``window`` must hold the genome within ``radius`` of each marker's position.
    """
    columns = "window", "allele_a", "allele_b", "flanks", "strand", "stated_ref"
    results = [_locate_indel(*row) for row in markers.select(columns).iter_rows()]
    rows = [
        (*_left_align(result, window), None) if isinstance(result, _Site) else (*[None] * 4, result)
        for result, window in zip(results, markers["window"], strict=True)
    ]
    schema = {"start": pl.Int32} | dict.fromkeys([*_Site._fields[1:], "unresolved"], pl.String)
    sites = pl.DataFrame(rows, schema, orient="row")
    markers = markers.with_columns(
        *(sites[name].fill_null(markers[name]) for name in _Site._fields[1:]),
        sites["unresolved"],
        position=pl.col("position") + (sites["start"] - pl.col("radius")).fill_null(0),
    )
    is_resolved = pl.col("unresolved").is_null()
    return markers.with_columns(
        # The padding base that VCF puts before an indel is defined on the plus strand only.
        pl.when(~is_resolved).then(pl.col("is_top", "is_forward")).name.keep(),
        strand=pl.when(is_resolved).then(pl.lit(PLUS_STRAND)).otherwise("strand"),
        agrees=pl.when(pl.col("unresolved").ne_missing(reasons.AMBIGUOUS_INDEL)).then(is_resolved),
    )


def _locate_indel(
    window: str, a: str, b: str, flanks: str | None, strand: str, stated_ref: str | None
) -> _Site | str:
    """Return the site of alleles ``a`` and ``b`` in ``window``, or the reason it is unresolved."""
    if flanks:
        return _locate_by_flanks(window, a, b, flanks)
    if strand not in (PLUS_STRAND, INPUT_STRAND) or set(a + b) - set("ACGT"):
        return reasons.AMBIGUOUS_INDEL
    start = len(window) // 2
    matches = [allele for allele in (a, b) if window.startswith(allele, start)]
    if stated_ref is not None and stated_ref in matches:
        return _Site(start, stated_ref, a, b)
    if len(matches) == 1:
        return _Site(start, matches[0], a, b)
    # Both alleles can match: AT/A before a T may be a deletion or an insertion.
    return reasons.AMBIGUOUS_INDEL if matches else reasons.MISMATCH


def _locate_by_flanks(window: str, a: str, b: str, flanks: str) -> _Site | str:
    """Return the result of ``_locate_indel`` for ``flanks`` of the form ``LEFT[A/B]RIGHT``."""
    left, _, rest = flanks.partition("[")
    pair, _, right = rest.partition("]")
    if len(left + right) < _MIN_FLANK_BASES:
        return reasons.AMBIGUOUS_INDEL
    short, long = sorted(pair.replace("-", "").split("/"), key=len)
    a, b = ({"I": long, "D": short, "-": ""}.get(allele, allele) for allele in (a, b))
    (best, site), (second, _), *_ = sorted(_align_alleles(window, left, a, b, right))
    if best > _MAX_MISMATCH_FRACTION * len(left + right):
        return reasons.MISMATCH
    if second - best < _MIN_MARGIN:
        return reasons.AMBIGUOUS_INDEL
    return site if window.startswith(site.ref, site.start) else reasons.MISMATCH


def _align_alleles(window: str, left: str, a: str, b: str, right: str) -> list[tuple[int, _Site]]:
    """Return the mismatch count and site of the best alignment of each allele on each strand."""
    opposite = reverse_complement_sequence(f"{left} {b} {a} {right}").split(" ")
    candidates = [
        (before + ref + after, len(before), ref, first, second)
        for before, first, second, after in ((left, a, b, right), opposite)
        for ref in (first, second)
    ]
    sequences = [sequence for sequence, *_ in candidates]
    is_exact = any(sequence in window for sequence in sequences)
    # Counts are capped where they can neither be accepted nor make an accepted one ambiguous.
    limit = (0 if is_exact else int(_MAX_MISMATCH_FRACTION * len(left + right))) + _MIN_MARGIN
    text = np.frombuffer("".join([window, *sequences]).encode("ascii", "replace"), np.uint8)
    alignments = np.empty((len(sequences), 2), np.int64)
    _find_best_offsets(text, len(window), tuple(map(len, sequences)), limit, alignments)
    return [
        (n_mismatches, _Site(offset + start, *alleles))
        for (n_mismatches, offset), (_, start, *alleles) in zip(
            alignments.tolist(), candidates, strict=True
        )
    ]


@compile_kernel
def _find_best_offsets(
    text: Integers, n_bases: int, lengths: tuple[int, ...], limit: int, alignments: Integers
) -> None:
    """Align without gaps, to the first ``n_bases`` of ``text``, each query that follows them.

    A query's row of ``alignments`` receives its mismatch count, at most ``limit``, and its offset.
    """
    start = n_bases
    for query, length in enumerate(lengths):
        best, best_offset = limit, 0
        for offset in range(n_bases - length + 1):
            n_mismatches = _count_mismatches(text, offset, start, _SEED_BASES)
            if n_mismatches < best:  # most offsets fail on their first bases
                n_mismatches = _count_mismatches(text, offset, start, length)
            if n_mismatches < best:
                best, best_offset = n_mismatches, offset
        alignments[query, 0], alignments[query, 1] = best, best_offset
        start += length


@compile_subroutine
def _count_mismatches(text: Integers, first: int, second: int, length: int) -> int:
    count = 0
    for i in range(length):
        count += text[np.uint64(first + i)] != text[np.uint64(second + i)]
    return count


def _left_align(site: _Site, window: str) -> _Site:
    """Return the leftmost and shortest representation without an empty allele, as VCF requires."""
    start, ref, a, b = site
    is_ref_a = ref == a
    while not (a and b) or a[-1] == b[-1]:
        if a and b:
            a, b = a[:-1], b[:-1]
        elif start > 0 and (before := window[start - 1]) != "N":
            start, a, b = start - 1, before + a, before + b
        else:  # at the start of a sequence, the padding base is the one after the indel
            after = window[start + len(a if is_ref_a else b)]
            return _Site(start, (a if is_ref_a else b) + after, a + after, b + after)
    while min(len(a), len(b)) > 1 and a[0] == b[0]:
        start, a, b = start + 1, a[1:], b[1:]
    return _Site(start, a if is_ref_a else b, a, b)
