"""The A and B matrices of linear response for singlets, as products with trial vectors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pyscf import ao2mo
from scipy.linalg import eigh

from qc_gen.base.frames import Array
from qc_gen.engine.davidson import EXTRA_ROOTS, Response

# Up to this many occupied-virtual pairs, it is cheaper to transform the integrals once than to contract them often.
STORED_PAIRS = 4000
POINTS_AT_ONCE = 512


class Problem(NamedTuple):
    """What `lowest_roots` needs."""

    response: Response
    diagonal: Array
    start: Array


def response_problem(states: Any, gaps: Array, count: int, with_b: bool) -> Problem:
    """For PySCF's TDA or TDDFT object, with (occupied, virtual) orbital energy differences `gaps`."""
    reference = states._scf
    if reference._eri is not None and gaps.size <= min(STORED_PAIRS, np.sqrt(reference.max_memory * 1e6 / 200)):
        return _stored(reference, gaps, count, with_b)
    product = states.gen_vind()[0]

    def response(vectors: Array) -> tuple[Array, Array]:
        if not with_b:
            return (product(vectors),) * 2
        a, minus_b = np.hsplit(product(np.hstack([vectors, np.zeros_like(vectors)])), 2)
        return a - minus_b, a + minus_b

    lowest = np.argsort(gaps.ravel())[: 2 * count + 4 * EXTRA_ROOTS]
    start = np.zeros((len(lowest), gaps.size))
    start[np.arange(len(lowest)), lowest] = 1
    return Problem(response, gaps.ravel(), start)


def _stored(reference: Any, gaps: Array, count: int, with_b: bool) -> Problem:
    """All but the functional's kernel as matrices, whose eigenvectors are a start that misses no state.

    A = gaps + 2 (ia|jb) - c (ij|ab) + 2 f, and B = 2 (ia|jb) - c (ib|ja) + 2 f, for a share c of exact exchange.
    """
    filled, (o, v) = reference.mo_occ > 0, gaps.shape
    occupied, virtual = reference.mo_coeff[:, filled], reference.mo_coeff[:, ~filled]
    is_dft = hasattr(reference, "xc")
    omega, long_range, short_range = reference._numint.rsh_and_hybrid_coeff(reference.xc) if is_dft else (0, 0, 1)

    def pairs(eri: Array) -> Array:
        return ao2mo.incore.general(eri, (occupied, virtual) * 2, compact=False).reshape(o, v, o, v)

    exchange = short_range * reference._eri
    if omega:
        exchange += (long_range - short_range) * reference.long_range(omega)
    coulomb = 2 * pairs(reference._eri).reshape(o * v, -1)
    direct = ao2mo.incore.general(exchange, (occupied, occupied, virtual, virtual), compact=False)
    a = np.diag(gaps.ravel()) + coulomb - direct.reshape(o, o, v, v).transpose(0, 2, 1, 3).reshape(o * v, -1)
    b = coulomb - pairs(exchange).transpose(0, 3, 2, 1).reshape(o * v, -1) if with_b else None
    kernel = _kernel(reference, occupied, virtual) if is_dft else np.zeros_like

    def response(vectors: Array) -> tuple[Array, Array]:
        with_a, with_f = vectors @ a, kernel(vectors)
        if b is None:
            return (with_a + with_f,) * 2
        return with_a + vectors @ b + 2 * with_f, with_a - vectors @ b

    start = eigh(a, subset_by_index=(0, min(count + 2 * EXTRA_ROOTS, o * v) - 1))[1].T
    return Problem(response, a.diagonal(), start)


def _kernel(reference: Any, occupied: Array, virtual: Array) -> Callable[[Array], Array]:
    """Rows x -> rows of 2 f x. As in PySCF, non-local correlation does not respond."""
    numint, mol, grids, memory = reference._numint, reference.mol, reference.grids, reference.max_memory / 16
    if (kind := numint._xc_type(reference.xc)) == "HF":
        return np.zeros_like
    second = numint.cache_xc_kernel(mol, grids, reference.xc, reference.mo_coeff, reference.mo_occ, max_memory=memory)
    weighted = 2 * second[2] * grids.weights

    def product(vectors: Array) -> Array:
        amplitudes = vectors.reshape(-1, virtual.shape[1]) @ virtual.T
        result, done = np.zeros_like(amplitudes), 0
        for block, _, weights, _ in numint.block_loop(mol, grids, mol.nao, int(kind != "LDA"), memory):
            functions, own = block.mT.reshape(-1, mol.nao, len(weights)), weighted[..., done : done + len(weights)]
            for start in range(0, len(weights), POINTS_AT_ONCE):
                points = np.s_[..., start : start + POINTS_AT_ONCE]
                result += _on_points(amplitudes, occupied, functions[points], own[points])
            done += len(weights)
        return (result @ virtual).reshape(vectors.shape)

    return product


def _on_points(amplitudes: Array, occupied: Array, functions: Array, second: Array) -> Array:
    """The kernel's product on some grid points. The transition densities are never formed as matrices.

    Parameters
    ----------
    amplitudes : (vectors * occupied, basis)
    functions : (1 or 4, basis, points)
        With their gradients, except under a local functional.
    second : (1, 4 or 5, the same, points)
        Second derivatives by the density, its gradient and the kinetic energy density, times the weights.
    """
    holes = occupied.T @ functions
    particles = (amplitudes @ functions).reshape(len(functions), -1, *holes.shape[1:])
    densities = np.zeros((len(second), particles.shape[1], holes.shape[2]))
    densities[:4] = np.einsum("xig,mig->xmg", holes, particles[0])
    densities[1:4] += np.einsum("ig,xmig->xmg", holes[0], particles[1:])
    if kinetic := len(second) == 5:
        densities[4] = np.einsum("xig,xmig->mg", holes[1:], particles[1:]) / 2
    potentials = np.einsum("xyg,ymg->xmg", second, densities)
    np.einsum("xmg,xig->mig", potentials[:4], holes, out=particles[0])
    np.multiply(potentials[1:4, :, None], holes[0], out=particles[1:])
    if kinetic:
        particles[1:] += potentials[4, :, None] / 2 * holes[1:, None]
    return (particles.reshape(len(functions), len(amplitudes), -1) @ functions.mT).sum(axis=0)
