"""Running the xTB samplers in worker processes. The split of the work does not depend on the number of cores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress
from qc_gen.base.resources import available_cores
from qc_gen.jobs import Job, NoResult
from qc_gen.workers import pool
from qc_gen.workers.executors import local_executor, new_run
from qc_gen.workers.process import Crashed

# A walker gives up once this many attempts have broken bonds, and more than have not.
PATIENCE = 8


class Walker(NamedTuple):
    """A call of a function of `qc_gen.engine.thermal` on the one frame `start`."""

    function: str
    start: Frames
    arguments: tuple[Any, ...] = ()


class Walk(NamedTuple):
    """What a walker gave: its frames, how many attempts broke bonds, and the `cause` if it ended early."""

    positions: list[Array]
    broken: int
    cause: str = ""


def walk(walkers: Sequence[Walker], frames: int, workers: int | None, stop_early: bool) -> list[Walk]:
    """The walks, which make `frames` frames in all. With `stop_early`, the first that fails is the last."""
    walks = []
    count = min(workers or available_cores(), len(walkers))
    with new_run() as run, local_executor(run, count) as executor, progress("Sampling", frames) as advance:
        for each in executor.map(partial(_walk, run, advance), walkers):
            walks.append(each)
            if each.cause and stop_early:
                break
    return walks


def _walk(run: str, advance: Callable[[float], None], walker: Walker) -> Walk:
    start, positions, broken = walker.start, [], 0
    job = Job(0, start.numbers, start.positions, int(start.charges[0]), int(start.multiplicities[0]), ())
    try:
        with pool.borrowed(run) as worker:
            for frame in worker.call(f"qc_gen.engine.thermal:{walker.function}", job, *walker.arguments):
                if frame is not None:
                    positions.append(frame)
                    advance(1)
                elif (broken := broken + 1) > max(PATIENCE, len(positions)):
                    raise NoResult("its bonds break in most attempts at this temperature")
    except (NoResult, Crashed) as error:
        return Walk(positions, broken, str(error))
    return Walk(positions, broken)
