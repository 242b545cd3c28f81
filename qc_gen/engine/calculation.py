"""The PySCF levels of one frame in one basis, with all that they can share computed once."""

from collections.abc import Collection
from typing import Any

import numpy as np
from ase.units import Bohr, Hartree

from qc_gen.base.frames import Array
from qc_gen.engine import correlation
from qc_gen.engine.molecule import molecule
from qc_gen.engine.orbitals import frontier
from qc_gen.engine.reference import converged_scf, integrals, scf_gradient
from qc_gen.engine.stages import Stages
from qc_gen.jobs import Job
from qc_gen.levels import CORRELATED, EXCITED, ORBITAL_PROPERTIES, Level, of_root, root

# Atomic units. The error of a central difference at this field is about 1e-5 e A.
FIELD = 1e-3

Field = tuple[float, ...] | None


class Calculation:
    """Labels of one job. Methods take and give atomic units, apart from `values` and the forces."""

    def __init__(self, job: Job, memory: int) -> None:
        self.stages, self._job, self._memory = Stages(), job, memory

    def values(self, level: Level, names: Collection[str]) -> dict[str, Any]:
        """The properties among `names` other than forces."""
        values = self._excitations(level, names) if level.method in EXCITED else {}
        if "energy" in names:
            values["energy"] = self._ground_energy(level) * Hartree + values.get("excitation", 0.0)
        if "dipole" in names:
            values["dipole"] = self._dipole(level) * Bohr
        if not set(names).isdisjoint(ORBITAL_PROPERTIES):
            values |= _frontier(self._scf(level), names)
        return values

    def forces(self, level: Level, names: Collection[str]) -> Array:
        """Minus the derivative of the level's ``energy``."""
        run, key = self.stages.run, ("gradient", level)
        if level.method in EXCITED:
            gradient, ground = self._response_gradients(level, names)
            if level.functional != "hf":  # Nearly all of the grid's response is the ground state's.
                gradient = gradient - ground + run(("gradient", level.reference), scf_gradient, self._scf(level))
        elif not self._correlated(level):
            gradient = run(key, scf_gradient, self._scf(level))
        elif level.method == "mp2":
            gradient = run(key, self._mp2(level).nuc_grad_method().kernel)
        else:
            gradient = run(key, correlation.cc_gradient, self._ccsd(level), level)
        return -gradient * Hartree / Bohr

    def excitation_forces(self, level: Level, names: Collection[str]) -> Array:
        """Minus the derivative of the level's ``excitation``."""
        excited, ground = self._response_gradients(level, names)
        return (ground - excited) * Hartree / Bohr

    def _response_gradients(self, level: Level, names: Collection[str]) -> tuple[Array, Array]:
        from qc_gen.engine.excited import response_gradients

        return self.stages.run(("gradient", level), response_gradients, self._states(level, names))

    def _molecule(self, level: Level) -> Any:
        return self.stages.run(("molecule", level.cart), molecule, self._job, level, self._memory)

    def _scf(self, level: Level, field: Field = None) -> Any:
        mol = self._molecule(level)
        eri = None if level.df else self.stages.run(("integrals", level.cart), integrals, mol)
        return self.stages.run((level.reference, field), converged_scf, mol, level, eri, field)

    def _correlated(self, level: Level) -> bool:
        return level.method in CORRELATED and correlation.has_correlation(self._molecule(level), level)

    def _mp2(self, level: Level, field: Field = None) -> Any:
        amplitudes = not field and "forces" in dict(self._job.requests)[level.name]
        return self.stages.run((level, field), correlation.mp2, self._scf(level, field), level, amplitudes)

    def _ccsd(self, level: Level, field: Field = None) -> correlation.Cluster:
        return self.stages.run((level.sibling("ccsd"), field), correlation.ccsd, self._scf(level, field), level)

    def _ground_energy(self, level: Level, field: Field = None) -> float:
        if not self._correlated(level):
            return self._scf(level, field).e_tot
        if level.method == "mp2":
            return self._mp2(level, field).e_tot
        cluster = self._ccsd(level, field)
        if level.method == "ccsd(t)":
            return cluster.solver.e_tot + self.stages.run((level, field), correlation.triples, cluster)
        return cluster.solver.e_tot

    def _dipole(self, level: Level) -> Array:
        """About the origin. Under correlation it is the derivative of the energy by a field, so the orbitals relax."""
        if not self._correlated(level):
            return self._scf(level).dip_moment(unit="AU", verbose=0)
        energies = np.zeros((2, 3))
        for side, axis in np.ndindex(2, 3):
            field = tuple((-1) ** side * FIELD * np.eye(3)[axis])
            energies[side, axis] = self._ground_energy(level, field)
            self.stages.release((level.sibling("ccsd"), field))
        mol = self._molecule(level)
        return mol.atom_charges() @ mol.atom_coords() - (energies[0] - energies[1]) / (2 * FIELD)

    def _states(self, level: Level, names: Collection[str]) -> Any:
        from qc_gen.engine import excited

        count = max(1, *map(root, names))
        if level.method == "eom-ccsd":
            return self.stages.run(level, excited.eom_states, self._ccsd(level), level, count)
        return self.stages.run(level, excited.linear_response, self._scf(level), level, count)

    def _excitations(self, level: Level, names: Collection[str]) -> dict[str, Any]:
        from qc_gen.engine.excited import oscillator_strengths

        states = self._states(level, names)
        columns = {"excitation": states.e * Hartree}
        if level.method != "eom-ccsd" or any(name.startswith("oscillator_strength") for name in names):
            columns["oscillator_strength"] = self.stages.run(("strengths", level), oscillator_strengths, states, level)
        numbers = range(1, max(1, *map(root, names)) + 1)
        return {of_root(name, number): column[number - 1] for name, column in columns.items() for number in numbers}


def _frontier(solver: Any, names: Collection[str]) -> dict[str, Any]:
    mol = solver.mol
    coefficients = np.hstack(solver.mo_coeff) if mol.spin else solver.mo_coeff
    owners = np.repeat(np.arange(mol.natm), np.diff(mol.aoslice_by_atom()[:, 2:]).ravel())
    energies, filled = np.ravel(solver.mo_energy), np.ravel(solver.mo_occ) > 0
    return frontier(names, energies, filled, coefficients, solver.get_ovlp(), owners)
