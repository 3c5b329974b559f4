"""Estimate a cohort's contamination, store it, and report the contaminated samples."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from allelo.analysis.sample_checks import markers
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_count, truncate_list
from allelo.execution.executor import Executor
from allelo.numerics.array_types import Floats, Integers
from allelo.numerics.reductions import average_probes
from allelo.quality import contamination, contamination_sources
from allelo.quality.contamination import ContaminationFit, FrequencyRegression
from allelo.quality.contamination_sources import AlleleBits, TargetPoints
from allelo.quality.homozygote_deviations import CalledPoints, ClusterScale, Homozygotes
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

_MIN_BRIGHTNESS = 0.5  # of a failed sample; a weaker one has too much background for an estimate
_SCALE_CELLS, _SCALE_MARKERS = 1 << 19, (16, 2048)  # the least and the most
_MAX_RETAINED_POINTS = 1 << 22  # 32 MB
_MAX_TARGETS = 100  # for which a source is sought
_MAX_UNREPORTED_TARGETS = 24  # most of these are suspect by chance
_MAX_SOURCE_PAIRS = 2_000_000  # targets times candidate sources
_MAX_DESCRIBED_SAMPLES = 5


class _Measurements(NamedTuple):
    """What one pass over the intensities leaves in memory. The lists have an item for each task.

    Attributes
    ----------
    sums
        The totals of ``CalledPoints.measure_homozygotes``.
    retained
        The sample of each column of ``points``, in ascending order.
    """

    sums: Floats
    bits: list[AlleleBits]
    points: list[Homozygotes]
    retained: Integers


def check_contamination(
    store: ArrayStore, cohort: Cohort, eligible_rows: Integers, executor: Executor
) -> Iterator[Diagnostic]:
    """Store each sample's estimate, standard error and source. Plate assays have none."""
    has_cohort = cohort.n_samples >= contamination.MIN_SAMPLES
    if cohort.layout.has_wells or not len(eligible_rows) or not has_cohort:
        return
    fit = estimate_contamination(cohort, eligible_rows, executor)
    store.write_array("sample_contamination", fit.fraction)
    store.write_array("sample_contamination_se", fit.standard_error)
    store.write_array("sample_contamination_source", fit.source)
    if len(flagged := fit.list_contaminated()):
        yield _describe_contamination(cohort, flagged, fit.fraction, fit.source)


def estimate_contamination(cohort: Cohort, rows: Integers, executor: Executor) -> ContaminationFit:
    """Estimate from a bounded subset of the autosomal ``rows``, and seek the sources."""
    measurements = _measure_cohort(cohort, markers.select_blocks(cohort, rows), executor)
    fit = FrequencyRegression.from_sums(measurements.sums).estimate_fractions(~cohort.is_failed)
    targets = np.append(fit.list_contaminated(), fit.list_suspects()[:_MAX_UNREPORTED_TARGETS])
    targets = targets[np.isin(targets, measurements.retained)]
    if len(targets := targets[: min(_MAX_TARGETS, _MAX_SOURCE_PAIRS // cohort.n_samples)]):
        _assign_sources(fit, targets, measurements, executor)
    return fit


def _measure_cohort(cohort: Cohort, parts: list[Integers], executor: Executor) -> _Measurements:
    """Read each marker once, and keep the points of the samples that may need a source.

    Whenever the points exceed their limit, the less suspect half of the samples is dropped.
    """
    brightness = cohort.read("effect_brightness")
    is_excluded = cohort.is_failed & ~(brightness > _MIN_BRIGHTNESS)
    sample_scale = 1 / np.where(is_excluded, np.nan, brightness).astype(np.float32)
    n_markers = int(np.clip(_SCALE_CELLS // cohort.n_samples, *_SCALE_MARKERS))
    scale = _read_points(cohort, sample_scale, np.concatenate(parts)[:n_markers]).estimate_scale()
    task = partial(_measure_rows, cohort, sample_scale, scale)
    sums, retained, n_markers = np.zeros(()), np.arange(cohort.n_samples), 0
    bits: list[AlleleBits] = []
    points: list[Homozygotes] = []
    for part_bits, part, part_sums in executor.map_stage("Checking purity", task, parts):
        sums, n_markers = sums + part_sums, n_markers + len(part.terms)
        bits.append(part_bits)
        points.append(part.select_samples(retained) if len(retained) < cohort.n_samples else part)
        if n_markers * len(retained) > _MAX_RETAINED_POINTS:
            slope, error = FrequencyRegression.from_sums(sums[..., retained]).combine_slopes()
            order = np.argsort(-(slope / error)[contamination.CLIPPED], kind="stable")
            columns = np.sort(order[: len(order) // 2])
            retained, points = retained[columns], [item.select_samples(columns) for item in points]
    return _Measurements(sums, bits, points, retained)


def _read_points(cohort: Cohort, sample_scale: Floats, rows: Integers) -> CalledPoints:
    signal = cohort.layout.drop_controls(average_probes(cohort.read("signal", rows)), axis=1)
    return CalledPoints.from_calls(signal, cohort.read_genotypes(rows), sample_scale)


def _measure_rows(
    cohort: Cohort, sample_scale: Floats, scale: ClusterScale, rows: Integers
) -> tuple[AlleleBits, Homozygotes, Floats]:
    points = _read_points(cohort, sample_scale, rows)
    return AlleleBits.from_genotypes(points.genotypes), *points.measure_homozygotes(scale)


def _assign_sources(
    fit: ContaminationFit, targets: Integers, measurements: _Measurements, executor: Executor
) -> None:
    """Update ``fit`` for each of the ``targets`` whose source is in the cohort."""
    columns = np.searchsorted(measurements.retained, targets)
    parts = [part.select_samples(columns) for part in measurements.points]
    points = Homozygotes(*map(np.concatenate, zip(*parts, strict=True)))
    by_target = [TargetPoints.from_column(points, column) for column in range(len(targets))]
    factors = np.stack([item.compute_factors(len(points.terms)) for item in by_target], axis=1)
    stops = np.cumsum([len(part.terms) for part in parts])
    inputs = zip(measurements.bits, np.split(factors, stops[:-1], axis=2), strict=True)
    products = reduce(np.add, executor.map(_sum_products, inputs))
    candidates = contamination_sources.select_candidates(products, targets)
    for target, item, samples in zip(targets, by_target, candidates, strict=True):
        bits = np.dstack([part.extract_samples(samples) for part in measurements.bits])
        if found := item.fit_source(bits, fit.fraction[target]):
            fit.source[target] = samples[found[0]]
            fit.fraction[target], fit.standard_error[target] = found[1].select_estimates()


def _sum_products(inputs: tuple[AlleleBits, Floats]) -> Floats:
    return contamination_sources.sum_products(*inputs)


def _describe_contamination(
    cohort: Cohort, flagged: Integers, fraction: Floats, source: Integers
) -> Diagnostic:
    names = cohort.samples["sample"]
    details = (
        f"{names[index]} ({fraction[index]:.1%}"
        + (f", probably from {names[int(source[index])]})" if source[index] >= 0 else ")")
        for index in flagged.tolist()
    )
    message = (
        f"Found foreign DNA in {format_count(len(flagged), 'sample')}, which causes false "
        "heterozygotes and missing calls: "
        f"{truncate_list(details, _MAX_DESCRIBED_SAMPLES)}; see samples.tsv. "
        "Exclude or repeat these samples."
    )
    return make_diagnostic("contamination", message, samples=names.gather(flagged))
