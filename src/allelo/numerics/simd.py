"""Numba types that run scalar code on several problems at once, one in each SIMD lane.

Compilers vectorise long, simple loops. The loops of a mixture model are short, and its small
matrix algebra has none. Written on ``Lanes``, all of it is vectorised for the host's instructions.

- ``Lanes`` is a vector of ``N_LANES`` float32. It supports arithmetic, ``min``, ``max``, ``abs``,
  ``math.sqrt`` and ``math.floor``, and scalar operands are broadcast. A comparison yields 1 or 0 in
  each lane, for use in ``select_lanes`` or as a factor.
- ``LaneView``, from ``view_lanes`` or ``allocate_local_lanes``, is a record or an array in which
  every float is ``Lanes``.
- ``ScalarView``, from ``view_scalars``, is the same for values that all lanes share.

A view is a bare pointer, which compiles to far less code than an array. Its indices are not checked
and cannot be negative.

Lanes are independent, so the result in one does not depend on the contents of the others.
"""

import math
import operator
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, imputils
from numba.core.typeconv import Conversion
from numba.core.typing import templates
from numba.np.numpy_support import as_dtype

from allelo.core.batching import N_LANES
from allelo.numerics.array_types import Array, Floats
from allelo.numerics.fast_math import LOG2_E, SQRT_HALF_BITS
from allelo.numerics.jit import allocate_aligned_zeros, compile_subroutine

Lanes = Any
LaneView = Any
ScalarView = Any
_Emitter = Callable[..., Any]

_FLOATS = ir.VectorType(ir.FloatType(), N_LANES)
_INTS = ir.VectorType(ir.IntType(32), N_LANES)
_MANTISSA_BITS = 23
_ROUNDING_OFFSET = 1.5 * 2**_MANTISSA_BITS + 127
"""Adding this rounds a float32 to an integer, whose lowest bits are those of a biased exponent."""
_MIN_EXPONENT = -40 * LOG2_E
_LOG_2 = math.log(2)
_EXP2_SERIES = tuple(_LOG_2**k / math.factorial(k) for k in range(7))
# These let LLVM refine the processor's estimate of a reciprocal, instead of dividing.
_ESTIMATE_FLAGS = "afn", "arcp", "contract", "ninf"
_SCALAR_TYPES = types.Number, types.Boolean


def allocate_lanes(dtype: np.dtype[Any], n_records: int) -> Floats:
    """Return a zeroed buffer for ``n_records`` records per lane.

    All fields of ``dtype`` must be float32. The buffer has a row per record, in which each float
    of the record takes ``N_LANES`` consecutive values.
    """
    return allocate_aligned_zeros(n_records, dtype.itemsize // 4 * N_LANES)


def allocate_lane_floats(n_floats: int) -> Floats:
    """Return a zeroed buffer for ``n_floats`` floats per lane, to be read by ``view_floats``."""
    return allocate_aligned_zeros(n_floats, N_LANES)


def pack_lanes(records: Array) -> Floats:
    """Return a lane buffer with record ``i`` in row ``i // N_LANES`` and lane ``i % N_LANES``.

    The last record is repeated to pad the last row.
    """
    buffer = allocate_lanes(records.dtype, -(-len(records) // N_LANES))
    floats = np.ascontiguousarray(records).view((np.float32, (records.itemsize // 4,)))
    n_full, n_remaining = divmod(len(records), N_LANES)
    groups = buffer.reshape(len(buffer), floats.shape[1], N_LANES).swapaxes(1, 2)
    groups[:n_full] = floats[: n_full * N_LANES].reshape(groups[:n_full].shape)
    if n_remaining:
        groups[-1, :n_remaining], groups[-1, n_remaining:] = floats[-n_remaining:], floats[-1]
    return buffer


def unpack_lanes(buffer: Floats, dtype: np.dtype[Any], n_records: int) -> Array:
    """Return the first ``n_records`` records of a lane buffer; the inverse of ``pack_lanes``."""
    groups = buffer.reshape(len(buffer), dtype.itemsize // 4, N_LANES).swapaxes(1, 2)
    return groups.copy().view(dtype).reshape(-1)[:n_records]


class _LanesType(types.Type):  # type: ignore[misc]
    """The Numba type of ``Lanes``, to which any number converts."""

    def unify(self, _: object, other: Any) -> Any:
        return self if isinstance(other, _SCALAR_TYPES) else None

    def can_convert_from(self, _: object, other: Any) -> Any:
        return Conversion.safe if isinstance(other, _SCALAR_TYPES) else None


class _ViewType(types.Type):  # type: ignore[misc]
    """The Numba type of a view: a pointer to ``layout``, with ``n_lanes`` copies of each value."""

    def __init__(self, layout: np.dtype[Any], n_lanes: int) -> None:
        self.layout, self.n_lanes = layout, n_lanes
        # The name is part of every symbol, so it must be short.
        super().__init__(f"View{n_lanes}_{zlib.crc32(str(layout).encode()):x}")

    def resolve_field(self, name: str) -> tuple[Any, int]:
        """Return the Numba type of a field and its offset, in bytes."""
        layout, offset = cast(Any, self.layout.fields)[name]
        return _get_numba_type(layout, self.n_lanes), offset * self.n_lanes

    def resolve_item(self, n_indices: int) -> tuple[Any, list[int]]:
        """Return the Numba type that ``n_indices`` indices select, and their strides in bytes."""
        base, shape = self.layout.base, self.layout.shape
        items = [np.dtype((base, shape[axis + 1 :])) for axis in range(n_indices)]
        strides = [item.itemsize * self.n_lanes for item in items]
        return _get_numba_type(items[-1], self.n_lanes), strides


_LANES = _LanesType("Lanes")


@cache
def _get_numba_type(layout: np.dtype[Any], n_lanes: int) -> Any:
    if layout.kind == "V":  # a record or an array
        return _ViewType(layout, n_lanes)
    return numba.from_dtype(layout) if n_lanes == 1 else _LANES


@extending.register_model(_LanesType)
@extending.register_model(_ViewType)
class _DataModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, numba_type: Any) -> None:
        super().__init__(
            manager, numba_type, _FLOATS if numba_type == _LANES else cgutils.voidptr_t
        )


@extending.lower_cast(types.Number, _LanesType)  # type: ignore[untyped-decorator]
@extending.lower_cast(types.Boolean, _LanesType)  # type: ignore[untyped-decorator]
def _broadcast_scalar(context: Any, builder: Any, numba_type: Any, _: object, value: Any) -> Any:
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _register_operation(function: Callable[..., Any], n_operands: int, emit_code: _Emitter) -> None:
    """Overload ``function`` for lanes. ``emit_code`` takes an LLVM builder and the operands."""
    signature = _LANES(*[_LANES] * n_operands)

    class Typing(templates.AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, operands: tuple[Any, ...], _: object) -> Any:
            return signature if _LANES in operands and len(operands) == n_operands else None

    templates.infer_global(function, types.Function(Typing))
    extending.lower_builtin(function, *signature.args)(
        lambda _context, builder, _signature, operands: emit_code(builder, *operands)
    )


def _make_intrinsic_emitter(name: str) -> _Emitter:
    def emit_code(builder: Any, value: Any, flags: tuple[str, ...] = ()) -> Any:
        signature = ir.FunctionType(_FLOATS, [_FLOATS])
        symbol = f"llvm.{name}.v{N_LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, signature, symbol)
        return builder.call(function, [value], fastmath=flags)

    return emit_code


def _make_arithmetic_emitter(name: str) -> _Emitter:
    """Return an emitter that forbids reordering, so that fresh and cached kernels round alike."""
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _emit_select(builder: Any, relation: str, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered(relation, a, b), if_true, if_false)


def _make_comparison_emitter(relation: str) -> _Emitter:
    return lambda builder, a, b: _emit_select(builder, relation, a, b, _FLOATS(1.0), _FLOATS(0.0))


def select_lanes(condition: Lanes, if_true: Lanes, if_false: Lanes) -> Lanes:
    """Return ``if_true`` in lanes where ``condition`` is nonzero, and ``if_false`` elsewhere."""
    return np.where(condition, if_true, if_false)


def _emit_select_lanes(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    return _emit_select(builder, "!=", condition, _FLOATS(0.0), if_true, if_false)


def invert_lanes(value: Lanes) -> Lanes:
    """Return 1 over a finite, nonzero ``value``, to 22 bits but faster than a division."""
    return 1 / value


def _emit_inverse(builder: Any, value: Any) -> Any:
    return builder.fdiv(_FLOATS(1.0), value, flags=_ESTIMATE_FLAGS)


def invert_root_lanes(value: Lanes) -> Lanes:
    """Return ``invert_lanes`` of the square root of ``value``, at about the same cost."""
    return value**-0.5


def _emit_inverse_root(builder: Any, value: Any) -> Any:
    return _emit_inverse(builder, _make_intrinsic_emitter("sqrt")(builder, value, _ESTIMATE_FLAGS))


def _extract_exponent(value: Lanes) -> Lanes:
    """Return the integer nearest to log2 of ``value``. Kernels use ``_emit_exponent``."""
    return np.rint(np.log2(value))


def _emit_exponent(builder: Any, value: Any) -> Any:
    bits = builder.sub(builder.bitcast(value, _INTS), _INTS(SQRT_HALF_BITS))
    return builder.sitofp(builder.ashr(bits, _INTS(_MANTISSA_BITS)), _FLOATS)


def _extract_mantissa(value: Lanes) -> Lanes:
    """Return ``value`` over 2 to the ``_extract_exponent``. Kernels use ``_emit_mantissa``."""
    return value / np.exp2(_extract_exponent(value))


def _emit_mantissa(builder: Any, value: Any) -> Any:
    bits = builder.sub(builder.bitcast(value, _INTS), _INTS(SQRT_HALF_BITS))
    fraction = builder.and_(bits, _INTS(2**_MANTISSA_BITS - 1))
    return builder.bitcast(builder.add(fraction, _INTS(SQRT_HALF_BITS)), _FLOATS)


def _compute_power_of_two(rounded: Lanes) -> Lanes:
    """Return 2 to the ``rounded - _ROUNDING_OFFSET``. Kernels use ``_emit_power_of_two``."""
    return np.exp2(rounded - _ROUNDING_OFFSET)


def _emit_power_of_two(builder: Any, rounded: Any) -> Any:
    bits = builder.shl(builder.bitcast(rounded, _INTS), _INTS(_MANTISSA_BITS))
    return builder.bitcast(bits, _FLOATS)


for _name, _opcode in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operation(getattr(operator, _name), 2, _make_arithmetic_emitter(_opcode))
    _register_operation(getattr(operator, f"i{_name}"), 2, _make_arithmetic_emitter(_opcode))
for _name, _relation in {"lt": "<", "ge": ">=", "gt": ">", "eq": "=="}.items():
    _register_operation(getattr(operator, _name), 2, _make_comparison_emitter(_relation))
_register_operation(operator.neg, 1, ir.IRBuilder.fneg)
_register_operation(abs, 1, _make_intrinsic_emitter("fabs"))
_register_operation(math.sqrt, 1, _make_intrinsic_emitter("sqrt"))
_register_operation(math.floor, 1, _make_intrinsic_emitter("floor"))
_register_operation(min, 2, lambda builder, a, b: _emit_select(builder, "<", a, b, a, b))
_register_operation(max, 2, lambda builder, a, b: _emit_select(builder, ">", a, b, a, b))
_register_operation(select_lanes, 3, _emit_select_lanes)
_register_operation(invert_lanes, 1, _emit_inverse)
_register_operation(invert_root_lanes, 1, _emit_inverse_root)
_register_operation(_extract_exponent, 1, _emit_exponent)
_register_operation(_extract_mantissa, 1, _emit_mantissa)
_register_operation(_compute_power_of_two, 1, _emit_power_of_two)


@compile_subroutine
def log_lanes(value: Lanes) -> Lanes:
    """Return the natural logarithm of positive values, by the series of artanh."""
    exponent, mantissa = _extract_exponent(value), _extract_mantissa(value)
    z = (mantissa - 1) * invert_lanes(mantissa + 1)
    square = z * z
    return exponent * _LOG_2 + z * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@compile_subroutine
def exp2_lanes(value: Lanes) -> Lanes:
    """Return 2 to the power ``value``, within the limits of ``exp_lanes``."""
    value = max(value, _MIN_EXPONENT)
    rounded, c = value + _ROUNDING_OFFSET, _EXP2_SERIES
    x = value - (rounded - _ROUNDING_OFFSET)
    series = c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * (c[4] + x * (c[5] + x * c[6])))))
    return series * _compute_power_of_two(rounded)


@compile_subroutine
def exp_lanes(value: Lanes) -> Lanes:
    """Return exp of values up to 80. Values are clipped at -40, so products do not underflow."""
    return exp2_lanes(value * LOG2_E)


@extending.intrinsic  # type: ignore[untyped-decorator]
def broadcast_lanes(_: object, value: Any) -> Any:
    """In a kernel, convert a number to ``Lanes``, so that no subroutine is compiled for both."""
    return _LANES(_LANES), lambda _context, _builder, _signature, arguments: arguments[0]


@extending.intrinsic  # type: ignore[untyped-decorator]
def sum_lanes(_: object, value: Any) -> Any:
    """In a kernel, return the float32 sum over the lanes."""

    def emit_code(_context: object, builder: Any, _signature: object, arguments: Any) -> Any:
        total = arguments[0]
        for shift in 1 << np.arange(N_LANES.bit_length() - 1):
            partners = _INTS((np.arange(N_LANES) ^ shift).tolist())
            total = builder.fadd(
                total, builder.shuffle_vector(total, total, partners), flags=["contract"]
            )
        return builder.extract_element(total, cgutils.int32_t(0))

    return types.float32(_LANES), emit_code


def _emit_data_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(data, cgutils.voidptr_t)


@extending.intrinsic  # type: ignore[untyped-decorator]
def view_lanes(_: object, buffer: Any, dtype: Any) -> Any:
    """In a kernel, view a lane buffer as an array of ``dtype`` records with ``Lanes`` fields."""
    view = _get_numba_type(np.dtype((dtype.dtype.dtype, (1,))), N_LANES)
    return view(buffer, dtype), _emit_data_pointer


@extending.intrinsic  # type: ignore[untyped-decorator]
def view_scalars(_: object, array: Any) -> Any:
    """In a kernel, view a C-contiguous array of numbers or records as one-dimensional."""
    if array.layout != "C":
        return None
    view = _get_numba_type(np.dtype((as_dtype(array.dtype), (1,))), 1)
    return view(array), _emit_data_pointer


@extending.intrinsic  # type: ignore[untyped-decorator]
def view_floats(_: object, source: Any) -> Any:
    """In a kernel, view a lane buffer, or a part of a ``LaneView``, as an array of ``Lanes``."""
    view = _get_numba_type(np.dtype((np.float32, (1,))), N_LANES)
    if isinstance(source, types.Array):
        return view(source), _emit_data_pointer
    return view(source), lambda _context, _builder, _signature, arguments: arguments[0]


@extending.intrinsic  # type: ignore[untyped-decorator]
def allocate_local_lanes(_: object, dtype: Any) -> Any:
    """In a kernel, return an uninitialised record on the stack, which may be kept in registers."""
    layout = dtype.dtype.dtype

    def emit_code(_context: object, builder: Any, _signature: object, _arguments: object) -> Any:
        with builder.goto_entry_block():
            record = builder.alloca(ir.ArrayType(_FLOATS, layout.itemsize // 4))
            return builder.bitcast(record, cgutils.voidptr_t)

    return _get_numba_type(layout, N_LANES)(dtype), emit_code


def _emit_lane_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Emit each lane's address. Security patches have made vector gathers slower than scalars."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    rows = builder.bitcast(arguments[1], cgutils.intp_t.as_pointer())
    first, stride = builder.gep(array.data, [arguments[2]]), builder.extract_value(array.strides, 0)
    first = builder.bitcast(first, cgutils.voidptr_t)
    offsets = [
        builder.mul(builder.load(cgutils.gep(builder, rows, lane)), stride)
        for lane in range(N_LANES)
    ]
    return [builder.bitcast(builder.gep(first, [offset]), array.data.type) for offset in offsets]


@extending.intrinsic  # type: ignore[untyped-decorator]
def gather_lanes(_: object, array: Any, rows: Any, column: Any) -> Any:
    """In a kernel, return ``array[row].flat[column]`` for each lane's row.

    ``array`` is C-contiguous float32, and ``rows`` is a ``ScalarView`` of an int64 for each lane.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _FLOATS(ir.Undefined)
        for lane, pointer in enumerate(_emit_lane_pointers(context, builder, signature, arguments)):
            vector = builder.insert_element(vector, builder.load(pointer), cgutils.int32_t(lane))
        return vector

    return _LANES(array, rows, types.intp), emit_code


@extending.intrinsic  # type: ignore[untyped-decorator]
def scatter_lanes(_: object, array: Any, rows: Any, column: Any, value: Any) -> Any:
    """In a kernel, store ``value`` where ``gather_lanes`` would read it."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for lane, pointer in enumerate(_emit_lane_pointers(context, builder, signature, arguments)):
            builder.store(builder.extract_element(arguments[3], cgutils.int32_t(lane)), pointer)
        return context.get_dummy_value()

    return types.none(array, rows, types.intp, _LANES), emit_code


def _emit_transposition(builder: Any, vectors: list[Any]) -> list[Any]:
    """Emit the transposition of a square matrix, as repeated interleaving of its two halves."""
    half = N_LANES // 2
    order = np.arange(2 * N_LANES).reshape(2, -1).T
    masks = [_INTS(mask) for mask in order.reshape(2, -1).tolist()]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
    return vectors


def _make_square_copier(*, is_load: bool) -> Any:
    """Return an intrinsic that copies ``N_LANES`` columns into ``view`` or, if not, out of it."""

    def resolve_types(_: object, array: Any, rows: Any, column: Any, view: Any, index: Any) -> Any:
        return types.none(array, rows, types.intp, view, types.intp), emit_code

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer_type = _FLOATS.as_pointer()
        rows = _emit_lane_pointers(context, builder, signature, arguments)
        rows = [builder.bitcast(pointer, pointer_type) for pointer in rows]
        first = builder.gep(builder.bitcast(arguments[3], pointer_type), [arguments[4]])
        columns = [cgutils.gep(builder, first, index) for index in range(N_LANES)]
        sources, targets = (rows, columns) if is_load else (columns, rows)
        vectors = [builder.load(pointer, align=4) for pointer in sources]
        for vector, pointer in zip(_emit_transposition(builder, vectors), targets, strict=True):
            builder.store(vector, pointer, align=4)
        return context.get_dummy_value()

    return extending.intrinsic(resolve_types)


_load_square, _store_square = _make_square_copier(is_load=True), _make_square_copier(is_load=False)


@compile_subroutine
def load_columns(array: Floats, rows: ScalarView, start: int, stop: int, view: LaneView) -> None:
    """Fill ``view``, from ``view_floats``, with ``gather_lanes`` of columns ``start`` to ``stop``.

    From ``N_LANES`` columns on, whole squares are transposed, which is several times as fast.
    """
    last_index, index = stop - start - N_LANES, 0
    while index < stop - start:
        if last_index < 0:
            view[index] = gather_lanes(array, rows, start + index)
            index += 1
        else:
            _load_square(array, rows, start + min(index, last_index), view, min(index, last_index))
            index += N_LANES


@compile_subroutine
def store_columns(array: Floats, rows: ScalarView, start: int, stop: int, view: LaneView) -> None:
    """Store ``view`` where ``load_columns`` would read it."""
    last_index, index = stop - start - N_LANES, 0
    while index < stop - start:
        if last_index < 0:
            scatter_lanes(array, rows, start + index, view[index])
            index += 1
        else:
            _store_square(array, rows, start + min(index, last_index), view, min(index, last_index))
            index += N_LANES


def _load_value(context: Any, builder: Any, numba_type: Any, pointer: Any) -> Any:
    if isinstance(numba_type, _ViewType):
        return pointer
    pointer = builder.bitcast(pointer, context.get_data_type(numba_type).as_pointer())
    return context.unpack_value(builder, numba_type, pointer)


def _store_value(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()))


@templates.infer_getattr
class _FieldTyping(templates.AttributeTemplate):  # type: ignore[misc]
    key = _ViewType

    def generic_resolve(self, record: _ViewType, name: str) -> Any:
        return record.resolve_field(name)[0]


@extending.lower_getattr_generic(_ViewType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, record: _ViewType, pointer: Any, name: str) -> Any:
    numba_type, offset = record.resolve_field(name)
    return _load_value(context, builder, numba_type, cgutils.gep(builder, pointer, offset))


@extending.lower_setattr_generic(_ViewType)  # type: ignore[untyped-decorator]
def _set_field(_: object, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    pointer, value = arguments
    _, offset = signature.args[0].resolve_field(name)
    _store_value(builder, value, cgutils.gep(builder, pointer, offset))


def _get_index_type(index: Any) -> Any:
    is_tuple = isinstance(index, types.BaseTuple)
    return types.UniTuple(types.intp, len(index)) if is_tuple else types.intp


@templates.infer_global(operator.getitem)
class _GetItemTyping(templates.AbstractTemplate):  # type: ignore[misc]
    def generic(self, arguments: Any, _: object) -> Any:
        if not isinstance(array := arguments[0], _ViewType):
            return None
        index = _get_index_type(arguments[1])
        return array.resolve_item(getattr(index, "count", 1))[0](array, index)


@templates.infer_global(operator.setitem)
class _SetItemTyping(templates.AbstractTemplate):  # type: ignore[misc]
    def generic(self, arguments: Any, _: object) -> Any:
        if not isinstance(array := arguments[0], _ViewType):
            return None
        index = _get_index_type(arguments[1])
        return types.none(array, index, array.resolve_item(getattr(index, "count", 1))[0])


def _compute_pointer(builder: Any, signature: Any, arguments: Any) -> Any:
    pointer, index = arguments[:2]
    is_tuple = isinstance(signature.args[1], types.BaseTuple)
    indices = cgutils.unpack_tuple(builder, index) if is_tuple else [index]
    _, strides = signature.args[0].resolve_item(len(indices))
    for axis_index, stride in zip(indices, strides, strict=True):
        pointer = builder.gep(
            pointer, [builder.mul(axis_index, axis_index.type(stride))], inbounds=True
        )
    return pointer


@imputils.lower_builtin(operator.getitem, _ViewType, types.Any)  # type: ignore[untyped-decorator]
def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _compute_pointer(builder, signature, arguments)
    return _load_value(context, builder, signature.return_type, pointer)


@imputils.lower_builtin(operator.setitem, _ViewType, types.Any, types.Any)  # type: ignore[untyped-decorator]
def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    _store_value(builder, arguments[2], _compute_pointer(builder, signature, arguments))
    return context.get_dummy_value()
