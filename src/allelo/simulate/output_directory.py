"""Replace a simulation's files, and no other file in its directory.

Simulated files have the vendors' usual names, so a name does not show who wrote a file. The stamp
file therefore lists them, after a first line with the version.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from allelo.core.atomic_files import create_temporary_directory, replace_files
from allelo.core.errors import AlleloError
from allelo.core.formatting import truncate_list
from allelo.version import __version__

_STAMP_FILE = ".allelo-simulation"


@contextmanager
def replace_simulation(directory: Path, *, force: bool, keep: Path | None) -> Iterator[Path]:
    """Yield an empty directory, whose files replace the simulation in ``directory`` afterwards.

    ``keep`` is an input, which stays even if the earlier simulation wrote it.
    """
    _check_replaceable(directory, force=force)
    directory.mkdir(parents=True, exist_ok=True)
    (stamp := directory / _STAMP_FILE).touch()
    earlier = set(stamp.read_text("utf-8", "replace").splitlines()[1:]) & _list_files(directory)
    kept = {name for name in earlier if keep and (directory / name).samefile(keep)}
    with create_temporary_directory(directory / "simulation") as staging_directory:
        yield staging_directory
        written = _list_files(staging_directory)
        if conflicts := sorted(name for name in written - earlier if (directory / name).exists()):
            raise AlleloError(
                f"{directory} holds {truncate_list(conflicts)}, which {_STAMP_FILE} does not list "
                "as simulated, so even --force leaves it alone. Choose a new or empty directory."
            )
        _write_stamp(stamp, earlier | written)  # valid wherever the replacement is interrupted
        for name in earlier - kept:
            (directory / name).unlink()
        for name in written:
            (directory / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).rename(directory / name)
        _write_stamp(stamp, kept | written)


def _check_replaceable(directory: Path, *, force: bool) -> None:
    if directory.exists() and any(directory.iterdir()):
        if not (directory / _STAMP_FILE).exists():
            raise AlleloError(f"{directory} holds other files. Choose a new or empty directory.")
        if not force:
            remedy = "Add --force to replace it, or choose another output directory"
            raise AlleloError(f"{directory} already holds a simulation. {remedy}.")


def _list_files(directory: Path) -> set[str]:
    """Return the relative paths of the files, to the depth at which a simulation has any."""
    paths = [*directory.glob("*"), *directory.glob("*/*")]
    return {path.relative_to(directory).as_posix() for path in paths if path.is_file()}


def _write_stamp(stamp: Path, names: set[str]) -> None:
    with replace_files([stamp]) as (file,):
        file.write("\n".join([f"allelo {__version__}", *sorted(names), ""]).encode())
