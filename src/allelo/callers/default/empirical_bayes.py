"""Fit the cohort model by alternating between marker fits and updates of priors and effects."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from allelo.callers.default import (
    batch_factors,
    centre_prior,
    mixture,
    replicates,
    sample_effects,
    shift_priors,
)
from allelo.callers.default.channel_gain import fit_channel_gains
from allelo.callers.default.chemistry_selection import select_chemistry
from allelo.callers.default.generic_prior import build_generic_prior
from allelo.callers.default.genotype_frequencies import estimate_frequency_weights
from allelo.callers.default.kernel_inputs import prepare_kernel_inputs
from allelo.callers.default.mixture import ClusterSource
from allelo.callers.default.model import MAX_FACTORS, CohortModel, MarkerPrior, SampleEffects
from allelo.callers.default.sample_effects import ResidualSums
from allelo.callers.default.transform import transform_signal
from allelo.core.task_mapping import TaskMapper
from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.array_types import Array, Floats

_MAX_POOLED_POINTS = 200_000
_MIN_TRAINING_PROBABILITY = 0.02
_N_HEMIZYGOUS_ITERATIONS = 3


def initialise_cohort_model(
    blocks: Sequence[SignalBlock],
    relative_intensity: Floats,
    typical_signal: float,
    map_tasks: TaskMapper = map,
) -> CohortModel:
    """Return a model with the samples' channel gains and the prior that best explains ``blocks``.

    ``relative_intensity`` is each sample's total intensity relative to ``typical_signal``, the
    cohort's median A + B.
    """
    model = fit_channel_gains(
        _build_unit_model(relative_intensity, typical_signal), blocks, map_tasks
    )
    if not blocks:
        return model
    return select_chemistry(_scale_generic_prior(model, blocks, map_tasks), blocks, map_tasks)


def initialise_generic_model(block: SignalBlock, typical_signal: float) -> CohortModel:
    """Return a model without sample effects, for a block that has all three genotypes."""
    model = _build_unit_model(np.ones(len(block.sample)), typical_signal)
    return _scale_generic_prior(model, [block], map)


def initialise_pretrained_model(
    blocks: Sequence[SignalBlock], relative_intensity: Floats, prior: MarkerPrior
) -> CohortModel:
    """Return a model with another run's ``prior``, and the channel gains relative to that run."""
    effects = SampleEffects.from_relative_intensity(relative_intensity)
    heterozygosity = effects.heterozygosity * prior.mean_heterozygosity
    effects = replace(effects, heterozygosity=heterozygosity)
    return fit_channel_gains(CohortModel(prior, effects, is_pretrained=True), blocks)


def _build_unit_model(relative_intensity: Floats, typical_signal: float) -> CohortModel:
    """Return a model that can transform signals, but whose prior is not scaled to any."""
    prior = build_generic_prior(np.zeros(1), np.zeros(1), typical_signal)
    return CohortModel(prior, SampleEffects.from_relative_intensity(relative_intensity))


def _scale_generic_prior(
    model: CohortModel, blocks: Sequence[SignalBlock], map_tasks: TaskMapper
) -> CohortModel:
    """Give ``model`` a generic prior, scaled to the points of ``blocks`` pooled over markers."""
    step = 1 + sum(block.signal[:, :, 0, 0].size for block in blocks) // _MAX_POOLED_POINTS
    pooled = np.hstack(list(map_tasks(partial(_sample_points, model=model, step=step), blocks)))
    contrast, strength = pooled[:, np.isfinite(pooled).all(axis=0)]
    if len(contrast) == 0:
        return model
    prior = build_generic_prior(contrast, strength, float(model.prior.typical_signal))
    return replace(model, prior=replace(prior, contrast_quantiles=model.prior.contrast_quantiles))


def _sample_points(block: SignalBlock, model: CohortModel, step: int) -> Floats:
    """Return every ``step``-th point of the fitted observations: shape (2, points)."""
    columns = np.flatnonzero(block.ploidy > 0)
    marker, index = np.divmod(np.arange(0, len(block.rows) * len(columns), step), len(columns))
    return transform_signal(block, model)[marker, :, columns[index]].T


def update_cohort_model(
    model: CohortModel,
    initial_model: CohortModel,
    blocks: Sequence[SignalBlock],
    cluster_source: ClusterSource,
    map_tasks: TaskMapper = map,
    *,
    keep_prior: bool = False,
) -> CohortModel:
    """Run one empirical Bayes iteration on the training ``blocks``.

    The prior of ``initial_model`` regularises the new prior. With ``keep_prior``, only the
    sample effects are updated.
    """
    collect = partial(_collect_statistics, model=model, cluster_source=cluster_source)
    statistics, sums = [], ResidualSums.create_zeros(len(model.effects.noise))
    for block_sums, *block_statistics in map_tasks(collect, blocks):
        statistics.append(block_statistics)
        sums.add_block(block_sums)  # immediately, since each has a row for every sample
    recentre = not model.is_pretrained
    effects = sample_effects.update_sample_effects(model.effects, sums, recentre=recentre)
    if keep_prior:
        return replace(model, effects=effects)
    block_fits, shifts, loadings = zip(*statistics, strict=True)
    fits = np.concatenate(block_fits)
    prior = centre_prior.update_centre_prior(model.prior, initial_model.prior, fits)
    prior = shift_priors.update_shift_priors(prior, shifts, np.concatenate(loadings))
    prior = replace(
        prior, frequency_weights=estimate_frequency_weights(prior.frequency_weights, fits)
    )
    if (is_diploid := sums.n_expected > 0).any():
        mean_heterozygosity = np.asarray(effects.heterozygosity[is_diploid].mean())
        prior = replace(prior, mean_heterozygosity=mean_heterozygosity)
    return replace(model, prior=prior, effects=effects)


def fit_batch_factors(
    model: CohortModel,
    initial_model: CohortModel,
    blocks: Sequence[SignalBlock],
    map_tasks: TaskMapper = map,
) -> CohortModel:
    """Find the structure in the residuals: near-identical samples, and latent batch factors.

    Later updates estimate the covariance of the factors' loadings.
    """
    residuals = list(map_tasks(partial(_compute_residuals, model=model), blocks))
    weight = replicates.estimate_sample_weights(residuals, len(model.effects.noise), map_tasks)
    effects = replace(model.effects, weight=weight)
    scores = batch_factors.estimate_factor_scores(residuals, effects)
    n_factors = scores.shape[1]
    covariance = np.tile(initial_model.prior.plate_covariance / 2, (n_factors, 1, 1))
    effects = replace(effects, factor=np.pad(scores, [(0, 0), (0, MAX_FACTORS - n_factors)]))
    return replace(
        model, prior=replace(model.prior, loading_covariance=covariance), effects=effects
    )


def fit_hemizygous_bias(
    model: CohortModel, x_blocks: Sequence[SignalBlock], map_tasks: TaskMapper = map
) -> CohortModel:
    """Estimate the bias of one copy of X relative to two, from the blocks that have both."""
    blocks = [block for block in x_blocks if {1, 2} <= set(block.ploidy.tolist())]
    for _ in range(_N_HEMIZYGOUS_ITERATIONS if blocks else 0):
        fits = np.concatenate(list(map_tasks(partial(_fit_best_labellings, model=model), blocks)))
        model = replace(model, prior=shift_priors.update_hemizygous_bias(model.prior, fits))
    return model


def _fit_best_labellings(block: SignalBlock, model: CohortModel) -> Array:
    return mixture.fit_clusters(prepare_kernel_inputs(block, model))[:, 0]


def _compute_residuals(
    block: SignalBlock, model: CohortModel
) -> batch_factors.StandardisedResiduals:
    inputs = prepare_kernel_inputs(block, model)
    clusters, prediction = mixture.call_mixtures(inputs)
    return batch_factors.standardise_residuals(inputs, clusters[:, 0], prediction.posteriors)


def _collect_statistics(
    block: SignalBlock, model: CohortModel, cluster_source: ClusterSource
) -> tuple[ResidualSums, Array, shift_priors.ShiftMoments, Array]:
    """Return a block's residual sums, probable labellings, plate shift moments and loadings."""
    inputs = prepare_kernel_inputs(block, model)
    clusters, prediction = mixture.call_mixtures(inputs, cluster_source)
    fits, has_clusters = clusters[:, 0], clusters[:, 0]["probability"] > 0
    shifts = prediction.shifts[inputs.layout.batches["can_shift"] & has_clusters[:, None]]
    sums = sample_effects.compute_residual_sums(inputs, fits, prediction)
    labellings = clusters.compress(clusters["probability"].ravel() > _MIN_TRAINING_PROBABILITY)
    return (
        sums,
        labellings,
        shift_priors.compute_shift_moments(shifts),
        prediction.loadings[has_clusters],
    )
