"""Simulated CEL files are valid, reproducible, and about as difficult to call as real ones."""

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.core.choices import SIMULATED_PLATFORMS
from allelo.formats.affymetrix.cdf import read_cdf
from allelo.formats.affymetrix.cel import read_cel
from allelo.formats.io.source import list_sources
from allelo.preprocess.dm import call_dm


def simulate_cels(directory, **options):
    return allelo.simulate_cohort("affymetrix-cel", directory, **options)


def call_cohort_with_dm(cohort):
    cdf = read_cdf(*list_sources(cohort.cdf))
    cells = np.stack([cdf.perfect_match, cdf.mismatch], -1).reshape(len(cdf.markers), -1, 4)
    calls = []
    for path in sorted(cohort.intensities.iterdir()):
        cel = read_cel(*list_sources(path))
        cdf.check_cel(cel, path)
        genotype, p_value = call_dm(
            cel.mean[0][cells], cel.deviation[0][cells], cel.pixels[0][cells]
        )
        calls.append(np.where(p_value < 0.26, genotype, -1))
    return np.transpose(calls)


def test_simulated_cels_have_realistic_dm_call_rates(tmp_path):
    cohort = simulate_cels(tmp_path, n_samples=200, n_markers=600, seed=1)
    samples, truth = (pl.read_csv(file, separator="\t") for file in (cohort.samples, cohort.truth))
    assert [path.stem for path in sorted(cohort.intensities.iterdir())] == truth.columns[1:]
    assert samples["sample"].to_list() == truth.columns[1:]
    calls, truth = call_cohort_with_dm(cohort), truth.drop("marker").to_numpy()
    call_rate, is_failed = (
        (calls >= 0).mean(axis=0),
        samples["sample"].is_in(cohort.failed).to_numpy(),
    )
    assert 0.93 < np.median(call_rate) < 0.98
    assert call_rate[is_failed].max() < 0.5
    assert call_rate[~is_failed].min() < 0.85
    controls, cases = (call_rate[samples["phenotype"].to_numpy() == group] for group in (1, 2))
    assert len(controls) == len(cases)
    assert np.median(cases) < np.median(controls)
    aa, ab, bb = ((calls[truth == genotype] == genotype).mean() for genotype in range(3))
    assert 0.75 < ab < 0.92 < 0.96 < min(aa, bb)


def test_simulate_cohort_uses_real_cdf(shared_directory, run_tool, tmp_path):
    cdf = shared_directory / "data/formats/affymetrix/Mapping10K_Xba131.CDF.gz"
    cohort = simulate_cels(tmp_path, n_samples=3, cdf=cdf)
    truth, calls = pl.read_csv(cohort.truth, separator="\t"), call_cohort_with_dm(cohort)
    assert (cohort.cdf, truth["marker"][0]) == (cdf, "SNP_A-1513509")
    assert pl.read_csv(cohort.markers, comment_prefix="#")["Probe Set ID"].equals(truth["marker"])
    assert (calls == truth.drop("marker").to_numpy())[calls >= 0].mean() > 0.95
    first_cel = cohort.intensities / "S0001.CEL"
    script = (
        "x <- affxparser::readCel(commandArgs(TRUE)); cat(x$header$chiptype, sum(x$intensities))"
    )
    chip_type, total = run_tool("Rscript", "-e", script, first_cel).split()
    assert chip_type == "Mapping10K_Xba131"
    assert float(total) == pytest.approx(read_cel(*list_sources(first_cel)).mean.sum(dtype=float))


def test_simulate_cohort_with_force_is_reproducible_and_removes_old_arrays(tmp_path):
    simulate_cels(tmp_path / "a", n_samples=5, n_markers=20, seed=1)
    replaced = simulate_cels(tmp_path / "a", n_samples=2, n_markers=20, force=True)
    fresh = simulate_cels(tmp_path / "b", n_samples=2, n_markers=20)
    scans = [
        {path.name: path.read_bytes() for path in cohort.intensities.iterdir()}
        for cohort in (replaced, fresh)
    ]
    assert scans[0] == scans[1]
    assert simulate_cels(tmp_path / "a", n_samples=1, cdf=replaced.cdf, force=True).cdf.exists()


def test_force_leaves_no_file_of_another_platform(tmp_path):
    def simulate_files(platform, name):
        directory = tmp_path / name
        allelo.simulate_cohort(platform, directory, n_samples=2, n_markers=4, force=True)
        return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}

    for platform in (*SIMULATED_PLATFORMS, SIMULATED_PLATFORMS[0]):
        assert simulate_files(platform, "reused") == simulate_files(platform, platform), platform


def test_force_neither_deletes_nor_replaces_files_of_the_user(tmp_path):
    def simulate_platform(platform):
        return allelo.simulate_cohort(platform, tmp_path, n_samples=2, n_markers=4, force=True)

    simulate_platform("affymetrix")
    user_files = [tmp_path / "genome.fa", tmp_path / "known.tsv", tmp_path / "cel" / "S0001.CEL"]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("real data")
    plates = simulate_platform("plates")
    truth = plates.truth.read_bytes()
    with pytest.raises(allelo.AlleloError, match=r"holds genome\.fa, which"):
        simulate_platform("illumina-idat")
    assert [path.read_text() for path in user_files] == ["real data"] * 3
    assert plates.intensities.exists()
    assert plates.truth.read_bytes() == truth


@pytest.mark.parametrize(
    ("platform", "name", "n_markers", "message"),
    [
        ("affymetrix-cel", "Test3-xda.CDF", None, "has no SNPs"),
        ("affymetrix-cel", "test.v4.CEL", None, "not an Affymetrix CDF"),
        ("affymetrix-cel", "Axiom_v4_test_xda.r1.cdf", None, "2 channels"),
        (
            "affymetrix-cel",
            "Mapping10K_Xba131.CDF.gz",
            5,
            "n_markers is 5, but .* has 11,560 markers",
        ),
        ("affymetrix-cel", None, 10**6, "at most 419,430 on one array; got 1,000,000"),
        ("illumina", "Test3-xda.CDF", None, "does not use a CDF"),
    ],
)
def test_simulate_cohort_rejects_invalid_cdf_before_writing(
    shared_directory, tmp_path, platform, name, n_markers, message
):
    cdf = name and shared_directory / "data/formats/affymetrix" / name
    with pytest.raises(allelo.AlleloError, match=message):
        allelo.simulate_cohort(platform, tmp_path / "out", cdf=cdf, n_markers=n_markers)
    assert not (tmp_path / "out").exists()
