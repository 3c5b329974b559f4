"""Genotype counts, call rates and allele frequencies, from codes of shape (markers, samples)."""

import numpy as np
import polars as pl

from allelo.numerics.array_types import Array, Booleans, Integers
from allelo.numerics.jit import compile_kernel
from allelo.numerics.kernel_arguments import as_kernel_array

_WORD_BITS = 64


def sum_bytes(values: Array, axis: int) -> Integers:
    """Sum a matrix of booleans or of bytes below 128 as int32, much faster than NumPy does.

    Examples
    --------
    >>> sum_bytes(np.array([[True, False], [True, True]]), axis=1).tolist()
    [1, 2]
    """
    sums = np.zeros(values.shape[1 - axis], np.int32)
    _add_bytes(as_kernel_array(values).view(np.int8), axis, sums)
    return sums


def collapse_dosages(dosages: Integers, ploidy: Integers) -> Integers:
    """Return diploid codes, in which every heterozygous dosage is AB.

    Examples
    --------
    >>> collapse_dosages(np.array([[-1, 0, 1, 3, 4]]), np.array([4])).tolist()
    [[-1, 0, 1, 1, 2]]
    """
    return np.asarray(np.minimum(dosages, 1) + (dosages == ploidy))


def count_dosages(dosages: Integers, ploidy: int) -> Integers:
    """Return the number of calls of each dosage: shape (markers, ``ploidy`` + 1)."""
    return np.stack([sum_bytes(dosages == d, axis=1) for d in range(ploidy + 1)], axis=1)


def count_genotypes(genotypes: Integers, is_attempted: Booleans, axis: int) -> dict[str, Integers]:
    """Return the columns ``n_attempted``, ``n_aa``, ``n_ab`` and ``n_bb``, summed over ``axis``."""
    masks = {"n_attempted": is_attempted} | {
        name: genotypes == code for code, name in enumerate(["n_aa", "n_ab", "n_bb"])
    }
    return {name: sum_bytes(mask, axis) for name, mask in masks.items()}


class GroupCounter:
    """Per-marker counts within any group of samples. Calls are bit-packed, so groups are cheap."""

    def __init__(self, genotypes: Integers) -> None:
        n_markers, n_samples = genotypes.shape
        is_code = np.zeros((3, n_markers, n_samples + -n_samples % _WORD_BITS), bool)
        for code, plane in enumerate(is_code):
            np.equal(genotypes, code, out=plane[:, :n_samples])
        self._words = (
            np.packbits(is_code)
            .view(np.uint64)
            .reshape(3, n_markers, is_code.shape[2] // _WORD_BITS)
        )

    def count_genotypes(self, is_member: Booleans) -> Integers:
        """Return the members' numbers of AA, AB and BB calls: shape (markers, 3)."""
        mask = np.packbits(np.pad(is_member, (0, -len(is_member) % _WORD_BITS))).view(np.uint64)
        counts = np.bitwise_count(self._words & mask).reshape(-1, len(mask))
        return sum_bytes(counts, axis=1).reshape(3, -1).T

    def count_alleles(self, ploidy: Integers) -> Integers:
        """Return the copies of A and B: shape (markers, 2). ``ploidy`` is 0 outside the group."""
        diploid, haploid = self.count_genotypes(ploidy == 2), self.count_genotypes(ploidy == 1)
        return np.asarray((2 * diploid + haploid)[:, ::2] + diploid[:, 1:2])


def compute_allele_b_frequency(genotypes: Integers, ploidy: Integers) -> pl.Series:
    """Return each marker's frequency of B among called chromosomes; null if there are none.

    Examples
    --------
    >>> compute_allele_b_frequency(np.array([[1, 2, 0, -1]]), np.array([2, 1, 1, 2])).to_list()
    [0.5]
    """
    genotypes, ploidy = (np.asarray(values, np.int8) for values in (genotypes, ploidy))
    copies = sum_bytes(ploidy * (genotypes >= 0), axis=1)
    twice_b = sum_bytes(ploidy.clip(0, 2) * genotypes.clip(0, 127), axis=1)
    return pl.Series(twice_b / np.where(copies, 2 * copies, np.nan), nan_to_null=True)


def build_n_called_expression() -> pl.Expr:
    """Return an expression for the number of calls, from the columns of ``count_genotypes``."""
    return pl.sum_horizontal("n_aa", "n_ab", "n_bb")


def build_call_rate_expression() -> pl.Expr:
    """Return an expression for the column ``call_rate``; null where nothing was attempted."""
    return (build_n_called_expression() / pl.col("n_attempted")).fill_nan(None).alias("call_rate")


@compile_kernel
def _add_bytes(values: Integers, axis: int, sums: Integers) -> None:
    for row in range(len(values)):
        if axis == 0:
            for i in range(values.shape[1]):
                sums[i] += values[row, i]
        else:
            total = np.int32(0)
            for i in range(values.shape[1]):
                total = np.int32(total + values[row, i])
            sums[row] = total
