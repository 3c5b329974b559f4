"""Measure the spread of each sample's log R ratios, and the low end of its genotype qualities."""

from functools import partial

import numpy as np

from allelo.analysis.baf_lrr import BafLrrEstimator, check_baf_lrr_support
from allelo.analysis.sample_checks.markers import select_markers, split_into_tasks
from allelo.core.errors import AlleloError
from allelo.execution.executor import Executor
from allelo.numerics.array_types import Floats, Integers
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

_MARKER_REDUCTION = 16  # 1,024 markers give a standard deviation to a few per cent
_N_RUNS = 4
_MIN_LRR_MARKERS = 50


def store_sample_metrics(
    store: ArrayStore, cohort: Cohort, eligible_rows: Integers, executor: Executor
) -> None:
    """Store ``sample_gq_p10`` and, if the cohort has log R ratios, ``sample_lrr_sd``."""
    rows = select_markers(
        eligible_rows, cohort.n_samples, n_runs=_N_RUNS, reduction=_MARKER_REDUCTION
    )
    store.write_array("sample_gq_p10", _compute_first_decile(cohort.read("call_GQ", rows)))
    try:
        check_baf_lrr_support(cohort)
    except AlleloError:
        return
    if len(rows) >= _MIN_LRR_MARKERS:
        task = partial(_sum_lrr_moments, BafLrrEstimator(cohort))
        count, total, squares = np.sum(list(executor.map(task, split_into_tasks(cohort, rows))), 0)
        count = np.where(count >= _MIN_LRR_MARKERS, count, np.nan)
        variance = (squares - total**2 / count) / (count - 1)
        store.write_array("sample_lrr_sd", np.sqrt(variance.clip(0)))


def _compute_first_decile(qualities: Integers) -> Integers:
    """Return the 10th percentile of each column's non-negative values; -1 if there are none."""
    if not len(qualities):
        return np.full(qualities.shape[1], -1)
    ordered = np.sort(qualities, axis=0, kind="stable")
    n_called = (qualities >= 0).sum(axis=0)
    rank = np.minimum(len(qualities) - n_called + n_called // 10, len(qualities) - 1)
    return np.asarray(ordered[rank, np.arange(len(rank))])


def _sum_lrr_moments(estimator: BafLrrEstimator, rows: Integers) -> Floats:
    """Return each sample's count, sum and sum of squares: shape (3, samples)."""
    lrr = estimator.estimate_ratios(rows)[0].lrr
    is_finite = np.isfinite(lrr)
    lrr[~is_finite] = 0
    return np.stack([values.sum(axis=0, dtype=float) for values in (is_finite, lrr, lrr**2)])
