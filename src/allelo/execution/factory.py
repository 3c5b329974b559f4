"""Start the executor that the user's options ask for."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from allelo.core.choices import DEFAULT_MAX_MEMORY
from allelo.core.errors import AlleloError
from allelo.core.progress import Progress
from allelo.execution.executor import Executor, limit_blas_threads
from allelo.numerics.jit import notify_on_compilation

logger = logging.getLogger(__name__)


@contextmanager
def start_executor(
    threads: int | None = None,
    max_memory: str | int = DEFAULT_MAX_MEMORY,
    progress: Progress | None = None,
    scheduler: str | None = None,
    shared_paths: Sequence[Path] = (),
) -> Iterator[Executor]:
    """Yield an executor on threads, or on the Dask scheduler at the address ``scheduler``.

    ``shared_paths`` are those that Dask's workers must see. They must exist before any task runs.
    """
    local = Executor.from_limits(threads, max_memory, progress or Progress())
    if scheduler is None:
        logger.info("Using %d threads within %s", local.n_workers, max_memory)
        context: AbstractContextManager[Executor] = nullcontext(local)
    elif find_spec("distributed") is None:
        raise AlleloError("scheduler requires Dask. Install the extra allelo[dask].")
    else:
        from allelo.execution.dask_executor import connect_to_scheduler  # Dask is optional

        context = connect_to_scheduler(scheduler, local, shared_paths)
    notify = partial(local.progress.tell, "Compiling code that has not run here before.")
    with limit_blas_threads(), notify_on_compilation(notify), closing(local), context as executor:
        yield executor
