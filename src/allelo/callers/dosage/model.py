"""The dosage caller's data: sample groups, the run's prior, a block's points, and fits.

Arrays with a value for each fit have the fits on their last axis, so that NumPy's loops are long.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from allelo.callers.dosage.curve_prior import CurveMixture
from allelo.callers.dosage.segregation import build_hypotheses
from allelo.numerics.array_types import Floats, Integers

N_LABELLINGS = 3


@dataclass(frozen=True)
class SampleGroups:
    """Sets of samples of one ploidy that share dosage frequencies: families, and the rest.

    Attributes
    ----------
    index : shape (samples,)
        Each sample's group.
    ploidy : shape (groups,)
    parents
        By group, the samples of each declared parent. A parent that was not typed has none.
    """

    index: Integers
    ploidy: Integers
    parents: dict[int, tuple[Integers, Integers]] = field(default_factory=dict)

    @classmethod
    def from_ploidy(cls, sample_ploidy: Integers) -> Self:
        """Return one group for each ploidy."""
        ploidy, index = np.unique(sample_ploidy, return_inverse=True)
        return cls(index, ploidy)

    @property
    def max_ploidy(self) -> int:
        return int(self.ploidy.max())

    @cached_property
    def fractions(self) -> Floats:
        """Each class's fraction of allele B. Genotypes with equal fractions share a class."""
        return np.unique(np.concatenate([np.arange(n + 1) / n for n in self.ploidy.tolist()]))

    def get_classes(self, ploidy: int) -> Integers:
        """Return the class of each dosage of one of the groups' ploidies."""
        return np.searchsorted(self.fractions, np.arange(ploidy + 1) / ploidy)

    def build_initial_weights(self) -> list[Floats]:
        """Return ``DosagePrior.hypothesis_weights`` before any marker is seen."""
        return [build_hypotheses(ploidy).initial_weights for ploidy in self.ploidy.tolist()]


@dataclass(frozen=True)
class DosagePrior:
    """What the markers of a run have in common.

    Attributes
    ----------
    curve_mean, curve_covariance : shapes (6,), (6, 6)
        Of the Student t distribution of the response curves of probes that read one locus.
    paralogue_rate : shape ()
        The fraction of probes that also read a paralogue.
    shape_coefficients : shape (3, shape features)
        Predict a cluster's slope, and the logarithms of its two variances.
    deviation_ratios : shape (2,)
        The variance of a centre about the curve, relative to the cluster's two variances.
    outlier_densities : shape (2,)
        The weighted peak densities of artefacts, and of readings without signal.
    shift_variances : shape (2,)
        The typical variance of a batch's shift in contrast and in strength.
    hypothesis_weights
        For each group, the probability of each of its ploidy's ``Hypotheses``.
    """

    curve_mean: Floats
    curve_covariance: Floats
    paralogue_rate: Floats
    shape_coefficients: Floats
    deviation_ratios: Floats
    outlier_densities: Floats
    shift_variances: Floats
    hypothesis_weights: list[Floats]

    @cached_property
    def curve_mixture(self) -> CurveMixture:
        rate = float(self.paralogue_rate)
        return CurveMixture.from_single_locus(self.curve_mean, self.curve_covariance, rate)


class BlockPoints(NamedTuple):
    """The points of a block's callable observations, which are sorted by group.

    Attributes
    ----------
    values : float32, shape (markers, 4, observations)
        Contrast, strength and 1, which are all 0 for a missing point; and its outlier density.
    columns, sample, batch, precision : shape (observations,)
        The index in the block, the sample, the batch and the inverse of the relative variance.
    group_starts : shape (groups + 1,)
    """

    values: Floats
    columns: Integers
    sample: Integers
    batch: Integers
    precision: Floats
    group_starts: Integers
    groups: SampleGroups

    @property
    def group(self) -> Integers:
        return self.groups.index[self.sample]

    @property
    def n_batches(self) -> int:
        return int(self.batch.max(initial=0)) + 1

    def select_observations(self, indices: Integers) -> Self:
        """Return the observations at ascending ``indices``."""
        return self._replace(
            values=self.values.take(indices, axis=2),
            columns=self.columns[indices],
            sample=self.sample[indices],
            batch=self.batch[indices],
            precision=self.precision[indices],
            group_starts=np.searchsorted(indices, self.group_starts),
        )


class Clusters(NamedTuple):
    """Each class's t distribution, as float32 of shape (classes, fits). The order is stored.

    Attributes
    ----------
    slope
        Of the regression of contrast on strength within the cluster.
    variance, strength_variance
        The squared scales of the contrast about that regression, and of the strength.
    centre_variance, centre_strength_variance
        The posterior variances of the centre, in the same two directions.
    """

    contrast: Floats
    strength: Floats
    slope: Floats
    variance: Floats
    strength_variance: Floats
    centre_variance: Floats
    centre_strength_variance: Floats


class Fits(NamedTuple):
    """Mixtures, any number for each marker, along the last axis.

    Attributes
    ----------
    marker, log_evidence : shape (fits,)
        The index in the block, and the approximate ln marginal likelihood of the labelling.
    curve : shape (6, fits)
    clusters : shape (7, classes, fits)
        The fields of ``Clusters``.
    weights, counts : shape (groups, classes, fits)
        The mixing proportions, and the expected numbers of members.
    shifts : shape (2, batches, fits)
        The shift in contrast and strength of all clusters in each batch.
    """

    marker: Integers
    log_evidence: Floats
    curve: Floats
    clusters: Floats
    weights: Floats
    counts: Floats
    shifts: Floats

    def select_fits(self, indices: Integers) -> Fits:
        """Return the fits at ``indices``."""
        return Fits._make(values.take(indices, axis=-1) for values in self)

    def append_fits(self, other: Fits) -> Fits:
        """Return these fits followed by ``other``."""
        return Fits._make(np.concatenate(pair, axis=-1) for pair in zip(self, other, strict=True))
