"""Draw the progress of a command on the standard error stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import rich.progress
from rich.console import Console

from allelo.core.progress import Advance, Progress


class _ProgressBars(Progress):
    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display

    @contextmanager
    def stage(self, description: str, total: float) -> Iterator[Advance]:
        task = self._display.add_task(description, total=total or 1)
        yield partial(self._display.advance, task)
        self._display.update(task, completed=total or 1)

    def tell(self, message: str) -> None:
        self._display.console.print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def open_progress_bars() -> Iterator[Progress]:
    """Yield a reporter that draws a bar for each stage; a terminal erases them at the end."""
    console = Console(stderr=True)
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        transient=console.is_terminal,
    ) as display:
        yield _ProgressBars(display)
