"""The lowest roots of the linear-response equations, with none skipped and none dropped."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import LinAlgError, cholesky, eigh

from qc_gen.base.frames import Array
from qc_gen.jobs import NoResult

# Roots followed beyond those asked for, since a root may start high and end low.
EXTRA_ROOTS = 4
UNSTABLE = "the reference is unstable: an excitation energy is negative or imaginary"

# Rows x -> rows of (A + B) x and of (A - B) x. The Tamm-Dancoff approximation has B = 0.
Response = Callable[[Array], tuple[Array, Array]]


def lowest_roots(
    response: Response, diagonal: Array, start: Array, count: int, tolerance: float, cycles: int
) -> tuple[Array, Array, Array]:
    """Solve (A - B)(A + B)(X + Y) = w^2 (X + Y), as Stratmann, Scuseria and Frisch, J. Chem. Phys. 109, 8218 (1998).

    Parameters
    ----------
    diagonal : (n,)
        Of A, roughly, as the preconditioner.
    start : (m, n)
        Orthonormal trial vectors.

    Returns
    -------
    w, X + Y, X - Y : (count,), (count, n), (count, n)
        With (X + Y).(X - Y) = 1.
    """
    space = plus = minus = np.empty((0, len(diagonal)))
    new = start
    for _ in range(cycles):
        space, plus, minus = map(np.vstack, zip((space, plus, minus), (new, *response(new)), strict=True))
        roots, right, left = _subspace_roots(space @ plus.T, space @ minus.T, count + EXTRA_ROOTS)
        sums, differences = right @ space, left @ space
        residuals = np.stack([right @ plus - roots[:, None] * differences, left @ minus - roots[:, None] * sums])
        # A true root lies within a residual's norm of each estimate. An extra root is followed until that, with a wide
        # margin, puts it above the last one asked for.
        limits = np.maximum(tolerance, 0.2 * (roots - roots[count - 1]))
        open_roots = np.linalg.norm(residuals, axis=2).max(axis=0) > limits
        if not open_roots.any():
            return roots[:count], sums[:count], differences[:count]
        new = _new_directions(_corrections(residuals[:, open_roots], roots[open_roots], diagonal), space)
        if not len(new):
            break
    raise NoResult(f"the excited states did not converge in {cycles} cycles")


def _subspace_roots(plus: Array, minus: Array, count: int) -> tuple[Array, Array, Array]:
    try:
        factor = cholesky(minus, lower=True)
    except LinAlgError:
        raise NoResult(UNSTABLE) from None
    squares, vectors = eigh(factor.T @ plus @ factor, subset_by_index=(0, min(count, len(plus)) - 1))
    if squares[0] <= 0:
        raise NoResult(UNSTABLE)
    roots = np.sqrt(squares)
    right = (factor @ vectors / np.sqrt(roots)).T
    return roots, right, right @ plus / roots[:, None]


def _corrections(residuals: Array, roots: Array, diagonal: Array) -> Array:
    """Preconditioned residuals of X, and of Y where there is one."""
    gaps = diagonal - roots[:, None]
    of_x, of_y = residuals[0] + residuals[1], residuals[0] - residuals[1]
    has_y = np.linalg.norm(of_y, axis=1) > 1e-3 * np.linalg.norm(of_x, axis=1)
    return np.vstack([of_x / np.copysign(np.abs(gaps).clip(1e-3), gaps), (of_y / (diagonal + roots[:, None]))[has_y]])


def _new_directions(vectors: Array, space: Array) -> Array:
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for _ in range(2):
        _, sizes, vectors = np.linalg.svd(vectors - vectors @ space.T @ space, full_matrices=False)
        vectors = vectors[sizes > 1e-7]
    return vectors
