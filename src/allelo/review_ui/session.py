"""The queries and edits of a review, independent of HTTP.

``static/api.js`` declares the fields of the JSON objects that the methods return.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import polars as pl

from allelo.core.errors import AlleloError
from allelo.curation.decision_log import Decision, DecisionLog, Transaction
from allelo.curation.decision_matching import (
    build_exclusion,
    build_is_possible_expression,
    match_calls,
    match_exclusions,
    match_grades,
)
from allelo.review_ui.descriptions import describe_replicate_conflicts, describe_transaction
from allelo.review_ui.marker_points import MarkerPoints
from allelo.review_ui.overview import build_overview
from allelo.review_ui.plot_queue import PlotQueue
from allelo.review_ui.refit import refit_points
from allelo.review_ui.revisions import Client, RevisionHistory
from allelo.store.cohort import Cohort
from allelo.store.result_directory import mark_outputs_stale

type JsonObject = dict[str, Any]

PAGE_SIZE = 60
MAX_PLOTS_PER_GRADE = 100_000
_CALLABLE_ROLES = "sample", "unusable"
_SOLE_CLIENT = Client()


class ReviewSession:
    """The queue of a result's plots, and the decisions made about them.

    A method that makes a decision either writes it to disk and returns a ``SaveResult``, or raises
    ``AlleloError`` and changes nothing. Its ``client`` identifies the tab, so that one tab cannot
    overwrite a decision that it has not displayed. Methods may be called from several threads.

    Parameters
    ----------
    directory
        The result directory, which holds the decision log.
    cohort
        The stored cohort, without review decisions applied.
    """

    def __init__(self, directory: Path, cohort: Cohort) -> None:
        self._directory, self._cohort, self._log = directory, cohort, DecisionLog(directory)
        self._queue, self._history, self._lock = PlotQueue(cohort), RevisionHistory(), RLock()
        self._excluded: list[int] = []
        self._update_state({decision.marker for decision in self._log.decisions})

    @cached_property
    def overview(self) -> JsonObject:
        """The result's title, diagnostics and sample table, and the styles of all plots."""
        return build_overview(self._directory, self._cohort)

    def get_progress(self) -> JsonObject:
        """Return the revision, the counts of reviewed plots, the exclusions and the next undo."""
        with self._lock:
            last = self._log.transactions[-1:]
            return self._queue.count_progress() | {
                "revision": self._history.revision,
                "n_plots": len(self._queue),
                "excluded_samples": self._excluded,
                "last_action": next(map(describe_transaction, last), None),
            }

    def get_queue_page(
        self,
        search: str,
        filter_name: str,
        start: int,
        *,
        list_id: str | None = None,
        anchor: int | None = None,
    ) -> JsonObject:
        """Return a page of the plots that ``PlotQueue.find_plots`` lists.

        The page begins at position ``start`` in the list, unless the list has the queue index
        ``anchor``; then it is the page with that plot.
        """
        with self._lock:
            indices = self._queue.find_plots(search, filter_name, list_id)
            if anchor is not None and len(positions := np.flatnonzero(indices == anchor)):
                start = int(positions[0]) // PAGE_SIZE * PAGE_SIZE
            plots = self._queue.get_plots(indices[start : start + PAGE_SIZE + 1])
            return {
                "plots": plots[:PAGE_SIZE].to_dicts(),
                "next_rows": plots["row"][PAGE_SIZE:].to_list(),
                "start": start,
                "page_size": PAGE_SIZE,
                "n_matches": len(indices),
                "progress": self.get_progress(),
            }

    def get_marker(self, row: int) -> JsonObject:
        """Return a marker's annotation, its plots, and its points on all plates."""
        if not 0 <= row < self._cohort.n_markers:
            raise AlleloError(f"row {row} is not between 0 and {self._cohort.n_markers - 1}.")
        marker = self._cohort.markers.row(row, named=True)
        with self._lock:  # held briefly, so that markers are read in parallel
            revision, plots = self._history.revision, self._queue.get_marker_plots([row])
            decisions, excluded = self._select_decisions({marker["marker"]}), self._excluded
        points = MarkerPoints.from_decisions(self._cohort, row, decisions, excluded).to_json()
        return marker | points | {"row": row, "revision": revision, "plots": plots.to_dicts()}

    def set_grades(
        self, plots: Sequence[int] | str, grade: str, client: Client = _SOLE_CLIENT
    ) -> JsonObject:
        """Grade ``plots``, which are queue indices or the ``list_id`` of a whole list.

        The plots of a list that have a manual grade keep it, since the page shows few of them.
        """
        with self._lock:
            indices = self._queue.find_unreviewed(plots) if isinstance(plots, str) else plots
            if not 0 < len(indices) <= MAX_PLOTS_PER_GRADE:
                raise AlleloError(
                    f"Grade 1 to {MAX_PLOTS_PER_GRADE:,} plots at once, not {len(indices):,}."
                )
            names = self._queue.get_plots(indices)["marker", "plate"]
            self._history.check_markers(client, names["marker"])
            return self._commit_decisions(
                client, [Decision(marker, plate, grade) for marker, plate in names.rows()]
            )

    def set_calls(
        self,
        queue_index: int,
        observations: Sequence[int],
        calls: Sequence[str | None],
        client: Client = _SOLE_CLIENT,
    ) -> JsonObject:
        """Record a call, such as AB or None, for observations on any plate of a plot's marker."""
        if len(observations) != len(calls) or len(set(observations)) != len(observations):
            raise AlleloError("observations must be distinct, and each must have one of calls.")
        with self._lock:
            row, points = self._read_editable_points(queue_index, client)
            if not all(0 <= index < len(points) for index in observations):
                raise AlleloError(f"observations must be between 0 and {len(points) - 1}.")
            edits = points[np.array(observations, np.int64)]
            edits = edits.with_columns(old_call="call", call=pl.Series(calls, dtype=pl.String))
            self._check_edits(row, edits)
            edits = edits.filter(pl.col("call").ne_missing(pl.col("old_call")))
            if edits.is_empty():
                raise AlleloError("These points already have that call.")
            return self._commit_edits(client, row, edits)

    def refit_marker(self, queue_index: int, client: Client = _SOLE_CLIENT) -> JsonObject:
        """Fit a plot's marker to its corrected calls, and call the other points again."""
        with self._lock:
            row, points = self._read_editable_points(queue_index, client)
            edits = refit_points(self._cohort, row, points, self._find_failed_plates(row))
            if edits.is_empty():
                raise AlleloError("The refitted clusters give every point the call that it has.")
            return self._commit_edits(client, row, edits, "quality", "posterior")

    def set_exclusion(
        self, sample_index: int, *, is_excluded: bool, client: Client = _SOLE_CLIENT
    ) -> JsonObject:
        """Exclude a sample from every marker, or restore one that was excluded."""
        if not 0 <= sample_index < (n_samples := self._cohort.n_samples):
            raise AlleloError(f"sample {sample_index} is not between 0 and {n_samples - 1}.")
        name = self._cohort.samples["sample"][sample_index]
        with self._lock:
            self._history.check_markers(client, [None])
            if self._cohort.is_failed[sample_index]:
                raise AlleloError(f"Sample {name} failed quality control, so it has no calls.")
            if (sample_index in self._excluded) == is_excluded:
                raise AlleloError(
                    f"Sample {name} is {'already' if is_excluded else 'not'} excluded."
                )
            return self._commit_decisions(
                client, [build_exclusion(self._cohort, name, is_excluded=is_excluded)]
            )

    def undo_decision(self, client: Client = _SOLE_CLIENT) -> JsonObject:
        """Undo the last transaction."""
        with self._lock:
            if not self._log.transactions:
                raise AlleloError("There is nothing to undo.")
            self._history.check_undo(client)
            mark_outputs_stale(self._directory)
            undone = self._log.undo_transaction()
            self._history.record_undo(client, (decision.marker for decision in undone))
            return self._report_change(undone)

    def _select_decisions(self, markers: Collection[str | None]) -> list[Decision]:
        return [decision for decision in self._log.decisions if decision.marker in markers]

    def _read_points(self, row: int) -> pl.DataFrame:
        decisions = self._select_decisions({self._cohort.markers["marker"][row]})
        points = MarkerPoints.from_decisions(self._cohort, row, decisions, self._excluded)
        return points.build_table()

    def _read_editable_points(self, queue_index: int, client: Client) -> tuple[int, pl.DataFrame]:
        row, marker = self._queue.get_plots([queue_index])["row", "marker"].row(0)
        self._history.check_markers(client, [marker])
        return row, self._read_points(row)

    def _find_failed_plates(self, row: int) -> list[int]:
        """Return the indices of the plates on which the review has withdrawn this assay's calls."""
        failed = self._queue.get_marker_plots([row]).filter(grade="fail", is_reviewed=True)
        return failed["plot"].to_list() if self._cohort.layout.has_wells else []

    def _check_edits(self, row: int, edits: pl.DataFrame) -> None:
        """Raise ``AlleloError`` unless every point can take its new ``call``."""
        if edits["plate_index"].is_in(self._find_failed_plates(row)).any():
            raise AlleloError("A failed plot has no calls. Pass it before you edit them.")
        is_callable = (
            pl.col("role").is_in(_CALLABLE_ROLES) & (pl.col("x") + pl.col("y")).is_finite()
        )
        if not edits.select(is_callable.fill_null(False).all()).item():
            raise AlleloError("Controls, and samples that are set aside, cannot be called.")
        impossible = edits.filter(~build_is_possible_expression())["sample", "ploidy", "call"]
        for sample, ploidy, call in impossible.iter_rows():
            state = "is haploid" if ploidy == 1 else f"has ploidy {ploidy}"
            raise AlleloError(f"Sample {sample} {state} at this marker, so it cannot be {call}.")

    def _commit_edits(
        self, client: Client, row: int, edits: pl.DataFrame, *extra_columns: str
    ) -> JsonObject:
        """Log ``edits``, and warn of samples whose replicate wells then conflict."""
        marker, columns = edits["marker"][0], ["sample", "well", "x", "y", "call", *extra_columns]
        by_plot = self._cohort.layout.add_observation_keys(edits).partition_by("plate")
        result = self._commit_decisions(
            client,
            [
                Decision(marker, plot["plate"][0], wells=plot[columns].to_dicts())
                for plot in by_plot
            ],
        )
        if self._cohort.layout.has_wells and len(conflicts := self._find_conflicts(row, edits)):
            result["warning"] = describe_replicate_conflicts(conflicts)
        return result

    def _find_conflicts(self, row: int, edits: pl.DataFrame) -> pl.DataFrame:
        """Return the called wells of the samples in ``edits`` that have no consensus."""
        return self._read_points(row).filter(
            pl.col("sample").is_in(edits["sample"].implode()),
            ~pl.col("plate_index").is_in(self._find_failed_plates(row)),
            pl.col("call").is_not_null(),
            pl.col("consensus").is_null(),
        )

    def _commit_decisions(self, client: Client, decisions: Sequence[Decision]) -> JsonObject:
        mark_outputs_stale(self._directory)
        self._log.append_decision(*decisions)
        self._history.record_transaction(client, (decision.marker for decision in decisions))
        return self._report_change(tuple(decisions))

    def _report_change(self, transaction: Transaction) -> JsonObject:
        """Bring the queue up to date with a transaction that was made or undone."""
        markers = {decision.marker for decision in transaction}
        rows = self._update_state(markers)
        result = {"description": describe_transaction(transaction), "progress": self.get_progress()}
        if len(rows) == 1:
            marker = self.get_marker(rows[0])
            plots = [plot for plot in marker["plots"] if plot["plate"] == transaction[0].plate]
            return result | {"marker": marker, "plot": next(iter(plots), None)}
        return result

    def _update_state(self, markers: Collection[str | None]) -> list[int]:
        """Apply the log to these markers, None meaning the exclusions, and return their rows."""
        cohort, decisions = self._cohort, self._select_decisions(markers)
        if None in markers:
            self._excluded = match_exclusions(cohort, decisions)[0].tolist()
        rows = cohort.markers["marker"].is_in(list(set(markers) - {None})).arg_true().to_list()
        if rows:
            edits, _ = match_calls(cohort, decisions)
            self._queue.update_markers(rows, match_grades(cohort, decisions), edits)
        return rows
