"""Small molecules with labels from a closed formula, and a way to run commands."""

import numpy as np
from ase import Atoms
from ase.build import molecule
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

from omfml_ase.cli import main


def omfml(*arguments, fails=False):
    """Run a command, which must end without a traceback and with the expected status."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result


def rattled(name, count, seed=0, amplitude=0.04):
    rng, start = np.random.default_rng(seed), molecule(name)
    return [Atoms(start.numbers, start.positions + rng.normal(0, amplitude, (len(start), 3))) for _ in range(count)]


def springs(atoms, name):
    """Energy and forces of springs between all atoms, at rest in ASE's geometry of that molecule."""
    offsets = atoms.positions[:, None] - atoms.positions
    distances = np.linalg.norm(offsets, axis=2)
    stretch = distances - molecule(name).get_all_distances()
    return 5 * (stretch**2).sum(), -20 * ((stretch / (distances + np.eye(len(atoms))))[..., None] * offsets).sum(axis=1)


def turn(seed):
    return Rotation.from_rotvec(np.random.default_rng(seed).normal(size=3)).as_matrix()
