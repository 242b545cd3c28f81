"""An energy in closed form, and rotations."""

import numpy as np
from ase.build import molecule
from scipy.spatial.transform import Rotation


def springs(atoms, name):
    """Energy and forces of springs between all atoms, at rest in ASE's geometry of that molecule."""
    offsets = atoms.positions[:, None] - atoms.positions
    distances = np.linalg.norm(offsets, axis=2)
    stretch = distances - molecule(name).get_all_distances()
    return 5 * (stretch**2).sum(), -20 * ((stretch / (distances + np.eye(len(atoms))))[..., None] * offsets).sum(axis=1)


def turn(seed):
    return Rotation.from_rotvec(np.random.default_rng(seed).normal(size=3)).as_matrix()
