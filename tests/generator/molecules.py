"""Small molecules, plain PySCF, and the command, for the generator's tests."""

import numpy as np
from ase import Atoms
from ase.build import molecule
from click.testing import CliRunner
from pyscf import gto

from omfml_ase.cli import main
from qc_gen import generate
from qc_gen.base.store import Store

ENERGY_TOLERANCE = 1e-5  # eV
FORCE_TOLERANCE = 1e-3  # eV/A, against central differences


def rattled(name, /, count=1, size=0.03, seed=0, **info):
    rng, start = np.random.default_rng(seed), molecule(name)
    return [Atoms(start.numbers, rng.normal(start.positions, size), info=dict(info)) for _ in range(count)]


def plain(atoms, basis, **options):
    spin = atoms.info.get("multiplicity", 1 + (atoms.numbers.sum() - atoms.info.get("charge", 0)) % 2) - 1
    geometry = list(zip(atoms.symbols, atoms.positions, strict=True))
    return gto.M(atom=geometry, basis=basis, charge=atoms.info.get("charge", 0), spin=spin, verbose=0, **options)


def tight(solver):
    solver.run(conv_tol=1e-12, conv_tol_grad=1e-7, max_cycle=200)
    assert solver.converged
    return solver


def labelled(folder, frames, levels, **options):
    """The frames of a store after a run in which nothing failed."""
    summary = generate(frames, levels, folder / "data.db", **options)
    assert not summary.failed, {name: level.failures for name, level in summary.levels.items()}
    return Store(folder / "data.db").frames()


def omfml(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def assert_same_labels(first, second):
    assert np.array_equal(first.positions, second.positions)
    for ours, theirs in ((first.info, second.info), (first.arrays, second.arrays)):
        assert set(ours) == set(theirs)
        for key in (key for key in ours if "@" in key and "seconds" not in key):
            np.testing.assert_allclose(ours[key], theirs[key], rtol=0, atol=1e-8, err_msg=key)
