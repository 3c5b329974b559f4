"""Call raw scanner files: a HapMap trio on Mapping50K_Xba240, and two canola IDAT pairs.

Neither set has reference genotypes, so the trio is checked by inheritance, by sex and by the
agreement of two methods, and the canola scans by call rate and genotype frequencies.
"""

import numpy as np
import pytest

import allelo

MOTHER, DAUGHTER, FATHER = "NA06985", "NA06991", "NA06993"
PEDIGREE = f"sample,father,mother\n{MOTHER},,\n{DAUGHTER},{FATHER},{MOTHER}\n{FATHER},,\n"


@pytest.fixture(scope="module")
def trio_results(shared_directory, tmp_path_factory):
    """The results of the default caller and of DM, by method."""
    directory = tmp_path_factory.mktemp("trio")
    (samples := directory / "samples.csv").write_text(PEDIGREE)
    inputs = shared_directory / "data/formats/affymetrix-xba-trio"
    return {
        method: allelo.call(inputs, directory / method, samples=samples, method=method)
        for method in ("auto", "dm")
    }


@pytest.mark.parametrize("method", ["auto", "dm"])
class TestCelTrio:
    def test_call_rate_exceeds_98_percent(self, trio_results, method):
        result = trio_results[method]
        assert result.genotypes().shape == (2930, 3)
        assert result.summary.call_rate > 0.98
        assert result.samples["call_rate"].min() > 0.975
        assert result.samples["heterozygosity"].is_between(0.25, 0.33).all()

    def test_inferred_sexes_match_pedigree(self, trio_results, method):
        sexes = dict(trio_results[method].samples["sample", "inferred_sex"].rows())
        assert sexes == {MOTHER: "F", DAUGHTER: "F", FATHER: "M"}

    def test_mendel_errors_are_rare(self, trio_results, method):
        result = trio_results[method]
        genotypes = result.genotypes()[(result.markers["chromosome"] != "X").to_numpy()]
        mother, daughter, father = genotypes[(genotypes >= 0).all(axis=1)].T
        parents = np.stack([mother, father])
        is_error = (daughter < (parents == 2).sum(axis=0)) | (daughter > (parents > 0).sum(axis=0))
        assert len(daughter) > 2750
        assert is_error.sum() == result.markers["n_mendel_errors"].sum() <= 2


def test_default_caller_agrees_with_dm_on_cel_trio(trio_results):
    overall = allelo.compare(*(result.folder for result in trio_results.values())).overall
    assert overall["n_called_both"] > 8500
    assert overall["concordance"] > 0.998


def test_call_genotypes_real_idat_pairs(shared_directory, tmp_path):
    result = allelo.call(shared_directory / "data/formats/illumina-canola", tmp_path / "out")
    samples = result.samples
    assert result.genotypes().shape == (52_157, 2)
    assert samples["sample"].to_list() == ["Sample_1", "Sample_2"]
    # Canola has two genomes, and two samples cannot show which central points are heterozygotes.
    assert samples["call_rate"].min() > 0.865
    assert samples["heterozygosity"].is_between(0.025, 0.05).all()
    # The A and B labels are arbitrary, so an excess of one homozygote would indicate a dye bias.
    assert (samples["n_aa"] / samples["n_bb"]).is_between(0.95, 1.05).all()
