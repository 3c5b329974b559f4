"""The haplotype model predicts each genotype from its neighbours, and from nothing else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from allelo.callers.linkage import kernels
from allelo.callers.linkage.haplotype_model import HaplotypeModel, Panel, compute_map_distances
from allelo.callers.linkage.measurement import fit_switch_rate

N_MARKERS, N_SAMPLES = 120, 70
DISTANCES = compute_map_distances(np.zeros(N_MARKERS), np.arange(N_MARKERS))
MARKERS, SAMPLES = np.arange(N_MARKERS), np.arange(N_SAMPLES)


def draw_genotypes(switch_rate, is_inbred=False):
    """Return counts of allele B in mosaics of four founders, of shape (markers, samples)."""
    rng = np.random.default_rng(0)
    founders = rng.permuted(np.tile([0, 0, 1, 1], (N_MARKERS, 1)), axis=1)
    shape = N_MARKERS, 2 * N_SAMPLES
    segments = np.cumsum(rng.random(shape) < switch_rate, axis=0)
    origins = np.take_along_axis(rng.integers(4, size=(N_MARKERS + 1, shape[1])), segments, axis=0)
    haplotypes = np.take_along_axis(founders, origins, axis=1).reshape(N_MARKERS, N_SAMPLES, 2)
    return haplotypes[..., 0] + haplotypes[..., int(not is_inbred)]


def encode_calls(genotypes):
    return (10_000 * np.eye(3)[genotypes]).astype(np.uint16)


def predict_calls(genotypes, panel, distances=DISTANCES, is_requested=None):
    model = HaplotypeModel(panel, switch_rate=0.02)
    return model.predict_genotypes(
        encode_calls(genotypes), MARKERS, MARKERS, distances, is_requested
    )


def predict_homozygous_sample(alleles, genotypes, rate):
    """Return the probability of allele B from each side's markers, by a plain haploid HMM."""
    likelihoods = np.eye(3)[genotypes] + kernels.GENOTYPE_ERROR
    sweeps = []
    for order in MARKERS, MARKERS[::-1]:
        state, states = np.full(alleles.shape[1], 1 / alleles.shape[1]), np.empty(alleles.shape)
        for m in order:
            states[m], (aa, ab, bb), other = state, likelihoods[m], state @ alleles[m]
            as_a, as_b = (1 - other) * aa + other * ab, (1 - other) * ab + other * bb
            state = state * (as_a + (as_b - as_a) * alleles[m])
            state = (1 - rate) * state / state.sum() + rate / len(state)
        sweeps.append(states)
    forward, backward, frequency = *np.vecdot(sweeps, alleles), alleles.mean(axis=1)
    as_b = forward * backward / frequency
    return as_b / (as_b + (1 - forward) * (1 - backward) / (1 - frequency))


@pytest.fixture(scope="module")
def genotypes():
    return draw_genotypes(switch_rate=0.02)


def test_kernel_matches_plain_haploid_model_on_inbred_line():
    rng, n_members, rate = np.random.default_rng(1), 10, 0.1
    alleles = rng.choice(np.float32([0.1, 0.9]), (N_MARKERS, n_members, 2))
    line = 2 * (alleles[MARKERS, MARKERS // 40, 0] > 0.5)
    posteriors = encode_calls(np.tile(line[:, None], n_members + 1))
    rates, samples = np.full(N_MARKERS, rate, np.float32), np.arange(n_members + 1)
    chain = kernels.MarkerChain(
        posteriors, MARKERS, np.arange(N_MARKERS + 1), rates, alleles, samples[:-1], samples
    )
    priors, buffers = np.zeros(posteriors.shape, np.uint8), kernels.allocate_work_buffers(chain)
    kernels.predict_samples(chain, buffers, samples[-1:], 0, 0, N_MARKERS, priors)
    expected = predict_homozygous_sample(alleles.reshape(N_MARKERS, -1), line, rate)
    assert_allclose(priors[:, -1] @ [0, 0.5, 1] / kernels.PRIOR_SCALE, expected, atol=0.015)


def test_priors_predict_mosaics_of_founders(genotypes):
    priors = predict_calls(genotypes, Panel.from_samples(SAMPLES, SAMPLES))
    assert np.mean(priors.argmax(axis=2) == genotypes) > 0.95
    assert_allclose(priors.sum(axis=2), kernels.PRIOR_SCALE, atol=2)


def test_prior_ignores_own_call(genotypes):
    panel, changed = Panel(SAMPLES[:-1], SAMPLES, SAMPLES), genotypes.copy()
    changed[60, -1] = (changed[60, -1] + 1) % 3
    before, after = (predict_calls(calls, panel)[:, -1] for calls in (genotypes, changed))
    assert_array_equal(before[60], after[60])
    assert (before != after).any()


def test_contigs_do_not_inform_each_other(genotypes):
    panel, changed = Panel(SAMPLES[:-1], SAMPLES, SAMPLES), genotypes.copy()
    distances = compute_map_distances(MARKERS >= 60, MARKERS)
    changed[60:, -1] = 2 - changed[60:, -1]
    before, after = (predict_calls(calls, panel, distances)[:60] for calls in (genotypes, changed))
    assert_array_equal(before, after)


def test_duplicate_is_not_predicted_from_its_own_individual():
    genotypes = draw_genotypes(switch_rate=1)
    genotypes[:, 0] = genotypes[:, 1] = np.random.default_rng(1).choice([0, 2], N_MARKERS)
    accuracies = [
        np.mean(predict_calls(genotypes, panel)[:, 1].argmax(axis=1) == genotypes[:, 1])
        for panel in (Panel.from_samples(ids, SAMPLES) for ids in (SAMPLES, SAMPLES.clip(1)))
    ]
    assert accuracies[0] > 0.95
    assert accuracies[1] < 0.6


@pytest.mark.parametrize("markers", [[0, 50, 119], MARKERS], ids=["sparse", "dense"])
def test_requested_calls_get_nearly_same_priors_as_training_samples(genotypes, markers):
    is_requested = np.zeros(genotypes.shape, bool)
    is_requested[markers, 40:60] = True
    expected = predict_calls(genotypes, Panel(SAMPLES[:40], SAMPLES, SAMPLES))
    priors = predict_calls(
        genotypes, Panel(SAMPLES[:40], SAMPLES[:40], SAMPLES), DISTANCES, is_requested
    )
    assert np.abs(priors[is_requested] - expected[is_requested].astype(int)).mean() < 0.02 * 255
    assert not priors[:, 60:].any()


def test_switch_rate_follows_recombination():
    lines = (draw_genotypes(rate, is_inbred=True) for rate in (0.004, 0.1))
    low, high = (fit_switch_rate(encode_calls(genotypes), DISTANCES) for genotypes in lines)
    assert 4 * low < high


def test_relatives_without_linkage_give_no_switch_rate():
    genotypes = draw_genotypes(switch_rate=1)
    genotypes[:, 1::2] = genotypes[:, ::2]
    assert fit_switch_rate(encode_calls(genotypes), DISTANCES) is None
