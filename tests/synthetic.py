"""Rattled molecules with cheap analytic labels at three levels, for tests that need no quantum chemistry."""

import numpy as np
from ase import Atoms
from ase.build import molecule
from ase.data import covalent_radii

# Level -> the stiffness of its bonds, the weight of its three-body term, and its reference energy per nuclear charge.
LEVELS = {"low": (0.85, 0.0, -270.0), "mid": (0.97, 0.8, -272.0), "high": (1.0, 1.0, -273.0)}


def energy_and_forces(numbers, positions, level="high"):
    """Morse pairs plus a term in each atom's squared density, which no sum over pairs can give."""
    stiffness, many_body, reference = LEVELS[level]
    vectors = positions[:, None] - positions
    r = np.linalg.norm(vectors, axis=-1) + 100 * np.eye(len(numbers))
    decay = np.exp(-2.0 * (r - np.add.outer(covalent_radii[numbers], covalent_radii[numbers])))
    density = np.exp(-r).sum(axis=1)
    energy = stiffness * 1.5 * (decay**2 - 2 * decay).sum() + many_body * (density**2).sum()
    slopes = stiffness * 12 * (decay - decay**2) - many_body * 2 * np.add.outer(density, density) * np.exp(-r)
    return energy + reference * numbers.sum(), -((slopes / r)[..., None] * vectors).sum(axis=1)


def dipole(numbers, positions):
    """That of charges which flow between near atoms of different elements."""
    r = np.linalg.norm(positions[:, None] - positions, axis=-1)
    return (0.2 * np.subtract.outer(numbers, numbers) * np.exp(-r)).sum(axis=1) @ positions


def label(atoms, levels=tuple(LEVELS), forces=()):
    """Give `atoms` an energy and an excitation at the `levels`, and forces at some of them."""
    for level in levels:
        energy, own = energy_and_forces(atoms.numbers, atoms.positions, level)
        atoms.info[f"energy@{level}"] = energy
        atoms.info[f"excitation@{level}"] = 5 + 0.3 * (energy - LEVELS[level][2] * atoms.numbers.sum()) / len(atoms)
        if level in forces:
            atoms.arrays[f"forces@{level}"] = own
    return atoms


def rattled(names, count, seed=0, amplitude=0.04):
    """Frames of one of ASE's molecules, or of several in turn."""
    rng = np.random.default_rng(seed)
    starts = [molecule(name) for name in ([names] if isinstance(names, str) else names)]
    frames = [starts[index % len(starts)].copy() for index in range(count)]
    for atoms in frames:
        atoms.positions += rng.normal(0, amplitude, atoms.positions.shape)
    return frames


def labelled(names, counts, forces=(), seed=0, amplitude=0.04):
    """Nested frames: each level of `counts` labels the first so many."""
    frames = rattled(names, max(counts.values()), seed, amplitude)
    return [
        label(atoms, [level for level in counts if index < counts[level]], forces) for index, atoms in enumerate(frames)
    ]


def values(frames, key="energy@high"):
    return np.array([atoms.info[key] for atoms in frames])


def chains(count, sizes=(3, 7), seed=0, counts=None):
    """Zigzags of C, N and O whose orbital sits on the most favoured atoms, and has about the energy of those.

    `counts` says how many of them each level labels; by default `high` labels all. The first level has the fractions.
    """
    rng, frames = np.random.default_rng(seed), []
    for index in range(count):
        numbers = rng.choice([6, 7, 8], rng.integers(*sizes), p=[0.6, 0.15, 0.25])
        positions = np.array([[1.2 * at, 0.7 * (at % 2), 0] for at in range(len(numbers))])
        atoms = Atoms(numbers, positions + rng.normal(0, 0.03, positions.shape))
        near = np.exp(-np.square(atoms.get_all_distances() / 1.4)) - np.eye(len(atoms))
        sites = np.array([-8.0, -6.0, -7.0])[numbers - 6] - 0.8 * near @ (numbers - 6)
        fractions = np.exp(4 * sites) / np.exp(4 * sites).sum()
        for place, (level, labelled_count) in enumerate((counts or {"high": count}).items()):
            if index < labelled_count:
                stiffness, many_body, _ = LEVELS[level]
                atoms.info[f"homo@{level}"] = stiffness * fractions @ sites - many_body
                if not place:
                    atoms.arrays[f"homo_fraction@{level}"] = fractions
        frames.append(atoms)
    return frames
