"""Progress of long work, on standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

QUIET_SECONDS = 1.0
LOG_SECONDS = 10.0


@dataclass(eq=False)
class _Task:
    description: str
    total: float | None
    done: float = 0.0
    start: float = field(default_factory=time.monotonic)

    def advance(self, amount: float) -> None:
        self.done += amount

    @property
    def age(self) -> float:
        return time.monotonic() - self.start

    def status(self) -> str:
        spent = f"{timedelta(seconds=round(self.age))} spent"
        if not self.total or self.done <= 0:
            return spent
        share = min(self.done / self.total, 1.0)
        return f"{share:.0%}, {spent}, about {timedelta(seconds=round(min(self.age * (1 / share - 1), 1e9)))} left"


_tasks: list[_Task] = []
_lock = threading.Lock()


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`, which moves a bar with a time estimate. `total` is None where it is not known.

    Short work shows nothing. A terminal gets one bar per nested block; a log file gets a line now and then.
    """
    task, finished = _Task(description, total), threading.Event()
    with _lock:
        display = None if _tasks else threading.Thread(target=_display, args=(finished,), daemon=True)
        _tasks.append(task)
    if display:
        display.start()
    try:
        yield task.advance
    finally:
        _tasks.remove(task)
        finished.set()
        if display:
            display.join()


def _display(finished: threading.Event) -> None:
    if finished.wait(QUIET_SECONDS) or sys.stderr is None:
        return
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live

        # Rich would send standard output to its own stream, which is right only if both are the terminal.
        with Live(
            get_renderable=_bars, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
        ):
            finished.wait()
        return
    pause = LOG_SECONDS / 2
    while not finished.wait(pause):
        print("; ".join(f"{task.description}: {task.status()}" for task in _shown()), file=sys.stderr, flush=True)
        pause = min(max(1.2 * pause, LOG_SECONDS), 60 * LOG_SECONDS)


def _shown() -> list[_Task]:
    return [task for task in list(_tasks) if task.age >= QUIET_SECONDS]


def _bars() -> Any:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 1))
    for task in _shown():
        table.add_row(Text(task.description), ProgressBar(task.total, task.done, width=30), task.status())
    return table
