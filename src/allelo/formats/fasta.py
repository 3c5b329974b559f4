"""Random access to a reference genome in FASTA format, plain or compressed."""

import tempfile
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np

from allelo.core.errors import InputError
from allelo.core.task_mapping import TaskMapper
from allelo.formats.io.source import Source, list_sources, translate_io_errors
from allelo.numerics.array_types import Integers
from allelo.numerics.indexing import find_block_boundaries
from allelo.numerics.jit import compile_kernel, compile_subroutine

_MAX_GENOME_BYTES = 10**12
_BLOCK_BYTES = 1 << 19  # fits the cache
_PAGE_BYTES, _PAGES_PER_TASK = 1 << 12, 1 << 9
_BASES_PER_READ, _STRIDE_BYTES = 1 << 19, 128
_MAX_HEADER_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_SPACE, _HEADER_MARK, _UNKNOWN_BASE = b" >N"
_UPPER_CASE_MASK = np.uint8(0xDF)


class FastaReader(ABC):
    """An indexed FASTA file, which several threads may read at once.

    Attributes
    ----------
    path
        The file that errors name.
    lengths
        The number of bases of each sequence, by name.
    """

    def __init__(self, path: Path, sequences: Sequence[tuple[str, int]]) -> None:
        """Take the name and the length of each of the file's ``sequences``."""
        self.path, self.lengths = path, dict(sequences)
        self._name_counts = Counter(name for name, _ in sequences)

    def read_ranges(self, name: str, starts: Integers, stops: Integers) -> Integers:
        """Return the zero-based ranges [start, stop) of a sequence, joined as upper-case ASCII.

        Bases beyond the sequence are N.
        """
        if (count := self._name_counts[name]) > 1:
            raise InputError(self.path, f"{count} sequences are named {name}", "Keep one of them")
        sizes = stops - starts
        bases = np.full(sizes.sum(), _UNKNOWN_BASE, np.uint8)
        firsts, lasts = np.clip([starts, stops], 0, self.lengths[name])
        ranges = np.column_stack([firsts, lasts, np.cumsum(sizes) - stops + firsts])[firsts < lasts]
        ranges = ranges[np.argsort(ranges[:, 0])].astype(np.int64)
        groups = np.split(ranges, find_block_boundaries(ranges[:, 0], _BASES_PER_READ))
        with translate_io_errors(self.path):
            for group in filter(len, groups):
                text, position = self._read_text(name, int(group[0, 0]), int(group[:, 1].max()))
                if not _copy_ranges(text, position, group, bases):
                    raise EOFError("it became shorter while it was read")
        return bases

    @abstractmethod
    def _read_text(self, name: str, start: int, stop: int) -> tuple[Integers, int]:
        """Return uint8 text that covers a range, and the position of its first letter."""


class _PlainFastaReader(FastaReader):
    """An uncompressed file, with lines of any lengths.

    The index is the number of letters, which are all bytes but white space, before each page of the
    file. Tasks count them without the GIL, which pyfastx would hold for the whole genome.
    """

    def __init__(self, path: Path, plain_path: Path, map_tasks: TaskMapper) -> None:
        self._plain_path = plain_path
        first_pages = range(0, plain_path.stat().st_size // _PAGE_BYTES + 1, _PAGES_PER_TASK)
        counts, marks = zip(*map_tasks(partial(_scan_pages, plain_path), first_pages), strict=True)
        self._page_starts = np.cumsum(np.concatenate([[0], *counts]))
        headers = list(self._read_headers(np.concatenate(marks)))
        stops = [*(first for _, first, _ in headers[1:]), int(self._page_starts[-1])]
        self._starts = {name: start for name, _, start in headers}
        ranges = zip(headers, stops, strict=True)
        super().__init__(path, [(name, stop - start) for (name, _, start), stop in ranges])

    def _read_headers(self, marks: Integers) -> Iterator[tuple[str, int, int]]:
        """Yield each sequence's name, and the numbers of letters before and after its header."""
        with self._plain_path.open("rb") as file:
            for offset in marks.tolist():
                if offset < file.tell():  # the mark is within the last header
                    continue
                page, n_leading = divmod(offset, _PAGE_BYTES)
                file.seek(offset - n_leading)
                first = int(self._page_starts[page]) + _count_text_letters(file.read(n_leading))
                header = file.readline(_MAX_HEADER_BYTES)
                name, *_ = *header[1:].split(), b""
                yield name.decode(errors="replace"), first, first + _count_text_letters(header)

    def _read_text(self, name: str, start: int, stop: int) -> tuple[Integers, int]:
        origin = self._starts[name]
        letters = [origin + start, origin + stop - 1]
        first, last = (np.searchsorted(self._page_starts, letters, "right") - 1).tolist()
        text = _read_pages(self._plain_path, first, last + 1 - first)
        return text, int(self._page_starts[first]) - origin


class _GzipFastaReader(FastaReader):
    """A gzip file with regular lines, which pyfastx reads without a decompressed copy."""

    def __init__(self, path: Path, index_path: Path) -> None:
        import pyfastx  # optional, because it has no wheel for some supported platforms

        self._lock = threading.Lock()
        with translate_io_errors(path):
            self._file = pyfastx.Fasta(str(path), index_file=str(index_path))
            super().__init__(path, [(record.name, len(record)) for record in self._file])

    def _read_text(self, name: str, start: int, stop: int) -> tuple[Integers, int]:
        with self._lock:
            letters: str = self._file[name][start:stop].seq
        return np.frombuffer(bytearray(letters, "ascii", "replace"), np.uint8), start


@contextmanager
def open_fasta(path: Path, map_tasks: TaskMapper = map) -> Iterator[FastaReader]:
    """Index a FASTA file, without writing to its directory. ``map_tasks`` must be local.

    A compressed file that pyfastx cannot read is decompressed to the temporary directory.
    """
    sources = list_sources(path)
    if len(sources) != 1 or sources[0].member or sources[0].read_prefix(1) != b">":
        remedy = "Give --reference the genome's sequence, plain or compressed"
        raise InputError(path, "this is not a FASTA file", remedy)
    with path.open("rb") as file:
        magic = file.read(len(_GZIP_MAGIC))
    if magic.startswith(b">"):
        yield _PlainFastaReader(path, path, map_tasks)
        return
    with tempfile.TemporaryDirectory(prefix="allelo-", ignore_cleanup_errors=True) as directory:
        if magic == _GZIP_MAGIC and find_spec("pyfastx") and not _has_irregular_lines(sources[0]):
            yield _GzipFastaReader(path, Path(directory, "index"))
            return
        with (copy_path := Path(directory, "genome")).open("wb") as copy:
            copy.writelines(sources[0].iter_byte_blocks(_MAX_GENOME_BYTES, _BLOCK_BYTES))
        yield _PlainFastaReader(path, copy_path, map_tasks)


def _read_pages(path: Path, first_page: int, n_pages: int) -> Integers:
    """Return the pages' bytes, which are 0 beyond the end of the file."""
    data = np.empty(n_pages * _PAGE_BYTES, np.uint8)
    with path.open("rb") as file:
        file.seek(first_page * _PAGE_BYTES)
        data[file.readinto(data.data) :] = 0
    return data


def _scan_pages(path: Path, first_page: int) -> tuple[Integers, Integers]:
    """Return the number of letters in each of a task's pages, and the file offset of each ``>``."""
    text, counts = _read_pages(path, first_page, _PAGES_PER_TASK), np.empty(_PAGES_PER_TASK, int)
    marks = (
        np.flatnonzero(text == _HEADER_MARK) if _count_page_letters(text, counts) else counts[:0]
    )
    return counts, first_page * _PAGE_BYTES + marks


@compile_kernel
def _count_page_letters(text: Integers, counts: Integers) -> bool:
    """Fill ``counts``, and return whether ``text`` has a ``>``."""
    has_mark = False
    for i in range(len(text)):
        has_mark |= text[i] == np.uint8(_HEADER_MARK)
    for page in range(len(counts)):
        counts[page] = _count_letters(text[page * _PAGE_BYTES :][:_PAGE_BYTES])
    return has_mark


@compile_kernel
def _copy_ranges(text: Integers, position: int, ranges: Integers, bases: Integers) -> bool:
    """Copy sorted ranges of the letters of ``text``, and return whether it held them all.

    A row of ``ranges`` is a start, a stop and an offset in ``bases``. The first letter of ``text``
    is at ``position``.
    """
    for row in range(len(ranges)):
        start, stop, target = ranges[row, 0], ranges[row, 1], ranges[row, 2]
        while len(text):
            count = _count_letters(text[:_STRIDE_BYTES])
            if position + count > start:
                break
            text, position = text[_STRIDE_BYTES:], position + count
        offset, current = 0, position
        while current < stop:
            if offset == len(text):
                return False
            if text[offset] > _SPACE:
                if current >= start:
                    bases[target + current - start] = text[offset] & _UPPER_CASE_MASK
                current += 1
            offset += 1
    return True


@compile_subroutine
def _count_letters(text: Integers) -> int:
    count = np.int16(0)  # narrow, so that more fit in a vector
    for i in range(len(text)):
        count = np.int16(count + (text[i] > np.uint8(_SPACE)))
    return int(np.int64(count))


def _count_text_letters(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) > _SPACE))


def _has_irregular_lines(source: Source) -> bool:
    """Return whether a sequence has a line longer than the one before, which pyfastx misreads.

    This reads to the end, since pyfastx also takes a truncated gzip file for a shorter genome.
    """
    starts, is_sequence = np.empty(0, np.int64), np.empty(0, bool)
    offset, last_byte, is_irregular = 0, b"\n", False
    for block in chain(source.iter_byte_blocks(_MAX_GENOME_BYTES, _BLOCK_BYTES), [b"\n>"]):
        data = np.frombuffer(last_byte + block, np.uint8)
        block_starts = np.flatnonzero(data[:-1] == ord("\n"))
        starts = np.append(starts[-2:], offset + block_starts)
        is_sequence = np.append(is_sequence[-2:], data[block_starts + 1] != ord(">"))
        is_irregular |= bool(
            ((np.diff(starts, 2) > 0) & is_sequence[:-2] & is_sequence[1:-1]).any()
        )
        offset, last_byte = offset + len(block), data[-1:].tobytes()
    return is_irregular
