"""Check the exports and the store with the external tools that read them."""

import csv
import gzip
import json
import pickle
import shutil
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.core.export_specs import EXPORT_SPECS, ExportSpec, is_derived_file, list_result_files
from allelo.execution.executor import Executor
from allelo.export import call_tokens
from allelo.store.arrays import ArrayStore

CODES = {"0/0": 0, "0/1": 1, "1/1": 2, "./.": -1, "0": 0, "1": 2, ".": -1}
EDGE_CASE_SAMPLES = [
    "two words",
    "two_words",
    "=1+1",
    "007",
    "NA",
    "Müller",
    "0",
    'a,"b"',
    "<b>x</b>",
    "#7",
]
PARENTS = "S0001", "S0002"
EDGE_CASE_MARKERS = ["rs 1", "rs;2", "@rs3", "<i>"]


def query_format_field(run_tool, program, path, field="GT"):
    lines = run_tool(program, "query", "-f", rf"%ID[\t%{field}]\n", path).splitlines()
    return [line.split("\t")[1:] for line in lines]


def to_codes(rows):
    return np.array([[CODES[call] for call in row] for row in rows])


def read_plink_codes(run_tool, directory, *source):
    """Return plink2's table, which counts REF, and the copies of allele B."""
    run_tool("plink2", *source, "--export", "Av", "--out", directory / "plink2")
    table = pl.read_csv(
        directory / "plink2.traw",
        separator="\t",
        null_values="NA",
        infer_schema=False,
        quote_char=None,
    )
    return table, 2 - table[:, 6:].cast(pl.Int8).fill_null(3).to_numpy()


@pytest.fixture(scope="module")
def edge_case_result(tmp_path_factory):
    """A result with special characters in names, unplaced markers and every kind of allele."""
    directory = tmp_path_factory.mktemp("edge_cases")
    signals = [(900, 50), (500, 480), (40, 950)]
    with (directory / "wells.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["sample", "marker", "x", "y"])
        for i, sample in enumerate(EDGE_CASE_SAMPLES):
            for j, marker in enumerate(EDGE_CASE_MARKERS):
                writer.writerow([sample, marker, *(value + i for value in signals[(i + j) % 3])])
    (directory / "markers.csv").write_text(
        "marker,chromosome,position,allele_a,allele_b\n"
        "rs 1,2,10,A,G\nrs;2,10,5,AT,A\n@rs3,chr2,7,I,D\n<i>,,,,\n"
    )
    (directory / "samples.csv").write_text(
        "sample,family,father,mother\n007,,,\nMüller,,,\n=1+1,cross,007,Müller\n", "utf-8"
    )
    formats = ["vcf", "plink", "matrix", "grid"]
    return allelo.call(
        directory / "wells.csv",
        directory / "out",
        markers=directory / "markers.csv",
        samples=directory / "samples.csv",
        export=formats,
    )


class TestVcf:
    def test_vcf_calls_round_trip_through_bcftools(self, run_tool, result):
        path = result.folder / "genotypes.vcf.gz"
        np.testing.assert_array_equal(
            to_codes(query_format_field(run_tool, "bcftools", path)), result.genotypes()
        )
        qualities = np.array(query_format_field(run_tool, "bcftools", path, "GQ"))
        np.testing.assert_array_equal(
            np.where(qualities == ".", "-1", qualities).astype(int), result.qualities()
        )

    def test_vcf_supports_tabix_region_queries(self, run_tool, result):
        path = result.folder / "genotypes.vcf.gz"
        actual = run_tool("bcftools", "query", "-r", "X:1-20000000", "-f", r"%ID\n", path).split()
        expected = result.markers.filter(pl.col("position") <= 20_000_000, chromosome="X")["marker"]
        assert actual == expected.to_list() != []

    def test_vcf_calls_round_trip_through_plink2(self, run_tool, result, tmp_path):
        _, codes = read_plink_codes(
            run_tool,
            tmp_path,
            "--vcf",
            result.folder / "genotypes.vcf.gz",
            "--fam",
            result.folder / "genotypes.fam",
        )
        np.testing.assert_array_equal(codes, result.genotypes())

    def test_vcf_writes_males_as_haploid_on_x(self, run_tool, result):
        calls = np.array(
            query_format_field(run_tool, "bcftools", result.folder / "genotypes.vcf.gz")
        )
        on_x = calls[(result.markers["chromosome"] == "X").to_numpy()]
        is_male = (result.samples["sex"] == "M").to_numpy()
        assert set(on_x[:, is_male].ravel()) == {"0", "1", "."}
        assert set(on_x[:, ~is_male].ravel()) == {"0/0", "0/1", "1/1", "./."}

    def test_vcf_writes_probabilities_and_intensities(self, run_tool, result):
        path = result.folder / "genotypes.vcf.gz"
        rows = query_format_field(run_tool, "bcftools", path, "GP")
        first = [[float(p) for p in cell.split(",")] for cell in rows[0] if cell != "."]
        is_called = result.genotypes()[0] >= 0
        np.testing.assert_allclose(first, result.posteriors()[0, is_called], atol=1e-6)
        assert {cell.count(",") for cell in rows[-1] if cell != "."} == {1}  # mitochondrial
        y = np.array(query_format_field(run_tool, "bcftools", path, "NORMY"))
        signal = result.store.read("signal")[:, :, 0, 1]
        np.testing.assert_allclose(np.where(y == ".", "nan", y).astype(float), signal, rtol=1e-5)

    def test_vcf_header_names_strand(self, result):
        with gzip.open(result.folder / "genotypes.vcf.gz", "rt") as file:
            assert "1,200 on Illumina's TOP strand" in file.read(1000)

    def test_vcf_keeps_markers_without_bases_or_positions(self, run_tool, edge_case_result):
        sites = run_tool(
            "bcftools",
            "query",
            "-f",
            r"%CHROM %POS %ID %REF %ALT\n",
            edge_case_result.folder / "genotypes.vcf.gz",
        )
        assert sites.splitlines() == [
            "2 7 @rs3 N <D>",
            "2 10 rs_1 A G",
            "10 5 rs_2 AT A",
            "0 1 <i> N <B>",
        ]
        assert (
            run_tool(
                "bcftools", "query", "-l", edge_case_result.folder / "genotypes.vcf.gz"
            ).splitlines()
            == EDGE_CASE_SAMPLES
        )


class TestPlink:
    def test_bed_calls_round_trip_through_plink2(self, run_tool, result, tmp_path):
        table, codes = read_plink_codes(run_tool, tmp_path, "--bfile", result.folder / "genotypes")
        np.testing.assert_array_equal(codes, result.genotypes())
        assert table["COUNTED"].to_list() == result.markers["allele_a"].to_list()

    def test_fam_holds_sex_and_pedigree(self, result):
        lines = (result.folder / "genotypes.fam").read_text().splitlines()
        father, mother, child, unrelated = (line.split("\t") for line in lines[:4])
        assert father[1:] == ["S0001", "0", "0", "1", "-9"]
        assert mother[1:5] == ["S0002", "0", "0", "2"]
        assert child[1:4] == ["S0003", "S0001", "S0002"]
        assert father[0] == mother[0] == child[0] != unrelated[0]

    def test_relatives_without_a_family_join_the_declared_one(self, edge_case_result):
        lines = (edge_case_result.folder / "genotypes.fam").read_text().splitlines()
        families = {line.split("\t")[1]: line.split("\t")[0] for line in lines}
        assert [families[name] for name in ("007", "Müller", "=1+1")] == ["cross"] * 3
        assert families["two_words"] == "two_words"

    def test_plink_sanitises_names_and_writes_map(self, run_tool, edge_case_result, tmp_path):
        table, codes = read_plink_codes(
            run_tool, tmp_path, "--bfile", edge_case_result.folder / "genotypes"
        )
        np.testing.assert_array_equal(codes, edge_case_result.genotypes())
        assert table["COUNTED", "ALT"].rows() == [("I", "D"), ("A", "G"), ("AT", "A"), ("A", "B")]
        changes = pl.read_csv(
            edge_case_result.folder / "genotypes.plink.names.tsv",
            separator="\t",
            infer_schema=False,
        )
        assert changes.rows() == [
            ("marker", "rs 1", "rs_1"),
            ("sample", "two words", "two_words_2"),
            ("sample", "0", "_0"),
            ("sample", "#7", "_7"),
        ]


class TestGenepop:
    def test_genepop_writes_populations_calls_and_ploidy(self, cohort, tmp_path):
        names = pl.read_csv(cohort.truth, separator="\t").columns[1:]
        sample_populations = [["north", "south, far", None][k % 3] for k in range(len(names))]
        pl.DataFrame({"sample": names, "population": sample_populations}).write_csv(
            tmp_path / "s.csv"
        )
        options = {"markers": cohort.markers, "samples": tmp_path / "s.csv", "export": "genepop"}
        result = allelo.call(cohort.intensities, tmp_path / "out", **options)
        head, *populations = (result.folder / "genotypes.gen").read_text().split("\nPop\n")
        title, *loci = head.split("\n")
        assert title.endswith("north; south, far; (unassigned)")
        assert loci == result.markers["marker"].to_list()
        is_haploid = result.markers["chromosome"].is_in(["Y", "MT"]).to_numpy()[:, None]
        tokens = np.where(
            is_haploid,
            np.array(["01", "?", "02", "00"])[result.genotypes()],
            np.array(["0101", "0102", "0202", "0000"])[result.genotypes()],
        )
        calls = dict(zip(result.samples["sample"], tokens.T.tolist(), strict=True))
        assert len(populations) == 3
        for k, text in enumerate(populations):
            rows = [line.split(",") for line in text.splitlines()]
            assert [(name.strip(), cells.split()) for name, cells in rows] == [
                (name, calls[name]) for name in names[k::3]
            ]

    def test_genepop_removes_commas_from_names(self, edge_case_result):
        path, changes = edge_case_result.export("genepop")
        assert [line.count(",") for line in path.read_text("utf-8").splitlines()[6:]] == [1] * 10
        assert 'a_""b""' in changes.read_text("utf-8")


class TestFailedMarkers:
    @pytest.fixture
    def filtered_result(self, result, tmp_path):
        """A copy of ``result`` in which every seventh marker fails."""
        directory = shutil.copytree(result.folder, tmp_path / "copy")
        is_failed = np.arange(1200) % 7 == 0
        ArrayStore(directory).write_array(
            "variant_filter", np.stack([~is_failed, is_failed], axis=1)
        )
        return allelo.open_result(directory)

    def test_vcf_sets_filter_on_failed_markers(self, run_tool, filtered_result):
        (path,) = filtered_result.export("vcf")
        filters = run_tool("bcftools", "query", "-f", r"%FILTER\n", path).split()
        assert filters == ["PASS" if k % 7 else "FailedPlot" for k in range(1200)]

    def test_passing_only_omits_failed_markers_from_every_format(
        self, run_cli, run_tool, filtered_result, tmp_path
    ):
        directory, is_kept = filtered_result.folder, ~filtered_result.store.is_filtered
        formats = [word for name in EXPORT_SPECS for word in ("--format", name)]
        fields = "--probabilities", "--intensities", "--baf-lrr", "--parents", *PARENTS
        assert run_cli("export", directory, *formats, *fields, "--passing-only").exit_code == 0
        names, codes = (
            filtered_result.markers["marker"].filter(is_kept).to_list(),
            filtered_result.genotypes()[is_kept],
        )
        matrix = pl.read_csv(directory / "genotypes.tsv", separator="\t")
        for actual in (
            to_codes(query_format_field(run_tool, "bcftools", directory / "genotypes.vcf.gz")),
            read_plink_codes(run_tool, tmp_path, "--bfile", directory / "genotypes")[1],
            matrix.drop("marker").to_numpy(),
        ):
            np.testing.assert_array_equal(actual, codes)
        grid = pl.read_csv(directory / "genotypes.csv").drop("sample")
        np.testing.assert_array_equal(grid.to_numpy().T == "--", codes == -1)
        pfb = pl.read_csv(directory / "penncnv.pfb", separator="\t", infer_schema=False)
        loci = (directory / "genotypes.gen").read_text().split("\nPop\n")[0].split("\n")[1:]
        assert matrix["marker"].to_list() == grid.columns == pfb["Name"].to_list() == loci == names
        assert "Left out 172 markers" in (directory / "genotypes.plink.strand.txt").read_text()

    def test_passing_only_accepts_zero_markers(self, filtered_result):
        ArrayStore(filtered_result.folder).write_array(
            "variant_filter", np.tile([False, True], (1200, 1))
        )
        allelo.open_result(filtered_result.folder).export(
            *EXPORT_SPECS, passing_only=True, parents=PARENTS
        )
        assert (filtered_result.folder / "genotypes.tsv").read_text().count("\n") == 1

    def test_passing_only_uncalls_failed_plate_of_passing_marker(self, tmp_path):
        cohort = allelo.simulate_cohort("plates", tmp_path / "in", n_samples=270, n_markers=4)
        result = allelo.call(cohort.intensities, tmp_path / "out", export="none")
        store = ArrayStore(result.folder)
        probability = np.ones(store.get_shape("plot_pass_probability"))
        probability[1, 0] = 0
        store.write_array("plot_pass_probability", probability)
        store.write_array("variant_filter", np.tile([True, False], (4, 1)))
        (path,) = result.export("matrix", passing_only=True)
        sample, plate, _ = result.store.read_observations(slice(1, 2))
        expected = result.genotypes()
        expected[1, np.setdiff1d(sample[(plate == 0) & (sample >= 0)], sample[plate != 0])] = -1
        assert (expected != result.genotypes()).sum() > 50
        np.testing.assert_array_equal(pl.read_csv(path, separator="\t")[:, 1:].to_numpy(), expected)


class TestStore:
    def test_store_calls_round_trip_through_vcztools(self, run_tool, result):
        calls = to_codes(query_format_field(run_tool, "vcztools", result.folder / "cohort.vcz"))
        np.testing.assert_array_equal(calls, result.genotypes())

    def test_store_supports_vcztools_region_queries(self, run_tool, edge_case_result, tmp_path):
        (tmp_path / "all.vcf").write_text(
            run_tool("vcztools", "view", edge_case_result.folder / "cohort.vcz")
        )
        np.testing.assert_array_equal(
            to_codes(query_format_field(run_tool, "bcftools", tmp_path / "all.vcf")),
            edge_case_result.genotypes(),
        )
        records = run_tool(
            "vcztools", "view", "-H", "-r", "2:8-20", edge_case_result.folder / "cohort.vcz"
        )
        assert [line.split("\t")[:5] for line in records.splitlines()] == [
            ["2", "10", "rs 1", "A", "G"]
        ]

    def test_open_result_rejects_newer_format_version(self, edge_case_result, tmp_path):
        attributes = (
            shutil.copytree(edge_case_result.folder, tmp_path / "copy") / "cohort.vcz" / ".zattrs"
        )
        attributes.write_text(
            attributes.read_text().replace('"format_version": 2', '"format_version": 99')
        )
        with pytest.raises(allelo.InputError, match=r"format 99.*Upgrade"):
            allelo.open_result(tmp_path / "copy")


class TestTables:
    def test_matrix_holds_genotype_codes(self, result):
        table = pl.read_csv(result.folder / "genotypes.tsv", separator="\t")
        assert table.columns == ["marker", *result.samples["sample"]]
        assert table["marker"].equals(result.markers["marker"])
        np.testing.assert_array_equal(table.drop("marker").to_numpy(), result.genotypes())

    def test_grid_writes_allele_pairs_and_escapes_formulas(self, edge_case_result):
        with (edge_case_result.folder / "genotypes.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file))
        assert rows[:3] == [
            ["sample", "'@rs3", "rs 1", "rs;2", "<i>"],
            ["two words", "DD", "AA", "AT/A", "AA"],
            ["two_words", "II", "AG", "A/A", "AB"],
        ]
        assert [row[0] for row in rows[3:]] == ["'=1+1", *EDGE_CASE_SAMPLES[3:]]

    def test_grid_is_independent_of_batch_size(self, result, tmp_path, monkeypatch):
        monkeypatch.setattr("allelo.export.call_tokens._CELLS_PER_SAMPLE_BATCH", 1200 * 50)
        format_batch = Mock(wraps=call_tokens._format_batch)
        monkeypatch.setattr(call_tokens, "_format_batch", format_batch)
        directory = shutil.copytree(result.folder, tmp_path / "copy")
        path, _ = allelo.open_result(directory).export("grid")
        assert format_batch.call_count == 3
        assert path.read_bytes() == (result.folder / "genotypes.csv").read_bytes()
        assert path.read_text().count("--") == (result.genotypes() == -1).sum()

    def test_tables_escape_formulas(self, edge_case_result):
        assert "\n'=1+1\t" in (edge_case_result.folder / "samples.tsv").read_text("utf-8")
        assert "\n'@rs3\t" in (edge_case_result.folder / "markers.tsv").read_text("utf-8")

    def test_marker_table_counts_match_genotypes(self, result):
        genotypes, markers = (
            result.genotypes(),
            pl.read_csv(
                result.folder / "markers.tsv", separator="\t", schema_overrides={"chromosome": str}
            ),
        )
        np.testing.assert_array_equal(markers["n_ab"], (genotypes == 1).sum(axis=1))
        called = genotypes[0][genotypes[0] >= 0]
        assert markers["frequency_b"][0] == pytest.approx(called.mean() / 2, abs=1e-6)
        assert markers["call_rate"][0] == pytest.approx(len(called) / 108, abs=1e-6)


def write_marker_names(context, file):
    file.write("\n".join(context.markers["marker"]).encode())


class TestRegistry:
    @pytest.fixture
    def copied_result(self, result, tmp_path):
        return allelo.open_result(shutil.copytree(result.folder, tmp_path / "copy"))

    def test_export_runs_newly_registered_writer(self, copied_result, monkeypatch):
        spec = ExportSpec(f"{__name__}:write_marker_names", ("names.txt",))
        monkeypatch.setitem(EXPORT_SPECS, "names", spec)
        (path,) = copied_result.export("names")
        assert path.read_text().split() == copied_result.markers["marker"].to_list()

    def test_export_tasks_survive_pickling(self, copied_result, monkeypatch):
        def map_pickled(executor, task, items):
            task, items = pickle.loads(pickle.dumps((task, list(items))))
            return map(task, items)

        monkeypatch.setattr(Executor, "map", map_pickled)
        paths = copied_result.export(*EXPORT_SPECS, baf_lrr=True, parents=PARENTS)
        assert all(path.stat().st_size and is_derived_file(path.name) for path in paths)

    def test_export_record_keeps_released_keys(self, result):
        record = json.loads((result.folder / ".exports.json").read_bytes())
        released_options = {
            "probabilities": True,
            "intensities": True,
            "baf_lrr": False,
            "strand": None,
            "passing_only": False,
        }
        assert record["matrix"]["file"] == "genotypes.tsv"
        assert record["matrix"]["options"].items() >= released_options.items()

    def test_list_result_files_omits_user_files(self, tmp_path):
        for name in "wells.tsv", "genotypes.tsv", "genotypes.xlsx", "report.html":
            (tmp_path / name).touch()
        assert list_result_files(tmp_path) == ["report.html", "genotypes.tsv", "wells.tsv"]


class TestReport:
    def test_report_has_summary_and_plots_without_urls(self, cohort, result):
        page = (result.folder / "report.html").read_text("utf-8")
        assert f"{result.summary.call_rate:.2%}" in page
        assert all(name in page for name in cohort.failed)
        assert page.count("Cluster plot of") == 28
        assert "://" not in page

    def test_report_escapes_names(self, edge_case_result):
        page = (edge_case_result.folder / "report.html").read_text("utf-8")
        assert "&lt;b&gt;x&lt;/b&gt;" in page
        assert "<b>x" not in page
        assert "<b><i>" not in page
