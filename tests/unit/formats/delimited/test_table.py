"""The delimited-text reader, tested through the long table format."""

import csv
import gzip
import io
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from allelo.core.errors import InputError
from allelo.formats.delimited import block_parser
from allelo.formats.detection import INTENSITIES, detect_files_of_kind
from allelo.formats.io import text_blocks
from tests.support.workbooks import build_workbook

PLAIN = "sample,marker,x,y\nZoë,m1,1.234,0.885\n007,m1,0.5,2\nNA,1e5,12,0.25\n"
ROWS = [("Zoë", "m1", 1.234, 0.885), ("007", "m1", 0.5, 2), ("NA", "1e5", 12, 0.25)]
HEADER, BODY = PLAIN.split("\n", 1)
REPORT = "[Header]\nGSGT Version\t2.0\n[Data]\nSNP Name\tSample ID\tX\tY\nm1\t{}\t1.5\t2\n"


def map_ahead(task, items):
    """Submit every item before any result is returned, and pickle both ways, as Dask does."""
    task, items = pickle.loads(pickle.dumps(task)), list(map(pickle.dumps, items))
    return (pickle.loads(pickle.dumps(task(pickle.loads(item)))) for item in items)


@pytest.fixture(params=[map, map_ahead])
def read_rows(tmp_path, request):
    def read_rows(content):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        parts = detect_files_of_kind(path, INTENSITIES)
        for part in parts:
            part.table.map_tasks = request.param
        return [
            (*names, *(float(str(value)) for value in pair))
            for part in parts
            for rows, signal in part.read_content().blocks
            for names, pair in zip(rows["sample", "marker"].rows(), signal[:, 0], strict=True)
        ]

    return read_rows


@pytest.fixture(params=[2, 30, text_blocks.TEXT_BLOCK_BYTES])
def patched_block_size(request, monkeypatch):
    monkeypatch.setattr(text_blocks, "TEXT_BLOCK_BYTES", request.param)


def format_numbers(*pairs):
    return "sample\tmarker\tx\ty\n" + "".join(f"s\tm\t{x}\t{y}\n" for x, y in pairs)


VARIANTS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no final line terminator": PLAIN.rstrip(),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16-le without bom": PLAIN.encode("utf-16-le"),
    "utf-16-be without bom": PLAIN.encode("utf-16-be"),
    "cp1252": PLAIN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "tabs": PLAIN.replace(",", "\t"),
    "aligned with spaces": PLAIN.replace(",", "   "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "padded": PLAIN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.splitlines()),
    "trailing separators": PLAIN.replace("\n", ",,\n"),
    "trailing separators in rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in PLAIN.splitlines()),
    "empty rows": PLAIN.replace("\n", "\n\n,,,\n"),
    "comments": PLAIN.replace("\n", "\n# checked,,,\n"),
    "preamble": "Run 5, March\n\n" + PLAIN,
    "preamble resembling headers": "Sample,Marker\nSample,blood\n" + PLAIN,
    "repeated headers": "".join(f"\ufeff{HEADER}\n{line}\n" for line in BODY.splitlines()),
}


@pytest.mark.usefixtures("patched_block_size")
class TestDialects:
    @pytest.mark.parametrize("variant", VARIANTS)
    def test_reader_returns_same_rows_for_every_variant(self, read_rows, variant):
        assert read_rows(VARIANTS[variant]) == ROWS

    @pytest.mark.parametrize(
        ("cell", "name"),
        [
            ("#1 (m)", "#1 (m)"),
            ('5" tube', '5" tube'),
            ('"a, ""b"""', 'a, "b"'),
            ('"two\nlines"', "two lines"),
            ("no\u00a0break", "no break"),
            ("a\u22121", "a\u22121"),
            ("sample1", "sample1"),
        ],
    )
    def test_reader_parses_special_characters_in_names(self, read_rows, cell, name):
        assert read_rows(f"{HEADER}\n{cell},m,1,2\n{BODY}") == [(name, "m", 1, 2), *ROWS]

    def test_reader_joins_concatenated_reports(self, read_rows):
        rows = read_rows(REPORT.format("a") + REPORT.format("b"))
        assert rows == [("a", "m1", 1.5, 2), ("b", "m1", 1.5, 2)]

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            (PLAIN + "s,m,1", "line 5: the header has 4 cells and this row 3"),
            (PLAIN + "s,m,1\ns,m,1,2,3\n", "line 5: the header has 4 cells and this row 3"),
            (PLAIN + "\ns,m,1,5,2,5\n", "line 6: the header has 4 cells and this row 6"),
            (PLAIN + "\ns,m,1,high\n", "line 6: in column 'y', 'high' is not a number"),
            (PLAIN + ",m,1,2\n", "line 5: the row has no sample"),
            (PLAIN + '"s,m,1,2\n', "line 5: a quotation mark is misplaced"),
            (PLAIN + '",m,1,2\n",m,3,4\n', "line 5: a quotation mark is not closed"),
            (PLAIN + "sample,marker,y,x\n", "line 5: a second table"),
            (REPORT + REPORT.replace("X\tY", "Y\tX"), "line 9: a second table"),
            (REPORT + "[Header]\nGSGT", "line 7: the file ends within the header"),
            (HEADER, "line 1: there are no rows"),
        ],
    )
    def test_reader_reports_line_of_malformed_row(self, read_rows, text, message):
        with pytest.raises(InputError, match=message):
            read_rows(text)


def test_reader_detects_cp1252_after_ascii_blocks(read_rows, monkeypatch):
    monkeypatch.setattr(text_blocks, "TEXT_BLOCK_BYTES", 50_000)
    text = HEADER + "\ns,m,1.5,2" * 10_000 + "\n" + BODY
    assert read_rows(text.encode("cp1252"))[-3:] == ROWS
    with pytest.raises(InputError, match="begins as utf-8 but later bytes are invalid"):
        read_rows(PLAIN.encode() + text.encode("cp1252"))


def test_reader_detects_cp1252_beyond_encoding_sample(read_rows):
    text = HEADER + "\ns,m,1.5,2" + "\n" * (1 << 20) + BODY
    assert read_rows(text.encode("cp1252"))[1:] == ROWS


def test_reader_finds_table_on_second_worksheet(read_rows):
    assert read_rows(build_workbook([["Notes"]], [["Run 5"], HEADER.split(","), *ROWS])) == ROWS


def test_reader_rejects_line_above_length_limit(read_rows, monkeypatch):
    monkeypatch.setattr(text_blocks, "MAX_LINE_BYTES", 10)
    with pytest.raises(InputError, match="a line is longer than the limit"):
        read_rows(PLAIN + "s" * 20)


class TestNumbers:
    @pytest.mark.parametrize(
        ("cells", "expected"),
        [
            (["1,234", "0,885"], [1.234, 0.885]),
            (["1.234", "2.345"], [1.234, 2.345]),
            (["12,345", "210"], [12345, 210]),
            (["12.345", "210"], [12345, 210]),
            (["1,234.5", "2,345"], [1234.5, 2345]),
            (["1.234,5", "2.345"], [1234.5, 2345]),
            (["1,234,567", "2,345"], [1234567, 2345]),
            (["1 234,5", "2'345"], [1234.5, 2345]),
            (["1,5E+03", "\u22122"], [1500, -2]),
            (["NA", ""], [np.nan, np.nan]),
        ],
    )
    def test_reader_parses_locale_number_formats(self, read_rows, cells, expected):
        np.testing.assert_array_equal(read_rows(format_numbers(cells))[0][2:], expected)

    @pytest.mark.parametrize(
        "cells", [["1,234", "2,345"], ["1,234", "0.885"], ["12.345", "8906"], ["532.807", "700"]]
    )
    def test_reader_rejects_ambiguous_separator(self, read_rows, cells):
        with pytest.raises(InputError, match=f"line 2: in column 'x', '{cells[0]}' may have"):
            read_rows(format_numbers(cells))

    @pytest.mark.usefixtures("patched_block_size")
    @pytest.mark.parametrize(
        ("first", "last", "expected"),
        [
            (["0", "1"], ["1,234", "0,885"], (1.234, 0.885)),
            (["210", "95"], ["12.345", "1.200"], (12345, 1200)),
            (["210", "95"], ["12,345", "1,200"], (12345, 1200)),
            (["0,885", "1"], ["1,234", "2,345"], (1.234, 2.345)),
        ],
    )
    def test_reader_infers_decimal_separator_across_blocks(
        self, read_rows, monkeypatch, first, last, expected
    ):
        monkeypatch.setattr(block_parser, "_SAMPLE_BYTES", 10)
        assert read_rows(format_numbers(*[first] * 8, last))[-1][2:] == expected

    @pytest.mark.usefixtures("patched_block_size")
    def test_reader_rejects_mixed_decimal_separators(self, read_rows):
        with pytest.raises(InputError, match=r"line 3: .* '0,5' does not use the table's decimal"):
            read_rows(format_numbers(["0.5", "1"], ["0,5", "1"]))


NAMES = st.text("ab07 ,;|\"'#é-.", min_size=1, max_size=6).map(str.strip).filter(bool)
VALUES = st.integers(-400, 200_000).map(lambda n: n / 4)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(st.tuples(NAMES, NAMES, VALUES, VALUES), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    block_size=st.integers(1, 200),
)
def test_reader_round_trips_generated_tables(
    read_rows, monkeypatch, rows, separator, decimal, quoting, encoding, block_size
):
    monkeypatch.setattr(text_blocks, "TEXT_BLOCK_BYTES", block_size)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(HEADER.split(","))
    writer.writerows([*row[:2], *(str(n).replace(".", decimal) for n in row[2:])] for row in rows)
    assert read_rows(text.getvalue().encode(encoding)) == rows
