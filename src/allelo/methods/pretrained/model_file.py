"""The model file: a zip archive of a store that has no sample, and a header that versions it.

The header is JSON and the arrays are Blosc chunks, so reading a file runs none of its content.
"""

import json
import shutil
import zlib
from collections.abc import Generator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import numpy as np

from allelo.core.errors import InputError
from allelo.numerics.array_types import Array, Integers
from allelo.store.arrays import ArrayReader
from allelo.store.chunks import Rows
from allelo.store.cohort import Cohort
from allelo.store.metadata import RunMetadata
from allelo.store.result_directory import STORE_NAME

MODEL_FORMAT_VERSION = 1
HEADER_FILE = "allelo-model.json"
SEX_EVIDENCE_ARRAY = "sample_sex_evidence"
_LOCAL_HEADER_SIZE = 30  # of a zip member, after which comes its name
_COMPRESSION_LEVEL = 1
_MAX_SEX_REFERENCES = 16


class SavedModel(Cohort):
    """An extracted model file. It has the markers, clusters and grades of a result.

    In place of samples it has a few synthetic references of each sex, which serve to calibrate the
    sex inference of a batch that has one sex only.
    """

    def __init__(self, directory: Path) -> None:
        super().__init__(ArrayReader(directory))
        self._header = json.loads((directory / HEADER_FILE).read_bytes())

    @property
    def n_probes(self) -> int:
        return int(self._header["n_probes"])

    @cached_property
    def sex(self) -> Integers:
        groups = self._header["sexes"]
        sizes = [min(group["n_samples"], _MAX_SEX_REFERENCES) for group in groups]
        return np.array([group["sex"] for group in groups], np.int8).repeat(sizes)

    def has_array(self, name: str) -> bool:
        return bool(len(self.sex)) if name == SEX_EVIDENCE_ARRAY else super().has_array(name)

    def read(self, name: str, rows: Rows = slice(None)) -> Array:
        if name != SEX_EVIDENCE_ARRAY:
            return super().read(name, rows)
        references = []
        for group in self._header["sexes"]:
            quartiles = np.array(group["quartiles"], float)
            # A uniform distribution with these quartiles.
            offsets = np.linspace(-1, 1, np.sum(self.sex == group["sex"]))[:, None]
            references.append(quartiles[1] + offsets * (quartiles[2] - quartiles[0]))
        return np.concatenate(references)[rows]


def is_model_file(path: Path) -> bool:
    """Return whether ``path`` starts as a model file does, even if it is truncated."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_LOCAL_HEADER_SIZE + len(HEADER_FILE))
    return start.startswith(b"PK") and start.endswith(HEADER_FILE.encode())


def write_model_file(file: BinaryIO, store: ArrayReader, header: dict[str, Any]) -> None:
    """Archive ``store`` and ``header``. The bytes depend on their content alone."""
    with ZipFile(file, "w") as archive:

        def add_member(name: str, content: bytes) -> None:
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED, _COMPRESSION_LEVEL)

        add_member(HEADER_FILE, json.dumps({"format": MODEL_FORMAT_VERSION} | header).encode())
        for path in sorted(filter(Path.is_file, store.path.rglob("*"))):
            add_member(path.relative_to(store.directory).as_posix(), path.read_bytes())


def read_model_metadata(path: Path) -> RunMetadata:
    """Return what a model file records about the run that made it."""
    with _open_archive(path) as archive:
        return RunMetadata.from_json(json.loads(archive.read(f"{STORE_NAME}/.zattrs"))["allelo"])


def extract_model_file(path: Path, directory: Path) -> SavedModel:
    """Extract a model file into ``directory``, which is replaced, and open it there."""
    shutil.rmtree(directory, ignore_errors=True)
    with _open_archive(path) as archive:
        archive.extractall(directory)
    return SavedModel(directory)


@contextmanager
def _open_archive(path: Path) -> Generator[ZipFile]:
    """Yield the archive, and raise ``InputError`` if it is damaged or of a later format."""
    try:
        with ZipFile(path) as archive:
            if (version := json.loads(archive.read(HEADER_FILE))["format"]) > MODEL_FORMAT_VERSION:
                cause = (
                    f"the model has format {version}, and this allelo reads up to "
                    f"{MODEL_FORMAT_VERSION}"
                )
                raise InputError(path, cause, "Upgrade allelo")
            yield archive
    except BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError:
        cause = "this model file is truncated or corrupt"
        raise InputError(path, cause, "Copy it again, or export it again") from None
