"""Fit a Student t mixture to the directions of an assay's wells, and adapt it to each plate.

A well's distance from the origin reflects its amount of DNA, so it is no evidence of a genotype.
It sets the precision of the direction, and accounts for the bend of a ray near the plateau.
"""

from typing import NamedTuple

import numpy as np

from allelo.callers.rays.coordinates import Wells, invert_contrast
from allelo.callers.rays.partition import Partition, build_partition
from allelo.callers.rays.segments import (
    MIN_VARIANCE,
    OUTLIER_DENSITY,
    compute_prior_variance,
    compute_student_density,
)
from allelo.numerics.array_types import Floats, Integers

N_ITERATIONS, N_PLATE_ITERATIONS = 4, 3
_BEND_RANGE = 0.4  # of the log radius about a cluster's own; a ray is straight beyond it
_MAX_BEND = 0.6  # of the gap to the next ray, which the bend points at
_SLOPE_VARIANCE = np.array([20, 8, 20], np.float32)[:, None, None] ** 2
_HALO_FRACTION = np.array([0.1, 0.03, 0.1], np.float32)[:, None, None]
"""Of each genotype's wells, those that scatter widely, as slightly contaminated ones do."""
_HALO_WIDTH, _PLATE_SHIFT = 0.125, 0.1
"""The scale of that scatter and the SD of a plate's shift, relative to the gap between rays."""
_HIDDEN_ODDS_PER_VARIANCE = 0.001
"""A wide cluster may hide the next genotype: the odds of that, per square degree of excess."""
_VARIANCE_DOF, _PRIOR_WELLS = 10, 1.0  # the weights of the priors on scale and on proportions


class Rays(NamedTuple):
    """The clusters AA, AB and BB. Every array is float32 of shape (3, markers, groups of wells).

    Attributes
    ----------
    weight
        The proportion of wells.
    angle, angle_variance
        The centre's angle, and the variance of that estimate.
    variance
        The squared scale of the wells' angles, at a precision of 1.
    log_radius
        Of the centre.
    slope, slope_variance
        The change in angle per unit of log radius around the centre, and that estimate's variance.
    """

    weight: Floats
    angle: Floats
    angle_variance: Floats
    variance: Floats
    log_radius: Floats
    slope: Floats
    slope_variance: Floats


class RayModel(NamedTuple):
    """The fitted clusters of each marker, which are all zero if it has no well with a signal.

    Attributes
    ----------
    parameters : shape (markers, 3, fields of ``Rays``)
    label_probability : shape (markers, 3, 3)
        For each cluster, the probability of each genotype.
    """

    parameters: Floats
    label_probability: Floats


def fit_rays(wells: Wells, partition: Partition, n_iterations: int = N_ITERATIONS) -> RayModel:
    """Fit the wells of all plates together, starting from ``partition``.

    A genotype without wells keeps the position and uncertainty that the chemistry implies.
    """
    mean, variance = (values[..., None] for values in partition.centres)
    sd, ones = np.sqrt(variance[:, 0]), np.ones_like(mean[:, 0])
    low, angle, high = (invert_contrast(mean[:, 0] + z * sd) for z in (-1, 0, 1))
    angle_variance = ((high - low) / 2) ** 2 + 1
    n_wells = np.sign(wells.precision).sum(axis=1, keepdims=True)
    bend = mean[:, 1], 0 * ones, _SLOPE_VARIANCE * ones
    prior = Rays(ones / 3, angle, angle_variance, compute_prior_variance(n_wells) * ones, *bend)
    sizes = np.array([len(wells.plate)])
    is_member = (partition.genotype == np.arange(3)[:, None, None]) & (wells.precision > 0)
    membership = is_member.astype(np.float32)
    # Rays start straight, or a stray well would bend its ray before it could be weighted down.
    straight = prior._replace(slope_variance=ones)
    rays = _update_rays(
        wells,
        sizes,
        straight if n_iterations else prior,
        prior,
        membership,
        membership * wells.precision,
    )
    rays = _run_em(wells, sizes, prior, rays, n_iterations)
    has_wells = is_member.any(axis=(0, 2))[:, None, None]
    parameters = np.concatenate(rays, axis=2).swapaxes(0, 1)
    return RayModel(parameters * has_wells, partition.label_probability * has_wells)


def fit_rays_to_calls(wells: Wells, genotypes: Integers) -> RayModel:
    """Return the clusters of these calls, of shape (markers, wells); negative ones are ignored."""
    return fit_rays(wells, build_partition(wells, genotypes), n_iterations=0)


def compute_memberships(wells: Wells, model: RayModel, *, adapt: bool) -> Floats:
    """Return each cluster's probability, of shape (markers, wells, 3); the rest is an outlier's.

    With ``adapt``, the clusters are first fitted to each plate, with ``model`` as their prior.
    """
    parameters = np.where(model.parameters.any(axis=2, keepdims=True), model.parameters, 1)
    rays = Rays(*parameters.T[..., None].astype(np.float32))
    order = np.argsort(wells.plate, kind="stable")
    wells = Wells._make(values.take(order, axis=-1) for values in wells)
    sizes = np.array([len(order)])
    if adapt:
        sizes = np.unique(wells.plate, return_counts=True)[1]
        shift_variance = (_PLATE_SHIFT * _measure_gaps(rays)) ** 2
        prior = rays._replace(
            angle_variance=rays.angle_variance + shift_variance,
            slope_variance=rays.slope_variance + 4 * shift_variance,
        )
        rays = _run_em(wells, sizes, prior, prior, N_PLATE_ITERATIONS)
    membership, _ = _assign_wells(wells, sizes, rays, is_final=True)
    return np.moveaxis(membership, 0, 2).take(np.argsort(order), axis=1)


def _run_em(wells: Wells, sizes: Integers, prior: Rays, rays: Rays, n_iterations: int) -> Rays:
    """Fit each group of consecutive wells; ``sizes`` has the number of wells in each."""
    for _ in range(n_iterations):
        rays = _update_rays(wells, sizes, prior, rays, *_assign_wells(wells, sizes, rays))
    return rays


def _expand_groups(values: Floats, sizes: Integers) -> Floats:
    return values if values.shape[2] == 1 else values.repeat(sizes, axis=2)


def _measure_gaps(rays: Rays) -> Floats:
    """Return each cluster's angle to its nearest neighbour."""
    gaps = np.abs(np.diff(rays.angle, axis=0))
    return np.stack([gaps[0], gaps.min(axis=0), gaps[1]])


def _compute_radial_offsets(wells: Wells, sizes: Integers, rays: Rays) -> Floats:
    """Return each well's log radius relative to each cluster's, within the range of its bend."""
    limit = (_MAX_BEND * _measure_gaps(rays) / np.abs(rays.slope).clip(1)).clip(max=_BEND_RANGE)
    offset = wells.log_radius - _expand_groups(rays.log_radius, sizes)
    return np.asarray(np.minimum(offset.clip(-_BEND_RANGE), _expand_groups(limit, sizes)))


def _assign_wells(
    wells: Wells, sizes: Integers, rays: Rays, *, is_final: bool = False
) -> tuple[Floats, Floats]:
    """E step: return each well's membership of each cluster, and its weight in the M step."""
    weight, angle, angle_variance, variance, _, slope, _ = (
        _expand_groups(values, sizes) for values in rays
    )
    residual = wells.angle - angle - slope * _compute_radial_offsets(wells, sizes, rays)
    if is_final:  # no genotype lies beyond a homozygote
        residual[0], residual[2] = residual[0].clip(min=0), residual[2].clip(max=0)
    precision = wells.precision / (variance + angle_variance * wells.precision)
    density, robust_weight = compute_student_density(residual * residual, precision)
    if is_final:
        halo = (_HALO_WIDTH * _measure_gaps(rays)) ** 2
        halo_precision = precision / (1 + _expand_groups(halo, sizes) * precision)
        kernel = np.exp((-0.5 * residual**2 * halo_precision).clip(-50))
        density += _HALO_FRACTION * np.sqrt(halo_precision / (2 * np.pi)) * kernel
    density *= weight
    if is_final:
        n_wells = np.sign(wells.precision).sum(axis=1, keepdims=True)
        excess = (variance - compute_prior_variance(n_wells)).clip(0)
        hidden = density * (_HIDDEN_ODDS_PER_VARIANCE * excess)
        density += np.stack([hidden[1], hidden[0] + hidden[2], hidden[1]])
    density[1] *= wells.ploidy != 1
    membership = density / (density.sum(axis=0) + OUTLIER_DENSITY)
    return membership, membership * robust_weight * wells.precision


def _update_rays(
    wells: Wells, sizes: Integers, prior: Rays, rays: Rays, membership: Floats, weight: Floats
) -> Rays:
    """M step: return the posterior mode of each group's clusters."""

    def sum_groups(terms: Floats) -> Floats:
        return np.add.reduceat(terms, sizes.cumsum() - sizes, axis=2)

    offset = _compute_radial_offsets(wells, sizes, rays)
    deviation = wells.angle - _expand_groups(prior.angle, sizes)
    weighted_offset, weighted_deviation = weight * offset, weight * deviation
    count, mass = sum_groups(membership), sum_groups(weight)
    sum_x, sum_xx = sum_groups(weighted_offset), sum_groups(weighted_offset * offset)
    sum_y, sum_yy = sum_groups(weighted_deviation), sum_groups(weighted_deviation * deviation)
    sum_xy = sum_groups(weighted_offset * deviation)

    # Ridge regression of the deviation (y) on the radial offset (x), towards the prior.
    total, ridge = mass + rays.variance / prior.angle_variance, rays.variance / prior.slope_variance
    slope = (sum_xy - sum_x * sum_y / total + ridge * prior.slope) / (
        sum_xx - sum_x**2 / total + ridge
    )
    shift = (sum_y - slope * sum_x) / total
    scatter = sum_yy + shift * (shift * mass - 2 * sum_y)
    scatter += slope * (slope * sum_xx - 2 * sum_xy + 2 * shift * sum_x)
    variance = (scatter + _VARIANCE_DOF * prior.variance) / (count + _VARIANCE_DOF)
    radial_shift = sum_x / (mass + 1)
    return Rays(
        weight=(count + _PRIOR_WELLS * prior.weight) / (count.sum(axis=0) + _PRIOR_WELLS),
        angle=prior.angle + shift + slope * radial_shift,
        angle_variance=rays.variance / total,
        variance=variance.clip(MIN_VARIANCE),
        log_radius=rays.log_radius + radial_shift,
        slope=slope,
        slope_variance=rays.variance / (sum_xx - sum_x**2 / total + ridge),
    )
