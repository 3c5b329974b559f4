"""Reading and ingestion of APEX spot tables."""

import numpy as np
import pytest

import allelo

HEADER = "sample,marker,probe,expected,A,C,G,T"
SPOTS = [
    "APEX_LEFT,C/T,732,17003,258,667",
    "APEX_LEFT,C/T,965,28290,348,1046",
    "APEX_RIGHT,G/A,190,85,1198,233",
    "APEX_RIGHT,G/A,353,104,2923,269",
    "ASO_1LEFT,T,109,5284,80,45700",
    "ASO_1LEFT,T,107,5456,83,45713",
    "ASO_2LEFT,T,90,88,20,182",
    "ASO_2LEFT,T,76,106,22,222",
    "ASO_1RIGHT,G,288,182,2346,992",
    "ASO_1RIGHT,G,369,209,3908,1098",
    "ASO_2RIGHT,G,138,68,166,187",
    "ASO_2RIGHT,G,151,68,212,193",
]
TABLE_1 = [f"NA17102,rs1106577,{spot}" for spot in SPOTS]  # of Podder et al. (2006)
TABLE_2 = [[45_293, 1_713], [4_121, 543], [91_413, 404], [6_254, 378]]


@pytest.fixture
def call_spots(tmp_path):
    def run_call(*files, header=HEADER, **options):
        paths = [tmp_path / f"slide{index}.csv" for index in range(len(files))]
        for path, rows in zip(paths, files, strict=True):
            path.write_text("\n".join([header, *rows, ""]))
        return allelo.call(paths, tmp_path / "out", **options)

    return run_call


def read_sums(result):
    return result.store.read("signal")[0, 0].tolist()


def edit_table(old, new):
    return [row.replace(old, new) for row in TABLE_1]


def test_published_spots_give_published_sums(call_spots):
    result = call_spots(TABLE_1)
    assert read_sums(result) == TABLE_2
    assert result.markers["allele_a", "allele_b"].row(0) == ("C", "T")
    assert result.genotypes().tolist() == [[0]]
    spots = [list(map(int, row.split(",")[4:])) for row in TABLE_1]
    assert result.store.read("spot_signal").reshape(12, 4).tolist() == spots


def test_row_order_and_block_size_do_not_change_sums(call_spots, monkeypatch):
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", 100)
    rows = np.random.default_rng(0).permutation(TABLE_1 + edit_table("NA17102", "other"))
    signal = call_spots(rows.tolist()).store.read("signal")
    assert signal.tolist() == [[TABLE_2, TABLE_2]]


@pytest.mark.parametrize(
    ("old", "new"),
    [("C/T", "C and/or T"), ("C/T", "c / t"), ("G/A", "C/T"), ("G/A", "A/G"), ("ASO_1", "aso 1 ")],
)
def test_reader_accepts_alternative_spellings(call_spots, old, new):
    assert read_sums(call_spots(edit_table(old, new))) == TABLE_2


def test_sums_are_scaled_to_two_replicates(call_spots):
    rows = [*TABLE_1[1:], "NA17102,rs1106577,APEX_RIGHT,G/A,0,0,379,98"]
    assert read_sums(call_spots(rows))[:2] == [[56_580, 2_092], [3_000, 362]]


def test_spot_is_rejected_only_if_all_channels_are_zero(call_spots):
    rows = edit_table("732,17003,258,667", "0,0,0,0")
    rows[2] = rows[2].replace("190,85", "0,0")
    assert read_sums(call_spots(rows))[:2] == [[56_580, 2_092], [4_121, 353]]


def test_empty_channels_of_a_spot_are_missing_and_not_zero(call_spots):
    result = call_spots(edit_table("732,17003,258,667", ",,258,667"))
    assert read_sums(result)[0] == [56_580, 1_713]


def test_probe_set_without_both_alleles_is_missing(call_spots):
    result = call_spots(
        [row for row in TABLE_1 if "ASO_2LEFT" not in row and "APEX_LEFT" not in row]
    )
    assert np.isnan(read_sums(result)).all(axis=1).tolist() == [True, False, True, False]
    assert result.markers["allele_a", "allele_b"].row(0) == ("C", "T")


def test_repeated_sample_name_in_two_files_gives_two_samples(call_spots):
    assert call_spots(TABLE_1, TABLE_1).samples["sample"].n_unique() == 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (edit_table("ASO_2LEFT", "ASO_3LEFT"), "line 8: 'ASO_3LEFT' is not an APEX probe"),
        (edit_table("C/T", "C"), "line 2: APEX_LEFT cannot expect 'C'"),
        (edit_table("1LEFT,T", "1LEFT,N"), "line 6: ASO_1LEFT cannot expect 'N'"),
        (edit_table("C/T,965", "T/C,965"), "expects C/T in some rows and T/C in others"),
        (edit_table("G/A", "G/T"), "not the two strands of one SNP"),
        (TABLE_1 * 9, "line 98: sample 'NA17102' has over 16 spots"),
    ],
)
def test_invalid_design_error_names_cause(call_spots, rows, message):
    with pytest.raises(allelo.AlleloError, match=message):
        call_spots(rows)


def test_missing_column_error_names_column(call_spots):
    with pytest.raises(allelo.AlleloError, match="no column named expected"):
        call_spots(TABLE_1, header=HEADER.replace("expected", "bases"))


def test_marker_file_may_change_strand_but_not_allele_order(call_spots, tmp_path):
    markers = tmp_path / "markers.csv"
    markers.write_text("marker,allele_a,allele_b\nrs1106577,T,C\n")
    with pytest.raises(allelo.AlleloError, match=r"1 marker \(rs1106577\) are reversed"):
        call_spots(TABLE_1, markers=markers)
    markers.write_text("marker,allele_a,allele_b\nrs1106577,A,G\n")
    with pytest.raises(allelo.AlleloError, match=r"1 marker \(rs1106577\) are reversed"):
        call_spots(TABLE_1, markers=markers)
    markers.write_text("marker,allele_a,allele_b\nrs1106577,G,A\n")
    assert call_spots(TABLE_1, markers=markers).markers["allele_a"][0] == "G"


def test_spot_table_cannot_be_combined_with_other_intensities(tmp_path):
    (tmp_path / "a.csv").write_text("\n".join([HEADER, *TABLE_1, ""]))
    (tmp_path / "b.csv").write_text("sample,marker,x,y\ns,m,1,2\n")
    with pytest.raises(allelo.InputError, match=r"APEX spot table .* together with .*b\.csv"):
        allelo.call(tmp_path, tmp_path / "out")
