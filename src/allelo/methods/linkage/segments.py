"""Refine one segment of consecutive markers. The segments do not depend on the store's blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from allelo.callers import default
from allelo.callers.linkage.dtypes import MARKER_FIT
from allelo.callers.linkage.marker_fits import (
    CallUpdates,
    PredictedCalls,
    fit_markers,
    update_calls,
)
from allelo.core.batching import split_into_slices
from allelo.genetics.genotypes import POSTERIOR_SCALE, call_from_posteriors
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.default.method import DefaultMethod
from allelo.methods.linkage import relabelling
from allelo.methods.linkage.cohort_fit import CohortLinkage
from allelo.methods.linkage.patches import Patch
from allelo.methods.linkage.prediction import SegmentPrediction, find_max_posteriors
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.store.cohort import Cohort
from allelo.store.genotype_codec import encode_genotypes

CHANGE_KINDS = "added", "withheld", "replaced"
"""The last axis of ``marker_linkage_changes``."""
NO_SIGNAL_POSTERIOR = 0.34
"""A point whose stored posteriors are all below this stays uncalled under any labelling."""
_CELLS_PER_SEGMENT, _MIN_SEGMENT_SIZE, _MAX_SEGMENT_SIZE = 2**21, 160, 8192
_BYTES_PER_CELL, _BATCH_BYTES = 20, 80 * 10**6


def split_into_segments(cohort: Cohort) -> list[slice]:
    """Return the marker rows of each segment."""
    size = np.clip(_CELLS_PER_SEGMENT // cohort.n_samples, _MIN_SEGMENT_SIZE, _MAX_SEGMENT_SIZE)
    return split_into_slices(cohort.n_markers, int(size))


def estimate_segment_memory(cohort: Cohort) -> int:
    """Return the bytes that refining one segment takes."""
    n_cells: int = split_into_segments(cohort)[0].stop * cohort.n_samples
    return _BATCH_BYTES + _BYTES_PER_CELL * n_cells


class MarkerStatistics(NamedTuple):
    """Each marker's values in the arrays ``marker_linkage_*``, and whether it was relabelled."""

    fits: Array
    discordance: Floats
    changes: Integers
    is_relabelled: Booleans

    @classmethod
    def create_empty(cls, segment: slice) -> Self:
        """Return the statistics of markers that are not refined, whose ``MARKER_FIT`` is all 0."""
        size = segment.stop - segment.start
        changes = np.zeros((size, len(CHANGE_KINDS)), np.int32)
        discordance = np.full(size, np.nan, np.float32)
        return cls(np.zeros(size, MARKER_FIT), discordance, changes, np.zeros(size, bool))


class _LabelledBlock(NamedTuple):
    """Markers under their final labelling, in stored form. ``arrays`` is empty unless it is new."""

    block: SignalBlock
    posteriors: Integers
    priors: Integers
    arrays: dict[str, Array]


@dataclass(frozen=True)
class SegmentRefiner:
    """Computes new calls from the stored ones, without writing to the store."""

    method: DefaultMethod
    linkage: CohortLinkage

    @property
    def switch_rate(self) -> float:
        return self.linkage.model.switch_rate

    def refine_segment(self, segment: slice) -> tuple[list[Patch], MarkerStatistics]:
        """Return the changes to the store, and the statistics of the segment's markers."""
        statistics, calls, clusters = MarkerStatistics.create_empty(segment), [], []
        prediction = SegmentPrediction.from_segment(self.method, self.linkage, segment)
        for labelled in self._choose_labellings(prediction) if prediction else ():
            rows, index = labelled.block.rows, labelled.block.rows - segment.start
            predicted = gather_calls(self.method, *labelled[:3])
            fits = self._fit_markers(predicted)
            updates = update_calls(predicted, fits, keep_unchanged=bool(labelled.arrays))
            statistics.fits[index], statistics.discordance[index] = fits, updates.discordance
            patch, statistics.changes[index] = build_call_patch(self.method.cohort, rows, updates)
            calls.append(patch)
            if labelled.arrays:
                statistics.is_relabelled[index] = True
                clusters.append(Patch(rows[None], labelled.arrays))
        patches = [Patch.from_parts(parts) for parts in (calls, clusters) if parts]
        return patches, statistics

    def _choose_labellings(self, prediction: SegmentPrediction) -> Iterator[_LabelledBlock]:
        """Yield the common markers that keep their labelling, and then the relabelled markers."""
        cohort, labellings = self.method.cohort, prediction.labellings
        priors = prediction.priors[prediction.labelling_indices]
        points = np.zeros((len(priors), 2, cohort.n_samples), np.float32)  # only trends use them
        is_diploid = np.ascontiguousarray(cohort.get_ploidy(labellings.rows) == 2)
        fits = self._fit_markers(PredictedCalls(labellings.posteriors, priors, points, is_diploid))
        probabilities = labellings.compute_probabilities(fits["log_bayes_factor"])
        relabelled = np.unique(labellings.rows[probabilities > 0])
        for block in relabelling.read_blocks(
            cohort, np.setdiff1d(prediction.common_rows, relabelled)
        ):
            rows = block.rows
            yield _LabelledBlock(
                block, prediction.get_posteriors(rows), prediction.get_priors(rows), {}
            )
        for block in relabelling.read_blocks(cohort, relabelled):
            clusters = labellings.build_clusters(block.rows, probabilities)
            posteriors, arrays = relabelling.call_from_clusters(self.method, block, clusters)
            best = find_max_posteriors(prediction.get_posteriors(block.rows))
            posteriors[best < NO_SIGNAL_POSTERIOR * POSTERIOR_SCALE] = 0
            yield _LabelledBlock(
                block, posteriors, prediction.average_priors(block.rows, probabilities), arrays
            )

    def _fit_markers(self, calls: PredictedCalls) -> Array:
        panel = self.linkage.model.panel
        return fit_markers(calls, panel.training, panel.training_weights)


def gather_calls(
    method: DefaultMethod, block: SignalBlock, posteriors: Integers, priors: Integers
) -> PredictedCalls:
    """Join the stored ``posteriors`` and the ``priors`` of a block with its points and ploidy."""
    layout, summary = method.cohort.layout, relabelling.summarise_probes(method, block)
    points = layout.drop_controls(default.transform_signal(summary, method.model), 2)
    is_diploid = np.tile(layout.drop_controls(block.ploidy, 0) == 2, (len(points), 1))
    return PredictedCalls(posteriors, priors, np.ascontiguousarray(points), is_diploid)


def build_call_patch(
    cohort: Cohort, rows: Integers, updates: CallUpdates
) -> tuple[Patch, Integers]:
    """Return the updates at ``rows`` in stored form, and each row's counts of ``CHANGE_KINDS``."""
    cells, threshold = updates.cells, cohort.metadata.options.threshold
    markers, samples = np.divmod(cells, cohort.n_samples)
    ploidy = cohort.get_ploidy(rows)[markers, samples, None]
    calls = call_from_posteriors(updates.posteriors[:, None], ploidy, threshold)
    alleles = encode_genotypes(calls.genotype, ploidy, cohort.allele_b_index[rows[markers]])
    before, after = cohort.read_genotypes(rows).take(cells), calls.genotype[:, 0]
    changed = np.flatnonzero(before != after)
    kinds = np.select([before[changed] < 0, after[changed] < 0], [0, 1], 2)
    changes = np.zeros((len(rows), len(CHANGE_KINDS)), np.int32)
    np.add.at(changes, (markers[changed], kinds), 1)
    arrays = {"call_genotype": alleles, "call_GQ": calls.quality, "posterior": calls.posterior}
    values = {name: array[:, 0] for name, array in arrays.items()}
    return Patch(np.stack([rows[markers], samples]), values), changes
