"""Fit each marker from several starts, and keep its most probable distinct labellings."""

import numpy as np

from allelo.callers.dosage.curve import CurvePoints
from allelo.callers.dosage.expectation import compute_cluster_sums, compute_relative_signal
from allelo.callers.dosage.maximisation import (
    MIN_MASS,
    predict_shapes,
    update_centres,
    update_clusters,
    update_shifts,
    update_weights,
)
from allelo.callers.dosage.model import (
    N_LABELLINGS,
    BlockPoints,
    Clusters,
    DosagePrior,
    Fits,
    SampleGroups,
)
from allelo.numerics.array_types import Booleans, Floats, Integers

_N_ITERATIONS, _N_CURVE_ITERATIONS, _N_SHIFT_ROUNDS = 4, 3, 2
_N_CANDIDATES = 4
_END_QUANTILES = (0.015, 0.06), (0.94, 0.985), (0.3, 0.7)  # of the lowest, highest, only cluster
_ANCHOR_COUNT = 10.0
_BRIGHT_RELATIVE_SIGNAL, _MIN_BRIGHT_FRACTION = 0.1, 0.25
_INITIAL_SHIFT_SCALE = 3.0  # of the variance, since it is the sensitive markers that need the start
_MIN_LABELLING_DISTANCE = 0.2
"""Fits whose members' dosages differ by less than this on average are one labelling."""
_EVIDENCE_TEMPERATURE = 1.2
"""Divides the log evidence, since real clusters follow the model only approximately."""


def fit_labellings(points: BlockPoints, prior: DosagePrior) -> Fits:
    """Return ``N_LABELLINGS`` consecutive fits for each marker, the most probable first.

    EM starts from every range of dosages, and each round keeps the best few fits. The best one is
    restarted with its batches as far apart as their means are, and then with its labels shifted up
    and down by one. A fit that repeats a better one has a log evidence of -inf.
    """

    def run_round(fits: Fits, n_selected: int) -> tuple[Fits, Fits]:
        fits = _select_distinct(points, run_em(points, fits, prior, _N_ITERATIONS), n_selected)
        return fits, fits.select_fits(np.arange(0, len(fits.marker), n_selected))

    fits, best = run_round(_start_from_ranges(points, prior), _N_CANDIDATES)
    if points.n_batches > 1:
        fits = fits.append_fits(best._replace(shifts=_estimate_shifts(points, prior, np.inf)))
    fits, best = run_round(fits, N_LABELLINGS)
    for _ in range(_N_SHIFT_ROUNDS):
        for shift in -1, 1:
            fits = fits.append_fits(_shift_labels(points, best, shift, prior))
        fits, best = run_round(fits, N_LABELLINGS)
    return fits


def compute_labelling_probabilities(points: BlockPoints, fits: Fits, prior: DosagePrior) -> Floats:
    """Return shape (markers, ``N_LABELLINGS``) from the result of ``fit_labellings``.

    A marker without signal gets zeros, since its one cluster of background would fit any dosage.
    """
    log_evidence = fits.log_evidence.reshape(-1, N_LABELLINGS)
    odds = np.exp((log_evidence - log_evidence[:, :1]) / _EVIDENCE_TEMPERATURE)
    has_signal = _flag_markers_with_signal(points, prior)[:, None]
    return np.asarray(has_signal * odds / odds.sum(axis=1, keepdims=True), np.float32)


def run_em(points: BlockPoints, fits: Fits, prior: DosagePrior, n_iterations: int) -> Fits:
    """Iterate every fit. The log evidence is that of the parameters before the last M step."""
    fractions = points.groups.fractions
    parameter_terms: Floats = np.zeros(len(fits.marker))
    for _ in range(n_iterations):
        sums = compute_cluster_sums(points, fits)
        fits = fits._replace(counts=sums.counts)
        weights = update_weights(points, fits, prior)
        update = update_clusters(fits, sums.counts.sum(axis=0), sums.moments, fractions, prior)
        log_evidence = sums.log_likelihood + weights.log_evidence + parameter_terms
        parameter_terms, shifts = update.log_evidence, fits.shifts
        if points.n_batches > 1:
            shifts, _, shift_terms = update_shifts(shifts, sums.shift_sums, prior, recentre=True)
            parameter_terms = parameter_terms + shift_terms
        fits = Fits(
            fits.marker,
            log_evidence,
            update.curve,
            update.clusters,
            weights.weights,
            sums.counts,
            shifts,
        )
    return fits


def build_weights(counts: Floats, groups: SampleGroups) -> Floats:
    """Return ``Fits.weights`` that follow ``counts``, (classes, fits), and exclude no dosage."""
    is_possible = [np.isin(groups.fractions, np.arange(n + 1) / n) for n in groups.ploidy]
    weights = np.array(is_possible)[:, :, None] * (counts / counts.sum(axis=0).clip(1) + 0.01)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def fit_curves_to_centres(
    points: BlockPoints, marker: Integers, counts: Floats, centres: Floats, prior: DosagePrior
) -> Fits:
    """Start a fit for each ``marker`` from classes with these ``counts`` at these ``centres``.

    The shapes are (classes, fits) and (2, classes, fits). The clusters get their expected shapes.
    """
    groups, fractions = points.groups, points.groups.fractions
    curve = np.repeat(prior.curve_mean.astype(np.float32)[:, None], len(marker), axis=1)
    on_curve, mass = CurvePoints.from_curves(curve, fractions), counts.astype(np.float32) + MIN_MASS
    for _ in range(_N_CURVE_ITERATIONS):
        slope, variances = predict_shapes(on_curve, prior)
        observed = Clusters._make([*centres, slope, *variances, *np.zeros_like(variances)])
        update = update_centres(curve, on_curve, observed, mass, variances, fractions, prior)
        curve, on_curve = update.curve, update.on_curve
    clusters = np.array(observed._replace(contrast=update.contrast, strength=update.strength))
    weights = build_weights(counts, groups)
    shifts = np.zeros((2, points.n_batches, len(marker)), np.float32)
    return Fits(marker, np.zeros(len(marker)), curve, clusters, weights, weights, shifts)


def _flag_markers_with_signal(points: BlockPoints, prior: DosagePrior) -> Booleans:
    """Flag the markers at which enough points rise above the run's background."""
    contrast, strength, is_present = points.values[:, :3].swapaxes(0, 1)
    is_bright = compute_relative_signal(contrast, strength, prior) > _BRIGHT_RELATIVE_SIGNAL
    n_bright = (is_bright * is_present).sum(axis=1)
    return np.asarray(n_bright > _MIN_BRIGHT_FRACTION * is_present.sum(axis=1))


def _start_from_ranges(points: BlockPoints, prior: DosagePrior) -> Fits:
    """Start a fit for each lowest and highest dosage, anchored at the extreme points."""
    groups, n_markers = points.groups, len(points.values)
    classes = groups.get_classes(groups.max_ploidy)
    low, high = (classes[dosages] for dosages in np.triu_indices(len(classes)))
    shifts, values = _estimate_shifts(points, prior, _INITIAL_SHIFT_SCALE), points.values.copy()
    values[:, :2] -= shifts.transpose(2, 0, 1).take(points.batch, axis=2)
    lowest, highest, middle = _compute_end_centres(values)[:, :, None, None]
    index = np.arange(len(groups.fractions))[:, None, None]
    low, high = low[:, None], high[:, None]  # axes: class, start, marker
    centres = np.where(low == high, middle, np.where(index == low, lowest, highest))
    counts = np.broadcast_to(_ANCHOR_COUNT * ((index == low) | (index == high)), centres.shape[1:])
    marker = np.tile(np.arange(n_markers), len(low))
    counts = counts.reshape(len(index), -1).astype(np.float32)
    fits = fit_curves_to_centres(points, marker, counts, centres.reshape(2, *counts.shape), prior)
    is_inside = np.repeat(((index >= low) & (index <= high))[..., 0], n_markers, axis=1)
    weights = (fits.weights > 0) * (is_inside + np.float32(0.02))
    weights /= weights.sum(axis=1, keepdims=True)
    return fits._replace(weights=weights, shifts=shifts.take(marker, axis=2))


def _estimate_shifts(points: BlockPoints, prior: DosagePrior, scale: float) -> Floats:
    """Return each batch's mean deviation from its groups' means: shape (2, batches, markers).

    It is shrunk as for a shift with ``scale`` times the typical variance.
    """
    is_present, xy = points.values[:, 2], points.values[:, :2].swapaxes(0, 1)

    def sum_by_label(values: Floats, labels: Integers, n_labels: int) -> Floats:
        return np.stack([values[..., labels == k].sum(axis=-1) for k in range(n_labels)], axis=-1)

    by_group = points.group, len(points.groups.ploidy)
    means = sum_by_label(xy, *by_group) / sum_by_label(is_present, *by_group).clip(1)
    deviations = (xy - means[..., points.group]) * is_present
    noise = (deviations**2).sum(axis=2) / is_present.sum(axis=1).clip(1)
    ridge = noise / (scale * prior.shift_variances[:, None]) + 1
    sums, sizes = (
        sum_by_label(v, points.batch, points.n_batches) for v in (deviations, is_present)
    )
    return np.asarray((sums / (sizes + ridge[..., None])).swapaxes(1, 2), np.float32)


def _compute_end_centres(values: Floats) -> Floats:
    """Return the mean point in each of the ``_END_QUANTILES`` of contrast: (3, 2, markers)."""
    order = np.argsort(np.where(values[:, 2] > 0, values[:, 0], np.inf), axis=1, kind="stable")
    ordered = np.take_along_axis(values[:, :2], order[:, None], axis=2)
    last, rank = (values[:, 2].sum(axis=1, keepdims=True) - 1).clip(0), np.arange(order.shape[1])
    centres = []
    for start, stop in _END_QUANTILES:
        is_used = (rank >= np.round(start * last)) & (rank <= np.round(stop * last))
        centres.append((ordered * is_used[:, None]).sum(axis=2).T / is_used.sum(axis=1).clip(1))
    return np.array(centres, np.float32)


def _shift_labels(points: BlockPoints, fits: Fits, shift: int, prior: DosagePrior) -> Fits:
    """Start fits whose clusters are those of ``fits``, with ``shift`` added to each dosage."""
    classes = points.groups.get_classes(points.groups.max_ploidy)
    source, target = (classes[:-1], classes[1:])[::shift]
    counts, centres = np.zeros_like(fits.counts[0]), fits.clusters[:2].copy()
    counts[target] = fits.counts.sum(axis=0)[source]
    centres[:, target] = fits.clusters[:2, source]
    shifted = fit_curves_to_centres(points, fits.marker, counts, centres, prior)
    Clusters(*shifted.clusters).variance[target] = Clusters(*fits.clusters).variance[source]
    return shifted._replace(shifts=fits.shifts)


def _select_distinct(points: BlockPoints, fits: Fits, n_selected: int) -> Fits:
    """Return each marker's ``n_selected`` best fits, consecutively, with repeats ranked last."""
    groups, n_markers = points.groups, len(points.values)
    order = np.lexsort((-fits.log_evidence, fits.marker)).reshape(n_markers, -1)
    counts = fits.counts.sum(axis=0)
    cumulative = (counts.cumsum(axis=0) / counts.sum(axis=0).clip(1e-9))[:-1, order]
    steps = (np.diff(groups.fractions) * groups.max_ploidy)[:, None, None]
    log_evidence = fits.log_evidence[order]
    for rank in range(order.shape[1] - 1):  # by the earth mover's distance between the counts
        gaps = np.abs(cumulative[:, :, rank + 1 :] - cumulative[:, :, rank, None])
        is_repeat = (gaps * steps).sum(axis=0) < _MIN_LABELLING_DISTANCE
        log_evidence[:, rank + 1 :][is_repeat & np.isfinite(log_evidence[:, rank, None])] = -np.inf
    ranks = np.argsort(-log_evidence, axis=1, kind="stable")[:, :n_selected]
    selected = fits.select_fits(np.take_along_axis(order, ranks, axis=1).ravel())
    return selected._replace(log_evidence=np.take_along_axis(log_evidence, ranks, axis=1).ravel())
