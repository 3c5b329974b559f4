"""Find the labellings of each marker that are worth refining, on a subsample of observations."""

import numpy as np

from allelo.callers.default import initialisation, kernels
from allelo.callers.default.em_runs import EmRuns
from allelo.callers.default.kernel_inputs import KernelInputs, build_batch_layout
from allelo.callers.default.kernels import Task
from allelo.numerics.array_types import Array, Booleans, Floats, Integers

SEARCH_SIZE = 192
"""The maximum number of observations on which initialisations are compared."""
SEARCH_BATCHES = 6
"""With more batches the search ignores them, since none is then large enough to bias it."""
SCREENING_STEPS = 2
"""The EM steps after which a run is abandoned, if it is far below the best."""
SEARCH_STEPS, SUBSAMPLED_SEARCH_STEPS = 3, 6
"""The further steps of a run that passes. In a larger cohort, close clusters are resolvable."""
EXTRAPOLATED_STEPS = 4
"""A run passes if this many times its last gain would bring it close to the marker's best."""
MIN_RESOLVED_GAP = 3.0
"""The distance between adjacent clusters, in summed standard deviations of contrast."""
MAX_RESOLVED_INFLATION, MAX_RESOLVED_OUTLIERS, MAX_RESOLVED_GAIN = 3.0, 0.02, 5.0
MIN_RIVAL_CHANGE = 0.2
"""A rival that relabels fewer points than this fraction of AB has returned to the same fit."""
MAX_RESOLVED_PENALTY = 1.0
"""Homozygotes with a weak allele form a cluster as distinct as AB, but one with a penalty."""
MIN_RESOLVED_LEAD = 5.0
"""In log evidence, over the converged rivals. With less, the marker's labels are in doubt."""


def search_labellings(
    inputs: KernelInputs, max_count: int, max_gap: float
) -> tuple[EmRuns, EmRuns]:
    """Return the one run of each settled marker, and the best runs of each other marker with data.

    Those are at most ``max_count``, and within ``max_gap`` of the marker's highest log evidence. A
    marker is settled if its clusters are resolved, and no other labelling of them is that close.
    Every other marker tries all partitions of its points, unless it has two resolved clusters and
    a clear lead: that is the usual case in a small cohort, and only its rivals ever come close.
    """
    rows = np.flatnonzero(inputs.flag_fitted_points().any(axis=1))
    n_steps = SEARCH_STEPS if len(inputs.layout.slots) <= SEARCH_SIZE else SUBSAMPLED_SEARCH_STEPS
    inputs = _subsample_observations(inputs)
    first = EmRuns(initialisation.initialise_runs(len(rows), inputs.priors.thresholds), rows)
    first.run_em(Task.START, SCREENING_STEPS, inputs)
    is_resolved = _is_resolved(first.records)

    def resume_first_runs(index: Integers) -> None:
        if len(index):
            resumed = first.select_runs(index)
            resumed.run_em(Task.RESUME, n_steps, inputs)
            first.set_runs(index, resumed)
            is_resolved[index] = _is_resolved(resumed.records)

    resume_first_runs(np.flatnonzero(~is_resolved))
    rivals, contested = _screen_rivals(first, is_resolved, inputs, max_gap)
    rivals.run_em(Task.RESUME, n_steps, inputs)
    resume_first_runs(np.unique(contested))
    lead = first.records["log_evidence"][contested] - rivals.records["log_evidence"]
    counts = first.records["fit"]["count"][contested]
    n_clusters = np.count_nonzero(counts >= initialisation.MIN_CLUSTER_COUNT, axis=1)
    is_resolved[contested[(lead < MIN_RESOLVED_LEAD) | (n_clusters != 2)]] = False

    alternatives = _screen_alternatives(first.select_runs(~is_resolved), inputs, max_gap)
    alternatives.run_em(Task.RESUME, n_steps, inputs)
    is_settled = is_resolved & (np.bincount(contested, minlength=len(rows)) == 0)
    runs = EmRuns.from_parts(first.select_runs(~is_settled), rivals, alternatives)
    return first.select_runs(is_settled), runs.select_runs(runs.rank_runs(max_count, max_gap)[0])


def _screen_rivals(
    first: EmRuns, is_resolved: Booleans, inputs: KernelInputs, max_gap: float
) -> tuple[EmRuns, Integers]:
    """Relabel the clusters of the resolved runs.

    Returns the rivals that may come within ``max_gap``, and the index in ``first`` of each.
    """
    records, index = initialisation.initialise_rival_runs(first.records["fit"], is_resolved)
    rivals = EmRuns(records, first.rows[index])
    rivals.run_em(Task.START, SCREENING_STEPS, inputs)
    min_evidence = first.records["log_evidence"][index] - max_gap
    close = np.flatnonzero(_extrapolate_evidence(records) > min_evidence)
    counts = first.records["fit"]["count"][index[close]]
    n_moved = np.abs(records["fit"]["count"][close] - counts) @ np.full(3, 0.5)
    distinct = close[n_moved > MIN_RIVAL_CHANGE * counts[:, 1]]
    return rivals.select_runs(distinct), index[distinct]


def _screen_alternatives(first: EmRuns, inputs: KernelInputs, max_gap: float) -> EmRuns:
    """Partition the points anew; return the runs that may come within ``max_gap`` of the best."""
    if not len(first.rows):
        return first
    records, index = initialisation.initialise_alternative_runs(inputs, first.rows)
    runs = EmRuns(records, first.rows[index])
    runs.run_em(Task.START, SCREENING_STEPS, inputs)
    highest = first.records["log_evidence"].copy()
    np.fmax.at(highest, index, records["log_evidence"])
    return runs.select_runs(_extrapolate_evidence(records) > highest[index] - max_gap)


def _extrapolate_evidence(runs: Array) -> Floats:
    """Return an optimistic estimate of the log evidence to which each run would converge."""
    gain = np.maximum(runs["evidence_gain"], 0)
    return np.asarray(runs["log_evidence"] + EXTRAPOLATED_STEPS * gain)


def _subsample_observations(inputs: KernelInputs) -> KernelInputs:
    """Return ``inputs`` with the points and layout of up to ``SEARCH_SIZE`` random observations.

    The layout has no factors.
    """
    batch, has_batches = inputs.batch, len(inputs.layout.batches) <= SEARCH_BATCHES
    if len(batch) <= SEARCH_SIZE and has_batches:
        return inputs._replace(layout=inputs.layout._replace(n_factors=0))
    index = np.random.default_rng(0).permutation(np.flatnonzero(batch >= 0))[:SEARCH_SIZE]
    subset = np.full_like(batch, -1)
    subset[index] = np.unique(batch[index], return_inverse=True)[1] * has_batches
    layout = build_batch_layout(inputs.block, inputs.model, subset)._replace(n_factors=0)
    points = inputs.points.take(layout.slots["observation"], axis=2)
    layout.slots["observation"] = np.arange(len(index))
    return inputs._replace(points=points, layout=layout)


def _is_resolved(runs: Array) -> Booleans:
    """Return whether each run has converged to compact, distant clusters, whatever their labels.

    Empty clusters count too, at the positions that the prior gives them.
    """
    fits = runs["fit"]
    deviation = np.sqrt(fits["covariance"][:, :, 0].T, order="C")
    aa, ab, bb = fits["centre"][:, :, 0].T
    return np.asarray(
        (ab - aa >= MIN_RESOLVED_GAP * (deviation[0] + deviation[1]))
        & (bb - ab >= MIN_RESOLVED_GAP * (deviation[1] + deviation[2]))
        & (runs["inflation"] <= MAX_RESOLVED_INFLATION)
        & (fits["weight"][:, kernels.OUTLIER] < MAX_RESOLVED_OUTLIERS)
        & (runs["evidence_gain"] < MAX_RESOLVED_GAIN)
        & (runs["penalty"] < MAX_RESOLVED_PENALTY)
    )
