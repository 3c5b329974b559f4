"""Fit the mixtures of a block of markers from several initialisations, and predict genotypes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from allelo.callers.default import initialisation
from allelo.callers.default.dtypes import LABELLING, N_LABELLINGS, SHIFT
from allelo.callers.default.em_runs import RAW_FIT, EmRuns
from allelo.callers.default.genotype_frequencies import compute_hybrid_factor
from allelo.callers.default.kernel_inputs import KernelInputs
from allelo.callers.default.kernels import EmOutput, Task
from allelo.callers.default.search import SEARCH_SIZE, search_labellings
from allelo.numerics.array_types import Array, Floats, Integers

ClusterSource = Callable[[KernelInputs], Array]
"""``fit_clusters``, or a function that reads the clusters from a pretrained model."""

REFINING_STEPS, SETTLED_STEPS, SHIFT_STEPS = 5, 1, 2
RARE_STEPS, MIN_RARE_COUNT, MAX_RARE_COUNT = 2, 0.1, 8.0
"""The further steps of a settled marker that has a cluster of a size between these."""
N_REFINED = 4
MAX_LOG_EVIDENCE_GAP = 25.0
"""A run whose log evidence is this far below the marker's best is not refined."""
MAX_TEMPERATURE, TEMPERATURE_HALF_SIZE = 1.8, 20.0
"""The limit of ``compute_temperature``, and the number of observations that goes half way to it."""
MIN_LABELLING_ODDS = 1e-3


class MixturePrediction(NamedTuple):
    """Genotype posteriors, and the batch effects inferred with them.

    Attributes
    ----------
    posteriors : float32, shape (markers, observations, 3)
        Of AA, AB and BB. The remainder is the probability of a null allele or an outlier. All are
        0 where the signal is missing or the ploidy is 0.
    effects : array of SHIFT, shape (markers, batches + factors)
        The shift of each batch and the loading on each factor, under each marker's best labelling.
    """

    posteriors: Floats
    effects: Array
    n_batches: int

    @property
    def shifts(self) -> Array:
        """The ``effects`` of the batches."""
        return self.effects[:, : self.n_batches]

    @property
    def loadings(self) -> Array:
        """The ``effects`` of the factors."""
        return self.effects[:, self.n_batches :]


def fit_clusters(inputs: KernelInputs) -> Array:
    """Fit each marker's most probable labellings.

    Returns
    -------
    array of LABELLING, shape (markers, N_LABELLINGS)
        In order of decreasing probability. All have probability 0 for a marker without data.
    """
    settled, ambiguous = search_labellings(inputs, N_REFINED, MAX_LOG_EVIDENCE_GAP)
    clusters = _fit_ambiguous_markers(inputs, ambiguous)
    _fit_settled_markers(inputs, settled, clusters)
    return clusters


def call_mixtures(
    inputs: KernelInputs, cluster_source: ClusterSource = fit_clusters
) -> tuple[Array, MixturePrediction]:
    """Return the clusters from ``cluster_source``, and the posteriors that they give.

    A settled marker takes its posteriors from the last E step of its fit. The others are predicted
    afresh, because their many steps overfit the loadings to points that lie between clusters.
    """
    if cluster_source is not fit_clusters:
        clusters = cluster_source(inputs)
        return clusters, predict_genotypes(inputs, clusters)
    settled, ambiguous = search_labellings(inputs, N_REFINED, MAX_LOG_EVIDENCE_GAP)
    clusters = _fit_ambiguous_markers(inputs, ambiguous)
    prediction = predict_genotypes(inputs, clusters)
    output = EmOutput(prediction.posteriors, prediction.effects, settled.rows)
    _fit_settled_markers(inputs, settled, clusters, output)
    return clusters, prediction


def refine_clusters(inputs: KernelInputs, fits: Array) -> Array:
    """Advance each marker's ``LABELLING`` in ``fits`` by one EM step on all observations."""
    runs = EmRuns.from_fits(fits, np.arange(len(fits)))
    runs.run_em(Task.UPDATE, 1, inputs)
    return runs.records["fit"]


def fit_alternative_labellings(
    inputs: KernelInputs, max_count: int, max_gap: float
) -> tuple[Array, Integers, Floats]:
    """Fit up to ``max_count`` labellings a marker, for evidence other than intensity to decide.

    Returns
    -------
    tuple
        ``LABELLING`` records, sorted by marker and then by decreasing evidence; the marker's row
        of each; and its log evidence below the marker's best, which is under ``max_gap``. A marker
        whose clusters are resolved and have no such rival has none.
    """
    _, runs = search_labellings(inputs, max_count, max_gap)
    runs.run_em(Task.RESUME, REFINING_STEPS, inputs)
    index, _, gap = runs.rank_runs(max_count, max_gap)
    return runs.raw_fits[index].view(LABELLING), runs.rows[index], gap


def compute_temperature(inputs: KernelInputs) -> float:
    """Return the divisor of the log evidence, which exceeds 1 only in a cohort of hybrids.

    There a lone cluster can be any genotype, so its label rests on the prior of its position alone,
    whose overconfidence grows with the number of observations.
    """
    n_observations = len(inputs.layout.slots)
    size_factor = n_observations / (n_observations + TEMPERATURE_HALF_SIZE)
    hybrid_factor = compute_hybrid_factor(inputs.model.prior.frequency_weights)
    return 1 + (MAX_TEMPERATURE - 1) * size_factor * hybrid_factor


def compute_log_evidence(inputs: KernelInputs) -> Floats:
    """Return each marker's log marginal likelihood, up to a constant; 0 if it has no data."""
    settled, ambiguous = search_labellings(inputs, N_REFINED, MAX_LOG_EVIDENCE_GAP)
    settled.run_em(Task.RESUME, SETTLED_STEPS, inputs)
    ambiguous.run_em(Task.RESUME, REFINING_STEPS, inputs)
    runs = EmRuns.from_parts(settled, ambiguous)
    index, rank, gap = runs.rank_runs(N_LABELLINGS, np.inf)
    best, log_evidence = index[rank == 0], np.zeros(len(inputs.points))
    total_odds = np.bincount(runs.rows[index], np.exp(-gap))[runs.rows[best]]
    log_evidence[runs.rows[best]] = runs.records["log_evidence"][best] + np.log(total_odds)
    return log_evidence


def fit_clusters_to_calls(inputs: KernelInputs, calls: Integers) -> Array:
    """Return clusters, as from ``fit_clusters``, that partition the points as ``calls`` does.

    ``calls`` has shape (markers, observations). Points with a negative code are ignored.
    """
    is_called = (calls >= 0) & inputs.flag_fitted_points()
    inputs = inputs._replace(points=np.where(is_called[:, None], inputs.points, np.float32(np.nan)))
    thresholds = initialisation.compute_call_thresholds(inputs.points, calls)
    runs = EmRuns(initialisation.initialise_runs(len(calls), thresholds), np.arange(len(calls)))
    runs.records["null_drop"] = np.inf
    runs.run_em(Task.START, 1, inputs)
    clusters = np.zeros((len(calls), N_LABELLINGS), LABELLING)
    clusters[:, 0] = runs.records["fit"]
    clusters["probability"][:, 0] = is_called.any(axis=1)
    return clusters


def predict_genotypes(inputs: KernelInputs, clusters: Array) -> MixturePrediction:
    """Compute posteriors from ``clusters``, averaged over labellings, inferring batch effects."""
    layout, n_markers, probability = inputs.layout, len(clusters), clusters["probability"]
    rows, rank = np.nonzero(probability > 0)
    # A marker's first labelling is written to its own row, and the others after the last marker.
    is_extra = rank > 0
    n_rows = n_markers + np.count_nonzero(is_extra)
    posteriors = np.zeros((n_rows, len(inputs.batch), 3), np.float32)
    effects = np.zeros((n_rows, len(layout.batches) + layout.n_factors), SHIFT)
    output = EmOutput(
        posteriors, effects, np.where(is_extra, n_markers + is_extra.cumsum() - 1, rows)
    )
    n_steps = SHIFT_STEPS if layout.n_factors or layout.batches["can_shift"].any() else 0
    runs = EmRuns.from_fits(clusters.view(RAW_FIT)[rows, rank], rows)
    runs.run_em(Task.PREDICT, n_steps, inputs, output)
    is_mixed = (weight := probability[rows, rank]) < 1
    posteriors[output.rows[is_mixed]] *= weight[is_mixed, None, None]
    for extra_rank in range(1, clusters.shape[1]):
        posteriors[rows[rank == extra_rank]] += posteriors[output.rows[rank == extra_rank]]
    return MixturePrediction(posteriors[:n_markers], effects[:n_markers], len(layout.batches))


def _fit_ambiguous_markers(inputs: KernelInputs, runs: EmRuns) -> Array:
    """Refine ``runs`` on all observations, and return the clusters with the best of them."""
    if len(inputs.layout.slots) > SEARCH_SIZE:
        runs = EmRuns.from_parts(runs, _restart_singleton_markers(inputs, runs))
    runs.run_em(Task.RESUME, REFINING_STEPS, inputs)
    temperature = compute_temperature(inputs)
    index, rank, gap = runs.rank_runs(N_LABELLINGS, -temperature * np.log(MIN_LABELLING_ODDS))
    rows, odds = runs.rows[index], np.exp(-gap / temperature)
    clusters = np.zeros((len(inputs.points), N_LABELLINGS), LABELLING)
    clusters.view(RAW_FIT)[rows, rank] = runs.raw_fits[index]
    clusters["probability"][rows, rank] = odds / np.bincount(rows, odds)[rows]
    return clusters


def _restart_singleton_markers(inputs: KernelInputs, runs: EmRuns) -> EmRuns:
    """Start a run on all observations at each marker that has a cluster of one point in ``runs``.

    An outlier in the search's subsample can take the genotype of carriers that are outside it.
    """
    rows = np.unique(runs.rows[(np.rint(runs.records["fit"]["count"]) == 1).any(axis=1)])
    restarted = EmRuns(initialisation.initialise_runs(len(rows), inputs.priors.thresholds), rows)
    restarted.run_em(Task.START, 1, inputs)
    return restarted


def _fit_settled_markers(
    inputs: KernelInputs, runs: EmRuns, clusters: Array, output: EmOutput | None = None
) -> None:
    """Refine ``runs`` on all observations, and make each the only labelling in ``clusters``.

    A cluster too rare to be in the search's subsample starts from its prior, and needs more steps.
    """
    runs.run_em(Task.UPDATE, SETTLED_STEPS, inputs, output)
    if (observations_per_point := len(inputs.layout.slots) / SEARCH_SIZE) > 1:
        counts, limit = runs.records["fit"]["count"], min(observations_per_point, MAX_RARE_COUNT)
        index = np.flatnonzero(((counts > MIN_RARE_COUNT) & (counts < limit)).any(axis=1))
        rare = runs.select_runs(index)
        rare.run_em(Task.UPDATE, RARE_STEPS, inputs, output and output._replace(rows=rare.rows))
        runs.set_runs(index, rare)
    runs.records["fit"]["probability"] = 1
    clusters.view(RAW_FIT)[runs.rows, 0] = runs.raw_fits
