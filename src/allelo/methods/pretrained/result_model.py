"""An earlier result as a pretrained model, updated with the calls that were edited in review."""

from collections.abc import Collection, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import polars as pl

from allelo.callers import default, rays
from allelo.callers.default import adaptation, known_factors
from allelo.core.diagnostic_codes import DiagnosticCode
from allelo.core.diagnostics import Diagnostic
from allelo.core.errors import InputError
from allelo.core.formatting import format_name_list
from allelo.core.method_specs import DEFAULT_METHOD, METHOD_SPECS
from allelo.curation.decision_log import DecisionLog
from allelo.curation.decision_matching import match_calls
from allelo.curation.review_overlay import apply_decisions
from allelo.execution.executor import Executor
from allelo.genetics.alleles import has_swapped_alleles
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.cohort_model import (
    CLUSTER_ARRAYS,
    LOADING_ARRAY,
    read_cohort_model,
    read_marker_prior,
)
from allelo.methods.pretrained.base import PretrainedModel, report_uncalled_markers
from allelo.methods.pretrained.grades import MarkerGrades
from allelo.methods.pretrained.model_file import (
    extract_model_file,
    is_model_file,
    read_model_metadata,
)
from allelo.methods.ray_model import RAY_ARRAYS, convert_wells
from allelo.numerics.array_types import Array, Booleans, Integers
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort
from allelo.store.schema import ARRAY_SPECS

CURATED_ARRAY = "marker_is_curated"
HAPLOTYPE_ARRAY, SWITCH_RATE_ARRAY = "marker_haplotype_frequency", "linkage_switch_rate"
LINKAGE_FIT_ARRAY = "marker_linkage_fit"
_MAX_EDITED_FRACTION = 0.1
"""Clusters that cannot be refitted are invalid once more than this fraction of calls is edited."""


@dataclass(frozen=True)
class ResultModel:
    """A ``PretrainedModel`` that also gives the other stored arrays of its method.

    Attributes
    ----------
    cohort
        The earlier result.
    refitted_arrays
        By row of the earlier result and array name, the fits of markers edited in review.
    n_synthetic_points
        The weight of the model when its clusters are fitted again; 0 if they are only shifted.
    uses_loadings
        Whether the new cohort's factor scores refer to the stored loadings, which are removed.
    cached_rows, cached_arrays
        Sorted rows of the new cohort, and by name what ``read_arrays`` returns for them.
    """

    cohort: Cohort
    model_rows: Integers
    refitted_arrays: dict[int, dict[str, Array]]
    n_synthetic_points: int = 0
    uses_loadings: bool = False
    cached_rows: Integers = field(default_factory=lambda: np.empty(0, int))
    cached_arrays: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Return the clusters of a called cohort, for use on that same cohort."""
        refitted, invalid_rows = _refit_reviewed_markers(cohort)
        is_usable = find_fitted_markers(cohort, cohort.metadata.method_spec.model_array)
        is_usable[invalid_rows] = False
        return cls(cohort, np.where(is_usable, np.arange(cohort.n_markers), -1), refitted)

    @property
    def prior(self) -> default.MarkerPrior:
        return read_marker_prior(self.cohort)

    @property
    def has_default_clusters(self) -> bool:
        return self.cohort.metadata.method_spec.uses_default_clusters

    @property
    def grades(self) -> MarkerGrades:
        decisions = DecisionLog(self.cohort.arrays.directory).decisions
        grades = MarkerGrades.from_cohort(apply_decisions(self.cohort, decisions))
        return grades.select_markers(self.model_rows)

    @property
    def is_refitted(self) -> bool:
        return self.n_synthetic_points > 0

    def read_curated_mask(self, rows: Integers) -> Booleans:
        """Return whether a review, of the model or of one before it, shaped these clusters."""
        is_curated = np.isin(self.model_rows[rows], list(self.refitted_arrays))
        if self.cohort.has_array(CURATED_ARRAY):
            is_curated |= self.read_arrays([CURATED_ARRAY], rows)[0]
        return is_curated

    def write_inherited_arrays(self, store: ArrayStore) -> None:
        """Store what the new cohort passes on unchanged, for when it is a model in turn."""
        rows = np.arange(len(self.model_rows))
        if (is_curated := self.read_curated_mask(rows)).any():
            store.write_array(CURATED_ARRAY, is_curated)
        if self.uses_loadings:
            shape = self.cohort.arrays.get_shape(LOADING_ARRAY)[1:]
            store.allocate_array(LOADING_ARRAY, (len(rows), *shape))
            for block in store.blocks:
                (loadings,) = self.read_arrays([LOADING_ARRAY], rows[block])
                store.write_rows(LOADING_ARRAY, block, loadings)

    def cache_clusters(self, rows: Integers) -> Self:
        """Cache ``rows``, which lie in every chunk and so cost as much to read as all rows."""
        names = [*CLUSTER_ARRAYS.values(), LOADING_ARRAY, CURATED_ARRAY]
        names, rows = list(filter(self.cohort.has_array, names)), np.unique(rows)
        arrays = dict(zip(names, self.read_arrays(names, rows), strict=True))
        return replace(self, cached_rows=rows, cached_arrays=arrays)

    def adapt_clusters(self, inputs: default.KernelInputs) -> Array:
        rows = inputs.block.rows
        clusters = self.read_clusters(rows)
        if self.is_refitted:
            refitted = adaptation.refit_clusters(inputs, clusters, self.n_synthetic_points)
            is_curated = self.read_curated_mask(rows)
            refitted[is_curated] = clusters[is_curated]
            return refitted
        if self.uses_loadings:
            (loadings,) = self.read_arrays([LOADING_ARRAY], rows)
            known_factors.remove_factor_effects(inputs, clusters[:, 0], loadings)
        return clusters

    def fit_factor_scores(
        self, model: default.CohortModel, blocks: Sequence[SignalBlock], executor: Executor
    ) -> default.CohortModel:
        """Return ``model`` with its samples' scores on any stored batch factors."""
        if not self.uses_loadings:
            return model
        equations = executor.map(partial(self._build_score_equations, model), blocks)
        return known_factors.solve_factor_scores(model, equations)

    def _build_score_equations(
        self, model: default.CohortModel, block: SignalBlock
    ) -> known_factors.ScoreEquations:
        inputs = default.prepare_kernel_inputs(block, model)
        clusters = self.read_clusters(block.rows)
        (loadings,) = self.read_arrays([LOADING_ARRAY], block.rows)
        return known_factors.build_score_equations(inputs, clusters, loadings)

    def read_arrays(self, names: Collection[str], rows: Integers) -> list[Array]:
        """Return the named arrays at the new cohort's ``rows``; zero for unmatched markers."""
        if self.cached_arrays.keys() >= set(names) and np.isin(rows, self.cached_rows).all():
            indices = np.searchsorted(self.cached_rows, rows)
            return [self.cached_arrays[name][indices] for name in names]
        model_rows, arrays = self.model_rows[rows], []
        refitted_indices = np.flatnonzero(np.isin(model_rows, list(self.refitted_arrays)))
        is_missing = model_rows < 0
        source = np.where(is_missing, model_rows.max(initial=0), model_rows)
        for name in names:
            values = self.cohort.read(name, source).astype(ARRAY_SPECS[name].dtype, copy=False)
            values[is_missing] = 0
            for index in refitted_indices:
                values[index] = self.refitted_arrays[model_rows[index]].get(name, values[index])
            arrays.append(values)
        return arrays

    def read_clusters(self, rows: Integers) -> Array:
        clusters = np.empty((len(rows), default.N_LABELLINGS), default.LABELLING)
        arrays = self.read_arrays(CLUSTER_ARRAYS.values(), rows)
        for key, values in zip(CLUSTER_ARRAYS, arrays, strict=True):
            clusters[key] = values
        return clusters


def get_result_model(pretrained: PretrainedModel | None) -> ResultModel | None:
    """Narrow the type of ``pretrained``, for the methods and inputs that only results support."""
    assert pretrained is None or isinstance(pretrained, ResultModel)
    return pretrained


def read_model_method(path: Path) -> str:
    """Return the method of a result or a model file, and the default one for any other file."""
    if is_model_file(path):
        return read_model_metadata(path).options.method
    return DEFAULT_METHOD if path.is_file() else Cohort.from_result(path).metadata.options.method


def open_result_or_model_file(path: Path, scratch_directory: Path) -> Cohort:
    """Open a result without its review, or a model file after extracting it to the directory."""
    if is_model_file(path):
        return extract_model_file(path, scratch_directory)
    return Cohort.from_result(path)


@contextmanager
def open_model_temporarily(path: Path) -> Generator[Cohort]:
    """Yield ``open_result_or_model_file``, for a command that has no workspace to extract to."""
    with TemporaryDirectory() as directory:
        yield open_result_or_model_file(path, Path(directory, "model"))


def check_model_result(result: Cohort, path: Path, method: str, scale: str | None) -> None:
    """Check that ``result`` can be the model for ``method`` on this intensity scale."""
    spec = METHOD_SPECS[method]
    model_method, model_scale = result.metadata.options.method, result.metadata.scale
    if not (spec.has_ingested_model and spec.model_array and result.has_array(spec.model_array)):
        if result.metadata.method_spec.model_array is None:
            cause = f"method {model_method} stores no clusters"
            raise InputError(path, cause, "Give a result of another method")
        if method != model_method:
            cause = f"its clusters are those of method {model_method}, not {method}"
            raise InputError(path, cause, "Omit --method")
    if model_scale and scale and model_scale != scale:
        cause = f"it was fitted to {model_scale} intensities, and the input's are {scale}"
        raise InputError(path, cause, "Export the same columns as for the model")


def match_result(result: Cohort, cohort: Cohort) -> tuple[ResultModel, list[Diagnostic]]:
    """Match the markers of an earlier ``result`` to those of ``cohort``, by name and alleles.

    Returns the model, and a warning for each kind of marker that it cannot call.
    """
    path = cohort.metadata.options.model
    if result.n_probes != cohort.n_probes:
        cause = f"its probe count per marker is {result.n_probes}, the input's {cohort.n_probes}"
        raise InputError(path, cause, "Give a result from the same kind of files")
    refitted, invalid_rows = _refit_reviewed_markers(result)
    is_fitted = find_fitted_markers(result, cohort.metadata.method_spec.model_array)
    fitted = result.markers.with_row_index().filter(is_fitted)
    matches = cohort.markers.join(fitted, on="marker", how="left", maintain_order="left").select(
        "marker",
        "index",
        is_missing=pl.col("index").is_null(),
        is_changed=has_swapped_alleles().ne_missing(False),
        is_invalid=pl.col("index").is_in(invalid_rows),
    )
    if (matches["is_missing"] | matches["is_changed"]).all():
        names = format_name_list(matches["marker"], "marker")
        cause = f"it has clusters for none of the {names} with these names and alleles"
        raise InputError(path, cause, "Give a result from the same array or assays")
    diagnostics = []
    causes: list[tuple[str, DiagnosticCode, str]] = [
        ("is_missing", "marker_not_in_model", "no clusters in the model"),
        ("is_changed", "model_allele_mismatch", "other alleles in the model"),
        ("is_invalid", "model_clusters_invalid", "the model's review contradicts its clusters"),
    ]
    for column, code, reason in causes:
        diagnostics += report_uncalled_markers(code, matches.filter(column)["marker"], reason)
    row = pl.when(~pl.any_horizontal("is_changed", "is_invalid")).then("index")
    model_rows = matches.select(row.cast(pl.Int64).fill_null(-1)).to_series().to_numpy()
    n_points = _count_synthetic_points(result, cohort)
    uses_loadings = result.has_array(LOADING_ARRAY) and not (n_points or cohort.layout.has_wells)
    return ResultModel(result, model_rows, refitted, n_points, uses_loadings), diagnostics


def _count_synthetic_points(result: Cohort, cohort: Cohort) -> int:
    """Return 0 for wells and for other methods, whose callers adapt a model in their own way."""
    if not cohort.metadata.method_spec.uses_default_clusters or cohort.layout.has_wells:
        return 0
    return adaptation.count_synthetic_points(count_model_samples(result), cohort.n_samples)


def count_model_samples(result: Cohort) -> int:
    """Return the most samples on which the default caller's clusters of one marker rest."""
    counts = (result.read(CLUSTER_ARRAYS["count"], block)[:, 0] for block in result.blocks)
    return round(max(float((values @ np.ones(3)).max()) for values in counts))


def find_fitted_markers(result: Cohort, model_array: str | None) -> Booleans:
    """Return where the method's ``model_array`` holds a fit."""
    assert model_array, "the method stores no model"
    return np.asarray(result.read(model_array).reshape(result.n_markers, -1).any(axis=1))


def _refit_reviewed_markers(result: Cohort) -> tuple[dict[int, dict[str, Array]], list[int]]:
    """Return refitted arrays by marker row, and the rows whose clusters the review invalidates.

    Only dosage clusters, and the default caller's on single-probe data, can be refitted.
    """
    refitted: dict[int, dict[str, Array]] = {}
    invalid_rows: list[int] = []
    edits = [item for item in DecisionLog(result.arrays.directory).decisions if item.wells]
    if not edits:
        return refitted, invalid_rows
    reviewed, model = apply_decisions(result, edits), read_cohort_model(result)
    for row in match_calls(result, edits)[0]["row"].unique().sort().to_list():
        rows = slice(row, row + 1)
        original, edited = (
            cohort.layout.read_observation_genotypes(rows, cohort.read_genotypes(rows))
            for cohort in (result, reviewed)
        )
        if result.is_polyploid:
            from allelo.methods.dosage_model import refit_to_calls  # diploids never load it

            (block,) = read_signal_blocks(result, rows)
            _, arrays = refit_to_calls(result, block, edited)
            refitted[row] = {name: values[0] for name, values in arrays.items()}
        elif result.metadata.method_spec.uses_default_clusters and result.n_probes == 1:
            (block,) = read_signal_blocks(result, rows)
            inputs = default.prepare_kernel_inputs(block, model)
            (clusters,) = default.fit_clusters_to_calls(inputs, edited)
            refitted[row] = {name: clusters[key] for key, name in CLUSTER_ARRAYS.items()}
            # These were estimated under the labelling that the review replaced.
            for name in filter(result.has_array, [LOADING_ARRAY, LINKAGE_FIT_ARRAY]):
                refitted[row][name] = np.zeros(result.arrays.get_shape(name)[1:])
            if result.has_array(RAY_ARRAYS[0]):
                ray_model = rays.fit_rays_to_calls(convert_wells(block), edited)
                refitted[row] |= zip(RAY_ARRAYS, (values[0] for values in ray_model), strict=True)
        elif np.sum(original != edited) > _MAX_EDITED_FRACTION * np.sum(original >= 0):
            invalid_rows.append(row)
    return refitted, invalid_rows
