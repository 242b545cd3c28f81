"""Coulomb matrices of different molecules, padded with zeros (Rupp et al., Phys. Rev. Lett. 108, 058301)."""

from dataclasses import dataclass

import numpy as np

from omfml_ase.descriptors.base import Descriptor
from qc_gen.base.frames import Array, Frames


@dataclass
class CoulombMatrix(Descriptor):
    """The lower triangle of Z_i Z_j / r (in Angstrom), with Z^2.4 / 2 on the diagonal.

    `sorted-coulomb` orders the rows by falling norm. That makes it jump where two rows swap, so it has no forces.
    """

    name: str
    size: int

    def refusal(self, frames: Frames) -> str | None:
        if frames.sizes.max() <= self.size:
            return None
        return f"has {frames.sizes.max()} atoms, and this model's Coulomb matrix holds {self.size}"

    def features(self, frames: Frames) -> Array:
        features = np.zeros((len(frames), self.size * (self.size + 1) // 2))
        for size in np.unique(frames.sizes):
            chosen = np.flatnonzero(frames.sizes == size)
            atoms = frames.atom_indices(chosen).reshape(-1, size)
            charges, positions = frames.numbers[atoms].astype(float), frames.positions[atoms]
            distances = np.linalg.norm(positions[:, :, None] - positions[:, None], axis=-1) + np.eye(size)
            matrices = charges[:, :, None] * charges[:, None] / distances
            matrices[:, np.arange(size), np.arange(size)] = 0.5 * charges**2.4
            order = np.broadcast_to(np.arange(size), atoms.shape)
            if self.name == "sorted-coulomb":
                order = np.argsort(-np.linalg.norm(matrices, axis=-1), axis=-1, kind="stable")
            rows, columns = np.tril_indices(size)
            features[chosen, : len(rows)] = matrices[np.arange(len(chosen))[:, None], order[:, rows], order[:, columns]]
        return features
