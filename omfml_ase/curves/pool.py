"""One kernel matrix for all the draws of a learning curve."""

import numpy as np

from omfml_ase.covariance import Covariance, Gram
from omfml_ase.fit.levels import Levels
from omfml_ase.fit.likelihood import Settings
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.solver import Factor
from omfml_ase.fit.submodels import SharedKernel
from omfml_ase.parallel import run_all, spans
from qc_gen.base.frames import Array, Frames
from qc_gen.base.resources import available_memory

_STRIP = 128


def kernel_for(levels: Levels, settings: Settings, drawn: list[Array], frames: Frames) -> SharedKernel:
    """The kernel work for draws that use the frames of the `drawn` masks, and are all tested on `frames`.

    Draws that overlap share one matrix, unless it is too large for memory.
    """
    owners = levels.observations.owners
    labelled = np.any([~np.isnan(labels) for labels in levels.labels.values()], axis=0)
    rows = np.flatnonzero(labelled & np.any(drawn, axis=0)[owners])
    sizes = np.array([(labelled & mask[owners]).sum() for mask in drawn], dtype=float)
    needed = 8 * (len(rows) * (len(rows) + len(frames) * levels.observations.width) + 2 * sizes.max() ** 2)
    if len(rows) ** 2 > 2 * sizes @ sizes or needed > available_memory() / 2:
        return SharedKernel(levels, settings)
    return PooledKernel(levels, settings, rows, frames)


class PooledKernel(SharedKernel):
    """Takes every matrix from that of a pool of `rows`, and kernel sums at `frames` from one matrix too."""

    def __init__(self, levels: Levels, settings: Settings, rows: Array, frames: Frames) -> None:
        super().__init__(levels, settings)
        covariance = settings.covariance
        matrices = Matrices(self.observations, rows, covariance.descriptor)
        self._matrix, self._frames, self._cross = _mirrored(matrices(covariance)), frames, None
        self._place = np.zeros(len(self.observations.owners), dtype=int)
        self._place[rows] = np.arange(len(rows))
        if not matrices.part.gradients:
            gram = Gram(covariance, frames, covariance.descriptor.features(frames))
            self._cross = gram(matrices.part.frames, matrices.features)

    def factor(self, rows: Array) -> Factor:
        return self.settings.factor(_Block(self._matrix, self._place[rows], rows >= self.observations.value_count))

    def sums(self, frames: Frames, rows: Array, weights: Array) -> Array:
        if frames is not self._frames or self._cross is None:
            return super().sums(frames, rows, weights)
        spread = np.zeros((len(self._cross), weights.shape[1]))
        spread[self._place[rows]] = weights
        return (spread.T @ self._cross).T


class _Block(Matrices):
    """Some rows and columns of a symmetric matrix."""

    def __init__(self, matrix: Array, places: Array, is_gradient: Array) -> None:
        self._matrix, self.rows, self.is_gradient = matrix, places, is_gradient

    def forecast(self, covariance: Covariance) -> str:
        return f"{len(self.rows)} labels"

    def __call__(self, covariance: Covariance) -> Array:
        block = np.zeros((len(self.rows),) * 2)

        def fill(span: slice) -> None:
            block[span, : span.stop] = self._matrix[self.rows[span]].take(self.rows[: span.stop], axis=1)

        run_all(fill, spans(len(block), _STRIP))
        return block


def _mirrored(matrix: Array) -> Array:
    """The matrix, with its lower triangle copied into the upper."""
    for span in spans(len(matrix), _STRIP):
        matrix[span, span] = np.tril(matrix[span, span]) + np.tril(matrix[span, span], -1).T
        matrix[: span.start, span] = matrix[span, : span.start].T
    return matrix
