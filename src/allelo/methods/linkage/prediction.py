"""Predict the calls of one segment of consecutive markers from their neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from allelo.genetics.genotypes import POSTERIOR_SCALE
from allelo.methods.default.method import DefaultMethod
from allelo.methods.linkage.cohort_fit import CohortLinkage, flag_common_markers
from allelo.methods.linkage.relabelling import Labellings, select_ambiguous_markers
from allelo.numerics.array_types import Floats, Integers

FLANK_SIZE = 32
"""Markers of context on each side of a segment."""
MAX_REQUESTED_POSTERIOR = 0.99
"""Outside the training samples, only calls below this are predicted."""


@dataclass(frozen=True)
class SegmentPrediction:
    """The haplotype model's priors for one segment. Rows are those of the store.

    Attributes
    ----------
    posteriors
        The stored posteriors, from row ``start`` on.
    common_rows
        The segment's eligible markers that have two common alleles.
    priors, prior_rows
        From ``HaplotypeModel.predict_genotypes``, and the marker of each. The first of a marker's
        priors is for its stored calls.
    labellings, labelling_indices
        The alternatives at ambiguous markers, and the index of each in ``priors``.
    """

    posteriors: Integers
    start: int
    common_rows: Integers
    priors: Integers
    prior_rows: Integers
    labellings: Labellings
    labelling_indices: Integers

    @classmethod
    def from_segment(
        cls, method: DefaultMethod, linkage: CohortLinkage, segment: slice
    ) -> Self | None:
        """Predict the common markers and the ambiguous ones. Return None if there are none."""
        cohort, (model, marker_map) = method.cohort, linkage
        start, stop = max(segment.start - FLANK_SIZE, 0), segment.stop + FLANK_SIZE
        eligible = start + np.flatnonzero(marker_map.is_eligible[start:stop])
        if not len(inner := select_segment_rows(eligible, segment)):
            return None
        posteriors = cohort.read("posterior", slice(start, stop))
        training = posteriors.take(model.panel.training, axis=1)
        weights = model.panel.training_weights
        common = eligible[flag_common_markers(training, weights)[eligible - start]]
        certainty = find_max_posteriors(training) @ (weights / weights.sum()) / POSTERIOR_SCALE
        ambiguous = select_ambiguous_markers(cohort, inner, 1 - certainty[inner - start])
        labellings = Labellings.from_markers(method, ambiguous, model.panel)
        chained = np.union1d(common, labellings.rows)
        if not len(select_segment_rows(chained, segment)):
            return None
        is_requested = None
        if cohort.n_samples - cohort.is_failed.sum() > len(weights):
            is_uncertain = (
                find_max_posteriors(posteriors) < MAX_REQUESTED_POSTERIOR * POSTERIOR_SCALE
            )
            is_requested = is_uncertain[chained - start] & ~cohort.is_failed
            is_requested[(chained < segment.start) | (chained >= segment.stop)] = False
        rows = np.concatenate([chained, labellings.rows])
        sources = np.append(chained - start, len(posteriors) + np.arange(len(labellings.rows)))
        order = np.argsort(rows, kind="stable")  # keeps the stored calls before the alternatives
        posteriors = np.concatenate([posteriors, labellings.posteriors])
        markers = np.searchsorted(chained, rows[order])
        distances = marker_map.compute_distances(chained)
        priors = model.predict_genotypes(
            posteriors, sources[order], markers, distances, is_requested
        )
        indices = np.flatnonzero(order >= len(chained))
        common = select_segment_rows(common, segment)
        return cls(posteriors, start, common, priors, rows[order], labellings, indices)

    def get_posteriors(self, rows: Integers) -> Integers:
        """Return the stored posteriors at ``rows``."""
        return self.posteriors[rows - self.start]

    def get_priors(self, rows: Integers) -> Integers:
        """Return the priors of the stored calls at ``rows``."""
        return self.priors[np.searchsorted(self.prior_rows, rows)]

    def average_priors(self, rows: Integers, probabilities: Floats) -> Integers:
        """Return the priors at ``rows``, averaged over ``labellings`` with these probabilities."""
        priors = np.zeros((len(rows), *self.priors.shape[1:]), np.float32)
        for index in np.flatnonzero(np.isin(self.labellings.rows, rows) & (probabilities > 0)):
            target = np.searchsorted(rows, self.labellings.rows[index])
            priors[target] += probabilities[index] * self.priors[self.labelling_indices[index]]
        return np.rint(priors).astype(np.uint8)


def find_max_posteriors(stored: Integers) -> Integers:
    """Return the maximum of the last axis, ten times as fast as ``max`` does on so short a one."""
    return np.asarray(np.maximum(np.maximum(stored[..., 0], stored[..., 1]), stored[..., 2]))


def select_segment_rows(rows: Integers, segment: slice) -> Integers:
    """Return those of ``rows`` that lie in ``segment``."""
    return np.asarray(rows[(rows >= segment.start) & (rows < segment.stop)])
