"""Kernel fits on nested sets of rows, all from one factorization, with held-out residuals at little cost."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import cho_solve, lapack

from omfml_ase.fit.solver import Factor, held_out_residuals
from qc_gen.base.frames import Array


class NestedFits:
    """One factor for sets of rows of which each holds the next.

    The kept rows come first and the held-out rows last, each part with the rows that most sets share in front. A set
    is then a leading run of each part. Its kept rows are factored by a leading block of L, and the Schur complement
    of its held-out rows is a small product of the last rows of L.

    Attributes
    ----------
    rows
        The largest set, in that order.
    """

    def __init__(self, sets: Sequence[Array], blocks: Array, held: Array, factor: Callable[[Array], Factor]) -> None:
        """`sets` has the largest first. `blocks` and the mask `held` are by row number. `factor` takes ordered rows."""
        depth = np.bincount(np.concatenate(sets))[sets[0]]
        self.rows = sets[0][np.lexsort((-depth, held[sets[0]]))]
        self.factor = factor(self.rows)
        self._kept = len(self.rows) - int(held[self.rows].sum())
        self._blocks = blocks[self.rows[self._kept :]]

    def solve(self, labels: Array) -> tuple[Array, Array]:
        """Fit each column of the (rows, fits) `labels`, which is NaN outside one of the sets.

        Returns
        -------
        weights : (rows, fits)
        residuals : (rows, fits)
            Label minus prediction at the held-out rows, with the row's block left out of the fit. NaN elsewhere.
        """
        kept, inside = self._kept, ~np.isnan(labels)
        labels, residuals = np.where(inside, labels, 0.0), np.full(labels.shape, np.nan)
        leading = inside & (np.arange(len(labels)) < kept)[:, None]
        white = self.factor.whiten(labels) * leading
        if kept == len(labels):
            return self.factor.unwhiten(white), residuals
        border = self.factor.lower[kept:, :kept]
        unexplained = labels[kept:] - border @ white[:kept]
        last, shapes = np.zeros_like(unexplained), np.column_stack([leading.sum(axis=0), inside[kept:].sum(axis=0)])
        for size, count in np.unique(shapes[shapes[:, 1] > 0], axis=0):
            fits, corner = (shapes == (size, count)).all(axis=1), self._corner(size, count)
            last[:count, fits] = cho_solve((corner.T, False), unexplained[:count, fits], check_finite=False)
            residuals[kept : kept + count, fits] = _held_out(corner, unexplained[:count, fits], self._blocks[:count])
        white[:kept] -= (last.T @ border).T
        weights = self.factor.unwhiten(white * leading)
        weights[kept:] = last
        return weights, residuals

    def _corner(self, size: int, count: int) -> Array:
        """The factor of what the first `size` kept rows leave of the first `count` held-out rows' matrix."""
        kept = self._kept
        rows = self.factor.lower[kept : kept + count]
        own, rest = rows[:, kept : kept + count], rows[:, size:kept]
        if size == kept:
            return own
        own = np.tril(own)
        return Factor(lambda: rest @ rest.T + own @ own.T, np.zeros_like).lower


def _held_out(corner: Array, unexplained: Array, blocks: Array) -> Array:
    if (blocks == blocks[0]).all():
        return unexplained
    inverse = np.tril(lapack.dtrtri(corner.T)[0].T)
    return held_out_residuals(inverse, inverse @ unexplained, blocks)


def chains(sets: Sequence[Array]) -> list[list[int]]:
    """Split sets of rows into lists of their indices, in each of which a set holds the next."""
    found: list[list[int]] = []
    last: list[Array] = []  # Each chain's smallest set, as a mask.
    size = 1 + max((rows.max() for rows in sets), default=0)
    for index in sorted(range(len(sets)), key=lambda index: -len(sets[index])):
        place = next((place for place, mask in enumerate(last) if mask[sets[index]].all()), len(found))
        if place == len(found):
            found.append([])
            last.append(np.zeros(size, dtype=bool))
        found[place].append(index)
        last[place][:] = False
        last[place][sets[index]] = True
    return found
