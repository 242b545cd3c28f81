"""Dynamics with a model, to find the geometries that it is unsure of before a user's simulation does."""

from dataclasses import dataclass, replace

import numpy as np
from ase import units
from ase.data import atomic_masses

from omfml_ase.model import Model
from omfml_ase.planning.stages import arranged
from omfml_ase.stages import stopped
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import STATE
from qc_gen.base.progress import progress
from qc_gen.engine.bonds import Bonds

WALKERS = 48
_STEP, _FRICTION = 1.0 * units.fs, 0.005 / units.fs
_STEPS_PER_LOOK = 25
# The starts are hotter than the temperature, and are cooled by strong friction during the first looks.
_COOLING_LOOKS, _COOLING_FRICTION = 2, 0.3 / units.fs
# A frame is unsure where the uncertainty is this many times that of a typical start.
_UNSURE = 3.0


@dataclass
class Exploration:
    """What `picoseconds` of dynamics found.

    Attributes
    ----------
    frames
        At most one per walker, the most unsure first. A walker that escaped gives the last frame before it did.
    escapes
        How many walkers left what the model knows, or changed their bonds.
    """

    frames: Frames
    escapes: int
    picoseconds: float


def explore(model: Model, starts: Frames, temperature: float, picoseconds: float, seed: list[int]) -> Exploration:
    """Langevin dynamics (BAOAB) from all `starts` side by side, for `picoseconds` in all."""
    state = {key: column for key, column in starts.info.items() if key in (*STATE, "name")}
    starts = replace(arranged(model, starts), info=state)
    if not (inside := np.flatnonzero(~model.serve(starts).outside)).size:
        return Exploration(starts, len(starts), 0.0)
    walkers = _Walkers(model, starts.take(inside), units.kB * temperature, np.random.default_rng(seed))
    owners, worst = walkers.frames.owners, walkers.frames.positions.copy()
    limit = _UNSURE * float(np.median(walkers.uncertainty()))
    doubts, looks = np.zeros(len(inside)), int(np.ceil(1000 * picoseconds / len(inside) / _STEPS_PER_LOOK))
    with progress("Exploring", looks) as advance:
        for look in range(looks):
            walkers.run(_STEPS_PER_LOOK, _COOLING_FRICTION if look < min(_COOLING_LOOKS, looks - 1) else _FRICTION)
            now = np.where(walkers.escaped, np.inf, walkers.uncertainty())
            worst[(now > doubts)[owners]] = walkers.frames.positions[(now > doubts)[owners]]
            doubts = np.maximum(doubts, now)
            advance(1)
    escapes = int((walkers.escaped | walkers.reacted()).sum())
    unsure = np.argsort(-doubts, kind="stable")[: (doubts > limit).sum()]
    return Exploration(replace(walkers.frames, positions=worst).take(unsure), escapes, walkers.picoseconds)


class _Walkers:
    """Frames in the model's atom order that move together. One that the guard would stop stays where it last was."""

    def __init__(self, model: Model, starts: Frames, kt: float, rng: np.random.Generator) -> None:
        self.frames, self.escaped, self.picoseconds = starts, np.zeros(len(starts), dtype=bool), 0.0
        self._starts, self._domain, self._expanded, self._rng = starts, model.domain, model.expand(), rng
        self._offsets, self._ceiling = model.offset(starts, self._expanded), model.ceiling
        self._masses = atomic_masses[starts.numbers, None]
        self._thermal = np.sqrt(kt / self._masses)
        self._velocities = self._thermal * rng.normal(size=starts.positions.shape)
        self._forces = np.asarray(self._expanded.batch(starts, forces=True).forces)

    def run(self, steps: int, friction: float) -> None:
        owners, damping = self.frames.owners, np.exp(-friction * _STEP)
        for _ in range(steps):
            kicked = self._velocities + _STEP * self._forces / self._masses
            noise = self._thermal * self._rng.normal(size=kicked.shape)
            self._velocities = damping * kicked + np.sqrt(1 - damping**2) * noise
            moved = replace(self.frames, positions=self.frames.positions + _STEP / 2 * (kicked + self._velocities))
            prediction = self._expanded.batch(moved, forces=True)
            prediction.values += self._offsets
            self.escaped |= stopped(prediction, self._ceiling)
            self.escaped |= self._domain is not None and ~self._domain.inside(moved)
            self.frames = replace(
                moved, positions=np.where(self.escaped[owners, None], self.frames.positions, moved.positions)
            )
            self._forces = np.where(self.escaped[owners, None], 0.0, np.asarray(prediction.forces))
            self.picoseconds += float((~self.escaped).sum() * _STEP / units.fs / 1000)

    def uncertainty(self) -> Array:
        return np.asarray(self._expanded.batch(self.frames, uncertainty=True).uncertainty)

    def reacted(self) -> Array:
        starts, spans = self._starts, map(self._starts.span, range(len(self._starts)))
        return np.array(
            [Bonds(starts.numbers[at], starts.positions[at]).changed(self.frames.positions[at]) for at in spans]
        )
