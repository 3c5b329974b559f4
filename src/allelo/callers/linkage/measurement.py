"""Measure whether the order of the markers predicts genotypes, and fit the switch rate."""

from functools import cache

import numpy as np

from allelo.callers.linkage.haplotype_model import HaplotypeModel, Panel
from allelo.callers.linkage.kernels import GENOTYPE_ERROR, PRIOR_SCALE
from allelo.genetics.genotypes import POSTERIOR_SCALE
from allelo.numerics.array_types import Floats, Integers

SWITCH_RATES = 0.002, 0.006, 0.016, 0.04, 0.1
"""The candidates, per median distance between markers: from a cross to unrelated people."""
MIN_MARKERS = 16
MIN_GAIN, MIN_GAIN_Z_SCORE = 0.125, 4.0
"""Linkage is used if the true order lowers the log loss by this fraction, and significantly.

Weaker linkage adds as many wrong calls as it withholds.
"""


def fit_switch_rate(posteriors: Integers, distances: Floats) -> float | None:
    """Return the rate that predicts best, or None if shuffled markers predict about as well.

    Relatives and population structure predict genotypes in any order, so they do not count.

    Parameters
    ----------
    posteriors : uint16, shape (markers, samples, 3)
        Of distinct individuals at polymorphic markers, in their stored form.
    distances : shape (markers,)
        From ``compute_map_distances``.
    """
    is_linked = np.isfinite(distances)
    if is_linked.sum() < MIN_MARKERS:
        return None
    rates = np.array(SWITCH_RATES) / np.median(distances[is_linked])
    rows = np.arange(len(distances))
    orders = rows, np.random.default_rng(0).permutation(rows)

    @cache
    def compute_loss(rate: float, *, is_shuffled: bool) -> Floats:
        return _compute_log_loss(posteriors, orders[is_shuffled], distances, rate)

    # One rate shows most cohorts without linkage, at a quarter of the cost.
    loss, null = (compute_loss(rates[2], is_shuffled=value) for value in (False, True))
    if loss.mean() > (1 - MIN_GAIN / 2) * null.mean():
        return None
    losses = np.array([compute_loss(rate, is_shuffled=False) for rate in rates])
    nulls = [compute_loss(rate, is_shuffled=True) for rate in rates[::2]]
    best, null = losses.sum(axis=1).argmin(), min(nulls, key=np.sum)
    gains = null - losses[best]
    gain, standard_error = gains.mean(), gains.std() / np.sqrt(len(gains))
    if gain <= max(MIN_GAIN * null.mean(), MIN_GAIN_Z_SCORE * standard_error):
        return None
    return float(rates[best])


def _compute_log_loss(
    posteriors: Integers, order: Integers, distances: Floats, switch_rate: float
) -> Floats:
    """Return each marker's mean log loss, when the markers are chained in the given ``order``."""
    samples = np.arange(posteriors.shape[1])
    model = HaplotypeModel(Panel(samples, samples, samples), switch_rate)
    priors = np.empty(posteriors.shape, np.float32)
    priors[order] = model.predict_genotypes(posteriors, order, np.arange(len(order)), distances)
    agreement = np.einsum("msg,msg->ms", priors, posteriors) / (PRIOR_SCALE * POSTERIOR_SCALE)
    return np.asarray(-np.log(GENOTYPE_ERROR + (1 - GENOTYPE_ERROR) * agreement).mean(axis=1))
