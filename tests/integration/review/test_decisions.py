"""Review decisions are persisted, matched after a rerun, and applied to every output."""

import gzip
import re
from contextlib import suppress

import numpy as np
import polars as pl
import pytest

import allelo
from allelo import AlleloError
from allelo.analysis.plot_features import read_training_examples
from allelo.curation.decision_log import DECISION_LOG_FILE, Decision, DecisionLog
from allelo.review_ui.app import create_app
from allelo.review_ui.session import ReviewSession
from allelo.store.cohort import Cohort
from allelo.store.result_directory import (
    REVIEW_LOCK,
    has_stale_outputs,
    lock_result,
    mark_outputs_stale,
)


def open_session(directory, plate=None):
    """Return a new session, and the queue index of marker ``first`` on ``plate``."""
    session = ReviewSession(directory, Cohort.from_result(directory))
    plots = session.get_queue_page("first", "all", 0)["plots"]
    (index,) = [plot["queue_index"] for plot in plots if plot["plate"] == plate]
    return session, index


def read_first_calls(directory):
    """Return the genotypes of the first four samples at the first marker."""
    return allelo.open_result(directory).genotypes()[0, :4].tolist()


def get_unapplied(summary):
    """Return the warning about decisions that were not applied, or None."""
    return next((item for item in summary.diagnostics if item.code == "review_not_applied"), None)


def read_first_vcf_record(directory):
    lines = gzip.decompress((directory / "genotypes.vcf.gz").read_bytes()).decode().splitlines()
    return next(line for line in lines if line[0] != "#").split("\t")


def test_export_refreshes_every_output_with_its_recorded_options(run_cli, directory):
    allelo.open_result(directory).export("vcf", probabilities=True)
    session, index = open_session(directory)
    session.set_calls(index, [0, 1], ["BB", None])
    session.set_grades([index], "fail")
    assert (directory / "OUT_OF_DATE.txt").exists()

    assert run_cli("export", directory, "--format", "plink").exit_code == 0
    assert not (directory / "OUT_OF_DATE.txt").exists()
    record = read_first_vcf_record(directory)
    assert record[6] == "FailedPlot"
    assert record[9:11] == ["1/1:.:0,0,1", "./.:.:."]
    assert "first\t2\t-1\t2\t0\t" in (directory / "genotypes.tsv").read_text()
    marker = pl.read_csv(directory / "markers.tsv", separator="\t").row(0, named=True)
    assert (marker["grade"], marker["is_reviewed"], marker["n_bb"]) == ("fail", True, 11)
    assert "Review set 1 grade and 2 calls." in (directory / "report.html").read_text()
    assert allelo.compare(directory, directory / "genotypes.tsv").overall["n_different"] == 0


def test_undo_reverts_one_decision_at_a_time_across_sessions(directory):
    session, index = open_session(directory)
    session.set_calls(index, [0], ["AB"])
    session.set_calls(index, [0, 3], ["BB", "BB"])
    assert read_first_calls(directory) == [2, 1, 2, 2]
    for expected in [1, 1, 2, 0], [0, 1, 2, 0]:
        assert open_session(directory)[0].undo_decision()["plot"]["queue_index"] == index
        assert read_first_calls(directory) == expected
    with pytest.raises(AlleloError, match="nothing to undo"):
        open_session(directory)[0].undo_decision()


def test_decisions_persist_after_forced_rerun_with_more_samples(directory, write_study):
    session, index = open_session(directory)
    session.set_calls(index, [3], ["AB"])
    session.set_grades([index], "fail")
    allelo.call(write_study(n_samples=45, seed=1), directory, export="vcf", force=True)
    record = read_first_vcf_record(directory)
    assert (record[6], record[12]) == ("FailedPlot", "0/1:.")
    assert not (directory / "OUT_OF_DATE.txt").exists()


def test_edit_is_retained_but_not_applied_when_signal_differs(directory, write_study):
    session, index = open_session(directory)
    session.set_calls(index, [0], ["BB"])
    result = allelo.call(write_study("other.csv", genotype_offset=1), directory, force=True)
    assert read_first_calls(directory) == [1, 2, 0, 1]
    assert any("Did not apply 1 edit" in note for note in result.summary.notes)
    assert read_training_examples(directory) is None
    session, index = open_session(directory)
    session.set_calls(index, [0], [None])
    assert get_unapplied(allelo.open_result(directory).summary) is None  # it was reviewed again
    allelo.call(write_study(), directory, force=True)
    assert read_first_calls(directory) == [2, 1, 2, 0]


def test_plate_consensus_reflects_edited_wells_and_failed_plots(copy_result):
    directory = copy_result(2)
    session, index = open_session(directory, plate="P0")
    session.set_calls(index, [0, 1], ["BB", None])
    assert read_first_calls(directory) == [-1, 1, 2, 0]  # S0's wells conflict; S1 is called on P1

    session, index = open_session(directory, plate="P1")
    session.set_grades([index], "fail")
    assert read_first_calls(directory) == [2, -1, 2, 0]
    assert allelo.open_result(directory).markers["grade"][0] == "pass"
    with pytest.raises(AlleloError, match="Pass it before"):
        session.set_calls(index, [30], ["AA"])


def test_set_calls_rejects_heterozygous_male_on_x(tmp_path):
    x, y = [[900, 500, 50, 900]], [[50, 500, 900, 50]]
    sexes, names = ["M", "F", "F", "F"], ["male", "b", "c", "d"]
    allelo.call_arrays(
        x,
        y,
        markers=["first"],
        chromosomes=["X"],
        samples=names,
        sexes=sexes,
        output=tmp_path / "out",
    )
    session, index = open_session(tmp_path / "out")
    with pytest.raises(AlleloError, match="Sample male is haploid"):
        session.set_calls(index, [0, 3], ["AB", "AB"])
    assert DecisionLog(tmp_path / "out").decisions == []


def test_truncated_log_retains_complete_lines_and_accepts_appends(tmp_path):
    decisions = [Decision(name, None, "pass") for name in ("a", "é", "c")]
    log = DecisionLog(tmp_path)
    log.append_decision(decisions[0])
    first_line_size = log.path.stat().st_size
    log.append_decision(decisions[1])
    content = log.path.read_bytes()
    for size in range(first_line_size, len(content) + 1):
        log.path.write_bytes(content[:size])
        DecisionLog(tmp_path).append_decision(decisions[2])
        assert DecisionLog(tmp_path).decisions == (
            decisions if size >= len(content) - 1 else decisions[::2]
        )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{}", "not a review decision"),
        ("???", "not a review decision"),
        ('{"format": 99}', "Upgrade allelo"),
    ],
)
def test_open_result_rejects_corrupt_log_with_file_and_line(directory, line, message):
    (directory / DECISION_LOG_FILE).parent.mkdir()
    (directory / DECISION_LOG_FILE).write_text(f"{line}\n")
    with pytest.raises(AlleloError, match=f"decisions.jsonl, line 1: .*{message}"):
        allelo.open_result(directory)


@pytest.mark.parametrize(
    ("method", "n_plates", "expected"),
    [("auto", 0, [1, 2]), ("auto", 2, [1, 2]), ("sniper-hd", 0, [-1, -1])],
)
def test_pretrained_model_omits_labels_invalidated_by_review(
    write_study, copy_result, tmp_path, method, n_plates, expected
):
    if method == "auto":
        directory = copy_result(n_plates)
    else:
        directory = allelo.call(write_study(), tmp_path / "out", method=method).folder
    for plate_index in range(n_plates or 1):
        session, index = open_session(directory, plate=f"P{plate_index}" if n_plates else None)
        observations = list(range(30 * plate_index, 30 * plate_index + 30))
        session.set_calls(index, observations, ["AB", "BB", None] * 10)
    result = allelo.call(write_study(seed=1, n_plates=n_plates), tmp_path / "new", model=directory)
    assert result.genotypes()[:2, :2].tolist() == [expected, [0, 1]]


def test_review_lock_excludes_runs_and_reviews_but_not_exports(directory, write_study):
    with lock_result(directory, REVIEW_LOCK):
        mark_outputs_stale(directory)
        assert allelo.open_result(directory).export("plink")
        assert has_stale_outputs(directory)  # the review may log more decisions
        with pytest.raises(AlleloError, match="is writing"):
            allelo.call(write_study(), directory, force=True)
        with pytest.raises(AlleloError, match="is writing"):
            allelo.review(directory, browser=False)
    assert not directory.with_name("out.partial").exists()


def test_every_route_requires_token_and_loopback_host(directory):
    app = create_app(open_session(directory)[0], "secret", on_finish=pytest.fail)
    client, body = app.test_client(), {"grade": "fail", "queue_indices": [0]}
    invalid_credentials = [("wrong", "127.0.0.1"), ("é", "127.0.0.1"), ("secret", "other.example")]
    for rule in app.url_map.iter_rules():
        method = "POST" if "POST" in rule.methods else "GET"
        path = re.sub("<int:.*?>", "0", rule.rule).replace("<path:filename>", "review.js")
        for token, host in invalid_credentials:
            response = client.open(
                path.replace("<token>", token), method=method, json=body, headers={"Host": host}
            )
            assert response.status_code in (400, 403), path
    assert client.get("/").status_code == 403
    assert DecisionLog(directory).decisions == []
    assert client.post("/secret/grades", json=body).status_code == 200
    assert "default-src 'self'" in client.get("/secret/overview").headers["Content-Security-Policy"]


@pytest.mark.parametrize("n_plates", [0, 2])
def test_grade_applies_only_to_reviewed_data(write_study, copy_result, n_plates):
    reviewed, directory = write_study(n_plates=n_plates), copy_result(n_plates)
    session, index = open_session(directory, plate="P0" if n_plates else None)
    session.set_grades([index], "fail")
    other = write_study("other.csv", n_plates=n_plates, genotype_offset=1)
    result = allelo.call(other, directory, force=True)
    assert not result.grades["is_reviewed"].any()
    assert any("Did not apply 1 edit" in note for note in result.summary.notes)
    assert get_unapplied(result.summary).markers == ("first",)
    assert allelo.call(reviewed, directory, force=True).grades["is_reviewed"].sum() == 1


def test_invalid_requests_are_refused_with_the_parameter_named(directory):
    client = create_app(open_session(directory)[0], "secret", on_finish=pytest.fail).test_client()
    for path, body, expected in [
        ("queue?filter=odd", None, "filter must be one of"),
        ("queue?start=-1", None, "start must be an index"),
        ("markers/999", None, "row 999"),
        ("grades", [], "list_id must be"),
        ("grades", {"grade": "odd", "queue_indices": [0]}, "grade must be one of"),
        ("grades", {"grade": "pass", "queue_indices": [-1]}, "queue_index -1"),
        ("grades", {"grade": "pass", "list_id": "old"}, "has expired"),
        ("plots/999/refit", {}, "queue_index 999"),
        ("plots/0/calls", {"observations": ["0"], "calls": ["AA"]}, "observations must hold int"),
        ("plots/0/calls", {"observations": [30], "calls": ["AA"]}, "between 0 and 29"),
        ("plots/0/calls", {"observations": [0, 1], "calls": ["AA"]}, "one of calls"),
        ("plots/0/calls", {"observations": [0], "calls": ["BA"]}, "cannot be BA"),
        ("plots/0/calls", {"observations": [0], "calls": ["AAAB"]}, "has ploidy 2"),
        ("samples/30/exclusion", {"is_excluded": True}, "sample 30"),
    ]:
        method = "GET" if body is None else "POST"
        response = client.open(f"/secret/{path}", method=method, json=body)
        assert response.status_code in (400, 409), path
        assert expected in response.json["error"]
    assert DecisionLog(directory).decisions == []


@pytest.mark.parametrize("n_plates", [0, 2])
def test_exclusion_reaches_every_output_until_a_rerun(write_study, copy_result, n_plates):
    study, directory = write_study(n_plates=n_plates), copy_result(n_plates)
    open_session(directory, "P0" if n_plates else None)[0].set_exclusion(1, is_excluded=True)
    result = allelo.open_result(directory)
    result.export()
    assert read_first_vcf_record(directory)[10] == "./.:."
    assert pl.read_csv(directory / "genotypes.tsv", separator="\t")["S1"].max() == -1
    sample = pl.read_csv(directory / "samples.tsv", separator="\t").row(1, named=True)
    assert (sample["failure"], sample["call_rate"]) == ("excluded in review", 0)
    assert result.markers["call_rate", "n_ab"].unique().rows() == [(1, 9)]
    np.testing.assert_allclose(result.posteriors()[:, 1], 1 / 3, atol=1e-3)
    if n_plates:
        wells = pl.read_csv(directory / "wells.tsv", separator="\t").filter(sample="S1")
        assert wells["role", "call"].unique().rows() == [("set aside", None)]

    assert list(allelo.call(study, directory, force=True).summary.set_aside) == ["S1"]
    rerun = write_study("rerun.csv", n_plates=n_plates, genotype_offset=1)
    summary = allelo.call(rerun, directory, force=True).summary
    assert not summary.set_aside
    assert any("Did not apply 1 edit" in note for note in summary.notes)


@pytest.mark.parametrize("n_plates", [0, 1])
def test_refit_extends_corrections_to_the_rest_of_a_cluster(copy_result, n_plates):
    directory = copy_result(n_plates)
    session, index = open_session(directory, "P0" if n_plates else None)
    session.set_calls(index, [*range(0, 30, 3), 1, 4, 7], [None] * 10 + ["AA"] * 3)
    assert session.refit_marker(index)["description"] == "refitted first, changing 7 calls"
    result = allelo.open_result(directory)
    assert result.genotypes()[0].tolist() == [-1, 0, 2] * 10
    assert result.qualities()[0, 1] == -1
    assert result.qualities()[0, 10] >= 10


def test_polyploid_edits_are_dosages(tmp_path):
    dosages = np.random.default_rng(0).binomial(4, 0.5, (20, 120))
    noise = np.random.default_rng(1).normal(1, 0.02, (2, *dosages.shape))
    x, y = (100 + 250 * np.stack([4 - dosages, dosages])) * noise
    markers = ["first", *(f"m{k}" for k in range(19))]
    directory = tmp_path / "out"
    allelo.call_arrays(x, y, markers=markers, ploidy=4, output=directory)
    session, index = open_session(directory)
    duplex = np.flatnonzero(dosages[0] == 2)[:2].tolist()
    session.set_calls(index, duplex, ["ABBB", None])
    result = allelo.open_result(directory)
    assert result.genotypes()[0, duplex].tolist() == [3, -1]
    assert result.posteriors()[0, duplex[0]].tolist() == [0, 0, 0, 1, 0]
    with pytest.raises(AlleloError, match=r"has ploidy 4 .* cannot be AB"):
        session.set_calls(index, duplex[:1], ["AB"])


def test_edit_follows_a_renamed_well_but_not_other_samples_in_it(write_study, copy_result):
    directory = copy_result(1)
    session, index = open_session(directory, "P0")
    session.set_calls(index, [0], ["BB"])
    for seed, expected in (0, 2), (1, 0):  # the same readings, and those of other samples
        path = write_study("renamed.csv", n_plates=1, seed=seed)
        path.write_text(path.read_text().replace("\nS", "\nT"))
        allelo.call(path, directory, force=True, export="none")
        assert read_first_calls(directory)[0] == expected


@pytest.mark.parametrize("is_other_panel", [False, True])
def test_exclusion_does_not_reach_other_data_under_the_same_name(
    write_study, tmp_path, is_other_panel
):
    def write_sparse_study(**options):
        """S1 has wells at only the first two assays."""
        table = pl.read_csv(path := write_study(n_plates=1, **options))
        is_kept = (pl.col("sample") != "S1") | pl.col("marker").is_in(["first", "second"])
        table.filter(is_kept).write_csv(path)
        return path

    directory = allelo.call(write_sparse_study(), tmp_path / "out", export="none").folder
    open_session(directory, "P0")[0].set_exclusion(1, is_excluded=True)
    assert list(allelo.open_result(directory).summary.set_aside) == ["S1"]
    other = write_sparse_study(genotype_offset=1)
    if is_other_panel:
        pl.read_csv(other).with_columns(pl.col("marker") + "b").write_csv(other)
    summary = allelo.call(other, directory, force=True, export="none").summary
    assert not summary.set_aside
    assert get_unapplied(summary).samples == ("S1",)


def test_grading_a_list_keeps_manual_grades(directory):
    session, index = open_session(directory)
    n_plots = session.get_queue_page("", "unreviewed", 0, list_id="list")["n_matches"]
    session.set_grades([index], "fail")
    assert session.set_grades("list", "pass")["description"] == f"passed {n_plots - 1} plots"
    assert allelo.open_result(directory).grades.filter(grade="fail")["marker"].to_list() == [
        "first"
    ]
    with pytest.raises(AlleloError, match="already has a manual grade"):
        session.set_grades("list", "fail")


def test_refit_keeps_a_manual_call_that_equals_the_stored_one(directory):
    session, index = open_session(directory)
    session.set_calls(index, [*range(0, 30, 3), 1, 4, 7, 10], [None] * 10 + ["AA"] * 4)
    session.set_calls(index, [10], ["AB"])
    with suppress(AlleloError):  # a refit that changes nothing is refused
        session.refit_marker(index)
    assert allelo.open_result(directory).genotypes()[0, 10] == 1


def test_unreviewed_replicate_keeps_its_quality_when_another_is_withdrawn(copy_result):
    result = allelo.open_result(copy_result(2))
    expected = result.store.read("observation_quality")[0, :30]
    session, index = open_session(result.folder, "P1")
    session.set_grades([index], "fail")
    reviewed = allelo.open_result(result.folder)
    assert reviewed.qualities()[0].tolist() == expected.tolist()
    error = 1 - reviewed.posteriors()[0].max(axis=1)
    np.testing.assert_allclose(error, 10 ** (-expected / 10), atol=1e-4)


def test_log_never_overwrites_the_lines_of_another_writer(tmp_path):
    first, second = DecisionLog(tmp_path), DecisionLog(tmp_path)
    first.append_decision(Decision("a", None, "fail"))
    with pytest.raises(AlleloError, match="another program"):
        second.append_decision(Decision("b", None, "pass"))
    assert DecisionLog(tmp_path).decisions == first.decisions
    first.path.unlink()
    with pytest.raises(AlleloError, match="another program"):
        first.undo_transaction()
