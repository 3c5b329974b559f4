"""Measure how well validators grade plots that were not in their training set."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

import allelo
from allelo.validator.network import PASS_THRESHOLD, FeatureScaler, read_validator
from allelo.validator.training import GradeConfusionMatrix, TrainingConfig, predict_getgenos_passes
from benchmarks.common import SHARED_DIRECTORY, print_header, print_row
from benchmarks.labelled_plots import (
    IS_PASS,
    MIN_CALL_RATE,
    get_plot_features,
    label_real_plots,
    label_simulated_plots,
)
from benchmarks.train_validator import label_training_plots, train_validator

TEST_SEEDS = range(160, 181)
SETS = "illumina-outbred-mice", "illumina-barley", "affymetrix-trios"
PLATES_DIRECTORY = SHARED_DIRECTORY / "data" / "formats" / "plates"
FILES_WITH_REJECTED_ASSAYS = (
    "fluidigm_sturgeon_1381905043_scored.csv",
    "lgc_kasp_sorghum_table.tsv.gz",
)
PAPER_TRAINING_SIZE = 10_986
WORST_FRACTION = 0.05
ERROR_RATE_EDGES = 0.02, 0.1, 0.3, 1


def subsample_failing_plots(plots: pl.DataFrame) -> pl.DataFrame:
    """Subsample to 10% failing plots, at random, which preserves the rate of borderline ones."""
    plots = plots.filter(pl.col("call_rate").fill_nan(0) > 0)
    passed, failed = plots.filter(IS_PASS), plots.filter(~IS_PASS)
    n_failed = min(len(failed), len(passed) // 9)
    return pl.concat([passed.sample(9 * n_failed, seed=0), failed.sample(n_failed, seed=0)])


def compare_graders(training: pl.DataFrame, plots: pl.DataFrame) -> None:
    features, is_pass = get_plot_features(plots), plots.select(IS_PASS).to_series().to_numpy()
    subsample = training.sample(PAPER_TRAINING_SIZE, seed=0)
    validators = {
        "shipped: six networks, further scores": read_validator(),
        "gradient, 64 scores": train_validator(training, TrainingConfig(uses_paper_features=True)),
        f"gradient, 64 scores, {len(subsample):,} plots": train_validator(
            subsample, TrainingConfig(uses_paper_features=True)
        ),
        f"genetic, 64 scores, {len(subsample):,} plots": train_validator(
            subsample, TrainingConfig(True, uses_paper_features=True)
        ),
    }
    grades = {
        name: validator.predict_pass_probability(features) > PASS_THRESHOLD
        for name, validator in validators.items()
    }
    scaler = FeatureScaler.from_features(get_plot_features(training))
    linear = LogisticRegression(max_iter=1000).fit(
        scaler.standardise_features(get_plot_features(training)),
        training.select(IS_PASS).to_series(),
    )
    grades["logistic regression, every score"] = linear.predict(
        scaler.standardise_features(features)
    )
    grades["GetGenos's suggestions"] = predict_getgenos_passes(features)
    grades["call rate alone"] = features["call_rate"] >= MIN_CALL_RATE

    print(f"{len(plots):,} simulated plots, {(~is_pass).sum():,} of them failing\n")
    print("| grader | correlation | bad plots passed | good plots failed |\n|---|---|---|---|")
    for name, is_passed in grades.items():
        confusion = GradeConfusionMatrix.from_grades(is_passed, is_pass)
        print(
            f"| {name} | {confusion.correlation:.3f} "
            f"| {confusion.wrong_passes / (~is_pass).sum():.1%} "
            f"| {confusion.wrong_fails / is_pass.sum():.2%} |"
        )
    is_passed = next(iter(grades.values()))
    error_rate = (plots["n_wrong"] / plots["n_checked"]).to_numpy()
    print_header("wrong calls", "plots", "passed")
    for low, high in pairwise(ERROR_RATE_EDGES):
        passes = is_passed[(error_rate > low) & (error_rate <= high)]
        print_row(f"{low:.0%} to {high:.0%}", len(passes), f"{passes.mean():.0%}")
    print("\n| source | plots | correlation |\n|---|---|---|")
    for source in plots["source"].unique().sort():
        is_source = (plots["source"] == source).to_numpy()
        confusion = GradeConfusionMatrix.from_grades(is_passed[is_source], is_pass[is_source])
        print(f"| {source} | {is_source.sum():,} | {confusion.correlation:.3f} |")


def compute_error_recall(quality: np.ndarray, n_wrong: np.ndarray) -> float:
    """Return the fraction of all errors at the ``WORST_FRACTION`` of markers of lowest ``quality``.

    Tied markers divide their errors equally. NaN ranks as the highest quality.
    """
    _, rank, sizes = np.unique(np.nan_to_num(quality, nan=np.inf), False, True, True)
    errors_by_rank = np.repeat(np.bincount(rank, n_wrong) / sizes, sizes)
    return errors_by_rank[: round(WORST_FRACTION * len(quality))].sum() / n_wrong.sum()


def compare_rankings() -> None:
    print("\n| set | errors | pass probability | call rate | HWE | quality index | best possible |")
    print("|---|---|---|---|---|---|---|")
    for name in SETS:
        plots = label_real_plots(name)
        features, n_wrong = get_plot_features(plots), plots["n_wrong"].to_numpy()
        merits = [
            read_validator().predict_pass_probability(features),
            *(
                features["call_rate"],
                -features["hwe"],
                features["quality_index"],
                -n_wrong.astype(float),
            ),
        ]
        recalls = " | ".join(f"{compute_error_recall(quality, n_wrong):.0%}" for quality in merits)
        print(f"| `{name}` | {n_wrong.sum():,} | {recalls} |")


def grade_rejected_assays() -> None:
    print("\n| file | rejected assays that fail | other assays that fail |\n|---|---|---|")
    for name in FILES_WITH_REJECTED_ASSAYS:
        with tempfile.TemporaryDirectory() as scratch_directory:
            directory = allelo.call(
                PLATES_DIRECTORY / name,
                Path(scratch_directory, "out"),
                export="none",
                keep_suspect_calls=True,
            ).folder
            plots = pl.read_csv(directory / "plots.tsv", separator="\t")
        assays = plots.group_by("marker").agg(
            is_rejected=pl.sum("n_instrument_calls") == 0,
            is_failed=(pl.col("grade") == "fail").mean() > 0.5,
        )
        groups = (assays.filter(is_rejected=value)["is_failed"] for value in (True, False))
        print(f"| `{name}` | {' | '.join(f'{group.sum()} of {len(group)}' for group in groups)} |")


if __name__ == "__main__":
    training = label_training_plots()
    compare_graders(training, subsample_failing_plots(label_simulated_plots(TEST_SEEDS)))
    compare_rankings()
    grade_rejected_assays()
