"""The working memory of EM, which holds one run in each lane."""

from typing import Any, NamedTuple

import numpy as np

from allelo.callers.default.dtypes import SHIFT
from allelo.callers.default.model import MAX_FACTORS
from allelo.numerics.jit import compile_subroutine
from allelo.numerics.simd import Lanes, LaneView, ScalarView

NULL, OUTLIER = 3, 4  # the classes after AA, AB and BB
PLATE, HEMIZYGOUS, FIRST_FACTOR = range(3)  # indices of ``KernelPriors.shifts``
FIRST_BATCH: Any = np.int64(0)  # for a literal 0, Numba would compile a subroutine again
FIRST_COLUMN = FIRST_BATCH
TILE_SIZE = 16
"""The slots that are evaluated before their moments are summed; they fit the first-level cache."""

POINT = np.dtype([("position", "f4", 2), ("weight", "f4")])
"""A point with its sample's weight, or 0 where it is missing."""

TERM = np.dtype([("x", "f4"), ("y", "f4"), ("weight", "f4"), ("parts", "f4", 3)])
"""A point's displacement from a cluster, its weight there in the M step, and its densities."""
_TILE_POINT = np.dtype([("terms", TERM, 3), ("normaliser", "f4", 2), ("density", "f4")])
"""A normaliser turns a density into a posterior: the first of a homozygote, the second of AB."""
TILE = np.dtype([("points", _TILE_POINT, TILE_SIZE)])

EFFECT = np.dtype(
    [
        ("posterior", SHIFT),
        ("mass", "f4", 3),  # the sum of w z^2
        ("residual", "f4", (3, 2)),  # the sum of w z r
        ("factor_mass", "f4", (3, MAX_FACTORS)),  # the sum of w z f, for each factor's score f
    ]
)
"""A shift of the centres per unit of a covariate z, with its sufficient statistics.

z is the indicator of a batch or the score on a factor. w and r are those of a ``TERM``.
"""

SUMS = np.dtype(
    [
        ("scatter", "f4", (3, 3)),  # the sum of w r r'
        ("n_core", "f4", 3),
        ("n_tail", "f4", (3, 2)),
        ("n_uncalled", "f4", 2),  # nulls and outliers
        ("exposure", "f4", 3),  # the expected count of each genotype per unit of its weight
        ("shift_distance", "f4"),  # the squared Mahalanobis distances of all shifts
        ("shift_dof", "f4"),  # their effective degrees of freedom
    ]
)
"""The sufficient statistics that belong to no single ``EFFECT``."""


class EmState(NamedTuple):
    """Everything that an EM step reads or writes.

    The M step reads ``sums`` and ``effects``, never the points. Whenever it moves a cluster,
    it corrects those statistics for the change in the residuals.
    """

    run: LaneView  # EM_RUN
    sums: LaneView
    points: LaneView  # for each slot
    tile: LaneView  # the points of a TILE
    columns: LaneView  # three floats for each observation, to transpose points and posteriors
    effects: LaneView  # for each batch, then for each factor
    slots: ScalarView
    batches: ScalarView
    n_batches: int
    n_factors: int


@compile_subroutine
def get_log_signal(fit: LaneView, g: int, sign: int) -> Lanes:
    """Return the log2 intensity of cluster ``g`` in channel A (``sign`` -1) or B (``sign`` 1)."""
    return fit.centre[g, 1] + sign / 2 * fit.centre[g, 0]
