"""Split rows into the blocks that tasks process."""

CELLS_PER_BLOCK = 1 << 20
"""Intensity pairs in one task: enough to amortise the cost of starting it."""
MAX_MARKERS_PER_BLOCK = 8192
_MIN_SPLIT_MARKERS, _TARGET_BLOCK_COUNT = 2048, 32
N_LANES = 16
"""Markers that the default caller fits at once, one in each SIMD lane."""


def split_by_cell_count(
    n_rows: int, cells_per_row: int, n_cells: int = CELLS_PER_BLOCK
) -> list[slice]:
    """Split rows into slices of at most ``n_cells`` cells, but of at least one row."""
    return split_into_slices(n_rows, max(n_cells // max(cells_per_row, 1), 1))


def split_into_slices(n_rows: int, size: int) -> list[slice]:
    """Split rows into consecutive slices of ``size`` rows; the last may be shorter."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def choose_block_size(cells_per_marker: int, n_markers: int = 0) -> int:
    """Return the markers per block: if possible a multiple of ``N_LANES``, to leave none idle.

    Each block costs a file in every array, so the blocks of a few samples grow with ``n_markers``,
    as long as there remain enough to occupy many cores.
    """
    size = min(
        CELLS_PER_BLOCK // cells_per_marker,
        max(-(-n_markers // _TARGET_BLOCK_COUNT) + N_LANES // 2, _MIN_SPLIT_MARKERS),
    )
    return min(round(size / N_LANES) * N_LANES or size or 1, MAX_MARKERS_PER_BLOCK)
