"""The bonds of a starting structure: whether a frame still has them, and which of them can turn."""

import numpy as np
from ase.data import covalent_radii
from scipy.sparse.csgraph import connected_components
from scipy.spatial import distance_matrix

from qc_gen.base.frames import Array
from qc_gen.base.geometry import CONTACT_MARGIN, bonded
from qc_gen.notices import reacted


class Bonds:
    """The bond graph of one geometry."""

    def __init__(self, numbers: Array, positions: Array) -> None:
        self._numbers, self._start, self._graph = numbers, positions.copy(), bonded(numbers, positions)
        self._cluster = connected_components(self._graph)[0] > 1
        self._pieces = self._count_pieces(positions)

    def changed(self, positions: Array) -> bool:
        """Whether a bond has broken or formed."""
        return bool(reacted(self._numbers, self._start, positions[None])[0])

    def evaporated(self, positions: Array) -> bool:
        """Whether a cluster of molecules has lost one."""
        return self._cluster and self._count_pieces(positions) > self._pieces

    def _count_pieces(self, positions: Array) -> int:
        radii = covalent_radii[self._numbers]
        return connected_components(distance_matrix(positions, positions) < radii[:, None] + radii + CONTACT_MARGIN)[0]

    def torsions(self) -> list[tuple[int, int, Array]]:
        """(atom, atom, the atoms on the smaller side) for each bond that is in no ring and ends no chain."""
        found, inner = [], self._graph.sum(axis=1) > 1
        for first, second in np.argwhere(np.triu(self._graph) & inner & inner[:, None]):
            cut = self._graph.copy()
            cut[first, second] = cut[second, first] = False
            pieces = connected_components(cut)[1]
            if pieces[first] != pieces[second]:
                found.append((first, second, min((pieces == pieces[atom] for atom in (first, second)), key=np.sum)))
        return found
