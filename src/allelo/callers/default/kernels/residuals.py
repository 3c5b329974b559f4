"""Sum each observation's residuals over the markers of a block, with a marker in each lane."""

import numpy as np

from allelo.callers.default.kernels.expectation import DEGREES_OF_FREEDOM
from allelo.callers.default.model import MAX_FACTORS, N_BIAS_TERMS
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.jit import compile_kernel
from allelo.numerics.simd import (
    allocate_local_lanes,
    gather_lanes,
    invert_lanes,
    select_lanes,
    sum_lanes,
    view_floats,
    view_lanes,
    view_scalars,
)

MARKER_TERMS = np.dtype(
    [
        ("is_used", "f4"),
        ("odds", "f4"),  # of AB, in Hardy-Weinberg proportions
        ("precision", "f4", (3, 3)),
        ("bias_terms", "f4", (3, N_BIAS_TERMS)),  # at each cluster's centre
        ("loadings", "f4", (MAX_FACTORS, 3, 2)),
    ]
)
CENTRES = np.dtype([("position", "f4", (3, 2))])
OBSERVATION_SUMS = np.dtype(
    [
        ("gram", "f4", (N_BIAS_TERMS, N_BIAS_TERMS)),  # only the lower triangle
        ("projection", "f4", (N_BIAS_TERMS, 2)),
        *((name, "f4") for name in ("distance", "n_points", "n_fitted", "n_confident")),
        *((name, "f4") for name in ("n_heterozygous", "n_expected")),
    ]
)
"""The fields of ``ResidualSums``."""
_N_SUMS = OBSERVATION_SUMS.itemsize // 4
_MIN_POSTERIOR = 1e-9  # smaller ones would lead to slow subnormal products


@compile_kernel
def sum_residuals(
    groups: Integers,
    markers: Floats,
    centres: Floats,
    points: Floats,
    posteriors: Floats,
    slots: Array,
    batch: Integers,
    heterozygosity: Floats,
    confident_posterior: float,
    sums: Floats,
) -> None:
    """Set the row of ``sums``, an ``OBSERVATION_SUMS``, of each observation in ``slots``.

    Parameters
    ----------
    groups : shape (groups, lanes)
        Each lane's row in ``points`` and ``posteriors``.
    markers, centres
        Lane buffers of ``MARKER_TERMS`` by group, and of ``CENTRES`` by batch and then by group.
    batch, heterozygosity : shape (observations,)
    """
    total = allocate_local_lanes(OBSERVATION_SUMS)
    for i in range(len(slots)):
        slot = view_scalars(slots)[i]
        column = slot.observation
        for j in range(_N_SUMS):
            view_floats(total)[j] = 0
        for group in range(len(groups)):
            rows, marker = view_scalars(groups[group]), view_lanes(markers, MARKER_TERMS)[group]
            centre = view_lanes(centres, CENTRES)[batch[column] * len(groups) + group].position
            x = gather_lanes(points, rows, column)
            y = gather_lanes(points, rows, column + points.shape[2])
            is_present = (abs(x) < 1e3) * marker.is_used
            x, y = select_lanes(is_present, x, 0), select_lanes(is_present, y, 0)
            odds = marker.odds * heterozygosity[column]
            expected = odds * invert_lanes(1 + odds)
            total.n_points += is_present
            for g in range(3):
                posterior = gather_lanes(posteriors, rows, 3 * column + g)
                posterior = select_lanes(is_present * (posterior > _MIN_POSTERIOR), posterior, 0)
                dx, dy = x - centre[g, 0], y - centre[g, 1]
                for k in range(MAX_FACTORS):
                    dx -= marker.loadings[k, g, 0] * slot.factor[k]
                    dy -= marker.loadings[k, g, 1] * slot.factor[k]
                precision, terms = marker.precision[g], marker.bias_terms[g]
                distance = dx * (precision[0] * dx + 2 * precision[1] * dy) + precision[2] * dy * dy
                weight = posterior * ((DEGREES_OF_FREEDOM + 2) * slot.variance)
                weight /= DEGREES_OF_FREEDOM * slot.variance + distance
                for j in range(N_BIAS_TERMS):
                    term = weight * terms[j]
                    total.projection[j, 0] += term * dx
                    total.projection[j, 1] += term * dy
                    for k in range(j + 1):
                        total.gram[j, k] += term * terms[k]
                total.distance += weight * distance
                total.n_fitted += posterior
                total.n_confident += posterior > confident_posterior
                total.n_heterozygous += posterior * (g == 1)
                total.n_expected += posterior * expected
        for j in range(_N_SUMS):
            view_scalars(sums)[column * _N_SUMS + j] = sum_lanes(view_floats(total)[j])
