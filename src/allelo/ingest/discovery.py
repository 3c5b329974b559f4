"""Find the input files of a run, and sort them by what they hold."""

import logging
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from allelo.core.atomic_files import TEMPORARY_SUFFIX
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import AlleloError, InputError
from allelo.core.formatting import format_count, truncate_list
from allelo.core.task_mapping import TaskMapper
from allelo.formats import detection
from allelo.formats.delimited.header_detection import (
    is_empty_text,
    is_truncated_in_preamble,
    iter_header_candidates,
)
from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.detection import ARRAY_DESIGN, INTENSITIES, MARKERS, PROBES, SAMPLES
from allelo.formats.intensities import NORMALISED_SCALE, IntensityStream, NoIntensitiesError
from allelo.formats.io.source import Source, is_hidden_path, list_sources, translate_io_errors
from allelo.formats.plates.cfx import OTHER_EXPORT_NAME
from allelo.formats.plates.layouts import read_sheet_layout
from allelo.ingest.annotation import AnnotationTable
from allelo.store.metadata import InputRecord
from allelo.store.result_directory import is_result_directory

logger = logging.getLogger(__name__)

type _Files = list[detection.DetectedFile[Any]]

_COMBINABLE_PLATFORMS = {"genomestudio", "plates", "table"}


@dataclass(frozen=True)
class IntensityInput:
    """Open intensities. Arrays in memory have no ``source``, and XML no ``table``."""

    name: str
    format: str
    intensities: IntensityStream
    table: DelimitedTable | None = None
    platform: detection.Platform = "table"
    source: Source | None = None


@dataclass
class InputSet:
    """The inputs of a run.

    Attributes
    ----------
    intensities, scans
        The tables of intensities, and the CEL, IDAT or GTC files. Only one of the two has items.
    other_files
        The marker files, sample sheets, CDFs and probe tables among them.
    """

    intensities: list[IntensityInput] = field(default_factory=list)
    scans: _Files = field(default_factory=list)
    other_files: _Files = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def select_files(self, kind: detection.ContentKind[Any]) -> _Files:
        """Return those of ``other_files`` that hold ``kind``."""
        return [file for file in self.other_files if file.format.kind is kind]

    @property
    def cel_files(self) -> list[Source]:
        return [scan.source for scan in self.scans if scan.format.platform == "affymetrix"]

    @property
    def cdf_files(self) -> list[Source]:
        return [file.source for file in self.select_files(ARRAY_DESIGN)]

    @property
    def cdf_file(self) -> Source:
        if len(self.cdf_files) != 1:
            cause = f"CEL files need one CDF, and there are {len(self.cdf_files)}"
            raise InputError(self.cel_files[0], cause, "Give their array's CDF with --markers")
        return self.cdf_files[0]

    @property
    def probe_tables(self) -> list[DelimitedTable]:
        return [file.table for file in self.select_files(PROBES) if file.table]

    @property
    def table_sources(self) -> list[Source]:
        return [item.source for item in self.intensities if item.source]

    @property
    def files(self) -> list[Path]:
        """The distinct paths of all inputs."""
        sources = self.table_sources + [file.source for file in self.scans + self.other_files]
        return list(dict.fromkeys(source.path for source in sources))

    @property
    def file_records(self) -> list[InputRecord]:
        """The name and format of each table and scan."""
        scans = [InputRecord(str(scan.source), scan.format.extension or "") for scan in self.scans]
        return [InputRecord(item.name, item.format) for item in self.intensities] + scans

    @property
    def platform(self) -> detection.Platform:
        """The platform whose ingester reads all the intensities; ``InputError`` if none does."""
        platforms = [item.platform for item in self.intensities]
        platforms += [scan.format.platform for scan in self.scans]
        if len(set(platforms)) == 1:
            return platforms[0]
        if set(platforms) <= _COMBINABLE_PLATFORMS:
            return "plates" if "plates" in platforms else "table"
        groups = ["table" if name in _COMBINABLE_PLATFORMS else name for name in platforms]
        first, other, *_ = dict(zip(groups, self.file_records, strict=True)).values()
        cause = f"{first.format} input cannot be called together with {other.name} ({other.format})"
        raise InputError(first.name, cause, "Call each platform in a separate run")

    @property
    def scale(self) -> str | None:
        """The units of the intensities, if a file declares them; ``InputError`` if they differ."""
        if self.platform == "illumina":
            return NORMALISED_SCALE
        names = {item.intensities.scale: item.name for item in reversed(self.intensities)}
        names.pop(None, None)
        if len(names) > 1:
            (scale, name), (other_scale, other_name), *_ = names.items()
            cause = f"its intensities are {scale}, but those of {other_name} are {other_scale}"
            raise InputError(name, cause, "Export all files with the same columns")
        return next(iter(names), None)

    def extract_array_designs(self, marker_paths: Sequence[Path]) -> list[Path]:
        """Adopt the CDFs and probe tables in ``marker_paths``, in place of any among the inputs.

        Return the paths that remain to be read as marker tables.
        """
        sources = [source for path in marker_paths for source in list_sources(path)]
        files = list(filter(None, map(detection.detect_format, sources)))
        designs = [file for file in files if file.format.kind in (ARRAY_DESIGN, PROBES)]
        if designs and not self.cel_files:
            cause = f"an {designs[0].format.name} is of use only with CEL files"
            raise InputError(designs[0].source, cause, MARKERS.remedy)
        kinds = {file.format.kind for file in designs}
        self.other_files = [file for file in self.other_files if file.format.kind not in kinds]
        self.other_files += designs
        consumed = {file.source.path.resolve() for file in designs}
        consumed -= {file.source.path.resolve() for file in files if file.format.kind is MARKERS}
        return [path for path in marker_paths if path.resolve() not in consumed]


class _SkippedSource(NamedTuple):
    """A source that a run cannot use. It has an ``error`` if its reader rejected it."""

    source: Source
    error: NoIntensitiesError | None = None


def discover_inputs(paths: Sequence[Path], columns: Mapping[str, str] | None = None) -> InputSet:
    """Detect the format of each file in ``paths``, including those in directories and archives.

    Every path must hold a usable file. Unusable files beside it are skipped with a diagnostic.
    ``columns`` gives the header's name for each role, for tables of no known format.
    """
    if not paths:
        raise AlleloError(f"No input was given. {INTENSITIES.remedy}.")
    inputs, formats = InputSet(), detection.build_format_list(columns)
    visited: dict[Hashable, _SkippedSource | None] = {}  # a file that is named twice is read once
    for path in paths:
        sources = find_input_sources(path)
        for source in sources:
            if source.identity not in visited:
                visited[source.identity] = _add_source(inputs, source, formats)
        skipped = list(filter(None, (visited[source.identity] for source in sources)))
        if len(skipped) == len(sources):
            raise _build_input_error(path, sources, skipped)
    skipped = list(filter(None, visited.values()))
    if not inputs.file_records:
        raise _build_input_error(paths[0], find_input_sources(paths[0]), skipped)
    logger.info("Found %d inputs of platform %s", len(inputs.file_records), inputs.platform)
    _check_no_heading_mistyped(skipped, inputs)
    _check_no_report_skipped(skipped, inputs)
    if (
        columns
        and inputs.intensities
        and formats[0].name not in {item.format for item in inputs.intensities}
    ):
        first = inputs.intensities[0]
        header = f" ({truncate_list(first.table.header, 12)})" if first.table else ""
        cause = f"its columns{header} do not include all of {', '.join(columns.values())}"
        raise InputError(first.name, cause, "Correct --column, or omit it: the format is known")
    workbooks = {(source.path, source.member) for source in inputs.table_sources}
    names = [source for source, _ in skipped if (source.path, source.member) not in workbooks]
    if names:
        count = format_count(len(names), "file")
        message = f"Skipped {count} without intensities: {truncate_list(names, 5)}."
        inputs.diagnostics.append(make_diagnostic("files_skipped", message, severity="info"))
    return inputs


def find_input_sources(path: Path) -> list[Source]:
    """Return the sources in a file, or in a directory's files at any depth.

    Hidden files and allelo's results are left out.
    """
    if not path.is_dir():
        return list_sources(path)
    with translate_io_errors(path):
        entries = sorted(path.iterdir())
    return [
        source
        for entry in entries
        if entry.suffix != TEMPORARY_SUFFIX
        and not (is_result_directory(entry) or is_hidden_path(Path(entry.name)))
        for source in find_input_sources(entry)
    ]


def read_annotation_tables(
    paths: Sequence[Path],
    inputs: InputSet,
    kind: detection.ContentKind[pl.DataFrame],
    map_tasks: TaskMapper = map,
) -> list[AnnotationTable]:
    """Read the tables of ``kind`` in ``paths`` or, if there is no path, those among ``inputs``."""
    files = _select_annotation_files(paths, inputs, kind)
    for table in filter(None, (file.table for file in files)):
        table.map_tasks = map_tasks
    return [
        AnnotationTable(
            str(file.source),
            file.read_content(),
            bool(paths),
            file.table.header if file.table else (),
            file.source,
        )
        for file in files
    ]


def read_plate_layouts(
    layout_paths: Sequence[Path], sample_paths: Sequence[Path], inputs: InputSet
) -> list[AnnotationTable]:
    """Read the wells of any sample sheet that lists them, and then the layout files."""
    layouts = read_annotation_tables(layout_paths, inputs, detection.LAYOUTS)
    if any(item.intensities.has_wells for item in inputs.intensities):
        return [
            AnnotationTable(str(sheet.source), rows, is_explicit=False)
            for sheet in _select_annotation_files(sample_paths, inputs, SAMPLES)
            if sheet.table and (rows := read_sheet_layout(sheet.table)) is not None
        ] + layouts
    if layouts and inputs.intensities:
        cause = "this layout names wells, and the intensities have none"
        raise InputError(layouts[0].name, cause, "Add a well column to them, or omit --layout")
    return layouts


def _select_annotation_files(
    paths: Sequence[Path], inputs: InputSet, kind: detection.ContentKind[Any]
) -> _Files:
    explicit = [file for path in paths for file in detection.detect_files_of_kind(path, kind)]
    return explicit or inputs.select_files(kind)


def _add_source(
    inputs: InputSet, source: Source, formats: detection.TextFormats
) -> _SkippedSource | None:
    """Add a source to ``inputs`` and return None, or return it as skipped."""
    file = detection.detect_scan_by_name(source) or detection.detect_format(source, formats)
    if file and file.format.extension:
        inputs.scans.append(file)
    elif file and file.format.kind in (MARKERS, SAMPLES, ARRAY_DESIGN, PROBES):
        inputs.other_files.append(file)
    elif file and file.format.kind is INTENSITIES:
        try:
            stream = file.read_content()
        except NoIntensitiesError as error:
            return _SkippedSource(source, error)
        name, platform = file.format.name, file.format.platform
        inputs.intensities.append(
            IntensityInput(str(source), name, stream, file.table, platform, source)
        )
    else:
        return _SkippedSource(source)
    return None


def _build_input_error(
    path: Path, sources: Sequence[Source], skipped: Sequence[_SkippedSource]
) -> InputError:
    reader_error = next((error for _, error in skipped if error), None)
    return reader_error or detection.build_wrong_kind_error(path, sources, INTENSITIES)


def _check_no_report_skipped(skipped: Sequence[_SkippedSource], inputs: InputSet) -> None:
    """Reject a skipped file that resembles the tables that were read: its samples would be lost."""
    names = [source.file_name for source in inputs.table_sources]
    patterns, suffixes = set(map(_mask_digits, names)), {name.suffix for name in names}
    for item in (item for item in skipped if not (item.source.sheet or item.source.inner_member)):
        source, name = item.source, item.source.file_name
        is_report = name.suffix in suffixes and not OTHER_EXPORT_NAME.search(name.stem)
        if _mask_digits(name) in patterns or (is_report and _is_truncated(source)):
            raise _build_input_error(source.path, [source], [item])


def _check_no_heading_mistyped(skipped: Sequence[_SkippedSource], inputs: InputSet) -> None:
    """Reject a file or sheet that has the name and all headings but one of a table that was read.

    It would be skipped, or pass for a sample sheet, and its intensities would be lost.
    """
    tables = {_mask_name(item.source): item.table for item in inputs.intensities if item.source}
    sheets = [source for source, _ in skipped if source.sheet]
    for source in (*sheets, *(file.source for file in inputs.other_files)):
        if table := tables.get(_mask_name(source)):
            for candidate in iter_header_candidates(source):
                missing = set(filter(None, table.keys)).difference(candidate.keys)
                if len(missing) == 1:
                    heading = table.header[table.keys.index(missing.pop())]
                    cause = f"it lacks the column {heading!r} of {table.source}"
                    raise candidate.make_error(cause, "Correct its header, or remove it")


def _mask_name(source: Source) -> str:
    return _mask_digits(source.file_name / (source.sheet or ""))


def _is_truncated(source: Source) -> bool:
    return is_empty_text(source) or is_truncated_in_preamble(source)


def _mask_digits(path: Path) -> str:
    return re.sub(r"\d+", "0", str(path))
