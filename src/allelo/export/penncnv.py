"""PennCNV's inputs: a signal file per sample, their list, the sexes and the PFB file."""

from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from allelo.analysis.baf_lrr import BafLrrEstimator, check_baf_lrr_support
from allelo.core.atomic_files import write_atomically
from allelo.core.batching import split_by_cell_count, split_into_slices
from allelo.core.errors import AlleloError
from allelo.core.export_specs import EXPORT_SPECS
from allelo.execution.transpose import DiskTranspose
from allelo.export.context import ExportContext, ExportPartition
from allelo.export.sex_conventions import convert_samples_to_xy, name_chromosomes_by_role
from allelo.export.text_rows import LINES_PER_STEP, format_decimals, join_long_rows, pad_text
from allelo.genetics.chromosomes import Sex, normalise_chromosome_name
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.store.cohort import Cohort

_SPEC = EXPORT_SPECS["penncnv"]
_PFB_EXCLUDED = -1  # makes PennCNV skip the marker
_PFB_INTENSITY_ONLY = 2  # makes PennCNV use the log R ratio alone
_SEX_NAMES = {Sex.MALE.value: "male", Sex.FEMALE.value: "female"}
_MAX_STEM_LENGTH = 200
_N_DECIMALS = 4


def check_penncnv_support(cohort: Cohort) -> None:
    """Raise ``AlleloError`` unless the cohort has marker positions, and can give BAF and LRR."""
    check_baf_lrr_support(cohort)
    if not (cohort.markers["position"] > 0).any():
        raise AlleloError("PennCNV needs the markers' positions. Give them with --markers.")


def write_penncnv(
    context: ExportContext, pfb_file: BinaryIO, list_file: BinaryIO, sex_file: BinaryIO
) -> None:
    """Write PennCNV's inputs for the samples that passed quality control."""
    cohort, executor = context.cohort, context.executor
    passed = context.columns[~cohort.is_failed[context.columns]]
    samples = convert_samples_to_xy(cohort)[passed]
    stems = context.identifiers.sanitise_names("sample", samples["sample"], _make_file_stem)
    markers = _build_position_table(context)

    with context.open_transpose("PennCNV", len(passed), (np.float32, 2)) as ratios:
        estimate = partial(_estimate_partition, BafLrrEstimator(cohort), ratios, passed)
        frequencies = executor.map_stage("Measuring BAF and LRR", estimate, context.partitions)
        frequency = np.concatenate([np.empty(0), *frequencies])
        loci = pad_text("\n" + markers.select(pl.concat_str(pl.all(), separator="\t")).to_series())
        write = partial(_write_signals, ratios.merge_chunks(executor), loci, ratios.directory)
        batches = [(rows, stems[rows]) for rows in split_by_cell_count(len(passed), len(markers))]
        executor.run_stage("Writing PennCNV files", write, batches)
        _publish_signals(ratios.directory, context.directory, stems)

    is_excluded = np.isnan(frequency) | (markers["Position"] == 0).to_numpy()
    frequency[cohort.is_uncallable[context.rows]] = _PFB_INTENSITY_ONLY
    pfb = np.where(is_excluded, _PFB_EXCLUDED, frequency)
    _write_table(markers.with_columns(PFB=pfb), pfb_file)
    paths = f"{_SPEC.sample_directory}/" + stems + _SPEC.sample_suffix
    _write_table(paths.to_frame(), list_file, has_header=False)
    sexes = samples["sex"].replace_strict(_SEX_NAMES, default=None)
    _write_table(pl.DataFrame([paths, sexes]).drop_nulls(), sex_file, has_header=False)


def _build_position_table(context: ExportContext) -> pl.DataFrame:
    """Return Name, Chr and Position. PennCNV reads a line as a header if Chr starts with chr."""
    markers = context.markers
    regions = context.cohort.regions[context.rows]
    chromosomes = name_chromosomes_by_role(markers["chromosome"], regions)
    names = context.identifiers.sanitise_names(
        "marker", markers["marker"], lambda name: name.str.replace_all(r"\s", "_")
    )
    short_names = {
        name: "_".join(normalise_chromosome_name(name).split()) for name in chromosomes.unique()
    }
    return markers.select(Name=names, Chr=chromosomes.replace(short_names), Position="position")


def _make_file_stem(name: pl.Expr) -> pl.Expr:
    """Return a stem that is safe in a shell, and distinct on a case-insensitive file system."""
    stem = name.str.replace_all(r"[^A-Za-z0-9._-]|^[.-]", "_").str.slice(0, _MAX_STEM_LENGTH)
    occurrence = stem.cum_count().over(stem.str.to_lowercase())
    return pl.when(occurrence == 1).then(stem).otherwise(pl.format("{}_{}", stem, occurrence))


def _estimate_partition(
    estimator: BafLrrEstimator, ratios: DiskTranspose, samples: Integers, partition: ExportPartition
) -> Floats:
    """Write the LRR and BAF of ``samples`` to ``ratios``, and return each marker's B frequency."""
    (baf, lrr), frequency = estimator.estimate_ratios(partition.block)
    pairs = np.stack([values[partition.rows].T[samples] for values in (lrr, baf)], axis=2)
    ratios.write_columns(partition.output_rows.start, pairs)
    return frequency[partition.rows]


def _write_signals(
    ratios: DiskTranspose, loci: Array, directory: Path, batch: tuple[slice, pl.Series]
) -> None:
    """Write a signal file for each sample of ``batch``: its rows of ``ratios``, and file stems.

    ``loci`` has the padded text of each marker's first three columns, after a line feed.
    """
    rows, stems = batch
    for stem, values in zip(stems, ratios.read_rows(rows), strict=True):
        headings = "Name\tChr\tPosition", f"{stem}.Log R Ratio", f"{stem}.B Allele Freq"
        with write_atomically(directory / f"{stem}{_SPEC.sample_suffix}") as file:
            file.write(("\t".join(headings) + "\n").encode())
            for step in split_into_slices(len(loci), LINES_PER_STEP):
                lrr, baf = (format_decimals(column, _N_DECIMALS) for column in values[step].T)
                file.write(join_long_rows([loci[step], *lrr, *baf]).data)


def _publish_signals(scratch_directory: Path, directory: Path, stems: pl.Series) -> None:
    """Move the complete set of signal files into the result directory.

    The previous list is deleted first, so that it never names a mixture of old and new files.
    """
    _, list_name, _ = _SPEC.files
    (directory / list_name).unlink(missing_ok=True)
    (directory / _SPEC.sample_directory).mkdir(exist_ok=True)
    for name in stems + _SPEC.sample_suffix:
        (scratch_directory / name).replace(directory / _SPEC.sample_directory / name)


def _write_table(table: pl.DataFrame, file: BinaryIO, *, has_header: bool = True) -> None:
    table.write_csv(
        file,
        separator="\t",
        include_header=has_header,
        quote_style="never",
        float_precision=_N_DECIMALS,
    )
