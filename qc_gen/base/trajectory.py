"""Molecules from a trajectory of any length: a range of frames, a selection of atoms, or one molecule per residue."""

import re
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from qc_gen.base.chunks import Chunk
from qc_gen.base.elements import stated_elements
from qc_gen.base.errors import FrameError, InputError
from qc_gen.base.files import PathLike, format_suffix
from qc_gen.base.frames import Array, Frames
from qc_gen.base.geometry import check_plausible
from qc_gen.base.keys import STATE
from qc_gen.base.read import UNLABELLED, check_range, followed, isolated, read_chunks, require_file
from qc_gen.base.topology import Molecules, open_universe, read_universe, select_molecules, universe_of
from qc_gen.base.xyz import holds_xyz

MAX_HELD_ATOMS = 50_000_000
_INDICES = re.compile(r"\s*\d+(-\d+)?([\s,]+\d+(-\d+)?)*\s*")


@dataclass(frozen=True)
class Selection:
    """What to take from a trajectory.

    Attributes
    ----------
    topology
        A file that names the atoms (TPR, PRMTOP, PSF, GRO, PDB, ...), for formats that hold only coordinates.
    select
        Atom indices from 0 with inclusive ranges (``0-11,15``), or an MDAnalysis selection (``resname BNZ``).
    per_residue
        Take each residue of the selection as a molecule of its own.
    elements
        Atom name -> symbol, where names mislead. The symbol X marks a virtual site, and those are dropped.
    start, stop, stride
        Frames counted from 0; `stop` is the first one left out.
    charge, multiplicity
        Those of the selected molecule, in place of what the file says.
    check
        Refuse a trajectory whose first frames are all implausible (see `check_plausible`).
    """

    topology: PathLike | None = None
    select: str | None = None
    per_residue: bool = False
    elements: Mapping[str, str] = field(default_factory=dict)
    start: int = 0
    stop: int | None = None
    stride: int = 1
    charge: int | None = None
    multiplicity: int | None = None
    check: bool = True

    @property
    def frames(self) -> slice:
        """The range of frames."""
        return slice(self.start, self.stop, self.stride)


def stream_trajectory(
    path: PathLike, selection: Selection, keys: Collection[str] | None = UNLABELLED
) -> Generator[Chunk, None, None]:
    """Yield the selected molecules, whole, in chunks of bounded size, with at least these `keys` (None for all)."""
    for number, chunk in enumerate(followed(_selected(Path(path), selection, keys), path)):
        with chunk.located(path):
            frames = isolated(chunk)
            if selection.check and number == 0:
                _check_start(frames)
        stated = {key: getattr(selection, key) for key in STATE if getattr(selection, key) is not None}
        frames.info |= {key: np.full(len(frames), float(value)) for key, value in stated.items()}
        yield chunk._replace(frames=frames, cells=None)


def read_trajectory(path: PathLike, selection: Selection) -> Frames:
    """All the selected molecules at once, without labels. Their info has `frame`, and `residue` where it applies."""
    parts, atoms = [], 0
    for chunk in stream_trajectory(path, selection):
        parts.append(chunk.tagged())
        if (atoms := atoms + len(chunk.frames.numbers)) > MAX_HELD_ATOMS:
            raise InputError(
                f"{path} gives over {MAX_HELD_ATOMS:,} atoms in all. Use a stride or a narrower selection."
            )
    return Frames.concatenate(parts)


def _check_start(frames: Frames) -> None:
    """Wrong units or atom names spoil every frame. A few odd frames are left for the caller to judge."""
    faults = []
    samples = np.unique(np.linspace(0, len(frames) - 1, 4, dtype=int))
    for index in samples:
        try:
            return check_plausible(frames.take([index]))
        except FrameError as error:
            faults.append(error)
    raise faults[0]


def _selected(path: Path, selection: Selection, keys: Collection[str] | None) -> Iterator[Chunk]:
    """The selected atoms, from whichever reader suits the file."""
    topology = Path(selection.topology) if selection.topology else None
    # ASE makes elements of these formats' atom names letter by letter: tungsten of the virtual site MW.
    named = format_suffix(path) in (".gro", ".pdb")
    by_name = selection.select is not None and (named or not _INDICES.fullmatch(selection.select))
    require_file(path)
    own_reader = holds_xyz(path) or path.suffix.lower() in (".traj", ".db")
    if own_reader or not (topology or by_name or selection.per_residue or selection.elements):
        if selection.per_residue and not topology:
            raise InputError(f"{path} has no residues. Give a topology that names them (GRO, PDB, TPR, PRMTOP, PSF).")
        chunks = read_chunks(path, selection.frames, keys, None if topology else selection.elements)
        return _cut(chunks, selection, path) if topology or selection.select is not None else chunks
    require_file(topology or path)
    check_range(selection.frames)
    universe = open_universe(topology, path) if topology else open_universe(path)
    atoms = _atoms(selection.select, len(universe.atoms))
    molecules = select_molecules(universe, atoms, selection.per_residue, stated_elements(selection.elements))
    return read_universe(universe, molecules, selection.frames, path)


def _atoms(select: str | None, total: int) -> str | Array:
    """A selection as indices if it is written so, else as text for MDAnalysis."""
    if select is None or not _INDICES.fullmatch(select):
        return "all" if select is None else select
    ranges = [(int(first), int(last or first)) for first, last in re.findall(r"(\d+)(?:-(\d+))?", select)]
    if any(not first <= last < total for first, last in ranges):
        raise InputError(f"Cannot select {select!r}: ranges must rise, and the atoms are numbered 0 to {total - 1}.")
    return np.unique(np.concatenate([np.arange(first, last + 1) for first, last in ranges]))


def _molecules(first: Frames, selection: Selection) -> Molecules:
    """The selection within the one frame `first`."""
    total = len(first.numbers)
    if selection.topology:
        require_file(Path(selection.topology))
        universe = open_universe(Path(selection.topology))
        atoms = _atoms(selection.select, len(universe.atoms))
        return select_molecules(universe, atoms, selection.per_residue, stated_elements(selection.elements))
    atoms = _atoms(selection.select, total)
    if isinstance(atoms, str):
        return select_molecules(universe_of(first.numbers, first.positions), atoms, False, {})
    return Molecules(total, atoms, first.numbers[atoms], np.array([len(atoms)]))


def _cut(chunks: Iterator[Chunk], selection: Selection, path: Path) -> Iterator[Chunk]:
    """Cut the selected atoms out of whole frames."""
    molecules = None
    for chunk in chunks:
        frames = chunk.frames
        molecules = molecules or _molecules(frames.take([0]), selection)
        if (odd := np.flatnonzero(frames.sizes != molecules.total)).size:
            cause = f"there are {frames.sizes[odd[0]]} atoms, but the selection was made among {molecules.total}."
            raise FrameError(chunk.indices[odd[0]], f"{cause} Frames and topology must hold the same atoms.", str(path))
        # The labels, charge and spin of a whole system are not those of a part.
        whole = len(molecules.sizes) == 1 and len(molecules.atoms) == molecules.total
        info = {key: values for key, values in frames.info.items() if whole or key in ("name", "time", "time_fs")}
        positions = frames.positions.reshape(len(frames), -1, 3)[:, molecules.atoms]
        part = molecules.chunk(chunk.indices, positions, info, chunk.cells)
        if not selection.topology:  # the atoms may come in another order in later frames
            part.frames.numbers = frames.numbers.reshape(len(frames), -1)[:, molecules.atoms].ravel()
        yield part._replace(done=chunk.done)
