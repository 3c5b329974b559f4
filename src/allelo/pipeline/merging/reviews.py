"""Combine the batches' grades, and carry their reviews into the log of the merged result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from allelo.curation.decision_log import Decision, DecisionLog
from allelo.curation.grades import build_variant_filters, read_plot_grades
from allelo.methods.pretrained.grades import MIN_GRADED_POINTS
from allelo.pipeline.merging.batch import Batch
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort
from allelo.validator.network import PASS_THRESHOLD
from allelo.validator.qc_flags import QcFlag

_ALL_MARKERS = slice(None)
_EXCHANGED_LETTERS = str.maketrans("AB", "BA")


def write_grades(store: ArrayStore, batches: Sequence[Batch]) -> list[Decision]:
    """Write the filters and, on arrays, the grades. Return the manual grades that still hold."""
    cohort = Cohort(store)
    grades = (
        _carry_plate_grades(cohort, batches)
        if cohort.layout.has_wells
        else _merge_array_grades(store, batches)
    )
    filters = build_variant_filters(read_plot_grades(cohort), np.arange(cohort.n_markers))
    store.write_array("variant_filter", filters)
    return grades


def _carry_plate_grades(cohort: Cohort, batches: Sequence[Batch]) -> list[Decision]:
    """Return the grade of each reviewed plot, since the plots of plates stay apart."""
    markers, plates = cohort.markers["marker"], cohort.layout.plot_plates
    has_plot = ~np.isnan(cohort.read("plot_pass_probability"))
    return [
        Decision(markers[row], plates[plot], grade)
        for batch in batches
        for row, own_plot, grade in _list_manual_grades(batch).iter_rows()
        if has_plot[row, plot := int(batch.plates[own_plot])]
    ]


def _merge_array_grades(store: ArrayStore, batches: Sequence[Batch]) -> list[Decision]:
    """Give each marker its worst grade, since a pass says nothing of another batch's calls.

    A batch too small to be graded counts only at the markers that no other batch can grade.
    """
    (n_markers,) = store.get_shape("variant_id")
    automatic, reviewed = np.full((2, n_markers), np.inf)
    flags, inherited_flags = np.zeros((2, n_markers), np.uint32)
    is_graded, is_rejected, is_accepted = np.zeros((3, n_markers), bool)
    for batch in sorted(batches, key=_is_too_small):
        cohort = batch.cohort
        is_callable = (cohort.read("marker_has_signal") & ~cohort.is_uncallable)[batch.rows]
        probability = batch.read_rows("plot_pass_probability", _ALL_MARKERS)[:, 0]
        is_decisive = (batch.rows >= 0) & is_callable & (not _is_too_small(batch))
        is_counted = is_decisive | ((batch.rows >= 0) & ~is_graded)
        automatic[is_decisive & ~is_graded] = reviewed[is_decisive & ~is_graded] = np.inf
        is_graded |= is_decisive
        is_worse = is_counted & (probability < automatic)
        automatic[is_worse] = probability[is_worse]
        batch_flags = batch.read_rows("plot_flaws", _ALL_MARKERS)[:, 0]
        flags[is_worse] = batch_flags[is_worse]
        inherited_flags |= batch_flags * is_counted & QcFlag.FAILED_IN_MODEL.value
        for row, _, grade in _list_manual_grades(batch).iter_rows():
            (is_accepted if grade == "pass" else is_rejected)[row] = True
            probability[row] = grade == "pass"
        reviewed = np.where(is_counted, np.minimum(reviewed, probability), reviewed)
    store.write_array("plot_pass_probability", automatic[:, None])
    store.write_array("plot_flaws", (flags | inherited_flags)[:, None])
    markers = store.read_text("variant_id")
    rows = np.flatnonzero(is_rejected | (is_accepted & (reviewed > PASS_THRESHOLD))).tolist()
    return [Decision(markers[row], None, "fail" if is_rejected[row] else "pass") for row in rows]


def _is_too_small(batch: Batch) -> bool:
    has_model = batch.cohort.metadata.options.model is not None
    return batch.n_passing_samples < (1 if has_model else MIN_GRADED_POINTS)


def _list_manual_grades(batch: Batch) -> pl.DataFrame:
    """Return the merged ``row``, the batch's ``plot`` and the ``grade`` of each manual grade."""
    grades = batch.open_reviewed().manual_grades
    rows = pl.DataFrame({"own_row": batch.rows}).with_row_index("row")
    grades = grades.select("plot", "grade", own_row=pl.col("row").cast(pl.Int32))
    return grades.join(rows, on="own_row").select("row", "plot", "grade").sort("row", "plot")


def translate_edits(batch: Batch, cohort: Cohort) -> Iterator[Decision]:
    """Yield the batch's edited calls and exclusions, with the names and alleles of ``cohort``."""
    if not (decisions := DecisionLog(batch.directory).decisions):
        return
    samples = batch.name_kept_samples(cohort)
    own_plates, plates = batch.cohort.layout.plot_plates, cohort.layout.plot_plates
    if cohort.layout.has_wells:
        plates = plates.gather(batch.plates)
    plate_names = dict(zip(own_plates, plates, strict=True))
    swapped = set(cohort.markers["marker"].filter(batch.is_swapped))
    for decision in decisions:
        if (exclusion := decision.exclusion) and exclusion["sample"] in samples:
            points = [[m, y, x] if m in swapped else [m, x, y] for m, x, y in exclusion["points"]]
            changes = {"sample": samples[exclusion["sample"]], "points": points}
            yield replace(decision, exclusion=exclusion | changes)
        wells = [
            (_exchange_alleles(well) if decision.marker in swapped else well)
            | {"sample": samples[well["sample"]]}
            for well in decision.wells
            if well["sample"] in samples
        ]
        if wells and decision.plate in plate_names:
            yield Decision(decision.marker, plate_names[decision.plate], wells=wells)


def _exchange_alleles(well: dict[str, Any]) -> dict[str, Any]:
    call = well["call"] and well["call"].translate(_EXCHANGED_LETTERS)[::-1]
    exchanged = well | {"x": well["y"], "y": well["x"], "call": call}
    if call and (posterior := well.get("posterior")):
        exchanged["posterior"] = posterior[len(call) :: -1] + posterior[len(call) + 1 :]
    return exchanged
