"""A reader that overlays edited calls and excluded samples on the arrays of a store."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.genetics.genotypes import NO_CALL, call_from_posteriors
from allelo.numerics.array_types import Array, Integers
from allelo.store.arrays import ArrayReader
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort

EXCLUDED_IN_REVIEW = "excluded in review"
"""The ``failure`` of an excluded sample."""


class Patch(NamedTuple):
    """Replacement values for some columns of one marker's row."""

    columns: Integers
    values: Array


class PatchedReader(ArrayReader):
    """The arrays of ``stored`` with ``patches``, in which the ``excluded`` samples have failed.

    ``patches`` are keyed by array name and then marker row. ``excluded`` holds sample indices.
    """

    def __init__(self, stored: Cohort, excluded: Integers) -> None:
        super().__init__(stored.arrays.directory)
        self.patches: dict[str, dict[int, Patch]] = defaultdict(dict)
        self._stored, self._excluded = stored, excluded

    def read(self, name: str, rows: Rows = slice(None)) -> Array:
        values = super().read(name, rows)
        if patches := self.patches.get(name):
            indices = (
                np.arange(*rows.indices(self.get_shape(name)[0]))
                if isinstance(rows, slice)
                else rows
            )
            for index in np.flatnonzero(np.isin(indices, list(patches))):
                patch = patches[indices[index]]
                values[index, patch.columns] = patch.values
        return self._exclude_samples(name, rows, values) if len(self._excluded) else values

    def read_text(self, name: str) -> pl.Series:
        texts = super().read_text(name)
        if name == "sample_failure" and len(self._excluded):
            return texts.scatter(self._excluded, EXCLUDED_IN_REVIEW)
        return texts

    def _exclude_samples(self, name: str, rows: Rows, values: Array) -> Array:
        """Give the excluded samples the values that a run stores for a failed sample."""
        stored, excluded = self._stored, self._excluded
        match name:
            case "sample_failure" | "sample_gq_p10":
                is_excluded = np.isin(np.arange(stored.n_samples)[rows], excluded)
                values[is_excluded] = EXCLUDED_IN_REVIEW if name == "sample_failure" else NO_CALL
            case "call_genotype" | "call_GQ":  # the minimum keeps the padding of haploid calls
                values[:, excluded] = np.minimum(values[:, excluded], NO_CALL)
            case "posterior":
                zeros = np.zeros((len(values), len(excluded), values.shape[2]), np.float32)
                ploidy = stored.get_ploidy(rows)[:, excluded]
                values[:, excluded] = call_from_posteriors(zeros, ploidy, threshold=1).posterior
            case "observation_genotype" | "observation_quality":
                values[np.isin(stored.read_observations(rows).sample, excluded)] = NO_CALL
            case "related_pair":
                return np.asarray(values[~np.isin(values[:, :2], excluded).any(axis=1)])
        return values
