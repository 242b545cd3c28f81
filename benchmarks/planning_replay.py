"""A run that takes its labels from frames that have them already, and is charged their recorded seconds."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from omfml_ase.campaign.config import Config
from omfml_ase.campaign.folder import Folder
from omfml_ase.campaign.hierarchy import free_levels
from omfml_ase.campaign.labels import Labels, Wanted
from omfml_ase.campaign.pool import HELD_OUT, SAMPLED, Pool
from omfml_ase.campaign.result import Result
from omfml_ase.campaign.steering import Steering
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import forces_name


def draws(source: Frames, seed: int) -> Array:
    """A number per frame to sort by: at random, but those with the most labels first, so that nested sets exist."""
    depth = np.sum([source.has(key) for key in (*source.info, *source.arrays) if "@" in key], axis=0)
    return np.random.default_rng(seed).random(len(source)) - depth


class Recorded(Labels):
    """The labels of `source` stay hidden until they are paid for. What it lacks cannot be asked for."""

    def __init__(self, folder: Folder, config: Config, source: Frames, held_out: Array) -> None:
        super().__init__(folder, config)
        self._source = source
        origins = np.where(np.isin(np.arange(len(source)), held_out), HELD_OUT, SAMPLED).astype(object)
        self.frames = replace(source, info={"origin": origins, "draw": draws(source, config.seed)}, arrays={})
        folder.save()

    def possible(self, level: str, forces: bool) -> Array:
        return self._source.has(f"{forces_name(self.config.property) if forces else self.config.property}@{level}")

    def _generate(self, wanted: Wanted, forces: list[str], timeout: float | None) -> float:
        """Each level costs what it took alone, except for an energy that falls out of a dearer one."""
        name, seconds, asked = self.config.property, 0.0, np.zeros(len(self.frames), dtype=bool)
        for level, indices in reversed(list(wanted.items())):
            asked[indices] = True
            if level in forces:
                new = asked & self.possible(level, True) & ~self.has_forces(level)
                seconds += self._source.info[f"force_seconds@{level}"][new].sum()
                self._reveal(level, [name, "seconds", "force_seconds", forces_name(name)], new)
            new = asked & self.possible(level, False) & ~self.has(level)
            seconds += self._source.info[f"seconds@{level}"][new].sum()
            for own in (level, *free_levels([level], name).get(level, ())):
                self._reveal(own, [name, "seconds"], new)
        return float(seconds)

    def _reveal(self, level: str, names: list[str], chosen: Array) -> None:
        for key in (f"{name}@{level}" for name in names):
            if key in self._source.info:
                self.frames.info[key] = np.where(chosen, self._source.info[key], self.frames.info.get(key, np.nan))
            elif key in self._source.arrays:
                rows, known = chosen[self.frames.owners, None], self.frames.arrays.get(key, np.nan)
                self.frames.arrays[key] = np.where(rows, self._source.arrays[key], known)


class Given(Pool):
    """The frames that the labels came with, and no others."""

    endless = thermal = False


@dataclass
class Replayed:
    """A run's `result`, the `seconds` that it was charged, and the CPU seconds that its own `work` took."""

    result: Result
    seconds: float
    work: float


def replay(config: Config, source: Frames, held_out: Array, say: Callable[[str], None] = lambda _: None) -> Replayed:
    """Steer a run on the frames of `source`, of which `held_out` are those that it may test on."""
    with tempfile.TemporaryDirectory() as path:
        start, labels = time.process_time(), Recorded(Folder(path, config), config, source, held_out)
        result = Steering(Given(labels), say).run()
        return Replayed(result, labels.spent, time.process_time() - start)
