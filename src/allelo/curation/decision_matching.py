"""Find the plots, observations and samples of a cohort that review decisions refer to."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from allelo.curation.decision_log import Decision
from allelo.genetics.genotypes import NO_CALL
from allelo.numerics.array_types import Integers
from allelo.numerics.indexing import select_evenly
from allelo.store.cohort import Cohort
from allelo.store.observation_table import iter_observation_tables

N_RECORDED_POINTS = 16
MIN_MATCHED_FRACTION = 0.75
"""A plot or a sample is the one reviewed if this fraction of its recorded points is found."""

_MAX_RELATIVE_DISTANCE = 0.1  # of x + y, which allows for a new normalisation
_MAX_RENAMED_DISTANCE = 1e-4  # a well with another sample name must have the same reading
_OBSERVATION_KEYS = "marker", "plate", "key"
_EDIT_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(["marker", "plate", "sample", "well", "call"], pl.String),
    **dict.fromkeys(["x", "y"], pl.Float64),
    "quality": pl.Int8,
    "posterior": pl.List(pl.UInt16),
}
_MATCH_SCHEMA: dict[str, Any] = {
    "edit": pl.UInt32,
    "row": pl.UInt32,
    "observation": pl.Int64,
    "genotype": pl.Int8,
    "call": pl.String,
    "is_changed": pl.Boolean,
    "plate": pl.String,
    "sample": pl.String,
    "quality": pl.Int8,
    "posterior": pl.List(pl.UInt16),
}
_DISTANCE = (pl.col("x") - pl.col("x_stored")).abs() + (pl.col("y") - pl.col("y_stored")).abs()
IS_SAME_POINT = (pl.col("x").abs() + pl.col("y").abs()) * (
    pl.when(pl.col("sample") == pl.col("sample_stored"))
    .then(_MAX_RELATIVE_DISTANCE)
    .otherwise(_MAX_RENAMED_DISTANCE)
) >= _DISTANCE
"""Whether a recorded point and the columns that end in ``_stored`` are one measurement."""


def match_grades(cohort: Cohort, decisions: Sequence[Decision]) -> pl.DataFrame:
    """Return each grade in order, with its ``marker``, ``plate``, ``row`` and ``plot``.

    ``row`` or ``plot`` is null if the cohort lacks the plot, or the grade was given to other data.
    """
    scopes = cohort.metadata.grade_scopes or {}
    inapplicable = {key for key, scope in scopes.items() if not scope["applies"]}
    grades = pl.DataFrame(
        [
            (item.marker, item.plate, item.grade, item.key not in inapplicable)
            for item in decisions
            if item.grade
        ],
        schema=dict.fromkeys(["marker", "plate", "grade"], pl.String) | {"applies": pl.Boolean},
        orient="row",
    )
    grades = _add_marker_rows(cohort, grades).with_columns(pl.when("applies").then("row"))
    plots = cohort.layout.plot_plates.to_frame("plate").with_row_index("plot")
    return grades.drop("applies").join(
        plots, on="plate", how="left", nulls_equal=True, maintain_order="left"
    )


def match_calls(cohort: Cohort, decisions: Sequence[Decision]) -> tuple[pl.DataFrame, list[str]]:
    """Return the last edit of each observation, and the edits that cannot be applied.

    An edit cannot be applied if its measurement is absent, or if the sample's ploidy excludes it.

    Returns
    -------
    edits
        ``row``, ``observation``, ``plate`` and ``sample``; the new ``genotype`` and its name
        ``call``; whether it ``is_changed`` from the stored call; and the ``quality`` and
        ``posterior`` of a call from a refit, which are otherwise null.
    unapplied
        The marker of each edit that cannot be applied, and that no later edit has replaced.
    """
    records = [
        well | {"marker": decision.marker, "plate": decision.plate}
        for decision in decisions
        for well in decision.wells
    ]
    if not records:
        return pl.DataFrame(schema=_MATCH_SCHEMA).drop("edit"), []
    edits = _add_marker_rows(cohort, pl.DataFrame(records, _EDIT_SCHEMA)).with_row_index("edit")
    edits = cohort.layout.add_observation_keys(edits)
    matches = [pl.DataFrame(schema=_MATCH_SCHEMA)]
    for table in iter_keyed_observations(cohort, _get_distinct_rows(edits)):
        matches.append(_match_observations(cohort, edits, table))
    matched = pl.concat(matches).sort("edit")
    latest = edits.unique(_OBSERVATION_KEYS, keep="last", maintain_order=True)
    unapplied = latest.join(matched, on="edit", how="anti", maintain_order="left")
    applied = matched.unique(["row", "observation"], keep="last", maintain_order=True)
    return applied.drop("edit"), unapplied["marker"].to_list()


def match_exclusions(cohort: Cohort, decisions: Sequence[Decision]) -> tuple[Integers, list[str]]:
    """Return the indices of the excluded samples, and the names of those not excluded.

    An exclusion does not apply to another measurement under the same name, such as a rerun, nor
    to a cohort that has none of the markers of its recorded points.
    """
    latest = {item.exclusion["sample"]: item.exclusion for item in decisions if item.exclusion}
    recorded = {name: item["points"] for name, item in latest.items() if item["is_excluded"]}
    if not recorded:
        return np.empty(0, np.intp), []
    points = pl.DataFrame(
        [(name, *point) for name, own_points in recorded.items() for point in own_points],
        {"sample": pl.String, "marker": pl.String, "x": pl.Float64, "y": pl.Float64},
        orient="row",
    )
    points = _add_marker_rows(cohort, points).with_row_index("point")
    confirmed = [name for name, own_points in recorded.items() if not own_points]
    if pairs := [
        points.join(table, on=["marker", "sample"], suffix="_stored", coalesce=False)
        for table in iter_observation_tables(cohort, _get_distinct_rows(points))
    ]:
        n_found = pl.col("point").filter(IS_SAME_POINT).n_unique()
        is_same = n_found >= MIN_MATCHED_FRACTION * pl.n_unique("point")
        samples = pl.concat(pairs).group_by("sample").agg(is_same=is_same)
        confirmed += samples.filter("is_same")["sample"].to_list()
    is_excluded = cohort.samples["sample"].is_in(confirmed)
    excluded = set(cohort.samples["sample"].filter(is_excluded))
    return np.flatnonzero(is_excluded), [name for name in recorded if name not in excluded]


def build_exclusion(cohort: Cohort, sample: str, *, is_excluded: bool) -> Decision:
    """Return the decision to exclude or restore ``sample``, with points that identify its data."""
    rows = select_evenly(_find_assayed_rows(cohort, sample), N_RECORDED_POINTS)
    points = [
        point
        for table in iter_observation_tables(cohort, rows)
        for point in table.filter(sample=sample)["marker", "x", "y"].drop_nulls().rows()
    ]
    exclusion = {"sample": sample, "is_excluded": is_excluded, "points": points}
    return Decision(None, None, exclusion=exclusion)


def iter_keyed_observations(cohort: Cohort, rows: Integers) -> Iterator[pl.DataFrame]:
    """Yield these markers' observation tables, after ``add_observation_keys``."""
    return map(cohort.layout.add_observation_keys, iter_observation_tables(cohort, rows))


def build_is_possible_expression() -> pl.Expr:
    """Return whether each ``call`` is a no call, or a genotype that its ``ploidy`` allows."""
    call, ploidy = pl.col("call"), pl.col("ploidy")
    is_genotype = call.str.contains("^A*B*$") & (call.str.len_bytes() == ploidy)
    is_possible = pl.when(ploidy == 1).then(call.is_in(["AA", "BB"])).otherwise(is_genotype)
    return call.is_null() | is_possible


def _add_marker_rows(cohort: Cohort, table: pl.DataFrame) -> pl.DataFrame:
    rows = cohort.markers.select("marker").with_row_index("row")
    rows = rows if len(table) else rows.clear()  # spares a pass over every name
    rows = rows.filter(pl.col("marker").is_in(table["marker"].unique().implode()))
    return table.join(rows, on="marker", how="left", maintain_order="left")


def _find_assayed_rows(cohort: Cohort, sample: str) -> Integers:
    is_sample = (cohort.samples["sample"] == sample).to_numpy()
    is_assayed = np.empty(cohort.n_markers, bool)
    for block in cohort.blocks:
        is_assayed[block] = (cohort.layout.compute_assayed_mask(block) & is_sample).any(axis=1)
    return np.flatnonzero(is_assayed)


def _get_distinct_rows(table: pl.DataFrame) -> Integers:
    return table["row"].drop_nulls().unique().sort().to_numpy()


def _match_observations(cohort: Cohort, edits: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """Match each edit to the nearest observation in ``table`` that has the same keys."""
    observations = table.with_columns(observation=pl.int_range(pl.len()).over("marker"))
    observations = observations.filter(role="sample")
    matches = (
        edits.join(observations, _OBSERVATION_KEYS, nulls_equal=True, suffix="_stored")
        .filter(IS_SAME_POINT)
        .sort(_DISTANCE)
        .unique("edit", keep="first")
    )
    rows, row_index = np.unique(matches["row"].to_numpy(), return_inverse=True)
    sample_index = matches["sample_stored"].cast(pl.Enum(cohort.samples["sample"])).to_physical()
    return (
        matches.with_columns(
            ploidy=cohort.get_ploidy(rows)[row_index, sample_index.to_numpy()],
            genotype=pl.col("call").str.count_matches("B").cast(pl.Int8).fill_null(NO_CALL),
            is_changed=pl.col("call").ne_missing(pl.col("call_stored")),
            sample="sample_stored",
        )
        .filter(build_is_possible_expression())
        .select(*_MATCH_SCHEMA)
    )
