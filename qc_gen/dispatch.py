"""Keeping an executor busy with a bounded number of tasks."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from qc_gen.base.progress import progress
from qc_gen.jobs import Result, unanswered
from qc_gen.work import Chain
from qc_gen.workers.task import Limits, run_task

# Short frames travel together, for about this long, so that messages and commits cost little.
BATCH_SECONDS = 0.5
POLL_SECONDS = 5.0


class Estimate:
    """Guessed times, corrected by what frames of the same kind have really taken."""

    def __init__(self, guesses: np.ndarray) -> None:
        self._total, self._guessed, self._spent = guesses, np.zeros(len(guesses)), np.zeros(len(guesses))
        self.ratios = np.ones(len(guesses))

    def record(self, chains: list[Chain], seconds: list[float]) -> None:
        """Take note of the finished part of some chains."""
        kinds = [chain.kind for chain in chains]
        np.add.at(self._guessed, kinds, [chain.guess for chain in chains])
        np.add.at(self._spent, kinds, seconds)
        if (known := (self._guessed > 0) & (self._spent > 0)).any():
            self.ratios[:] = self._spent[known].sum() / self._guessed[known].sum()
            self.ratios[known] = self._spent[known] / self._guessed[known]

    @property
    def remaining(self) -> float:
        """CPU seconds still to come."""
        return float((self._total - self._guessed).clip(0) @ self.ratios)

    @property
    def share(self) -> float:
        """The share of the CPU time that is behind us."""
        return float(self._spent.sum() / max(self._spent.sum() + self.remaining, 1e-9))


class Phase(NamedTuple):
    """Frames that run within the same limits. `window` says how many tasks to keep submitted, and may change."""

    chains: Iterator[Chain]
    window: Callable[[], int]
    limits: Limits


class Dispatcher:
    """Runs one phase after another on an executor. `guesses` are those of `Work`."""

    def __init__(self, phases: list[Phase], guesses: np.ndarray, executor: Executor) -> None:
        self._phases, self._executor, self._again = deque(phases), executor, deque[Chain]()
        self._estimate, self._serials = Estimate(guesses), count()
        self._running: dict[Future[list[Result]], list[Chain]] = {}
        self._finished: SimpleQueue[Future[list[Result]]] = SimpleQueue()

    def results(self) -> Generator[list[Result], None, None]:
        """Yield [] once the first tasks are submitted, then results as they come, a frame's cheapest first."""
        shown, asked, window = 0.0, -np.inf, 0
        with progress("Labelling", 1.0) as advance:
            try:
                self._fill(self._phases[0].window())
                yield []
                while self._phases:
                    if time.monotonic() > asked + POLL_SECONDS:
                        asked, window = time.monotonic(), self._phases[0].window()
                    self._fill(window)
                    if not self._running:
                        self._phases.popleft()
                        asked = -np.inf
                    elif results := [result for future in self._wait() for result in self._collect(future)]:
                        yield results
                    advance(self._estimate.share - shown)
                    shown = self._estimate.share
            finally:
                for future in self._running:
                    future.cancel()

    def _fill(self, window: int) -> None:
        while len(self._running) < window and (chains := self._batch(window)):
            jobs = [job for chain in chains for job in chain.jobs]
            # One callable, so that Dask does not search the arguments for its own objects.
            future = self._executor.submit(partial(run_task, jobs, self._phases[0].limits, next(self._serials)))
            self._running[future] = chains
            future.add_done_callback(self._finished.put)

    def _batch(self, window: int) -> list[Chain]:
        """The next frames. Batches shrink towards the end, so that the workers finish together."""
        chains: list[Chain] = []
        room = min(BATCH_SECONDS, self._estimate.remaining / (2 * window))
        fresh = self._phases[0].chains
        while (room > 0 or not chains) and (chain := self._again.popleft() if self._again else next(fresh, None)):
            chains.append(chain)
            room -= chain.guess * self._estimate.ratios[chain.kind]
        return chains

    def _wait(self) -> Iterator[Future[list[Result]]]:
        try:
            yield self._finished.get(timeout=POLL_SECONDS)
            while True:
                yield self._finished.get_nowait()
        except Empty:
            return

    def _collect(self, future: Future[list[Result]]) -> list[Result]:
        """A task's results. What it left undone goes to the front of the queue."""
        chains, results = self._running.pop(future), _outcome(future)
        undone, parts, seconds, start = [], [], [], 0
        for chain in chains:
            own = results[start : start + sum(len(job.requests) for job in chain.jobs)]
            start += len(own)
            if jobs := unanswered(chain.jobs, len(own)):
                undone.append(chain._replace(jobs=jobs))
            parts.append(chain._replace(guess=0.0) if jobs else chain)
            seconds.append(sum(result.seconds for result in own))
        self._again.extendleft(reversed(undone))
        self._estimate.record(parts, seconds)
        return results


def _outcome(future: Future[list[Result]]) -> list[Result]:
    # Dask blames a task whose workers keep disappearing. Jobs run in processes of their own, so it is not at fault.
    return [] if type(future.exception()).__name__ == "KilledWorker" else future.result()
