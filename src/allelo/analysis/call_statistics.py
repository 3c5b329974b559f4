"""Compute the quality statistics of each marker and each sample in one pass over the calls."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.analysis.batch_checks.plate_table import build_plate_table
from allelo.analysis.dosage_grades import compute_separation
from allelo.analysis.dosage_statistics import (
    build_dosage_category,
    compute_dosage_statistics,
    read_ploidy_columns,
)
from allelo.analysis.plates import compute_well_statistics
from allelo.analysis.sample_checks.columns import read_check_columns, read_control_columns
from allelo.analysis.sex_checks import build_region_columns, build_sex_columns
from allelo.analysis.study_design import StudyDesign
from allelo.curation.grades import aggregate_marker_grades, read_plot_grades
from allelo.execution.executor import Executor
from allelo.genetics.chromosomes import Region, Sex, get_ploidy
from allelo.genetics.genotypes import NO_CALL
from allelo.methods.base import load_method
from allelo.methods.linkage.columns import read_linkage_columns
from allelo.numerics.array_types import Integers
from allelo.numerics.reductions import average_probes
from allelo.quality import counts, snpolisher
from allelo.quality.mendel import Kinship
from allelo.store.cohort import Cohort

_SEX_NAMES = {Sex.MALE.value: "M", Sex.FEMALE.value: "F"}
_MARKER_COLUMNS = "marker", "chromosome", "position", "allele_a", "allele_b", "strand"
_FIRST_SAMPLE_COLUMNS = "sample", "call_rate", "heterozygosity", "brightness", "noise", "failure"
_OPTIONAL_SCAN_ARRAYS = "dm_call_rate", "blemish_share"
P_VALUE_COLUMNS = ("hwe_p", "hwe_p_controls", "association_p", "segregation_p")


class CallStatistics(NamedTuple):
    """The contents of ``markers.tsv``, ``samples.tsv``, the plot counts, and so on.

    ``plates`` and ``reruns`` hold ``plates.tsv`` and ``rerun.tsv``, and ``grades`` the result of
    ``read_plot_grades``.
    """

    markers: pl.DataFrame
    samples: pl.DataFrame
    plots: pl.DataFrame | None
    plates: pl.DataFrame | None
    reruns: pl.DataFrame | None
    grades: pl.DataFrame


def compute_call_statistics(cohort: Cohort, executor: Executor) -> CallStatistics:
    """Compute a graded cohort's statistics. Failed samples do not count in markers' call rates."""
    design = StudyDesign.from_cohort(cohort)
    kinship = Kinship.from_samples(cohort.samples, cohort.sex_system.heterogametic_sex)
    task = partial(_count_block, cohort, design, kinship)
    marker_blocks = []
    sample_totals: dict[str, Integers] = {}
    for markers, samples in executor.map_stage("Counting calls", task, cohort.blocks):
        marker_blocks.append(markers)
        sample_totals = {name: n + sample_totals.get(name, 0) for name, n in samples.items()}
    sample_table = _build_sample_table(cohort, sample_totals)
    plots, reruns = compute_well_statistics(cohort, sample_table, executor)
    grades = read_plot_grades(cohort)
    return CallStatistics(
        _build_marker_table(cohort, pl.concat(marker_blocks), aggregate_marker_grades(grades)),
        sample_table,
        plots,
        build_plate_table(cohort, sample_table, executor),
        reruns,
        grades,
    )


def _count_block(
    cohort: Cohort, design: StudyDesign, kinship: Kinship, block: slice
) -> tuple[pl.DataFrame, dict[str, Integers]]:
    """Return one block's marker statistics, and its contribution to each sample's counts."""
    genotypes, is_attempted = cohort.read_genotypes(block), cohort.compute_attempted_mask(block)
    regions = cohort.regions[block]
    frequency_b = counts.compute_allele_b_frequency(genotypes, cohort.get_ploidy(block))
    replicate_errors = kinship.count_replicate_errors(genotypes)
    if cohort.is_polyploid:
        tests = compute_dosage_statistics(cohort, design, genotypes)
        mendel_errors = kinship.count_dosage_errors(genotypes, cohort.sample_ploidy)
        metrics = pl.DataFrame({"separation": compute_separation(cohort, block)})
        genotypes = counts.collapse_dosages(genotypes, cohort.sample_ploidy)
    else:
        tests = design.compute_p_values(genotypes, regions)
        mendel_errors = kinship.count_mendel_errors(genotypes, regions)
        metrics = _compute_cluster_metrics(cohort, block, genotypes)
    markers = pl.DataFrame(
        {"frequency_b": frequency_b}
        | counts.count_genotypes(genotypes, is_attempted & ~cohort.is_failed, axis=1)
    ).hstack(tests)
    method = load_method(cohort.metadata.options.method)
    markers = markers.hstack(method.compute_marker_columns(cohort, block))
    autosomal = genotypes[regions == Region.AUTOSOME]
    samples = counts.count_genotypes(genotypes, is_attempted, axis=0) | {
        "n_autosomal": counts.sum_bytes(autosomal >= 0, axis=0),
        "n_autosomal_ab": counts.sum_bytes(autosomal == 1, axis=0),
    }
    for column, groups, errors in [
        ("n_mendel_errors", kinship.trios, mendel_errors),
        ("n_replicate_errors", kinship.replicates, replicate_errors),
    ]:
        if len(groups):
            markers = markers.with_columns(pl.Series(column, errors.by_marker))
            samples[column] = errors.by_sample
    return markers.hstack(metrics), samples


def _compute_cluster_metrics(cohort: Cohort, block: slice, genotypes: Integers) -> pl.DataFrame:
    """Return SNPolisher's metrics. On X they omit hemizygotes, which cluster separately."""
    calls = cohort.layout.read_observation_genotypes(block, genotypes)
    if (is_on_x := cohort.regions[block] == Region.X).any():
        karyotype = cohort.karyotype[cohort.read_observations(block).sample.clip(0)]
        calls[is_on_x[:, None] & (get_ploidy(Region.X, karyotype) == 1)] = NO_CALL
    signal = average_probes(cohort.read("signal", block))
    return snpolisher.compute_polisher_metrics(snpolisher.measure_polisher_clusters(signal, calls))


def _build_marker_table(
    cohort: Cohort, statistics: pl.DataFrame, grades: pl.DataFrame
) -> pl.DataFrame:
    alignment_columns = ["ref", "unresolved"] if "contig_length" in cohort.markers.columns else []
    alignment_columns += ["rsid"] if cohort.markers["rsid"].count() else []
    is_hemizygous = pl.Series(np.isin(cohort.regions, [Region.Y, Region.MT]))
    category = snpolisher.build_category_expression(is_hemizygous)
    markers = (
        cohort.markers.select(*_MARKER_COLUMNS, *alignment_columns)
        .hstack(statistics)
        .insert_column(len(_MARKER_COLUMNS), counts.build_call_rate_expression())
        .with_columns(category=build_dosage_category() if cohort.is_polyploid else category)
        .hstack(grades.select("grade", "pass_probability", "reasons", "is_reviewed"))
        .hstack(build_region_columns(cohort))
        .hstack(read_linkage_columns(cohort))
    )
    if cohort.has_array("marker_has_two_copies"):
        markers = markers.with_columns(both_copies_segregate=cohort.read("marker_has_two_copies"))
    if cohort.has_array("marker_quality_index"):
        index = pl.Series(cohort.read("marker_quality_index"), nan_to_null=True)
        markers = markers.with_columns(quality_index=index.cast(pl.Float64))
    method = load_method(cohort.metadata.options.method)
    return markers.hstack(method.compute_validation_columns(cohort))


def _build_sample_table(cohort: Cohort, totals: dict[str, Integers]) -> pl.DataFrame:
    scan_columns = [
        pl.Series(name, cohort.layout.drop_controls(cohort.read(name), axis=0)).fill_nan(None)
        for name in filter(cohort.has_array, _OPTIONAL_SCAN_ARRAYS)
    ]
    sexes = pl.col("sex", "stated_sex", "inferred_sex").replace_strict(_SEX_NAMES, default=None)
    samples = cohort.samples.with_columns(sexes, *build_sex_columns(cohort), **totals).with_columns(
        counts.build_call_rate_expression(),
        *scan_columns,
        *read_ploidy_columns(cohort),
        *read_check_columns(cohort),
        heterozygosity=(pl.col("n_autosomal_ab") / pl.col("n_autosomal")).fill_nan(None),
        brightness=cohort.read("effect_brightness"),
        noise=cohort.read("effect_noise"),
    )
    empty_columns = [name for name in cohort.read("detail_id") if samples[name].count() == 0]
    others = pl.exclude(*_FIRST_SAMPLE_COLUMNS, *empty_columns, "n_autosomal", "n_autosomal_ab")
    return samples.select(*_FIRST_SAMPLE_COLUMNS, others, *read_control_columns(cohort))
