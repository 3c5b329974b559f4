"""Search for each sample's offset in contrast.

Dosages lie so close together that a sample with unbalanced dyes also fits the clusters next to its
own. Regression on the residuals cannot leave that optimum.
"""

import numpy as np

from allelo.callers.dosage.expectation import compute_mixture_density, compute_residuals
from allelo.callers.dosage.model import BlockPoints, Fits
from allelo.numerics.array_types import Floats

_OFFSETS = np.linspace(-0.9, 0.9, 13, dtype=np.float32)
_MIN_MARKERS, _MIN_LOG_RATIO = 20, 10.0


def compute_offset_likelihoods(points: BlockPoints, fits: Fits) -> Floats:
    """Return the ln likelihood of all ``fits`` under each offset: (observations, offsets)."""
    likelihoods = []
    for offset in _OFFSETS:
        moved = fits._replace(shifts=fits.shifts + np.array([offset, 0], "f4")[:, None, None])
        density = compute_mixture_density(points, fits, compute_residuals(points, moved).density)
        likelihoods.append(np.log(density).sum(axis=0, dtype=float))
    return np.stack(likelihoods, axis=1)


def select_offsets(log_likelihoods: Floats, n_markers: int) -> Floats:
    """Return each row's best offset, or 0 unless it is clearly better than none."""
    log_ratio = log_likelihoods.max(axis=1) - log_likelihoods[:, len(_OFFSETS) // 2]
    is_better = (log_ratio > _MIN_LOG_RATIO) & (n_markers >= _MIN_MARKERS)
    return np.where(is_better, _OFFSETS[log_likelihoods.argmax(axis=1)], 0)
