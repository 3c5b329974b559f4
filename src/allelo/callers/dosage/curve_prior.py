"""The prior on response curves: a mixture of three multivariate t distributions.

Most probes read one locus. Others also read a paralogue with a fixed allele, which raises that
allele's background until a homozygote looks like a heterozygote.
"""

from typing import NamedTuple, Self

import numpy as np

from allelo.callers.dosage.curve import N_CURVE_TERMS
from allelo.numerics.array_types import Floats

_DEGREES_OF_FREEDOM = 8
_PARALOGUE_SIGNAL = 0.3  # relative to a homozygote's
_PARALOGUE_VARIANCES = np.array([0.7, 0.3, 0.4]) ** 2  # of background, signal and saturation


class CurveTerms(NamedTuple):
    """The prior at some curves, with the components on the first axis and the fits on the last.

    Attributes
    ----------
    log_density : shape (fits,)
        Up to a constant.
    probability, scale : shape (3, fits)
        Each component's posterior, and the expected factor on its precision.
    gradient : shape (3, 6, fits)
        Of each component's log density, before ``scale`` is applied.
    """

    log_density: Floats
    probability: Floats
    scale: Floats
    gradient: Floats


class CurveMixture(NamedTuple):
    """The components for one locus, and for a paralogue with allele A and with allele B.

    Attributes
    ----------
    means, precisions, log_amplitudes : float32, shapes (3, 6, 1), (3, 6, 6) and (3, 1)
    """

    means: Floats
    precisions: Floats
    log_amplitudes: Floats

    @classmethod
    def from_single_locus(cls, mean: Floats, covariance: Floats, paralogue_rate: float) -> Self:
        """Derive the paralogues' components from the distribution of single-locus curves."""
        means, covariances = np.stack([mean] * 3), np.stack([covariance] * 3)
        for allele in range(2):
            background, signal = np.exp2(mean[allele:4:2])
            means[1 + allele, allele] = np.log2(background + _PARALOGUE_SIGNAL * signal)
            terms = np.arange(allele, N_CURVE_TERMS, 2)
            covariances[1 + allele, terms, terms] += _PARALOGUE_VARIANCES
        weights = np.array([1 - paralogue_rate, paralogue_rate / 2, paralogue_rate / 2])
        log_amplitudes = np.log(weights) - np.linalg.slogdet(covariances)[1] / 2
        arrays = means[..., None], np.linalg.inv(covariances), log_amplitudes[:, None]
        return cls(*(array.astype(np.float32) for array in arrays))

    def evaluate_curves(self, curves: Floats) -> CurveTerms:
        """Evaluate the prior at ``curves``, of shape (6, fits)."""
        offsets, dof = self.means - curves, _DEGREES_OF_FREEDOM
        gradient = np.einsum("kij,kjf->kif", self.precisions, offsets)
        scale = (dof + N_CURVE_TERMS) / (dof + (gradient * offsets).sum(axis=1))
        joint = np.exp(self.log_amplitudes) * scale ** ((dof + N_CURVE_TERMS) / 2)
        total = joint.sum(axis=0).clip(1e-35)
        return CurveTerms(np.log(total), joint / total, scale, gradient)
