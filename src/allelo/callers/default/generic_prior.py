"""Build priors from hybridisation physics, for chemistries without a trained prior."""

import numpy as np

from allelo.callers.default.model import BROAD_WEIGHT, MarkerPrior
from allelo.numerics.array_types import Floats

# Directions in the space of the three (contrast, strength) centres.
_STRENGTH, _CONTRAST = np.tile([0.0, 1.0], 3), np.tile([1.0, 0.0], 3)
_BACKGROUND_B = np.array([1.0, 0.5, 0.15, 0.075, 0.0, 0.0])
_BACKGROUND_A = np.array([0.0, 0.0, -0.15, 0.075, -1.0, 0.5])


def build_generic_prior(contrast: Floats, strength: Floats, typical_signal: float) -> MarkerPrior:
    """Return a prior that is scaled to points pooled over markers."""
    return MarkerPrior(
        typical_signal=np.array(typical_signal),
        **build_generic_mixture(_estimate_pooled_contrasts(contrast), contrast, strength),
        plate_covariance=_build_covariance(0.03, 0.05 * _CONTRAST, 0.08 * _STRENGTH),
        loading_covariance=np.zeros((0, 6, 6)),
        hemizygous_bias=np.array([[0, -0.35], [-0.15, 0], [0, 0], [0, 0], [0, 0]]),
        hemizygous_covariance=_build_covariance(0.08, 0.05 * _CONTRAST, 0.1 * _STRENGTH),
    )


def build_generic_mixture(centres: Floats, contrast: Floats, strength: Floats) -> dict[str, Floats]:
    """Return a ``MarkerPrior``'s mixture fields, from hybridisation physics.

    ``centres`` has the contrasts of AA, AB and BB. The pooled points set the strengths.
    """
    low, middle, high = centres
    half_range = (high - low) / 2
    log_max = strength + np.abs(contrast - middle) / 2  # the stronger channel
    median, deviation = np.median(log_max), max(float(np.std(log_max)), 0.5)
    homozygote = median - half_range / 2 + 0.15
    means = np.array([[low, homozygote], [middle, median - 0.4], [high, homozygote]])
    covariance = _build_covariance(
        0.04 * half_range,
        deviation * (_STRENGTH - 0.12 * half_range * (_BACKGROUND_A + _BACKGROUND_B)),
        0.14 * half_range * _CONTRAST,
        0.2 * half_range * _BACKGROUND_A,
        0.2 * half_range * _BACKGROUND_B,
        0.12 * half_range * (_BACKGROUND_A + _BACKGROUND_B),
    )
    return {
        "weights": np.array([BROAD_WEIGHT, 1 - BROAD_WEIGHT]),
        "means": np.stack([means, means]),
        "covariances": np.stack([2 * covariance, covariance]),
        "shapes": np.tile([(0.04 + 0.045 * half_range) ** 2, 0.0, 0.15**2], (2, 3, 1)),
    }


def _estimate_pooled_contrasts(contrast: Floats) -> Floats:
    """Return the contrasts of AA, AB and BB by k-medians, mirroring an absent homozygote."""
    half_range = max(float(np.quantile(np.abs(contrast), 0.8)), 1.0)
    centres, contrast = np.array([-half_range, 0.0, half_range]), np.sort(contrast)
    for _ in range(4):
        groups = np.split(contrast, contrast.searchsorted((centres[:-1] + centres[1:]) / 2))
        is_common = [len(group) > 0.05 * len(contrast) for group in groups]
        medians = [float(groups[g][len(groups[g]) // 2]) if is_common[g] else 0.0 for g in range(3)]
        if is_common[0] and is_common[2]:
            middle = medians[1] if is_common[1] else (medians[0] + medians[2]) / 2
            centres = np.array([medians[0], middle, medians[2]])
        else:
            centres = np.array([-1, 0, 1]) * max(-medians[0], medians[2], 1.0)
    return centres


def _build_covariance(deviation: float, *directions: Floats) -> Floats:
    """Return the covariance of isotropic noise plus a unit normal along each direction."""
    return np.asarray(deviation**2 * np.eye(6) + np.transpose(directions) @ np.array(directions))
