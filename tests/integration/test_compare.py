"""Comparison of call sets, on examples small enough to count by hand."""

import json
import os
import shutil
import zipfile

import polars as pl
import pytest

import allelo
from allelo.curation.allele_matching import match_alleles

VCF_HEADER = "##fileformat=VCFv4.3\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT s1 s2 s3\n"


@pytest.fixture
def write_tsv(tmp_path):
    def write_tsv(name, text):
        (tmp_path / name).write_text(text.replace(" ", "\t"))
        return tmp_path / name

    return write_tsv


def test_counts_are_matched_by_name(write_tsv):
    a = write_tsv("a", "marker s1 s2 s3 s4 s5\nm1 0 0 1 -1 2\nm2 2 2 2 1 0\nm3 0 0 0 0 0\n")
    b = write_tsv("b", "marker s4 s3 s2 s1\nm2 2 2 2 2\nm1 2 1 1 0\n")
    comparison = allelo.compare(a, b)
    overall = comparison.overall
    assert (comparison.n_unmatched_samples, comparison.n_unmatched_markers) == ((1, 0), (1, 0))
    assert (overall["call_rate_a"], overall["call_rate_b"]) == (7 / 8, 1)
    assert (overall["n_called_both"], overall["n_different"]) == (7, 2)
    assert (overall["n_carriers"], overall["n_carriers_different"]) == (3, 2)
    by_frequency = dict(comparison.table["minor_allele_frequency", "concordance"].iter_rows())
    assert by_frequency["monomorphic"] == 3 / 4
    assert by_frequency["20% and over"] == pytest.approx(2 / 3)
    assert by_frequency["under 1%"] is None


def test_alleles_are_aligned_between_vcfs(write_tsv):
    a = write_tsv(
        "a", VCF_HEADER + "".join(f"1 {n} m{n} A G . . . GT 0/0 0/1 1/1\n" for n in range(1, 5))
    )
    b = write_tsv(
        "b",
        VCF_HEADER
        + "1 1 m1 G A . . . GT:GQ 1|1:9 1|0:9 0/0:9\n"
        + "1 2 m2 T C . . . GT 0 0/1 1\n"
        + "1 3 m3 C T . . . GT 1/1 ./. 0/0\n"
        + "1 4 m4 A C . . . GT 1/1 1/1 0/0\n",
    )
    comparison = allelo.compare(a, b)
    assert (comparison.n_flipped, comparison.n_incompatible) == (2, 1)
    assert (comparison.overall["n_called_both"], comparison.overall["n_different"]) == (8, 0)


@pytest.mark.parametrize("export", ["genotypes.tsv", "genotypes.vcf.gz", "cohort.vcz"])
def test_result_agrees_with_its_exports(result, export):
    overall = allelo.compare(result.folder, result.folder / export).overall
    assert overall["n_called_both"] == (result.genotypes() >= 0).sum()
    assert overall["n_different"] == 0


def test_disjoint_call_sets_are_rejected(write_tsv):
    with pytest.raises(allelo.InputError, match=r"its samples \(t1\) are not those of"):
        allelo.compare(write_tsv("a", "marker s1\nm1 0\n"), write_tsv("b", "marker t1\nm1 0\n"))


def test_command_prints_table_or_json(run_cli, cohort, result):
    assert "in carriers" in run_cli("compare", result.folder, cohort.truth).stdout
    table = json.loads(run_cli("compare", result.folder, cohort.truth, "--json").stdout)["table"]
    assert table[0]["concordance"] > 0.997
    assert sum(row["n_markers"] for row in table[1:]) == table[0]["n_markers"] == 1200


def test_known_genotypes_are_checked(cohort, tmp_path, write_tsv):
    known = write_tsv("known", "marker S0001\nsim000001 0\nsim000002 -1\n")
    notes = allelo.call(
        cohort.intensities, tmp_path / "out", known=known, export="none"
    ).summary.notes
    assert any("of 1 call" in note and "in 1 sample differ" in note for note in notes)


@pytest.fixture
def discordant_sets(write_tsv):
    a = "marker s1 s2 s3 s4\nsame 0 1 2 -1\nonce 0 0 0 1\n=m 1 1 0 0\nsparse 2 -1 -1 0\n"
    b = "marker s1 s2 s3 s4\nsame 0 1 2 2\nonce 0 0 0 0\n=m 0 2 1 2\nsparse 1 0 0 0\n"
    return write_tsv("a", a), write_tsv("b", b)


@pytest.mark.parametrize("cells_per_block", [1, 1000])
def test_discordant_markers_are_sorted_by_difference_count(
    discordant_sets, monkeypatch, cells_per_block
):
    monkeypatch.setattr("allelo.curation.call_sets.CELLS_PER_BLOCK", cells_per_block)
    assert allelo.compare(*discordant_sets).markers.rows() == [
        ("=m", 4, 4, 0, 2, 1, 1, 1, 1, 3 / 8),
        ("sparse", 1, 2, 1 / 2, 0, 1, 0, 1 / 2, 1, 1 / 8),
        ("once", 1, 4, 3 / 4, 1, 0, 0, 1, 1, 0),
    ]


def test_discordant_markers_are_printed_and_written(run_cli, discordant_sets, tmp_path):
    path = tmp_path / "discordant.tsv"
    printed = run_cli("compare", *discordant_sets, "--discordant", path).stdout
    assert "differ at 3 markers" in printed
    assert "=m 4 4 2 1 1" in " ".join(printed.split())
    names = [line.split("\t")[0] for line in path.read_text().splitlines()]
    assert names == ["marker", "'=m", "sparse", "once"]
    listed = json.loads(run_cli("compare", *discordant_sets, "--json").stdout)["markers"]
    assert [row["marker"] for row in listed] == ["=m", "sparse", "once"]


@pytest.mark.parametrize(("name", "cause"), [("a", "exists already"), ("no/new", "no directory")])
def test_discordant_option_requires_new_file(run_cli, discordant_sets, tmp_path, name, cause):
    before = discordant_sets[0].read_text()
    process = run_cli("compare", *discordant_sets, "--discordant", tmp_path / name)
    assert process.exit_code == 1
    assert cause in process.stderr
    assert discordant_sets[0].read_text() == before


def test_no_comparable_marker_gives_empty_table(run_cli, write_tsv, tmp_path):
    a = write_tsv("a", VCF_HEADER + "1 1 m1 A G . . . GT 0/0 0/1 1/1\n")
    b = write_tsv("b", VCF_HEADER + "1 1 m1 A C . . . GT 1/1 0/1 0/0\n")
    assert "at no marker" in run_cli("compare", a, b, "--discordant", tmp_path / "list").stdout
    assert (tmp_path / "list").read_text().split() == allelo.compare(a, b).markers.columns


def count_calls(a, b):
    overall = allelo.compare(a, b).overall
    return overall["n_called_both"], overall["n_different"]


def test_strand_of_a_file_is_inferred_for_ambiguous_markers(write_tsv):
    sites = ["A G", "A C", "T G", "A T"]
    vcf = "".join(
        f"1 {n} m{n} {pair} . . . GT 0/0 0/1 1/1\n" for n, pair in enumerate(sites, start=1)
    )
    a = write_tsv("a", VCF_HEADER + vcf)
    same = write_tsv("same", "sample m1 m2 m3 m4\ns1 AA AA TT AA\ns3 GG CC GG TT\n")
    top = write_tsv("top", "sample m1 m2 m3 m4\ns1 AA AA AA TT\ns3 GG CC CC AA\n")
    assert count_calls(a, same) == (8, 0)
    assert count_calls(a, top) == (6, 0)  # nothing says which strand of m4 is TOP


def test_known_relation_of_strands_overrides_the_inferred_one():
    left = {"allele_a": ["A", "A"], "allele_b": ["G", "T"], "is_top": [True, True]}
    right = {"allele_a": ["A", "T"], "allele_b": ["G", "A"], "is_top": [True, False]}
    common = {
        "strand": "as given",
        "is_forward": pl.Series([None] * 2, dtype=bool),
        "is_ordered": True,
    }
    pairs = (left | common) | {f"{name}_right": value for name, value in (right | common).items()}
    assert match_alleles(pl.DataFrame(pairs))["is_flipped"].to_list() == [False, False]


def test_marker_with_one_allele_is_not_taken_for_the_other(write_tsv):
    a = write_tsv("a", "sample m1 m2 m3\ns1 AA CC II\ns2 AA CC II\n")
    b = write_tsv("b", "sample m1 m2 m3\ns1 GG CC -:-\ns2 GG TT -:TA\n")
    assert allelo.compare(a, b).markers["marker", "n_different"].rows() == [
        ("m1", 2),
        ("m3", 2),
        ("m2", 1),
    ]


def test_grid_may_have_a_preamble_and_well_columns(write_tsv, tmp_path):
    a = write_tsv("a", "marker s1 s2\nm1 0 1\nm2 -1 2\n")
    (b := tmp_path / "b").write_text(
        "KBiosciences grid report\nProject number,1\n\n"
        "Well,SubjectID,m1,m2\nA01,s1,X:X,Uncallable\nA02,s2,Y:X,Y:Y\nA03,,NTC,NTC\n"
    )
    assert count_calls(a, b) == (3, 0)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3]])
def test_second_scan_in_a_report_is_another_sample(write_tsv, order):
    a = write_tsv("a", "marker s s_2\nm1 0 1\nm2 2 -1\n")
    rows = ["m1 s A A\n", "m2 s B B\n", "m1 s A B\n", "m2 s - -\n"]
    b = write_tsv(
        "b", "SNP.Name Sample.ID Allele1.AB Allele2.AB\n" + "".join(rows[k] for k in order)
    )
    assert count_calls(a, b) == (3, 0)


@pytest.mark.parametrize("n_other_markers", [0, 9])
def test_replicate_wells_are_combined(write_tsv, n_other_markers):
    """The outcome must not depend on whether the sample has more rows than there are markers."""
    a = write_tsv("a", "marker s\nagreed 0\nrerun 1\ncontradicted 0\nonce 2\n")
    rows = "agreed s X:X\nrerun s ?\ncontradicted s X:X\nonce s Y:Y\n"
    rows += "agreed s X:X\nrerun s Y:X\ncontradicted s Y:Y\n"
    rows += "".join(f"m{index} other X:X\n" for index in range(n_other_markers))
    assert count_calls(a, write_tsv("b", f"SNPID SubjectID Call\n{rows}")) == (3, 0)


@pytest.mark.parametrize(("last_call", "expected"), [("GG", (2, 0)), ("BB", (2, 1))])
def test_lone_a_is_a_base_if_a_later_block_has_bases(write_tsv, monkeypatch, last_call, expected):
    monkeypatch.setattr("allelo.formats.delimited.grid_rows._BLOCK_BYTES", 8)
    sites = "".join(
        f"1 {n} m{n} {pair} . . . GT 1/1 . .\n" for n, pair in enumerate(["G A", "A G"])
    )
    b = write_tsv("b", f"marker s1\nm0 AA\nm1 {last_call}\n")
    assert count_calls(write_tsv("a", VCF_HEADER + sites), b) == expected


@pytest.mark.parametrize(
    "content",
    [
        "sample m1\ns1 AAAG\ns2 --\ns3 GGGG\n",
        VCF_HEADER + "1 1 m1 A G . . . GT 0/0/0/1 ./. 1/1/1/1\n",
    ],
)
def test_sample_without_calls_has_any_ploidy(write_tsv, content):
    a = write_tsv("a", VCF_HEADER + "1 1 m1 A G . . . GT 0/0/0/1 0/0/1/1 1/1/1/1\n")
    comparison = allelo.compare(a, write_tsv("b", content))
    assert (comparison.n_samples, comparison.overall["n_called_b"]) == (3, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sample m1 m2 m3\ns1 AA AG AZ\n", "'AZ' is not a genotype"),
        ("marker s1\nm1 3\n", "'s1' has a dosage of 3 in it, and ploidy 2"),
        ("sample m1\ns2 --\ns1 AAAG\n", "'s1' has ploidy 4 in it, and ploidy 2"),
    ],
)
def test_other_content_is_rejected(write_tsv, content, message):
    a = write_tsv("a", VCF_HEADER + "1 1 m1 A G . . . GT 0/0 0/1 1/1\n")
    with pytest.raises(allelo.InputError, match=message):
        allelo.compare(a, write_tsv("b", content))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_regular_and_irregular_blocks_give_the_same_calls(
    write_tsv, tmp_path, monkeypatch, line_end
):
    monkeypatch.setattr("allelo.formats.delimited.grid_rows._BLOCK_BYTES", 16)
    a = write_tsv("a", "marker s1 s2\nm1 0 1\nm2 2 -1\nm3 1 2\nm4 0 -1\n")
    rows = "[Header]", "GSGT Version,2", "[Data]", ",s1,s2", "m1,AA|0.81,AB|0.9", '"m2",BB,--'
    rows += "m3, AB,BB|0.12345", "m4,AA,--|0", "", ""
    (tmp_path / "b").write_text(line_end.join(rows), newline="")
    assert count_calls(a, tmp_path / "b") == (6, 0)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "interruption",
    [[], [""], ["{header}"], ["[Header]", "Num SNPs,2", "Num Samples,1", "[Data]", "{header}"]],
)
def test_concatenated_reports_are_read_across_blocks(
    write_tsv, tmp_path, monkeypatch, line_end, interruption
):
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", 16)
    a = write_tsv("a", "marker s1 s2\nm1 0 1\nm2 2 -1\nm3 1 1\n")
    rows = [
        "[Header]",
        "[Data]",
        "{header}",
        "m1,s1,A,A",
        "m2, s1 ,B, B",
        "m3,s1, ,",
        *interruption,
    ]
    text = line_end.join([*rows, "m1,s2,A,B", "m2,s2,-,-", "m3,s2,A,B", ""])
    header = "SNP Name,Sample ID,Allele1 - AB,Allele2 - AB"
    (tmp_path / "b").write_text(text.format(header=header), newline="")
    assert count_calls(a, tmp_path / "b") == (4, 0)


def test_truncated_report_is_rejected_at_its_line(write_tsv, monkeypatch):
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", 16)
    rows = "".join(f"m{index} s1 AG 0.9\n" for index in range(5))
    b = write_tsv("b", f"marker sample call score\n{rows}m5 s1 A")
    with pytest.raises(allelo.InputError, match=r"line 7: .*cut short"):
        allelo.compare(write_tsv("a", "marker s1\nm1 0\n"), b)


@pytest.mark.parametrize("ploidy", [2, 4, 6])
def test_vcf_fields_after_the_genotype_are_ignored(write_tsv, ploidy):
    calls = " ".join(f"{'0/' * (ploidy - n)}{'1/' * n}"[:-1] + ":60:0.999,0.001" for n in range(3))
    b = write_tsv("b", f"{VCF_HEADER}1 1 m1 A G . . . GT:GQ:GP {calls}\n")
    assert count_calls(write_tsv("a", "marker s1 s2 s3\nm1 0 1 2\n"), b) == (3, 0)


def test_reports_of_single_samples_are_read_from_one_archive(write_tsv, tmp_path):
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        for sample, call in ("s1", "A,A"), ("s2", "A,B"):
            header = "SNP Name,Sample ID,Allele1 - AB,Allele2 - AB"
            archive.writestr(f"{sample}.csv", f"{header}\nm1,{sample},{call}\n")
    assert count_calls(write_tsv("a", "marker s1 s2\nm1 0 1\n"), tmp_path / "b.zip") == (2, 0)


def test_truncated_bed_is_rejected(result, tmp_path):
    for suffix in ".bed", ".bim", ".fam":
        shutil.copy(result.folder / f"genotypes{suffix}", tmp_path)
    os.truncate(tmp_path / "genotypes.bed", 1000)
    with pytest.raises(allelo.InputError, match=r"1,000 bytes, where its \.bim and \.fam imply"):
        allelo.compare(result.folder, tmp_path / "genotypes.bed")


def test_real_long_and_matrix_reports_agree(shared_directory):
    directory = shared_directory / "data" / "formats" / "illumina"
    reports = (directory / f"stothard_50kv3_{name}.txt" for name in ("Long", "matrix_AB"))
    assert count_calls(*reports) == (190, 0)
