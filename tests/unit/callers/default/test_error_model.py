"""The error model's effect on sound and faulty markers, and its kernel against the trainer's."""

from dataclasses import replace

import numpy as np
import pytest

from allelo.callers import default
from allelo.callers.default import error_model
from allelo.genetics.chromosomes import Region
from allelo.genetics.signal_block import SignalBlock
from benchmarks.train_error_model import compute_features, run_network
from tests.support.synthetic import simulate_intensities

N_MARKERS, N_SAMPLES, N_FAULTY = 400, 120, 30


@pytest.fixture(scope="module")
def fitted():
    """Return the inputs, clusters, mixture's posteriors and truth; the first markers are faulty."""
    data = simulate_intensities(N_MARKERS, N_SAMPLES, seed=3)
    signal = np.stack([data.x, data.y], axis=-1)[:, :, None].astype(np.float32)
    rng, truth = np.random.default_rng(0), data.truth.copy()
    # Half of the copies of allele B have a variant under the probe, and give 3% of the signal.
    haplotypes = rng.choice(3, (2, N_FAULTY, N_SAMPLES), p=[0.4, 0.3, 0.3])
    copies = np.array([[1, 0], [0, 1], [0, 0.03]])[haplotypes].sum(axis=0)
    noise = rng.lognormal(0, 0.08, copies.shape)
    signal[:N_FAULTY, :, 0] = (0.5 * copies + 0.012 * copies[..., ::-1] + 0.01) * noise
    truth[:N_FAULTY] = (haplotypes > 0).sum(axis=0)
    ploidy, samples = np.where(data.samples["is_failed"], 0, 2), np.arange(N_SAMPLES)
    truth[:, ploidy == 0] = -1
    block = SignalBlock(np.arange(N_MARKERS), signal, samples, 0 * samples, ploidy, Region.AUTOSOME)
    typical_signal = float(np.median(data.x + data.y))
    initial = model = default.initialise_cohort_model([block], np.ones(N_SAMPLES), typical_signal)
    for _ in range(3):
        model = default.update_cohort_model(model, initial, [block], default.fit_clusters)
    inputs = default.prepare_kernel_inputs(block, model)
    clusters = default.fit_clusters(inputs)
    return inputs, clusters, default.predict_genotypes(inputs, clusters).posteriors, truth


def calibrate_copy(inputs, clusters, posteriors, is_curated=False):
    calibrated = posteriors.copy()
    default.calibrate_posteriors(inputs, clusters, calibrated, np.full(len(clusters), is_curated))
    return calibrated


def test_heterozygotes_hidden_by_off_target_variant_lose_confidence(fitted):
    posteriors, truth = fitted[2][:N_FAULTY], fitted[3][:N_FAULTY]
    calibrated = calibrate_copy(*fitted[:3])[:N_FAULTY]
    is_hidden, is_sound = ((posteriors[..., 0] > 0.99) & (truth == code) for code in (1, 0))
    assert is_hidden.sum() > 300
    assert posteriors[is_hidden, 1].mean() < 0.001
    assert calibrated[is_hidden, 1].mean() > max(0.05, 5 * calibrated[is_sound, 1].mean())


def test_sound_markers_keep_their_calls(fitted):
    posteriors, calibrated = fitted[2][N_FAULTY:], calibrate_copy(*fitted[:3])[N_FAULTY:]
    assert (calibrated[posteriors >= 0.85] >= 0.85).mean() > 0.995
    assert np.median(calibrated.max(axis=2)) > 0.999


def test_kernel_matches_numpy_reference(fitted):
    inputs, clusters, posteriors, _ = fitted
    fits, is_used = clusters[:, 0], inputs.block.ploidy > 0
    outputs = run_network(error_model.read_network()._asdict(), compute_features(inputs, fits))[-1]
    total = posteriors.sum(axis=2, keepdims=True, dtype=float)
    log_exponent = outputs[:, :, -1].sum(axis=1)[:, None, None]
    exponent = np.exp2(log_exponent - log_exponent.clip(-error_model.FLATTENING_MARGIN, 0))
    tempered = (posteriors / total.clip(1e-12) + error_model.MIN_POSTERIOR) ** exponent
    confusion = np.ones((N_MARKERS, N_SAMPLES, 3, 3))
    for order, sign in enumerate([1, -1]):
        coefficients = outputs[:, order, :-1].reshape(N_MARKERS, 3, -1).transpose(1, 2, 0)
        for pair, (c0, c1, c2, c3, c4) in zip(
            error_model.TRANSITIONS, coefficients[..., None], strict=True
        ):
            g, h = 1 + sign * (np.array(pair) - 1)
            deviation = np.sqrt(fits["covariance"][:, g][:, [0, 2], None])
            z_scores = ((inputs.points - fits["centre"][:, g, :, None]) / deviation).clip(-3, 3)
            heterozygosity, noise = error_model.get_sample_terms(inputs).T
            log_odds = c0 + sign * c1 * z_scores[:, 0] + c2 * z_scores[:, 1]
            confusion[:, :, g, h] = np.exp2(log_odds + c3 * heterozygosity + c4 * noise)
    confusion /= confusion.sum(axis=3, keepdims=True)
    expected = np.vecmat(tempered / tempered.sum(axis=2, keepdims=True), confusion) * total
    calibrated = calibrate_copy(inputs, clusters, posteriors)
    np.testing.assert_allclose(calibrated[:, is_used], expected[:, is_used], atol=1e-4)
    assert not calibrated[:, ~is_used].any()


def test_features_stop_growing_with_cohort_size(fitted):
    inputs, fits = fitted[0], fitted[1][:, 0]
    fits = fits[fits["count"].min(axis=1) > 5]
    large, larger = fits.copy(), fits.copy()
    large["count"] *= 200
    larger["count"] *= 2000
    np.testing.assert_allclose(*(compute_features(inputs, f) for f in (large, larger)), atol=0.01)


def test_curated_markers_and_sex_chromosomes_are_unchanged(fitted):
    inputs, clusters, posteriors, _ = fitted
    on_x = inputs._replace(block=replace(inputs.block, region=Region.X))
    assert np.array_equal(calibrate_copy(inputs, clusters, posteriors, True), posteriors)
    assert np.array_equal(calibrate_copy(on_x, clusters, posteriors), posteriors)
