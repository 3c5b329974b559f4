"""Run independent tasks, a bounded number at a time.

A task may run in another process and another working directory, and more than once. It must
therefore be picklable (no closure, lambda or executor), hold absolute paths, write only its own
files, and never overwrite what it reads.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from threadpoolctl import threadpool_limits

from allelo.core.choices import DEFAULT_MAX_MEMORY
from allelo.core.errors import AlleloError
from allelo.core.progress import Progress
from allelo.execution import memory

logger = logging.getLogger(__name__)

TASKS_PER_THREAD = 2
"""One runs while the next is queued or transferred."""


@dataclass(frozen=True)
class Executor:
    """A pool of threads, with the limits that bound how many tasks run at once.

    Attributes
    ----------
    n_workers
        Tasks that may run at once.
    max_pending
        Tasks that may be queued, running, or holding an output that is not yet consumed. Memory
        permitting it exceeds ``n_workers``, so that one slow task leaves no thread idle.
    resident_memory
        Bytes in use whatever tasks are running.
    """

    pool: futures.Executor
    n_workers: int
    max_pending: int
    progress: Progress
    max_memory: str | int = DEFAULT_MAX_MEMORY
    resident_memory: int = memory.estimate_resident_memory()

    @classmethod
    def from_limits(
        cls, threads: int | None, max_memory: str | int, progress: Progress
    ) -> Executor:
        """Start ``threads`` threads (by default one per core), or as many as fit ``max_memory``."""
        if threads is not None and threads < 1:
            raise AlleloError(f"threads must be at least 1; got {threads}.")
        n_threads = threads or os.process_cpu_count() or 1
        n_tasks = memory.count_concurrent_tasks(max_memory, memory.estimate_task_memory(0))
        n_workers, max_pending = min(n_threads, n_tasks), min(TASKS_PER_THREAD * n_threads, n_tasks)
        pool = futures.ThreadPoolExecutor(n_workers)
        return cls(pool, n_workers, max_pending, progress, max_memory)

    def reserve_cohort_memory(self, n_markers: int, n_observations: int = 0) -> Executor:
        """Return an executor with as many workers as fit beside the tables of such a cohort."""
        resident_memory = memory.estimate_resident_memory(n_markers, n_observations)
        executor = replace(self, resident_memory=resident_memory)
        return executor.limit_task_memory(memory.estimate_task_memory(n_observations))

    def limit_task_memory(self, bytes_per_task: int) -> Executor:
        """Return an executor that runs no more tasks of this size than fit in ``max_memory``."""
        n_tasks = memory.count_concurrent_tasks(
            self.max_memory, bytes_per_task, self.resident_memory
        )
        n_workers, max_pending = min(self.n_workers, n_tasks), min(self.max_pending, n_tasks)
        return replace(self, n_workers=n_workers, max_pending=max_pending)

    def map[Item, Output](
        self, task: Callable[[Item], Output], items: Iterable[Item]
    ) -> Iterator[Output]:
        """Yield ``task(item)`` for each item, in order, consuming ``items`` only as needed."""
        return self.map_locally(task, items)

    def map_locally[Item, Output](
        self, task: Callable[[Item], Output], items: Iterable[Item]
    ) -> Iterator[Output]:
        """Like ``map``, but always in this process, so that nothing is pickled."""
        if self.n_workers == 1:
            return map(task, items)
        # The buffer excludes the task whose output is awaited.
        return self.pool.map(task, items, buffersize=self.max_pending - 1)

    @contextmanager
    def run_concurrently[Output](
        self, job: Callable[[], Output]
    ) -> Iterator[futures.Future[Output]]:
        """Run ``job`` in this process, while the body runs or, with one worker, before it.

        ``job`` need not be picklable, and must not use the executor. After the body, its error is
        raised or its output is in the future.
        """
        future = self.pool.submit(job)
        try:
            if self.n_workers == 1:
                future.result()
            yield future
        finally:
            futures.wait([future])
        future.result()

    def map_stage[Item, Output](
        self, description: str, task: Callable[[Item], Output], items: Sequence[Item]
    ) -> Iterator[Output]:
        """Like ``map``, and report progress under ``description``."""
        start_time = time.perf_counter()
        with self.progress.stage(description, len(items)) as advance:
            for output in self.map(task, items):
                yield output
                advance(1)
        seconds = time.perf_counter() - start_time
        logger.debug("%s: %d tasks in %.2f s", description, len(items), seconds)

    def run_stage[Item](
        self, description: str, task: Callable[[Item], object], items: Sequence[Item]
    ) -> None:
        """Like ``map_stage``, for tasks that only write files."""
        deque(self.map_stage(description, task, items), maxlen=0)

    def close(self) -> None:
        """Cancel the tasks that have not started, and wait for the others."""
        self.pool.shutdown(cancel_futures=True)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread immediately. More would compete with tasks, and change rounding."""
    limits: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limits
