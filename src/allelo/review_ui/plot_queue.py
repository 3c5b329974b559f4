"""The plots of a result in review order, with their grades, and the lists that searches select."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.errors import AlleloError
from allelo.curation.grades import rank_plots_for_review, read_plot_grades
from allelo.numerics.array_types import Booleans, Integers
from allelo.review_ui.name_index import NameIndex
from allelo.store.cohort import Cohort
from allelo.validator.network import PASS_THRESHOLD


class _ReviewState(NamedTuple):
    """By queue index."""

    is_failed: Booleans
    is_reviewed: Booleans
    is_edited: Booleans


QUEUE_FILTERS: dict[str, Callable[[_ReviewState], Booleans]] = {
    "all": lambda state: np.ones_like(state.is_failed),
    "unreviewed": lambda state: ~state.is_reviewed,
    "failed": lambda state: state.is_failed,
    "reviewed": lambda state: state.is_reviewed,
    "edited": lambda state: state.is_edited,
}
_MAX_RETAINED_LISTS = 32


class PlotQueue:
    """The plots by increasing pass probability. ``queue_index`` never changes. Not thread-safe."""

    def __init__(self, cohort: Cohort) -> None:
        plots = rank_plots_for_review(read_plot_grades(cohort)).with_row_index("queue_index")
        self._plots = plots.drop("grade", "is_reviewed").rechunk()
        self._is_flagged = plots["pass_probability"].to_numpy() <= PASS_THRESHOLD
        self._state = _ReviewState(self._is_flagged.copy(), *np.zeros((2, len(plots)), bool))
        self._indices_by_row = plots["row"].arg_sort().to_numpy()
        self._sorted_rows = plots["row"].sort().to_numpy()
        self._marker_names = NameIndex(plots["marker"])
        self._plate_names = NameIndex(cohort.layout.plot_plates)
        self._lists: dict[str, Integers] = {}

    def __len__(self) -> int:
        return len(self._plots)

    def get_plots(self, queue_indices: Sequence[int] | Integers) -> pl.DataFrame:
        """Return these plots' entries. Raise ``AlleloError`` for an index outside the queue."""
        for index in queue_indices:
            if not 0 <= index < len(self):
                raise AlleloError(f"queue_index {index} is not between 0 and {len(self) - 1}.")
        return self._build_entries(np.asarray(queue_indices, np.int64))

    def get_marker_plots(self, rows: Sequence[int]) -> pl.DataFrame:
        """Return the entries of all plots of these markers, in queue order."""
        keys = np.asarray(rows, self._sorted_rows.dtype)
        starts, stops = self._sorted_rows.searchsorted([keys, keys + 1])
        parts = [
            self._indices_by_row[start:stop] for start, stop in zip(starts, stops, strict=True)
        ]
        return self._build_entries(np.sort(np.concatenate(parts)))

    def count_progress(self) -> dict[str, int]:
        """Return ``n_flagged``, the plots that failed automatically, and ``n_flagged_reviewed``."""
        return {
            "n_flagged": int(np.count_nonzero(self._is_flagged)),
            "n_flagged_reviewed": int(np.count_nonzero(self._is_flagged & self._state.is_reviewed)),
        }

    def find_plots(self, search: str, filter_name: str, list_id: str | None = None) -> Integers:
        """Return the queue indices of the matching plots, those of an exact name first.

        Parameters
        ----------
        search
            Text that the marker or plate name must contain, ignoring case.
        filter_name
            A key of ``QUEUE_FILTERS``.
        list_id
            If given, later calls with this id return the same plots even if decisions have
            changed what matches, so that positions in the list stay valid.
        """
        if list_id in self._lists:
            return self._lists[list_id]
        is_listed = QUEUE_FILTERS[filter_name](self._state)
        indices = self._search_names(search, is_listed) if search else np.flatnonzero(is_listed)
        if list_id:
            self._lists = dict([*self._lists.items(), (list_id, indices)][-_MAX_RETAINED_LISTS:])
        return indices

    def find_unreviewed(self, list_id: str) -> Integers:
        """Return the plots without a manual grade in a retained result of ``find_plots``.

        Raise ``AlleloError`` if the list has expired, or has no such plot.
        """
        if (indices := self._lists.get(list_id)) is None:
            raise AlleloError("This list of plots has expired. Search again.")
        if (is_reviewed := self._state.is_reviewed[indices]).all():
            raise AlleloError("Every listed plot already has a manual grade. Select plots instead.")
        return np.asarray(indices[~is_reviewed])

    def update_markers(
        self, rows: Sequence[int], grades: pl.DataFrame, edits: pl.DataFrame
    ) -> None:
        """Replace the review state of these markers' plots.

        ``grades`` and ``edits`` are the markers' results of ``match_grades`` and ``match_calls``.
        """
        last_grades = {
            (row, plot): grade for row, plot, grade in grades["row", "plot", "grade"].rows()
        }
        edited = set(edits.filter("is_changed")["row", "plate"].rows())
        plots, state = self.get_marker_plots(rows), self._state
        for index, row, plot, plate in plots["queue_index", "row", "plot", "plate"].rows():
            grade = last_grades.get((row, plot))
            state.is_failed[index] = grade == "fail" if grade else self._is_flagged[index]
            state.is_reviewed[index] = grade is not None
            state.is_edited[index] = (row, plate) in edited

    def _build_entries(self, queue_indices: Integers) -> pl.DataFrame:
        is_failed, is_reviewed, is_edited = (values[queue_indices] for values in self._state)
        columns = [
            pl.Series("grade", np.where(is_failed, "fail", "pass").tolist(), pl.String),
            pl.Series("is_reviewed", is_reviewed),
            pl.Series("is_edited", is_edited),
        ]
        return self._plots[queue_indices].hstack(columns)

    def _search_names(self, search: str, is_listed: Booleans) -> Integers:
        """Return the listed matches: those spelled as ``search``, in another case, and longer."""
        is_partial, is_exact = self._marker_names.match_text(search)
        if (plates := self._plate_names.match_text(search)).is_partial.any():
            plot = self._plots["plot"].to_numpy()
            is_partial |= plates.is_partial[plot]
            is_exact |= plates.is_exact[plot]
        exact = np.flatnonzero(is_listed & is_exact)
        has_case = (self._plots["marker"].gather(exact) == search).to_numpy()
        others = np.flatnonzero(is_listed & is_partial & ~is_exact)
        return np.concatenate([exact[has_case], exact[~has_case], others])
