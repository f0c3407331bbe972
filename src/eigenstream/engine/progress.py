"""Counting the rows that are done, showing the count, and stopping tasks early."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from eigenstream.engine.options import current

_THREAD = threading.local()


class Monitor:
    """What the tasks of one pass report to. A copy sent to another process does nothing."""

    def __init__(self, show: Callable[[int], None] | None = None) -> None:
        self._show, self._stopped = show, False

    def __reduce__(self) -> tuple[Any, ...]:
        return Monitor, ()

    def advance(self, rows: int) -> None:
        """Count some rows as done, or end the calling task if the pass has been stopped."""
        if self._stopped:
            raise CancelledError
        if self._show is not None:
            self._show(rows)

    def stop(self) -> None:
        self._stopped = True

    def watch_thread(self) -> None:
        """Make this the monitor that `raise_if_stopped` asks, on the calling thread."""
        _THREAD.monitor = self


def raise_if_stopped() -> None:
    """End the calling task if its pass has been stopped. For long work that counts no rows."""
    if (monitor := getattr(_THREAD, "monitor", None)) is not None:
        monitor.advance(0)


@contextmanager
def monitored(action: str, rows: int | None, done: int = 0) -> Iterator[Monitor]:
    """Yield the monitor of a pass over `rows` rows, with a progress bar if one is asked for.

    `done` of them were read before, by the fit that this one resumes.
    """
    if not current().progress:
        yield Monitor()
        return
    with _bar() as bar:
        task = bar.add_task(action, total=rows, completed=done, before=done)
        yield Monitor(lambda count: bar.advance(task, count))


def _bar() -> Any:
    from rich import progress
    from rich.console import Console
    from rich.text import Text

    class Rows(progress.ProgressColumn):
        def render(self, task: Any) -> Text:
            total = "" if task.total is None else f"/{task.total:,.0f}"
            rate = (task.completed - task.fields["before"]) / task.elapsed if task.elapsed else 0
            return Text(f"{task.completed:,.0f}{total} rows  {rate:,.0f} rows/s")

    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        Rows(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
