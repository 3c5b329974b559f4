"""Find each sample's likeliest relatives without comparing every pair in full.

A duplicate, parent or child is never the opposite homozygote, and a sibling is so a quarter as
often as an unrelated sample. So each sample is tested at those of its homozygous calls whose
opposite is most common. A bit vector holds one marker of 512 other samples, whose conflicts are
counted at once by bit-sliced adders, until all of them have too many.
"""

from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Array, Integers
from allelo.numerics.bit_vectors import (
    WORDS_PER_VECTOR,
    BitVector,
    has_all_bits,
    load_vector,
    store_vector,
)
from allelo.numerics.bits import count_set_bits
from allelo.numerics.jit import compile_kernel, compile_subroutine

N_RELATIVES, N_DUPLICATES = 10, 3
"""The earlier samples that are kept for each sample. They bound the number of pairs."""
_SAMPLES_PER_WORD = 64
_SAMPLES_PER_TILE = WORDS_PER_VECTOR * _SAMPLES_PER_WORD
_INPUTS_PER_STEP = 8
_MARKERS_PER_GENOTYPE, _MAX_MARKERS = 16, 2048
_DIFFERENCE_MARKERS_PER_GENOTYPE = 4
_SATURATED_FRACTION = 1 / 8
_ALL_BITS, _ONE = np.uint64(2**64 - 1), np.uint64(1)


class ConflictTable(NamedTuple):
    """Genotypes, each of one marker, in the order in which a sample is tested at those it has.

    Attributes
    ----------
    carriers, conflicts : uint64, shape (tiles, genotypes + 1, ``WORDS_PER_VECTOR``)
        Bits for the samples that have each genotype, and for those that contradict it. The last
        genotype has neither.
    n_tested
        The most genotypes at which one sample is tested.
    """

    carriers: Array
    conflicts: Array
    n_tested: int

    @classmethod
    def from_rows(cls, carriers: Array, conflicts: Array, n_tested: int) -> Self:
        """Split bit sets of shape (genotypes, words) into tiles of samples."""

        def split_into_tiles(rows: Array) -> Array:
            rows = np.pad(rows, [(0, 1), (0, -rows.shape[1] % WORDS_PER_VECTOR)])
            return rows.reshape(len(rows), -1, WORDS_PER_VECTOR).swapaxes(0, 1).copy()

        n_tested += -n_tested % _INPUTS_PER_STEP
        return cls(split_into_tiles(carriers), split_into_tiles(conflicts), n_tested)

    def find_neighbours(self, samples: Integers, n_neighbours: int) -> tuple[Integers, Integers]:
        """Return the earlier samples with the fewest conflicts, and those counts, in order.

        Both have shape (samples, ``n_neighbours``). Where too few exist, the index is -1.
        """
        neighbours = np.full((len(samples), n_neighbours), -1)
        counts = np.full_like(neighbours, self.n_tested + 1)
        tested = np.full((len(samples), self.n_tested), self.carriers.shape[1] - 1, np.uint16)
        counter = np.empty((self.n_tested.bit_length() + 1, WORDS_PER_VECTOR), np.uint64)
        _fill_neighbours(
            self.carriers, self.conflicts, samples, tested, counter, neighbours, counts
        )
        return neighbours, counts


class PairScreen(NamedTuple):
    """Tables for opposite homozygotes, and for any difference.

    The second serves where the first cannot single out a duplicate, as in a backcross or among F1s.
    """

    opposites: ConflictTable
    differences: ConflictTable
    is_usable: Array

    @classmethod
    def from_calls(cls, packed: Array, counts: Integers, n_tested: int) -> Self:
        """Select the markers at which samples differ most often.

        ``packed`` is as in ``PairCounts``, and ``counts`` has shape (3, markers). Each sample is
        tested at up to ``n_tested`` homozygous calls.
        """
        n_aa, n_ab, n_bb = counts.astype(float)
        order = np.argsort(-(n_aa * n_ab + n_aa * n_bb + n_ab * n_bb), kind="stable")
        markers = order[: min(_MARKERS_PER_GENOTYPE * n_tested, _MAX_MARKERS)]
        planes, n_called = _transpose_calls(packed, markers)
        is_usable = n_called >= max(np.median(n_called) / 4, 1)

        order = np.argsort(-counts[::-2, markers].ravel(), kind="stable")
        carriers, conflicts = (np.concatenate(pair)[order] for pair in (planes[::2], planes[::-2]))
        # A missing call conflicts half the time, or poor samples would be close to all others.
        conflicts[::2] |= ~np.bitwise_or.reduce(planes)[order[::2] % len(markers)]
        conflicts |= ~_pack_samples(is_usable)
        n_markers = min(_DIFFERENCE_MARKERS_PER_GENOTYPE * n_tested, len(markers))
        genotypes = np.concatenate(planes[:, :n_markers])
        return cls(
            ConflictTable.from_rows(carriers, conflicts, min(n_tested, len(markers))),
            ConflictTable.from_rows(genotypes, ~genotypes, n_markers),
            is_usable,
        )

    def find_pairs(self, part: slice) -> Integers:
        """Pair each sample in ``part`` with its nearest earlier samples: shape (pairs, 2)."""
        samples = part.start + np.flatnonzero(self.is_usable[part])
        relatives, counts = self.opposites.find_neighbours(samples, N_RELATIVES)
        saturated = samples[counts[:, -1] <= _SATURATED_FRACTION * self.opposites.n_tested]
        duplicates, _ = self.differences.find_neighbours(saturated, N_DUPLICATES)
        first = np.append(relatives, duplicates)
        second = np.append(samples.repeat(N_RELATIVES), saturated.repeat(N_DUPLICATES))
        return np.column_stack([first, second]).compress((first >= 0) & self.is_usable[first], 0)


def _transpose_calls(packed: Array, markers: Integers) -> tuple[Array, Integers]:
    """Return bit sets of samples, of shape (3, markers, words), and each sample's call count."""
    masks = (1 << markers[:, None] % 8).astype(np.uint8)
    planes, counts = [], []
    for start in range(0, packed.shape[1], _SAMPLES_PER_TILE):
        tile = np.ascontiguousarray(packed[:, start : start + _SAMPLES_PER_TILE].swapaxes(1, 2))
        is_set = (tile.take(markers // 8, axis=1) & masks) != 0
        planes.append(_pack_samples(is_set))
        counts.append((is_set[0] | is_set[1] | is_set[2]).sum(axis=0, dtype=np.uint16))
    return np.concatenate(planes, axis=2), np.concatenate(counts)


def _pack_samples(is_set: Array) -> Array:
    """Pack the last axis into words."""
    octets = np.packbits(is_set, axis=-1, bitorder="little")
    padding = [(0, 0)] * (octets.ndim - 1) + [(0, -octets.shape[-1] % 8)]
    return np.pad(octets, padding).view("<u8")


@compile_kernel
def _fill_neighbours(
    carriers: Array,
    conflicts: Array,
    samples: Integers,
    tested: Integers,
    counter: Array,
    neighbours: Integers,
    counts: Integers,
) -> None:
    """Fill ``tested`` with the genotypes of the ``samples``, and then search."""
    n_genotypes = carriers.shape[1] - 1
    for row in range(len(samples)):
        tile, position = divmod(samples[row], _SAMPLES_PER_TILE)
        word, lane = divmod(position, _SAMPLES_PER_WORD)
        n_found = np.int64(0)
        for genotype in range(n_genotypes):
            tested[row, n_found] = genotype  # a branch here would often be mispredicted
            n_found += np.int64(carriers[tile, genotype, word] >> np.uint64(lane) & _ONE)
            if n_found == tested.shape[1]:
                break
        if n_found < tested.shape[1]:
            tested[row, n_found] = n_genotypes
    for tile in range(len(conflicts)):  # the outer loop, so that a tile stays in the cache
        for row in range(len(samples)):
            limit = counts[row, -1]
            if samples[row] <= tile * _SAMPLES_PER_TILE or limit == 0:
                continue
            n_bits = 3
            while 1 << n_bits < limit:
                n_bits += 1
            offset = (1 << n_bits) - limit  # so that a count of ``limit`` overflows
            for bit in range(n_bits + 1):
                for word in range(WORDS_PER_VECTOR):
                    counter[bit, word] = _ALL_BITS * np.uint64(offset >> bit & 1)
            if not _count_conflicts(conflicts[tile], tested[row], counter, n_bits):
                continue
            for word in range(WORDS_PER_VECTOR):
                is_near = ~counter[n_bits, word]
                while is_near:
                    lane_bits, is_near = is_near ^ (is_near - _ONE), is_near & (is_near - _ONE)
                    lane, count = np.int64(count_set_bits(lane_bits)) - 1, -offset
                    for bit in range(n_bits):
                        count += np.int64(counter[bit, word] >> np.uint64(lane) & _ONE) << bit
                    other = tile * _SAMPLES_PER_TILE + word * _SAMPLES_PER_WORD + lane
                    if other < samples[row] and count < counts[row, -1]:
                        _insert_neighbour(neighbours[row], counts[row], int(other), int(count))


@compile_subroutine
def _count_conflicts(conflicts: Array, tested: Integers, counter: Array, n_bits: int) -> bool:
    """Add the ``tested`` rows to a counter that has a row for each bit, and one for overflow.

    Returns False, and leaves ``counter`` unfinished, as soon as every lane has overflowed.
    """
    ones, twos, fours = load_vector(counter, 0), load_vector(counter, 1), load_vector(counter, 2)
    overflow = load_vector(counter, n_bits)
    for start in range(0, len(tested), _INPUTS_PER_STEP):
        ones, twos, fours_a = _add_four_rows(conflicts, tested, start, ones, twos)
        ones, twos, fours_b = _add_four_rows(conflicts, tested, start + 4, ones, twos)
        fours, carry = _add_bits(fours, fours_a, fours_b)
        for bit in range(3, n_bits):
            digit = load_vector(counter, bit)
            store_vector(counter, bit, digit ^ carry)
            carry = digit & carry
        overflow = overflow | carry
        if has_all_bits(overflow):
            return False
    store_vector(counter, 0, ones)
    store_vector(counter, 1, twos)
    store_vector(counter, 2, fours)
    store_vector(counter, n_bits, overflow)
    return True


@compile_subroutine
def _add_four_rows(
    conflicts: Array, tested: Integers, start: int, ones: BitVector, twos: BitVector
) -> tuple[BitVector, BitVector, BitVector]:
    """Return the two lowest bits of the sum, and the carry."""
    index = tested[np.uint64(start) :]
    ones, first = _add_bits(
        ones, load_vector(conflicts, index[0]), load_vector(conflicts, index[1])
    )
    ones, last = _add_bits(ones, load_vector(conflicts, index[2]), load_vector(conflicts, index[3]))
    twos, carry = _add_bits(twos, first, last)
    return ones, twos, carry


@compile_subroutine
def _add_bits(a: BitVector, b: BitVector, c: BitVector) -> tuple[BitVector, BitVector]:
    """Return the sum and the carry of a full adder in each lane."""
    return a ^ b ^ c, a & b | (a ^ b) & c


@compile_subroutine
def _insert_neighbour(neighbours: Integers, counts: Integers, sample: int, count: int) -> None:
    rank = len(counts) - 1
    while rank > 0 and counts[rank - 1] > count:
        neighbours[rank], counts[rank] = neighbours[rank - 1], counts[rank - 1]
        rank -= 1
    neighbours[rank], counts[rank] = sample, count
