"""Frames in the form that a network takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from omfml_ase.nn.convolution import near_pairs
from qc_gen.base.frames import Array, Frames

# Atoms that belong to no frame round a batch up to this. oneDNN compiles a matrix product anew for each shape.
_ROUND = 32


@dataclass
class Batch:
    """Some frames, as NumPy arrays or as tensors.

    Attributes
    ----------
    kinds : (atoms,)
        Each atom's place among the elements.
    slots, present : (frames, largest size)
        Each frame's atoms, padded; and 1 where the slot holds an atom, else 0.
    inputs : (atoms, features) or None
        Fixed features.
    pairs, shares
        As from `near_pairs`, for a network that passes messages.
    weights : (atoms,) or None
        Pooling weights that another network gave.
    groups, back
        The atoms of each element, and the order that undoes joining them, if each element has its own output network.
    """

    kinds: Any
    slots: Any
    present: Any
    inputs: Any = None
    pairs: Any = None
    shares: Any = None
    weights: Any = None
    groups: list[Any] | None = None
    back: Any = None


class Batches:
    """Works out once what does not change in training, and cuts batches from it."""

    def __init__(
        self, frames: Frames, elements: list[int], inputs: Array | None, weights: Array | None, messages: bool
    ) -> None:
        self.frames, self._inputs, self._weights = frames, inputs, weights
        self._kinds, self._count = np.searchsorted(elements, frames.numbers), len(elements)
        self._near = near_pairs(np.ascontiguousarray(frames.positions), frames.offsets) if messages else None

    def __getitem__(self, indices: Array) -> Batch:
        offsets, atoms = self.frames.offsets, self.frames.atom_indices(indices)
        if self._near is not None:
            atoms = np.resize(atoms, len(atoms) + -len(atoms) % _ROUND)
        sizes = offsets[indices + 1] - offsets[indices]
        firsts, present = np.cumsum(sizes) - sizes, np.arange(sizes.max()) < sizes[:, None]
        batch = Batch(self._kinds[atoms], firsts[:, None] + np.arange(sizes.max()) * present, present.astype(float))
        batch.inputs, batch.weights = (None if own is None else own[atoms] for own in (self._inputs, self._weights))
        if self._near is None:
            batch.groups = [np.flatnonzero(batch.kinds == kind) for kind in range(self._count)]
            batch.back = np.argsort(np.concatenate(batch.groups))
            return batch
        pairs, shares, starts = self._near
        spans = [slice(starts[index], starts[index + 1]) for index in indices]
        batch.pairs, batch.shares = (np.concatenate([own[span] for span in spans]) for own in (pairs, shares))
        batch.pairs[:, :2] += np.repeat(firsts - offsets[indices], starts[indices + 1] - starts[indices])[:, None]
        return batch
