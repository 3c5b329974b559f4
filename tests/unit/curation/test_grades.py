"""The grade of a marker that has several plots."""

import polars as pl

from allelo.curation.grades import aggregate_marker_grades
from allelo.validator.qc_flags import QcFlag


def test_plots_with_nothing_to_call_decide_only_a_marker_that_has_no_other():
    empty = "fail", 0.0, "empty", QcFlag.NOTHING_TO_CALL.value, False
    rows = [(0, *empty), (0, "pass", 0.9, None, 0, True), (0, *empty), (1, *empty), (1, *empty)]
    columns = ["row", "grade", "pass_probability", "reasons", "qc_flags", "is_reviewed"]
    markers = aggregate_marker_grades(pl.DataFrame(rows, columns, orient="row"))
    assert markers.rows() == [(0, "pass", 0.9, None, True), (1, "fail", 0.0, "empty", False)]
