"""The commands' output, files and exit statuses."""

import json
import shutil
import subprocess
import sys

import polars as pl
import pytest

import allelo
from allelo.pipeline.runner import STAGES
from allelo.store.result_directory import mark_outputs_stale


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "allelo", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


def test_help_imports_no_numerical_library():
    imported = list_imported_modules("call", "--help")
    assert "click" in imported
    assert not imported & {"numpy", "numba", "polars", "zarr"}


def test_demo_calls_cohort_and_requires_force_to_repeat(run_cli, tmp_path):
    process = run_cli("demo", "-o", tmp_path)
    assert process.exit_code == 0
    assert " of 192 samples at 2,000 markers; call rate 99." in process.stdout
    assert (tmp_path / "result" / "genotypes.bed").exists()
    assert "Add --force" in run_cli("demo", "-o", tmp_path).stderr
    assert run_cli("demo", "-o", tmp_path, "--force").exit_code == 0


def test_call_prints_progress_and_summary(run_cli, cohort, tmp_path):
    process = run_cli("call", cohort.intensities, "-o", tmp_path, "--progress")
    assert "Calling genotypes" in process.stderr
    n_called = 110 - len(cohort.failed)
    assert process.stdout.startswith(
        f"Called {n_called} of 110 samples at 1,200 markers; call rate"
    )
    assert all(f"  {name}: weak signal" in process.stdout for name in cohort.failed)
    assert " 1,200 plots" in process.stdout.splitlines()[-2]
    listed_files = ["report.html", "genotypes.csv", "genotypes.grid.strand.txt", "related.tsv"]
    assert process.stdout.endswith(f"Results are in {tmp_path}: {', '.join(listed_files)}.\n")
    other_files = ["cohort.vcz", "markers.tsv", "samples.tsv", "summary.json", ".exports.json"]
    other_files += ["allelo_mqc.json", ".files.json"]
    assert {path.name for path in tmp_path.iterdir()} == {*listed_files, *other_files}


def test_default_export_is_matrix_above_spreadsheet_column_limit(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("allelo.export.dispatch._SPREADSHEET_COLUMNS", 1200)
    allelo.call(cohort.intensities, tmp_path)
    assert [path.name for path in tmp_path.glob("genotypes*")] == ["genotypes.tsv"]


def test_export_matches_files_written_by_call(run_cli, result, tmp_path):
    directory = shutil.copytree(
        result.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("genotypes.*")
    )
    process = run_cli("export", directory, "--format", "plink", "--format", "matrix")
    assert "TOP strand" in process.stdout
    for name in "genotypes.bed", "genotypes.fam", "genotypes.tsv":
        assert (directory / name).read_bytes() == (result.folder / name).read_bytes()


def test_export_counts_selected_markers_and_names_provisional_ref(run_cli, result, tmp_path):
    directory = shutil.copytree(result.folder, tmp_path / "copy")
    (tmp_path / "markers").write_text("\n".join(result.markers["marker"][:7]))
    formats = "--format", "vcf", "--format", "matrix"
    process = run_cli("export", directory, *formats, "--keep-markers", tmp_path / "markers")
    *_, strand_line, ref_line = process.stdout.splitlines()
    assert strand_line == "vcf: Markers' alleles: 7 on Illumina's TOP strand."
    assert ref_line.startswith("The VCF's REF is allele A, and provisional.")


def test_inspect_describes_a_result(run_cli, cohort, result):
    description = json.loads(run_cli("inspect", result.folder, "--json").stdout)
    assert (description["n_samples"], description["n_markers"], list(description["set_aside"])) == (
        110,
        1200,
        cohort.failed,
    )
    assert "GenomeStudio Final Report" in run_cli("inspect", result.folder).stdout


def test_inspect_reads_a_current_summary_without_numba(result):
    imported = list_imported_modules("inspect", result.folder)
    assert "allelo.analysis.summary_file" in imported
    assert "numba" not in imported


@pytest.mark.parametrize("state", ["stale", "reviewed", "missing", "truncated"])
def test_inspect_computes_a_summary_that_it_cannot_trust(result, tmp_path, state):
    directory = shutil.copytree(result.folder, tmp_path / "copy")
    expected, path = allelo.inspect(directory), directory / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"call_rate": 0}))
    if state == "stale":
        mark_outputs_stale(directory)
    elif state == "reviewed":
        (directory / "review").mkdir()
        (directory / "review/decisions.jsonl").touch()
    elif state == "missing":
        path.unlink()
    else:
        path.write_text(path.read_text()[:100])
    assert allelo.inspect(directory) == expected


def test_inspect_names_a_missing_genotype_chunk(result, tmp_path):
    directory = shutil.copytree(result.folder, tmp_path / "copy")
    (directory / "cohort.vcz/call_genotype/0.0.0").unlink()
    with pytest.raises(allelo.AlleloError, match=r"0\.0\.0: this chunk is missing"):
        allelo.inspect(directory)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-memory", "lots"], "must be a size such as 2GB or 800MB; got 'lots'"),
        (["--max-memory", "100MB"], "at least 750MB"),
        (["--threshold", "0.2"], "out of range"),
        (["--model", "nowhere"], "nowhere: no such directory"),
        (["--markers", "nothing.txt"], "nothing.txt: there is no such file"),
    ],
)
def test_invalid_option_gives_one_line_error(run_cli, cohort, tmp_path, options, message):
    process = run_cli("call", cohort.intensities, "-o", tmp_path / "out", *options)
    assert process.exit_code == 1
    assert message in process.stderr
    assert process.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


class TestSimulate:
    @pytest.mark.parametrize(
        ("platform", "min_call_rate"),
        [("illumina", 0.99), ("illumina-table", 0.99), ("affymetrix", 0.99), ("plates", 0.93)],
    )
    def test_simulated_files_are_called_accurately(
        self, run_cli, tmp_path, platform, min_call_rate
    ):
        size = ["--n-samples", 100, "--n-markers", 600]
        assert run_cli("simulate", platform, "-o", tmp_path / "in", *size).exit_code == 0
        result = allelo.call(tmp_path / "in", tmp_path / "out")
        assert result.summary.call_rate > min_call_rate
        assert (
            allelo.compare(result.folder, tmp_path / "in" / "truth.tsv").overall["concordance"]
            > 0.995
        )
        assert set(result.markers["allele_a"]) == {"A", "C"}  # whichever strand the files gave
        assert (result.folder / "genotypes.bed").exists()

    def test_seed_determines_files(self, tmp_path):
        first, same, other = (
            allelo.simulate_cohort(
                "affymetrix", tmp_path / name, n_markers=20, seed=seed
            ).intensities.read_bytes()
            for name, seed in [("a", 1), ("b", 1), ("c", 2)]
        )
        assert first == same != other

    def test_children_inherit_from_their_parents(self, cohort, result):
        truth = pl.read_csv(cohort.truth, separator="\t").join(result.markers, on="marker")
        father, mother, child = truth.filter(pl.col("chromosome") != "Y")["S0013", "S0014", "S0015"]
        assert ((father == 0) & (mother == 0) & (child > 0)).sum() == 0
        assert ((father == 0) & (mother == 2) & (child == 1)).sum() > 10

    def test_force_does_not_overwrite_other_files(self, run_cli, tmp_path):
        (tmp_path / "FinalReport.txt").write_text("real")
        assert (
            "holds other files" in run_cli("simulate", "illumina", "-o", tmp_path, "--force").stderr
        )
        assert (tmp_path / "FinalReport.txt").read_text() == "real"


def test_plate_assay_writes_plot_and_well_tables(tmp_path):
    cohort = allelo.simulate_cohort("plates", tmp_path / "in", n_samples=100, n_markers=24)
    result = allelo.call(cohort.intensities, tmp_path / "out")
    wells, plots = (
        pl.read_csv(result.folder / name, separator="\t") for name in ("wells.tsv", "plots.tsv")
    )
    assert len(wells) == 24 * (100 + 2 * 4)
    assert wells.filter(role="blank")["call"].is_null().all()
    assert plots["marker", "plate"].n_unique() == len(plots) == 48
    assert set(plots["n_blanks"]) == {2}
    assert plots["n_ab"].sum() == (wells["call"] == "AB").sum() > 0
    assert "NTC" not in result.samples["sample"]


@pytest.mark.parametrize("arguments", [["-v", "call"], ["call", "--verbose"]])
def test_verbose_logs_each_stage_to_stderr(run_cli, cohort, tmp_path, arguments):
    verbose = run_cli(*arguments, cohort.intensities, "-o", tmp_path)
    quiet = run_cli("call", cohort.intensities, "-o", tmp_path, "--force")
    assert verbose.stderr.count(" INFO ") >= len(STAGES)
    assert " DEBUG " not in verbose.stderr
    assert " INFO " not in quiet.stderr
    assert verbose.stdout == quiet.stdout
