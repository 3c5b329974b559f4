"""Compare pairs of samples by their bit-packed genotypes.

Packed genotypes are uint8 of shape (3, samples, bytes): a bit plane for each of AA, AB and BB, with
a bit for each marker. A missing call has no bit set.
"""

from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.bits import count_set_bits
from allelo.numerics.jit import compile_kernel

MARKERS_PER_WORD = 64


class PairCounts(NamedTuple):
    """Counts of markers that are called in both samples of each pair; shapes are (pairs,).

    Attributes
    ----------
    n_opposite
        Markers at which one sample is AA and the other BB.
    n_heterozygous
        The heterozygous calls of the sample that has fewer.
    """

    n_compared: Integers
    n_different: Integers
    n_opposite: Integers
    n_heterozygous: Integers

    @classmethod
    def from_pairs(cls, first: Array, second: Array, pairs: Integers) -> Self:
        """Compare packed genotypes; the columns of ``pairs`` index ``first`` and ``second``."""
        counts = np.empty((4, len(pairs)), np.int32)
        pairs = np.ascontiguousarray(pairs, np.int64)
        _count_markers(first.view(np.uint64), second.view(np.uint64), pairs, counts)
        return cls(*counts)

    @property
    def kinship(self) -> Floats:
        """KING-robust (Manichaikul et al. 2010, equation 11); NaN without heterozygous calls."""
        squared_distance = self.n_different + 3 * self.n_opposite
        n_heterozygous = np.where(self.n_heterozygous > 0, self.n_heterozygous, np.nan)
        return np.asarray(0.5 - squared_distance / (4 * n_heterozygous))


def pack_genotypes(genotypes: Integers) -> Array:
    """Pack genotype codes of shape (markers, samples)."""
    n_markers, n_samples = genotypes.shape
    planes = np.zeros((3, -(-n_markers // 8), n_samples), np.uint8)
    for code, bit in np.ndindex(3, 8):  # ``packbits`` is many times slower along the first axis
        is_set = (genotypes[bit::8] == code).view(np.uint8)
        planes[code, : len(is_set)] |= is_set * np.uint8(1 << bit)
    return planes.swapaxes(1, 2)


def allocate_packed_genotypes(n_markers: int, n_samples: int) -> Array:
    """Return missing calls, padded to whole words as ``PairCounts`` requires."""
    return np.zeros((3, n_samples, 8 * -(-n_markers // MARKERS_PER_WORD)), np.uint8)


@compile_kernel
def _count_markers(first: Array, second: Array, pairs: Integers, counts: Integers) -> None:
    """Write the fields of ``PairCounts`` to the rows of ``counts``."""
    for index in range(len(pairs)):
        i, j = pairs[index, 0], pairs[index, 1]
        n_compared = n_different = n_opposite = n_first_ab = n_second_ab = np.uint64(0)
        for word in range(first.shape[2]):
            aa, ab, bb = first[0, i, word], first[1, i, word], first[2, i, word]
            other_aa, other_ab, other_bb = (
                second[0, j, word],
                second[1, j, word],
                second[2, j, word],
            )
            is_compared = (aa | ab | bb) & (other_aa | other_ab | other_bb)
            is_opposite = aa & other_bb | bb & other_aa
            n_compared += count_set_bits(is_compared)
            n_different += count_set_bits(is_opposite | (ab ^ other_ab) & is_compared)
            n_opposite += count_set_bits(is_opposite)
            n_first_ab += count_set_bits(ab & is_compared)
            n_second_ab += count_set_bits(other_ab & is_compared)
        counts[0, index], counts[1, index], counts[2, index] = n_compared, n_different, n_opposite
        counts[3, index] = min(n_first_ab, n_second_ab)
