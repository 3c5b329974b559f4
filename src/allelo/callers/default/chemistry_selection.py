"""Choose a cohort's initial prior among the shipped and generic ones, by marginal likelihood.

A prior that is scaled to the pooled points needs both homozygotes to be common. In a cross they
are not, and only knowledge of the chemistry can tell 1:1:0 from 1:0:1.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from allelo.callers.default import centre_prior, generic_prior, mixture
from allelo.callers.default.genotype_frequencies import estimate_frequency_weights
from allelo.callers.default.kernel_inputs import KernelInputs, prepare_kernel_inputs
from allelo.callers.default.model import CohortModel, MarkerPrior, SampleEffects
from allelo.callers.default.transform import apply_channel_gain
from allelo.core.task_mapping import TaskMapper
from allelo.genetics.chromosomes import Region
from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.array_types import Floats
from allelo.numerics.reductions import compute_quantile

Chemistry = dict[str, Floats]
"""The ``CHEMISTRY_FIELDS`` of a ``MarkerPrior``."""
CHEMISTRY_FIELDS = "weights", "means", "covariances", "shapes"
CHEMISTRY_PATH = Path(__file__).with_name("chemistries.json")
GENERIC_HALF_RANGES = 1.5, 2.4, 3.6
"""The contrasts of BB in generic priors, for chemistries that resemble no shipped one."""
MIN_IMBALANCE = 0.5
"""The log2 ratio of the channels above which each prior is also tried with that gain."""
_N_MARKERS, _N_OBSERVATIONS = 160, 32


@cache
def read_chemistries() -> dict[str, Chemistry]:
    """Return the shipped priors by name. ``benchmarks.train_chemistries`` writes them."""
    stored = json.loads(CHEMISTRY_PATH.read_text(encoding="utf-8"))
    return {
        name: {field: np.array(values[field]) for field in CHEMISTRY_FIELDS}
        for name, values in stored.items()
    }


def select_chemistry(
    model: CohortModel, blocks: Sequence[SignalBlock], map_tasks: TaskMapper = map
) -> CohortModel:
    """Replace the pooled generic prior of ``model`` with the candidate of highest evidence."""
    block = _subsample_signal(model, blocks)
    if not np.isfinite(block.signal).any():
        return model
    effects = SampleEffects.from_relative_intensity(np.ones(len(block.sample)))
    inputs = prepare_kernel_inputs(block, CohortModel(model.prior, effects))
    contrast, strength = inputs.points.swapaxes(0, 1)
    is_present = np.isfinite(contrast + strength)
    contrast, strength = contrast[is_present], strength[is_present]
    generic = [
        generic_prior.build_generic_mixture(
            np.array([-half_range, 0, half_range]), contrast, strength
        )
        for half_range in GENERIC_HALF_RANGES
    ]
    candidates = [
        replace(model.prior, **fields) for fields in (*read_chemistries().values(), *generic)
    ]
    a, b = compute_quantile(block.signal.reshape(-1, 2).T, 0.9).clip(1e-9)
    if abs(np.log2(b / a)) > MIN_IMBALANCE:
        candidates += [replace(c, means=apply_channel_gain(c.means, b / a)) for c in candidates]
    scored = map_tasks(partial(_score_prior, inputs), [model.prior, *candidates])
    return replace(model, prior=max(scored, key=lambda pair: pair[0])[1])


def _score_prior(inputs: KernelInputs, prior: MarkerPrior) -> tuple[float, MarkerPrior]:
    """Adapt what varies between cohorts of one chemistry; return the log evidence and the prior."""
    clusters = mixture.fit_clusters(inputs.replace_prior(prior))
    fits = clusters[clusters["probability"] > 0]
    weights = estimate_frequency_weights(prior.frequency_weights, fits)
    prior = replace(centre_prior.rescale_prior(prior, fits), frequency_weights=weights)
    return float(mixture.compute_log_evidence(inputs.replace_prior(prior)).sum()), prior


def _subsample_signal(model: CohortModel, blocks: Sequence[SignalBlock]) -> SignalBlock:
    """Return random observations of evenly spaced markers, without their samples' scale."""
    n_callable = max(int((block.ploidy > 0).sum()) for block in blocks)
    n_observations = min(_N_OBSERVATIONS, n_callable)
    step = -(-sum(len(block.rows) for block in blocks) // _N_MARKERS)
    rng, parts, offset = np.random.default_rng(0), [], 0
    for block in blocks:
        columns = rng.permutation(np.flatnonzero(block.ploidy > 0))[:n_observations]
        signal = block.signal[-offset % step :: step, columns]
        part = np.full((len(signal), n_observations, 1, 2), np.nan, np.float32)
        part[:, : len(columns)] = signal * model.effects.channel_scales[block.sample[columns], None]
        parts.append(part)
        offset += len(block.rows)
    signal, sample = np.concatenate(parts), np.arange(n_observations)
    plate, ploidy = np.zeros_like(sample), np.full(n_observations, 2, np.int8)
    return SignalBlock(np.arange(len(signal)), signal, sample, plate, ploidy, Region.AUTOSOME)
