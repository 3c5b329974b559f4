"""Random access to FASTA files."""

import gzip
import sys

import numpy as np
import pytest
from xopen import xopen

from allelo.core.errors import InputError
from allelo.formats.fasta import open_fasta


def read_text(fasta, name, starts, stops):
    return (
        fasta.read_ranges(name, np.array(starts, ndmin=1), np.array(stops, ndmin=1))
        .tobytes()
        .decode()
    )


@pytest.fixture
def fasta_path(tmp_path):
    path = tmp_path / "genome.fa"
    path.write_text(">1\nacGT\n")
    return path


def test_read_ranges_pads_range_beyond_sequence(fasta_path):
    with open_fasta(fasta_path) as fasta:
        assert fasta.lengths == {"1": 4}
        assert read_text(fasta, "1", -1, 6) == "NACGTNN"
        assert read_text(fasta, "1", 5, 7) == "NN"


def test_read_ranges_rejects_file_truncated_after_indexing(fasta_path):
    with open_fasta(fasta_path) as fasta:
        fasta_path.write_text(">1\nac")
        with pytest.raises(InputError, match="became shorter while it was read"):
            read_text(fasta, "1", 0, 4)


def test_sequences_spanning_pages_and_tasks_are_read(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "genome.fa"
    sizes = {"a": 4090, "empty": 0, "long": 2_500_000, "b": 1, "c": 9000}
    sequences = {
        name: rng.choice(np.frombuffer(b"ACGTacgtN", np.uint8), size).tobytes().decode()
        for name, size in sizes.items()
    }
    records = (
        [f">{name} A>G", *(bases[start : start + 70] for start in range(0, len(bases), 70))]
        for name, bases in sequences.items()
    )
    path.write_text("\n".join(map("\n".join, records)))
    with open_fasta(path) as fasta:
        assert fasta.lengths == sizes
        for name, bases in sequences.items():
            for start in 0, len(bases) // 2:
                assert read_text(fasta, name, start, len(bases)) == bases[start:].upper()
        starts = rng.integers(0, sizes["long"] - 200, 2000)
        expected = "".join(sequences["long"][start : start + 200] for start in starts)
        assert read_text(fasta, "long", starts, starts + 200) == expected.upper()


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_genome_is_read(tmp_path, suffix):
    path = tmp_path / f"genome.fa.{suffix}"
    with xopen(path, "wt", threads=0) as file:
        file.write(">1 first\nACgt\nGG\n>2\nTTA\n")
    with open_fasta(path) as fasta:
        assert fasta.lengths == {"1": 6, "2": 3}
        assert read_text(fasta, "1", 2, 6) == "GTGG"


def test_gzipped_genome_is_read_without_pyfastx(fasta_path, monkeypatch):
    fasta_path.write_bytes(gzip.compress(fasta_path.read_bytes()))
    monkeypatch.setitem(sys.modules, "pyfastx", None)
    with open_fasta(fasta_path) as fasta:
        assert read_text(fasta, "1", 0, 4) == "ACGT"


@pytest.mark.parametrize(
    "lines", ["ACGT GG TTTT CCCA", "ACGT  GGTT TTCC CA", "ACGT GGTTTT CCCA", "ACGTGG TTTTCC CA"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_read_ranges_is_independent_of_line_lengths(tmp_path, lines, line_end, encode):
    path, bases = tmp_path / "genome.fa", lines.replace(" ", "")
    text = line_end.join([">first", "AC", ">chr1", *lines.split(" "), ""])
    path.write_bytes(encode(text.encode()))
    with open_fasta(path) as genome:
        assert genome.lengths == {"first": 2, "chr1": 14}
        windows = [read_text(genome, "chr1", start, start + 3) for start in range(12)]
    assert windows == [bases[start : start + 3] for start in range(12)]


@pytest.mark.parametrize("name", ["genome.fa", "genome.fa.gz"])
def test_read_ranges_rejects_only_repeated_name(tmp_path, name):
    with xopen(tmp_path / name, "wt", threads=0) as file:
        file.write(">1\nACGT\n>2\nTTA\n>1 patched\nGGGG\n")
    with open_fasta(tmp_path / name) as fasta:
        assert read_text(fasta, "2", 0, 3) == "TTA"
        with pytest.raises(InputError, match="2 sequences are named 1"):
            read_text(fasta, "1", 0, 4)
