"""Inputs that contradict one another are refused, since either could be the wrong one."""

import pytest

import allelo
from allelo.core.errors import InputError
from allelo.store.tables import read_markers
from tests.support.ingestion import ingest_files

LONG_HEADER = "sample,marker,x,y,allele_a,allele_b\n"


@pytest.fixture
def ingest_tables(tmp_path):
    """Ingest the text of some tables, a marker file and a sample sheet; return the store."""

    def write_file(name, text):
        (path := tmp_path / name).write_text(text)
        return path

    def ingest_tables(*tables, markers=None, samples=None):
        paths = [write_file(f"batch{index}.csv", text) for index, text in enumerate(tables)]
        marker_paths = [write_file("markers.csv", markers)] if markers else []
        sample_paths = [write_file("samples.csv", samples)] if samples else []
        return ingest_files(tmp_path / "store", paths, marker_paths, sample_paths)

    return ingest_tables


def format_readings(sample, *pairs):
    rows = (f"{sample},m{index},9.5,1.5,{pair}\n" for index, pair in enumerate(pairs))
    return LONG_HEADER + "".join(rows)


def format_markers(*pairs, columns="allele_a,allele_b"):
    return f"marker,{columns}\n" + "".join(f"m{i},{pair}\n" for i, pair in enumerate(pairs))


def read_alleles(store):
    return read_markers(store)["allele_a", "allele_b"].rows()


@pytest.mark.parametrize(
    ("measured", "listed"), [("A,G", "G,A"), ("A,G", "C,T"), ("T,A", "A,T"), ("-,TA", "I,D")]
)
def test_marker_file_that_reverses_alleles_is_refused(ingest_tables, measured, listed):
    with pytest.raises(InputError, match=r"markers.csv.*\(m1\) are reversed"):
        ingest_tables(format_readings("s", "A,C", measured), markers=format_markers("A,C", listed))


@pytest.mark.parametrize(
    ("markers", "expected"),
    [
        (format_markers("T,G", "A,T"), [("T", "G"), ("A", "T")]),
        (
            format_markers("A,C,+", "A,T,+", columns="allele_a,allele_b,strand"),
            [("A", "C"), ("A", "T")],
        ),
        (format_markers("A,C", "NA,NA"), [("A", "C"), ("T", "A")]),
    ],
)
def test_marker_file_may_give_other_strand_or_no_bases(ingest_tables, markers, expected):
    store = ingest_tables(format_readings("s", "A,C", "T,A"), markers=markers)
    assert read_alleles(store) == expected


@pytest.mark.parametrize("is_one_file", [False, True])
def test_tables_that_reverse_alleles_are_refused(ingest_tables, is_one_file):
    tables = format_readings("s", "A,C", "A,G"), format_readings("t", "A,C", "G,A")
    with pytest.raises(InputError, match=r"batch0.csv.*\(m1\) are reversed"):
        ingest_tables(*(["".join(tables)] if is_one_file else tables))


def test_alleles_come_from_first_row_that_has_them(ingest_tables):
    store = ingest_tables(format_readings("s", ",", "A,G"), format_readings("t", "C,T", "T,C"))
    assert read_alleles(store) == [("C", "T"), ("A", "G")]


def test_sample_with_two_ploidies_is_refused(ingest_tables):
    with pytest.raises(InputError, match=r"line 3.*different ploidy"):
        ingest_tables(format_readings("s", "A,C"), samples="sample,ploidy\ns,2\ns,4\n")


def test_marker_file_with_two_position_columns_is_refused(ingest_tables):
    markers = format_markers("1,100,250", columns="chr,Position,Position")
    with pytest.raises(InputError, match="two columns are named Position"):
        ingest_tables(format_readings("s", "A,C"), markers=markers)


@pytest.mark.parametrize(
    ("assays", "expected"), [("aaaa", [("A", "G")]), ("aabb", [(None, None), (None, None)])]
)
def test_bases_are_not_shared_by_assays_that_only_a_layout_names(tmp_path, assays, expected):
    readings = "A1,9,1,A/A", "A2,1,9,G/G", "A3,9,1,A/A", "A4,5,5,A/C"
    (tmp_path / "plate.csv").write_text("\n".join(["well,fam,hex,call", *readings]))
    entries = (f"A{index + 1},s{index},{assay}" for index, assay in enumerate(assays))
    (layout := tmp_path / "layout.csv").write_text("\n".join(["well,sample,marker", *entries]))
    result = allelo.call(tmp_path / "plate.csv", tmp_path / "out", layouts=layout)
    assert read_alleles(result.store.arrays) == expected
