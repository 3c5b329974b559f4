"""The options of a run, validated before any work starts."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from allelo.core.choices import REPAIR_MODES
from allelo.core.errors import AlleloError, InputError, check_choice
from allelo.core.method_specs import DEFAULT_METHOD, METHOD_SPECS
from allelo.core.parameters import parse_parameters
from allelo.core.species import SPECIES
from allelo.core.task_mapping import TaskMapper
from allelo.curation.decision_log import DECISION_LOG_FILE
from allelo.export.context import ExportOptions
from allelo.export.dispatch import check_export_options
from allelo.formats.detection import MARKERS
from allelo.formats.illumina.egt import is_egt, read_egt
from allelo.formats.intensities import NORMALISED_SCALE
from allelo.formats.io.source import list_sources
from allelo.formats.name_lists import Selection
from allelo.genetics.genotypes import MAX_PLOIDY
from allelo.genetics.sex_systems import SexSystem
from allelo.ingest.annotation import AnnotationTable
from allelo.ingest.discovery import InputSet, read_annotation_tables
from allelo.ingest.illumina.manifests import select_manifests
from allelo.methods.base import load_method
from allelo.methods.pretrained.egt_model import ClusterFile
from allelo.methods.pretrained.model_file import is_model_file
from allelo.methods.pretrained.result_model import (
    check_model_result,
    open_result_or_model_file,
    read_model_method,
)
from allelo.store.cohort import Cohort
from allelo.store.metadata import CallSettings, RunMetadata, RunOptions
from allelo.store.result_directory import STORE_NAME, get_result_directory


@dataclass(frozen=True)
class RunConfig(CallSettings):
    """What a run is asked to do. ``allelo.call`` documents the fields that it shares.

    Attributes
    ----------
    marker_files, markers
        The files of marker tables that were named explicitly, and any tables in memory.
    files
        All marker, sample and layout files that were named explicitly.
    content_hash
        Identifies inputs that are not files.
    has_output_files
        Whether to derive tables, the report and exports from the store.
    """

    inputs: InputSet
    samples: Sequence[AnnotationTable]
    method: str
    threshold: float | None
    parameters: Mapping[str, object] = field(default_factory=dict)
    marker_files: Sequence[Path] = ()
    markers: Sequence[AnnotationTable] = ()
    layouts: Sequence[AnnotationTable] = ()
    selection: Selection = field(default_factory=Selection)
    model: Path | None = None
    known: Path | None = None
    repair: str = REPAIR_MODES[0]
    rectangles: Path | None = None
    reference: Path | None = None
    validator: Path | None = None
    exports: Sequence[str] | None = ()
    export_options: ExportOptions = ExportOptions()  # noqa: RUF009
    files: Sequence[Path] = ()
    content_hash: str = ""
    has_output_files: bool = True

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHOD_SPECS)
        check_choice("repair", self.repair, REPAIR_MODES)
        if self.ploidy is not None and self.ploidy not in range(2, MAX_PLOIDY + 1):
            raise AlleloError(f"ploidy {self.ploidy} is out of range: 2 <= ploidy <= {MAX_PLOIDY}.")
        if self.species is not None:
            check_choice("species", self.species, SPECIES)
        if self.sex_chromosomes is not None:
            SexSystem.from_option(self.sex_chromosomes)
        if not self.inputs.cel_files and METHOD_SPECS[self.method].requires_cel_files:
            raise AlleloError(
                f"Method {self.method} runs only on CEL files. Choose another method."
            )
        if not self.inputs.cel_files and (self.rectangles or self.repair.startswith("impute")):
            raise AlleloError("Only CEL files can be repaired. Omit --repair and --rectangles.")
        formats = self.exports and [name for name in self.exports if name != "none"]
        check_export_options(formats, self.export_options, has_reference=self.reference is not None)
        if self.threshold is not None and not 0.5 < self.threshold <= 1:
            raise AlleloError(f"threshold {self.threshold} is out of range: 0.5 < threshold <= 1.")

    @property
    def input_paths(self) -> list[Path]:
        """Every file or result that the run reads."""
        optional = self.model, self.rectangles, self.known, self.reference, self.validator
        return [*self.inputs.files, *self.files, *self.selection.paths, *filter(None, optional)]

    def read_marker_tables(self, map_tasks: TaskMapper) -> list[AnnotationTable]:
        """Return ``markers`` and the tables in the files, whose blocks ``map_tasks`` parses.

        They are not kept here, so that the run can free them: a manifest is a third of the memory
        that a large array needs.
        """
        tables = read_annotation_tables(self.marker_files, self.inputs, MARKERS, map_tasks)
        return [*self.markers, *tables]

    def resolve_method(self) -> Self:
        """Return the configuration with the method of ``model``, unless another was chosen."""
        if self.model is None or self.method != DEFAULT_METHOD:
            return self
        return replace(self, method=read_model_method(self.model))

    def open_model(
        self, marker_tables: Sequence[AnnotationTable], scratch_directory: Path
    ) -> Cohort | ClusterFile | None:
        """Open ``model``, and make the checks on it that need no intensities."""
        if self.model is None:
            return None
        if not self.model.is_file() or is_model_file(self.model):
            result = open_result_or_model_file(self.model, scratch_directory)
            check_model_result(result, self.model, self.method, self.inputs.scale)
            return result
        if (source := next(filter(is_egt, list_sources(self.model)), None)) is None:
            remedy = "Give an EGT file, clusters.allelo, or the output directory of allelo call"
            raise InputError(
                self.model, "this is not an Illumina cluster file or a model file", remedy
            )
        if not METHOD_SPECS[self.method].uses_default_clusters:
            cause = f"a cluster file serves only the default caller, not {self.method}"
            raise InputError(source, cause, "Omit --method")
        if self.inputs.cel_files or self.inputs.scale not in (None, NORMALISED_SCALE):
            cause = "its clusters are in Illumina's normalised intensities, and the input is not"
            raise InputError(source, cause, "Give IDAT or GTC files, or the columns X and Y")
        cluster_file = ClusterFile(str(source), read_egt(source))
        for manifest in select_manifests([table for table in marker_tables if table.is_explicit]):
            cluster_file.find_marker_rows(manifest.rows["marker"])
        return cluster_file

    def build_metadata(self, marker_tables: Sequence[AnnotationTable]) -> RunMetadata:
        """Return what the store records about the run, with every default filled in."""
        inputs, spec = self.inputs, METHOD_SPECS[self.method]
        is_apex = inputs.platform == "apex"
        designs = [*inputs.cdf_files, *(table.source for table in inputs.probe_tables)]
        options = RunOptions(
            self.method,
            self.threshold or (spec.apex_threshold if is_apex else None) or spec.default_threshold,
            parse_parameters(
                self.method, load_method(self.method).parameter_class, self.parameters
            ),
            marker_files=[*map(str, designs), *(table.name for table in marker_tables)],
            sample_files=[table.name for table in self.samples],
            layout_files=[table.name for table in self.layouts],
            model=_format_path(self.model),
            repair=self.repair if inputs.cel_files else None,
            rectangles=_format_path(self.rectangles),
            known=_format_path(self.known),
            reference=_format_path(self.reference),
            validator=_format_path(self.validator),
            strand=self.export_options.strand,
            **self.get_settings(),
        )
        return RunMetadata(inputs.file_records, options, inputs.scale)

    def compute_fingerprint(self, metadata: RunMetadata) -> str:
        """Return a hash of the version, the options and the state of every input file."""
        states = list(map(_read_file_states, self.input_paths))
        parts = metadata.to_json(), states, self.exports, self.export_options, self.content_hash
        names = [item and item.columns for item in self.selection.name_lists]
        return hashlib.sha256(json.dumps([parts, names]).encode()).hexdigest()


def _format_path(path: Path | None) -> str | None:
    return str(path) if path else None


def _read_file_states(path: Path) -> list[tuple[str, int, int, int]]:
    """Return the size and times of a file or result. A copy can preserve mtime, but not ctime."""
    parts = [get_result_directory(path) / name for name in (STORE_NAME, DECISION_LOG_FILE)]
    stats = [part.stat() for part in (parts if path.is_dir() else [path]) if part.exists()]
    return [
        (str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats
    ]
