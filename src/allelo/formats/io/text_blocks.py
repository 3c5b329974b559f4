"""Stream a source's text as UTF-8 blocks that end at line boundaries."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat, takewhile
from pathlib import Path
from typing import Any

from allelo.core.errors import InputError
from allelo.formats.io.decoding import Transcoder
from allelo.formats.io.source import Source, translate_io_errors

MAX_LINE_BYTES = 64 << 20
"""Several times the length of a line in a Full Data Table of 100,000 samples."""
TEXT_BLOCK_BYTES = 8 << 20

_MAX_CELL_BYTES = 1 << 17
_SMALL_BLOCK_BYTES = 1 << 16
_FIRST_BLOCK_BYTES = 1 << 18  # no other block can be parsed until the first has been
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass(frozen=True)
class TextBlock:
    """Complete lines of UTF-8.

    Attributes
    ----------
    bytes_read
        The position in the raw stream, which measures progress.
    location
        The path and offset of ``content``, if a file holds it as it is. Another process is then
        sent these instead of the text.
    """

    content: bytes
    bytes_read: int
    location: tuple[Path, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.location is None:
            return TextBlock, (self.content, self.bytes_read)
        return _load_text_block, (*self.location, len(self.content), self.bytes_read)


def _load_text_block(path: Path, offset: int, size: int, bytes_read: int) -> TextBlock:
    with translate_io_errors(path), path.open("rb") as file:
        file.seek(offset)
        if len(content := file.read(size)) < size:
            raise EOFError("it became shorter while it was read")
    return TextBlock(content, bytes_read)


def read_text_blocks(
    source: Source, *, skip: int = 0, size: int = 0, group_key: re.Pattern[bytes] | None = None
) -> Iterator[TextBlock]:
    """Yield the text after the first ``skip`` lines. Line terminators may be LF, CRLF or CR.

    Blocks have up to about ``size`` bytes, by default ``TEXT_BLOCK_BYTES``. Adjacent lines in which
    ``group_key`` matches the same group 1 share a block. Raises NotTextError for binary content.
    """
    size = size or TEXT_BLOCK_BYTES
    with source.open_bytes() as (stream, raw):
        sizes = chain([min(size, _FIRST_BLOCK_BYTES)], repeat(size))
        transcoder, end = Transcoder(source), 0
        chunks = transcoder.transcode_chunks(takewhile(bool, map(stream.read, sizes)))
        is_plain_file = stream is raw and source.member is None and source.sheet is None
        for content in _align_to_lines(source, chunks, group_key):
            end += len(content)
            for line_end in islice(_LINE_END.finditer(content), skip):
                start, skip = line_end.end(), skip - 1
                if skip == 0:
                    content = content[start:]
            if content and skip == 0:
                is_verbatim = is_plain_file and transcoder.encoding is None
                location = (source.absolute_path, end - len(content)) if is_verbatim else None
                yield TextBlock(content, min(raw.tell(), source.size), location)


def read_text_lines(source: Source) -> Iterator[str]:
    """Yield lines without terminators, reading small blocks so that stopping early is cheap."""
    for block in read_text_blocks(source, size=_SMALL_BLOCK_BYTES):
        yield from map(bytes.decode, block.content.splitlines())


def _align_to_lines(
    source: Source, chunks: Iterable[bytes], group_key: re.Pattern[bytes] | None
) -> Iterator[bytes]:
    """Regroup ``chunks`` into blocks that split no line, quoted cell or group of lines."""
    pending: list[bytes] = []
    for chunk in chunks:
        if cut := _find_line_start(chunk, len(chunk) - chunk.endswith(b"\r")):  # LF may follow CR
            content = b"".join([*pending, memoryview(chunk)[:cut]])
            end = _find_block_end(content)
            if group_key:
                end = _find_group_start(content, end, group_key)
            pending = [content[end:], chunk[cut:]]
            if end:
                yield content[:end]
        else:
            pending.append(chunk)
        if sum(map(len, pending)) > MAX_LINE_BYTES:
            cause = f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
            raise InputError(source, cause, "Split the samples among several files")
    if content := b"".join(pending):
        yield content


def _find_group_start(content: bytes, end: int, group_key: re.Pattern[bytes]) -> int:
    """Return the offset of the last group of lines before ``end``; 0 if it may start earlier."""
    last_key, group_start = None, 0
    while end:
        start = _find_line_start(content, end - 1)
        if match := group_key.match(content, start, end):
            if last_key not in (None, match[1]):
                return group_start
            last_key, group_start = match[1], start
        end = start
    return 0


def _find_line_start(content: bytes, offset: int) -> int:
    after_lf = content.rfind(b"\n", 0, offset) + 1
    return max(after_lf, content.rfind(b"\r", after_lf, offset) + 1)


def _find_block_end(content: bytes) -> int:
    """Return the offset of the last line boundary that is not inside a quoted cell."""
    end, search_start = len(content), max(len(content) - _MAX_CELL_BYTES, 0)
    n_quotes = content.count(b'"') if content.find(b'"', search_start) >= 0 else 0
    while n_quotes % 2:
        if (quote := content.rfind(b'"', search_start, end)) < 0:
            return len(content)  # the unmatched quotation mark is a literal character
        start = _find_line_start(content, quote)
        n_quotes, end = n_quotes - content.count(b'"', start, end), start
    return end
