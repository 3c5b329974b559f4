"""Expected dosage frequencies under polysomic inheritance."""

from math import comb

import numpy as np

from allelo.numerics.array_types import Floats, Integers


def compute_equilibrium_frequencies(ploidy: int, frequency_b: Floats) -> Floats:
    """Return the binomial frequency of each dosage, on a new last axis.

    Examples
    --------
    >>> (compute_equilibrium_frequencies(4, np.array(0.5)) * 16).tolist()
    [1.0, 4.0, 6.0, 4.0, 1.0]
    """
    dosage, q = np.arange(ploidy + 1), frequency_b[..., None]
    return np.asarray([comb(ploidy, d) for d in dosage] * q**dosage * (1 - q) ** (ploidy - dosage))


def compute_gamete_frequencies(ploidy: int, double_reduction: float = 0) -> Floats:
    """Return P(gamete's dosage | parent's dosage) for an even ploidy, with a row for each parent.

    With probability ``double_reduction``, two of a gamete's alleles are copies of one.

    Examples
    --------
    >>> (compute_gamete_frequencies(4)[2] * 6).round(9).tolist()
    [1.0, 4.0, 1.0]
    """
    size = ploidy // 2
    frequencies = _draw_alleles(ploidy, size)
    if size < 2:
        return frequencies
    distinct, doubled = _draw_alleles(ploidy, size - 1), np.zeros_like(frequencies)
    is_b_doubled = np.arange(size) / (size - 1)
    doubled[:, 1:] += distinct * is_b_doubled
    doubled[:, :-1] += distinct * (1 - is_b_doubled)
    return np.asarray((1 - double_reduction) * frequencies + double_reduction * doubled)


def get_parent_ploidies(ploidy: int) -> tuple[int, int]:
    """Return the ploidies of a cross with these offspring: a triploid's are 2 and 4."""
    return ploidy - ploidy % 2, ploidy + ploidy % 2


def compute_offspring_frequencies(
    first_ploidy: int, second_ploidy: int, double_reduction: float = 0
) -> Floats:
    """Return P(offspring's dosage), indexed by the first and the second parent's dosage."""
    first = compute_gamete_frequencies(first_ploidy, double_reduction)
    second = compute_gamete_frequencies(second_ploidy, double_reduction)
    return np.array([[np.convolve(a, b) for b in second] for a in first])


def compute_null_cross_frequencies(ploidy: int) -> Floats:
    """Return the apparent dosages of a cross whose first parent has one null allele.

    The shape is (2, ploidy, ploidy + 1, ploidy + 1): whether the offspring has the null allele, the
    first parent's copies of B, the second parent's dosage, and the offspring's apparent dosage.

    Examples
    --------
    AAB and a null allele, crossed with ABBB:

    >>> (compute_null_cross_frequencies(4)[:, 1, 3] * 12).round(9).tolist()
    [[0.0, 1.0, 3.0, 2.0, 0.0], [0.0, 2.0, 0.0, 3.0, 1.0]]
    """
    second, by_state = compute_gamete_frequencies(ploidy), []
    apparent = np.eye(ploidy + 1), np.eye(ploidy + 1)[compute_apparent_dosages(ploidy)]
    for n_null, relabel in enumerate(apparent):
        first = _draw_alleles(ploidy - 1, ploidy // 2 - n_null)
        by_state.append(np.array([[np.convolve(a, b) for b in second] for a in first]) @ relabel)
    return np.asarray(np.array(by_state) / 2)


def compute_apparent_dosages(ploidy: int) -> Integers:
    """Return the dosage with the nearest allele ratio, by the copies of B beside a null allele."""
    return np.round(np.linspace(0, ploidy, ploidy)).astype(int)


def _draw_alleles(ploidy: int, size: int) -> Floats:
    """Return the hypergeometric distribution of B among ``size`` alleles, for each dosage."""
    ways = [
        [comb(dosage, k) * comb(ploidy - dosage, size - k) for k in range(size + 1)]
        for dosage in range(ploidy + 1)
    ]
    return np.asarray(np.array(ways) / comb(ploidy, size))
