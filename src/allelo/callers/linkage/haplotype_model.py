"""Predict each genotype from its neighbours, with the cohort's own haplotypes as the panel."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from allelo.callers.linkage import kernels
from allelo.core.batching import N_LANES, split_into_slices
from allelo.genetics.genotypes import POSTERIOR_SCALE
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.indexing import select_evenly

MAX_PANEL_SIZE, MAX_TRAINING_SIZE = 64, 160
"""In samples. They bound the work for each genotype, which makes the total linear in samples."""
DISTANCE_EXPONENT = 0.3
"""Recombination is far from proportional to base pairs, so distances count for little."""
_WINDOW_SIZES = 8, 32, 128
"""Markers whose requested samples are predicted together. The size of least cost is used."""


class Panel(NamedTuple):
    """The samples on which the haplotype model is fitted.

    Attributes
    ----------
    members
        The indices of the samples whose haplotypes the others copy.
    training
        The indices of the samples that are predicted at every marker, to judge the markers. They
        start with ``members``.
    individuals : shape (samples,)
        Equal for samples of one individual. These never copy each other, since they would share
        the errors that come from the DNA.
    """

    members: Integers
    training: Integers
    individuals: Integers

    @classmethod
    def from_samples(cls, individuals: Integers, usable: Integers) -> Self:
        """Select evenly among the indices ``usable``, with at most one member per individual."""
        distinct = usable[np.sort(np.unique(individuals[usable], return_index=True)[1])]
        members = select_evenly(distinct, MAX_PANEL_SIZE)
        others = select_evenly(np.setdiff1d(usable, members), MAX_TRAINING_SIZE - len(members))
        return cls(members, np.concatenate([members, others]), individuals)

    @property
    def training_weights(self) -> Floats:
        """For each training sample, 1 over the number of them that are of its individual."""
        individuals = self.individuals[self.training]
        return np.asarray(1 / np.bincount(individuals)[individuals], np.float32)


def compute_map_distances(contigs: Integers, positions: Integers) -> Floats:
    """Return the distance, on the model's scale, from each marker to the next.

    It is infinite from the last marker of a contig.
    """
    distances = np.full(len(contigs), np.inf)
    linked = np.flatnonzero(np.diff(contigs) == 0)
    distances[linked] = np.abs(np.diff(positions)[linked]).clip(1) ** DISTANCE_EXPONENT
    return distances


def compute_switch_rates(distances: Floats, switch_rate: float) -> Floats:
    """Return ``MarkerChain.switch_rates``, from the rate per unit of map distance."""
    return np.asarray(-np.expm1(-switch_rate * distances, dtype=np.float32))


@dataclass(frozen=True)
class HaplotypeModel:
    """A panel, and the rate of switches between its haplotypes per unit of map distance."""

    panel: Panel
    switch_rate: float

    def predict_genotypes(
        self,
        posteriors: Integers,
        rows: Integers,
        markers: Integers,
        distances: Floats,
        is_requested: Booleans | None = None,
    ) -> Integers:
        """Return leave-one-out priors, from other markers and other individuals' haplotypes.

        Parameters
        ----------
        posteriors : uint16, shape (any, samples, 3)
            In their stored form.
        rows, markers : shape (rows,)
            Indices into ``posteriors``, and the marker of each, ascending from 0 without gaps. A
            marker's first row has its present calls, and any others have alternative labellings.
        distances : shape (markers,)
            From ``compute_map_distances``.
        is_requested : shape (markers, samples)
            The calls to predict besides those of the training samples.

        Returns
        -------
        uint8, shape (rows, samples, 3)
            In units of 1 / ``kernels.PRIOR_SCALE``; all 0 for a call that was not predicted.
        """
        members, training, individuals = self.panel
        starts = np.searchsorted(markers, np.arange(len(distances) + 1))
        rates = compute_switch_rates(distances, self.switch_rate)
        alleles = initialise_alleles(posteriors.take(members, axis=1)[rows])
        chain = kernels.MarkerChain(
            posteriors, rows, starts, rates, alleles, individuals[members], individuals
        )
        predict = partial(kernels.predict_samples, chain, kernels.allocate_work_buffers(chain))
        priors = np.zeros((len(rows), *posteriors.shape[1:]), np.uint8)
        predict(members, len(members), 0, len(distances), priors[:0])
        predict(training, len(members), 0, len(distances), priors)
        if is_requested is not None:
            for window, samples in _group_requests(is_requested, training):
                predict(samples, 0, window.start, window.stop, priors)
        return priors


def _group_requests(is_requested: Booleans, excluded: Integers) -> list[tuple[slice, Integers]]:
    """Return windows of markers, each with the samples requested in it but not ``excluded``.

    Each window repeats a burn-in, so long ones cost less if most samples are requested somewhere.
    """
    candidates, previous_size = {}, 1
    n_markers, is_selected = len(is_requested), is_requested
    for size in _WINDOW_SIZES:
        padding = -len(is_selected) % (size // previous_size)
        is_selected = np.pad(is_selected, [(0, padding), (0, 0)])
        is_selected = is_selected.reshape(-1, size // previous_size, is_selected.shape[1]).any(1)
        is_selected[:, excluded], previous_size = False, size
        n_groups = np.ceil(np.count_nonzero(is_selected, axis=1) / N_LANES).sum()
        candidates[n_groups * (size + kernels.BURN_IN)] = size, is_selected
    size, is_selected = candidates[min(candidates)]
    windows = split_into_slices(n_markers, size)
    return [(windows[i], is_selected[i].nonzero()[0]) for i in is_selected.any(1).nonzero()[0]]


def initialise_alleles(posteriors: Integers) -> Floats:
    """Return unphased ``MarkerChain.alleles`` from the members' stored ``posteriors``."""
    fractions = (posteriors[..., 2] + np.float32(0.5) * posteriors[..., 1]) / POSTERIOR_SCALE
    fractions = fractions.clip(kernels.MUTATION_RATE, 1 - kernels.MUTATION_RATE)
    return np.stack([fractions, fractions], axis=2)
