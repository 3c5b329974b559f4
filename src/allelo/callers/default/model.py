"""The cohort-level parameters of the default caller."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from allelo.callers.default.genotype_frequencies import DEFAULT_WEIGHTS
from allelo.numerics.array_types import Floats

N_BIAS_TERMS = 5
MAX_FACTORS = 6
MAX_COMPONENTS = 5
BROAD_WEIGHT = 0.01
"""The weight of the first component of the prior on centres, which covers atypical markers."""


@dataclass(frozen=True)
class MarkerPrior:
    """The prior distribution of a marker's clusters, in (contrast, strength) space.

    Attributes
    ----------
    typical_signal : shape ()
        The median of A + B, in the input's units.
    weights, means, covariances : shapes (k,), (k, 3, 2), (k, 6, 6)
        A Gaussian mixture over the three cluster centres. The first component is the broadest.
    shapes : shape (k, 3, 3)
        Each component's expected covariance of each cluster, as (xx, xy, yy).
    plate_covariance : shape (6, 6)
        The covariance of the shift of the centres on one plate.
    loading_covariance : shape (factors, 6, 6)
        The covariance of the shift of the centres per unit of each latent batch factor.
    hemizygous_bias, hemizygous_covariance : shapes (bias terms, 2), (6, 6)
        The bias of one copy of X relative to two, and its covariance between markers.
    frequency_weights : shape (grid points,)
        The distribution of markers over ``FREQUENCY_GRID``.
    mean_heterozygosity : shape ()
        The mean ``SampleEffects.heterozygosity``, to which the clusters' weights refer.
    contrast_quantiles : shape (2,)
        Those of a sample with a channel gain of 1; zeros if they were not measured.
    """

    typical_signal: Floats
    weights: Floats
    means: Floats
    covariances: Floats
    shapes: Floats
    plate_covariance: Floats
    loading_covariance: Floats
    hemizygous_bias: Floats
    hemizygous_covariance: Floats
    frequency_weights: Floats = field(default_factory=DEFAULT_WEIGHTS.copy)
    mean_heterozygosity: Floats = field(default_factory=lambda: np.array(1.0))
    contrast_quantiles: Floats = field(default_factory=lambda: np.zeros(2))


@dataclass(frozen=True)
class SampleEffects:
    """Each sample's deviation from the cohort, common to all markers.

    Attributes
    ----------
    relative_intensity : shape (samples,)
        Total intensity relative to the cohort; intensities are divided by it.
    bias : shape (samples, bias terms, 2)
        The bias in contrast and strength, as coefficients of ``compute_bias_terms``.
    noise : shape (samples,)
        Standard deviation about the cluster centres, relative to the cohort.
    heterozygosity : shape (samples,)
        Odds of a heterozygote relative to Hardy-Weinberg proportions; near 0 in inbred lines.
    fit_rate : shape (samples,)
        The fraction of points assigned confidently to one cluster; NaN if not measured.
    factor : shape (samples, MAX_FACTORS)
        Scores on latent batch factors, on which each marker has its own loadings; 0 if unused.
    channel_gain : shape (samples,)
        The gain of channel B over that of channel A, relative to the cohort.
    weight : shape (samples,)
        The weight in fitting: 1 over the number of near-identical samples.
    """

    relative_intensity: Floats
    bias: Floats
    noise: Floats
    heterozygosity: Floats
    fit_rate: Floats
    factor: Floats
    channel_gain: Floats
    weight: Floats

    @classmethod
    def from_relative_intensity(cls, relative_intensity: Floats) -> Self:
        """Return effects with these relative total intensities and no other deviation."""
        n_samples = len(relative_intensity)
        bias, factor = np.zeros((n_samples, N_BIAS_TERMS, 2)), np.zeros((n_samples, MAX_FACTORS))
        noise, heterozygosity, gain, weight = np.ones((4, n_samples))
        fit_rate = np.full(n_samples, np.nan)
        return cls(relative_intensity, bias, noise, heterozygosity, fit_rate, factor, gain, weight)

    @cached_property
    def transposed_bias(self) -> Floats:
        """``bias`` as kernels take it: float32, shape (2, bias terms, samples)."""
        return np.ascontiguousarray(self.bias.T, np.float32)

    @cached_property
    def channel_scales(self) -> Floats:
        """Factors on A and B that remove intensity and gain: shape (samples, 2)."""
        # The relative intensity is of A + B, which a gain raises by the mean of its two factors.
        scale = compute_gain_factors(self.channel_gain).mean(axis=1) / self.relative_intensity
        return np.asarray(compute_gain_factors(1 / self.channel_gain) * scale[:, None])


@dataclass(frozen=True)
class CohortModel:
    """All parameters of the default caller except the clusters of individual markers.

    ``is_pretrained`` means that the clusters come from another run, so that even a single plate
    may be shifted relative to them.
    """

    prior: MarkerPrior
    effects: SampleEffects
    is_pretrained: bool = False

    @property
    def n_factors(self) -> int:
        """The number of latent batch factors. Those of a pretrained model only widen clusters."""
        return len(self.prior.loading_covariance)


def compute_gain_factors(gain: Floats) -> Floats:
    """Return factors on A and B, on a new last axis, whose ratio is ``gain``."""
    return np.stack([gain**-0.5, gain**0.5], axis=-1)
