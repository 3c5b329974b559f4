"""Choose among the runs of each sample, and write the arrays that have no axis of markers."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import AlleloError
from allelo.core.formatting import format_name_list
from allelo.core.names import deduplicate_names
from allelo.execution.executor import Executor
from allelo.genetics.observations import PADDING_SAMPLE
from allelo.methods.cohort_model import read_marker_prior
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.pipeline.merging.batch import Batch, list_common_arrays
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort
from allelo.store.schema import ARRAY_SPECS, SCANS
from allelo.store.tables import write_samples

_MIN_CALL_RATE = 0.9  # of a scan that has not failed
_RUN_DETAILS = "plate", "well", "batch"  # the other columns of the sheet describe the individual
_SELECTION_COLUMNS = (
    "name", "is_repeat", "is_kept", "is_failed", "call_rate", "called_ploidy", "batch_index",
)  # fmt: skip
_OPTIONAL_ARRAYS = {
    "sample_fault": "",
    "sample_sex_evidence": np.nan,
    "sample_gq_p10": -1,
    "sample_lrr_sd": np.nan,
    "sample_contamination": np.nan,
    "sample_contamination_se": np.nan,
    "sample_contamination_source": -1,
}
"""With the value for the samples of a batch that lacks the array."""


def merge_samples(
    batches: Sequence[Batch], repeats: str, executor: Executor
) -> tuple[pl.DataFrame, list[Diagnostic]]:
    """Return a row for each merged sample, and set each batch's ``samples``.

    The column ``run`` indexes the samples of all batches, concatenated. On plates the runs that
    are kept of one name become one sample, unless ``repeats`` is ``keep-all``.
    """
    runs = _list_runs(batches, executor)
    has_wells = batches[0].cohort.layout.has_wells
    runs = runs.with_columns(is_kept=_build_selection_expression(repeats))
    if repeats != "keep-all":  # a rerun's sheet often names the sample and no more
        details = (cs.string() - cs.by_name("sample", *_RUN_DETAILS)) | cs.by_name("stated_sex")
        runs = runs.with_columns(details.fill_null(details.drop_nulls().first().over("sample")))
    is_pooled = has_wells and repeats != "keep-all"
    kept = runs.filter("is_kept")
    names = kept["sample"] if is_pooled else pl.Series(deduplicate_names(kept["sample"].to_list()))
    kept = kept.with_columns(name=names, is_repeat=names != kept["sample"])
    if len(mixed := kept.filter(pl.col("called_ploidy").n_unique().over("name") > 1)):
        listed = format_name_list(mixed["name"].unique(maintain_order=True), "sample")
        raise AlleloError(
            f"The batches differ in the ploidy of {listed}, so the wells cannot be combined. "
            "Call them with the same ploidy, or give --repeats keep-all."
        )
    # Declared replicates are held against each other, which shows a name used for two individuals.
    kept = kept.with_columns(
        pl.col("individual").fill_null(
            pl.when(pl.col("is_repeat").any().over("sample")).then("sample")
        ),
        pl.col("karyotype").replace(0, None).drop_nulls().first().over("name").fill_null(0),
    )
    samples = kept.unique("name", keep="first", maintain_order=True)
    indices = np.full(len(runs), -1, np.int32)
    indices[kept["run"].to_numpy()] = kept["name"].cast(pl.Enum(samples["name"])).to_physical()
    for index, batch in enumerate(batches):
        batch.samples = indices[(runs["batch_index"] == index).to_numpy()]
    diagnostics = list(_describe_repeats(runs, kept))
    return samples.with_columns(sample="name").drop(_SELECTION_COLUMNS), diagnostics


def _list_runs(batches: Sequence[Batch], executor: Executor) -> pl.DataFrame:
    """Return each batch's samples, with whether they failed if their name recurs."""
    names = pl.concat(batch.cohort.samples["sample"] for batch in batches)
    repeated, tables = names.filter(names.is_duplicated()).implode(), []
    for index, batch in enumerate(batches):
        cohort = batch.cohort
        table = cohort.samples.drop("sex", "inferred_sex", "failure").with_columns(
            pl.col("stated_sex").replace(0, None),
            karyotype=cohort.karyotype,
            called_ploidy=cohort.sample_ploidy,
            batch_index=index,
            is_failed=False,
            call_rate=0.0,
        )
        if "batch" not in table.columns:  # a merged result keeps the names of its own batches
            table = table.with_columns(batch=pl.lit(batch.name))
        if table["sample"].is_in(repeated).any():
            table = table.with_columns(**_assess_runs(batch.open_reviewed(), executor))
        tables.append(table)
    return pl.concat(tables, how="diagonal").with_row_index("run")


def _assess_runs(cohort: Cohort, executor: Executor) -> dict[str, Array]:
    n_called, n_attempted = sum(
        executor.map(partial(_count_calls, cohort), cohort.blocks), np.zeros((2, 1))
    )
    call_rate, is_failed = n_called / n_attempted.clip(1), cohort.is_failed.copy()
    if not cohort.layout.has_wells:  # a rerun of some wells completes a sample instead
        is_failed |= call_rate < _MIN_CALL_RATE
    for diagnostic in cohort.metadata.calling_diagnostics:
        if diagnostic.code == "contamination":
            is_failed |= cohort.samples["sample"].is_in(diagnostic.samples).to_numpy()
    return {"is_failed": is_failed, "call_rate": call_rate}


def _count_calls(cohort: Cohort, block: slice) -> Integers:
    masks = cohort.read_genotypes(block) >= 0, cohort.compute_attempted_mask(block)
    return np.stack([mask.sum(axis=0) for mask in masks])


def _build_selection_expression(repeats: str) -> pl.Expr:
    """Return whether each run is kept. Of runs with the same call rate, the later is the best."""
    best_run = pl.col("run").sort_by(~pl.col("is_failed"), "call_rate", "run").last()
    is_best = pl.col("run") == best_run.over("sample")
    return {
        "replace-failed": is_best | ~pl.col("is_failed"),
        "best": is_best,
        "last": pl.col("sample").is_last_distinct(),
        "keep-all": pl.lit(True),
    }[repeats]


def _describe_repeats(runs: pl.DataFrame, kept: pl.DataFrame) -> Iterator[Diagnostic]:
    if len(names := runs.filter(~pl.col("is_kept"))["sample"].unique(maintain_order=True)):
        message = (
            f"Replaced a run of {format_name_list(names, 'sample')} by another run of the same "
            "name. The batch column of samples.tsv says which one was kept."
        )
        yield make_diagnostic("samples_replaced", message, severity="info", samples=names)
    if len(names := kept.filter("is_repeat")["name"]):
        message = (
            f"Added a suffix to {format_name_list(names, 'sample')} whose name an earlier batch "
            "has too, and checked each as a replicate. --repeats best keeps one run of each name."
        )
        yield make_diagnostic("repeated_names", message, samples=names)
    if len(names := kept.filter(~pl.col("name").is_first_distinct())["name"].unique().sort()):
        message = (
            f"Combined the wells of {format_name_list(names, 'sample')} from several batches. If "
            "those are different individuals, give --repeats keep-all."
        )
        yield make_diagnostic("samples_pooled", message, severity="info", samples=names)


def write_sample_arrays(store: ArrayStore, batches: Sequence[Batch], samples: pl.DataFrame) -> None:
    """Write the sheet, and every array by sample from the run that ``samples`` names."""
    sheet = samples.drop("run", "karyotype").with_columns(pl.col("stated_sex").fill_null(0))
    write_samples(store, sheet)
    store.write_array("sample_karyotype", samples["karyotype"].to_numpy())
    optional = [name for name in _OPTIONAL_ARRAYS if any(b.cohort.has_array(name) for b in batches)]
    for name in dict.fromkeys([*list_common_arrays(batches, "samples"), *optional]):
        # The merged signal has its channels in order.
        is_copied = name != "sample_channel_state" and not store.has_array(name)
        if is_copied and ARRAY_SPECS[name].dimensions[0] == "samples":
            shape = next(
                b.cohort.arrays.get_shape(name) for b in batches if b.cohort.has_array(name)
            )
            parts = [_read_sample_array(batch, name, shape[1:], store) for batch in batches]
            store.write_array(name, np.concatenate(parts)[samples["run"].to_numpy()])


def _read_sample_array(batch: Batch, name: str, shape: tuple[int, ...], store: ArrayStore) -> Array:
    cohort = batch.cohort
    if not cohort.has_array(name):
        return np.full((cohort.n_samples, *shape), _OPTIONAL_ARRAYS[name])
    values = cohort.read(name)
    if name == "sample_contamination_source":
        return batch.map_samples(values)
    if name == "effect_brightness":
        ratio: Floats = (
            read_marker_prior(cohort).typical_signal
            / read_marker_prior(Cohort(store)).typical_signal
        )
        return np.asarray(values * ratio)
    return values


def write_plate_arrays(store: ArrayStore, batches: Sequence[Batch]) -> None:
    """Write the plates and wells, and set each batch's indices into them.

    Plates of different batches stay apart. One without a name takes that of its batch.
    """
    plates = [batch.cohort.arrays.read_text("plate_id").fill_null(batch.name) for batch in batches]
    wells = [batch.cohort.arrays.read_text("well_id").fill_null("") for batch in batches]
    well_names, n_plates = pl.concat(wells).unique().sort(), 0
    store.write_array("plate_id", deduplicate_names(pl.concat(plates).to_list()))
    store.write_array("well_id", well_names.to_list())
    for batch, own_plates, own_wells in zip(batches, plates, wells, strict=True):
        batch.plates = np.arange(n_plates, n_plates := n_plates + len(own_plates), dtype=np.int32)
        batch.wells = well_names.search_sorted(own_wells).cast(pl.Int32).to_numpy()


def write_scan_arrays(store: ArrayStore, batches: Sequence[Batch]) -> None:
    """Write the arrays that have a row for each scan, such as control probes and blemishes."""
    scans = [
        np.flatnonzero(
            batch.map_samples(batch.cohort.read("observation_sample")[0]) != PADDING_SAMPLE
        )
        for batch in batches
    ]
    names = list_common_arrays(batches, "observations")
    if "control_signal" in names:
        if len({tuple(batch.cohort.read("control_id")) for batch in batches}) == 1:
            store.write_array("control_id", batches[0].cohort.read("control_id"))
        else:
            names.remove("control_signal")
    pairs = list(zip(batches, scans, strict=True))
    for name in names:
        if ARRAY_SPECS[name].dimensions[0] == "observations":
            store.write_array(
                name, np.concatenate([b.cohort.read(name, rows) for b, rows in pairs])
            )
    sources = [(batch.cohort, row) for batch, rows in pairs for row in rows.tolist()]
    for name in list_common_arrays(batches, SCANS):
        store.allocate_array(name, (len(sources), *batches[0].cohort.arrays.get_shape(name)[1:]))
        for index, (cohort, row) in enumerate(sources):
            store.write_rows(name, slice(index, index + 1), cohort.read(name, slice(row, row + 1)))
