"""SNPolisher's cluster metrics and marker categories, computed from the called points."""

from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.fast_math import approximate_log2
from allelo.numerics.jit import compile_kernel

_MIN_CHANNEL_FRACTION = np.float32(0.05)
"""Of A + B. Other platforms read an absent allele near zero, where the logarithm is unstable."""
_MIN_CALL_RATE = 0.97
_MIN_FLD = 3.6
_MIN_HET_SO, _OFF_TARGET_HET_SO = -0.1, -0.3
_MIN_HOM_RO = {1: 0.6, 2: 0.3, 3: -0.9}  # by the number of clusters


class PolisherClusters(NamedTuple):
    """Cluster statistics in SNPolisher's coordinates.

    Attributes
    ----------
    ratio, strength : shape (markers, 3)
        Each genotype's mean log2(A / B) and mean (log2 A + log2 B) / 2; NaN if it has no calls.
    deviation : shape (markers,)
        The pooled within-cluster standard deviation of the log ratio.
    """

    ratio: Floats
    strength: Floats
    deviation: Floats


def measure_polisher_clusters(signal: Floats, genotypes: Integers) -> PolisherClusters:
    """Summarise ``signal``, of shape (markers, observations, 2), by called genotype."""
    ratios, strengths = np.empty((2, *genotypes.shape), np.float32)
    _transform_pairs(np.asarray(signal, np.float32).ravel(), ratios.ravel(), strengths.ravel())
    sums = np.zeros((len(signal), 3, 4))
    _sum_by_genotype(ratios, strengths, np.ascontiguousarray(genotypes, np.int8), sums)
    with np.errstate(divide="ignore", invalid="ignore"):
        n, ratio, strength, squares = np.moveaxis(sums, 2, 0)
        scatter = np.nansum(squares - ratio**2 / n, axis=1).clip(0)
        dof = (n - 1).clip(0).sum(axis=1)
        deviation = np.sqrt(scatter / np.where(dof, dof, np.nan))
        return PolisherClusters(ratio / n, strength / n, deviation)


def compute_polisher_metrics(clusters: PolisherClusters) -> pl.DataFrame:
    """Return a row of metrics per marker; null where a required cluster is absent.

    ``fld`` is Fisher's linear discriminant between AB and the nearer homozygote. ``het_so`` is the
    offset in strength of AB above the homozygotes. ``hom_ro`` is the smaller distance of a
    homozygote's log ratio from 0, negative on the wrong side.
    """
    (x_aa, x_ab, x_bb), (y_aa, y_ab, y_bb) = clusters.ratio.T, clusters.strength.T
    with np.errstate(divide="ignore", invalid="ignore"):
        baseline = y_bb + (y_aa - y_bb) * (x_ab - x_bb) / (x_aa - x_bb)
        columns = {
            "fld": np.fmin(x_aa - x_ab, x_ab - x_bb) / clusters.deviation,
            "het_so": y_ab - np.where(np.isnan(baseline), np.fmin(y_aa, y_bb), baseline),
            "hom_ro": np.fmin(x_aa, -x_bb),
        }
    # Given ``nan_to_null``, the constructor of a data frame would start a pool of threads.
    return pl.DataFrame([pl.Series(*column, nan_to_null=True) for column in columns.items()])


def build_category_expression(is_hemizygous: pl.Series) -> pl.Expr:
    """Return an expression for the category: that of the first rule that matches.

    It reads the columns of ``compute_polisher_metrics``, ``call_rate`` and the genotype counts.
    """
    has_aa, has_ab, has_bb = (pl.col(name) > 0 for name in ("n_aa", "n_ab", "n_bb"))
    n_clusters = pl.sum_horizontal(has_aa, has_ab, has_bb)
    is_poorly_resolved = (
        (pl.col("fld") < _MIN_FLD)
        | (pl.col("het_so") < _MIN_HET_SO)
        | (pl.col("hom_ro") < n_clusters.replace_strict(_MIN_HOM_RO, default=None))
    )
    rules = [
        (pl.lit(is_hemizygous), "Hemizygous"),
        (pl.col("call_rate").fill_null(0) < _MIN_CALL_RATE, "CallRateBelowThreshold"),
        (pl.col("het_so") < _OFF_TARGET_HET_SO, "OffTargetVariant"),
        (is_poorly_resolved, "Other"),
        (has_aa & has_bb, "PolyHighResolution"),
        ((has_aa | has_bb) & has_ab, "NoMinorHom"),
        (has_aa | has_bb, "MonoHighResolution"),
    ]
    category = pl.Enum([name for _, name in rules])  # faster to select than strings
    matches = (pl.when(rule).then(pl.lit(name, category)) for rule, name in rules)
    return pl.coalesce(*matches, pl.lit("Other", category)).cast(pl.String)


@compile_kernel
def _transform_pairs(pairs: Floats, ratios: Floats, strengths: Floats) -> None:
    for i in range(len(ratios)):
        a, b = pairs[2 * i], pairs[2 * i + 1]
        floor = (a + b) * _MIN_CHANNEL_FRACTION
        a, b = (
            approximate_log2(a if a > floor else floor),
            approximate_log2(b if b > floor else floor),
        )
        ratios[i] = a - b if floor > 0 else np.float32(np.nan)
        strengths[i] = (a + b) * np.float32(0.5)


@compile_kernel
def _sum_by_genotype(ratios: Floats, strengths: Floats, genotypes: Integers, sums: Floats) -> None:
    """Accumulate each cluster's moments in its own pass, since branch-free sums vectorise."""
    for marker in range(len(genotypes)):
        for genotype in range(3):
            n = ratio_sum = strength_sum = squares = 0.0
            for i in range(genotypes.shape[1]):
                ratio, strength = ratios[marker, i], strengths[marker, i]
                is_member = (genotypes[marker, i] == genotype) & (ratio == ratio)
                value = np.float64(ratio) if is_member else 0.0
                n, ratio_sum, squares = n + is_member, ratio_sum + value, squares + value * value
                strength_sum += np.float64(strength) if is_member else 0.0
            sums[marker, genotype, 0], sums[marker, genotype, 1] = n, ratio_sum
            sums[marker, genotype, 2], sums[marker, genotype, 3] = strength_sum, squares
