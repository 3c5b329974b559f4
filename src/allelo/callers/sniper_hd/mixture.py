"""Fit and apply the SNiPer-HD mixture, with the paper's rules for the genotypes of its classes."""

from typing import NamedTuple

import numpy as np

from allelo.callers.sniper_hd import kernels
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.kernel_arguments import as_kernel_array

MIN_TRAINING_CALL_RATE = 0.85
"""An array is used for training if its DM call rate exceeds this."""
TOLERANCE = 0.001
MAX_ITERATIONS = 30


class SniperMixture(NamedTuple):
    """Each marker's mixture, in float64, with the classes in the order AA, AB, BB.

    Attributes
    ----------
    weight : shape (markers, 3)
        0 for an absent class; all 0 for a marker without training data.
    centre : shape (markers, 3, probes)
        NaN for an absent class, and for a probe without training data.
    variance : shape (markers,)
        Shared by all classes and probes; NaN for a marker without training data.
    """

    weight: Floats
    centre: Floats
    variance: Floats


class SniperEmResult(NamedTuple):
    """The final state of EM for each marker. The classes still have the labels of their seeds."""

    mixture: SniperMixture
    has_haploids: Booleans  # shape (markers, 3)
    log_likelihood: Floats  # equation 3 of the paper
    n_iterations: Integers  # including those of reruns


def compute_relative_allele_signals(signal: Floats) -> Floats:
    """Return A / (A + B) as float32 of shape (markers, probes, observations).

    ``signal`` has shape (markers, observations, probes, 2). The result is NaN where a signal is
    not finite or A + B is not positive.

    Examples
    --------
    >>> compute_relative_allele_signals(np.array([[[[3.0, 1.0]], [[0.0, 0.0]]]])).tolist()
    [[[0.75, nan]]]
    """
    n_markers, n_observations, n_probes, _ = signal.shape
    ras = np.empty((n_markers, n_probes, n_observations), np.float32)
    kernels.divide_signals(as_kernel_array(signal, np.float32), ras)
    return ras


def fit_sniper_mixture(
    ras: Floats, seeds: Integers, is_training: Booleans, is_haploid: Booleans
) -> SniperMixture:
    """Estimate each marker's mixture from the training observations.

    Parameters
    ----------
    ras : float32, shape (markers, probes, observations)
        Relative allele signals; NaN where missing.
    seeds : int8, shape (markers, observations)
        Initial calls, -1 for none. A genotype that no seed has is never added.
    is_training, is_haploid : bool, shape (observations,)
    """
    _check_shape("seeds", seeds, (len(ras), ras.shape[2]))
    _check_shape("is_training", is_training, ras.shape[2:])
    _check_shape("is_haploid", is_haploid, ras.shape[2:])
    if not is_training.all():
        ras, seeds, is_haploid = (a.compress(is_training, -1) for a in (ras, seeds, is_haploid))
    result = run_sniper_em(ras, seeds, is_haploid)
    return assign_class_genotypes(result.mixture, result.has_haploids)


def run_sniper_em(
    ras: Floats,
    seeds: Integers,
    is_haploid: Booleans,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> SniperEmResult:
    """Run EM on all observations, and rerun it without any class that is assigned none.

    The arrays are those of ``fit_sniper_mixture``. EM stops when the relative change in the log
    likelihood is below ``tolerance``, or after ``max_iterations``.
    """
    n_markers, n_probes, _ = ras.shape
    weight, centre = np.zeros((n_markers, 3)), np.full((n_markers, 3, n_probes), np.nan)
    mixture = SniperMixture(weight, centre, np.full(n_markers, np.nan))
    log_likelihood, n_iterations = np.full(n_markers, np.nan), np.zeros(n_markers, np.int64)
    result = SniperEmResult(mixture, np.zeros((n_markers, 3), bool), log_likelihood, n_iterations)
    ras, seeds = as_kernel_array(ras, np.float32), as_kernel_array(seeds, np.int8)
    buffers, outputs = kernels.allocate_em_buffers(n_probes, is_haploid), (*mixture, *result[1:])
    kernels.fit_markers(ras, seeds, buffers, float(tolerance), max_iterations, *outputs)
    return result


def assign_class_genotypes(mixture: SniperMixture, has_haploids: Booleans) -> SniperMixture:
    """Reorder the classes as AA, AB, BB by their position on the diagonal from BB to AA.

    ``has_haploids``, shape (markers, 3), marks the classes that contain haploid observations.
    """
    weight, centre, variance = mixture
    is_present = weight > 0
    position = np.nansum(centre, axis=2) / (~np.isnan(centre)).sum(axis=2).clip(1)
    descending = np.argsort(np.where(is_present, -position, np.inf), axis=1, kind="stable")

    # The paper labels one or two classes starting from the homozygote nearer to their centroid.
    is_nearer_bb = (weight * position).sum(axis=1) <= 0.5
    first = np.where(is_nearer_bb, 3 - is_present.sum(axis=1), 0)
    source = np.take_along_axis(descending, (np.arange(3) - first[:, None]) % 3, axis=1)

    # Where that would make haploids heterozygous, the marker keeps its set of genotypes.
    has_haploid_ab = has_haploids[np.arange(len(source)), source[:, 1]]
    present_first = np.argsort(~is_present, axis=1, kind="stable")
    same_genotypes = np.take_along_axis(descending, present_first.argsort(axis=1), axis=1)
    source = np.where(has_haploid_ab[:, None], same_genotypes, source)
    weight = np.take_along_axis(weight, source, axis=1)
    return SniperMixture(weight, np.take_along_axis(centre, source[..., None], axis=1), variance)


def predict_sniper_posteriors(ras: Floats, mixture: SniperMixture, is_haploid: Booleans) -> Floats:
    """Return the posteriors of AA, AB and BB: float32 of shape (markers, observations, 3).

    All three are 0 for an observation that has no signal on any trained probe, or whose ploidy
    allows no fitted class. An observation's posteriors are bitwise independent of the others.
    """
    n_markers, n_probes, n_observations = ras.shape
    weight, centre, variance = (as_kernel_array(array, np.float64) for array in mixture)
    _check_shape("weight", weight, (n_markers, 3))
    _check_shape("centre", centre, (n_markers, 3, n_probes))
    _check_shape("variance", variance, (n_markers,))
    _check_shape("is_haploid", is_haploid, (n_observations,))
    posteriors = np.empty((n_markers, n_observations, 3), np.float32)
    buffers = kernels.allocate_em_buffers(n_probes, is_haploid)
    ras = as_kernel_array(ras, np.float32)
    kernels.predict_markers(ras, buffers, weight, centre, variance, posteriors)
    return posteriors


def _check_shape(name: str, array: Array, expected: tuple[int, ...]) -> None:
    """Raise ``ValueError`` on a wrong shape, since the kernels do not check bounds."""
    if array.shape != expected:
        raise ValueError(f"{name} has the shape {array.shape}, but ras requires {expected}")
