"""Where tasks run: threads of this process, a Dask cluster, or the caller's executor. All are one code path."""

import math
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from qc_gen.base.errors import InputError, import_extra
from qc_gen.base.resources import available_cores, available_memory
from qc_gen.workers import pool
from qc_gen.workers.process import scratch_root

# Tasks queued on an executor of unknown size, and at least on a cluster, which may grow with its queue.
QUEUED_TASKS = 64


@contextmanager
def new_run() -> Iterator[str]:
    """Yield a run's name. Its local workers end with the block, which SIGTERM leaves as Ctrl-C does."""
    run = os.urandom(8).hex()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        stack.callback(pool.stop, run)
        yield run


@contextmanager
def local_executor(run: str, workers: int) -> Iterator[Executor]:
    """Threads that each wait on one worker process."""
    executor = ThreadPoolExecutor(workers)
    try:
        yield executor
    finally:
        pool.stop(run)
        executor.shutdown(cancel_futures=True)


def room() -> tuple[int, int]:
    """The free memory and scratch space of this machine, in bytes."""
    return available_memory(), shutil.disk_usage(scratch_root()).free


class Remote:
    """An executor that is not ours. If it is Dask's, its client says how large it is and stops running jobs."""

    def __init__(self, executor: Any) -> None:
        is_client = hasattr(executor, "get_executor")
        self.executor: Executor = executor.get_executor(pure=False) if is_client else executor
        self._client = getattr(self.executor, "_client", None)

    def window(self) -> int:
        """How many tasks to keep submitted."""
        return max(QUEUED_TASKS, 2 * sum(self._client.nthreads().values()) if self._client else 0)

    def room(self) -> tuple[float, float]:
        """The `room` of the largest machine, unbounded while none is known. One that lacks this package is refused."""
        answers: dict[str, Any] = {}
        if self._client:
            try:
                self._client.run_on_scheduler(available_cores)
            except ImportError as error:
                answers["The scheduler"] = error
            answers |= self._client.run(room, on_error="return")
        for who, answer in answers.items():
            # Dask's workers end when they cannot read a task, and the run would wait for ever.
            if isinstance(answer, ImportError | InputError):
                raise InputError(
                    f"{who} cannot run jobs ({answer}). Every machine needs omfml-ase and a scratch folder."
                )
        return max((each for each in answers.values() if isinstance(each, tuple)), default=(math.inf, math.inf))

    @property
    def connected(self) -> bool:
        """False once a Dask client has lost its scheduler."""
        return self._client is None or self._client.status == "running"

    def stop(self, run: str) -> None:
        """Kill the jobs that are still running."""
        if self._client and self.connected:
            with suppress(OSError):
                self._client.run(pool.stop, run, on_error="ignore", callback_timeout=5)


@contextmanager
def remote_executor(run: str, scheduler: str | None, executor: Any) -> Iterator[Remote]:
    """The caller's `executor`, or that of the Dask scheduler at an address."""
    with ExitStack() as stack:
        if scheduler is not None:
            distributed = import_extra("distributed", "dask")
            try:
                distributed.comm.resolve_address(scheduler)  # a client with a malformed one cannot be closed
                executor = stack.enter_context(distributed.Client(scheduler, timeout=15, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"Cannot reach a Dask scheduler at {scheduler!r} ({error}). Give the address that it printed."
                ) from error
        remote = Remote(executor)
        stack.callback(remote.stop, run)
        try:
            yield remote
        except Exception as error:
            if remote.connected and not isinstance(error, CancelledError):
                raise
            raise ConnectionError("The scheduler or executor has stopped. Run again to resume.") from error
