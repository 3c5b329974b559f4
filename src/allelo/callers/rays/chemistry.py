"""The prior on where an assay's three clusters lie, derived from allele-specific amplification.

With dye gains gA and gB, AA lies at (gA, cA gB), AB at (hA gA, hB gB) and BB at (cB gA, gB). The
crosstalk c is small, and the heterozygote's yield h is between 1/2 and, at the plateau of the
reaction, 1. These relations tell AA and AB from AA and BB even if one dye is much the weaker.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from allelo.callers.rays.coordinates import compute_contrast, compute_polar_coordinates
from allelo.numerics.array_types import Booleans, Floats


class _Chemistry(NamedTuple):
    """A family of assays.

    Attributes
    ----------
    heterozygote_yield, log_gain_ratio
        The medians of h and of ln(gB / gA).
    gain_sd
        Of the logarithm of each gain.
    crosstalk_probabilities
        Of each of ``_CROSSTALK_RANGES``, for either allele.
    """

    probability: float
    heterozygote_yield: float
    log_gain_ratio: float
    gain_sd: float
    crosstalk_probabilities: tuple[float, ...]


_CROSSTALK_RANGES = np.array([[0, 0.14], [0.14, 0.36], [0.36, 0.62]])
"""Of c / h: the signal of an allele that is absent, relative to that of one copy."""
_CHEMISTRIES = (
    _Chemistry(0.35, 0.57, -0.55, 0.25, (0.92, 0.08)),  # a stronger dye for A, as in most KASP
    _Chemistry(0.37, 0.65, 0.1, 0.25, (0.73, 0.22, 0.05)),
    _Chemistry(0.06, 0.7, 0.9, 0.3, (0.55, 0.45)),
    _Chemistry(0.22, 0.9, 0.0, 0.1, (0.55, 0.3, 0.15)),  # cycled to the plateau
)
_BROAD_PROBABILITY, _BROAD_INFLATION = 0.003, 2.0
_N_DRAWS = 500


class CentrePosterior(NamedTuple):
    """The result of ``condition_centres``.

    Attributes
    ----------
    mean, variance : shape (3, 2, n)
        Of each genotype's contrast and log radius, whether or not it was observed.
    """

    mean: Floats
    variance: Floats


def condition_centres(centre: Floats, variance: Floats, is_observed: Booleans) -> CentrePosterior:
    """Condition the prior on the observed contrasts and log radii of the genotypes.

    ``centre`` and its error ``variance`` have shape (3, 2, n), and ``is_observed`` (3, n).
    """
    log_density, mean, covariance = _condition_components(centre, variance, is_observed)
    odds = np.exp(log_density - log_density.max(axis=0))
    weight = odds / odds.sum(axis=0)
    pooled_mean = (weight * mean).sum(axis=1)
    spread = covariance[range(6), range(6)] + (mean - pooled_mean[:, None]) ** 2
    pooled_variance = (weight * spread).sum(axis=1)
    return CentrePosterior(pooled_mean.reshape(centre.shape), pooled_variance.reshape(centre.shape))


def compute_log_density(centre: Floats, variance: Floats, is_observed: Booleans) -> Floats:
    """Return the prior's log density, of shape (n,), for the arguments of ``condition_centres``."""
    log_density, *_ = _condition_components(centre, variance, is_observed, density_only=True)
    peak = log_density.max(axis=0)
    return np.asarray(peak + np.log(np.exp(log_density - peak).sum(axis=0)))


def _condition_components(
    centre: Floats, variance: Floats, is_observed: Booleans, *, density_only: bool = False
) -> tuple[Floats, Floats, Floats]:
    """Return the arrays of ``_build_prior`` given the observations, with a last axis of n.

    With ``density_only`` a coordinate is not updated once it is observed, which saves three
    quarters of the work, and only the log weights are valid.
    """
    log_weight, mean, covariance = (
        values[..., None].repeat(centre.shape[2], axis=-1) for values in _build_prior()
    )
    for index, (genotype, axis) in enumerate(np.ndindex(3, 2)):
        updated = slice(index + 1 if density_only else 0, None)
        column = covariance[index, updated] * is_observed[genotype]
        total = covariance[index, index] + variance[genotype, axis]
        residual = centre[genotype, axis] - mean[index]
        log_weight -= (np.log(2 * np.pi * total) + residual**2 / total) * is_observed[genotype] / 2
        mean[updated] += column * (residual / total)
        covariance[updated, updated] -= column[:, None] * (column / total)
    return log_weight, mean, covariance


@cache
def _build_prior() -> tuple[Floats, Floats, Floats]:
    """Return a Gaussian mixture: log weights (k,), means (6, k) and covariances (6, 6, k)."""
    rng, weights, draws = np.random.default_rng(0), [], []
    for chemistry in _CHEMISTRIES:
        for levels in product(np.flatnonzero(chemistry.crosstalk_probabilities), repeat=2):
            probabilities = np.take(chemistry.crosstalk_probabilities, levels)
            weights.append(chemistry.probability * probabilities.prod())
            draws.append(_draw_centres(rng, chemistry, _CROSSTALK_RANGES.take(levels, axis=0)))
    means = [values.mean(axis=1) for values in draws]
    covariances = [np.cov(values) for values in draws]
    means.append(np.mean(means, axis=0))
    covariances.append(_BROAD_INFLATION * np.cov(np.hstack(draws)))
    parts = np.log([*weights, _BROAD_PROBABILITY]), np.stack(means, -1), np.stack(covariances, -1)
    log_weight, mean, covariance = (part.astype(np.float32) for part in parts)
    return log_weight, mean, covariance


def _draw_centres(
    rng: np.random.Generator, chemistry: _Chemistry, crosstalk_ranges: Floats
) -> Floats:
    """Draw the contrast and log radius of AA, AB and BB: shape (6, draws)."""

    def draw_factors(shared_sd: float, allele_sd: float) -> Floats:
        return np.exp(rng.normal(0, shared_sd, _N_DRAWS) + rng.normal(0, allele_sd, (2, _N_DRAWS)))

    gain = draw_factors(0.5, chemistry.gain_sd) * np.exp([[0.0], [chemistry.log_gain_ratio]])
    gain /= gain.sum(axis=0).mean() * 0.7
    heterozygote = chemistry.heterozygote_yield * draw_factors(0.08, 0.09)
    fraction = np.stack([rng.uniform(low, high, _N_DRAWS) for low, high in crosstalk_ranges])
    crosstalk = fraction * heterozygote[::-1] + rng.normal(0, 0.03, (2, _N_DRAWS))  # origin error
    one = np.ones(_N_DRAWS)
    angle, log_radius = compute_polar_coordinates(
        gain[0] * np.stack([one, heterozygote[0], crosstalk[1]]),
        gain[1] * np.stack([crosstalk[0], heterozygote[1], one]),
    )
    return np.stack([compute_contrast(angle), log_radius], axis=1).reshape(6, _N_DRAWS)
