"""The M step: update each fit's curve, cluster shapes, batch shifts and mixing proportions.

Each update also returns its terms of the log evidence: the log prior of the estimate, less the
logarithm of the factor by which the data narrow the prior (Laplace's approximation).
"""

from typing import NamedTuple

import numpy as np

from allelo.callers.dosage.curve import CurvePoints
from allelo.callers.dosage.expectation import compute_residuals
from allelo.callers.dosage.model import BlockPoints, Clusters, DosagePrior, Fits
from allelo.callers.dosage.segregation import Hypotheses, build_hypotheses
from allelo.genetics.polysomic import get_parent_ploidies
from allelo.numerics.array_types import Floats

MIN_MASS = 1e-6
"""Added to the total weight of each cluster's members, which may be 0."""
_SLOPE_VARIANCE = 0.08
_MARKER_SCALE_COUNT, _CLUSTER_SCALE_COUNT = 6.0, 30.0  # pseudo-counts of the priors on variances
_MAX_CURVE_STEP = 1.0
_SHIFT_SCALE_COUNT = 3.0
_SHIFT_DAMPING = 0.8  # since the clusters move in the same iteration
_PARENT_ERROR_RATE = 0.02


class ClusterUpdate(NamedTuple):
    """The new ``Fits.curve`` and ``Fits.clusters``, and what the prior is learned from.

    Attributes
    ----------
    curve_covariance : shape (6, 6, fits)
    deviation_squares, deviation_counts : shape (2, classes, fits)
        Each centre's squared distance from the curve, in prior standard deviations, and the
        fraction of one parameter that this distance amounts to.
    """

    curve: Floats
    clusters: Floats
    curve_covariance: Floats
    deviation_squares: Floats
    deviation_counts: Floats
    log_evidence: Floats


class CentreUpdate(NamedTuple):
    """The new curve and centres, with the terms from which their uncertainty follows.

    Attributes
    ----------
    on_curve
        ``curve`` at each class.
    jacobian, curve_covariance : shapes (6, 2, classes, fits) and (6, 6, fits)
    deviation, information, squares : shape (2, classes, fits)
        Of each centre about the curve: the prior variance, the precision of the data relative to
        the prior's, and the squared distance in prior standard deviations.
    """

    curve: Floats
    on_curve: CurvePoints
    contrast: Floats
    strength: Floats
    jacobian: Floats
    curve_covariance: Floats
    deviation: Floats
    information: Floats
    squares: Floats
    log_evidence: Floats


class WeightUpdate(NamedTuple):
    """The new ``Fits.weights``, and each group's posterior of shape (hypotheses, fits)."""

    weights: Floats
    hypothesis_posteriors: list[Floats]
    log_evidence: Floats


class ShiftUpdate(NamedTuple):
    """The new ``Fits.shifts``, and their posterior variances."""

    shifts: Floats
    variances: Floats
    log_evidence: Floats


def predict_shapes(curve_points: CurvePoints, prior: DosagePrior) -> tuple[Floats, Floats]:
    """Return each cluster's expected slope, and its two expected variances on a first axis."""
    coefficients = prior.shape_coefficients.astype(np.float32)
    predictions = np.einsum("sk,kcf->scf", coefficients, curve_points.compute_shape_features())
    return predictions[0], np.exp(predictions[1:])


def update_centres(
    curve: Floats,
    on_curve: CurvePoints,
    observed: Clusters,
    mass: Floats,
    expected_variances: Floats,
    fractions: Floats,
    prior: DosagePrior,
) -> CentreUpdate:
    """Take a Gauss-Newton step for ``curve``, and shrink each cluster's mean towards it.

    ``observed`` is centred on the weighted means, whose total weights are ``mass``.
    """

    def measure_offsets(points: CurvePoints) -> Floats:
        """Each cluster's mean is two independent observations of the curve."""
        strength = observed.strength - points.strength
        return np.array([observed.contrast - points.contrast - observed.slope * strength, strength])

    deviation = prior.deviation_ratios.astype(np.float32)[:, None, None] * expected_variances
    information = deviation * mass / np.array([observed.variance, observed.strength_variance])
    shrinkage = 1 / (1 + information)
    jacobian = on_curve.compute_jacobian(observed.slope)
    curve, covariance, log_evidence = _update_curve(
        curve, jacobian, measure_offsets(on_curve), information * shrinkage / deviation, prior
    )
    on_curve = CurvePoints.from_curves(curve, fractions)
    shifts = (1 - shrinkage) * measure_offsets(on_curve)
    squares = shifts**2 / deviation
    log_evidence -= (squares + np.log1p(information)).sum(axis=(0, 1)) / 2
    contrast = on_curve.contrast + shifts[0] + observed.slope * shifts[1]
    terms = jacobian, covariance, deviation, information, squares, log_evidence
    return CentreUpdate(curve, on_curve, contrast, on_curve.strength + shifts[1], *terms)


def update_clusters(
    fits: Fits, counts: Floats, moments: Floats, fractions: Floats, prior: DosagePrior
) -> ClusterUpdate:
    """Update the curve and the centres, and then the shapes.

    ``counts`` has shape (classes, fits), and ``moments`` is that of ``ClusterSums``.
    """
    old, mass = Clusters(*fits.clusters), moments[0] + MIN_MASS
    dx, dy = moments[1] / mass, moments[2] / mass
    observed = old._replace(contrast=old.contrast + dx, strength=old.strength + dy)
    on_curve = CurvePoints.from_curves(fits.curve, fractions)
    expected_slope, expected_variances = predict_shapes(on_curve, prior)
    new = update_centres(fits.curve, on_curve, observed, mass, expected_variances, fractions, prior)

    shrinkage = 1 / (1 + new.information)
    projected = np.einsum("ijf,jacf->iacf", new.curve_covariance, new.jacobian)
    curve_variances = (projected * new.jacobian).sum(axis=0)
    centre_variances = shrinkage * (new.deviation + shrinkage * curve_variances)
    n_parameters = (1 - shrinkage) * (1 - (1 - shrinkage) * curve_variances / new.deviation)

    ex, ey = observed.contrast - new.contrast, observed.strength - new.strength
    xx = moments[3] + mass * (ex * ex - dx * dx)
    xy = moments[4] + mass * (ex * ey - dx * dy)
    yy = (moments[5] + mass * (ey * ey - dy * dy)).clip(0)
    ridge = old.variance / _SLOPE_VARIANCE
    slope = (xy + ridge * expected_slope) / (yy + ridge)
    slope_terms = (slope - expected_slope) ** 2 / _SLOPE_VARIANCE + np.log1p(yy / ridge)
    scatter = np.array([(xx - 2 * slope * xy + slope**2 * yy).clip(0), yy])
    scatter += np.minimum(mass * centre_variances, fits.clusters[3:5])
    variances, variance_terms = _update_variances(scatter, counts, expected_variances)
    clusters = np.array([new.contrast, new.strength, slope, *variances, *centre_variances])
    log_evidence = new.log_evidence + (variance_terms - slope_terms.sum(axis=0) / 2)
    return ClusterUpdate(
        new.curve, clusters, new.curve_covariance, new.squares, n_parameters, log_evidence
    )


def update_weights(points: BlockPoints, fits: Fits, prior: DosagePrior) -> WeightUpdate:
    """Average the frequencies that each hypothesis predicts from ``fits.counts``."""
    groups, weights, posteriors = points.groups, np.zeros_like(fits.weights), []
    log_evidence = np.zeros(len(fits.marker))
    for group, ploidy in enumerate(groups.ploidy.tolist()):
        hypotheses, classes = build_hypotheses(ploidy), groups.get_classes(ploidy)
        counts = fits.counts[group, classes]
        probability: Floats = prior.hypothesis_weights[group].astype(np.float32)[:, None]
        if group in groups.parents:
            probability = probability * _compute_parent_support(points, fits, group, hypotheses)
            probability /= probability.sum(axis=0)
        log_joint = hypotheses.compute_log_likelihoods(counts) + np.log(probability)
        peak = log_joint.max(axis=0)
        posterior = np.exp(np.maximum(log_joint - peak, -30))
        total = posterior.sum(axis=0)
        posteriors.append(posterior / total)
        weights[group, classes] = hypotheses.predict_frequencies(counts, posteriors[-1])
        # The E step's likelihood used the old weights, which the hypotheses' evidence replaces.
        used = (counts * np.log(fits.weights[group, classes])).sum(axis=0)
        log_evidence += peak + np.log(total) - used
    return WeightUpdate(weights, posteriors, log_evidence)


def update_shifts(
    shifts: Floats, shift_sums: Floats, prior: DosagePrior, *, recentre: bool
) -> ShiftUpdate:
    """Take a damped Newton step. ``recentre`` leaves what all batches share to the clusters.

    Markers differ in their sensitivity to batches, so each scales the prior's variances.
    """
    gradient, curvature = shift_sums[:2], shift_sums[2:]
    expected = prior.shift_variances.astype(np.float32)[:, None, None]
    squares = (shifts**2 + 1 / (curvature + 1 / expected)) / expected
    count = 2 * shifts.shape[1]
    scale = (squares.sum(axis=(0, 1)) + _SHIFT_SCALE_COUNT) / (count + _SHIFT_SCALE_COUNT)
    variance = expected * scale
    posterior_variance = 1 / (curvature + 1 / variance)
    step = (gradient - shifts / variance) * posterior_variance
    shifts = shifts + (_SHIFT_DAMPING if recentre else 1) * step
    if recentre:
        shifts -= shifts.mean(axis=1, keepdims=True)
    penalty = (shifts**2 / variance + np.log1p(variance * curvature)).sum(axis=(0, 1))
    penalty += _SHIFT_SCALE_COUNT * (np.log(scale) + 1 / scale - 1)
    return ShiftUpdate(shifts, posterior_variance, -penalty / 2)


def _update_curve(
    curve: Floats, jacobian: Floats, offsets: Floats, precision: Floats, prior: DosagePrior
) -> tuple[Floats, Floats, Floats]:
    """Return the curve, its covariance and its evidence, from observations on axes (2, classes)."""
    mixture, weighted = prior.curve_mixture, jacobian * precision
    terms = mixture.evaluate_curves(curve)
    scale = terms.probability * terms.scale
    hessian = np.einsum("iacf,jacf->ijf", weighted, jacobian)
    hessian += np.einsum("kij,kf->ijf", mixture.precisions, scale)
    covariance, log_determinant = _invert_positive_definite(hessian)
    gradient = (weighted * offsets).sum(axis=(1, 2)) + (terms.gradient * scale[:, None]).sum(axis=0)
    step = (covariance * gradient).sum(axis=1)
    curve = curve + step / np.maximum(np.abs(step).max(axis=0) / _MAX_CURVE_STEP, 1)
    return curve, covariance, mixture.evaluate_curves(curve).log_density - log_determinant / 2


def _invert_positive_definite(matrices: Floats) -> tuple[Floats, Floats]:
    """Return the inverses and ln determinants of (n, n, fits), by Gauss-Jordan elimination.

    LAPACK takes ten times as long, since it is called once for each small matrix.
    """
    inverse, log_determinant = matrices.astype(float), np.zeros(matrices.shape[2])
    for k in range(len(inverse)):
        pivot, column = inverse[k, k].clip(1e-6), inverse[:, k].copy()
        log_determinant += np.log(pivot)
        inverse[:, k], inverse[k, k], column[k] = 0, 1, 0
        inverse[k] /= pivot
        inverse -= column[:, None] * inverse[k]
    return inverse.astype(np.float32), log_determinant


def _update_variances(scatter: Floats, counts: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Scale the ``expected`` variances for the marker, and then less freely for each cluster."""
    marker_scatter = (scatter / expected).sum(axis=1, keepdims=True)
    marker_counts = counts.sum(axis=0, keepdims=True)
    scale, marker_terms = _estimate_scale(marker_scatter, marker_counts, _MARKER_SCALE_COUNT)
    expected = expected * scale
    scale, cluster_terms = _estimate_scale(scatter / expected, counts, _CLUSTER_SCALE_COUNT)
    return expected * scale, marker_terms + cluster_terms


def _estimate_scale(scatter: Floats, counts: Floats, pseudo_count: float) -> tuple[Floats, Floats]:
    """Return a factor on variances, shrunk towards 1, and each fit's terms of the log evidence."""
    ratio = (scatter + pseudo_count) / (counts + pseudo_count)
    penalty = pseudo_count * (np.log(ratio) + 1 / ratio - 1) + np.log1p(counts / pseudo_count)
    return ratio, -penalty.sum(axis=(0, 1)).astype(float) / 2


def _compute_parent_support(
    points: BlockPoints, fits: Fits, group: int, hypotheses: Hypotheses
) -> Floats:
    """Return the likelihood ratio that a family's declared parents give each hypothesis."""
    groups, likelihoods = points.groups, []
    ploidies = get_parent_ploidies(int(groups.ploidy[group]))
    for samples, ploidy in zip(groups.parents[group], ploidies, strict=True):
        likelihood: Floats = np.ones((ploidy + 1, len(fits.marker)), np.float32)
        if len(indices := np.flatnonzero(np.isin(points.sample, samples))):
            density = compute_residuals(points.select_observations(indices), fits).density
            density = density[groups.get_classes(ploidy)] + 1e-12
            likelihood = (density / density.mean(axis=0)).mean(axis=2)
        likelihoods.append(likelihood + _PARENT_ERROR_RATE)
    first, second = likelihoods
    by_dosages = first[:, None] * second
    if ploidies[0] == ploidies[1]:
        by_dosages = (by_dosages + by_dosages.swapaxes(0, 1)) / 2
    i, j = hypotheses.parents.T
    support: Floats = by_dosages[i, j]
    support[i < 0] = 1
    return support
