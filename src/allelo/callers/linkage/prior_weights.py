"""Weight the priors from neighbouring markers by how well they predict, and apply Bayes' rule."""

import math

import numpy as np

from allelo.callers.linkage.dtypes import Record
from allelo.numerics.array_types import Floats
from allelo.numerics.jit import compile_subroutine
from allelo.numerics.simd import LaneView, allocate_local_lanes, log_lanes

MAX_PRIOR_WEIGHT = 0.97
"""The rest of a prior is the marker's genotype frequencies, which allows for a crossover."""
MAX_ODDS_FACTOR = np.float32(40)
"""Limits a prior's effect, so that it can withhold a call but never turn it into another."""
_SUMS = np.dtype([("counts", "f4", 3), ("mean_priors", "f4", 3)])
_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-9)


@compile_subroutine
def fit_prior_weights(calls: LaneView, n_calls: int, fit: LaneView) -> None:
    """Regress the posteriors on the priors; set the slope, the Bayes factor, base and gains."""
    sums = allocate_local_lanes(_SUMS)
    counts, mean_priors = sums.counts, sums.mean_priors
    total_weight = covariance = variance = 0.0
    for i in range(n_calls):
        total_weight += calls[i].weight
    for g in range(3):
        count = prior_sum = 0.0
        for i in range(n_calls):
            call, weighted = calls[i], calls[i].weight * calls[i].prior[g]
            count, prior_sum = count + call.weight * call.posterior[g], prior_sum + weighted
            covariance += weighted * call.posterior[g]
            variance += weighted * call.prior[g]
        counts[g], mean_priors[g] = count + 0.5, prior_sum / max(total_weight, 1e-3)
        covariance -= mean_priors[g] * count
        variance -= mean_priors[g] * prior_sum
    fit.slope = covariance / (variance + 0.5)

    total = counts[0] + counts[1] + counts[2]
    inverse_frequencies = total / counts[0], total / counts[1], total / counts[2]
    weight, fit.log_bayes_factor = min(max(fit.slope, 0), MAX_PRIOR_WEIGHT), 0
    for i in range(n_calls):
        excess = 0.0
        for g in range(3):
            excess += calls[i].posterior[g] * (calls[i].prior[g] * inverse_frequencies[g] - 1)
        fit.log_bayes_factor += calls[i].weight * log_lanes(1 + weight * excess)

    fit.base = 1 - weight
    for g in range(3):
        # The mean prior of a genotype that a cross lacks is far above its frequency.
        fit.gain[g] = weight / max(counts[g] / total, mean_priors[g])


@compile_subroutine
def apply_prior(fit: Record, prior: tuple[np.float32, ...], p: Floats) -> None:
    """Update one call's posteriors ``p`` in place.

    Neighbours share some of a call's errors, since relatives have the same variants under a probe,
    so their agreement says less than their disagreement. The prior's log odds count 3/4 where they
    raise confidence, and 5/4 where they lower it.
    """
    aa, ab = fit.base + fit.gain[0] * prior[0], fit.base + fit.gain[1] * prior[1]
    bb = fit.base + fit.gain[2] * prior[2]
    limit = MAX_ODDS_FACTOR * min(aa, ab, bb)
    aa, ab, bb = min(aa, limit), min(ab, limit), min(bb, limit)
    roots = math.sqrt(math.sqrt(aa)), math.sqrt(math.sqrt(ab)), math.sqrt(math.sqrt(bb))
    strong = _multiply_posteriors(p, aa * roots[0], ab * roots[1], bb * roots[2])
    weak = _multiply_posteriors(p, aa / roots[0], ab / roots[1], bb / roots[2])
    p[0], p[1], p[2] = strong if max(strong) < max(weak) else weak


@compile_subroutine
def _multiply_posteriors(p: Floats, aa: float, ab: float, bb: float) -> tuple[float, float, float]:
    """Apply Bayes' rule, but never lower the probability of an outlier, whose factor is 1."""
    aa, ab, bb = p[0] * aa, p[1] * ab, p[2] * bb
    total, outlier = aa + ab + bb + _TINY, max(_ONE - p[0] - p[1] - p[2], _ZERO)
    scale = min((_ONE - outlier) / total, _ONE / (outlier + total))
    return aa * scale, ab * scale, bb * scale
