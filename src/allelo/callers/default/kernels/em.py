"""The EM loop, and the transposition of runs and points into lanes and back."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from allelo.callers.default.dtypes import EM_RUN, SHIFT, BatchLayout, KernelPriors
from allelo.callers.default.kernels.expectation import (
    DENSITIES,
    add_tile_counts,
    add_tile_moments,
    evaluate_tile,
    label_tile,
    set_densities,
    sum_log_likelihood,
    write_tile_posteriors,
)
from allelo.callers.default.kernels.locations import (
    get_shift_prior,
    update_centres,
    update_hemizygous_shift,
    update_sensitivity,
    update_shifts,
)
from allelo.callers.default.kernels.penalties import compute_penalty
from allelo.callers.default.kernels.shapes import (
    update_covariances,
    update_genotype_weights,
    update_tails,
    update_uncalled_weights,
)
from allelo.callers.default.kernels.state import (
    EFFECT,
    FIRST_BATCH,
    FIRST_COLUMN,
    POINT,
    SUMS,
    TILE,
    TILE_SIZE,
    EmState,
)
from allelo.core.batching import N_LANES
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.simd import (
    Lanes,
    ScalarView,
    allocate_lane_floats,
    allocate_lanes,
    allocate_local_lanes,
    broadcast_lanes,
    load_columns,
    select_lanes,
    store_columns,
    view_floats,
    view_lanes,
    view_scalars,
)

# No cluster is exactly a Student t, and relatives share their deviations, so the likelihood is
# overconfident in all but the smallest cohorts. These shift the balance towards the priors.
MIN_POINT_WEIGHT, POINT_WEIGHT_HALF_SIZE = 0.55, 15.0
MAX_EFFECTIVE_POINTS = 1000.0

_SHAPES = np.dtype([("covariance", "f4", (3, 3))])
_RUN_SIZE, _EFFECT_SIZE, _SHIFT_SIZE, _SUMS_SIZE = (
    dtype.itemsize // 4 for dtype in (EM_RUN, EFFECT, SHIFT, SUMS)
)
_GROUP = np.dtype([(name, "i8", N_LANES) for name in ("run", "marker", "output")])
"""Each lane's index in the runs, in the points and in the ``EmOutput``."""


class Task(IntEnum):
    """What ``run_em`` does with each run."""

    START = 0
    """Label the points by the run's thresholds, fit the mixture and set its log evidence."""
    RESUME = 1
    """The same, from the run's current fit."""
    UPDATE = 2
    """Continue the fit without its log evidence, which saves an E step unless there is output."""
    PREDICT = 3
    """Keep the clusters, and infer only the plate shifts and the loadings."""


_START, _RESUME, _, _PREDICT = map(int, Task)


class EmOutput(NamedTuple):
    """Arrays that receive the final state of each run, in the row that ``rows`` gives it.

    Attributes
    ----------
    posteriors : float32, shape (rows, observations, 3)
        0 for observations that are not in the layout.
    shifts : array of SHIFT, shape (rows, batches + factors)
    rows : shape (runs,)
    """

    posteriors: Floats
    shifts: Array
    rows: Integers


_NO_OUTPUT = EmOutput(np.zeros((0, 0, 3), np.float32), np.zeros((0, 0), SHIFT), np.zeros(1, int))


def compute_likelihood_weight(n_points: int) -> float:
    """Return the weight of the log likelihood of ``n_points`` observations in the log evidence."""
    weight = MIN_POINT_WEIGHT + (1 - MIN_POINT_WEIGHT) / (1 + n_points / POINT_WEIGHT_HALF_SIZE)
    return min(weight, 1 / (1 + n_points / MAX_EFFECTIVE_POINTS))


def run_em(
    task: Task,
    n_steps: int,
    runs: Array,
    markers: Integers,
    points: Floats,
    layout: BatchLayout,
    priors: KernelPriors,
    output: EmOutput | None,
) -> None:
    """Advance ``runs``, a contiguous array of ``EM_RUN``, in place by ``n_steps``.

    ``markers`` has each run's index in ``points``, of shape (markers, 2, observations).
    """
    if not len(runs) or not len(layout.slots):
        return
    output = output or _NO_OUTPUT
    groups = np.empty(-(-len(runs) // N_LANES), _GROUP)
    index = np.arange(len(groups) * N_LANES).reshape(-1, N_LANES)
    np.minimum(index, len(runs) - 1, out=groups["run"])  # idle lanes repeat the last run
    groups["marker"] = markers.take(index, mode="clip")
    groups["output"] = output.rows.take(index, mode="clip")
    _run_groups(  # arrays of floats have three axes, so that their subroutines compile once
        int(task),
        n_steps,
        groups,
        runs.view(np.float32).reshape(len(runs), _RUN_SIZE, 1),
        np.ascontiguousarray(points, np.float32),
        layout.slots,
        layout.batches,
        layout.n_factors,
        *priors,
        compute_likelihood_weight(len(layout.slots)),
        output.posteriors,
        output.shifts.view(np.float32)[..., None],
        allocate_lane_floats(3 * points.shape[2]),
        allocate_lanes(POINT, len(layout.slots)),
        allocate_lanes(EFFECT, len(layout.batches) + layout.n_factors),
    )


@compile_subroutine
def _load_points(state: EmState, points: Floats, markers: ScalarView) -> Lanes:
    """Fill ``state.points``, and return the mean log2 signal of the stronger channel."""
    total = count = broadcast_lanes(1e-9)
    load_columns(points, markers, FIRST_COLUMN, 2 * points.shape[2], state.columns)
    for i in range(state.batches[state.n_batches - 1].stop):
        point, slot = state.points[i], state.slots[i]
        x, y = state.columns[slot.observation], state.columns[slot.observation + points.shape[2]]
        is_present = abs(x) < 1e3  # false for NaN
        x, y = select_lanes(is_present, x, 0), select_lanes(is_present, y, 0)
        point.position[0], point.position[1], point.weight = x, y, is_present * slot.weight
        total, count = total + y + abs(x) / 2, count + is_present
    return total / count


@compile_subroutine
def _reset_parameters(
    state: EmState, centre_prior: ScalarView, shift_priors: ScalarView, is_new: bool
) -> None:
    """Set the plate shifts and the loadings to their priors and, if ``is_new``, the clusters."""
    for g in range(3 if is_new else 0):
        for axis in range(2):
            state.run.fit.centre[g, axis] = centre_prior.mean[g, axis]
        for j in range(3):
            state.run.fit.covariance[g, j] = centre_prior.shape[g, j]
    for index in range(state.n_batches + state.n_factors):
        effect, prior = state.effects[index].posterior, get_shift_prior(state, shift_priors, index)
        for g in range(3):
            effect.shift[g, 0] = effect.shift[g, 1] = 0
            for j in range(3):
                effect.variance[g, j] = prior.variance[g, j]


@compile_subroutine
def _run_e_step(
    state: EmState,
    is_first: bool,
    is_scored: bool,
    is_last: bool,
    has_output: bool,
    null_limit: Lanes,
    thresholds: tuple[float, float],
) -> Lanes:
    """Recompute the statistics or, if ``is_last``, the posteriors; return the log likelihood."""
    densities, log_likelihood = allocate_local_lanes(DENSITIES), broadcast_lanes(0)
    for j in range(_SUMS_SIZE):
        view_floats(state.sums)[j] = 0
    for index in range(state.n_batches + state.n_factors):
        for j in range(_SHIFT_SIZE, _EFFECT_SIZE):
            view_floats(state.effects[index])[j] = 0
    for b in range(state.n_batches):
        if not is_first:
            set_densities(state, b, densities)
        for start in range(state.batches[b].start, state.batches[b].stop, TILE_SIZE):
            stop = min(start + TILE_SIZE, state.batches[b].stop)
            if is_first:
                label_tile(state, start, stop, null_limit, thresholds)
            else:
                evaluate_tile(state, densities, start, stop)
            if is_scored:
                log_likelihood += sum_log_likelihood(state, start, stop)
            if not (is_first or is_last):
                add_tile_counts(state, densities, stop - start)
            if not is_last:
                add_tile_moments(state, b, start, stop)
            elif has_output:
                write_tile_posteriors(state, densities, start, stop)
    return log_likelihood


@compile_kernel
def _run_groups(
    task: int,
    n_steps: int,
    groups: Array,
    runs: Floats,
    points: Floats,
    slots: Array,
    batches: Array,
    n_factors: int,
    centre_priors: Array,
    shift_priors: Array,
    frequency_grid: Array,
    thresholds: tuple[float, float],
    likelihood_weight: float,
    posteriors: Floats,
    shifts: Floats,
    column_buffer: Floats,
    point_buffer: Floats,
    effect_buffer: Floats,
) -> None:
    """Implement ``run_em``, for one ``_GROUP`` of runs at a time."""
    run, sums = allocate_local_lanes(EM_RUN), allocate_local_lanes(SUMS)
    prior_shape, n_batches = allocate_local_lanes(_SHAPES).covariance, len(batches)
    state = EmState(
        run,
        sums,
        view_lanes(point_buffer, POINT),
        allocate_local_lanes(TILE).points,
        view_floats(column_buffer),
        view_lanes(effect_buffer, EFFECT),
        view_scalars(slots),
        view_scalars(batches),
        n_batches,
        n_factors,
    )
    centre_prior, shift_prior = view_scalars(centre_priors), view_scalars(shift_priors)
    n_posteriors = 3 * posteriors.shape[1]
    for group_index in range(len(groups)):
        group = view_scalars(groups)[group_index]
        load_columns(runs, group.run, FIRST_COLUMN, runs.shape[1], view_floats(run))
        null_limit = _load_points(state, points, group.marker) - run.null_drop
        _reset_parameters(state, centre_prior[0], shift_prior, task == _START)
        for j in range(n_posteriors):
            state.columns[j] = 0
        batch_term = prior_term = broadcast_lanes(0)
        for step in range(n_steps + 1):
            if step:
                batch_term = update_shifts(state, shift_prior, n_batches, n_batches + n_factors)
                if task != _PREDICT:
                    prior_term = update_centres(
                        state, centre_prior, len(centre_priors), prior_shape
                    )
                    prior_term += update_hemizygous_shift(state, shift_prior)
                batch_term += update_shifts(state, shift_prior, FIRST_BATCH, n_batches)
            if step and task != _PREDICT:
                prior_term += update_covariances(run, sums, prior_shape)
                prior_term += update_sensitivity(run.fit, sums) + update_tails(run.fit, sums)
                grid = view_scalars(frequency_grid)
                prior_term += update_genotype_weights(run.fit, sums, grid, len(frequency_grid))
                prior_term += update_uncalled_weights(run.fit, sums)
                run.penalty = compute_penalty(run.fit, thresholds)
                prior_term -= run.penalty
            is_scored = task <= _RESUME and step >= max(n_steps - 1, 1)
            is_first, is_last = task == _START and step == 0, step == n_steps
            if is_last and not (is_scored or n_posteriors):
                break
            log_likelihood = _run_e_step(
                state, is_first, is_scored, is_last, n_posteriors > 0, null_limit, thresholds
            )
            # The prior term of batch effects grows with the cohort, so it is discounted too.
            log_evidence = likelihood_weight * (log_likelihood + batch_term) + prior_term
            run.evidence_gain, run.log_evidence = log_evidence - run.log_evidence, log_evidence
        store_columns(runs, group.run, FIRST_COLUMN, runs.shape[1], view_floats(run))
        store_columns(posteriors, group.output, FIRST_COLUMN, n_posteriors, state.columns)
        for index in range(shifts.shape[1] // _SHIFT_SIZE):
            start, shift = index * _SHIFT_SIZE, view_floats(state.effects[index])
            store_columns(shifts, group.output, start, start + _SHIFT_SIZE, shift)
