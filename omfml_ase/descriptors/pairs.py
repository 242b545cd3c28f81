"""One molecule, described by a function of each distance between two of its atoms."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from omfml_ase.descriptors.base import Pullback, SmoothDescriptor
from qc_gen.base.frames import Array, Frames


@cache
def incidence(size: int) -> Array:
    """The (pairs, atoms) matrix that turns positions into r_i - r_j for i < j, in the order of `np.triu_indices`."""
    first, second = np.triu_indices(size, 1)
    return np.eye(size)[first] - np.eye(size)[second]


def separations(positions: Array, size: int) -> tuple[Array, Array]:
    """The vectors (frames, pairs, 3) between the atoms of frames of `size` atoms, and their squared lengths."""
    vectors = incidence(size) @ positions.reshape(-1, size, 3)
    return vectors, np.square(vectors) @ _ONES


_ONES = np.ones(3)


def pair_images(permutations: Array) -> Array:
    """For atom permutations (group, atoms), the pair that each pair of the permuted frame was: (group, pairs)."""
    size = permutations.shape[1]
    first, second = np.triu_indices(size, 1)
    index = np.zeros((size, size), dtype=int)
    index[first, second] = index[second, first] = np.arange(len(first))
    return index[permutations[:, first], permutations[:, second]]


@dataclass
class PairDistances(SmoothDescriptor):
    """1/r (`inverse-distance`), log r (`log-distance`) or Z_i Z_j / r (`coulomb`) of every pair, r in Angstrom.

    The Coulomb matrix's diagonal is the same for all frames of one molecule, so it adds nothing to any distance.
    """

    name: str
    numbers: list[int]

    @cached_property
    def _strengths(self) -> Array | float:
        if self.name != "coulomb":
            return 1.0
        return np.outer(self.numbers, self.numbers)[np.triu_indices(len(self.numbers), 1)].astype(float)

    def radial(self, squares: Array) -> tuple[Array, Array]:
        """From r^2: the features x, and x'(r) / r."""
        if self.name == "log-distance":
            return 0.5 * np.log(squares), 1.0 / squares
        features = self._strengths / np.sqrt(squares)
        return features, -features / squares

    def features(self, frames: Frames) -> Array:
        return self.linearize(frames)[0]

    def linearize(self, frames: Frames) -> tuple[Array, Pullback]:
        size = len(self.numbers)
        vectors, squares = separations(frames.positions, size)
        features, slopes = self.radial(squares)
        return features, lambda gradient: (incidence(size).T @ ((gradient * slopes)[..., None] * vectors)).reshape(
            -1, 3
        )

    def pair_gradients(self, frames: Frames) -> Array:
        """Each feature's gradient by its first atom, (frames, pairs, 3). The second atom's is its negative."""
        vectors, squares = separations(frames.positions, len(self.numbers))
        return self.radial(squares)[1][..., None] * vectors

    def pushforward(self, frames: Frames, displacements: Array) -> Array:
        return np.vecdot(self.pair_gradients(frames), separations(displacements, len(self.numbers))[0])

    def hessian(self, frame: Frames, gradient: Array, curvature: Array) -> Array:
        """The (3 atoms, 3 atoms) Hessian of a function whose first and second derivatives by the features are given."""
        size = len(self.numbers)
        (vectors,), (squares,) = separations(frame.positions, size)
        slopes, signs = self.radial(squares)[1], incidence(size)
        jacobian = (signs[:, :, None] * (slopes[:, None] * vectors)[:, None, :]).reshape(len(signs), -1)
        # x'(r) / r falls as r^-power, so its gradient is -power (x' / r) vector / r^2.
        power = 2 if self.name == "log-distance" else 3
        bends = np.eye(3) - power * vectors[:, :, None] * vectors[:, None, :] / squares[:, None, None]
        own = np.einsum("pi,pj,pab->iajb", signs, signs, (gradient * slopes)[:, None, None] * bends, optimize=True)
        return jacobian.T @ curvature @ jacobian + own.reshape(3 * size, 3 * size)
