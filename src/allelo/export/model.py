"""Write ``clusters.allelo``: what ``--model`` needs of a result, with nothing of its samples."""

from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np

from allelo.analysis.sample_checks.individuals import read_individuals
from allelo.core.atomic_files import create_temporary_directory
from allelo.core.batching import choose_block_size, split_by_cell_count
from allelo.core.errors import AlleloError
from allelo.curation.decision_log import DecisionLog
from allelo.curation.review_overlay import apply_decisions
from allelo.export.context import ExportContext
from allelo.methods.linkage.pretrained import has_haplotypes, read_haplotypes
from allelo.methods.pretrained import anonymisation
from allelo.methods.pretrained.grades import MarkerGrades
from allelo.methods.pretrained.model_file import write_model_file
from allelo.methods.pretrained.result_model import HAPLOTYPE_ARRAY, ResultModel
from allelo.store.arrays import ArrayReader, ArrayStore
from allelo.store.assay_frames import read_assay_frames
from allelo.store.checkpoints import write_checkpoint
from allelo.store.cohort import Cohort
from allelo.store.schema import ARRAY_SPECS
from allelo.store.tables import write_markers

MIN_MODEL_SAMPLES = 8
"""The genotype counts of fewer samples would amount to their genotypes."""
_OMITTED_ARRAYS = {
    "marker_flanks",
    *(f"marker_linkage_{name}" for name in ("score", "discordance", "changes")),
}
"""They are large, and of no use in calling."""


def check_model_support(cohort: Cohort) -> None:
    """Raise ``AlleloError`` if the cohort has no clusters that can be shared."""
    if cohort.metadata.method_spec.model_array is None:
        raise AlleloError(
            f"Method {cohort.metadata.options.method} stores no clusters, so it has no model to "
            "export. Choose another method or another export."
        )
    _check_sample_count(cohort.n_samples)


def _check_sample_count(n_samples: int) -> None:
    if n_samples < MIN_MODEL_SAMPLES:
        raise AlleloError(
            f"A model file needs at least {MIN_MODEL_SAMPLES} samples, or it would reveal their "
            f"genotypes; this run has {n_samples}. Give --model the result directory."
        )


def write_model(context: ExportContext, file: BinaryIO) -> None:
    """Write every marker's annotation, clusters and grade, as they stand after the review."""
    stored = Cohort(ArrayReader(context.cohort.arrays.directory))
    if not stored.metadata.is_pretrained:  # the clusters rest on the samples that did not fail
        _check_sample_count(int(np.count_nonzero(~stored.is_failed)))
    reviewed = apply_decisions(stored, DecisionLog(stored.arrays.directory).decisions)
    model = ResultModel.from_cohort(stored)
    metadata = anonymisation.anonymise_metadata(stored.metadata)
    with create_temporary_directory(context.directory / "model") as directory:
        # A small batch of these markers then reads one chunk for each of its blocks.
        metadata = replace(metadata, block_size=choose_block_size(1, stored.n_markers))
        store = ArrayStore.create_empty(directory, metadata)
        write_markers(store, stored.markers)
        model.write_inherited_arrays(store)
        if has_haplotypes(stored):
            haplotypes = read_haplotypes(stored, read_individuals, context.executor)
            store.write_array(HAPLOTYPE_ARRAY, haplotypes)
        marker_arrays = []
        for name in anonymisation.list_shareable_arrays(stored):
            if store.has_array(name) or name in _OMITTED_ARRAYS:
                continue
            if ARRAY_SPECS[name].dimensions[0] == "variants":
                store.allocate_array(name, stored.arrays.get_shape(name))
                marker_arrays.append(name)
            else:
                store.write_array(name, stored.read(name))
        task = partial(_write_rows, store, model, reviewed, marker_arrays)
        context.executor.run_stage("Writing the model", task, store.blocks)
        _write_plots(store, reviewed)
        write_checkpoint(store, flush=False)
        header = {"n_probes": stored.n_probes, "sexes": anonymisation.summarise_sexes(stored)}
        write_model_file(file, store, header)


def _write_rows(
    store: ArrayStore, model: ResultModel, reviewed: Cohort, names: list[str], block: slice
) -> None:
    """Copy a block of the arrays ``names``, with refitted clusters and without invalid ones."""
    all_rows, parts = np.arange(block.start, block.stop), []
    model_array = reviewed.metadata.method_spec.model_array
    assert model_array
    for batch in split_by_cell_count(len(all_rows), reviewed.n_samples):
        rows = all_rows[batch]
        arrays = {name: reviewed.read(name, rows) for name in names}
        for index in np.flatnonzero(np.isin(rows, list(model.refitted_arrays))):
            for name, values in model.refitted_arrays[rows[index]].items():
                arrays[name][index] = values
        arrays[model_array][model.model_rows[rows] < 0] = 0
        anonymisation.coarsen_clusters(arrays, reviewed.read_genotypes(rows))
        parts.append(arrays)
    for name in names:
        store.write_rows(name, block, np.concatenate([part[name] for part in parts]))


def _write_plots(store: ArrayStore, reviewed: Cohort) -> None:
    """Write one plot for each marker, on an unnamed plate, that stands for all of its plots."""
    grades = MarkerGrades.from_cohort(reviewed)
    store.write_array("plate_id", [""])
    store.write_array("plot_pass_probability", grades.probability[:, None])
    store.write_array("plot_flaws", grades.flags[:, None])
    if reviewed.has_array("plot_frame"):
        store.write_array("plot_frame", read_assay_frames(reviewed)[:, None])
