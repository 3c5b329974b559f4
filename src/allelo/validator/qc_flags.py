"""Flags that describe a plot's defects. The validator's grade does not depend on them."""

from enum import IntFlag

import numpy as np
import polars as pl

from allelo.numerics.array_types import Booleans, Integers
from allelo.validator.features import MAX_ERROR_RATE, MAX_NO_CALL_RATE, PlotFeatures


class QcFlag(IntFlag):
    """A defect of a cluster plot. The bits are stored in results, so they must never change."""

    NO_CALLS = 1 << 0
    LOW_CALL_RATE = 1 << 1
    NOTHING_TO_CALL = 1 << 2
    WEAK_SIGNAL = 1 << 3
    CLOSE_CLUSTERS = 1 << 4
    POINTS_BETWEEN = 1 << 5
    LOW_CONFIDENCE_CALLS = 1 << 6
    CLUSTER_OUTLIERS = 1 << 7
    DISPLACED = 1 << 8
    LOW_INTENSITY_HETEROZYGOTES = 1 << 9
    MANY_HETEROZYGOTES = 1 << 10
    FEW_HETEROZYGOTES = 1 << 11
    UNUSUAL = 1 << 12  # only in the results of earlier releases
    PLATE_EFFECT = 1 << 13
    WIDE_CLUSTER = 1 << 14
    STRETCHED_CLUSTER = 1 << 15
    INWARD_HOMOZYGOTES = 1 << 16
    SHIFTED_HETEROZYGOTES = 1 << 17
    LOW_INTENSITY_CLUSTER = 1 << 18
    HIGH_INTENSITY = 1 << 19
    FAILED_IN_MODEL = 1 << 20
    LINKAGE_DISCORDANCE = 1 << 21
    UNCALLED_POINTS = 1 << 22
    ONLY_HETEROZYGOTES = 1 << 23
    FEW_POINTS = 1 << 24


_DESCRIPTIONS = {
    QcFlag.NO_CALLS: "nothing was called",
    QcFlag.LOW_CALL_RATE: "over a tenth of the samples are uncalled",
    QcFlag.NOTHING_TO_CALL: "there is nothing to call",
    QcFlag.WEAK_SIGNAL: "the signal is weak",
    QcFlag.CLOSE_CLUSTERS: "clusters run into each other",
    QcFlag.POINTS_BETWEEN: "points lie between the clusters",
    QcFlag.LOW_CONFIDENCE_CALLS: "many calls are unsure",
    QcFlag.CLUSTER_OUTLIERS: "a cluster is smeared or split",
    QcFlag.DISPLACED: "a cluster lies where another genotype would",
    QcFlag.LOW_INTENSITY_HETEROZYGOTES: "the heterozygotes are dim, as if an allele did not bind",
    QcFlag.MANY_HETEROZYGOTES: "there are too many heterozygotes",
    QcFlag.FEW_HETEROZYGOTES: "there are too few heterozygotes",
    QcFlag.UNUSUAL: "it resembles plots that failed",
    QcFlag.PLATE_EFFECT: "one plate's calls differ from the other plates'",
    QcFlag.LINKAGE_DISCORDANCE: "one side of a cluster disagrees with neighbouring markers",
    QcFlag.FAILED_IN_MODEL: "it was failed in the model's review",
    QcFlag.WIDE_CLUSTER: "a cluster is wider than at other markers",
    QcFlag.STRETCHED_CLUSTER: "a cluster spreads further in intensity than at other markers",
    QcFlag.INWARD_HOMOZYGOTES: "homozygotes lie closer to the middle than at other markers",
    QcFlag.SHIFTED_HETEROZYGOTES: "the heterozygotes lie to one side of those of other markers",
    QcFlag.LOW_INTENSITY_CLUSTER: "a cluster is dimmer than at other markers",
    QcFlag.HIGH_INTENSITY: "the signal is stronger than at other markers, as if from several loci",
    QcFlag.UNCALLED_POINTS: "some points are uncalled",
    QcFlag.ONLY_HETEROZYGOTES: "every call is heterozygous",
    QcFlag.FEW_POINTS: "there are too few points to show clusters",
}
_MIN_CLUSTERED_POINTS = 10


def find_unclustered_plots(features: PlotFeatures) -> Booleans:
    """Return which plots are a smear, whose wide clusters have no gap between them.

    The caller cuts a smear in three and is sure of most calls, so its posteriors do not show this.
    """
    between = np.nansum([features["aa_ab_between"], features["ab_bb_between"]], axis=0)
    is_close = features["log_separation"] < np.log(2.2)
    return np.asarray(is_close & (between > 0.05) & (features["widening"] > np.log(3)))


def compute_qc_flags(features: PlotFeatures, is_failed: Booleans) -> Integers:
    """Return each plot's ``QcFlag`` bits. A failed plot has at least one."""
    violates_hwe = np.abs(features["heterozygote_z"]) > np.arcsinh(3.5)
    call_rate, excess = features["call_rate"], features["heterozygote_excess"]
    conditions = {
        QcFlag.LOW_CALL_RATE: features["is_undercalled"] > 0,
        QcFlag.WEAK_SIGNAL: (features["dim"] > 0.05) | (features["height"] < 0.3),
        QcFlag.CLOSE_CLUSTERS: features["log_separation"] < np.log(1.3),
        QcFlag.POINTS_BETWEEN: np.fmax(features["aa_ab_between"], features["ab_bb_between"]) > 0.04,
        QcFlag.LOW_CONFIDENCE_CALLS: features["expected_errors"] > 0.6 * MAX_ERROR_RATE,
        QcFlag.CLUSTER_OUTLIERS: features["log_outliers"] > np.log(0.15),
        QcFlag.DISPLACED: (features["homozygote_offset"] > 0.5) | (features["ab_offset"] > 0.35),
        QcFlag.LOW_INTENSITY_HETEROZYGOTES: features["heterozygote_drop"] > 0.2,
        QcFlag.MANY_HETEROZYGOTES: violates_hwe & (excess > MAX_ERROR_RATE),
        QcFlag.FEW_HETEROZYGOTES: violates_hwe & (excess < -5 * MAX_ERROR_RATE),
    }
    bits = np.sum([flag.value * is_set for flag, is_set in conditions.items()], axis=0)
    failed = {name: values[is_failed] for name, values in features.items()}
    bits[is_failed] |= _explain_failures(failed, has_flag=bits[is_failed] > 0)
    flags = [QcFlag.NOTHING_TO_CALL, QcFlag.NO_CALLS | (bits & QcFlag.WEAK_SIGNAL)]
    return np.select([np.isnan(call_rate), call_rate == 0], flags, bits)


def _explain_failures(features: PlotFeatures, has_flag: Booleans) -> Integers:
    """Return the flag of each failed plot's most severe departure from the run's typical plot.

    A severity is 0 in the typical plot, and 1 where the departure is clearly visible. A plot that
    ``has_flag`` gets another only at that severity.
    """
    has_few_points = features["log_wells"] < np.log(_MIN_CLUSTERED_POINTS - 0.5)
    severities = {
        QcFlag.FEW_POINTS: 0.7 * has_few_points,  # first, so that it also breaks a tie at 0
        QcFlag.WIDE_CLUSTER: features["widening"] / np.log(2),
        QcFlag.STRETCHED_CLUSTER: features["stretching"] / np.log(2),
        QcFlag.INWARD_HOMOZYGOTES: features["inward_shift"] / 0.35,
        QcFlag.SHIFTED_HETEROZYGOTES: features["heterozygote_shift"] / 0.5,
        QcFlag.LOW_INTENSITY_CLUSTER: features["dimming"] / np.log10(2.5),
        QcFlag.HIGH_INTENSITY: features["relative_height"] / np.log10(2.5),
        QcFlag.UNCALLED_POINTS: (1 - features["call_rate"]) / MAX_NO_CALL_RATE * ~has_flag,
        QcFlag.ONLY_HETEROZYGOTES: features["is_lone_heterozygote"] * ~has_few_points,
    }
    table = np.nan_to_num(np.stack(list(severities.values())))
    flags = np.array([flag.value for flag in severities])[table.argmax(axis=0)]
    return np.asarray(flags * (~has_flag | (table.max(axis=0) >= 1)))


def describe_qc_flags(flags: Integers) -> pl.Series:
    """Return the ``reasons`` column: each plot's flags as semicolon-separated text, or null."""
    distinct = np.sort(np.unique_values(flags))
    texts = ["; ".join(_DESCRIPTIONS[flag] for flag in QcFlag(bits)) for bits in distinct.tolist()]
    reasons = pl.Series([text or None for text in texts], dtype=pl.String)
    return reasons.gather(distinct.searchsorted(flags))
