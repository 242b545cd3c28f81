"""What an executor runs: a few jobs in a worker process, guarded against crashes and hangs."""

import time
from dataclasses import dataclass
from functools import cache
from itertools import chain

from qc_gen.base.errors import InputError
from qc_gen.jobs import Job, Result, unanswered
from qc_gen.workers.pool import borrowed
from qc_gen.workers.process import Crashed

ATTEMPTS = 3
# A task starts no further job after this many seconds, so that finished work reaches the store.
RETURN_SECONDS = 2.0


@dataclass(frozen=True)
class Limits:
    """What each job of a run may use. `memory` is in bytes; None leaves it to the machine that runs the job.

    `programs` are the versions that the levels were resolved with, if that was on another machine.
    """

    run: str
    threads: int = 1
    memory: int | None = None
    timeout: float | None = None
    programs: str = ""


@cache
def programs() -> str:
    """The versions of what computes labels here."""
    from importlib.metadata import version

    return " and ".join(f"{name} {version(name)}" for name in ("pyscf", "tblite"))


def run_task(jobs: list[Job], limits: Limits, serial: int) -> list[Result]:
    """Results of the first of the `jobs` and of as many more as time allows, in order.

    `serial` is unused: it makes each submission unique to executors that cache results by their arguments.
    """
    if limits.programs and limits.programs != programs():
        raise InputError(
            f"A worker has {programs()}, but this machine has {limits.programs}. A level could mean something else "
            "there. Install the same versions everywhere."
        )
    results: list[Result] = []
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _follow(jobs, limits, results, closely=attempt > 1 or limits.timeout is not None)
        except TimeoutError:
            return results + _failed(jobs, results, f"timed out after {limits.timeout:g} s", final=True)
        except Crashed as crash:
            if results:  # the job that crashed gets all its attempts in a task of its own
                return results
            if attempt == ATTEMPTS:
                return _failed(jobs, results, f"{crash}; tried {ATTEMPTS} times", final=False)
        else:
            break
    return results


def _follow(jobs: list[Job], limits: Limits, results: list[Result], closely: bool) -> None:
    """Append to `results`. Only a worker that is followed `closely` tells which job it crashed or hung in."""
    arguments = jobs, limits.threads, limits.memory, RETURN_SECONDS
    with borrowed(limits.run, limits.threads) as worker:
        if not closely:
            results += chain.from_iterable(worker.call("qc_gen.engine.labels:run_at_once", *arguments))
            return
        for item in worker.call("qc_gen.engine.labels:run", *arguments, limits.timeout is not None):
            if item is not None:
                results.append(item)
            elif limits.timeout is not None:  # a job begins
                worker.deadline = time.monotonic() + limits.timeout


def _failed(jobs: list[Job], results: list[Result], cause: str, final: bool) -> list[Result]:
    """A failure for each open level of the job that was running."""
    running = unanswered(jobs, len(results))[:1]
    return [Result(job.frame, level, {}, cause=cause, final=final) for job in running for level, _ in job.requests]
