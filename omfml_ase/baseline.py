"""The part of a property that composition alone gives: per-element references, or a constant."""

from dataclasses import dataclass

import numpy as np

from omfml_ase.covariance import atom_weights
from qc_gen.base.frames import Array, Frames


@dataclass
class Baseline:
    """The columns of the linear part of a model (Eq. 1 of the o-MFML paper).

    Attributes
    ----------
    elements
        Atomic numbers, ascending.
    pooling
        `sum`: one reference energy per element. `dipole`: one charge per element. `average`: one constant.
    """

    elements: list[int]
    pooling: str

    def design(self, frames: Frames) -> Array:
        """Shape (frames * width, columns)."""
        if self.pooling == "average":
            return np.ones((len(frames), 1))
        count = len(self.elements)
        cells = frames.owners * count + np.searchsorted(self.elements, frames.numbers)
        sums = [np.bincount(cells, part, len(frames) * count) for part in atom_weights(frames, self.pooling).T]
        return np.stack(sums).reshape(-1, len(frames), count).swapaxes(0, 1).reshape(-1, count)
