"""Build a result in ``DIR.partial``, resume it after a crash, and rename it to ``DIR``."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from allelo.core.atomic_files import flush_to_disk
from allelo.core.errors import AlleloError, MemoryLimitError
from allelo.core.progress import Progress
from allelo.curation.decision_log import DECISION_LOG_FILE
from allelo.pipeline.file_ownership import has_only_logs, move_user_files, write_inventory
from allelo.store import result_directory
from allelo.store.checkpoints import is_store_intact

_FINGERPRINT_FILE = "fingerprint"
_OWNER_FILE = ".allelo-workspace"
"""Marks the workspace as allelo's. A lock file cannot: some systems delete it on release."""


@dataclass(frozen=True)
class Workspace:
    """The directories within ``DIR.partial``.

    ``result`` becomes the output directory, ``scratch`` holds temporary files and the record of
    finished steps, and ``previous`` holds the result being replaced while the two are exchanged.
    The first two are named for the ``attempt``, so that the Dask tasks of a killed run, which may
    still be running, cannot write into the next.
    """

    root: Path
    attempt: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def result(self) -> Path:
        return self.root / f"building.{self.attempt}"

    @property
    def scratch(self) -> Path:
        return self.root / f"scratch.{self.attempt}"

    @property
    def previous(self) -> Path:
        return self.root / "previous"

    def rename_earlier_attempt(self) -> None:
        """Give this attempt's names to the directories of an interrupted run."""
        for directory in self.result, self.scratch:
            for earlier in list(self.root.glob(f"{directory.stem}*")):
                earlier.rename(directory)

    def is_done(self, step: str) -> bool:
        return (self.scratch / f"{step}.done").exists()

    def mark_done(self, step: str) -> None:
        """Record that a resumed run can skip ``step``."""
        (self.scratch / f"{step}.done").touch()

    def copy_review(self, output: Path) -> None:
        """Copy the review of the result in ``output``, if there is one, to the new result."""
        if (review := output / DECISION_LOG_FILE.parent).is_dir():
            target = self.result / review.name
            shutil.copytree(review, target, dirs_exist_ok=True, copy_function=shutil.copyfile)


@contextmanager
def open_workspace(
    output: Path, fingerprint: str, progress: Progress, *, force: bool
) -> Iterator[Workspace]:
    """Yield a workspace, and publish it as ``output`` if the body succeeds.

    An interrupted run is kept, and resumed by the next run with the same ``fingerprint``. A new
    run that fails on bad input is discarded. ``force`` allows replacing an earlier result.
    """
    output = output.resolve()
    if Path.cwd().is_relative_to(output):
        raise AlleloError(
            f"{output} contains the current directory, so it cannot be replaced. "
            "Choose another output directory (-o)."
        )
    if output.is_mount():
        raise AlleloError(
            f"{output} is a mount point, so it cannot be replaced. "
            f"Give -o a directory within it, such as {output / 'result'}."
        )
    workspace = Workspace(result_directory.get_partial_directory(output))
    if not workspace.root.exists():
        _check_replaceable(output, force=force)
    with _lock_workspace(workspace, output):
        _finish_replacement(workspace, output, progress)
        _check_replaceable(output, force=force)
        is_resumed = _resume_or_reset(workspace, fingerprint, progress)
        try:
            yield workspace
        except AlleloError as error:
            if not (is_resumed or isinstance(error, MemoryLimitError)):
                _discard_work(workspace)
            raise
        _check_replaceable(output, force=force)
        _publish_result(workspace, output, progress)


@contextmanager
def _lock_workspace(workspace: Workspace, output: Path) -> Iterator[None]:
    """Lock the workspace, and remove it afterwards unless it holds work to resume."""
    owner_file, lock_file = (
        workspace.root / _OWNER_FILE,
        workspace.root / result_directory.WRITE_LOCK,
    )
    if _is_occupied(workspace.root) and not (owner_file.exists() or lock_file.exists()):
        raise AlleloError(
            f"{workspace.root} exists and was not created by allelo. Move it or choose another -o."
        )
    workspace.root.mkdir(parents=True, exist_ok=True)
    try:
        with result_directory.acquire_lock(lock_file, output):
            owner_file.touch()
            workspace.rename_earlier_attempt()
            try:
                yield
            finally:
                if not (workspace.result.exists() or workspace.previous.exists()):
                    _discard_work(workspace)
                    owner_file.unlink()
                    result_directory.remove_lock(lock_file)
    finally:
        with suppress(OSError):  # it is not empty
            workspace.root.rmdir()


def _is_occupied(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def _check_replaceable(output: Path, *, force: bool) -> None:
    """Raise ``AlleloError`` unless ``output`` is unused, or an unlocked result and ``force``."""
    if not result_directory.is_result_directory(output):
        if not output.exists() or has_only_logs(output):
            return
        raise AlleloError(
            f"{output} exists and is not an allelo result, so even --force leaves it alone. "
            "Choose another -o."
        )
    if not force:
        raise AlleloError(
            f"{output} already holds a result. Add --force to replace it, or choose another -o."
        )
    for name in result_directory.WRITE_LOCK, result_directory.REVIEW_LOCK:
        result_directory.check_unlocked(output / name, output)


def _resume_or_reset(workspace: Workspace, fingerprint: str, progress: Progress) -> bool:
    """Keep earlier work if it matches and is intact, or else clear it; return if it is kept."""
    fingerprint_file = workspace.root / _FINGERPRINT_FILE
    if fingerprint_file.exists() and workspace.result.exists():
        if fingerprint_file.read_bytes() != fingerprint.encode():
            reason = "had other inputs or options"
        elif any(workspace.scratch.glob("*.done")) and not is_store_intact(workspace.result):
            reason = "has a damaged store"
        else:
            progress.tell(f"Resuming the run in {workspace.root}")
            return True
        progress.tell(f"Starting afresh: the run in {workspace.root} {reason}.")
    _discard_work(workspace)
    workspace.result.mkdir()
    workspace.scratch.mkdir()
    fingerprint_file.write_text(fingerprint)
    return False


def _publish_result(workspace: Workspace, output: Path, progress: Progress) -> None:
    """Rename the result to ``output``. The caller has copied any review that it keeps."""
    result, store = workspace.result, workspace.result / result_directory.STORE_NAME
    write_inventory(result)
    flush_to_disk([*_list_result_paths(result), store / ".zattrs"])
    if output.exists():
        output.rename(workspace.previous)
    result.rename(output)
    flush_to_disk([output.parent])
    _finish_replacement(workspace, output, progress)


def _list_result_paths(result: Path) -> list[Path]:
    """Return a result's files and directories, but for the store's, which it flushes itself."""
    entries = list(result.iterdir())
    nested = (entry.rglob("*") for entry in entries if entry.name != result_directory.STORE_NAME)
    return [result, *entries, *chain.from_iterable(nested)]


def _discard_work(workspace: Workspace) -> None:
    """Delete the run. The fingerprint goes first, so that partly deleted work is never resumed."""
    (workspace.root / _FINGERPRINT_FILE).unlink(missing_ok=True)
    for directory in workspace.scratch, workspace.result:
        if directory.exists():
            shutil.rmtree(directory)


def _finish_replacement(workspace: Workspace, output: Path, progress: Progress) -> None:
    """Finish or undo the replacement of a result, at whichever step it was interrupted.

    Files that allelo did not write move from the old result to the new one.
    """
    if not workspace.previous.exists():
        return
    if not result_directory.is_result_directory(output):
        if output.exists():  # a wrapper script has created it again, perhaps with a log
            move_user_files(output, workspace.previous, progress)
            output.rmdir()
        workspace.previous.rename(output)
        return
    move_user_files(workspace.previous, output, progress)
    workspace.scratch.mkdir(exist_ok=True)
    workspace.previous.rename(workspace.scratch / "replaced")  # so it is never restored in part
