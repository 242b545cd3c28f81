"""Simulations read through MDAnalysis: which atoms are meant, what elements they are, and their coordinates."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from qc_gen.base.chunks import Chunk, batched
from qc_gen.base.elements import VIRTUAL, element_of
from qc_gen.base.errors import InputError, import_extra, located, unknown
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import require_finite

# Inside a molecule, the only names that stand for a two-letter element: CA, NA, HG and the like do not.
_TWO_LETTERS = ("Cl", "Br", "Fe", "Mg", "Zn", "Se", "Si", "Cu")


class Molecules(NamedTuple):
    """The atoms taken from each frame of a simulation, molecule after molecule.

    Attributes
    ----------
    atoms, numbers : (selected,)
        Their indices among the `total` atoms of a frame, and their elements.
    sizes : (molecules,)
    residues
        A name for each molecule; empty if the selection is taken as one.
    """

    total: int
    atoms: Array
    numbers: Array
    sizes: Array
    residues: tuple[str, ...] = ()

    def chunk(self, indices: Array, positions: Array, info: dict[str, Array], cells: Array | None) -> Chunk:
        """The molecules in (frames, selected, 3) positions, with their frames' `info` and `cells`."""
        copies = len(self.sizes)
        offsets = np.concatenate([[0], np.cumsum(np.tile(self.sizes, len(indices)))])
        frames = Frames(np.tile(self.numbers, len(indices)), positions.reshape(-1, 3), offsets)
        frames.info = {key: np.repeat(values, copies, axis=0) for key, values in info.items()}
        cells = None if cells is None else np.repeat(cells, copies, axis=0)
        return Chunk(np.repeat(indices, copies), frames, cells, residues=self.residues)


@contextmanager
def _explained(task: str) -> Iterator[None]:
    """Turn MDAnalysis's failures, which are of every kind, into one message, and silence its notes on guessing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot {task}: {' '.join(str(error).split())[:300] or type(error).__name__}") from error


def open_universe(topology: Path, trajectory: Path | None = None) -> Any:
    """MDAnalysis's view of a topology, and of a trajectory with it. Nothing is guessed."""
    files = [str(path.resolve()) for path in (topology, trajectory) if path]
    with _explained(f"read {topology}" + (f" as the topology of {trajectory}" if trajectory else "")):
        return import_extra("MDAnalysis", "trajectory").Universe(*files, to_guess=())


def universe_of(numbers: Array, positions: Array) -> Any:
    """A topology for a file that has none, with each atom named after its element."""
    universe = import_extra("MDAnalysis", "trajectory").Universe.empty(len(numbers), trajectory=True)
    for attribute in ("names", "types", "elements"):
        universe.add_TopologyAttr(attribute, [chemical_symbols[number] for number in numbers])
    universe.atoms.positions = positions
    return universe


def select_molecules(universe: Any, select: str | Array, per_residue: bool, elements: Mapping[str, int]) -> Molecules:
    """The real atoms of a selection (text, or indices), which is made once, on the first frame."""
    if not hasattr(universe.atoms, "names"):
        raise InputError(f"{universe.filename} has no atom names. Give a topology (TPR, PRMTOP, PSF, GRO or PDB).")
    names = {name.upper() for name in universe.atoms.names}
    for name in elements.keys() - names:
        raise unknown("atom name", name, sorted(names)[:200])
    with _explained(f"select {select!r}"):
        group = universe.select_atoms(select) if isinstance(select, str) else universe.atoms[select]
    numbers = _elements(group, elements)
    group, numbers = group[numbers != VIRTUAL], numbers[numbers != VIRTUAL]
    if not len(group):
        present = ", ".join(sorted(set(getattr(universe.residues, "resnames", ())))[:30])
        raise InputError(f"The selection {select!r} holds no real atoms." + (present and f" Residues: {present}."))
    if not per_residue:
        return Molecules(len(universe.atoms), group.ix, numbers, np.array([len(group)]))
    order = np.argsort(group.resindices, kind="stable")
    sizes = np.unique(group.resindices, return_counts=True)[1]
    return Molecules(len(universe.atoms), group.ix[order], numbers[order], sizes, _residue_names(group.residues))


def _residue_names(residues: Any) -> tuple[str, ...]:
    """Names such as SOL215. Where numbers repeat (segments, or wrapping at 99999), the residue's index is added."""
    kinds = getattr(residues, "resnames", ["residue"] * len(residues))
    names = [f"{kind}{'_' * kind[-1:].isdigit()}{number}" for kind, number in zip(kinds, residues.resids, strict=True)]
    if len(set(names)) < len(names):
        names = [f"{name}_{index}" for name, index in zip(names, residues.resindices, strict=True)]
    return tuple(names)


def _elements(group: Any, stated: Mapping[str, int]) -> Array:
    alone = np.bincount(group.universe.atoms.resindices)[group.resindices] == 1
    symbols, masses = getattr(group, "elements", [""] * len(group)), getattr(group, "masses", [None] * len(group))
    kinds = list(zip(group.names, symbols, masses, alone, strict=True))
    known = {kind: stated[kind[0].upper()] if kind[0].upper() in stated else _element(*kind) for kind in set(kinds)}
    return np.array([known[kind] for kind in kinds], dtype=int)


def _element(name: str, symbol: str, mass: float | None, alone: bool) -> int:
    """An atom's element from what the topology says of it. `alone`: it is a residue by itself, as ions are."""
    letters = re.sub(r"[^A-Za-z]", "", name).capitalize()
    if element_of(name) == VIRTUAL:
        return VIRTUAL
    if symbol.capitalize() in atomic_numbers:
        return atomic_numbers[symbol.capitalize()]
    if mass is not None and mass < 0.5 and not letters.startswith("H"):  # GROMACS has massless real hydrogens
        return VIRTUAL
    if alone and mass:
        return int(np.abs(atomic_masses[1:] - mass).argmin()) + 1
    # Repartitioned masses move by several units, so a mass only ever confirms a two-letter reading.
    if len(letters) > 1 and letters[:2] in atomic_numbers and letters[:2] != "He":
        number = atomic_numbers[letters[:2]]
        if abs(atomic_masses[number] - mass) < 1 if mass else (alone and len(letters) == 2) or letters in _TWO_LETTERS:
            return number
    if letters and letters[0] in "HBCNOFPSKI" and not (alone and len(letters) > 1):
        return atomic_numbers[letters[0]]
    raise InputError(
        f"Cannot tell the element of the atoms named {name!r}. State it: --element {name}=SYMBOL, "
        f"or --element {name}=X for a virtual site."
    )


def read_universe(universe: Any, molecules: Molecules, frames: slice, path: Path) -> Iterator[Chunk]:
    """Yield the selected molecules in some `frames` of the universe's trajectory, which is the file `path`."""
    with _explained(f"read coordinates from {path}"):
        trajectory = universe.trajectory
        wanted = range(len(trajectory))[frames]
        # Asked for the time, readers without one invent 1 ps a frame.
        timed = "time" in trajectory.ts.data
    try:
        for batch in batched(wanted, lambda _: len(molecules.atoms)):
            with _explained(f"read {path} at or after frame {batch[0]}; it may be damaged or cut short"):
                # By index, because plain iteration takes a damaged frame for the end of the file.
                steps = (trajectory[index] for index in batch)
                rows = [_snapshot(step, molecules.atoms, timed) for step in steps if step.has_positions]
            if rows:
                indices, times, positions, cells = map(np.array, zip(*rows, strict=True))
                with located(indices, path):
                    require_finite("a position", positions, np.arange(len(indices)))
                info = {"time_fs": times} if timed else {}
                chunk = molecules.chunk(indices, positions.astype(float), info, cells.astype(float))
                yield chunk._replace(done=(wanted.index(batch[-1]) + 1) / len(wanted))
    finally:
        trajectory.close()


def _snapshot(step: Any, atoms: Array, timed: bool) -> tuple[int, float, Array, Array]:
    """Index, time in fs (to the seven digits that single precision holds), positions and cell of one frame."""
    cell = np.zeros((3, 3)) if step.dimensions is None else step.triclinic_dimensions
    return step.frame, float(f"{1000 * step.time:.7g}") if timed else 0.0, step.positions[atoms], cell
