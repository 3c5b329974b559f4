"""The reduced compiler pipeline keeps Numba's semantics, and leaves its global state intact."""

import numba
import numpy as np
import pytest
from numba.core import errors, types

from allelo.numerics.compiler import KernelCompiler
from allelo.numerics.jit import compile_kernel, compile_subroutine


def test_cached_call_signatures_distinguish_argument_types():
    halve = compile_subroutine(lambda value: value // 2)
    kernel = numba.njit(pipeline_class=KernelCompiler)(lambda a, b: (halve(a), halve(b)))
    integer, real = kernel(2**60 + 3, 7.5)
    assert (integer, real) == (2**59 + 1, 3.0)
    assert isinstance(real, float)


def test_failed_compilation_restores_numbas_call_resolution():
    with pytest.raises(errors.TypingError):
        compile_kernel(lambda values: values.missing_attribute)(np.zeros(1))
    assert types.Function.get_call_type is types.BaseFunction.get_call_type
