"""How the observations of ``signal`` map to samples and plots, on arrays and on plates."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl

from allelo.genetics.genotypes import NO_CALL, call_from_posteriors, compute_consensus_posteriors
from allelo.genetics.observations import Observations, WellFlag
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.store.arrays import ArrayReader
from allelo.store.chunks import Rows

OBSERVATION_ARRAYS = "observation_sample", "observation_plate", "observation_well"
"""The stored array for each field of ``Observations``, in order."""


class ObservationLayout(ABC):
    """The mapping from observations (scans or wells) to samples and plots.

    Attributes
    ----------
    has_wells
        Whether there are wells to report on. Use it for features that only plate assays have;
        where both layouts answer the same question, call a method.
    call_arrays
        The per-observation arrays that ``aggregate_posteriors`` returns.
    """

    has_wells: ClassVar[bool]
    call_arrays: ClassVar[tuple[str, ...]] = ()

    def __init__(self, arrays: ArrayReader) -> None:
        self._arrays = arrays

    @property
    @abstractmethod
    def plot_plates(self) -> pl.Series:
        """The plate name of each of a marker's plots."""

    def read_observations(self, rows: Rows) -> Observations:
        """Return index arrays that broadcast to shape (markers, observations)."""
        return Observations(*(self._arrays.read(name, rows) for name in OBSERVATION_ARRAYS))

    @abstractmethod
    def get_plot_indices(self, plate: Integers) -> Integers:
        """Return the index into ``plot_plates`` of observations on the given plates."""

    @abstractmethod
    def compute_assayed_mask(self, rows: Rows) -> Booleans:
        """Return whether each sample has an observation; broadcasts to (markers, samples)."""

    @abstractmethod
    def read_observation_genotypes(self, rows: Rows, genotypes: Integers) -> Integers:
        """Return each observation's call, given the samples' ``genotypes`` at these markers."""

    @abstractmethod
    def read_observation_qualities(self, rows: Rows) -> Integers:
        """Return the GQ of each observation's call, with shape (markers, observations)."""

    @abstractmethod
    def read_observation_flags(self, rows: Rows) -> Integers:
        """Return each observation's ``WellFlag``; broadcasts to (markers, observations)."""

    @abstractmethod
    def add_observation_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        """Set ``plate`` to that of the plot, and add a ``key`` from ``well`` and ``sample``.

        With the marker, they identify an observation even after its sheet or layout is corrected.
        """

    @abstractmethod
    def drop_controls(self, values: Array, axis: int) -> Array:
        """Remove from an observation axis the controls that every marker shares."""

    @abstractmethod
    def aggregate_posteriors(
        self, posteriors: Floats, ploidy: Integers, rows: Rows
    ) -> tuple[Floats, dict[str, Array]]:
        """Return the samples' posteriors, and the values of ``call_arrays`` by name.

        Parameters
        ----------
        posteriors : float32, shape (markers, observations, genotypes)
        ploidy : int8, shape (markers, observations)
        """


class ArrayLayout(ObservationLayout):
    """Scans, which every marker shares. Each sample has one, and each marker has one plot."""

    has_wells = False

    @cached_property
    def plot_plates(self) -> pl.Series:
        return pl.Series([None], dtype=pl.String)

    @cached_property
    def _scans(self) -> Observations:
        return super().read_observations(slice(None))

    def read_observations(self, rows: Rows) -> Observations:
        return self._scans

    def get_plot_indices(self, plate: Integers) -> Integers:
        return np.zeros_like(plate)

    def compute_assayed_mask(self, rows: Rows) -> Booleans:
        if not self._arrays.has_array("sample_panel"):
            return np.ones((1, 1), bool)
        return self._arrays.read("marker_in_panel", rows)[:, self._arrays.read("sample_panel")]

    def read_observation_genotypes(self, rows: Rows, genotypes: Integers) -> Integers:
        (sample,) = self._scans.sample
        return np.where(sample >= 0, genotypes.take(sample.clip(0), axis=1), np.int8(NO_CALL))

    def read_observation_qualities(self, rows: Rows) -> Integers:
        return self.read_observation_genotypes(rows, self._arrays.read("call_GQ", rows))

    def read_observation_flags(self, rows: Rows) -> Integers:
        return np.full(self._scans.sample.shape, WellFlag.NONE, np.int8)

    def add_observation_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(plate=pl.lit(None, pl.String), key="sample")

    def drop_controls(self, values: Array, axis: int) -> Array:
        is_sample = self._scans.sample[0] >= 0
        return values if is_sample.all() else values.compress(is_sample, axis)

    def aggregate_posteriors(
        self, posteriors: Floats, ploidy: Integers, rows: Rows
    ) -> tuple[Floats, dict[str, Array]]:
        return self.drop_controls(posteriors, axis=1), {}


class PlateLayout(ObservationLayout):
    """Wells, which differ by marker. A sample may have several, and each plate is a plot."""

    has_wells = True
    call_arrays = "observation_genotype", "observation_quality"

    @cached_property
    def plot_plates(self) -> pl.Series:
        return self._arrays.read_text("plate_id")

    def get_plot_indices(self, plate: Integers) -> Integers:
        return plate

    def compute_assayed_mask(self, rows: Rows) -> Booleans:
        sample = self._arrays.read("observation_sample", rows)
        has_well = np.zeros((len(sample), *self._arrays.get_shape("sample_id")), bool)
        has_well[np.nonzero(sample >= 0)[0], sample[sample >= 0]] = True
        return has_well

    def read_observation_genotypes(self, rows: Rows, genotypes: Integers) -> Integers:
        return self._arrays.read("observation_genotype", rows)

    def read_observation_qualities(self, rows: Rows) -> Integers:
        return self._arrays.read("observation_quality", rows)

    def read_observation_flags(self, rows: Rows) -> Integers:
        return self._arrays.read("observation_flag", rows)

    def add_observation_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(key=pl.coalesce("well", "sample"))

    def drop_controls(self, values: Array, axis: int) -> Array:
        return values

    def aggregate_posteriors(
        self, posteriors: Floats, ploidy: Integers, rows: Rows
    ) -> tuple[Floats, dict[str, Array]]:
        wells = call_from_posteriors(posteriors, ploidy, self._arrays.metadata.options.threshold)
        sample = self._arrays.read("observation_sample", rows)
        (n_samples,) = self._arrays.get_shape("sample_id")
        consensus = compute_consensus_posteriors(posteriors, wells.genotype >= 0, sample, n_samples)
        return consensus, dict(zip(self.call_arrays, (wells.genotype, wells.quality), strict=True))
