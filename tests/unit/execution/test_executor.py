"""The thread executor's order and bounds."""

from operator import length_hint
from threading import Event

import pytest

from allelo.core.errors import MemoryLimitError
from allelo.execution.factory import start_executor


@pytest.mark.parametrize(
    ("task_megabytes", "max_pending"), [([1], 8), ([1000], 1), ([350], 4), ([350, 450], 3)]
)
def test_map_keeps_order_and_bounds_pending_tasks(task_megabytes, max_pending):
    items = iter(range(20))
    with start_executor(threads=4) as executor:
        for megabytes in task_megabytes:
            executor = executor.limit_task_memory(megabytes * 10**6)
        outputs = executor.map(str, items)
        assert next(outputs) == "0"
        assert length_hint(items) == 20 - max_pending
        assert list(outputs) == list(map(str, range(1, 20)))


def test_default_memory_limit_admits_sixteen_threads():
    with start_executor(threads=32) as executor:
        assert executor.reserve_cohort_memory(200_000, 48).n_workers == 16


def test_task_larger_than_memory_limit_is_rejected():
    with start_executor() as executor, pytest.raises(MemoryLimitError, match="at least 2600MB"):
        executor.limit_task_memory(2 * 10**9)


def test_job_overlaps_body():
    is_body_running, outcomes = Event(), []
    with (
        start_executor(threads=2) as executor,
        executor.run_concurrently(lambda: outcomes.append(is_body_running.wait(60))),
    ):
        is_body_running.set()
    assert outcomes == [True]


@pytest.mark.parametrize("threads", [1, 2])
def test_error_of_concurrent_job_is_raised(threads):
    with (
        start_executor(threads=threads) as executor,
        pytest.raises(ZeroDivisionError),
        executor.run_concurrently(lambda: 1 / 0),
    ):
        pass
