"""A Numba type for 512 bits, on which ``&``, ``|`` and ``^`` use the host's vector instructions.

A vector is a row of a C-contiguous uint64 array of shape (rows, ``WORDS_PER_VECTOR``). Row indices
are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from allelo.numerics.array_types import Array

WORDS_PER_VECTOR = 8
BitVector = Any
_Definition = tuple[Any, Callable[..., Any]]
_WORDS = ir.VectorType(ir.IntType(64), WORDS_PER_VECTOR)


class _BitVectorType(types.Type):  # type: ignore[misc]
    """The Numba type of ``BitVector``."""


_VECTOR = _BitVectorType("BitVector")


@extending.register_model(_BitVectorType)
class _DataModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _WORDS)


def _get_row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _WORDS.as_pointer()), [row])


def _define_load(_: object, array: Any, row: Any) -> _Definition:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, signature, arguments), align=8)

    return _VECTOR(array, row), emit_code


def _define_store(_: object, array: Any, row: Any, vector: Any) -> _Definition:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_row_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=8)
        return context.get_dummy_value()

    return types.none(array, row, vector), emit_code


def _define_full_test(_: object, vector: Any) -> _Definition:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_full = builder.icmp_unsigned("==", arguments[0], _WORDS([-1] * WORDS_PER_VECTOR))
        mask = ir.IntType(WORDS_PER_VECTOR)
        return builder.icmp_unsigned("==", builder.bitcast(is_full, mask), mask(-1))

    return types.boolean(vector), emit_code


def _register_operator(function: Callable[..., Any], instruction: str) -> None:
    def define_operation(_: object, first: Any, second: Any) -> _Definition:
        def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return _VECTOR(first, second), emit_code

    operation = extending.intrinsic(define_operation)

    def select_implementation(first: Any, second: Any) -> Callable[..., Any] | None:
        is_supported = first == second == _VECTOR
        return (lambda first, second: operation(first, second)) if is_supported else None

    extending.overload(function, strict=False)(select_implementation)


_register_operator(operator.and_, "and_")
_register_operator(operator.or_, "or_")
_register_operator(operator.xor, "xor")

load_vector: Callable[[Array, int], BitVector] = extending.intrinsic(_define_load)
"""Return a row of an array."""
store_vector: Callable[[Array, int, BitVector], None] = extending.intrinsic(_define_store)
"""Overwrite a row of an array."""
has_all_bits: Callable[[BitVector], bool] = extending.intrinsic(_define_full_test)
"""Return whether every bit is set."""
