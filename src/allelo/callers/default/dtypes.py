"""Record types and argument tuples of the kernels. Records of float32 alone are held in lanes.

A point is (contrast, strength), a symmetric 2 x 2 matrix is (xx, xy, yy), and an axis of length 3
is otherwise AA, AB, BB.
"""

from typing import NamedTuple

import numpy as np

from allelo.callers.default.model import MAX_FACTORS
from allelo.numerics.array_types import Array

N_LABELLINGS = 3

LABELLING = np.dtype(
    [
        ("probability", "f4"),  # of this labelling, among the marker's labellings
        ("weight", "f4", 5),  # AA, AB, BB (summing to 1), then the null and outlier fractions
        ("tail", "f4", (3, 2)),  # each genotype's fraction in its tails along channels A and B
        ("sensitivity", "f4"),  # log variance of plate shifts and loadings, relative to the prior
        ("count", "f4", 3),
        ("centre", "f4", (3, 2)),
        ("centre_variance", "f4", (3, 3)),
        ("covariance", "f4", (3, 3)),
        ("hemizygous_shift", "f4", (3, 2)),
    ]
)
"""A marker's mixture under one assignment of genotypes to clusters. The field names are stored."""
CLUSTER_FIELDS = LABELLING.names or ()

EM_RUN = np.dtype(
    [
        ("fit", LABELLING),
        ("thresholds", "f4", 2),  # the contrasts that separate the initial AA, AB and BB labels
        ("margin", "f4"),  # points this close to a threshold start in a tail
        ("null_drop", "f4"),  # central points this far below the mean log2 signal start as null
        ("log_evidence", "f4"),
        ("evidence_gain", "f4"),  # in the last step, if there were at least two
        ("penalty", "f4"),  # the part of the log evidence that implausible clusters forfeit
        ("inflation", "f4"),  # the clusters' variance in contrast, relative to the prior
    ]
)
"""The initialisation and the current state of one run of EM on one marker."""

SHIFT = np.dtype([("shift", "f4", (3, 2)), ("variance", "f4", (3, 3))])
"""The posterior of the shift of a marker's centres on one plate, or per unit of a factor."""

COMPONENT = np.dtype(
    [
        ("log_weight", "f4"),  # includes half the log determinant of the precision
        ("mean", "f4", (3, 2)),
        ("precision", "f4", (6, 6)),
        ("variance", "f4", (3, 3)),
        ("shape", "f4", (3, 3)),  # the expected covariance of each cluster
    ]
)
"""A Gaussian prior on the three cluster centres, or on their shifts."""

FREQUENCY = np.dtype([("log_weight", "f4"), ("diploid", "f4", 3), ("log_observed", "f4", 3)])
"""A point of the prior on genotype frequencies: among diploids, and among all observations."""

SLOT = np.dtype(
    [
        ("observation", "i8"),
        ("variance", "f4"),
        ("outlier_density", "f4"),  # over the cube of the variance, as are all densities
        ("heterozygosity", "f4"),  # multiplies the marker's odds of AB
        ("max_odds", "f4"),  # limits the result
        ("weight", "f4"),
        ("factor", "f4", MAX_FACTORS),
    ],
    align=True,
)
"""The index of an observation, with its sample's effects."""

BATCH = np.dtype(
    [("start", "i8"), ("stop", "i8"), ("is_hemizygous", "?"), ("can_shift", "?")], align=True
)
"""A range of slots with the same plate and ploidy."""


class BatchLayout(NamedTuple):
    """The fitted observations as ``SLOT`` records, sorted by ``BATCH`` with hemizygotes last."""

    slots: Array
    batches: Array
    n_factors: int


class KernelPriors(NamedTuple):
    """A ``MarkerPrior`` in the form that the kernels take.

    Attributes
    ----------
    centres : array of COMPONENT
        The mixture prior on the centres.
    shifts : array of COMPONENT
        The priors on plate shifts, on the hemizygous shift, then on each factor's loadings.
    frequencies : array of FREQUENCY
        The prior on genotype frequencies.
    thresholds
        The expected contrasts midway between AA and AB, and between AB and BB.
    """

    centres: Array
    shifts: Array
    frequencies: Array
    thresholds: tuple[float, float]
