"""The status and reasons of samples and plates."""

import polars as pl
import pytest

from allelo.core.diagnostics import make_diagnostic
from allelo.report.statuses import add_plate_statuses, add_sample_statuses

RUN_ERROR = make_diagnostic("ploidy_mismatch", "", severity="error")
RUN_ERROR_REASON = "error in the run: the data do not fit the ploidy"


def build_sample_statuses(call_rates, diagnostics=()):
    """Return the statuses of samples a, b, ... on one plate. One without a call rate has failed."""
    samples = pl.DataFrame({"sample": list("abcdefghij"[: len(call_rates)]), "plate": "P"})
    samples = samples.with_columns(call_rate=pl.Series(call_rates, dtype=pl.Float64))
    samples = samples.with_columns(
        failure=pl.when(pl.col("call_rate").is_null()).then(pl.lit("dim"))
    )
    return add_sample_statuses(
        samples, diagnostics, min_call_rate=0.9, reruns=None, related=pl.DataFrame()
    )


def get_plate_status(changes, *, diagnostics=(), samples=None):
    """Return the status and reasons of a sound plate with ``changes``: wells, or else arrays."""
    values = {"plate": None, "call_rate": 0.99, "is_failed": False, "grade": "pass"}
    values |= {"n_samples": 94, "n_failed_samples": 2, "n_wells": 376, "n_failed_wells": 8}
    values |= {"n_unlike_known": 0, "n_amplified_blanks": 0, "n_in_conflict": 0}
    table = pl.DataFrame(values | changes, schema_overrides={"plate": pl.String})
    plots = table if samples is None else None
    plates = add_plate_statuses(
        table, diagnostics, min_call_rate=0.9, samples=samples, plots=plots, grades=table
    )
    return plates["status", "reasons"].row(0)


def test_sample_to_rerun_is_also_listed_for_checking_unless_it_has_no_calls():
    diagnostics = [make_diagnostic("identity_mismatch", "", samples=["a", "b", "d"])]
    table = build_sample_statuses([0.5, 1, 1, None], diagnostics)
    assert table["status"].to_list() == ["Rerun", "Check", "Pass", "Failed"]
    assert table["needs_check"].to_list() == [True, True, False, False]
    assert table["reasons"][0] == "low call rate; contradicts its declared identity or pedigree"


@pytest.mark.parametrize("call_rate", [0, 1])
def test_nothing_passes_in_a_run_with_an_error(call_rate):
    table = build_sample_statuses([call_rate] * 2, [RUN_ERROR])
    assert (
        table["status", "reasons", "needs_check"].rows() == [("Check", RUN_ERROR_REASON, False)] * 2
    )
    assert get_plate_status({}, diagnostics=[RUN_ERROR]) == ("Check", RUN_ERROR_REASON)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ("Pass", None)),
        ({"n_failed_samples": 39}, ("Check", "39 of 94 samples failed")),
        ({"n_samples": 3, "n_failed_samples": 3}, ("Check", "3 of 3 samples failed")),
        ({"n_failed_wells": 59}, ("Check", "59 of 376 reactions failed")),
        ({"call_rate": 0.7}, ("Check", "low call rate (70.0%)")),
        ({"grade": "fail"}, ("Check", "1 of 1 plot failed")),
        ({"n_amplified_blanks": 1}, ("Check", "no-template controls amplified")),
        ({"is_failed": True, "n_failed_wells": 300}, ("Failed", "300 of 376 reactions failed")),
        ({"is_failed": True, "call_rate": 0.2}, ("Failed", "low call rate (20.0%)")),
    ],
)
def test_plate_passes_only_without_faults(changes, expected):
    assert get_plate_status(changes) == expected


def test_plate_of_arrays_with_many_doubtful_samples_does_not_pass():
    diagnostics = [make_diagnostic("identity_mismatch", "", samples=["a"])]
    for call_rate, expected in [
        (1, ("Pass", None)),
        (0.5, ("Check", "2 of 10 samples to rerun or check")),
    ]:
        samples = build_sample_statuses([1] * 9 + [call_rate], diagnostics)
        status = get_plate_status({"plate": "P"}, diagnostics=diagnostics, samples=samples)
        assert status == expected
