"""Genotype matrices and VCF files, on small examples with literal expected values."""

import pytest

from allelo.core.errors import InputError
from allelo.formats.calls.registry import read_call_file
from allelo.formats.detection import GENOTYPES
from tests.support.text_files import read_text

VCF = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b\n"


def test_matrix_deduplicates_and_unescapes_sample_names(tmp_path):
    samples, blocks = read_text(tmp_path, "marker,a,a,'=b\nm,0,NA,2\n", GENOTYPES)
    assert samples == ["a", "a_2", "=b"]
    assert [codes.tolist() for _, codes, _ in blocks] == [[[0, -1, 2]]]


def test_matrix_rejects_invalid_code(tmp_path):
    with pytest.raises(InputError, match="line 2: in column 'a', 9 is not a genotype"):
        list(read_text(tmp_path, "marker,a\nm,9\n", GENOTYPES).blocks)


@pytest.mark.parametrize("end", ["\n", "\t\n"])
def test_vcf_converts_genotypes_to_codes(tmp_path, end):
    text = VCF + "1 5 m A G . . . GT:GQ 1|0:9 ./1:3\nX 6 . C T,G . . . GT 1 0/2\n"
    samples, blocks = read_text(tmp_path, text.replace(" ", "\t").replace("\n", end), GENOTYPES)
    ((markers, codes, _),) = blocks
    assert samples == ["a", "b"]
    assert markers["marker", "allele_b"].rows() == [("m", "G"), ("X:6", "T")]
    assert codes.tolist() == [[1, -1], [2, -1]]


def test_vcf_rejects_truncated_row(tmp_path):
    text = (VCF + "1 5 m A G . . . GT 0/1").replace(" ", "\t")
    with pytest.raises(InputError, match=r"line 3: .*cut short"):
        list(read_text(tmp_path, text, GENOTYPES).blocks)


def read_flapjack(directory, calls):
    """Return the alleles and the codes of a file with one marker."""
    rows = "".join(f"line{index}\t{call}\n" for index, call in enumerate(calls))
    (path := directory / "calls.dat").write_text(f"# fjFile = GENOTYPE\n\tm\n{rows}")
    ((markers, codes, _),) = read_call_file(path).blocks
    return markers["allele_a", "allele_b"].row(0), codes[0].tolist()


@pytest.mark.parametrize(
    ("calls", "alleles", "codes"),
    [
        (["A", "AT"] * 150 + ["A/AT"], ("A", "AT"), [0, 2] * 150 + [1]),
        (["A", "AT", "T"], ("A", "T"), [0, 1, 2]),
        (["AA", "AT"], ("A", "T"), [0, 1]),
        (["A", "ATG"], ("A", "ATG"), [0, 2]),
        (["A", "AB"], (None, None), [0, 1]),
    ],
)
def test_flapjack_notation_is_inferred_from_whole_file(tmp_path, calls, alleles, codes):
    assert read_flapjack(tmp_path, calls) == (alleles, codes)


def test_flapjack_rejects_call_that_may_be_heterozygote_or_indel(tmp_path):
    with pytest.raises(InputError, match=r"calls.dat.*'AT' may be a heterozygote"):
        read_flapjack(tmp_path, ["A", "AT"])
