"""Final Reports and Full Data Tables, on small examples with literal expected values."""

import numpy as np
import pytest

from allelo.core.errors import InputError
from allelo.formats.detection import INTENSITIES
from tests.support.text_files import collect_blocks, read_text


@pytest.mark.parametrize(
    ("columns", "cells", "scale", "pair"),
    [
        ("X Raw,Y Raw,X,Y", "900,50,1.5,0.25", "normalised", [1.5, 0.25]),
        ("Y.Raw,X.Raw", "50,900", "raw", [900, 50]),
        ("Theta,R", "0.5,3", "normalised", [1.5, 1.5]),
    ],
)
def test_final_report_selects_preferred_channels(tmp_path, columns, cells, scale, pair):
    report = read_text(tmp_path, f"SNP Name,Sample ID,{columns}\nm,s,{cells}\n", INTENSITIES)
    assert report.scale == scale
    np.testing.assert_allclose(collect_blocks(report)[1], [[pair]], rtol=1e-6)


def test_full_data_table_pairs_columns_by_name(tmp_path):
    table = read_text(tmp_path, "Name\tb.1.X\ta.X\ta.Y\tb.1.Y\nm\t1\t2\t3\t4\n", INTENSITIES)
    assert table.samples == ["b.1", "a"]
    assert collect_blocks(table)[1].tolist() == [[[1, 4], [2, 3]]]


def test_full_data_table_rejects_unpaired_channel(tmp_path):
    with pytest.raises(InputError, match="sample 'b' has only one of its two channels"):
        read_text(tmp_path, "Name\ta.X\ta.Y\tb.X\nm\t1\t2\t3\n", INTENSITIES)


def test_final_report_skips_empty_row_above_header(tmp_path):
    text = "[Header],,,\nGSGT Version,2,,\n[Data],,,\n,,,\nSNP Name,Sample ID,X,Y\nm,s,1,2\n"
    assert collect_blocks(read_text(tmp_path, text, INTENSITIES))[0] == ["m"]


def test_geo_table_that_repeats_its_headings_for_each_sample_is_rejected(tmp_path):
    text = "ID_REF\tann\tTheta\tR\tbob\tTheta\tR\nm1\tAA\t0.1\t1.5\tBB\t0.9\t1.5\n"
    with pytest.raises(InputError, match="two columns are named Theta"):
        read_text(tmp_path, text, INTENSITIES)
