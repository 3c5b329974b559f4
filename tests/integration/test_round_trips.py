"""Generated cohorts survive a round trip through each text format and dialect."""

import csv
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import allelo
from allelo.formats.detection import INTENSITIES, LAYOUTS, detect_files_of_kind
from allelo.genetics.chromosomes import Sex
from allelo.store.tables import read_markers
from tests.support.ingestion import ingest_files

CENTRES = np.array([[9000, 300], [5000, 5000], [300, 9000]])
EDGE_CASES = ["007", "NA", "1e5", "Zoë", "a b", "x,y", "p;q", "1.50", "null"]
EDGE_CASE_NAMES = st.sampled_from(EDGE_CASES)
NAMES = st.lists(
    EDGE_CASE_NAMES | st.from_regex(r"[A-Z][a-z0-9]{0,4}_[0-9]", fullmatch=True),
    min_size=3,
    max_size=6,
    unique=True,
)


def build_long_table(markers, samples, signal, header=("marker", "sample", "x", "y")):
    cells = np.ndindex(signal.shape[1::-1])
    return [header, *([markers[i], samples[j], *signal[i, j]] for j, i in cells)]


def build_final_report(*cohort):
    return [
        ["[Header]"],
        ["[Data]"],
        *build_long_table(*cohort, ("SNP Name", "Sample ID", "X", "Y")),
    ]


def build_full_data_table(markers, samples, signal):
    header = ["Name", *(f"{sample}.{channel}" for sample in samples for channel in "XY")]
    return [header, *([name, *row.ravel()] for name, row in zip(markers, signal, strict=True))]


def build_summary(markers, samples, signal):
    rows = np.ndindex(len(markers), 2)
    return [
        ["probeset_id", *samples],
        *([f"{markers[i]}-{'AB'[k]}", *signal[i, :, k]] for i, k in rows),
    ]


def write_dialect(separator, end, encoding, decimal, quoting, path, rows):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(
        [str(cell).replace(".", decimal) if isinstance(cell, float) else cell for cell in row]
        for row in rows
    )
    path.write_bytes(text.getvalue().encode(encoding))
    return path


TABLE_WRITERS = st.builds(
    partial,
    st.just(write_dialect),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
"""Functions that write rows in a dialect that spreadsheets use in some locale."""


class ArrayCohort:
    """A table of intensities with its marker table and sample sheet, and what they hold."""

    def __init__(self, directory, build_rows, markers, samples, write_table, seed):
        rng = np.random.default_rng(seed)
        self.truth = (np.arange(len(samples)) + rng.integers(3, size=(len(markers), 1))) % 3
        self.signal = CENTRES[self.truth] + rng.integers(200, size=(*self.truth.shape, 2)) + 0.25
        self.loci = [(name, 10 * (k + 1)) for k, name in enumerate(markers)]
        self.sexes = list(zip(samples, rng.choice(["M", "F"], len(samples)).tolist(), strict=True))
        sites = [[*locus, "1", "A", "G"] for locus in self.loci]
        header = ["marker", "pos", "chr", "allele_a", "allele_b"]
        self.table = write_table(directory / "signals", build_rows(markers, samples, self.signal))
        self.markers = write_table(directory / "map", [header, *sites])
        self.samples = write_table(directory / "sheet", [["sample", "sex"], *self.sexes])


@settings(max_examples=24)
@given(
    st.sampled_from([build_long_table, build_final_report, build_full_data_table, build_summary]),
    NAMES,
    NAMES,
    TABLE_WRITERS,
    st.integers(0, 2**32),
)
def test_ingestion_preserves_array_tables(build_rows, markers, samples, write_table, seed):
    with tempfile.TemporaryDirectory() as scratch:
        cohort = ArrayCohort(Path(scratch), build_rows, markers, samples, write_table, seed)
        paths = [cohort.table], [cohort.markers], [cohort.samples]
        store = ingest_files(Path(scratch, "out"), *paths)
        assert read_markers(store)["marker", "position"].rows() == cohort.loci
        sexes = [Sex(code).name[0] for code in store.read("sample_stated_sex")]
        assert list(zip(store.read_text("sample_id"), sexes, strict=True)) == cohort.sexes
        assert_array_equal(store.read("signal")[:, :, 0], cohort.signal)


@pytest.mark.parametrize("names", [EDGE_CASES, EDGE_CASES[:3]], ids=["all", "three"])
def test_call_preserves_names_and_genotypes_in_exports(tmp_path, names):
    write_table = partial(write_dialect, ";", "\r\n", "cp1252", ",", csv.QUOTE_MINIMAL)
    cohort = ArrayCohort(tmp_path, build_summary, names, names[::-1], write_table, seed=0)
    options = {"markers": cohort.markers, "samples": cohort.samples, "export": ["matrix", "vcf"]}
    result = allelo.call(cohort.table, tmp_path / "out", **options)
    assert result.markers["marker", "position"].rows() == cohort.loci
    assert result.samples["sample", "sex"].rows() == cohort.sexes
    assert_array_equal(result.genotypes(), cohort.truth)
    for export, renamed in ("genotypes.tsv", set()), ("genotypes.vcf.gz", {"a b", "p;q"}):
        comparison = allelo.compare(result.folder, result.folder / export)
        assert comparison.overall["n_called_both"] == len(names) * len(set(names) - renamed)
        assert comparison.overall["n_different"] == 0


PLATE_HEADERS = [
    "ID:well,Assay:marker,Name:sample,Allele X:x,Allele Y:y",
    "MasterWell:well,X:x,Y:y,SNPID:marker,SubjectID:sample",
    "Well:well,Sample Name:sample,Marker Name:marker,Allele X Rn:x,Allele Y Rn:y",
    "Well:well,Sample Name:sample,SNP Assay Name:marker,Allele1 Delta Rn:x,Allele2 Delta Rn:y",
    "Pos:well,Name:sample,483-533:x,523-568:y",
    "Position:well,SampleName:sample,XFluor:x,YFluor:y",
]
WELLS = st.permutations([f"{row}{column}" for row in "ABH" for column in (1, 2, 12)])
SIGNALS = st.integers(-16, 40_000).map(lambda quarters: quarters / 4)


@settings(max_examples=60)
@given(st.sampled_from(PLATE_HEADERS), NAMES, EDGE_CASE_NAMES, WELLS, TABLE_WRITERS, st.data())
def test_plate_readers_preserve_wells(header, samples, marker, wells, write_table, data):
    columns, roles = zip(*(cell.split(":") for cell in header.split(",")), strict=True)
    rows = [
        {"well": well, "sample": sample, "marker": marker}
        | data.draw(st.fixed_dictionaries({"x": SIGNALS, "y": SIGNALS}))
        for sample, well in zip(samples, wells, strict=False)
    ]
    written = [tuple(row[role] for role in roles) for row in rows]
    with tempfile.TemporaryDirectory() as scratch:
        (detected,) = detect_files_of_kind(
            write_table(Path(scratch, "plate"), [columns, *written]), INTENSITIES
        )
        ((names, signal),) = detected.read_content().blocks
    assert names.with_columns(x=signal[:, 0, 0], y=signal[:, 0, 1])[roles].rows() == written


@settings(max_examples=30)
@given(NAMES, WELLS, st.booleans(), TABLE_WRITERS)
def test_layout_readers_preserve_samples(samples, wells, is_grid, write_table):
    sample_by_well = dict(zip(wells, samples, strict=False))
    rows = [["well", "sample"], *sample_by_well.items()]
    if is_grid:
        numbers = range(1, 13)
        grid = [
            [row, *(sample_by_well.get(f"{row}{n}", "") for n in numbers)] for row in "ABCDEFGH"
        ]
        rows = [["", *numbers], *grid]
    with tempfile.TemporaryDirectory() as scratch:
        (detected,) = detect_files_of_kind(write_table(Path(scratch, "layout"), rows), LAYOUTS)
        assert dict(detected.read_content()["well", "sample"].rows()) == sample_by_well


@settings(max_examples=8)
@given(NAMES, NAMES, TABLE_WRITERS, st.integers(0, 2**32))
def test_ingestion_preserves_apex_spot_signals(markers, samples, write_table, seed):
    design = {"APEX_LEFT": "C/T", "APEX_RIGHT": "G/A", "ASO_1LEFT": "T", "ASO_2LEFT": "T"}
    design |= {"ASO_1RIGHT": "G", "ASO_2RIGHT": "G"}
    rng, probes = np.random.default_rng(seed), list(design.items())
    spots = rng.integers(100, 40_000, (len(markers), len(samples), len(design), 2, 4)) + 0.25
    cells = rng.permutation(list(np.ndindex(spots.shape[:3])))
    rows = [
        [samples[j], markers[i], *probes[k], *spots[i, j, k, replicate]]
        for replicate in range(2)
        for i, j, k in cells
    ]
    with tempfile.TemporaryDirectory() as scratch:
        header = ["sample", "marker", "probe", "expected", *"ACGT"]
        path = write_table(Path(scratch, "spots"), [header, *rows])
        store = ingest_files(Path(scratch, "out"), [path])
        stored = store.read("spot_signal")
        order = np.ix_(
            [markers.index(name) for name in store.read_text("variant_id")],
            [samples.index(name) for name in store.read_text("sample_id")],
        )
    assert_array_equal(stored, spots[order])


def test_call_rejects_totals_row(tmp_path):
    (tmp_path / "table").write_text("Name,s.X,s.Y\nm1,1.5,0.25\nm2,0.25,1.5\nTotal,1.75,1.75\n")
    with pytest.raises(allelo.InputError, match="line 4: this is a row of totals"):
        allelo.call(tmp_path / "table", tmp_path / "out")


def test_sample_sheet_matches_decomposed_unicode_name(tmp_path):
    (tmp_path / "table").write_text("sample,marker,x,y\nZoe\u0308,m1,900,50\n", "utf-8")
    (tmp_path / "sheet").write_text("sample,sex\nZoë,F\n", "utf-8")
    result = allelo.call(tmp_path / "table", tmp_path / "out", samples=tmp_path / "sheet")
    assert result.samples["sample", "sex"].rows() == [("Zoe\u0308", "F")]


def test_marker_file_matches_decomposed_unicode_name(tmp_path):
    (tmp_path / "table").write_text("sample,marker,x,y\nS1,ge\u0300ne,900,50\n", "utf-8")
    (tmp_path / "map").write_text("marker,chromosome,position\nother,1,5\ngène,2,7\n", "utf-8")
    result = allelo.call(tmp_path / "table", tmp_path / "out", markers=tmp_path / "map")
    assert result.markers["marker", "position"].rows() == [("ge\u0300ne", 7)]


def test_marker_file_matches_exactly_if_names_differ_only_in_composition(tmp_path):
    rows = "S1,ge\u0300ne,900,50\nS1,g\u00e8ne,50,900\n"
    (tmp_path / "table").write_text(f"sample,marker,x,y\n{rows}", "utf-8")
    (tmp_path / "map").write_text("marker,chromosome,position\nge\u0300ne,2,7\n", "utf-8")
    result = allelo.call(tmp_path / "table", tmp_path / "out", markers=tmp_path / "map")
    assert result.markers.filter(position=7)["marker"].to_list() == ["ge\u0300ne"]
