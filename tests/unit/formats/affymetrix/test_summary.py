"""Affymetrix allele summaries, on small examples with literal expected values."""

import numpy as np
import pytest

from allelo.core.errors import InputError
from allelo.formats.detection import INTENSITIES
from tests.support.text_files import collect_blocks, read_text

HEADER = "#%guid=1\nprobeset_id\ts.CEL\n"


@pytest.mark.parametrize("block_size", [1, 20, 1000])
def test_summary_pairs_allele_rows(tmp_path, monkeypatch, block_size):
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", block_size)
    rows = "CN_1\t700\np-A\t100\np-B\t200\nq-A\t1\nq-B\t2\nq-C\t3\nr-B\t400\nr-A\t300\n"
    summary = read_text(tmp_path, HEADER + rows + "t-A\t500\nt-B\t600\n", INTENSITIES)
    markers, signal = collect_blocks(summary)
    assert markers == ["p", "q", "r", "t"]
    np.testing.assert_array_equal(
        signal[:, 0], [[100, 200], [np.nan, np.nan], [300, 400], [500, 600]]
    )
    assert summary.messages == [
        "left out 1 one-allele probeset (CN_1)",
        "did not call 1 probeset with more than two alleles (q)",
    ]


def test_summary_is_detected_after_copy_number_probes(tmp_path):
    rows = "".join(f"CN_{n}\t700.5\n" for n in range(300)) + "p-A\t100\np-B\t200\n"
    assert collect_blocks(read_text(tmp_path, HEADER + rows, INTENSITIES))[0] == ["p"]


def test_summary_converts_log2_values_to_linear_scale(tmp_path):
    summary = read_text(tmp_path, HEADER + "p-A\t10\np-B\t8\n", INTENSITIES)
    assert collect_blocks(summary)[1].tolist() == [[[1024, 256]]]
    assert summary.messages == ["its values were taken as log2 intensities"]


def test_summary_rejects_truncation_between_alleles(tmp_path):
    with pytest.raises(InputError, match="line 5: the file ends after 'q-A'"):
        collect_blocks(read_text(tmp_path, HEADER + "p-A\t100\np-B\t200\nq-A\t100\n", INTENSITIES))


def test_summary_may_end_in_probeset_like_an_earlier_one_allele_probeset(tmp_path):
    rows = "AX-1-A\t700\nAX-2-A\t100\nAX-2-B\t200\nAX-3-A\t700\n"
    summary = read_text(tmp_path, HEADER + rows, INTENSITIES)
    assert collect_blocks(summary)[0] == ["AX-2"]
    assert summary.messages == ["left out 2 one-allele probesets (AX-1-A, AX-3-A)"]


def test_last_probeset_is_complete_only_if_it_does_not_segregate(tmp_path):
    header = "probeset_id" + "".join(f"\ts{n}" for n in range(10))
    start = header + "\np-A" + "\t100" * 10 + "\np-B" + "\t200" * 10 + "\nq-A"
    steady, segregating = (start + cells * 5 + "\n" for cells in ("\t700\t750", "\t700\t2000"))
    assert collect_blocks(read_text(tmp_path, steady, INTENSITIES))[0] == ["p"]
    with pytest.raises(InputError, match="the file ends after 'q-A'"):
        collect_blocks(read_text(tmp_path, segregating, INTENSITIES))


@pytest.mark.parametrize("line", ['"{}";{}\r\n', " {}   {}\n", "\t{}\t{}\n\n", "{} ,{}\r"])
@pytest.mark.parametrize("block_size", [1, 33])
def test_blocks_keep_allele_rows_together(tmp_path, monkeypatch, line, block_size):
    monkeypatch.setattr("allelo.formats.io.text_blocks.TEXT_BLOCK_BYTES", block_size)
    rows = [(f"AX-{n // 2}-{'AB'[n % 2]}", 100 + n) for n in range(12)]
    text = "".join(line.format(*row) for row in [("probeset_id", "s"), *rows])
    markers, signal = collect_blocks(read_text(tmp_path, text, INTENSITIES))
    assert markers == [f"AX-{n}" for n in range(6)]
    assert signal.ravel().tolist() == list(range(100, 112))
