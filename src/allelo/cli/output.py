"""Print lines, tables and the summary of a result, and show progress bars and log messages."""

import logging
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import click

from allelo.core.export_specs import (
    ADDED_GENOME_FILE,
    EXPORT_SPECS,
    SUMMARY_FILE,
    list_result_files,
)
from allelo.core.formatting import format_count, format_percentage
from allelo.core.progress import Progress
from allelo.core.summary import Summary

if TYPE_CHECKING:
    from allelo.api.result import Result

_MAX_LISTED_FAILURES = 10


def replace_control_characters(text: str) -> str:
    """Neutralise line breaks and terminal escapes, which names in input files may contain."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(replace_control_characters(line))


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each row, with the first column left-aligned and the rest right-aligned."""
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return [
        first.ljust(widths[0]) + "".join(map(str.rjust, cells, widths[1:], strict=True))
        for first, *cells in rows
    ]


def print_result(result: Result, *, as_json: bool = False) -> None:
    """Print the counts, diagnostics, failures, grades and files of a run, or its summary file."""
    if as_json:
        click.echo((result.folder / SUMMARY_FILE).read_text(), nl=False)
        return
    summary = result.summary
    samples = format_count(summary.n_samples, "sample")
    if summary.n_called_samples < summary.n_samples:
        samples = f"{summary.n_called_samples:,} of {samples}"
    markers = format_count(summary.n_markers, "marker")
    print_lines(
        [
            *_describe_diagnostics(summary, "error"),
            f"Called {samples} at {markers}; call rate {format_percentage(summary.call_rate)}.",
            *_describe_diagnostics(summary, "warning", "info"),
            summary.strands,
            *describe_provisional_ref(result),
            _describe_grades(result),
            f"Results are in {result.folder}: {', '.join(list_result_files(result.folder))}.",
        ]
    )


def describe_provisional_ref(result: Result) -> Iterator[str]:
    """Yield a line if ``result`` has a VCF, and no genome, model or marker file states its REF."""
    has_vcf = (result.folder / EXPORT_SPECS["vcf"].files[0]).exists()
    if has_vcf and not (result.store.is_aligned or (result.folder / ADDED_GENOME_FILE).exists()):
        yield (
            "The VCF's REF is allele A, and provisional. Before merging or imputing it, run: "
            f"allelo export {shlex.quote(str(result.folder))} --reference FASTA"
        )


def _describe_diagnostics(summary: Summary, *severities: str) -> Iterator[str]:
    for item in (item for item in summary.diagnostics if item.severity in severities):
        label = "" if item.severity == "info" else f"{item.severity.title()} ({item.code}): "
        yield label + item.message
        if item.code == "failed_samples":
            yield from _describe_failures(summary.set_aside)


def _describe_failures(failures: dict[str, str]) -> Iterator[str]:
    for name, reason in islice(failures.items(), _MAX_LISTED_FAILURES):
        yield f"  {name}: {reason}"
    if len(failures) > _MAX_LISTED_FAILURES:
        yield f"  and {len(failures) - _MAX_LISTED_FAILURES:,} more"


def _describe_grades(result: Result) -> str:
    n_failed = len(result.grades.filter(grade="fail"))
    plots = format_count(len(result.grades), "plot")
    advice = f"To look at them: allelo review {shlex.quote(str(result.folder))}"
    return f"Graded {plots}; {n_failed:,} failed. {advice}" if n_failed else f"Passed {plots}."


class _ProgressMessages(Progress):
    def tell(self, message: str) -> None:
        click.echo(message, err=True)


def open_progress_display(is_enabled: bool | None) -> AbstractContextManager[Progress]:
    """Return a reporter of bars and messages if ``is_enabled``; for None, bars need a terminal."""
    if is_enabled is False:
        return nullcontext(Progress())
    if is_enabled or sys.stderr.isatty():
        from allelo.cli.progress_bars import open_progress_bars  # Rich is slow to import

        return open_progress_bars()
    return nullcontext(_ProgressMessages())


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Write to the current ``sys.stderr``, which the progress display redirects."""
        print(replace_control_characters(self.format(record)), file=sys.stderr)


_LOG_HANDLER = _LogHandler()
_LOG_HANDLER.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))


def _configure_logging(context: click.Context, option: click.Parameter, verbosity: int) -> None:
    if verbosity:
        logger = logging.getLogger("allelo")
        logger.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)
        logger.addHandler(_LOG_HANDLER)
        context.call_on_close(partial(logger.removeHandler, _LOG_HANDLER))


verbose_option = click.option(
    "-v",
    "--verbose",
    count=True,
    expose_value=False,
    show_default=False,
    callback=_configure_logging,
    help="Log each stage and decision. Repeat for more detail.",
)
