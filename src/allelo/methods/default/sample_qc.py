"""Measure each sample on the training markers: its intensity, and whether it failed."""

from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.callers import default
from allelo.core.errors import InputError
from allelo.core.formatting import truncate_list
from allelo.genetics.chromosomes import Region
from allelo.methods.blocks import is_filtered_by_well
from allelo.methods.default.training_set import TrainingSet
from allelo.methods.pretrained.base import PretrainedModel
from allelo.numerics.array_types import Floats, Integers
from allelo.quality import intensity, sample_filters
from allelo.store.cohort import Cohort


class SampleScreening(NamedTuple):
    """What is known about the samples before any cluster is fitted.

    Attributes
    ----------
    relative_intensity : shape (samples,)
        Each sample's A + B as a multiple of ``typical_signal``, which is in the input's units.
    failures
        Why each sample failed; null if it passed.
    """

    relative_intensity: Floats
    typical_signal: float
    failures: pl.Series


def screen_samples(
    cohort: Cohort, training: TrainingSet, pretrained: PretrainedModel | None
) -> SampleScreening:
    """Estimate each sample's intensity, against the model if there is one, and flag failures."""
    n_samples, qc_blocks = cohort.n_samples, training.qc_blocks
    blocks = qc_blocks or training.select_regions(Region.Y)
    if pretrained:
        prior = pretrained.prior
        expected = [_predict_log_totals(pretrained, prior, block.rows) for block in blocks]
        estimate = intensity.estimate_intensity_against_model(blocks, expected, n_samples)
        typical_signal = float(prior.typical_signal)
    else:
        estimate, typical_signal = intensity.estimate_relative_intensity(blocks, n_samples)
    if not qc_blocks:
        estimate = intensity.RelativeIntensity(*np.ones((2, n_samples)))

    by_well = is_filtered_by_well(cohort)
    failures = sample_filters.flag_missing_signal(qc_blocks, n_samples, by_well=by_well)
    failures = failures.fill_null(sample_filters.flag_low_intensity(estimate.plate_adjusted))
    if cohort.has_array("dm_call_rate"):
        call_rate = cohort.layout.drop_controls(cohort.read("dm_call_rate"), axis=0)
        failures = failures.fill_null(sample_filters.flag_low_dm_call_rate(call_rate))
    failures = sample_filters.flag_unusable_channels(cohort.channel_states).fill_null(failures)
    if cohort.has_array("sample_fault"):
        failures = cohort.arrays.read_text("sample_fault").fill_null(failures)
    if not pretrained and not failures.has_nulls():
        cause = f"every sample has failed ({failures[0]})"
        raise InputError(truncate_list(cohort.metadata.input_names), cause, "Check the input files")
    return SampleScreening(estimate.cohort_relative, typical_signal, failures)


def _predict_log_totals(
    pretrained: PretrainedModel, prior: default.MarkerPrior, rows: Integers
) -> Floats:
    """Return each marker's log2(A + B) in the model. Only default clusters vary by marker."""
    if pretrained.has_default_clusters:
        return default.compute_cluster_log_totals(pretrained.read_clusters(rows)[:, 0], prior)
    return np.full(len(rows), np.log2(prior.typical_signal))
