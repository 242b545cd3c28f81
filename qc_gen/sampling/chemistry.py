"""Structures from SMILES and SDF, through RDKit."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qc_gen.base.errors import InputError, import_extra
from qc_gen.base.frames import Frames

SMILES_SUFFIXES = (".smi", ".smiles", ".txt", ".csv")
SDF_SUFFIXES = (".sdf", ".sd", ".mol")
MAX_HEAVY_ATOMS = 200
MAX_SMILES_LENGTH = 2000
_TITLE_LINES = 20
CANDIDATES = 8
# kcal/mol by the force field: conformers higher than this above the best are no start for a thermal run.
WINDOW = 5.0


class Entry(NamedTuple):
    """One molecule of a list. `molecule` is RDKit's, or None if it could not be read."""

    name: str
    molecule: Any
    where: str


def _chem() -> Any:
    import_extra("rdkit.RDLogger", "smiles").DisableLog("rdApp.*")
    return import_extra("rdkit.Chem.AllChem", "smiles")


def from_smiles(line: str, where: str = "") -> Entry:
    """From ``SMILES`` or ``SMILES name``."""
    smiles, *name = re.split(r"[\s,]+", line.strip(), maxsplit=1)
    readable = 0 < len(smiles) <= MAX_SMILES_LENGTH and smiles.isascii()
    molecule = _chem().MolFromSmiles(smiles) if readable else None
    return Entry((name and name[0]) or smiles, molecule, f"{where} {smiles[:80]!r}".strip())


def canonical(smiles: str) -> str:
    """The one way in which RDKit writes that molecule."""
    return str(_chem().CanonSmiles(smiles))


def read_entries(path: Path) -> Iterator[Entry]:
    """The molecules of a SMILES list or an SDF file."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.suffix.lower() == ".csv":
        yield from _table_entries(path, text)
        return
    if path.suffix.lower() in SMILES_SUFFIXES:
        for number, line in enumerate(text.splitlines(), 1):
            if line.strip() and not line.lstrip().lower().startswith(("#", "smiles")):
                yield from_smiles(line, f"line {number},")
        return
    for number, block in enumerate(filter(str.strip, re.split(r"^\$\$\$\$.*\n?", text, flags=re.MULTILINE)), 1):
        name = block.partition("\n")[0].strip() or f"{path.stem}-{number}"
        yield Entry(name, _chem().MolFromMolBlock(block, removeHs=False), f"record {number}")


def _table_entries(path: Path, text: str) -> Iterator[Entry]:
    lines = text.splitlines(keepends=True)
    headers = [(index, line) for index, line in enumerate(lines[:_TITLE_LINES]) if "smiles" in line.lower()]
    if not headers:
        raise InputError(f"{path} has no column of SMILES. Start it with a header such as name,smiles.")
    # A title above the header may mention SMILES too, but has fewer cells.
    start, line = max(headers, key=lambda own: len(re.findall(r"[^,;\t]*[^,;\s][^,;\t]*", own[1])))
    rows = csv.reader(lines[start:], delimiter=max(",;\t", key=line.count))
    header = [title.strip().lower() for title in next(rows)]
    found = [place for place, title in enumerate(header) if "smiles" in title]
    named = [header.index(title) for title in ("name", "id", "title") if title in header]
    for row in filter(any, rows):
        cells = [row[place].strip() if place < len(row) else "" for place in found[:1] + named[:1]]
        yield from_smiles(",".join(cells), f"line {start + rows.line_num},")


def conformers(entry: Entry, count: int, seed: int, window: float = np.inf) -> Frames:
    """At most `count` distinct conformers, the best first. A 3D structure that came with the molecule is the first."""
    chem = _chem()
    if entry.molecule is None or not entry.molecule.GetNumAtoms():
        raise InputError("RDKit cannot read it as a molecule")
    if entry.molecule.GetNumHeavyAtoms() > MAX_HEAVY_ATOMS:
        raise InputError(f"it has more than the limit of {MAX_HEAVY_ATOMS} heavy atoms")
    molecule = chem.AddHs(entry.molecule, addCoords=True)
    if not all(numbers := [atom.GetAtomicNum() for atom in molecule.GetAtoms()]):
        raise InputError("it has a wildcard atom")
    positions = [conformer.GetPositions() for conformer in molecule.GetConformers() if conformer.Is3D()]
    if len(positions) < count:
        positions += _embedded(chem, molecule, max(count, CANDIDATES), seed, window)
    frames = Frames.of_molecule(numbers, np.array(positions[:count]))
    radicals = sum(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms())
    frames.info["name"] = np.full(len(frames), entry.name, dtype=object)
    frames.info["charge"] = np.full(len(frames), float(chem.GetFormalCharge(molecule)))
    if radicals:
        frames.info["multiplicity"] = np.full(len(frames), radicals + 1.0)
    return frames


def _embedded(chem: Any, molecule: Any, count: int, seed: int, window: float) -> list[Any]:
    if len(chem.GetMolFrags(molecule)) > 1:
        raise InputError("it has several fragments, whose arrangement is not known; give a 3D structure")
    options = chem.ETKDGv3()
    options.randomSeed = seed % 2**30 + 1
    if chem.EmbedMolecule(molecule, options) < 0:
        options.useRandomCoords, options.maxIterations = True, 50
        if chem.EmbedMolecule(molecule, options) < 0:
            raise InputError("RDKit finds no 3D structure for it")
    # Stereocentres that the input leaves open are fixed now, so that all conformers are of one isomer.
    chem.AssignStereochemistryFrom3D(molecule)
    options.pruneRmsThresh, options.clearConfs = 0.3, False
    chem.EmbedMultipleConfs(molecule, count, options)
    optimize = (
        chem.MMFFOptimizeMoleculeConfs if chem.MMFFHasAllMoleculeParams(molecule) else chem.UFFOptimizeMoleculeConfs
    )
    energies, first = np.unique(
        [round(energy, 2) for _, energy in optimize(molecule, maxIters=1000)], return_index=True
    )
    found = list(molecule.GetConformers())
    return [found[index].GetPositions() for index in first[energies <= energies[0] + window]]
