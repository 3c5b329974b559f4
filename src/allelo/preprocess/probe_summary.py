"""Combine a marker's probes, weighted by their precision.

Contrast is log2(B / A), and strength is the mean of log2(A) and log2(B). A probe's contrast is
modelled as its mean, plus its slope times a latent contrast common to all probes, plus noise.
This one-factor model needs no genotypes.
"""

import math
from typing import NamedTuple

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine
from allelo.numerics.kernel_arguments import as_kernel_array

_N_FACTOR_ITERATIONS = 12
_N_IMPUTATION_ITERATIONS = 3
_N_REWEIGHTING_ITERATIONS = 2
_SLOPE_RIDGE = 0.1
"""Shrinks an imputation slope towards 1 when the samples hardly differ."""
_MEAN_WEIGHT = 0.1
"""The weight of the mean contrast in the moments: a monomorphic marker has no other signal."""
_PRIOR_COUNT = 12.0
_MIN_VARIANCE = 0.03**2
_DEGREES_OF_FREEDOM = 5.0
_MIN_EVIDENCE, _FULL_EVIDENCE = 0.25, 0.999
_OUTLIER_DIVISOR = _DEGREES_OF_FREEDOM + 3.0**2
"""That of the Student weight at three standard deviations, beyond which evidence is lost."""


class ProbeModel(NamedTuple):
    """The factor model of each marker. Every field is float32 of shape (markers, probes).

    Attributes
    ----------
    weight, slope
        Over a marker's probes, ``weight`` sums to 1, and so does ``weight * slope``.
    variance
        The noise variance of the probe's contrast.
    contrast, strength
        The probe's means over the samples.
    """

    weight: Floats
    slope: Floats
    variance: Floats
    contrast: Floats
    strength: Floats


class CombinedProbeSignal(NamedTuple):
    """One pair of intensities for each marker and observation.

    Attributes
    ----------
    log_signal : shape (markers, observations, 2)
        log2 intensities; NaN if the informative probes are missing.
    evidence : shape (markers, observations)
        The fraction of the marker's information that is in probes neither missing nor outlying.
    """

    log_signal: Floats
    evidence: Floats


def fit_probe_model(log_signal: Floats, is_included: Booleans) -> ProbeModel:
    """Fit the factor model of each marker.

    Missing contrasts are imputed first, because moments that use different samples for each pair
    of probes can give one probe all the weight.

    Parameters
    ----------
    log_signal : shape (markers, observations, probes, 2)
        log2 intensities; NaN where missing.
    is_included : shape (observations,)
        The observations to fit.
    """
    contrast, strength, is_present = _to_contrast_and_strength(log_signal[:, is_included])
    n_present = np.count_nonzero(is_present, axis=2)
    mean_strength = strength.sum(axis=2, dtype=float) / n_present.clip(1)
    is_used = (n_present > 0)[:, :, None] & is_present.any(axis=1, keepdims=True)
    n_used = np.count_nonzero(is_used, axis=2)
    has_gaps = (n_used != n_present).any(axis=1)
    imputed = _impute_contrasts(contrast[has_gaps], is_present[has_gaps])
    contrast[has_gaps], n_used = imputed * is_used[has_gaps], n_used.clip(1)
    mean = contrast.sum(axis=2, dtype=float) / n_used
    centred = (contrast - mean[:, :, None]) * is_used
    moments = centred @ centred.mT / n_used.max(axis=1)[:, None, None]
    moments += _MEAN_WEIGHT * mean[:, :, None] * mean[:, None]
    # With markers on the last axis, NumPy's inner loops are long.
    moments, n_present, n_used = (values.T.copy() for values in (moments, n_present, n_used))
    loading, variance = _fit_single_factor(moments, n_present, n_used)
    weight, slope = _compute_probe_weights(loading, variance, n_present)
    return ProbeModel(*np.array([weight.T, slope.T, variance.T, mean, mean_strength], np.float32))


def combine_probes(log_signal: Floats, probes: ProbeModel) -> CombinedProbeSignal:
    """Combine log2 intensities of shape (markers, observations, probes, 2) over their probes.

    Within each observation, Student's t weights reduce the influence of an outlying probe.
    """
    n_markers, n_observations, n_probes, _ = log_signal.shape
    combined = np.empty((n_markers, n_observations, 2), np.float32)
    evidence = np.empty((n_markers, n_observations), np.float32)
    probes = ProbeModel(*np.array(probes, np.float32).reshape(len(probes), n_markers, n_probes))
    buffers = np.empty((4, n_probes), np.float32)
    _combine_markers(as_kernel_array(log_signal, np.float32), probes, buffers, combined, evidence)
    return CombinedProbeSignal(combined, evidence)


def temper_posteriors(posteriors: Floats, evidence: Floats) -> Floats:
    """Raise ``posteriors`` (..., 3) to the power ``evidence`` (...), preserving their sums.

    An observation with half the information has twice the variance, and so half the log odds.

    Examples
    --------
    >>> temper_posteriors(np.array([[0.9, 0.1, 0]]), np.array([0.5])).round(2).tolist()
    [[0.75, 0.25, 0.0]]
    """
    is_partial = evidence < _FULL_EVIDENCE
    partial = posteriors[is_partial]
    odds = partial ** evidence[is_partial, None]
    tempered = posteriors.copy()
    tempered[is_partial] = odds * (partial.sum(axis=1) / odds.sum(axis=1).clip(1e-30))[:, None]
    return tempered


def _to_contrast_and_strength(log_signal: Floats) -> tuple[Floats, Floats, Booleans]:
    """Return contrast, strength (0 if missing) and presence, as (markers, probes, observations)."""
    a, b = np.ascontiguousarray(log_signal.transpose(3, 0, 2, 1))
    is_present = np.isfinite(a + b)
    return np.where(is_present, b - a, 0), np.where(is_present, (a + b) / 2, 0), is_present


def _impute_contrasts(contrast: Floats, is_present: Booleans) -> Floats:
    """Predict missing contrasts by regressing each probe on the samples' latent contrast."""

    def sum_present(values: Floats | Booleans, axis: int) -> Floats:
        return np.asarray((values * is_present).sum(axis=axis, keepdims=True, dtype=np.float32))

    count = sum_present(is_present, 2).clip(1)
    intercept = mean = sum_present(contrast, 2) / count
    slope = np.ones_like(mean)
    for _ in range(_N_IMPUTATION_ITERATIONS):
        precision = sum_present(slope**2, 1).clip(_MIN_EVIDENCE)
        latent = sum_present(slope * (contrast - intercept), 1) / precision
        latent_mean = sum_present(latent, 2) / count
        centred = latent - latent_mean
        covariance = sum_present(centred * contrast, 2) + _SLOPE_RIDGE
        slope = covariance / (sum_present(centred**2, 2) + _SLOPE_RIDGE)
        intercept = mean - slope * latent_mean
    return np.where(is_present, contrast, intercept + slope * latent)


def _fit_single_factor(
    moments: Floats, n_present: Integers, n_used: Integers
) -> tuple[Floats, Floats]:
    """Estimate loadings and noise variances by EM, shrinking variances to the marker's mean.

    Only ``n_present`` of a probe's ``n_used`` values were measured; imputed values have no noise.
    ``moments`` has shape (probes, probes, markers), and all other arrays (probes, markers).
    """
    total_variance = moments.diagonal().T.copy()
    loading, variance = np.sqrt(total_variance / 2), total_variance / 2 + _MIN_VARIANCE
    mean_weight = _compute_mean_weights(n_present)
    for _ in range(_N_FACTOR_ITERATIONS):
        latent_variance = 1 / (1 + (loading**2 / variance).sum(axis=0))
        gain = latent_variance * loading / variance
        covariance = np.einsum("pqm,qm->pm", moments, gain)
        loading = covariance / (latent_variance + (gain * covariance).sum(axis=0))
        noise = total_variance - loading * covariance
        prior = _PRIOR_COUNT * (mean_weight * noise).sum(axis=0)
        variance = ((n_used * noise + prior) / (n_present + _PRIOR_COUNT)).clip(_MIN_VARIANCE)
    return loading, variance


def _compute_probe_weights(
    loading: Floats, variance: Floats, n_present: Integers
) -> tuple[Floats, Floats]:
    """Return the ``weight`` and ``slope`` of ``ProbeModel``. All shapes are (probes, markers)."""
    # A small cohort cannot distinguish probes, so its loadings are shrunk towards their mean.
    data_weight = n_present / (n_present + _PRIOR_COUNT)
    prior = (_compute_mean_weights(n_present) * loading.clip(0)).sum(axis=0)
    loading = data_weight * loading.clip(0) + (1 - data_weight) * prior
    loading = np.maximum(loading, 0.01 * prior + 1e-9) * (n_present > 0)
    weight = loading / variance
    weight /= weight.sum(axis=0).clip(1e-30)
    return weight, loading / (weight * loading).sum(axis=0).clip(1e-30)


def _compute_mean_weights(n_present: Integers) -> Floats:
    """Return the weights of a mean over the probes (axis 0) that have any data."""
    return np.asarray((n_present > 0) / (n_present > 0).sum(axis=0).clip(1))


@compile_kernel
def _combine_markers(
    log_signal: Floats, probes: ProbeModel, buffers: Floats, combined: Floats, evidence: Floats
) -> None:
    """Write the fields of ``CombinedProbeSignal``. ``buffers`` has shape (4, probes)."""
    contrast, strength, prior_weight, weight = buffers[0], buffers[1], buffers[2], buffers[3]
    for m in range(len(log_signal)):
        mean_contrast = _dot_rows(probes.weight[m], probes.contrast[m])
        mean_strength = _dot_rows(probes.weight[m], probes.strength[m])
        slope = probes.slope[m]
        for i in range(log_signal.shape[1]):
            for p in range(len(weight)):
                a, b = log_signal[m, i, p, 0], log_signal[m, i, p, 1]
                is_present = abs(a + b) < math.inf
                contrast[p] = b - a - probes.contrast[m, p] if is_present else 0
                strength[p] = (a + b) / 2 - probes.strength[m, p] if is_present else 0
                prior_weight[p] = probes.weight[m, p] if is_present else 0
            present_fraction = _dot_rows(prior_weight, slope)
            latent = _dot_rows(prior_weight, contrast) / max(present_fraction, _MIN_EVIDENCE)
            for _ in range(_N_REWEIGHTING_ITERATIONS):
                total = response = gradient = 0.0
                for p in range(len(weight)):
                    residual, variance = contrast[p] - slope[p] * latent, probes.variance[m, p]
                    weight[p] = prior_weight[p] / (_DEGREES_OF_FREEDOM + residual**2 / variance)
                    total, response = total + weight[p], response + weight[p] * slope[p]
                    gradient += weight[p] * residual
                # Non-responsive probes fit any latent value, so the floor stops them dominating.
                latent += gradient / max(response, total / 2)
            midpoint = mean_strength + _dot_rows(weight, strength) / total
            midpoint = midpoint if present_fraction >= _MIN_EVIDENCE else math.nan
            combined[m, i, 0] = midpoint - (mean_contrast + latent) / 2
            combined[m, i, 1] = midpoint + (mean_contrast + latent) / 2
            inliers = 0.0
            for p in range(len(weight)):
                inliers += slope[p] * min(prior_weight[p], weight[p] * _OUTLIER_DIVISOR)
            evidence[m, i] = min(inliers, 1.0) if inliers > _MIN_EVIDENCE else _MIN_EVIDENCE


@compile_subroutine
def _dot_rows(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total
