"""List a cohort's intensities and calls with one row per observation, as in ``wells.tsv``."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from allelo.core.batching import split_by_cell_count
from allelo.genetics.genotypes import MAX_PLOIDY, NO_CALL, format_genotype
from allelo.genetics.observations import NO_TEMPLATE_CONTROL, PADDING_SAMPLE, WellFlag
from allelo.numerics.array_types import Floats, Integers
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort

_FLAG_NAMES = {
    WellFlag.NONE: None,
    WellFlag.MISSING: "no reading",
    WellFlag.NO_SIGNAL: "no signal",
    WellFlag.FAILED_SPOTS: "failed control spots",
    WellFlag.AMPLIFIED: "amplified",
    WellFlag.FAILED_IN_REVIEW: "failed in review",
}
_ROLES = pl.Series(["set aside", "sample", "blank"])
_N_CODES = MAX_PLOIDY + 2
_GENOTYPE_NAMES = pl.Series(
    format_genotype(code, ploidy) if 0 <= code <= ploidy else None
    for ploidy in range(MAX_PLOIDY + 1)
    for code in range(NO_CALL, MAX_PLOIDY + 1)
)
_OBSERVATIONS_PER_TABLE = 100_000


def build_observation_table(cohort: Cohort, rows: Rows) -> pl.DataFrame:
    """Return a row for each observation of these markers.

    The columns are ``marker``, ``plate``, ``well``, ``sample``, ``role``, the mean intensities
    over probes ``x`` and ``y``, the observation's ``call`` and its sample's ``consensus``. Plate
    assays also have ``status``, ``replicates``, ``instrument_call`` and ``known``.
    """
    signal, genotypes = cohort.read("signal", rows), cohort.read_genotypes(rows)
    sample, plate, well = (
        np.broadcast_to(index, signal.shape[:2]) for index in cohort.read_observations(rows)
    )
    is_filled, sample_index = sample != PADDING_SAMPLE, sample.clip(0)
    calls = cohort.layout.read_observation_genotypes(rows, genotypes)
    consensus = np.take_along_axis(genotypes, sample_index, axis=1)
    consensus[sample < 0] = NO_CALL
    is_expected = np.take_along_axis(cohort.get_ploidy(rows), sample_index, axis=1) > 0
    is_expected &= ~cohort.is_failed[sample_index]
    role = np.where(sample == NO_TEMPLATE_CONTROL, 2, is_expected)
    sample_or_null = pl.Series(sample[is_filled]).replace(NO_TEMPLATE_CONTROL, None)
    ploidy = cohort.sample_ploidy[sample_index[is_filled]]
    table = pl.DataFrame(
        {
            "marker": cohort.markers["marker"][rows].gather(np.nonzero(is_filled)[0]),
            "plate": cohort.arrays.read_text("plate_id").gather(plate[is_filled]),
            "well": cohort.arrays.read_text("well_id").gather(well[is_filled]),
            "sample": cohort.samples["sample"].gather(sample_or_null),
            "role": _ROLES.gather(role[is_filled]),
            "x": _average_channel(signal[..., 0][is_filled]),
            "y": _average_channel(signal[..., 1][is_filled]),
            "call": to_genotype_names(calls[is_filled], ploidy),
            "consensus": to_genotype_names(consensus[is_filled], ploidy),
        }
    )
    if cohort.layout.has_wells:
        return table.with_columns(**_build_well_columns(cohort, rows, sample, calls))
    return table


def iter_observation_tables(cohort: Cohort, rows: Integers) -> Iterator[pl.DataFrame]:
    """Yield ``build_observation_table`` for a few markers at a time, to bound memory."""
    for batch in split_by_cell_count(len(rows), cohort.n_observations, _OBSERVATIONS_PER_TABLE):
        yield build_observation_table(cohort, rows[batch])


def to_genotype_names(codes: Integers, ploidy: Integers | int = 2) -> pl.Series:
    """Convert one-dimensional genotype codes to names such as AB and AAAB; null for a no call."""
    return _GENOTYPE_NAMES.gather(np.asarray(ploidy, np.int16) * _N_CODES + codes + 1)


def _average_channel(intensities: Floats) -> pl.Series:
    """Average shape (observations, probes) over the probes that are not NaN in this channel."""
    if intensities.shape[1] == 1:
        return pl.Series(intensities[:, 0], nan_to_null=True)
    return pl.Series(intensities, nan_to_null=True).arr.mean().fill_nan(None)


def _build_well_columns(
    cohort: Cohort, rows: Rows, sample: Integers, calls: Integers
) -> dict[str, pl.Expr | pl.Series]:
    is_filled = sample != PADDING_SAMPLE
    flags = cohort.read("observation_flag", rows)[is_filled]
    flag_status = pl.Series(list(_FLAG_NAMES.values())).gather(flags)
    default_status = pl.col("role").replace({"sample": "ambiguous", "blank": "clean"})
    called_status = pl.when(pl.col("call").is_not_null()).then(pl.lit("called"))
    known = np.full_like(calls, NO_CALL)
    if cohort.has_array("observation_known"):
        known = cohort.read("observation_known", rows)
    ploidy = cohort.sample_ploidy[sample[is_filled].clip(0)]
    instrument_calls = cohort.read("observation_instrument", rows)
    return {
        "status": pl.coalesce(called_status, flag_status, default_status),
        "replicates": _compare_replicates(sample, calls).filter(is_filled.ravel()),
        "instrument_call": to_genotype_names(instrument_calls[is_filled]),
        "known": to_genotype_names(known[is_filled], ploidy),
    }


def _compare_replicates(sample: Integers, calls: Integers) -> pl.Series:
    """Return ``agree`` for each well whose call is that of most of its sample's called wells.

    Other called wells get ``conflict``, or null if they have no called replicate.
    """
    is_called = ((calls >= 0) & (sample >= 0)).ravel()
    cell = (np.arange(len(sample))[:, None] * (sample.max() + 1) + sample).ravel()[is_called]
    cell_and_call = _N_CODES * cell + calls.ravel()[is_called]
    n_wells, n_equal = np.bincount(cell)[cell], np.bincount(cell_and_call)[cell_and_call]
    status = np.zeros(sample.size, np.int8)
    status[is_called] = (n_wells > 1).astype(np.int8) + (2 * n_equal <= n_wells)
    return pl.Series([None, "agree", "conflict"]).gather(status)
