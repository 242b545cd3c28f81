"""Molecules of 3 to 137 atoms, rattled, with the tests' analytic labels."""

import sys
from pathlib import Path

import numpy as np
from rdkit import Chem
from rdkit.Chem import AllChem

from qc_gen.base.frames import Frames

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from synthetic import energy_and_forces

SMILES = {
    "hypochlorous acid": "OCl",
    "chlorofluorobenzene": "Fc1ccccc1Cl",
    "aspirin": "CC(=O)Oc1ccccc1C(=O)O",
    "chlorophyll a": "CCC1=C(C2=NC1=CC3=C(C4=C([N-]3)C(=C5C(C(C(=N5)C=C6C(=C(C(=C2)[N-]6)C=C)C)C)CCC(=O)OC/C=C(\\C)"
    "CCCC(C)CCCC(C)CCCC(C)C)C(C4=O)C(=O)OC)C)C",
}


def structure(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Atomic numbers and force-field positions. Chlorophyll's magnesium is put between its nitrogen atoms."""
    molecule = Chem.AddHs(Chem.MolFromSmiles(SMILES[name]))
    AllChem.EmbedMolecule(molecule, randomSeed=1, useRandomCoords=True)
    AllChem.UFFOptimizeMolecule(molecule, maxIters=2000)
    numbers = np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()])
    positions = molecule.GetConformer().GetPositions()
    if name == "chlorophyll a":
        return np.append(numbers, 12), np.vstack([positions, positions[numbers == 7].mean(axis=0)])
    return numbers, positions


def rattled(
    name: str, count: int, seed: int, levels: dict[str, int] | None = None, forces: tuple[str, ...] = ()
) -> Frames:
    """Frames of which each of the `levels` (low, mid, high) labels the first so many, some of them with `forces`."""
    numbers, start = structure(name)
    positions = start + np.random.default_rng(seed).normal(0, 0.05, (count, *start.shape))
    frames = Frames.of_molecule(numbers, positions)
    for level, labelled in (levels or {}).items():
        energies, own = np.full(count, np.nan), np.full(positions.shape, np.nan)
        for index in range(labelled):
            energies[index], own[index] = energy_and_forces(numbers, positions[index], level)
        frames.info[f"energy@{level}"] = energies
        if level in forces:
            frames.arrays[f"forces@{level}"] = own.reshape(-1, 3)
    return frames
