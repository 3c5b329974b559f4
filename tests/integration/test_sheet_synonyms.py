"""Sheets as people write them are read, and whatever is not understood is named."""

import polars as pl
import pytest

import allelo

SIGNALS = ["900,50", "500,480", "60,950"]


@pytest.fixture
def call_with_files(tmp_path):
    """Call six samples at two markers, with each keyword's text as the file for that option."""

    def call(n_rows=12, **texts):
        rows = [f"S{k},m{marker},{SIGNALS[k % 3]}" for k in range(6) for marker in range(2)]
        texts["inputs"] = "\n".join(["sample,marker,x,y", *rows[:n_rows], ""])
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        files = {name: tmp_path / name for name in texts}
        return allelo.call(output=tmp_path / "out", export="plink", **files)

    return call


def get_messages(result, code):
    return [item.message for item in result.summary.diagnostics if item.code == code]


def test_synonyms_reach_plink_files(call_with_files):
    result = call_with_files(
        samples="sample,Sire,Dam,phenotype\nS0,,,Controls\nS1,S0,S2,Cases\nS2,,,no\nS3,,,Yes\n",
        markers="marker,allele_x,allele_y\nm0,TRUE,C\nm1,TRUE,G\n",
    )
    fam = [line.split() for line in (result.folder / "genotypes.fam").read_text().splitlines()]
    assert fam[1][1:4] == ["S1", "S0", "S2"]
    assert [row[5] for row in fam] == ["1", "2", "1", "2", "-9", "-9"]
    assert result.markers.select(pl.concat_str("allele_a", "allele_b")).rows() == [("TC",), ("TG",)]
    assert not get_messages(result, "unread_column") + get_messages(result, "unread_value")


def test_missing_names_and_status_column_are_read(call_with_files):
    rows = [
        "S0,NA,-9,.,a,Case",
        "S1.CEL,NA,unknown,0.0,b,Control",
        "S2,7,,,a,",
        "S3,-,7.0,S1.CEL,b,",
    ]
    result = call_with_files(samples="\n".join(["sample,individual,sire,dam,Status,Group", *rows]))
    assert result.store.samples["individual", "father", "mother", "phenotype"].rows()[:4] == [
        (None, None, None, "Case"),
        (None, None, None, "Control"),
        ("7", None, None, None),
        (None, "7", "S1", None),
    ]


def test_unread_values_and_columns_are_named(call_with_files):
    result = call_with_files(
        samples="sample,Sex of animal,damage,phenotype,control\nS0,M,low,resistant,mock\n",
        markers="marker,chromosome,position,AltAllele\nm0,1,5,A\nm1,1,9,C\n",
    )
    columns, values = (get_messages(result, code) for code in ("unread_column", "unread_value"))
    assert [text.split("'")[1] for text in columns] == ["AltAllele", "Sex of animal"]
    assert "phenotype value (resistant)" in values[0]
    assert "control value (mock)" in values[1]


@pytest.mark.parametrize(("n_rows", "n_warnings"), [(11, 1), (12, 0)])
def test_short_last_sample_is_reported(call_with_files, n_rows, n_warnings):
    messages = get_messages(call_with_files(n_rows), "truncated_table")
    assert [("1 of 2 rows for 1 sample (S5)" in text) for text in messages] == [True] * n_warnings


def test_conflicting_sheet_rows_are_rejected(call_with_files):
    with pytest.raises(allelo.InputError, match="'S0' is listed twice, with a different phenotype"):
        call_with_files(samples="sample,phenotype\nS0,case\nS0,control\n")


def test_repeated_column_is_rejected_only_if_its_copies_differ(call_with_files):
    with pytest.raises(allelo.InputError, match="line 3: the two columns named Sex differ"):
        call_with_files(samples="sample,sex,Sex\nS0,M,M\nS1,M,F\n")
    result = call_with_files(samples="sample,sex,Sex\nS0,M,M\nS1,,\n")
    assert result.samples["stated_sex"].count() == 1


def test_marker_files_with_reversed_alleles_are_rejected(cohort, tmp_path):
    files = [tmp_path / "first.csv", tmp_path / "second.csv"]
    for path, alleles in zip(files, ["A,G", "G,A"], strict=True):
        path.write_text(f"marker,allele_a,allele_b\nsim000001,{alleles}\n")
    with pytest.raises(allelo.InputError, match=r"1 marker \(sim000001\) are reversed"):
        allelo.call(cohort.intensities, tmp_path / "out", markers=files)
