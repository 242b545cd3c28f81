"""Kernel matrices with gradients, for descriptors whose features each depend on one pair of atoms.

With d = x_a - x_b, g_j the kernel's profile, u = J_a' d and v = J_b' d, the block of two frames is

    [  g_0        g_1 v'                  ]
    [ -g_1 u      g_1 J_a' J_b - g_2 u v' ]

A row of J has six entries, so J_a' J_b takes four 3 x 3 updates per pair rather than a dense product.
"""

import numba
import numpy as np

from omfml_ase.covariance import TILE_COLUMNS, TILE_ROWS, Covariance
from omfml_ase.descriptors.pairs import PairDistances, pair_images
from omfml_ase.kernels import Euclidean
from omfml_ase.parallel import run_all, spans
from qc_gen.base.frames import Array, Frames


class PairBlocks:
    """Fills the lower triangle of the matrix in which `places` (frames, 1 + 3 atoms) gives each frame's rows."""

    def __init__(self, descriptor: PairDistances, frames: Frames, features: Array, places: Array) -> None:
        self.features, self.places = features, places
        self.gradients = descriptor.pair_gradients(frames)
        self.size = len(descriptor.numbers)

    def __call__(self, covariance: Covariance) -> Array:
        matrix = np.zeros((self.places.max() + 1,) * 2)
        group = np.arange(self.size)[None] if covariance.permutations is None else covariance.permutations
        images, pairs = pair_images(group), np.array(np.triu_indices(self.size, 1))
        points = self.features * covariance.factor
        gradients = self.gradients * np.reshape(covariance.factor, (-1, 1))
        layout = Euclidean(points[:, images].reshape(-1, points.shape[1]))
        sloped = self.places[:, 1:].max(axis=1) >= 0

        def fill(rows: slice) -> None:
            tile = layout.tile(layout.lift(points[rows]), slice(0, rows.stop * len(group)))
            profile = np.array(covariance.kernel.profile(tile, 2)) / len(group)
            _fill(matrix, rows.start, profile, points, gradients, pairs, images, self.places, sloped)

        step = max(1, min(8, TILE_ROWS * TILE_COLUMNS // (len(points) * len(group))))
        run_all(fill, spans(len(points), step)[::-1])
        return matrix


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _fill(
    matrix: Array,
    start: int,
    profile: Array,
    points: Array,
    gradients: Array,
    pairs: Array,
    images: Array,
    places: Array,
    sloped: Array,
) -> None:
    order, length = len(images), places.shape[1]
    block, u, v = np.empty((length, length)), np.empty(length), np.empty(length)
    for a in range(start, start + profile.shape[1]):
        for b in range(a + 1):
            if not (sloped[a] or sloped[b]):
                value = profile[0, a - start, b * order : (b + 1) * order].sum()
                matrix[max(places[a, 0], places[b, 0]), min(places[a, 0], places[b, 0])] = value
                continue
            both = sloped[a] and sloped[b]
            block[: length if sloped[a] else 1] = 0.0
            for image in range(order):
                column = b * order + image
                g0, g1, g2 = profile[0, a - start, column], profile[1, a - start, column], profile[2, a - start, column]
                u[:] = 0.0
                v[:] = 0.0
                for p in range(points.shape[1]):
                    q = images[image, p]
                    i, j, k, m = 1 + 3 * pairs[0, p], 1 + 3 * pairs[1, p], 1 + 3 * pairs[0, q], 1 + 3 * pairs[1, q]
                    difference = points[a, p] - points[b, q]
                    for x in range(3):
                        left, right = gradients[a, p, x] * difference, gradients[b, q, x] * difference
                        u[i + x] += left
                        u[j + x] -= left
                        v[k + x] += right
                        v[m + x] -= right
                    if both:
                        for x in range(3):
                            for y in range(3):
                                product = g1 * gradients[a, p, x] * gradients[b, q, y]
                                block[i + x, k + y] += product
                                block[i + x, m + y] -= product
                                block[j + x, k + y] -= product
                                block[j + x, m + y] += product
                block[0, 0] += g0
                for y in range(length):
                    block[0, y] += g1 * v[y]
                for x in range(1, length if sloped[a] else 1):
                    block[x, 0] -= g1 * u[x]
                    for y in range(length if both else 0):
                        block[x, y] -= g2 * u[x] * v[y]
            place(matrix, block, places[a], places[b])


@numba.njit(cache=True, nogil=True)
def place(matrix: Array, block: Array, rows: Array, columns: Array) -> None:
    """Copy a block into the lower triangle, but for its rows and columns whose place is -1."""
    for x in range(len(rows)):
        if rows[x] >= 0:
            for y in range(len(columns)):
                if columns[y] >= 0:
                    matrix[max(rows[x], columns[y]), min(rows[x], columns[y])] = block[x, y]
