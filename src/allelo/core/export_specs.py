"""The registry of export formats, and the name of every file that is derived from a store.

It imports nothing heavy, so that ``--help`` is instant.
"""

from dataclasses import dataclass
from pathlib import Path

REPORT_FILE = "report.html"
MULTIQC_FILE = "allelo_mqc.json"
SUMMARY_FILE = "summary.json"
COHORT_TABLE_FILES = "markers.tsv", "samples.tsv"
PLATE_TABLE_FILES = "plots.tsv", "wells.tsv", "rerun.tsv"
PLATE_SUMMARY_FILE = "plates.tsv"
RELATED_TABLE_FILE = "related.tsv"
WEIGHT_TABLE_FILE = "weights.tsv"
ADDED_GENOME_FILE = "alignment.parquet"
IDENTIFIER_MAP_FILE = "genotypes.{format}.names.tsv"
REPORT_FIELDS = (
    "forward", "top", "design", "plus", "ab", "gc-score", "x", "y", "theta", "r", "baf", "lrr",
    "chr", "position",
)  # fmt: skip
"""The columns that a Final Report can have after the marker's and the sample's name."""


@dataclass(frozen=True)
class ExportSpec:
    """What the rest of the package knows about an export format.

    Attributes
    ----------
    implementation
        The writer, as ``module:function``. It takes an ``ExportContext`` and then an open binary
        file for each of ``files``, which replace the previous ones only if it returns.
    files
        The names of the files in the result directory, the main file first.
    index_files
        The possible indexes of ``files``, which are deleted when those are replaced. The writer
        may put new ones in ``ExportContext.indexes``.
    sample_directory, sample_suffix
        The location and suffix of per-sample files, which the writer creates itself.
    check
        A ``module:function`` that takes a ``Cohort``, possibly before it is called, and raises
        ``AlleloError`` if the format cannot represent it.
    supports_strand
        Whether alleles are written as bases, on the strand that ``--strand`` names.
    follows_reference
        Whether the plus strand overrides ``--strand`` if a reference genome was given.
    supports_call_fields
        Whether each call can carry probabilities, intensities, BAF and LRR.
    supports_dosages
        Whether it can hold a polyploid result.
    own_options
        The fields of ``ExportOptions`` that mean nothing to most other formats. If there are any,
        ``check`` takes the options after the cohort.
    """

    implementation: str
    files: tuple[str, ...]
    index_files: tuple[str, ...] = ()
    sample_directory: str = ""
    sample_suffix: str = ""
    check: str | None = None
    supports_strand: bool = False
    follows_reference: bool = False
    supports_call_fields: bool = False
    supports_dosages: bool = False
    own_options: tuple[str, ...] = ()


EXPORT_SPECS = {
    "vcf": ExportSpec(
        "allelo.export.vcf:write_vcf",
        ("genotypes.vcf.gz",),
        index_files=("genotypes.vcf.gz.tbi", "genotypes.vcf.gz.csi"),
        supports_strand=True,
        follows_reference=True,
        supports_call_fields=True,
        supports_dosages=True,
    ),
    "plink": ExportSpec(
        "allelo.export.plink:write_plink",
        (
            "genotypes.bed",
            "genotypes.bim",
            "genotypes.fam",
            "genotypes.plink.strand.txt",
            "genotypes.plink.flags.txt",
        ),
        supports_strand=True,
    ),
    "matrix": ExportSpec(
        "allelo.export.dosage_tables:write_matrix", ("genotypes.tsv",), supports_dosages=True
    ),
    "grid": ExportSpec(
        "allelo.export.grids:write_grid",
        ("genotypes.csv", "genotypes.grid.strand.txt"),
        supports_strand=True,
        supports_dosages=True,
    ),
    "lgc-grid": ExportSpec(
        "allelo.export.grids:write_lgc_grid",
        ("genotypes.lgc-grid.csv", "genotypes.lgc-grid.strand.txt"),
        supports_strand=True,
        supports_dosages=True,
    ),
    "flapjack": ExportSpec(
        "allelo.export.grids:write_flapjack",
        ("genotypes.flapjack.dat", "genotypes.flapjack.map", "genotypes.flapjack.strand.txt"),
        supports_strand=True,
    ),
    "final-report": ExportSpec(
        "allelo.export.final_report:write_final_report",
        ("FinalReport.txt", "SNP_Map.txt", "Sample_Map.txt"),
        check="allelo.export.final_report:check_report_fields",
        supports_strand=True,
        own_options=("report_fields",),
    ),
    "final-report-matrix": ExportSpec(
        "allelo.export.final_report:write_matrix_report",
        (
            "Matrix_FinalReport.txt",
            "Matrix_SNP_Map.txt",
            "Matrix_Sample_Map.txt",
            "Matrix_FinalReport.strand.txt",
        ),
        supports_strand=True,
    ),
    "polymapr": ExportSpec(
        "allelo.export.dosage_tables:write_polymapr",
        ("genotypes.polymapr.csv",),
        check="allelo.export.mapping_family:check_named_parents",
        supports_dosages=True,
        own_options=("parents",),
    ),
    "mappoly": ExportSpec(
        "allelo.export.dosage_tables:write_mappoly",
        ("genotypes.mappoly.csv",),
        check="allelo.export.mapping_family:check_single_family",
        supports_dosages=True,
        own_options=("parents",),
    ),
    "gwaspoly": ExportSpec(
        "allelo.export.dosage_tables:write_gwaspoly",
        ("genotypes.gwaspoly.csv",),
        supports_dosages=True,
    ),
    "genepop": ExportSpec("allelo.export.genepop:write_genepop", ("genotypes.gen",)),
    "penncnv": ExportSpec(
        "allelo.export.penncnv:write_penncnv",
        ("penncnv.pfb", "penncnv.list", "penncnv.sex"),
        sample_directory="penncnv",
        sample_suffix=".penncnv.tsv",
        check="allelo.export.penncnv:check_penncnv_support",
    ),
    "model": ExportSpec(
        "allelo.export.model:write_model",
        ("clusters.allelo",),
        check="allelo.export.model:check_model_support",
        supports_dosages=True,
    ),
}
SAMPLE_DIRECTORIES = {spec.sample_directory for spec in EXPORT_SPECS.values()} - {""}
_SAMPLE_SUFFIXES = tuple({spec.sample_suffix for spec in EXPORT_SPECS.values()} - {""})
_EXPORT_FILES = {
    file
    for name, spec in EXPORT_SPECS.items()
    for file in (*spec.files, *spec.index_files, IDENTIFIER_MAP_FILE.format(format=name))
}
_DERIVED_FILES = {
    *(REPORT_FILE, MULTIQC_FILE, SUMMARY_FILE, ADDED_GENOME_FILE, *_EXPORT_FILES),
    *(*COHORT_TABLE_FILES, *PLATE_TABLE_FILES),
    *(PLATE_SUMMARY_FILE, RELATED_TABLE_FILE, WEIGHT_TABLE_FILE),
}


def is_derived_file(name: str) -> bool:
    """Return whether a file in a result directory is derived from the store, and so is replaced."""
    return name in _DERIVED_FILES or name.endswith(_SAMPLE_SUFFIXES)


def list_result_files(directory: Path) -> list[str]:
    """Return the name of the report, then those of the exports and optional tables that exist."""
    exports = sorted({*_EXPORT_FILES, *SAMPLE_DIRECTORIES, WEIGHT_TABLE_FILE})
    names = REPORT_FILE, *exports, RELATED_TABLE_FILE, PLATE_SUMMARY_FILE, *PLATE_TABLE_FILES
    return [name for name in names if (directory / name).exists()]
