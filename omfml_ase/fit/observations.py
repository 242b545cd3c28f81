"""One numbering for all scalar labels, so that values and gradients are rows of the same linear system."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from omfml_ase.baseline import Baseline
from omfml_ase.covariance import Covariance
from omfml_ase.descriptors.hinted import HINT, Hinted
from omfml_ase.stages import Expanded, Stage
from omfml_ase.term import Term
from qc_gen.base.frames import Array, Frames

_BATCH_ATOMS = 100_000


@dataclass
class Observations:
    """Numbers 0 ... frames * width - 1 are the frames' values; the rest are the gradient's Cartesian components.

    A level's labels are then one vector, NaN where it has none, and a training set is an array of `rows`.
    """

    frames: Frames
    baseline: Baseline
    gradients: bool

    @property
    def width(self) -> int:
        """The numbers in one frame's value."""
        return 3 if self.baseline.pooling == "dipole" else 1

    @property
    def value_count(self) -> int:
        """The number of the first gradient component."""
        return len(self.frames) * self.width

    @cached_property
    def owners(self) -> Array:
        """The frame of each observation."""
        values = np.repeat(np.arange(len(self.frames)), self.width)
        return np.concatenate([values, np.repeat(self.frames.owners, 3)]) if self.gradients else values

    @cached_property
    def _design(self) -> Array:
        design = self.baseline.design(self.frames)
        return np.vstack([design, np.zeros_like(design[:1])])

    def design(self, rows: Array) -> Array:
        """The baseline's columns at some observations. It has no gradient."""
        return self._design[np.minimum(rows, self.value_count)]

    def labels(self, values: Array, forces: Array | None = None) -> Array:
        """The vector of one level. Six components of each gradient are left out: the others determine them."""
        labels = np.full(len(self.owners), np.nan)
        labels[: self.value_count] = values.ravel()
        if forces is not None:
            gradients = labels[self.value_count :].reshape(-1, 3)
            gradients[:] = -forces
            for index in np.flatnonzero(~np.isnan(forces[self.frames.offsets[:-1], 0])):
                span = self.frames.span(index)
                gradients[span].flat[_rigid_components(self.frames.positions[span])] = np.nan
        return labels

    def restrict(self, rows: Array) -> tuple["Observations", Array, Array]:
        """The frames that `rows` touch, in the order they first do: their numbering, their indices, the rows in it."""
        owners = self.owners[rows]
        indices = owners[np.sort(np.unique(owners, return_index=True)[1])]
        part = Observations(self.frames.take(indices), self.baseline, bool((rows >= self.value_count).any()))
        numbers = (indices[:, None] * self.width + np.arange(self.width)).ravel()
        if part.gradients:
            components = self.frames.atom_indices(indices)[:, None] * 3 + np.arange(3)
            numbers = np.concatenate([numbers, self.value_count + components.ravel()])
        renumbered = np.empty(len(self.owners), dtype=int)
        renumbered[numbers] = np.arange(len(numbers))
        return part, indices, renumbered[rows]

    def term(self, covariance: Covariance, rows: Array, solution: Array) -> Term:
        """The kernel sum whose weights on the observations `rows` are `solution`."""
        part, _, rows = self.restrict(rows)
        weights = np.zeros(len(part.owners))
        weights[rows] = solution
        frames = part.frames
        if covariance.descriptor.builtin:
            hints = {HINT: frames.info[HINT]} if isinstance(covariance.descriptor, Hinted) else {}
            frames = Frames(frames.numbers, frames.positions, frames.offsets, hints)
        slopes = weights[part.value_count :].reshape(-1, 3) if part.gradients else None
        return Term(covariance, frames, weights[: part.value_count].reshape(-1, self.width), slopes)

    def predict(self, model: Expanded, rows: Array) -> Array:
        """What a model, with its baseline, gives for the observations `rows`."""
        part, _, own = self.restrict(rows)
        prediction = model(part.frames, forces=part.gradients)
        flat = prediction.values
        if prediction.forces is not None:
            flat = np.concatenate([flat, -prediction.forces.ravel()])
        return flat[own] + self.design(rows) @ model.references

    def sums(self, covariance: Covariance, centres: Array, weights: Array, rows: Array) -> Array:
        """K[rows, centres] times `weights`, in memory that does not grow with either."""
        total, origin = np.zeros(len(rows)), np.zeros(self._design.shape[1])
        owners = self.owners[centres]
        batches = (np.cumsum(self.frames.sizes * np.isin(np.arange(len(self.frames)), owners)) // _BATCH_ATOMS)[owners]
        for batch in np.unique(batches) if len(rows) else ():
            own = batches == batch
            stage = Stage("", origin, [], self.term(covariance, centres[own], weights[own]))
            total += self.predict(Expanded([stage]), rows)
        return total


def _rigid_components(positions: Array) -> Array:
    """The Cartesian components that best pin a molecule's translations and rotations."""
    centred = positions - positions.mean(axis=0)
    motions = np.concatenate(
        [np.tile(np.eye(3), len(centred)), (centred @ _GENERATORS).reshape(3, -1) / (centred.std() + 1e-12)]
    )
    return qr(motions, mode="r", pivoting=True, check_finite=False)[1][: {1: 3, 2: 5}.get(len(centred), 6)]


_GENERATORS = np.cross(np.eye(3)[:, None], np.eye(3))
