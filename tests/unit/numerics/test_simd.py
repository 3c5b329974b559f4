"""Lane buffers, and compiled operations on lanes against NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from allelo.core.batching import N_LANES
from allelo.numerics import simd
from allelo.numerics.jit import compile_kernel
from allelo.numerics.simd import (
    allocate_local_lanes,
    exp_lanes,
    invert_lanes,
    invert_root_lanes,
    log_lanes,
    select_lanes,
    view_floats,
    view_lanes,
    view_scalars,
)

OPERATIONS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "less": np.less,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "equal": np.equal,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "negative": lambda a, b: -a,
    "absolute": lambda a, b: abs(a),
    "floor": lambda a, b: np.floor(a),
    "sqrt": lambda a, b: np.sqrt(b),
    "select": lambda a, b: np.where(a < 0, b, 7),
    "broadcast": lambda a, b: 2 - a,
    "in_place": lambda a, b: (a - b) / b,
}
RESULTS = np.dtype(
    [(name, "f4") for name in [*OPERATIONS, "exp", "log", "inverse", "inverse_root", "total"]]
)
OPERANDS = np.dtype([("a", "f4"), ("b", "f4")])
INNER = np.dtype([("scalar", "f4"), ("vector", "f4", 2)])
NESTED = np.dtype([("first", "f4"), ("matrix", "f4", (2, 3)), ("inner", INNER, 2)])


@compile_kernel
def apply_operations(operand_buffer, result_buffer):
    for group in range(len(operand_buffer)):
        operands = view_lanes(operand_buffer, OPERANDS)[group]
        a, b, result = operands.a, operands.b, view_lanes(result_buffer, RESULTS)[group]
        result.add, result.subtract, result.multiply, result.divide = a + b, a - b, a * b, a / b
        result.less, result.greater = a < b, a > b
        result.greater_equal, result.equal = a >= b, a == b
        result.minimum, result.maximum = min(a, b), max(a, b)
        result.negative, result.absolute = -a, abs(a)
        result.floor, result.sqrt = math.floor(a), math.sqrt(b)
        result.select, result.broadcast = select_lanes(a < 0, b, 7), 2 - a
        result.exp, result.log = exp_lanes(a), log_lanes(b)
        result.inverse, result.inverse_root = invert_lanes(b), invert_root_lanes(b)
        result.total = simd.sum_lanes(a)
        result.in_place = a
        result.in_place -= b
        result.in_place /= b


@compile_kernel
def copy_nested_fields(floats, rows, shared):
    record, n_floats = allocate_local_lanes(NESTED), floats.shape[1]
    simd.load_columns(floats, view_scalars(rows), 0, n_floats, view_floats(record))
    record.inner[1].vector[0] = record.matrix[1, 2]
    record.matrix[0][1] = record.inner[0].scalar
    record.first = view_scalars(shared)[1].inner[1].vector[1]
    view_scalars(shared)[0].matrix[1, 0] = 5
    simd.store_columns(floats, view_scalars(rows), 0, n_floats, view_floats(record))


@compile_kernel
def negate_columns(floats, rows, start, stop, buffer):
    simd.load_columns(floats, view_scalars(rows), start, stop, view_floats(buffer))
    for j in range(stop - start):
        view_floats(buffer)[j] = -view_floats(buffer)[j]
    simd.store_columns(floats, view_scalars(rows), start, stop, view_floats(buffer))


def evaluate_operations(a, b):
    operands = np.zeros(len(a), OPERANDS)
    operands["a"], operands["b"] = a, b
    operand_buffer = simd.pack_lanes(operands)
    result_buffer = simd.allocate_lanes(RESULTS, len(operand_buffer))
    apply_operations(operand_buffer, result_buffer)
    return simd.unpack_lanes(result_buffer, RESULTS, len(a))


def make_nested_records(n_records):
    return np.arange(n_records * NESTED.itemsize // 4, dtype=np.float32).view(NESTED)


def test_allocate_lanes_returns_aligned_zeros():
    buffer = simd.allocate_lanes(OPERANDS, 3)
    assert (buffer.shape, buffer.dtype) == ((3, 2 * N_LANES), np.float32)
    assert buffer.ctypes.data % 64 == 0
    assert not buffer.any()


@pytest.mark.parametrize("n_records", [0, 1, N_LANES - 1, N_LANES, 2 * N_LANES + 1])
def test_unpack_lanes_inverts_pack_lanes(n_records):
    records = make_nested_records(n_records)
    buffer = simd.pack_lanes(records)
    assert len(buffer) == math.ceil(n_records / N_LANES)
    assert_array_equal(simd.unpack_lanes(buffer, NESTED, n_records), records)


def test_pack_lanes_interleaves_fields_and_pads_with_last_record():
    buffer = simd.pack_lanes(np.array([(1, 2), (3, 4)], OPERANDS))
    assert buffer.tolist() == [[1] + [3] * (N_LANES - 1) + [2] + [4] * (N_LANES - 1)]


@pytest.mark.parametrize("name", OPERATIONS)
def test_lane_operation_equals_numpy_exactly(name):
    a, b = np.random.default_rng(0).uniform([[-4], [0.1]], 4, (2, 100)).astype(np.float32)
    a[::5] = b[::5]
    assert_array_equal(evaluate_operations(a, b)[name], OPERATIONS[name](a, b))


def test_comparisons_with_nan_are_false():
    results = evaluate_operations([np.nan], [1])
    assert results[["less", "greater", "greater_equal", "equal"]].tolist() == [(0, 0, 0, 0)]


def test_exp_lanes_is_accurate_and_clips_small_arguments():
    values = np.linspace(-60, 80, 10_001, dtype=np.float32)
    expected = np.exp(values.clip(-40), dtype=float)
    assert_allclose(evaluate_operations(values, 1)["exp"], expected, rtol=1e-5)


def test_log_lanes_has_float32_accuracy():
    values = np.geomspace(1e-30, 1e30, 10_001, dtype=np.float32)
    results = evaluate_operations(np.zeros_like(values), values)
    assert_allclose(results["log"], np.log(values, dtype=float), rtol=2e-7, atol=2e-7)


def test_reciprocals_have_22_bits():
    values = np.geomspace(1e-30, 1e30, 10_001, dtype=np.float32)
    results = evaluate_operations(np.zeros_like(values), values)
    assert_allclose(results["inverse"], 1 / values.astype(float), rtol=2**-21)
    assert_allclose(results["inverse_root"], values.astype(float) ** -0.5, rtol=2**-21)


@pytest.mark.parametrize("neighbour", [np.nan, np.inf, 0, -1])
def test_lane_is_independent_of_its_neighbours(neighbour):
    values = np.linspace(0.5, 3, N_LANES)
    expected = evaluate_operations(values, values)[::2]
    values[1::2] = neighbour
    results = evaluate_operations(values, values)[::2]
    results["total"] = expected["total"]
    assert results.tobytes() == expected.tobytes()


def test_sum_lanes_adds_every_lane():
    values = 2.0 ** np.arange(N_LANES)
    assert_array_equal(evaluate_operations(values, 1)["total"], values.sum())


@pytest.mark.parametrize("n_columns", [0, 1, N_LANES - 1, N_LANES, 2 * N_LANES + 3])
def test_columns_are_transposed_into_lanes_and_back(n_columns):
    floats = np.arange(2 * N_LANES * 40, dtype=np.float32).reshape(-1, 40)
    rows, expected = np.arange(len(floats))[::-2].copy(), floats.copy()
    buffer = simd.allocate_lane_floats(n_columns)
    negate_columns(floats, rows, 2, 2 + n_columns, buffer)
    expected[rows, 2 : 2 + n_columns] *= -1
    assert_array_equal(floats, expected)
    assert_array_equal(buffer, expected[rows, 2 : 2 + n_columns].T)


def test_views_address_nested_records_and_arrays():
    records, shared = make_nested_records(2 * N_LANES), make_nested_records(2)
    expected, expected_shared = records.copy(), shared.copy()
    rows = np.arange(len(records))[::-2].copy()
    copy_nested_fields(records.view(np.float32).reshape(len(records), -1), rows, shared)
    expected["inner"]["vector"][rows, 1, 0] = expected["matrix"][rows, 1, 2]
    expected["matrix"][rows, 0, 1] = expected["inner"]["scalar"][rows, 0]
    expected["first"][rows] = shared["inner"]["vector"][1, 1, 1]
    expected_shared["matrix"][0, 1, 0] = 5
    assert_array_equal(records, expected)
    assert_array_equal(shared, expected_shared)
