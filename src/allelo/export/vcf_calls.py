"""Format the fields of a VCF that follow from the calls: GT, GQ, DS and GP."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from allelo.export.text_rows import build_token_table, look_up_tokens
from allelo.genetics.genotypes import MAX_PLOIDY, MAX_QUALITY, NO_CALL, POSTERIOR_SCALE
from allelo.numerics.array_types import Array, Booleans, Integers
from allelo.store.genotype_codec import swap_homozygotes

_DIPLOID_GENOTYPES = [
    *("./.", "0/0", "0/1", "1/1", ".", "0", ".", "1"),  # diploid, then haploid
    *("./.", "1/1", "1/2", "2/2", ".", "1", ".", "2"),  # the same where REF is neither allele
]
_QUALITIES = [".", *map(str, range(MAX_QUALITY + 1))]
_CALL_TOKENS = build_token_table(
    [f"\t{gt}:{'.' if '.' in gt else gq}" for gt in _DIPLOID_GENOTYPES for gq in _QUALITIES]
)
_QUALITY_TOKENS = build_token_table([f":{quality}" for quality in _QUALITIES])
_FIRST_ZERO, _NEXT_ZERO, _MISSING_FIELD = build_token_table([":0", ",0", ":."])
_DOSAGE_SCALE = 1000


@dataclass(frozen=True)
class _Calls:
    """The calls of some markers.

    Attributes
    ----------
    genotypes, ploidy, qualities : int8, shape (markers, samples)
    posteriors : uint16, shape (markers, samples, genotypes)
        None if GP is not written. Formatting may overwrite it.
    index_b : shape (markers,)
        The VCF index of allele B: 0 if it is REF, 1 if A is REF, and 2 if neither is.
    """

    genotypes: Integers
    ploidy: Integers
    qualities: Integers
    posteriors: Integers | None
    index_b: Integers


class DiploidCalls(_Calls):
    """Calls of ploidy 2 or less, whose GT and GQ fit in one token."""

    def format_fields(self, rows: slice) -> list[Array]:
        """Return the tokens of GT, GQ and any GP at ``rows``, for ``join_rows``."""
        index_b, is_haploid = self.index_b[rows], self.ploidy[rows] < 2
        # Indices into _DIPLOID_GENOTYPES, then into _CALL_TOKENS.
        gt = swap_homozygotes(self.genotypes[rows], index_b == 0)
        is_called = gt >= 0
        gt = gt + is_haploid * np.int8(4)
        gt += (index_b == 2)[:, None] * np.int8(8) + np.int8(1)
        calls = gt * np.int16(len(_QUALITIES)) + (self.qualities[rows] + 1)
        fields = [look_up_tokens(_CALL_TOKENS, calls)]
        if self.posteriors is not None:
            tokens = _format_diploid_posteriors(self.posteriors[rows], is_haploid, index_b)
            fields += _mask_no_calls(tokens, is_called)
        return fields


class PolyploidCalls(_Calls):
    """Calls of ploidy 2 to ``MAX_PLOIDY``."""

    def format_fields(self, rows: slice) -> list[Array]:
        """Return the tokens of GT, GQ, DS and GP at ``rows``, for ``join_rows``."""
        assert self.posteriors is not None
        genotypes, ploidy = self.genotypes[rows], self.ploidy[rows]
        posteriors = self.posteriors[rows]
        is_ref_b, has_two_alts = self.index_b[rows] == 0, (self.index_b[rows] == 2)[:, None]
        is_called, counts = genotypes >= 0, np.arange(posteriors.shape[2])
        # From here on, counts are those of the allele with the higher VCF index.
        genotypes = np.where(is_ref_b[:, None] & is_called, ploidy - genotypes, genotypes)
        reversed_counts = (ploidy[is_ref_b, :, None] - counts) % len(counts)
        posteriors[is_ref_b] = np.take_along_axis(posteriors[is_ref_b], reversed_counts, axis=2)
        mean = posteriors @ counts * _DOSAGE_SCALE / posteriors.sum(axis=2).clip(1)
        dosage = np.rint(mean).astype(np.intp)
        dosages = [_build_dosage_tokens(":")[dosage]]
        if has_two_alts.any():
            other = _build_dosage_tokens(":")[ploidy.astype(np.intp) * _DOSAGE_SCALE - dosage]
            second = _build_dosage_tokens(",")[dosage] * has_two_alts
            dosages = [np.where(has_two_alts, other, dosages[0]), second]
        genotype_tokens = _build_genotype_tokens(len(counts) - 1)
        return [
            genotype_tokens[has_two_alts.astype(np.intp), ploidy, genotypes],
            _QUALITY_TOKENS[(self.qualities[rows] + 1) * is_called],
            *_mask_no_calls(dosages, is_called),
            *_mask_no_calls(_format_dosage_posteriors(posteriors, ploidy, has_two_alts), is_called),
        ]


def _mask_no_calls(tokens: list[Array], is_called: Booleans) -> list[Array]:
    """Make a field missing at no calls, whose posteriors PLINK would import as dosages.

    A token multiplied by False is empty.
    """
    first, *others = tokens
    return [np.where(is_called, first, _MISSING_FIELD), *(token * is_called for token in others)]


def _format_diploid_posteriors(
    posteriors: Integers, is_haploid: Booleans, index_b: Integers
) -> list[Array]:
    """Return GP tokens in VCF order: 0/0, 0/1, 1/1, then 0/2, 1/2 and 2/2 with a second ALT."""
    posteriors[index_b == 0] = posteriors[index_b == 0, :, ::-1]
    low, middle, high = np.moveaxis(posteriors, 2, 0)
    first_tokens, next_tokens = _build_probability_tokens(":"), _build_probability_tokens(",")
    last_two = [next_tokens[middle] * ~is_haploid, next_tokens[high]]
    if not (index_b == 2).any():
        return [first_tokens[low], *last_two]
    has_two_alts = np.broadcast_to((index_b == 2)[:, None], low.shape)
    with_ref = _NEXT_ZERO * (has_two_alts & ~is_haploid)
    low_tokens = np.where(has_two_alts, next_tokens[low], first_tokens[low])
    return [_FIRST_ZERO * has_two_alts, with_ref, low_tokens, with_ref, *last_two]


def _format_dosage_posteriors(
    posteriors: Integers, ploidy: Integers, has_two_alts: Booleans
) -> list[Array]:
    """Return GP tokens in VCF order.

    With two ALTs, the genotype with k copies of the second and no REF follows the ploidy - k that
    have k copies of it and some REF, whose probability is 0.
    """
    first_tokens, next_tokens = _build_probability_tokens(":"), _build_probability_tokens(",")
    tokens = [np.where(has_two_alts, _FIRST_ZERO, first_tokens[posteriors[..., 0]])]
    max_ploidy, needs_zeros = posteriors.shape[2] - 1, has_two_alts.any()
    for count in range(0 if needs_zeros else 1, max_ploidy + 1):
        for zero in range(count or 1, max_ploidy if needs_zeros else 0):
            tokens.append(_NEXT_ZERO * (has_two_alts & (zero < ploidy)))
        is_written = count <= ploidy if count else has_two_alts
        tokens.append(next_tokens[posteriors[..., count]] * is_written)
    return tokens


@cache
def _build_genotype_tokens(max_ploidy: int) -> Array:
    """Return GT by the lower allele's index, the ploidy, and the higher one's count or no call."""
    tokens = [
        "\t" + "/".join(alleles)
        for low, high in ("01", "12")
        for ploidy in range(max_ploidy + 1)
        for count in [*range(max_ploidy + 1), NO_CALL]
        for alleles in ["." * ploidy if count < 0 else (high * count).rjust(ploidy, low)]
    ]
    return build_token_table(tokens).reshape(2, max_ploidy + 1, -1)


@cache
def _build_dosage_tokens(separator: str) -> Integers:
    scaled = range(MAX_PLOIDY * _DOSAGE_SCALE + 1)
    return build_token_table([f"{separator}{value / _DOSAGE_SCALE:g}" for value in scaled])


@cache
def _build_probability_tokens(separator: str) -> Integers:
    scaled = range(POSTERIOR_SCALE + 1)
    return build_token_table([f"{separator}{value / POSTERIOR_SCALE:g}" for value in scaled])
