"""The E step, which reduces the points to sufficient statistics, one tile at a time."""

import math

import numpy as np

from allelo.callers.default.kernels.state import NULL, OUTLIER, EmState, get_log_signal
from allelo.callers.default.model import MAX_FACTORS
from allelo.numerics.jit import compile_subroutine
from allelo.numerics.simd import (
    Lanes,
    LaneView,
    allocate_local_lanes,
    broadcast_lanes,
    invert_root_lanes,
    log_lanes,
)

DEGREES_OF_FREEDOM = 6  # makes the density a fourth power, which needs no exponential
MAX_STUDENT_WEIGHT = (DEGREES_OF_FREEDOM + 2) / DEGREES_OF_FREEDOM  # of a point at the centre
OUTLIER_DENSITY = 0.01
NULL_CONTRAST_VARIANCE, NULL_STRENGTH_VARIANCE = 0.3, 0.15
# A tail's mean and standard deviation, as fractions of the distance to its channel's other level.
NONSPECIFIC_OFFSET, NONSPECIFIC_WIDTH = 0.45, 0.3
WEAK_HETEROZYGOTE_OFFSET, WEAK_HETEROZYGOTE_WIDTH = 0.6, 0.25
WEAK_HOMOZYGOTE_OFFSET, WEAK_HOMOZYGOTE_WIDTH = 0.4, 0.18
_MIN_WEIGHT = 1e-12  # keeps the statistics of an empty cluster clear of slow subnormal numbers

_STUDENT = np.dtype([("peak", "f4"), ("u", "f4", 3), ("v", "f4", 2)])
"""The density is peak / (1 + u^2 + v^2)^4, where u is linear in (x, y, 1) and v in (y, 1)."""
DENSITIES = np.dtype([("centre", "f4", (3, 2)), ("parts", _STUDENT, (3, 3)), ("null", _STUDENT)])
"""The mixture in one batch. A genotype's parts are its core and its tails along A and B."""
_FACTOR_SUMS = np.dtype([("mass", "f4", MAX_FACTORS)])


@compile_subroutine
def _set_student(
    student: LaneView, weight: Lanes, x: Lanes, y: Lanes, xx: Lanes, xy: Lanes, yy: Lanes
) -> None:
    """Fold a weight, a centre and a covariance into coefficients that minimise work per point."""
    inverse_root = invert_root_lanes(xx * yy - xy * xy)
    vy = invert_root_lanes(yy * DEGREES_OF_FREEDOM)
    ux, uy = inverse_root * vy * yy, -inverse_root * vy * xy
    student.peak = max(weight, 1e-20) * inverse_root * (1 / (2 * math.pi))
    student.u[0], student.u[1], student.u[2] = ux, uy, -(ux * x + uy * y)
    student.v[0], student.v[1] = vy, -vy * y


@compile_subroutine
def set_densities(state: EmState, b: int, densities: LaneView) -> None:
    """Set the ``DENSITIES`` of batch ``b``. Those of a genotype are relative to its centre.

    A tail points towards the heterozygote's intensity if the genotype lacks the channel's allele,
    and towards background otherwise.
    """
    fit, shift = state.run.fit, state.effects[b].posterior
    for g in range(3):
        for axis in range(2):
            hemizygous = state.batches[b].is_hemizygous * fit.hemizygous_shift[g, axis]
            densities.centre[g, axis] = fit.centre[g, axis] + shift.shift[g, axis] + hemizygous
        # The predictive covariance adds the posterior variance of each term of the centre.
        xx = fit.covariance[g, 0] + fit.centre_variance[g, 0] + shift.variance[g, 0]
        xy = fit.covariance[g, 1] + fit.centre_variance[g, 1] + shift.variance[g, 1]
        yy = fit.covariance[g, 2] + fit.centre_variance[g, 2] + shift.variance[g, 2]
        for k in range(state.n_factors):
            loading = state.effects[state.n_batches + k].posterior.variance[g]
            xx, xy, yy = xx + loading[0], xy + loading[1], yy + loading[2]
        for part in range(3):
            sign, fraction = 2 * part - 3, 1 - fit.tail[g, 0] - fit.tail[g, 1]
            step = width = broadcast_lanes(0)
            if part:
                noncarrier, fraction = 1 - sign, fit.tail[g, part - 1]
                target = get_log_signal(fit, 1 if g == noncarrier else noncarrier, sign)
                length = target - get_log_signal(fit, g, sign)
                if g == noncarrier:
                    step, width = NONSPECIFIC_OFFSET * length, NONSPECIFIC_WIDTH * length
                elif g == 1:
                    step = WEAK_HETEROZYGOTE_OFFSET * length
                    width = WEAK_HETEROZYGOTE_WIDTH * length
                else:
                    step, width = WEAK_HOMOZYGOTE_OFFSET * length, WEAK_HOMOZYGOTE_WIDTH * length
            student, weight = densities.parts[g, part], fit.weight[g] * fraction
            variance = width * width
            tail_xx, tail_xy, tail_yy = xx + variance, xy + sign / 2 * variance, yy + variance / 4
            _set_student(student, weight, sign * step, step / 2, tail_xx, tail_xy, tail_yy)
    # A null has in each channel the background intensity of the opposite homozygote.
    null_a, null_b = get_log_signal(fit, 2, -1), get_log_signal(fit, 0, 1)
    x, y = null_b - null_a, (null_a + null_b) / 2
    xx, yy = broadcast_lanes(NULL_CONTRAST_VARIANCE), broadcast_lanes(NULL_STRENGTH_VARIANCE)
    _set_student(densities.null, fit.weight[NULL], x, y, xx, broadcast_lanes(0), yy)


@compile_subroutine
def _compute_divisor(student: LaneView, x: Lanes, y: Lanes, variance: Lanes) -> Lanes:
    """Return the d for which the density is ``variance`` cubed times ``peak`` / d^4.

    ``variance`` is the sample's, relative to the cohort. Its factor is common to all classes, so it
    is left out.
    """
    u = student.u[0] * x + (student.u[1] * y + student.u[2])
    v = student.v[0] * y + student.v[1]
    return u * u + (v * v + variance)


@compile_subroutine
def _raise_to_fourth(value: Lanes) -> Lanes:
    square = value * value
    return square * square


@compile_subroutine
def _evaluate_cluster(state: EmState, densities: LaneView, g: int, start: int, stop: int) -> None:
    """Set the tile's terms of cluster ``g``. Weights and parts are relative to their ``peak``."""
    centre, parts = densities.centre[g], densities.parts[g]
    for i in range(start, stop):
        point, slot, term = state.points[i], state.slots[i], state.tile[i - start].terms[g]
        dx, dy = point.position[0] - centre[0], point.position[1] - centre[1]
        for k in range(state.n_factors):
            loading = state.effects[state.n_batches + k].posterior.shift[g]
            dx, dy = dx - loading[0] * slot.factor[k], dy - loading[1] * slot.factor[k]
        core = _compute_divisor(parts[0], dx, dy, slot.variance)
        tail_a = _compute_divisor(parts[1], dx, dy, slot.variance)
        tail_b = _compute_divisor(parts[2], dx, dy, slot.variance)
        inverse = 1 / (tail_a * tail_b * core)  # one division serves all three
        inverse_core, inverse_tails = inverse * (tail_a * tail_b), inverse * core
        term.x, term.y, term.parts[0] = dx, dy, _raise_to_fourth(inverse_core)
        term.weight = term.parts[0] * inverse_core
        term.parts[1] = _raise_to_fourth(inverse_tails * tail_b)
        term.parts[2] = _raise_to_fourth(inverse_tails * tail_a)


@compile_subroutine
def _sum_parts(densities: LaneView, point: LaneView, g: int) -> Lanes:
    """Return the density of genotype ``g`` at a point of the tile."""
    parts, students = point.terms[g].parts, densities.parts[g]
    return parts[0] * students[0].peak + parts[1] * students[1].peak + parts[2] * students[2].peak


@compile_subroutine
def evaluate_tile(state: EmState, densities: LaneView, start: int, stop: int) -> None:
    """Fill the tile from slots ``start`` to ``stop``, and sum the exposures and the uncalled.

    Each step has its own short loop, whose iterations the processor can overlap.
    """
    for g in range(3):
        _evaluate_cluster(state, densities, g, start, stop)
    fit, sums = state.run.fit, state.sums
    homozygote_weight, heterozygote_weight = fit.weight[0] + fit.weight[2], fit.weight[1]
    inverse_odds = homozygote_weight / heterozygote_weight
    genotype_weight = 1 - fit.weight[NULL] - fit.weight[OUTLIER]
    homozygote_exposure = heterozygote_exposure = n_null = n_outliers = 0.0
    for i in range(start, stop):
        point, slot, target = state.points[i], state.slots[i], state.tile[i - start]
        null = _compute_divisor(densities.null, point.position[0], point.position[1], slot.variance)
        odds = min(slot.heterozygosity, slot.max_odds * inverse_odds)
        prior_total = homozygote_weight + heterozygote_weight * odds
        inverse = 1 / (null * prior_total)
        null, prior_scale = _raise_to_fourth(inverse * prior_total), inverse * null
        null, outlier = null * densities.null.peak, fit.weight[OUTLIER] * slot.outlier_density
        genotypes = 0.0
        for g in range(3):
            genotypes += _sum_parts(densities, target, g) * (odds if g == 1 else 1)
        target.density = genotypes * (genotype_weight * prior_scale) + (null + outlier)
        scale = point.weight / target.density
        normaliser = scale * (genotype_weight * prior_scale)
        target.normaliser[0], target.normaliser[1] = normaliser, normaliser * odds
        exposure = normaliser * (genotypes * prior_scale)
        homozygote_exposure += exposure
        heterozygote_exposure += exposure * odds
        n_null, n_outliers = n_null + null * scale, n_outliers + outlier * scale
    for g in range(3):
        sums.exposure[g] += heterozygote_exposure if g == 1 else homozygote_exposure
    sums.n_uncalled[0] += n_null
    sums.n_uncalled[1] += n_outliers


@compile_subroutine
def sum_log_likelihood(state: EmState, start: int, stop: int) -> Lanes:
    """Return the log likelihood of the evaluated tile, up to a constant."""
    total = 0.0
    for i in range(start, stop):
        total += state.points[i].weight * log_lanes(state.tile[i - start].density)
    return total


@compile_subroutine
def add_tile_counts(state: EmState, densities: LaneView, size: int) -> None:
    """Add the evaluated tile's posteriors to the counts, and normalise its weights."""
    for g in range(3):
        students, n_core, n_tail_a, n_tail_b = densities.parts[g], 0.0, 0.0, 0.0
        weight_scale = MAX_STUDENT_WEIGHT * students[0].peak
        for i in range(size):
            term, normaliser = state.tile[i].terms[g], state.tile[i].normaliser[g & 1]
            term.weight = term.weight * (weight_scale * normaliser) + _MIN_WEIGHT
            n_core += term.parts[0] * normaliser
            n_tail_a += term.parts[1] * normaliser
            n_tail_b += term.parts[2] * normaliser
        state.sums.n_core[g] += n_core * students[0].peak
        state.sums.n_tail[g, 0] += n_tail_a * students[1].peak
        state.sums.n_tail[g, 1] += n_tail_b * students[2].peak


@compile_subroutine
def write_tile_posteriors(state: EmState, densities: LaneView, start: int, stop: int) -> None:
    """Write the evaluated tile's posteriors to its observations in ``state.columns``."""
    for i in range(start, stop):
        point, slot = state.tile[i - start], state.slots[i]
        for g in range(3):
            normaliser = point.normaliser[g & 1] * (np.float32(1) / slot.weight)
            state.columns[3 * slot.observation + g] = _sum_parts(densities, point, g) * normaliser


@compile_subroutine
def label_tile(
    state: EmState, start: int, stop: int, null_limit: Lanes, central: tuple[float, float]
) -> None:
    """Replace the first ``evaluate_tile``, by labelling the points with the run's thresholds.

    Points with a contrast in ``central`` and both log2 channels below ``null_limit`` start as
    nulls, so that they cannot seed AB. Points in the margins start in the tails of weak alleles.
    """
    run, sums = state.run, state.sums
    low, high, margin = run.thresholds[0], run.thresholds[1], run.margin
    for i in range(start, stop):
        point, slot, terms = state.points[i], state.slots[i], state.tile[i - start].terms
        x, y = point.position[0], point.position[1]
        is_null = (x > central[0]) * (x < central[1]) * (y + abs(x) / 2 < null_limit)
        weight = point.weight * (1 - is_null)
        labels = x < low - margin, (x >= low + margin) * (x < high - margin), x >= high + margin
        tail_weight = weight * (1 - labels[0] - labels[1] - labels[2]) / 4
        for g in range(3):
            terms[g].x, terms[g].y = x - run.fit.centre[g, 0], y - run.fit.centre[g, 1]
            terms[g].weight = weight * labels[g] * (np.float32(1) / slot.variance)
            sums.n_core[g] += weight * labels[g]
            sums.exposure[g] += weight * (slot.heterozygosity if g == 1 else np.float32(1))
        for g in range(2):
            sums.n_tail[g, 0] += tail_weight
            sums.n_tail[g + 1, 1] += tail_weight
        sums.n_uncalled[0] += point.weight * is_null


@compile_subroutine
def add_tile_moments(state: EmState, b: int, start: int, stop: int) -> None:
    """Add the tile, which has slots ``start`` to ``stop`` of batch ``b``, to the statistics."""
    batch, cross = state.effects[b], allocate_local_lanes(_FACTOR_SUMS)
    for g in range(3):
        mass = sx = sy = sxx = sxy = syy = 0.0
        for i in range(stop - start):
            term = state.tile[i].terms[g]
            weight, dx, dy = term.weight, term.x, term.y
            wx, wy = weight * dx, weight * dy
            mass, sx, sy = mass + weight, sx + wx, sy + wy
            sxx, sxy, syy = sxx + wx * dx, sxy + wx * dy, syy + wy * dy
        batch.mass[g] += mass
        batch.residual[g, 0] += sx
        batch.residual[g, 1] += sy
        state.sums.scatter[g, 0] += sxx
        state.sums.scatter[g, 1] += sxy
        state.sums.scatter[g, 2] += syy
        for k in range(state.n_factors):
            mass = sx = sy = 0.0
            for other in range(MAX_FACTORS):  # a constant bound keeps the sums in registers
                cross.mass[other] = 0
            for i in range(stop - start):
                term, score = state.tile[i].terms[g], state.slots[start + i].factor
                weight = term.weight * score[k]
                mass += weight
                sx, sy = sx + weight * term.x, sy + weight * term.y
                for other in range(MAX_FACTORS):
                    cross.mass[other] += weight * score[other]
            factor = state.effects[state.n_batches + k]
            batch.factor_mass[g, k] += mass
            factor.residual[g, 0] += sx
            factor.residual[g, 1] += sy
            for other in range(MAX_FACTORS):
                factor.factor_mass[g, other] += cross.mass[other]
            factor.mass[g] = factor.factor_mass[g, k]
