"""Train the default validator, and write its weights into the package."""

from dataclasses import replace

import numpy as np
import polars as pl

from allelo.validator.network import DEFAULT_VALIDATOR_PATH, serialise_validator
from allelo.validator.training import TrainingConfig
from benchmarks.labelled_plots import (
    IS_ACCURATE,
    IS_PASS,
    get_plot_features,
    label_real_plots,
    label_simulated_plots,
)

SEEDS = range(160)
REAL_SETS = "illumina-hapmap", "affymetrix-hapmap"
INACCURATE_FRACTION = 0.6
"""Of the simulated plots with too many wrong calls. Faults are rarer in real data, whose sound
markers fail if all are used."""
LOW_CALL_RATE_TARGET = 1 / 3
"""The training target of a plot that fails only for its call rate. It is above 0 so that plots
with wrong calls, which do more harm, rank first for review."""


def label_training_plots() -> pl.DataFrame:
    tables = [label_simulated_plots(SEEDS), *map(label_real_plots, REAL_SETS)]
    plots = pl.concat(tables, how="vertical_relaxed").filter(pl.col("call_rate").fill_nan(0) > 0)
    is_selected = np.random.default_rng(0).random(len(plots)) < INACCURATE_FRACTION
    return plots.filter(IS_ACCURATE | pl.col("source").is_in(REAL_SETS) | pl.Series(is_selected))


def train_validator(plots: pl.DataFrame, config: TrainingConfig):
    target = pl.when(IS_PASS).then(1).when(IS_ACCURATE).then(LOW_CALL_RATE_TARGET).otherwise(0)
    return config.fit_validator(
        get_plot_features(plots), plots.select(target).to_series().to_numpy()
    )


def write_default_validator(plots: pl.DataFrame) -> None:
    n_real = plots["source"].is_in(REAL_SETS).sum()
    origin = (
        f"gradient training on {len(plots) - n_real:,} simulated plots and {n_real:,} real ones "
        f"({', '.join(REAL_SETS)}), labelled by known genotypes"
    )
    DEFAULT_VALIDATOR_PATH.write_bytes(
        serialise_validator(replace(train_validator(plots, TrainingConfig()), origin=origin))
    )
    print(f"Wrote {DEFAULT_VALIDATOR_PATH}: {origin}")


if __name__ == "__main__":
    write_default_validator(label_training_plots())
