"""Read GenomeStudio's text exports: the Final Report, the Full Data Table and GEO's copies.

Truncation at a line boundary leaves every row of a report valid, so rows are also counted.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import InputError
from allelo.core.formatting import format_count
from allelo.formats import intensities, marker_table
from allelo.formats.column_names import (
    MARKER_KEYS,
    SAMPLE_KEYS,
    TOTAL_ROW_NAMES,
    WELL_KEYS,
    ChannelColumns,
    iter_channel_columns,
)
from allelo.formats.delimited.block_parser import ColumnSelection, RowBlock
from allelo.formats.delimited.row_normaliser import TRUNCATION_REMEDY
from allelo.formats.delimited.table import DelimitedTable, normalise_column_name
from allelo.formats.intensities import DeclaredSize
from allelo.formats.io.source import Source
from allelo.formats.long_table import convert_rows

_SAMPLE_KEYS = ("sampleid", "samplename", "sampleindex")
_REPORT_KEYS = {"marker": ("snpname", *MARKER_KEYS), "sample": (*_SAMPLE_KEYS, *SAMPLE_KEYS)}
_FIELD = r"([xy][ ._]?raw|raw[ ._]?[xy]|signal[ ._]?[ab]|x|y|theta|r|gtype)"
_SAMPLE_COLUMN = re.compile(rf"(?i)(.+?)\.{_FIELD}")
_RENAMED_SAMPLE_COLUMN = re.compile(rf"(?i)(?!allele)(.+?)[ ._:-]+{_FIELD}")
_GEO_NAME_KEY = "idref"
_GEO_ACCESSION = re.compile(r"GSM\d+")
_MIN_RAW_INTENSITY = 100
_REMEDY = "Export it again from GenomeStudio with the columns X and Y (or X Raw and Y Raw)"


def is_final_report(table: DelimitedTable) -> bool:
    """Return whether the header is that of a Final Report in the standard layout.

    Below GenomeStudio's preamble, the columns may have been renamed.
    """
    if len(table.find_columns(_REPORT_KEYS)) < len(_REPORT_KEYS):
        return False
    has_own_names = "snpname" in table.keys and table.find_column(*_SAMPLE_KEYS) is not None
    has_dyes = any(pair.has_dye_names for pair in iter_channel_columns(table))
    return (has_own_names and not has_dyes) or _has_report_preamble(table)


def is_matrix_report(table: DelimitedTable) -> bool:
    """Return whether the header is that of a Final Report in the matrix layout."""
    return len(table.header) > 1 and table.header[0] == "" and _has_report_preamble(table)


def _has_report_preamble(table: DelimitedTable) -> bool:
    keys = map(normalise_column_name, table.preamble_lines)
    return any(key.startswith(("gsgtversion", "bsgtversion")) for key in keys)


def is_full_data_table(table: DelimitedTable) -> bool:
    """Return whether the header has marker names and columns such as ``SAMPLE.X``."""
    return _find_name_column(table) is not None and bool(_group_sample_columns(table))


def is_geo_table(table: DelimitedTable) -> bool:
    """Return whether the header is that of a GEO table of one sample or many."""
    return _GEO_NAME_KEY in table.keys and table.find_column(*SAMPLE_KEYS) is None


def read_final_report(table: DelimitedTable) -> intensities.IntensityStream:
    """Read a Final Report as a long table."""
    if (channels := _choose_channels(table)) is None:
        _reject_export(table, "this Final Report has no intensities")
    table.check_unique_columns(channels.get_indices(table))
    names = table.find_columns(_REPORT_KEYS)
    size = intensities.DeclaredSize(*map(table.parse_declared_count, ["Num SNPs", "Num Samples"]))
    return intensities.IntensityStream(
        _select_blocks(table, names, channels.get_indices(table), channels),
        scale=_get_scale(channels),
        declared_size=size if size.n_markers else None,
    )


def reject_matrix_report(table: DelimitedTable) -> NoReturn:
    """Raise NoIntensitiesError, because only the standard layout has intensities."""
    _reject_export(table, "this Final Report has the matrix layout, which has no intensities")


def read_full_data_table(table: DelimitedTable) -> intensities.IntensityStream:
    """Read a Full Data Table as a wide table, pairing the channel columns by sample name."""
    if (layout := _pair_sample_columns(table, _group_sample_columns(table))) is None:
        _reject_export(table, "this Full Data Table has no intensities")
    return _read_wide_table(table, layout, _get_scale(layout.channels))


def read_geo_table(table: DelimitedTable) -> intensities.IntensityStream:
    """Read a series' matrix of signals, or the table of one sample, which its file's name names.

    Submitters call raw intensities X and Y too, so the values decide the scale.
    """
    if channels := _choose_channels(table):
        table.check_unique_columns(channels.get_indices(table))  # or later samples would be lost
        accession = _GEO_ACCESSION.search(table.source.stem)
        sample = accession[0] if accession else table.source.stem
        layout: _WideLayout | None = _WideLayout([sample], channels.get_indices(table), channels)
    else:
        layout = _pair_sample_columns(table, _group_sample_columns(table))
    if layout is None:
        cause = "this GEO table has no intensities of the two alleles"
        remedy = "Give the series' signal intensities or IDAT files, from its supplementary files"
        raise intensities.NoIntensitiesError(table.source, cause, remedy, line=table.header_line)
    cells = (cell for column in layout.columns[:2] for cell in table.get_first_cells(column))
    is_raw = any(cell.isdecimal() and int(cell) >= _MIN_RAW_INTENSITY for cell in cells)
    return _read_wide_table(
        table, layout, intensities.RAW_SCALE if is_raw else _get_scale(layout.channels)
    )


class _WideLayout(NamedTuple):
    """``columns`` has the indices of the two ``channels`` of each of ``samples`` in turn."""

    samples: list[str]
    columns: list[int]
    channels: ChannelColumns


def _read_wide_table(
    table: DelimitedTable, layout: _WideLayout, scale: str
) -> intensities.IntensityStream:
    names = {"marker": _find_name_column(table) or 0}
    blocks = _select_blocks(table, names, layout.columns, layout.channels)
    return intensities.IntensityStream(blocks, samples=layout.samples, scale=scale)


def _find_name_column(table: DelimitedTable) -> int | None:
    """Return the index of the markers' names. R writes them as row names, without a heading."""
    index = table.find_column(*marker_table.MARKER_NAME_KEYS)
    return 0 if index is None and table.header[0] == "" else index


def _group_sample_columns(table: DelimitedTable) -> dict[str, list[tuple[str, int]]]:
    """Return the sample name and column index of each column such as ``SAMPLE.X``, by field.

    Separators other than the point count only for several samples, or in a GEO table.
    """
    if table.find_column(*SAMPLE_KEYS, *WELL_KEYS) is not None:
        return {}
    for pattern in _SAMPLE_COLUMN, _RENAMED_SAMPLE_COLUMN:
        columns: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for index, column in enumerate(table.header):
            if match := pattern.fullmatch(column):
                columns[normalise_column_name(match[2])].append((match[1], index))
        min_samples = 1 if pattern is _SAMPLE_COLUMN or _GEO_NAME_KEY in table.keys else 2
        if any(len(samples) >= min_samples for samples in columns.values()):
            return columns
    return {}


def _pair_sample_columns(
    table: DelimitedTable, columns: dict[str, list[tuple[str, int]]]
) -> _WideLayout | None:
    if (channels := _choose_channels(replace(table, header=list(columns)))) is None:
        return None
    first, second = sorted(columns[channels.first]), sorted(columns[channels.second])
    excess = Counter(name for name, _ in first)
    excess.subtract(name for name, _ in second)
    if unpaired := next((name for name, count in excess.items() if count), None):
        raise table.make_error(f"sample {unpaired!r} has only one of its two channels", _REMEDY)
    pairs = sorted(zip(first, second, strict=True), key=lambda pair: pair[0][1])
    samples = [name for (name, _), _ in pairs]
    return _WideLayout(samples, [index for pair in pairs for _, index in pair], channels)


def _choose_channels(table: DelimitedTable) -> ChannelColumns | None:
    """Prefer GenomeStudio's normalised intensities, in any form, to raw ones."""
    return min(iter_channel_columns(table), key=lambda pair: pair.is_raw, default=None)


def _get_scale(channels: ChannelColumns) -> str:
    return intensities.RAW_SCALE if channels.is_raw else intensities.NORMALISED_SCALE


def _reject_export(table: DelimitedTable, cause: str) -> NoReturn:
    raise intensities.NoIntensitiesError(table.source, cause, _REMEDY, line=table.header_line)


def _select_blocks(
    table: DelimitedTable, names: dict[str, int], numbers: Sequence[int], channels: ChannelColumns
) -> intensities.TableBlocks:
    text = names | marker_table.find_marker_annotation_columns(table)
    convert = partial(_convert_rows, table.source, channels)
    return intensities.TableBlocks(table, ColumnSelection(text, numbers, list(names)), convert)


def _convert_rows(
    source: Source, channels: ChannelColumns, block: RowBlock
) -> intensities.IntensityBlock:
    if block.text["marker"][-1].casefold() in TOTAL_ROW_NAMES:
        line = block.text["line"][-1]
        raise InputError(source, "this is a row of totals", "Delete it", line=line)
    return convert_rows(source, channels, block)


class ReportRowCounts(NamedTuple):
    """A report's file name, the size in its preamble and the number of rows of each sample."""

    name: str
    declared_size: DeclaredSize
    n_rows: Counter[str]


def check_report_completeness(reports: Sequence[ReportRowCounts]) -> list[Diagnostic]:
    """Raise InputError if a sample has fewer rows than the others; return other shortfalls.

    Reports with the same declared size are treated as one export. A count below the declared one
    is only a warning, because users filter reports without updating the preamble.
    """
    exports: dict[DeclaredSize, list[ReportRowCounts]] = defaultdict(list)
    for report in reports:
        exports[report.declared_size].append(report)
    diagnostics = []
    for declared, export in exports.items():
        totals: Counter[str] = Counter()
        for report in export:
            totals.update(report.n_rows)
        n_markers = _count_markers(export, totals, declared.n_markers)
        if n_markers < declared.n_markers:
            message = (
                f"Final Reports have {format_count(n_markers, 'marker')} a sample where their "
                f"headers say {declared.n_markers:,}. Unless filtered, they are truncated."
            )
            diagnostics.append(make_diagnostic("fewer_markers_than_declared", message))
        if (n_scans := totals.total() // n_markers) < declared.n_samples:
            message = (
                f"Final Reports have {format_count(n_scans, 'sample')} where their headers say "
                f"{declared.n_samples:,}. Unless you selected them, a file is missing or truncated."
            )
            diagnostics.append(make_diagnostic("fewer_samples_than_declared", message))
    return diagnostics


def _count_markers(export: Sequence[ReportRowCounts], totals: Counter[str], n_declared: int) -> int:
    """Return the number of rows per scan. ``totals`` counts each sample's rows in all files."""
    counts = [count for report in export for count in report.n_rows.values()]
    if len(set(totals.values())) == 1 and (total := max(totals.values())) <= n_declared:
        return total  # the files may be split by marker
    min_count, expected = min(counts), min(max(counts), n_declared)
    if 2 * counts.count(min_count) > len(counts) and not any(n % min_count for n in counts):
        return min(min_count, n_declared)  # a minority of samples were scanned more than once
    for name, _, n_rows in export:
        sample, count = n_rows.most_common()[-1]
        if count < expected:
            cause = f"sample {sample!r} has {count:,} of {format_count(expected, 'marker')}"
            raise InputError(name, cause, TRUNCATION_REMEDY)
    return expected
