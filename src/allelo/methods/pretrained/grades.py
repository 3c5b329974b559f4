"""Carry the grades of a model's markers over to the batch that it calls."""

from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort
from allelo.validator.network import PASS_THRESHOLD
from allelo.validator.qc_flags import QcFlag

MIN_GRADED_POINTS = 20
"""A plot with fewer points says less about its marker than the plot of an earlier result does."""


class MarkerGrades(NamedTuple):
    """A pass probability and ``QcFlag`` bits for each marker; NaN and 0 where it has no plot."""

    probability: Floats
    flags: Integers

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Combine each marker's plots. A manual grade has a probability of 0 or 1.

        A marker that fails with a plot failed in review, there or in the cohort's own model, gets
        ``FAILED_IN_MODEL``.
        """
        probability, flags = cohort.read("plot_pass_probability"), cohort.read("plot_flaws")
        failed_in_model = np.uint32(QcFlag.FAILED_IN_MODEL)
        is_reviewed, manual = flags & failed_in_model > 0, cohort.manual_grades
        cells = manual["row"].to_numpy(), manual["plot"].to_numpy()
        is_passed = (manual["grade"] == "pass").to_numpy()
        probability[cells] = np.where(np.isnan(probability[cells]), np.nan, is_passed)
        is_reviewed[cells] = True
        # The upper median is the plot whose grade is the marker's. NaN sorts last.
        rows, n_plots = np.arange(len(flags)), np.count_nonzero(~np.isnan(probability), axis=1)
        median = rows, np.argsort(probability, axis=1, kind="stable")[rows, n_plots // 2]
        is_failed = probability <= PASS_THRESHOLD
        is_rejected = is_failed[median] & (is_failed & is_reviewed).any(axis=1)
        other_flags = flags[median] & ~failed_in_model
        return cls(probability[median] * ~is_rejected, other_flags | is_rejected * failed_in_model)

    def select_markers(self, rows: Integers) -> Self:
        """Return the grades at ``rows``, where -1 selects a marker without a plot."""
        probability, flags = self.probability[rows], self.flags[rows]
        probability[rows < 0], flags[rows < 0] = np.nan, 0
        return type(self)(probability, flags)

    def override_plots(
        self, cohort: Cohort, rows: Rows, probability: Floats, flags: Integers
    ) -> None:
        """Update the validator's ``probability`` and ``flags``, of shape (markers, plots).

        These grades must be those of the model, in the order of the markers of ``cohort``.
        """
        model_probability, model_flags = self.probability[rows, None], self.flags[rows, None]
        has_both = ~np.isnan(probability) & ~np.isnan(model_probability)
        is_rejected: Booleans = has_both & (model_flags & QcFlag.FAILED_IN_MODEL.value > 0)
        is_small = has_both & (_count_plot_points(cohort, rows) < MIN_GRADED_POINTS)
        np.copyto(probability, model_probability, where=is_small | is_rejected)
        np.copyto(flags, model_flags, where=is_small)
        flags[is_rejected] |= QcFlag.FAILED_IN_MODEL.value


def _count_plot_points(cohort: Cohort, rows: Rows) -> Integers:
    """Return the observations of passing samples; the shape broadcasts to (markers, plots)."""
    sample, plate, _ = cohort.read_observations(rows)
    marker, observation = np.nonzero((sample >= 0) & ~cohort.is_failed[sample.clip(0)])
    counts = np.zeros((len(sample), len(cohort.layout.plot_plates)), np.int32)
    np.add.at(counts, (marker, cohort.layout.get_plot_indices(plate[marker, observation])), 1)
    return counts
