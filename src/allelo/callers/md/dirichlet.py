"""Models II and III: a Dirichlet-process Gaussian mixture, without or with a reference SNP."""

import numpy as np

from allelo.callers.md.gibbs import SamplerConfig, allocate_chain_state, run_gibbs_sampler
from allelo.callers.md.mixture import compute_class_moments
from allelo.callers.md.parameters import MdParameters
from allelo.callers.md.transform import ScaledIntensities
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.kernel_arguments import as_kernel_array

MAX_RELABELLED_FRACTION = 0.01
"""Of a marker's largest class, for its reference SNP to label its clusters."""


def sample_dp_posteriors(
    points: ScaledIntensities, keys: Integers, parameters: MdParameters
) -> Floats:
    """Return the posterior rates of Model II: float32 of shape (markers, observations, 3).

    A marker's random numbers depend only on ``parameters.seed`` and on its integer in ``keys``.
    """
    return _sample_posteriors([points], points.thresholds, keys, parameters)


def sample_dp_reference_posteriors(
    points: ScaledIntensities,
    references: ScaledIntensities,
    keys: Integers,
    parameters: MdParameters,
) -> Floats:
    """Return the posterior rates of Model III, with the shape and seeding of Model II's.

    Each marker of ``points`` is clustered together with the same row of ``references``. A cluster
    is given the genotype of the reference SNP's class that is nearest in contrast. Where
    that would relabel the marker's own largest class, the marker's own thresholds are used.
    """
    a, b = np.moveaxis(compute_class_moments(references)["mean"], 2, 0)
    with np.errstate(invalid="ignore"):
        centres = (a - b) / (a + b)
    thresholds = (centres[:, :2] + centres[:, 1:]) / 2
    counts = compute_class_moments(points)["count"]
    major = counts.argmax(axis=1)[:, None]
    is_relabelled = (points.label == major) & (points.relabel_points(thresholds).label != major)
    is_dissimilar = is_relabelled.sum(axis=1) > MAX_RELABELLED_FRACTION * counts.max(axis=1)
    # An empty class of the reference has no centre, which makes a threshold NaN.
    uses_own = is_dissimilar[:, None] | np.isnan(thresholds).any(axis=1, keepdims=True)
    thresholds = np.where(uses_own, points.thresholds, thresholds)
    return _sample_posteriors([points, references], thresholds, keys, parameters)


def _sample_posteriors(
    point_sets: list[ScaledIntensities],
    thresholds: Floats,
    keys: Integers,
    parameters: MdParameters,
) -> Floats:
    """Cluster the union of ``point_sets`` and return the posterior rates of the first set."""
    xy = np.concatenate([points.xy for points in point_sets], axis=2)
    label = np.concatenate([points.label for points in point_sets], axis=1)
    seeds = np.array([_derive_seed(parameters.seed, key) for key in keys.tolist()], np.uint32)
    config = SamplerConfig(
        parameters.sweeps,
        parameters.burn_in,
        float(parameters.null_signal),
        parameters.fixed_hyperparameters,
    )
    posteriors = np.zeros((*point_sets[0].label.shape, 3), np.float32)
    if len(seeds):
        state = allocate_chain_state(label.shape[1], posteriors.shape[1], parameters.max_clusters)
        thresholds = as_kernel_array(thresholds)
        run_gibbs_sampler(xy, label, thresholds, seeds, config, state, posteriors)
    posteriors[:, point_sets[0].is_haploid, 1] = 0
    return posteriors


def _derive_seed(seed: int, key: int) -> int:
    return int(np.random.SeedSequence([seed, key]).generate_state(1)[0])
