"""A run's frames and their labels, kept in its store."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from omfml_ase.campaign.config import Config
from omfml_ase.campaign.folder import Folder
from omfml_ase.campaign.hierarchy import free_levels, gradient_property
from omfml_ase.planning.costs import spent_seconds, timed_levels
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import forces_name
from qc_gen.base.store import Store, identities
from qc_gen.generation import generate
from qc_gen.merging import extended
from qc_gen.request import unlabelled

# Level -> indices of frames, cheapest level first. A level also gets the frames of all later ones.
Wanted = Mapping[str, Array]


class Labels:
    """The only part of a run that computes labels or touches the store.

    Attributes
    ----------
    frames
        All frames so far, with their labels. Those that jump are left out.
    failures : (frame, level) -> cause
    """

    def __init__(self, folder: Folder, config: Config) -> None:
        self.folder, self.config, self._store = folder, config, Store(folder.store)
        self.frames = Frames(np.zeros(0, dtype=int), np.zeros((0, 3)), np.zeros(1, dtype=int))
        self.failures: dict[tuple[int, str], str] = {}
        if self._store.exists:
            self._read()

    @property
    def spent(self) -> float:
        """The CPU seconds of all labels. Most of it is stored with them, so that a kill loses none of it."""
        free = free_levels(timed_levels(self.frames), "energy")
        return spent_seconds(self.frames, free) + self.folder.record.unrecorded

    def has(self, level: str) -> Array:
        """Which frames have the run's property at a level."""
        return self.frames.has(f"{self.config.property}@{level}")

    def has_forces(self, level: str) -> Array:
        """Which frames have the gradient of the run's property at a level."""
        return self.frames.has(f"{forces_name(self.config.property)}@{level}")

    def possible(self, level: str, forces: bool) -> Array:
        """Which frames can get a level's label, with or without forces: those on which it has not failed."""
        return ~np.isin(np.arange(len(self.frames)), [frame for frame, own in self.failures if own == level])

    def add(self, frames: Frames) -> None:
        """Append the geometries that are new, without any labels that they carry."""
        frames = unlabelled(frames)
        frames = frames.take(np.flatnonzero([key.endswith("-0") for key in identities(frames)]))
        self.folder.save()
        with self._store.claimed():
            extension = extended(self._store, frames)
            if extension.keys:
                with self._store.writing() as writer:
                    writer.add_frames(extension.new, extension.keys)
        self._read()

    def compute(self, wanted: Wanted, forces: Collection[str] = (), timeout: float | None = None) -> None:
        """Compute what is missing of `wanted`. A job that takes over `timeout` seconds fails, and is charged those."""
        before = self.spent
        seconds = self._generate(wanted, [level for level in wanted if level in forces], timeout)
        self.folder.record.unrecorded += before + seconds - self.spent
        self.folder.save()

    def _generate(self, wanted: Wanted, forces: list[str], timeout: float | None) -> float:
        name, seconds = self.config.property, 0.0
        if forces and (label := gradient_property(name)):
            levels = list(wanted)
            sloped = {level: np.concatenate([wanted[own] for own in levels[levels.index(level) :]]) for level in forces}
            seconds, forces = self._ask(sloped, [label], [], timeout), []
        return seconds + self._ask(wanted, [name], forces, timeout)

    def _ask(self, wanted: Wanted, properties: list[str], forces: list[str], timeout: float | None) -> float:
        indices, earlier = np.unique(np.concatenate(list(wanted.values()))), self.failures
        summary = generate(
            replace(self.frames, arrays={}).take(indices),
            {level: np.searchsorted(indices, own) for level, own in wanted.items()},
            self._store.path,
            properties=properties,
            forces=forces,
            workers=self.config.workers,
            threads=None if timeout is None else 1,  # Only then is a job's wall time a bound on its CPU time.
            timeout=timeout,
            scheduler=self.config.scheduler,
            check=False,
        )
        self._read()
        late = {key[0] for key, cause in self.failures.items() if key not in earlier and cause.startswith("timed out")}
        return summary.seconds + len(late) * (timeout or 0.0)

    def _read(self) -> None:
        contents = self._store.contents()
        self.frames = contents.drop_jumps()
        self.failures = {(jump.frame, jump.level): "it jumps against the next level" for jump in contents.jumps}
        self.failures |= {key: failure.cause for key, failure in contents.failures.items()}
