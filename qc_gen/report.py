"""What is done, failed and pending, per level."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from ase.data import chemical_symbols

from qc_gen.base.files import PathLike
from qc_gen.base.frames import Array
from qc_gen.base.keys import COSTS, FORCES
from qc_gen.base.store import Contents, Jump, Store


@dataclass(frozen=True)
class LevelStatus:
    """The frames of one level.

    Attributes
    ----------
    done, pending, forces
        Frames with all that was asked of them; with something still to compute; with forces.
    seconds
        The CPU time that the level's labels would have cost alone.
    failures : cause -> frame indices
    """

    done: int
    pending: int
    forces: int
    seconds: float
    failures: dict[str, list[int]]
    jumps: list[Jump]

    @property
    def failed(self) -> int:
        """The number of frames that failed."""
        return sum(map(len, self.failures.values()))


def status(path: PathLike) -> dict[str, LevelStatus]:
    """Level -> its status in the store at `path`. It may be called while the store is written."""
    return describe(Store(path).contents())


def describe(contents: Contents, wanted: dict[tuple[str, str], Array] | None = None) -> dict[str, LevelStatus]:
    """The status of each level against what is `wanted`, by default all that the store was ever asked for."""
    if wanted is None:
        wanted = {label: contents.asked(*label) for label in contents.wanted}
    return {level: _describe(contents, level, wanted) for level in contents.levels}


def _describe(contents: Contents, level: str, wanted: dict[tuple[str, str], Array]) -> LevelStatus:
    frames = contents.frames
    missing = np.zeros(len(frames), dtype=bool)
    for (other, name), mask in wanted.items():
        if other == level:
            missing |= mask & ~contents.has(level, name)
    causes: dict[int, str] = {}
    for (frame, other), failure in sorted(contents.failures.items()):
        if other == level and frame >= 0:
            causes[frame] = failure.cause
        elif other == level and (level, "atomization") in wanted:
            holders = frames.owners[frames.numbers == -frame].tolist()
            causes |= dict.fromkeys(holders, f"for the free {chemical_symbols[-frame]} atom, {failure.cause}")
    failures = defaultdict(list)
    for frame in sorted(frame for frame in causes if missing[frame]):
        failures[causes[frame]].append(frame)
    times = [frames.info.get(f"{name}@{level}", np.zeros(len(frames))) for name in COSTS]
    return LevelStatus(
        done=int((contents.has(level, "seconds") & ~missing).sum()),
        pending=int(missing.sum()) - sum(map(len, failures.values())),
        forces=int(np.any([contents.has(level, name) for name in FORCES], axis=0).sum()),
        seconds=float(np.nansum(np.fmax(*times))),
        failures=dict(failures),
        jumps=[jump for jump in contents.jumps if jump.level == level],
    )
