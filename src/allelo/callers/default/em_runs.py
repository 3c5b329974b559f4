"""Sets of EM runs on the markers of a block: advance, select and rank them."""

from typing import NamedTuple, Self

import numpy as np

from allelo.callers.default import kernels
from allelo.callers.default.dtypes import EM_RUN, LABELLING
from allelo.callers.default.kernel_inputs import KernelInputs
from allelo.numerics.array_types import Array, Booleans, Floats, Integers

# NumPy copies these whole, and a structured type field by field.
_RAW_RUN, RAW_FIT = np.dtype(f"V{EM_RUN.itemsize}"), np.dtype(f"V{LABELLING.itemsize}")


class EmRuns(NamedTuple):
    """``EM_RUN`` records, each with the row of its marker in the block."""

    records: Array
    rows: Integers

    @classmethod
    def from_fits(cls, fits: Array, rows: Integers) -> Self:
        """Return runs that resume from ``LABELLING`` records."""
        runs = cls(np.zeros(len(rows), EM_RUN), rows)
        runs.raw_fits[:] = fits.view(RAW_FIT)
        return runs

    @classmethod
    def from_parts(cls, *parts: EmRuns) -> Self:
        """Return a copy of the runs of all ``parts``, in their order."""
        records = np.concatenate([part.records.view(_RAW_RUN) for part in parts])
        return cls(records.view(EM_RUN), np.concatenate([part.rows for part in parts]))

    @property
    def raw_fits(self) -> Array:
        """A view of each run's ``LABELLING`` as bytes."""
        return self.records["fit"].view(RAW_FIT)

    def select_runs(self, index: Integers | Booleans) -> EmRuns:
        """Return a copy of the runs that an index array or a mask selects."""
        return EmRuns(self.records.view(_RAW_RUN)[index].view(EM_RUN), self.rows[index])

    def set_runs(self, index: Integers, runs: EmRuns) -> None:
        """Overwrite the records at ``index``, in place."""
        self.records.view(_RAW_RUN)[index] = runs.records.view(_RAW_RUN)

    def run_em(
        self,
        task: kernels.Task,
        n_steps: int,
        inputs: KernelInputs,
        output: kernels.EmOutput | None = None,
    ) -> None:
        """Advance the runs in place by ``n_steps``, on the observations of ``inputs.layout``."""
        kernels.run_em(task, n_steps, *self, inputs.points, inputs.layout, inputs.priors, output)

    def rank_runs(self, max_count: int, max_gap: float) -> tuple[Integers, Integers, Floats]:
        """Return the indices of each marker's best runs, their ranks and their evidence gaps.

        A gap is the log evidence below the marker's best, and is under ``max_gap``. A run that
        duplicates a better one is dropped. The result is sorted by marker, and then by rank.
        """
        evidence, counts = self.records["log_evidence"], self.records["fit"]["count"]
        order = np.argsort(self.rows, kind="stable")
        selected, rank = np.empty((2, len(order)), np.int64)
        floats = np.column_stack([evidence, counts])
        n_selected = kernels.rank_sorted_runs(
            order, self.rows[order], floats, max_count, max_gap, selected, rank
        )
        selected, rank = selected[:n_selected], rank[:n_selected]
        return selected, rank, evidence[selected[np.arange(n_selected) - rank]] - evidence[selected]
