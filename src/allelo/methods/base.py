"""The interface that every calling method implements, and its use on imputed cells."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic
from allelo.core.method_specs import METHOD_SPECS
from allelo.curation.call_sets import CallSetPair
from allelo.execution.executor import Executor
from allelo.genetics.signal_block import SignalBlock
from allelo.methods.pretrained.base import PretrainedModel
from allelo.numerics.array_types import Array, Floats
from allelo.store.cohort import Cohort

type ArrayShapes = dict[str, tuple[int, ...]]


class MethodContext(NamedTuple):
    """A fitted cohort, with the matched ``--model`` and ``--known`` if they were given."""

    cohort: Cohort
    pretrained: PretrainedModel | None
    known: CallSetPair | None
    executor: Executor


class BlockResult(NamedTuple):
    """What a method computes for one block.

    Attributes
    ----------
    posteriors : shape (markers, observations, 3)
        The probabilities of AA, AB and BB. Any remainder is that of belonging to no cluster.
    arrays
        The block's rows of each array in ``Method.array_shapes``.
    """

    posteriors: Floats
    arrays: dict[str, Array]


@dataclass(frozen=True)
class NoParameters:
    """The parameters of a method that has none."""


@dataclass(frozen=True)
class Method(ABC):
    """A calling method, prepared for one cohort. A subclass needs only ``call_block``.

    An instance is shared by threads and pickled for Dask workers, so it cannot hold the executor.

    Attributes
    ----------
    parameter_class
        A dataclass of what ``--parameter`` can set: bool, int, float or Literal fields with
        defaults. It raises ``AlleloError`` for a value that is out of range.
    """

    parameter_class: ClassVar[type] = NoParameters
    cohort: Cohort

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        """Check that the cohort can be called, and estimate whatever all blocks share."""
        return cls(context.cohort)

    @property
    def array_shapes(self) -> ArrayShapes:
        """The arrays of ``ARRAY_SPECS`` that the method stores, with their shape at one marker."""
        return {}

    @property
    def metadata_changes(self) -> dict[str, Any]:
        """The fields of ``RunMetadata`` that the method stores."""
        return {}

    @property
    def uses_raw_signal(self) -> bool:
        """Whether blocks hold the wells as they were read, instead of normalised by plot."""
        return False

    @abstractmethod
    def call_block(self, block: SignalBlock) -> BlockResult:
        """Compute the posteriors of one block."""

    def check_stored_fit(self) -> None:  # noqa: B027
        """Raise ``AlleloError`` if, with every block stored, the result is of no use."""

    def collect_diagnostics(self) -> list[Diagnostic]:
        """Return the method's findings, once every block is stored."""
        return []

    @staticmethod
    def compute_marker_columns(cohort: Cohort, rows: slice) -> list[pl.Series]:
        """Return the columns that the method adds to these rows of ``markers.tsv``."""
        return []

    @staticmethod
    def compute_validation_columns(cohort: Cohort) -> list[pl.Series]:
        """Return the method's cross-validation of every marker, which ends ``markers.tsv``."""
        return []

    @staticmethod
    def add_plot_columns(plots: pl.DataFrame, cohort: Cohort, rows: slice) -> pl.DataFrame:
        """Add the method's columns of ``plots.tsv``, by the ``marker`` and ``plate`` of a plot."""
        return plots


def load_method(name: str) -> type[Method]:
    """Import a method's class. A run thus waits only for the libraries of its own method."""
    method_class: type[Method] = resolve_name(METHOD_SPECS[name].implementation)
    return method_class


def call_with_imputation(method: Method, block: SignalBlock) -> BlockResult:
    """Call a block from its observed cells and, if it has imputed cells, again with those.

    The second call changes only the posteriors of observations that have imputed cells.
    """
    observed = method.call_block(block)
    if not method.cohort.has_array("imputed_signal"):
        return observed
    imputed_signal = method.cohort.read("imputed_signal", block.rows)
    if not (is_imputed := np.isfinite(imputed_signal)).any():
        return observed
    signal = np.where(is_imputed, imputed_signal, block.signal)
    imputed = method.call_block(replace(block, signal=signal))
    posteriors, is_changed = observed.posteriors.copy(), is_imputed.any(axis=(2, 3))
    posteriors[is_changed] = cap_confidence(imputed.posteriors[is_changed], posteriors[is_changed])
    return BlockResult(posteriors, observed.arrays)


def cap_confidence(imputed: Floats, observed: Floats) -> Floats:
    """Return the ``imputed`` posteriors, or ``observed`` where imputation raises the highest one.

    Both have shape (..., 3). A rise in the outlier probability counts too, since a stored posterior
    takes up to half of it.

    Examples
    --------
    >>> imputed = np.array([[0.9, 0.1, 0.0], [0.6, 0.4, 0.0]])
    >>> cap_confidence(imputed, np.array([[0.8, 0.2, 0.0]] * 2)).tolist()
    [[0.8, 0.2, 0.0], [0.6, 0.4, 0.0]]
    """
    best_genotype = imputed.argmax(axis=-1, keepdims=True)
    change = imputed - observed
    outlier_rise = (-change.sum(axis=-1, keepdims=True)).clip(0)
    is_raised = np.take_along_axis(change, best_genotype, axis=-1) + outlier_rise / 2 > 0
    return np.where(is_raised, observed, imputed)
