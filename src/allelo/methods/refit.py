"""Call one marker again, from clusters that are fitted to calls which a reviewer has corrected."""

from dataclasses import replace
from itertools import product

import numpy as np

from allelo.callers import default, rays
from allelo.genetics.genotypes import NO_CALL, Calls, call_from_posteriors
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.cohort_model import read_cohort_model
from allelo.methods.default.probe_summary import ProbeSummariser
from allelo.methods.ray_model import convert_wells, has_rays
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.reductions import average_probes
from allelo.store.cohort import Cohort

_MAX_ITERATIONS = 10
_ANCHOR_QUANTILE = 0.1  # so that one outlying correction moves no cluster
_MIN_CONTRADICTED_FRACTION = 0.25
_MIN_SEPARATION = 4.0
"""In pooled standard deviations. The halves of a normal cluster are 2.7 apart."""


def refit_marker(
    cohort: Cohort, row: int, genotypes: Integers, is_corrected: Booleans, is_included: Booleans
) -> Calls:
    """Return the calls, of shape (observations,), of the default caller's refitted clusters.

    Clusters are fitted to the calls, and the points are called from the clusters, until the calls
    are stable. Corrected points keep their genotypes throughout.

    Parameters
    ----------
    genotypes : int8, shape (observations,)
        The current calls, corrections included.
    is_corrected, is_included : shape (observations,)
        Whether the reviewer set each call, and whether each point is to be fitted and called.
    """
    (block,) = read_signal_blocks(cohort, slice(row, row + 1))
    block = _combine_probes(cohort, replace(block, ploidy=block.ploidy * is_included))
    labels = _extend_corrections(block, genotypes, is_corrected)
    for _ in range(_MAX_ITERATIONS):
        posteriors = _predict_from_calls(cohort, block, labels[None])
        threshold = cohort.metadata.options.threshold
        calls = call_from_posteriors(posteriors, block.ploidy[None], threshold)
        previous, labels = labels, np.where(is_corrected, genotypes, calls.genotype[0])
        if np.array_equal(labels, previous):
            break
    return Calls._make(values[0] for values in calls)


def _combine_probes(cohort: Cohort, block: SignalBlock) -> SignalBlock:
    """Return the block with one probe: weighted as in the default method, or else averaged."""
    if cohort.n_probes > 1 and cohort.has_array("effect_quantile") and not cohort.is_polyploid:
        summariser = ProbeSummariser.from_cohort(cohort, read_cohort_model(cohort), None)
        assert summariser, "the cohort has several probes"
        return summariser.summarise_block(block).block
    return replace(block, signal=average_probes(block.signal)[:, :, None])


def _extend_corrections(
    block: SignalBlock, genotypes: Integers, is_corrected: Booleans
) -> Integers:
    """Return ``genotypes`` with the uncorrected calls that the corrections contradict relabelled.

    The fraction of B in the signal rises with the dosage of B, so a point that has at least the
    fraction of the points corrected to AB cannot stay AA, for example.
    """
    a, b = block.signal[0, :, 0].T
    angle, ploidy = np.arctan2(b, a), block.ploidy
    is_called = (genotypes >= 0) & (ploidy > 0) & np.isfinite(angle)
    labels = np.where(is_called, genotypes, np.int8(NO_CALL))
    for group_ploidy in np.unique(ploidy[is_called & is_corrected]):
        is_in_group = is_called & (ploidy == group_ploidy)
        is_anchor, is_free = is_in_group & is_corrected, is_in_group & ~is_corrected
        for new, old in product(np.unique(genotypes[is_anchor]), np.unique(genotypes[is_free])):
            is_old = is_free & (genotypes == old) & (labels == old)
            if new != old and is_old.any():
                position = angle if old < new else -angle
                anchor = np.quantile(position[is_anchor & (labels == new)], _ANCHOR_QUANTILE)
                new_positions = position[is_in_group & (labels == new)]
                boundary = _find_boundary(position[is_old], new_positions, float(anchor))
                labels[is_old & (position >= boundary)] = new
    return labels


def _find_boundary(old: Floats, new: Floats, anchor: float) -> float:
    """Return the position, at most ``anchor``, from which the points ``old`` belong with ``new``.

    This is Otsu's threshold if it separates two distinct clusters. Otherwise it is ``anchor`` or,
    if much of ``old`` lies beyond that, -inf: the whole cluster was then mislabelled.
    """
    if not (old >= anchor).any():
        return anchor
    values = np.sort(np.concatenate([old, new])).astype(float)
    n_below = np.arange(1, len(values))
    sums = np.cumsum(values - values.mean())[:-1]
    gap = -sums * len(values) / (n_below * n_below[::-1])
    between = np.where(values[:-1] < anchor, -sums * gap / len(values), 0)
    best = between.argmax()
    if between[best] and gap[best] ** 2 > _MIN_SEPARATION**2 * (values.var() - between[best]):
        return min(float(values[best + 1]), anchor)
    return -np.inf if (old >= anchor).mean() > _MIN_CONTRADICTED_FRACTION else anchor


def _predict_from_calls(cohort: Cohort, block: SignalBlock, calls: Integers) -> Floats:
    """Return the posteriors, (1, observations, genotypes), of clusters fitted to ``calls``."""
    if cohort.is_polyploid:
        from allelo.methods.dosage_model import refit_to_calls  # diploids never load it

        return refit_to_calls(cohort, block, calls)[0]
    if has_rays(cohort):
        wells = convert_wells(block)
        return rays.predict_wells(wells, rays.fit_rays_to_calls(wells, calls))
    inputs = default.prepare_kernel_inputs(block, read_cohort_model(cohort))
    clusters = default.fit_clusters_to_calls(inputs, calls)
    return default.predict_genotypes(inputs, clusters).posteriors
