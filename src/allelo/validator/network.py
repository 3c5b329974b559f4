"""The validator's network: standardised features, six hidden units and one output.

Validators are stored as JSON, whose keys and feature names are a released format.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from allelo.core.errors import InputError
from allelo.numerics.array_types import Floats
from allelo.validator.features import PlotFeatures, list_feature_names

N_HIDDEN_UNITS = 6
PASS_THRESHOLD = 0.5
"""A plot passes if its pass probability exceeds this."""
SLOPE = np.array([1, 0.5, 0.5, 0.5, 0.5, 1], np.float32)
"""A logistic unit is 1/2 + tanh(a/2)/2, so each unit is 1 - SLOPE + SLOPE * tanh(SLOPE * a)."""
_MAX_Z_SCORE = 5
VALIDATOR_FORMAT_VERSION = 1
DEFAULT_VALIDATOR_PATH = Path(__file__).with_name("default_weights.json")
_VERSION_KEY = "allelo_validator"
_MAX_FILE_BYTES = 10**6
_REMEDY = "Provide a file written by allelo train-validator"


class NetworkLayers(NamedTuple):
    """Views of the layers in weight vectors, in their stored order."""

    hidden: Floats  # (networks, units, inputs)
    hidden_bias: Floats  # (networks, units)
    output: Floats  # (networks, units)
    output_bias: Floats  # (networks, 1)

    @classmethod
    def from_weights(cls, weights: Floats) -> Self:
        """Split ``weights``, shape (networks, weights), into layers."""
        n_units = N_HIDDEN_UNITS
        hidden, *rest = np.split(weights, [-2 * n_units - 1, -n_units - 1, -1], axis=1)
        return cls(hidden.reshape(len(weights), n_units, -1), *rest)


def count_weights(n_inputs: int) -> int:
    """Return the length of one network's weight vector, including the biases."""
    return N_HIDDEN_UNITS * (n_inputs + 2) + 1


def run_forward_pass(weights: Floats, inputs: Floats) -> tuple[Floats, Floats]:
    """Evaluate ``weights``, shape (networks, weights), on ``inputs``, shape (plots, inputs).

    Returns
    -------
    logits : shape (networks, plots)
        The log odds of a pass.
    activations : shape (networks, units, plots)
        tanh(SLOPE * a) for each hidden unit.
    """
    layers = NetworkLayers.from_weights(weights)
    hidden = (layers.hidden * SLOPE[:, None]).reshape(-1, inputs.shape[1])
    activations = (hidden @ inputs.T).reshape(len(weights), N_HIDDEN_UNITS, -1)
    activations += (layers.hidden_bias * SLOPE)[:, :, None]
    np.tanh(activations, out=activations)
    bias = layers.output_bias + (layers.output @ (1 - SLOPE))[:, None]
    return ((layers.output * SLOPE)[:, None] @ activations)[:, 0] + bias, activations


def compute_logistic(logits: Floats) -> Floats:
    """Return 1 / (1 + exp(-logits)), without overflow and without the cost of importing SciPy."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


@dataclass(frozen=True)
class FeatureScaler:
    """The names of a network's features, and their means and standard deviations in training."""

    names: tuple[str, ...]
    means: Floats
    deviations: Floats

    @classmethod
    def from_features(cls, features: PlotFeatures) -> Self:
        """Estimate the scaling from finite values. A constant feature gets a deviation of 1."""
        table = np.ma.masked_invalid(np.column_stack(list(features.values())))
        means, deviations = table.mean(axis=0).filled(0), table.std(axis=0).filled(0)
        return cls(tuple(features), means, np.where(deviations > 1e-9, deviations, 1))

    def standardise_features(self, features: PlotFeatures) -> Floats:
        """Return float32 z-scores of shape (plots, inputs), clipped to ±5, with 0 for NaN."""
        z_scores = np.array([features[name] for name in self.names], np.float32)
        z_scores -= self.means.astype(np.float32)[:, None]
        z_scores /= self.deviations.astype(np.float32)[:, None]
        # Each term is 0 for NaN, which is faster than assigning through a mask.
        positive = np.fmax(z_scores, np.zeros_like(z_scores[0]))
        np.fmin(z_scores, np.zeros_like(z_scores[0]), out=z_scores)
        z_scores += positive
        z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=z_scores)
        return z_scores.T


@dataclass(frozen=True)
class Validator:
    """An ensemble of networks that grades plots by their mean logit.

    ``weights`` has shape (networks, weights). ``origin`` describes the training data.
    """

    scaler: FeatureScaler
    weights: Floats
    origin: str = ""

    def predict_pass_probability(self, features: PlotFeatures) -> Floats:
        """Return each plot's probability of a pass; 0 for a plot without calls."""
        inputs = self.scaler.standardise_features(features)
        logits, _ = run_forward_pass(self.weights.astype(np.float32), inputs)
        probability = compute_logistic(logits.mean(axis=0, dtype=float))
        return np.where(features["call_rate"] > 0, probability, 0)


def read_validator(path: Path = DEFAULT_VALIDATOR_PATH) -> Validator:
    """Read a validator file; raise ``InputError`` if it is unreadable, invalid or too new."""
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(_MAX_FILE_BYTES))
        if (version := content[_VERSION_KEY]) > VALIDATOR_FORMAT_VERSION:
            cause = f"it has format {version}; the newest supported is {VALIDATOR_FORMAT_VERSION}"
            raise InputError(path, cause, "Upgrade allelo")
        return _parse_validator(content)
    except OSError as error:
        raise InputError(path, f"it cannot be read ({error.strerror})", _REMEDY) from None
    except ValueError, LookupError, TypeError, RecursionError:
        raise InputError(path, "this is not a validator, or it is damaged", _REMEDY) from None


def is_validator_file(path: Path) -> bool:
    """Return whether ``read_validator`` accepts ``path``."""
    try:
        read_validator(path)
    except InputError:
        return False
    return True


def serialise_validator(validator: Validator) -> bytes:
    """Return the content of a validator file: one key a line, numbers to 7 significant digits."""
    content = {
        _VERSION_KEY: VALIDATOR_FORMAT_VERSION,
        "origin": validator.origin,
        "scores": validator.scaler.names,
        "means": _round_values(validator.scaler.means),
        "deviations": _round_values(validator.scaler.deviations),
        "weights": [_round_values(network) for network in validator.weights],
    }
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _round_values(values: Floats) -> list[float]:
    return [float(f"{value:.7g}") for value in values]


def _parse_validator(content: dict[str, Any]) -> Validator:
    names = tuple(content["scores"])
    means, deviations, weights = (
        np.asarray_chkfinite(content[key], float) for key in ("means", "deviations", "weights")
    )
    if not means.shape == deviations.shape == (len(names),) or not names or deviations.min() <= 0:
        raise ValueError("each score needs a mean and a positive deviation")
    if weights.shape[1:] != (count_weights(len(names)),) or set(names) - set(list_feature_names()):
        raise ValueError("the weights do not match the scores, or a score is unknown")
    return Validator(FeatureScaler(names, means, deviations), weights, str(content["origin"]))
