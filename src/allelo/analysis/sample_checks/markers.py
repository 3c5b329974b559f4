"""Select the markers on which samples are checked."""

import numpy as np

from allelo.core.batching import CELLS_PER_BLOCK, choose_block_size, split_into_slices
from allelo.genetics.chromosomes import Region
from allelo.genetics.genotypes import NO_CALL
from allelo.numerics.array_types import Integers
from allelo.numerics.indexing import find_block_boundaries
from allelo.store.cohort import Cohort

_MAX_MARKERS, _MIN_MARKERS = 16_384, 1024
_MAX_MARKER_FRACTION = 1 / 4  # bounds the share of a run that the checks take
_UNTHINNED_MARKERS, _MAX_UNTHINNED_CELLS = (4096, _MAX_MARKERS), 1 << 22  # the least and the most
_MAX_CELLS = 2**28  # markers times samples; packed genotypes then take 100 MB
_MIN_RUN_LENGTH = 16
_MIN_TASK_MARKERS = 48  # in a biobank, a task with fewer would mostly copy its sums


def list_eligible_markers(cohort: Cohort) -> Integers:
    """Return the rows of the autosomal markers that were called and pass the filters."""
    is_called = cohort.read("marker_has_signal") & ~cohort.is_uncallable
    return np.flatnonzero((cohort.regions == Region.AUTOSOME) & is_called & ~cohort.is_filtered)


def select_markers(rows: Integers, n_samples: int, *, n_runs: int, reduction: int = 1) -> Integers:
    """Return about ``n_runs`` evenly spaced runs of ``rows``, since reading decodes whole chunks.

    ``reduction`` divides the limit on the number of markers.
    """
    limit = _limit_markers(len(rows), n_samples, reduction)
    return _select_runs(rows, limit, max(limit // n_runs, _MIN_RUN_LENGTH))


def select_blocks(cohort: Cohort, rows: Integers) -> list[Integers]:
    """Return the ``rows`` in evenly spaced chunks, of which none is decoded in vain, by task."""
    size = choose_block_size(cohort.n_observations * cohort.n_probes)
    rows = _select_runs(rows, _limit_markers(len(rows), cohort.n_samples), size)
    boundaries = find_block_boundaries(rows, size)
    step = -(-_MIN_TASK_MARKERS // size)
    return np.split(rows, boundaries[step - 1 :: step])


def _limit_markers(n_markers: int, n_samples: int, reduction: int = 1) -> int:
    limit = np.clip(_MAX_CELLS // n_samples, _MIN_MARKERS, _MAX_MARKERS)
    unthinned = np.clip(_MAX_UNTHINNED_CELLS // n_samples, *_UNTHINNED_MARKERS)
    return int(min(limit, max(_MAX_MARKER_FRACTION * n_markers, unthinned))) // reduction


def _select_runs(rows: Integers, limit: int, run_length: int) -> Integers:
    if len(rows) <= limit:
        return rows
    runs = np.append(0, np.diff(rows // run_length) != 0).cumsum()
    n_selected = max(round((runs[-1] + 1) * limit / len(rows)), 1)
    selected = ((np.arange(n_selected) + 0.5) * (runs[-1] + 1) / n_selected).astype(int)
    return rows[np.isin(runs, selected)][:limit]


def split_into_tasks(cohort: Cohort, rows: Integers) -> list[Integers]:
    """Split ``rows`` into multiples of 8, so that each task packs whole bytes."""
    n_bytes = CELLS_PER_BLOCK // (16 * cohort.n_observations * cohort.n_probes)
    return [rows[part] for part in split_into_slices(len(rows), 8 * max(n_bytes, 2))]


def read_diploid_genotypes(cohort: Cohort, rows: Integers) -> Integers:
    """Return genotype codes of shape (rows, samples), with no call where a sample is haploid."""
    genotypes = cohort.read_genotypes(rows)
    if not cohort.is_polyploid and (cohort.regions[rows] != Region.AUTOSOME).any():
        genotypes[cohort.get_ploidy(rows) != 2] = NO_CALL
    return genotypes
