"""The index and identifiers of the VCF, the formats that labs deliver, and selection by name."""

import gzip
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.export import bgzf, tabix
from allelo.export.text_rows import format_decimals, join_rows

LETTER_FILES = {
    "plink": "genotypes.bed",
    "grid": "genotypes.csv",
    "lgc-grid": "genotypes.lgc-grid.csv",
    "flapjack": "genotypes.flapjack.dat",
    "final-report": "FinalReport.txt",
    "final-report-matrix": "Matrix_FinalReport.txt",
}
SAMPLES = [f"s{index}" for index in range(12)]


@pytest.fixture
def copied_result(result, tmp_path):
    return allelo.open_result(shutil.copytree(result.folder, tmp_path / "copy"))


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """A result whose sample i has the code (i + j) % 3 at marker j, but none for s0 at snp."""
    directory = tmp_path_factory.mktemp("panel")
    (directory / "markers.csv").write_text(
        "marker,chromosome,position,allele_a,allele_b,rsid\n"
        "snp,1,10,A,G,rs5\nagain,1,15,A,G,rs5\ncoded,1,20,I,D,\nspelt,2,5,-,TA,rs7\nblind,,,,,\n"
    )
    signals = [(900, 50), (500, 480), (40, 950)]
    rows = [
        (sample, marker, *(value + i for value in signals[(i + j) % 3]))
        for i, sample in enumerate(SAMPLES)
        for j, marker in enumerate(["snp", "again", "coded", "spelt", "blind"])
    ]
    pl.DataFrame(rows[1:], ["sample", "marker", "x", "y"], orient="row").write_csv(
        directory / "wells.csv"
    )
    options = {"markers": directory / "markers.csv", "export": ["vcf", *LETTER_FILES]}
    return allelo.call(directory / "wells.csv", directory / "out", **options)


def read_rows(path, separator="\t"):
    return [line.split(separator) for line in path.read_text().splitlines()]


def read_report(path):
    return pl.read_csv(path, separator="\t", skip_lines=9, infer_schema=False)


class TestVcf:
    def test_records_have_rsids_indel_letters_and_provisional_flag(self, run_tool, panel):
        path, fields = panel.folder / "genotypes.vcf.gz", r"%ID %RSID %REF %ALT %PR\n"
        assert run_tool("bcftools", "query", "-f", fields, path).splitlines() == [
            "snp;rs5 rs5 A G 1",
            "again rs5 A G 1",
            "coded . N <D> 1",
            "spelt;rs7 rs7 N <I> 1",
            "blind . N <B> 1",
        ]

    def test_plink2_takes_ref_as_provisional(self, run_tool, panel, tmp_path):
        source = "--vcf", panel.folder / "genotypes.vcf.gz"
        run_tool("plink2", *source, "--make-pgen", "--out", tmp_path / "p")
        assert (tmp_path / "p.pvar").read_text().count(";PR\n") == 5

    @pytest.mark.external
    def test_vcftools_reads_every_call(self, result, tmp_path):
        command = ["vcftools", "--gzvcf", result.folder / "genotypes.vcf.gz", "--missing-indv"]
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert "kept 1200 out of a possible 1200 Sites" in log.stderr
        assert "Warning" not in log.stderr

    def test_beagle_keeps_calls_and_fills_the_missing_one(self, run_tool, panel, tmp_path):
        path = panel.folder / "genotypes.vcf.gz"
        run_tool("beagle", f"gt={path}", "chrom=1", "nthreads=1", f"out={tmp_path / 'phased'}")
        comparison = allelo.compare(panel.folder, tmp_path / "phased.vcf.gz").overall
        assert (comparison["n_called_b"], comparison["n_called_both"]) == (36, 35)
        assert comparison["n_different"] == 0

    @pytest.mark.parametrize(("length", "suffix"), [(2**22, ".tbi"), (2**31 - 50_000, ".csi")])
    def test_index_finds_the_records_of_any_region(self, run_tool, tmp_path, length, suffix):
        rng = np.random.default_rng(0)
        contigs = pl.Series(np.repeat(["a", "b", "c"], [3000, 1, 999]))
        positions = np.concatenate([np.sort(rng.integers(1, length, n)) for n in (3000, 1, 999)])
        lengths = np.where(rng.random(4000) < 0.01, 20_000, 1)
        lines = [
            f"{contig}\t{position}\tm{index}\t{'A' * size}\tC\t.\t.\t.\n"
            for index, (contig, position, size) in enumerate(
                zip(contigs, positions, lengths, strict=True)
            )
        ]
        parts = [lines[:1500], lines[1500:]]
        records = bgzf.concatenate_lines(
            [bgzf.compress_lines(np.frombuffer("".join(part).encode(), np.uint8)) for part in parts]
        )
        offsets = np.append(records.line_offsets, len(records.data) << bgzf.OFFSET_BITS)
        (path := tmp_path / "x.vcf.gz").write_bytes(records.data + bgzf.EOF_BLOCK)
        actual_suffix, index = tabix.build_index(contigs, positions, lengths, offsets)
        assert actual_suffix == suffix
        (tmp_path / f"x.vcf.gz{suffix}").write_bytes(index)
        chosen = [3000, *np.flatnonzero(lengths > 1), *rng.integers(4000, size=100)]
        regions = [(contigs[int(k)], positions[k] + lengths[k] - 1, k % 3 * 20_000) for k in chosen]
        actual = run_tool("tabix", path, *(f"{c}:{p}-{p + n}" for c, p, n in regions))
        expected = [
            lines[k]
            for contig, start, size in regions
            for k in np.flatnonzero(
                (contigs == contig).to_numpy()
                & (positions <= start + size)
                & (positions + lengths > start)
            )
        ]
        assert actual == "".join(expected)

    def test_index_counts_records(self, run_tool, result):
        assert run_tool("bcftools", "index", "-n", result.folder / "genotypes.vcf.gz") == "1200\n"


class TestBreedersFiles:
    def test_lgc_grid_spells_known_indels(self, panel):
        assert read_rows(panel.folder / LETTER_FILES["lgc-grid"], ",")[:3] == [
            ["DNA \\ Assay", "snp", "again", "coded", "spelt", "blind"],
            ["s0", "?", "A:G", "D:D", "-:-", "A:B"],
            ["s1", "A:G", "G:G", "I:I", "-:TA", "B:B"],
        ]

    def test_flapjack_files_have_headers_calls_and_map(self, panel):
        assert read_rows(panel.folder / LETTER_FILES["flapjack"])[:3] == [
            ["# fjFile = GENOTYPE"],
            ["", "snp", "again", "coded", "spelt", "blind"],
            ["s0", "-", "A/G", "D", "D", "A/B"],
        ]
        loci = read_rows(panel.folder / "genotypes.flapjack.map")
        assert (loci[0], loci[4]) == (["# fjFile = MAP"], ["spelt", "2", "5"])


class TestFinalReport:
    def test_lines_hold_each_strand_and_the_intensities(self, panel):
        report = read_report(panel.folder / "FinalReport.txt")
        alleles = [f"Allele{n} - {strand}" for strand in ("Top", "AB") for n in (1, 2)]
        assert report.columns == ["SNP Name", "Sample ID", *alleles, "GC Score", "X", "Y"]
        assert report.row(0) == ("snp", "s0", *"----", "0.0000", "NaN", "NaN")
        assert [row[:6] for row in report[5:10].rows()] == [
            ("snp", "s1", *"AGAB"),
            ("again", "s1", *"GGBB"),
            ("coded", "s1", *"IIAA"),
            ("spelt", "s1", *"DIAB"),
            ("blind", "s1", *"--BB"),
        ]
        assert report.row(5)[7:] == ("501.0000", "481.0000")

    def test_fields_are_written_in_the_order_given(self, run_cli, copied_result):
        fields = "--report-fields", "position,top,theta,baf"
        run_cli("export", copied_result.folder, "--format", "final-report", *fields)
        report = read_report(copied_result.folder / "FinalReport.txt").filter(
            pl.col("Sample ID") == "S0002"
        )
        calls = copied_result.call_frame(samples="S0002", strand="top")
        position, first, second, theta, baf = report[:, 2:]
        assert (position.name, theta.name, baf.name) == ("Position", "Theta", "B Allele Freq")
        assert position.cast(int).equals(copied_result.markers["position"], check_names=False)
        is_diploid = calls["alleles"].str.contains("/")
        assert ((first + "/" + second) == calls["alleles"]).filter(is_diploid).all()
        angle = np.arctan2(calls["y"].to_numpy(), calls["x"].to_numpy())
        np.testing.assert_allclose(theta.cast(float), angle * 2 / np.pi, atol=1e-4)

    def test_report_is_independent_of_tile_size(self, copied_result, monkeypatch):
        path, *_ = copied_result.export("final-report", keep_samples=["S0001", "S0004"])
        expected = path.read_bytes()
        monkeypatch.setattr("allelo.export.final_report._LINES_PER_TASK", 500)
        monkeypatch.setattr("allelo.export.final_report.LINES_PER_STEP", 70)
        copied_result.export("final-report", keep_samples=["S0001", "S0004"])
        assert path.read_bytes() == expected

    def test_design_strand_is_that_of_the_manifest(self, tmp_path):
        (tmp_path / "map.csv").write_text(
            "Name,Chr,MapInfo,IlmnStrand,SNP,RefStrand\n"
            "m1,1,1,BOT,[T/C],-\nm2,1,2,TOP,[A/G],-\nm3,1,3,BOT,[T/A],+\nm4,1,4,MINUS,[D/I],-\n"
        )
        rows = "".join(f"m{n},900,50,500,480,40,950\n" for n in range(1, 5))
        (tmp_path / "table.csv").write_text(f"Name,a.X,a.Y,b.X,b.Y,c.X,c.Y\n{rows}")
        options = {"markers": tmp_path / "map.csv", "export": "none"}
        result = allelo.call(tmp_path / "table.csv", tmp_path / "out", **options)
        report, snp_map, _ = result.export("final-report", report_fields="design,top,plus")
        calls = ["".join(row[2:]) for row in read_report(report)[4:8].rows()]
        assert calls == ["TCAGAG", "AGAGTC", "TAATTA", "DIDIDI"]
        assert [(row[4], row[5], row[7]) for row in read_rows(snp_map)[1:4]] == [
            ("[T/C]", "BOT", "-"),
            ("[A/G]", "TOP", "-"),
            ("[T/A]", "BOT", "+"),
        ]

    def test_allelo_calls_its_own_report_again(self, copied_result, tmp_path):
        report, snp_map, sample_map = copied_result.export("final-report")
        again = allelo.call(report, tmp_path / "again", markers=snp_map, samples=sample_map)
        columns = "marker", "chromosome", "position", "allele_a", "allele_b", "strand", "is_forward"
        columns += ("is_design_top",)
        assert again.store.markers[columns].equals(copied_result.store.markers[columns])
        assert (again.genotypes() == copied_result.genotypes()).mean() > 0.999

    @pytest.mark.parametrize(
        ("name", "fields", "message"),
        [
            ("final-report", "plus", "No marker's bases are known on the plus"),
            ("final-report", "score", "no report field 'score'"),
            ("grid", "top", "applies to final-report only"),
        ],
    )
    def test_unusable_fields_are_rejected(self, panel, name, fields, message):
        with pytest.raises(allelo.AlleloError, match=message):
            panel.export(name, report_fields=fields)

    @pytest.mark.parametrize("n_decimals", [0, 3, 4])
    def test_numbers_match_python_formatting(self, n_decimals):
        values = np.array([[0, -0.75, 9999.99996, 10_001, -123_400_005.25, 1e-7, np.nan]])
        expected = "".join(f"\t{value:.{n_decimals}f}" for value in values[0])
        actual = join_rows([""], format_decimals(values, n_decimals)).tobytes().decode()
        assert actual == expected.replace("nan", "NaN") + "\n"

    @pytest.mark.parametrize("n_decimals", [0, 3, 4])
    def test_tabulated_numbers_match_python_formatting(self, n_decimals):
        values = np.append(np.linspace(-99_999, 99_999, 3001).round(), np.nan) / 10**n_decimals
        expected = "".join(f"\t{value:.{n_decimals}f}" for value in values)
        (field,) = format_decimals(values[None], n_decimals)
        assert join_rows([""], [field]).tobytes().decode() == expected.replace("nan", "NaN") + "\n"


class TestReadingBack:
    @pytest.mark.parametrize("name", ["genotypes.vcf.gz", *LETTER_FILES.values()])
    def test_every_kind_of_allele_is_read_back(self, panel, name):
        overall = allelo.compare(panel.folder / name, panel.folder).overall
        assert (overall["n_called_both"], overall["n_different"]) == (59, 0)

    @pytest.mark.parametrize("strand", ["top", "ab"])
    def test_every_strand_is_read_back(self, copied_result, strand):
        samples = [f"S{index:04}" for index in range(1, 7)]  # so that many markers show one allele
        copied_result.export(*LETTER_FILES, strand=strand, keep_samples=samples)
        n_called = (copied_result.genotypes(samples=samples) >= 0).sum()
        for name in LETTER_FILES.values():
            comparison = allelo.compare(copied_result.folder, copied_result.folder / name)
            overall = comparison.overall
            assert (overall["n_called_both"], overall["n_different"]) == (n_called, 0), name
            assert comparison.n_oriented_by_calls == 0

    def test_files_that_plink_rewrote_are_read(self, run_tool, result, tmp_path):
        source = "--bfile", result.folder / "genotypes", "--autosome", "--memory", 640
        run_tool("plink1.9", *source, "--make-bed", "--recode", "--out", tmp_path / "v")
        for name in "v", "v.fam", "v.ped":
            comparison = allelo.compare(result.folder, tmp_path / name)
            assert comparison.n_flipped > 40  # PLINK 1 puts the minor allele first
            assert comparison.n_incompatible == comparison.overall["n_different"] == 0
        against_matrix = allelo.compare(result.folder / "genotypes.tsv", tmp_path / "v.bed")
        assert against_matrix.n_oriented_by_calls == against_matrix.overall["n_markers"]
        assert against_matrix.overall["n_different"] == 0


class TestSelection:
    def test_lists_select_calls_and_their_fields(self, run_cli, run_tool, copied_result, tmp_path):
        (tmp_path / "keep").write_text("S0009\nS0003\nS0005\n")
        (tmp_path / "drop").write_text("S0005\n")
        (tmp_path / "markers").write_text("\n".join(copied_result.markers["marker"][::2]))
        formats = [w for name in ("vcf", "matrix", *LETTER_FILES) for w in ("--format", name)]
        lists = "--keep-samples", tmp_path / "keep", "--exclude-samples", tmp_path / "drop"
        lists += "--exclude-markers", tmp_path / "markers"
        assert run_cli("export", copied_result.folder, *formats, *lists).exit_code == 0
        for name in "genotypes.vcf.gz", "genotypes.tsv", *LETTER_FILES.values():
            comparison = allelo.compare(copied_result.folder, copied_result.folder / name)
            assert comparison.n_unmatched_samples == (108, 0)
            assert comparison.n_unmatched_markers == (600, 0)
            assert comparison.overall["n_different"] == 0
        path = copied_result.folder / "genotypes.vcf.gz"
        qualities = run_tool("bcftools", "query", "-f", "[%GQ ]", path).replace(".", "-1").split()
        expected = copied_result.qualities(slice(1, None, 2), ["S0003", "S0009"])
        assert list(map(int, qualities)) == expected.ravel().tolist()

    def test_refresh_keeps_the_selection(self, copied_result):
        (path,) = copied_result.export("vcf", keep_samples=["S0003"])
        path.write_text("stale")
        (copied_result.folder / "OUT_OF_DATE.txt").touch()
        copied_result.export()
        assert re.search(rb"FORMAT\tS0003\n", gzip.decompress(path.read_bytes()))

    def test_arrays_are_selected_by_name_index_and_mask(self, panel):
        assert panel.genotypes("coded", "s1").tolist() == [[0]]
        assert panel.genotypes(["spelt", "snp"], ["s2", "s0"]).tolist() == [[2, 0], [2, -1]]
        assert panel.genotypes(-1, slice(2)).tolist() == [[1, 2]]
        assert panel.genotypes(panel.markers["chromosome"] == "2").shape == (1, 12)
        assert panel.posteriors("snp", "s2").argmax() == 2
        assert panel.genotypes([]).shape == (0, 12)
        with pytest.raises(allelo.AlleloError, match=r"lacks 1 marker \(rs123\)"):
            panel.genotypes("rs123")

    def test_frames_are_labelled(self, panel):
        assert panel.genotype_frame(["snp", "blind"], ["s0", "s1"]).to_dicts() == [
            {"marker": "snp", "s0": None, "s1": 1},
            {"marker": "blind", "s0": 1, "s1": 2},
        ]
        assert panel.call_frame("snp", ["s0", "s1"]).drop("quality").rows() == [
            ("snp", "s0", None, None, None, None),
            ("snp", "s1", 1, "A/G", 501, 481),
        ]

    def test_figure_shows_the_markers_points(self, panel):
        figure = panel.draw_figure("coded")
        assert figure.get_suptitle().startswith("coded")
        assert sum(len(points.get_offsets()) for points in figure.axes[0].collections) >= 12
