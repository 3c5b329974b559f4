"""Gaussian priors on each probe set's six centres: alleles A and B within AA, AB and BB."""

from typing import NamedTuple

import numpy as np

from allelo.callers.apex.likelihood import N_READINGS, N_SETS
from allelo.callers.apex.readings import APEX_SIGNAL_FLOOR
from allelo.numerics.array_types import Array, Floats
from allelo.numerics.reductions import compute_quantile

_NOISE_VARIANCE = 0.3**2
# Each row is a linear combination of the six centres, its mean and its standard deviation.
_CHEMISTRY_CONSTRAINTS = [
    ([-0.83, 0, 1, 0, -0.17, 0], 0, 0.2),  # one copy gives somewhat over half the signal of two
    ([0, -0.17, 0, 1, 0, -0.83], 0, 0.2),
    ([1, 0, 0, 0, 0, -1], 0, 0.6),  # the two alleles have similar signals, and backgrounds
    ([0, 1, 0, 0, -1, 0], 0, 1.0),
    ([0.5, 0, 0, 0, 0, 0.5], np.log(0.7), 1.5),
    ([0, 0.5, 0, 0, 0.5, 0], np.log(2 * APEX_SIGNAL_FLOOR), 1.0),
]
# Standard deviations of the shift between batches: of a probe set, an allele and one centre.
_SET_SHIFT, _ALLELE_SHIFT, _CENTRE_SHIFT = 0.35, 0.2, 0.15
_MIN_RESCALED_SHIFT, _MIN_RESCALING_COUNT = 1.0, 4


class ProbeSetPrior(NamedTuple):
    """The prior on each marker's clusters.

    Attributes
    ----------
    mean, precision : broadcastable to (markers, probe sets, 6) and (markers, probe sets, 6, 6)
    noise : broadcastable to (markers, 3, readings)
        The expected variance of the readings about their centres.
    """

    mean: Floats
    precision: Floats
    noise: Floats

    def estimate_centres(self, precision: Floats, weighted_sum: Floats) -> tuple[Floats, Floats]:
        """Return the posterior means and variances of the centres.

        ``precision`` is the total precision of each centre's readings, and ``weighted_sum`` the sum
        of those readings times their precisions. All four have shape (markers, 3, readings).
        """
        precision, weighted_sum = map(_group_by_probe_set, (precision, weighted_sum))
        covariance = np.linalg.inv(self.precision + np.eye(6) * precision[..., None])
        mean = np.matvec(covariance, np.matvec(self.precision, self.mean) + weighted_sum)
        return _group_by_genotype(mean), _group_by_genotype(covariance.diagonal(axis1=2, axis2=3))


def build_chemistry_prior() -> ProbeSetPrior:
    """Return the prior that the assay's chemistry implies, the same for every probe set."""
    matrix, means, deviations = map(np.array, zip(*_CHEMISTRY_CONSTRAINTS, strict=True))
    scaled = matrix / deviations[:, None]
    noise = np.array(_NOISE_VARIANCE)
    return ProbeSetPrior(np.linalg.solve(matrix, means), scaled.T @ scaled, noise)


def build_batch_prior(clusters: Array, readings: Floats) -> ProbeSetPrior:
    """Return the prior for a new batch: its markers' ``clusters``, widened by a batch's shifts.

    ``readings`` are the batch's, of shape (markers, observations, probe sets, 2).
    """
    mean = _group_by_probe_set(_rescale_centres(clusters, readings))
    slope = (1 - APEX_SIGNAL_FLOOR / np.exp(mean)).clip(0)  # the background does not shift
    shift = _SET_SHIFT**2 + _ALLELE_SHIFT**2 * np.tile(np.eye(2), (3, 3))
    variance = _group_by_probe_set(clusters["centre_variance"]) + _CENTRE_SHIFT**2
    covariance = slope[..., None] * shift * slope[..., None, :] + np.eye(6) * variance[..., None]
    return ProbeSetPrior(mean, np.linalg.inv(covariance), clusters["noise"].clip(1e-4))


def _rescale_centres(clusters: Array, readings: Floats) -> Floats:
    """Rescale probe sets whose intensity in a batch is far from expected, as after a bad print run.

    EM would treat all their readings as outliers. The comparison uses each set's stronger allele,
    which hardly depends on genotype.
    """
    centre = clusters["centre"]
    observed = compute_quantile(np.maximum(readings[..., 0], readings[..., 1]).mT, 0.5)
    stronger = np.maximum(centre[..., ::2], centre[..., 1::2])
    expected = (stronger * clusters["frequency"][..., None]).sum(axis=1)
    is_shifted = np.abs(observed - expected) > _MIN_RESCALED_SHIFT
    is_shifted &= np.isfinite(readings[..., 0]).sum(axis=1) >= _MIN_RESCALING_COUNT
    expected_signal = (np.exp(expected) - APEX_SIGNAL_FLOOR).clip(APEX_SIGNAL_FLOOR)
    gain = (np.exp(observed) - APEX_SIGNAL_FLOOR).clip(0) / expected_signal
    gain = np.where(is_shifted, gain, 1).repeat(2, axis=1)[:, None]
    signal = (np.exp(centre) - APEX_SIGNAL_FLOOR).clip(0)
    return np.asarray(np.log(np.exp(centre) + (gain - 1) * signal), np.float32)


def _group_by_probe_set(values: Floats) -> Floats:
    """Reshape (markers, 3, readings) to (markers, probe sets, 6)."""
    return values.reshape(-1, 3, N_SETS, 2).swapaxes(1, 2).reshape(-1, N_SETS, 6)


def _group_by_genotype(values: Floats) -> Floats:
    """Reshape (markers, probe sets, 6) to (markers, 3, readings)."""
    return values.reshape(-1, N_SETS, 3, 2).swapaxes(1, 2).reshape(-1, 3, N_READINGS)
