"""The registry of input formats, and the detection of a file's format from its content."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import polars as pl

from allelo.core.errors import InputError
from allelo.formats import (
    apex,
    descriptions,
    genotypes,
    long_table,
    marker_table,
    sample_sheet,
    vcf,
)
from allelo.formats.affymetrix import cdf, cel, mask_regions, probe_table, summary
from allelo.formats.delimited import header_detection
from allelo.formats.delimited.row_normaliser import TRUNCATION_REMEDY
from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.illumina import bpm, egt, genomestudio, gtc, idat, manifest
from allelo.formats.intensities import IntensityStream
from allelo.formats.io.source import COMPRESSION_SUFFIX_PATTERN, Source, list_sources
from allelo.formats.long_table import is_snpstream_table, read_snpstream_table
from allelo.formats.plates import bmg, cfx, layouts, rdml, reader
from allelo.formats.plates.generic import WELL_TABLE_FORMAT, WellTableFormat
from allelo.formats.plates.instruments import INSTRUMENT_FORMATS
from allelo.formats.suggestions import explain_source

logger = logging.getLogger(__name__)

type Platform = Literal["affymetrix", "apex", "genomestudio", "illumina", "plates", "table"]

_MAX_PREAMBLE_COLUMNS = 2


@dataclass(frozen=True)
class ContentKind[Content]:
    """What a file holds, and so the type that its reader returns.

    Attributes
    ----------
    describe
        Summarises the content for ``allelo inspect``.
    remedy
        Tells a user who gave another kind of file which formats are accepted.
    """

    name: str
    describe: Callable[[Content], descriptions.Description]
    remedy: str = ""


@dataclass(frozen=True)
class FileFormat[Handle, Content]:
    """A format. ``Handle`` is a ``Source`` if it is binary, and a ``DelimitedTable`` if it is text.

    Attributes
    ----------
    detect
        Tests the signature of a source, or the header of a table.
    platform
        For intensities, the key of their ingester in ``ingest.dispatch.INGESTERS``.
    extension
        For a format with one file for each scan, the extension of its file names.
    """

    name: str
    kind: ContentKind[Content]
    detect: Callable[[Handle], bool]
    read: Callable[[Handle], Content]
    platform: Platform = "table"
    extension: str | None = None


@dataclass(frozen=True)
class DetectedFile[Content]:
    """A source with its format and, if it is text, its header."""

    format: FileFormat[Any, Content]
    source: Source
    table: DelimitedTable | None = None

    def read_content(self) -> Content:
        """Run the format's reader."""
        return self.format.read(self.table or self.source)


type TextFormats = Sequence[FileFormat[DelimitedTable, Any]]

INTENSITIES = ContentKind[IntensityStream](
    "intensities",
    descriptions.describe_intensities,
    "Give a GenomeStudio Final Report or Full Data Table, an Affymetrix summary file, "
    "IDAT or GTC files with their manifest, CEL files with their CDF, a plate reader's results, "
    "or a table with the columns sample, marker, x and y",
)
MARKERS = ContentKind[pl.DataFrame](
    "markers",
    descriptions.describe_markers,
    "Give an Illumina manifest or SNP_Map, an Affymetrix annotation CSV, "
    "or a table with the columns marker, chromosome and position",
)
SAMPLES = ContentKind[pl.DataFrame](
    "samples",
    descriptions.describe_samples,
    "Give an Illumina sample sheet, a PLINK .fam, or a table with a column named sample",
)
LAYOUTS = ContentKind[pl.DataFrame](
    "a plate layout",
    lambda wells: {"n_wells": len(wells)},
    "Give a table with the column well and any of plate, sample and marker, "
    "or a grid of sample names with the plate's rows and columns",
)
PROBES = ContentKind[Iterator[pl.DataFrame]](
    "probe sequences", descriptions.describe_probes, "Give an Affymetrix probe table"
)
RECTANGLES = ContentKind[list[mask_regions.MaskRectangle]](
    "rectangles",
    lambda rectangles: {"n_rectangles": len(rectangles)},
    "Give a table with the columns sample, x_min, y_min, x_max and y_max",
)
GENOTYPES = ContentKind[genotypes.GenotypeStream](
    "genotypes",
    descriptions.describe_genotypes,
    "Give a result directory, a VCF, PLINK files, a Final Report with alleles, a grid of calls, "
    "or a matrix whose header is marker and the sample names",
)
ARRAY_DESIGN = ContentKind("array layout", descriptions.describe_cdf)
CLUSTERS = ContentKind("clusters", descriptions.describe_egt)
CEL_SCAN = ContentKind("intensities", descriptions.describe_cel)
IDAT_SCAN = ContentKind("intensities", descriptions.describe_idat)
GTC_SCAN = ContentKind("intensities", descriptions.describe_gtc)

BINARY_FORMATS: Sequence[FileFormat[Source, Any]] = (
    FileFormat("Affymetrix CEL", CEL_SCAN, cel.is_cel, cel.read_cel_or_header, "affymetrix", "CEL"),
    FileFormat("Affymetrix CDF", ARRAY_DESIGN, cdf.is_cdf, cdf.read_cdf),
    FileFormat("Illumina IDAT", IDAT_SCAN, idat.is_idat, idat.read_idat, "illumina", "IDAT"),
    FileFormat("Illumina GTC", GTC_SCAN, gtc.is_gtc, gtc.read_gtc, "illumina", "GTC"),
    FileFormat("Illumina BPM manifest", MARKERS, bpm.is_bpm, bpm.read_bpm),
    FileFormat("Illumina EGT", CLUSTERS, egt.is_egt, egt.read_egt),
    FileFormat("RDML", INTENSITIES, rdml.is_rdml, rdml.read_rdml, "plates"),
)
"""Detected by signature, and first, since text CEL and CDF files have lines like table headers."""

TEXT_FORMATS: TextFormats = (
    FileFormat("Affymetrix probe table", PROBES,
               probe_table.is_probe_table, probe_table.read_probe_table),
    FileFormat("GenomeStudio Final Report", INTENSITIES,
               genomestudio.is_final_report, genomestudio.read_final_report, "genomestudio"),
    FileFormat("GenomeStudio matrix report", INTENSITIES,
               genomestudio.is_matrix_report, genomestudio.reject_matrix_report),
    FileFormat("GEO signal table", INTENSITIES,
               genomestudio.is_geo_table, genomestudio.read_geo_table, "genomestudio"),
    FileFormat("GenomeStudio Full Data Table", INTENSITIES,
               genomestudio.is_full_data_table, genomestudio.read_full_data_table, "genomestudio"),
    FileFormat("APEX spot table", INTENSITIES, apex.is_spot_table, apex.read_spot_table, "apex"),
    *(FileFormat(instrument.name, INTENSITIES,
                 instrument.is_header, partial(reader.read_instrument_export, instrument), "plates")
      for instrument in (*INSTRUMENT_FORMATS, bmg.LIST_FORMAT)),
    FileFormat("BMG grids", INTENSITIES, bmg.is_dye_grid, bmg.read_dye_grids, "plates"),
    FileFormat(cfx.DISCRIMINATION_FORMAT.name, INTENSITIES,
               cfx.DISCRIMINATION_FORMAT.is_header, cfx.read_discrimination_table, "plates"),
    FileFormat(cfx.END_POINT_FORMAT, INTENSITIES,
               cfx.is_end_point_table, cfx.read_end_point_table, "plates"),
    FileFormat("Fluidigm call map", INTENSITIES, reader.is_call_map, reader.reject_call_map),
    FileFormat("real-time run data", INTENSITIES, reader.is_run_data, reader.reject_run_data),
    FileFormat("SNPstream table", INTENSITIES,
               is_snpstream_table, read_snpstream_table, "plates"),
    FileFormat(WELL_TABLE_FORMAT.name, INTENSITIES,
               WELL_TABLE_FORMAT.is_header, WELL_TABLE_FORMAT.read_table, "plates"),
    FileFormat("fitTetra long table", INTENSITIES,
               long_table.is_raw_illumina_table, long_table.read_raw_illumina_table,
               "genomestudio"),
    FileFormat("long table", INTENSITIES,
               long_table.is_long_table, long_table.read_long_table, "plates"),
    FileFormat("rectangle table", RECTANGLES,
               mask_regions.is_rectangle_table, mask_regions.read_rectangles),
    FileFormat("VCF", GENOTYPES, vcf.is_vcf, vcf.read_vcf),
    FileFormat("Affymetrix annotation", MARKERS,
               marker_table.is_affymetrix_annotation, marker_table.read_marker_table),
    FileFormat("Illumina CSV manifest", MARKERS, manifest.is_manifest, manifest.read_manifest),
    FileFormat("SNP_Map", MARKERS, marker_table.is_snp_map, marker_table.read_marker_table),
    FileFormat("marker table", MARKERS,
               marker_table.is_marker_table, marker_table.read_marker_table),
    FileFormat("Affymetrix summary", INTENSITIES,
               summary.is_allele_summary, summary.read_allele_summary),
    FileFormat("Affymetrix calls or statistics", INTENSITIES,
               summary.is_probeset_table, summary.reject_probeset_results),
    FileFormat("genotype matrix", GENOTYPES,
               genotypes.is_genotype_matrix, genotypes.read_genotype_matrix),
    FileFormat("Illumina sample sheet", SAMPLES,
               sample_sheet.is_illumina_sheet, sample_sheet.read_sample_table),
    FileFormat("sample table", SAMPLES,
               sample_sheet.is_sample_table, sample_sheet.read_sample_table),
    FileFormat("PLINK .fam", SAMPLES, sample_sheet.is_fam, sample_sheet.read_fam),
)  # fmt: skip
"""Detected by header. The first format that accepts a header is chosen."""

_LAYOUT_FORMATS: TextFormats = (
    FileFormat("grid plate layout", LAYOUTS, layouts.is_grid_layout, layouts.read_grid_layout),
    FileFormat("plate layout", LAYOUTS, layouts.is_list_layout, layouts.read_list_layout),
)
"""Tried only where a layout is expected, because they accept many other tables."""


def build_format_list(columns: Mapping[str, str] | None) -> TextFormats:
    """Return ``TEXT_FORMATS``, preceded by a format with the user's column name for each role."""
    if not columns:
        return TEXT_FORMATS
    custom = WellTableFormat.from_names(columns)
    first = FileFormat(custom.name, INTENSITIES, custom.is_header, custom.read_table, "plates")
    return first, *TEXT_FORMATS


def detect_scan_by_name(source: Source) -> DetectedFile[Any] | None:
    """Detect a scan by its extension, so that one with a damaged signature is still a sample."""
    for file_format in BINARY_FORMATS:
        pattern = rf"(?i)\.{file_format.extension}({COMPRESSION_SUFFIX_PATTERN})?$"
        if file_format.extension and re.search(pattern, source.file_name.name):
            return DetectedFile(file_format, source)
    return None


def detect_format(source: Source, formats: TextFormats = TEXT_FORMATS) -> DetectedFile[Any] | None:
    """Return the source with its binary format or else one of ``formats``; None if none matches.

    The first matching header is chosen, unless it is narrow enough to be a line of the preamble,
    such as "Sample,blood", and a wider one follows.
    """
    for binary_format in BINARY_FORMATS:
        if binary_format.detect(source):
            return DetectedFile(binary_format, source)
    detected, best_width = None, 0
    for table in header_detection.iter_header_candidates(source):
        width = len(table.named_columns)
        if detected and (table.separator == " " or width <= best_width):
            continue
        if match := next((candidate for candidate in formats if candidate.detect(table)), None):
            logger.debug("%s: line %d is a %s header", source, table.header_line, match.name)
            detected, best_width = DetectedFile(match, source, table), width
            if width > _MAX_PREAMBLE_COLUMNS:
                break
    return detected


def detect_files_of_kind[Content](
    path: Path, kind: ContentKind[Content]
) -> list[DetectedFile[Content]]:
    """Return the sources in a file that hold ``kind``, or raise ``InputError`` if none does."""
    sources = list_sources(path)
    formats = [option for option in (*TEXT_FORMATS, *_LAYOUT_FORMATS) if option.kind is kind]
    detected = (detect_format(source, formats) for source in sources)
    if files := [file for file in detected if file and file.format.kind is kind]:
        return files
    raise build_wrong_kind_error(path, sources, kind)


def build_wrong_kind_error(
    path: Path, sources: Sequence[Source], kind: ContentKind[Any]
) -> InputError:
    """Return an error that says what the ``sources`` of ``path`` hold instead of ``kind``."""
    if len(sources) != 1:
        for sheet in (source for source in sources if source.sheet and kind is INTENSITIES):
            if explanation := explain_source(sheet):
                return InputError(sheet, *explanation)
        return InputError(path, f"nothing in it holds {kind.name}", kind.remedy)
    source = sources[0]
    file = detect_format(source)
    may_hold_wells = kind is INTENSITIES and (
        file is None or file.format.kind in (SAMPLES, GENOTYPES)
    )
    if may_hold_wells and (suggestion := explain_source(source)):
        return InputError(source, *suggestion)
    if file:
        cause = f"this holds {file.format.kind.name} ({file.format.name}), not {kind.name}"
        remedy = "Give it with --model" if file.format.kind is CLUSTERS else kind.remedy
        line = file.table.header_line if file.table else None
        return InputError(source, cause, remedy, line=line or None)
    if header_detection.is_binary(source):
        return InputError(source, "this is a binary file of an unsupported format", kind.remedy)
    if header_detection.is_empty_text(source):
        return InputError(source, "the file is empty", "Copy or export it again")
    if header_detection.is_truncated_in_preamble(source):
        return InputError(source, "the file ends within its header", TRUNCATION_REMEDY)
    return InputError(source, f"its first lines have no header row for {kind.name}", kind.remedy)
