"""Compare packed pair statistics with plink2, and the screen with an exhaustive search."""

import numpy as np
import polars as pl

from allelo.analysis.sample_checks.pairs import PackedCalls
from allelo.quality.identity import select_culprits, supports_parentage
from allelo.quality.pair_screen import ConflictTable, PairScreen
from allelo.quality.relatedness import PairCounts


def draw_genotypes(n_markers, n_samples):
    rng = np.random.default_rng(0)
    genotypes = rng.binomial(2, rng.uniform(0.05, 0.95, (n_markers, 1)), (n_markers, n_samples))
    genotypes[::2, 1] = genotypes[::2, 0]
    return np.where(rng.random(genotypes.shape) < 0.05, -1, genotypes).astype(np.int8)


def pack_in_two_parts(genotypes):
    parts = map(PackedCalls.from_genotypes, np.split(genotypes, [24]))
    return PackedCalls.from_parts(parts, *genotypes.shape).packed


def test_kinship_matches_plink2(run_tool, tmp_path):
    genotypes = draw_genotypes(333, 12)
    header = ["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *map(str, range(1, 13))]
    lines = ["##fileformat=VCFv4.2", "\t".join(header)]
    for index, calls in enumerate(np.array(["0/0", "0/1", "1/1", "./."])[genotypes], 1):
        lines.append("\t".join([f"1\t{index}\t.\tA\tG\t.\t.\t.\tGT", *calls]))
    (vcf := tmp_path / "calls.vcf").write_text("\n".join([*lines, ""]))
    run_tool(
        "plink2", "--vcf", vcf, "--make-king-table", "--memory", 640, "--out", tmp_path / "king"
    )
    expected = pl.read_csv(tmp_path / "king.kin0", separator="\t")
    packed = pack_in_two_parts(genotypes)
    counts = PairCounts.from_pairs(packed, packed, expected["#IID1", "IID2"].to_numpy() - 1)
    assert len(expected) == 66
    assert counts.n_compared.tolist() == expected["NSNP"].to_list()
    np.testing.assert_allclose(counts.n_opposite / counts.n_compared, expected["IBS0"], atol=1e-6)
    np.testing.assert_allclose(counts.kinship, expected["KINSHIP"], atol=1e-6)


def test_bit_sliced_search_matches_exhaustive_search():
    rng, n_tested, samples = np.random.default_rng(0), 40, np.array([3, 64, 512, 513, 1087])
    carriers, conflicts = rng.random((2, 100, 1088)) < 0.45
    words = (np.packbits(bits, 1, "little").view("<u8") for bits in (carriers, conflicts))
    neighbours, counts = ConflictTable.from_rows(*words, n_tested).find_neighbours(samples, 5)
    for sample, found, found_counts in zip(samples, neighbours, counts, strict=True):
        expected = conflicts[carriers[:, sample]][:n_tested, :sample].sum(axis=0)
        nearest = np.argsort(expected, kind="stable")[:5]
        assert found[found >= 0].tolist() == nearest.tolist()
        assert found_counts[found >= 0].tolist() == expected[nearest].tolist()


def screen_pairs(genotypes):
    parts = [PackedCalls.from_genotypes(genotypes)]
    screen = PairScreen.from_calls(*PackedCalls.from_parts(parts, *genotypes.shape), 64)
    return set(map(tuple, screen.find_pairs(slice(0, genotypes.shape[1])).tolist()))


def test_screen_finds_relatives_among_samples_with_missing_calls():
    rng, n_markers, n_samples = np.random.default_rng(1), 1000, 1500
    frequency = rng.uniform(0.05, 0.95, (n_markers, 1))
    haplotypes = rng.random((2, n_markers, n_samples)) < frequency
    haplotypes[:, :, -1] = haplotypes[:, :, 700]  # a duplicate
    haplotypes[0, :, -2] = haplotypes[0, :, 701]  # a child
    is_shared = rng.random((2, n_markers)) < 0.5
    haplotypes[:, :, -3][is_shared] = haplotypes[:, :, 702][is_shared]  # a sibling
    genotypes = haplotypes.sum(axis=0, dtype=np.int8)
    genotypes[:, :300][rng.random((n_markers, 300)) < np.linspace(0, 1, 300)] = -1
    assert {(700, 1499), (701, 1498), (702, 1497)} <= screen_pairs(genotypes)


def test_screen_finds_duplicate_in_backcross():
    genotypes = np.random.default_rng(2).integers(2, size=(300, 200), dtype=np.int8)
    genotypes[:, -1] = genotypes[:, 150]
    assert (150, 199) in screen_pairs(genotypes)


def test_wrong_father_is_blamed_alone_and_lone_pair_together():
    contradicted, confirmed = np.array([[0, 2], [3, 4]]), np.array([[1, 2]])
    assert select_culprits(contradicted, confirmed, np.zeros(5, int)).tolist() == [0, 3, 4]


def test_parentage_is_supported_only_within_error_rate():
    zeros = np.zeros(4, int)
    counts = PairCounts(*[zeros] * len(PairCounts._fields))._replace(
        n_compared=np.array([98, 98, 5000, 5000]), n_opposite=np.array([1, 4, 25, 70])
    )
    assert supports_parentage(counts).tolist() == [True, False, True, False]
