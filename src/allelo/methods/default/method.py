"""The default caller as a calling method."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from allelo.callers import default
from allelo.callers.default.known_factors import N_STORED_FACTORS, select_loadings
from allelo.core.diagnostics import Diagnostic
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.base import ArrayShapes, BlockResult, Method, MethodContext
from allelo.methods.cohort_model import CLUSTER_ARRAYS, LOADING_ARRAY, read_cohort_model
from allelo.methods.default.apex import ApexCaller
from allelo.methods.default.plates import PlateCaller
from allelo.methods.default.probe_summary import PROBE_ARRAYS, ProbeSummariser
from allelo.methods.pretrained.base import get_cluster_source
from allelo.methods.pretrained.result_model import ResultModel
from allelo.numerics.array_types import Array, Booleans
from allelo.preprocess.probe_summary import temper_posteriors


@dataclass(frozen=True)
class DefaultMethod(Method):
    """Calls from a Student t mixture at each marker, under the cohort's prior and sample effects.

    Attributes
    ----------
    summariser
        Reduces each marker's probes to one; None if there is only one.
    apex_caller
        Refines the posteriors from single spots; None unless the input is APEX slides.
    plate_caller
        Calls wells from their directions instead; None unless the input is a plate assay.
    is_curated : shape (markers,)
        Whether a person confirmed the marker's clusters in ``--model``.
    """

    model: default.CohortModel
    cluster_source: default.ClusterSource
    summariser: ProbeSummariser | None
    apex_caller: ApexCaller | None
    plate_caller: PlateCaller | None
    is_curated: Booleans

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        cohort, pretrained = context.cohort, context.pretrained
        model = read_cohort_model(cohort)
        summariser = ProbeSummariser.from_cohort(cohort, model, pretrained)
        apex_caller = ApexCaller(context, model) if cohort.has_array("spot_signal") else None
        clusters, plate_caller = get_cluster_source(pretrained), PlateCaller.from_context(context)
        is_curated = np.full(cohort.n_markers, pretrained is not None)  # as a vendor's clusters are
        if isinstance(pretrained, ResultModel):
            is_curated = pretrained.read_curated_mask(np.arange(cohort.n_markers))
        return cls(cohort, model, clusters, summariser, apex_caller, plate_caller, is_curated)

    @property
    def _has_loadings(self) -> bool:
        """Whether the loadings on batch factors are this cohort's own, to store for ``--model``."""
        is_fitted = not self.model.is_pretrained or bool(self.cohort.metadata.is_refitted)
        return is_fitted and self.model.n_factors > 0 and not self.cohort.layout.has_wells

    @property
    def array_shapes(self) -> ArrayShapes:
        shapes: ArrayShapes = {
            name: (default.N_LABELLINGS, *default.LABELLING[field].shape)
            for field, name in CLUSTER_ARRAYS.items()
        }
        if self._has_loadings:
            shapes[LOADING_ARRAY] = N_STORED_FACTORS, 3, 2
        if self.summariser:
            shapes |= dict.fromkeys(PROBE_ARRAYS, (self.cohort.n_probes,))
        if self.plate_caller:
            shapes |= self.plate_caller.array_shapes
        return shapes | (self.apex_caller.array_shapes if self.apex_caller else {})

    def call_block(self, block: SignalBlock) -> BlockResult:
        if self.plate_caller:
            return self._call_wells(block, self.plate_caller)
        arrays: dict[str, Array] = {}
        if self.summariser:
            block, probe_model, evidence = self.summariser.summarise_block(block)
            arrays |= zip(PROBE_ARRAYS, probe_model, strict=True)
        inputs = default.prepare_kernel_inputs(block, self.model)
        clusters, prediction = default.call_mixtures(inputs, self.cluster_source)
        posteriors = prediction.posteriors
        arrays |= {name: clusters[field] for field, name in CLUSTER_ARRAYS.items()}
        if self._has_loadings:
            arrays[LOADING_ARRAY] = select_loadings(prediction.loadings, self.model.effects)
        if self.apex_caller:
            posteriors, apex_arrays = self.apex_caller.refine_posteriors(block, posteriors)
            return BlockResult(posteriors, arrays | apex_arrays)
        if self.summariser:  # here the error model withholds calls and removes no errors
            return BlockResult(temper_posteriors(posteriors, evidence), arrays)
        default.calibrate_posteriors(inputs, clusters, posteriors, self.is_curated[block.rows])
        return BlockResult(posteriors, arrays)

    def _call_wells(self, block: SignalBlock, caller: PlateCaller) -> BlockResult:
        """Also fit the array caller's clusters to the calls: ``--model`` checks samples by them."""
        inputs = default.prepare_kernel_inputs(block, self.model)
        posteriors, arrays = caller.call_block(
            block, lambda: default.call_mixtures(inputs, self.cluster_source)[1].posteriors
        )
        if self.model.is_pretrained:
            clusters = self.cluster_source(inputs)
        else:
            clusters = default.fit_clusters_to_calls(inputs, caller.select_genotypes(posteriors))
        arrays |= {name: clusters[field] for field, name in CLUSTER_ARRAYS.items()}
        return BlockResult(posteriors, arrays)

    def collect_diagnostics(self) -> list[Diagnostic]:
        return self.apex_caller.collect_diagnostics() if self.apex_caller else []
