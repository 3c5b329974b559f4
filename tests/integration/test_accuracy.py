"""Accuracy on real data with default options, measured by the external scoring tool."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import allelo


@pytest.fixture(scope="module")
def call_benchmark(shared_directory, tmp_path_factory):
    cache = {}

    def call_once(name):
        if name not in cache:
            directory = shared_directory / "data" / "benchmarks" / name
            files = {option: directory / f"{option}.tsv" for option in ("markers", "samples")}
            sheets = {option: file for option, file in files.items() if file.exists()}
            output = tmp_path_factory.mktemp(name)
            cache[name] = allelo.call(
                directory / "intensities.txt.gz", output, export="matrix", **sheets
            )
        return cache[name]

    return call_once


@pytest.mark.parametrize(
    ("name", "min_call_rate", "max_error_percent"),
    [
        ("illumina-hapmap", 99.8, {"vs truth": 0.092, "duplicates": 0.02}),
        ("affymetrix-hapmap", 99.72, {"vs truth": 0.065}),
        ("affymetrix-trios", 99.45, {"mendel": 0.10}),
        ("illumina-mice", 98.1, {"mendel": 0.04, "inbred hets": 0.02}),
        ("illumina-barley", 98.3, {"vs truth": 0.27, "dead wells called": 0}),
    ],
)
def test_default_caller_meets_accuracy_limits(
    shared_directory, call_benchmark, name, min_call_rate, max_error_percent
):
    matrix = call_benchmark(name).folder / "genotypes.tsv"
    command = [
        sys.executable,
        shared_directory / "tools/score",
        shared_directory / "data/benchmarks" / name,
        matrix,
        "--json",
    ]
    counts = json.loads(subprocess.check_output(command))[str(matrix)]
    percent = {label: 100 * hits / n for label, (hits, n) in counts.items() if n}
    assert percent["call rate"] >= min_call_rate
    for label, limit in max_error_percent.items():
        assert percent[label] <= limit


@pytest.mark.parametrize("name", ["illumina-hapmap", "affymetrix-hapmap"])
def test_inferred_sex_matches_sample_sheet(call_benchmark, name):
    samples = call_benchmark(name).samples
    assert samples["inferred_sex"].to_list() == samples["stated_sex"].to_list()


def test_sex_is_inferred_from_y_alone(shared_directory, tmp_path):
    result = allelo.call(
        shared_directory / "data/formats/illumina/zcall_exome_FullDataTable.txt", tmp_path
    )
    assert result.samples["sex"].to_list() == ["M", "F", "F", "M", "F"]
    is_called = result.genotypes() >= 0
    assert not is_called[:, [1, 2, 4]].any()
    assert is_called[:, [0, 3]].mean() > 0.9


def test_model_calls_single_final_report_concordantly_with_vendor(
    shared_directory, call_benchmark, tmp_path
):
    """The report's scan is in the model's training set."""
    report = shared_directory / "data/formats/illumina/GENEVA_1M_HapMap_37.csv"
    result = allelo.call(report, tmp_path, model=call_benchmark("illumina-hapmap").folder)
    vendor = pl.read_csv(report, skip_rows=10, infer_schema=False).select(
        marker="SNP.Name", pair=pl.col("Allele1...AB") + pl.col("Allele2...AB")
    )
    pairs = result.markers.join(vendor, on="marker", maintain_order="left")["pair"]
    expected = pairs.replace_strict({"AA": 0, "AB": 1, "BB": 2}, default=-1).to_numpy()
    calls = result.genotypes()[:, 0]
    is_called_both = (calls >= 0) & (expected >= 0)
    assert is_called_both.sum() > 2100
    assert np.mean(calls[is_called_both] != expected[is_called_both]) < 0.003


def test_mendel_errors_match_plink(shared_directory, run_tool, tmp_path):
    directory = shared_directory / "data/benchmarks/affymetrix-hapmap"
    sheet = pl.read_csv(directory / "samples.tsv", separator="\t").join(
        pl.read_csv(directory / "key/individuals.tsv", separator="\t"), on="sample"
    )
    sheet.write_csv(tmp_path / "sheet.csv")
    result = allelo.call(
        directory / "intensities.txt.gz",
        tmp_path / "out",
        markers=directory / "markers.tsv",
        samples=tmp_path / "sheet.csv",
        export="plink",
    )
    prefix = tmp_path / "out/genotypes"
    run_tool("plink1.9", "--bfile", prefix, "--chr", 21, "--mendel", "--out", tmp_path / "p")
    rows = [line.split() for line in (tmp_path / "p.lmendel").read_text().splitlines()[1:]]
    expected = {marker: int(n) for _, marker, n in rows}
    assert sum(expected.values()) > 0
    assert (
        dict(result.markers.filter(chromosome="21")["marker", "n_mendel_errors"].rows()) == expected
    )
