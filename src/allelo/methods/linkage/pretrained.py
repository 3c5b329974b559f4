"""Refine a small batch from the aggregate haplotypes and the marker fits of its model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from allelo.callers.linkage import haplotype_clusters
from allelo.callers.linkage.dtypes import MARKER_FIT
from allelo.callers.linkage.haplotype_model import Panel, compute_switch_rates
from allelo.callers.linkage.marker_fits import update_calls
from allelo.core.batching import split_by_cell_count, split_into_slices
from allelo.execution.executor import Executor
from allelo.methods.default.method import DefaultMethod
from allelo.methods.linkage.cohort_fit import MarkerMap, read_marker_map
from allelo.methods.linkage.patches import Patch
from allelo.methods.linkage.prediction import FLANK_SIZE, select_segment_rows
from allelo.methods.linkage.relabelling import read_blocks
from allelo.methods.linkage.segments import MarkerStatistics, build_call_patch, gather_calls
from allelo.methods.pretrained.base import PretrainedModel
from allelo.methods.pretrained.result_model import (
    HAPLOTYPE_ARRAY,
    LINKAGE_FIT_ARRAY,
    SWITCH_RATE_ARRAY,
    ResultModel,
)
from allelo.numerics.array_types import Integers
from allelo.store.cohort import Cohort

MAX_BATCH_SIZE = 32
"""A larger batch is refined from its own haplotypes, which then outnumber the model's by far."""
FREQUENCY_SCALE = 15
"""The stored integer that represents an allele frequency of 1."""
_MIN_FREQUENCY = 0.01
_MARKERS_PER_FIT = 2048  # each fit numbers its clusters anew, which looks like one crossover


def has_haplotypes(cohort: Cohort) -> bool:
    """Return whether a result or a model file has what ``read_haplotypes`` needs."""
    return cohort.has_array(SWITCH_RATE_ARRAY) and cohort.has_array(LINKAGE_FIT_ARRAY)


def read_haplotypes(
    cohort: Cohort, read_individuals: Callable[[Cohort], Integers], executor: Executor
) -> Integers:
    """Return ``HAPLOTYPE_ARRAY``: as stored, or else fitted to the calls of distinct individuals.

    ``read_individuals`` returns ``Panel.individuals``.
    """
    if cohort.has_array(HAPLOTYPE_ARRAY):
        return cohort.read(HAPLOTYPE_ARRAY)
    panel = Panel.from_samples(read_individuals(cohort), np.flatnonzero(~cohort.is_failed))
    is_linked = [cohort.read(LINKAGE_FIT_ARRAY, block).any(axis=1) for block in cohort.blocks]
    rows = np.flatnonzero(np.concatenate(is_linked))
    parts = [rows[part] for part in split_into_slices(len(rows), _MARKERS_PER_FIT)]
    task = partial(_fit_haplotypes, cohort, panel.members, read_marker_map(cohort))
    stored = np.zeros((cohort.n_markers, haplotype_clusters.N_CLUSTERS), np.uint8)
    results = executor.map_stage("Clustering haplotypes", task, parts)
    for part, frequencies in zip(parts, results, strict=True):
        stored[part] = frequencies
    return stored


def _fit_haplotypes(
    cohort: Cohort, members: Integers, marker_map: MarkerMap, rows: Integers
) -> Integers:
    posteriors = np.concatenate(
        [
            cohort.read("posterior", rows[part]).take(members, axis=1)
            for part in split_by_cell_count(len(rows), cohort.n_samples)
        ]
    )
    rates = compute_switch_rates(marker_map.compute_distances(rows), _read_switch_rate(cohort))
    frequencies = haplotype_clusters.fit_haplotype_clusters(posteriors, rates)
    return np.rint(FREQUENCY_SCALE * frequencies).astype(np.uint8)


def _read_switch_rate(cohort: Cohort) -> float:
    return float(cohort.read(SWITCH_RATE_ARRAY)[0])


def get_linkage_model(cohort: Cohort, pretrained: PretrainedModel | None) -> ResultModel | None:
    """Return ``pretrained`` if it has haplotypes, and calls a small batch without a refit."""
    if not isinstance(pretrained, ResultModel) or pretrained.is_refitted:
        return None
    is_applicable = cohort.n_samples <= MAX_BATCH_SIZE and has_haplotypes(pretrained.cohort)
    return pretrained if is_applicable else None


@dataclass(frozen=True)
class PretrainedRefiner:
    """A ``SegmentRefiner`` that estimates nothing from the batch, and so never relabels."""

    method: DefaultMethod
    pretrained: ResultModel
    marker_map: MarkerMap
    switch_rate: float

    @classmethod
    def from_model(cls, method: DefaultMethod, pretrained: ResultModel) -> Self:
        """The store must already hold the model's ``HAPLOTYPE_ARRAY``, at its own markers."""
        switch_rate = _read_switch_rate(pretrained.cohort)
        return cls(method, pretrained, read_marker_map(method.cohort), switch_rate)

    def refine_segment(self, segment: slice) -> tuple[list[Patch], MarkerStatistics]:
        """Return the changes to the store, and the statistics of the segment's markers."""
        cohort, statistics = self.method.cohort, MarkerStatistics.create_empty(segment)
        start, stop = max(segment.start - FLANK_SIZE, 0), segment.stop + FLANK_SIZE
        rows = start + np.flatnonzero(self.marker_map.is_eligible[start:stop])
        (fits,) = self.pretrained.read_arrays([LINKAGE_FIT_ARRAY], rows)
        rows, fits = rows[is_linked := fits.any(axis=1)], fits[is_linked]
        if not len(inner := select_segment_rows(rows, segment)):
            return [], statistics
        posteriors = cohort.read("posterior", rows)
        frequencies = cohort.read(HAPLOTYPE_ARRAY, rows) / np.float32(FREQUENCY_SCALE)
        priors = haplotype_clusters.predict_from_clusters(
            posteriors,
            frequencies.clip(_MIN_FREQUENCY, 1 - _MIN_FREQUENCY),
            compute_switch_rates(self.marker_map.compute_distances(rows), self.switch_rate),
        )
        patches = []
        for block in read_blocks(cohort, inner):
            source, target = np.searchsorted(rows, block.rows), block.rows - segment.start
            calls = gather_calls(self.method, block, posteriors[source], priors[source])
            records = fits[source].view(MARKER_FIT)[:, 0]
            updates = update_calls(calls, records, keep_unchanged=False)
            patch, statistics.changes[target] = build_call_patch(cohort, block.rows, updates)
            statistics.fits[target], statistics.discordance[target] = records, updates.discordance
            patches.append(patch)
        return [Patch.from_parts(patches)], statistics
