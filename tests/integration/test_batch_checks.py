"""Faults of plates and whole cohorts are named, and their calls corrected or withheld."""

import numpy as np
import polars as pl
import pytest

import allelo
from tests.support.dosage_signal import draw_dosages, measure_dosages
from tests.support.synthetic import compute_call_rate

N_MARKERS, PLATE_SIZE = 120, 48
PLATES = np.repeat(["P1", "P2", "P3", "P4"], PLATE_SIZE)
CODES = {"swapped_channels", "ploidy_mismatch", "plate_effect", "failed_plate"}


def call_signal(signal, **options):
    return allelo.call_arrays(signal[..., 0], signal[..., 1], **options)


def get_diagnostics(calls):
    return {item.code: item for item in calls.summary.diagnostics if item.code in CODES}


def write_wells(path, signal):
    """Write a long table in which each of ``PLATES`` is a chip that holds every assay."""
    marker, sample = np.indices(signal.shape[:2]).reshape(2, -1)
    columns = {"marker": marker, "sample": sample, "plate": PLATES[sample], "well": sample}
    pl.DataFrame(columns | {"x": signal[..., 0].ravel(), "y": signal[..., 1].ravel()}).write_csv(
        path
    )
    return path


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def dosage(rng):
    return draw_dosages(rng, N_MARKERS, len(PLATES))


class TestSwappedChannels:
    def test_swapped_samples_are_named_and_corrected(self, rng, dosage, tmp_path):
        signal = measure_dosages(rng, dosage)
        swapped = signal.copy()
        swapped[:, :3] = signal[:, :3, ::-1]
        calls = call_signal(swapped, output=tmp_path / "out")
        diagnostic = get_diagnostics(calls)["swapped_channels"]
        assert diagnostic.samples == ("sample1", "sample2", "sample3")
        assert diagnostic.severity == "warning"
        assert np.array_equal(calls.genotypes, call_signal(signal).genotypes)
        stored = allelo.open_result(tmp_path / "out").store
        rows = stored.markers["input_row"].to_numpy()
        assert np.array_equal(stored.read("signal")[:, :, 0], signal[rows])

    def test_whole_run_is_corrected_against_model(self, rng, dosage, tmp_path):
        signal = measure_dosages(rng, dosage)
        call_signal(signal[:, 5:], output=tmp_path / "model")
        assert get_diagnostics(call_signal(signal[:, :5], model=tmp_path / "model")) == {}
        calls = call_signal(signal[:, :5, ::-1], model=tmp_path / "model")
        assert len(get_diagnostics(calls)["swapped_channels"].samples) == 5
        assert np.mean(calls.genotypes == 2 * dosage[:, :5]) > 0.99

    def test_swapped_wells_are_withheld(self, rng, dosage, tmp_path):
        signal = measure_dosages(rng, dosage[:48])
        signal[:, PLATES == "P2"] = signal[:, PLATES == "P2", ::-1]
        result = allelo.call(write_wells(tmp_path / "wells.csv", signal), tmp_path / "out")
        assert result.summary.set_aside == {
            str(index): "X and Y are exchanged" for index in np.flatnonzero(PLATES == "P2")
        }
        assert get_diagnostics(result)["failed_plate"].plates == ("P2",)
        assert result.plates["n_wells"].to_list() == [48 * PLATE_SIZE] * 4
        assert result.plates["n_failed_wells"].to_list() == [0, 48 * PLATE_SIZE, 0, 0]


class TestPloidyMismatch:
    def test_tetraploids_are_withheld_unless_requested(self, rng):
        signal = measure_dosages(rng, draw_dosages(rng, N_MARKERS, len(PLATES), ploidy=4))
        withheld = call_signal(signal, plates=PLATES)
        kept = call_signal(signal, keep_suspect_calls=True)
        for calls in withheld, kept:
            severities = {code: item.severity for code, item in get_diagnostics(calls).items()}
            assert severities == {"ploidy_mismatch": "error"}
        assert (withheld.genotypes == -1).all()
        assert (kept.genotypes >= 0).mean() > 0.3

    @pytest.mark.parametrize("marker_sd", [0, 0.22])
    def test_background_is_withheld(self, rng, marker_sd):
        levels = rng.normal(4, marker_sd, (N_MARKERS, 1, 2))
        calls = call_signal(rng.lognormal(levels, 0.3, (N_MARKERS, 48, 2)))
        assert "background only" in get_diagnostics(calls)["ploidy_mismatch"].message
        assert (calls.genotypes == -1).all()

    def test_low_call_rate_of_most_samples_suggests_common_cause(self, rng):
        signal = measure_dosages(rng, draw_dosages(rng, N_MARKERS, 12))
        signal[rng.random(signal.shape[:2]) < 0.2] = np.nan
        calls = call_signal(signal)
        diagnostics = {item.code: item for item in calls.summary.diagnostics}
        assert "common cause" in diagnostics["low_call_rate"].message


class TestPlates:
    def test_majority_of_dead_plates_with_high_background_spares_the_rest(self, rng, dosage):
        signal, is_dead = measure_dosages(rng, dosage, background=0.25), PLATES != "P1"
        level = np.log(0.18 * np.median(signal.sum(axis=2)))
        signal[:, is_dead] = rng.lognormal(level, 0.3, signal[:, is_dead].shape)
        calls = call_signal(signal, plates=PLATES)
        plates = {code: item.plates for code, item in get_diagnostics(calls).items()}
        assert plates == {"failed_plate": ("P2", "P3", "P4")}
        assert (calls.genotypes[:, is_dead] == -1).all()
        assert np.mean((calls.genotypes == 2 * dosage)[:, ~is_dead]) > 0.9

    def test_failed_plate_is_named_and_tabulated(self, rng, dosage, tmp_path):
        signal = measure_dosages(rng, dosage)
        signal[:, PLATES == "P3"] = rng.lognormal(3, 0.3, (N_MARKERS, PLATE_SIZE, 2))
        diagnostics = get_diagnostics(call_signal(signal, plates=PLATES, output=tmp_path / "out"))
        assert {code: item.plates for code, item in diagnostics.items()} == {
            "failed_plate": ("P3",)
        }
        plates = pl.read_csv(tmp_path / "out" / "plates.tsv", separator="\t")
        assert plates["plate"].to_list() == ["P1", "P2", "P3", "P4"]
        assert plates["n_failed_samples"].to_list() == [0, 0, PLATE_SIZE, 0]
        assert plates["call_rate"].to_list() == pytest.approx([1, 1, 0, 1], abs=0.02)
        assert plates["intensity"].to_list() == pytest.approx([1200, 1200, 42, 1200], rel=0.15)

    @pytest.mark.parametrize("fault", ["leak", "dropout"])
    def test_artefact_on_one_plate_is_withheld_and_fails_marker(self, rng, dosage, fault):
        dosage[:5] = rng.binomial(2, 0.3 if fault == "leak" else 0.6, (5, len(PLATES))) / 2
        is_faulty = PLATES == "P2"
        signal = measure_dosages(rng, dosage)
        a, b = signal[:5, is_faulty].transpose(2, 0, 1)
        signal[:5, is_faulty, 1] = b + 0.9 * a if fault == "leak" else 0.1 * b
        calls = call_signal(signal, plates=PLATES)
        diagnostic = get_diagnostics(calls)["plate_effect"]
        assert diagnostic.plates == ("P2",)
        assert set(diagnostic.markers) == {f"marker{number}" for number in range(1, 6)}
        assert (calls.genotypes[:5, is_faulty] == -1).all()
        assert np.mean((calls.genotypes == 2 * dosage)[:5, ~is_faulty]) > 0.95
        assert calls.markers["grade"][:5].to_list() == ["fail"] * 5
        assert calls.markers["reasons"][:5].str.contains("one plate's calls differ").all()

    @pytest.mark.parametrize("n_plates", [2, 4])
    def test_families_on_shifted_plates_lose_no_calls(self, rng, n_plates):
        parents = draw_dosages(rng, N_MARKERS, 2 * n_plates).reshape(N_MARKERS, n_plates, 2)
        dosage = rng.binomial(1, parents.repeat(PLATE_SIZE, axis=1)).mean(axis=2)
        shifts = rng.lognormal(0, 0.06, (N_MARKERS, n_plates, 2)).repeat(PLATE_SIZE, axis=1)
        signal = measure_dosages(rng, dosage) * shifts
        calls = call_signal(signal, plates=PLATES[: n_plates * PLATE_SIZE])
        assert get_diagnostics(calls) == {}
        assert compute_call_rate(calls.genotypes, 2 * dosage) > 0.97
