"""Initialise EM runs with pairs of contrast thresholds that label points AA, AB or BB.

``points`` has shape (markers, 2, observations), with NaN where missing.
"""

import numpy as np
from numpy.typing import ArrayLike

from allelo.callers.default.dtypes import EM_RUN
from allelo.callers.default.kernel_inputs import KernelInputs
from allelo.callers.default.kernels.partitions import (
    N_PARTITIONS,
    PARTITION,
    UNBOUNDED_CONTRAST,
    fill_partitions,
)
from allelo.numerics.array_types import Array, Booleans, Floats, Integers

NULL_INTENSITY_DROP = 1.5
"""How far the stronger channel of an initial null is below the marker's mean, in log2."""
MIN_CLUSTER_COUNT = 0.5
MIN_TAIL_COUNT = 2.5
"""Fewer points cannot support a tail of their own."""
MAX_OUTLIER_FRACTION = 0.05

# These are indexed by a pattern of occupied clusters, with bits 1 for AA, 2 for AB and 4 for BB.
_RIVAL_PATTERNS = {1: (2,), 2: (1, 4), 4: (2,), 3: (5, 6), 5: (3, 6), 6: (3, 5)}
_IS_RIVAL = np.array([np.isin(np.arange(8), _RIVAL_PATTERNS.get(own, ())) for own in range(8)])
_THRESHOLD_SIDES = np.array([[0, 0], [1, 1], [-1, 1], [0, 1], [-1, -1], [0, 0], [-1, 0]])
"""Whether each threshold is below all points (-1), between the clusters (0) or above all (1)."""


def initialise_runs(n_runs: int, thresholds: ArrayLike) -> Array:
    """Return ``EM_RUN`` records with ``thresholds``, of shape (2,) or (runs, 2)."""
    runs = np.zeros(n_runs, EM_RUN)
    runs["thresholds"], runs["null_drop"] = thresholds, NULL_INTENSITY_DROP
    return runs


def initialise_rival_runs(fits: Array, is_selected: Booleans) -> tuple[Array, Integers]:
    """Return runs that explain the clusters of the selected ``fits`` otherwise, and their indices.

    Two clusters can take other genotypes, and a lone cluster those of its neighbours. One or two
    points among many may be outliers of the largest cluster. A larger minority of AB also starts in
    the tails, as it may be homozygotes with a variant under the probe.
    """
    counts, contrasts = fits["count"].copy(), fits["centre"][:, :, 0].copy()
    is_occupied = (counts >= MIN_CLUSTER_COUNT) & is_selected[:, None]
    is_rival, majority = _IS_RIVAL[is_occupied @ [1, 2, 4]], counts.argmax(axis=1)
    n_points = counts @ np.ones(3, np.float32)
    n_others = n_points - counts[np.arange(len(counts)), majority]
    max_outliers = np.minimum(MAX_OUTLIER_FRACTION * n_points, MIN_TAIL_COUNT)
    has_outliers = is_selected & (n_others >= MIN_CLUSTER_COUNT) & (n_others < max_outliers)
    is_rival[has_outliers, 1 << majority[has_outliers]] = True
    relabelled, pattern = np.nonzero(is_rival)
    middle = (contrasts * is_occupied) @ np.full(3, 0.5)  # of a pair of clusters
    thresholds = middle[relabelled, None] + UNBOUNDED_CONTRAST * _THRESHOLD_SIDES[pattern]

    n_aa, n_ab, n_bb = counts.T
    tailed = np.flatnonzero(
        is_selected & (n_ab >= MIN_TAIL_COUNT) & (n_ab < np.maximum(n_aa, n_bb))
    )
    aa, ab, bb = contrasts[tailed].T
    index = np.concatenate([relabelled, tailed])
    runs = initialise_runs(
        len(index), np.vstack([thresholds, np.outer(aa + 2 * ab + bb, [0.25] * 2)])
    )
    runs["margin"][len(relabelled) :] = (bb - aa) / 4
    return runs, index


def initialise_alternative_runs(inputs: KernelInputs, rows: Integers) -> tuple[Array, Integers]:
    """Return up to ten runs for each of ``rows``, and the index in ``rows`` of each run.

    Their labels differ from each other, and from those that the thresholds of the prior give.
    """
    slots, partitions = inputs.layout.slots, np.empty((len(rows), N_PARTITIONS), PARTITION)
    buffer = np.empty(len(slots), np.float32)
    fill_partitions(inputs.points, rows, slots, inputs.priors.thresholds, buffer, partitions)
    is_new = partitions["is_new"] > 0
    runs = initialise_runs(int(is_new.sum()), partitions["thresholds"][is_new])
    runs["margin"] = partitions["margin"][is_new]
    return runs, is_new.nonzero()[0]


def compute_call_thresholds(points: Floats, calls: Integers) -> Floats:
    """Return thresholds (markers, 2) that give each genotype as many points as ``calls`` does."""
    x = np.sort(np.nan_to_num(points[:, 0], nan=UNBOUNDED_CONTRAST))
    x = np.pad(x, [(0, 0), (0, 1)], constant_values=UNBOUNDED_CONTRAST)
    n_below = [(np.isfinite(points[:, 0]) & (calls <= g)).sum(axis=1) for g in range(2)]
    return np.take_along_axis(x, np.stack(n_below, axis=1), axis=1)
