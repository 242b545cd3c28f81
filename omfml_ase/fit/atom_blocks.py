"""Kernel matrices with gradients, for atom-centred descriptors.

The blocks are those of `pair_blocks`, summed over the atoms i and j of the same element in the two frames. The costly
part, sum_ij g_1 J_i' J_j, is taken as sum_j (sum_i g_1 J_i)' J_j: one product per atom, not per pair of atoms.
"""

import numpy as np

from omfml_ase.covariance import Covariance, Gram, Sites
from omfml_ase.descriptors.atomic import AtomCentred
from omfml_ase.fit.pair_blocks import place
from omfml_ase.kernels import Euclidean
from omfml_ase.parallel import run_all, spans
from qc_gen.base.frames import Array, Frames


class AtomBlocks:
    """Fills the lower triangle of the matrix in which `places` (frames, 1 + 3 atoms) gives each frame's rows."""

    def __init__(self, descriptor: AtomCentred, frames: Frames, features: Array, places: Array) -> None:
        self.frames, self.features, self.places = frames, features, places
        self.sloped = places[:, 1:].max(axis=1) >= 0
        part = frames.take(np.flatnonzero(self.sloped))
        self.jacobians = descriptor.jacobian(part, places.shape[1] // 3)
        # For each element's atoms: the index of their Jacobian, or -1.
        index = np.where(self.sloped[frames.owners], np.cumsum(self.sloped[frames.owners]) - 1, -1)
        self.index = {int(element): index[frames.numbers == element] for element in np.unique(frames.numbers)}

    def __call__(self, covariance: Covariance) -> Array:
        matrix, values = np.zeros((self.places.max() + 1,) * 2), self.places[:, 0].copy()
        gram = Gram(covariance, self.frames, self.features)(self.frames, self.features)
        place(matrix, gram, values, values)
        sites = covariance.sites(self.frames, self.features)
        layouts = {element: Euclidean(kind.points) for element, kind in sites.items()}
        length = self.places.shape[1] - 1

        def fill(frame: int) -> None:
            with_values, with_gradients = np.zeros((len(values), length)), np.zeros((frame + 1, length, length))
            for element in np.unique(self.frames.numbers[self.frames.span(frame)]):
                kind = sites[element], layouts[element], self.index[element]
                self._add(covariance, frame, *kind, with_values, with_gradients)
            own = self.places[frame, 1:].copy()
            place(matrix, with_values, values, own)
            place(matrix, with_gradients.reshape(-1, length), self.places[: frame + 1, 1:].ravel(), own)

        run_all(fill, np.flatnonzero(self.sloped)[::-1])
        return matrix

    def _add(
        self,
        covariance: Covariance,
        frame: int,
        sites: Sites,
        layout: Euclidean,
        index: Array,
        with_values: Array,
        with_gradients: Array,
    ) -> None:
        """Add one element's share of the blocks between a frame's gradient and all values and earlier gradients."""
        own, factor = sites.of_frames(slice(frame, frame + 1)), covariance.factor
        points, jacobians = sites.points[own], self.jacobians[index[own]] * factor
        _, g1, g2 = covariance.kernel.profile(layout.tile(layout.lift(points), slice(None)).T.copy(), 2)
        # u[j, i] = J_i' (x_i - x_j)
        u = np.vecdot(jacobians, points[:, None]) - np.tensordot(sites.points, jacobians, (1, 2))
        np.subtract.at(with_values, sites.owners, (g1[:, None, :] @ u)[:, 0])
        earlier, flat = np.flatnonzero(index[: own.stop] >= 0), (jacobians * factor).reshape(len(points), -1)
        for span in spans(len(earlier), max(1, 2**16 // flat.shape[1])):
            others = earlier[span]
            theirs = self.jacobians[index[others]]
            v = theirs @ ((points - sites.points[others, None]) * factor).mT
            blocks = theirs @ (g1[others] @ flat).reshape(theirs.shape).mT - (v * g2[others, None]) @ u[others]
            for owner, block in zip(sites.owners[others], blocks, strict=True):
                with_gradients[owner] += block
