"""The wells that each vendor's layout gives once its files are merged, on small literal files."""

import io
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from allelo.core.errors import InputError
from allelo.formats.detection import LAYOUTS
from allelo.ingest.discovery import discover_inputs
from allelo.ingest.plates.merging import PlateFileMerger
from tests.support.text_files import read_text
from tests.support.workbooks import build_workbook

FIXTURES = Path(__file__).parents[3] / "fixtures"
RUN = "lab_2025-03-01 09-00-00_CT01"
DISCRIMINATION = """\
,Well,Sample,Call,Type,RFU1,RFU2
,A01,ann,Allele 1,Auto,5000.5,100.5
,A02,,No Call,Auto,-2.5,4.5
"""
TAQMAN = """\
# Exported By : GUEST\t\t
# Study Name : trial\t\t
\t\t
Assay Name\tAssay ID\tNCBI SNP Reference\tSample ID\tCall\tVIC(Rn)\tFAM(Rn)\tROX\tTask\tWell\t\
Experiment Name\tPlate Barcode\tChromosome #\tPosition
\tC_1\trs7\t012\tT/T\t138.5\t"3,623.5"\t865.5\tUnknown\tB1c4\tone.eds\t\t10\t500
\tC_1\trs7\tbob\tC/T\t"2,100.5"\t"2,000.5"\t800.5\tUnknown\tB2c4\tone.eds\t\t10\t500
\tC_1\trs7\tH2O\tNOAMP\t40.5\t30.5\t700.5\tNo Template Control\tB3c4\tone.eds\t\t10\t500
del\tC_2\t\t012\tUND\t90.5\t80.5\t810.5\tUnknown\tB1c5\ttwo.eds\tXY9\t3\t7-9
\t\t
Assay ID\tAssay Name\tPopulation\tAllele 1 Freq
C_1\tC_1\tAll\t25%
"""


def format_end_points(dye, target, *values):
    contents = ["Unkn,ann", "NTC,"]
    rows = [f",A0{i + 1},{dye},{target},{contents[i]},{value}\n" for i, value in enumerate(values)]
    return ",Well,Fluor,Target,Content,Sample,End RFU\n" + "".join(reversed(rows))


def build_archive(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def format_rdml(runs, declarations):
    """``runs`` maps a run's id to its reactions: an id, a sample, and the XML of each target."""
    body = ""
    for name, reactions in runs.items():
        body += f'<run id="{name}"><pcrFormat><rows>8</rows><columns>12</columns>'
        body += "<rowLabel>ABC</rowLabel></pcrFormat>"
        for well, sample, targets in reactions:
            data = "".join(f'<data><tar id="{key}"/>{xml}</data>' for key, xml in targets.items())
            body += f'<react id="{well}"><sample id="{sample}"/>{data}</react>'
        body += "</run>"
    root = '<?xml version="1.0"?>\n<rdml xmlns="http://www.rdml.org" version="1.1">'
    return f'{root}{declarations}<experiment id="e">{body}</experiment></rdml>'


def format_curve(*values):
    points = enumerate(values, 1)
    return "".join(
        f"<adp><cyc>{cycle}</cyc><fluor>{value}</fluor></adp>" for cycle, value in points
    )


@pytest.fixture
def merge_files(tmp_path):
    """Write files by name, and return their wells and the messages about them."""

    def merge_files(files, columns=None):
        for name, content in files.items():
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        merger, inputs = PlateFileMerger([]), discover_inputs([tmp_path], columns)
        assert inputs.other_files == []
        rows, signals = zip(*merger.merge_files(inputs.intensities), strict=True)
        x, y = np.concatenate(signals)[:, 0].T
        wells = pl.concat(rows, how="diagonal").with_columns(x=x, y=y).fill_nan(None)
        return wells, " ".join(diagnostic.message for diagnostic in merger.check_names())

    return merge_files


def test_cfx_end_points_are_paired_within_each_run(merge_files):
    wells, _ = merge_files(
        {
            f"{run} -  End Point Results_{dye}.csv": format_end_points(dye, target, *values)
            for run, assay in [("one", "rs1_"), ("two", "")]
            for dye, target, values in [
                ("FAM", f"{assay}G", (900.5, 1.5)),
                ("HEX", f"{assay}T", (50.5, 2.5)),
                ("ROX", "ref", (0.5, -0.5)),
            ]
        }
    )
    assert wells.sort("plate", "well")[
        "plate", "marker", "sample", "allele_a", "x", "y"
    ].rows() == [
        ("one", "rs1", "ann", "G", 900.5, 50.5),
        ("one", "rs1", "NTC", "G", 1.5, 2.5),
        ("two", "two", "ann", None, 900.5, 50.5),
        ("two", "two", "NTC", None, 1.5, 2.5),
    ]


def test_cfx_export_directory_gives_each_well_once(merge_files):
    wells, _ = merge_files(
        {
            f"{RUN} -  Allelic Discrimination Results_ADSheet.csv": DISCRIMINATION,
            f"{RUN} -  End Point Results_FAM.csv": format_end_points("FAM", "WT", 6000.5, 1.5),
            f"{RUN} -  End Point Results_HEX.csv": format_end_points("HEX", "MT", 200.5, 2.5),
            f"{RUN} -  Quantification Summary_0.csv": "Well,Fluor,Content,Sample\nA01,FAM,U,a\n",
            f"{RUN} -  ANOVA Results_ANOVA.csv": "",
        }
    )
    assert wells["plate", "well", "sample", "x", "instrument_call"].rows() == [
        (RUN, "A01", "ann", 5000.5, 0),
        (RUN, "A02", "NTC", -2.5, -1),
    ]


def test_cfx_workbook_with_backslashes_has_a_sheet_for_each_dye(merge_files):
    header = ["Well", "Fluor", "Target", "Content", "Sample", "End RFU"]
    sheets = [
        [header, ["A01", dye, "", "Unkn", "ann", value]]
        for dye, value in [("HEX", 2.5), ("FAM", 7.5)]
    ]
    sheets.append([["File Name", "run.pcrd"], ["Sample Vol", 20], ["Lid Temp", 105]])
    content = build_workbook(*sheets, names=["HEX", "FAM", "Run Information"])
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        parts = {name.replace("/", "\\"): book.read(name) for name in book.namelist()}
    wells, _ = merge_files({"run.xlsx": build_archive(parts)})
    assert wells["marker", "sample", "x", "y"].rows() == [("run", "ann", 7.5, 2.5)]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (format_end_points("ROX", "", 1.5), r"its dyes \(ROX, FAM\) are not one pair"),
        (format_end_points("HEX", "", 1.5).replace("ann", "bob"), "'ann' for one dye and 'bob'"),
    ],
)
def test_cfx_end_points_of_no_pair_are_rejected(merge_files, second, message):
    first = format_end_points("FAM", "", 900.5)
    with pytest.raises(InputError, match=message):
        merge_files({"a_FAM.csv": first, "a.csv": second})


def test_one_name_for_a_whole_plate_does_not_make_replicates(merge_files):
    rows = "".join(f"{row}{n},SNP,{n}.5,1.5\n" for row in "ABC" for n in range(1, 13))
    wells, messages = merge_files({"run.csv": f"Well,Sample,RFU1,RFU2\n{rows}D1,NTC,0.5,0.5\n"})
    assert wells["sample"].to_list() == [None] * 36 + ["NTC"]
    assert "one sample name, such as 'SNP'" in messages


def test_taqman_genotyper_gives_alleles_loci_and_plates(merge_files):
    wells, _ = merge_files({"study.txt": TAQMAN})
    columns = "marker", "plate", "sample", "allele_a", "position", "rsid", "y", "instrument_call"
    assert wells[columns].rows() == [
        ("C_1", "one.eds", "012", "C", 500, "rs7", 3623.5, 2),
        ("C_1", "one.eds", "bob", "C", 500, "rs7", 2000.5, 1),
        ("C_1", "one.eds", "NTC", "C", 500, "rs7", 30.5, -1),
        ("del", "XY9", "012", None, None, None, 80.5, -1),
    ]


def test_allele_order_follows_signals_if_heterozygote_is_written_in_reverse(merge_files):
    header = "FacilityMarkerName,FacilitySampleName,SNPcall,Xvalue,Yvalue\n"
    wells, _ = merge_files({"kasp.csv": f"{header}m,ann,T:T,1.5,.25\nm,bob,G:T,1.25,1.25\n"})
    assert wells["allele_a", "allele_b", "instrument_call"].rows() == [("T", "G", 0), ("T", "G", 1)]


def test_batch_of_heterozygotes_does_not_decide_allele_order(tmp_path, monkeypatch):
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", 1)
    monkeypatch.setattr("allelo.ingest.plates.merging._ROWS_PER_BATCH", 2)
    calls = ["G:T,1.25,1.25", "G:T,1.25,1.5", "T:T,1.5,.25", "G:G,.25,1.5"]
    rows = "".join(f"m,s{n},{call}\n" for n, call in enumerate(calls))
    (tmp_path / "kasp.csv").write_text(f"MarkerName,SampleName,SNPcall,Xvalue,Yvalue\n{rows}")
    merger = PlateFileMerger([])
    first, _ = merger.merge_files(discover_inputs([tmp_path]).intensities)
    assert merger.fill_alleles(first.rows)["allele_a", "allele_b"].row(0) == ("T", "G")


@pytest.mark.parametrize(
    "table",
    [
        "Content,Well Col,Well Row,Raw Data,Raw Data,Raw Data\n"
        "Sample X1,1,A,600,100,200\nBlank B,2,A,100,200,400\nSample X3,3,A,9,9,9\n",
        "Well,Content,Raw Data (575/620 3),Raw Data (485-12/EM520 1),Raw Data (520/560 2),\n"
        ",Wavelength [nm],620,520,560,\n"
        "A1,Sample X1,200,600,100,\nA2,Blank B,400,100,200,\nA3,Sample X3,9,9,9,\n",
    ],
)
def test_bmg_signals_are_divided_by_rox_unless_well_is_empty(merge_files, table):
    wells, _ = merge_files({"plate.csv": f"User: lab\nTest name: KASP\n\n{table}"})
    assert wells["well", "sample", "x", "y"].rows() == [
        ("A1", "Sample X1", 3, 0.5),
        ("A2", "NTC", 0.25, 0.5),
        ("A3", "Sample X3", None, None),
    ]


def format_grid(title, *first_row, margin=""):
    rows = [["", *range(1, 13), ""], ["A", *first_row, *[""] * 9], ["B", *[""] * 12]]
    return f"{title}\n\n" + "".join(margin + ",".join(map(str, row)) + "\n" for row in rows) + "\n"


def format_dye_grids(margin=""):
    return (
        "User: lab,Path: C:\\Data\nFluorescence (FI)\n\n"
        + format_grid("1. Layout", "X1", "B", "ann", margin=margin)
        + format_grid("2. Raw Data (575/620 3)", 200, 400, 9, margin=margin)
        + format_grid("3. Raw Data (485/520 1)", 600, 100, 9, margin=margin)
        + format_grid("4. Blank corrected based on Raw Data (485/520 1)", 5, 0, 5, margin=margin)
        + format_grid("5. Raw Data (520/560 2)", 100, 200, 9, margin=margin)
    )


@pytest.mark.parametrize("margin", ["", ",,"])
def test_bmg_grids_give_same_wells_as_list(merge_files, margin):
    wells, _ = merge_files({"plate.csv": format_dye_grids(margin)})
    assert wells["well", "sample", "x", "y"].rows() == [
        ("A1", "Sample X1", 3, 0.5),
        ("A2", "NTC", 0.25, 0.5),
        ("A3", "ann", None, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_grid("Raw Data (450)", 1, 2, 3), "needs 2 or 3 grids .* and it has 1"),
        (format_dye_grids() * 2, "it has 6"),
        (format_dye_grids() + "Raw Data (600/650 4)\n", "no grid follows 'Raw Data"),
        (format_dye_grids().replace("1)\n\n,1,", "1)\n\n,one,"), "no grid follows '3. Raw Data"),
        (format_dye_grids()[:-15], "line 30: this grid lacks B1"),
        (format_dye_grids()[:-20], "line 31: the grid has 12 columns and this row 8"),
        (format_dye_grids().replace("600", "overflow"), "line 19: 'overflow' is not a number"),
    ],
)
def test_incomplete_bmg_grids_are_rejected(merge_files, text, message):
    with pytest.raises(InputError, match=message):
        merge_files({"plate.csv": text})


def test_bmg_placeholders_do_not_join_samples_of_two_plates(merge_files):
    table = "Well,Content,Raw Data,Raw Data\nA1,Sample X1,600,100\n"
    wells, _ = merge_files({"one.csv": table, "two.csv": table})
    assert wells["sample"].to_list() == [None, None]


def test_bmg_list_with_rox_in_another_column_is_rejected(merge_files):
    rows = "".join(f"A{n},300,{100 + 400 * (n % 3)},{900 - 400 * (n % 3)}\n" for n in range(1, 13))
    with pytest.raises(InputError, match="the reference dye varies by"):
        merge_files({"plate.csv": f"Well,Raw Data,Raw Data,Raw Data\n{rows}"})


@pytest.mark.parametrize("is_zipped", [False, True])
def test_rdml_subtracts_baselines_and_reads_roche_names(merge_files, is_zipped):
    uuid = "9c93d5da-1797-44c1-b46c-05d501af4e22"
    declarations = (
        f'<sample id="{uuid}"><description>ann</description><type>unkn</type></sample>'
        '<sample id="water"><type>ntc</type></sample>'
        '<target id="VIC@rs1"><dyeId>VIC</dyeId></target>'
        '<target id="FAM@rs1"><dyeId id="FAM"/></target>'
    )
    flat, rising = format_curve(*[20] * 20), format_curve(*[10] * 19, 17.5)
    reactions = [
        (14, uuid, {"VIC@rs1": flat, "FAM@rs1": rising}),
        (15, "water", {"VIC@rs1": "<endPt>0.5</endPt>", "FAM@rs1": f"<excl>bubble</excl>{flat}"}),
    ]
    settings = '<?xml version="1.0"?>\n<sample id="a" name="" sex="" />\n<sample id="b" />'
    members = {"rdml_data.xml": format_rdml({"r": reactions}, declarations), "app.xml": settings}
    files = {"run7.rdml": b"PK\x07\x08" + build_archive(members)}
    wells, _ = merge_files({"runs.zip": build_archive(files)} if is_zipped else files)
    assert wells["plate", "marker", "well", "sample", "x", "y"].rows() == [
        ("run7", "rs1", "B2", "ann", 7.5, 0),
        ("run7", "rs1", "B3", "NTC", None, 0.5),
    ]


def test_rdml_joins_bio_rad_runs_of_last_read_step(merge_files):
    targets = "".join(f'<target id="{dye}"><dyeId id="{dye}"/></target>' for dye in ("FAM", "HEX"))
    runs = {
        f"Amp Step {step}_{dye}": [(1, "ann", {dye: format_curve(step * gain)})]
        for step in (9, 12)
        for dye, gain in [("FAM", 100), ("HEX", 10)]
    }
    wells, _ = merge_files({"run.xml": format_rdml(runs, targets)})
    assert wells["marker", "well", "x", "y"].rows() == [("run", "A1", 1200, 120)]


def test_truncated_rdml_is_rejected(merge_files):
    with pytest.raises(InputError, match="cut short or damaged"):
        merge_files({"run.xml": format_rdml({}, "")[:-4]})


@pytest.mark.parametrize("is_zipped", [False, True])
def test_xls_is_read_by_content(merge_files, is_zipped):
    content = (FIXTURES / "quantstudio.xls").read_bytes()
    wells, _ = merge_files(
        {"run.dat": build_archive({"run.xls": content}) if is_zipped else content}
    )
    assert wells["well", "sample", "x"].rows() == [("A1", "1007", 2.5), ("A2", "bob", None)]


def test_damaged_xls_is_read_or_rejected_in_one_line(tmp_path):
    content, rng = (FIXTURES / "quantstudio.xls").read_bytes(), np.random.default_rng(0)
    messages = []
    for _ in range(40):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(8, 2600, 4)] = rng.integers(256, size=4)
        (tmp_path / "run.xls").write_bytes(damaged)
        try:
            discover_inputs([tmp_path / "run.xls"])
        except InputError as error:
            messages.append(str(error))
    assert any("cut short or damaged" in message for message in messages)
    assert not any("\n" in message for message in messages)


def test_workbook_heading_may_span_two_lines(merge_files):
    rows = [["Well\nRow", "Well\nCol", "Content", "Raw Data", "Raw Data"], ["B", 7, "ann", 5, 6]]
    wells, _ = merge_files({"plate.xlsx": build_workbook(rows)})
    assert wells["well", "x", "y"].rows() == [("B7", 5, 6)]


@pytest.mark.parametrize(
    "table",
    [
        "Assay,Position,Sample Name,HEX,FAM,ROX\nm,B7,ann,200,1000,400\n",
        "SNP;Row;Column;Name;FAM Rn;HEX Rn;ROX\nm;B;7;ann;2,5;0,5;31000\n",
        '"locus" "Well.ID" "Name" "Norm.X" "Norm.Y"\n"1" "m" "B7" "ann" 2.5 0.5\n'
        '"2" "m" "B8" "bob" 0.5 2.5\n',
    ],
)
def test_table_of_wells_is_recognised_by_synonyms(merge_files, table):
    wells, _ = merge_files({"wells.txt": table})
    assert wells["marker", "well", "sample", "x", "y"].row(0) == ("m", "B7", "ann", 2.5, 0.5)


def test_named_column_that_is_no_signal_is_reported(merge_files):
    _, messages = merge_files(
        {"study.txt": TAQMAN.partition("del\t")[0]}, {"x": "ROX", "y": "FAM(Rn)"}
    )
    assert "'ROX' is not the usual name of an allele's signal" in messages


def test_taqman_frequency_table_ends_wells_in_any_column_order(merge_files):
    text = TAQMAN.replace("Assay ID\tAssay Name\tPopulation", "P-Value\tAssay Name\tPopulation")
    assert len(merge_files({"study.txt": text})[0]) == 4


@pytest.mark.parametrize(
    ("fam", "hex_", "expected"), [(6000.5, 200.5, ("G", "T")), (200.5, 6000.5, ("T", "G"))]
)
def test_cfx_bases_follow_the_dye_of_allele_1(merge_files, fam, hex_, expected):
    wells, _ = merge_files(
        {
            "a - Allelic Discrimination Results.csv": DISCRIMINATION,
            "a - End Point Results_FAM.csv": format_end_points("FAM", "rs1_G", fam, 1.5),
            "a - End Point Results_HEX.csv": format_end_points("HEX", "rs1_T", hex_, 2.5),
        }
    )
    assert wells["allele_a", "allele_b"].unique().rows() == [expected]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [("allele_a,allele_b", ["A,G", "A,G", "G,A", "G,A"]), ("call", ["A:A", "G:G", "G:G", "A:A"])],
)
def test_plates_of_one_file_with_exchanged_dyes_are_refused(merge_files, heading, cells):
    wells = ["p1,A1,9.5,1.5", "p1,A2,1.5,9.5", "p2,A1,8.5,1.5", "p2,A2,1.5,9.5"]
    rows = "".join(f"{well},{cell}\n" for well, cell in zip(wells, cells, strict=True))
    with pytest.raises(InputError, match="G/A on its two channels, but A/G"):
        merge_files({"rs1.csv": f"plate,well,FAM,HEX,{heading}\n{rows}"})


@pytest.mark.parametrize(
    "calls", [("GG", "AG", "AA", "GG"), ("G:G", "g:a", "A/A", "G/G"), ("G:G", "G:A", "?", "G/G")]
)
def test_spellings_of_calls_name_the_same_bases(merge_files, calls):
    wells = ["A1,9.5,1.5", "A2,5.5,5.5", "A3,1.5,9.5", "A4,8.5,1.5"]
    rows = "".join(f"{well},{call}\n" for well, call in zip(wells, calls, strict=True))
    wells, _ = merge_files({"rs1.csv": f"well,FAM,HEX,call\n{rows}"})
    assert wells["allele_a", "allele_b"].unique().rows() == [("G", "A")]
    assert wells["instrument_call"].to_list() == [0, 1, -1 if "?" in calls else 2, 0]


@pytest.mark.parametrize("flag", ["TRUE", "VRAI", "x"])
def test_long_table_of_wells_keeps_controls_omissions_and_calls(merge_files, flag):
    rows = [
        "ann,m,A1,9.5,1.5,Unknown,,C:T",
        f"bob,m,A2,5.5,5.5,Unknown,{flag},",
        "w,m,A3,1,1,NTC,,",
    ]
    text = "\n".join(["sample,marker,well,x,y,task,omit,call", *rows, ""])
    wells, _ = merge_files({"wells.csv": text})
    assert wells["sample", "x", "allele_a"].rows() == [
        ("ann", 9.5, "C"),
        ("bob", None, "C"),
        ("NTC", 1.0, "C"),
    ]


def test_reference_dye_divides_every_block_alike(merge_files, monkeypatch):
    rows = [f"A{i + 1},8000,2000,1000\n" for i in range(8)] + ["B1,10,20,1000\n"] * 3
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", 20)
    wells, _ = merge_files({"rs1.csv": "well,FAM,HEX,ROX\n" + "".join(rows)})
    assert wells["x"].to_list() == pytest.approx([8.0] * 8 + [0.01] * 3)


def test_signals_named_after_alleles_are_not_taken_for_bases(tmp_path):
    (path := tmp_path / "long.csv").write_text("sample,allele_a,allele_b,marker\nann,9.5,1.5,m\n")
    ((rows, signal),) = discover_inputs([path]).intensities[0].intensities.blocks
    assert "allele_a" not in rows.columns
    assert signal.tolist() == [[[9.5, 1.5]]]


def test_grid_layout_may_have_empty_columns(tmp_path):
    layout = read_text(tmp_path, ",,1,2,3,,4,5,6\nA,,a,b,c,,d,e,f\n", LAYOUTS)
    assert layout["well", "sample"].rows() == [(f"A{i}", s) for i, s in enumerate("abcdef", 1)]


@pytest.mark.parametrize("is_workbook", [False, True])
def test_plate_with_a_mistyped_heading_is_refused(merge_files, is_workbook):
    plates = {
        f"plate{index}": [["Sample", "Well", "FAM", dye], ["ann", "A1", 9.5, 1.5]]
        for index, dye in enumerate(["HEX", "HXE"], 1)
    }
    files = {
        f"{name}.csv": "".join(",".join(map(str, row)) + "\n" for row in rows)
        for name, rows in plates.items()
    }
    workbook = build_workbook(*plates.values(), names=list(plates))
    with pytest.raises(InputError, match=r"plate2.*lacks the column 'HEX' of .*plate1"):
        merge_files({"study.xlsx": workbook} if is_workbook else files)


def test_concatenated_lgc_reports_each_declare_their_alleles(merge_files):
    report = (
        "KBiosciences genotyping report\nSNPs\nSNPID,AlleleY,AlleleX\nrs1,{}\n\nData\n"
        "MasterPlate,MasterWell,Call,X,Y,SNPID,SubjectID\n{},A01,?,9.5,1.5,rs1,ann\n"
    )
    with pytest.raises(InputError, match="G/A on its two channels, but A/G"):
        merge_files({"all.csv": report.format("G,A", "p1") + report.format("A,G", "p2")})


@pytest.mark.parametrize("heading", ["well", "sample"])
def test_row_of_totals_is_not_a_sample(merge_files, heading):
    with pytest.raises(InputError, match="line 3: this is a row of totals"):
        merge_files({"rs1.csv": f"{heading},FAM,HEX\nA1,9.5,1.5\nTotal,9.5,1.5\n"})
