"""A Li and Stephens hidden Markov model, with one sample in each SIMD lane.

Each of a sample's two haplotypes is a mosaic of the panel's haplotypes. The exact model has a state
for each pair of them. Here each haplotype has its own distribution, and the two are coupled only at
the current marker (assumed density filtering), so the cost is linear in the panel's size.

The markers on either side each predict the alleles, and are combined as independent evidence. No
state is then stored, and the sweeps that phase the panel also predict it.

Indices are ``m`` for a marker, ``k`` for a member of the panel, ``j`` for one of its haplotypes and
``h`` for one of the haplotypes of the lane's sample. A marker has one *row* of posteriors for each
of its labellings. All rows are phased and predicted, but only the first informs the other markers.
"""

from typing import NamedTuple

import numpy as np

from allelo.core.batching import N_LANES
from allelo.genetics.genotypes import POSTERIOR_SCALE
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.simd import Lanes, LaneView, allocate_lanes, view_lanes

PRIOR_SCALE = 255
"""The integer that represents a prior probability of 1."""
GENOTYPE_ERROR = 0.01
"""Added to each genotype's posterior, so that one wrong call cannot exclude a haplotype."""
MUTATION_RATE = 0.002
PHASE_BIAS = 1.02
"""Breaks the symmetry of two haplotypes that have the same distribution."""
BURN_IN = 20
"""The markers outside a window from which its sweeps start."""

_MEMBER = np.dtype(
    [
        ("probability", "f4", (2, 2)),  # that haplotype h copies the member's haplotype j
        ("weight", "f4"),  # the prior probability of copying either one
    ]
)
_ROW = np.dtype(
    [
        ("genotype", "f4", 3),  # the stored posteriors, which the forward sweep replaces by priors
        ("backward", "f4", 2),  # each haplotype's probability of allele B, from the later markers
        ("phased", "f4", 2),  # the same, given also the row's own posteriors
    ]
)
_WEIGHT_OFFSET, _PHASED_OFFSET = 4 * N_LANES, 5 * N_LANES  # in a row of their lane buffers

type _Masses = tuple[Lanes, Lanes, Lanes, Lanes]
"""The first haplotype's probability of alleles A and B, then the second's."""


class MarkerChain(NamedTuple):
    """Markers in the order of their positions.

    Attributes
    ----------
    posteriors : uint16, shape (any, samples, 3)
        In their stored form.
    rows : shape (rows,)
        The index in ``posteriors`` of each row.
    starts : shape (markers + 1,)
        Marker ``m`` has the rows from ``starts[m]`` to ``starts[m + 1]``.
    switch_rates : float32, shape (markers,)
        The probability that the copied haplotype is drawn anew between ``m`` and ``m + 1``.
    alleles : float32, shape (rows, members, 2)
        The probability of allele B on each of the panel's haplotypes.
    member_individuals, individuals : shapes (members,), (samples,)
        A sample never copies a member that has the same value.
    """

    posteriors: Integers
    rows: Integers
    starts: Integers
    switch_rates: Floats
    alleles: Floats
    member_individuals: Integers
    individuals: Integers


class WorkBuffers(NamedTuple):
    """Lane buffers for one group of samples."""

    members: Floats
    rows: Floats


def allocate_work_buffers(chain: MarkerChain) -> WorkBuffers:
    """Allocate the working memory of ``predict_samples``."""
    n_rows, n_members, _ = chain.alleles.shape
    return WorkBuffers(allocate_lanes(_MEMBER, n_members), allocate_lanes(_ROW, n_rows))


@compile_subroutine
def _load_samples(
    chain: MarkerChain, buffers: WorkBuffers, samples: Integers, start: int, stop: int
) -> None:
    """Set the weights of the members, and load the posteriors of markers ``start`` to ``stop``."""
    members, total = view_lanes(buffers.members, _MEMBER), 0.0
    for k, individual in enumerate(chain.member_individuals):
        for lane in range(N_LANES):
            sample = samples[min(lane, len(samples) - 1)]
            buffers.members[k, _WEIGHT_OFFSET + lane] = chain.individuals[sample] != individual
        total += 2 * members[k].weight
    for k in range(len(buffers.members)):
        members[k].weight /= total
    for row in range(chain.starts[start], chain.starts[stop]):
        source, target = chain.posteriors[chain.rows[row]], buffers.rows[row]
        for lane in range(len(samples)):
            for g in range(3):
                target[np.uint64(g * N_LANES + lane)] = source[np.uint64(samples[lane]), g]


@compile_subroutine
def _sum_masses(members: LaneView, alleles: Floats) -> _Masses:
    total_0 = total_1 = b_0 = b_1 = 0.0
    for k in range(len(alleles)):
        p, first, second = members[k].probability, alleles[k, 0], alleles[k, 1]
        total_0, total_1 = total_0 + (p[0, 0] + p[0, 1]), total_1 + (p[1, 0] + p[1, 1])
        b_0 += p[0, 0] * first + p[0, 1] * second
        b_1 += p[1, 0] * first + p[1, 1] * second
    return total_0 - b_0, b_0, total_1 - b_1, b_1


@compile_subroutine
def _phase_genotype(masses: _Masses, row: LaneView) -> None:
    """Set ``row.phased`` from the posteriors in ``row.genotype``."""
    (a_0, b_0, a_1, b_1), floor = masses, GENOTYPE_ERROR * POSTERIOR_SCALE
    first, second = b_0 * a_1, a_0 * b_1  # the two phases of a heterozygote
    aa, bb = a_0 * a_1 * (row.genotype[0] + floor), b_0 * b_1 * (row.genotype[2] + floor)
    ab = (first + second) * (row.genotype[1] + floor)
    # Squaring the odds of the two phases makes the haplotypes diverge within a few markers.
    first, second = PHASE_BIAS**2 * first * first, second * second
    b_second, scale = ab * (second / (first + second)), 1 / (aa + ab + bb)
    row.phased[0], row.phased[1] = (bb + ab - b_second) * scale, (bb + b_second) * scale


@compile_subroutine
def _advance_state(
    members: LaneView,
    masses: _Masses,
    row: LaneView,
    rate: float,
    alleles: Floats,
    following: Floats,
) -> _Masses:
    """Condition the state on a phased ``row``, allow a switch, and predict the next marker.

    ``alleles`` and ``following`` are the panel's at the two markers.
    """
    (a_0, b_0, a_1, b_1), stay = masses, np.float32(1) - rate
    base_0, base_1 = (1 - row.phased[0]) * (stay / a_0), (1 - row.phased[1]) * (stay / a_1)
    slope_0, slope_1 = row.phased[0] * (stay / b_0) - base_0, row.phased[1] * (stay / b_1) - base_1
    total_0 = total_1 = b_0 = b_1 = 0.0
    for k in range(len(alleles)):
        p, switch = members[k].probability, rate * members[k].weight
        first, second = alleles[k, 0], alleles[k, 1]
        p_00 = p[0, 0] * (base_0 + slope_0 * first) + switch
        p_01 = p[0, 1] * (base_0 + slope_0 * second) + switch
        p_10 = p[1, 0] * (base_1 + slope_1 * first) + switch
        p_11 = p[1, 1] * (base_1 + slope_1 * second) + switch
        p[0, 0], p[0, 1], p[1, 0], p[1, 1] = p_00, p_01, p_10, p_11
        first, second = following[k, 0], following[k, 1]
        total_0, total_1 = total_0 + (p_00 + p_01), total_1 + (p_10 + p_11)
        b_0 = b_0 + p_00 * first + p_01 * second
        b_1 = b_1 + p_10 * first + p_11 * second
    return total_0 - b_0, b_0, total_1 - b_1, b_1


@compile_subroutine
def _combine_sides(members: LaneView, alleles: Floats, forward: _Masses, row: LaneView) -> None:
    """Write the priors to ``row.genotype``, summed over both pairings of the sides' haplotypes."""
    frequency = 0.0  # of allele B, which both sides include, among the haplotypes copied
    for k in range(len(alleles)):
        frequency += members[k].weight * (alleles[k, 0] + alleles[k, 1])
    (a_0, b_0, a_1, b_1), first, second = forward, row.backward[0], row.backward[1]
    a_0, b_0 = a_0 * frequency, b_0 * (1 - frequency)
    a_1, b_1 = a_1 * frequency, b_1 * (1 - frequency)
    aa, bb = 2 * a_0 * a_1 * (1 - first) * (1 - second), 2 * b_0 * b_1 * first * second
    ab = (a_0 * b_1 + b_0 * a_1) * (first * (1 - second) + second * (1 - first))
    scale = PRIOR_SCALE / (aa + ab + bb)
    # Conversion to an integer truncates.
    row.genotype[0], row.genotype[1] = aa * scale + 0.5, ab * scale + 0.5
    row.genotype[2] = bb * scale + 0.5


@compile_subroutine
def _sweep_markers(
    chain: MarkerChain, buffers: WorkBuffers, markers: range, first_member: int, n_members: int
) -> None:
    """Filter the lanes' samples along ``markers``. A forward sweep completes the priors.

    The first ``n_members`` lanes hold the members from ``first_member`` on, and phase them anew.
    """
    members, rows = view_lanes(buffers.members, _MEMBER), view_lanes(buffers.rows, _ROW)
    for k in range(len(buffers.members)):
        for h in range(2):
            members[k].probability[h, 0] = members[k].probability[h, 1] = members[k].weight
    following = _sum_masses(members, chain.alleles[chain.starts[markers.start]])
    for m in markers:
        for index in range(chain.starts[m + 1] - 1, chain.starts[m] - 1, -1):
            row, alleles, is_first = rows[index], chain.alleles[index], index == chain.starts[m]
            masses = following if is_first else _sum_masses(members, alleles)
            _phase_genotype(masses, row)
            if is_first and m + markers.step != markers.stop:
                rate = chain.switch_rates[min(m, m + markers.step)]
                next_alleles = chain.alleles[chain.starts[m + markers.step]]
                following = _advance_state(members, masses, row, rate, alleles, next_alleles)
            if markers.step > 0:
                _combine_sides(members, alleles, masses, row)
            else:
                row.backward[0], row.backward[1] = masses[1], masses[3]
            phased, target = buffers.rows[index, _PHASED_OFFSET:], alleles[first_member:]
            for h in range(2):
                row.phased[h] = MUTATION_RATE + (1 - 2 * MUTATION_RATE) * row.phased[h]
            for lane in range(n_members):
                target[lane, 0], target[lane, 1] = phased[lane], phased[N_LANES + lane]


@compile_kernel
def predict_samples(
    chain: MarkerChain,
    buffers: WorkBuffers,
    samples: Integers,
    n_phased: int,
    start: int,
    stop: int,
    priors: Integers,
) -> None:
    """Write each genotype's probability given the other markers, for markers ``start`` to ``stop``.

    Parameters
    ----------
    n_phased
        This many of the first ``samples`` are the panel's members, whose ``chain.alleles`` are
        updated. With 0 the panel is fixed.
    priors : uint8, shape (rows, all samples, 3)
        Scaled by ``PRIOR_SCALE``. If it has no rows, there is only a forward sweep, to phase.
    """
    low, high = max(start - BURN_IN, 0), min(stop + BURN_IN, len(chain.switch_rates))
    for first in range(0, len(samples), N_LANES):
        group, n_members = samples[first : first + N_LANES], min(n_phased - first, N_LANES)
        _load_samples(chain, buffers, group, low, high)
        if len(priors):
            _sweep_markers(chain, buffers, range(high - 1, start - 1, -1), first, n_members)
        _sweep_markers(chain, buffers, range(low, stop), first, n_members)
        for row in range(chain.starts[start], min(chain.starts[stop], len(priors))):
            source, target = buffers.rows[row], priors[row]
            for lane in range(len(group)):
                for g in range(3):
                    prior = source[np.uint64(g * N_LANES + lane)]
                    target[np.uint64(group[lane]), g] = np.int32(prior)
