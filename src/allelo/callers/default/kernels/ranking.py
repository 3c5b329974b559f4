"""Rank the EM runs of each marker by their evidence."""

import numpy as np

from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.jit import compile_kernel

DUPLICATE_COUNT_TOLERANCE = 0.02
"""Runs are duplicates if their genotype counts differ by at most 1 plus this fraction."""


@compile_kernel
def rank_sorted_runs(
    order: Integers,
    rows: Integers,
    values: Floats,
    max_count: int,
    max_gap: float,
    selected: Integers,
    ranks: Integers,
) -> int:
    """Fill ``selected`` and ``ranks``, and return their length.

    ``order`` sorts the runs by their ``rows``. ``values`` has each run's log evidence and counts.
    The evidence of a run that is selected or dropped becomes minus infinity.
    """
    start = n_selected = 0
    while start < len(order):
        stop, min_evidence = start, -np.inf
        while stop < len(order) and rows[stop] == rows[start]:
            stop += 1
        for rank in range(max_count):
            best, evidence = -1, min_evidence
            for i in range(start, stop):
                if values[order[i], 0] > evidence:
                    best, evidence = order[i], values[order[i], 0]
            if best < 0:
                break
            if rank == 0:
                min_evidence = evidence - max_gap
            selected[n_selected], ranks[n_selected] = best, rank
            n_selected += 1
            for i in range(start, stop):
                excess = -1.0
                for g in range(1, 4):
                    excess += abs(values[order[i], g] - values[best, g])
                    excess -= DUPLICATE_COUNT_TOLERANCE * values[best, g]
                if excess <= 0:
                    values[order[i], 0] = -np.inf
        start = stop
    return n_selected
