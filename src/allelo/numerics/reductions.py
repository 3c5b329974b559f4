"""Reductions that ignore missing values, over whole axes and within groups."""

from collections.abc import Sequence

import numpy as np

from allelo.numerics.array_types import Array, Floats, Integers


def compute_quantile(values: Floats, probability: float) -> Floats:
    """Return the nearest-rank quantile along the last axis, ignoring NaN.

    The result is NaN where there are no other values. This is about 7 times as fast as
    ``np.nanquantile``, which loops in Python.

    Examples
    --------
    >>> compute_quantile(np.array([[3, np.nan, 1, 2], [np.nan] * 4]), 0.5)
    array([ 2., nan])
    """
    return compute_quantiles(values, [probability])[0, ...]


def compute_quantiles(values: Floats, probabilities: Sequence[float]) -> Floats:
    """Return ``compute_quantile`` of each probability along a new first axis, from one sort."""
    if values.shape[-1] == 0:
        return np.full((len(probabilities), *values.shape[:-1]), np.nan)
    last = (~np.isnan(values)).sum(axis=-1, keepdims=True) - 1
    ranks = (last * np.array(probabilities)).round().astype(int)
    return np.moveaxis(np.take_along_axis(np.sort(values), ranks, axis=-1), -1, 0)


def average_probes(signal: Floats) -> Floats:
    """Return the mean intensities over the probes that are finite in both channels.

    ``signal`` has shape (markers, observations, probes, 2) and the result (markers, observations,
    2), with NaN where no probe is complete. A single probe is returned as a view, unchanged.
    """
    if signal.shape[2] == 1:
        return signal[:, :, 0]
    totals = np.zeros((3, *signal.shape[:2]), signal.dtype)
    for probe in range(signal.shape[2]):  # ten times as fast as reducing a short inner axis
        pair = np.moveaxis(signal[:, :, probe], 2, 0).copy()
        is_present = np.isfinite(pair).all(axis=0)
        totals[:2] += np.where(is_present, pair, 0)
        totals[2] += is_present
    with np.errstate(invalid="ignore"):
        return np.stack([totals[0] / totals[2], totals[1] / totals[2]], axis=2)


def add_rows(totals: Array, index: Integers, values: Array) -> None:
    """Add ``values`` to the rows of ``totals`` at ``index``, in which a row may recur.

    This is ``np.add.at``, but many times faster for an increasing ``index``.

    Examples
    --------
    >>> totals = np.zeros(3)
    >>> add_rows(totals, np.array([0, 2]), np.array([1, 2]))
    >>> add_rows(totals, np.array([1, 1]), np.array([3, 4]))
    >>> totals
    array([1., 7., 2.])
    """
    if (index[1:] > index[:-1]).all():
        totals[index if len(index) < len(totals) else slice(None)] += values
    else:
        np.add.at(totals, index, values)


class GroupIndex:
    """The elements of a last axis, grouped by label.

    Attributes
    ----------
    labels, sizes : shape (groups,)
        The sorted distinct labels, and the number of elements with each.
    index : shape (elements,)
        The group of each element.
    """

    def __init__(self, labels: Integers) -> None:
        self.labels, self.index, self.sizes = np.unique(
            labels, return_inverse=True, return_counts=True
        )
        order = np.argsort(self.index, kind="stable")
        starts = self.sizes.cumsum() - self.sizes
        # Groups of equal size are reduced as one 2-D array, and plates come in few sizes.
        self._members_by_size = [
            (groups, order[starts[groups, None] + np.arange(size)])
            for size in np.unique(self.sizes)
            for groups in [np.flatnonzero(self.sizes == size)]
        ]

    def compute_quantile(self, values: Floats, probability: float) -> Floats:
        """Return each group's quantile, ignoring NaN: from (..., elements) to (..., groups)."""
        return self.compute_quantiles(values, [probability])[0, ...]

    def compute_quantiles(self, values: Floats, probabilities: Sequence[float]) -> Floats:
        """Return ``compute_quantile`` of each probability along a new first axis."""
        result = np.empty((len(probabilities), *values.shape[:-1], len(self.sizes)), values.dtype)
        for groups, members in self._members_by_size:
            result[..., groups] = compute_quantiles(values[..., members], probabilities)
        return result

    def broadcast_values(self, values: Array) -> Array:
        """Repeat each group's value for its elements: from (..., groups) to (..., elements)."""
        return values.take(self.index, axis=-1)


def count_prior_occurrences(keys: Array) -> Integers:
    """Return, for each key, the number of equal keys before it.

    Examples
    --------
    >>> count_prior_occurrences(np.array([7, 3, 7, 7, 3]))
    array([0, 0, 1, 2, 1])
    """
    order = np.argsort(keys, kind="stable")
    indices = np.arange(len(keys))
    is_first = np.append(True, np.diff(keys[order]) != 0)
    counts = np.empty(len(keys), np.int64)
    counts[order] = indices - np.maximum.accumulate(indices * is_first)
    return counts
