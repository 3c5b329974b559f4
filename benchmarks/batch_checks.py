"""Measure the checks of channel order and ploidy on real intensities with injected faults.

Run with ``python -m benchmarks.batch_checks``. Each trial takes random markers and samples.
"""

import tempfile
from pathlib import Path

import numpy as np

import allelo
from allelo.analysis.batch_checks.ploidy_screening import find_polyploidy
from allelo.genetics.chromosomes import Region
from allelo.quality.channel_swaps import find_swapped_samples
from allelo.quality.ploidy_evidence import LogChannels
from benchmarks.common import BENCHMARK_SETS_DIRECTORY, print_header, print_row

DIPLOID_SETS = "affymetrix-hapmap", "affymetrix-trios", "illumina-hapmap", "illumina-outbred-mice"
POLYPLOID_SETS = "axiom-rose-family", "axiom-rose-panel", "illumina-potato"
PANEL_SIZES, N_SAMPLES, N_TRIALS = (12, 48, 300), 96, 4


def read_autosomal_signal(name: str) -> np.ndarray:
    """Return a set's intensities: shape (markers, samples, 2)."""
    directory = BENCHMARK_SETS_DIRECTORY / name
    with tempfile.TemporaryDirectory() as scratch_directory:
        cohort = allelo.call(
            next(directory.glob("intensities.*")),
            Path(scratch_directory, "out"),
            markers=list(directory.glob("markers.tsv")),
            export="none",
        ).store
        signal = cohort.read("signal", np.flatnonzero(cohort.regions == Region.AUTOSOME))
        return cohort.layout.drop_controls(signal[:, :, 0], axis=1)


def draw_panel(rng: np.random.Generator, signal: np.ndarray, n_markers: int) -> np.ndarray:
    return rng.permutation(rng.permutation(signal)[:n_markers], axis=1)[:, :N_SAMPLES]


def inject_faults(rng: np.random.Generator, signal: np.ndarray) -> list[np.ndarray]:
    """Return ``signal`` unchanged, noisy, with 20% mixed samples, and with 20% paralogues."""
    mixed, paralogous = signal.copy(), signal.copy()
    n_markers, n_samples = np.array(signal.shape[:2]) // 5
    fraction = rng.uniform(0.1, 0.5, (n_samples, 1))
    mixed[:, :n_samples] += fraction * (signal[:, -n_samples:] - signal[:, :n_samples])
    paralogous[:n_markers] = (signal[:n_markers] + signal[-n_markers:]) / 2
    noisy = signal * rng.lognormal(0, 0.25, signal.shape).astype(np.float32)
    return [signal, noisy, mixed, paralogous]


def has_ploidy_mismatch(signal: np.ndarray) -> bool:
    batch = np.zeros(signal.shape[:2], int)
    if (pilot := LogChannels.draw_pilot(signal, batch)).is_background_only():
        return True
    return not pilot.is_clearly_diploid() and bool(find_polyploidy(signal, batch, has_wells=False))


def main() -> None:
    rng = np.random.default_rng(0)
    signals = {name: read_autosomal_signal(name) for name in DIPLOID_SETS + POLYPLOID_SETS}
    columns = "Swaps found", "False swaps", "Polyploids found", "False ploidy alarms"
    print_header("Markers", *columns)
    for n_markers in PANEL_SIZES:
        found_swaps, false_swaps, polyploids, false_alarms = [], [], [], []
        for name in list(signals) * N_TRIALS:
            panel = draw_panel(rng, signals[name], n_markers)
            if name in POLYPLOID_SETS:
                polyploids.append(has_ploidy_mismatch(panel))
                continue
            for faulty in inject_faults(rng, panel):
                false_alarms.append(has_ploidy_mismatch(faulty))
                false_swaps.extend(find_swapped_samples(faulty))
            panel[:, :5] = panel[:, :5, ::-1]
            is_swapped = find_swapped_samples(panel)
            found_swaps.extend(is_swapped[:5])
            false_swaps.extend(is_swapped[5:])
        outcomes = found_swaps, false_swaps, polyploids, false_alarms
        print_row(n_markers, *(f"{sum(values):,} of {len(values):,}" for values in outcomes))


if __name__ == "__main__":
    main()
