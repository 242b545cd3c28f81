"""The entry point of a worker: jobs in, one result per level out."""

import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from qc_gen.base.keys import FORCES
from qc_gen.base.resources import available_cores, available_memory
from qc_gen.jobs import Job, NoResult, Result
from qc_gen.levels import Level

# PySCF overshoots the limit that it is given.
MEMORY_MARGIN = 0.8


def run_at_once(jobs: list[Job], threads: int, memory: int | None, seconds: float) -> Iterator[list[Result | None]]:
    """The results of `run` in one message, since a message for each costs as much as a small job."""
    yield list(run(jobs, threads, memory, seconds, announce=False))


def run(jobs: list[Job], threads: int, memory: int | None, seconds: float, announce: bool) -> Iterator[Result | None]:
    """Yield the results of `jobs` in order, starting none after `seconds`. With `announce`, None precedes each job."""
    usable = int(MEMORY_MARGIN * (memory or _share(threads)))
    end = None
    for job in jobs:
        for name, _ in job.requests:
            _warm_up(name)
        end = end or time.monotonic() + seconds
        if announce:
            yield None
        calculation = _calculation(job, usable)
        for name, names in job.requests:
            yield _result(calculation, job.frame, Level.parse(name), names)
        if time.monotonic() > end:
            return


@cache
def _share(threads: int) -> int:
    return int(available_memory() * min(1, threads / available_cores()))


def _calculation(job: Job, memory: int) -> Any:
    if Level.parse(job.requests[0][0]).method == "xtb":
        from qc_gen.engine.xtb import XtbCalculation

        return XtbCalculation(job)
    from qc_gen.engine.calculation import Calculation

    return Calculation(job, memory)


@cache
def _warm_up(name: str) -> None:
    """Run the level's method on H2, so that no frame is charged for imports."""
    level = Level.parse(name)
    if level.method != "xtb":
        level = Level.parse(f"{name.partition('/')[0]}/6-31g{'~df' * level.df}{'~grid0' * (level.functional != 'hf')}")
    job = Job(0, np.array([1, 1]), np.diag([0, 0.74, 0])[:2], 0, 1, ((level.name, ("energy",)),))
    _result(_calculation(job, 2**30), 0, level, ("energy",))


def _result(calculation: Any, frame: int, level: Level, names: tuple[str, ...]) -> Result:
    start = time.process_time()
    try:
        return Result(frame, level.name, _values(calculation, level, names), time.process_time() - start)
    except Exception as error:  # one frame's failure, of whatever kind, is recorded and the others go on
        final = isinstance(error, NoResult)
        cause = str(error) if final else f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return Result(frame, level.name, {}, time.process_time() - start, cause, final)


def _values(calculation: Any, level: Level, names: tuple[str, ...]) -> dict[str, Any]:
    calculation.stages.begin_level()
    values = calculation.values(level, names)
    values["seconds"] = round(calculation.stages.seconds, 6)
    if "forces" in names:
        values["forces"] = calculation.forces(level, names)
    if "excitation_forces" in names:
        values["excitation_forces"] = calculation.excitation_forces(level, names)
    if not set(names).isdisjoint(FORCES):
        values["force_seconds"] = round(calculation.stages.seconds, 6)
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise NoResult(f"the {name} came out as NaN or infinite")
    return {name: np.asarray(value).tolist() for name, value in values.items()}
