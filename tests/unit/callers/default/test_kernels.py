"""The compiled default caller against its NumPy reference, and its mathematical properties."""

from dataclasses import replace

import numpy as np
import pytest

from allelo.callers import default
from allelo.callers.default import mixture, sample_effects, search
from allelo.callers.default.chemistry_selection import read_chemistries
from allelo.callers.default.genotype_frequencies import DEFAULT_WEIGHTS
from allelo.callers.default.kernels import DEGREES_OF_FREEDOM
from allelo.callers.default.transform import SIGNAL_FLOOR, compute_bias_terms
from allelo.genetics.chromosomes import HAPLOID_HETEROZYGOSITY, Region
from allelo.genetics.signal_block import SignalBlock
from allelo.numerics.indexing import select_evenly
from allelo.simulate.signal_model import AFFYMETRIX_CHEMISTRY
from tests.support.reference_caller import ReferenceMarker, compute_points, to_matrices
from tests.support.synthetic import simulate_intensities

N_SAMPLES = 70


@pytest.fixture(scope="module", params=["one plate", "plates", "X"])
def inputs(request):
    """Noisy data with missing values, under an estimated prior of several components."""
    data = simulate_intensities(500, N_SAMPLES, chemistry=AFFYMETRIX_CHEMISTRY)
    signal = np.stack([data.x, data.y], axis=-1)[:, :, None].astype(np.float32)
    signal[np.random.default_rng(0).random(signal.shape) < 0.02] = np.nan
    signal[:30] += 2 * signal[:30, :, :, ::-1]  # probes with strong cross-hybridisation
    signal[30:60, ::4, :, 1] *= 0.4  # a weak allele
    plate = data.samples["plate"].to_numpy() * (request.param != "one plate")
    ploidy = np.where(data.samples["is_failed"], 0, 2)
    block = SignalBlock(
        np.arange(500), signal, np.arange(N_SAMPLES), plate, ploidy, Region.AUTOSOME
    )
    initial_model = model = default.initialise_cohort_model(
        [block], np.ones(N_SAMPLES), float(np.median(data.x + data.y))
    )
    model = default.update_cohort_model(model, initial_model, [block], default.fit_clusters)
    model = default.fit_batch_factors(model, initial_model, [block])
    model = default.update_cohort_model(model, initial_model, [block], default.fit_clusters)
    assert len(model.prior.weights) > 2
    assert len(model.prior.loading_covariance) > 1
    # Some samples are replicates, and some are inbred.
    weight, odds = np.resize([1, 1, 0.5], N_SAMPLES), np.resize([1, 1, 1, 0.1], N_SAMPLES)
    odds *= model.effects.heterozygosity
    model = replace(model, effects=replace(model.effects, weight=weight, heterozygosity=odds))
    if request.param == "X":
        ploidy = np.minimum(ploidy, 1 + np.arange(N_SAMPLES) % 2)
        block = replace(block, ploidy=ploidy, region=Region.X)
    return default.prepare_kernel_inputs(
        replace(block, rows=block.rows[:90], signal=signal[:90]), model
    )


def build_reference_marker(inputs, row):
    block, (prior, effects) = inputs.block, (inputs.model.prior, inputs.model.effects)
    a, b = np.log2(block.signal[row, :, 0] / prior.typical_signal + SIGNAL_FLOOR).T
    is_hemizygous = block.ploidy == 1
    points = compute_points(
        a, b, effects.bias + is_hemizygous[:, None, None] * prior.hemizygous_bias
    )
    is_used = np.isfinite(points).all(axis=1) & (block.ploidy > 0)
    heterozygosity = np.where(is_hemizygous, HAPLOID_HETEROZYGOSITY, effects.heterozygosity)
    sizes = np.bincount(inputs.batch[block.ploidy > 0])
    odds = np.where(is_hemizygous, heterozygosity, heterozygosity / prior.mean_heterozygosity)
    columns = is_hemizygous, effects.noise, heterozygosity, odds, effects.weight
    factors = effects.factor[is_used, : len(prior.loading_covariance)]
    frequency_weights = prior.frequency_weights
    if block.region == Region.X:
        frequency_weights = (frequency_weights + DEFAULT_WEIGHTS) / 2
    return ReferenceMarker(
        points[is_used],
        inputs.batch[is_used],
        sizes,
        *(column[is_used] for column in columns),
        factors,
        prior,
        frequency_weights,
        haploid_fraction=is_hemizygous.sum() / sizes.sum(),
    ), is_used


def list_settled_markers(inputs):
    return search.search_labellings(inputs, mixture.N_REFINED, mixture.MAX_LOG_EVIDENCE_GAP)[0].rows


def select_markers_of_each_kind(inputs, clusters):
    """Return evenly spaced markers that take each path through the search."""
    is_settled = np.isin(np.arange(len(clusters)), list_settled_markers(inputs))
    is_complete = clusters["count"][:, 0].min(axis=1) >= 0.5
    has_rival = clusters["probability"][:, 1] > 0.01
    kinds = is_settled & is_complete, is_settled & ~is_complete, ~is_settled & ~has_rival, has_rival
    assert all(kind.any() for kind in kinds)
    return np.concatenate([select_evenly(np.flatnonzero(kind), 4) for kind in kinds])


def test_kernels_match_numpy_reference(inputs):
    clusters, (posteriors, *_) = default.call_mixtures(inputs)
    assert clusters.tobytes() == default.fit_clusters(inputs).tobytes()
    for row in select_markers_of_each_kind(inputs, clusters):
        fits = clusters[row]
        marker, is_used = build_reference_marker(inputs, row)
        labellings, expected_posteriors = marker.call_genotypes()
        assert np.count_nonzero(fits["probability"]) == len(labellings)
        for fit, (probability, expected) in zip(fits, labellings, strict=False):
            assert fit["probability"] == pytest.approx(probability, abs=1e-3)
            np.testing.assert_allclose(fit["centre"], expected.centre, atol=1e-3)
            np.testing.assert_allclose(fit["tail"], expected.tail, atol=1e-3)
            np.testing.assert_allclose(fit["weight"], expected.weight, atol=1e-3)
            np.testing.assert_allclose(
                to_matrices(fit["covariance"]), expected.covariance, atol=1e-4
            )
        np.testing.assert_allclose(posteriors[row, is_used], expected_posteriors, atol=1e-3)
        assert not posteriors[row, ~is_used].any()


def test_settling_markers_early_adds_no_errors(monkeypatch):
    """Includes weak alleles, whose homozygotes form a false but distinct cluster of AB."""
    data = simulate_intensities(1500, N_SAMPLES, chemistry=AFFYMETRIX_CHEMISTRY)
    signal = np.stack([data.x, data.y], axis=-1)[:, :, None].astype(np.float32)
    signal[150:300, ::4, :, 1] *= 0.4
    sample, ploidy = np.arange(N_SAMPLES), np.where(data.samples["is_failed"], 0, 2)
    block = SignalBlock(np.arange(1500), signal, sample, 0 * sample, ploidy, Region.AUTOSOME)
    typical_signal = float(np.median(data.x + data.y))
    initial = model = default.initialise_cohort_model([block], np.ones(N_SAMPLES), typical_signal)
    for _ in range(2):
        model = default.update_cohort_model(model, initial, [block], default.fit_clusters)
    inputs = default.prepare_kernel_inputs(block, model)

    def count_calls_and_errors():
        clusters, (posteriors, *_) = default.call_mixtures(inputs)
        is_called = posteriors.max(axis=2) > 0.85
        is_wrong = posteriors.argmax(axis=2) != data.truth
        return clusters, is_called.sum(), (is_called & is_wrong).sum()

    clusters, n_called, n_errors = count_calls_and_errors()
    n_clusters = (clusters["count"][:, 0] >= 0.5).sum(axis=1)
    n_settled = np.bincount(n_clusters[list_settled_markers(inputs)], minlength=4)
    assert (n_settled[1:] > 0.05 * np.bincount(n_clusters)[1:]).all()
    assert n_settled.sum() > len(clusters) / 2
    monkeypatch.setattr(search, "MIN_RESOLVED_GAP", np.inf)
    monkeypatch.setattr(search, "EXTRAPOLATED_STEPS", 1e6)
    _, n_called_in_full, n_errors_in_full = count_calls_and_errors()
    assert n_called >= 0.999 * n_called_in_full
    assert n_errors <= 1.05 * n_errors_in_full


def prepare_monomorphic_markers(n_markers, n_samples):
    """Return inputs under the shipped Illumina prior, and its mean centres; every point is AA."""
    signal, sample = np.ones((n_markers, n_samples, 1, 2), np.float32), np.arange(n_samples)
    ploidy = np.full(n_samples, 2)
    block = SignalBlock(np.arange(n_markers), signal, sample, 0 * sample, ploidy, Region.AUTOSOME)
    model = default.initialise_generic_model(block, 1)
    prior = replace(model.prior, **read_chemistries()["illumina-hapmap"])
    inputs = default.prepare_kernel_inputs(block, replace(model, prior=prior))
    centres = np.tensordot(prior.weights, prior.means, 1)
    noise = np.random.default_rng(0).normal(0, 0.15, inputs.points.shape)
    inputs.points[:] = centres[0, :, None] + noise
    return inputs, centres


def test_single_outlier_of_a_monomorphic_marker_is_not_heterozygous():
    inputs, (aa, *_) = prepare_monomorphic_markers(32, 47)
    inputs.points[:, :, 0] = aa + np.outer(np.linspace(1, 3, 32), [1, 0.5])  # nonspecific B
    assert default.call_mixtures(inputs)[1].posteriors[:, 0, 1].max() < 0.5


def test_carriers_outside_the_subsample_get_converged_posteriors(monkeypatch):
    inputs, (_, ab, _) = prepare_monomorphic_markers(32, 2000)
    inputs.points[:, :, :3] += np.random.default_rng(1).normal(ab, 0.3, (32, 2))[..., None]
    inputs.points[:, :, :3] -= inputs.points[:, :, 3:].mean(axis=2, keepdims=True)
    posteriors = default.call_mixtures(inputs)[1].posteriors
    monkeypatch.setattr(mixture, "SETTLED_STEPS", 10)
    converged = default.call_mixtures(inputs)[1].posteriors
    np.testing.assert_allclose(posteriors, converged, atol=0.015)


def test_outlier_in_the_subsample_does_not_take_the_genotype_of_rare_carriers():
    inputs, (aa, ab, _) = prepare_monomorphic_markers(16, 2000)
    order = np.random.default_rng(0).permutation(2000)  # the subsample is its start
    outlier, carriers = order[0], order[-4:]
    inputs.points[:, :, outlier] = ab - np.outer(np.linspace(0.5, 2.5, 16), [1, 0.5])
    inputs.points[:, :, carriers] += (ab - aa)[:, None]
    posteriors = default.call_mixtures(inputs)[1].posteriors
    assert posteriors[:, carriers, 1].min() > 0.85


def test_residual_sums_match_numpy(inputs):
    clusters, prediction = default.call_mixtures(inputs)
    fits, is_fitted, effects = clusters[:, 0], inputs.batch >= 0, inputs.model.effects
    fits["probability"][::7] = 0  # as for markers that a pretrained model lacks
    sums = sample_effects.compute_residual_sums(inputs, fits, prediction)

    factors = effects.factor[:, : inputs.layout.n_factors]
    centres = fits["centre"][:, None] + prediction.shifts["shift"][:, inputs.batch]
    centres += inputs.block.is_hemizygous[:, None, None] * fits["hemizygous_shift"][:, None]
    centres += np.einsum("nk,mkga->mnga", factors, prediction.loadings["shift"])
    residuals = np.nan_to_num(inputs.points.mT)[:, :, None] - centres
    precision = np.linalg.inv(to_matrices(fits["covariance"]))
    distance = np.einsum("mnga,mgab,mngb->mng", residuals, precision, residuals)
    posteriors = prediction.posteriors * (fits["probability"] > 0)[:, None, None]
    weight = posteriors * (DEGREES_OF_FREEDOM + 2)
    weight /= DEGREES_OF_FREEDOM + distance / effects.noise[:, None] ** 2
    terms = np.stack(compute_bias_terms(*np.moveaxis(fits["centre"], 2, 0)), axis=2)
    expected = {
        "sample": inputs.block.sample,
        "gram": np.einsum("mng,mgj,mgk->njk", weight, terms, terms),
        "projection": np.einsum("mng,mgj,mnga->nja", weight, terms, residuals),
        "distance": (weight * distance).sum(axis=(0, 2)),
        "n_points": np.isfinite(inputs.points[fits["probability"] > 0, 0]).sum(axis=0),
        "n_fitted": posteriors.sum(axis=(0, 2)),
        "n_confident": (posteriors > sample_effects.CONFIDENT_POSTERIOR).sum(axis=(0, 2)),
        "n_heterozygous": posteriors[:, :, 1].sum(axis=0) * (inputs.block.ploidy == 2),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(sums, name), values[is_fitted], rtol=1e-3, atol=1e-3)


def test_fit_clusters_is_independent_of_other_markers(inputs):
    order = np.arange(len(inputs.points))[::-3]
    block = replace(inputs.block, rows=order, signal=inputs.block.signal[order])
    subset, full = (
        default.fit_clusters(default.prepare_kernel_inputs(block, inputs.model)),
        default.fit_clusters(inputs)[order],
    )
    assert subset.tobytes() == full.tobytes()


def test_posteriors_are_nonnegative_and_sum_to_at_most_one(inputs):
    posteriors = default.call_mixtures(inputs)[1].posteriors
    assert posteriors.min() >= 0
    assert posteriors.sum(axis=2).max() <= 1 + 1e-5


@pytest.mark.parametrize("value", [np.nan, 0.0, -5.0, 1.0, 1e15])
def test_posteriors_are_finite_for_constant_signal(inputs, value):
    block = replace(inputs.block, signal=np.full_like(inputs.block.signal, value))
    constant = default.prepare_kernel_inputs(block, inputs.model)
    posteriors = default.call_mixtures(constant)[1].posteriors
    assert np.isfinite(posteriors).all()
    assert not (np.isnan(value) and posteriors.any())
