"""Estimate each sample's bias, noise and heterozygosity from its residuals at many markers."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from allelo.callers.default.kernel_inputs import KernelInputs
from allelo.callers.default.kernels import residuals
from allelo.callers.default.mixture import MixturePrediction
from allelo.callers.default.model import N_BIAS_TERMS, SampleEffects
from allelo.callers.default.transform import compute_bias_terms
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.kernel_arguments import pack_row_indices
from allelo.numerics.reductions import add_rows
from allelo.numerics.simd import pack_lanes

# Pseudo-counts, in markers, of the prior that a sample does not deviate from the cohort.
BIAS_PRIOR_COUNTS = np.array([5.0, 30.0, 60.0, 20.0, 100.0])
SAMPLE_NOISE_PRIOR_COUNT = 10.0
HETEROZYGOTE_PRIOR_COUNT = 2.0

CONFIDENT_POSTERIOR = 0.85
MIN_FIT_RATE_POINTS = 100
"""With fewer points, sampling error dominates a sample's fit rate."""


class ResidualSums(NamedTuple):
    """Sufficient statistics for ``SampleEffects``: sums over markers, a row for each ``sample``.

    Attributes
    ----------
    gram, projection : shapes (rows, bias terms, bias terms), (rows, bias terms, 2)
        The two sides of the normal equations that regress the residuals on the bias terms.
    distance
        The weighted sum of squared Mahalanobis distances from the cluster centres.
    n_points, n_fitted, n_confident
        The number of points, their posterior mass in the genotype clusters, and the number with a
        posterior above ``CONFIDENT_POSTERIOR``.
    n_heterozygous, n_expected
        The observed and the expected number of heterozygotes.
    """

    sample: Integers
    gram: Floats
    projection: Floats
    distance: Floats
    n_points: Floats
    n_fitted: Floats
    n_confident: Floats
    n_heterozygous: Floats
    n_expected: Floats

    @classmethod
    def create_zeros(cls, n_samples: int) -> Self:
        """Return zero sums with a row for each sample of the cohort."""
        gram, projection = (np.zeros((n_samples, N_BIAS_TERMS, n)) for n in (N_BIAS_TERMS, 2))
        return cls(np.arange(n_samples), gram, projection, *np.zeros((6, n_samples)))

    def add_block(self, block_sums: Self) -> None:
        """Add one block's sums, in place, to sums from ``create_zeros``."""
        for total, values in zip(self[1:], block_sums[1:], strict=True):
            add_rows(total, block_sums.sample, values)


def compute_residual_sums(
    inputs: KernelInputs, fits: Array, prediction: MixturePrediction
) -> ResidualSums:
    """Sum the residuals about ``fits``, each marker's best labelling, where the ploidy is not 0."""
    block, layout, rows = inputs.block, inputs.layout, np.flatnonzero(fits["probability"] > 0)
    groups = pack_row_indices(rows)
    index = groups.ravel()
    fits, is_hemizygous = fits.take(index), layout.batches["is_hemizygous"][:, None, None, None]
    shifts = prediction.shifts["shift"][index].swapaxes(0, 1)
    centres = fits["centre"] + is_hemizygous * fits["hemizygous_shift"] + shifts
    markers = _tabulate_marker_terms(fits, prediction.loadings["shift"][index])
    markers["is_used"][: len(rows)] = 1  # and not in the lanes that pad the last group
    sums = np.zeros(len(inputs.batch), residuals.OBSERVATION_SUMS)
    residuals.sum_residuals(
        groups,
        pack_lanes(markers),
        pack_lanes(centres.ravel().view(residuals.CENTRES)),
        inputs.points,
        prediction.posteriors,
        layout.slots,
        inputs.batch,
        inputs.model.effects.heterozygosity[block.sample].astype(np.float32),
        CONFIDENT_POSTERIOR,
        sums.view(np.float32),
    )
    sums["gram"] += np.tril(sums["gram"], -1).mT
    for name in "n_heterozygous", "n_expected":
        sums[name] *= block.ploidy == 2
    columns = np.flatnonzero(inputs.batch >= 0)
    return ResidualSums(
        block.sample[columns], *(sums[name][columns] for name in ResidualSums._fields[1:])
    )


def _tabulate_marker_terms(fits: Array, loadings: Floats) -> Array:
    """Return a ``MARKER_TERMS`` record for each of ``fits``, except for ``is_used``."""
    markers = np.zeros(len(fits), residuals.MARKER_TERMS)
    frequency = fits["count"] @ [0, 0.5, 1] / fits["count"].sum(axis=1).clip(1e-9)
    markers["odds"] = 2 * frequency * (1 - frequency) / (frequency**2 + (1 - frequency) ** 2)
    xx, xy, yy = fits["covariance"].T
    markers["precision"] = (np.stack([yy, -xy, xx]) / (xx * yy - xy * xy)).T
    markers["bias_terms"] = np.stack(compute_bias_terms(*fits["centre"].T)).T
    markers["loadings"][:, : loadings.shape[1]] = loadings
    return markers


def update_sample_effects(
    effects: SampleEffects, sums: ResidualSums, *, recentre: bool
) -> SampleEffects:
    """Re-estimate the effects. Samples without points keep their current values.

    ``recentre`` makes the median bias 0 and the median noise 1, so that the clusters absorb what
    is common to all samples.
    """
    target = sums.gram @ effects.bias + sums.projection
    bias = np.linalg.solve(sums.gram + np.diag(BIAS_PRIOR_COUNTS), target)
    n_degrees = sums.n_fitted + SAMPLE_NOISE_PRIOR_COUNT
    noise = np.sqrt((sums.distance / 2 + SAMPLE_NOISE_PRIOR_COUNT) / n_degrees)
    n_expected = sums.n_expected + HETEROZYGOTE_PRIOR_COUNT
    excess = (sums.n_heterozygous + HETEROZYGOTE_PRIOR_COUNT) / n_expected
    fit_rate = sums.n_confident / sums.n_points.clip(1)
    is_measured = sums.n_points > 0
    if recentre and is_measured.any():
        bias -= np.median(bias[is_measured], axis=0)
        noise /= np.median(noise[is_measured])
    return replace(
        effects,
        bias=np.where(is_measured[:, None, None], bias, effects.bias),
        noise=np.where(is_measured, noise, effects.noise),
        heterozygosity=np.clip(effects.heterozygosity * excess, 0.01, 5),
        fit_rate=np.where(sums.n_points >= MIN_FIT_RATE_POINTS, fit_rate, effects.fit_rate),
    )
