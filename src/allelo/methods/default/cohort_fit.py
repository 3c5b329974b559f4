"""Estimate what all markers share from a sample of them: the prior, sample effects and sex."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from allelo.callers import default
from allelo.core.errors import InputError
from allelo.core.formatting import truncate_list
from allelo.execution.executor import Executor
from allelo.genetics.chromosomes import Region, get_ploidy
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.cohort_model import write_cohort_model
from allelo.methods.default import training_set
from allelo.methods.default.inbred_duplicates import (
    fix_heterozygosity,
    measure_inbred_heterozygosity,
)
from allelo.methods.default.input_scale import check_linear_scale
from allelo.methods.default.karyotypes import store_karyotypes
from allelo.methods.default.probe_summary import ProbeSummariser
from allelo.methods.default.sample_qc import SampleScreening, screen_samples
from allelo.methods.pretrained.base import PretrainedModel, get_cluster_source
from allelo.methods.pretrained.result_model import ResultModel
from allelo.methods.ray_model import has_rays
from allelo.numerics.array_types import Integers
from allelo.quality.sample_filters import flag_poor_fit
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

N_ITERATIONS = 5
N_PLATE_ITERATIONS = 3  # enough for sample QC; wells are called from their own assay
_BYTES_PER_POINT = 120  # in a fitting task, which has millions of points in a biobank
_MIN_CONTRAST, _MIN_CONTRAST_FRACTION = 0.5, 0.03


def fit_cohort_model(
    store: ArrayStore, cohort: Cohort, pretrained: PretrainedModel | None, executor: Executor
) -> None:
    """Alternate between clusters and cohort model; store the model, failures and inferred sexes.

    Every method needs these. Samples fail for a poor fit, and batch factors are estimated, only if
    the method calls from the same clusters. The prior of ``pretrained`` is updated only if its
    clusters are refitted.
    """
    uses_clusters = cohort.metadata.method_spec.uses_default_clusters
    n_iterations = N_PLATE_ITERATIONS if has_rays(cohort) else N_ITERATIONS
    with executor.progress.stage("Fitting the cohort", n_iterations + 1) as advance:
        training = training_set.TrainingSet.from_probe_means(
            training_set.read_training_blocks(cohort, pretrained, executor)
        )
        if pretrained and training.blocks:
            pretrained = pretrained.cache_clusters(np.hstack([b.rows for b in training.blocks]))
        check_linear_scale(cohort, training.qc_blocks)
        screening = screen_samples(cohort, training, pretrained)
        n_points = max((block.signal[..., 0].size for block in training.qc_blocks), default=1)
        executor = executor.limit_task_memory(_BYTES_PER_POINT * n_points)
        pretrained = pretrained if uses_clusters else None
        if cohort.n_probes > 1:
            read_blocks = partial(training_set.read_training_blocks, cohort, pretrained, executor)
            summariser = _fit_summariser(read_blocks(), training, screening, pretrained)
            summariser.write_quantiles(store)
            # The probe-level blocks are too large to keep, so each pass reads them again.
            probe_blocks = training_set.exclude_failed_samples(read_blocks(), screening.failures)
            summaries = executor.map(summariser.summarise_block, probe_blocks)
            training = training_set.TrainingSet([summary.block for summary in summaries])
        failures, clusters = screening.failures, get_cluster_source(pretrained)
        is_fixed = pretrained is not None and not pretrained.is_refitted
        training = training.exclude_samples(failures)
        initial = model = _initialise_model(cohort, training, screening, pretrained, executor)
        heterozygosity = None
        if not pretrained and not cohort.layout.has_wells:
            heterozygosity = measure_inbred_heterozygosity(model, training.qc_blocks)
        for iteration in range(n_iterations if training.qc_blocks else 0):
            blocks, model = training.qc_blocks, fix_heterozygosity(model, heterozygosity)
            model = default.update_cohort_model(
                model, initial, blocks, clusters, executor.map, keep_prior=is_fixed
            )
            if uses_clusters and iteration > 0:  # the first iteration had no sample effects
                effects = model.effects
                poor_fit = flag_poor_fit(effects.noise, effects.heterozygosity, effects.fit_rate)
                failures = failures.fill_null(poor_fit)
                training = training.exclude_samples(failures)
            if uses_clusters and iteration == 1 and not is_fixed:
                model = default.fit_batch_factors(model, initial, training.qc_blocks, executor.map)
            elif iteration == 1 and isinstance(pretrained, ResultModel):
                model = pretrained.fit_factor_scores(model, training.qc_blocks, executor)
            advance(1)
        model = fix_heterozygosity(model, heterozygosity)
        store.write_array("sample_failure", failures.fill_null("").to_list())
        store_karyotypes(store, training, model, pretrained, executor)
        if not pretrained:
            model = default.fit_hemizygous_bias(
                model, _set_x_ploidy(training, cohort), executor.map
            )
        write_cohort_model(store, model)
        advance(1)


def _fit_summariser(
    probe_blocks: Iterable[SignalBlock],
    training: training_set.TrainingSet,
    screening: SampleScreening,
    pretrained: PretrainedModel | None,
) -> ProbeSummariser:
    """Estimate the probe quantiles of the samples that passed screening, at the QC markers."""
    qc_regions = {block.region for block in training.qc_blocks}
    blocks = (block for block in probe_blocks if block.region in qc_regions)
    passed_blocks = training_set.exclude_failed_samples(blocks, screening.failures)
    scale = screening.typical_signal * screening.relative_intensity
    return ProbeSummariser.from_blocks(passed_blocks, scale, pretrained)


def _set_x_ploidy(training: training_set.TrainingSet, cohort: Cohort) -> list[SignalBlock]:
    """Return the blocks on X, with males haploid."""
    ploidy = get_ploidy(Region.X, cohort.karyotype)
    return [
        replace(block, ploidy=(block.ploidy > 0) * ploidy[block.sample])
        for block in training.select_regions(Region.X)
    ]


def _initialise_model(
    cohort: Cohort,
    training: training_set.TrainingSet,
    screening: SampleScreening,
    pretrained: PretrainedModel | None,
    executor: Executor,
) -> default.CohortModel:
    relative_intensity, typical_signal, _ = screening
    if pretrained:
        blocks, prior = training.qc_blocks, pretrained.prior
        return default.initialise_pretrained_model(blocks, relative_intensity, prior)
    blocks = training.qc_blocks or training.select_regions(Region.Y)
    model = default.initialise_cohort_model(
        blocks, relative_intensity, typical_signal, executor.map
    )
    if not has_rays(cohort):  # whose controls tell a plate of F1s from background
        _check_contrast(cohort, blocks, model, executor)
    return model


def _count_contrasts(model: default.CohortModel, block: SignalBlock) -> Integers:
    """Return the numbers of markers, of points, and of points with a distinct contrast."""
    contrast = np.abs(default.transform_signal(block, model)[:, 0]).compress(
        block.ploidy > 0, axis=1
    )
    return np.array([len(contrast), np.sum(contrast >= 0), np.sum(contrast > _MIN_CONTRAST)])


def _check_contrast(
    cohort: Cohort, blocks: Sequence[SignalBlock], model: default.CohortModel, executor: Executor
) -> None:
    """Reject log-transformed or background-only input, which would be called all heterozygous."""
    counts = executor.map(partial(_count_contrasts, model), blocks)
    n_markers, n_points, n_distinct = np.sum([(0, 0, 0), *counts], axis=0)
    if n_markers >= 5 and n_points >= 100 and n_distinct < _MIN_CONTRAST_FRACTION * n_points:
        cause = (
            f"only {n_distinct / n_points:.1%} of {n_points:,} intensity pairs have |log2(B/A)| > "
            f"{_MIN_CONTRAST}; at least {_MIN_CONTRAST_FRACTION:.0%} is required. The values may "
            "be log-transformed or background only"
        )
        files = truncate_list(cohort.metadata.input_names)
        raise InputError(files, cause, "Give intensities on a linear scale")
