"""The SCF: restricted for singlets, unrestricted otherwise, and always from PySCF's atomic guess."""

from functools import cache
from typing import Any

import numpy as np
from pyscf import scf

from qc_gen.base.frames import Array
from qc_gen.jobs import NoResult
from qc_gen.levels import Level


def integrals(mol: Any) -> Array | None:
    """The two-electron integrals, if they fit in a quarter of the memory."""
    return mol.intor("int2e", aosym="s8") if mol.nao**4 < mol.max_memory * 1e6 / 4 else None


class _StoredLongRange:
    """Keeps a range-separated functional's integrals beside the plain ones. PySCF computes them anew in every cycle."""

    mol: Any
    _eri: Array | None
    _long_range: Array | None = None

    def long_range(self, omega: float) -> Array:
        """The integrals of erf(omega r) / r, for the functional's one omega."""
        if self._long_range is None:
            with self.mol.with_range_coulomb(omega):
                self._long_range = self.mol.intor("int2e", aosym="s8")
        return self._long_range

    def get_jk(
        self,
        mol: Any = None,
        dm: Any = None,
        hermi: int = 1,
        with_j: bool = True,
        with_k: bool = True,
        omega: Any = None,
    ) -> Any:
        if self._eri is None or not omega:
            return super().get_jk(mol, dm, hermi, with_j, with_k, omega)  # type: ignore[misc]
        eri = self.long_range(omega) if omega > 0 else self._eri - self.long_range(-omega)
        return scf.hf.dot_eri_dm(eri, dm, hermi, with_j, with_k)


@cache
def _kohn_sham(unrestricted: bool) -> type:
    from pyscf import dft

    base = dft.uks.UKS if unrestricted else dft.rks.RKS
    return type(base.__name__, (_StoredLongRange, base), {})


def mean_field(mol: Any, level: Level) -> Any:
    """The level's SCF object, not yet run."""
    if level.functional == "hf":
        solver = scf.uhf.UHF(mol) if mol.spin else scf.hf.RHF(mol)
    else:
        solver = _kohn_sham(mol.spin > 0)(mol, xc=level.functional)
        solver.grids.level = level.grid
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


def scf_gradient(solver: Any, grid_response: bool = True) -> Array:
    """The derivative of the SCF energy, with that of the grid's weights and points."""
    gradients = solver.nuc_grad_method()
    if hasattr(gradients, "grid_response"):
        gradients.grid_response = grid_response
    return gradients.kernel()
