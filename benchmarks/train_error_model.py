"""Train the default caller's error model, and write its network into the package."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import allelo
from allelo.callers import default
from allelo.callers.default import error_model, marker_features
from allelo.callers.default.error_model import (
    MAX_FEATURE_Z_SCORE,
    N_COEFFICIENTS,
    N_TERMS,
    TRANSITIONS,
)
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.cohort_model import read_cohort_model
from allelo.numerics.simd import pack_lanes, unpack_lanes
from allelo.store.cohort import Cohort
from benchmarks.faulty_cohorts import call_faulty_cohort
from benchmarks.faulty_signals import simulate_faulty_cohort
from benchmarks.real_sets import (
    ERROR_METRICS,
    call_set,
    flag_scored_markers,
    read_pedigree,
    read_stored_calls,
)

SEEDS = range(160)
REAL_SET_WEIGHTS = {"illumina-hapmap": 3, "affymetrix-hapmap": 3, "illumina-mice": 0.6}
"""The weight of a marker, relative to a simulated one. It is a third of this if resampled."""
SUBSET_SIZES, MARKERS_PER_SUBSET = (1, 1, 1, 2, 4, 8, 12, 24), 1000
F1_HETEROZYGOSITIES, F1_COHORT_SIZE = (0.35, 0.6, 0.9), 40
MIN_PARENT_POSTERIOR = 0.85
FAULTY_MARKER_WEIGHT = 0.093
"""Relative to a sound one. It gives about 4% of the simulated markers a fault."""
FAULT_WEIGHTS = {
    "off-target variant": 1.5,
    "segregating paralogue": 0.15,
    "repeat": 0.3,
    "no signal": 0.2,
}
"""Further factors. An array's design screens out most assays that do not read their own locus."""
ODDS_EXPONENT = 0.92
"""Flattens the trained odds of an error, which are too extreme for data unlike the training set."""
KEY_ERROR_RATE = 3e-4
"""The probability of each wrong genotype in a real set's truth."""
POINTS_PER_MARKER, N_LAYERS, N_HIDDEN_UNITS = 12, 3, 32
N_STEPS, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 6000, 320, 4e-3, 0.15
_SOURCE, _TARGET = np.vstack([TRANSITIONS, 2 - np.array(TRANSITIONS)]).T


class Examples(NamedTuple):
    """Markers with a sample of their points. The first axis of every array is the marker.

    Attributes
    ----------
    features : shape (markers, 2, features)
    terms : shape (markers, 6, N_TERMS, points)
        For each of ``TRANSITIONS``, and then for their mirror images.
    posteriors : shape (markers, 3, points)
        The mixture's.
    truth, weight : shape (markers, points)
    key_error_rate : shape (markers, 1)
    """

    features: np.ndarray
    terms: np.ndarray
    posteriors: np.ndarray
    truth: np.ndarray
    weight: np.ndarray
    key_error_rate: np.ndarray


type Weights = dict[str, np.ndarray]
"""The fields of ``error_model.Network``."""


def compute_features(inputs: default.KernelInputs, fits: np.ndarray) -> np.ndarray:
    """Return the features as fitted and with the alleles exchanged: (markers, 2, features)."""
    lanes = marker_features.compute_marker_features(inputs, pack_lanes(fits))
    records = unpack_lanes(lanes, marker_features.FEATURES, len(fits))
    features = records.view(np.float32).reshape(len(fits), -1)
    mirrored = features[:, marker_features.MIRROR_INDICES] * marker_features.MIRROR_SIGNS
    return np.stack([features, mirrored], axis=1)


def run_network(network: Weights, features: np.ndarray) -> list[np.ndarray]:
    """Return the input of each layer, then the output, for ``features`` of shape (n, features)."""
    z_scores, limit = (features - network["mean"]) / network["deviation"], MAX_FEATURE_Z_SCORE
    activations = [z_scores.clip(-limit, limit)]
    for layer in range(N_LAYERS):
        values = activations[-1] @ network[f"weight{layer}"] + network[f"bias{layer}"]
        activations.append(values if layer == N_LAYERS - 1 else np.maximum(values, 0))
    return activations


def fit_mixtures(cohort: Cohort, rows: np.ndarray):
    """Return the kernel inputs, best labellings and uncalibrated posteriors of autosomal rows."""
    (block,) = read_signal_blocks(cohort, rows)
    inputs = default.prepare_kernel_inputs(block, read_cohort_model(cohort))
    clusters, prediction = default.call_mixtures(inputs)
    return inputs, clusters[:, 0], prediction.posteriors


def collect_examples(cohort: Cohort, truth, marker_weight, key_error_rate=0.0) -> Examples:
    """Sample the points of an autosomal cohort, favouring those that are wrong or uncertain."""
    rows = np.flatnonzero((marker_weight > 0) & ((truth >= 0) & ~cohort.is_failed).any(axis=1))
    (inputs, fits, posteriors), truth = fit_mixtures(cohort, rows), truth[rows]
    is_checked = (truth >= 0) & (posteriors.sum(axis=2) > 0)
    error = 1 - np.take_along_axis(posteriors, truth.clip(0)[:, :, None], axis=2)[:, :, 0]
    priority = is_checked * (0.03 + np.sqrt(error.clip(0)))
    cumulative = priority.cumsum(axis=1) / priority.sum(axis=1, keepdims=True).clip(1e-9)
    offsets = np.random.default_rng(0).random((len(rows), 1, 1))
    quantiles = (np.arange(POINTS_PER_MARKER)[:, None] + offsets) / POINTS_PER_MARKER
    column = (cumulative[:, None] < quantiles).sum(axis=2).clip(max=truth.shape[1] - 1)
    row = np.arange(len(rows))[:, None]
    weight = priority.sum(axis=1) / is_checked.sum(axis=1).clip(1) * marker_weight[rows]
    weight = weight[:, None] / priority[row, column].clip(1e-9) / POINTS_PER_MARKER

    is_used = is_checked.any(axis=1)
    points = inputs.points[row, :, column].swapaxes(1, 2)[is_used, None]
    fits, limit = fits[is_used], error_model.MAX_POINT_Z_SCORE
    deviation = np.sqrt(fits["covariance"][:, _SOURCE][:, :, [0, 2], None])
    terms = np.ones((len(fits), 6, N_TERMS, POINTS_PER_MARKER), np.float32)
    terms[:, :, 1:3] = ((points - fits["centre"][:, _SOURCE, :, None]) / deviation).clip(
        -limit, limit
    )
    terms[:, 3:, 1] *= -1
    terms[:, :, 3:] = error_model.get_sample_terms(inputs)[column[is_used]].mT[:, None]
    return Examples(
        compute_features(inputs, fits),
        terms,
        posteriors[row, column].mT[is_used],
        truth[row, column][is_used],
        weight[is_used].astype(np.float32),
        np.full((len(fits), 1), key_error_rate, np.float32),
    )


def weigh_simulated_markers(fault: np.ndarray) -> np.ndarray:
    """Return the weight of each marker, given the name of its fault."""
    factors = np.array([FAULT_WEIGHTS.get(name, 1) for name in fault])
    return np.where(fault == "", 1, FAULTY_MARKER_WEIGHT * factors)


def iter_simulated_examples():
    for rng in map(np.random.default_rng, SEEDS):
        if not (cohort := simulate_faulty_cohort(rng)).is_plate_assay:
            with tempfile.TemporaryDirectory() as directory:
                result, truth, fault = call_faulty_cohort(rng, cohort, "auto", Path(directory))
                yield collect_examples(result.store, truth, weigh_simulated_markers(fault))


def infer_hybrid_genotypes(name: str, result: allelo.Result) -> np.ndarray:
    """Return the genotypes that inbred parents imply for their F1s; -1 for other samples.

    The parents' genotypes are the mixture's, so that the truth does not depend on the error model.
    """
    cohort, pedigree = result.store, read_pedigree(name, result)
    rows = np.flatnonzero(flag_scored_markers(name, result))
    posteriors = fit_mixtures(cohort, rows)[2]
    truth = np.full((cohort.n_markers, cohort.n_samples), -1, np.int8)
    for column, parents in enumerate(pedigree["father", "mother"].fill_null("").rows()):
        scans = [pedigree["individual"].eq_missing(parent).to_numpy() for parent in parents]
        if all(is_scan.any() for is_scan in scans):
            means = np.stack([posteriors[:, is_scan].mean(axis=1)[:, ::2] for is_scan in scans])
            is_known = (means.max(axis=2) > MIN_PARENT_POSTERIOR).all(axis=0)
            truth[rows, column] = np.where(is_known, means.argmax(axis=2).sum(axis=0), -1)
    return truth


def iter_resampled_cohorts(signal: np.ndarray, truth: np.ndarray):
    """Yield the signal and truth of small subsets of the samples, and of F1s without parents.

    An F1 cohort has one genotype at each marker, and its points are drawn from that genotype's.
    """
    rng = np.random.default_rng(1)
    for size in SUBSET_SIZES:
        columns = rng.choice(truth.shape[1], size, replace=False)
        index = np.ix_(rng.permutation(len(truth))[:MARKERS_PER_SUBSET], columns)
        yield signal[index], truth[index]
    for heterozygosity in F1_HETEROZYGOSITIES:
        frequencies = [(1 - heterozygosity) / 2, heterozygosity, (1 - heterozygosity) / 2]
        is_member = truth == rng.choice(3, (len(truth), 1), p=frequencies)
        rows = rng.permutation(np.flatnonzero(is_member.sum(axis=1) >= 8))[:MARKERS_PER_SUBSET]
        columns = [rng.choice(np.flatnonzero(is_member[row]), F1_COHORT_SIZE) for row in rows]
        points = signal[rows[:, None], columns]
        yield points * rng.lognormal(0, 0.03, points.shape), truth[rows[:, None], columns]


def iter_real_examples(name: str):
    """Yield the examples of a whole set, and those of ``iter_resampled_cohorts``."""
    with tempfile.TemporaryDirectory() as directory:
        result = call_set(name, Path(directory, "all"), linkage=False)
        is_scored, weight = flag_scored_markers(name, result), REAL_SET_WEIGHTS[name]
        if "vs truth" in ERROR_METRICS[name]:
            truth = read_stored_calls(name, "truth", result)
        else:
            truth = infer_hybrid_genotypes(name, result)
        yield collect_examples(result.store, truth, is_scored * weight, KEY_ERROR_RATE)
        cohorts = iter_resampled_cohorts(
            result.store.read("signal")[is_scored, :, 0], truth[is_scored]
        )
        for signal, truth in cohorts:
            if (truth >= 0).any():
                path = Path(directory, "resampled")
                allelo.call_arrays(*np.moveaxis(signal, 2, 0), output=path, force=True)
                cohort, weights = allelo.open_result(path).store, np.full(len(truth), weight / 3)
                rows = cohort.markers["input_row"].to_numpy()
                yield collect_examples(cohort, truth[rows], weights, KEY_ERROR_RATE)


def compute_loss_and_gradient(outputs: np.ndarray, batch: Examples) -> tuple[float, np.ndarray]:
    """Return the weighted log loss of the calibrated posteriors, and its gradient in ``outputs``.

    This restates ``calibrate_posteriors``. ``outputs`` has shape (markers, 2, N_COEFFICIENTS).
    """
    log_two, total = np.float32(np.log(2)), batch.posteriors.sum(axis=1, keepdims=True)
    log_posteriors = np.log(batch.posteriors / total.clip(1e-12) + error_model.MIN_POSTERIOR)
    exponent = np.exp2(outputs[:, :, -1].sum(axis=1))[:, None, None]
    tempered = np.exp(exponent * log_posteriors)
    tempered /= tempered.sum(axis=1, keepdims=True)
    log_odds = (outputs[:, :, :-1].reshape(-1, 6, 1, N_TERMS) @ batch.terms)[:, :, 0]
    confusion = np.ones((len(outputs), 3, *batch.posteriors.shape[1:]), outputs.dtype)
    confusion[:, _SOURCE, _TARGET] = np.exp2(log_odds.clip(-60, 30))
    confusion /= confusion.sum(axis=2, keepdims=True)
    recall = np.take_along_axis(confusion, batch.truth[:, None, None], axis=2)[:, :, 0]
    mixed = (tempered * recall).sum(axis=1, keepdims=True)
    likelihood = total * mixed + (1 - total).clip(0) / 3 + batch.key_error_rate[:, None] + 1e-7
    slope = -log_two * batch.weight[:, None] * total * tempered / likelihood
    is_true = batch.truth[:, None] == _TARGET[:, None]
    by_odds = (slope * recall)[:, _SOURCE] * (is_true - confusion[:, _SOURCE, _TARGET])
    gradient = np.empty_like(outputs)
    gradient[:, :, :-1] = (batch.terms @ by_odds[..., None]).reshape(len(outputs), 2, -1)
    gradient[:, :, -1] = (slope * (recall - mixed) * exponent * log_posteriors).sum((1, 2))[:, None]
    return float(-(batch.weight * np.log(likelihood[:, 0])).sum()), gradient


def initialise_network(rng, features: np.ndarray) -> Weights:
    """Return a network whose first outputs leave the posteriors almost unchanged."""
    network = {"mean": features.mean((0, 1), float), "deviation": features.std((0, 1), float)}
    sizes = features.shape[2], *[N_HIDDEN_UNITS] * (N_LAYERS - 1), N_COEFFICIENTS
    for layer in range(N_LAYERS):
        scale = 0.01 if layer == N_LAYERS - 1 else np.sqrt(2 / sizes[layer])
        network[f"weight{layer}"] = rng.normal(0, scale, sizes[layer : layer + 2])
        network[f"bias{layer}"] = np.zeros(sizes[layer + 1])
    network[f"bias{N_LAYERS - 1}"][:-1:N_TERMS] = -10
    return {key: values.astype(np.float32) for key, values in network.items()}


def train_network(examples: Examples) -> Weights:
    """Minimise the log loss by AdamW, drawing markers with errors more often and weighting less."""
    rng = np.random.default_rng(0)
    network = initialise_network(rng, examples.features)
    error = 1 - np.take_along_axis(examples.posteriors, examples.truth[:, None], axis=1)[:, 0]
    priority = (examples.weight * (0.01 + error.clip(0))).sum(axis=1, dtype=float) ** 0.7
    examples = examples._replace(weight=examples.weight / priority[:, None].astype(np.float32))
    batches = rng.choice(len(priority), (N_STEPS, BATCH_SIZE), p=priority / priority.sum())
    moments = {key: np.zeros((2, *values.shape), np.float32) for key, values in network.items()}
    for step, rows in enumerate(batches):
        batch = Examples(*(values[rows] for values in examples))
        *inputs, outputs = run_network(network, np.concatenate(batch.features))
        delta = compute_loss_and_gradient(outputs.reshape(BATCH_SIZE, 2, -1), batch)[1]
        delta, gradients = delta.reshape(outputs.shape), {}
        for layer in reversed(range(N_LAYERS)):
            gradients |= {f"weight{layer}": inputs[layer].T @ delta, f"bias{layer}": delta.sum(0)}
            delta = delta @ network[f"weight{layer}"].T * (inputs[layer] > 0)
        rate = LEARNING_RATE * min((step + 1) / 200, 1 - step / N_STEPS)
        for key, gradient in gradients.items():
            first, second = moments[key]
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient**2 - second)
            decay = WEIGHT_DECAY * network[key] * key.startswith("weight")
            network[key] -= rate * (first / (np.sqrt(second) + 1e-8) + decay)
    for name in "weight", "bias":
        network[f"{name}{N_LAYERS - 1}"][..., :-1] *= ODDS_EXPONENT
    return network


def write_network(network: Weights) -> None:
    lines = (
        f"{json.dumps(key)}: {json.dumps(values.astype(float).round(4).tolist())}"
        for key, values in network.items()
    )
    error_model.NETWORK_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def collect_training_examples() -> Examples:
    parts = [*iter_simulated_examples()]
    parts += [examples for name in REAL_SET_WEIGHTS for examples in iter_real_examples(name)]
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


if __name__ == "__main__":
    write_network(train_network(collect_training_examples()))
