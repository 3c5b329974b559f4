"""``allelo merge`` joins batches with their reviews, and reconciles or refuses differences."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.curation.decision_log import DECISION_LOG_FILE, DecisionLog
from allelo.curation.decision_matching import build_exclusion
from allelo.genetics.alleles import reverse_complement_allele
from allelo.store.arrays import ArrayStore
from tests.support.batch_tables import (
    N_MARKERS,
    call_batch,
    edit_calls,
    get_true_genotypes,
    grade_plot,
    simulate_batch,
)
from tests.support.directories import read_directory

MARKER = pl.col("marker")


def get_diagnostics(result):
    return {diagnostic.code: diagnostic for diagnostic in result.summary.diagnostics}


def get_call(result, marker, sample):
    return result.genotypes([marker], [sample]).item()


def test_allelo_bcftools_and_plink_merge_to_the_same_genotypes(
    cohort, run_cli, run_tool, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = pl.read_csv(cohort.truth, separator="\t", n_rows=1).columns[1:]
    options = {"samples": cohort.samples, "export": ["vcf", "plink", "model"]}
    allelo.call(cohort.intensities, "a", markers=cohort.markers, keep_samples=names[:80], **options)
    model = shutil.move("a/clusters.allelo", tmp_path)
    allelo.call(cohort.intensities, "b", model=model, keep_samples=names[80:], **options)
    invocation = run_cli("merge", "a", "b", "-o", "all", "--export", "vcf", "--export", "plink")
    assert invocation.exit_code == 0, invocation.output

    run_tool("bcftools", "merge", "a/genotypes.vcf.gz", "b/genotypes.vcf.gz", "-o", "joined.vcf")
    by_allelo, by_bcftools = (
        sorted(run_tool("bcftools", "query", "-f", "[%ID %SAMPLE %TGT\n]", path).splitlines())
        for path in ("all/genotypes.vcf.gz", "joined.vcf")
    )
    assert by_allelo == by_bcftools
    assert len(by_allelo) == 1200 * len(names)

    by_plink = []
    for inputs in ["all/genotypes"], ["a/genotypes", "--bmerge", "b/genotypes"]:
        run_tool("plink1.9", "--bfile", *inputs, "--allow-no-sex", "--recode", "lgen", "--out", "x")
        rows = map(str.split, Path("x.lgen").read_text().splitlines())
        by_plink.append({(*row[1:3], *sorted(row[3:])) for row in rows})
    assert by_plink[0] == by_plink[1]
    assert len(by_plink[0]) == len(by_allelo)


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    """The second reruns S0 (dead) and S1, lacks m0, adds m40, and differs in m1, m2 and m3."""
    directory = tmp_path_factory.mktemp("arrays")
    first = call_batch(directory / "first", simulate_batch(range(30), dead=[0]))
    is_reversed = MARKER == "m1"
    table = simulate_batch([0, 1, *range(30, 55)], range(1, N_MARKERS + 1), seed=1).with_columns(
        x=pl.when(is_reversed).then("y").otherwise("x"),
        y=pl.when(is_reversed).then("x").otherwise("y"),
    )
    annotation = {
        "allele_a": MARKER.replace_strict({"m1": "G", "m3": "T"}, default="A"),
        "allele_b": MARKER.replace_strict({"m1": "A", "m2": "C", "m3": "C"}, default="G"),
    }
    second = call_batch(directory / "second", table, annotation)
    grade_plot(first, "m5", "fail")
    grade_plot(second, "m5", "pass")
    edit_calls(first, "m6", ["S1"], None)
    edit_calls(second, "m7", ["S1"], None)
    edit_calls(second, "m1", ["S30", "S31", "S32"], "AA")
    return [first.folder, second.folder]


@pytest.fixture(scope="module")
def merged(batches):
    before = list(map(read_directory, batches))
    merged = allelo.merge(batches, batches[0].with_name("merged"), export="vcf", baf_lrr=True)
    assert list(map(read_directory, batches)) == before
    return merged


def test_calls_are_true_apart_from_edits_and_absent_markers(merged):
    expected = get_true_genotypes(range(N_MARKERS + 1), [*range(1, 30), 0, 1, *range(30, 55)])
    expected[[0, 2], 29:] = expected[N_MARKERS, :29] = expected[6, 0] = expected[7, 30] = -1
    expected[1, 31:34] = 2  # AA in the second batch's order
    assert np.array_equal(merged.genotypes(), expected)
    is_called = expected >= 0
    assert np.array_equal(merged.posteriors().argmax(axis=2)[is_called], expected[is_called])


def test_intensities_follow_the_merged_allele_order(merged):
    (signal,) = merged.store.read("signal", slice(1, 2))[:, 34:, 0]
    dosage = np.rint(2 * signal[:, 1] / signal.sum(axis=1))
    assert np.array_equal(dosage, merged.genotypes()[1, 34:])


def test_rerun_replaces_failed_run_and_other_repeat_is_a_replicate(merged):
    samples = merged.samples.filter(pl.col("sample").is_in(["S0", "S1", "S1_2"]))
    assert samples["sample", "batch", "individual"].rows() == [
        ("S1", "first", "S1"),
        ("S0", "second", None),
        ("S1_2", "second", "S1"),
    ]
    assert merged.summary.set_aside == {}


def test_absent_markers_do_not_lower_call_rates(merged):
    assert merged.samples["n_attempted"].to_list() == [40] * 29 + [39] * 27


def test_differences_are_reported(merged):
    diagnostics = get_diagnostics(merged)
    assert diagnostics["batch_allele_order"].markers == ("m1",)
    assert diagnostics["batch_allele_mismatch"].markers == ("m2",)
    assert diagnostics["markers_not_shared"].markers == ("m0", "m2", "m40")
    assert diagnostics["samples_replaced"].samples == ("S0",)
    assert "review_not_applied" not in diagnostics


def test_marker_failed_in_any_review_is_failed(merged):
    assert merged.markers.filter("is_reviewed")["marker", "grade"].rows() == [("m5", "fail")]


@pytest.mark.parametrize(
    ("repeats", "expected"),
    [("last", ["S0", "S1"]), ("keep-all", ["S0", "S1", "S0_2", "S1_2"])],
)
def test_repeat_policies(batches, tmp_path, repeats, expected):
    merged = allelo.merge(batches, tmp_path / "out", repeats=repeats, export="none")
    assert [n for n in merged.samples["sample"] if n.partition("_")[0] in ("S0", "S1")] == expected


def test_merge_into_an_input_keeps_review_and_exports(merged, tmp_path, monkeypatch):
    project = allelo.open_result(shutil.copytree(merged.folder, tmp_path / "project"))
    grade_plot(project, "m8", "fail")
    model = project.export("model")[0]
    third = call_batch(tmp_path / "third", simulate_batch([60, 61], seed=2), model=model)
    monkeypatch.setattr("allelo.core.batching.MAX_MARKERS_PER_BLOCK", 16)
    grown = allelo.merge([project.folder, third.folder], project.folder, force=True)
    assert np.array_equal(grown.genotypes()[:, :-2], merged.genotypes())
    assert np.array_equal(grown.genotypes()[:-1, -2:], get_true_genotypes(range(40), [60, 61]))
    assert grown.markers.filter(grade="fail")["marker"].to_list() == ["m5", "m8"]
    assert grown.samples["batch"].unique().sort().to_list() == ["first", "second", "third"]
    files = json.loads((grown.folder / "summary.json").read_text())["files"]
    assert {"clusters.allelo", "genotypes.vcf.gz"} <= set(files)


def test_repeated_merge_keeps_review_of_merged_result(merged, batches, tmp_path):
    project = allelo.open_result(shutil.copytree(merged.folder, tmp_path / "project"))
    grade_plot(project, "m5", "pass")
    edit_calls(project, "m9", ["S40"], None)
    again = allelo.merge(batches, project.folder, force=True, export="none")
    assert again.markers.filter("is_reviewed")["marker", "grade"].rows() == [("m5", "pass")]
    assert get_call(again, "m9", "S40") == get_call(again, "m6", "S1") == -1


@pytest.mark.parametrize(
    ("table_options", "annotation", "message"),
    [
        ({"plate": "P"}, {}, "platform is plate assays"),
        ({"markers": range(50, 90)}, {}, "shares no marker"),
        ({}, {"allele_b": pl.lit("C")}, "alleles contradict"),
        ({}, {"chromosome": 2}, "positions contradict"),
    ],
)
def test_incompatible_batch_is_refused(batches, tmp_path, table_options, annotation, message):
    other = call_batch(
        tmp_path / "other", simulate_batch(range(60, 70), **table_options), annotation
    )
    with pytest.raises(allelo.InputError, match=message):
        allelo.merge([batches[0], other.folder], tmp_path / "out")
    assert not list(tmp_path.glob("out*"))


def test_ambiguous_marker_on_an_unrelated_strand_is_left_out(tmp_path):
    """Neither marker file names its strand, and the second has the even markers complemented."""
    is_ambiguous = MARKER.is_in(["m0", "m40"])
    is_complemented = MARKER.str.contains("[02468]$")
    allele_b = pl.when(is_ambiguous).then(pl.lit("T")).otherwise(pl.lit("G"))
    first = call_batch(tmp_path / "first", simulate_batch(range(10)), {"allele_b": allele_b})
    annotation = {
        name: pl.when(is_complemented).then(reverse_complement_allele(base)).otherwise(base)
        for name, base in {"allele_a": pl.lit("A"), "allele_b": allele_b}.items()
    }
    second = call_batch(tmp_path / "second", simulate_batch(range(10, 20), range(41)), annotation)
    merged = allelo.merge([first.folder, second.folder], tmp_path / "out", export="none")
    assert get_diagnostics(merged)["batch_allele_mismatch"].markers == ("m0",)
    expected = second.genotypes()
    expected[0] = -1
    assert np.array_equal(merged.genotypes()[:, 10:], expected)


def test_sample_excluded_in_review_is_replaced_by_its_rerun_or_stays_excluded(batches, tmp_path):
    first = allelo.open_result(shutil.copytree(batches[0], tmp_path / "first"))
    exclusions = (build_exclusion(first.store, name, is_excluded=True) for name in ("S1", "S2"))
    DecisionLog(first.folder).append_decision(*exclusions)
    merged = allelo.merge([first.folder, batches[1]], tmp_path / "out", export="none")
    assert merged.summary.set_aside == {"S2": "excluded in review"}
    assert merged.samples.filter(pl.col("sample") == "S1")["batch"].to_list() == ["second"]


def test_same_batch_twice_is_refused(batches, tmp_path):
    with pytest.raises(allelo.InputError, match="given twice"):
        allelo.merge([batches[0], batches[0] / "cohort.vcz"], tmp_path / "out")


def test_wells_of_one_sample_are_pooled_across_plates_of_one_name(tmp_path):
    first = call_batch(tmp_path / "first", simulate_batch(range(30), range(3), plate="P"))
    table = simulate_batch(range(20, 50), range(1, 4), plate="P", seed=1)
    is_mixed_up = (MARKER == "m2") & (pl.col("sample") == "S25")
    is_bb = get_true_genotypes([2], [25]).item() == 2
    table = table.with_columns(
        x=pl.when(is_mixed_up).then(1000 if is_bb else 50).otherwise("x"),
        y=pl.when(is_mixed_up).then(60 if is_bb else 1000).otherwise("y"),
    )
    second = call_batch(tmp_path / "second", table)
    grade_plot(second, "m1", "fail", plate="P")
    edit_calls(second, "m3", ["S21"], None, plate="P")
    merged = allelo.merge([first.folder, second.folder], tmp_path / "out")
    expected = get_true_genotypes(range(4), range(50))
    expected[:2, 30:] = expected[3, :20] = expected[3, 21] = expected[2, 25] = -1
    assert np.array_equal(merged.genotypes(samples=[f"S{n}" for n in range(50)]), expected)
    assert merged.grades.filter("is_reviewed")["marker", "plate"].rows() == [("m1", "P_2")]
    assert len(pl.read_csv(merged.folder / "wells.tsv", separator="\t")) == 180

    for batch in first, second:  # only S25, the sixth of the second batch, differs in ploidy
        ploidy = np.where((np.arange(30) == 5) & (batch is second), 2, 4)
        (batch.folder / DECISION_LOG_FILE).unlink(missing_ok=True)
        ArrayStore(batch.folder).write_array("sample_ploidy", ploidy)
    with pytest.raises(allelo.AlleloError, match=r"ploidy of 1 sample \(S25\)"):
        allelo.merge([first.folder, second.folder], tmp_path / "refused")
