"""Read Affymetrix CEL files (one scan of one array): text, binary and Command Console."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.errors import InputError
from allelo.formats.affymetrix import calvin
from allelo.formats.io.binary import BinaryCursor, read_signature
from allelo.formats.io.source import COMPRESSION_SUFFIX_PATTERN, Source, make_corruption_error
from allelo.numerics.array_types import Array, Booleans, Floats, Integers

CEL_TEXT_FORMAT = "Affymetrix CEL, text"
CEL_BINARY_FORMAT = "Affymetrix CEL, binary"
CEL_CALVIN_FORMAT = "Affymetrix CEL, Command Console"
MAX_ARRAY_CELLS = 1 << 24
"""SNP 6.0, among the largest arrays, has 6.9 million cells."""
MAX_CEL_BYTES = 1 << 29
CEL_SUFFIX_PATTERN = rf"(?i)\.cel({COMPRESSION_SUFFIX_PATTERN})?$"
CEL_BINARY_MAGIC = b"\x40\0\0\0\x04\0\0\0"
CEL_CELL_DTYPE = np.dtype([("mean", "<f4"), ("deviation", "<f4"), ("pixels", "<i2")])
CEL_COORDINATE_DTYPE = np.dtype([("x", "<i2"), ("y", "<i2")])

_EXTENSION_PATTERN = rf"(?i)(?<=.)(\.cel)?({COMPRESSION_SUFFIX_PATTERN})?$"
_TEXT_MAGIC = b"[CEL]"
_CALVIN_TYPES = (b"affymetrix-calvin-intensity", b"affymetrix-calvin-multi-intensity")
_COORDINATE_SCHEMA = pl.Schema({"x": pl.Int32, "y": pl.Int32})
_CELL_SCHEMA = pl.Schema(
    {"x": pl.Int32, "y": pl.Int32, "mean": pl.Float32, "deviation": pl.Float32, "pixels": pl.Int16}
)
_SECTION_HEADER = re.compile(rb"\s*NumberCells=(\d{1,10})\s+CellHeader=[^\n]*(?:\n|$)")
_MAX_INVALID_FRACTION = 0.01


@dataclass(frozen=True)
class Cel:
    """One scan. Arrays have shape (channels, cells); cell (x, y) has index ``y * n_columns + x``.

    Attributes
    ----------
    chip_type
        Empty if the file does not declare it.
    mean : float32
        The intensity of each cell. NaN where the stored value is negative or not finite.
    deviation : float32 or None
        The standard deviation over the cell's pixels, if stored.
    pixels : int16 or None
        The number of pixels in the cell, if stored.
    is_masked
        The cells that a user excluded, not those that the scanner's software lists as outliers.
    """

    format: str
    chip_type: str
    n_rows: int
    n_columns: int
    mean: Floats
    deviation: Floats | None
    pixels: Integers | None
    is_masked: Booleans


class _Channel(NamedTuple):
    """The columns stored for one channel. An absent column is empty."""

    mean: Array
    deviation: Array
    pixels: Array
    masked_x: Array
    masked_y: Array


def is_cel(source: Source) -> bool:
    """Return whether the file has a CEL signature, even if the rest is corrupt."""
    try:
        return _detect_format(read_signature(source)) is not None
    except InputError:
        # A corrupt compressed stream may yield no bytes at all, which leaves only the file name.
        if ".cel" in (suffix.lower() for suffix in source.file_name.suffixes):
            return True
        raise


def get_array_name(source: Source) -> str:
    """Return the file name without its CEL and compression suffixes."""
    return re.sub(_EXTENSION_PATTERN, "", source.file_name.name)


def read_cel(source: Source) -> Cel:
    """Read every cell of a scan. Raise `InputError` if any is missing."""
    cel = read_cel_or_header(source)
    if not cel.mean.size:
        cause = "this CEL file has a header but no intensities"
        raise InputError(source, cause, "Export it again from the scan")
    return cel


def read_cel_or_header(source: Source) -> Cel:
    """Read a scan. A Command Console file with empty tables gives arrays with zero cells."""
    if (cel_format := _detect_format(read_signature(source))) is None:
        raise InputError(source, "the file is empty, damaged or not a CEL file", "Copy it again")
    return _READERS[cel_format](source, source.read_bytes(MAX_CEL_BYTES))


def _detect_format(signature: bytes) -> str | None:
    if signature.startswith(_TEXT_MAGIC):
        return CEL_TEXT_FORMAT
    if signature.startswith(CEL_BINARY_MAGIC):
        return CEL_BINARY_FORMAT
    # Results and images use the same container. A truncated file may end within its content type.
    content_type = signature[calvin.CALVIN_CONTENT_TYPE_OFFSET :]
    is_scan = any(name.startswith(content_type[: len(name)]) for name in _CALVIN_TYPES)
    return CEL_CALVIN_FORMAT if signature.startswith(calvin.CALVIN_MAGIC) and is_scan else None


def _read_binary_cel(source: Source, data: bytes) -> Cel:
    cursor = BinaryCursor(source, data, "<")
    n_rows, n_columns, n_cells = cursor.read_numbers("8xiii")
    header = cursor.read_prefixed_bytes()
    # The specification stores columns first and the vendor's library rows, so the header decides.
    if _parse_shape(header) == (n_columns, n_rows):
        n_rows, n_columns = n_columns, n_rows
    shape = n_rows, n_columns
    _check_shape(source, shape, n_cells)
    cursor.read_prefixed_bytes()  # the algorithm
    cursor.read_prefixed_bytes()  # its parameters
    n_outliers, n_masked = cursor.read_numbers("4xII4x")
    cursor.section = "cells"
    cells = cursor.read_array(CEL_CELL_DTYPE, n_cells)
    cursor.section = "masked cells and outliers"
    masked = cursor.read_array(CEL_COORDINATE_DTYPE, n_masked)
    cursor.read_array(CEL_COORDINATE_DTYPE, n_outliers)
    channel = _Channel(cells["mean"], cells["deviation"], cells["pixels"], masked["x"], masked["y"])
    return _build_cel(source, CEL_BINARY_FORMAT, _parse_chip_type(header), shape, [channel])


def _read_text_cel(source: Source, data: bytes) -> Cel:
    header = data[: max(data.find(b"\n[INTENSITY]"), 0)]
    cells = _read_text_section(source, data, "INTENSITY", _CELL_SCHEMA)
    shape = _parse_shape(header)
    _check_shape(source, shape, len(cells))
    index = _compute_cell_indices(source, cells["x"].to_numpy(), cells["y"].to_numpy(), shape)
    if not (np.diff(index) == 1).all():
        if len(np.unique(index)) < len(index):
            raise make_corruption_error(source, "a cell is listed twice")
        cells = cells[np.argsort(index)]
    masked = _read_text_section(source, data, "MASKS", _COORDINATE_SCHEMA)
    _read_text_section(source, data, "OUTLIERS", _COORDINATE_SCHEMA)  # only to detect truncation
    channel = _Channel(*(column.to_numpy() for column in (*cells.drop("x", "y"), *masked)))
    return _build_cel(source, CEL_TEXT_FORMAT, _parse_chip_type(header), shape, [channel])


def find_text_section(
    source: Source, data: bytes, name: str
) -> tuple[re.Match[bytes], bytes] | None:
    """Return the header and the rows of the section ``[name]`` of a text CEL file.

    Group 1 of the header is the declared row count. An absent section gives None, except that
    ``INTENSITY`` is required.
    """
    title = f"\n[{name}]".encode()
    is_required = name == "INTENSITY"
    title_start = data.find(title) if is_required else data.rfind(title)
    if title_start < 0 and not is_required:
        return None
    header = _SECTION_HEADER.match(data, title_start + len(title)) if title_start >= 0 else None
    if header is None:
        raise make_corruption_error(source, f"the start of its [{name}] section is missing")
    stop = data.find(b"[", header.end())
    text = data[header.end() : stop if stop >= 0 else None]
    if stop < 0 and is_required:
        text = text[: text.rfind(b"\n") + 1]  # an unterminated line may end within a number
    return header, text.rstrip()


def _read_text_section(source: Source, data: bytes, name: str, schema: pl.Schema) -> pl.DataFrame:
    if not (section := find_text_section(source, data, name)):
        return pl.DataFrame(schema=schema)
    header, text = section
    n_declared, n_rows = int(header[1]), text.count(b"\n") + bool(text)
    if n_rows != n_declared:
        detail = f"its [{name}] section has {n_rows:,} cells and should have {n_declared:,}"
        raise make_corruption_error(source, detail)
    if not text:
        return pl.DataFrame(schema=schema)
    try:
        rows = pl.read_csv(
            text,
            has_header=False,
            separator="\t",
            quote_char=None,
            schema=schema,
            ignore_errors=True,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError as error:
        detail = f"its [{name}] section is not a table of numbers"
        raise make_corruption_error(source, detail) from error
    if any(column.has_nulls() for column in rows):
        row = rows.select(pl.any_horizontal(pl.all().is_null()).arg_max()).item()
        detail = f"this line should hold {len(schema)} numbers"
        line = data.count(b"\n", 0, header.end()) + row + 1
        raise make_corruption_error(source, detail, line=line)
    return rows


def _read_calvin_cel(source: Source, data: bytes) -> Cel:
    container = calvin.read_calvin(source, data)
    channels = [_read_calvin_channel(source, group) for group in get_channel_groups(container)]
    if not channels:
        raise make_corruption_error(source, "it has no table of intensities")
    sizes = (container.parameters.get(f"affymetrix-cel-{axis}") for axis in ("rows", "cols"))
    n_rows, n_columns = (size if isinstance(size, int) else 0 for size in sizes)
    if any(len(channel.mean) for channel in channels):
        for channel in channels:
            _check_shape(source, (n_rows, n_columns), len(channel.mean))
    chip_type = str(container.parameters.get("affymetrix-array-type", ""))
    return _build_cel(source, CEL_CALVIN_FORMAT, chip_type, (n_rows, n_columns), channels)


def get_channel_groups(container: calvin.CalvinFile) -> list[calvin.CalvinGroup]:
    """Return the groups that hold intensities, in the order of a CDF's channel indices."""
    groups = {name: group for name, group in container.groups.items() if "Intensity" in group}
    # Groups are named for their wavelengths, and a CDF's channel is an index into this list.
    wavelengths = str(container.parameters.get("affymetrix-channel-wavelength", "")).split(";")
    names = wavelengths if sorted(wavelengths) == sorted(groups) else list(groups)
    return [groups[name] for name in names]


def _read_calvin_channel(source: Source, group: calvin.CalvinGroup) -> _Channel:
    def get_column(table: str, field: str = "0") -> Array:
        if table not in group:
            return np.empty(0, np.int16)
        if field not in (group[table].rows.dtype.names or ()):
            raise make_corruption_error(source, f"its table {table!r} lacks a column")
        return np.asarray(group[table].rows[field])

    mean, deviation, pixels, masked_x = map(get_column, ("Intensity", "StdDev", "Pixel", "Mask"))
    return _Channel(mean, deviation, pixels, masked_x, get_column("Mask", "1"))


_READERS = {
    CEL_TEXT_FORMAT: _read_text_cel,
    CEL_BINARY_FORMAT: _read_binary_cel,
    CEL_CALVIN_FORMAT: _read_calvin_cel,
}


def _build_cel(
    source: Source,
    cel_format: str,
    chip_type: str,
    shape: tuple[int, int],
    channels: Sequence[_Channel],
) -> Cel:
    mean = np.array([channel.mean for channel in channels], np.float32)
    _mask_invalid_intensities(source, mean)
    is_masked = np.zeros(mean.shape, bool)
    if mean.size:
        for flags, channel in zip(is_masked, channels, strict=True):
            flags[_compute_cell_indices(source, channel.masked_x, channel.masked_y, shape)] = True

    def stack_columns(columns: list[Array], dtype: type) -> Array | None:
        if {len(column) for column in columns} - {0, mean.shape[1]}:
            detail = "its pixel statistics and intensities differ in number"
            raise make_corruption_error(source, detail)
        return np.array(columns, dtype) if all(map(len, columns)) else None

    deviation = stack_columns([channel.deviation for channel in channels], np.float32)
    pixels = stack_columns([channel.pixels for channel in channels], np.int16)
    return Cel(cel_format, chip_type, *shape, mean, deviation, pixels, is_masked)


def _mask_invalid_intensities(source: Source, mean: Floats) -> None:
    """Set negative and infinite values to NaN in place, or raise `InputError` if there are many.

    The formats have no checksum, but overwritten bytes seldom decode to plausible intensities.
    """
    if not mean.size or (mean.min() >= 0 and mean.max() < np.inf):
        return
    is_invalid = ~((mean >= 0) & (mean < np.inf))
    if (n_invalid := is_invalid.sum()) > _MAX_INVALID_FRACTION * mean.size:
        detail = f"{n_invalid:,} of its {mean.size:,} intensities are negative or not finite"
        raise make_corruption_error(source, detail)
    mean[is_invalid] = np.nan


def _check_shape(source: Source, shape: tuple[int, int], n_cells: int) -> None:
    declared = f"it states {shape[0]:,} rows and {shape[1]:,} columns"
    if min(shape) < 1 or shape[0] * shape[1] != n_cells:
        raise make_corruption_error(source, f"{declared}, but {n_cells:,} cells")
    if n_cells > MAX_ARRAY_CELLS:
        cause = f"{declared}, and the limit is {MAX_ARRAY_CELLS:,} cells"
        raise InputError(source, cause, "Copy or export it again")


def _compute_cell_indices(source: Source, x: Array, y: Array, shape: tuple[int, int]) -> Integers:
    if len(x) and not (0 <= x.min() <= x.max() < shape[1] and 0 <= y.min() <= y.max() < shape[0]):
        raise make_corruption_error(source, "it lists a cell that lies outside the array")
    return y.astype(np.int32) * shape[1] + x.astype(np.int32)


def _parse_shape(header: bytes) -> tuple[int, int]:
    """Return the ``Rows`` and ``Cols`` of a text header; 0 for an absent tag."""
    matches = (re.search(rb"(?:^|\s)%b=(\d{1,10})" % tag, header) for tag in (b"Rows", b"Cols"))
    n_rows, n_columns = (int(match[1]) if match else 0 for match in matches)
    return n_rows, n_columns


def _parse_chip_type(header: bytes) -> str:
    """Return the stem of the library file, ``CHIP_TYPE.1sq``, that the scanner's header names."""
    prefix, suffix, _ = header.partition(b".1sq")
    return re.split(rb"[\s\x14=]", prefix[-256:])[-1].decode("latin-1") if suffix else ""
