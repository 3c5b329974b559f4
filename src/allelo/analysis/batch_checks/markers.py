"""Select the markers on which the checks of a whole run are measured."""

import numpy as np

from allelo.core.batching import CELLS_PER_BLOCK
from allelo.genetics.chromosomes import Region
from allelo.numerics.array_types import Booleans, Integers
from allelo.store.cohort import Cohort

_MIN_RANGES, _MAX_RANGES = 6, 16
_CHUNKS_PER_RANGE = 4


def select_marker_ranges(cohort: Cohort, n_markers: int, is_eligible: Booleans) -> list[Integers]:
    """Return up to ``n_markers`` callable autosomal rows, in a few evenly spaced ranges.

    Each range costs the decoding of a chunk, so a store of a few dozen chunks gets fewer ranges.
    """
    rows = np.flatnonzero((cohort.regions == Region.AUTOSOME) & ~cohort.is_uncallable & is_eligible)
    n_chunks = len(rows) * cohort.n_observations * cohort.n_probes // CELLS_PER_BLOCK
    n_ranges = int(np.clip(n_chunks // _CHUNKS_PER_RANGE, _MIN_RANGES, _MAX_RANGES))
    n_ranges = n_ranges if n_chunks > _MIN_RANGES else _MAX_RANGES
    size = -(-n_markers // n_ranges)
    return [part[:size] for part in np.array_split(rows, n_ranges) if len(part)]
