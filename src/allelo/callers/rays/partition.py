"""Find which directions belong to which genotype, by scoring every pair of angle thresholds.

The scores need only a histogram of each assay's wells, so their cost is independent of the number
of plates. No mating design is assumed: any of the three genotypes may be absent.
"""

from typing import NamedTuple

import numpy as np

from allelo.callers.rays.chemistry import CentrePosterior, compute_log_density, condition_centres
from allelo.callers.rays.coordinates import Wells, compute_contrast
from allelo.callers.rays.segments import (
    BIN_EDGES,
    N_BINS,
    Segments,
    compute_strength,
    fit_segments,
    sum_bins,
)
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.reductions import count_prior_occurrences

_SUBSET_ODDS = np.array([1, 0.12, 0.15, 0.2, 0.12, 0.25, 0.2, 0.6])
"""Prior odds, indexed by the bits of the genotypes present: AA is 1, AB is 2 and BB is 4."""
_LOG_EXCESS_AB_ODDS = np.log(0.1)  # of homozygotes among far more than 50% heterozygotes
_LOG_SCALE_LIMIT, _LOG_SCALE_SD = np.log([[1.6], [2.5], [1.6]]), np.array([[0.4], [0.65], [0.4]])
"""The prior on the log scale of AA, AB and BB, in degrees, is flat up to a limit and then falls."""
_MAX_STRAIGHT_ANGLE, _MIN_BEND = 18, 0.25
_LOG_ODDS_BENT, _LOG_ODDS_STRAIGHT = np.log(4), np.log(0.3)
"""A homozygote further than that from its axis is usually bent by that fraction of its variance."""
_MIN_SEPARATION, _OVERLAP_PENALTY = 2.8, 0.35
"""The gap between centres over the sum of their scales, and the log score per well below it."""
_N_CANDIDATES = 6  # for each subset, the partitions that are scored in full
_CONTRAST_SD, _LOG_RADIUS_SD = 0.2, 0.25  # of one well about its cluster
_MIN_LOG_RADIUS_SD = 0.05
_CONTROL_ERROR_RATE, _MIX_UP_RATE, _HAPLOID_AB_RATE = 0.002, 0.001, 0.02


class Partition(NamedTuple):
    """Each marker's most probable assignment of its wells to genotypes.

    Attributes
    ----------
    genotype : shape (markers, wells)
    centres
        With a last axis of markers.
    label_probability : shape (markers, 3, 3)
        For each of the partition's clusters, the probability of each genotype.
    """

    genotype: Integers
    centres: CentrePosterior
    label_probability: Floats


class PartitionSearch:
    """The candidate partitions of a block's wells, scored without their known genotypes."""

    def __init__(self, wells: Wells) -> None:
        self._bins, self._is_callable = np.searchsorted(BIN_EDGES, wells.angle), wells.precision > 0
        self._is_used = sum_bins(self._bins, self._is_callable) > 0
        segments = fit_segments(wells, self._bins)
        self._edges, self._log_score = _select_candidates(segments, self._is_used.sum(axis=1))
        index = np.arange(len(self._bins))[:, None], self._edges[:-1], self._edges[1:]
        self._clusters = Segments(*(values[index] for values in segments))
        self._log_score += _score_centres(self._clusters)
        if (is_haploid := wells.ploidy == 1).any():
            self._log_score += self._count_wells(is_haploid)[1] * np.log(_HAPLOID_AB_RATE)

    def select_partition(self, known: Integers | None = None) -> Partition:
        """Return the best one. ``known`` has a genotype code for each well, or a negative one."""
        log_score, markers = self._log_score, np.arange(len(self._bins))
        if known is not None:
            counts = np.stack([self._count_wells(known == genotype) for genotype in range(3)])
            log_score = log_score + _score_controls(counts)
        best = log_score.argmax(axis=1)
        odds = np.exp(log_score - log_score[markers, best, None])
        clusters = Segments(*(values[:, markers, best] for values in self._clusters))
        centre_bins = np.searchsorted(BIN_EDGES, clusters.angle.T)
        ranks = self._rank_bins(centre_bins).T[:, None, :, None]
        has_label = (self._edges[:-1] <= ranks) & (ranks < self._edges[1:])
        probability = np.einsum("kgmc,mc->mkg", has_label, odds / odds.sum(axis=1, keepdims=True))
        centres = _pack_centres(clusters.angle, clusters.log_radius, clusters.n_strong)
        is_present = clusters.n_wells.T > 0
        ranks, (lower, upper) = self._rank_bins(self._bins), self._edges[1:3, markers, best, None]
        return Partition(
            (ranks >= lower).astype(np.int8) + (ranks >= upper),
            condition_centres(*centres),
            np.where(is_present[:, :, None], probability, np.eye(3)).astype(np.float32),
        )

    def _rank_bins(self, bins: Integers) -> Integers:
        return np.take_along_axis(self._is_used.cumsum(axis=1) - 1, bins, axis=1)

    def _count_wells(self, is_counted: Booleans) -> Floats:
        """Return shape (3, markers, candidates): how many of these wells each genotype has."""
        counts = sum_bins(self._rank_bins(self._bins).clip(0), is_counted & self._is_callable)
        below = np.pad(counts.cumsum(axis=1), [(0, 0), (1, 0)])
        return np.diff(below[np.arange(len(below))[:, None], self._edges], axis=0)


def build_partition(wells: Wells, genotypes: Integers) -> Partition:
    """Return the partition that calls of shape (markers, wells) define, ignoring negative ones."""
    strength = compute_strength(wells) * (genotypes == np.arange(3)[:, None, None])
    n_strong = strength.sum(axis=2)
    angle, log_radius = ((strength * x).sum(axis=2) / n_strong.clip(1e-9) for x in wells[:2])
    identity = np.tile(np.eye(3, dtype=np.float32), (len(genotypes), 1, 1))
    centres = condition_centres(*_pack_centres(angle, log_radius, n_strong))
    return Partition(genotypes, centres, identity)


def _select_candidates(segments: Segments, n_used: Integers) -> tuple[Integers, Floats]:
    """Return the partitions that fit best for each subset of genotypes, and their log scores.

    The shapes are (4 edges, markers, candidates) and (markers, candidates). A marker with fewer
    candidates is padded with scores of minus infinity.
    """
    lower, upper = np.triu_indices(N_BINS + 1)
    marker, pair = np.nonzero(upper <= n_used[:, None])
    edges = np.stack([0 * pair, lower[pair], upper[pair], n_used[marker]])
    clusters = Segments(*(values[marker, edges[:-1], edges[1:]] for values in segments))
    subset = np.array([1, 2, 4]) @ (clusters.n_wells > 0)
    log_score = clusters.log_evidence.sum(axis=0) + np.log(_SUBSET_ODDS[subset])
    log_score += _score_scales(clusters) + _score_gaps(clusters)
    total = clusters.n_wells.sum(axis=0)
    log_score += (
        _LOG_EXCESS_AB_ODDS * (subset != 2) * (clusters.n_wells[1] > total / 2 + total**0.5)
    )

    group = 8 * marker + subset
    order = np.lexsort((-log_score, group))
    selected = order[count_prior_occurrences(group[order]) < _N_CANDIDATES]
    index = marker[selected], count_prior_occurrences(marker[selected])
    shape = len(n_used), index[1].max() + 1
    candidates, scores = np.zeros((4, *shape), np.intp), np.full(shape, -np.inf)
    candidates[:, *index], scores[index] = edges[:, selected], log_score[selected]
    return candidates, scores


def _score_scales(clusters: Segments) -> Floats:
    """Return the log prior of the clusters' widths. Heterozygotes vary in both channels.

    At the plateau a homozygote's ray bends towards the other axis, which does not count as width.
    """
    bend = (clusters.bend_fraction * np.array([[1], [0], [-1]])).clip(0, 0.9)
    log_scale = np.log((clusters.variance * (1 - bend)).clip(1)) / 2
    excess = (log_scale - _LOG_SCALE_LIMIT).clip(0) / _LOG_SCALE_SD
    log_density = -8 * np.log1p(excess**2 / 15)
    is_off_axis = (
        np.stack([clusters.angle[0], 0 * bend[1], 90 - clusters.angle[2]]) > _MAX_STRAIGHT_ANGLE
    )
    log_density += is_off_axis * np.where(bend > _MIN_BEND, _LOG_ODDS_BENT, _LOG_ODDS_STRAIGHT)
    return np.asarray((log_density * (clusters.n_wells > 0)).sum(axis=0))


def _score_gaps(clusters: Segments) -> Floats:
    """Return a penalty for clusters that touch, which may be two sides of one skewed cluster."""
    first, second = (Segments(*(values[g] for values in clusters)) for g in ([0, 1, 0], [1, 2, 2]))
    width = (np.sqrt(first.variance) + np.sqrt(second.variance)).clip(1)
    overlap = (_MIN_SEPARATION - (second.angle - first.angle) / width).clip(0, 1)
    penalty = _OVERLAP_PENALTY * overlap * np.minimum(first.n_wells, second.n_wells)
    return np.asarray(-penalty.sum(axis=0))


def _score_centres(clusters: Segments) -> Floats:
    """Return the log prior density of the clusters' angles and log radii."""
    angle, n_strong = clusters.angle, clusters.n_strong
    log_density = compute_log_density(*_pack_centres(angle, clusters.log_radius, n_strong))
    jacobian = compute_contrast(angle + 0.5) - compute_contrast(angle - 0.5)
    log_jacobian = (np.log(jacobian) * (n_strong > 0)).sum(axis=0)
    return np.asarray(log_density.reshape(angle.shape[1:]) + log_jacobian)


def _pack_centres(
    angle: Floats, log_radius: Floats, n_strong: Floats
) -> tuple[Floats, Floats, Booleans]:
    """Convert clusters of shape (3, ...) to the arguments of ``condition_centres``."""
    size = n_strong.clip(0.1)
    centre = compute_contrast(angle), log_radius
    variance = _CONTRAST_SD**2 / size, _LOG_RADIUS_SD**2 / size + _MIN_LOG_RADIUS_SD**2
    centres, variances = (
        np.stack(pair, 1, dtype=np.float32).reshape(3, 2, -1) for pair in (centre, variance)
    )
    return centres, variances, n_strong.reshape(3, -1) > 0


def _score_controls(counts: Floats) -> Floats:
    """Return the log likelihood of known genotypes, given counts of shape (known, assigned, ...).

    They may all be unrelated to the wells, as on a plate that was turned, and then favour nothing.
    """
    n_known = counts.sum(axis=(0, 1))
    log_likelihood = (n_known - np.trace(counts)) * np.log(_CONTROL_ERROR_RATE)
    return np.asarray(np.logaddexp(log_likelihood, np.log(_MIX_UP_RATE) - n_known * np.log(3)))
