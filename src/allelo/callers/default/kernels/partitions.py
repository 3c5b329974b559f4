"""List the distinct partitions of a marker's contrasts from which EM may start."""

import numpy as np

from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.jit import compile_kernel
from allelo.numerics.simd import view_scalars

N_PARTITIONS = 11
TAIL_MARGIN = 0.6
"""The margin about the thresholds of the last partition, in quarters of the range."""
UNBOUNDED_CONTRAST = 1e3

PARTITION = np.dtype(
    [("n_below", "i4", 4), ("thresholds", "f4", 2), ("margin", "f4"), ("is_new", "i4")]
)
"""``n_below`` counts the points below each edge of the margins, which identifies the labels."""


@compile_kernel
def fill_partitions(
    points: Floats,
    rows: Integers,
    slots: Array,
    default: tuple[float, float],
    contrasts: Floats,
    partitions: Array,
) -> None:
    """Fill ``partitions``, of shape (rows, N_PARTITIONS), from the points in ``slots``.

    The first partition has the ``default`` thresholds. A later one is new if its labels differ from
    those of all before it. ``contrasts`` is a buffer with an element for each slot.
    """
    x, bound = view_scalars(contrasts), UNBOUNDED_CONTRAST
    for marker in range(len(rows)):
        first, n_points, low, high = rows[marker] * 2 * points.shape[2], 0, bound, -bound
        for i in range(len(slots)):
            value = view_scalars(points)[first + view_scalars(slots)[i].observation]
            if abs(value) < bound:  # false for NaN
                x[n_points], low, high = value, min(low, value), max(high, value)
                n_points += 1
        middle, quarter = (low + high) / 2, (high - low) / 4
        n_lower, lower_sum, upper_sum = 0, 0.0, 0.0
        for i in range(n_points):
            is_lower = x[i] < middle
            n_lower += is_lower
            lower_sum, upper_sum = lower_sum + is_lower * x[i], upper_sum + (not is_lower) * x[i]
        pairs = (
            default,
            (middle - quarter, middle + quarter),
            (middle, bound),  # two clusters
            (-bound, middle),
            (middle, middle),
            (bound, bound),  # one cluster
            (-bound, -bound),
            (-bound, bound),
            (lower_sum / n_lower if n_lower else middle, middle),  # AB close to a homozygote
            (middle, upper_sum / (n_points - n_lower) if n_lower else middle),
            (middle - quarter, middle + quarter),  # with a margin, for clusters with heavy tails
        )
        row = view_scalars(partitions[marker])
        for k in range(N_PARTITIONS):
            partition, margin = row[k], TAIL_MARGIN * quarter * (k == N_PARTITIONS - 1)
            partition.thresholds[0], partition.thresholds[1] = pairs[k]
            partition.margin, partition.is_new = margin, k > 0
            for j in range(4):
                edge, count = np.float32(pairs[k][j & 1] + ((j & 2) - 1) * margin), np.int32(0)
                for i in range(n_points):
                    count = np.int32(count + (x[i] < edge))
                partition.n_below[j] = count
            for earlier in range(k):
                n_equal = 0
                for j in range(4):
                    n_equal += row[earlier].n_below[j] == partition.n_below[j]
                partition.is_new &= n_equal < 4
