"""Singlet excited states of a closed shell: TDA, TD-DFT and EOM-CCSD."""

from typing import Any

import numpy as np
from pyscf import tdscf
from pyscf.cc import eom_rccsd

from qc_gen.base.frames import Array
from qc_gen.engine.correlation import Cluster
from qc_gen.engine.davidson import EXTRA_ROOTS, UNSTABLE, lowest_roots
from qc_gen.engine.response import response_problem
from qc_gen.jobs import NoResult
from qc_gen.levels import Level


def _require_states(available: int, count: int) -> None:
    if available < count:
        raise NoResult(f"the basis gives only {available} singly excited states, and {count} were asked for")


def linear_response(reference: Any, level: Level, count: int) -> Any:
    """PySCF's TDA or TD-DFT object, holding the `count` lowest states."""
    kinds = (tdscf.rhf.TDA, tdscf.rhf.TDHF) if level.functional == "hf" else (tdscf.rks.TDA, tdscf.rks.TDDFT)
    states = kinds[level.method == "td"](reference)
    energies, filled = reference.mo_energy, reference.mo_occ > 0
    gaps = energies[~filled] - energies[filled, None]
    _require_states(gaps.size, count)
    problem = response_problem(states, gaps, count, with_b=level.method == "td")
    roots, sums, differences = lowest_roots(*problem, count, 10.0 ** (-level.conv / 2), 2 * level.cycles)
    # PySCF normalizes X.X - Y.Y to a half.
    x, y = ((sums + sign * differences).reshape(count, *gaps.shape) / 8**0.5 for sign in (1, -1))
    pairs = list(zip(x, y if level.method == "td" else [0] * count, strict=True))
    return states.set(e=roots, xy=pairs, nstates=count, converged=[True] * count)


def response_gradients(states: Any) -> tuple[Array, Array]:
    """The gradients of the lowest excited state's total energy and of the ground state's, both on a fixed grid.

    The derivatives of the two-electron integrals are most of the work. The first density that the excited state
    contracts them with is half of the ground state's, so one pass over them serves both.
    """
    excited, ground = states.nuc_grad_method(), states._scf.nuc_grad_method()
    contract = states._scf.nuc_grad_method().get_jk

    def get_jk(mol: Any, densities: tuple[Array, ...]) -> tuple[Array, Array]:
        coulomb, exchange = contract(mol, densities)
        if np.allclose(2 * densities[0], states._scf.make_rdm1()):
            matrices = 2 * coulomb[0], 2 * exchange[0]
            ground.get_jk = lambda *_: matrices
        return coulomb, exchange

    excited.get_jk = get_jk
    return excited.kernel(state=1), ground.kernel()


def eom_states(cluster: Cluster, level: Level, count: int) -> Any:
    """PySCF's EOM-CCSD object, holding the `count` lowest states and any that are degenerate with the last."""
    solver, eris = cluster.solver, cluster.pyscf_integrals()
    _require_states(solver.t1.size, count)
    states = eom_rccsd.EOMEESinglet(solver).set(conv_tol=10.0 ** (1 - level.conv), max_cycle=2 * level.cycles)
    states.kernel(nroots=count + EXTRA_ROOTS, eris=eris)
    kept = np.flatnonzero(states.e < states.e[count - 1] + 1e-4)
    if not np.asarray(states.converged)[kept].all():
        raise NoResult(f"the EOM-CCSD states did not converge in {states.max_cycle} cycles")
    if states.e[0] <= 0:
        raise NoResult(UNSTABLE)
    return states.set(e=states.e[kept], v=[states.v[index] for index in kept])


def oscillator_strengths(states: Any, level: Level) -> Array:
    """In the length gauge. For EOM-CCSD they need the left eigenvectors too."""
    strengths = states.oscillator_strength()
    if level.method == "eom-ccsd" and not states._cc.converged_lambda:
        raise NoResult("the lambda equations of the oscillator strengths did not converge")
    return strengths
