"""A read-only view of a store in the terms of genetics: markers, samples, ploidy and calls."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic
from allelo.genetics.chromosomes import Region, get_chromosome_region, get_ploidy
from allelo.genetics.observations import ChannelState, Observations
from allelo.genetics.sex_systems import SexSystem
from allelo.numerics.array_types import Array, Booleans, Integers
from allelo.store.arrays import ArrayReader
from allelo.store.chunks import Rows
from allelo.store.genotype_codec import decode_genotypes
from allelo.store.layout import ArrayLayout, ObservationLayout, PlateLayout
from allelo.store.metadata import RunMetadata
from allelo.store.result_directory import find_complete_result
from allelo.store.tables import get_sex_system, read_markers, read_samples, read_sex

_NO_GRADES = pl.DataFrame(schema={"row": pl.UInt32, "plot": pl.UInt32, "grade": pl.String})
_NO_CALLS = pl.DataFrame(schema={"row": pl.UInt32, "observation": pl.Int64, "genotype": pl.Int8})


class Cohort:
    """The markers, samples and calls of a store. Markers are sorted by position.

    Properties are cached. ``samples``, ``sex``, ``karyotype`` and ``is_failed`` exist once the
    cohort is fitted, and ``is_filtered`` once it is graded; reading one earlier raises
    ``DamagedStoreError``.

    Attributes
    ----------
    manual_grades
        The ``row``, ``plot`` and ``grade`` of each plot that was graded in review.
    manual_calls
        The ``row``, ``observation`` and ``genotype`` of each call that was changed in review.
    review_diagnostics
        What the review changed. These attributes are empty unless a review has been applied.
    """

    def __init__(
        self,
        arrays: ArrayReader,
        manual_grades: pl.DataFrame = _NO_GRADES,
        review_diagnostics: Sequence[Diagnostic] = (),
        manual_calls: pl.DataFrame = _NO_CALLS,
    ) -> None:
        self.arrays = arrays
        self.manual_grades = manual_grades
        self.manual_calls = manual_calls
        self.review_diagnostics = review_diagnostics

    def __getstate__(self) -> dict[str, object]:
        """Omit the marker table, which is large, and which few of Dask's tasks need."""
        return {name: value for name, value in vars(self).items() if name != "markers"}

    @classmethod
    def from_result(cls, path: Path) -> Self:
        """Open a complete result, given its directory or its store, without its review."""
        return cls(ArrayReader(find_complete_result(path)))

    def read(self, name: str, rows: Rows = slice(None)) -> Array:
        """Return rows of a stored array. In ``signal``, swapped channels are exchanged back."""
        values = self.arrays.read(name, rows)
        if name == "signal" and self.has_array("sample_channel_state"):
            sample = self.read_observations(rows).sample
            is_swapped = (self.channel_states[sample] == ChannelState.EXCHANGED) & (sample >= 0)
            is_swapped = np.broadcast_to(is_swapped, values.shape[:2])
            values[is_swapped] = values[is_swapped][..., ::-1]
        return values

    def has_array(self, name: str) -> bool:
        return self.arrays.has_array(name)

    @property
    def metadata(self) -> RunMetadata:
        return self.arrays.metadata

    @property
    def blocks(self) -> list[slice]:
        return self.arrays.blocks

    @cached_property
    def layout(self) -> ObservationLayout:
        return (PlateLayout if self.metadata.has_wells else ArrayLayout)(self.arrays)

    @property
    def n_markers(self) -> int:
        return self.arrays.get_shape("variant_id")[0]

    @property
    def n_samples(self) -> int:
        return self.arrays.get_shape("sample_id")[0]

    @property
    def n_observations(self) -> int:
        return self.arrays.get_shape("signal")[1]

    @property
    def n_probes(self) -> int:
        return self.arrays.get_shape("signal")[2]

    @cached_property
    def markers(self) -> pl.DataFrame:
        """Each marker's name, position, alleles and ``input_row``; see ``read_markers``."""
        return read_markers(self.arrays)

    @cached_property
    def samples(self) -> pl.DataFrame:
        """Each sample's name, sex, failure and sheet columns; see ``read_samples``."""
        return read_samples(self.arrays)

    @cached_property
    def sex(self) -> Integers:
        return read_sex(self.arrays)

    @property
    def sex_system(self) -> SexSystem:
        return get_sex_system(self.arrays)

    @cached_property
    def karyotype(self) -> Integers:
        """Each sample's ``Karyotype``, as int8. It, and not ``sex``, determines the ploidy."""
        if self.has_array("sample_karyotype"):
            return self.read("sample_karyotype")
        return self.sex_system.get_karyotypes(self.sex)

    @cached_property
    def is_failed(self) -> Booleans:
        """Whether each sample failed quality control, and so was not called."""
        return self.samples["failure"].is_not_null().to_numpy()

    @property
    def channel_states(self) -> Integers:
        """Each sample's ``ChannelState``."""
        if self.has_array("sample_channel_state"):
            return self.read("sample_channel_state")
        return np.full(self.n_samples, ChannelState.AS_READ, np.int8)

    @cached_property
    def is_aligned(self) -> bool:
        """Whether the markers were aligned to a reference genome."""
        return self.has_array("marker_ref")

    @cached_property
    def is_uncallable(self) -> Booleans:
        """Whether each marker is intensity-only, or was zeroed in a cluster file."""
        if self.has_array("marker_is_withheld"):
            return self.read("marker_is_withheld")
        return np.zeros(self.n_markers, bool)

    @cached_property
    def is_filtered(self) -> Booleans:
        """Whether each marker fails a VCF filter."""
        return np.asarray(self.read("variant_filter")[:, 1:].any(axis=1))

    @cached_property
    def regions(self) -> Integers:
        """Each marker's ``Region``, as int8. Do not read it before ``assign_regions`` has run."""
        if self.has_array("marker_region"):
            return self.read("marker_region")
        if not self.is_aligned:
            by_contig = np.array(list(map(get_chromosome_region, self.read("contig_id"))), np.int8)
            return np.asarray(by_contig[self.read("variant_contig")])
        chromosomes = self.arrays.read_text("marker_chromosome")
        by_name = {name: get_chromosome_region(name).value for name in chromosomes.unique()}
        return chromosomes.replace_strict(by_name, return_dtype=pl.Int8).to_numpy()

    @property
    def has_sex_chromosomes(self) -> bool:
        return bool(np.isin(self.regions, [Region.X, Region.Y]).any())

    @cached_property
    def allele_b_index(self) -> Integers:
        """The VCF index of each marker's allele B: 0 for REF, and 1 or 2 for an ALT."""
        if self.is_aligned:
            return self.read("variant_ALLELE_B")
        return np.ones(self.n_markers, np.int8)

    @cached_property
    def sample_ploidy(self) -> Integers:
        """Each sample's number of copies of an autosome, as int8."""
        if self.has_array("sample_ploidy"):
            return self.read("sample_ploidy")
        return np.full(self.n_samples, 2, np.int8)

    @property
    def max_ploidy(self) -> int:
        """The number of alleles in a stored call; ``posterior`` has one more genotype."""
        return int(self.sample_ploidy.max(initial=2))

    @property
    def is_polyploid(self) -> bool:
        """Whether any sample has a ploidy above 2. Every marker is then treated as autosomal."""
        return self.max_ploidy > 2

    def get_ploidy(self, rows: Rows) -> Integers:
        """Return int8 of shape (markers, samples); 0 where a sample lacks the chromosome."""
        if self.is_polyploid:
            return np.tile(self.sample_ploidy, (len(self.regions[rows]), 1))
        regions, inverse = np.unique(self.regions[rows], return_inverse=True)
        return get_ploidy(regions[:, None], self.karyotype)[inverse]  # whole rows copy fastest

    def compute_attempted_mask(self, rows: Rows) -> Booleans:
        """Return where a call is expected, and so counts in call rates: (markers, samples)."""
        is_callable = self.read("marker_has_signal", rows) & ~self.is_uncallable[rows]
        is_assayed = is_callable[:, None] & self.layout.compute_assayed_mask(rows)
        return np.asarray((self.get_ploidy(rows) > 0) & is_assayed)

    def read_observations(self, rows: Rows) -> Observations:
        """Return each observation's sample, plate and well at these markers."""
        return self.layout.read_observations(rows)

    def read_genotypes(self, rows: Rows = slice(None)) -> Integers:
        """Return int8 of shape (markers, samples): the count of B, -1 no call; haploids 0 or 2."""
        return decode_genotypes(self.read("call_genotype", rows), self.allele_b_index[rows])
