"""The one place where kernel matrices are factored."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array


class Factor:
    """K + noise = L L', in the memory of K.

    A leading block of L factors the same block of the matrix, so one factor solves for every leading set of rows.

    Attributes
    ----------
    jitter
        What had to be added to the diagonal, relative to it, for the factorization to succeed.
    """

    def __init__(self, build: Callable[[], Array], noise: Callable[[Array], Array]) -> None:
        """`build` makes the matrix (its lower triangle); `noise` gives, from its diagonal, what is added to that."""
        for self.jitter in (0.0, *10.0 ** np.arange(-13, -3)):
            matrix = build()
            diagonal = matrix.diagonal().copy()
            self.noise = noise(diagonal) + self.jitter * diagonal.max()
            np.fill_diagonal(matrix, diagonal + self.noise)
            # LAPACK reads the transposed view as an upper triangle in its own order, without a copy.
            self._upper, failed = lapack.dpotrf(matrix.T, clean=0, overwrite_a=1)
            if not failed and np.isfinite(self._upper[-1, -1]):
                return
            del matrix, self._upper
        raise InputError("The kernel matrix cannot be factored. Look for coincident atoms, or raise --regularization.")

    def __len__(self) -> int:
        return len(self._upper)

    @property
    def lower(self) -> Array:
        """A view whose lower triangle is L. What lies above the diagonal means nothing."""
        return self._upper.T

    @property
    def log_determinant(self) -> float:
        """Of K + noise."""
        return 2 * float(np.log(self._upper.diagonal()).sum())

    def whiten(self, columns: Array) -> Array:
        """inv(L) times (rows, ...) columns. The first n rows of the result depend only on the first n given."""
        return lapack.dtrtrs(self._upper, columns, trans=1)[0]

    def unwhiten(self, columns: Array) -> Array:
        """inv(L') times columns. Where a column is zero after n rows, this is the leading block's solution."""
        return lapack.dtrtrs(self._upper, columns)[0]

    def solve(self, columns: Array) -> Array:
        """inv(K + noise) times columns."""
        return self.unwhiten(self.whiten(columns))

    def colour(self, columns: Array) -> Array:
        """L' times (rows, columns)."""
        return blas.dtrmm(1.0, self._upper, columns)

    def inverse_columns(self, rows: Array) -> Array:
        """The columns `rows` of inv(L). Their leading parts Z give blocks of a leading block's inverse as Z'Z."""
        # The columns are zero above the first of the rows, so late rows need only the trailing corner of L.
        first = int(rows.min()) if rows.min() > len(self) // 2 else 0
        unit = np.zeros((len(self) - first, len(rows)), order="F")
        unit[rows - first, np.arange(len(rows))] = 1.0
        solved = lapack.dtrtrs(self._upper[first:, first:], unit, trans=1, overwrite_b=1)[0]
        return np.vstack([np.zeros((first, len(rows))), solved]) if first else solved


def held_out_residuals(inverse: Array, white: Array, blocks: Array) -> Array:
    """Label minus prediction, with each block left out of the fit in turn: inv(inv(K)[B, B]) alpha[B].

    Parameters
    ----------
    inverse : (n, rows)
        Columns of inv(L), for the rows that are held out.
    white : (n, fits)
        The whitened labels.
    blocks : (rows,)
        Rows with the same number are held out together.
    """
    residuals = inverse.T @ white
    order = np.argsort(blocks, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)
    if len(groups) == len(blocks):
        return residuals / np.einsum("ij,ij->j", inverse, inverse)[:, None]
    for group in groups:
        columns = inverse[:, group]
        residuals[group] = np.linalg.solve(columns.T @ columns, residuals[group])
    return residuals
