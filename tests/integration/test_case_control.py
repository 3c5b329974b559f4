"""Check the per-marker tests of a case-control cohort against PLINK, and their report figures."""

import io
import re
import shutil

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import allelo
from allelo.analysis.call_statistics import StudyDesign
from allelo.export.tables import append_table
from allelo.genetics.phenotypes import encode_plink_phenotypes, parse_case_status
from allelo.quality.curves import hwe_failure_share_among_top
from allelo.report.html import render_report
from allelo.report.sections.association import build_association_section
from allelo.report.sections.relative_signals import build_relative_signal_plots
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort
from tests.support.reports import build_report_data


@pytest.fixture(scope="module")
def study(cohort, result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    phenotype = np.random.default_rng(0).choice(["0", "1", "NA"], 110, p=[0.5, 0.45, 0.05])
    sheet = result.samples.select("sample", "sex", "father", "mother", phenotype=phenotype)
    sheet.write_csv(directory / "sheet.csv")
    return allelo.call(
        cohort.intensities,
        directory / "out",
        markers=cohort.markers,
        samples=directory / "sheet.csv",
        export="plink",
    )


def call_small_cohort(directory, name, sheet):
    """Call three markers in six samples, named a to f."""
    signals = ["900,50", "500,480", "40,950"]
    rows = [f"{s},m{j},{signals[(i + j) % 3]}" for i, s in enumerate("abcdef") for j in range(3)]
    (directory / "signals.csv").write_text("\n".join(["sample,marker,x,y", *rows, ""]))
    (directory / name).write_text(sheet)
    return allelo.call(
        directory / "signals.csv", directory / "out", samples=directory / name, export="plink"
    )


def add_quality_index(result, directory, index):
    """Return the ``ReportData`` of a copy of ``result`` that has this quality index."""
    store = ArrayStore(shutil.copytree(result.folder, directory))
    store.write_array("marker_quality_index", index)
    return build_report_data(Cohort(store))


class TestAgainstPlink:
    @pytest.fixture
    def run_plink(self, run_tool, study, tmp_path):
        """Run PLINK, and join the ``ID`` and ``P`` of its table to ``study.markers``."""

        def run_program(program, suffix, *options):
            source = study.folder / "genotypes"
            run_tool(program, "--bfile", source, *options, "--out", tmp_path / "plink")
            header, *rows = map(str.split, (tmp_path / f"plink.{suffix}").read_text().splitlines())
            table = pl.DataFrame(rows, header, orient="row").rename({"SNP": "ID"}, strict=False)
            table = table.select(marker="ID", p=pl.col("P").cast(pl.Float64))
            return table.join(study.markers, on="marker")

        return run_program

    @pytest.mark.parametrize(
        ("column", "options"), [("hwe_p", []), ("hwe_p_controls", ["--keep-if", "PHENO1==control"])]
    )
    def test_hwe_p_matches_plink_on_autosomes(self, run_plink, column, options):
        joined = run_plink("plink2", "hardy", "--autosome", "--hardy", *options)
        assert len(joined) > 1000
        assert_allclose(joined[column], joined["p"], rtol=1e-5)

    def test_hwe_p_matches_plink_in_females_on_x(self, run_plink):
        joined = run_plink("plink2", "hardy.x", "--chr", "X", "--keep-females", "--hardy")
        assert len(joined) > 20
        assert_allclose(joined["hwe_p"], joined["p"], rtol=1e-5)

    def test_association_p_matches_plink(self, run_plink):
        joined = run_plink("plink1.9", "assoc.fisher", "--assoc", "fisher")
        assert {"1", "X", "Y", "MT"} <= set(joined["chromosome"])
        assert_allclose(joined["association_p"], joined["p"], rtol=1e-3)  # it prints four digits


class TestColumns:
    def test_hwe_p_is_null_for_haploid_markers(self, result):
        is_haploid = result.markers["chromosome"].is_in(["Y", "MT"])
        assert is_haploid.any()
        assert result.markers["hwe_p"].is_null().to_list() == is_haploid.to_list()

    def test_association_columns_require_phenotype(self, result):
        assert not {"association_p", "hwe_p_controls"} & set(result.markers.columns)

    def test_quality_index_is_null_where_undefined(self, result, tmp_path):
        indexed = add_quality_index(result, tmp_path / "copy", np.resize([0.5, np.nan], 1200))
        assert indexed.markers["quality_index"].to_list() == [0.5, None] * 600

    def test_append_table_keeps_six_digits_of_p_values(self):
        file, p = io.BytesIO(), [1.23456789e-200, 0.0123456789, 0.0, 1.0, None]
        append_table(file, pl.DataFrame({"hwe_p": p}))
        assert file.getvalue().split() == [b"hwe_p", b"1.23457e-200", b"0.0123457", b"0.0", b"1.0"]


class TestDesign:
    @pytest.mark.parametrize(
        ("text", "status"),
        [
            (["1", "2", "0", "-9", None], [1, 2, None, None, None]),
            (["0", "1.0", "-9", "NA", "nan"], [1, 2, None, None, None]),
            (["Case", "CONTROL", "affected", "Unaffected", "other"], [2, 1, 2, 1, None]),
            (["case", "1", "0"], [2, 1, None]),
            (["0", "0"], [None, None]),
            (["1", "2", "1,5"], [None, None, None]),
            (["1", "2", "3"], [None, None, None]),
            ([None], [None]),
        ],
    )
    def test_parse_case_status_accepts_common_codings(self, text, status):
        assert (
            parse_case_status(encode_plink_phenotypes(pl.Series(text, dtype=pl.String))).to_list()
            == status
        )

    @pytest.mark.parametrize("file", ["people.fam", "people.txt"])
    def test_fam_phenotype_zero_is_unknown(self, tmp_path, file):
        fam = "".join(f"{name}\t{name}\t0\t0\t1\t{i % 2}\n" for i, name in enumerate("abcdef"))
        result = call_small_cohort(tmp_path, file, fam)
        assert (result.folder / "genotypes.fam").read_text() == fam.replace("\t0\n", "\t-9\n")
        assert "association_p" not in result.markers.columns

    def test_study_design_excludes_children_and_replicates(self, tmp_path):
        sheet = (
            "sample,individual,father,mother,phenotype\n"
            "a,dad,,,\nb,dad,,,case\nc,,dad,,case\nd,,absent,absent,control\ne,,,d,control\nf,,,,\n"
        )
        result = call_small_cohort(tmp_path, "sheet.csv", sheet)
        design, names = StudyDesign.from_cohort(result.store), result.samples["sample"]
        assert "".join(names.filter(design.is_founder)) == "adf"
        assert "".join(names.filter(design.is_case)) == "ac"
        assert "".join(names.filter(design.is_control)) == "de"


class TestFigures:
    def test_quality_filter_changes_top_marker_rates(self, study, tmp_path):
        is_failure = study.markers["hwe_p_controls"].to_numpy() < 0.05
        section = build_association_section(
            add_quality_index(study, tmp_path / "copy", np.where(is_failure, 0.2, 0.8))
        )
        shown = study.markers.filter(
            ~pl.col("chromosome").is_in(["X", "Y", "XY", "MT"]), pl.col("frequency_b") % 1 > 0
        )
        before = hwe_failure_share_among_top(
            shown["association_p"].to_numpy(), shown["hwe_p_controls"].to_numpy(), 100
        )
        assert section.top_rates[100]["all"].hwe_failure_rate == before > 0
        assert section.top_rates[100]["kept"].hwe_failure_rate == 0

    def test_relative_signal_plots_span_quality_index(self, result, tmp_path):
        index = np.random.default_rng(0).permutation(np.linspace(-0.1, 1, 1200))
        plots = build_relative_signal_plots(add_quality_index(result, tmp_path / "copy", index))
        shown = [plot.marker["quality_index"] for plot in plots]
        assert_allclose(shown, np.linspace(-0.1, 1, 12), atol=0.001)

    @pytest.mark.parametrize(
        ("index", "n_charts"),
        [(np.linspace(0, 1, 1200), 6), (np.full(1200, 0.1), 6), (np.full(1200, np.nan), 3)],
    )
    def test_report_is_small_and_has_finite_coordinates(self, study, tmp_path, index, n_charts):
        page = render_report(add_quality_index(study, tmp_path / "copy", index))
        assert (
            len(
                re.findall(
                    r"<h4>(Hardy-Weinberg failures|Call rate<|Call rate and|Quality index)", page
                )
            )
            == n_charts
        )
        assert not re.search("nan|inf", "".join(re.findall(r' (?:d|c?[xy])="([^"]*)"', page)))
        assert len(page) < 600_000

    def test_report_omits_rates_for_few_markers(self, tmp_path):
        result = call_small_cohort(tmp_path, "sheet.csv", "sample,phenotype\na,1\nb,2\nc,1\nd,2\n")
        page = render_report(add_quality_index(result, tmp_path / "copy", [0.3, 0.9, np.nan]))
        assert "1 (50.0%) reach 0.45" in page
        assert "Relative allele signals" in page
        assert "Hardy-Weinberg failures" not in page


def test_hwe_p_is_computed_within_each_population(tmp_path):
    """Each population is in equilibrium, and the two together lack heterozygotes."""
    genotypes = [0] * 30 + [1] * 2 + [2] * 30 + [1] * 2 + [0]
    signals = ["900,50", "500,480", "40,950"]
    rows = [f"s{i},m,{signals[genotype]}" for i, genotype in enumerate(genotypes)]
    (tmp_path / "signals.csv").write_text("\n".join(["sample,marker,x,y", *rows, ""]))
    rows = [f"s{i},{name}" for i, name in enumerate(["north"] * 32 + ["controls"] * 32 + [""])]
    (tmp_path / "sheet.csv").write_text("\n".join(["sample,population", *rows, ""]))
    allelo.call(tmp_path / "signals.csv", tmp_path / "out", samples=tmp_path / "sheet.csv")
    row = pl.read_csv(tmp_path / "out/markers.tsv", separator="\t").row(0, named=True)
    assert (row["n_ab"], row["hwe_p_in_north"], row["hwe_p_in_controls"]) == (4, 1, 1)
    assert row["hwe_p"] < 1e-10
