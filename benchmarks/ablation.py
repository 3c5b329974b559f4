"""Measure what each component of the default caller contributes, by calling without it."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

import allelo
from allelo.callers import default
from allelo.callers.default import (
    centre_prior,
    chemistry_selection,
    empirical_bayes,
    kernel_inputs,
    mixture,
    sample_effects,
)
from allelo.callers.default.genotype_frequencies import DEFAULT_WEIGHTS
from allelo.callers.default.kernels import expectation, penalties, shapes
from benchmarks.accuracy import call_subsets, format_agreement
from benchmarks.common import SHARED_DIRECTORY, print_header, print_row
from benchmarks.real_sets import ERROR_METRICS, call_set, score_result

DESIGNS = "illumina-backcross", "affymetrix-doubled-haploids", "illumina-f1-with-parents", "mice-f1"


def disable_sample_effect(name: str):
    """Return a patch under which the ``SampleEffects`` field ``name`` keeps its initial value."""
    update = sample_effects.update_sample_effects

    def update_other_effects(previous, *arguments, **options):
        return replace(update(previous, *arguments, **options), **{name: getattr(previous, name)})

    return mock.patch.object(sample_effects, "update_sample_effects", update_other_effects)


def return_first_argument(first, *_):
    return first


ABLATIONS = {
    "nothing": mock.patch.dict({}),
    "learned centres and shapes": mock.patch.object(
        centre_prior, "update_centre_prior", return_first_argument
    ),
    "sample biases": disable_sample_effect("bias"),
    "sample noise": disable_sample_effect("noise"),
    "sample heterozygosity": disable_sample_effect("heterozygosity"),
    "latent batch factors": mock.patch.object(default, "fit_batch_factors", return_first_argument),
    "plates": mock.patch.object(kernel_inputs, "MIN_PLATE_SIZE", 10**9),
    "averaging over labellings": mock.patch.object(mixture, "MIN_LABELLING_ODDS", 0.999),
    "the error model": mock.patch.object(default, "calibrate_posteriors", return_first_argument),
    "tails": mock.patch.object(shapes, "MAX_TAIL_FRACTION", 1e-9),
    "null alleles": mock.patch.object(expectation, "NULL_STRENGTH_VARIANCE", 1e9),
    "shipped chemistry priors": mock.patch.object(chemistry_selection, "read_chemistries", dict),
    "learned genotype frequencies": mock.patch.object(
        empirical_bayes, "estimate_frequency_weights", return_value=DEFAULT_WEIGHTS
    ),
    "labelling penalties": mock.patch.multiple(
        penalties, SIDE_PENALTY=0.0, OVERLAP_PENALTY=0.0, OVERLAP_PER_POINT=0.0, SPLIT_PER_POINT=0.0
    ),
}
KERNEL_ABLATIONS = "tails", "null alleles", "labelling penalties"


def call_design(name: str, output: Path) -> str:
    """Return the call rate and the error rate on one of the cohorts with a mating design."""
    directory = SHARED_DIRECTORY / "cases" / "designs" / name
    result = allelo.call(directory / "intensities.txt.gz", output, export="none")
    table = pl.read_csv(directory / "expected.tsv.gz", separator="\t", infer_schema=False)
    rows = result.markers.select("marker").join(table, "marker", "left", maintain_order="left")
    expected = rows.select(result.samples["sample"].to_list()).cast(pl.Int8).fill_null(-1)
    return format_agreement(result.genotypes(), expected.to_numpy())


def print_ablation_row(component: str) -> None:
    cells = [component]
    with ABLATIONS[component], tempfile.TemporaryDirectory() as scratch_directory:
        for name, (metric, *_) in ERROR_METRICS.items():
            metrics = score_result(name, call_set(name, Path(scratch_directory, name)))["allelo"]
            cells.append(f"{metrics['call rate']:.2f}, {metrics[metric]:.3f}")
        hapmap = allelo.open_result(Path(scratch_directory, "affymetrix-hapmap"))
        cells.append(call_subsets("affymetrix-hapmap", hapmap, 8, np.random.default_rng(0)))
        cells += [call_design(name, Path(scratch_directory, name)) for name in DESIGNS]
    print_row(*cells)


def main() -> None:
    """Give each patch of ``kernels`` a process with an empty cache: it is compiled in."""
    print_header("without", *ERROR_METRICS, "8 HapMap arrays", *DESIGNS)
    for component in ABLATIONS:
        if component not in KERNEL_ABLATIONS:
            print_ablation_row(component)
            continue
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            command = [sys.executable, "-m", "benchmarks.ablation", component]
            subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    print_ablation_row(sys.argv[1]) if sys.argv[1:] else main()
