"""MP2, CCSD and CCSD(T) on a converged SCF, and their gradients."""

import importlib
from typing import Any

from pyscf import cc, mp
from pyscf.data.elements import chemcore

from qc_gen.base.frames import Array
from qc_gen.jobs import NoResult
from qc_gen.levels import Level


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


def ccsd(reference: Any, level: Level) -> tuple[Any, Any]:
    """A converged CCSD calculation and its integrals."""
    solver = cc.CCSD(reference, frozen=frozen_orbitals(reference.mol, level) or None)
    solver.set(conv_tol=10.0 ** (2 - level.conv), conv_tol_normt=10.0 ** (-level.conv / 2), max_cycle=level.cycles)
    solver.incore_complete = 8 * 4 * reference.mol.nao**4 < reference.max_memory * 1e6
    eris = solver.ao2mo()
    solver.kernel(eris=eris)
    if not solver.converged:
        solver.set(level_shift=0.3, iterative_damping=0.7, diis_space=12, max_cycle=3 * level.cycles)
        solver.kernel(*solver.get_init_guess(eris), eris=eris)
    if not solver.converged:
        raise NoResult(f"CCSD did not converge in {level.cycles} cycles, nor with damping and a level shift")
    return solver, eris


def triples(solver: Any, eris: Any) -> float:
    """The (T) correction."""
    return solver.ccsd_t(eris=eris)


def cc_gradient(solver: Any, eris: Any, level: Level) -> Array:
    """The CCSD or CCSD(T) gradient, from the multipliers of that very method."""
    name = ("u" if solver.mol.spin else "") + ("ccsd_t" if level.method == "ccsd(t)" else "ccsd")
    converged, *multipliers = importlib.import_module(f"pyscf.cc.{name}_lambda").kernel(
        solver, eris, solver.t1, solver.t2, max_cycle=solver.max_cycle, tol=solver.conv_tol_normt / 10, verbose=0
    )
    if not converged:
        raise NoResult(f"the lambda equations of the {level.method.upper()} gradient did not converge")
    gradients = importlib.import_module(f"pyscf{'.df' if level.df else ''}.grad.{name}").Gradients(solver)
    return gradients.kernel(solver.t1, solver.t2, *multipliers, eris=eris)
