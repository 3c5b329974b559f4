"""The response curve, which gives both channels' signal from the fraction of allele B.

A channel reads ``background + signal * response(f)``, where f is the fraction of its allele and
``response(f) = f / (f + (1 - f) / 2**saturation)`` is Langmuir's isotherm, scaled to end at 1. A
curve is log2 background, log2 signal and saturation, each for A and then B. Allelic bias is the
difference between the two log2 signals.
"""

from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Floats

N_CURVE_TERMS, N_SHAPE_FEATURES = 6, 6
_REFERENCE_STRENGTH, _CONTRAST_SCALE = -1.3, 3.0


class CurvePoints(NamedTuple):
    """Curves evaluated at each class.

    Attributes
    ----------
    contrast, strength : shape (classes, fits)
    signal_fraction, response : shape (2, classes, fits)
        For A and B: the fraction of the reading that is not background, and the response.
    """

    contrast: Floats
    strength: Floats
    signal_fraction: Floats
    response: Floats

    @classmethod
    def from_curves(cls, curves: Floats, fractions: Floats) -> Self:
        """Evaluate ``curves``, of shape (6, fits), at each class's fraction of allele B."""
        background, signal, affinity = np.exp2(curves).reshape(3, 2, 1, -1)
        own = np.array([1 - fractions, fractions], curves.dtype)[:, :, None]
        bound = own * affinity
        response = bound / (bound + (1 - own))
        total = background + signal * response
        a, b = np.log2(total)
        return cls(b - a, (a + b) / 2, 1 - background / total, response)

    def compute_jacobian(self, slope: Floats) -> Floats:
        """Differentiate contrast - ``slope`` * strength, and strength: (6, 2, classes, fits)."""
        fraction = self.signal_fraction
        by_channel = np.array([1 - fraction, fraction, fraction * (1 - self.response)])
        factors = np.full((2, 2, *slope.shape), 0.5, slope.dtype)  # by channel and coordinate
        factors[:, 0] = -1 - slope / 2, 1 - slope / 2
        return np.asarray(by_channel[:, :, None] * factors).reshape(N_CURVE_TERMS, 2, *slope.shape)

    def compute_shape_features(self) -> Floats:
        """Return the predictors of a cluster's slope and log variances: (6, classes, fits)."""
        contrast = (self.contrast / _CONTRAST_SCALE).clip(-1.7, 1.7)
        strength = (self.strength - _REFERENCE_STRENGTH).clip(-2, 2)
        imbalance = self.signal_fraction[1] - self.signal_fraction[0]
        constant = np.ones_like(contrast)
        return np.array([constant, contrast, contrast**2, strength, imbalance, imbalance**2])
