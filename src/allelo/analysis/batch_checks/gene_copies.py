"""In a duplicated genome called as diploid, find the markers where both copies segregate."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from allelo.analysis.batch_checks.markers import select_marker_ranges
from allelo.core.diagnostics import Diagnostic, Severity, make_diagnostic
from allelo.core.formatting import format_name_list
from allelo.genetics.chromosomes import Region
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.base import ArrayShapes, BlockResult, Method
from allelo.methods.blocks import read_signal_blocks
from allelo.methods.cohort_model import read_cohort_model, read_marker_prior
from allelo.numerics.array_types import Floats
from allelo.quality import gene_copies
from allelo.store.cohort import Cohort

if TYPE_CHECKING:
    from allelo.methods.dosage_model import DosageModel

GENE_COPY_ARRAY = "marker_has_two_copies"
_N_CELLS, _MIN_MARKERS, _MAX_MARKERS, _MIN_SAMPLES = 50_000, 64, 256, 24
_MAX_INBRED_HETEROZYGOSITY, _HOMOZYGOTE_POSTERIOR = 0.1, 0.85


@dataclass(frozen=True)
class GeneCopyTest:
    """Fits each marker as a tetraploid's, and withholds it if one gene copy cannot explain it."""

    model: DosageModel
    keeps_calls: bool

    @classmethod
    def from_method(cls, method: Method) -> Self | None:
        """Return None unless an array's prior, and then a few markers, show a duplicated genome."""
        cohort = method.cohort
        is_supported = cohort.metadata.method_spec.uses_default_clusters and cohort.n_probes == 1
        if not is_supported or cohort.layout.has_wells or cohort.n_samples < _MIN_SAMPLES:
            return None
        prior = read_marker_prior(cohort)
        contrast_moments = prior.means[..., 0], prior.covariances[:, ::2, ::2]
        if not gene_copies.predicts_compressed_markers(prior.weights, *contrast_moments):
            return None
        n_markers = int(np.clip(_N_CELLS // cohort.n_samples, _MIN_MARKERS, _MAX_MARKERS))
        if not (ranges := select_marker_ranges(cohort, n_markers, np.ones(cohort.n_markers, bool))):
            return None
        (block,) = read_signal_blocks(cohort, np.concatenate(ranges))
        arrays = method.call_block(block).arrays
        counts, contrast = arrays["cluster_count"][:, 0], arrays["cluster_centre"][:, 0, :, 0]
        if not gene_copies.is_duplicated_genome(counts, contrast):
            return None
        from allelo.methods.dosage.ploidy_selection import fit_prior  # few runs get here

        model = fit_prior(block, read_cohort_model(cohort), ploidy=4)
        return cls(model, cohort.metadata.options.keep_suspect_calls)

    @property
    def array_shapes(self) -> ArrayShapes:
        return {GENE_COPY_ARRAY: ()}

    def check_block(self, block: SignalBlock, posteriors: Floats) -> BlockResult:
        """Flag the markers and, unless ``keeps_calls``, set their posteriors to 0."""
        from allelo.methods.dosage.ploidy_selection import fit_best_labellings

        is_flagged = np.zeros(len(block.rows), bool)
        is_homozygous = posteriors[:, block.ploidy > 0, ::2].max(axis=2) > _HOMOZYGOTE_POSTERIOR
        is_candidate = (~is_homozygous).sum(axis=1) > 1
        if block.region == Region.AUTOSOME and len(index := np.flatnonzero(is_candidate)):
            subset = replace(block, rows=block.rows[index], signal=block.signal[index])
            counts = fit_best_labellings(self.model, subset).counts[0].T
            is_inbred = bool(
                self.model.samples.prior.mean_heterozygosity < _MAX_INBRED_HETEROZYGOSITY
            )
            is_flagged[index] = gene_copies.flag_two_segregating_copies(counts, is_inbred=is_inbred)
        if not self.keeps_calls:
            posteriors = posteriors * ~is_flagged[:, None, None]
        return BlockResult(posteriors, {GENE_COPY_ARRAY: is_flagged})


def diagnose_gene_copies(cohort: Cohort) -> list[Diagnostic]:
    """Return a note that the genome is duplicated, which names the markers with two copies."""
    if not cohort.has_array(GENE_COPY_ARRAY):
        return []
    markers = cohort.markers["marker"].filter(cohort.read(GENE_COPY_ARRAY))
    message = "Many markers have the compressed clusters of a duplicated genome."
    if len(markers):
        is_kept = cohort.metadata.options.keep_suspect_calls
        message += (
            f" Both gene copies segregate at {format_name_list(markers, 'marker')}, whose diploid "
            f"calls {'are unreliable' if is_kept else 'were withheld'}. For their summed dosages, "
            "call those markers with --ploidy 4."
        )
    severity: Severity = "warning" if len(markers) else "info"
    return [make_diagnostic("duplicated_genome", message, severity=severity, markers=markers)]
