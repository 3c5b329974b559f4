"""Measure the detection of mixed DNA on simulated arrays.

DNA is mixed before hybridisation. Half of the sources are in the run, and half are not.
"""

import argparse

import numpy as np
import polars as pl

import allelo
from allelo.core.batching import split_into_slices
from allelo.simulate import signal_model
from allelo.simulate.population import draw_population
from benchmarks.common import print_header, print_row

CHEMISTRIES = {
    "Illumina": signal_model.ILLUMINA_CHEMISTRY,
    "Affymetrix": signal_model.AFFYMETRIX_CHEMISTRY,
}
FRACTIONS = np.repeat([0.02, 0.02, 0.03, 0.05, 0.1, 0.2], 4)  # of the mixtures in each run
TOLERANCE = 0.2


def simulate_mixtures(
    chemistry: signal_model.Chemistry, n_markers: int, n_samples: int, seed: int
) -> tuple[np.ndarray, pl.DataFrame]:
    """Return intensities (markers, samples, 2), and each sample's true fraction and source."""
    rng = np.random.default_rng(seed)
    n_external = len(FRACTIONS) // 2
    population = draw_population(
        rng, n_markers, n_samples + n_external, plate_size=96, has_sex_chromosomes=False
    )
    model = signal_model.draw_signal_model(rng, chemistry, population)
    viable = rng.permutation(np.flatnonzero(~population.samples["is_failed"][:n_samples]))
    targets = viable[: len(FRACTIONS)]
    internal, external = viable[-n_external:], n_samples + np.arange(n_external)
    sources = np.column_stack([internal, external]).ravel()
    signal = np.empty((n_markers, n_samples, 2), np.float32)
    for rows in split_into_slices(n_markers, 500):
        copies = population.count_allele_copies(rows, slice(None)).astype(float)
        copies[:, targets] += FRACTIONS[:, None] * (copies[:, sources] - copies[:, targets])
        signal[rows] = model.measure_signal(rng, copies[:, :n_samples], rows, slice(n_samples))
    fraction, source = np.zeros(n_samples), np.full(n_samples, -1)
    fraction[targets], source[targets] = FRACTIONS, np.where(sources < n_samples, sources, -1)
    return signal, pl.DataFrame({"fraction": fraction, "source": source})


def call_mixtures(signal: np.ndarray, truth: pl.DataFrame) -> pl.DataFrame:
    """Return ``truth`` with each sample's estimate, inferred source and whether it was reported."""
    names = [str(index) for index in range(len(truth))]
    calls = allelo.call_arrays(signal[..., 0], signal[..., 1], samples=names, threads=1)
    diagnostics = [item for item in calls.summary.diagnostics if item.code == "contamination"]
    return truth.with_columns(
        estimate=calls.samples["contamination"],
        inferred_source=calls.samples["contamination_source"].cast(int).fill_null(-1),
        is_reported=np.isin(names, [name for item in diagnostics for name in item.samples]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markers", type=int, default=50_000)
    parser.add_argument("--samples", type=int, default=196, help="in each run")
    parser.add_argument("--runs", type=int, default=6, help="for each chemistry")
    options = parser.parse_args()
    ratio = pl.col("estimate") / pl.col("fraction")
    columns = {
        "samples": pl.len(),
        "reported": pl.col("is_reported").sum(),
        "estimate within a fifth": ((ratio - 1).abs() <= TOLERANCE).sum(),
        "mean estimate": pl.col("estimate").mean().round(4),
        "source right": (pl.col("inferred_source") == pl.col("source")).sum(),
    }
    print_header("chemistry", "fraction", *columns)
    for name, chemistry in CHEMISTRIES.items():
        tables = []
        for seed in range(options.runs):
            mixtures = simulate_mixtures(chemistry, options.markers, options.samples, seed)
            tables.append(call_mixtures(*mixtures))
        for row in pl.concat(tables).group_by("fraction").agg(**columns).sort("fraction").rows():
            print_row(name, *row)


if __name__ == "__main__":
    main()
