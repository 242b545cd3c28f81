"""What a model knows: which molecules, in which atom order, and which geometries of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase.data import chemical_symbols
from ase.symbols import Symbols

from omfml_ase.baseline import Baseline
from omfml_ase.descriptors.pairs import pair_images, separations
from omfml_ase.graph import graph_key, matches
from omfml_ase.parallel import spans
from qc_gen.base.errors import FrameError
from qc_gen.base.frames import Array, Frames
from qc_gen.base.geometry import bonded

FAR = "it is far from every training frame"
# A composition is refused where the references that no label fixes could be off by more than this, in eV.
_BLIND_LIMIT = 0.5


def formula(numbers: Array) -> str:
    """The chemical formula, in Hill order."""
    return str(Symbols(numbers).get_chemical_formula())


def _pair(numbers: Array, first: int, second: int) -> str:
    return " and ".join(f"{chemical_symbols[numbers[atom]]}{atom}" for atom in (first, second))


@dataclass(eq=False)
class OneMolecule:
    """A molecule whose atoms the descriptor takes in a fixed order, with a range for each distance.

    Attributes
    ----------
    bonds : (atoms, atoms)
    typical, lower, upper : (pairs,)
        Squared distances: their geometric mean in the training frames, and the range that is accepted.
    ceiling
        The highest energy that is accepted. It notices a hot molecule before any one distance leaves its range.
    """

    numbers: Array
    bonds: Array
    typical: Array
    lower: Array
    upper: Array
    ceiling: float | None = None

    def inside(self, frames: Frames) -> Array:
        """For frames in this atom order: whether every distance is in its range."""
        squares = separations(frames.positions, len(self.numbers))[1]
        return np.logical_and.reduce((squares > self.lower) & (squares < self.upper), axis=1)

    def arrange(self, frames: Frames) -> tuple[Array, Array]:
        """The order (atoms,) that puts the frames' atoms as the descriptor takes them, and which frames are outside."""
        size = len(self.numbers)
        other = frames.sizes != size
        if not other.any():
            other = (np.sort(frames.numbers.reshape(-1, size)) != np.sort(self.numbers)).any(axis=1)
        if other.any():
            found = formula(frames.numbers[frames.span(other.argmax())])
            cause = f"the molecule is {found}, and the model is for {formula(self.numbers)}. Train a model for it."
            raise FrameError(other.argmax(), cause)
        numbers, positions = frames.numbers.reshape(-1, size), frames.positions.reshape(-1, size, 3)
        orders = np.tile(np.arange(size), (len(frames), 1))
        inside = (numbers == self.numbers).all(axis=1)
        for span in spans(len(frames), max(1, 2**16 // size**2)):
            inside[span] &= self.inside(Frames.of_molecule(self.numbers, positions[span]))
            lost = span.start + np.flatnonzero(~inside[span])
            if len(lost):
                orders[lost] = self.best_orders(numbers[lost], positions[lost])
                moved = np.take_along_axis(positions[lost], orders[lost, :, None], axis=1)
                inside[lost] = self.inside(Frames.of_molecule(self.numbers, moved))
        return (orders + frames.offsets[:-1, None]).ravel(), ~inside

    def best_orders(self, numbers: Array, positions: Array) -> Array:
        """For (frames, atoms) numbers: of the orders that match the bonds, the one nearest the typical geometry."""
        size = len(self.numbers)
        orders = np.empty_like(numbers)
        orders[:, np.argsort(self.numbers, kind="stable")] = np.argsort(numbers, axis=1, kind="stable")
        logs = np.log(separations(positions, size)[1] + 1e-12)
        frames_of: dict[tuple[bytes, bytes], list[int]] = {}
        for index, bonds in enumerate(bonded(numbers, positions)):
            frames_of.setdefault(graph_key(numbers[index], bonds), []).append(index)
        for key, indices in frames_of.items():
            candidates = matches(graph_key(self.numbers, self.bonds), key)
            if len(candidates):
                # Permuting keeps the length of `logs`, so the nearest image has the greatest overlap.
                typical = np.log(self.typical)[pair_images(np.argsort(candidates, axis=1))]
                orders[indices] = candidates[np.round(logs[indices] @ typical.T, 9).argmax(axis=1)]
        return orders

    def complaint(self, frame: Frames) -> str:
        """Why one frame is outside, with the caller's atom indices."""
        order = self.arrange(frame)[0]
        (squares,) = separations(frame.positions[order], len(order))[1]
        excess = np.maximum(squares / self.upper, self.lower / (squares + 1e-12))
        if excess.max() < 1:
            return FAR + ", in shape or in energy" * (self.ceiling is not None)
        worst = excess.argmax()
        first, second = order[np.array(np.triu_indices(len(order), 1))[:, worst]]
        return (
            f"atoms {_pair(frame.numbers, first, second)} (counted from 0) are {squares[worst] ** 0.5:.2f} A apart, "
            f"and the model knows {self.lower[worst] ** 0.5:.2f} to {self.upper[worst] ** 0.5:.2f} A"
        )

    def blindness(self, frames: Frames) -> Array | float:
        """The error, in eV, that references which no label fixes may add: none, for one molecule."""
        return 0.0


@dataclass(eq=False)
class Compounds:
    """Molecules of some elements, for descriptors that take atoms in any order.

    Attributes
    ----------
    closest : (elements, elements)
        The least accepted distance.
    only : (elements,) or None
        The composition, if the training frames had just one. Where `multiples` is set, its multiples are known too.
    blind : (directions, elements)
        Changes of composition that some level's labels never show, each times the error that it may bring, in eV.
    """

    elements: list[int]
    closest: Array
    only: Array | None
    multiples: bool
    blind: Array

    @cached_property
    def _counter(self) -> Baseline:
        return Baseline(self.elements, "sum")

    def inside(self, frames: Frames) -> Array:
        """Whether no two atoms are too close."""
        inside = np.ones(len(frames), dtype=bool)
        for indices, atoms in frames.batches():
            inside[indices] = self._ratios(frames, atoms).min(axis=(1, 2)) > 1
        return inside

    def _ratios(self, frames: Frames, atoms: Array) -> Array:
        """Each distance over the least accepted one, for (frames, size) atoms."""
        positions, kinds = frames.positions[atoms], np.searchsorted(self.elements, frames.numbers[atoms])
        distances = np.linalg.norm(positions[:, :, None] - positions[:, None], axis=-1)
        return distances / self.closest[kinds[:, :, None], kinds[:, None]] + np.diag(np.full(atoms.shape[1], np.inf))

    def arrange(self, frames: Frames) -> tuple[Array, Array]:
        """The atoms' order, which stays, and which frames are outside."""
        strange = ~np.isin(frames.numbers, self.elements)
        if strange.any():
            known = ", ".join(chemical_symbols[element] for element in self.elements)
            found = chemical_symbols[frames.numbers[strange.argmax()]]
            cause = f"the molecule holds {found}, and the model knows only {known}. Add such molecules and train again."
            raise FrameError(frames.owners[strange.argmax()], cause)
        if self.only is not None:
            copies = np.maximum(frames.sizes // self.only.sum(), 1)[:, None] if self.multiples else 1
            other = (self._counter.design(frames) != copies * self.only).any(axis=1)
            if other.any():
                found, own = formula(frames.numbers[frames.span(other.argmax())]), np.repeat(self.elements, self.only)
                cause = f"the molecule is {found}, and the model is for {formula(own)}. Train a model for it."
                raise FrameError(other.argmax(), cause)
        return np.arange(len(frames.numbers)), ~self.inside(frames) | (self.blindness(frames) > _BLIND_LIMIT)

    def complaint(self, frame: Frames) -> str:
        """Why one frame is outside."""
        if self.blindness(frame) > _BLIND_LIMIT:
            return f"some level has no labels that fix the reference energies of {formula(frame.numbers)}"
        (ratios,) = self._ratios(frame, np.arange(len(frame.numbers))[None])
        if ratios.min() > 1:
            return FAR
        first, second = np.unravel_index(ratios.argmin(), ratios.shape)
        return f"atoms {_pair(frame.numbers, int(first), int(second))} (counted from 0) are closer than the model knows"

    def blindness(self, frames: Frames) -> Array | float:
        """The error, in eV, that references which no label fixes may add."""
        return np.linalg.norm(self._counter.design(frames) @ self.blind.T, axis=1)


Domain = OneMolecule | Compounds
