"""Compile functions with Numba, under one set of compiler flags."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import numba
import numpy as np
from numba.core import event

from allelo.numerics.array_types import Floats
from allelo.numerics.compiler import KernelCompiler, SubroutineCompiler
from allelo.numerics.kernel_cache import KernelCache

# Enough to vectorise sums; the other ``fastmath`` flags would break tests for NaN.
_FLOAT_FLAGS = {"reassoc", "contract", "arcp", "nsz"}
# Kernels allocate nothing, so they need no reference counts, which cost more than the arithmetic
# of a small cluster update.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": _FLOAT_FLAGS,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_CACHE_LINE_BYTES = 64


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function to compile on first call, cache on disk and release the GIL."""
    dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the installation nor the home directory is writable
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function that only kernels call. It has no machine code of its own."""
    decorator = numba.njit(no_cpython_wrapper=True, pipeline_class=SubroutineCompiler, **_OPTIONS)
    return cast(Function, decorator(function))


def allocate_aligned_zeros(n_rows: int, n_columns: int) -> Floats:
    """Return float32 zeros that start on a cache line; unaligned vectors load at half speed."""
    size = n_rows * n_columns
    buffer = np.zeros(size + _CACHE_LINE_BYTES, np.float32)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size].reshape(n_rows, n_columns)


@contextmanager
def notify_on_compilation(callback: Callable[[], None]) -> Iterator[None]:
    """Call ``callback`` once, when the first compilation within the context starts."""

    class CompilationListener(event.Listener):  # type: ignore[misc]
        has_notified = False

        def on_start(self, _: object) -> None:
            if not self.has_notified:
                self.has_notified = True
                callback()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", CompilationListener()):
        yield
