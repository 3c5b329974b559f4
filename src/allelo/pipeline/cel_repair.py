"""The task that writes one array's repaired CEL file, mask and picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.atomic_files import replace_files
from allelo.core.errors import AlleloError, InputError
from allelo.formats.affymetrix.cel_writer import replace_cells
from allelo.formats.io.source import Source
from allelo.ingest.affymetrix.artifact_correction import ArtifactCorrector
from allelo.ingest.affymetrix.mask_regions import MaskRegions
from allelo.plots.artifacts import render_repair_png


class RepairedArray(NamedTuple):
    """The result for one input of ``repair``.

    Attributes
    ----------
    name
        The stem of its output files, which end in .CEL, .mask.tsv and .png.
    source
        The input file.
    blemish_share
        The fraction of cells that were masked. None if the file is unreadable, and has no output.
    failure
        Why no CEL file was written, or None.
    """

    name: str
    source: str
    blemish_share: float | None
    failure: str | None


@dataclass(frozen=True)
class RepairTask:
    """Repairs the array with a given index into ``files`` and ``names``."""

    corrector: ArtifactCorrector
    regions: MaskRegions
    output_directory: Path
    files: Sequence[Source]
    names: Sequence[str]
    per_snp: bool

    def __call__(self, index: int) -> RepairedArray:
        source, name = self.files[index], self.names[index]
        try:
            scan = self.corrector.read_array(source)
        except InputError as error:
            return RepairedArray(name, str(source), None, str(error))
        inspection = self.corrector.inspect_scan(scan, self.regions.build_mask(index))
        mean, mask, failure = inspection.mean, inspection.mask, inspection.failure
        if not failure:
            mean = self.corrector.impute_masked_cells(inspection, per_snp=self.per_snp)
        # Round to the scanner's precision, so that every CEL format holds the same values.
        mean = np.where(np.isnan(mean), scan.mean, mean.round(1))
        title = f"{name}: {failure or f'{inspection.masked_fraction:.2%} of cells masked'}"
        before, after = map(inspection.compute_residual_image, (inspection.mean, mean))
        mask_path, picture_path, cel_path = _get_output_paths(self.output_directory, name)
        y, x = np.nonzero(mask)
        contents = {
            mask_path: pl.DataFrame({"x": x, "y": y}).write_csv(separator="\t").encode(),
            picture_path: render_repair_png(title, before, mask, after),
        }
        if failure:
            cel_path.unlink(missing_ok=True)  # from an earlier repair
        else:
            contents[cel_path] = replace_cells(source, scan, mean, mask.reshape(-1))
        self.output_directory.mkdir(parents=True, exist_ok=True)
        with replace_files(list(contents)) as streams:
            for stream, content in zip(streams, contents.values(), strict=True):
                stream.write(content)
        return RepairedArray(name, str(source), inspection.masked_fraction, failure)


def check_repair_outputs(
    directory: Path, names: Sequence[str], input_paths: Sequence[Path], *, force: bool
) -> None:
    """Raise ``AlleloError`` if an output exists, unless it is an earlier repair's and ``force``."""
    if directory.exists() and not directory.is_dir():
        raise AlleloError(f"{directory} is a file, not a directory. Choose another -o.")
    input_ids = set(map(_get_file_id, input_paths))
    for name in names:
        mask_path, *_ = paths = _get_output_paths(directory, name)
        for path in filter(Path.exists, paths):
            if _get_file_id(path) in input_ids:
                raise InputError(path, "this input would be overwritten", "Choose another -o")
            if not mask_path.exists():
                cause = "this is not from an earlier repair, so even --force does not replace it"
                raise InputError(path, cause, "Choose another -o")
            if not force:
                remedy = "Add --force to replace it, or choose another -o"
                raise AlleloError(f"{directory} already holds {path.name}. {remedy}.")


def _get_output_paths(directory: Path, name: str) -> list[Path]:
    """Return them in writing order. The mask is first, and identifies the others as outputs."""
    return [directory / f"{name}{suffix}" for suffix in (".mask.tsv", ".png", ".CEL")]


def _get_file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode, which are the same through links and under any spelling."""
    status = path.stat()
    return status.st_dev, status.st_ino
