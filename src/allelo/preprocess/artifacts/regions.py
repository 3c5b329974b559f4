"""The connected regions of a mask, as lists of cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.jit import compile_kernel, compile_subroutine


@dataclass(frozen=True)
class CellRegions:
    """Disjoint regions of an image.

    Attributes
    ----------
    cell : shape (cells,)
        The cells of all regions, as indices into the flattened image.
    region : shape (cells,)
        The region of each cell, numbered consecutively from 0.
    """

    cell: Integers
    region: Integers

    @cached_property
    def size(self) -> Integers:
        """The number of cells in each region."""
        return np.bincount(self.region)

    def compute_means(self, values: Floats | Booleans) -> Floats:
        """Average ``values``, of shape (cells,), over each region."""
        return self.compute_sums(values) / self.size

    def compute_sums(self, values: Floats | Booleans) -> Floats:
        """Sum ``values``, of shape (cells,), over each region."""
        return np.bincount(self.region, values).astype(float)

    def select_regions(self, is_selected: Booleans) -> CellRegions:
        """Return the regions in ``is_selected``, of shape (regions,), renumbered."""
        is_kept = is_selected[self.region]
        return CellRegions(self.cell[is_kept], (np.cumsum(is_selected) - 1)[self.region[is_kept]])


def find_connected_regions(mask: Booleans) -> CellRegions:
    """Return the 8-connected components of ``mask``, numbered in the order of their first cells.

    Only the cells of the mask are visited, which on most arrays are one in a hundred.

    Examples
    --------
    >>> find_connected_regions(np.array([[1, 0, 0, 1], [0, 1, 0, 0]], bool)).region.tolist()
    [0, 1, 0]
    """
    cell = np.flatnonzero(mask)
    region = np.arange(len(cell))
    _label_cells(cell, mask.shape[1], region)
    return CellRegions(cell, region)


@compile_kernel
def _label_cells(cell: Integers, n_columns: int, parent: Integers) -> None:
    """Replace ``parent``, a union-find forest of singletons, by the region of each sorted cell."""
    first_above = 0
    for i in range(1, len(cell)):
        x, above = cell[i] % n_columns, cell[i] - n_columns
        if x > 0 and cell[i - 1] == cell[i] - 1:
            _merge_trees(parent, i - 1, i)
        while cell[first_above] < above - (x > 0):
            first_above += 1
        for j in range(first_above, i):
            if cell[j] > above + (x < n_columns - 1):
                break
            _merge_trees(parent, j, i)
    n_regions = 0
    for i in range(len(cell)):
        is_root = parent[i] == i
        parent[i] = n_regions if is_root else parent[parent[i]]
        n_regions += is_root


@compile_subroutine
def _merge_trees(parent: Integers, i: int, j: int) -> None:
    """Join the trees of ``i`` and ``j`` by Rem's algorithm. No parent comes after its child."""
    while parent[i] != parent[j]:
        if parent[i] < parent[j]:
            i, j = j, i
        previous = parent[i]
        parent[i] = parent[j]
        i = previous
