"""Haplotype clusters predict their own population only, and reveal no single haplotype."""

import numpy as np
import pytest

from allelo.callers.linkage.haplotype_clusters import fit_haplotype_clusters, predict_from_clusters
from allelo.genetics.genotypes import POSTERIOR_SCALE

N_MARKERS, N_FOUNDERS, SWITCH_RATE = 200, 4, 0.02
RATES = np.full(N_MARKERS, SWITCH_RATE, np.float32)


def draw_genotypes(seed, n_samples):
    """Return shape (markers, samples): mosaics of the founders that ``seed`` determines."""
    rng = np.random.default_rng(seed)
    founders = rng.permuted(np.tile([0, 0, 1, 1], (N_MARKERS, 1)), axis=1)
    shape = N_MARKERS, 2 * n_samples
    tracts = (rng.random(shape) < SWITCH_RATE).cumsum(axis=0)
    sources = np.take_along_axis(rng.integers(N_FOUNDERS, size=shape), tracts, axis=0)
    return np.take_along_axis(founders, sources, axis=1).reshape(N_MARKERS, -1, 2).sum(axis=2)


def encode_calls(genotypes):
    return np.ascontiguousarray(np.eye(3, dtype=np.uint16)[genotypes] * np.uint16(POSTERIOR_SCALE))


@pytest.mark.parametrize("n_members", [12, 48])
def test_clusters_predict_new_samples_of_their_population_only(n_members):
    genotypes = draw_genotypes(0, n_members + 4)
    frequencies = fit_haplotype_clusters(encode_calls(genotypes[:, :n_members]), RATES)
    batch = np.hstack([genotypes[:, n_members:], draw_genotypes(1, 2)])
    priors = predict_from_clusters(encode_calls(batch), frequencies, RATES)
    assert np.mean(priors[:, :4].argmax(axis=2) == batch[:, :4]) > 0.8  # 0.5 without neighbours
    assert not priors[:, 4:].any()


def test_alleles_of_one_individual_define_no_cluster():
    genotypes = draw_genotypes(0, 48)
    genotypes[:, 0] = 2 * (draw_genotypes(1, 1)[:, 0] > 0)  # an inbred line of another population
    private = slice(None, None, 5)
    genotypes[private] = 0
    genotypes[private, 0] = 2
    assert fit_haplotype_clusters(encode_calls(genotypes), RATES)[private].max() < 0.8
