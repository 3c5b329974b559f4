"""Find the sample whose genotypes explain the deviations of a contaminated sample's homozygotes.

The slope on a source's genotypes is more precise than that on frequency, and does not depend on
the source's ancestry. One matrix product ranks all samples, and the best few are then fitted.
"""

from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Array, Floats, Integers
from allelo.quality.contamination import CLIPPED, RAW, Slopes, invert_gram_matrices
from allelo.quality.homozygote_deviations import N_TERMS, Homozygotes, clip_deviations

_N_CANDIDATES = 12
_MIN_SLOPE = 0.7  # of the estimate; a parent, child or sibling of the source gives 0.5
_MIN_Z_SCORE = 8  # the best of many candidates, with heavy-tailed noise, reaches 6 by chance
_MIN_DIVERGENCE = 0.1  # relative to unrelated samples; a parent has about 0.5
_MIN_MOVED_FRACTION = 0.5


class AlleleBits(NamedTuple):
    """Calls at two bits each.

    Attributes
    ----------
    planes : uint8, shape (2, markers, bytes)
        Whether each sample carries A, and whether it carries B.
    """

    planes: Array
    n_samples: int

    @classmethod
    def from_genotypes(cls, genotypes: Integers) -> Self:
        """Pack int8 genotype codes of shape (markers, samples)."""
        masks = genotypes.view(np.uint8) < 2, genotypes > 0
        planes = [np.packbits(mask, axis=1, bitorder="little") for mask in masks]
        return cls(np.stack(planes), genotypes.shape[1])

    def compute_centred_dosages(self) -> Floats:
        """Return the copies of B less their marker's mean, as float32; 0 for no call."""
        has_a, has_b = np.unpackbits(self.planes, 2, self.n_samples, "little").view(np.int8)
        planes = self.planes
        n_a, n_b, n_called = np.bitwise_count([*planes, planes[0] | planes[1]]).sum(2, np.int32)
        dosages = (has_b - has_a).astype(np.float32)
        dosages -= ((n_b - n_a) / n_called.clip(1)).astype(np.float32)[:, None]
        dosages *= has_a | has_b
        return np.asarray(dosages)

    def extract_samples(self, samples: Integers) -> Integers:
        """Return the bits of ``samples``, one to a byte: shape (2, samples, markers)."""
        octets = self.planes.take(samples // 8, axis=2).swapaxes(1, 2).copy()
        return np.asarray(octets >> (samples[:, None] % 8).astype(np.uint8) & 1)


class TargetPoints(NamedTuple):
    """The homozygotes of the sample whose source is sought.

    Attributes
    ----------
    rows, weight : shape (points,)
        The index of each point's marker, and its inverse variance. The ``n_aa`` at AA come first.
    frequency : shape (points,)
        That of the other allele.
    basis : shape (6, points)
        The terms at AA and at BB, made orthonormal under ``weight``.
    responses : shape (2, points)
        The ``RAW`` and the ``CLIPPED`` deviations, less what the terms explain.
    """

    rows: Integers
    n_aa: int
    weight: Floats
    frequency: Floats
    basis: Floats
    responses: Floats

    @classmethod
    def from_column(cls, points: Homozygotes, column: int) -> Self:
        """Collect the points of one sample."""
        signed_weight = points.weight[:, column].copy()
        sides = np.flatnonzero(signed_weight > 0), np.flatnonzero(signed_weight < 0)
        rows, n_aa = np.concatenate(sides), len(sides[0])
        weight, deviation = np.abs(signed_weight[rows]), points.deviation[:, column].take(rows)
        basis = np.zeros((2, N_TERMS, len(rows)), np.float32)
        frequency = np.empty_like(weight)
        for side, part in enumerate([slice(n_aa), slice(n_aa, None)]):
            terms = points.terms[:, side].take(sides[side], axis=0).T.astype(float, order="C")
            inverse = invert_gram_matrices(terms * weight[part] @ terms.T)
            basis[side, :, part], frequency[part] = np.linalg.cholesky(inverse).T @ terms, terms[0]
        responses = np.stack([deviation, clip_deviations(deviation, 1 / weight)])
        target = cls(rows, n_aa, weight, frequency, basis.reshape(2 * N_TERMS, -1), responses)
        return target._replace(responses=target.remove_terms(responses))

    def remove_terms(self, values: Floats) -> Floats:
        """Return the residuals of the weighted regression of each row of ``values``."""
        return np.asarray(values - values @ (self.basis * self.weight).T @ self.basis)

    def compute_factors(self, n_markers: int) -> Floats:
        """Return, by marker, what ``sum_products`` multiplies with: shape (2, ``n_markers``)."""
        products = self.weight * self.responses[CLIPPED]
        products[self.n_aa :] *= -1  # B is the other allele only at AA
        factors = np.zeros((2, n_markers), np.float32)
        factors[0, self.rows], factors[1, self.rows] = products, self.weight
        return factors

    def fit_source(self, bits: Integers, fraction: float) -> tuple[int, Slopes] | None:
        """Return the index and the slopes of the candidate that is the source, if one is.

        ``bits`` has shape (2, candidates, markers), and ``fraction`` is the estimate so far.
        """
        has_a, has_b = bits.take(self.rows, axis=2).view(np.int8)
        dosage, is_called = has_b - has_a, has_a | has_b
        dosage[:, self.n_aa :] *= -1
        excess = (dosage + is_called) * np.float32(0.5)  # a candidate's share of the other allele
        # A sample that lacks the target's other alleles, as a replicate or the inbred parent of an
        # F1 does, differs only where the target's calls are wrong, which explains its deviations.
        is_divergent = excess @ self.weight > _MIN_DIVERGENCE * (self.frequency @ self.weight)
        predictors = self.remove_terms(excess + (1 - is_called) * self.frequency)
        squares = (predictors**2 @ self.weight).clip(1)
        projections = self.responses * self.weight @ predictors.T * is_divergent
        best = int(np.argmax(projections[RAW] / np.sqrt(squares)))
        slope = projections[:, best] / squares[best]
        residuals = self.responses - slope[:, None] * predictors[best]
        error = np.sqrt((residuals**2 @ self.weight).clip(1e-9) / len(self.rows) / squares[best])
        if slope[RAW] <= _MIN_SLOPE * fraction or (slope <= _MIN_Z_SCORE * error).any():
            return None
        # A source moves every marker at which it differs. A relative that shares only a segment
        # that segregates in the target's seed lot explains no more than that segment.
        expected = slope[RAW] * excess[best]
        is_moved = (residuals[RAW] > -expected / 2)[expected > 0]
        return (best, Slopes(slope, error)) if is_moved.mean() > _MIN_MOVED_FRACTION else None


def sum_products(bits: AlleleBits, factors: Floats) -> Floats:
    """Multiply each target's ``factors``, (2, targets, markers), with every sample's dosages.

    The result adds over markers, and has shape (2, targets, samples).
    """
    dosages = bits.compute_centred_dosages()
    projections = factors[0] @ dosages
    return np.stack([projections, factors[1] @ np.square(dosages, out=dosages)])


def select_candidates(products: Floats, targets: Integers) -> Integers:
    """Return each target's likeliest sources, given the totals of ``sum_products``."""
    scores = products[0] / np.sqrt(products[1].clip(1))
    scores[np.arange(len(targets)), targets] = -np.inf
    return np.argsort(-scores, axis=1, kind="stable")[:, : min(_N_CANDIDATES, scores.shape[1] - 1)]
