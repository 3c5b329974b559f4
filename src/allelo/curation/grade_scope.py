"""Decide whether a manual grade applies to a plot that has been called again.

A grade in the review log names only its plot. When a run replaces a reviewed result, a sample of
each graded plot's points is taken from the old store and looked for in the new one. The points and
the outcome are kept in the new store's metadata, so a later run can apply the grade again.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from allelo.core.errors import InputError
from allelo.curation.decision_log import Decision
from allelo.curation.decision_matching import (
    IS_SAME_POINT,
    MIN_MATCHED_FRACTION,
    N_RECORDED_POINTS,
    iter_keyed_observations,
)
from allelo.numerics.indexing import select_evenly
from allelo.store.cohort import Cohort

type GradeScope = dict[str, Any]
"""``n_points`` reviewed, some of the ``points`` as [sample, key, x, y], and ``applies``."""

_MIN_REVIEWED_FRACTION = 0.5  # of the new plot's points


def find_grade_scopes(
    cohort: Cohort, replaced_directory: Path, decisions: Sequence[Decision]
) -> dict[str, GradeScope]:
    """Return the scope in ``cohort`` of each grade in ``decisions``, by ``Decision.key``."""
    grades = [decision for decision in decisions if decision.grade]
    scopes: dict[str, GradeScope] = {grade.key: {"n_points": 0, "points": []} for grade in grades}
    with suppress(InputError):  # a damaged store cannot show what was reviewed
        replaced = Cohort.from_result(replaced_directory)
        recorded = replaced.metadata.grade_scopes or {}
        scopes |= {key: recorded[key] for key in scopes.keys() & recorded}
        unrecorded = [grade for grade in grades if grade.key not in recorded]
        for grade, points in _iter_plots(replaced, unrecorded):
            indices = select_evenly(np.arange(len(points)), N_RECORDED_POINTS)
            scopes[grade.key] = {"n_points": len(points), "points": points[indices].rows()}
    applicable = {
        grade.key
        for grade, points in _iter_plots(cohort, grades)
        if _is_same_plot(scopes[grade.key], points)
    }
    return {key: scope | {"applies": key in applicable} for key, scope in scopes.items()}


def _iter_plots(
    cohort: Cohort, grades: Sequence[Decision]
) -> Iterator[tuple[Decision, pl.DataFrame]]:
    """Yield each grade whose plot has points in ``cohort``, with their sample, key, x and y."""
    grades_by_plot: dict[tuple[Any, ...], list[Decision]] = defaultdict(list)
    for grade in grades:
        grades_by_plot[grade.marker, grade.plate].append(grade)
    rows = cohort.markers["marker"].is_in([grade.marker for grade in grades]).arg_true().to_numpy()
    for table in iter_keyed_observations(cohort, rows):
        plots = table.drop_nulls(["sample", "x", "y"]).partition_by("marker", "plate", as_dict=True)
        for plot, points in plots.items():
            for grade in grades_by_plot.get(plot, ()):
                yield grade, points["sample", "key", "x", "y"]


def _is_same_plot(scope: GradeScope, points: pl.DataFrame) -> bool:
    """Return whether most recorded points are among ``points``, and most of those were reviewed."""
    if scope["n_points"] < _MIN_REVIEWED_FRACTION * len(points):
        return False
    recorded = pl.DataFrame(scope["points"], points.schema, orient="row").with_row_index()
    matches = recorded.join(points, on="key", suffix="_stored").filter(IS_SAME_POINT)
    return matches["index"].n_unique() >= MIN_MATCHED_FRACTION * len(recorded)
