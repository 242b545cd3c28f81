"""What `sample` starts from: a file, a name, SMILES, or Atoms."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ase import Atoms

from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike
from qc_gen.base.frames import Frames
from qc_gen.base.geometry import check_plausible
from qc_gen.base.read import as_frames, require_file
from qc_gen.base.trajectory import Selection, read_trajectory
from qc_gen.sampling.chemistry import SDF_SUFFIXES, SMILES_SUFFIXES, Entry, from_smiles, read_entries
from qc_gen.sampling.localorb import NAME, localorb

Source = PathLike | Atoms | Frames | Iterable[Atoms] | Iterable[str]


def read_source(source: Source, selection: Selection, seed: int = 0) -> Frames | list[Entry]:
    """The structures of `source`, or its molecules if it gives their bonds."""
    if isinstance(source, str) and not os.path.exists(source):  # noqa: PTH110 (SMILES may be too long for a path)
        name, _, count = source.lower().partition(":")
        return localorb(count, seed) if name == NAME else _from_text(source)
    if isinstance(source, str | os.PathLike):
        require_file(path := Path(source))
        if path.suffix.lower() not in SMILES_SUFFIXES + SDF_SUFFIXES:
            return read_trajectory(path, selection)
        if not (entries := list(read_entries(path))[selection.frames]):
            raise InputError(f"{path} holds no molecules. Write one SMILES per line, with a name after it.")
        return entries
    items: list = [source] if isinstance(source, Atoms | Frames) else list(source)
    if items and all(isinstance(item, str) for item in items):
        return [from_smiles(item, f"item {number},") for number, item in enumerate(items, 1)]
    frames = as_frames(source if isinstance(source, Frames) else items)
    if selection.check:
        check_plausible(frames)
    return frames


def _from_text(text: str) -> Frames | list[Entry]:
    """One of ASE's names, else SMILES. ``CO`` is so carbon monoxide, and ``smiles:CO`` methanol."""
    from ase.build import molecule
    from ase.build.molecule import extra
    from ase.collections import g2

    if (text in g2.names or text in extra) and len(atoms := molecule(text)) > 1:
        atoms.info = {"name": text, "multiplicity": 1 + round(abs(atoms.get_initial_magnetic_moments().sum()))}
        return Frames.from_atoms([Atoms(atoms.numbers, atoms.positions, info=atoms.info)])
    if re.search(r"\.[a-z][a-z0-9]{1,5}$", text):
        require_file(Path(text))
    entry = from_smiles(text.removeprefix("smiles:"))
    if entry.molecule is None:
        raise InputError(
            f"{text[:80]!r} is not a file, a name from ase.build.molecule (such as H2O or CH3OH), or valid SMILES."
        )
    return [entry]
