"""Remove a pretrained model's latent batch factors from a batch too small to estimate its own.

The model stores each marker's loadings: the shift of its three centres per unit of each factor. A
new sample's scores follow from its residuals at many markers, even if it is the only sample.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from allelo.callers.default.kernel_inputs import KernelInputs
from allelo.callers.default.kernels import DEGREES_OF_FREEDOM
from allelo.callers.default.mixture import predict_genotypes
from allelo.callers.default.model import CohortModel, SampleEffects
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.jit import compile_kernel

N_STORED_FACTORS = 3
"""The leading factors. Storing the others did not lower the errors on any real set."""
MIN_FACTOR_SAMPLES = 4.0
"""The loadings on a factor that fewer samples define would be those samples' residuals."""
_MIN_CONTRAST_GAP, _ZERO, _ONE = np.float32(0.1), np.float32(0), np.float32(1)


class ScoreEquations(NamedTuple):
    """The normal equations of each ``sample``'s scores: shapes (rows, k, k) and (rows, k)."""

    sample: Integers
    gram: Floats
    projection: Floats


def select_loadings(loadings: Array, effects: SampleEffects) -> Floats:
    """Return the loadings to store, from ``SHIFT`` records of shape (markers, factors).

    The result is float32 of shape (markers, N_STORED_FACTORS, 3, 2), and 0 for unused factors.
    """
    squares = effects.factor[:, : loadings.shape[1]][:, :N_STORED_FACTORS] ** 2
    n_effective = squares.sum(axis=0) ** 2 / (squares**2).sum(axis=0).clip(1e-9)
    stored = np.zeros((len(loadings), N_STORED_FACTORS, 3, 2), np.float32)
    for factor in np.flatnonzero(n_effective >= MIN_FACTOR_SAMPLES):
        stored[:, factor] = loadings["shift"][:, factor]
    return stored


def build_score_equations(
    inputs: KernelInputs, clusters: Array, loadings: Floats
) -> ScoreEquations:
    """Regress a block's residuals about ``clusters`` on ``loadings``, with Student t weights."""
    posteriors = predict_genotypes(inputs, clusters).posteriors
    points, fits = np.nan_to_num(inputs.points), clusters[:, 0]
    gram = np.zeros((points.shape[2], N_STORED_FACTORS, N_STORED_FACTORS))
    projection = np.zeros(gram.shape[:2])
    for g in range(3):
        residuals = points - fits["centre"][:, g, :, None]
        precision = 1 / fits["covariance"][:, g, ::2, None].clip(1e-6)
        distance = (residuals**2 * precision).sum(axis=1, keepdims=True)
        weight = posteriors[:, None, :, g] * precision * (DEGREES_OF_FREEDOM + 2)
        weight /= DEGREES_OF_FREEDOM + distance
        terms = loadings[:, :, g].swapaxes(1, 2)
        gram += np.tensordot(weight, terms[..., None] * terms[..., None, :], ((0, 1), (0, 1)))
        projection += np.tensordot(weight * residuals, terms, ((0, 1), (0, 1)))
    return ScoreEquations(inputs.block.sample, gram, projection)


def solve_factor_scores(model: CohortModel, blocks: Iterable[ScoreEquations]) -> CohortModel:
    """Return ``model`` with the posterior mean scores under a standard normal prior."""
    scores = np.zeros_like(model.effects.factor)
    gram = np.tile(np.eye(N_STORED_FACTORS), (len(scores), 1, 1))
    projection = np.zeros(gram.shape[:2])
    for block in blocks:
        np.add.at(gram, block.sample, block.gram)
        np.add.at(projection, block.sample, block.projection)
    scores[:, :N_STORED_FACTORS] = np.linalg.solve(gram, projection[..., None])[..., 0]
    return replace(model, effects=replace(model.effects, factor=scores))


def remove_factor_effects(inputs: KernelInputs, fits: Array, loadings: Floats) -> None:
    """Subtract the samples' scores times ``loadings`` from ``inputs.points``, in place.

    The scores in ``inputs.layout`` become 0, since so few samples would overfit new loadings.
    """
    scores = inputs.model.effects.factor[inputs.block.sample, :N_STORED_FACTORS].T
    if not scores.any():
        return
    contrasts = np.ascontiguousarray(fits["centre"][:, :, 0])
    _shift_points(contrasts, loadings, np.ascontiguousarray(scores, np.float32), inputs.points)
    inputs.layout.slots["factor"] = 0


@compile_kernel
def _shift_points(contrasts: Floats, loadings: Floats, scores: Floats, points: Floats) -> None:
    """Subtract the shifts of the clusters, interpolated in contrast between their centres.

    A point's shift thus depends on its position and not on its genotype, and favours no call.
    """
    for m in range(len(points)):
        x, y, loading = points[m, 0], points[m, 1], loadings[m]
        for i in range(len(x)):
            aa_x = aa_y = ab_x = ab_y = bb_x = bb_y = _ZERO
            for k in range(N_STORED_FACTORS):
                score = scores[k, i]
                aa_x, aa_y = aa_x + score * loading[k, 0, 0], aa_y + score * loading[k, 0, 1]
                ab_x, ab_y = ab_x + score * loading[k, 1, 0], ab_y + score * loading[k, 1, 1]
                bb_x, bb_y = bb_x + score * loading[k, 2, 0], bb_y + score * loading[k, 2, 1]
            aa, ab, bb = contrasts[m, 0] + aa_x, contrasts[m, 1] + ab_x, contrasts[m, 2] + bb_x
            first = min(max((x[i] - aa) / max(ab - aa, _MIN_CONTRAST_GAP), _ZERO), _ONE)
            second = min(max((x[i] - ab) / max(bb - ab, _MIN_CONTRAST_GAP), _ZERO), _ONE)
            x[i] -= aa_x + first * (ab_x - aa_x) + second * (bb_x - ab_x)
            y[i] -= aa_y + first * (ab_y - aa_y) + second * (bb_y - ab_y)
