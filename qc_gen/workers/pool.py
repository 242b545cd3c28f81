"""The worker processes of this Python process. Threads borrow them, whichever executor the threads belong to."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from qc_gen.workers.process import Worker, remove_abandoned_scratch

_lock = threading.Lock()
_idle: list[Worker] = []
_busy: dict[Worker, str] = {}
_stopped: set[str] = set()
_keepers: list[None] = []


def _take(threads: int) -> Worker:
    while _idle:
        worker = _idle.pop()
        if worker.threads == threads and worker.fit:
            return worker
        worker.close()
    return Worker(threads)


@contextmanager
def borrowed(run: str, threads: int = 1) -> Iterator[Worker]:
    """A worker for the run with this name. One that is left in the middle of a call is not used again."""
    with _lock:
        if run in _stopped:
            raise CancelledError
        worker = _take(threads)
        _busy[worker] = run
    try:
        yield worker
    finally:
        with _lock:
            del _busy[worker]
            if not worker.calling and run not in _stopped:
                _idle.append(worker)
            else:
                worker.close()


def start(count: int, module: str) -> None:
    """Have `count` workers of one thread, and let the new ones import `module` side by side."""
    with _lock:
        while len(_idle) < count:
            _idle.insert(0, Worker(1, module))


def stop(run: str) -> None:
    """Kill the workers of a run and refuse it new ones. Idle workers end too, outside `keep_workers`."""
    with _lock:
        _stopped.add(run)
        for worker in [worker for worker, owner in _busy.items() if owner == run]:
            worker.kill()
        while _idle and not _keepers:
            _idle.pop().close()
    remove_abandoned_scratch()


@contextmanager
def keep_workers() -> Iterator[None]:
    """Let the calls of `generate` and `sample` in this block reuse their local workers, and so start at once."""
    _keepers.append(None)
    try:
        yield
    finally:
        _keepers.pop()
        stop("")
