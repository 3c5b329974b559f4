"""Choose a cohort's ploidy by fitting the dosage model under each candidate."""

from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Self

import numpy as np

from allelo.callers import default
from allelo.callers.default.channel_gain import fit_channel_gains
from allelo.callers.dosage import search
from allelo.callers.dosage.model import Fits, SampleGroups
from allelo.genetics.chromosomes import Region
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.dosage import training
from allelo.methods.dosage_model import DosageModel
from allelo.numerics.array_types import Floats
from allelo.numerics.indexing import select_evenly
from allelo.quality import gene_copies, intensity

_PLOIDIES = 2, 4, 3, 6, 8  # by preference, where several fit about as well
_MAX_MARKERS, _MAX_CELLS, _MAX_SAMPLES = 48, 9000, 200
_MAX_ODD_DOSAGE_RATIO = 0.4  # to the samples outside the largest cluster, with one gene copy
_EVIDENCE_MARGIN = 1.5
"""The log evidence per marker that a rarer ploidy must gain, since its classes also fit noise."""


class PloidyComparison:
    """Fits a subset of the markers under each ploidy that is asked for.

    The ploidies share one prior, which is learned again only for one that fits clearly better.
    """

    def __init__(self, model: DosageModel, block: SignalBlock) -> None:
        self._model, self._block = model, block
        self._fits = {model.groups.max_ploidy: fit_best_labellings(model, block)}

    @classmethod
    def from_signal(cls, signal: Floats, ploidy: int) -> Self:
        """Learn the prior under ``ploidy``, from raw intensities of shape (markers, samples, 2)."""
        signal = signal[:, select_evenly(np.arange(signal.shape[1]), _MAX_SAMPLES), None]
        n = signal.shape[1]
        observations = np.arange(n), np.zeros(n, int), np.full(n, 2, np.int8)
        block = SignalBlock(np.arange(len(signal)), signal, *observations, Region.AUTOSOME)
        (relative, _), typical_signal = intensity.estimate_relative_intensity([block], n)
        block = block.exclude_samples(relative < intensity.MIN_RELATIVE_INTENSITY)
        samples = default.initialise_cohort_model([], relative, typical_signal)
        samples = fit_channel_gains(samples, [block])
        rows = select_evenly(block.rows, min(_MAX_MARKERS, _MAX_CELLS // n))
        block = replace(block, rows=rows, signal=signal[rows])
        return cls(fit_prior(block, samples, ploidy), block)

    def compute_evidence(self, ploidy: int) -> float:
        """Return the mean log evidence of the markers' best labellings."""
        return float(self._fit_ploidy(ploidy).log_evidence.mean())

    def select_ploidy(self) -> int:
        """Return the most common ploidy that fits nearly as well as the best."""
        evidence = {ploidy: self.compute_evidence(ploidy) for ploidy in (2, 3, 4)}
        for lower, higher in pairwise((4, 6, 8)):
            if evidence.get(lower) == max(evidence.values()):
                evidence[higher] = self.compute_evidence(higher)
        limit = max(evidence.values()) - _EVIDENCE_MARGIN
        return next(p for p in _PLOIDIES if evidence.get(p, -np.inf) >= limit)

    def measure_copy_fractions(self) -> tuple[float, float]:
        """Return the fractions of polymorphic markers that read one gene copy, and two segregating.

        The rest could be either a tetraploid's, or a diploid's with a fixed second copy.
        """
        counts = self._fit_ploidy(4).counts[0].T
        frequencies = counts / counts.sum(axis=1, keepdims=True).clip(1)
        frequencies = frequencies[(frequencies.max(axis=1) < 0.9) & frequencies.any(axis=1)]
        odd, minor = frequencies[:, 1::2].sum(axis=1), 1 - frequencies.max(axis=1)
        n_single = max((odd < _MAX_ODD_DOSAGE_RATIO * minor).sum() - 1, 0)  # one may be shifted
        n_two, n = (
            gene_copies.flag_two_segregating_copies(frequencies).sum(),
            max(len(frequencies), 1),
        )
        return float(n_single / n), float(n_two / n)

    def _fit_ploidy(self, ploidy: int) -> Fits:
        if ploidy not in self._fits:
            groups = SampleGroups.from_ploidy(np.full_like(self._model.groups.index, ploidy))
            prior = replace(self._model.prior, hypothesis_weights=groups.build_initial_weights())
            model = self._model._replace(prior=prior, groups=groups)
            fits = fit_best_labellings(model, self._block)
            limit = self.compute_evidence(self._model.groups.max_ploidy) + _EVIDENCE_MARGIN
            if fits.log_evidence.mean() > limit:
                self._model = fit_prior(self._block, model.samples, ploidy)
                fits = fit_best_labellings(self._model, self._block)
            self._fits[ploidy] = fits
        return self._fits[ploidy]


def fit_prior(block: SignalBlock, samples: default.CohortModel, ploidy: int) -> DosageModel:
    """Return a model in which every sample has ``ploidy``, with a prior learned from ``block``."""
    groups = SampleGroups.from_ploidy(np.full(len(samples.effects.noise), ploidy))
    model = training.initialise_model([block], samples, groups)
    parts = list(model.split_block(block))
    return model._replace(prior=training.update_model(model, model.prior, parts, None).prior)


def fit_best_labellings(model: DosageModel, block: SignalBlock) -> Fits:
    """Return the most probable labelling of each marker."""
    points = map(model.prepare_points, model.split_block(block))
    parts = (training.select_best(search.fit_labellings(part, model.prior)) for part in points)
    return reduce(Fits.append_fits, parts)
