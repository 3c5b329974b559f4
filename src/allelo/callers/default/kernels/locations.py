"""The M step for the clusters' locations: centres, factor loadings, and shifts by batch."""

import numpy as np

from allelo.callers.default.dtypes import SHIFT
from allelo.callers.default.kernels.state import (
    FIRST_BATCH,
    FIRST_FACTOR,
    HEMIZYGOUS,
    PLATE,
    EmState,
)
from allelo.callers.default.model import MAX_COMPONENTS
from allelo.numerics.jit import compile_subroutine
from allelo.numerics.simd import (
    Lanes,
    LaneView,
    ScalarView,
    allocate_local_lanes,
    broadcast_lanes,
    exp_lanes,
    invert_lanes,
    invert_root_lanes,
    log_lanes,
)

SENSITIVITY_COUNT = 6.0
"""The pseudo-count, in observations, of the prior on a marker's sensitivity to batch effects."""

_LIKELIHOOD = np.dtype([("precision", "f4", (3, 3)), ("gradient", "f4", (3, 2))])
"""The curvature and the gradient of the log likelihood of an effect, at its current value."""
_SYSTEM = np.dtype([("matrix", "f4", (6, 6)), ("vector", "f4", 6), ("column", "f4", 6)])
"""A symmetric matrix, of which only the lower triangle is used, and two vectors."""
_CANDIDATE = np.dtype([("posterior", SHIFT), ("prior_term", "f4"), ("score", "f4")])
_CANDIDATES = np.dtype([("items", _CANDIDATE, MAX_COMPONENTS + 1)])
"""The posterior of the centres under each component of their prior."""


@compile_subroutine
def _set_likelihood(state: EmState, start: int, stop: int, likelihood: LaneView) -> None:
    """Set the ``_LIKELIHOOD`` of a shift that is common to effects ``start`` to ``stop``."""
    for g in range(3):
        mass = x = y = 0.0
        for index in range(start, stop):
            effect = state.effects[index]
            mass += effect.mass[g]
            x, y = x + effect.residual[g, 0], y + effect.residual[g, 1]
        shape = state.run.fit.covariance[g]
        precision, gradient = likelihood.precision[g], likelihood.gradient[g]
        inverse = invert_lanes(shape[0] * shape[2] - shape[1] * shape[1])
        xx, xy, yy = shape[2] * inverse, -shape[1] * inverse, shape[0] * inverse
        precision[0], precision[1], precision[2] = mass * xx, mass * xy, mass * yy
        gradient[0], gradient[1] = xx * x + xy * y, xy * x + yy * y


@compile_subroutine
def _move_clusters(
    state: EmState, start: int, stop: int, current: LaneView, target: LaneView
) -> None:
    """Set ``current``, a term of effects ``start`` to ``stop``, and correct the statistics."""
    for g in range(3):
        dx, dy = target[g, 0] - current[g, 0], target[g, 1] - current[g, 1]
        current[g, 0], current[g, 1] = target[g, 0], target[g, 1]
        scatter = state.sums.scatter[g]
        for index in range(start, stop):
            mass, residual = state.effects[index].mass[g], state.effects[index].residual[g]
            x, y = residual[0] - mass * dx, residual[1] - mass * dy
            scatter[0] -= dx * (residual[0] + x)
            scatter[1] -= dx * residual[1] + dy * x
            scatter[2] -= dy * (residual[1] + y)
            residual[0], residual[1] = x, y
        # Batches share no points with each other, but a factor shares them with every effect.
        for index in range(state.n_batches + state.n_factors if start >= state.n_batches else 0):
            if index != start:
                effect = state.effects[index]
                mass = effect.factor_mass[g, start - state.n_batches]
                effect.residual[g, 0] -= mass * dx
                effect.residual[g, 1] -= mass * dy


@compile_subroutine
def _solve_system(system: LaneView) -> Lanes:
    """Replace the vector by the solution and the matrix by minus its inverse.

    Returns 1 over the root of the determinant. Each sweep eliminates the first variable and makes
    it the last (Bauer and Reinsch, 1971), so all indices are constant and all values in registers.
    """
    matrix, vector, column, root = system.matrix, system.vector, system.column, 1.0
    for _ in range(6):
        inverse_root = invert_root_lanes(matrix[0, 0])
        root, first = root * inverse_root, vector[0] * inverse_root
        for i in range(5):
            column[i] = matrix[i + 1, 0] * inverse_root
        for i in range(5):
            vector[i] = vector[i + 1] - column[i] * first
            for j in range(5):
                if j <= i:
                    matrix[i, j] = matrix[i + 1, j + 1] - column[i] * column[j]
        for j in range(5):
            matrix[5, j] = column[j] * inverse_root
        matrix[5, 5], vector[5] = -inverse_root * inverse_root, first * inverse_root
    return root


@compile_subroutine
def _solve_posterior(
    prior: ScalarView, scale: Lanes, current: LaneView, likelihood: LaneView, posterior: LaneView
) -> tuple[Lanes, Lanes, Lanes]:
    """Write the Gaussian ``posterior`` of an effect, from the likelihood at its ``current`` value.

    ``scale`` multiplies the prior's precision. Returns the prior term, the gain in log likelihood,
    and the squared Mahalanobis distance from the prior mean.
    """
    system = allocate_local_lanes(_SYSTEM)
    matrix, step, offset = system.matrix, system.vector, allocate_local_lanes(_SYSTEM).vector
    for i in range(6):
        offset[i] = current[i >> 1, i & 1] - prior.mean[i >> 1, i & 1]
    for i in range(6):  # the posterior precision, and the gradient
        product = prior.precision[i, 0] * offset[0]
        for j in range(1, 6):
            product += prior.precision[i, j] * offset[j]
        step[i] = likelihood.gradient[i >> 1, i & 1] - scale * product
        for j in range(6):
            matrix[i, j] = scale * prior.precision[i, j]
        for axis in range(2):
            matrix[i, (i & 6) + axis] += likelihood.precision[i >> 1, (i & 1) + axis]
    root, gain, distance = _solve_system(system) * (scale * scale * scale), 0.0, 0.0
    for g in range(3):
        x, y, precision = step[2 * g], step[2 * g + 1], likelihood.precision[g]
        gain += x * (likelihood.gradient[g, 0] - precision[0] * x * 0.5 - precision[1] * y)
        gain += y * (likelihood.gradient[g, 1] - precision[2] * y * 0.5)
        for axis in range(2):
            posterior.shift[g, axis] = current[g, axis] + step[2 * g + axis]
            offset[2 * g + axis] += step[2 * g + axis]
        for j in range(3):
            posterior.variance[g, j] = -matrix[2 * g + ((j + 1) >> 1), 2 * g + (j >> 1)]
    for i in range(6):
        product = prior.precision[i, i] * offset[i] * 0.5
        for j in range(6):
            if j < i:
                product += prior.precision[i, j] * offset[j]
        distance += product * offset[i]
    return prior.log_weight + log_lanes(root) - scale * distance, gain, 2 * distance


@compile_subroutine
def update_centres(
    state: EmState, priors: ScalarView, n_components: int, prior_shape: LaneView
) -> Lanes:
    """Update the centres and set ``prior_shape``, averaging over the components of the prior."""
    fit, likelihood = state.run.fit, allocate_local_lanes(_LIKELIHOOD)
    candidates, mean = allocate_local_lanes(_CANDIDATES).items, allocate_local_lanes(SHIFT).shift
    _set_likelihood(state, FIRST_BATCH, state.n_batches, likelihood)
    max_score, total, prior_term = -1e30, 0.0, 0.0
    for k in range(n_components):
        candidates[k].prior_term, gain, _ = _solve_posterior(
            priors[k], broadcast_lanes(1), fit.centre, likelihood, candidates[k].posterior
        )
        candidates[k].score = candidates[k].prior_term + gain
        max_score = max(max_score, candidates[k].score)
    for k in range(n_components):
        candidates[k].score = exp_lanes(candidates[k].score - max_score)
        total += candidates[k].score
    for k in range(n_components):
        candidate = candidates[k]
        candidate.score /= total
        prior_term += candidate.score * (candidate.prior_term - log_lanes(candidate.score))
    for g in range(3):
        x = y = 0.0
        for k in range(n_components):
            weight, posterior = candidates[k].score, candidates[k].posterior
            x, y = x + weight * posterior.shift[g, 0], y + weight * posterior.shift[g, 1]
        mean[g, 0], mean[g, 1] = x, y
        for j in range(3):
            variance = shape = 0.0
            for k in range(n_components):
                weight, posterior = candidates[k].score, candidates[k].posterior
                first = posterior.shift[g, j >> 1] - mean[g, j >> 1]
                second = posterior.shift[g, (j + 1) >> 1] - mean[g, (j + 1) >> 1]
                variance += weight * (posterior.variance[g, j] + first * second)
                shape += weight * priors[k].shape[g, j]
            fit.centre_variance[g, j], prior_shape[g, j] = variance, shape
    _move_clusters(state, FIRST_BATCH, state.n_batches, fit.centre, mean)
    return prior_term


@compile_subroutine
def update_hemizygous_shift(state: EmState, priors: ScalarView) -> Lanes:
    """Update the shift of the hemizygous batches, which come last."""
    fit, n_diploid = state.run.fit, state.n_batches
    while n_diploid > 0 and state.batches[n_diploid - 1].is_hemizygous:
        n_diploid -= 1
    if n_diploid == state.n_batches:
        return 0.0
    likelihood, posterior = allocate_local_lanes(_LIKELIHOOD), allocate_local_lanes(SHIFT)
    _set_likelihood(state, n_diploid, state.n_batches, likelihood)
    prior, shift = priors[HEMIZYGOUS], fit.hemizygous_shift
    prior_term = _solve_posterior(prior, broadcast_lanes(1), shift, likelihood, posterior)[0]
    _move_clusters(state, n_diploid, state.n_batches, shift, posterior.shift)
    return prior_term


@compile_subroutine
def get_shift_prior(state: EmState, priors: ScalarView, index: int) -> ScalarView:
    """Return the prior of the effect at ``index``."""
    return priors[PLATE if index < state.n_batches else FIRST_FACTOR + index - state.n_batches]


@compile_subroutine
def update_shifts(state: EmState, priors: ScalarView, start: int, stop: int) -> Lanes:
    """Update effects ``start`` to ``stop`` in turn, and sum the statistics of the sensitivity."""
    likelihood, posterior = allocate_local_lanes(_LIKELIHOOD), allocate_local_lanes(SHIFT)
    sums, total = state.sums, 0.0
    for index in range(start, stop):
        if index < state.n_batches and not state.batches[index].can_shift:
            continue
        effect, prior = state.effects[index].posterior, get_shift_prior(state, priors, index)
        _set_likelihood(state, index, index + 1, likelihood)
        scale = exp_lanes(-state.run.fit.sensitivity)
        prior_term, _, distance = _solve_posterior(
            prior, scale, effect.shift, likelihood, posterior
        )
        _move_clusters(state, index, index + 1, effect.shift, posterior.shift)
        total += prior_term
        sums.shift_distance += distance
        for g in range(3):
            p, v = likelihood.precision[g], posterior.variance[g]
            sums.shift_dof += p[0] * v[0] + 2 * p[1] * v[1] + p[2] * v[2]  # the trace of P V
            for j in range(3):
                effect.variance[g, j] = v[j]
    return total


@compile_subroutine
def update_sensitivity(fit: LaneView, sums: LaneView) -> Lanes:
    """Update the scale of the marker's batch effects, which is far above average in a few."""
    prior_term = -SENSITIVITY_COUNT / 2 * (exp_lanes(-fit.sensitivity) - 1 + fit.sensitivity)
    distance, dof = sums.shift_distance, sums.shift_dof
    fit.sensitivity = log_lanes((distance + SENSITIVITY_COUNT) / (dof + SENSITIVITY_COUNT))
    return prior_term
