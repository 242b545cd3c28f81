"""Kohn-Sham solvers that keep what PySCF computes anew in every cycle, where memory allows."""

from collections.abc import Iterator
from typing import Any

from pyscf import dft, lib, scf

from qc_gen.base.frames import Array

# Values of basis functions per block of grid points, so that a block stays in the processor's cache.
BLOCK_VALUES = 2**19


class _StoredGrid(dft.numint.NumInt):
    """Keeps the basis functions and their gradients on the grid."""

    _points: Array | None = None
    _order = 0
    _blocks: list[tuple[Array, ...]]

    def block_loop(
        self, mol: Any, grids: Any, nao: Any = None, deriv: int = 0, max_memory: float = 2000, **options: Any
    ) -> Iterator[tuple[Array, ...]]:
        if grids.coords is None or options or deriv > 1:
            return super().block_loop(mol, grids, nao, deriv, max_memory, **options)
        if grids.coords is not self._points or deriv != self._order:
            values = (1 + 3 * deriv) * mol.nao
            if 8e-6 * values * len(grids.coords) + lib.current_memory()[0] > mol.max_memory / 2:
                return super().block_loop(mol, grids, nao, deriv, max_memory)
            unit = dft.numint.BLKSIZE
            size = unit * max(16 * lib.num_threads(), BLOCK_VALUES // (values * unit))
            blocks = super().block_loop(mol, grids, nao, deriv, blksize=size)
            self._blocks = [(functions.copy("K"), *rest) for functions, *rest in blocks]
            self._points, self._order = grids.coords, deriv
        return iter(self._blocks)


class _StoredLongRange:
    """Keeps a range-separated functional's integrals beside the plain ones."""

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


class _Restricted(_StoredLongRange, dft.rks.RKS):
    pass


class _Unrestricted(_StoredLongRange, dft.uks.UKS):
    pass


def kohn_sham(mol: Any, functional: str, grid: int) -> Any:
    """PySCF's solver on a grid of this level, not yet run."""
    solver = (_Unrestricted if mol.spin else _Restricted)(mol, xc=functional)
    solver.grids.level, solver._numint = grid, _StoredGrid()
    return solver
