"""Measure the sex chromosomes of each sample on the training markers, and store its karyotype."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from allelo.callers import default
from allelo.execution.executor import Executor
from allelo.genetics.chromosomes import Region
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.default.training_set import TrainingSet
from allelo.methods.pretrained.base import PretrainedModel, get_cluster_source
from allelo.methods.pretrained.model_file import SEX_EVIDENCE_ARRAY
from allelo.methods.pretrained.result_model import ResultModel
from allelo.numerics.array_types import Floats, Integers
from allelo.quality import intensity, sex
from allelo.quality.dosage import Points
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort
from allelo.store.tables import write_karyotypes

_MIN_POSTERIOR = 0.9  # of a call that counts towards heterozygosity
_MAX_AUTOSOMAL_MARKERS = 1000


def store_karyotypes(
    store: ArrayStore,
    training: TrainingSet,
    model: default.CohortModel,
    pretrained: PretrainedModel | None,
    executor: Executor,
) -> None:
    """Infer and store each sample's karyotype and sex, with the evidence.

    The samples of an earlier result help to calibrate the intensities, which a batch of one sex
    cannot do.
    """
    cohort = Cohort(store)
    system = cohort.sex_system
    stated = system.get_karyotypes(cohort.read("sample_stated_sex"))
    inferred = np.zeros_like(stated)
    if training.select_regions(Region.X, Region.Y):
        clusters = get_cluster_source(pretrained)
        evidence, panel = _measure_evidence(cohort, training, model, clusters, executor)
        store.write_array(SEX_EVIDENCE_ARRAY, table := np.stack(evidence, axis=1))
        if isinstance(pretrained, ResultModel) and pretrained.cohort.has_array(SEX_EVIDENCE_ARRAY):
            table = np.vstack([table, pretrained.cohort.read(SEX_EVIDENCE_ARRAY)])
        padded = np.pad(stated, (0, len(table) - len(stated)))
        inferred = sex.infer_karyotypes(sex.SexEvidence(*table.T), panel, padded)[: len(stated)]
    write_karyotypes(store, np.where(inferred, inferred, stated), inferred)


def _measure_evidence(
    cohort: Cohort,
    training: TrainingSet,
    model: default.CohortModel,
    cluster_source: default.ClusterSource,
    executor: Executor,
) -> tuple[sex.SexEvidence, sex.PanelSize]:
    n_samples, autosomal = cohort.n_samples, training.autosomal_blocks
    step = max(_count_markers(autosomal) // _MAX_AUTOSOMAL_MARKERS, 1)
    autosomal = [replace(b, rows=b.rows[::step], signal=b.signal[::step]) for b in autosomal]
    x_blocks, y_blocks = training.select_regions(Region.X), training.select_regions(Region.Y)

    def compute_heterozygosity(blocks: Sequence[SignalBlock]) -> tuple[Floats, Floats]:
        counts = np.zeros((n_samples, 2))
        task = partial(_count_confident_calls, model, cluster_source)
        for block, block_counts in zip(blocks, executor.map(task, blocks), strict=True):
            np.add.at(counts, block.sample, block_counts)
        n_called, n_heterozygous = counts.T
        return n_called, n_heterozygous / np.where(n_called, n_called, np.nan)

    def compute_intensity(blocks: Sequence[SignalBlock], min_markers: int) -> Floats:
        log_totals = list(map(intensity.compute_log_totals, blocks))
        return intensity.compute_sample_medians(blocks, log_totals, n_samples, min_markers)

    def compute_dosage(blocks: Sequence[SignalBlock], cutoff: float) -> Floats:
        log_totals = [_convert_block(block).compute_matched_log_totals(cutoff) for block in blocks]
        return intensity.compute_sample_medians(
            blocks, log_totals, n_samples, sex.MIN_X_HOMOZYGOTES
        )

    x_intensity = np.full(n_samples, np.nan)
    if x_blocks and autosomal and not cohort.layout.has_wells:  # a PCR's plateau hides the dosage
        cutoff = _convert_block(autosomal[0]).estimate_homozygote_cutoff()
        x_intensity = compute_dosage(x_blocks, cutoff) - compute_dosage(autosomal, cutoff)
    baseline = compute_intensity(autosomal, 1) if autosomal else 0.0
    evidence = sex.SexEvidence(
        *compute_heterozygosity(x_blocks),
        autosomal_heterozygosity=compute_heterozygosity(autosomal if x_blocks else [])[1],
        x_intensity=x_intensity,
        y_intensity=compute_intensity(y_blocks, sex.MIN_Y_MARKERS) - baseline,
    )
    n_autosomal, n_x, n_y = map(_count_markers, (autosomal, x_blocks, y_blocks))
    x_positions = cohort.read("variant_position")[cohort.regions == Region.X]
    panel = sex.PanelSize(n_autosomal, n_x, n_y, sex.is_single_locus(x_positions))
    if autosomal and 0 < panel.n_y < sex.MIN_Y_MARKERS and not cohort.layout.has_wells:
        log_totals = np.vstack(list(map(intensity.compute_log_totals, y_blocks)))
        log_ratios = cohort.layout.drop_controls(log_totals, axis=1) - baseline
        x, _ = sex.count_x_copies(evidence, panel)
        evidence = evidence._replace(y_intensity=sex.average_specific_y_markers(log_ratios, x))
    return evidence, panel


def _count_markers(blocks: Sequence[SignalBlock]) -> int:
    return sum(len(block.rows) for block in blocks)


def _convert_block(block: SignalBlock) -> Points:
    return Points.from_signal(np.where(block.ploidy[:, None, None] > 0, block.signal, np.nan))


def _count_confident_calls(
    model: default.CohortModel, cluster_source: default.ClusterSource, block: SignalBlock
) -> Integers:
    """Return the counts of all calls and of heterozygous calls: shape (observations, 2)."""
    inputs = default.prepare_kernel_inputs(block, model)
    posteriors = default.call_mixtures(inputs, cluster_source)[1].posteriors
    counts = (posteriors > _MIN_POSTERIOR).sum(axis=0)
    return np.stack([counts.sum(axis=1), counts[:, 1]], axis=1)
