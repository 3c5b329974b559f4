"""The E step: the likelihood of a sample's APEX readings at a marker, under each genotype.

A reading's mean is the genotype's centre, scaled by the amount of PCR product, which is common to
the sample's probes. Alternatively it is an outlier, and uninformative. Each SIMD lane holds one
observation, and each marker has the same number of rows in a lane buffer. ``g`` indexes a genotype,
and ``r`` a reading: allele ``r % 2`` of probe set ``r // 2``.
"""

import math

import numpy as np

from allelo.callers.apex.readings import APEX_SIGNAL_FLOOR
from allelo.genetics.apex_design import APEX_PROBE_SETS
from allelo.numerics.array_types import Array, Floats
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.simd import (
    Lanes,
    LaneView,
    ScalarView,
    allocate_local_lanes,
    broadcast_lanes,
    exp_lanes,
    log_lanes,
    select_lanes,
    view_lanes,
    view_scalars,
)

N_SETS = len(APEX_PROBE_SETS)
N_READINGS = 2 * N_SETS
_BY_READING = "f4", (3, N_READINGS)

CLUSTERS = np.dtype(
    [
        ("centre", *_BY_READING),  # each genotype's mean reading
        ("centre_variance", *_BY_READING),  # the posterior variance of that mean
        ("noise", *_BY_READING),  # the variance of the readings about it
        ("frequency", "f4", 3),  # of each genotype; all 0 for a marker without signal
    ]
)
"""The fitted parameters of one marker."""
POINT = np.dtype(
    [
        ("reading", "f4", N_READINGS),  # 0 where missing
        ("is_present", "f4", N_READINGS),
        ("has_data", "f4"),
        ("ploidy_odds", "f4", 3),
        ("known_odds", "f4", 3),
    ]
)
"""One observation of one marker."""
POINT_STATE = np.dtype(
    [
        ("background_density", "f4", N_SETS),  # of each probe set, without DNA
        ("log_failure", "f4"),  # the log joint probability of the readings and a failed PCR
        ("log_product", "f4", 3),  # the log amount of PCR product, given each genotype
        ("adjusted", *_BY_READING),  # the reading, corrected for that amount
        ("precision", *_BY_READING),  # with which ``adjusted`` entered the last M step
    ]
)
POINT_FIT = np.dtype(
    [
        ("posterior", "f4", 3),  # without ``known_odds``
        ("log_joint", "f4", 3),  # which ranks the genotypes even where posteriors underflow
        ("log_density", "f4", (3, N_SETS)),
    ]
)
SUMS = np.dtype(
    [
        ("size", "f4", 3),
        ("count", *_BY_READING),  # of the readings that are no outliers
        ("weight", *_BY_READING),  # the same, with Student's weights, which the rest also have
        ("offset", *_BY_READING),  # of ``adjusted`` from the centre
        ("square", *_BY_READING),  # of that offset, plus its variance from the amount of product
    ]
)
"""The sufficient statistics of one marker's M step."""
_TERMS = np.dtype(
    [
        ("log_likelihood", "f4", 3),
        ("product_variance", "f4", 3),  # the posterior variance of ``log_product``
        ("membership", "f4", 3),  # the posterior with ``known_odds``, which the M step uses
        ("slope", *_BY_READING),  # the derivative of the reading's mean by ``log_product``
        ("inlier_probability", *_BY_READING),
        ("student_weight", *_BY_READING),  # relative to a Gaussian's
        ("residual", "f4", N_READINGS),  # this and the next: of the current genotype
        ("variance", "f4", N_READINGS),
    ]
)

# Student t distributions: degrees of freedom, and the standard density at 0.
_READING_DOF, _READING_PEAK = 7.0, 0.385
_PRODUCT_DOF, _PRODUCT_PEAK, _PRODUCT_VARIANCE = 4.0, 0.375, 0.4**2
_PRODUCT_RIDGE = 0.5
# Dust and mispriming add signal more often than both spots lose it.
_HIGH_OUTLIER_DENSITY, _LOW_OUTLIER_DENSITY = 0.01, 0.0003
_DROPOUT_PROBABILITY = 0.003  # of a whole probe set, which is one event and not two outliers
_LOG_FAILURE_PROBABILITY = math.log(0.002)  # of the PCR
_BACKGROUND_VARIANCE = 0.3**2
_MIN_FREQUENCY = 1e-6
_MIN_MEMBERSHIP = 1e-12  # smaller ones lead to slow subnormal products
_MAX_LEVERAGE = 0.99


@compile_kernel
def initialise_states(points: Floats, clusters: Array, background: Floats, states: Floats) -> None:
    """Fill the zeroed ``POINT_STATE`` buffer ``states``; see ``run_e_step`` for the arguments.

    ``background`` is from ``estimate_log_background``. The amount of product starts at a ridge
    estimate, which no one outlier can dominate.
    """
    for row in range(len(points)):
        marker = row * len(clusters) // len(points)
        point, state = view_lanes(points, POINT)[row], view_lanes(states, POINT_STATE)[row]
        state.log_failure = _LOG_FAILURE_PROBABILITY
        for probe_set in range(N_SETS):
            density = broadcast_lanes(1)
            for r in range(2 * probe_set, 2 * probe_set + 2):
                residual = point.reading[r] - background[marker, r]
                factor, _, _ = _compute_density(residual, broadcast_lanes(_BACKGROUND_VARIANCE))
                density *= select_lanes(point.is_present[r], factor, 1)
            state.background_density[probe_set] = density
            state.log_failure += log_lanes(density)
        for g in range(3):
            covariance, variance = broadcast_lanes(0), broadcast_lanes(_PRODUCT_RIDGE)
            for r in range(N_READINGS):
                centre = broadcast_lanes(view_scalars(clusters)[marker].centre[g, r])
                slope = max(1 - APEX_SIGNAL_FLOOR / exp_lanes(centre), 0) * point.is_present[r]
                covariance += slope * (point.reading[r] - centre)
                variance += slope * slope
            state.log_product[g] = covariance / variance


@compile_kernel
def run_e_step(points: Floats, clusters: Array, states: Floats, fits: Floats, sums: Floats) -> None:
    """Evaluate every point under the ``CLUSTERS`` of its marker, and update its state.

    Parameters
    ----------
    points, states, fits
        Lane buffers of ``POINT``, ``POINT_STATE`` and ``POINT_FIT``.
    sums
        A zeroed lane buffer of ``SUMS``, with a row for each marker.
    """
    terms = allocate_local_lanes(_TERMS)
    for row in range(len(points)):
        marker = row * len(clusters) // len(points)
        point, state = view_lanes(points, POINT)[row], view_lanes(states, POINT_STATE)[row]
        cluster, fit = view_scalars(clusters)[marker], view_lanes(fits, POINT_FIT)[row]
        for g in range(3):
            _compute_residuals(point, cluster, g, state, terms)
            _evaluate_probe_sets(point, state, g, terms, fit)
            _update_product(g, terms, state)
        _compute_posteriors(point, cluster, state, terms, fit)
        _accumulate_sums(cluster, terms, state, view_lanes(sums, SUMS)[marker])


@compile_subroutine
def _compute_residuals(
    point: LaneView, cluster: ScalarView, g: int, state: LaneView, terms: LaneView
) -> None:
    """Compare each reading with its leave-one-out centre, which is put in ``state.adjusted``.

    Without leaving it out, an observation in a small cluster would support its own assignment.
    """
    product = exp_lanes(state.log_product[g])
    for r in range(N_READINGS):
        leverage = min(cluster.centre_variance[g, r] * state.precision[g, r], _MAX_LEVERAGE)
        inflation = 1 / (1 - leverage)
        centre = (cluster.centre[g, r] - leverage * state.adjusted[g, r]) * inflation
        intensity = exp_lanes(centre)
        background = min(intensity, APEX_SIGNAL_FLOOR)
        signal = (intensity - background) * product
        state.adjusted[g, r], terms.slope[g, r] = centre, signal / (background + signal)
        terms.residual[r] = point.reading[r] - log_lanes(background + signal)
        terms.variance[r] = cluster.noise[g, r] + cluster.centre_variance[g, r] * inflation


@compile_subroutine
def _evaluate_probe_sets(
    point: LaneView, state: LaneView, g: int, terms: LaneView, fit: LaneView
) -> None:
    """Compute each probe set's density, as a mixture of its two readings and a dropout."""
    terms.log_likelihood[g] = 0
    for probe_set in range(N_SETS):
        density = broadcast_lanes(1)
        for r in range(2 * probe_set, 2 * probe_set + 2):
            factor, inlier, weight = _compute_density(terms.residual[r], terms.variance[r])
            density *= select_lanes(point.is_present[r], factor, 1)
            terms.inlier_probability[g, r] = point.is_present[r] * inlier / factor
            terms.student_weight[g, r] = weight
        total = density + _DROPOUT_PROBABILITY * state.background_density[probe_set]
        for r in range(2 * probe_set, 2 * probe_set + 2):
            terms.inlier_probability[g, r] *= density / total
        fit.log_density[g, probe_set] = log_lanes(total)
        terms.log_likelihood[g] += fit.log_density[g, probe_set]


@compile_subroutine
def _compute_density(residual: Lanes, variance: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the density of a Student t plus outliers, that of the t alone, and the t's weight."""
    base = variance / (variance + residual * residual * (1 / _READING_DOF))
    square = base * base
    inlier = _READING_PEAK * square * square / math.sqrt(variance)  # the power is (dof + 1) / 2
    outlier = select_lanes(residual > 0, _HIGH_OUTLIER_DENSITY, _LOW_OUTLIER_DENSITY)
    return inlier + outlier, inlier, base * (1 + 1 / _READING_DOF)


@compile_subroutine
def _update_product(g: int, terms: LaneView, state: LaneView) -> None:
    """Take a Gauss-Newton step in the amount of product, and integrate it out by Laplace's rule."""
    log_product, prior_scale = state.log_product[g], _PRODUCT_DOF * _PRODUCT_VARIANCE
    spread = 1 + log_product * log_product / prior_scale
    curvature = (_PRODUCT_DOF + 1) / prior_scale / spread
    gradient = -curvature * log_product
    for r in range(N_READINGS):
        precision = terms.inlier_probability[g, r] * terms.student_weight[g, r] / terms.variance[r]
        curvature += precision * terms.slope[g, r] * terms.slope[g, r]
        gradient += precision * terms.slope[g, r] * terms.residual[r]
    step = gradient / curvature
    for r in range(N_READINGS):
        state.adjusted[g, r] += terms.residual[r] - terms.slope[g, r] * step
    state.log_product[g], terms.product_variance[g] = log_product + step, 1 / curvature
    log_width = log_lanes(2 * math.pi * _PRODUCT_PEAK**2 / _PRODUCT_VARIANCE / curvature)
    terms.log_likelihood[g] += (log_width - (_PRODUCT_DOF + 1) * log_lanes(spread)) / 2


@compile_subroutine
def _compute_posteriors(
    point: LaneView, cluster: ScalarView, state: LaneView, terms: LaneView, fit: LaneView
) -> None:
    """Normalise over the genotypes and a failed PCR, without and with the known genotype."""
    maximum = state.log_failure
    prior_sum = known_prior_sum = odds_sum = known_odds_sum = broadcast_lanes(0)
    for g in range(3):
        prior = point.ploidy_odds[g] * max(broadcast_lanes(cluster.frequency[g]), _MIN_FREQUENCY)
        prior_sum += prior
        known_prior_sum += prior * point.known_odds[g]
        fit.log_joint[g] = terms.log_likelihood[g] + log_lanes(prior)
        maximum = max(maximum, fit.log_joint[g])
    for g in range(3):
        fit.posterior[g] = exp_lanes(fit.log_joint[g] - maximum)
        odds_sum += fit.posterior[g]
        known_odds_sum += fit.posterior[g] * point.known_odds[g]
    failure = exp_lanes(state.log_failure - maximum)
    for g in range(3):
        odds = point.has_data * fit.posterior[g]
        fit.posterior[g] = odds / (odds_sum + failure * prior_sum)
        odds *= point.known_odds[g]
        terms.membership[g] = odds / (known_odds_sum + failure * known_prior_sum)


@compile_subroutine
def _accumulate_sums(cluster: ScalarView, terms: LaneView, state: LaneView, sums: LaneView) -> None:
    for g in range(3):
        membership = terms.membership[g] * (terms.membership[g] > _MIN_MEMBERSHIP)
        product_variance = terms.product_variance[g]
        sums.size[g] += membership
        for r in range(N_READINGS):
            count, slope = membership * terms.inlier_probability[g, r], terms.slope[g, r]
            weight = count * terms.student_weight[g, r]
            offset = state.adjusted[g, r] - cluster.centre[g, r]
            sums.count[g, r] += count
            sums.weight[g, r] += weight
            sums.offset[g, r] += weight * offset
            sums.square[g, r] += weight * (offset * offset + slope * slope * product_variance)
            state.precision[g, r] = weight / cluster.noise[g, r]
