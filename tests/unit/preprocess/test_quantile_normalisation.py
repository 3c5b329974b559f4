"""Quantile normalisation between arrays."""

import numpy as np

from allelo.genetics.chromosomes import Region
from allelo.genetics.signal_block import SignalBlock
from allelo.preprocess.quantile_normalisation import (
    QUANTILE_PROBABILITIES,
    compute_sample_quantiles,
    interpolate_shifts,
    match_quantiles,
)


def test_match_quantiles_inverts_monotone_distortion():
    clean = np.random.default_rng(0).uniform(0, 4, (500, 1, 5, 2)).astype(np.float32)
    log_signal = np.concatenate([clean, np.log2(2**clean + 3)], axis=1)
    index = np.arange(2)
    block = SignalBlock(np.arange(500), log_signal, index, index, index + 1, Region.AUTOSOME)
    quantiles = compute_sample_quantiles([block], 2)
    match_quantiles(log_signal, quantiles, quantiles[0])
    np.testing.assert_allclose(log_signal[:, 1], clean[:, 0], atol=0.04)


def test_interpolate_shifts_matches_numpy_with_ties_and_values_out_of_range():
    rng = np.random.default_rng(0)
    quantiles = np.sort(rng.integers(0, 9, (20, len(QUANTILE_PROBABILITIES)))).astype(float)
    shifts = rng.normal(size=quantiles.shape)
    values = np.append(np.arange(-2, 11, 0.25), [-np.inf, np.inf])
    expected = [np.interp(values, *table) for table in zip(quantiles, shifts, strict=True)]
    actual = interpolate_shifts(np.tile(values, (1, 20, 1)), quantiles, shifts)
    np.testing.assert_allclose(actual[0], expected, atol=1e-6)


def test_match_quantiles_keeps_missing_values_and_arrays_without_quantiles():
    log_signal = np.float32([[[0.5, np.nan], [0.5, np.inf]]])
    quantiles = np.stack([QUANTILE_PROBABILITIES, np.nan * QUANTILE_PROBABILITIES])
    match_quantiles(log_signal, quantiles, QUANTILE_PROBABILITIES + 1)
    np.testing.assert_allclose(log_signal, [[[1.5, np.nan], [0.5, np.inf]]])
