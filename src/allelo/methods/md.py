"""M-D as a calling method."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from allelo.callers.md.dirichlet import sample_dp_posteriors, sample_dp_reference_posteriors
from allelo.callers.md.initialisation import estimate_homozygote_contrast
from allelo.callers.md.mixture import compute_average_posterior_rate, fit_gmm_posteriors
from allelo.callers.md.model_selection import (
    MARKER_SUMMARY_DTYPE,
    MarkerGroup,
    MdModel,
    classify_markers,
    select_md_models,
)
from allelo.callers.md.parameters import MdParameters
from allelo.callers.md.reference_snps import NO_REFERENCE, select_reference_snps
from allelo.callers.md.transform import ScaledIntensities, compute_contrast, scale_intensities
from allelo.core.errors import AlleloError
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.base import ArrayShapes, BlockResult, Method, MethodContext
from allelo.methods.blocks import read_signal_blocks
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.numerics.reductions import average_probes
from allelo.store.cohort import Cohort

_MIN_SAMPLES = 10
_N_CONTRAST_MARKERS = 200
_GROUP_NAMES = {group.value: group.name.lower() for group in MarkerGroup}
_MODEL_NAMES = dict(zip(map(int, MdModel), ["GMM", "DP-GMM", "DP-Ref"], strict=True))


@dataclass(frozen=True)
class MdMethod(Method):
    """Calls each marker with the model that suits its allele frequency.

    Attributes
    ----------
    routes : shape (markers, 3)
        Each marker's group, ``MdModel`` and reference row. A reference SNP can be in another
        block, so all markers are classified before any is called.
    """

    parameter_class = MdParameters
    parameters: MdParameters
    homozygote_contrast: float
    routes: Integers

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        cohort = context.cohort
        if (n_passed := int((~cohort.is_failed).sum())) < _MIN_SAMPLES:
            raise AlleloError(
                f"M-D needs at least {_MIN_SAMPLES} samples that pass quality control; got "
                f"{n_passed}. Use the default method."
            )
        parameters = MdParameters(**cohort.metadata.options.parameters)
        contrast = _estimate_homozygote_contrast(cohort)
        task = partial(_classify_markers, cohort, parameters, contrast)
        parts = context.executor.map_stage("Classifying markers", task, cohort.blocks)
        summaries = np.concatenate(list(parts))
        model = select_md_models(summaries, parameters)
        needs_reference = model == MdModel.DP_REF
        reference = _select_references(
            summaries, np.flatnonzero(needs_reference), cohort.read("variant_contig"), parameters
        )
        model[needs_reference & (reference == NO_REFERENCE)] = MdModel.DP_GMM
        routes = np.column_stack([summaries["group"], model, reference])
        return cls(cohort, parameters, contrast, routes)

    @property
    def array_shapes(self) -> ArrayShapes:
        return {"md_route": (3,), "md_apr": ()}

    def call_block(self, block: SignalBlock) -> BlockResult:
        parameters, routes = self.parameters, self.routes[block.rows]
        points = scale_intensities(block.signal, block.ploidy, self.homozygote_contrast)
        posteriors = np.empty((*points.label.shape, 3), np.float32)
        is_gmm, is_dp_gmm, is_dp_ref = (routes[:, 1] == model for model in MdModel)
        posteriors[is_gmm] = fit_gmm_posteriors(points.select_markers(is_gmm))
        posteriors[is_dp_gmm] = sample_dp_posteriors(
            points.select_markers(is_dp_gmm), block.rows[is_dp_gmm], parameters
        )
        if len(rows := block.rows[is_dp_ref]):
            posteriors[is_dp_ref] = self._call_with_references(
                points.select_markers(is_dp_ref), rows
            )
        apr = compute_average_posterior_rate(posteriors)
        return BlockResult(posteriors, {"md_route": routes, "md_apr": apr})

    def _call_with_references(self, points: ScaledIntensities, rows: Integers) -> Floats:
        """Return the posteriors of DP-Ref markers, reading their references from the store."""
        reference_rows = self.routes[rows, 2]
        posteriors = np.empty((*points.label.shape, 3), np.float32)
        for block in read_signal_blocks(self.cohort, np.unique(reference_rows)):
            is_in_block = np.isin(reference_rows, block.rows)
            references = scale_intensities(block.signal, block.ploidy, self.homozygote_contrast)
            posteriors[is_in_block] = sample_dp_reference_posteriors(
                points.select_markers(is_in_block),
                references.select_markers(block.rows.searchsorted(reference_rows[is_in_block])),
                rows[is_in_block],
                self.parameters,
            )
        return posteriors

    @staticmethod
    def compute_marker_columns(cohort: Cohort, rows: slice) -> list[pl.Series]:
        group, model, reference = map(pl.Series, cohort.read("md_route", rows).T)
        apr = pl.Series("apr", cohort.read("md_apr", rows), nan_to_null=True).cast(pl.Float64)
        reference_names = cohort.markers["marker"].gather(reference.replace(NO_REFERENCE, None))
        return [
            group.replace_strict(_GROUP_NAMES).alias("group"),
            model.replace_strict(_MODEL_NAMES).alias("model"),
            reference_names.alias("reference_snp"),
            apr,
            (apr < cohort.metadata.options.threshold).alias("is_low_apr"),
        ]


def _estimate_homozygote_contrast(cohort: Cohort) -> float:
    """Return the absolute contrast of a typical homozygote, at evenly spaced markers."""
    rows = np.unique(np.linspace(0, cohort.n_markers - 1, _N_CONTRAST_MARKERS).astype(int))
    contrasts = [
        compute_contrast(average_probes(block.signal).swapaxes(1, 2), block.ploidy > 0).ravel()
        for block in read_signal_blocks(cohort, rows)
    ]
    return estimate_homozygote_contrast(np.concatenate(contrasts))


def _classify_markers(
    cohort: Cohort, parameters: MdParameters, homozygote_contrast: float, rows: slice
) -> Array:
    """Return a ``MARKER_SUMMARY_DTYPE`` record for each of ``rows``."""
    summaries = np.empty(rows.stop - rows.start, MARKER_SUMMARY_DTYPE)
    for block in read_signal_blocks(cohort, rows):
        points = scale_intensities(block.signal, block.ploidy, homozygote_contrast)
        summaries[block.rows - rows.start] = classify_markers(points, parameters)
    return summaries


def _select_references(
    summaries: Array, target_rows: Integers, contigs: Integers, parameters: MdParameters
) -> Integers:
    """Return for every marker a reference row on the same contig, or ``NO_REFERENCE``."""
    references = np.full(len(summaries), NO_REFERENCE, np.int32)
    starts = np.flatnonzero(np.diff(contigs, prepend=-1))
    for start, stop in zip(starts, [*starts[1:], len(summaries)], strict=True):
        rows = target_rows[target_rows.searchsorted(start) : target_rows.searchsorted(stop)]
        index = select_reference_snps(summaries[start:stop], rows - start, parameters.candidates)
        references[rows] = np.where(index == NO_REFERENCE, index, index + start)
    return references
