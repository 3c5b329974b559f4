"""Ingestion of tables through ``allelo.call``: the stored signal, diagnostics and errors."""

import gzip
import io
import random
import zipfile

import numpy as np
import pytest

import allelo
from tests.support import ingestion

MARKERS, SAMPLES = ["m1", "m2", "m3", "m4", "m5"], ["007", "b", "c"]
SIGNAL = np.arange(100, 3100, 100).reshape(5, 3, 2)
CELLS = [(m, s, *SIGNAL[i, j]) for j, s in enumerate(SAMPLES) for i, m in enumerate(MARKERS)]
CALLS = "#%guid=1\nprobeset_id\t007\tb\nm1\t0\t2\nm2\t-1\t1\n"


def format_table(header, rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in [header, *rows])


def format_report(cells=CELLS):
    titles = "[Header]\nGSGT Version\t2.0.4\nNum SNPs\t5\nNum Samples\t3\n[Data]\n"
    return titles + format_table(["SNP Name", "Sample ID", "X Raw", "Y Raw"], cells)


def format_long_table(cells=CELLS, *extra):
    return format_table(["marker", "sample", "x", "y", *extra], cells)


def format_full_table(markers=MARKERS, samples=SAMPLES, signal=SIGNAL):
    header = ["Name", *(f"{sample}.{channel} Raw" for sample in samples for channel in "XY")]
    return format_table(header, ([m, *row.ravel()] for m, row in zip(markers, signal, strict=True)))


def format_summary(samples=SAMPLES):
    rows = [
        [f"{marker}-{allele}", *SIGNAL[i, :, k]]
        for i, marker in enumerate(MARKERS)
        for k, allele in enumerate("AB")
    ]
    return format_table(["probeset_id", *samples], rows)


def build_zip(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return stream.getvalue()


PER_SAMPLE = {f"r{j}.txt": format_report(CELLS[5 * j : 5 * j + 5]) for j in range(3)}


def write_files(directory, files):
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


@pytest.fixture
def ingest_files(tmp_path, monkeypatch):
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", 60)
    monkeypatch.setattr("allelo.core.batching.MAX_MARKERS_PER_BLOCK", 3)

    def run_call(files, **annotations):
        write_files(tmp_path, annotations)
        options = {name: tmp_path / name for name in annotations}
        inputs = write_files(tmp_path / "in", files)
        return allelo.call(inputs, tmp_path / "out", export="none", **options).store

    return run_call


def get_names(cohort):
    return cohort.markers["marker"].to_list(), cohort.samples["sample"].to_list()


def read_signal(cohort):
    return cohort.read("signal")[:, :, 0].tolist()


def join_messages(cohort):
    return " ".join(item.message for item in cohort.metadata.ingest_diagnostics)


LAYOUTS = {
    "report": {"r.txt": format_report()},
    "report per sample": PER_SAMPLE,
    "joined reports": {"r.txt": "".join(PER_SAMPLE.values())},
    "zipped": {"r.zip": build_zip(PER_SAMPLE | {"__MACOSX/._r0.txt": "\0"})},
    "gzipped": {"r.gz": gzip.compress(format_report().encode())},
    "shuffled": {"r.txt": format_report(random.Random(1).sample(CELLS, len(CELLS)))},
    "full data table": {"t.txt": format_full_table()},
    "summary": {"s.txt": format_summary()},
    "long table": {"l.txt": format_long_table()},
    "tables split by marker": {
        "1.txt": format_full_table(MARKERS[:2], signal=SIGNAL[:2]),
        "2.txt": format_full_table(MARKERS[2:], SAMPLES[::-1], SIGNAL[2:, ::-1]),
    },
    "reports split by marker": {
        "1.txt": format_report([cell for cell in CELLS if cell[0] < "m3"]),
        "2.txt": format_report([cell for cell in CELLS if cell[0] >= "m3"]),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ingest_stores_same_signal_for_every_table_layout(ingest_files, layout):
    cohort = ingest_files(LAYOUTS[layout])
    markers, samples = get_names(cohort)
    assert (sorted(markers), sorted(samples)) == (MARKERS, SAMPLES)
    order = np.ix_(np.argsort(markers), np.argsort(samples))
    assert np.array(read_signal(cohort))[order].tolist() == SIGNAL.tolist()
    assert join_messages(cohort) == ""
    assert len(cohort.blocks) > 1


class TestRepeats:
    @pytest.mark.parametrize(
        "files",
        [
            {"t.txt": format_full_table(samples=["007", "b", "b"])},
            {name: text.replace("\tc\t", "\tb\t") for name, text in PER_SAMPLE.items()},
            {"r.txt": format_report().replace("\tc\t", "\tb\t")},
        ],
    )
    def test_ingest_splits_repeated_sample_name_into_scans(self, ingest_files, files):
        cohort = ingest_files(files)
        assert get_names(cohort)[1] == ["007", "b", "b_2"]
        assert read_signal(cohort) == SIGNAL.tolist()
        assert join_messages(cohort) == "Added a suffix to 1 sample with a repeated name (b_2)."

    def test_ingest_renames_repeated_marker_in_wide_table(self, ingest_files):
        cohort = ingest_files({"t.txt": format_full_table(["m1", "m2", "m3", "m1", "m1"])})
        assert get_names(cohort)[0] == ["m1", "m2", "m3", "m1_2", "m1_3"]
        assert read_signal(cohort) == SIGNAL.tolist()

    def test_ingest_rejects_repeated_marker_in_long_table(self, ingest_files):
        with pytest.raises(allelo.AlleloError, match="two rows for some markers"):
            ingest_files({"l.txt": format_long_table().replace("m2", "m1")})

    def test_ingest_orders_probes_by_name(self, ingest_files):
        cells = [("m", "s", 3, 4, "p2"), ("m", "s", 1, 2, "p1"), ("n", "s", 5, 6, "p9")]
        np.testing.assert_array_equal(
            ingest_files({"l.txt": format_long_table(cells, "probe")}).read("signal")[:, 0],
            [[[1, 2], [3, 4]], [[5, 6], [np.nan, np.nan]]],
        )


def test_ingest_packs_wells_by_marker(ingest_files):
    cells = [
        ("m", "a", 900, 50, "P1", "A1"),
        ("m", "a", 910, 60, "P1", "A2"),
        ("m", "NTC", 10, 20, "P1", "A3"),
        ("n", "b", 70, 800, "P2", "A1"),
    ]
    cohort = ingest_files({"l.txt": format_long_table(cells, "plate", "well")})
    assert get_names(cohort) == (["m", "n"], ["a", "b"])
    assert cohort.read("observation_sample").tolist() == [[0, 0, -2], [1, -1, -1]]
    assert cohort.read("observation_plate").tolist() == [[0, 0, 0], [1, 0, 0]]
    assert cohort.read("observation_well").tolist() == [[0, 1, 2], [0, 0, 0]]
    np.testing.assert_array_equal(
        cohort.read("signal")[:, :, 0, 0], [[900, 910, 10], [70, np.nan, np.nan]]
    )


def test_ingest_treats_sample_on_two_plates_as_two_wells(ingest_files):
    cells = [("m", "a", 900, 50, "P1"), ("m", "a", 910, 60, "P2"), ("m", "b", 70, 800, "P2")]
    cohort = ingest_files({"l.txt": format_long_table(cells, "plate")})
    assert cohort.read("observation_sample").tolist() == [[0, 0, 1]]


class TestAnnotation:
    def test_ingest_sorts_markers_with_their_signal(self, ingest_files):
        table = "marker,chr,pos\nm1,X,1\nm2,10,5\nm3,2,9\nm4,2,3\n"
        cohort = ingest_files({"r.txt": format_report()}, markers=table)
        assert get_names(cohort)[0] == ["m4", "m3", "m2", "m1", "m5"]
        assert read_signal(cohort) == SIGNAL[[3, 2, 1, 0, 4]].tolist()
        assert "No marker file describes 1 marker (m5)" in join_messages(cohort)

    def test_sample_sheet_matches_by_alias(self, ingest_files):
        sheet = "Sample_ID,Sample_Name,Sentrix_ID,Sentrix_Position,Sample_Plate\n"
        sheet += "x,,20,R1,third\ny,b,20,R2,second\n007,,20,R3,first\nz,,20,R4,none\n"
        cohort = ingest_files({"s.txt": format_summary(["007.CEL", "b", "20_R1"])}, samples=sheet)
        assert cohort.samples["plate"].to_list() == ["first", "second", "third"]
        assert "lists 1 sample without intensities (z)" in join_messages(cohort)

    def test_discovered_sample_sheet_marks_control(self, ingest_files):
        cells = [(m, s, *((9, 8) if s == "b" else signal)) for m, s, *signal in CELLS]
        sheet = "sample,control\n007,\nb,water\nc,\n"
        cohort = ingest_files({"r.txt": format_report(cells), "sheet.csv": sheet})
        assert get_names(cohort)[1] == ["007", "c"]

    @pytest.mark.parametrize(
        ("option", "text", "message"),
        [
            ("markers", "marker,chr,pos\nrs1,1,1\n", r"its 1 marker \(rs1\) and the 5 .* 0 in"),
            ("samples", "sample,sex\nz,M\n", r"its 1 sample \(z\) and the 3 .* 0 in"),
            ("samples", "sample,sex\nb,M\nb,F\n", "line 3: sample 'b' is listed as both"),
            ("markers", "sample,sex\nb,M\n", r"this holds samples \(sample table\), not markers"),
        ],
    )
    def test_ingest_rejects_mismatched_annotation(self, ingest_files, option, text, message):
        with pytest.raises(allelo.AlleloError, match=message):
            ingest_files({"r.txt": format_report()}, **{option: text})


class TestDiscovery:
    def test_discovery_skips_axiom_results_beside_summary(self, ingest_files):
        cohort = ingest_files(
            {
                "AxiomGT1.calls.txt": CALLS,
                "AxiomGT1.confidences.txt": "probeset_id\t007\tb\nm1\t0.0012\t0.31\n",
                "Ps.performance.txt": "probeset_id\tCR\tFLD\tn_NC\nm1\t99.5\t7.25\t0\n",
                "AxiomGT1.summary.txt": format_summary(),
                "README.txt": "Delivered in March.\n",
            }
        )
        assert read_signal(cohort) == SIGNAL.tolist()
        assert "Skipped 4 files" in join_messages(cohort)

    @pytest.mark.parametrize("is_zipped", [False, True])
    @pytest.mark.parametrize(
        ("name", "content", "message"),
        [
            ("last.txt", "", "the file is empty"),
            ("last.txt", format_report()[:30], "the file ends within its header"),
            ("last.txt", format_report([]), "there are no rows"),
            ("last.txt", format_report([("m1", "d", 1, 2)]), "sample 'd' has 1 of 5 markers"),
            ("r3.txt", "\0" * 100, "binary file"),
            ("r3.txt", format_report().replace(" Raw", " Other"), "has no intensities"),
        ],
    )
    def test_discovery_rejects_damaged_report(
        self, ingest_files, is_zipped, name, content, message
    ):
        files = PER_SAMPLE | {name: content}
        with pytest.raises(allelo.AlleloError, match=f"{name}.*{message}"):
            ingest_files({"all.zip": build_zip(files)} if is_zipped else files)

    def test_ingest_warns_of_possibly_truncated_report(self, ingest_files):
        messages = join_messages(ingest_files({"r.txt": format_report(CELLS[:10])[:-2]}))
        assert "have 2 samples where their headers say 3" in messages
        assert "r.txt has no line end" in messages

    def test_ingest_rejects_mixed_scales(self, ingest_files):
        with pytest.raises(allelo.AlleloError, match="Export all files with the same columns"):
            ingest_files({"a.txt": format_report(), "b.txt": format_report().replace(" Raw", "")})


INVALID_FILES = {
    "empty": ("", "the file is empty"),
    "blank": ("\n,,\n", "the file is empty"),
    "cut in a line": (format_report()[:-8], "line 21: the header has 4 cells and this row 3"),
    "cut at a line end": (format_report(CELLS[:-1]), "sample 'c' has 4 of 5 markers"),
    "cut gzip": (gzip.compress(format_report().encode())[:-20], "cut short or damaged"),
    "cut zip": (build_zip(PER_SAMPLE)[:-40], "cut short or damaged"),
    "binary": (bytes(range(256)), "binary file"),
    "prose": ("Dear colleague,\nthe data follow.\n", "no header row for intensities"),
    "marker table": ("marker,chr,pos\nm,1,1\n", "this holds markers"),
    "calls": (CALLS, "Give the summary file"),
    "no x and y": ("sample,marker,call\ns,m,AA\n", "has no intensities"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_cli_reports_invalid_file_in_one_line(run_cli, tmp_path, case):
    content, message = INVALID_FILES[case]
    invocation = run_cli(
        "call", write_files(tmp_path, {"bad": content}) / "bad", "-o", tmp_path / "out"
    )
    assert invocation.exit_code == 1
    (line,) = invocation.stderr.splitlines()
    assert str(tmp_path / "bad") in line
    assert message in line
    assert not (tmp_path / "out").exists()


def test_plate_whose_first_sample_has_more_wells_is_not_taken_for_truncated(tmp_path):
    rows = [(f"A{n}", name, 900, 50) for n, name in enumerate(["NTC", "NTC", "ann", "bob"], 1)]
    write_files(tmp_path, {"plate.txt": format_table(["well", "sample", "x", "y"], rows)})
    store = ingestion.ingest_files(tmp_path / "out", [tmp_path / "plate.txt"])
    assert [item.code for item in store.metadata.ingest_diagnostics] == ["unnamed_assays"]
