"""Train a validator on graded plots, cross-validate it, and measure its agreement with them."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy.optimize import minimize

from allelo.callers.getgenos import THREE_WAY_GRADES, suggest_grades
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.validator import network
from allelo.validator.features import N_PAPER_FEATURES, PlotFeatures
from allelo.validator.genetic import evolve_weights
from allelo.validator.network import PASS_THRESHOLD, FeatureScaler, Validator

N_FOLDS = 5
_EXTREMUM_SUFFIXES = "least_x", "least_y", "greatest_x", "greatest_y", "_gap"
"""A single outlier determines these features, so they would fail good plots of large cohorts."""
_UNCAPPED_NAMES = "log_wells", "hwe", "heterozygote_z", "least_cluster"
"""These grow without limit with a plot's size, so their ``capped_*`` versions replace them."""
N_NETWORKS = 6
WEIGHT_DECAY = 3.0
"""The precision of a normal prior on each weight."""
_MAX_ITERATIONS = 400


class TrainingConfig(NamedTuple):
    """How a validator is trained.

    Attributes
    ----------
    is_genetic
        Train one network by the paper's genetic algorithm, not by gradient descent.
    uses_paper_features
        Train one network on the paper's 64 features, not an ensemble on the robust features.
    initial_validator
        A validator for gradient descent to fine-tune, in place of random initial weights.
    """

    is_genetic: bool = False
    uses_paper_features: bool = False
    initial_validator: Validator | None = None
    seed: int = 0

    def fit_validator(self, features: PlotFeatures, targets: Floats) -> Validator:
        """Train a validator. ``targets`` has shape (plots,) and runs from 0 (fail) to 1 (pass)."""
        if self.initial_validator:
            scaler, weights = self.initial_validator.scaler, self.initial_validator.weights
        else:
            robust = [
                name
                for name in features
                if not name.endswith(_EXTREMUM_SUFFIXES) and name not in _UNCAPPED_NAMES
            ]
            names = list(features)[:N_PAPER_FEATURES] if self.uses_paper_features else robust
            scaler, weights = FeatureScaler.from_features({n: features[n] for n in names}), None
        inputs = scaler.standardise_features(features)
        if self.is_genetic:
            fittest = evolve_weights(inputs, targets > PASS_THRESHOLD, seed=self.seed).weights
            return Validator(scaler, fittest[None])
        n_networks = 1 if self.uses_paper_features else N_NETWORKS
        weights = optimise_weights(
            inputs, targets, n_networks=n_networks, initial_weights=weights, seed=self.seed
        )
        return Validator(scaler, weights)


def assign_folds(groups: pl.Series, is_pass: Booleans) -> Integers:
    """Return each plot's cross-validation fold, keeping the plots of a group in one fold.

    Groups are assigned round-robin in order of pass rate, which stratifies the folds by grade.
    """
    group_index = groups.rank("dense").to_numpy().astype(int) - 1
    pass_rate = np.bincount(group_index, is_pass) / np.bincount(group_index)
    return np.asarray(pass_rate.argsort(kind="stable").argsort()[group_index] % N_FOLDS)


def cross_validate_grades(
    config: TrainingConfig,
    features: PlotFeatures,
    is_pass: Booleans,
    folds: Integers,
    advance: Callable[[int], object],
) -> Booleans:
    """Return whether each plot is passed by a validator trained on the other folds.

    ``advance(1)`` is called after each fold, to report progress.
    """
    probability = np.zeros(len(folds))
    for fold in np.unique(folds):
        is_training = folds != fold
        training_features = {name: values[is_training] for name, values in features.items()}
        validator = config.fit_validator(training_features, is_pass[is_training].astype(float))
        probability[~is_training] = validator.predict_pass_probability(features)[~is_training]
        advance(1)
    return probability > PASS_THRESHOLD


def optimise_weights(
    inputs: Floats,
    targets: Floats,
    *,
    n_networks: int = N_NETWORKS,
    initial_weights: Floats | None = None,
    seed: int = 0,
) -> Floats:
    """Return the maximum a posteriori weights, shape (networks, weights).

    Parameters
    ----------
    inputs : shape (plots, inputs)
    targets : shape (plots,)
        From 0 (fail) to 1 (pass).
    n_networks, seed
        For the random initial weights, if ``initial_weights`` is not given.
    initial_weights : shape (networks, weights)
        A trained ensemble, which is also the mean of the prior. A few plots then fine-tune it, and
        many can retrain it completely.
    """
    prior: Floats
    if initial_weights is None:
        prior, decay = np.zeros((n_networks, network.count_weights(inputs.shape[1]))), WEIGHT_DECAY
        initial_weights = np.random.default_rng(seed).normal(0, 0.1, prior.shape)
    else:  # an ensemble should adapt to a lab's plots as fast as a single network
        prior, decay = initial_weights, WEIGHT_DECAY / len(initial_weights)
    result = minimize(
        compute_loss_and_gradient,
        initial_weights.ravel(),
        args=(inputs.astype(np.float32), targets, prior, decay),
        method="L-BFGS-B",
        jac=True,
        options={"maxiter": _MAX_ITERATIONS},
    )
    return np.asarray(result.x).reshape(prior.shape)


def compute_loss_and_gradient(
    flat_weights: Floats, inputs: Floats, targets: Floats, prior: Floats, decay: float
) -> tuple[float, Floats]:
    """Return the negative log posterior of ``flat_weights``, and its gradient.

    The prior is normal with mean ``prior``, shape (networks, weights), and precision ``decay``.
    The sums over plots have the dtype of ``inputs``.
    """
    weights = flat_weights.reshape(prior.shape).astype(inputs.dtype)
    logits, activations = network.run_forward_pass(weights, inputs)
    mean_logit = logits.mean(axis=0, dtype=float)
    residual = ((network.compute_logistic(mean_logit) - targets) / len(weights)).astype(
        inputs.dtype
    )
    delta = (1 - activations**2) * residual
    gain = network.NetworkLayers.from_weights(weights).output * network.SLOPE**2
    hidden = (gain.reshape(-1, 1) * (delta.reshape(gain.size, -1) @ inputs)).reshape(len(gain), -1)
    output = (1 - network.SLOPE) * residual.sum() + network.SLOPE * (activations @ residual)
    output_bias = np.full((len(weights), 1), residual.sum())
    gradient = np.hstack([hidden, gain * delta.sum(axis=2), output, output_bias])
    loss = np.logaddexp(0, mean_logit).sum() - mean_logit @ targets
    offset = flat_weights - prior.ravel()
    return float(loss + decay * offset @ offset / 2), gradient.ravel() + decay * offset


class GradeConfusionMatrix(NamedTuple):
    """Counts of plots by predicted grade and by whether the prediction is right.

    Examples
    --------
    >>> matrix = GradeConfusionMatrix(45, 5, 5, 45)
    >>> matrix.accuracy, matrix.correlation
    (0.9, 0.8)
    """

    right_passes: int
    wrong_passes: int
    wrong_fails: int
    right_fails: int

    @classmethod
    def from_grades(cls, is_predicted_pass: Booleans, is_true_pass: Booleans) -> Self:
        """Count the plots, given two masks of shape (plots,)."""
        return cls(*np.bincount(2 * ~is_predicted_pass + ~is_true_pass, minlength=4).tolist())

    @property
    def accuracy(self) -> float:
        """The fraction of plots that are graded correctly."""
        return (self.right_passes + self.right_fails) / sum(self)

    @property
    def correlation(self) -> float:
        """The Matthews correlation coefficient, C in the paper; 0 where it is undefined."""
        tp, fp, fn, tn = self
        margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
        return (tp * tn - fp * fn) / math.sqrt(margins) if margins else 0.0


def predict_getgenos_passes(features: PlotFeatures) -> Booleans:
    """Return which plots the GetGenos rules grade as Pass or Suggested Pass."""
    grades = suggest_grades(features["call_rate"], np.expm1(features["hwe"]))
    return np.asarray(np.array(THREE_WAY_GRADES)[grades] == "pass")
