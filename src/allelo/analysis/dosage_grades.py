"""Grade the plots of a polyploid cohort, from its calls and its stored clusters."""

import numpy as np

from allelo.analysis.plot_features import PlotReader
from allelo.numerics.array_types import Floats, Integers
from allelo.store.cohort import Cohort
from allelo.validator.network import PASS_THRESHOLD, compute_logistic
from allelo.validator.qc_flags import QcFlag

_MIN_CALL_RATE, _CALL_RATE_WIDTH = 0.75, 0.04
_MAX_ERROR_RATE, _ERROR_RATE_WIDTH = 0.04, 0.006
_MIN_LABELLING_PROBABILITY = 0.97
_MIN_SEPARATION, _SEPARATION_WIDTH = 3.0, 0.2  # in standard deviations
_MIN_SIGNAL_RATIO = 0.25  # a plot's median A + B, relative to the cohort's


def grade_dosage_plots(reader: PlotReader, rows: slice) -> tuple[Floats, Integers]:
    """Return each plot's score and ``QcFlag`` bits: (markers, plots); NaN where there is none.

    The score is the lowest of one for each criterion, and is 0.5 at that criterion's limit.
    """
    cohort = reader.cohort
    indices, plots = reader.read_plots(rows)
    is_attempted = plots.ploidy > 0
    is_called = is_attempted & (plots.genotype >= 0)
    n_attempted, n_called = is_attempted.sum(axis=1), is_called.sum(axis=1)
    call_rate = n_called / n_attempted.clip(1)
    error_rate = (10 ** (plots.quality / np.float32(-10))).sum(axis=1, where=is_called)
    error_rate /= n_called.clip(1)
    is_dim = is_attempted & ~(plots.a + plots.b > _MIN_SIGNAL_RATIO)
    labelling = cohort.read("dosage_probability", rows)[indices[0], 0]
    separation = compute_separation(cohort, rows)[indices[0]]
    scores = {
        QcFlag.LOW_CALL_RATE: compute_logistic((call_rate - _MIN_CALL_RATE) / _CALL_RATE_WIDTH),
        QcFlag.LOW_CONFIDENCE_CALLS: compute_logistic(
            (_MAX_ERROR_RATE - error_rate) / _ERROR_RATE_WIDTH
        ),
        QcFlag.CLOSE_CLUSTERS: compute_logistic((separation - _MIN_SEPARATION) / _SEPARATION_WIDTH),
        QcFlag.WEAK_SIGNAL: 1 - is_dim.sum(axis=1) / n_attempted.clip(1),
        QcFlag.DISPLACED: 0.5 ** ((1 - labelling) / (1 - _MIN_LABELLING_PROBABILITY)),
    }
    bits = np.sum([flag.value * (score <= PASS_THRESHOLD) for flag, score in scores.items()], 0)
    shape = rows.stop - rows.start, len(cohort.layout.plot_plates)
    probability, flags = np.full(shape, np.nan, np.float32), np.zeros(shape, np.uint32)
    probability[indices] = np.min(list(scores.values()), axis=0)
    flags[indices] = np.select(
        [n_attempted == 0, labelling == 0, n_called == 0],
        [
            QcFlag.NOTHING_TO_CALL,
            QcFlag.NO_CALLS | QcFlag.WEAK_SIGNAL,
            QcFlag.NO_CALLS | (bits & ~QcFlag.LOW_CALL_RATE.value),
        ],
        bits,
    )
    return probability, flags


def compute_separation(cohort: Cohort, rows: slice) -> Floats:
    """Return each marker's distance between adjacent dosages, in standard deviations.

    It is a harmonic mean over the gaps, weighted by the samples on both sides of each.
    """
    terms = np.moveaxis(cohort.read("dosage_cluster", rows)[:, 0], 2, 0)
    count, _, _, slope, variance, strength_variance = (terms[:6, :, :-1] + terms[:6, :, 1:]) / 2
    contrast, strength = np.diff(terms[1:3], axis=2)
    with np.errstate(invalid="ignore", divide="ignore"):
        squared = (contrast - slope * strength) ** 2 / variance + strength**2 / strength_variance
        return np.asarray(np.nan_to_num(count.sum(axis=1) / (count * squared**-0.5).sum(axis=1)))
