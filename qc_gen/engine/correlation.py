"""MP2, CCSD and CCSD(T) on a converged SCF, and their gradients."""

import importlib
from typing import Any, NamedTuple

import numpy as np
from pyscf import ao2mo, cc, lib, mp
from pyscf.data.elements import chemcore

from qc_gen.base.frames import Array
from qc_gen.engine.amplitudes import Equations, Precision
from qc_gen.engine.triples import triples_energy
from qc_gen.jobs import NoResult
from qc_gen.levels import Level

# Up to this ~conv, the products of `Equations` are float32. Their rounding is far below the convergence error.
SINGLE_PRECISION_CONV = 10
# `Equations` runs only its matrix products in parallel, and PySCF nearly everything.
MOST_THREADS = 2


class Cluster(NamedTuple):
    """PySCF's CCSD object with converged amplitudes, and the integrals that gave them: PySCF's, or `Equations`."""

    solver: Any
    integrals: Any

    def pyscf_integrals(self) -> Any:
        """Those that PySCF's gradients and excited states read."""
        return self.solver.ao2mo() if isinstance(self.integrals, Equations) else self.integrals


def frozen_orbitals(mol: Any, level: Level) -> int:
    """PySCF's chemical core, less what a core potential has replaced."""
    return 0 if level.ae else min(chemcore(mol), *mol.nelec)


def has_correlation(mol: Any, level: Level) -> bool:
    """Whether there is any double excitation. There is none in H, or in He with a minimal basis."""
    (up, down), frozen = mol.nelec, frozen_orbitals(mol, level)
    movable = [min(count - frozen, mol.nao - count) for count in (up, down)]
    return sum(movable) >= 2


def mp2(reference: Any, level: Level, amplitudes: bool) -> Any:
    """A finished MP2 calculation. Its `amplitudes` are large, and only the gradient needs them."""
    solver = mp.MP2(reference, frozen=frozen_orbitals(reference.mol, level) or None)
    solver.kernel(with_t2=amplitudes)
    return solver


def ccsd(reference: Any, level: Level) -> Cluster:
    """A converged CCSD calculation: by DIIS, else with damping and a level shift."""
    solver = cc.CCSD(reference, frozen=frozen_orbitals(reference.mol, level) or None)
    solver.set(conv_tol=10.0 ** (2 - level.conv), conv_tol_normt=10.0 ** (-level.conv / 2), max_cycle=level.cycles)
    solver.incore_complete = 8 * 4 * reference.mol.nao**4 < reference.max_memory * 1e6
    if cluster := _in_memory(solver, np.float32 if level.conv <= SINGLE_PRECISION_CONV else np.float64):
        return cluster
    eris = solver.ao2mo()
    solver.kernel(eris=eris)
    if not solver.converged:
        solver.set(level_shift=0.3, iterative_damping=0.7, diis_space=12, max_cycle=3 * level.cycles)
        solver.kernel(*solver.get_init_guess(eris), eris=eris)
    if not solver.converged:
        raise NoResult(f"CCSD did not converge in {level.cycles} cycles, nor with damping and a level shift")
    return Cluster(solver, eris)


def _in_memory(solver: Any, dtype: Precision) -> Cluster | None:
    """By `Equations`, if they apply, fit and converge."""
    reference = solver._scf
    if reference.mol.spin or reference._eri is None or lib.num_threads() > MOST_THREADS:
        return None
    if Equations.memory(reference.mol.nao, solver.nocc, dtype) > 1e6 * (solver.max_memory - lib.current_memory()[0]):
        return None
    orbitals = reference.mo_coeff[:, solver.get_frozen_mask()]
    fock = orbitals.T @ reference.get_fock() @ orbitals
    equations = Equations(ao2mo.incore.full(reference._eri, orbitals), fock, solver.nocc, dtype)
    if not (solution := equations.solve(solver.conv_tol, solver.conv_tol_normt, solver.max_cycle)):
        return None
    energy, t1, t2 = solution
    t2 = t2.reshape(2 * t1.shape).transpose(0, 2, 1, 3).copy()
    return Cluster(solver.set(e_hf=reference.e_tot, e_corr=energy, t1=t1, t2=t2, converged=True), equations)


def triples(cluster: Cluster) -> float:
    """The (T) correction."""
    solver, integrals = cluster
    if isinstance(integrals, Equations):
        return triples_energy(integrals, solver.t1, solver.t2)
    return solver.ccsd_t(eris=integrals)


def cc_gradient(cluster: Cluster, level: Level) -> Array:
    """The CCSD or CCSD(T) gradient, from the multipliers of that very method."""
    solver, eris = cluster.solver, cluster.pyscf_integrals()
    name = ("u" if solver.mol.spin else "") + ("ccsd_t" if level.method == "ccsd(t)" else "ccsd")
    converged, *multipliers = importlib.import_module(f"pyscf.cc.{name}_lambda").kernel(
        solver, eris, solver.t1, solver.t2, max_cycle=solver.max_cycle, tol=solver.conv_tol_normt / 10, verbose=0
    )
    if not converged:
        raise NoResult(f"the lambda equations of the {level.method.upper()} gradient did not converge")
    gradients = importlib.import_module(f"pyscf{'.df' if level.df else ''}.grad.{name}").Gradients(solver)
    return gradients.kernel(solver.t1, solver.t2, *multipliers, eris=eris)
