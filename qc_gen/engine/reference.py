"""The SCF: restricted for singlets, unrestricted otherwise, and always from PySCF's atomic guess."""

from typing import Any

import numpy as np
from pyscf import scf

from qc_gen.base.frames import Array
from qc_gen.jobs import NoResult
from qc_gen.levels import Level


def integrals(mol: Any) -> Array | None:
    """The two-electron integrals, if they fit in a quarter of the memory."""
    return mol.intor("int2e", aosym="s8") if mol.nao**4 < mol.max_memory * 1e6 / 4 else None


def mean_field(mol: Any, level: Level) -> Any:
    """The level's SCF object, not yet run."""
    if level.functional == "hf":
        solver = scf.uhf.UHF(mol) if mol.spin else scf.hf.RHF(mol)
    else:
        from qc_gen.engine.functionals import kohn_sham

        solver = kohn_sham(mol, level.functional, level.grid)
    # Correlation energies, forces and orbital energies are linear in the orbital gradient, so it is converged too.
    solver.set(conv_tol=10.0**-level.conv, conv_tol_grad=10.0 ** (-level.conv / 2 - 1), max_cycle=level.cycles)
    return solver.density_fit() if level.df else solver


def converged_scf(mol: Any, level: Level, eri: Array | None, field: tuple[float, ...] | None) -> Any:
    """A converged SCF, by DIIS, else with a level shift, else by Newton's method; optionally in an electric `field`."""
    solver = mean_field(mol, level)
    solver._eri = eri
    solver._is_mem_enough = lambda: False  # PySCF is not to store what `integrals` found too large
    if field:
        core = solver.get_hcore() + np.tensordot(field, mol.intor("int1e_r"), 1)
        solver.get_hcore = lambda *_: core
    for guess in (None, _shifted, _second_order):
        # The last steps are always plain ones, which leave canonical orbitals, filled from the lowest up.
        if solver.run(guess and guess(solver)).converged:
            return solver
    raise NoResult(f"the SCF did not converge in {level.cycles} cycles, nor with a level shift or Newton's method")


def _shifted(solver: Any) -> Array:
    sturdy = solver.copy().set(level_shift=0.3, damp=0.5, diis_start_cycle=5, max_cycle=2 * solver.max_cycle)
    return sturdy.run(solver.get_init_guess()).make_rdm1()


def _second_order(solver: Any) -> Array:
    sturdy = solver.copy().newton()
    sturdy.kernel(dm0=solver.get_init_guess())
    return sturdy.make_rdm1()


def scf_gradient(solver: Any) -> Array:
    """The derivative of the SCF energy, with that of the grid's weights and points."""
    gradients = solver.nuc_grad_method()
    if hasattr(gradients, "grid_response"):
        gradients.grid_response = True
    return gradients.kernel()
