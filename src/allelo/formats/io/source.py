"""Open files, zip members and worksheets as decompressed byte streams."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, Any, cast

import fastexcel
from isal import isal_zlib
from xopen import xopen

from allelo.core.errors import InputError
from allelo.formats.io import workbooks

COMPRESSION_SUFFIX_PATTERN = r"\.(?:gz|bz2|xz|zst)"
"""Matches the extension of each compression format that a ``Source`` opens."""
RDML_SUFFIXES = (".rdml", ".rdm", ".lc96p")
"""The extensions of RDML's containers, the only archives that are opened within another."""

_BLOCK_BYTES = 1 << 24
_MAX_COMPRESSION_RATIO, _MIN_BOMB_BYTES = 100, 1 << 27
_READ_ERRORS: tuple[Any, ...] = (
    *(EOFError, OSError, RuntimeError, fastexcel.FastExcelError),
    *(zipfile.BadZipFile, lzma.LZMAError, zlib.error, isal_zlib.error),
)
_HEAD_BYTES = 1 << 12
_ZIP_MAGICS = workbooks.ZIP_MAGIC, b"PK\x07\x08"  # Bio-Rad's RDML files start with the second


@dataclass(frozen=True)
class Source:
    """A file, a member of a zip archive or a sheet of a workbook, plain or compressed.

    Attributes
    ----------
    path
        The path as the user gave it, which messages show.
    size
        The size in bytes of the file or archive member, before any further decompression.
    member, sheet
        The name of the part within an archive, and within a workbook.
    inner_member
        The name of the part within ``member``, if that is itself an archive.
    absolute_path
        The path that is opened, so that a worker in another directory reads the same file.
    """

    path: Path
    size: int
    member: str | None = None
    sheet: str | None = None
    inner_member: str | None = None
    absolute_path: Path = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "absolute_path", self.path.absolute())

    def __str__(self) -> str:
        part = ", ".join(filter(None, (self.member, self.inner_member, self.sheet)))
        return f"{self.path} ({part})" if part else f"{self.path}"

    @cached_property
    def identity(self) -> Hashable:
        """A key that is equal for all paths that resolve to this source."""
        return self.absolute_path.resolve(), self.member, self.inner_member, self.sheet

    @property
    def file_name(self) -> Path:
        """The path within the archive for a member, and ``path`` otherwise."""
        return Path(self.member) if self.member else self.path

    @property
    def stem(self) -> str:
        """The file's name without its directory, extension and compression suffix."""
        return Path(re.sub(f"{COMPRESSION_SUFFIX_PATTERN}$", "", self.file_name.name)).stem

    def read_prefix(self, n_bytes: int) -> bytes:
        """Return at most ``n_bytes`` decompressed bytes from the start; none for a worksheet."""
        if self.sheet is not None:
            return b""
        return self._head[:n_bytes] if n_bytes <= _HEAD_BYTES else self._read_once(n_bytes)

    @cached_property
    def _head(self) -> bytes:
        """The leading bytes, in which each binary format looks for its signature."""
        return self._read_once(_HEAD_BYTES)

    def _read_once(self, n_bytes: int) -> bytes:
        with self.open_bytes() as (stream, _):
            # read() would fill its whole buffer, and fail on corruption beyond the prefix.
            return cast(io.BufferedIOBase, stream).read1(n_bytes)

    def iter_byte_blocks(self, limit: int, size: int = _BLOCK_BYTES) -> Iterator[bytes]:
        """Yield decompressed blocks of ``size`` bytes; raise InputError beyond ``limit`` bytes."""
        n_read = 0
        with self.open_bytes() as (stream, _):
            while self.size <= limit and n_read <= limit:
                if not (block := stream.read(size)):
                    return
                n_read += len(block)
                yield block
        cause = f"it holds more than {limit:,} bytes, the limit for a file of its kind and size"
        raise InputError(self, cause, "Check that it is the file you meant")

    def read_bytes(self, limit: int) -> bytes:
        """Return the decompressed content, or raise InputError if it exceeds ``limit`` bytes.

        Measurements compress poorly, so large content with a compression ratio above 100 is
        rejected as a decompression bomb.
        """
        max_bytes = max(_MAX_COMPRESSION_RATIO * self.absolute_path.stat().st_size, _MIN_BOMB_BYTES)
        # An uncompressed file is read as one block, which join() does not copy.
        return b"".join(self.iter_byte_blocks(min(limit, max_bytes), max(self.size, 1 << 20)))

    @contextmanager
    def open_bytes(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Open the decompressed stream and the raw stream under it. A worksheet is read as CSV."""
        with translate_io_errors(self), ExitStack() as stack:
            raw: IO[bytes]
            if self.sheet is not None:
                status = self.absolute_path.stat()
                version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
                raw = io.BytesIO(
                    _convert_sheet(self.absolute_path, self.member, self.sheet, version)
                )
            elif self.member is not None:
                archive = stack.enter_context(zipfile.ZipFile(self.absolute_path))
                raw = stack.enter_context(archive.open(self.member))
                if self.inner_member is not None:
                    archive = stack.enter_context(zipfile.ZipFile(raw))
                    raw = stack.enter_context(archive.open(self.inner_member))
            else:
                raw = stack.enter_context(self.absolute_path.open("rb"))
            yield stack.enter_context(xopen(raw, "rb", threads=0)), raw


@lru_cache(maxsize=1)
def _convert_sheet(path: Path, member: str | None, sheet: str, _version: Hashable) -> bytes:
    """Return a sheet as CSV. It is cached, since detection opens it several times in a row."""
    content = Source(path, 0, member).read_bytes(workbooks.MAX_WORKBOOK_BYTES)
    return workbooks.convert_sheet_to_csv(content, sheet)


def list_sources(path: Path) -> list[Source]:
    """Return the readable parts of one file: itself, its archive members or its worksheets."""
    if not path.exists():
        raise InputError(path, "there is no such file", "Check the path")
    if not path.is_file():
        raise InputError(path, "this is not a regular file", "Give the path of a saved file")
    source = Source(path, path.stat().st_size)
    with translate_io_errors(path):
        with path.open("rb") as file:
            magic = file.read(len(workbooks.ZIP_MAGIC))
        if magic not in _ZIP_MAGICS:
            return _list_sheets(source) if magic == workbooks.COMPOUND_FILE_MAGIC else [source]
        with zipfile.ZipFile(path) as archive:
            if workbooks.is_xlsx_archive(archive):
                return _list_sheets(source)
            entries = _list_archive_files(archive)
    members = (Source(path, entry.file_size, member=entry.filename) for entry in entries)
    return [part for member in members for part in _list_member_parts(member)]


def _list_member_parts(member: Source) -> list[Source]:
    """Return the sheets of a workbook, the members of an RDML container, or else ``member``."""
    if _has_workbook_suffix(member):
        return _list_sheets(member)
    if member.file_name.suffix.lower() not in RDML_SUFFIXES:
        return [member]
    content = member.read_bytes(workbooks.MAX_WORKBOOK_BYTES)
    if not content.startswith(_ZIP_MAGICS):
        return [member]
    with translate_io_errors(member), zipfile.ZipFile(io.BytesIO(content)) as archive:
        return [
            replace(member, size=entry.file_size, inner_member=entry.filename)
            for entry in _list_archive_files(archive)
        ]


def _list_archive_files(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
    return [item for item in entries if not (item.is_dir() or is_hidden_path(Path(item.filename)))]


def _has_workbook_suffix(source: Source) -> bool:
    return source.file_name.suffix.lower() in workbooks.WORKBOOK_SUFFIXES


def _list_sheets(source: Source) -> list[Source]:
    """Return the sheets of ``source``, or itself if it is not a workbook."""
    with translate_io_errors(source):
        content = source.read_bytes(workbooks.MAX_WORKBOOK_BYTES)
        names = workbooks.list_sheet_names(
            source, content, has_xls_name=_has_workbook_suffix(source)
        )
    return [replace(source, sheet=name) for name in names] or [source]


def is_hidden_path(path: Path) -> bool:
    """Return whether a relative path is a dot file, macOS metadata or an Office lock file."""
    return any(part.startswith((".", "__MACOSX", "~$")) for part in path.parts if part != "..")


@contextmanager
def translate_io_errors(file: object) -> Iterator[None]:
    """Convert read and decompression errors to an InputError that names ``file``."""
    try:
        yield
    except PermissionError as error:
        cause = "permission to read is denied"
        raise InputError(file, cause, "Check its owner and mode") from error
    except _READ_ERRORS as error:
        raise make_corruption_error(file, str(error).partition("\n")[0]) from error


def make_corruption_error(file: object, detail: str, *, line: int | None = None) -> InputError:
    """Return the error for a truncated or corrupt ``file``."""
    cause = f"the file is cut short or damaged ({detail})"
    return InputError(file, cause, "Copy or export it again", line=line)
