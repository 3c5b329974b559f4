"""Fit other labellings of ambiguous markers, and let the neighbours choose among them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from allelo.callers import default
from allelo.callers.default.kernels import MAX_EFFECTIVE_POINTS
from allelo.callers.default.mixture import MIN_LABELLING_ODDS, fit_alternative_labellings
from allelo.callers.linkage.haplotype_model import Panel
from allelo.core.batching import CELLS_PER_BLOCK, split_by_cell_count
from allelo.genetics.genotypes import call_from_posteriors
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.base import call_with_imputation
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.cohort_model import CLUSTER_ARRAYS
from allelo.methods.default.method import DefaultMethod
from allelo.methods.pretrained.result_model import CURATED_ARRAY
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.store.cohort import Cohort

MAX_AMBIGUOUS_FRACTION = 0.07
"""Of the markers of a segment. It bounds the time and the memory that alternatives take."""
MIN_AMBIGUOUS_VARIANCE, MIN_AMBIGUOUS_UNCERTAINTY = 2.5, 0.02
"""A marker is ambiguous if its clusters' variance in contrast is this multiple of the median, or if
its calls' mean probability of error is this high."""
MAX_LABELLINGS = 4
MAX_GAP_PER_SAMPLE = 0.7
"""About the most log evidence that linkage can give, and so the largest deficit to consider."""
TEMPERATURE = 2.5
"""Divides the log evidence of labellings, since neither source of evidence is independent."""
MIN_LOG_BAYES_GAIN, MAX_RETAINED_PROBABILITY = 2.0, 0.9
"""A marker is relabelled only if that fits its neighbours better, and changes the choice."""


class Labellings(NamedTuple):
    """Alternative labellings, sorted by marker and then by the evidence of the intensities.

    Attributes
    ----------
    rows : shape (labellings,)
        The marker's row in the store.
    fits : array of LABELLING
    evidence_gaps : shape (labellings,)
        The log evidence below that of the marker's first labelling, per the training samples.
    posteriors : uint16, shape (labellings, samples, 3)
        In their stored form.
    """

    rows: Integers
    fits: Array
    evidence_gaps: Floats
    posteriors: Integers

    @classmethod
    def from_markers(cls, method: DefaultMethod, rows: Integers, panel: Panel) -> Self:
        """Fit the markers at ``rows``, omitting those that admit only one labelling."""
        n_samples = method.cohort.n_samples
        empty = rows[:0], np.zeros(0, default.LABELLING), np.zeros(0)
        parts = [Labellings(*empty, np.zeros((0, n_samples, 3), np.uint16))]
        parts += [_fit_block(method, block, panel) for block in read_blocks(method.cohort, rows)]
        fields = [np.concatenate(values) for values in zip(*parts, strict=True)]
        order = np.argsort(fields[0], kind="stable")
        return cls(*(values[order] for values in fields))

    def compute_probabilities(self, log_bayes_factors: Floats) -> Floats:
        """Return each labelling's probability, or 0 for all of a marker that is not relabelled."""
        _, first, marker = np.unique(self.rows, return_index=True, return_inverse=True)
        scores = (log_bayes_factors - self.evidence_gaps) / TEMPERATURE
        odds = np.exp(scores - np.maximum.reduceat(scores, first)[marker])
        rank = np.empty(len(odds), int)
        rank[np.lexsort((-odds, marker))] = np.arange(len(odds)) - first[marker]
        odds[(odds < MIN_LABELLING_ODDS) | (rank >= default.N_LABELLINGS)] = 0
        probabilities = odds / np.bincount(marker, odds)[marker]
        gain = np.bincount(marker, probabilities * log_bayes_factors) - log_bayes_factors[first]
        is_changed = probabilities[first] < MAX_RETAINED_PROBABILITY
        return np.asarray(probabilities * (is_changed & (gain > MIN_LOG_BAYES_GAIN))[marker])

    def build_clusters(self, rows: Integers, probabilities: Floats) -> Array:
        """Return the relabelled markers at ``rows``, as ``default.fit_clusters`` would."""
        clusters = np.zeros((len(rows), default.N_LABELLINGS), default.LABELLING)
        for target, row in zip(clusters, rows, strict=True):
            index = np.flatnonzero((self.rows == row) & (probabilities > 0))
            index = index[np.argsort(-probabilities[index], kind="stable")]
            target[: len(index)] = self.fits[index]
            target["probability"][: len(index)] = probabilities[index]
        return clusters


def select_ambiguous_markers(cohort: Cohort, rows: Integers, uncertainty: Floats) -> Integers:
    """Return those of ``rows`` whose clusters are wide, or whose calls are uncertain.

    ``uncertainty`` is the mean probability of error of each marker's calls. Clusters from
    ``--model`` qualify only if they were refitted, and markers with a plate effect never do.
    """
    if (cohort.metadata.is_pretrained and not cohort.metadata.is_refitted) or not len(rows):
        return rows[:0]
    counts = cohort.read(CLUSTER_ARRAYS["count"], rows)[:, 0] + 1e-6
    variances = cohort.read(CLUSTER_ARRAYS["covariance"], rows)[:, 0, :, 0] + 1e-6
    variance = np.average(variances, axis=1, weights=counts)
    ambiguity = np.maximum(
        variance / (MIN_AMBIGUOUS_VARIANCE * np.median(variance)),
        np.sqrt(uncertainty.clip(0) / MIN_AMBIGUOUS_UNCERTAINTY),
    )
    if cohort.has_array("marker_plate_effect"):
        ambiguity[cohort.read("marker_plate_effect", rows).any(axis=1)] = 0
    if cohort.has_array(CURATED_ARRAY):
        ambiguity[cohort.read(CURATED_ARRAY, rows)] = 0
    max_count = int(np.ceil(MAX_AMBIGUOUS_FRACTION * len(rows)))
    order = np.argsort(-ambiguity, kind="stable")[:max_count]
    return np.asarray(np.sort(rows[order[ambiguity[order] > 1]]))


def call_from_clusters(
    method: DefaultMethod, block: SignalBlock, clusters: Array
) -> tuple[Integers, dict[str, Array]]:
    """Return the posteriors, in stored form, and the method's arrays that ``clusters`` give."""
    result = call_with_imputation(replace(method, cluster_source=lambda _: clusters), block)
    return _encode_posteriors(method.cohort, result.posteriors), result.arrays


def read_blocks(cohort: Cohort, rows: Integers) -> Iterator[SignalBlock]:
    """Yield the intensities at ``rows`` in blocks of bounded size."""
    cells_per_row = cohort.n_observations * cohort.n_probes
    for part in split_by_cell_count(len(rows), cells_per_row, CELLS_PER_BLOCK // 2):
        yield from read_signal_blocks(cohort, rows[part])


def summarise_probes(method: DefaultMethod, block: SignalBlock) -> SignalBlock:
    """Return ``block`` with one probe a marker."""
    return method.summariser.summarise_block(block).block if method.summariser else block


def _fit_block(method: DefaultMethod, block: SignalBlock, panel: Panel) -> Labellings:
    inputs = default.prepare_kernel_inputs(summarise_probes(method, block), method.model)
    n_fitted = max(int(np.count_nonzero(block.ploidy)), 1)
    # Linkage gives evidence from the training samples only, so that from intensities is scaled.
    n_training = min(len(panel.training), n_fitted)
    scale = min(n_training * (1 / n_fitted + 1 / MAX_EFFECTIVE_POINTS), 1)
    max_gap = MAX_GAP_PER_SAMPLE * n_training / scale
    fits, index, gaps = fit_alternative_labellings(inputs, MAX_LABELLINGS, max_gap)
    has_rival = np.bincount(index)[index] > 1
    fits, index, gaps = fits[has_rival], index[has_rival], gaps[has_rival]
    fits["probability"] = 1
    posteriors = np.empty((len(fits), method.cohort.n_samples, 3), np.uint16)
    for part in split_by_cell_count(len(fits), len(block.ploidy)):
        selected = inputs._replace(points=inputs.points[index[part]])
        prediction = default.predict_genotypes(selected, fits[part, None])
        posteriors[part] = _encode_posteriors(method.cohort, prediction.posteriors)
    return Labellings(block.rows[index], fits, scale * gaps, posteriors)


def _encode_posteriors(cohort: Cohort, posteriors: Floats) -> Integers:
    """Return the stored form of the observations' ``posteriors``, as if all were diploid."""
    posteriors = cohort.layout.drop_controls(posteriors, 1)
    return call_from_posteriors(posteriors, np.full(posteriors.shape[:2], 2, np.int8), 1).posterior
