"""Estimate what a polyploid cohort's markers share: the prior, sample effects and families."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from allelo.callers import default
from allelo.callers.default.channel_gain import fit_channel_gains
from allelo.callers.dosage.batches import find_batches
from allelo.callers.dosage.families import MIN_FAMILY_SIZE, is_single_clone
from allelo.callers.dosage.model import DosagePrior, SampleGroups
from allelo.callers.dosage.sample_offsets import select_offsets
from allelo.callers.dosage.segregation import build_hypotheses
from allelo.execution.executor import Executor
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.cohort_model import write_cohort_model
from allelo.methods.default.input_scale import check_linear_scale
from allelo.methods.default.sample_qc import screen_samples
from allelo.methods.default.training_set import TrainingSet, read_training_blocks
from allelo.methods.dosage import groups, training
from allelo.methods.dosage_model import (
    DosageModel,
    read_dosage_prior,
    write_dosage_prior,
)
from allelo.methods.pretrained.base import PretrainedModel
from allelo.methods.pretrained.result_model import ResultModel, get_result_model
from allelo.numerics.array_types import Integers
from allelo.quality.sample_filters import flag_poor_fit
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort
from allelo.store.tables import write_karyotypes

_N_ITERATIONS = 4
_MAX_MARKERS = 256


def fit_dosage_cohort(
    store: ArrayStore, cohort: Cohort, pretrained: PretrainedModel | None, executor: Executor
) -> None:
    """Alternate between clusters and cohort model; store the model, failures and families.

    With ``pretrained``, only the sample effects are estimated.
    """
    source = get_result_model(pretrained)
    with executor.progress.stage("Fitting the cohort", _N_ITERATIONS) as advance:
        all_markers = TrainingSet.from_probe_means(read_training_blocks(cohort, source, executor))
        check_linear_scale(cohort, all_markers.qc_blocks)
        intensity, typical_signal, failures = screen_samples(cohort, all_markers, source)
        blocks = all_markers.exclude_samples(failures).blocks
        if source:
            samples = default.initialise_pretrained_model(blocks, intensity, source.prior)
            by_ploidy = SampleGroups.from_ploidy(cohort.sample_ploidy)
            model = DosageModel(samples, read_dosage_prior(source.cohort, by_ploidy), by_ploidy)
        else:
            samples = default.initialise_cohort_model([], intensity, typical_signal)
            samples = fit_channel_gains(samples, blocks)
            model = training.initialise_model(blocks, samples, groups.build_declared_groups(cohort))
        blocks, initial = _select_markers(blocks, model), model.prior
        for iteration in range(_N_ITERATIONS):
            model = training.update_model(model, initial, blocks, source, executor.map)
            if iteration == 0 and blocks:
                model = _find_structure(cohort, model, initial, blocks, source, executor)
            advance(1)
    effects = model.samples.effects
    is_measured = np.where(np.isnan(effects.fit_rate), np.nan, 1)  # neighbouring dosages overlap
    failures = failures.fill_null(flag_poor_fit(effects.noise, effects.heterozygosity, is_measured))
    store.write_array("sample_failure", failures.fill_null("").to_list())
    store.write_array("sample_family", _number_families(model))
    write_karyotypes(store, *np.zeros((2, cohort.n_samples), np.int8))
    write_cohort_model(store, model.samples)
    write_dosage_prior(store, model)


def _find_structure(
    cohort: Cohort,
    model: DosageModel,
    initial: DosagePrior,
    blocks: Sequence[SignalBlock],
    source: ResultModel | None,
    executor: Executor,
) -> DosageModel:
    """Infer the samples' offsets, the batches of arrays and, without ``source``, families."""
    task = partial(training.measure_samples, model, source)
    residuals, posteriors, likelihoods = map(
        np.concatenate, zip(*executor.map(task, blocks), strict=True)
    )
    effects = model.samples.effects
    bias = effects.bias.copy()
    bias[:, 0, 0] += select_offsets(likelihoods.sum(axis=0), len(posteriors))
    model = model._replace(samples=replace(model.samples, effects=replace(effects, bias=bias)))
    if not cohort.layout.has_wells:
        plate = cohort.layout.drop_controls(blocks[0].plate, axis=0)
        batch = find_batches(residuals, plate)
        model = model._replace(batch=batch)
    if source:
        return model
    if is_single_clone(posteriors):  # the first round was biased against uniform heterozygotes
        weights = [build_hypotheses(n).clone_weights for n in model.groups.ploidy.tolist()]
        return model._replace(prior=replace(initial, hypothesis_weights=weights))
    families = groups.split_undeclared_groups(cohort, model.groups, posteriors)
    prior = replace(model.prior, hypothesis_weights=families.build_initial_weights())
    return model._replace(prior=prior, groups=families)


def _select_markers(blocks: Sequence[SignalBlock], model: DosageModel) -> list[SignalBlock]:
    """Return at most about ``_MAX_MARKERS`` evenly spaced markers, in blocks of one task each."""
    step = -(-sum(len(block.rows) for block in blocks) // _MAX_MARKERS)
    thinned = (replace(b, rows=b.rows[::step], signal=b.signal[::step]) for b in blocks)
    return [part for block in thinned for part in model.split_block(block)]


def _number_families(model: DosageModel) -> Integers:
    """Number the groups that segregate as full-sib families from 0; other samples get -1."""
    pairs = zip(model.groups.ploidy.tolist(), model.prior.hypothesis_weights, strict=True)
    is_family = np.array([w[build_hypotheses(n).parents[:, 0] >= 0].sum() > 0.6 for n, w in pairs])
    is_family &= np.bincount(model.groups.index) >= MIN_FAMILY_SIZE
    is_family[list(model.groups.parents)] = True
    return np.where(is_family, is_family.cumsum() - 1, -1)[model.groups.index]
