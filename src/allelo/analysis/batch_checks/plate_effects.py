"""Test every marker's plates against each other while it is called, and report the outcome."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from allelo.analysis.batch_checks.markers import select_marker_ranges
from allelo.callers import default
from allelo.core.batching import split_into_slices
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_name_list
from allelo.execution.executor import Executor
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.base import ArrayShapes, BlockResult, Method, call_with_imputation
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.cohort_model import read_cohort_model
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.reductions import average_probes
from allelo.quality import plate_effects
from allelo.quality.plate_effects import MIN_PLATE_CALLS, PlateCalibration, PlateComparison
from allelo.store.cohort import Cohort

PLATE_EFFECT_ARRAY = "marker_plate_effect"
_CALIBRATION_FRACTION, _MIN_MARKERS, _MAX_MARKERS = 0.005, 32, 128


@dataclass(frozen=True)
class PlateEffectTest:
    """The plate-against-the-rest test, calibrated for one cohort and method."""

    method: Method
    model: default.CohortModel
    calibration: PlateCalibration
    keeps_calls: bool

    @classmethod
    def from_method(cls, method: Method, executor: Executor) -> Self | None:
        """Call a few markers to learn how much each plate usually differs from the rest.

        Returns None if the cohort has too few plates or markers for the test.
        """
        cohort = method.cohort
        n_plates = cohort.arrays.get_shape("plate_id")[0]
        n_markers = int(
            np.clip(_CALIBRATION_FRACTION * cohort.n_markers, _MIN_MARKERS, _MAX_MARKERS)
        )
        if n_plates < 2 or cohort.n_observations < 2 * MIN_PLATE_CALLS:
            return None
        if not (ranges := select_marker_ranges(cohort, n_markers, np.ones(cohort.n_markers, bool))):
            return None
        rows, model = np.concatenate(ranges), read_cohort_model(cohort)
        batches = split_into_slices(len(rows), cohort.metadata.block_size)
        task = partial(_compare_rows, method, model)
        parts = executor.map(task, [rows[batch] for batch in batches])
        if not (comparisons := [comparison for part in parts for comparison in part]):
            return None
        calibration = PlateCalibration.from_comparisons(comparisons, n_plates)
        if not np.isfinite(calibration.displacement).any():
            return None
        return cls(method, model, calibration, cohort.metadata.options.keep_suspect_calls)

    @property
    def n_plates(self) -> int:
        return len(self.calibration.displacement)

    @property
    def array_shapes(self) -> ArrayShapes:
        return {PLATE_EFFECT_ARRAY: (self.n_plates,)}

    def call_block(self, block: SignalBlock) -> BlockResult:
        """Call a block with ``method``, and flag the affected plates.

        An artefact distorts the fit of its whole marker. So, unless ``keeps_calls``, such a marker
        is called again without the affected plates, which replaces its posteriors and its arrays.
        """
        posteriors, arrays = call_with_imputation(self.method, block)
        is_affected = self.find_affected_plates(block, posteriors)
        if len(index := np.flatnonzero(is_affected.any(axis=1))) and not self.keeps_calls:
            is_excluded = is_affected[index][:, block.plate]
            remainder = _select_markers(block, index)
            remainder.signal[is_excluded] = np.nan
            second = call_with_imputation(self.method, remainder)
            posteriors = _replace_rows(
                posteriors, index, second.posteriors * ~is_excluded[..., None]
            )
            arrays = {
                name: _replace_rows(arrays[name], index, second.arrays[name]) for name in arrays
            }
        return BlockResult(posteriors, arrays | {PLATE_EFFECT_ARRAY: is_affected})

    def find_affected_plates(self, block: SignalBlock, posteriors: Floats) -> Booleans:
        """Return where a plate's calls are an artefact: shape (markers, plates of the cohort).

        Positions are measured only at the markers whose genotype frequencies differ by plate.
        """
        is_affected = np.zeros((len(block.rows), self.n_plates), bool)
        plates, column = _index_plates(block)
        if len(plates) < 2:
            return is_affected
        counts = plate_effects.count_plate_genotypes(posteriors, column, len(plates))
        if len(index := np.flatnonzero(plate_effects.flag_divergent_markers(counts))):
            points = _transform_block(_select_markers(block, index), self.model)
            moments = plate_effects.sum_plate_moments(
                posteriors[index], column, len(plates), points
            )
            calibration = self.calibration.select_plates(plates)
            is_affected[index[:, None], plates] = plate_effects.find_plate_effects(
                moments, calibration
            )
        return is_affected


def count_plate_effects(cohort: Cohort) -> tuple[Integers, Integers]:
    """Return the rows of the markers with a plate effect, and each plate's number of them."""
    rows, counts = [np.empty(0, int)], np.zeros(cohort.arrays.get_shape("plate_id")[0], int)
    for block in cohort.blocks if cohort.has_array(PLATE_EFFECT_ARRAY) else []:
        is_affected = cohort.read(PLATE_EFFECT_ARRAY, block)
        rows.append(block.start + np.flatnonzero(is_affected.any(axis=1)))
        counts += is_affected.sum(axis=0)
    return np.concatenate(rows), counts


def read_affected_plots(cohort: Cohort, rows: slice) -> Booleans:
    """Return whether each plot holds a plate with a plate effect: shape (markers, plots)."""
    is_plot_affected = np.zeros((rows.stop - rows.start, len(cohort.layout.plot_plates)), bool)
    if cohort.has_array(PLATE_EFFECT_ARRAY):
        marker, plate = np.nonzero(cohort.read(PLATE_EFFECT_ARRAY, rows))
        is_plot_affected[marker, cohort.layout.get_plot_indices(plate)] = True
    return is_plot_affected


def diagnose_plate_effects(cohort: Cohort) -> list[Diagnostic]:
    """Return a warning that names the affected plates, the worst first, and their markers."""
    rows, counts = count_plate_effects(cohort)
    if not len(rows):
        return []
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    plates = cohort.arrays.read_text("plate_id").gather(order).fill_null("unnamed")
    markers = cohort.markers["marker"].gather(rows)
    outcome = "kept as requested" if cohort.metadata.options.keep_suspect_calls else "withheld"
    message = (
        f"At {format_name_list(markers, 'marker')}, the calls on "
        f"{format_name_list(plates, 'plate')} differ from those of the other plates in a way that "
        f"ancestry does not explain. Those calls were {outcome}, and their plots graded fail. "
        "Review the plots, and repeat a plate that has many (see plates.tsv)."
    )
    return [make_diagnostic("plate_effect", message, markers=markers, plates=plates)]


def _compare_rows(
    method: Method, model: default.CohortModel, rows: Integers
) -> list[tuple[Integers, PlateComparison]]:
    comparisons = []
    for block in read_signal_blocks(method.cohort, rows, normalise=not method.uses_raw_signal):
        plates, column = _index_plates(block)
        if len(plates) > 1:
            posteriors, points = method.call_block(block).posteriors, _transform_block(block, model)
            moments = plate_effects.sum_plate_moments(posteriors, column, len(plates), points)
            comparisons.append((plates, plate_effects.compare_plates(moments)))
    return comparisons


def _index_plates(block: SignalBlock) -> tuple[Integers, Integers]:
    """Return the plates with enough diploid observations, and each observation's index in them."""
    is_diploid = block.ploidy == 2
    is_tested = np.bincount(block.plate, is_diploid) >= MIN_PLATE_CALLS
    indices = np.where(is_tested, is_tested.cumsum() - 1, -1)
    return np.flatnonzero(is_tested), np.where(is_diploid, indices[block.plate], -1)


def _select_markers(block: SignalBlock, index: Integers) -> SignalBlock:
    return replace(block, rows=block.rows[index], signal=block.signal[index])


def _replace_rows(values: Array, index: Integers, rows: Array) -> Array:
    """Return a copy, since a method may return a view of an array that it keeps."""
    values = values.copy()
    values[index] = rows
    return values


def _transform_block(block: SignalBlock, model: default.CohortModel) -> Floats:
    signal = average_probes(block.signal)[:, :, None]
    return default.transform_signal(replace(block, signal=signal), model)
