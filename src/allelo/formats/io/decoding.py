"""Transcode a stream of bytes to UTF-8."""

import codecs
from collections.abc import Iterator
from itertools import chain, islice

from allelo.core.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ASCII_TEXT = bytes(range(1, 128))
_CONTEXT_BYTES = 1 << 10
"""The detector sees at least this much text on either side of the first non-ASCII byte."""


class NotTextError(InputError):
    """A file that is binary, or is text in an unsupported encoding."""


class Transcoder:
    """Converts the text of ``file``. Its ``encoding`` is None for as long as the text is ASCII."""

    def __init__(self, file: object) -> None:
        self._file = file
        self.encoding: str | None = None

    def transcode_chunks(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield UTF-8 without byte-order marks, and with spaces in place of no-break spaces."""
        context = b""
        for chunk in chunks:
            if chunk.isascii() and b"\0" not in chunk:  # it is UTF-8 already
                context = (context + chunk[-_CONTEXT_BYTES:])[-_CONTEXT_BYTES:]
                yield chunk
            else:
                head = [chunk, *islice(chunks, 1 + _CONTEXT_BYTES // len(chunk))]
                self.encoding = self._detect_encoding(b"".join([context, *head]))
                yield from self._decode_chunks(chain(head, chunks), self.encoding)

    def _detect_encoding(self, content: bytes) -> str:
        import chardet  # its import and first call take 65 ms

        # It scores only the start of a long text, so the leading ASCII is left out.
        start = max(len(content) - len(content.lstrip(_ASCII_TEXT)) - _CONTEXT_BYTES, 0)
        encoding = chardet.detect(
            content[start:],
            include_encodings=_ENCODINGS,
            no_match_encoding=None,
            compat_names=False,
        )["encoding"]
        if encoding is None:
            cause = "this is not a text file in UTF-8, UTF-16 or cp1252"
            raise NotTextError(self._file, cause, "Save it as UTF-8")
        return encoding

    def _decode_chunks(self, chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        try:
            for text in codecs.iterdecode(chunks, encoding):
                # Each of several concatenated files may have a byte-order mark.
                yield text.replace("\ufeff", "").replace("\u00a0", " ").encode()
        except UnicodeDecodeError as error:
            cause = f"the text begins as {error.encoding} but later bytes are invalid in it"
            raise InputError(self._file, cause, "Save the file as UTF-8") from error
