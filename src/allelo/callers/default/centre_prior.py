"""Adapt the mixture prior on cluster centres and shapes to a cohort.

``fits`` is a flat array of the training markers' ``LABELLING`` records, each of which counts in
proportion to its probability.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from allelo.callers.default.model import BROAD_WEIGHT, MAX_COMPONENTS, MarkerPrior
from allelo.numerics.array_types import Array, Floats, Integers

MARKERS_PER_COMPONENT = 60
# Pseudo-counts, in markers, of the initial prior in each estimated mean and covariance.
TRAINED_COUNTS, GENERIC_COUNTS = (10.0, 20.0), (1.0, 4.0)
INITIAL_SHAPE_COUNT = 0.5
UNCONFIRMED_BROAD_WEIGHT = 0.15
"""The broad component's weight where no marker can confirm the others, as in a single sample."""
MIN_TRAINING_GAP = 1.5
"""The distance, in summed standard deviations, between the clusters of a training marker."""
_EM_STEPS = 4
_MIN_OBSERVED_COUNT = 0.5
_UNOBSERVED_VARIANCE = 1e6
_PATTERN_BITS = np.array([1, 2, 4])  # of the clusters that are observed


class _ObservedCentres(NamedTuple):
    """The centres of fits that are sorted by their pattern of observed clusters.

    Attributes
    ----------
    products : shape (fits, 49)
        The outer product of each fit's six coordinates, extended by a 1.
    variance : shape (fits, 6)
        Of the observed coordinates; 0 for the others.
    weight : shape (fits,)
    patterns, groups
        The patterns that occur, and the range of fits with each.
    """

    products: Floats
    variance: Floats
    weight: Floats
    patterns: Integers
    groups: list[slice]

    @classmethod
    def from_fits(cls, fits: Array, weight: Floats) -> Self:
        is_observed = fits["count"] > _MIN_OBSERVED_COUNT
        patterns, starts = np.unique(is_observed @ _PATTERN_BITS, return_index=True)
        extended = np.column_stack([fits["centre"].reshape(-1, 6), np.ones(len(fits))])
        products = np.einsum("ni,nj->nij", extended, extended).reshape(len(fits), -1)
        variance = (fits["centre_variance"][:, :, ::2] * is_observed[:, :, None]).reshape(-1, 6)
        groups = [slice(*bounds) for bounds in pairwise([*starts, len(fits)])]
        return cls(products, variance.astype(float), weight, patterns, groups)


def rescale_prior(prior: MarkerPrior, fits: Array) -> MarkerPrior:
    """Match the prior's mean strength and the scale of its shapes to those of ``fits``."""
    presence = fits["probability"][:, None] * fits["count"].clip(max=1)
    offsets = fits["centre"][:, :, 1] - prior.weights @ prior.means[:, :, 1]
    offset = np.sum(presence * offsets) / (presence.sum() + 1)
    weights = _compute_shape_weights(fits)[:, :, None]
    log_variances = np.tensordot(prior.weights, np.log(prior.shapes[:, :, [0, 2]]), 1)
    log_ratios = np.log(fits["covariance"][:, :, [0, 2]]) - log_variances
    xx, yy = np.exp((weights * log_ratios).sum(axis=(0, 1)) / (weights.sum() + 1))
    shapes = prior.shapes * [xx, np.sqrt(xx * yy), yy]
    return replace(prior, means=prior.means + np.array([0, offset]), shapes=shapes)


def update_centre_prior(
    prior: MarkerPrior, initial: MarkerPrior, fits: Array, *, trust_labels: bool = False
) -> MarkerPrior:
    """Refit the mixture over centres by EM, and the shapes, with ``initial`` as the regulariser.

    The centres of empty clusters are missing data. Unless ``trust_labels``, centres are estimated
    only from markers with both homozygotes: the others owe their labels to the prior, and would
    reinforce its errors. The broad first component keeps its centres.
    """
    deviation = np.sqrt(fits["covariance"][:, :, 0])
    min_gaps = MIN_TRAINING_GAP * (deviation[:, 1:] + deviation[:, :-1])
    is_distinct = np.diff(fits["centre"][:, :, 0]) > min_gaps
    fits = fits.compress(is_distinct[:, 0] & is_distinct[:, 1])  # a mask would copy field by field
    if len(fits) == 0:
        return prior
    is_observed = fits["count"] > _MIN_OBSERVED_COUNT
    is_identifiable = (is_observed[:, 0] & is_observed[:, 2]) | trust_labels
    prior = _split_component(prior, fits.compress(is_identifiable))
    order = np.argsort(is_observed @ _PATTERN_BITS, kind="stable")
    fits = fits.take(order)
    centres = _ObservedCentres.from_fits(fits, fits["probability"] * is_identifiable[order])
    for _ in range(_EM_STEPS):
        prior, membership = _run_em_step(prior, initial, centres)
    weights = _compute_shape_weights(fits) * membership[:, :, None]
    weights = np.concatenate([weights.sum(axis=0)[None], weights])  # the broad component has all
    initial_shapes = initial.shapes.take(np.arange(len(weights)), axis=0, mode="clip")
    return replace(prior, shapes=_average_shapes(fits["covariance"], weights, initial_shapes))


def _run_em_step(
    prior: MarkerPrior, initial: MarkerPrior, centres: _ObservedCentres
) -> tuple[MarkerPrior, Floats]:
    """Update the narrow components. Also return every fit's membership: shape (k, fits)."""
    means, products, groups = prior.means[1:].reshape(-1, 6), centres.products, centres.groups
    density_forms, imputation, conditional = _condition_on_observed(
        means, prior.covariances[1:], centres.patterns
    )
    log_density = np.hstack(
        [form @ products[group].T for form, group in zip(density_forms, groups, strict=True)]
    )
    membership = prior.weights[1:, None] * np.exp(log_density - log_density.max(axis=0))
    membership /= membership.sum(axis=0)
    mass = membership * centres.weight
    moments = np.stack([mass[:, group] @ products[group] for group in groups])
    moments = moments.reshape(len(groups), len(means), 7, 7)
    counts = mass.sum(axis=1)

    mean_count, covariance_count = GENERIC_COUNTS if _is_generic(initial) else TRAINED_COUNTS
    step = mean_count * (initial.means[1:].reshape(-1, 6) - means)
    step = (step + (imputation @ moments)[..., -1].sum(axis=0)) / (counts[:, None] + mean_count)
    imputation[..., -1] -= step
    scatter = (imputation @ moments @ imputation.mT + moments[..., -1:, -1:] * conditional).sum(0)
    scatter += (mass @ centres.variance)[:, :, None] * np.eye(6)
    covariances = scatter + covariance_count * initial.covariances[1:]
    covariances /= (counts + covariance_count)[:, None, None]
    weights = counts + covariance_count * initial.weights[1:]
    confirmation = min(counts.sum() / MARKERS_PER_COMPONENT, 1)
    broad_weight = np.interp(confirmation, [0, 1], [UNCONFIRMED_BROAD_WEIGHT, BROAD_WEIGHT])
    updated = replace(
        prior,
        weights=np.append(broad_weight, (1 - broad_weight) * weights / weights.sum()),
        means=np.concatenate([prior.means[:1], (means + step).reshape(-1, 3, 2)]),
        covariances=np.concatenate([prior.covariances[:1], covariances]),
    )
    return updated, membership


def _is_generic(prior: MarkerPrior) -> bool:
    """Return whether ``prior`` has only the broad component and one other."""
    return len(prior.weights) == 2


def _split_component(prior: MarkerPrior, fits: Array) -> MarkerPrior:
    """Divide a generic prior's one narrow component by the separation of the homozygotes."""
    n_components = min(int(fits["probability"].sum()) // MARKERS_PER_COMPONENT, MAX_COMPONENTS)
    if not _is_generic(prior) or n_components < 2:
        return prior
    order = np.argsort(fits["centre"][:, 2, 0] - fits["centre"][:, 0, 0], kind="stable")
    means = [fits["centre"][part].mean(axis=0) for part in np.array_split(order, n_components)]
    repeats = [1, n_components]
    return replace(
        prior,
        weights=(prior.weights / repeats).repeat(repeats),
        means=np.stack([prior.means[0], *means]),
        covariances=prior.covariances.repeat(repeats, axis=0),
    )


def _condition_on_observed(
    means: Floats, covariances: Floats, patterns: Integers
) -> tuple[Floats, Floats, Floats]:
    """Condition each of k components on each pattern of observed clusters.

    Returns
    -------
    density_forms : shape (patterns, k, 49)
        Give the log density from ``_ObservedCentres.products``, up to a constant for each fit.
    imputation : shape (patterns, k, 6, 7)
        Gives the residuals from the extended coordinates, with conditional means where unobserved.
    conditional : shape (patterns, k, 6, 6)
        The conditional covariance.
    """
    is_missing = (patterns[:, None] & _PATTERN_BITS.repeat(2)) == 0
    inflated = covariances + _UNOBSERVED_VARIANCE * is_missing[:, None, :, None] * np.eye(6)
    centring = np.dstack([np.broadcast_to(np.eye(6), covariances.shape), -means])
    precisions = np.linalg.inv(inflated)
    forms, gain = centring.mT @ precisions @ centring, covariances @ precisions
    forms[..., -1, -1] += np.linalg.slogdet(inflated)[1]
    density_forms = -forms.reshape(len(patterns), len(means), -1) / 2
    return density_forms, gain @ centring, covariances - gain @ covariances


def _compute_shape_weights(fits: Array) -> Floats:
    """Return how well each cluster measures its own covariance, from 0 to 1: shape (fits, 3)."""
    return np.asarray(fits["probability"][:, None] * (fits["count"] - 1).clip(0, 20) / 20)


def _average_shapes(shapes: Floats, weights: Floats, prior_shapes: Floats) -> Floats:
    """Return covariances (k, 3, 3) of weighted geometric mean variances and mean correlation."""

    def decompose_shapes(values: Floats) -> Floats:
        xx, xy, yy = np.moveaxis(values, -1, 0)
        return np.stack([np.log(xx), xy / np.sqrt(xx * yy), np.log(yy)])

    sums = (decompose_shapes(shapes).transpose(2, 0, 1) @ weights.T).transpose(1, 2, 0)
    sums += INITIAL_SHAPE_COUNT * decompose_shapes(prior_shapes)
    log_xx, correlation, log_yy = sums / (weights.sum(axis=1) + INITIAL_SHAPE_COUNT)
    covariance = correlation * np.exp((log_xx + log_yy) / 2)
    return np.stack([np.exp(log_xx), covariance, np.exp(log_yy)], axis=-1)
