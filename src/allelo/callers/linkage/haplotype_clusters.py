"""Summarise a phased panel as a few haplotype clusters, which a model file can share.

As in fastPHASE (Scheet and Stephens, 2006), each haplotype is a mosaic of clusters, and a cluster
has a frequency of allele B at each marker. Here the clusters are equally likely, the switch rates
are given, and EM runs on haplotypes that are phased beforehand.
"""

import numpy as np

from allelo.callers.linkage import kernels
from allelo.callers.linkage.haplotype_model import initialise_alleles
from allelo.genetics.genotypes import POSTERIOR_SCALE
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.indexing import select_evenly
from allelo.numerics.jit import compile_kernel, compile_subroutine

N_CLUSTERS, N_SWEEPS = 12, 4
"""More of either did not lower the errors on real sets."""
MIN_MEAN_SIZE = 6
"""In haplotypes. A small panel gets fewer clusters, which are repeated to fill ``N_CLUSTERS``."""
MIN_CLUSTER_SIZE = 2.5
"""A cluster of fewer haplotypes would reveal their alleles, so it takes the marker's frequency."""
MIN_SAMPLE_SLOPE = 0.5
"""Of a sample's dosages on their priors: 1 in the clusters' population, 0 in an unrelated one."""
_PRIOR_COUNT, _ONE = np.float32(0.1), np.float32(1)


def fit_haplotype_clusters(posteriors: Integers, switch_rates: Floats) -> Floats:
    """Return each cluster's frequency of allele B: float32 of shape (markers, N_CLUSTERS).

    Parameters
    ----------
    posteriors : uint16, shape (markers, samples, 3)
        Of distinct individuals, in their stored form.
    switch_rates : float32, shape (markers,)
        The probability that a haplotype draws its cluster anew after each marker.
    """
    alleles = initialise_alleles(posteriors)
    for _ in range(2):
        _predict_samples(posteriors, alleles, switch_rates, is_own_panel=True)
    alleles = alleles.reshape(len(alleles), -1)
    n_markers, n_haplotypes = alleles.shape
    limit = np.clip(n_haplotypes // MIN_MEAN_SIZE, 1, N_CLUSTERS)
    n_clusters = max(count for count in range(1, limit + 1) if N_CLUSTERS % count == 0)
    overall = alleles.mean(axis=1, keepdims=True)
    seeds = select_evenly(np.arange(n_haplotypes), n_clusters)
    frequencies = (alleles.take(seeds, axis=1) + overall) / 2
    sizes, totals = np.empty_like(frequencies), np.empty(n_haplotypes, np.float32)
    states = np.empty((n_markers + 1, n_clusters, n_haplotypes), np.float32)
    for _ in range(N_SWEEPS):
        _run_sweep(alleles, switch_rates, states, totals, frequencies, sizes)
    frequencies = np.where(sizes < MIN_CLUSTER_SIZE, overall, frequencies)
    return frequencies.repeat(N_CLUSTERS // n_clusters, axis=1)


def predict_from_clusters(
    posteriors: Integers, frequencies: Floats, switch_rates: Floats
) -> Integers:
    """Return priors as ``HaplotypeModel.predict_genotypes`` does, with the clusters as the panel.

    They are 0 for a sample whose calls the clusters do not predict, such as one of another breed.
    The arguments are those of ``fit_haplotype_clusters``, and its result.
    """
    alleles = frequencies.reshape(len(frequencies), -1, 2)
    priors = _predict_samples(posteriors, alleles, switch_rates, is_own_panel=False)
    priors[:, ~_flag_predicted_samples(posteriors, priors, frequencies.mean(axis=1))] = 0
    return priors


def _predict_samples(
    posteriors: Integers, alleles: Floats, switch_rates: Floats, *, is_own_panel: bool
) -> Integers:
    """Return the priors of all samples. If ``alleles`` are their own, also phase those in place."""
    starts, samples = np.arange(len(alleles) + 1), np.arange(posteriors.shape[1])
    members = samples if is_own_panel else np.full(alleles.shape[1], -1)
    chain = kernels.MarkerChain(
        posteriors, starts[:-1], starts, switch_rates, alleles, members, samples
    )
    buffers, priors = kernels.allocate_work_buffers(chain), np.zeros(posteriors.shape, np.uint8)
    kernels.predict_samples(
        chain, buffers, samples, is_own_panel * len(samples), 0, len(alleles), priors
    )
    return priors


def _flag_predicted_samples(posteriors: Integers, priors: Integers, frequency: Floats) -> Booleans:
    """Regress each sample's dosages on their priors, both less the mean dosage."""
    dosages, mean = np.arange(3, dtype=np.float32), 2 * frequency[:, None]
    observed = posteriors @ dosages / POSTERIOR_SCALE - mean
    predicted = priors @ dosages / kernels.PRIOR_SCALE - mean
    covariance, variance = ((x * predicted).sum(axis=0) for x in (observed, predicted))
    return np.asarray(covariance > MIN_SAMPLE_SLOPE * variance)


@compile_subroutine
def _advance_state(
    alleles: Floats, frequencies: Floats, rate: np.float32, old: Floats, new: Floats, totals: Floats
) -> None:
    """Condition ``old``, of shape (clusters, haplotypes), on a marker, then allow a switch."""
    totals[:] = 0
    for k in range(len(old)):
        base, slope = _ONE - frequencies[k], frequencies[k] + frequencies[k] - _ONE
        for h in range(len(totals)):
            new[k, h] = old[k, h] * (base + slope * alleles[h])
        for h in range(len(totals)):
            totals[h] += new[k, h]
    for h in range(len(totals)):
        totals[h] = (_ONE - rate) / totals[h]
    switch = rate / np.float32(len(old))
    for k in range(len(old)):
        for h in range(len(totals)):
            new[k, h] = new[k, h] * totals[h] + switch


@compile_kernel
def _run_sweep(
    alleles: Floats,
    switch_rates: Floats,
    states: Floats,
    totals: Floats,
    frequencies: Floats,
    sizes: Floats,
) -> None:
    """Run a backward pass, then a forward pass that updates each marker as it reaches it.

    ``states`` holds the backward state of each marker, and then the forward state.
    """
    n_markers, n_clusters = frequencies.shape
    forward = states[n_markers]
    states[n_markers - 1 :] = 1
    for m in range(n_markers - 1, 0, -1):
        _advance_state(
            alleles[m], frequencies[m], switch_rates[m - 1], states[m], states[m - 1], totals
        )
    for m in range(n_markers):
        x, state = alleles[m], states[m]
        totals[:] = 0
        for k in range(n_clusters):
            base, slope = _ONE - frequencies[m, k], frequencies[m, k] + frequencies[m, k] - _ONE
            for h in range(len(x)):
                state[k, h] *= forward[k, h] * (base + slope * x[h])
            for h in range(len(x)):
                totals[h] += state[k, h]
        for h in range(len(x)):
            totals[h] = _ONE / totals[h]
        for k in range(n_clusters):
            size = count = np.float32(0)
            for h in range(len(x)):
                membership = state[k, h] * totals[h]
                size, count = size + membership, count + membership * x[h]
            sizes[m, k] = size
            frequencies[m, k] = (count + _PRIOR_COUNT) / (size + 2 * _PRIOR_COUNT)
        _advance_state(x, frequencies[m], switch_rates[m], forward, forward, totals)
