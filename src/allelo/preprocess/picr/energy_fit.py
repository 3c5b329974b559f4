"""Fit the binding energies to one array, whose genotypes need not be known."""

import math

import numpy as np
from scipy.optimize import minimize

from allelo.genetics.genotypes import NO_CALL
from allelo.numerics.array_types import Floats, Integers
from allelo.preprocess.dm import DM_SEED_THRESHOLD, call_dm
from allelo.preprocess.picr import cohort_affinities, energies, genotypes
from allelo.preprocess.picr.copy_numbers import Affinities, fit_copy_numbers, predict_leave_one_out
from allelo.preprocess.picr.energies import BindingEnergies, predict_affinities

_MAX_TRAINING_SNPS = 3000
_OPTIMISER_OPTIONS = {"maxiter": 300, "ftol": 1e-5}
_MIN_POSTERIOR = 0.9
_OUTLIER_RATIO = 2.5  # between the observed and the expected intensity, either way


def select_training_array(intensity: Floats, has_mismatches: bool) -> int:
    """Return the index of the highest-contrast array in ``intensity`` (arrays, markers, cells)."""
    sample = intensity[:, :: math.ceil(intensity.shape[1] / _MAX_TRAINING_SNPS)]
    contrast = cohort_affinities.compute_pair_contrast(sample, has_mismatches)
    return int(cohort_affinities.estimate_homozygote_contrast(contrast).argmax())


def fit_binding_energies(
    intensity: Floats, sequences: Integers, has_mismatches: bool
) -> BindingEnergies:
    """Fit the energies to one array's intensities and packed sequences, each (markers, cells).

    The first fit uses initial genotype calls, and the second uses PICR's calls from the first.
    The array may have artifacts, so cells that disagree with the rest of their SNP are excluded.
    """
    step = math.ceil(len(intensity) / _MAX_TRAINING_SNPS)
    intensity, sequences = intensity[::step], sequences[::step]
    model = BindingEnergies.create_initial()
    inliers = _mask_outliers(intensity, predict_affinities(sequences, has_mismatches, model))
    calls = _call_initial_genotypes(inliers, has_mismatches)
    model = _minimise_loss(inliers, sequences, has_mismatches, calls, model)
    affinities = predict_affinities(sequences, has_mismatches, model)
    inliers = _mask_outliers(intensity, affinities)
    calls = _call_from_copies(fit_copy_numbers(inliers, affinities)[:, 1:])
    return _minimise_loss(inliers, sequences, has_mismatches, calls, model)


class EnergyLoss:
    """The sum of squared residuals, plus the squared distance from the initial energies.

    Each SNP's baseline and amount of target are profiled out. They are optimal for the given
    energies, so their derivatives add nothing to the gradient.

    Parameters
    ----------
    intensity, sequences : shape (markers, cells)
    calls : shape (markers,)
        The genotype of each SNP: 0, 1 or 2.
    """

    def __init__(
        self, intensity: Floats, sequences: Integers, has_mismatches: bool, calls: Integers
    ) -> None:
        initial = BindingEnergies.create_initial()
        self._initial, self._has_baseline = np.concatenate(initial), has_mismatches
        terms = energies.list_energy_terms(sequences, has_mismatches)
        energy = energies.sum_energy_terms(terms, initial.compute_term_table())
        self._is_used = is_used = np.isfinite(intensity + energy.sum(axis=2))
        copies = np.stack([2 - calls, calls], axis=1)[:, None] * is_used[:, :, None]
        # Only the alleles of a SNP's genotype can bind, which saves a third of the work.
        self._terms, self._copies = terms[copies > 0], copies[copies > 0]
        self._cell = np.flatnonzero(copies) // 2
        self._y = self._remove_baseline(np.where(is_used, intensity / np.nanmedian(intensity), 0.0))

    def __call__(self, vector: Floats) -> tuple[float, Floats]:
        """Return the loss and its gradient at ``vector``, the concatenated energies."""
        model = BindingEnergies.from_vector(vector)
        energy = energies.sum_energy_terms(self._terms, model.compute_term_table())
        affinity = energies.compute_langmuir_occupancy(energy)
        binding = np.bincount(self._cell, self._copies * affinity, self._is_used.size)
        x = self._remove_baseline(np.asarray(binding, float).reshape(self._is_used.shape))
        amount = (np.vecdot(x, self._y) / np.vecdot(x, x).clip(1e-30)).clip(0)
        residual = self._y - amount[:, None] * x
        x_gradient = (-2 * amount[:, None] * residual).reshape(-1)[self._cell]
        energy_gradient = x_gradient * self._copies * affinity * (affinity - 1)
        table_gradient = energies.compute_table_gradient(self._terms, energy_gradient)
        shift = vector - self._initial
        loss = float(np.vdot(residual, residual) + shift @ shift)
        return loss, model.compute_parameter_gradient(table_gradient) + 2 * shift

    def _remove_baseline(self, values: Floats) -> Floats:
        """Centre each SNP's used cells, if the model has a baseline."""
        if not self._has_baseline:
            return values
        mean = values.sum(axis=1) / self._is_used.sum(axis=1).clip(1)
        return np.asarray(values - mean[:, None] * self._is_used)


def _mask_outliers(intensity: Floats, affinities: Affinities) -> Floats:
    """Return ``intensity`` with NaN where it is far from its leave-one-out prediction."""
    ratio = intensity / predict_leave_one_out(intensity, affinities)
    return np.where((ratio > _OUTLIER_RATIO) | (ratio < 1 / _OUTLIER_RATIO), np.nan, intensity)


def _minimise_loss(
    y: Floats, sequences: Integers, has_mismatches: bool, calls: Integers, start: BindingEnergies
) -> BindingEnergies:
    """Minimise the ``EnergyLoss`` of the intensities ``y`` of the called SNPs, from ``start``."""
    is_called = calls != NO_CALL
    if not is_called.any():
        return start
    loss = EnergyLoss(y[is_called], sequences[is_called], has_mismatches, calls[is_called])
    fit = minimize(loss, np.hstack(start), jac=True, method="L-BFGS-B", options=_OPTIMISER_OPTIONS)
    return BindingEnergies.from_vector(fit.x)


def _call_initial_genotypes(intensity: Floats, has_mismatches: bool) -> Integers:
    """Return DM's confident calls or, without mismatch probes, calls from the raw contrast."""
    if has_mismatches:
        genotype, p_value = call_dm(intensity.reshape(len(intensity), -1, 4), None, None)
        return np.where(p_value < DM_SEED_THRESHOLD, genotype, NO_CALL)
    contrast = cohort_affinities.compute_pair_contrast(intensity, has_mismatches)
    contrast /= cohort_affinities.estimate_homozygote_contrast(contrast)
    return _call_from_copies(np.stack([1 + contrast, 1 - contrast], axis=1))


def _call_from_copies(copies: Floats) -> Integers:
    posteriors = genotypes.compute_picr_posteriors(copies, genotypes.fit_picr_clusters(copies))
    return np.where(posteriors.max(axis=1) > _MIN_POSTERIOR, posteriors.argmax(axis=1), NO_CALL)
