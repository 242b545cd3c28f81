"""Radial kernels, and the distances that they are functions of."""

import math
from dataclasses import dataclass

import numpy as np

from qc_gen.base.errors import unknown
from qc_gen.base.frames import Array

# Where points coincide, terms in 1/s multiply a zero difference. This floor on s^2 keeps them finite.
_TINY = 1e-16


@dataclass(frozen=True)
class Kernel:
    """A function k of the distance between two feature vectors, with k(0) = 1.

    Attributes
    ----------
    order
        n for the Matern kernel of smoothness n + 1/2, 0 for the Laplacian, None for the Gaussian.
    """

    name: str
    order: int | None

    @property
    def manhattan(self) -> bool:
        """Whether distances are in the 1-norm. Such a kernel has a kink at every training feature."""
        return self.order == 0

    @property
    def stretch(self) -> float:
        """Features are multiplied by this over sigma, so that `profile` needs no constants."""
        return math.sqrt(2 * self.order + 1) if self.order else 1.0

    def profile(self, tile: Array, derivatives: int = 0) -> list[Array]:
        """``(-d/dq)^j k`` for j = 0 ... `derivatives`, with q half the squared distance. Overwrites `tile`.

        `tile` holds squared distances s^2 (1-norms for the Laplacian, which has only j = 0). The Matern kernel is
        M_n = theta_n(s) exp(-s) / (2n - 1)!!, with theta the reverse Bessel polynomials, which gives
        M_n = M_(n-1) + s^2 M_(n-2) / ((2n - 1)(2n - 3)) and -dM_n/dq = M_(n-1) / (2n - 1).
        """
        if not self.order:
            tile *= -1.0 if self.manhattan else -0.5
            return [np.exp(tile, out=tile)] * (derivatives + 1)
        np.abs(tile, out=tile)  # Rounding leaves some squares just below zero.
        distance = np.sqrt(tile, out=tile if self.order == 1 and derivatives < 2 else None)
        decay = np.negative(distance)
        np.exp(decay, out=decay)
        distance *= decay
        distance += decay
        ladder = [decay, distance]
        for n in range(2, self.order + 1):
            rung = tile * ladder[-2]
            rung *= 1 / ((2 * n - 1) * (2 * n - 3))
            rung += ladder[-1]
            ladder.append(rung)
        terms, factor = [ladder.pop()], 1.0
        for n in range(self.order, self.order - derivatives, -1):
            factor /= max(2 * n - 1, 1)
            # Below M_0 the ladder goes on with M_0 / s and M_1 / s^3.
            rung = ladder.pop() if ladder else (distance if n else decay) / (tile + _TINY) ** (0.5 - n)
            terms.append(rung * factor)
        return terms


KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel("laplacian", 0),
        Kernel("gaussian", None),
        Kernel("matern32", 1),
        Kernel("matern52", 2),
        Kernel("matern72", 3),
    )
}


def kernel_named(name: str) -> Kernel:
    """The kernel of that name, in any letter case."""
    if name.lower() not in KERNELS:
        raise unknown("kernel", name, KERNELS)
    return KERNELS[name.lower()]


class Euclidean:
    """Points, laid out so that one matrix product gives a tile of squared distances to them.

    With everything centred on the points' mean, |x - c|^2 = (x, 1, |x|^2) . (-2c, |c|^2, 1).
    """

    def __init__(self, points: Array) -> None:
        self.origin = points.mean(axis=0)
        centred = points - self.origin
        self.table = np.empty((points.shape[1] + 2, len(points)))
        np.multiply(centred.T, -2.0, out=self.table[:-2])
        self.table[-2] = np.vecdot(centred, centred)
        self.table[-1] = 1.0

    def lift(self, queries: Array) -> Array:
        """Queries (rows, features) in the form that `tile` takes."""
        lifted = np.empty((len(queries), len(self.table)))
        centred = np.subtract(queries, self.origin, out=lifted[:, :-2])
        lifted[:, -2] = 1.0
        lifted[:, -1] = np.vecdot(centred, centred)
        return lifted

    def tile(self, lifted: Array, span: slice) -> Array:
        """Squared distances (rows, span)."""
        return lifted @ self.table[:, span]


class Manhattan:
    """Points, laid out for tiles of 1-norm distances. They are not centred, which keeps their zeros."""

    def __init__(self, points: Array) -> None:
        self.table = np.ascontiguousarray(points.T)
        self.norms = np.array([np.abs(point).sum() for point in points])  # Row by row, so that nothing is copied.

    def lift(self, queries: Array) -> Array:
        """Queries (rows, features) in the form that `tile` takes."""
        return np.ascontiguousarray(queries)

    def tile(self, lifted: Array, span: slice) -> Array:
        """1-norm distances (rows, span)."""
        from omfml_ase.manhattan import distances

        return distances(lifted, self.table, self.norms, span.start, span.stop)


def lay_out(points: Array, kernel: Kernel) -> Euclidean | Manhattan:
    """Prepare (points, features) for distances in the kernel's norm."""
    return Manhattan(points) if kernel.manhattan else Euclidean(points)
