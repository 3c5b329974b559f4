"""Write the files that are derived from a store and its review, and keep them up to date."""

import json
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from allelo.analysis.call_statistics import CallStatistics, compute_call_statistics
from allelo.analysis.summary_file import update_file_list, write_summary_file
from allelo.core.atomic_files import replace_files
from allelo.core.errors import AlleloError, MemoryLimitError
from allelo.core.export_specs import EXPORT_SPECS
from allelo.execution.executor import Executor
from allelo.export.context import ExportOptions
from allelo.export.dispatch import check_export_support, choose_default_format, write_export
from allelo.export.tables import write_result_tables
from allelo.pipeline.file_ownership import protect_user_files, read_export_record
from allelo.store.cohort import Cohort
from allelo.store.result_directory import EXPORT_RECORD_FILE


def write_outputs(
    cohort: Cohort,
    directory: Path,
    formats: Iterable[str] | None,
    options: ExportOptions,
    executor: Executor,
    replaced_directory: Path,
) -> CallStatistics:
    """Write the tables, the report and the exports, and return the statistics behind them.

    With ``formats=None`` one format is chosen to suit the cohort, and the exports in
    ``replaced_directory`` are written again. The name ``none`` is ignored.
    """
    statistics = _write_tables_and_report(cohort, directory, executor)
    if formats is None:
        repeated = _repeat_exports(cohort, directory, replaced_directory, options, executor)
        formats = {choose_default_format(cohort, options)} - set(repeated)
    formats = [name for name in formats if name != "none"]
    write_exports(cohort, directory, formats, options, executor)
    return statistics


def _repeat_exports(
    cohort: Cohort,
    directory: Path,
    replaced_directory: Path,
    options: ExportOptions,
    executor: Executor,
) -> list[str]:
    """Write a replaced result's exports with their options, which yield to any given now."""
    given, repeated = {name: value for name, value in options._asdict().items() if value}, []
    for name, earlier_options in read_export_options(replaced_directory).items():
        try:
            check_export_support(cohort, [name], combined := earlier_options._replace(**given))
            write_exports(cohort, directory, [name], combined, executor)
            repeated.append(name)
        except MemoryLimitError:
            raise
        except AlleloError as error:
            executor.progress.tell(f"Did not repeat the replaced result's {name} export. {error}")
    return repeated


def write_exports(
    cohort: Cohort,
    directory: Path,
    formats: Iterable[str],
    options: ExportOptions,
    executor: Executor,
) -> list[Path]:
    """Write each format, record its options for ``refresh_outputs``, and return the paths."""
    paths = []
    for name in dict.fromkeys(formats):
        if cohort.metadata.is_complete:  # a workspace holds no file of the user's
            protect_user_files(directory, name, executor.progress)
        written = write_export(cohort, name, directory, options, executor)
        paths += written
        record = read_export_record(directory)
        record[name] = {"file": written[0].name, "options": options._asdict()}
        with replace_files([directory / EXPORT_RECORD_FILE]) as (file,):
            file.write(json.dumps(record).encode())
        update_file_list(directory)
    return paths


def refresh_outputs(
    cohort: Cohort, directory: Path, executor: Executor, skip_formats: Collection[str] = ()
) -> list[Path]:
    """Rewrite the tables, the report and each export that still exists; return the exports."""
    _write_tables_and_report(cohort, directory, executor)
    paths = []
    for name, options in read_export_options(directory).items():
        if name not in skip_formats:
            paths += write_export(cohort, name, directory, options, executor)
    return paths


def read_export_options(directory: Path) -> dict[str, ExportOptions]:
    """Return the options of each export that exists. They are recorded under their public names."""
    return {
        name: ExportOptions(**entry["options"])
        for name, entry in read_export_record(directory).items()
        if name in EXPORT_SPECS and (directory / entry["file"]).exists()
    }


def _write_tables_and_report(cohort: Cohort, directory: Path, executor: Executor) -> CallStatistics:
    from allelo.report.data import ReportData  # ``call_arrays`` and most exports write no report
    from allelo.report.html import write_report_files

    statistics = compute_call_statistics(cohort, executor)
    data = ReportData.from_statistics(cohort, statistics)
    with executor.run_concurrently(partial(write_report_files, data, directory)):
        write_result_tables(cohort, statistics, directory, executor)
    write_summary_file(data.summary, cohort.metadata, directory)
    return statistics
