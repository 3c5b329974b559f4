"""Convert a block and a cohort model into the arguments of the kernels."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from allelo.callers.default import dtypes, genotype_frequencies, kernels
from allelo.callers.default.dtypes import BatchLayout, KernelPriors
from allelo.callers.default.model import CohortModel, MarkerPrior
from allelo.callers.default.transform import transform_signal
from allelo.genetics.chromosomes import HAPLOID_HETEROZYGOSITY, Region
from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.array_types import Array, Booleans, Floats, Integers

MIN_PLATE_SIZE = 4
"""Plates with fewer observations are pooled into one batch."""
MAX_HETEROZYGOSITY_RATIO = 2.0
"""A sample's probability of AB is at most this multiple of its ``heterozygosity``."""
_DIAGONAL_BLOCK_ROWS = np.add.outer([0, 2, 4], [0, 0, 1])
_DIAGONAL_BLOCK_COLUMNS = np.add.outer([0, 2, 4], [0, 1, 1])


class KernelInputs(NamedTuple):
    """A block prepared for ``fit_clusters`` and ``predict_genotypes``.

    Attributes
    ----------
    points : float32, shape (markers, 2, observations)
        Contrast and strength; NaN where missing.
    batch : shape (observations,)
        Each observation's index in ``layout.batches``; -1 where its ploidy is 0.
    """

    block: SignalBlock
    model: CohortModel
    points: Floats
    batch: Integers
    layout: BatchLayout
    priors: KernelPriors

    def replace_prior(self, prior: MarkerPrior) -> Self:
        """Return the same points under a ``prior`` that differs only in its distributions."""
        model = replace(self.model, prior=prior)
        return self._replace(model=model, priors=_pack_priors(self.block, model, self.layout))

    def flag_fitted_points(self) -> Booleans:
        """Return where a point has a signal and a ploidy above 0: shape (markers, observations)."""
        return np.asarray(np.isfinite(self.points[:, 0]) & (self.batch >= 0))


def prepare_kernel_inputs(block: SignalBlock, model: CohortModel) -> KernelInputs:
    """Transform a block that has one probe per marker, and group its observations in batches."""
    batch = _assign_batches(block)
    layout = build_batch_layout(block, model, batch)
    priors = _pack_priors(block, model, layout)
    return KernelInputs(block, model, transform_signal(block, model), batch, layout, priors)


def build_batch_layout(block: SignalBlock, model: CohortModel, batch: Integers) -> BatchLayout:
    """Sort the observations by their ``batch`` index, omitting those where it is -1."""
    members = np.flatnonzero(batch >= 0)
    members = members[np.argsort(batch[members], kind="stable")]
    sizes = np.bincount(batch[members])
    batches = np.zeros(len(sizes), dtypes.BATCH)
    batches["start"], batches["stop"] = sizes.cumsum() - sizes, sizes.cumsum()
    batches["is_hemizygous"] = np.bincount(batch[members], block.is_hemizygous[members]) == sizes
    # A single plate defines the clusters, so it has no shift relative to them.
    batches["can_shift"] = (sizes >= MIN_PLATE_SIZE) & (model.is_pretrained or len(sizes) > 1)

    effects, sample = model.effects, block.sample[members]
    slots = np.zeros(len(members), dtypes.SLOT)
    slots["observation"], slots["factor"] = members, effects.factor[sample]
    slots["variance"] = effects.noise[sample] ** 2
    slots["outlier_density"] = kernels.OUTLIER_DENSITY / effects.noise[sample] ** 6
    slots["weight"], odds = effects.weight[sample], effects.heterozygosity[sample]
    is_haploid = block.ploidy[members] == 1
    relative_odds = odds / model.prior.mean_heterozygosity
    slots["heterozygosity"] = np.where(is_haploid, HAPLOID_HETEROZYGOSITY, relative_odds)
    slots["max_odds"] = compute_max_odds(np.where(is_haploid, HAPLOID_HETEROZYGOSITY, odds))
    return BatchLayout(slots, batches, model.n_factors)


def compute_max_odds(heterozygosity: Floats) -> Floats:
    """Return the limit of each sample's odds of AB, which binds only in inbred samples.

    An inbred line is rarely heterozygous even at a marker where all other samples are.
    """
    probability = (MAX_HETEROZYGOSITY_RATIO * heterozygosity).clip(max=1 - 1e-9)
    return np.asarray(probability / (1 - probability))


def _assign_batches(block: SignalBlock) -> Integers:
    """Return a batch per plate, with small plates pooled and hemizygotes separate and last."""
    is_fitted = block.ploidy > 0
    sizes = np.bincount(block.plate, is_fitted)
    plate = np.where(sizes[block.plate] < MIN_PLATE_SIZE, len(sizes), block.plate)
    keys = plate + block.is_hemizygous * (len(sizes) + 1)
    indices = np.cumsum(np.bincount(keys, is_fitted) > 0) - 1
    return np.where(is_fitted, indices[keys], -1)


def _pack_components(covariances: Floats) -> Array:
    """Return ``COMPONENT`` records of weight 1 and mean 0, for covariances of shape (k, 6, 6)."""
    packed = np.zeros(len(covariances), dtypes.COMPONENT)
    packed["log_weight"] = -np.linalg.slogdet(covariances)[1] / 2
    packed["precision"] = np.linalg.inv(covariances)
    packed["variance"] = covariances[:, _DIAGONAL_BLOCK_ROWS, _DIAGONAL_BLOCK_COLUMNS]
    return packed


def _pack_frequencies(prior: MarkerPrior, block: SignalBlock) -> Array:
    """Return ``FREQUENCY`` records. Other regions need not segregate as the autosomes do."""
    weights = prior.frequency_weights
    if block.region != Region.AUTOSOME:
        weights = (weights + genotype_frequencies.DEFAULT_WEIGHTS) / 2
    haploid_fraction = float((block.ploidy == 1).sum() / (block.ploidy > 0).sum().clip(1))
    observed = genotype_frequencies.compute_observed_frequencies(haploid_fraction)
    packed = np.zeros(len(weights), dtypes.FREQUENCY)
    packed["log_weight"], packed["log_observed"] = np.log(weights), np.log(observed)
    packed["diploid"] = genotype_frequencies.FREQUENCY_GRID
    return packed


def _pack_priors(block: SignalBlock, model: CohortModel, layout: BatchLayout) -> KernelPriors:
    prior = model.prior
    shift_covariances = [prior.plate_covariance, prior.hemizygous_covariance]
    covariances = np.array([*prior.covariances, *shift_covariances, *prior.loading_covariance])
    components = _pack_components(covariances)
    centres, shifts = components[: len(prior.weights)], components[len(prior.weights) :]
    centres["log_weight"] += np.log(prior.weights)
    centres["mean"], centres["shape"] = prior.means, prior.shapes
    shifts["variance"][kernels.PLATE] *= model.is_pretrained or len(layout.batches) > 1
    aa, ab, bb = (prior.weights @ prior.means[:, :, 0]).tolist()
    thresholds, frequencies = ((aa + ab) / 2, (ab + bb) / 2), _pack_frequencies(prior, block)
    return KernelPriors(centres, shifts, frequencies, thresholds)
