"""Impute masked cells with the mixed-effect model of Li et al. (2013).

For cell j of SNP i, I_ij = (beta + u_i) . (1, f_Aij, f_Bij) + error, where the three random effects
in u_i are independent and normal. The model is fitted by maximum likelihood, with EM. ``intensity``
is always one array, of shape (markers, cells), with NaN for the cells to ignore.
"""

from typing import NamedTuple

import numpy as np

from allelo.core.errors import AlleloError
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.kernel_arguments import as_kernel_array
from allelo.numerics.reductions import compute_quantile
from allelo.preprocess.picr import kernels
from allelo.preprocess.picr.copy_numbers import Affinities, fit_copy_numbers

MIN_CLEAN_SNPS = 20
"""The number of SNPs without a masked cell that imputation requires."""
_MAX_SNPS_PER_ARRAY_FIT, _MAX_SNPS_PER_SNP_FIT = 5000, 100
_TOLERANCE, _MAX_ITERATIONS = 1e-6, 200
_MIN_RELATIVE_VARIANCE = 1e-8  # of the squared median intensity
_MIN_INTENSITY = 1.0


class TooFewCleanSnpsError(AlleloError):
    """Fewer than ``MIN_CLEAN_SNPS`` SNPs have no masked cell."""


class MixedModel(NamedTuple):
    """The parameters of the mixed model.

    Attributes
    ----------
    fixed_effects, variances : shape (3,)
        The means and variances over SNPs of (b, N_A, N_B).
    error_variance
        The variance of one cell's error.
    """

    fixed_effects: Floats
    variances: Floats
    error_variance: float


def impute_masked_cells(
    intensity: Floats, is_masked: Booleans, affinities: Affinities, *, per_snp: bool = False
) -> Floats:
    """Return ``intensity`` with each masked cell replaced by its best linear unbiased prediction.

    A masked cell of unknown affinity gets NaN.

    Parameters
    ----------
    intensity, is_masked : shape (markers, cells)
    per_snp
        If True, fit each affected SNP together with 100 random clean ones, as in the paper.
        Otherwise fit one model to at most 5,000 clean SNPs.

    Raises
    ------
    TooFewCleanSnpsError
    """
    imputed = intensity.astype(np.float32)
    is_affected = np.asarray(is_masked.any(axis=1))
    if not is_affected.any():
        return imputed
    rng = np.random.default_rng(0)
    clean_rows = _sample_clean_snps(rng, intensity, is_affected, affinities)
    clean = intensity[clean_rows], affinities.select_markers(clean_rows)
    mask, affinities = is_masked[is_affected], affinities.select_markers(is_affected)
    observed = np.where(mask, np.nan, intensity[is_affected])
    if per_snp:
        moments = _compute_moments(observed, affinities)
        predicted = _compute_means(moments, affinities, _fit_snp_models(rng, moments, *clean))
    else:
        predicted = predict_cell_intensities(observed, affinities, fit_mixed_model(*clean))
    imputed[is_masked] = predicted[mask].clip(_MIN_INTENSITY)
    return imputed


def fit_mixed_model(intensity: Floats, affinities: Affinities) -> MixedModel:
    """Fit one model to all the SNPs of ``intensity``."""
    moments = _compute_moments(intensity, affinities)
    (model,) = _run_em(moments, np.arange(len(moments))[None], intensity, affinities)
    return MixedModel(model[:3], model[3:6], float(model[6]))


def predict_cell_intensities(observed: Floats, affinities: Affinities, model: MixedModel) -> Floats:
    """Predict every cell of ``observed`` from the cells of its SNP that are not NaN."""
    models = np.tile(np.hstack(model).astype(float), (len(observed), 1))
    return _compute_means(_compute_moments(observed, affinities), affinities, models)


def _sample_clean_snps(
    rng: np.random.Generator, intensity: Floats, is_affected: Booleans, affinities: Affinities
) -> Integers:
    """Return the sorted rows of a random sample of the unaffected SNPs that can be fitted."""
    rows = np.flatnonzero(np.isfinite(fit_copy_numbers(intensity, affinities)[:, 1]) & ~is_affected)
    if len(rows) < MIN_CLEAN_SNPS:
        raise TooFewCleanSnpsError(
            f"Imputation requires at least {MIN_CLEAN_SNPS} SNPs without a masked cell; found "
            f"{len(rows)}. Mask a smaller area, or rescan the sample."
        )
    return np.sort(rng.choice(rows, min(len(rows), _MAX_SNPS_PER_ARRAY_FIT), replace=False))


def _fit_snp_models(
    rng: np.random.Generator, affected_moments: Floats, clean: Floats, affinities: Affinities
) -> Floats:
    """Fit a model to each row of ``affected_moments`` together with random ``clean`` SNPs."""
    n_sampled = min(len(clean), _MAX_SNPS_PER_SNP_FIT)
    groups = np.empty((len(affected_moments), n_sampled + 1), int)
    for snp, group in enumerate(groups):
        group[0], group[1:] = len(clean) + snp, rng.choice(len(clean), n_sampled, replace=False)
    moments = np.concatenate([_compute_moments(clean, affinities), affected_moments])
    return _run_em(moments, groups, clean, affinities)


def _run_em(moments: Floats, groups: Integers, intensity: Floats, affinities: Affinities) -> Floats:
    """Fit a model to each row of ``groups``, which indexes ``moments``; return shape (groups, 7).

    The per-SNP least-squares fits of ``intensity`` give the initial model.
    """
    fits = fit_copy_numbers(intensity, affinities).astype(float)
    residual = intensity - fits[:, :1] - (affinities.values @ fits[:, 1:, None])[:, :, 0]
    median = float(compute_quantile(intensity.ravel(), 0.5))
    floor = _MIN_RELATIVE_VARIANCE * max(median, _MIN_INTENSITY) ** 2
    variances = np.append(np.nanvar(fits, axis=0), np.nanvar(residual)).clip(floor)
    models = np.tile(np.append(np.nanmean(fits, axis=0), variances), (len(groups), 1))
    kernels.run_mixed_model_em(moments, groups, floor, _TOLERANCE, _MAX_ITERATIONS, models)
    return models


def _compute_moments(intensity: Floats, affinities: Affinities) -> Floats:
    moments = np.empty((len(intensity), kernels.N_SNP_MOMENTS))
    kernels.sum_snp_moments(as_kernel_array(intensity, np.float32), affinities.values, moments)
    return moments


def _compute_means(moments: Floats, affinities: Affinities, models: Floats) -> Floats:
    """Return each cell's conditional mean, given its SNP's row of ``moments`` and ``models``."""
    means = np.empty(affinities.values.shape[:2], np.float32)
    kernels.compute_mixed_model_means(moments, affinities.values, models, means)
    return means
