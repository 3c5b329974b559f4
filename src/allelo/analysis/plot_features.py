"""Compute the validator's features of a cohort's plots, and label them from a review."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from allelo.core.batching import split_by_cell_count
from allelo.curation.decision_log import Decision, DecisionLog
from allelo.curation.decision_matching import match_calls, match_grades
from allelo.curation.review_overlay import apply_decisions
from allelo.genetics.chromosomes import Region
from allelo.genetics.observations import PADDING_SAMPLE, WellFlag
from allelo.methods.cohort_model import read_cohort_model
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.reductions import average_probes, count_prior_occurrences
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort
from allelo.validator.cluster_geometry import PlotArrays
from allelo.validator.features import (
    MAX_ERROR_RATE,
    FeatureMedians,
    PlotFeatures,
    add_relative_features,
    compute_feature_medians,
    compute_plot_features,
)

type PlotIndices = tuple[Integers, Integers]
"""For each plot: its marker's index among the rows that were read, and its plate's index."""

_MAX_DROPOUT_FRACTION = 1 / 3
"""Up to this fraction of wells without signal is attributed to the DNA, and not to the assay."""
_REFERENCE_CELLS, _MIN_REFERENCE_MARKERS, _MAX_REFERENCE_MARKERS = 300_000, 30, 1000


class PlotFeatureExtractor(NamedTuple):
    """Computes plot features, both absolute and relative to the cohort's ``medians``."""

    reader: PlotReader
    medians: FeatureMedians

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Take the medians over the middle autosomal markers, which are adjacent and read fast."""
        reader, is_autosomal = PlotReader.from_cohort(cohort), cohort.regions == Region.AUTOSOME
        rows = np.flatnonzero((is_autosomal | ~is_autosomal.any()) & ~cohort.is_uncallable)
        n_rows = max(_REFERENCE_CELLS // cohort.n_observations, _MIN_REFERENCE_MARKERS)
        n_rows = min(n_rows, _MAX_REFERENCE_MARKERS)
        rows = rows[max(len(rows) - n_rows, 0) // 2 :][:n_rows] if len(rows) else np.arange(1)
        batches = np.array_split(rows, -(-len(rows) // cohort.metadata.block_size))
        parts = [compute_plot_features(reader.read_plots(batch)[1]) for batch in batches]
        features = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return cls(reader, compute_feature_medians(features))

    def extract_features(self, rows: Rows) -> tuple[PlotIndices, PlotFeatures]:
        """Return the plots of these markers, and their features."""
        indices, plots = self.reader.read_plots(rows)
        features = compute_plot_features(plots)
        return indices, add_relative_features(features, self.medians)


class PlotReader(NamedTuple):
    """Reads the points and calls of plots.

    Attributes
    ----------
    gain, heterozygosity : float32, shape (samples,)
        The factor that scales each sample's typical A + B to 1, and its relative odds of AB.
    """

    cohort: Cohort
    gain: Floats
    heterozygosity: Floats

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Take the sample effects from the stored cohort model."""
        model = read_cohort_model(cohort)
        typical_total = model.prior.typical_signal * model.effects.relative_intensity
        gain = 1 / np.where(typical_total > 0, typical_total, np.inf)
        return cls(cohort, gain.astype(np.float32), model.effects.heterozygosity.astype(np.float32))

    def read_plots(self, rows: Rows) -> tuple[PlotIndices, PlotArrays]:
        """Return the plots of these markers. A point that was not to be called has ploidy 0."""
        cohort = self.cohort
        signal = average_probes(cohort.read("signal", rows))
        ploidy = cohort.get_ploidy(rows) * ~cohort.is_failed
        ploidy[~cohort.read("marker_has_signal", rows) | cohort.is_uncallable[rows]] = 0
        if cohort.layout.has_wells:
            return self._read_plate_plots(rows, signal, ploidy)
        signal = cohort.layout.drop_controls(signal, axis=1)
        a, b = signal[..., 0] * self.gain, signal[..., 1] * self.gain
        genotype, quality = cohort.read_genotypes(rows), cohort.read("call_GQ", rows)
        heterozygosity = np.broadcast_to(self.heterozygosity, ploidy.shape)
        plots = PlotArrays(a, b, genotype, quality, ploidy, heterozygosity)
        return (np.arange(len(ploidy)), np.zeros(len(ploidy), int)), plots

    def _read_plate_plots(
        self, rows: Rows, signal: Floats, ploidy: Integers
    ) -> tuple[PlotIndices, PlotArrays]:
        cohort = self.cohort
        sample, plate, _ = cohort.read_observations(rows)
        if cohort.n_probes == 1:
            terms = np.take_along_axis(cohort.read("plot_frame", rows), plate[:, :, None], axis=1)
            signal = (signal - terms[..., :2]) / terms[..., 2:]  # baseline, then scale
        else:  # hybridisation signals have no baseline
            signal = signal * self.gain[sample.clip(0), None]
        wells = WellsByPlot.from_cohort(cohort, rows)
        calls = cohort.read("observation_genotype", rows), cohort.read("observation_quality", rows)
        well_ploidy = np.take_along_axis(ploidy, sample.clip(0), axis=1) * (sample >= 0)
        heterozygosity = self.heterozygosity[sample.clip(0)]
        by_well: list[Array] = [signal[..., 0], signal[..., 1], *calls, well_ploidy, heterozygosity]
        plots = PlotArrays(*map(wells.group_values, by_well))
        has_no_signal = cohort.read("observation_flag", rows) == WellFlag.NO_SIGNAL
        is_dropout = wells.group_values(has_no_signal) & (plots.ploidy > 0)
        max_dropouts = _MAX_DROPOUT_FRACTION * (plots.ploidy > 0).sum(axis=1)
        is_sporadic = is_dropout.sum(axis=1) <= max_dropouts
        plots.ploidy[is_dropout & is_sporadic[:, None]] = 0
        return wells.plot_indices, plots


class WellsByPlot(NamedTuple):
    """Maps each filled well from ``source``, (marker, observation), to ``target``, (plot, slot)."""

    plot_indices: PlotIndices
    source: tuple[Integers, Integers]
    target: tuple[Integers, Integers]

    @classmethod
    def from_cohort(cls, cohort: Cohort, rows: Rows) -> Self:
        """Group the wells of these markers by marker and plate."""
        sample, plate, _ = cohort.read_observations(rows)
        marker, well = np.nonzero(sample != PADDING_SAMPLE)
        n_plates = len(cohort.layout.plot_plates)
        keys, plot = np.unique(marker * n_plates + plate[marker, well], return_inverse=True)
        return cls(np.divmod(keys, n_plates), (marker, well), (plot, count_prior_occurrences(plot)))

    def group_values(self, values: Array) -> Array:
        """Rearrange (markers, observations) as (plots, wells), padded with zeros."""
        shape = len(self.plot_indices[0]), self.target[1].max(initial=0) + 1
        grouped = np.zeros(shape, values.dtype)
        grouped[self.target] = values[self.source]
        return grouped


def read_training_examples(path: Path) -> pl.DataFrame | None:
    """Return the ``marker``, ``plate``, ``is_pass`` and features of a result's reviewed plots.

    The features describe each plot before review. A plot fails if it was graded fail, or if more
    than ``MAX_ERROR_RATE`` of its calls were edited. Returns None if no plot has been reviewed.
    """
    cohort = Cohort.from_result(path)
    decisions = DecisionLog(cohort.arrays.directory).decisions
    edits = [decision for decision in decisions if decision.wells]
    applied = match_calls(cohort, edits)[0]["row", "plate"].unique(maintain_order=True)
    markers = cohort.markers["marker"]
    implied = [Decision(markers[row], plate, "pass") for row, plate in applied.rows()]
    grades = (
        match_grades(cohort, [*implied, *decisions])
        .drop_nulls(["row", "plot"])
        .unique(["row", "plot"], keep="last")
    )
    if grades.is_empty():
        return None
    rows = grades["row"].unique().sort().to_numpy()
    extractor, edited = PlotFeatureExtractor.from_cohort(cohort), apply_decisions(cohort, edits)
    batches = split_by_cell_count(len(rows), cohort.n_observations)
    return (
        pl.concat(_tabulate_features(extractor, edited, rows[batch]) for batch in batches)
        .join(grades, on=["row", "plot"], maintain_order="left")
        .with_columns(
            pl.col("plate").fill_null(str(path)),  # on arrays, the run is the batch
            is_pass=(pl.col("grade") == "pass") & pl.col("is_accurate"),
        )
        .drop("row", "plot", "grade", "is_accurate")
    )


def _tabulate_features(
    extractor: PlotFeatureExtractor, edited: Cohort, rows: Integers
) -> pl.DataFrame:
    """Return the features of these markers' plots, with ``row``, ``plot`` and ``is_accurate``."""
    (marker, plot), features = extractor.extract_features(rows)
    original_calls = extractor.reader.read_plots(rows)[1].genotype
    edited_calls = extractor.reader._replace(cohort=edited).read_plots(rows)[1].genotype
    n_edited = ((original_calls >= 0) & (original_calls != edited_calls)).sum(axis=1)
    n_called = np.exp(features["log_wells"]).round() * features["call_rate"]
    return pl.DataFrame(features).with_columns(
        row=pl.Series(rows[marker], dtype=pl.UInt32),
        plot=pl.Series(plot, dtype=pl.UInt32),
        is_accurate=n_edited <= MAX_ERROR_RATE * n_called + 1e-9,
    )
