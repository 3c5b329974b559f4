"""The bounded sample of markers to which the cohort model is fitted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
import polars as pl

from allelo.core.batching import N_LANES
from allelo.execution.executor import Executor
from allelo.genetics.chromosomes import Karyotype, Region
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.pretrained.base import PretrainedModel
from allelo.numerics.array_types import Integers
from allelo.numerics.indexing import select_evenly
from allelo.numerics.reductions import average_probes
from allelo.quality.intensity import MIN_INTENSITY_MARKERS
from allelo.store.cohort import Cohort

_MAX_ARRAY_CELLS = 500_000  # markers times observations, in each region
_MAX_PLATE_CELLS = 5_000_000  # a sample may have been run on only a few of the assays
_CELLS_PER_TASK = 100_000
_MIN_MARKERS_PER_TASK = 2 * N_LANES  # so that the few ambiguous markers leave no lanes idle
_MIN_MARKERS = 300  # overrides the limits on cells
_MAX_MARKERS = {Region.AUTOSOME: 4000, Region.X: 1000} | dict.fromkeys(
    [Region.Y, Region.PAR, Region.MT], 100
)


def read_training_blocks(
    cohort: Cohort, pretrained: PretrainedModel | None, executor: Executor
) -> Iterator[SignalBlock]:
    """Yield evenly spaced markers of each region, with all samples diploid on X and haploid on Y.

    The selection depends on the cohort's size, but not on the block size or the executor.
    """
    max_cells = _MAX_PLATE_CELLS if cohort.layout.has_wells else _MAX_ARRAY_CELLS
    max_markers = max(max_cells // cohort.n_observations, _MIN_MARKERS)
    cells_per_marker = cohort.n_observations * cohort.n_probes
    markers_per_task = max(_CELLS_PER_TASK // cells_per_marker, _MIN_MARKERS_PER_TASK)
    is_callable = ~cohort.is_uncallable & (pretrained.model_rows >= 0 if pretrained else True)
    task_rows = []
    for region, region_limit in _MAX_MARKERS.items():
        rows = np.flatnonzero((cohort.regions == region) & is_callable)
        if n_selected := min(len(rows), max_markers, region_limit):
            selected = select_evenly(rows, n_selected)
            task_rows += np.array_split(selected, -(-n_selected // markers_per_task))
    return chain.from_iterable(executor.map(partial(_read_region_blocks, cohort), task_rows))


def _read_region_blocks(cohort: Cohort, rows: Integers) -> list[SignalBlock]:
    karyotype = Karyotype.XY if cohort.regions[rows[0]] == Region.Y else Karyotype.XX
    return list(read_signal_blocks(cohort, rows, assumed_karyotype=karyotype))


@dataclass(frozen=True)
class TrainingSet:
    """The training blocks in memory, reduced to one probe per marker."""

    blocks: list[SignalBlock]

    @classmethod
    def from_probe_means(cls, blocks: Iterable[SignalBlock]) -> Self:
        """Reduce each block by averaging its probes."""
        return cls(
            [replace(block, signal=average_probes(block.signal)[:, :, None]) for block in blocks]
        )

    def select_regions(self, *regions: Region) -> list[SignalBlock]:
        """Return the blocks of the given regions."""
        return [block for block in self.blocks if block.region in regions]

    @property
    def autosomal_blocks(self) -> list[SignalBlock]:
        """The autosomal and pseudoautosomal blocks; none if they are too few for sample QC."""
        blocks = self.select_regions(Region.AUTOSOME, Region.PAR)
        return blocks if sum(len(block.rows) for block in blocks) >= MIN_INTENSITY_MARKERS else []

    @property
    def qc_blocks(self) -> list[SignalBlock]:
        """The blocks that sample effects are estimated from; never Y, which females lack."""
        return self.autosomal_blocks or [block for block in self.blocks if block.region != Region.Y]

    def exclude_samples(self, failures: pl.Series) -> Self:
        """Return a copy in which the failed samples have ploidy 0."""
        return replace(self, blocks=list(exclude_failed_samples(self.blocks, failures)))


def exclude_failed_samples(
    blocks: Iterable[SignalBlock], failures: pl.Series
) -> Iterator[SignalBlock]:
    """Yield each block with ploidy 0 for the samples whose failure is not null."""
    is_failed = failures.is_not_null().to_numpy()
    return (block.exclude_samples(is_failed) for block in blocks)
