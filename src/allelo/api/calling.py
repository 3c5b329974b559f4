"""Call genotypes from Python."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from allelo.analysis.quality_gate import QualityGate
from allelo.api.result import QualityGateError, Result, open_new_result
from allelo.core.choices import DEFAULT_MAX_MEMORY, REPAIR_MODES
from allelo.core.method_specs import DEFAULT_METHOD
from allelo.core.paths import PathInput, to_name_list, to_optional_path, to_path_list
from allelo.core.progress import Progress
from allelo.core.summary import Summary
from allelo.execution.factory import start_executor
from allelo.export.context import ExportOptions
from allelo.formats.detection import SAMPLES
from allelo.formats.in_memory import IN_MEMORY_LABEL, wrap_arrays
from allelo.formats.name_lists import NameListInput, read_selection
from allelo.ingest import discovery
from allelo.ingest.annotation import AnnotationTable
from allelo.numerics.array_types import Array, Floats, Integers
from allelo.pipeline.config import RunConfig
from allelo.pipeline.runner import run_pipeline
from allelo.store.result_directory import get_partial_directory


def call(
    inputs: PathInput | Sequence[PathInput],
    output: PathInput,
    *,
    markers: PathInput | Sequence[PathInput] = (),
    samples: PathInput | None = None,
    layouts: PathInput | Sequence[PathInput] = (),
    columns: Mapping[str, str] | None = None,
    keep_samples: NameListInput = None,
    exclude_samples: NameListInput = None,
    keep_markers: NameListInput = None,
    exclude_markers: NameListInput = None,
    method: str = DEFAULT_METHOD,
    parameters: Mapping[str, object] | None = None,
    model: PathInput | None = None,
    known: PathInput | None = None,
    repair: str = REPAIR_MODES[0],
    rectangles: PathInput | None = None,
    reference: PathInput | None = None,
    validator: PathInput | None = None,
    ploidy: int | None = None,
    species: str | None = None,
    sex_chromosomes: str | Mapping[str, str | int] | None = None,
    threshold: float | None = None,
    keep_suspect_calls: bool = False,
    linkage: bool = True,
    project: str | None = None,
    export: str | Sequence[str] | None = None,
    probabilities: bool = False,
    intensities: bool = False,
    baf_lrr: bool = False,
    strand: str | None = None,
    passing_only: bool = False,
    fail_on: str | Sequence[str] = (),
    min_call_rate: float | None = None,
    threads: int | None = None,
    max_memory: str | int = DEFAULT_MAX_MEMORY,
    scheduler: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Call genotypes from intensity files, as ``allelo call`` does.

    Parameters
    ----------
    inputs
        Files, directories or zip archives, compressed or not. Formats are detected by content.
    output
        The result directory. It appears only when it is complete.
    markers, samples
        Files that describe the markers (manifest, CDF, annotation) and the samples.
    layouts
        Plate layouts, which name the sample and the assay in each well.
    columns
        For a table of no known format, the column that holds each of ``x``, ``y`` and any of
        ``sample``, ``marker``, ``plate``, ``well``, ``call`` and ``kind``.
    keep_samples, exclude_samples, keep_markers, exclude_markers
        A file with one name a line, or a list of names. What is left out is not stored, and has
        no part in the clusters.
    method, parameters
        ``auto`` or a published method, and any of that method's parameters by name.
    model
        An earlier result, its model file or an EGT file, whose clusters call these samples.
    known
        A matrix or VCF of known genotypes, against which the calls are checked. They also train
        the LDA methods, and guide the default caller on APEX slides and plates.
    repair, rectangles
        For CEL files, the treatment of blemishes (``mask``, ``impute``, ``impute-per-snp``, or
        ``none`` to skip detection), and a table of regions that are always masked.
    reference
        A genome in FASTA format, which REF and ALT then follow.
    validator
        A file from ``train_validator``, which grades the plots instead of the default validator.
    ploidy
        That of every sample whose row of the sheet gives none; by default the model's, or else 2.
        Genotypes are counts of allele B, from 0 to the ploidy.
    species, sex_chromosomes
        Override the sex chromosomes that the names and the data indicate. ``species`` gives
        PLINK's numbers their roles; ``sex_chromosomes`` is as in ``"X=30,Y=31"``,
        ``{"Z": 34}`` or ``"none"``.
    threshold
        The minimum posterior probability of a call. The default depends on the method.
    keep_suspect_calls
        Report swapped channels, plate effects and a ploidy mismatch, but leave the calls unchanged.
    linkage
        Refine the default caller's diploid calls from neighbouring markers, where markers have
        positions and their neighbours predict them.
    project
        The name at the top of the report; by default, that of ``output``.
    export
        Formats such as ``vcf``, ``plink``, ``matrix`` and ``model``, or ``none``. By default, one
        is chosen to suit the markers, and those of a replaced result are written again.
    probabilities, intensities, baf_lrr
        Add GP, the intensities, or BAF and LRR to a VCF.
    strand
        ``plus``, ``top``, ``forward`` or ``ab``, for the exports that have bases.
    passing_only
        Leave markers that were graded fail out of the exports.
    fail_on, min_call_rate
        Diagnostic codes or severities that the run must not have, and its lowest acceptable call
        rate. A severity includes the more severe ones.
    threads, max_memory
        The number of threads (by default one per core), and a memory limit such as ``"2GB"``.
    scheduler
        The address of a Dask scheduler, whose workers then run the tasks instead of threads.
    force
        Replace an earlier allelo result in ``output``.
    progress
        Receives the progress of each stage.

    Raises
    ------
    AlleloError
        For bad input or options. The message gives the cause and the remedy.
    QualityGateError
        After writing the result, if it violates ``fail_on`` or ``min_call_rate``.
    """
    gate = QualityGate(to_name_list(fail_on), min_call_rate)
    input_set = discovery.discover_inputs(to_path_list(inputs), columns)
    marker_files, sample_files, layout_files = map(to_path_list, (markers, samples, layouts))
    table_files = input_set.extract_array_designs(marker_files)
    config = RunConfig(
        input_set,
        marker_files=table_files,
        samples=discovery.read_annotation_tables(sample_files, input_set, SAMPLES),
        layouts=discovery.read_plate_layouts(layout_files, sample_files, input_set),
        selection=read_selection(keep_samples, exclude_samples, keep_markers, exclude_markers),
        method=method,
        threshold=threshold,
        parameters=parameters or {},
        model=to_optional_path(model),
        known=to_optional_path(known),
        repair=repair,
        rectangles=to_optional_path(rectangles),
        reference=to_optional_path(reference),
        validator=to_optional_path(validator),
        ploidy=ploidy,
        species=species,
        sex_chromosomes=_format_roles(sex_chromosomes),
        keep_suspect_calls=keep_suspect_calls,
        linkage=linkage,
        project=project,
        exports=None if export is None else to_name_list(export),
        export_options=ExportOptions(probabilities, intensities, baf_lrr, strand, passing_only),
        files=marker_files + sample_files + layout_files,
    )
    shared_paths = [*input_set.files, get_partial_directory(Path(output).resolve())]
    with start_executor(threads, max_memory, progress, scheduler, shared_paths) as executor:
        result = open_new_result(*run_pipeline(config, Path(output), executor, force=force))
    if violations := gate.list_violations(result.summary):
        raise QualityGateError(f"{output} was written, but {' and '.join(violations)}.", result)
    return result


def _format_roles(roles: str | Mapping[str, str | int] | None) -> str | None:
    if roles is None or isinstance(roles, str):
        return roles
    return ",".join(f"{role}={chromosome}" for role, chromosome in roles.items())


@dataclass(frozen=True)
class ArrayCalls:
    """The calls for arrays in memory, with rows and columns in the order given.

    The attributes hold what the methods and properties of ``Result`` of the same names return.
    """

    genotypes: Integers
    qualities: Integers
    posteriors: Floats
    markers: pl.DataFrame
    samples: pl.DataFrame
    summary: Summary


def call_arrays(
    x: ArrayLike,
    y: ArrayLike,
    *,
    markers: Sequence[str] | None = None,
    chromosomes: Sequence[str] | None = None,
    positions: Sequence[int] | None = None,
    samples: Sequence[str] | None = None,
    sexes: Sequence[str | int | None] | None = None,
    plates: Sequence[str | int] | None = None,
    ploidy: int | None = None,
    species: str | None = None,
    sex_chromosomes: str | Mapping[str, str | int] | None = None,
    output: PathInput | None = None,
    method: str = DEFAULT_METHOD,
    parameters: Mapping[str, object] | None = None,
    model: PathInput | None = None,
    threshold: float | None = None,
    keep_suspect_calls: bool = False,
    linkage: bool = True,
    threads: int | None = None,
    max_memory: str | int = DEFAULT_MAX_MEMORY,
    force: bool = False,
    progress: Progress | None = None,
) -> ArrayCalls:
    """Call genotypes from intensities in memory.

    Parameters
    ----------
    x, y : shape (markers, samples) or (markers, samples, probes)
        Linear intensities of alleles A and B; NaN where missing.
    markers, chromosomes, positions
        One for each row. Without chromosomes, all markers are autosomal.
    samples, sexes, plates
        One for each column. Sexes are M, F, 1, 2 or None.
    output
        A result directory to keep, for its report, for exports or as a later ``model``.
    ploidy, species, sex_chromosomes, keep_suspect_calls, linkage
        As for ``call``.
    method, parameters, model, threshold, threads, max_memory, force, progress
        As for ``call``.

    Examples
    --------
    >>> import allelo
    >>> calls = allelo.call_arrays([[900, 520, 60]], [[50, 480, 950]])
    >>> calls.genotypes.tolist()
    [[0, 1, 2]]
    """
    marker_columns = {"marker": markers, "chromosome": chromosomes, "position": positions}
    arrays = wrap_arrays(x, y, marker_columns, {"sample": samples, "sex": sexes, "plate": plates})
    config = RunConfig(
        discovery.InputSet(
            [discovery.IntensityInput(IN_MEMORY_LABEL, IN_MEMORY_LABEL, arrays.intensities)]
        ),
        markers=[AnnotationTable(IN_MEMORY_LABEL, arrays.markers, is_explicit=True)],
        samples=[AnnotationTable(IN_MEMORY_LABEL, arrays.samples, is_explicit=True)],
        method=method,
        threshold=threshold,
        parameters=parameters or {},
        model=to_optional_path(model),
        ploidy=ploidy,
        species=species,
        sex_chromosomes=_format_roles(sex_chromosomes),
        keep_suspect_calls=keep_suspect_calls,
        linkage=linkage,
        content_hash=arrays.compute_content_hash() if output else "",
        has_output_files=output is not None,
    )
    with (
        tempfile.TemporaryDirectory(prefix="allelo-") as scratch,
        start_executor(threads, max_memory, progress) as executor,
    ):
        directory = Path(output or Path(scratch, "result"))
        result = open_new_result(*run_pipeline(config, directory, executor, force=force))
        rows = np.argsort(result.store.markers["input_row"].to_numpy())
        input_samples = arrays.samples.select("sample")
        return ArrayCalls(
            _read_in_input_order(result, result.genotypes, -1),
            _read_in_input_order(result, result.qualities, -1),
            _read_in_input_order(result, result.posteriors, 1 / 3),
            result.markers[rows],
            input_samples.join(result.samples, on="sample", how="left", maintain_order="left"),
            result.summary,
        )


def _read_in_input_order(
    result: Result, read_rows: Callable[[slice], Array], fill_value: float
) -> Array:
    """Reorder the rows, and add back a column for each no-template control.

    Reading by blocks keeps the memory to that of the returned array.
    """
    input_rows = result.store.markers["input_row"].to_numpy()
    (columns,) = result.store.read_observations(slice(None)).sample
    empty = read_rows(slice(0, 0))
    values = np.empty((len(input_rows), len(columns), *empty.shape[2:]), empty.dtype)
    for block in result.store.blocks:
        values[input_rows[block]] = read_rows(block).take(columns.clip(0), axis=1)
    values[:, columns < 0] = fill_value
    return values
