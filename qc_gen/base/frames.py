"""Many geometries and their labels, held in a few flat arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


@dataclass
class Frames:
    """Isolated molecules of any sizes, in eV and Angstrom.

    Attributes
    ----------
    numbers, positions : (atoms,), (atoms, 3)
        All frames' atoms, one frame after another.
    offsets : (frames + 1,)
        Frame i is the atoms ``offsets[i]:offsets[i + 1]``.
    info : name -> (frames, ...)
        Per-frame values, such as ``energy@mp2/cc-pvdz``. Numbers are float64, NaN where a frame has none;
        text is an object array, None where a frame has none.
    arrays : name -> (atoms, ...)
        Per-atom values, such as ``forces@mp2/cc-pvdz``, NaN where a frame has none.
    """

    numbers: Array
    positions: Array
    offsets: Array
    info: dict[str, Array] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of_molecule(cls, numbers: ArrayLike, positions: Array) -> "Frames":
        """Frames of one molecule, from its (atoms,) numbers and (frames, atoms, 3) positions."""
        count, size = positions.shape[:2]
        return cls(np.tile(numbers, count), positions.reshape(-1, 3), np.arange(count + 1) * size)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Array:
        """The number of atoms in each frame."""
        return np.diff(self.offsets)

    @property
    def owners(self) -> Array:
        """The frame that each atom belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def uniform(self) -> bool:
        """Whether every frame has the same elements in the same order."""
        size = self.offsets[1]
        return bool((self.sizes == size).all() and (self.numbers.reshape(-1, size) == self.numbers[:size]).all())

    def span(self, index: int) -> slice:
        """The atoms of one frame."""
        return slice(self.offsets[index], self.offsets[index + 1])

    def atom_indices(self, indices: ArrayLike) -> Array:
        """The atoms of the given frames, in that order."""
        indices = np.asarray(indices, dtype=int)
        sizes = self.offsets[indices + 1] - self.offsets[indices]
        return np.repeat(self.offsets[indices] - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())

    def take(self, indices: ArrayLike) -> "Frames":
        """A copy of the given frames, in that order."""
        indices = np.asarray(indices, dtype=int)
        atoms = self.atom_indices(indices)
        return Frames(
            self.numbers[atoms],
            self.positions[atoms],
            np.concatenate([[0], np.cumsum(self.offsets[indices + 1] - self.offsets[indices])]),
            {key: values[indices] for key, values in self.info.items()},
            {key: values[atoms] for key, values in self.arrays.items()},
        )
