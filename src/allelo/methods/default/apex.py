"""The default caller's second pass on APEX slides, from single spots to final posteriors."""

import numpy as np

from allelo.callers.apex import mixture
from allelo.callers.apex.likelihood import CLUSTERS
from allelo.callers.apex.readings import compute_log_readings, estimate_log_background
from allelo.callers.default import CohortModel
from allelo.callers.default.kernel_inputs import MIN_PLATE_SIZE
from allelo.core.diagnostics import Diagnostic
from allelo.genetics.observations import NO_TEMPLATE_CONTROL
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.base import ArrayShapes, BlockResult, MethodContext
from allelo.methods.pretrained.base import report_uncalled_markers
from allelo.methods.pretrained.result_model import get_result_model
from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.numerics.reductions import compute_quantile
from allelo.preprocess.apex import compute_corrected_apex_signal
from allelo.store.chunks import Rows

_CLUSTER_ARRAYS = {
    "centre": "level_centre",
    "centre_variance": "level_doubt",
    "noise": "level_noise",
    "frequency": "level_share",
}
"""The stored array for each field of ``CLUSTERS``, in order."""
_MIN_BACKGROUND = 0.002  # as a fraction of the sample's typical total signal
_MAX_CONTROL_LOG_SIGNAL = np.log(0.1)
"""A control whose highest reading exceeds this at three markers in four is contaminated."""


class ApexCaller:
    """Calls from the four probe sets of each marker, weighting them anew for each call."""

    def __init__(self, context: MethodContext, model: CohortModel) -> None:
        cohort = self._cohort = context.cohort
        self._pretrained, self._known = get_result_model(context.pretrained), context.known
        (sample,) = cohort.read_observations(slice(None)).sample
        is_control = sample == NO_TEMPLATE_CONTROL
        intensity = np.where(is_control, 1, model.effects.relative_intensity[sample.clip(0)])
        self._scale = (intensity * model.prior.typical_signal).astype(np.float32)
        self._clean_controls = controls = np.flatnonzero(is_control)
        if len(controls):
            highest = np.fmax.reduce(self._read_log_readings(cohort.blocks[0], controls), (2, 3))
            is_clean = compute_quantile(highest.T, 0.25) < _MAX_CONTROL_LOG_SIGNAL
            self._clean_controls = controls[is_clean]

    @property
    def array_shapes(self) -> ArrayShapes:
        """The arrays that ``refine_posteriors`` returns, with their shape at one marker."""
        shapes: ArrayShapes = {name: CLUSTERS[key].shape for key, name in _CLUSTER_ARRAYS.items()}
        return shapes | {"observation_weight": (self._cohort.n_observations, self._cohort.n_probes)}

    def refine_posteriors(self, block: SignalBlock, initial_posteriors: Floats) -> BlockResult:
        """Fit or read the probe sets' clusters, and adapt them to each batch of slides."""
        readings, batches = self._read_log_readings(block.rows), _split_into_batches(block)
        background = estimate_log_background(readings[:, self._clean_controls])
        if self._pretrained:
            stored = self._pretrained.read_arrays(list(_CLUSTER_ARRAYS.values()), block.rows)
            clusters = mixture.build_clusters(*stored)
            posteriors = np.zeros_like(initial_posteriors)
            weights = np.zeros(readings.shape[:3], np.float32)
        else:
            known_genotypes = None
            if self._known:
                known_genotypes = self._known.read_matched_genotypes(block.rows)[0][:, block.sample]
            posteriors, weights, clusters = mixture.fit_probe_sets(
                readings, block.ploidy, background, initial_posteriors, known_genotypes
            )
        for batch in batches if self._pretrained or len(batches) > 1 else []:
            posteriors[:, batch], weights[:, batch], _ = mixture.adapt_probe_sets(
                readings[:, batch], block.ploidy[batch], background, clusters
            )
        arrays = {name: clusters[field] for field, name in _CLUSTER_ARRAYS.items()}
        return BlockResult(posteriors, arrays | {"observation_weight": weights})

    def collect_diagnostics(self) -> list[Diagnostic]:
        """Return a warning about the markers at which no probe exceeds the background."""
        cohort = self._cohort
        is_failed = ~cohort.read("level_share").any(axis=1) & cohort.read("marker_has_signal")
        if self._pretrained:
            is_failed &= self._pretrained.model_rows >= 0  # the others are already reported
        markers = cohort.markers["marker"].filter(np.asarray(is_failed))
        reason = "no probe exceeded the background signal, as when a PCR fails"
        return report_uncalled_markers("no_probe_signal", markers, reason)

    def _read_log_readings(self, rows: Rows, slides: Integers | slice = slice(None)) -> Floats:
        """Return ln signal relative to the typical total: shape (markers, slides, probes, 2)."""
        spots, scale = self._cohort.read("spot_signal", rows)[:, slides], self._scale[slides]
        channels = self._cohort.read("spot_channel", rows)
        signal = compute_corrected_apex_signal(spots, channels, _MIN_BACKGROUND * scale)
        return compute_log_readings(signal / scale[:, None, None])


def _split_into_batches(block: SignalBlock) -> list[Booleans]:
    """Return a mask of the callable observations of each plate, with small plates pooled."""
    is_callable = block.ploidy > 0
    plate_sizes = np.bincount(block.plate, is_callable)
    batch = np.where(plate_sizes[block.plate] < MIN_PLATE_SIZE, -1, block.plate)
    return [is_callable & (batch == index) for index in np.unique(batch[is_callable])]
