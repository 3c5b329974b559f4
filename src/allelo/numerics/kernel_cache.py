"""Cache compiled kernels in files that are named by a hash of everything they depend on.

Numba's own cache hashes only the kernel's file, so it goes stale when a subroutine or a constant
in another file changes. It also numbers its files through a shared index, in which two machines
that compile at once can claim the same number.
"""

import hashlib
import pickle
import re
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from allelo.core.atomic_files import write_atomically

_SOURCE_ROOT = Path(__file__).parents[2]
_PACKAGE_IMPORT = re.compile(r"^from (allelo[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """One atomically written file for each combination of sources, signature and processor."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load without Numba's refresh of its registries, which only compilation needs.

        The refresh imports all of Numba and SciPy's linear algebra, and compiles Numba's memory
        allocator, which kernels do not use.
        """
        path = self._get_overload_path(signature, context.codegen())
        try:
            payload = pickle.loads(path.read_bytes())
        except OSError, EOFError, pickle.UnpicklingError:  # absent, or cut short by a power failure
            return None
        return self._impl.rebuild(context, payload)

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            self._impl.locator.ensure_cache_path()
            with write_atomically(self._get_overload_path(signature, compiled.codegen)) as file:
                file.write(dumps(self._impl.reduce(compiled)))

    def _get_overload_path(self, signature: Any, codegen: Any) -> Path:
        source_hash = hash_sources(Path(self._py_func.__code__.co_filename))
        key = source_hash, numba.__version__, self._index_key(signature, codegen)
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        return Path(self.cache_path, f"{self._impl.filename_base}.{digest}.nbc")


@cache
def hash_sources(path: Path) -> str:
    """Hash a source file and every module of this package that it imports, transitively."""
    sources, pending = {}, [path]
    while pending:
        if (current := pending.pop()) not in sources:
            sources[current], imported_paths = _read_source(current)
            pending += imported_paths
    return hashlib.sha256("".join(sources.values()).encode()).hexdigest()


@cache
def _read_source(path: Path) -> tuple[str, list[Path]]:
    """Return a file's text and the files of the package modules that it imports."""
    text = path.read_text("utf-8")
    return text, [file for item in _PACKAGE_IMPORT.findall(text) for file in _resolve_import(*item)]


def _resolve_import(module: str, names: str) -> list[Path]:
    """Return the files that ``from module import names`` executes."""
    stem = _SOURCE_ROOT / module.replace(".", "/")
    submodules = (stem / name for name in ["__init__", *re.findall(r"\w+", names)])
    stems = submodules if stem.is_dir() else [stem]
    return [file for stem in stems if (file := stem.with_suffix(".py")).exists()]
