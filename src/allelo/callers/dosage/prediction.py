"""Compute dosage posteriors from a block's labellings."""

import numpy as np

from allelo.callers.dosage.expectation import (
    compute_class_posteriors,
    compute_held_out_density,
    compute_residuals,
)
from allelo.callers.dosage.maximisation import update_weights
from allelo.callers.dosage.model import N_LABELLINGS, BlockPoints, DosagePrior, Fits
from allelo.callers.dosage.segregation import build_hypotheses
from allelo.numerics.array_types import Floats


def predict_dosages(
    points: BlockPoints, fits: Fits, probability: Floats, prior: DosagePrior | None = None
) -> Floats:
    """Average the labellings' posteriors: shape (markers, observations, highest ploidy + 1).

    ``fits`` and ``probability`` are those of ``fit_labellings``. Give their ``prior`` if they were
    fitted to these same ``points``: each point is then left out of the centres, and the carriers of
    a null allele count as outliers.
    """
    groups, (n_markers, _, n_points) = points.groups, points.values.shape
    by_class = np.zeros((len(groups.fractions), n_markers, n_points), np.float32)
    for rank in range(N_LABELLINGS):
        markers = np.flatnonzero(probability[:, rank] > 1e-5)
        selected = fits.select_fits(markers * N_LABELLINGS + rank)
        residuals = compute_residuals(points, selected)
        if prior is None:
            posteriors = compute_class_posteriors(points, selected, residuals.density)
        else:
            density = compute_held_out_density(points, selected, residuals)
            posteriors = compute_class_posteriors(points, selected, density)
            posteriors *= 1 - _estimate_null_probabilities(points, selected, prior)
        by_class[:, markers] += posteriors * probability[markers, rank, None]
    by_dosage = np.zeros((n_markers, n_points, groups.max_ploidy + 1), np.float32)
    for group, ploidy in enumerate(groups.ploidy.tolist()):
        members = slice(*points.group_starts[group : group + 2])
        values = by_class[groups.get_classes(ploidy), :, members]
        by_dosage[:, members, : ploidy + 1] = np.moveaxis(values, 0, 2)
    return by_dosage


def _estimate_null_probabilities(points: BlockPoints, fits: Fits, prior: DosagePrior) -> Floats:
    """Return P(null allele | class), of shape (classes, fits, observations)."""
    groups, by_group = points.groups, np.zeros_like(fits.weights)
    posteriors = update_weights(points, fits, prior).hypothesis_posteriors
    for group, ploidy in enumerate(groups.ploidy.tolist()):
        fraction = build_hypotheses(ploidy).null_fraction
        by_group[group, groups.get_classes(ploidy)] = np.einsum(
            "hd,hf->df", fraction, posteriors[group]
        )
    return np.moveaxis(by_group, 0, 2).take(points.group, axis=2)
