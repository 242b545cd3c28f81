"""`generate`: label frames on nested sets of levels, into a store."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike
from qc_gen.base.frames import Array
from qc_gen.base.geometry import check_plausible
from qc_gen.base.read import FrameSource, as_frames
from qc_gen.base.resources import available_cores
from qc_gen.base.store import Contents, Failure, Store
from qc_gen.dispatch import Dispatcher, Phase
from qc_gen.jobs import Result
from qc_gen.levels import XTB
from qc_gen.merging import Extension, extended, flag_jumps
from qc_gen.nesting import in_shard, nested_sets, ranking
from qc_gen.notices import report_reactions
from qc_gen.placement import shares
from qc_gen.preflight import check_room, resolve_levels
from qc_gen.report import LevelStatus, describe
from qc_gen.request import Levels, Request, read_requests, unlabelled
from qc_gen.sizes import PROCESS_BYTES
from qc_gen.work import Group, Masks, Work, missing_groups
from qc_gen.workers import pool
from qc_gen.workers.executors import local_executor, new_run, remote_executor, room
from qc_gen.workers.task import Limits, programs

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
    others
        The frames of the store that this call was not given.
    """

    done: int
    failed: int
    seconds: float
    levels: dict[str, LevelStatus]
    others: int = 0


class Machines(NamedTuple):
    """The options of `generate` that say where and within what limits jobs run."""

    workers: int | None
    threads: int | None
    memory: float | None
    timeout: float | None
    scheduler: str | None
    executor: Executor | None

    @property
    def job_bytes(self) -> int | None:
        """`memory` in bytes."""
        return None if self.memory is None else max(1, int(self.memory * 1e9))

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
    keep_jumps: bool = False,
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
    keep_jumps
        Let training use the labels that jump against the neighbouring levels.
    check
        Refuse implausible geometries, and warn of frames in which the molecule has reacted.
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
        if check and extension.keys:
            report_reactions(given)
        wanted, rank = _ask(extension, requests, order, shard)
        groups = missing_groups(extension.contents, wanted, retry_failed)
        done, seconds = _run(store, extension, groups, rank, machines)
        report = describe(flag_jumps(store, keep_jumps), wanted)
    others = len(extension.contents.frames) - len(given)
    return Summary(done, sum(level.failed for level in report.values()), seconds, report, others)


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
        batches: Iterator[list[Result]] = iter(())
        if groups:
            prepare = _on_this_machine if machines.scheduler is None and machines.executor is None else _on_executor
            batches = stack.enter_context(closing(prepare(stack, run, contents, groups, rank, machines).results()))
            next(batches)  # the workers start while the frames are written
        with store.writing() as writer:
            writer.add_frames(extension.new, extension.keys)
            writer.set_plan(contents)
        return _record(store, contents, batches)


def _on_executor(
    stack: ExitStack, run: str, contents: Contents, groups: list[Group], rank: Array, machines: Machines
) -> Dispatcher:
    resolve_levels(contents, groups, run)
    remote = stack.enter_context(remote_executor(run, machines.scheduler, machines.executor))
    free_memory, scratch = remote.room()
    check_room(contents, groups, machines.job_bytes or free_memory, scratch)
    work = Work(contents, groups, rank)
    limits = Limits(run, machines.threads or 1, machines.job_bytes, machines.timeout, programs())
    return Dispatcher([Phase(work.chains(), remote.window, limits)], work.guesses, remote.executor)


def _on_this_machine(
    stack: ExitStack, run: str, contents: Contents, groups: list[Group], rank: Array, machines: Machines
) -> Dispatcher:
    free_memory, scratch = room()
    memory = machines.job_bytes and min(machines.job_bytes, free_memory)
    workers = machines.workers or max(1, available_cores() // (machines.threads or 1))
    workers = max(1, min(workers, int(free_memory // (memory or PROCESS_BYTES))))
    only_xtb = all(job[0][0] in XTB for group in groups for job in group.chain)
    early = min(workers, free_memory // 2**29, sum(len(group.indices) for group in groups))
    pool.start(early, f"qc_gen.engine.{'xtb' if only_xtb else 'calculation'}")
    resolve_levels(contents, groups, run)
    check_room(contents, groups, memory or free_memory, scratch)
    work, phases = Work(contents, groups, rank), []
    for share in shares(work.needs, workers, free_memory, scratch):
        limits = Limits(
            run, machines.threads or share.threads, memory or free_memory // share.workers, machines.timeout
        )
        # A task can wait in the executor's queue only if every thread of the executor may run one.
        window = share.workers * (2 if share.workers == workers else 1)
        phases.append(Phase(work.chains(share.chosen), partial(int, window), limits))
    return Dispatcher(phases, work.guesses, stack.enter_context(local_executor(run, workers)))


def _record(store: Store, contents: Contents, batches: Iterable[list[Result]]) -> tuple[int, float]:
    done, seconds, next_look = 0, 0.0, time.monotonic() + JUMP_SECONDS
    for results in batches:
        done += _write(store, contents, results)
        seconds += sum(result.seconds for result in results)
        if (start := time.monotonic()) > next_look and len(contents.levels) > 1:
            flag_jumps(store)
            next_look = start + max(JUMP_SECONDS, 100 * (time.monotonic() - start))
    return done, seconds


def _write(store: Store, contents: Contents, results: list[Result]) -> int:
    """Store results in one transaction, and count those that add something to a frame."""
    labels: dict[int, dict[str, Any]] = defaultdict(dict)
    with store.writing() as writer:
        for frame, level, values, _, cause, final in results:
            if cause or (frame, level) in contents.failures:
                writer.set_failure(frame, level, Failure(cause, final) if cause else None)
            if values and frame < 0:
                writer.add_atom(level, -frame, values["energy"])
            elif values:
                labels[frame] |= {f"{name}@{level}": value for name, value in values.items()}
        return sum(len({key.partition("@")[2] for key in writer.add_labels(*each)}) for each in labels.items())
