"""Group IDAT and GTC files into scans, name their samples, and read their raw intensities.

The causes and remedies of these errors are stored as sample failures.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import InputError
from allelo.core.formatting import format_count, format_name_list, truncate_list
from allelo.core.names import deduplicate_names
from allelo.formats.illumina.gtc import Gtc, is_gtc, read_gtc, read_gtc_sample_name
from allelo.formats.illumina.idat import Idat, read_idat
from allelo.formats.illumina.manifest import InfiniumAssay
from allelo.formats.io.source import COMPRESSION_SUFFIX_PATTERN, Source
from allelo.formats.sample_sheet import SAMPLE_ALIAS_COLUMNS
from allelo.ingest.annotation import AnnotationTable
from allelo.ingest.illumina.manifests import assign_normalisation_bins
from allelo.numerics.array_types import Booleans, Floats, Integers

RED, GREEN, GTC = "red", "green", "GTC"
_SCAN_SUFFIX = re.compile(rf"(?i)\.(idat|gtc)({COMPRESSION_SUFFIX_PATTERN})?$")
_CHANNEL_SUFFIX = re.compile(r"(?i)[ ._-](red|grn|green)$")
_BARCODE_AND_POSITION = re.compile(r"\d{7,}_(R\d+_?C\d+|[A-L](?![^\W_]))")
_GEO_ACCESSION = re.compile(r"GSM\d+")
_MIN_BEAD_COUNT = 2
_MIN_MARKER_COVERAGE = 0.95
_MIN_ALLELE_AGREEMENT = 0.98
_MAX_CHECKED_CALLS = 5000


class ScanFiles(NamedTuple):
    """One array's files by role: RED, GREEN, GTC, or None for an IDAT whose name has no colour."""

    stem: str
    files: dict[str | None, Source]

    @property
    def is_pair(self) -> bool:
        return RED in self.files and GREEN in self.files

    @property
    def source(self) -> Source:
        """The first file, by which messages name the scan."""
        return next(iter(self.files.values()))


def group_scan_files(sources: Sequence[Source]) -> list[ScanFiles]:
    """Group files by stem, and also by directory if a stem has several files of one role.

    A compressed copy, or the GTC that was made from an IDAT pair, is thus not a second sample.
    """
    by_stem: dict[str, list[tuple[str | None, Source]]] = defaultdict(list)
    for source in sources:
        stem, role = _parse_file_name(source)
        by_stem[stem].append((role, source))
    return [ScanFiles(stem, files) for stem in by_stem for files in _split_rescans(by_stem[stem])]


def _parse_file_name(source: Source) -> tuple[str, str | None]:
    """Return the stem and role. The extension is preferred, since the content may be damaged."""
    name = source.file_name.name
    suffix = _SCAN_SUFFIX.search(name)
    stem = name[: suffix.start()] if suffix else name
    if suffix[1].upper() == GTC if suffix else is_gtc(source):
        return stem, GTC
    if channel := _CHANNEL_SUFFIX.search(stem):
        return stem[: channel.start()], RED if channel[1].lower() == RED else GREEN
    return stem, None


def _split_rescans(files: list[tuple[str | None, Source]]) -> Iterable[dict[str | None, Source]]:
    if len(dict(files)) == len(files):
        return [dict(files)]
    by_directory: dict[object, dict[str | None, Source]] = defaultdict(dict)
    for role, source in files:
        archive = source.member and source.path
        by_directory[archive, source.file_name.parent].setdefault(role, source)
    return by_directory.values()


def assign_sample_names(
    scans: Sequence[ScanFiles], sheets: Sequence[AnnotationTable], diagnostics: list[Diagnostic]
) -> tuple[list[ScanFiles], pl.Series, list[AnnotationTable]]:
    """Match scans to the sample sheets by file stem, barcode, GEO accession or GTC sample name.

    Sheets that give barcodes and positions select their scans, since a chip may be shared.

    Returns
    -------
    scans
        In the order of the sheets, followed by any selected scans that no sheet lists.
    names
        The sample name of each of those scans.
    sheets
        With a distinct sample name for each scan that they list.
    """
    sheets = [_deduplicate_rescans(sheet, diagnostics) for sheet in sheets]
    entries = _index_sheet_rows(sheets)
    listed, unlisted = [], []
    for scan in scans:
        default_name = _read_default_name(scan)
        patterns = _BARCODE_AND_POSITION, _GEO_ACCESSION
        identifiers = [match[0] for pattern in patterns if (match := pattern.search(scan.stem))]
        keys = scan.stem, *identifiers, default_name
        if key := next(filter(entries.__contains__, keys), None):
            listed.append((_select_entry(key, entries[key], sheets), scan))
        else:
            _check_barcodes(sheets)
            unlisted.append((default_name, scan))
    matched_sheets = [sheets[index] for index in sorted({entry.sheet for entry, _ in listed})]
    if unlisted and matched_sheets and all(map(_has_scan_identifiers, matched_sheets)):
        stems = [scan.stem for _, scan in unlisted]
        message = (
            f"Left out {format_name_list(stems, 'scan')} that {matched_sheets[0].name} does not "
            "list. To call them, add their barcodes and positions to it."
        )
        diagnostics.append(make_diagnostic("files_skipped", message))
        unlisted = []
    listed.sort(key=itemgetter(0))
    sheets = _deduplicate_across_sheets(sheets, [entry for entry, _ in listed], diagnostics)
    named = [(sheets[entry.sheet].rows["sample"][entry.row], scan) for entry, scan in listed]
    named += unlisted
    return [scan for _, scan in named], pl.Series("sample", [name for name, _ in named]), sheets


class _SheetEntry(NamedTuple):
    """A row of the sample sheets, by the indices of its sheet and of itself."""

    sheet: int
    row: int


def _index_sheet_rows(sheets: Sequence[AnnotationTable]) -> dict[str, list[_SheetEntry]]:
    """Return the rows that have each key, in the first sheet and column that has it."""
    entries: dict[str, list[_SheetEntry]] = {}
    for index, sheet in enumerate(sheets):
        for column in *sheet.rows[SAMPLE_ALIAS_COLUMNS], sheet.rows["scan"].str.to_uppercase():
            column_entries: dict[str, list[_SheetEntry]] = {}
            for row, key in enumerate(column):
                column_entries.setdefault(key, []).append(_SheetEntry(index, row))
            entries = column_entries | entries
    return entries


def _select_entry(
    key: str, entries: Sequence[_SheetEntry], sheets: Sequence[AnnotationTable]
) -> _SheetEntry:
    """Return the first of one sheet's rows for a scan; raise if they name different samples."""
    sheet = sheets[entries[0].sheet]
    for entry in entries[1:]:
        first, other = (sheet.rows["sample"][item.row] for item in (entries[0], entry))
        if first != other:
            cause = f"scan {key} is listed as both {first!r} and {other!r}"
            line = sheet.rows["line"][entry.row]
            raise InputError(sheet.name, cause, "Correct one of its rows", line=line)
    return entries[0]


def _deduplicate_across_sheets(
    sheets: Sequence[AnnotationTable], listed: Sequence[_SheetEntry], diagnostics: list[Diagnostic]
) -> list[AnnotationTable]:
    """Rename the rows that share a sample name with another scan's row in another sheet.

    Samples are annotated by name, so they would all get the first sheet's sex, plate and well.
    The rows in ``listed`` are the first to keep their names.
    """
    keys = {
        index: sheet.rows.select("sample", pl.col("scan").str.to_uppercase()).rows()
        for index, sheet in enumerate(sheets)
        if _has_scan_identifiers(sheet)
    }
    if len(keys) < 2:
        return list(sheets)
    used = [keys[sheet][row] for sheet, row in listed if sheet in keys]
    distinct = list(dict.fromkeys(chain(used, *keys.values())))
    names = dict(zip(distinct, deduplicate_names([name for name, _ in distinct]), strict=True))
    if renamed := [names[key] for key in used if names[key] != key[0]]:
        count = format_count(len(renamed), "scan")
        message = f"Added a suffix to {count} named as in another sheet ({truncate_list(renamed)})."
        diagnostics.append(make_diagnostic("repeated_names", message, samples=renamed))
    sheets = list(sheets)
    for index, sheet_keys in keys.items():
        sample = pl.Series([names[key] for key in sheet_keys])
        alias = pl.when(pl.col("sample") == sample).then("alias")
        rows = sheets[index].rows.with_columns(sample=sample, alias=alias)
        sheets[index] = sheets[index]._replace(rows=rows)
    return sheets


def _has_scan_identifiers(sheet: AnnotationTable) -> bool:
    """Return whether every row of a sheet has a barcode and a position."""
    return bool(sheet.rows["scan"].str.contains("_", literal=True).all(ignore_nulls=False))


def _read_default_name(scan: ScanFiles) -> str:
    """Return the sample name in the scan's GTC file, or else its file stem."""
    if GTC in scan.files:
        with suppress(InputError):  # the damage is reported when the scan is read
            return read_gtc_sample_name(scan.files[GTC]) or scan.stem
    return scan.stem


def _deduplicate_rescans(sheet: AnnotationTable, diagnostics: list[Diagnostic]) -> AnnotationTable:
    """Rename the later rows of a sample that was run twice, so that each scan gets its own row."""
    names = sheet.rows["sample"]
    if sheet.rows["scan"].has_nulls() or sheet.rows["scan"].is_duplicated().any():
        return sheet
    unique_names = pl.Series(deduplicate_names(names.to_list()))
    if len(renamed := unique_names.filter(unique_names != names)):
        count = format_count(len(renamed), "repeated scan")
        message = f"Added a suffix to {count} in {sheet.name} ({truncate_list(renamed)})."
        diagnostics.append(make_diagnostic("repeated_names", message, samples=renamed))
    return sheet._replace(rows=sheet.rows.with_columns(sample=unique_names))


def _check_barcodes(sheets: Sequence[AnnotationTable]) -> None:
    for name, rows, *_ in sheets:
        if len(rounded := rows.filter(pl.col("scan").str.contains(r"(?i)\dE\+\d"))):
            cause = f"a spreadsheet has rounded the barcode of {rounded['scan'][0]}"
            remedy = "Enter the barcodes again, in cells formatted as text"
            raise InputError(name, cause, remedy, line=rounded["line"][0])


class ManifestMismatchError(InputError):
    """A valid scan of an array that the manifest does not describe."""


class _AddressIndex(NamedTuple):
    """The location of each marker's X and Y in the IDATs that list ``addresses``.

    ``indices`` has shape (markers, 2), and points into the red means followed by the green. The
    ``n_missing`` markers that lack a bead type point past both. ``control_indices``, of shape
    (2, controls), does the same for the red and green of each control.
    """

    addresses: Integers
    indices: Integers
    n_missing: int
    control_indices: Integers


class RawScan(NamedTuple):
    """Raw intensities.

    Attributes
    ----------
    markers : uint16, shape (markers, 2)
        X and Y. As in a GTC file, both are 0 where either was not measured.
    controls : float32, shape (2, control addresses)
        Red and green, NaN where not measured.
    """

    markers: Integers
    controls: Floats


class BeadLookup:
    """Reads the scans of one manifest, with the markers in the order of ``binning``."""

    def __init__(
        self, name: str, manifest: pl.DataFrame, control_addresses: Sequence[int] = ()
    ) -> None:
        self.name = name
        self.control_addresses = control_addresses
        self.manifest = manifest
        self.binning = assign_normalisation_bins(manifest)
        self._assays = manifest["assay"].to_numpy()[self.binning.order]
        self._unknown_colour_rows = np.flatnonzero(self._assays == InfiniumAssay.ONE_COLOUR)
        self._check_step = 1 + len(manifest) // _MAX_CHECKED_CALLS
        self._cached_index: _AddressIndex | None = None

    def read_scan(self, scan: ScanFiles) -> RawScan:
        """Read a scan. Controls are read from IDAT files only."""
        if scan.is_pair:
            return self._read_idat_pair(scan.files[RED], scan.files[GREEN])
        if GTC in scan.files:
            controls = np.full((2, len(self.control_addresses)), np.nan, np.float32)
            return RawScan(self._read_gtc(scan.files[GTC]), controls)
        if None in scan.files:
            remedy = "Name the two files NAME_Red.idat and NAME_Grn.idat"
            raise InputError(scan.files[None], "its name does not say which colour it is", remedy)
        colour, suffix = (GREEN, "Grn") if RED in scan.files else (RED, "Red")
        remedy = f"Put {scan.stem}_{suffix}.idat beside it"
        raise InputError(scan.source, f"the scan's {colour} channel is missing", remedy)

    def _read_idat_pair(self, red_file: Source, green_file: Source) -> RawScan:
        red, green = read_idat(red_file), read_idat(green_file)
        _check_pair(red_file, red, green)
        _, indices, n_missing, control_indices = self._index_addresses(red.addresses)
        n_types, n_markers = len(red.addresses), len(self.manifest)
        if n_missing > (1 - _MIN_MARKER_COVERAGE) * n_markers:
            content = f"{n_types:,} bead types, which cover {n_markers - n_missing:,}"
            raise self._build_mismatch_error(red_file, content)
        means = np.concatenate([red.mean, green.mean, np.zeros(1, np.uint16)])
        is_missing = (
            np.concatenate([red.n_beads, green.n_beads, np.zeros(1, np.uint8)]) < _MIN_BEAD_COUNT
        )
        means[is_missing] = 0
        raw = _gather_pairs(means, is_missing, indices)
        # An Infinium I marker has only background in its unused colour, so take the higher one.
        rows = self._unknown_colour_rows
        green_indices = np.minimum(indices[rows] + n_types, 2 * n_types)
        in_red, in_green = raw[rows], _gather_pairs(means, is_missing, green_indices)
        is_green = (in_green.sum(axis=1) > in_red.sum(axis=1)) & in_red.any(axis=1)
        raw[rows[is_green]] = in_green[is_green]
        controls = np.where(is_missing[control_indices], np.float32(np.nan), means[control_indices])
        return RawScan(raw, controls)

    def _index_addresses(self, addresses: Integers) -> _AddressIndex:
        """The last index is cached, since the scans of a run nearly always list the same beads."""
        if (cached := self._cached_index) and np.array_equal(cached.addresses, addresses):
            return cached
        is_infinium_i = self._assays != InfiniumAssay.TWO_COLOURS
        first, second = self.manifest["address_a", "address_b"].to_numpy()[self.binning.order].T
        indices = _find_indices(
            addresses, np.stack([first, np.where(is_infinium_i, second, first)])
        )
        is_missing, is_green = (indices < 0).any(axis=0), self._assays == InfiniumAssay.GREEN
        offsets = len(addresses) * np.stack([is_green, is_green | ~is_infinium_i])
        indices = np.where(is_missing, 2 * len(addresses), indices + offsets).T.copy()
        controls = _find_indices(addresses, np.array(self.control_addresses, np.int64))
        control_indices = np.where(
            controls < 0, 2 * len(addresses), [controls, controls + len(addresses)]
        )
        index = _AddressIndex(addresses.copy(), indices, int(is_missing.sum()), control_indices)
        self._cached_index = index
        return index

    def _read_gtc(self, file: Source) -> Integers:
        gtc = read_gtc(file)
        if len(gtc.x) != len(self.manifest):
            content = f"{len(gtc.x):,}, from {gtc.manifest or 'its manifest'}"
            raise self._build_mismatch_error(file, content)
        self._check_marker_order(file, gtc)
        return np.stack([gtc.x, gtc.y], axis=1).take(self.binning.order, axis=0)

    def _check_marker_order(self, file: Source, gtc: Gtc) -> None:
        """A GTC names no markers, so only its calls show whether the manifest was reordered."""
        if len(gtc.base_calls) != len(self.manifest):
            return
        calls, alleles = gtc.base_calls[:: self._check_step], self._top_alleles
        is_checked = (calls != ord("-")).all(axis=1) & alleles.all(axis=1)
        is_consistent = (calls[:, :, None] == alleles[:, None]).any(axis=2).all(axis=1)
        if is_consistent[is_checked].sum() < _MIN_ALLELE_AGREEMENT * is_checked.sum():
            content = "as many, but with other alleles or in another order"
            raise self._build_mismatch_error(file, content)

    @cached_property
    def _top_alleles(self) -> Integers:
        """The checked markers' alleles as bytes; 0 where the manifest gives no pair."""
        pairs = self.manifest["top_alleles"].gather_every(self._check_step)
        pairs = pairs.str.extract("^([ACGTDI]{2})$").fill_null("")
        return np.array(pairs.to_list(), "S2").view(np.uint8).reshape(-1, 2)

    def _build_mismatch_error(self, file: Source, content: str) -> ManifestMismatchError:
        cause = (
            f"the scan and {self.name} do not match: the manifest has "
            f"{len(self.manifest):,} markers, and the scan has {content}"
        )
        remedy = "Give the manifest of this array, in the same version"
        return ManifestMismatchError(file, cause, remedy)


def _gather_pairs(means: Integers, is_missing: Booleans, indices: Integers) -> Integers:
    """Return ``means[indices]``, with 0 for both values of a row if either is missing, and so 0."""
    pairs = means.take(indices)
    zeros = np.flatnonzero(pairs == 0)
    pairs[zeros[is_missing[indices.take(zeros)]] // 2] = 0
    return pairs


def _find_indices(values: Integers, keys: Integers) -> Integers:
    """Return the index of each key's first occurrence in ``values``, or -1."""
    table, queries = (pl.DataFrame({"key": a.ravel().astype(np.int64)}) for a in (values, keys))
    table = table.with_row_index().unique("key", keep="first")
    indices = queries.join(table, on="key", how="left", maintain_order="left")["index"]
    return indices.cast(pl.Int64).fill_null(-1).to_numpy().reshape(keys.shape)


def _check_pair(red_file: Source, red: Idat, green: Idat) -> None:
    red_array, green_array = (f"{idat.barcode}_{idat.position}" for idat in (red, green))
    if red_array != green_array:
        cause = f"it is a scan of {red_array}, and its green channel one of {green_array}"
    elif not np.array_equal(red.addresses, green.addresses):
        cause = "it lists other bead types than its green channel does"
    elif np.array_equal(red.mean, green.mean):
        cause = "it has the same intensities as its green channel"
    else:
        return
    raise InputError(red_file, cause, "Copy both files again")
