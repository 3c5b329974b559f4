"""Select the candidate homozygotes along one axis of a scan, and fit a robust line to them.

Only kernels call these functions. Coordinates are contiguous float32.
"""

from typing import NamedTuple, Self

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.jit import compile_subroutine

N_GRID_POINTS = 400
_BISQUARE_CUTOFF = 4.685 / 0.6745  # Tukey's constant, in median absolute residuals
_MAX_ITERATIONS, _TOLERANCE = 50, 1e-5
_N_BISECTIONS = 16
_LAST_NODE = np.float32(N_GRID_POINTS - 1)
_ROUNDING_MARGIN = 1.001  # of a squared distance in float32
_INDEX_BITS = 32
_EMPTY_CELL = 2**63 - 1


class LineBuffers(NamedTuple):
    """Scratch arrays, since kernels allocate nothing."""

    cells: Integers
    point_values: Floats
    node_indices: Integers
    node_values: Floats

    @classmethod
    def from_point_count(cls, n_points: int) -> Self:
        """Return buffers for up to ``n_points`` points."""
        return cls(
            np.empty(n_points, np.uint32),
            np.empty((3, n_points), np.float32),
            np.empty((2, N_GRID_POINTS), np.int64),
            np.empty((4, N_GRID_POINTS)),
        )


@compile_subroutine
def select_nearest_points(
    x: Floats, y: Floats, start: float, is_selected: Booleans, buffers: LineBuffers
) -> None:
    """Flag the point nearest to each of ``N_GRID_POINTS`` nodes, from ``start`` to ``max(x)``.

    A node's cell holds the points that are nearer to it than to other nodes. The nearest point of
    each cell gives a first assignment. From that follows ``bound``, the distance from its own node
    beyond which a point is not nearest to any node, so that one comparison rejects almost every
    other point. Distances are squared, and in grid spacings.
    """
    cells, cell_distance = buffers.cells, buffers.point_values[0]
    nearest, keys = buffers.node_indices[0], buffers.node_indices[1]
    distance, bound = buffers.node_values[0], buffers.node_values[1]
    scale = (N_GRID_POINTS - 1) / max(_find_positive_maximum(x) - start, 1e-9)
    for point in range(len(x)):
        position = (x[point] - np.float32(start)) * np.float32(scale)
        cell = np.int32(min(max(position + np.float32(0.5), np.float32(0)), _LAST_NODE))
        offset, height = position - np.float32(cell), y[point] * np.float32(scale)
        cells[point], cell_distance[point] = cell, offset * offset + height * height
    keys[:] = _EMPTY_CELL
    distance_bits = cell_distance.view(np.uint32)  # in the same order as the distances
    for point in range(len(x)):
        key = np.int64(distance_bits[point]) << _INDEX_BITS | point
        keys[cells[point]] = min(keys[cells[point]], key)
    _assign_cell_minima(x, y, start, scale, buffers)
    _compute_bounds(distance, bound)
    for point in range(len(x)):
        if cell_distance[point] < bound[cells[point]]:
            node = int(np.intp(cells[point]))
            step = 1 if x[point] > x[nearest[node]] else -1
            squared_height = (y[point] * scale) ** 2
            _assign_nodes(
                point, (x[point] - start) * scale, squared_height, node, step, nearest, distance
            )
    for node in range(N_GRID_POINTS):
        is_selected[nearest[node]] = True


@compile_subroutine
def _find_positive_maximum(values: Floats) -> float:
    """Return the maximum, or 0. Comparing the bits as integers lets the loop vectorise."""
    bits, maximum = values.view(np.int32), np.int32(0)
    for i in range(len(bits)):
        maximum = max(maximum, bits[i])
    return float(np.int32(maximum).view(np.float32))


@compile_subroutine
def _assign_cell_minima(
    x: Floats, y: Floats, start: float, scale: float, buffers: LineBuffers
) -> None:
    """Assign to each node the nearest of the points in ``keys``, and exclude those from the rest.

    The points that are nearest to some part of the axis form the lower convex hull of
    (x, x² + y²), which Andrew's monotone chain builds. Its indices overwrite ``keys``.
    """
    nearest, keys = buffers.node_indices[0], buffers.node_indices[1]
    distance, hull_x, hull_z = (
        buffers.node_values[0],
        buffers.node_values[2],
        buffers.node_values[3],
    )
    size = 0
    for node in range(N_GRID_POINTS):
        if keys[node] == _EMPTY_CELL:
            continue
        point = keys[node] & ((1 << _INDEX_BITS) - 1)
        buffers.point_values[0, point] = np.inf
        position = (x[point] - start) * scale
        z = position**2 + (y[point] * scale) ** 2
        while size > 1:
            rise, run = hull_z[size - 1] - hull_z[size - 2], hull_x[size - 1] - hull_x[size - 2]
            if rise * (position - hull_x[size - 1]) < (z - hull_z[size - 1]) * run:
                break
            size -= 1
        keys[size], hull_x[size], hull_z[size] = point, position, z
        size += 1
    i = 0
    for node in range(N_GRID_POINTS):
        while i + 1 < size and hull_z[i + 1] - hull_z[i] < 2 * node * (hull_x[i + 1] - hull_x[i]):
            i += 1
        nearest[node], distance[node] = keys[i], hull_z[i] - node * (2 * hull_x[i] - node)


@compile_subroutine
def _assign_nodes(
    point: int, x: float, height: float, node: int, step: int, nearest: Integers, distance: Floats
) -> None:
    """Assign to ``point`` every node to which it is nearer than all earlier points.

    The gain in squared distance is concave along the grid, so hill climbing from ``node`` in the
    direction ``step`` finds the interval where it is positive.
    """

    def compute_gain(i: int) -> float:
        return distance[i] - (x - i) ** 2 - height if 0 <= i < N_GRID_POINTS else -np.inf

    while compute_gain(node) <= 0 and compute_gain(node + step) > compute_gain(node):
        node += step
    while compute_gain(node - 1) > 0:
        node -= 1
    while compute_gain(node) > 0:
        nearest[node], distance[node] = point, (x - node) ** 2 + height
        node += 1


@compile_subroutine
def _compute_bounds(distance: Floats, bound: Floats) -> None:
    """Set ``bound`` from the envelope of the circles around each node through its nearest point.

    Within a cell, a circle is farthest from the cell's node at one of the cell's two edges. The
    squared height of the circles above an edge is concave in their nodes, and the node of the
    highest one advances with the edge, so one sweep finds them all.
    """
    node, left_height = 0, -np.inf
    for cell in range(-1, N_GRID_POINTS):
        while node + 1 < N_GRID_POINTS and distance[node + 1] - distance[node] >= 2 * (node - cell):
            node += 1
        right_height = distance[node] - (node - cell - 0.5) ** 2
        bound[max(cell, 0)] = (max(left_height, right_height) + 0.5**2) * _ROUNDING_MARGIN
        left_height = right_height


@compile_subroutine
def fit_robust_line(
    x: Floats, y: Floats, is_selected: Booleans, has_intercept: np.bool_, buffers: LineBuffers
) -> tuple[float, float]:
    """Return the intercept and slope of a bisquare regression; NaN for degenerate points.

    The selected points are fitted by iteratively reweighted least squares, from equal weights.
    """
    u, v, count = buffers.point_values[1], buffers.point_values[2], np.uint64(0)
    for i in range(len(x)):
        u[count], v[count] = x[i], y[i]
        count += np.uint64(is_selected[i])
    residual = buffers.point_values[0][:count]
    intercept = slope = 0.0
    residual[:], cutoff = 0.0, 1.0
    for _ in range(_MAX_ITERATIONS):
        total = sum_u = sum_v = sum_uu = sum_uv = 0.0
        for i in range(len(residual)):
            weight = max(1 - (residual[i] / cutoff) ** 2, 0.0) ** 2
            total, sum_u, sum_v = total + weight, sum_u + weight * u[i], sum_v + weight * v[i]
            sum_uu, sum_uv = sum_uu + weight * u[i] * u[i], sum_uv + weight * u[i] * v[i]
        mean_u, mean_v = sum_u / total * has_intercept, sum_v / total * has_intercept
        previous_slope, slope = slope, (sum_uv - sum_u * mean_v) / (sum_uu - sum_u * mean_u)
        intercept = mean_v - slope * mean_u
        if not abs(slope - previous_slope) > _TOLERANCE * abs(slope):
            break
        for i in range(len(residual)):
            residual[i] = abs(v[i] - intercept - slope * u[i])
        cutoff = max(_BISQUARE_CUTOFF * _estimate_median(residual), 1e-9)
    return intercept, slope


@compile_subroutine
def _estimate_median(values: Floats) -> float:
    """Estimate the median of non-negative values by bisection, which needs no sort buffer."""
    low = high = np.float32(0)
    for i in range(len(values)):
        high += values[i]
    high *= np.float32(2 / len(values))  # the median is at most twice the mean
    for _ in range(_N_BISECTIONS):
        middle, n_below = (low + high) * np.float32(0.5), 0
        for i in range(len(values)):
            n_below += values[i] <= middle
        low, high = (low, middle) if 2 * n_below > len(values) else (middle, high)
    return float(high)
