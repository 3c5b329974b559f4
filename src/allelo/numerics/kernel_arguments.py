"""Give arrays the one memory layout for which a kernel is compiled."""

import numpy as np
from numpy.typing import DTypeLike

from allelo.core.batching import N_LANES
from allelo.numerics.array_types import Array, Integers


def as_kernel_array(values: Array, dtype: DTypeLike | None = None) -> Array:
    """Return ``values`` as a writeable C-contiguous array, copying them only if necessary.

    Numba would compile a kernel again for a strided or a read-only array.

    Examples
    --------
    >>> flags = as_kernel_array(np.broadcast_to(1, (2, 3)), np.int8).flags
    >>> flags.c_contiguous, flags.writeable
    (True, True)
    """
    return np.require(values, dtype, ["C", "W"])


def pack_row_indices(rows: Integers) -> Integers:
    """Reshape ``rows`` to (groups, lanes), repeating the last as ``pack_lanes`` does."""
    return rows.take(np.arange(len(rows) + -len(rows) % N_LANES), mode="clip").reshape(-1, N_LANES)
