"""Linear discriminants, and their combination by entropy for each call (Podder et al. 2006).

The four classes are AA, AB, BB and NN (no call). Functions accept any leading axes, written
``...``, and fit one discriminant for each index: usually for each marker and classifier.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers

NN, N_LDA_CLASSES, UNLABELLED = 3, 4, -1
RIDGE = 1e-6
_MIN_CLASSES = _MIN_DOF = 2  # dof: residual degrees of freedom


class Discriminants(NamedTuple):
    """Fitted classes with a pooled covariance.

    Attributes
    ----------
    size : shape (..., 4)
        The count of training points in each class; all 0 if there were too few to fit.
    centre : shape (..., 4, variables)
        NaN for a variable that is not used.
    covariance : shape (..., variables, variables)
        Without the ridge.
    """

    size: Floats
    centre: Floats
    covariance: Floats


def fit_discriminants(points: Floats, labels: Integers) -> Discriminants:
    """Estimate the class centres and the pooled covariance.

    A variable is used if more than half of the labelled points have it. A point that lacks a used
    variable is ignored.

    Parameters
    ----------
    points : shape (..., observations, variables)
        NaN where missing.
    labels : shape (..., observations)
        Each point's class, or ``UNLABELLED``.
    """
    is_labelled = (labels != UNLABELLED)[..., None]
    is_used = 2 * (np.isfinite(points) & is_labelled).sum(axis=-2) > is_labelled.sum(axis=-2)
    points = np.where(is_used[..., None, :], points, 0)
    is_member = _encode_membership(points, labels) & is_used.any(axis=-1)[..., None, None]
    points = np.where(is_member.any(axis=-1, keepdims=True), points, 0)
    count = is_member.sum(axis=-2, dtype=float)
    centre = is_member.mT @ points / count.clip(1)[..., None]
    residuals = points - is_member @ centre
    covariance = residuals.mT @ residuals / _count_dof(count).clip(1)[..., None, None]
    centre = np.where(is_used[..., None, :], centre, np.nan)
    return Discriminants(count * _is_estimable(count)[..., None], centre, covariance)


def predict_lda_posteriors(points: Floats, fitted: Discriminants) -> Floats:
    """Return posteriors of shape (..., observations, 4), marginalising over missing variables.

    They are all 0 where a point has no variable, or the discriminant could not be fitted.
    """
    residuals, is_present = _compute_residuals(points, fitted)
    identity = np.eye(points.shape[-1])
    covariance = fitted.covariance + RIDGE * identity
    distance = _sum_squares(_whiten_residuals(residuals, covariance))
    is_used = np.isfinite(fitted.centre[..., :1, :])
    has_data = np.asarray(is_present.any(axis=-1))
    incomplete = np.nonzero(has_data & (is_used & ~is_present).any(axis=-1))
    mask = is_present[incomplete]
    marginal = np.where(mask[:, None] & mask[:, :, None], covariance[incomplete[:-1]], identity)
    whitened = _whiten_residuals(residuals[incomplete][:, None], marginal)
    distance[incomplete] = _sum_squares(whitened[:, 0])
    return _compute_posteriors(distance, fitted.size[..., None, :] * has_data[..., None])


def predict_lda_leave_one_out(points: Floats, labels: Integers, fitted: Discriminants) -> Floats:
    """Return each point's posteriors under the discriminants fitted without that point.

    ``fitted`` must be the result of ``fit_discriminants(points, labels)``. Removing a point is a
    rank-one update of the scatter matrix, so nothing is refitted.
    """
    residuals, _ = _compute_residuals(points, fitted)
    used_points = np.where(np.isnan(fitted.centre[..., :1, :]), 0, points)
    is_member = _encode_membership(used_points, labels)
    count = (fitted.size[..., None, :] - is_member).clip(0)
    dof = _count_dof(fitted.size)[..., None, None]
    ridge = RIDGE * (dof - 1).clip(1) * np.eye(points.shape[-1])
    residuals = _whiten_residuals(residuals, fitted.covariance * dof.clip(0) + ridge)
    class_residual = (residuals * is_member[..., None]).sum(axis=-2, keepdims=True)
    # Removing a point multiplies its distance from its class centre by this factor.
    factor = 1 + 1 / (count * is_member).sum(axis=-1, keepdims=True).clip(1)
    residuals *= np.where(is_member, factor, 1)[..., None]
    leverage = factor * _sum_squares(class_residual)
    projection = (residuals * class_residual).sum(axis=-1)
    distance = _sum_squares(residuals) + factor * projection**2 / (1 - leverage).clip(1e-15)
    distance *= _count_dof(count)[..., None]
    held_out = _compute_posteriors(distance, count * _is_estimable(count)[..., None])
    is_training = is_member.any(axis=-1, keepdims=True)
    return np.where(is_training, held_out, predict_lda_posteriors(points, fitted))


def combine_classifiers(
    posteriors: Floats, n_classes: Integers | int = N_LDA_CLASSES
) -> tuple[Floats, Floats]:
    """Average the classifiers, weighting each by the maximum possible entropy minus its entropy.

    Parameters
    ----------
    posteriors : shape (..., classifiers, 4)
        All 0 for a classifier without a prediction.
    n_classes
        The number of classes that each classifier was trained on.

    Returns
    -------
    posteriors : shape (..., 4)
    weights : shape (..., classifiers)
        Both are all 0 if every classifier is uniform or has no prediction.

    Examples
    --------
    >>> posteriors = np.array([[0.9, 0.1, 0, 0], [0.25] * 4, [0.2, 0.8, 0, 0]])
    >>> combine_classifiers(posteriors)[1].round(3).tolist()
    [0.545, 0.0, 0.455]
    """
    information = np.log(np.maximum(n_classes, 1)) - compute_entropy(posteriors)
    # Rounding error must not give a uniform posterior any weight.
    information = np.where((information > 1e-12) & posteriors.any(axis=-1), information, 0)
    weights = information / information.sum(axis=-1, keepdims=True).clip(1e-300)
    return (weights[..., None] * posteriors).sum(axis=-2), weights


def compute_entropy(posteriors: Floats) -> Floats:
    """Return the Shannon entropy along the last axis, in nats.

    Examples
    --------
    >>> compute_entropy(np.array([[0.5, 0.5, 0, 0]])).round(3).tolist()
    [0.693]
    """
    return np.asarray(-np.einsum("...c,...c", posteriors, np.log(posteriors.clip(1e-300))))


def to_genotype_posteriors(posteriors: Floats) -> Floats:
    """Convert posteriors of shape (..., 4) to float32 posteriors of AA, AB and BB.

    All three are 0 where NN is the most probable class, which is a no call at any threshold.
    """
    best = posteriors.argmax(axis=-1, keepdims=True)
    rounded = posteriors[..., :NN].astype(np.float32)
    # Confident classifiers that are evenly split would tie after rounding to float32.
    upper_bound = np.nextafter(rounded.max(axis=-1, keepdims=True), np.float32(0))
    ranked = np.where(np.arange(NN) == best, rounded, np.minimum(rounded, upper_bound))
    return np.where(best == NN, np.float32(0), ranked)


def _encode_membership(points: Floats, labels: Integers) -> Booleans:
    """Return one-hot labels of shape (..., observations, 4); all False for an incomplete point."""
    is_complete = np.isfinite(points).all(axis=-1, keepdims=True)
    return np.asarray((labels[..., None] == np.arange(N_LDA_CLASSES)) & is_complete)


def _count_dof(count: Floats) -> Floats:
    """Return the residual degrees of freedom, given the size of each class."""
    return np.asarray(count.sum(axis=-1) - (count > 0).sum(axis=-1))


def _is_estimable(count: Floats) -> Booleans:
    return np.asarray(((count > 0).sum(axis=-1) >= _MIN_CLASSES) & (_count_dof(count) >= _MIN_DOF))


def _compute_residuals(points: Floats, fitted: Discriminants) -> tuple[Floats, Booleans]:
    """Return the residuals from each centre, and a mask of the variables that each point has.

    The residuals have shape (..., observations, 4, variables) and are 0 where missing.
    """
    residuals = points[..., None, :] - fitted.centre[..., None, :, :]
    is_present = np.isfinite(residuals)
    return np.where(is_present, residuals, 0), is_present[..., 0, :]


def _whiten_residuals(residuals: Floats, covariance: Floats) -> Floats:
    """Transform ``residuals`` so that their squared norms are squared Mahalanobis distances."""
    *leading, n_observations, n_classes, n_variables = shape = residuals.shape
    rows = residuals.reshape(*leading, n_observations * n_classes, n_variables)
    return np.asarray(rows @ np.linalg.inv(np.linalg.cholesky(covariance)).mT).reshape(shape)


def _compute_posteriors(distance: Floats, count: Floats) -> Floats:
    """Return class posteriors from squared distances, with priors proportional to ``count``."""
    distance = np.where(count > 0, distance, np.finfo(float).max)
    nearest = reduce(np.minimum, np.unstack(distance, axis=-1))  # ``min`` is slow on short rows
    odds = count * np.exp((nearest[..., None] - distance) / 2)
    return np.asarray(odds / np.einsum("...c->...", odds)[..., None].clip(1e-300))


def _sum_squares(values: Floats) -> Floats:
    return np.asarray(np.einsum("...v,...v", values, values))
