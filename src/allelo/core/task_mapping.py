"""The type through which code that knows no executor runs its tasks in parallel."""

from collections.abc import Callable, Iterable
from typing import Any

type TaskMapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""``map``, or an order-preserving parallel equivalent such as ``Executor.map``."""
