"""Many geometries and their labels, held in a few flat arrays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, SupportsIndex

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from qc_gen.base.errors import FrameError, InputError, located
from qc_gen.base.geometry import make_whole
from qc_gen.base.keys import PLAIN_LABELS, STATE, array_column, by_key, info_column, is_label, require_finite

Array = NDArray[Any]

# Per-atom data of ASE's that is not kept among `Frames.arrays`.
_GEOMETRY = ("numbers", "positions")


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

    @classmethod
    def from_atoms(cls, images: Iterable[Atoms], *, labels: bool = True, whole: bool = True) -> "Frames":
        """Frames from ASE's Atoms. No calculation is started, and constraints are ignored.

        Parameters
        ----------
        labels
            Take `info`, the real-valued `arrays`, and the energy, forces and dipole that a calculator holds for these
            positions. Otherwise take only the geometry, charge and multiplicity.
        whole
            Join molecules that are wrapped across a periodic cell, and refuse truly periodic systems.
        """
        images = list(images)
        if not images:
            raise InputError("There are no frames. Give at least one.")
        if strangers := [image for image in images if not isinstance(image, Atoms)]:
            raise InputError(f"Frames must be ase.Atoms objects, not {type(strangers[0]).__name__}.")
        numbers = [image.arrays["numbers"] for image in images]
        sizes = np.fromiter(map(len, numbers), int, len(images))
        if not sizes.all():
            raise FrameError(sizes.argmin(), "there are no atoms. Remove the frame.")
        positions = np.concatenate([image.arrays["positions"] for image in images])
        frames = cls(np.concatenate(numbers), positions, np.concatenate([[0], np.cumsum(sizes)]))
        require_finite("a position", positions, frames.owners)
        frames._fill(images, labels)
        if whole and np.concatenate([image.pbc for image in images]).any():
            return frames.whole(periodic_cells(images))
        return frames

    def _fill(self, images: Sequence[Atoms], labels: bool) -> None:
        if labels:
            infos, arrays = zip(*map(_values, images), strict=True)
            per_atom = {key: array_column(key, values, self.sizes) for key, values in by_key(arrays).items()}
            self.arrays = {key: column for key, column in per_atom.items() if column is not None}
        else:
            infos = tuple(image.info for image in images)
        self.info = {key: info_column(key, values) for key, values in by_key(infos).items() if labels or key in STATE}

    @classmethod
    def concatenate(cls, parts: Sequence["Frames"]) -> "Frames":
        """The frames of all `parts`, one after another. A key that a part lacks is missing in its frames."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.positions for part in parts]),
            np.concatenate([[0], np.cumsum(np.concatenate([part.sizes for part in parts]))]),
            _joined([part.info for part in parts], [len(part) for part in parts]),
            _joined([part.arrays for part in parts], [len(part.numbers) for part in parts]),
        )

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

    @property
    def charges(self) -> Array:
        """Each frame's total charge; 0 where none is stated."""
        if "charge" not in self.info:
            return np.zeros(len(self), dtype=int)
        return np.nan_to_num(self.info["charge"]).astype(int)

    @property
    def multiplicities(self) -> Array:
        """Each frame's spin multiplicity; the lowest possible where none is stated."""
        lowest = 1 + (np.add.reduceat(self.numbers, self.offsets[:-1], dtype=int) - self.charges) % 2
        if "multiplicity" not in self.info:
            return lowest
        return np.where(np.isnan(self.info["multiplicity"]), lowest, self.info["multiplicity"]).astype(int)

    @property
    def open_shell(self) -> bool:
        """Whether any frame has unpaired electrons."""
        return bool((self.multiplicities > 1).any())

    @property
    def extensive(self) -> set[str]:
        """The imported properties that are declared to be sums over atoms, by ``extensive="NAME ..."`` in `info`."""
        return {name for text in set(map(str, self.info.get("extensive", ()))) for name in text.lower().split()}

    def has(self, key: str) -> Array:
        """Which frames have the label `key`, in `info` or in `arrays`."""
        column = self.arrays[key][self.offsets[:-1]] if key in self.arrays else self.info.get(key)
        return np.zeros(len(self), dtype=bool) if column is None else ~np.isnan(column.reshape(len(self), -1)[:, 0])

    def span(self, index: SupportsIndex) -> slice:
        """The atoms of one frame."""
        return slice(self.offsets[index], self.offsets[int(index) + 1])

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

    def section(self, span: slice) -> tuple["Frames", slice]:
        """A copy of some consecutive frames, and where their atoms are among these."""
        return self.take(np.arange(span.start, span.stop)), slice(self.offsets[span.start], self.offsets[span.stop])

    def keep(self, atoms: Array) -> "Frames":
        """These frames with only the atoms where the (atoms,) mask is true."""
        offsets = np.concatenate([[0], np.cumsum(atoms)])[self.offsets]
        if not np.diff(offsets).all():
            raise FrameError(np.diff(offsets).argmin(), "no real atom is left. Check the selection and the elements.")
        arrays = {key: values[atoms] for key, values in self.arrays.items()}
        return Frames(self.numbers[atoms], self.positions[atoms], offsets, dict(self.info), arrays)

    def batches(self, pairs: int = 2**18) -> Iterator[tuple[Array, Array]]:
        """Frames of equal size, about `pairs` atom pairs at a time: their (n,) indices and (n, size) atoms."""
        sizes = self.sizes
        for size in np.unique(sizes):
            same, step = np.flatnonzero(sizes == size), max(1, pairs // size**2)
            for start in range(0, len(same), step):
                indices = same[start : start + step]
                yield indices, self.offsets[indices, None] + np.arange(size)

    def whole(self, cells: Array) -> "Frames":
        """These frames after `make_whole`, in (frames, 3, 3) `cells` whose rows are zero where not periodic."""
        positions, periodic = self.positions.copy(), np.abs(cells).sum(axis=2) > 0
        for indices, atoms in self.batches():
            kinds = periodic[indices] @ (1, 2, 4)
            for kind in np.unique(kinds[kinds > 0]):
                some, rows = indices[kinds == kind], atoms[kinds == kind]
                with located(some):
                    positions[rows] = make_whole(self.numbers[rows], positions[rows], cells[some], periodic[some[0]])
        return replace(self, positions=positions)

    def values(self, index: SupportsIndex) -> tuple[dict[str, Any], dict[str, Array]]:
        """The info and the arrays that one frame has. Whole numbers other than labels are given as int."""
        info = {}
        for key, column in self.info.items():
            value = column[index]
            if column.dtype == object:
                if value is not None:
                    info[key] = value
            elif column.ndim > 1:
                if not np.isnan(value).all():
                    info[key] = value.copy()
            elif value == value:  # not NaN
                info[key] = int(value) if not is_label(key) and float(value).is_integer() else float(value)
        arrays = {key: column[self.span(index)] for key, column in self.arrays.items()}
        return info, {key: values.copy() for key, values in arrays.items() if not np.isnan(values).all()}

    def atoms(self, index: SupportsIndex) -> Atoms:
        """One frame as ASE's Atoms, with the values it has in `info` and `arrays`."""
        index = range(len(self))[index]
        info, arrays = self.values(index)
        atoms = Atoms(numbers=self.numbers[self.span(index)], positions=self.positions[self.span(index)], info=info)
        atoms.arrays.update(arrays)
        return atoms


def periodic_cells(images: Sequence[Atoms]) -> Array:
    """The (frames, 3, 3) cells of `images`, with rows of zeros for the directions that are not periodic."""
    return np.array([image.cell.array for image in images]) * np.array([image.pbc for image in images])[:, :, None]


def _values(image: Atoms) -> tuple[dict[str, Any], dict[str, Array]]:
    """The per-frame and per-atom values of `image`, with those that ASE moved into a calculator."""
    info, arrays = image.info, {key: value for key, value in image.arrays.items() if key not in _GEOMETRY}
    # A calculator may be shared by many frames, or the atoms may have moved since it ran.
    computed = getattr(image.calc, "atoms", None)
    if computed is not None and np.array_equal(computed.positions, image.positions):
        results = {key: value for key, value in getattr(image.calc, "results", {}).items() if key in PLAIN_LABELS}
        if "forces" in results:
            arrays.setdefault("forces", np.asarray(results.pop("forces")))
        info = results | info
    return info, arrays


def _joined(parts: Sequence[dict[str, Array]], lengths: Sequence[int]) -> dict[str, Array]:
    """The columns of several `parts`, end to end."""
    joined, ends = {}, np.cumsum(lengths)
    for key in dict.fromkeys(key for part in parts for key in part):
        pieces = {end: part[key] for end, part in zip(ends, parts, strict=True) if key in part}
        shapes = {piece.shape[1:] for piece in pieces.values()}
        numeric = len(shapes) == 1 and all(piece.dtype != object for piece in pieces.values())
        if not numeric and is_label(key):
            raise InputError(f"{key} has not the same count of numbers in all frames. Correct or remove the key.")
        joined[key] = np.full((ends[-1], *shapes.pop()), np.nan) if numeric else np.full(ends[-1], None)
        for end, piece in pieces.items():
            if not numeric and piece.dtype != object:
                piece = np.fromiter((None if np.isnan(value).all() else value for value in piece), object, len(piece))
            joined[key][end - len(piece) : end] = piece
    return joined
