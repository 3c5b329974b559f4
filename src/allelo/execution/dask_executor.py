"""Run tasks on Dask distributed. The workers must see the caller's files at the same paths."""

import pickle
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Future, KilledWorker, get_client, get_worker

from allelo.core.errors import AlleloError
from allelo.execution.executor import TASKS_PER_THREAD, Executor, limit_blas_threads
from allelo.execution.memory import count_concurrent_tasks
from allelo.version import __version__

_BYTES_PER_OUTPUT = 16 * 10**6
_POLL_INTERVAL_SECONDS = 1
_CONNECT_TIMEOUT_SECONDS = 30
_STOP_INTERVAL_SECONDS = 0.05
# With very many samples, even a few markers make an item that exceeds Dask's default threshold.
_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "200MB"}

# The state of a worker process.
_fetch_lock, _run_lock = threading.Lock(), threading.Lock()
_n_running_tasks: Counter[str] = Counter()
_stopped_runs: set[str] = set()


@dataclass(frozen=True)
class DaskExecutor(Executor):
    """An executor on a Dask cluster. The inherited pool and limits serve the work that is local.

    Attributes
    ----------
    shared_paths
        Absolute paths that every worker must be able to see.
    run_id
        Tells this executor's tasks from those of the cluster's other clients.
    """

    client: Client = field(kw_only=True)
    shared_paths: list[Path] = field(kw_only=True)
    run_id: str = field(default_factory=secrets.token_hex)

    def limit_task_memory(self, bytes_per_task: int) -> Executor:
        """Check only that outputs fit, since Dask's workers have their own memory."""
        count_concurrent_tasks(self.max_memory, _BYTES_PER_OUTPUT, self.resident_memory)
        return self

    def map[Item, Output](
        self, task: Callable[[Item], Output], items: Iterable[Item]
    ) -> Iterator[Output]:
        """Publish ``task`` on the scheduler, from which each worker fetches it once.

        Scattered data would be lost with its worker, and would draw every item to that worker.
        """
        name = f"allelo-{secrets.token_hex()}"
        self.client.publish_dataset((__version__, self.shared_paths, pickle.dumps(task)), name=name)
        pending: deque[Future] = deque()
        try:
            for item, capacity in zip(items, self._poll_capacity(), strict=False):
                arguments = self.run_id, name, pickle.dumps(item)
                pending.append(self.client.submit(_run_task, *arguments, pure=False))
                while len(pending) >= capacity:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            if self.client.status == "running":
                self.client.unpublish_dataset(name)

    def close(self) -> None:
        """Make the workers refuse this executor's tasks, and wait for those that are running.

        Dask itself can neither stop a running task nor wait for a cancelled one.
        """
        super().close()
        with suppress(OSError):  # the scheduler is gone
            while self.client.status == "running" and any(
                self.client.run(_stop_run, self.run_id, on_error="ignore").values()
            ):
                time.sleep(_STOP_INTERVAL_SECONDS)

    def _poll_capacity(self) -> Iterator[int]:
        """Yield how many tasks may be pending. A batch system adds and ends workers at any time."""
        n_outputs = count_concurrent_tasks(self.max_memory, _BYTES_PER_OUTPUT, self.resident_memory)
        was_empty = False
        while True:
            n_threads = sum(self.client.nthreads().values())
            if not n_threads and not was_empty:
                self.progress.tell("Waiting for a worker to join the scheduler.")
            was_empty, expiry = not n_threads, time.monotonic() + _POLL_INTERVAL_SECONDS
            while time.monotonic() < expiry:
                yield min(TASKS_PER_THREAD * n_threads or 1, n_outputs)


@contextmanager
def connect_to_scheduler(
    address: str, local: Executor, shared_paths: Sequence[Path]
) -> Iterator[Executor]:
    """Yield an executor. A cluster failure raises ``ConnectionError``, so the run can resume."""
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AlleloError(
            f"No Dask scheduler answers at {address} ({error}). Check the address."
        ) from None
    with client, dask.config.set(_SETTINGS):
        paths = [path.absolute() for path in shared_paths]
        executor = DaskExecutor(**vars(local), client=client, shared_paths=paths)
        try:
            with closing(executor):
                yield executor
        except KilledWorker as error:
            raise ConnectionError(
                f"{error.allowed_failures + 1} Dask workers died while running the same task, "
                "most likely for lack of memory"
            ) from None
        except CancelledError:
            raise ConnectionError(f"The Dask scheduler at {address} cancelled the run") from None


def _run_task(run_id: str, name: str, pickled_item: bytes) -> Any:
    with _run_lock:
        if run_id in _stopped_runs:
            raise CancelledError
        _n_running_tasks[run_id] += 1
    try:
        with _fetch_lock:
            task = _fetch_task(name)
        return task(pickle.loads(pickled_item))
    finally:
        with _run_lock:
            _n_running_tasks[run_id] -= 1


def _stop_run(run_id: str) -> int:
    """Refuse the run's further tasks on this worker, and return how many are still running."""
    with _run_lock:
        _stopped_runs.add(run_id)
        return _n_running_tasks[run_id]


@lru_cache(maxsize=2)  # one stage's items may be the outputs of another
def _fetch_task(name: str) -> Any:
    """Return a published task, after checking this worker's version and file system."""
    limit_blas_threads()  # permanently, as Dask's nanny does
    version, shared_paths, pickled_task = get_client().get_dataset(name)
    worker = f"The Dask worker at {get_worker().address}"
    if version != __version__:
        raise ConnectionError(f"{worker} has allelo {__version__}, not {version}")
    if invisible := [path for path in shared_paths if not path.exists()]:
        raise ConnectionError(
            f"{worker} cannot see {invisible[0]}. The inputs and the output directory must be on "
            "a file system that the workers share, at the same paths"
        )
    return pickle.loads(pickled_task)
