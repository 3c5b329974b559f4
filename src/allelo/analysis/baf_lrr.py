"""A cohort's B allele frequencies (BAF) and log R ratios (LRR), from the default clusters."""

from dataclasses import replace

import numpy as np

from allelo.callers import default
from allelo.callers.default.transform import SIGNAL_FLOOR
from allelo.core.errors import AlleloError
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.cohort_model import read_cohort_model
from allelo.methods.default.probe_summary import ProbeSummariser
from allelo.methods.pretrained.base import get_cluster_source
from allelo.methods.pretrained.result_model import ResultModel
from allelo.numerics.array_types import Floats
from allelo.preprocess.baf_lrr import BafLrr, PolarCoordinates, compute_baf_lrr, to_polar
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort

MIN_BAF_LRR_SAMPLES = 8
"""With fewer, each sample pulls the clusters so far that its own gains and losses vanish."""
_MIN_SIGNAL = np.float32(1e-3)  # as a fraction of the typical total; keeps LRR finite


def check_baf_lrr_support(cohort: Cohort) -> None:
    """Raise ``AlleloError`` if BAF and LRR would be meaningless. The cohort need not be called."""
    if cohort.layout.has_wells:
        raise AlleloError(
            "B allele frequency and log R ratio need arrays, and these data are plate assays. "
            "Choose another export."
        )
    if cohort.is_polyploid:
        raise AlleloError(
            "B allele frequency and log R ratio are measured against diploid clusters, and these "
            "samples are polyploid. Choose another export."
        )
    has_model = cohort.metadata.options.model and cohort.metadata.method_spec.uses_default_clusters
    if cohort.n_samples < MIN_BAF_LRR_SAMPLES and not has_model:
        raise AlleloError(
            f"Log R ratios need clusters from at least {MIN_BAF_LRR_SAMPLES} samples; this run has "
            f"{cohort.n_samples}. Give --model a cluster file or a larger default-method result."
        )


class BafLrrEstimator:
    """Measures points against the stored clusters or, after another method, newly fitted ones."""

    def __init__(self, cohort: Cohort) -> None:
        self._cohort, self._model = cohort, read_cohort_model(cohort)
        has_clusters = cohort.metadata.method_spec.uses_default_clusters
        stored_model = ResultModel.from_cohort(cohort) if has_clusters else None
        self._cluster_source = get_cluster_source(stored_model)
        self._summariser = ProbeSummariser.from_cohort(cohort, self._model, stored_model)

    def estimate_ratios(self, rows: Rows) -> tuple[BafLrr, Floats]:
        """Return BAF and LRR, and each marker's frequency of allele B among its clusters' members.

        BAF and LRR are float32 of shape (markers, samples), and NaN for failed samples.
        ``rows`` must be ascending.
        """
        marker_rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        cohort, n_markers = self._cohort, len(marker_rows)
        ratios = np.empty((2, n_markers, cohort.n_samples), np.float32)
        frequency = np.empty(n_markers)
        for block in read_signal_blocks(cohort, rows):
            if self._summariser:
                block = self._summariser.summarise_block(block).block
            inputs = default.prepare_kernel_inputs(block, self._model)
            best, points = self._cluster_source(inputs)[:, 0], inputs.points
            if block.is_hemizygous.any():  # the caller corrects for one copy, but LRR must show it
                diploid_block = replace(block, ploidy=2 * block.ploidy)
                points = default.transform_signal(diploid_block, self._model)
            points = cohort.layout.drop_controls(points, axis=2)
            index = np.searchsorted(marker_rows, block.rows)
            centres = np.where(best["probability"][:, None, None] > 0, best["centre"], np.nan)
            ratios[:, index] = compute_baf_lrr(
                _convert_to_polar(points), _convert_to_polar(centres.swapaxes(1, 2))
            )
            with np.errstate(invalid="ignore"):
                frequency[index] = best["count"] @ [0, 0.5, 1] / best["count"].sum(axis=1)
        ratios[:, :, cohort.is_failed] = np.nan
        return BafLrr(*ratios), frequency


def _convert_to_polar(points: Floats) -> PolarCoordinates:
    """Convert the default caller's contrast and strength, which lie along axis 1."""
    contrast, strength = points[:, 0], points[:, 1]
    x, y = (
        np.maximum(np.exp2(strength + sign * contrast) - SIGNAL_FLOOR, _MIN_SIGNAL)
        for sign in (-0.5, 0.5)
    )
    return to_polar(x, y)
