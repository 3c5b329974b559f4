"""The stage that grades the plots."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from allelo.analysis.batch_checks import plate_effects
from allelo.analysis.dosage_grades import grade_dosage_plots
from allelo.analysis.plot_features import PlotFeatureExtractor, PlotReader
from allelo.core.batching import split_by_cell_count
from allelo.curation.grades import build_variant_filters, read_plot_grades
from allelo.methods.pretrained.grades import MarkerGrades
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.pipeline.stages.state import RunState
from allelo.store.arrays import ArrayStore
from allelo.store.chunks import Rows
from allelo.validator.network import PASS_THRESHOLD, Validator
from allelo.validator.qc_flags import QcFlag, compute_qc_flags, find_unclustered_plots


class _PlotGrader(NamedTuple):
    """Grades diploid plots with the validator, and small or rejected ones as ``--model`` does."""

    extractor: PlotFeatureExtractor
    validator: Validator
    model_grades: MarkerGrades | None

    @classmethod
    def from_state(cls, state: RunState) -> Self:
        model_grades = state.pretrained.grades if state.pretrained else None
        return cls(PlotFeatureExtractor.from_cohort(state.cohort), state.validator, model_grades)

    def compute_grades(self, rows: Rows) -> tuple[Floats, Integers]:
        """Return the pass probabilities and the QC flags, of shape (markers, plots)."""
        cohort = self.extractor.reader.cohort
        plots, features = self.extractor.extract_features(rows)
        shape = len(cohort.regions[rows]), len(cohort.layout.plot_plates)
        probability, flags = np.full(shape, np.nan, np.float32), np.zeros(shape, np.uint32)
        is_clustered = ~find_unclustered_plots(features)
        probability[plots] = self.validator.predict_pass_probability(features) * is_clustered
        flags[plots] = compute_qc_flags(features, is_failed=probability[plots] <= PASS_THRESHOLD)
        if self.model_grades:
            self.model_grades.override_plots(cohort, rows, probability, flags)
        return probability, flags


def grade_plots(state: RunState) -> None:
    """Store each plot's pass probability and QC flags, and each marker's VCF filters."""
    store, cohort = state.store, state.cohort
    for name in "plot_pass_probability", "plot_flaws":
        store.allocate_array(name, (cohort.n_markers, len(cohort.layout.plot_plates)))
    if cohort.is_polyploid:
        task = partial(_grade_dosage_rows, store, PlotReader.from_cohort(cohort))
    else:
        task = partial(_grade_rows, store, _PlotGrader.from_state(state))
    state.executor.run_stage("Grading plots", task, cohort.blocks)
    _write_filters(state)


def regrade_plots(state: RunState, rows: Integers, is_discordant: Booleans) -> None:
    """Grade the markers at ``rows`` again, and fail those in ``is_discordant``.

    A marker that a plate effect or the model's review failed keeps its grade.
    """
    store, cohort = state.store, state.cohort
    probability, flags = store.read("plot_pass_probability"), store.read("plot_flaws")
    is_overridden = flags & (QcFlag.PLATE_EFFECT | QcFlag.FAILED_IN_MODEL).value > 0
    rows = rows[~is_overridden[rows].any(axis=1)]
    batches = [
        rows[part]
        for part in split_by_cell_count(len(rows), cohort.n_observations * cohort.n_probes)
    ]
    task = _PlotGrader.from_state(state).compute_grades
    for batch, grades in zip(batches, state.executor.map(task, batches), strict=True):
        probability[batch], flags[batch] = grades
    probability[is_discordant] = 0
    flags[is_discordant] |= QcFlag.LINKAGE_DISCORDANCE.value
    store.write_array("plot_pass_probability", probability)
    store.write_array("plot_flaws", flags)
    _write_filters(state)
    del state.cohort  # it has cached the filters


def _write_filters(state: RunState) -> None:
    rows = np.arange(state.cohort.n_markers)
    state.store.write_array(
        "variant_filter", build_variant_filters(read_plot_grades(state.cohort), rows)
    )


def _grade_dosage_rows(store: ArrayStore, reader: PlotReader, rows: slice) -> None:
    probability, flags = grade_dosage_plots(reader, rows)
    store.write_rows("plot_pass_probability", rows, probability)
    store.write_rows("plot_flaws", rows, flags)


def _grade_rows(store: ArrayStore, grader: _PlotGrader, rows: slice) -> None:
    probability, flags = grader.compute_grades(rows)
    is_affected = plate_effects.read_affected_plots(grader.extractor.reader.cohort, rows)
    probability[is_affected] = 0
    flags[is_affected] |= QcFlag.PLATE_EFFECT.value
    store.write_rows("plot_pass_probability", rows, probability)
    store.write_rows("plot_flaws", rows, flags)
