"""The interface of a pretrained model whose markers have been matched to a cohort's."""

from typing import Protocol, Self

import polars as pl

from allelo.callers.default import ClusterSource, KernelInputs, MarkerPrior, fit_clusters
from allelo.core.diagnostic_codes import DiagnosticCode
from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_name_list
from allelo.methods.pretrained.grades import MarkerGrades
from allelo.numerics.array_types import Array, Integers


class PretrainedModel(Protocol):
    """Clusters that were fitted to other samples."""

    @property
    def model_rows(self) -> Integers:
        """The model's row for each of the cohort's markers; -1 where it has no usable one."""

    @property
    def prior(self) -> MarkerPrior:
        """The default caller's prior, which also fixes the intensity scale of the clusters."""

    @property
    def has_default_clusters(self) -> bool:
        """Whether ``read_clusters`` is available; it is not for the result of another method."""

    @property
    def grades(self) -> MarkerGrades | None:
        """The model's grade of each of the cohort's markers; None if it has no grades."""

    @property
    def is_refitted(self) -> bool:
        """Whether the cohort is large enough to fit the clusters again, along with the model."""

    def cache_clusters(self, rows: Integers) -> Self:
        """Return a model that keeps the clusters at the cohort's ``rows`` in memory."""

    def adapt_clusters(self, inputs: KernelInputs) -> Array:
        """Return a block's clusters as ``read_clusters`` does, refitted if ``is_refitted``.

        Otherwise the model's batch factors, if it has any, are removed from ``inputs`` in place.
        """

    def read_clusters(self, rows: Integers) -> Array:
        """Return the default caller's clusters at the cohort's ``rows``.

        The ``LABELLING`` records have shape (markers, N_LABELLINGS), and are zero where
        ``model_rows`` is -1.
        """


def get_cluster_source(pretrained: PretrainedModel | None) -> ClusterSource:
    """Return a function that takes a block's clusters from ``pretrained``, or else fits them."""
    return pretrained.adapt_clusters if pretrained else fit_clusters


def report_uncalled_markers(
    code: DiagnosticCode, markers: pl.Series, reason: str
) -> list[Diagnostic]:
    """Return a warning that ``markers`` were not called, or nothing if there are none."""
    message = f"Did not call {format_name_list(markers, 'marker')}: {reason}."
    return [make_diagnostic(code, message, markers=markers)] if len(markers) else []
