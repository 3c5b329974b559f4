"""Tune the memory allocators for a program that frees and allocates large arrays."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MAX_HEAP_ALLOCATION = 32 << 20  # the most that glibc accepts
_MAX_RETAINED_BYTES = 128 << 20  # less than the memory that is reserved for a task


def retain_freed_memory() -> None:
    """Make glibc and Polars' jemalloc keep a task's freed arrays for the next task.

    By default they return them to the system, and the page faults then take a tenth of a run. The
    settings are global, so only the command line applies them, before it imports Polars.
    """
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:10000,narenas:1")
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_ALLOCATION)
        mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)
        mallopt(_M_ARENA_MAX, 1)  # or each idle thread would retain as much


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Suspend the collector, which otherwise traverses the objects of imports again and again."""
    is_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if is_enabled:
            gc.enable()
