"""Estimate memory use, and the number of tasks that fit within a limit. Sizes are in bytes."""

import re

from allelo.core.errors import AlleloError, MemoryLimitError

_BASE_MEMORY = 600 * 10**6  # the libraries, the compiler and the text readers
_PROGRAM_MEMORY = 350 * 10**6  # the same after ingestion
_BYTES_PER_MARKER = 650  # its rows in the marker table, the statistics and the grades
_BYTES_PER_OBSERVATION = 4000  # its intensities at the training markers
_TASK_MEMORY = 80 * 10**6  # parsing a block of text takes 50 MB, and calling diploids 40 MB
LARGE_TASK_MEMORY = 150 * 10**6
"""That of the other callers. One task always gets as much, for what the allocator retains."""
_TASK_BYTES_PER_OBSERVATION = 2500
_UNIT_EXPONENTS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}


def parse_size(size: str | int) -> int:
    """Return the bytes in a size such as 2GB, 1.5G or 800MiB.

    >>> parse_size("1.5 kB"), parse_size("1KiB")
    (1500, 1024)
    """
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(I?)B?", str(size).strip().upper())
    if match is None:
        raise AlleloError(f"max_memory must be a size such as 2GB or 800MB; got {size!r}.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNIT_EXPONENTS[match[2]])


def estimate_resident_memory(n_markers: int = 0, n_observations: int = 0) -> int:
    """Return the memory that a cohort takes whatever tasks are running."""
    tables = _BYTES_PER_MARKER * n_markers + _BYTES_PER_OBSERVATION * n_observations
    return max(_BASE_MEMORY, _PROGRAM_MEMORY + tables)


def estimate_task_memory(n_observations: int) -> int:
    """Return the memory of a calling task, whose buffers grow with the observations."""
    return max(_TASK_MEMORY, _TASK_BYTES_PER_OBSERVATION * n_observations)


def count_concurrent_tasks(
    max_memory: str | int, bytes_per_task: int, resident_memory: int = _BASE_MEMORY
) -> int:
    """Return how many tasks fit in ``max_memory``; raise ``MemoryLimitError`` if none does."""
    min_memory = resident_memory + max(bytes_per_task, LARGE_TASK_MEMORY)
    if (spare_memory := parse_size(max_memory) - min_memory) < 0:
        min_megabytes = -(-min_memory // 10**6)
        raise MemoryLimitError(
            f"A memory limit of {max_memory} is too low. "
            f"Give --max-memory at least {min_megabytes}MB."
        )
    return 1 + spare_memory // bytes_per_task
