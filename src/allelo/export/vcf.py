"""VCF 4.2, the newest version that vcftools reads: sorted, compressed with BGZF and indexed."""

from dataclasses import dataclass
from functools import cache
from typing import BinaryIO

import numpy as np
import polars as pl

from allelo.analysis.baf_lrr import BafLrrEstimator
from allelo.core.export_specs import EXPORT_SPECS
from allelo.export import bgzf
from allelo.export.context import ExportContext, ExportOptions, ExportPartition
from allelo.export.sample_signal import read_sample_signal
from allelo.export.tabix import build_index
from allelo.export.text_rows import build_token_table, join_rows, look_up_tokens, split_text_rows
from allelo.export.vcf_calls import DiploidCalls, PolyploidCalls
from allelo.export.vcf_sites import build_vcf_sites
from allelo.formats.intensities import NORMALISED_SCALE
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.store.cohort import Cohort
from allelo.version import __version__

_FIXED_COLUMNS = "#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"
_RATIO_SCALE = 1000
_MAX_SCALED_RATIO = 9999
_INTENSITY_WIDTH = 24  # bytes; a token must fill whole words


def write_vcf(context: ExportContext, file: BinaryIO) -> None:
    """Write a VCF with GT, GQ and the FORMAT fields that the options request, and index it."""
    context = context.sort_markers(context.cohort.markers["contig"])
    cohort, options = context.cohort, context.options
    samples = context.identifiers.sanitise_names(
        "sample", context.samples["sample"], lambda name: name.str.replace_all(r"[\t\r\n]", "_")
    )
    fields = _define_format_fields(cohort, options)
    sites = build_vcf_sites(context, ":".join(fields))
    header = [
        "##fileformat=VCFv4.2",
        f"##source=allelo {__version__}",
        *sites.header,
        *(f"##FORMAT=<ID={tag},{definition}>" for tag, definition in fields.items()),
        "\t".join([*_FIXED_COLUMNS, *samples]),
    ]
    estimator = BafLrrEstimator(cohort) if options.baf_lrr else None
    task = _RecordTask(cohort, options, sites.index_b, estimator)
    file.writelines(bgzf.compress_blocks("\n".join([*header, ""]).encode()))
    offsets = []
    for records in context.map_partitions("Writing the VCF", task, sites.text):
        offsets.append(records.line_offsets + (file.tell() << bgzf.OFFSET_BITS))
        file.write(records.data)
    offsets.append(np.array([file.tell() << bgzf.OFFSET_BITS], np.int64))
    file.write(bgzf.EOF_BLOCK)
    suffix, index = build_index(
        sites.contigs, sites.positions, sites.lengths, np.concatenate(offsets)
    )
    context.indexes[EXPORT_SPECS["vcf"].files[0] + suffix] = index


def _define_format_fields(cohort: Cohort, options: ExportOptions) -> dict[str, str]:
    """Return the header definition of each FORMAT tag, in output order."""
    quality, probabilities = "probability that the call is wrong", "Genotype posteriors"
    if not cohort.metadata.method_spec.has_posteriors:
        quality, probabilities = "p-value of DM", "1 minus DM's p-value at the winning genotype"
    fields = {
        "GT": 'Number=1,Type=String,Description="Genotype"',
        "GQ": f'Number=1,Type=Integer,Description="Phred-scaled {quality}"',
    }
    if cohort.is_polyploid:
        fields["DS"] = 'Number=A,Type=Float,Description="Posterior mean of the ALT allele count"'
    if options.probabilities or cohort.is_polyploid:
        fields["GP"] = f'Number=G,Type=Float,Description="{probabilities}"'
    if options.intensities:
        prefix = "NORM" if cohort.metadata.scale == NORMALISED_SCALE else ""
        for channel, allele in "XA", "YB":
            description = f"Intensity of allele {allele} averaged over probes and wells"
            fields[prefix + channel] = f'Number=1,Type=Float,Description="{description}"'
    if options.baf_lrr:
        fields["BAF"] = 'Number=1,Type=Float,Description="B allele frequency: that of ALLELE_B"'
        fields["LRR"] = 'Number=1,Type=Float,Description="Log R ratio"'
    return fields


@dataclass(frozen=True)
class _RecordTask:
    """Formats and compresses the records of a partition.

    ``index_b`` is each exported marker's VCF index of allele B: 0 if it is REF, 1 if A is REF,
    and 2 if neither is.
    """

    cohort: Cohort
    options: ExportOptions
    index_b: Integers
    estimator: BafLrrEstimator | None

    def __call__(self, partition: ExportPartition, sites: list[str]) -> bgzf.CompressedLines:
        cohort, options, block = self.cohort, self.options, partition.block
        has_posteriors = options.probabilities or cohort.is_polyploid
        calls = (PolyploidCalls if cohort.is_polyploid else DiploidCalls)(
            partition.read_genotypes(cohort),
            partition.select_calls(cohort.get_ploidy(block)),
            partition.select_calls(cohort.read("call_GQ", block)),
            partition.select_calls(cohort.read("posterior", block)) if has_posteriors else None,
            self.index_b[partition.output_rows],
        )
        signal = read_sample_signal(cohort, block) if options.intensities else ()
        channels = list(map(partition.select_calls, signal))
        baf_lrr = self.estimator.estimate_ratios(block)[0] if self.estimator else ()
        ratios = list(map(partition.select_calls, baf_lrr))
        parts = []
        for rows in split_text_rows(*calls.genotypes.shape):
            fields = calls.format_fields(rows)
            fields += [_format_intensities(channel[rows]) for channel in channels]
            fields += [_format_ratios(values[rows]) for values in ratios]
            parts.append(bgzf.compress_lines(join_rows(sites[rows], fields)))
        return bgzf.concatenate_lines(parts)


def _format_ratios(values: Floats) -> Array:
    """Return BAF or LRR tokens, to three decimals and clipped to ±9.999; ``.`` for NaN."""
    scaled = np.rint(values * _RATIO_SCALE).clip(-_MAX_SCALED_RATIO, _MAX_SCALED_RATIO)
    index = np.nan_to_num(scaled + _MAX_SCALED_RATIO, nan=-1)
    return look_up_tokens(_build_ratio_tokens(), index.astype(np.int16))


def _format_intensities(values: Floats) -> Array:
    """Return tokens with the shortest decimal form of each value; ``.`` for NaN."""
    text = pl.Series(values.ravel(), nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
    padded = (":" + text.fill_null(".")).str.pad_end(_INTENSITY_WIDTH, "\0").str.join().item()
    return np.frombuffer(padded.encode(), f"S{_INTENSITY_WIDTH}").reshape(values.shape)


@cache
def _build_ratio_tokens() -> Array:
    scaled = range(-_MAX_SCALED_RATIO, _MAX_SCALED_RATIO + 1)
    return build_token_table([*(f":{value / _RATIO_SCALE:g}" for value in scaled), ":."])
