"""GenomeStudio's Final Report, in its standard layout (a line for each call) and as a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import pairwise
from pathlib import PurePath
from typing import BinaryIO

import numpy as np
import polars as pl

from allelo.analysis.baf_lrr import BafLrrEstimator, check_baf_lrr_support
from allelo.core.batching import split_by_cell_count, split_into_slices
from allelo.core.errors import AlleloError, check_choice
from allelo.core.export_specs import REPORT_FIELDS
from allelo.execution.transpose import DiskTranspose
from allelo.export import illumina_maps
from allelo.export.call_tokens import (
    CallTokens,
    format_allele_run,
    format_marker_lines,
    list_alleles,
)
from allelo.export.context import (
    ExportContext,
    ExportOptions,
    ExportPartition,
    sanitise_spreadsheet_name,
)
from allelo.export.sample_signal import read_sample_signal
from allelo.export.text_rows import (
    LINES_PER_STEP,
    build_token_table,
    format_decimals,
    join_long_rows,
    look_up_tokens,
    pad_text,
)
from allelo.formats.intensities import NORMALISED_SCALE, RAW_SCALE
from allelo.genetics import alleles
from allelo.genetics.genotypes import MAX_QUALITY
from allelo.numerics.array_types import Array, Floats
from allelo.preprocess.baf_lrr import to_polar
from allelo.store.cohort import Cohort
from allelo.version import __version__

_DESIGN_STRAND = "design"
_DEFAULT_STRANDS = alleles.FORWARD_STRAND, alleles.TOP_STRAND, alleles.PLUS_STRAND
_STRAND_DESCRIPTIONS = alleles.STRAND_DESCRIPTIONS | {_DESIGN_STRAND: "Illumina's design strand"}
_STRAND_HEADINGS = {name: name.title() for name in (*_DEFAULT_STRANDS, _DESIGN_STRAND)}
_STRAND_HEADINGS[alleles.AB_CODING] = "AB"
_LOCUS_HEADINGS = {"chr": "Chr", "position": "Position"}
_NUMBER_HEADINGS = {
    "x": "X", "y": "Y", "theta": "Theta", "r": "R", "baf": "B Allele Freq", "lrr": "Log R Ratio",
}  # fmt: skip
_RATIO_FIELDS = {"baf", "lrr"}
_SCORE_FIELD, _NO_CALL_SCORE = "gc-score", -2
_SCORE_TOKENS = build_token_table(
    [
        *(f"\t{1 - 10 ** (-quality / 10):.4f}" for quality in range(MAX_QUALITY + 1)),
        "\t0.0000",  # _NO_CALL_SCORE
        "\t1.0000",  # -1: a call that was set in review
    ]
)
_LINES_PER_TASK = 1 << 18


def check_report_fields(cohort: Cohort, options: ExportOptions) -> None:
    """Raise ``AlleloError`` if ``options.report_fields`` has one that the cohort cannot fill."""
    for field in options.report_fields or ():
        check_choice("report field", field, REPORT_FIELDS)
        if field in _RATIO_FIELDS:
            check_baf_lrr_support(cohort)
        if field in _STRAND_DESCRIPTIONS and not _has_strand(cohort.markers, field):
            raise AlleloError(
                f"No marker's bases are known on {_STRAND_DESCRIPTIONS[field]}. "
                f"Leave {field} out of --report-fields."
            )


def write_final_report(
    context: ExportContext, file: BinaryIO, snp_map: BinaryIO, sample_map: BinaryIO
) -> None:
    """Write the standard layout, sample by sample, and the two maps."""
    cohort, executor, fields = context.cohort, context.executor, _choose_fields(context)
    samples, markers = _write_preamble_and_maps(context, file, snp_map, sample_map)
    is_raw = cohort.metadata.scale == RAW_SCALE
    headings = ["SNP Name", "Sample ID", *(_format_heading(field, is_raw) for field in fields)]
    file.write(("\t".join(headings) + "\n").encode())
    numbers = [field for field in fields if field in _NUMBER_HEADINGS]
    dtype = np.dtype(
        [("genotype", "i1"), (_SCORE_FIELD, "i1"), *((name, "f4") for name in numbers)]
    )
    estimator = BafLrrEstimator(cohort) if _RATIO_FIELDS & set(fields) else None
    with context.open_transpose("FinalReport", len(samples), dtype) as cells:
        task = partial(_transpose_partition, cohort, estimator, cells)
        executor.run_stage("Ordering by sample", task, context.partitions)
        cells = cells.merge_chunks(executor)
        formatter = _LineFormatter.from_context(context, fields, markers, samples, cells)
        tiles = _split_into_tiles(cells)
        file.writelines(executor.map_stage("Writing the Final Report", formatter, tiles))


def write_matrix_report(
    context: ExportContext,
    file: BinaryIO,
    snp_map: BinaryIO,
    sample_map: BinaryIO,
    strand_file: BinaryIO,
) -> None:
    """Write the matrix layout, which has one strand and does not name it, and the two maps."""
    samples, markers = _write_preamble_and_maps(context, file, snp_map, sample_map)
    file.write(("\t".join(["", *samples]) + "\n").encode())
    pairs = illumina_maps.format_report_alleles(context.markers)
    pairs = pairs.select(pl.col("a").fill_null("A"), pl.col("b").fill_null("B"))
    tokens = CallTokens.from_markers(context, pairs, _format_matrix_call)
    task = partial(format_marker_lines, context.cohort, tokens)
    file.writelines(context.map_partitions("Writing the Final Report", task, markers))
    strand_file.write(f"{context.description}\n".encode())


def _choose_fields(context: ExportContext) -> list[str]:
    """Return the requested fields, or else the known or requested strands, the score, X and Y."""
    options, markers = context.options, context.cohort.markers
    if options.report_fields:
        return list(dict.fromkeys(options.report_fields))
    strands = [options.strand] if options.strand else _DEFAULT_STRANDS
    known = [name for name in strands if name != alleles.AB_CODING and _has_strand(markers, name)]
    ratios = ["baf", "lrr"] if options.baf_lrr else []
    return [*known, alleles.AB_CODING, _SCORE_FIELD, "x", "y", *ratios]


def _has_strand(markers: pl.DataFrame, strand: str) -> bool:
    return not _convert_to_strand(markers, strand).filter(alleles.has_bases()).is_empty()


def _convert_to_strand(markers: pl.DataFrame, strand: str) -> pl.DataFrame:
    """Only a report can be on the design strand, which is TOP at some markers and BOT at others."""
    if strand == _DESIGN_STRAND:
        markers = markers.with_columns(pl.col("is_top") == pl.col("is_design_top"))
        strand = alleles.TOP_STRAND
    return alleles.convert_to_strand(markers, strand)


def _format_heading(field: str, is_raw: bool) -> str:
    if strand := _STRAND_HEADINGS.get(field):
        return f"Allele1 - {strand}\tAllele2 - {strand}"
    heading = (_NUMBER_HEADINGS | _LOCUS_HEADINGS | {_SCORE_FIELD: "GC Score"})[field]
    return f"{heading} Raw" if is_raw and field in ("x", "y") else heading


def _write_preamble_and_maps(
    context: ExportContext, file: BinaryIO, snp_map: BinaryIO, sample_map: BinaryIO
) -> tuple[pl.Series, pl.Series]:
    """Return the names of the samples and markers as they are written."""
    samples, markers = context.sanitise_labels()
    illumina_maps.write_snp_map(context, markers, snp_map)
    illumina_maps.write_sample_map(context, samples, sample_map)
    names = (PurePath(record.name).name for record in context.cohort.metadata.inputs)
    manifest = next((name for name in names if name.lower().endswith(".bpm")), "")
    manifest = pl.select(sanitise_spreadsheet_name(pl.lit(manifest))).item()
    today = date.today()
    lines = [
        "[Header]",
        f"GSGT Version\tallelo {__version__}",
        f"Processing Date\t{today.month}/{today.day}/{today.year}",
        f"Content\t\t{manifest}",
        f"Num SNPs\t{len(markers)}",
        f"Total SNPs\t{context.cohort.n_markers}",
        f"Num Samples\t{len(samples)}",
        f"Total Samples\t{context.cohort.n_samples}",
        "[Data]",
    ]
    file.write("".join(f"{line}\n" for line in lines).encode())
    return samples, markers


def _transpose_partition(
    cohort: Cohort,
    estimator: BafLrrEstimator | None,
    cells: DiskTranspose,
    partition: ExportPartition,
) -> None:
    """Write the fields of ``cells.cell_dtype`` for one partition."""
    block, genotypes = partition.block, partition.read_genotypes(cohort)
    records: Array = np.empty(genotypes.shape, cells.cell_dtype)
    qualities = partition.select_calls(cohort.read("call_GQ", block))
    records["genotype"] = genotypes
    records[_SCORE_FIELD] = np.where(genotypes < 0, _NO_CALL_SCORE, qualities)
    names = set(_NUMBER_HEADINGS).intersection(records.dtype.names or ())
    numbers: dict[str, Floats] = {}
    if names - _RATIO_FIELDS:
        numbers["x"], numbers["y"] = read_sample_signal(cohort, block)
    if names & {"theta", "r"}:
        numbers["theta"], numbers["r"] = to_polar(numbers["x"], numbers["y"])
    if estimator:
        numbers["baf"], numbers["lrr"] = estimator.estimate_ratios(block)[0]
    for name in names:
        records[name] = partition.select_calls(numbers[name])
    cells.write_columns(partition.output_rows.start, records.view(f"V{records.itemsize}").T)


def _split_into_tiles(cells: DiskTranspose) -> list[tuple[slice, Sequence[int]]]:
    """Return samples and chunk edges, in file order: whole samples, or parts of a long one."""
    edges, n_markers = cells.edges, cells.edges[-1]
    cuts = np.searchsorted(edges, [*range(0, n_markers, _LINES_PER_TASK), n_markers])
    groups = [edges[first : last + 1] for first, last in pairwise(np.unique(cuts).tolist())]
    batches = split_by_cell_count(cells.n_rows, n_markers, _LINES_PER_TASK)
    return [(samples, group) for samples in batches for group in groups]


@dataclass(frozen=True)
class _LineFormatter:
    """Formats a tile of the standard layout.

    Attributes
    ----------
    markers, loci
        Text for each exported marker: its name, and by field its chromosome and position.
    calls
        By field, the tokens of each strand.
    intensity_decimals
        The decimals of X, Y and R.
    """

    fields: Sequence[str]
    cells: DiskTranspose
    samples: Array
    markers: Array
    loci: dict[str, Array]
    calls: dict[str, CallTokens]
    intensity_decimals: int

    @classmethod
    def from_context(
        cls,
        context: ExportContext,
        fields: Sequence[str],
        markers: pl.Series,
        samples: pl.Series,
        cells: DiskTranspose,
    ) -> _LineFormatter:
        stored = context.cohort.markers[context.rows]
        loci = stored.select(
            chr=sanitise_spreadsheet_name(pl.col("chromosome")), position="position"
        )
        return cls(
            fields,
            cells,
            pad_text("\t" + samples),
            pad_text("\n" + markers),
            {
                name: pad_text("\t" + loci[name].cast(str))
                for name in fields
                if name in loci.columns
            },
            {
                name: CallTokens.from_markers(
                    context, _get_alleles(stored, name), _format_long_call
                )
                for name in fields
                if name in _STRAND_HEADINGS
            },
            {NORMALISED_SCALE: 3, RAW_SCALE: 0}.get(context.cohort.metadata.scale or "", 4),
        )

    def __call__(self, tile: tuple[slice, Sequence[int]]) -> bytes:
        samples, edges = tile
        records = replace(self.cells, edges=edges).read_rows(samples)
        parts = []
        for rows in split_by_cell_count(len(records), records.shape[1], LINES_PER_STEP):
            names = self.samples[samples][rows, None]
            for columns in split_into_slices(records.shape[1], LINES_PER_STEP):
                markers = slice(edges[0] + columns.start, edges[0] + columns.stop)
                step = records[rows, columns]
                fields = [self.markers[markers], names]
                fields += [
                    x for name in self.fields for x in self._format_field(name, step, markers)
                ]
                parts.append(join_long_rows(fields).data)
        return b"".join(parts)

    def _format_field(self, field: str, records: Array, markers: slice) -> list[Array]:
        if tokens := self.calls.get(field):
            return [tokens.table.take(tokens.marker_offsets[markers] + (records["genotype"] + 1))]
        if field in self.loci:
            return [self.loci[field][markers]]
        if field == _SCORE_FIELD:
            return [look_up_tokens(_SCORE_TOKENS, records[field])]
        n_decimals = self.intensity_decimals if field in ("x", "y", "r") else 4
        return format_decimals(records[field], n_decimals)


def _get_alleles(markers: pl.DataFrame, strand: str) -> pl.DataFrame:
    if strand == alleles.AB_CODING:
        return markers.select(a=pl.repeat("A", pl.len()), b=pl.repeat("B", pl.len()))
    return illumina_maps.format_report_alleles(_convert_to_strand(markers, strand))


def _format_long_call(code: int, ploidy: int, a: str | None, b: str | None) -> str:
    """Return the two cells of a call. As in GenomeStudio, unknown bases look like a no call."""
    pair = list_alleles(code, ploidy, a, b) if a and b else []
    return "".join(f"\t{allele}" for allele in pair or "--")


def _format_matrix_call(code: int, ploidy: int, a: str, b: str) -> str:
    return f"\t{format_allele_run(code, ploidy, a, b)}"
