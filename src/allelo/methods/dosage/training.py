"""One round of empirical Bayes for the dosage caller, over blocks of training markers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from allelo.callers.default import CohortModel
from allelo.callers.default.sample_effects import (
    CONFIDENT_POSTERIOR,
    ResidualSums,
    update_sample_effects,
)
from allelo.callers.default.transform import compute_bias_terms
from allelo.callers.dosage import adaptation, empirical_bayes, prediction, sample_offsets, search
from allelo.callers.dosage.empirical_bayes import PriorSums
from allelo.callers.dosage.expectation import compute_class_posteriors, compute_residuals
from allelo.callers.dosage.kernels import DEGREES_OF_FREEDOM
from allelo.callers.dosage.model import (
    N_LABELLINGS,
    BlockPoints,
    Clusters,
    DosagePrior,
    Fits,
    SampleGroups,
)
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.dosage_model import DOSAGE_ARRAYS, DosageModel, decode_fits, normalise_block
from allelo.methods.pretrained.result_model import ResultModel
from allelo.numerics.array_types import Floats, Integers

type MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class SampleMeasurements(NamedTuple):
    """How each sample fits the markers of a block; 0 where it was not typed.

    Attributes
    ----------
    residuals : shape (markers, samples, 2)
        Of contrast and strength, in standard deviations.
    posteriors : shape (markers, samples, dosages)
    offset_likelihoods : shape (1, samples, offsets)
        From ``compute_offset_likelihoods``.
    """

    residuals: Floats
    posteriors: Floats
    offset_likelihoods: Floats


def find_labellings(
    model: DosageModel, points: BlockPoints, rows: Integers, source: ResultModel | None
) -> tuple[Fits, Floats]:
    """Return the labellings and their probabilities: those of ``source``, or else fitted ones."""
    if source is None:
        fits = search.fit_labellings(points, model.prior)
        return fits, search.compute_labelling_probabilities(points, fits, model.prior)
    fits, probability = decode_fits(source.read_arrays(DOSAGE_ARRAYS[:3], rows), points)
    return adaptation.adapt_fits(points, fits, model.prior), probability


def select_best(fits: Fits) -> Fits:
    """Return each marker's first labelling."""
    return fits.select_fits(np.arange(0, len(fits.marker), N_LABELLINGS))


def initialise_model(
    blocks: Sequence[SignalBlock], samples: CohortModel, groups: SampleGroups
) -> DosageModel:
    """Return a model with a broad prior that is scaled to the points of ``blocks``."""
    points = (normalise_block(block, samples)[:, :, block.ploidy > 0] for block in blocks)
    return DosageModel(samples, empirical_bayes.build_initial_prior(points, groups), groups)


def update_model(
    model: DosageModel,
    initial: DosagePrior,
    blocks: Sequence[SignalBlock],
    source: ResultModel | None,
    map_blocks: MapFunction = map,
) -> DosageModel:
    """Fit ``blocks``, and re-estimate the sample effects and, without ``source``, the prior."""
    residuals, prior_sums = ResidualSums.create_zeros(len(model.groups.index)), []
    for block_residuals, sums in map_blocks(partial(_sum_block, model, source), blocks):
        residuals.add_block(block_residuals)
        prior_sums.append(sums)
    effects = update_sample_effects(model.samples.effects, residuals, recentre=not source)
    model = model._replace(samples=replace(model.samples, effects=effects))
    if source or not blocks:
        return model
    ploidies = model.groups.ploidy.tolist()
    return model._replace(prior=empirical_bayes.estimate_prior(prior_sums, initial, ploidies))


def measure_samples(
    model: DosageModel, source: ResultModel | None, block: SignalBlock
) -> SampleMeasurements:
    """Fit the markers of ``block``. One observation stands for a sample's others."""
    points = model.prepare_points(block)
    fits, probability = find_labellings(model, points, block.rows, source)
    best, has_fit = select_best(fits), probability[:, 0] > 0
    residuals, clusters = compute_residuals(points, best), Clusters(*best.clusters[..., None])
    weight = compute_class_posteriors(points, best, residuals.density)
    contrast = (residuals.contrast - clusters.slope * residuals.strength) / clusters.variance**0.5
    strength = residuals.strength / clusters.strength_variance**0.5
    scores = [
        (weight * values).sum(axis=0) * points.precision**0.5 for values in (contrast, strength)
    ]
    posteriors = prediction.predict_dosages(points, fits, probability)
    likelihoods = sample_offsets.compute_offset_likelihoods(
        points, best.select_fits(np.flatnonzero(has_fit))
    )

    def index_by_sample(values: Floats) -> Floats:
        by_sample = np.zeros((len(values), len(model.groups.index), values.shape[2]), np.float32)
        by_sample[:, points.sample] = values
        return by_sample

    return SampleMeasurements._make(
        map(
            index_by_sample,
            (np.dstack(scores) * has_fit[:, None, None], posteriors, likelihoods[None]),
        )
    )


def _sum_block(
    model: DosageModel, source: ResultModel | None, block: SignalBlock
) -> tuple[ResidualSums, PriorSums]:
    points = model.prepare_points(block)
    fits, probability = find_labellings(model, points, block.rows, source)
    best = select_best(fits).select_fits(np.flatnonzero(probability[:, 0] > 0))
    residuals = _compute_residual_sums(points, best)
    return residuals, empirical_bayes.compute_prior_sums(points, best, model.prior)


def _compute_residual_sums(points: BlockPoints, fits: Fits) -> ResidualSums:
    """Sum each observation's residuals about ``fits``, for the default caller's sample effects."""
    residuals, clusters = compute_residuals(points, fits), Clusters(*fits.clusters)
    posteriors = compute_class_posteriors(points, fits, residuals.density)
    weight = posteriors * (DEGREES_OF_FREEDOM + 2) / (DEGREES_OF_FREEDOM + residuals.distance)
    terms = np.stack(compute_bias_terms(clusters.contrast, clusters.strength), axis=2)

    def sum_over_clusters(by_point: Floats, by_cluster: Floats) -> Floats:
        return np.tensordot(by_point, by_cluster, axes=([0, 1], [0, 1]))

    offsets = residuals.contrast, residuals.strength
    no_heterozygotes = np.zeros(len(points.sample))
    return ResidualSums(
        points.sample,
        sum_over_clusters(weight, terms[..., None] * terms[..., None, :]),
        np.stack([sum_over_clusters(weight * offset, terms) for offset in offsets], axis=2),
        (weight * residuals.distance).sum(axis=(0, 1)) / points.precision,
        points.values[fits.marker, 2].sum(axis=0),
        posteriors.sum(axis=(0, 1)),
        (posteriors > CONFIDENT_POSTERIOR).sum(axis=(0, 1), dtype=float),
        no_heterozygotes,
        no_heterozygotes,
    )
