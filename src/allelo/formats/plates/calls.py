"""Decode an instrument's genotype calls, which are kept for comparison and name the alleles."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import polars as pl

from allelo.formats.delimited.table import normalise_column_name
from allelo.genetics.alleles import INPUT_STRAND
from allelo.genetics.genotypes import NO_CALL

_GENOTYPE_CODES = {
    **dict.fromkeys(["xx", "aa", "allelex", "allele1", "allele1allele1", "11"], 0),
    **dict.fromkeys(["xy", "yx", "ab", "both", "bothalleles", "allele1allele2", "12"], 1),
    **dict.fromkeys(["yy", "bb", "alleley", "allele2", "allele2allele2", "22"], 2),
    **dict.fromkeys(["heterozygote", "heterozygous"], 1),
}
_ZYGOSITY_PREFIX = re.compile(r"(?i)^(homo|hetero)zygous +")
_BASES = re.compile(r"[ACGT]+|-")
_BASE_PAIR = re.compile(r"(?i)[ACGT]{2}")

type AllelePair = tuple[str, str]
type _Assay = tuple[int, str | None]
"""A file's index and a marker's name."""
type _AlleleCall = tuple[AllelePair, float]
"""The two alleles that a call names, and the ``contrast`` of its group."""
type _DecodedCall = tuple[int, str | None, str | None, str | None, bool | None]
"""The genotype code, alleles A and B, their strand, and whether their order is assumed."""


class _CallGroup(NamedTuple):
    """An assay's wells on one plate that have the same call and declared alleles.

    ``contrast`` is the mean of y - x, and None if the wells have no signal.
    """

    assay: _Assay
    plate: Hashable
    declared: AllelePair | None
    text: str | None
    contrast: float | None


def decode_instrument_calls(wells: pl.DataFrame, *, is_b_first: bool) -> pl.DataFrame:
    """Replace the text column ``call`` with ``instrument_call``, and fill in the alleles.

    Parameters
    ----------
    wells
        The columns ``file``, ``marker``, ``plate``, ``call``, ``allele_a``, ``allele_b``, ``x`` and
        ``y``, and optionally ``table``; others are kept. Alleles that a file does not declare are
        inferred from its calls. Plates that give them in different orders each keep their own.
    is_b_first
        Whether a heterozygous call lists allele B before allele A.

    Returns
    -------
    ``wells`` with Int8 genotype codes (``NO_CALL`` if unrecognised), and with bases and their
    ``strand`` (null if unknown). ``is_order_assumed`` is whether only heterozygous calls, and so
    no signals, gave the order of the bases.
    """
    keys = ["file", "marker", "allele_a", "allele_b", "call", "plate"]
    keys += ["table"] if "table" in wells.columns else []
    contrast = (pl.col("y") - pl.col("x")).mean()
    summary = wells.group_by(keys, maintain_order=True).agg(contrast)
    groups = [
        _CallGroup(
            (file, marker), tuple(plate), (a.upper(), b.upper()) if a and b else None, text, mean
        )
        for file, marker, a, b, text, *plate, mean in summary.iter_rows()
    ]
    indices_by_assay: dict[_Assay, list[int]] = defaultdict(list)
    for index, group in enumerate(groups):
        indices_by_assay[group.assay].append(index)
    rows: list[_DecodedCall] = [(NO_CALL, None, None, None, None)] * len(groups)
    for indices in indices_by_assay.values():
        decoded = _decode_assay([groups[index] for index in indices], is_b_first=is_b_first)
        for index, row in zip(indices, decoded, strict=True):
            rows[index] = row
    text_columns = dict.fromkeys(["base_a", "base_b", "strand"], pl.String)
    schema = {"instrument_call": pl.Int8, **text_columns, "is_order_assumed": pl.Boolean}
    summary = summary[keys].hstack(pl.DataFrame(rows, schema, orient="row"))
    wells = wells.join(summary, on=keys, nulls_equal=True, maintain_order="left")
    wells = wells.drop("call", "allele_a", "allele_b")
    return wells.rename({"base_a": "allele_a", "base_b": "allele_b"})


def _decode_assay(groups: Sequence[_CallGroup], *, is_b_first: bool) -> Iterator[_DecodedCall]:
    """Decode each of the groups of one assay."""
    (_, marker), texts = groups[0].assay, {group.text for group in groups if group.text}
    has_base_pairs = any(_BASE_PAIR.fullmatch(text) for text in texts if text.upper() != "AA")
    genotypes = {
        text: alleles
        for text in texts
        if (has_base_pairs and _BASE_PAIR.fullmatch(text)) or _parse_genotype_code(text) is None
        if (alleles := _parse_alleles(marker, text))
    }
    calls_by_plate: dict[Hashable, list[_AlleleCall]] = defaultdict(list)
    for _, plate, _, text, contrast in groups:
        if text in genotypes and contrast is not None:
            calls_by_plate[plate].append((genotypes[text], contrast))
    default = next((group.declared for group in groups if group.declared), None)
    plate_pairs, is_assumed = {}, False
    if default is None:
        plate_pairs = {plate: _order_alleles(calls) for plate, calls in calls_by_plate.items()}
        default = _order_alleles(list(chain.from_iterable(calls_by_plate.values())))
    # The order of a call such as AG is alphabetical, and says nothing of the channels.
    heterozygotes = {pair for pair in genotypes.values() if pair[0] != pair[1]}
    if default is None and not has_base_pairs and len(heterozygotes) == 1:
        first, second = heterozygotes.pop()
        default, is_assumed = (second, first) if is_b_first else (first, second), True
    for _, plate, declared, text, _ in groups:
        pair, code = declared or plate_pairs.get(plate) or default, None
        if text in genotypes:
            alleles = genotypes[text]
            code = alleles.count(pair[1]) if pair and set(alleles) <= set(pair) else None
        elif text:
            code = _parse_genotype_code(text)
        code = NO_CALL if code is None else code
        if pair and all(map(_BASES.fullmatch, pair)):
            yield code, pair[0], pair[1], INPUT_STRAND, is_assumed
        else:
            yield code, None, None, None, None


@lru_cache(1024)
def _parse_genotype_code(text: str) -> int | None:
    """Return the code of a generic call such as "AA" or "Both". "A/A" and "A:A" name bases."""
    call = _ZYGOSITY_PREFIX.sub("", text)
    is_bases = re.fullmatch(r"[A-Z][:/][A-Z]", call)
    return None if is_bases else _GENOTYPE_CODES.get(normalise_column_name(call))


def _parse_alleles(marker: str | None, text: str) -> AllelePair | None:
    """Parse a call such as "Heterozygous G/A", "C:-", "AG" or the SDS homozygote "MARKER-C"."""
    if marker and text.startswith(f"{marker}-"):
        allele = text.removeprefix(f"{marker}-").upper()
        return allele, allele
    return _parse_allele_pair(text)


@lru_cache(1024)
def _parse_allele_pair(text: str) -> AllelePair | None:
    call = _ZYGOSITY_PREFIX.sub("", text).upper()
    if _BASE_PAIR.fullmatch(call):
        return call[0], call[1]
    match = re.fullmatch(r"([^:/]+)[:/]([^:/]+)", call)
    return (match[1], match[2]) if match and call != "N/A" else None


def _order_alleles(calls: Sequence[_AlleleCall]) -> AllelePair | None:
    """Return alleles A and B from the contrasts of two genotypes; None if there are no two."""
    contrasts: dict[frozenset[str], list[float]] = defaultdict(list)
    for alleles, contrast in calls:
        contrasts[frozenset(alleles)].append(contrast)
    genotypes = sorted(contrasts, key=lambda key: sum(contrasts[key]) / len(contrasts[key]))
    homozygotes = [genotype for genotype in genotypes if len(genotype) == 1]
    compared = homozygotes if len(homozygotes) == 2 else genotypes
    if len(compared) != 2 or len(compared[0] | compared[1]) != 2:
        return None
    low, high = compared
    (a,), (b,) = low - high or low, high - low or high
    return a, b
