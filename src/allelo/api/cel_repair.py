"""Write copies of CEL files in which spatial artifacts (blemishes) are imputed."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from allelo.core.choices import DEFAULT_MAX_MEMORY
from allelo.core.errors import AlleloError, InputError
from allelo.core.names import deduplicate_names
from allelo.core.paths import PathInput, to_path_list
from allelo.core.progress import Progress
from allelo.execution.factory import start_executor
from allelo.formats.affymetrix.cdf import read_cdf
from allelo.formats.affymetrix.cel import get_array_name
from allelo.ingest.affymetrix.artifact_correction import ArtifactCorrector, limit_array_workers
from allelo.ingest.affymetrix.mask_regions import MaskRegions
from allelo.ingest.discovery import InputSet, discover_inputs
from allelo.methods.pretrained.result_model import open_model_temporarily
from allelo.pipeline.cel_repair import RepairedArray, RepairTask, check_repair_outputs
from allelo.store.cohort import Cohort


@dataclass(frozen=True)
class Repairs:
    """The result of ``repair``.

    Attributes
    ----------
    folder
        The output directory.
    arrays
        The result for each input, in order.
    notes
        Messages about files that were skipped or renamed.
    """

    folder: Path
    arrays: list[RepairedArray]
    notes: list[str]


def repair(
    inputs: PathInput | Sequence[PathInput],
    output: PathInput,
    *,
    markers: PathInput | Sequence[PathInput] = (),
    model: PathInput | None = None,
    rectangles: PathInput | None = None,
    per_snp: bool = False,
    threads: int | None = None,
    max_memory: str | int = DEFAULT_MAX_MEMORY,
    scheduler: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Repairs:
    """Detect and impute the blemishes of Affymetrix arrays, as ``allelo repair`` does.

    Parameters
    ----------
    inputs
        CEL files of one chip type, or directories or zip archives of them. They are not modified.
    output
        The directory for each array's repaired CEL file, mask and picture.
    markers
        The CDF, and any table of probe sequences.
    model
        A result of ``call`` on this chip type, or its model file, for its probe affinities.
    rectangles
        A table of regions to mask in addition to those that are detected.
    per_snp
        Fit the mixed model for each affected SNP, as the paper does, and not once for each array.
    threads, max_memory, scheduler, progress
        As in ``call``.
    force
        Replace the files of an earlier repair.

    Raises
    ------
    AlleloError
        For invalid options, or if no array can be read.
    """
    directory = Path(output)
    input_set = _discover_arrays(to_path_list(inputs), to_path_list(markers))
    files, diagnostics = input_set.cel_files, input_set.diagnostics
    names = _deduplicate_ignoring_case(list(map(get_array_name, files)))
    check_repair_outputs(directory, names, input_set.files, force=force)
    cdf = read_cdf(input_set.cdf_file)
    regions = MaskRegions(Path(rectangles) if rectangles else None, cdf, files, names)
    with start_executor(threads, max_memory, progress, scheduler, input_set.files) as executor:
        executor = limit_array_workers(executor, cdf)
        with _open_model(Path(model)) if model else nullcontext() as cohort:
            corrector = ArtifactCorrector.from_reference_panel(
                cdf, input_set, cohort, diagnostics, executor
            )
        task = RepairTask(corrector, regions, directory.absolute(), files, names, per_snp)
        arrays = list(executor.map_stage("Repairing arrays", task, range(len(names))))
    if all(array.blemish_share is None for array in arrays):
        raise AlleloError(arrays[0].failure)
    pairs = zip(names, files, strict=True)
    renamed = [f"{name} is {file}." for name, file in pairs if name != get_array_name(file)]
    return Repairs(directory, arrays, [item.message for item in diagnostics] + renamed)


def _discover_arrays(paths: Sequence[Path], marker_paths: Sequence[Path]) -> InputSet:
    inputs = discover_inputs(paths)
    if not inputs.cel_files:
        raise InputError(paths[0], "only CEL files can be repaired", "Give the arrays' CEL files")
    if unused := inputs.extract_array_designs(marker_paths):
        cause = "this is neither a CDF nor a table of probe sequences"
        raise InputError(unused[0], cause, "Give the array's CDF with --markers")
    return inputs


@contextmanager
def _open_model(path: Path) -> Generator[Cohort]:
    with open_model_temporarily(path) as model:
        if not model.has_array("affinity"):
            remedy = "Give a result that was called from three or more CEL files, or from sequences"
            raise InputError(path, "this result holds no probe affinities", remedy)
        yield model


def _deduplicate_ignoring_case(names: Sequence[str]) -> list[str]:
    """Return names that are distinct even on a case-insensitive file system."""
    keys = [name.casefold() for name in names]
    triples = zip(names, keys, deduplicate_names(keys), strict=True)
    return [name + unique_key.removeprefix(key) for name, key, unique_key in triples]
