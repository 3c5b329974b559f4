"""Turn a refit of one marker into edits of its points."""

from collections.abc import Collection

import numpy as np
import polars as pl

from allelo.core.errors import AlleloError
from allelo.genetics.genotypes import NO_CALL, format_genotype
from allelo.methods.refit import refit_marker
from allelo.store.cohort import Cohort


def refit_points(
    cohort: Cohort, row: int, points: pl.DataFrame, failed_plates: Collection[int]
) -> pl.DataFrame:
    """Return the rows of ``MarkerPoints.build_table`` whose ``call`` a refit changes.

    They have the new call, and its ``quality`` and ``posterior``. Manual calls, and the
    wells of ``failed_plates``, never change.
    """
    is_included = (pl.col("role") == "sample") & ~pl.col("plate_index").is_in(list(failed_plates))
    points = points.with_columns(
        is_included=is_included & (pl.col("x") + pl.col("y")).is_finite().fill_null(False),
    )
    if points.filter("is_included")["call"].count() == 0:
        raise AlleloError("There is no call to fit. Call some points of each cluster first.")
    padding = 0, cohort.n_observations - len(points)
    columns = points["genotype", "is_manual", "is_included"]
    calls = refit_marker(cohort, row, *(np.pad(column.to_numpy(), padding) for column in columns))
    genotype, quality, posterior = (values[: len(points)] for values in calls)
    edits = points.with_columns(new_genotype=genotype, quality=quality, posterior=posterior).filter(
        "is_included", ~pl.col("is_manual"), pl.col("new_genotype") != pl.col("genotype")
    )
    names = [
        None if dosage == NO_CALL else format_genotype(dosage, max(ploidy, 2))
        for dosage, ploidy in edits["new_genotype", "ploidy"].iter_rows()
    ]
    return edits.with_columns(call=pl.Series(names, dtype=pl.String))
