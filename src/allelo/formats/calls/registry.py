"""The formats of call sets. They accept many tables, so only a call set is tested for them."""

from pathlib import Path

from allelo.formats import genotypes, vcf
from allelo.formats.calls import grids, long_calls, plink
from allelo.formats.detection import (
    GENOTYPES,
    FileFormat,
    TextFormats,
    build_wrong_kind_error,
    detect_format,
)
from allelo.formats.io.source import list_sources

_LONG_FORMAT = FileFormat(
    "long call table", GENOTYPES, long_calls.is_long_call_table, long_calls.read_long_calls
)
CALL_FORMATS: TextFormats = (
    FileFormat("VCF", GENOTYPES, vcf.is_vcf, vcf.read_vcf),
    _LONG_FORMAT,
    FileFormat("marker grid", GENOTYPES, grids.is_marker_grid, grids.read_marker_grid),
    FileFormat("genotype matrix", GENOTYPES,
               genotypes.is_genotype_matrix, genotypes.read_genotype_matrix),
    FileFormat("sample grid", GENOTYPES, grids.is_sample_grid, grids.read_sample_grid),
)  # fmt: skip


def read_call_file(path: Path) -> genotypes.GenotypeStream:
    """Read a PLINK file set, all the long tables in ``path``, or else its first call set."""
    if plink_file := plink.find_plink_file(path):
        return plink.read_plink_files(plink_file)
    sources = list_sources(path)
    detected = (detect_format(source, CALL_FORMATS) for source in sources)
    if not (files := [file for file in detected if file and file.format.kind is GENOTYPES]):
        raise build_wrong_kind_error(path, sources, GENOTYPES)
    if len(files) > 1 and all(file.format is _LONG_FORMAT for file in files):
        return long_calls.read_long_calls(*(file.table for file in files if file.table))
    stream: genotypes.GenotypeStream = files[0].read_content()
    return stream
