"""The M step for the clusters' covariances and tails, and the weights of the mixture."""

import math

from allelo.callers.default.genotype_frequencies import MAX_EFFECTIVE_COUNT
from allelo.callers.default.kernels.state import NULL
from allelo.numerics.jit import compile_subroutine
from allelo.numerics.simd import Lanes, LaneView, ScalarView, exp_lanes, log_lanes

PRIOR_TAIL_FRACTIONS = (0.002, 0.02), (0.0005, 0.0005), (0.02, 0.002)
"""By genotype and channel. Most tail points are nonspecific signal for an absent allele."""
MAX_TAIL_FRACTION = 0.45

# Pseudo-counts of the priors, in observations.
SHAPE_COUNT = 16.0  # cluster covariances
SCALE_COUNT = 8.0  # the marker's noise scale
TAIL_COUNT = 20.0  # tail fractions
FREQUENCY_COUNT = 60.0  # genotype frequencies
OUTLIER_COUNT, OUTLIER_TOTAL = 0.04, 30.0  # nulls, and outliers, out of a total
PRIOR_SCALING_SIZE = 200.0  # tail and outlier pseudo-counts recur per this many observations

MAX_FREQUENCY_EXPONENT = 3.5
"""The weight of the prior on genotype frequencies in a large cohort."""


@compile_subroutine
def update_covariances(run: LaneView, sums: LaneView, prior_shape: LaneView) -> Lanes:
    """Shrink each cluster's covariance towards the prior shape, scaled by the marker's noise."""
    fit, scatter = run.fit, sums.scatter
    dof = ratio_x = ratio_y = SCALE_COUNT
    for g in range(3):
        count = sums.n_core[g]
        dof += count * count / (count + 1)  # the centre takes about one degree of freedom
        ratio_x += scatter[g, 0] / prior_shape[g, 0]
        ratio_y += scatter[g, 2] / prior_shape[g, 2]
    ratio_x, ratio_y = ratio_x / dof, ratio_y / dof
    run.inflation = ratio_x
    prior_term = -SCALE_COUNT / 2 * (1 / ratio_x + 1 / ratio_y - 2 + log_lanes(ratio_x * ratio_y))
    for g in range(3):
        xx, yy = prior_shape[g, 0] * ratio_x, prior_shape[g, 2] * ratio_y
        xy = prior_shape[g, 1] * math.sqrt(ratio_x * ratio_y)
        count, shape = sums.n_core[g], fit.covariance[g]
        total = SHAPE_COUNT + count * count / (count + 1)
        shape[0] = (SHAPE_COUNT * xx + scatter[g, 0]) / total
        shape[1] = (SHAPE_COUNT * xy + scatter[g, 1]) / total
        shape[2] = (SHAPE_COUNT * yy + scatter[g, 2]) / total
        determinant = shape[0] * shape[2] - shape[1] * shape[1]
        trace = (xx * shape[2] - 2 * xy * shape[1] + yy * shape[0]) / determinant
        prior_term -= SHAPE_COUNT / 2 * (trace - 2 - log_lanes((xx * yy - xy * xy) / determinant))
        prior_term -= log_lanes(total / SHAPE_COUNT)
    return prior_term


@compile_subroutine
def update_tails(fit: LaneView, sums: LaneView) -> Lanes:
    """Update genotype counts and tail fractions. A weak allele's carriers have one fraction."""
    prior_term = 0.0
    for g in range(3):
        fit.count[g] = sums.n_core[g] + sums.n_tail[g, 0] + sums.n_tail[g, 1]
    for g in range(3):
        for channel in range(2):
            noncarrier = 2 - 2 * channel
            n_tail = n_total = 0.0
            for other in range(3):
                if (other == noncarrier) == (g == noncarrier):
                    # Discount one point, so that a single point cannot support its own tail.
                    n_tail += max(sums.n_tail[other, channel] - 1, 0)
                    n_total += fit.count[other]
            prior, n_repeats = PRIOR_TAIL_FRACTIONS[g][channel], 1 + n_total / PRIOR_SCALING_SIZE
            fraction = (n_tail + TAIL_COUNT * prior * n_repeats) / (n_total + TAIL_COUNT)
            fit.tail[g, channel] = min(fraction, MAX_TAIL_FRACTION)
            prior_term += TAIL_COUNT * (prior * log_lanes(fraction / prior) + prior - fraction)
    return prior_term


@compile_subroutine
def update_genotype_weights(
    fit: LaneView, sums: LaneView, grid: ScalarView, grid_size: int
) -> Lanes:
    """Shrink the genotypes' weights towards their posterior mean over the grid of frequencies."""
    count = fit.count
    n_total = count[0] + count[1] + count[2] + 1e-6
    discount = 1 / (1 + n_total / MAX_EFFECTIVE_COUNT)
    n_aa, n_ab, n_bb = discount * count[0], discount * count[1], discount * count[2]
    max_score = 0.0  # the maximum over all frequencies, which keeps the exponentials in range
    for g in range(3):
        max_score += discount * count[g] * log_lanes(count[g] / n_total + 1e-9)
    aa = ab = bb = 0.0
    for k in range(grid_size):
        point = grid[k]
        score = n_aa * point.log_observed[0] + n_ab * point.log_observed[1]
        mass = exp_lanes(score + n_bb * point.log_observed[2] + point.log_weight - max_score)
        aa, ab = aa + mass * point.diploid[0], ab + mass * point.diploid[1]
        bb += mass * point.diploid[2]
    scale = FREQUENCY_COUNT / (aa + ab + bb)
    fit.weight[0], fit.weight[1], fit.weight[2] = scale * aa, scale * ab, scale * bb
    # The marginal likelihood of the counts replaces their share of the mixture's likelihood.
    exponent = 1 + (MAX_FREQUENCY_EXPONENT - 1) * (1 - discount)
    prior_term, total = exponent * log_lanes(aa + ab + bb) + max_score, 0.0
    for g in range(3):
        n_shrunken = count[g] + fit.weight[g]
        prior_term -= discount * count[g] * log_lanes(n_shrunken / (n_total + FREQUENCY_COUNT))
        fit.weight[g] = n_shrunken / (sums.exposure[g] + FREQUENCY_COUNT)
        total += fit.weight[g]
    for g in range(3):
        fit.weight[g] /= total
    return prior_term


@compile_subroutine
def update_uncalled_weights(fit: LaneView, sums: LaneView) -> Lanes:
    """Update the fractions of nulls and outliers."""
    count, n_uncalled, prior_term = fit.count, sums.n_uncalled, 0.0
    n_total = count[0] + count[1] + count[2] + n_uncalled[0] + n_uncalled[1]
    for k in range(2):
        n_repeats = 1 + n_total / PRIOR_SCALING_SIZE
        fraction = (n_uncalled[k] + OUTLIER_COUNT * n_repeats) / (n_total + OUTLIER_TOTAL)
        fit.weight[NULL + k] = fraction
        prior_term += OUTLIER_COUNT * log_lanes(fraction) - OUTLIER_TOTAL * fraction
    return prior_term
