"""Test a run's summary, its diagnostics, and the conditions that set the exit status."""

import json
import pickle
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest

import allelo
from allelo.analysis.quality_gate import QualityGate
from allelo.curation.decision_log import DECISION_LOG_FILE


def test_summary_lists_errors_first_and_serialises_to_json(tmp_path):
    """Each sample has two wells with opposite homozygotes, as if the wells were mislabelled."""
    signals = ["900,50", "40,950"]
    rows = [f"s{well // 2},snp,P,W{well},{signals[well % 2]}" for well in range(24)]
    (tmp_path / "wells.csv").write_text("\n".join(["sample,marker,plate,well,x,y", *rows, ""]))
    summary = allelo.call(tmp_path / "wells.csv", tmp_path / "out").summary
    first, *others = summary.diagnostics
    assert (first.code, first.severity) == ("systematic_replicate_conflicts", "error")
    assert summary.alarms == [first.message]
    assert summary.notes == [diagnostic.message for diagnostic in summary.diagnostics]
    (conflicts,) = (item for item in others if item.code == "replicate_conflicts")
    assert (conflicts.markers, conflicts.plates) == (("snp",), ("P",))
    assert json.loads(json.dumps(asdict(summary)))["diagnostics"][0]["code"] == first.code


@pytest.fixture
def mostly_failed(tmp_path):
    """A table in which 20 of 24 samples have no intensities."""
    genotypes = np.random.default_rng(0).integers(3, size=(24, 60))
    signals = ["900,50", "500,500", "40,950"]
    rows = [
        f"s{sample},m{marker},{signals[genotype] if sample < 4 else 'NaN,NaN'}"
        for (sample, marker), genotype in np.ndenumerate(genotypes)
    ]
    (tmp_path / "table.csv").write_text("\n".join(["sample,marker,x,y", *rows, ""]))
    return tmp_path / "table.csv"


def test_headline_counts_called_samples_and_mass_failure_is_error(run_cli, mostly_failed, tmp_path):
    process = run_cli("call", mostly_failed, "-o", tmp_path / "out")
    assert process.exit_code == 0
    assert "\nCalled 4 of 24 samples" in process.stdout
    assert process.stdout.startswith("Error (failed_samples): Set aside 20 samples")
    assert "<b>4</b>of 24 samples called" in (tmp_path / "out/report.html").read_text()


def test_call_builds_summary_once_despite_review_log(mostly_failed, tmp_path, monkeypatch):
    first = allelo.call(mostly_failed, tmp_path / "out")
    log = first.folder / DECISION_LOG_FILE
    log.parent.mkdir(exist_ok=True)
    log.touch()
    monkeypatch.delattr("allelo.api.result.build_summary")
    assert allelo.call(mostly_failed, first.folder, force=True).summary == first.summary


def test_violated_gate_writes_result_and_exits_with_3(run_cli, mostly_failed, tmp_path):
    process = run_cli("call", mostly_failed, "-o", tmp_path / "out", "--json", "--fail-on", "error")
    assert process.exit_code == 3
    assert "fail_on matches failed_samples" in process.stderr
    assert process.stdout == (tmp_path / "out/summary.json").read_text()
    summary = json.loads(process.stdout)
    assert (summary["n_samples"], summary["n_called_samples"]) == (24, 4)
    assert summary["diagnostics"][0]["samples"] == [f"s{index}" for index in range(4, 24)]


def test_violated_gate_raises_error_that_holds_result(mostly_failed, tmp_path):
    with pytest.raises(allelo.QualityGateError) as raised:
        allelo.call(mostly_failed, tmp_path / "out", fail_on="failed_samples")
    assert pickle.loads(pickle.dumps(raised.value)).result.summary.n_called_samples == 4


@pytest.mark.parametrize(
    ("gate", "n_violations"),
    [
        (QualityGate(["error", "sex_mismatch"], min_call_rate=0.95), 0),
        (QualityGate(["warning"]), 1),
        (QualityGate(["info"]), 1),
        (QualityGate(["contamination"], min_call_rate=0.96), 2),
    ],
)
def test_gate_selects_by_code_severity_and_call_rate(result, gate, n_violations):
    diagnostics = [allelo.Diagnostic("contamination", "warning", "")]
    summary = replace(result.summary, call_rate=0.95, diagnostics=diagnostics)
    assert len(gate.list_violations(summary)) == n_violations


@pytest.mark.parametrize(
    ("options", "message"),
    [({"fail_on": "contaminaton"}, "Choose from contamination"), ({"min_call_rate": 98}, "0 to 1")],
)
def test_invalid_gate_is_rejected_before_reading_input(tmp_path, options, message):
    with pytest.raises(allelo.AlleloError, match=message):
        allelo.call(tmp_path / "absent.csv", tmp_path / "out", **options)


def test_summary_file_follows_exports_and_review(result, tmp_path):
    directory = shutil.copytree(result.folder, tmp_path / "copy")
    path = directory / "summary.json"
    original = json.loads(path.read_text())
    allelo.open_result(directory).export("genepop")
    expected = original | {"files": sorted([*original["files"], "genotypes.gen"])}
    assert json.loads(path.read_text()) == expected
    path.write_text("stale")
    (directory / "OUT_OF_DATE.txt").touch()
    allelo.open_result(directory).export()
    assert json.loads(path.read_text()) == expected
    path.write_text('{"version": ')
    allelo.open_result(directory).export("genepop")
    assert json.loads(path.read_text()) == expected
