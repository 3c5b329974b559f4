"""The Python interface to a result directory."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from allelo.analysis.call_statistics import CallStatistics, compute_call_statistics
from allelo.analysis.summary import build_summary
from allelo.analysis.summary_file import read_current_summary, read_summary_file
from allelo.api import frames
from allelo.api.frames import Selector
from allelo.core.choices import DEFAULT_MAX_MEMORY, STRAND_CHOICES
from allelo.core.diagnostics import Diagnostic
from allelo.core.errors import AlleloError, check_choice
from allelo.core.export_specs import COHORT_TABLE_FILES, EXPORT_SPECS
from allelo.core.paths import PathInput, to_name_list
from allelo.core.progress import Progress
from allelo.core.summary import Summary
from allelo.curation.grades import rank_plots_for_review, read_plot_grades
from allelo.curation.review_overlay import open_reviewed_cohort
from allelo.execution.factory import start_executor
from allelo.export.context import ExportOptions, select_marker_rows
from allelo.export.dispatch import check_export_options, check_export_support, resolve_export_strand
from allelo.formats.name_lists import NameListInput, Selection, read_selection
from allelo.genetics.alleles import describe_strands, has_reference_alleles
from allelo.genetics.genotypes import POSTERIOR_SCALE
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.pipeline.late_alignment import add_genome
from allelo.pipeline.outputs import read_export_options, refresh_outputs, write_exports
from allelo.store import result_directory
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_VCF_FILE = EXPORT_SPECS["vcf"].files[0]


class Result:
    """A complete result, as returned by ``call`` and ``open_result``.

    The rows of its arrays follow ``markers``, which is sorted by position, and the columns follow
    ``samples``. The parameters ``markers`` and ``samples`` select by name or index, with one or
    a sequence, or by a slice or a Boolean mask. Both axes are always kept.

    Attributes
    ----------
    folder
        The result directory.
    store
        The stored cohort. ``store.read(name)`` returns any stored array.
    """

    def __init__(
        self, folder: Path, store: Cohort, statistics: CallStatistics | None = None
    ) -> None:
        self.folder = folder
        self.store = store
        self._statistics = statistics

    def __repr__(self) -> str:
        return f"Result({str(self.folder)!r})"

    @property
    def markers(self) -> pl.DataFrame:
        """The contents of ``markers.tsv``. After ``open_result``, first use reads all calls."""
        return self._get_statistics().markers

    @property
    def samples(self) -> pl.DataFrame:
        """The contents of ``samples.tsv``. After ``open_result``, first use reads all calls."""
        return self._get_statistics().samples

    @property
    def plates(self) -> pl.DataFrame | None:
        """The contents of ``plates.tsv``; None for arrays whose plates are unknown."""
        return self._get_statistics().plates

    @cached_property
    def summary(self) -> Summary:
        """The size, call rate, failed samples and diagnostics of the run."""
        stored = read_current_summary(self.folder)
        return stored or build_summary(self.store, self._get_statistics())

    @cached_property
    def grades(self) -> pl.DataFrame:
        """A row for each plot that has samples to call, by ascending ``pass_probability``."""
        statistics = self._statistics
        plots = read_plot_grades(self.store) if statistics is None else statistics.grades
        return rank_plots_for_review(plots)

    @property
    def strands(self) -> str:
        """A sentence naming the strands of the alleles that the run exported."""
        return describe_strands(self.store.markers, self.store.metadata.options.strand)

    def genotypes(
        self, rows: Selector = slice(None), samples: Selector = None, *, markers: Selector = None
    ) -> Integers:
        """Return the count of allele B, int8 of shape (markers, samples); -1 is a no call.

        Haploid calls are 0 or 2. In each method, ``rows`` is another name for ``markers``.
        """
        return self._select_calls(self.store.read_genotypes, markers, samples, rows)

    def qualities(
        self, rows: Selector = slice(None), samples: Selector = None, *, markers: Selector = None
    ) -> Integers:
        """Return Phred-scaled error probabilities: int8 of shape (markers, samples), -1 no call."""
        return self._select_calls(partial(self.store.read, "call_GQ"), markers, samples, rows)

    def posteriors(
        self, rows: Selector = slice(None), samples: Selector = None, *, markers: Selector = None
    ) -> Floats:
        """Return the probability of each count of allele B, to four decimals.

        The result is float32 of shape (markers, samples, 3), or ploidy + 1 for polyploids.
        """
        scaled = self._select_calls(partial(self.store.read, "posterior"), markers, samples, rows)
        return scaled / np.float32(POSTERIOR_SCALE)

    def genotype_frame(self, markers: Selector = None, samples: Selector = None) -> pl.DataFrame:
        """Return ``genotypes`` with the column ``marker`` and one per sample; no calls are null."""
        return frames.build_genotype_frame(self.store, *self._find_indices(markers, samples))

    def call_frame(
        self, markers: Selector = None, samples: Selector = None, *, strand: str | None = None
    ) -> pl.DataFrame:
        """Return a row for each marker and sample.

        The columns are ``marker``, ``sample``, ``genotype`` (the count of allele B), ``alleles``
        (such as ``A/G``, on ``strand`` as in an export), ``quality``, and the intensities ``x``
        and ``y``. The first three after the names are null at a no call.
        """
        if strand is not None:
            check_choice("strand", strand, STRAND_CHOICES)
        return frames.build_call_frame(self.store, *self._find_indices(markers, samples), strand)

    def probe_weights(self, rows: Selector = slice(None), *, markers: Selector = None) -> Floats:
        """Return each probe's weight in each call: float32, shape (markers, observations, probes).

        On arrays the observations are the samples. Dynamic LDA stores these weights, and so does
        the default caller on APEX data; any other result raises ``AlleloError``.
        """
        if not self.store.has_array("observation_weight"):
            raise AlleloError(
                "This result has no weights for each call. "
                "Use --method dynamic-lda on data with several probes per marker."
            )
        weights = self._select_calls(
            partial(self.store.read, "observation_weight"), markers, None, rows
        )
        return self.store.layout.drop_controls(weights, axis=1)

    def export(
        self,
        *formats: str,
        probabilities: bool = False,
        intensities: bool = False,
        baf_lrr: bool = False,
        strand: str | None = None,
        passing_only: bool = False,
        report_fields: str | Sequence[str] | None = None,
        parents: Sequence[str] | None = None,
        reference: PathInput | None = None,
        keep_samples: NameListInput = None,
        exclude_samples: NameListInput = None,
        keep_markers: NameListInput = None,
        exclude_markers: NameListInput = None,
        threads: int | None = None,
        max_memory: str | int = DEFAULT_MAX_MEMORY,
        scheduler: str | None = None,
        progress: Progress | None = None,
    ) -> list[Path]:
        """Write exports into the result directory, and return their paths.

        The formats and options are those of ``call``. If a review has left the tables, the report
        or other exports out of date, they are rewritten too. With no format, so is a deleted table.

        Parameters
        ----------
        report_fields
            The columns of ``final-report``, in order; a string separates them with commas.
        parents
            The two parents of the family in ``polymapr`` and ``mappoly``.
        reference
            A genome to align the markers to. The result keeps the alignment, and its other
            exports are rewritten. Without ``formats``, a VCF is added.
        keep_samples, exclude_samples, keep_markers, exclude_markers
            A file with one name a line, or the names.
        """
        if isinstance(report_fields, str):
            report_fields = report_fields.replace(",", " ").lower().split()
        options = ExportOptions(
            probabilities,
            intensities,
            baf_lrr,
            strand,
            passing_only,
            list(report_fields) if report_fields else None,
            list(parents) if parents else None,
        )
        selection = read_selection(keep_samples, exclude_samples, keep_markers, exclude_markers)
        if any(selection) and not formats:
            raise AlleloError("Keep and exclude lists apply to an export. Name one with --format.")
        options = _add_selection(options, self.store, selection)
        if reference is not None and not formats and not (self.folder / _VCF_FILE).exists():
            formats = ("vcf",)
        has_reference = reference is not None or has_reference_alleles(self.store.markers)
        check_export_options(formats, options, has_reference=has_reference)
        directory = self.folder
        with (
            result_directory.lock_result(directory),
            result_directory.try_lock_result(
                directory, result_directory.REVIEW_LOCK
            ) as is_review_over,
            start_executor(threads, max_memory, progress, scheduler, [directory]) as executor,
        ):
            if reference is not None:
                _log_diagnostics(add_genome(self.store, Path(reference)))
                self._reload_store()
            cohort = open_reviewed_cohort(directory)  # there may be newer decisions than in store
            check_export_support(cohort, formats, options)
            executor = executor.reserve_cohort_memory(cohort.n_markers)
            paths = write_exports(cohort, directory, formats, options, executor)
            has_tables = all((directory / name).exists() for name in COHORT_TABLE_FILES)
            if result_directory.has_stale_outputs(directory) or not (has_tables or formats):
                paths += refresh_outputs(cohort, directory, executor, skip_formats=formats)
            if is_review_over:
                result_directory.mark_outputs_current(directory)
            return paths

    def describe_export(self, name: str, strand: str | None = None) -> str:
        """Return a sentence naming the strands of the alleles in the export format ``name``.

        It counts the markers that the export holds, or all markers if it has not been written.
        """
        strand = resolve_export_strand(self.store, name, strand)
        options = read_export_options(self.folder).get(name, ExportOptions())
        return describe_strands(self.store.markers[select_marker_rows(self.store, options)], strand)

    def plot(
        self,
        *markers: str,
        view: str = "cartesian",
        colour_by: str = "genotype",
        plates: str | Sequence[str] = (),
        samples: str | Sequence[str] = (),
        format: str = "png",
        output: PathInput | None = None,
    ) -> list[Path]:
        """Draw each marker into its own file, and return the paths.

        Parameters
        ----------
        markers
            Marker names or, for the view ``array-copy-number``, sample names.
        view
            ``cartesian``, ``polar``, ``p-plot``, ``probes``, ``spots``, ``reference``,
            ``copy-number`` or ``array-copy-number``.
        colour_by
            ``genotype`` or ``plate``.
        plates, samples
            If given, only their observations are drawn.
        format
            ``png``, ``svg`` or ``pdf``.
        output
            The output directory; by default, ``plots`` in the result directory.
        """
        from allelo.plots.dispatch import write_plots  # Matplotlib is slow to import

        return write_plots(
            self.store,
            markers,
            Path(output or self.folder / "plots"),
            view=view,
            colour_by=colour_by,
            plates=to_name_list(plates),
            samples=to_name_list(samples),
            file_format=format,
        )

    def draw_figure(
        self,
        marker: str,
        *,
        view: str = "cartesian",
        colour_by: str = "genotype",
        plates: str | Sequence[str] = (),
        samples: str | Sequence[str] = (),
    ) -> "Figure":  # noqa: UP037 - help() evaluates annotations, and Matplotlib is not imported
        """Return the Matplotlib figure that ``plot`` would write for ``marker``."""
        from allelo.plots.dispatch import draw_figure

        return draw_figure(
            self.store,
            marker,
            view=view,
            colour_by=colour_by,
            plates=to_name_list(plates),
            samples=to_name_list(samples),
        )

    def _find_indices(self, markers: Selector, samples: Selector) -> tuple[Integers, Integers]:
        return (
            frames.find_indices(self.store.markers["marker"], markers),
            frames.find_indices(self.store.samples["sample"], samples),
        )

    def _select_calls(
        self,
        read_rows: Callable[[Rows], Array],
        markers: Selector,
        samples: Selector,
        rows: Selector,
    ) -> Array:
        if markers is not None and not (isinstance(rows, slice) and rows == slice(None)):
            raise AlleloError("rows is another name for markers. Give only one of them.")
        markers = rows if markers is None else markers
        if samples is None and (markers is None or _is_contiguous(markers)):
            return read_rows(markers if isinstance(markers, slice) else slice(None))
        marker_rows, columns = self._find_indices(markers, samples)
        return frames.read_cells(
            self.store, read_rows, marker_rows, slice(None) if samples is None else columns
        )

    def _reload_store(self) -> None:
        """Forget everything that was read from the directory."""
        self.store, self._statistics = open_reviewed_cohort(self.folder), None
        for name in "summary", "grades":
            vars(self).pop(name, None)

    def _get_statistics(self) -> CallStatistics:
        if self._statistics is None:
            with start_executor() as executor:
                self._statistics = compute_call_statistics(self.store, executor)
        return self._statistics


def _is_contiguous(selector: Selector) -> bool:
    return isinstance(selector, slice) and selector.step is None


def _add_selection(options: ExportOptions, cohort: Cohort, selection: Selection) -> ExportOptions:
    """Return ``options`` with the selected names, so that a refresh needs no list file."""
    diagnostics: list[Diagnostic] = []
    lists: dict[str, Any] = {}
    for name_filter, table in (
        (selection.samples, cohort.samples),
        (selection.markers, cohort.markers),
    ):
        names = table[name_filter.noun]
        is_selected = name_filter.select_names(names, diagnostics)
        if name_filter.keep:
            lists[f"keep_{name_filter.noun}s"] = names.filter(is_selected).to_list()
        elif name_filter.exclude:
            lists[f"exclude_{name_filter.noun}s"] = names.filter(~is_selected).to_list()
    _log_diagnostics(diagnostics)
    return options._replace(**lists)


def _log_diagnostics(diagnostics: Sequence[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        logger.warning("%s", diagnostic.message)


class QualityGateError(AlleloError):
    """A run violates ``fail_on`` or ``min_call_rate``. Its complete result is ``result``."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.result)


def open_result(path: PathInput) -> Result:
    """Open a result directory, or the store within it, with any review decisions applied."""
    return Result(
        result_directory.get_result_directory(Path(path)), open_reviewed_cohort(Path(path))
    )


def open_new_result(directory: Path, statistics: CallStatistics) -> Result:
    """Open a result that was just written, and whose ``summary.json`` thus includes any review."""
    result = Result(directory, open_reviewed_cohort(directory), statistics)
    if summary := read_summary_file(directory):
        result.summary = summary
    return result
