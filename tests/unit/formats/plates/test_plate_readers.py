"""Instrument exports and plate layouts, on small literal files."""

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.formats.detection import INTENSITIES, LAYOUTS, detect_files_of_kind

FLUIDIGM = """\
Chip Run Info,run.bml,17
Export Type,Detailed Table Results with Raw Data,Standard

ID,Assay,Allele X,Allele Y,Name,Type,Auto,Confidence,Final,Converted,Allele X,Allele Y
S01-A01,snp,C,T,fish,Unknown,XX,99,XY,C:T,0.75,0.5
S02-A01,snp,C,T,water,NTC,NTC,0,NTC,NTC,0.125,0.25

Dose Meter Reading Data
ROX,261052
"""
STEPONE = """\
* Block Type = 96well

[Results]
Well\tSample Name\tSNP Assay Name\tTask\tOmit\tAllele1 ΔRn\tAllele2 ΔRn\tCall
A1\tann\tsnp\tUNKNOWN\tfalse\t0.5\t1.5\tHeterozygous G/A
A2\tbob\tsnp\tUNKNOWN\tfalse\t-0.25\t2.5\tHomozygous A/A
A3\tcy\tsnp\tUNKNOWN\ttrue\t0.5\t0.5\tUndetermined
A4\t\t\t\t\t\t\t
"""
LGC = """\
KBiosciences genotyping report

SNPs
SNPID,SNPNum,AlleleY,AlleleX
snp,1,AC,-

Data
DaughterPlate,MasterPlate,MasterWell,Call,X,Y,SNPID,SubjectID
d1,P,A01,-:-,2.5,0.25,snp,seed
d2,P,A01,?,0.5,0.25,snp,seed
"""


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="plate.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_file


@pytest.fixture
def read_wells(write_file):
    def read_wells(text, *columns):
        rows, signals = zip(
            *detect_files_of_kind(write_file(text), INTENSITIES)[0].read_content().blocks,
            strict=True,
        )
        x, y = np.concatenate(signals)[:, 0].T
        return pl.concat(rows).with_columns(x=x, y=y).fill_nan(None).select(columns).rows()

    return read_wells


def test_fluidigm_separates_bases_from_signals_with_same_header(read_wells):
    assert read_wells(FLUIDIGM, "well", "sample", "allele_a", "x", "y", "instrument_call") == [
        ("S01", "fish", "C", 0.75, 0.5, 1),
        ("S02", "NTC", "C", 0.125, 0.25, -1),
    ]


def test_stepone_infers_alleles_from_calls_and_nulls_omitted_wells(read_wells):
    assert read_wells(STEPONE, "sample", "allele_a", "allele_b", "x", "instrument_call") == [
        ("ann", "G", "A", 0.5, 1),
        ("bob", "G", "A", -0.25, 2),
        ("cy", "G", "A", None, -1),
    ]


def test_lgc_reads_preamble_alleles_and_separates_reruns(read_wells):
    assert read_wells(LGC, "plate", "allele_a", "allele_b", "instrument_call") == [
        ("P (d1)", "-", "AC", 0),
        ("P (d2)", "-", "AC", -1),
    ]


def test_reader_finds_results_after_long_setup_section(read_wells):
    setup = "[Sample Setup]\nWell\tSample Name\tTask\n" + "1\tann\tUNKNOWN\n" * 1000
    assert len(read_wells(STEPONE.replace("[Results]", f"{setup}\n[Results]"), "x")) == 3


@pytest.mark.parametrize("block_size", [1, 1 << 20])
@pytest.mark.parametrize(("text", "n_wells"), [(FLUIDIGM, 2), (STEPONE, 3)])
def test_reader_indexes_concatenated_exports_separately(
    read_wells, monkeypatch, text, n_wells, block_size
):
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", block_size)
    assert read_wells(text + text, "table") == [(0,)] * n_wells + [(1,)] * n_wells


@pytest.mark.parametrize("change_case", [str.upper, str.lower])
def test_reader_accepts_different_header_in_second_table(read_wells, change_case):
    first = STEPONE.replace("Call", "Interpretation")
    assert len(read_wells(first + change_case(STEPONE), "x")) == 6


def test_reader_keeps_decimal_separator_for_unterminated_line(read_wells):
    text = STEPONE.replace(".", ",") + "A5\tdi\tsnp\tUNKNOWN\tfalse\t1,250\t2,125\tUndetermined"
    assert read_wells(text, "x", "y")[-1] == (1.25, 2.125)


def test_reader_rejects_full_width_digits(read_wells):
    with pytest.raises(allelo.AlleloError, match=r"line 5: .* is not a number"):
        read_wells(STEPONE.replace("0.5\t1.5", "\uff15\t15"), "x")


def test_reader_reports_file_line_number_in_second_table(read_wells):
    with pytest.raises(allelo.AlleloError, match=r"line 14: .*'high' is not a number"):
        read_wells(STEPONE + STEPONE.replace("2.5", "high"), "x")


@pytest.mark.parametrize(
    ("number", "name", "expected"),
    [
        (13, "B1", ("B1", None)),
        (13, "A13", ("A13", None)),
        (97, "ann", ("E1", "ann")),
        (13, "ann", ("13", "ann")),
    ],
)
def test_sds_converts_well_numbers_if_plate_shape_is_known(read_wells, number, name, expected):
    text = f"Well\tSample Name\tAllele X Rn\tAllele Y Rn\n{number}\t{name}\t0.5\t2.5\n"
    assert read_wells(text, "well", "sample") == [expected]


def test_grid_layout_assigns_markers_to_wells(write_file):
    grid = write_file("Assay,1,2,3,4,5,6\nA,rs1,,,,,\nB,,rs2,,,,\n")
    assert detect_files_of_kind(grid, LAYOUTS)[0].read_content()["well", "marker"].rows() == [
        ("A1", "rs1"),
        ("B2", "rs2"),
    ]


def test_list_layout_rejects_two_samples_in_one_well(write_file):
    with pytest.raises(allelo.AlleloError, match="line 3: well A1 is listed twice"):
        detect_files_of_kind(write_file("well,sample\nA1,ann\nA01,bob\n"), LAYOUTS)[
            0
        ].read_content()


def test_call_rejects_layout_without_matching_wells(write_file, tmp_path):
    layout = write_file("plate,well,sample\nother,A1,ann\n", "layout.csv")
    with pytest.raises(allelo.AlleloError, match=r"\(plate other, well A1\).*\(plate plate, well"):
        allelo.call(write_file(STEPONE), tmp_path / "out", layouts=layout)


def test_layout_matches_plate_number_saved_as_decimal(write_file, tmp_path):
    wells = write_file("marker,plate,well,x,y\nm,1,A1,900,50\nm,2.0,A1,60,800\n")
    layout = write_file("plate,well,sample\n1.0,A1,first\n2,A1,second\n", "layout.csv")
    result = allelo.call(wells, tmp_path / "out", layouts=layout)
    assert result.samples["sample"].to_list() == ["first", "second"]


def test_call_rejects_assay_with_swapped_dyes(write_file, tmp_path):
    files = [write_file(FLUIDIGM), write_file(FLUIDIGM.replace("C,T", "T,C"), "second.txt")]
    with pytest.raises(allelo.AlleloError, match=r"second\.txt: snp has the alleles T/C"):
        allelo.call(files, tmp_path / "out")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": "FAM", "y": "HEX", "plate": "Cell"}, "there is no sample or well column"),
        ({"x": "FAM", "y": "VIC", "well": "Cell"}, r"its columns \(Cell, FAM, HEX\)"),
        ({"x": "FAM", "y": "FAM"}, "both x and y"),
        ({"z": "FAM"}, "Choose from x, y"),
    ],
)
def test_call_rejects_invalid_custom_columns(write_file, tmp_path, columns, message):
    with pytest.raises(allelo.AlleloError, match=message):
        allelo.call(write_file("Cell,FAM,HEX\nA1,0.5,0.25\n"), tmp_path / "out", columns=columns)
