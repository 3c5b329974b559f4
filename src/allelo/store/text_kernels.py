"""Scan a large ``vlen-utf8`` chunk. It is apart from ``text_codec``, because it imports Numba."""

import numpy as np

from allelo.numerics.array_types import Array
from allelo.numerics.jit import compile_kernel
from allelo.store.text_codec import NUMBER_BYTES


def delimit_strings(chunk: bytes, n_strings: int) -> bytes:
    """Return a chunk's ``n_strings`` strings, each after a NUL, or raise ``ValueError``."""
    text = np.empty(len(chunk), np.uint8)
    size = _copy_strings(np.frombuffer(chunk, np.uint8), text)
    if size != len(chunk) - NUMBER_BYTES * (n_strings + 1) + n_strings:
        raise ValueError("wrong string length")
    return text[:size].tobytes()


@compile_kernel
def _copy_strings(chunk: Array, text: Array) -> int:
    """Write a NUL and each string to ``text``; return its size, or -1 if ``chunk`` is corrupt."""
    offset, size = NUMBER_BYTES, 0
    while offset + NUMBER_BYTES <= len(chunk):
        length = 0
        for byte in range(NUMBER_BYTES):
            length |= int(np.int64(chunk[offset + byte])) << (8 * byte)
        offset += NUMBER_BYTES
        if offset + length > len(chunk):
            return -1
        text[size] = 0
        for i in range(length):
            text[size + 1 + i] = chunk[offset + i]
        offset, size = offset + length, size + 1 + length
    return size if offset == len(chunk) else -1
