"""A run's frames and their labels, kept in its store."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from omfml_ase.campaign.config import Config
from omfml_ase.campaign.folder import Folder
from qc_gen.base.frames import Array, Frames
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
        self._folder, self._config, self._store = folder, config, Store(folder.store)
        self.frames = Frames(np.zeros(0, dtype=int), np.zeros((0, 3)), np.zeros(1, dtype=int))
        self.failures: dict[tuple[int, str], str] = {}
        if self._store.exists:
            self._read()

    def add(self, frames: Frames) -> None:
        """Append the geometries that are new, without any labels that they carry."""
        frames = unlabelled(frames)
        frames = frames.take(np.flatnonzero([key.endswith("-0") for key in identities(frames)]))
        self._folder.save()
        with self._store.claimed():
            extension = extended(self._store, frames)
            with self._store.writing() as writer:
                writer.add_frames(extension.new, extension.keys)
        self._read()

    def compute(self, wanted: Wanted, forces: Collection[str] = (), **options: Any) -> float:
        """Compute what is missing of `wanted`, and give the CPU seconds that it took. `options` are `generate`'s."""
        indices = np.unique(np.concatenate(list(wanted.values())))
        summary = generate(
            replace(self.frames, arrays={}).take(indices),
            {level: np.searchsorted(indices, own) for level, own in wanted.items()},
            self._store.path,
            properties=[self._config.property],
            forces=[level for level in wanted if level in forces],
            workers=self._config.workers,
            scheduler=self._config.scheduler,
            check=False,
            **options,
        )
        self._read()
        return summary.seconds

    def _read(self) -> None:
        self.frames = self._store.frames()
        self.failures = {key: failure.cause for key, failure in self._store.contents().failures.items()}
