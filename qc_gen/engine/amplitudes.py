"""Closed-shell CCSD as a few large matrix products, for molecules whose integrals fit in memory.

PySCF's solver works in blocks that could be on disk, and on a small molecule spends most of its time rearranging them.
These are the T1-transformed equations of Koch et al., Chem. Phys. Lett. 228, 233 (1994). Indices ijkl are occupied,
abcd virtual and pqrs either; doubles are matrices t2[ia, jb].
"""

from typing import Any

import numpy as np
from pyscf import lib

from qc_gen.base.frames import Array

Precision = type[np.floating[Any]]


class Equations:
    """The integrals, arranged for the products that they enter.

    Parameters
    ----------
    eri : (pairs, pairs)
        (pq|rs) over the correlated orbitals, with p >= q and r >= s.
    fock : (n, n)
    dtype
        Of the products. The amplitudes, the orbital energies and the sum that gives the energy are always float64.

    Attributes
    ----------
    exchange : (n, o, v, n)
        (pc|kq) at [p, k, c, q].
    """

    def __init__(self, eri: Array, fock: Array, occupied: int, dtype: Precision) -> None:
        n, o, v = len(fock), occupied, len(fock) - occupied
        self.fock, self.o, self.v, self.dtype = fock, o, v, dtype
        self.gaps = fock.diagonal()[o:] - fock.diagonal()[:o, None]
        self._pair = pair = lib.square_mat_in_trilu_indices(n)
        self.ovov = eri[np.ix_(pair[:o, o:].ravel(), pair[:o, o:].ravel())]
        self._crossed = self._cross(self.ovov).astype(dtype)
        self._weights = 2 * self.ovov - self._cross(self.ovov)
        eri = eri.astype(dtype)
        self.exchange, self._mixed = np.empty((n, o, v, n), dtype), np.empty((n, o, v, n), dtype)
        # (pq|rs) + (ps|rq) and (pq|rs) - (ps|rq) at [pr, qs], which halve the work of the largest product.
        self._plus, self._minus = np.empty_like(eri), np.empty_like(eri)
        q, s = np.tril_indices(n)
        straight, swapped = q * len(eri) + pair[:, s], s * len(eri) + pair[:, q]
        for p in range(n):
            rows, block = eri[pair[p]], slice(pair[p, 0], pair[p, p] + 1)
            first, second = rows.take(straight[: p + 1]), rows.take(swapped[: p + 1])
            self._plus[block], self._minus[block] = first + second, first - second
            self.exchange[p] = rows[o:, pair[:o]].transpose(1, 0, 2)
            self._mixed[p] = 2 * rows[:, pair[:o, o:]].transpose(1, 2, 0) - self.exchange[p]

    @staticmethod
    def memory(n: int, occupied: int, dtype: Precision) -> float:
        """The most bytes that the integrals' transformation and `solve` hold at once."""
        pairs = occupied * (n - occupied)
        return 4 * n**4 + np.dtype(dtype).itemsize * (0.75 * n**4 + 2 * pairs * n**2) + 250 * pairs**2

    def solve(self, tolerance: float, step: float, cycles: int) -> tuple[float, Array, Array] | None:
        """The correlation energy, t1 and t2, once the energy changes by under `tolerance` and they by under `step`."""
        size, denominators = self.gaps.size, -np.add.outer(self.gaps.ravel(), self.gaps.ravel())
        t1, t2 = np.zeros_like(self.gaps), self.ovov / denominators
        diis, energy = lib.diis.DIIS(incore=True), 0.0
        diis.space = 8
        for _ in range(cycles):
            singles, doubles = self._residuals(t1, t2)
            new = np.concatenate([(t1 - singles / self.gaps).ravel(), (doubles / denominators).ravel()])
            change = np.concatenate([new[:size] - t1.ravel(), (new[size:] - t2.ravel()) / 2**0.5])  # each pair once
            if not (norm := np.linalg.norm(change)) < 100:  # diverged, or NaN
                break
            new = diis.update(new, change)
            t1, t2 = new[:size].reshape(t1.shape), new[size:].reshape(t2.shape)
            last, energy = energy, self._energy(t1, t2)
            if abs(energy - last) < tolerance and norm < step:
                return energy, t1, t2
        return None

    def _energy(self, t1: Array, t2: Array) -> float:
        singles = 2 * self.fock[: self.o, self.o :].ravel() + self._weights @ t1.ravel()
        return float(np.vdot(self._weights, t2) + singles @ t1.ravel())

    def _cross(self, matrix: Array) -> Array:
        """[ia, jb] -> [ja, ib]."""
        return matrix.reshape(self.o, self.v, self.o, self.v).transpose(2, 1, 0, 3).reshape(matrix.shape)

    def _residuals(self, t1: Array, t2: Array) -> tuple[Array, Array]:
        """Of the singles, and of the doubles without the orbital energies' share."""
        o, v, n, dtype = self.o, self.v, len(self.fock), self.dtype
        bra, ket = np.eye(n), np.eye(n)
        bra[o:, :o], ket[o:, :o] = -t1.T, t1.T
        fock = bra @ (self.fock + t1.ravel().astype(dtype) @ self._mixed.reshape(n, -1, n)) @ ket
        virtual, filled = bra[o:].astype(dtype), ket[:, :o].T.astype(dtype)
        t = t2.astype(dtype)
        crossed = self._cross(t)
        u, rows = 2 * t - crossed, t.reshape(o, v, -1)
        mixed, exchange = ((filled @ each.reshape(-1, n).T).reshape(o, n, -1) for each in (self._mixed, self.exchange))
        padded = np.zeros((o * v, n, o), dtype)
        padded[:, o:] = t.reshape(-1, o, v).mT
        lifted = self._mixed.reshape(n, -1) @ padded.reshape(-1, o)
        singles = fock[o:, :o].T + (virtual @ lifted).T - (mixed[:, :o].transpose(1, 0, 2) @ rows.mT).sum(axis=0)
        singles += (u @ fock[:o, o:].ravel().astype(dtype)).reshape(o, v)

        folded = u @ self._weights.astype(dtype)
        ring = ((virtual @ exchange).reshape(t.shape) - crossed @ self._crossed / 2) @ crossed
        half = (((virtual @ mixed).reshape(t.shape) + folded / 2) @ u - ring) / 2 - self._cross(ring)
        fock -= np.diag(self.fock.diagonal())
        particles = fock[o:, o:] - (rows @ self._weights.astype(dtype).reshape(o, v, -1).mT).sum(axis=0)
        half += (t.reshape(-1, v) @ particles.T.astype(dtype)).reshape(t.shape)
        half -= ((fock[:o, :o] + lifted[:o]).T.astype(dtype) @ t.reshape(o, -1)).reshape(t.shape)
        i, j = np.tril_indices(o)
        half.reshape(o, v, o, v)[i, :, j] += self._ladders(t.reshape(o, v, o, v), virtual, filled, i, j)
        return singles, half + half.T

    def _ladders(self, t: Array, virtual: Array, filled: Array, i: Array, j: Array) -> Array:
        """(ai|bj) and both ladder terms, as (pairs i >= j, a, b), halved where i = j."""
        o, n = filled.shape
        tau = filled[i, :, None] * filled[j, None, :]
        tau[:, o:, o:] += t[i, :, j]
        tau[i == j] /= 2
        q, s = np.tril_indices(n)
        lower, upper = tau[:, q, s] / 2, tau[:, s, q] / 2
        lower[:, q == s] = upper[:, q == s] = lower[:, q == s] / 2
        signs = np.sign(np.subtract.outer(range(n), range(n))).astype(self.dtype)
        products = ((lower + upper) @ self._plus)[:, self._pair] + signs * ((lower - upper) @ self._minus)[
            :, self._pair
        ]
        holes = products[:, :o, :o].reshape(len(i), -1) @ t.transpose(0, 2, 1, 3).reshape(o * o, -1)
        return virtual @ products @ virtual.T + holes.reshape(len(i), self.v, self.v)
