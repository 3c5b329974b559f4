"""Reduce the uncertainty that a cluster's calls share, where the neighbours confirm the calls.

The default caller's error model lowers the posteriors of whole clusters, each of which is either
correct or faulty. One call's prior is weak evidence of which, but a whole cluster's are strong.
"""

import numpy as np

from allelo.callers.linkage.dtypes import Record
from allelo.numerics.array_types import Floats
from allelo.numerics.jit import compile_subroutine
from allelo.numerics.simd import LaneView

PRIOR_ERROR_COUNT = 1.0
"""The shape of the gamma prior on a cluster's errors, as a multiple of the number expected."""
MAX_SHARED_RATIO = 2.0
"""Uncertainty beyond this multiple of the cluster's mean is not shared, and so is not reduced."""
_N_ITERATIONS = 3
_ONE = np.float32(1)


@compile_subroutine
def fit_shared_uncertainty(calls: LaneView, n_calls: int, g: int, fit: LaneView) -> None:
    """Estimate by EM how many of the expected errors of cluster ``g`` the priors support."""
    size = n_expected = 0.0
    for i in range(n_calls):
        weight = calls[i].weight * (calls[i].posterior[g] > 0.5)
        size, n_expected = size + weight, n_expected + weight * (1 - calls[i].posterior[g])
    scale, first, second = 1.0, (g + 1) % 3, (g + 2) % 3
    for _ in range(_N_ITERATIONS):
        n_errors = 0.0
        for i in range(n_calls):
            p, prior = calls[i].posterior, calls[i].prior
            # An outlier may have any genotype, and the factors average 1 over those.
            incorrect = 1 - p[g] + p[first] * (fit.base + fit.gain[first] * prior[first] - 1)
            incorrect += p[second] * (fit.base + fit.gain[second] * prior[second] - 1)
            incorrect = scale * max(incorrect, 0)
            correct = (1 - scale * (1 - p[g])) * (fit.base + fit.gain[g] * prior[g])
            n_errors += calls[i].weight * (p[g] > 0.5) * incorrect / (incorrect + correct + 1e-9)
        scale = min((PRIOR_ERROR_COUNT + n_errors) / (PRIOR_ERROR_COUNT + n_expected), 1)
    fit.shared_limit[g] = MAX_SHARED_RATIO * n_expected / max(size, 1)
    fit.excess_fraction[g] = 1 - scale


@compile_subroutine
def reduce_shared_uncertainty(fit: Record, g: int, p: Floats) -> None:
    """Update in place the posteriors ``p`` of a call whose most probable genotype is ``g``."""
    if 0.5 < p[g] < 1:
        fraction = fit.excess_fraction[g] * min(fit.shared_limit[g] / (_ONE - p[g]), _ONE)
        for h in range(3):
            p[h] += fraction * (np.float32(h == g) - p[h])
