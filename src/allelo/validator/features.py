"""The features of a plot: the 64 scores of the paper's network, followed by allelo's own.

Validator files refer to features by name, so the names are a released format and must not change.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from allelo.genetics.genotypes import MAX_QUALITY
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.jit import compile_kernel
from allelo.numerics.kernel_arguments import as_kernel_array
from allelo.numerics.reductions import compute_quantile
from allelo.quality.exact_tests import compute_hwe_chi_square
from allelo.validator import cluster_geometry
from allelo.validator.cluster_geometry import MIN_TOTAL_INTENSITY, ClusterStatistics, PlotArrays

PlotFeatures = dict[str, Floats]
"""An array of shape (plots,) for each feature name; NaN where the feature is undefined."""
FeatureMedians = dict[str, float]
"""The median of each feature over a run's reference plots."""

N_PAPER_FEATURES = 64
MAX_ERROR_RATE, MAX_NO_CALL_RATE = 0.02, 0.1
"""A plot should fail above these fractions of wrong calls and of uncalled wells."""
MAX_EFFECTIVE_WELLS = 1000
"""The features named ``capped_*`` count a larger plot as this size."""

GENOTYPE_PREFIXES = ("aa", "ab", "bb")
_IDEAL_X = np.array([1, 0.5, 0])
_ERROR_PROBABILITY = np.zeros(256, np.float32)
"""Indexed by the quality as an unsigned byte, so that a no call (-1) has probability 0."""
_ERROR_PROBABILITY[: MAX_QUALITY + 1] = 10 ** (-np.arange(MAX_QUALITY + 1) / 10)
_MAX_INBRED_ODDS = np.float32(0.2)
_MIN_DEVIATION = 1e-6  # anything smaller is rounding error
_DEFAULT_MEAN_X = {"aa": 0.9, "ab": 0.5, "bb": 0.1}  # for a genotype that no plot has
_MIN_CLUSTER_FRACTION = 0.03


class _CallSums(NamedTuple):
    """Sums over each plot's wells: shape (plots, 3) for ``diploid_counts``, otherwise (plots,)."""

    diploid_counts: Integers
    n_expected_errors: Floats
    n_expected_heterozygotes: Floats
    n_inbred_heterozygotes: Floats


def compute_plot_features(plots: PlotArrays) -> PlotFeatures:
    """Return the features of each plot.

    The first ``N_PAPER_FEATURES`` depend only on the intensities and the calls.
    """
    geometry, sums = cluster_geometry.measure_cluster_geometry(plots), _summarise_calls(plots)
    with np.errstate(divide="ignore", invalid="ignore"):
        features = _compute_paper_features(geometry, sums)
        return features | _compute_extra_features(features, geometry, sums)


def _compute_paper_features(
    geometry: cluster_geometry.ClusterGeometry, sums: _CallSums
) -> PlotFeatures:
    """Return 14 features for each cluster, 5 for each pair of clusters and 7 for the plot."""
    counts, clusters = geometry.counts, geometry.clusters
    n_wells = counts[: cluster_geometry.ABSENT].sum(axis=0)
    by_cluster = _compute_cluster_features(clusters, n_wells)
    features = {
        f"{genotype}_{name}": values[g]
        for g, genotype in enumerate(GENOTYPE_PREFIXES)
        for name, values in by_cluster.items()
    }
    for (g, h), n_between in zip(cluster_geometry.CLUSTER_PAIRS, geometry.n_between, strict=True):
        pair = f"{GENOTYPE_PREFIXES[g]}_{GENOTYPE_PREFIXES[h]}"
        distance, sd_x = clusters.mean_x[g] - clusters.mean_x[h], by_cluster["sd_x"]
        features |= {
            f"{pair}_distance": distance,
            f"{pair}_gap": clusters.min_x[g] - clusters.max_x[h],
            f"{pair}_separation": distance / (sd_x[g] + sd_x[h] + 0.01),
            f"{pair}_rise": clusters.mean_y[g] - clusters.mean_y[h],
            f"{pair}_between": np.where(np.isnan(distance), np.nan, n_between / n_wells),
        }
    return features | {
        "call_rate": counts[: cluster_geometry.UNCALLED].sum(axis=0) / n_wells,
        "n_clusters": (counts[: cluster_geometry.UNCALLED] > 0).sum(axis=0, dtype=float),
        "hwe": np.log1p(compute_hwe_chi_square(sums.diploid_counts)),
        "quality_index": geometry.quality_index,
        "dim": counts[cluster_geometry.LOW_INTENSITY] / n_wells,
        "bright_uncalled": counts[cluster_geometry.UNCALLED] / n_wells,
        "height": geometry.median_y - np.log10(MIN_TOTAL_INTENSITY),
    }


def _compute_cluster_features(clusters: ClusterStatistics, n_wells: Integers) -> dict[str, Floats]:
    """Return the features of single clusters, each of shape (3, plots)."""
    sd_x, sd_y = np.sqrt(clusters.variance_x), np.sqrt(clusters.variance_y)
    scale_x, scale_y = (np.where(sd > _MIN_DEVIATION, sd, np.nan) for sd in (sd_x, sd_y))
    return {
        "share": clusters.n / n_wells,
        "mean_x": clusters.mean_x,
        "sd_x": sd_x,
        "least_x": clusters.min_x,
        "greatest_x": clusters.max_x,
        "offset": np.abs(clusters.mean_x - _IDEAL_X[:, None]),
        "mean_y": clusters.mean_y,
        "sd_y": sd_y,
        "least_y": clusters.min_y,
        "greatest_y": clusters.max_y,
        "correlation": clusters.covariance / (scale_x * scale_y),
        "skewness": clusters.third_moment_x / (scale_x * clusters.variance_x),
        "widest_gap": clusters.max_gap,
        "outliers": clusters.n_outliers / clusters.n,
    }


def _compute_extra_features(
    features: PlotFeatures, geometry: cluster_geometry.ClusterGeometry, sums: _CallSums
) -> PlotFeatures:
    """Return features from the caller and the cohort, and summaries that six units cannot learn."""
    counts = geometry.counts[: cluster_geometry.UNCALLED]
    n_wells, n_called = geometry.counts[: cluster_geometry.ABSENT].sum(axis=0), counts.sum(axis=0)
    error_limit = np.floor(MAX_ERROR_RATE * n_called) + 1  # the fewest errors that fail a plot
    excess = sums.diploid_counts[:, 1] - sums.n_expected_heterozygotes
    separations = [features[f"{pair}_separation"] for pair in ("aa_ab", "ab_bb", "aa_bb")]
    homozygote_y = np.fmin(features["aa_mean_y"], features["bb_mean_y"])
    has_only_ab = (features["ab_share"] > 0) & (features["n_clusters"] == 1)
    min_count = np.where(counts > 0, counts, np.inf).min(axis=0)
    scale = np.minimum(MAX_EFFECTIVE_WELLS / n_wells, 1)

    def average_clusters(name: str) -> Floats:
        terms = [features[f"{g}_share"] * features[f"{g}_{name}"] for g in GENOTYPE_PREFIXES]
        return np.asarray(np.fmax(terms, 0).sum(axis=0) / features["call_rate"])

    return {
        "log_wells": np.log(n_wells),
        "log_uncalled": np.log((n_wells - n_called + 0.3) / (n_wells + 100)),
        "is_undercalled": (n_wells - n_called > MAX_NO_CALL_RATE * n_wells + 1e-9).astype(float),
        "log_doubt": np.log((sums.n_expected_errors + 0.003) / error_limit),
        "expected_errors": sums.n_expected_errors / n_called,
        "heterozygote_excess": excess / sum(sums.diploid_counts.T),
        "heterozygote_z": np.arcsinh(excess / np.sqrt(sums.n_expected_heterozygotes + 1)),
        "log_inbred_heterozygotes": np.log1p(sums.n_inbred_heterozygotes / error_limit),
        "log_separation": np.log(np.fmin.reduce(separations, initial=20).clip(0.2)),
        "log_spread": np.log(average_clusters("sd_x") + 0.003),
        "log_outliers": np.log(average_clusters("outliers") + 0.005),
        "heterozygote_drop": homozygote_y - features["ab_mean_y"],
        "least_cluster": np.log(min_count / error_limit),
        "is_lone_heterozygote": has_only_ab.astype(float),
        "homozygote_offset": np.fmax(features["aa_offset"], features["bb_offset"]),
        "capped_log_wells": np.log(scale * n_wells),
        "capped_hwe": np.log1p(scale * np.expm1(features["hwe"])),
        "capped_heterozygote_z": np.arcsinh(
            scale * excess / np.sqrt(scale * sums.n_expected_heterozygotes + 1)
        ),
        "capped_least_cluster": np.log(np.maximum(min_count, 1 / scale) / error_limit),
    }


def _summarise_calls(plots: PlotArrays) -> _CallSums:
    counts, sums = np.zeros((len(plots.a), 3), np.int64), np.zeros((3, len(plots.a)))
    quality_codes = plots.quality.view(np.uint8)
    arrays: list[Array] = [plots.genotype, quality_codes, plots.ploidy, plots.heterozygosity]
    genotype, quality, ploidy, odds = map(as_kernel_array, arrays)
    _accumulate_calls(genotype, quality, ploidy, odds, _ERROR_PROBABILITY, counts, sums)
    return _CallSums(counts, *sums)


@compile_kernel
def _accumulate_calls(
    genotype: Integers,
    quality: Integers,
    ploidy: Integers,
    heterozygosity: Floats,
    error_probability: Floats,
    counts: Integers,
    sums: Floats,
) -> None:
    """Write the first field of ``_CallSums`` to ``counts``, and the rest to rows of ``sums``."""
    zero, one = np.float32(0), np.float32(1)
    for plot in range(len(genotype)):
        n_aa = n_ab = n_bb = n_inbred = n_errors = n_expected = zero
        for i in range(genotype.shape[1]):
            weight, code = one if ploidy[plot, i] == 2 else zero, genotype[plot, i]
            n_aa += weight if code == 0 else zero
            n_ab += weight if code == 1 else zero
            n_bb += weight if code == 2 else zero
            is_inbred_ab = (code == 1) & (heterozygosity[plot, i] < _MAX_INBRED_ODDS)
            n_inbred += weight if is_inbred_ab else zero
        a, b = 2 * n_aa + n_ab, 2 * n_bb + n_ab
        panmictic_odds = 2 * a * b / np.maximum(a * a + b * b, one)
        for i in range(genotype.shape[1]):
            odds = np.float32(panmictic_odds) * heterozygosity[plot, i]
            is_counted = (ploidy[plot, i] == 2) & (genotype[plot, i] >= 0)
            n_expected += odds / (one + odds) if is_counted else zero
        for i in range(genotype.shape[1]):
            n_errors += error_probability[quality[plot, i]] * np.float32(ploidy[plot, i] > 0)
        counts[plot, 0], counts[plot, 1], counts[plot, 2] = n_aa, n_ab, n_bb
        sums[0, plot], sums[1, plot], sums[2, plot] = n_errors, n_expected, n_inbred


def compute_feature_medians(features: PlotFeatures) -> FeatureMedians:
    """Return the median of each feature over the given plots, ignoring NaN."""
    values = compute_quantile(np.stack(list(features.values())), 0.5)
    medians = dict(zip(features, values.tolist(), strict=True))
    for genotype, x in _DEFAULT_MEAN_X.items():
        medians[f"{genotype}_mean_x"] = np.nan_to_num(medians[f"{genotype}_mean_x"], nan=x)
    return medians


def add_relative_features(features: PlotFeatures, medians: FeatureMedians) -> PlotFeatures:
    """Return ``features`` followed by the features that measure departures from ``medians``."""

    def subtract_medians(name: str) -> Floats:
        keys = [f"{genotype}_{name}" for genotype in GENOTYPE_PREFIXES]
        return np.stack([features[key] - medians[key] for key in keys])  # (genotypes, plots)

    def compute_log_ratio(name: str, floor: float) -> Floats:
        median = np.array([[medians[f"{genotype}_{name}"]] for genotype in GENOTYPE_PREFIXES])
        return np.asarray(np.log1p(subtract_medians(name) / (median + floor)))

    def reduce_max(values: Floats) -> Floats:
        return np.asarray(np.fmax.reduce(np.where(is_populated, values, np.nan)))

    half_range = max(medians["aa_mean_x"] - medians["bb_mean_x"], 0.1) / 2
    aa, ab, bb = shift = subtract_medians("mean_x") / half_range
    fraction = np.stack([features[f"{genotype}_share"] for genotype in GENOTYPE_PREFIXES])
    is_populated = fraction > _MIN_CLUSTER_FRACTION
    return features | {
        "inward_shift": np.fmax(-aa, bb),
        "fullest_shift": np.take_along_axis(np.abs(shift), fraction.argmax(axis=0)[None], 0)[0],
        "heterozygote_shift": np.nan_to_num(np.abs(ab)),
        "shift_toward_homozygote": np.nan_to_num(np.where(fraction[0] > fraction[2], ab, -ab)),
        "widening": reduce_max(compute_log_ratio("sd_x", 0.02 * half_range)),
        "stretching": reduce_max(compute_log_ratio("sd_y", 0.02)),
        "dimming": reduce_max(-subtract_medians("mean_y")),
        "relative_height": features["height"] - medians["height"],
        "relative_doubt": features["log_doubt"] - medians["log_doubt"],
    }


@cache
def list_feature_names() -> tuple[str, ...]:
    """Return the names of all features that a network can use, the paper's first."""
    signal, code = np.ones((1, 1), np.float32), np.ones((1, 1), np.int8)
    features = compute_plot_features(PlotArrays(signal, signal, code, code, code, signal))
    return tuple(add_relative_features(features, compute_feature_medians(features)))
