"""`generate`: label frames on nested sets of levels, into a store."""

import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike
from qc_gen.base.frames import Array
from qc_gen.base.geometry import check_plausible
from qc_gen.base.read import FrameSource, as_frames
from qc_gen.base.resources import available_cores
from qc_gen.base.store import Contents, Failure, Store
from qc_gen.dispatch import Dispatcher
from qc_gen.jobs import Result
from qc_gen.levels import XTB
from qc_gen.merging import Extension, extended, flag_jumps
from qc_gen.nesting import in_shard, nested_sets, ranking
from qc_gen.preflight import check_room, resolve_levels
from qc_gen.report import LevelStatus, describe
from qc_gen.request import Levels, Request, read_requests, unlabelled
from qc_gen.work import Group, Masks, Work, missing_groups
from qc_gen.workers import pool
from qc_gen.workers.executors import local_executor, new_run, remote_executor, room
from qc_gen.workers.task import Limits

# A second thread slows a job with fewer basis functions than this.
THREADED_FUNCTIONS = 100
MAX_WORKERS = 1024
# Jumps are looked for at the end, and on the way as long as that takes under a hundredth of the time.
JUMP_SECONDS = 60.0


@dataclass(frozen=True)
class Summary:
    """The outcome of `generate`.

    Attributes
    ----------
    done
        Labels (one frame at one level) that this call computed, the free levels included.
    failed
        Labels that this call asked for and that have failed, now or earlier.
    seconds
        The CPU time that this call spent on quantum chemistry.
    levels
        The status of each level of the store, against what this call asked for.
    """

    done: int
    failed: int
    seconds: float
    levels: dict[str, LevelStatus]


class Machines(NamedTuple):
    """The options of `generate` that say where and within what limits jobs run."""

    workers: int | None
    threads: int | None
    memory: float | None
    timeout: float | None
    scheduler: str | None
    executor: Executor | None

    def check(self) -> None:
        """Refuse values that cannot be meant."""
        for name, most in (("workers", MAX_WORKERS), ("threads", MAX_WORKERS), ("memory", 1e6), ("timeout", 1e9)):
            if (value := getattr(self, name)) is not None and not 0 < value <= most:
                raise InputError(f"{name} is {value}. Give a number above 0 and up to {most:g}, or leave it out.")
        if self.scheduler is not None and self.executor is not None:
            raise InputError("Both a scheduler and an executor are given. Give one.")


def generate(
    frames: FrameSource,
    levels: Levels,
    output: PathLike = "data.db",
    *,
    properties: Iterable[str] = ("energy",),
    forces: Iterable[str] | bool = (),
    seed: int = 0,
    pick: str = "random",
    charge: int | None = None,
    multiplicity: int | None = None,
    workers: int | None = None,
    threads: int | None = None,
    memory: float | None = None,
    timeout: float | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    shard: str | tuple[int, int] | None = None,
    retry_failed: bool = False,
    check: bool = True,
) -> Summary:
    """Compute the labels that the store at `output` lacks. Frames that fail are recorded there, and raise nothing.

    Parameters
    ----------
    frames
        A path, Atoms, a sequence of them, or Frames. Labels that they carry are ignored.
    levels
        Cheapest first: level -> a count, None for all frames, or indices into `frames`; or ``LEVEL[:N]`` strings.
        A level also gets the frames of every later one.
    properties, forces
        What every level computes, and the levels (or True for all) that also compute forces.
    seed, pick
        How counts become frames: ``random``, ``farthest`` (the most varied first) or ``first``.
    charge, multiplicity
        In place of the frames' own.
    workers, threads, memory, timeout
        Local processes, and the threads, GB of memory and seconds of each job. By default the first three follow
        from the machine, and there is no time limit.
    scheduler, executor
        The address of a Dask scheduler, or any executor or Dask client, in place of local workers.
    shard
        ``I/N``: compute only one of N equal parts, for a later `merge`.
    retry_failed
        Try again what did not converge or timed out. Crashes are always tried again.
    check
        Refuse implausible geometries.
    """
    machines = Machines(workers, threads, memory, timeout, scheduler, executor)
    machines.check()
    given = as_frames(frames, check=False)
    if check:
        check_plausible(given)
    given = unlabelled(given, charge, multiplicity)
    requests = read_requests(given, levels, properties, forces)
    order = ranking(given, pick, seed, max(request.count % len(given) for request in requests))
    store = Store(output)
    with store.claimed():
        extension = extended(store, given)
        wanted, rank = _ask(extension, requests, order, shard)
        groups = missing_groups(extension.contents, wanted, retry_failed)
        done, seconds = _run(store, extension, groups, rank, machines)
        report = describe(flag_jumps(store), wanted)
    return Summary(done, sum(level.failed for level in report.values()), seconds, report)


def _ask(extension: Extension, requests: list[Request], order: Array, shard: Any) -> tuple[Masks, Array]:
    """Note in the contents what is wanted of the given frames. Give this shard's part, and each frame's rank."""
    contents, rows = extension.contents, extension.rows
    sets = nested_sets(contents, requests, rows, order)
    queue = rows[order][np.argsort(-np.sum(sets, axis=0)[rows[order]], kind="stable")]
    rank, mine = np.zeros(len(contents.frames), dtype=int), np.zeros(len(contents.frames), dtype=bool)
    rank[queue], mine[queue] = np.arange(len(queue)), in_shard(shard, len(queue))
    wanted = {}
    for request, chosen in zip(requests, sets, strict=True):
        for label in ((request.level.name, name) for name in request.properties):
            contents.wanted[label] = contents.asked(*label)
            contents.wanted[label][rows] = chosen[rows]
            wanted[label] = chosen & mine
    return wanted, rank


def _run(store: Store, extension: Extension, groups: list[Group], rank: Array, machines: Machines) -> tuple[int, float]:
    """Check, then write the plan, then compute. Give the number of new labels and their CPU seconds."""
    contents = extension.contents
    with new_run() as run, ExitStack() as stack:
        dispatcher = _prepare(stack, run, contents, groups, rank, machines) if groups else None
        with store.writing() as writer:
            writer.add_frames(extension.new, extension.keys)
            writer.set_plan(contents)
        if dispatcher is None:
            return 0, 0.0
        return _record(store, contents, stack.enter_context(closing(dispatcher.results())))


def _prepare(
    stack: ExitStack, run: str, contents: Contents, groups: list[Group], rank: Array, machines: Machines
) -> Dispatcher:
    count = sum(len(group.indices) for group in groups)
    memory = machines.memory and int(machines.memory * 1e9)
    if machines.scheduler is not None or machines.executor is not None:
        resolve_levels(contents, groups, run)
        remote = stack.enter_context(remote_executor(run, machines.scheduler, machines.executor))
        free_memory, scratch = remote.room()
        check_room(contents, groups, memory or free_memory, scratch)
        limits = Limits(run, machines.threads or 1, memory, machines.timeout)
        return Dispatcher(Work(contents, groups, rank), remote.executor, remote.window, limits)
    cores, (free_memory, scratch) = available_cores(), room()
    workers = min(count, machines.workers or max(1, cores // (machines.threads or 1)))
    only_xtb = all(job[0][0] in XTB for group in groups for job in group.chain)
    pool.start(min(workers, free_memory // 2**29), f"qc_gen.engine.{'xtb' if only_xtb else 'calculation'}")
    resolve_levels(contents, groups, run)
    largest = check_room(contents, groups, min(memory or free_memory, free_memory), scratch)
    fitting = min(free_memory / (memory or largest.memory), scratch / max(largest.scratch, 1))
    workers = max(1, min(workers, int(fitting)))
    threads = machines.threads or (max(1, cores // workers) if largest.functions >= THREADED_FUNCTIONS else 1)
    limits = Limits(run, threads, memory or free_memory // workers, machines.timeout)
    executor = stack.enter_context(local_executor(run, workers))
    return Dispatcher(Work(contents, groups, rank), executor, lambda: 2 * workers, limits)


def _record(store: Store, contents: Contents, batches: Iterable[list[Result]]) -> tuple[int, float]:
    done, seconds, next_look = 0, 0.0, time.monotonic() + JUMP_SECONDS
    for results in batches:
        _write(store, contents, results)
        done += sum(result.frame >= 0 and not result.cause for result in results)
        seconds += sum(result.seconds for result in results)
        if (start := time.monotonic()) > next_look and len(contents.levels) > 1:
            flag_jumps(store)
            next_look = start + max(JUMP_SECONDS, 100 * (time.monotonic() - start))
    return done, seconds


def _write(store: Store, contents: Contents, results: list[Result]) -> None:
    labels: dict[int, dict[str, Any]] = defaultdict(dict)
    with store.writing() as writer:
        for frame, level, values, _, cause, final in results:
            if cause or (frame, level) in contents.failures:
                writer.set_failure(frame, level, Failure(cause, final) if cause else None)
            if values and frame < 0:
                writer.add_atom(level, -frame, values["energy"])
            elif values:
                labels[frame] |= {f"{name}@{level}": value for name, value in values.items()}
        for frame, values in labels.items():
            writer.add_labels(frame, values)
