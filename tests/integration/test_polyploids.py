"""Polyploid cohorts, from intensities to dosages, statistics and diagnostics."""

import numpy as np
import polars as pl
import pytest

import allelo
from allelo.core.errors import AlleloError
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.dosage_model import refit_to_calls
from tests.support.dosage_signal import draw_dosages, draw_duplicated_genome, measure_dosages


def call_signal(signal, **options):
    return allelo.call_arrays(signal[..., 0], signal[..., 1], **options)


def get_diagnostic(result, code):
    return next((item for item in result.summary.diagnostics if item.code == code), None)


def assert_accurate(calls, expected, min_call_rate=0.9):
    is_called = (calls >= 0) & (expected >= 0)
    assert is_called.sum() > min_call_rate * (expected >= 0).sum()
    assert (calls == expected)[is_called].mean() > 0.98


def read_truth(simulation, result):
    truth = pl.read_csv(simulation.truth, separator="\t")
    truth = result.markers.select("marker").join(truth, "marker", maintain_order="left")
    return truth[result.samples["sample"].to_list()].to_numpy()


def write_table(path, signal):
    columns = {"Name": [f"m{index}" for index in range(len(signal))]}
    for sample in range(signal.shape[1]):
        columns |= {f"s{sample}.X": signal[:, sample, 0], f"s{sample}.Y": signal[:, sample, 1]}
    pl.DataFrame(columns).write_csv(path, separator="\t")
    return path


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """An F1 on two plates, called without its sample sheet, and the true dosages."""
    directory = tmp_path_factory.mktemp("family")
    simulation = allelo.simulate_cohort(
        "affymetrix", directory / "input", n_samples=150, n_markers=100, design="f1", ploidy=4
    )
    options = {"markers": simulation.markers, "export": "vcf", "probabilities": True}
    result = allelo.call(simulation.intensities, directory / "result", ploidy=4, **options)
    return result, read_truth(simulation, result)


class TestFamily:
    def test_dosages_are_accurate_and_passing_markers_are_not_shifted(self, family):
        result, truth = family
        calls = result.genotypes()
        assert_accurate(calls, truth)
        error_rate = ((calls != truth) & (calls >= 0) & (truth >= 0)).mean(axis=1)
        is_passing = (result.markers["grade"] == "pass").to_numpy()
        assert is_passing.mean() > 0.8
        assert error_rate[is_passing].max() < 0.2

    def test_family_is_inferred_and_its_segregation_is_tested(self, family):
        result, _ = family
        assert result.samples["full_sib_family"][2:].drop_nulls().to_list().count(1) > 140
        assert (result.markers["segregation_p"] > 0.001).mean() > 0.9
        counts = result.markers.select("^n_dosage_.$").to_numpy()
        expected = (result.genotypes()[:, :, None] == np.arange(5)).sum(axis=1)
        np.testing.assert_array_equal(counts, expected)

    def test_bcftools_reads_the_same_dosages(self, family, run_tool):
        result, _ = family
        path, query = result.folder / "genotypes.vcf.gz", r"%ID[ %GT]\n"
        rows = dict(
            line.split(" ", 1)
            for line in run_tool("bcftools", "query", "-f", query, path).splitlines()
        )
        calls = [rows[marker].split() for marker in result.markers["marker"]]
        dosages = [[-1 if "." in call else call.count("1") for call in row] for row in calls]
        np.testing.assert_array_equal(dosages, result.genotypes())

    def test_clusters_follow_edited_calls(self, family):
        result, _ = family
        calls = result.genotypes()
        row = int(np.argmax((calls.max(axis=1) == 2) & ((calls == 0).sum(axis=1) > 20)))
        (block,) = read_signal_blocks(result.store, slice(row, row + 1))
        edited = np.where(calls[[row]] >= 0, calls[[row]] + 1, -1)
        posteriors, _ = refit_to_calls(result.store, block, edited)
        assert_accurate(posteriors.argmax(axis=2), edited)


@pytest.fixture(scope="module")
def irregular():
    """The calls and dosages of an F1 whose first three markers and first sample are irregular."""
    rng, n_samples = np.random.default_rng(2), 160
    parents = rng.integers(2, size=(2, 28, 1, 4))  # the alleles, as counts of B
    parents[:, 1, 0] = [0, 0, 1, -1], [0, 1, 1, 1]  # -1 is a null allele
    parents[:, 2, 0] = [0, 0, 0, 1], [0, 0, 1, 1]
    gametes = rng.permuted(np.repeat(parents, n_samples, axis=2), axis=3)[..., :2]
    dosages, n_alleles = (gametes == 1).sum(axis=(0, 3)), (gametes >= 0).sum(axis=(0, 3))
    signal = measure_dosages(rng, dosages / n_alleles, noise=0.05)
    signal[0] = 100 * rng.lognormal(0, 0.05, (n_samples, 2))
    signal[2, :, 1] += 0.15 * signal[2].sum(axis=1).mean()
    signal[:, 0, 1] *= 1.8
    return call_signal(signal, ploidy=4), np.where(n_alleles == 4, dosages, -1)


class TestIrregularMarkersAndSamples:
    def test_marker_without_signal_is_not_called(self, irregular):
        calls, _ = irregular
        assert (calls.genotypes[0] == -1).all()

    def test_carriers_of_a_null_allele_are_not_called(self, irregular):
        calls, dosages = irregular
        assert (calls.genotypes[1, dosages[1] < 0] >= 0).mean() < 0.05
        assert (calls.genotypes[1, dosages[1] == 2] == 2).mean() > 0.8

    def test_paralogue_does_not_shift_the_labels(self, irregular):
        calls, dosages = irregular
        assert ((calls.genotypes[2] >= 0) & (calls.genotypes[2] != dosages[2])).mean() < 0.05

    def test_sample_with_unbalanced_dyes_is_not_shifted(self, irregular):
        calls, dosages = irregular
        assert_accurate(calls.genotypes[3:, 0], dosages[3:, 0], min_call_rate=0.7)


MIXED_PLOIDY = np.repeat([2, 3, 4], [10, 1, 49])


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Tetraploids with ten declared diploids, an undeclared triploid and a duplicate."""
    rng, directory = np.random.default_rng(1), tmp_path_factory.mktemp("mixed")
    dosages = rng.binomial(MIXED_PLOIDY, rng.uniform(0.1, 0.9, (150, 1)))
    dosages[:, -1] = dosages[:, -2]
    signal = measure_dosages(rng, dosages / MIXED_PLOIDY, noise=0.05)
    sheet = pl.DataFrame({"sample": [f"s{index}" for index in range(10)], "ploidy": 2})
    sheet.write_csv(directory / "samples.csv")
    table = write_table(directory / "table.txt", signal)
    options = {"samples": directory / "samples.csv", "ploidy": 4, "export": "model"}
    return allelo.call(table, directory / "result", **options), dosages, signal


class TestMixedCohort:
    def test_each_sample_is_called_with_its_own_ploidy(self, mixed):
        result, dosages, _ = mixed
        assert result.samples["ploidy"].to_list() == [2] * 10 + [4] * 50
        for ploidy in 2, 4:
            is_member = ploidy == MIXED_PLOIDY
            assert_accurate(result.genotypes()[:, is_member], dosages[:, is_member])

    def test_triploid_and_duplicates_are_named(self, mixed):
        result, _, _ = mixed
        assert result.samples["estimated_ploidy"][10] == 3
        assert list(get_diagnostic(result, "ploidy_mismatch").samples) == ["s10"]
        assert list(get_diagnostic(result, "duplicate_samples").samples) == ["s58", "s59"]

    @pytest.mark.parametrize(("sample", "ploidy"), [(20, None), (10, 3)])
    def test_model_calls_one_sample_of_any_ploidy(self, mixed, sample, ploidy):
        result, dosages, signal = mixed
        options = {"model": result.folder / "clusters.allelo", "markers": result.markers["marker"]}
        calls = call_signal(signal[:, [sample]], ploidy=ploidy, **options)
        assert_accurate(calls.genotypes, dosages[:, [sample]])


@pytest.mark.parametrize("cohort_kind", ["rare alleles", "one clone"])
def test_labels_hold_where_most_dosages_are_absent(rng, cohort_kind):
    if cohort_kind == "rare alleles":
        dosages = rng.binomial(4, 0.03, (28, 28))
    else:
        dosages = np.repeat(rng.binomial(4, rng.uniform(0.1, 0.9, (28, 1))), 28, axis=1)
    calls = call_signal(measure_dosages(rng, dosages / 4, noise=0.04), ploidy=4).genotypes
    assert ((calls != dosages) & (calls >= 0)).mean() < 0.03
    assert (calls >= 0).mean() > (0.9 if cohort_kind == "rare alleles" else 0.2)


def test_plates_are_called(tmp_path):
    simulation = allelo.simulate_cohort(
        "plates", tmp_path / "input", n_samples=120, n_markers=10, ploidy=4
    )
    result = allelo.call(simulation.intensities, tmp_path / "result", ploidy=4, export="none")
    assert_accurate(result.genotypes(), read_truth(simulation, result), min_call_rate=0.85)


def test_calls_do_not_depend_on_block_size_and_survive_missing_signal(rng, monkeypatch):
    fractions = draw_dosages(rng, 12, 80, ploidy=6)
    signal = measure_dosages(rng, fractions, noise=0.03)
    signal[0], signal[:, 0], signal[1, 1] = np.nan, np.nan, 0
    calls = call_signal(signal, ploidy=6).genotypes
    assert max(calls[0].max(), calls[:, 0].max(), calls[1, 1]) == -1
    assert_accurate(calls[1:, 1:], np.round(6 * fractions[1:, 1:]))
    monkeypatch.setattr("allelo.methods.dosage_model._MAX_POINT_CLASSES", 80 * 7 * 5)
    np.testing.assert_array_equal(call_signal(signal, ploidy=6, threads=1).genotypes, calls)


@pytest.mark.parametrize(("actual", "stated"), [(3, None), (6, 4)])
def test_wrong_ploidy_names_the_right_one(rng, actual, stated):
    signal = measure_dosages(rng, draw_dosages(rng, 32, 48, actual), noise=0.04)
    diagnostic = get_diagnostic(call_signal(signal, ploidy=stated), "ploidy_mismatch")
    assert f"--ploidy {actual}" in diagnostic.message


def test_family_is_not_taken_for_a_duplicated_diploid(family):
    result, _ = family
    calls = call_signal(result.store.read("signal")[:, :, 0])
    assert "--ploidy 4" in get_diagnostic(calls, "ploidy_mismatch").message


def test_triploid_among_diploids_is_named(rng):
    fractions = np.hstack([draw_dosages(rng, 300, 1, 3), draw_dosages(rng, 300, 39)])
    calls = call_signal(measure_dosages(rng, fractions, noise=0.05))
    assert calls.samples["estimated_ploidy"].to_list() == [3] + [2] * 39
    assert len(get_diagnostic(calls, "ploidy_mismatch").samples) == 1


def test_diploid_method_is_refused(rng):
    signal = measure_dosages(rng, draw_dosages(rng, 3, 20, 4))
    with pytest.raises(AlleloError, match="calls only diploids"):
        call_signal(signal, ploidy=4, method="sniper-hd")


@pytest.mark.parametrize("is_inbred", [False, True])
def test_duplicated_genome_is_called_as_diploid(rng, is_inbred):
    n_fixed = 20 if is_inbred else 60
    sizes = {"n_single": 100 - n_fixed, "n_fixed": n_fixed, "n_both": 10}
    genotypes, fractions = draw_duplicated_genome(rng, 90, is_inbred=is_inbred, **sizes)
    calls = call_signal(measure_dosages(rng, fractions, noise=0.06))
    assert get_diagnostic(calls, "ploidy_mismatch") is None
    assert_accurate(calls.genotypes[:100], genotypes[:100])
    is_flagged = calls.markers["both_copies_segregate"].to_numpy()
    assert not is_flagged[:100].any()
    assert is_flagged.sum() >= 5
    assert (calls.genotypes[is_flagged] == -1).all()
