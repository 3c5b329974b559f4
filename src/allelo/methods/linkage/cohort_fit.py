"""Fit the haplotype model to a cohort, if neighbouring markers predict its calls."""

from functools import partial
from typing import NamedTuple

import numpy as np

from allelo.callers.linkage.haplotype_model import HaplotypeModel, Panel, compute_map_distances
from allelo.callers.linkage.measurement import fit_switch_rate
from allelo.core.batching import split_by_cell_count
from allelo.execution.executor import Executor
from allelo.genetics.chromosomes import Region
from allelo.genetics.genotypes import POSTERIOR_SCALE
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.indexing import select_evenly
from allelo.store.cohort import Cohort

MIN_PANEL_SIZE = 12
MIN_ALLELE_FREQUENCY, MIN_ALLELE_COUNT = 0.02, 2.5
"""Too few haplotypes carry a rarer allele to predict it, so its marker is left as it is."""
_N_PILOT_WINDOWS, _PILOT_WINDOW_SIZE = 8, 96
_RECOMBINING_REGIONS = Region.AUTOSOME, Region.X, Region.PAR


class MarkerMap(NamedTuple):
    """Each marker's contig and position, and whether it takes part in the refinement."""

    contigs: Integers
    positions: Integers
    is_eligible: Booleans

    def compute_distances(self, rows: Integers) -> Floats:
        """Return the map distance from each of the ascending ``rows`` to the next."""
        return compute_map_distances(self.contigs[rows], self.positions[rows])


class CohortLinkage(NamedTuple):
    """What the tasks of a refinement share."""

    model: HaplotypeModel
    marker_map: MarkerMap


def fit_linkage(cohort: Cohort, individuals: Integers, executor: Executor) -> CohortLinkage | None:
    """Fit the model on windows of the calls. Return None if neighbours do not predict them.

    ``individuals``, of shape (samples,), is equal for samples that were found to be duplicates.
    """
    marker_map, usable = read_marker_map(cohort), np.flatnonzero(~cohort.is_failed)
    panel = Panel.from_samples(individuals, usable)
    rows = _select_pilot_rows(np.flatnonzero(marker_map.is_eligible))
    if len(panel.members) < MIN_PANEL_SIZE or not len(rows):
        return None
    batches = [rows[part] for part in split_by_cell_count(len(rows), cohort.n_samples)]
    posteriors = np.concatenate(
        list(executor.map(partial(_read_posteriors, cohort, panel.members), batches))
    )
    is_common = flag_common_markers(posteriors, np.ones(len(panel.members), np.float32))
    switch_rate = fit_switch_rate(
        posteriors[is_common], marker_map.compute_distances(rows[is_common])
    )
    if switch_rate is None:
        return None
    return CohortLinkage(HaplotypeModel(panel, switch_rate), marker_map)


def flag_common_markers(posteriors: Integers, sample_weights: Floats) -> Booleans:
    """Return where both alleles are common, from stored ``posteriors`` (markers, samples, 3)."""
    counts = sample_weights @ (posteriors > POSTERIOR_SCALE // 2)
    n_minor = counts[:, 1] + 2 * np.minimum(counts[:, 0], counts[:, 2])
    min_count = np.maximum(MIN_ALLELE_COUNT, MIN_ALLELE_FREQUENCY * 2 * counts.sum(axis=1))
    return np.asarray(n_minor >= min_count)


def read_marker_map(cohort: Cohort) -> MarkerMap:
    """Return the map, in which placed and called markers of recombining regions are eligible."""
    contigs, positions = cohort.read("variant_contig"), cohort.read("variant_position")
    is_placed = (cohort.read("contig_id") != "0")[contigs] & (positions > 0)
    is_called = cohort.read("marker_has_signal") & ~cohort.is_uncallable
    return MarkerMap(
        contigs, positions, is_placed & is_called & np.isin(cohort.regions, _RECOMBINING_REGIONS)
    )


def _select_pilot_rows(rows: Integers) -> Integers:
    """Return evenly spaced windows of consecutive ``rows``."""
    windows = np.arange(len(rows)) // _PILOT_WINDOW_SIZE
    return rows[np.isin(windows, select_evenly(np.unique(windows), _N_PILOT_WINDOWS))]


def _read_posteriors(cohort: Cohort, samples: Integers, rows: Integers) -> Integers:
    return cohort.read("posterior", rows).take(samples, axis=1)
