"""Atom-centred two- and three-body functions, in the manner of FCHL19 (Christensen et al., J. Chem. Phys. 152, 044107).

For an atom i with neighbours j and k at distances a and b, which are c apart:

    two-body, per element of j:          sum_j    f(a) a^-2 G_n(log a)
    three-body, per pair of channels:    sum_j<k  f(a) f(b) (a b)^-1.8 c^-0.7 G_n(log sqrt(a b)) cos(l angle)

G_n are Gaussians on an even grid, and f is the cosine cutoff. Even steps in log r resolve bonds finely and the far
field coarsely.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np

from omfml_ase.descriptors.base import Descriptor, Pullback, SmoothDescriptor
from omfml_ase.parallel import run_all, spans
from qc_gen.base.frames import Array, Frames

MAX_CHANNELS = 6
_PAIR_CUTOFF, _PAIR_DECAY, _PAIR_RANGE = 6.0, 2.0, (math.log(0.75), math.log(5.2))
_TRIPLE_CUTOFF, _LEG_DECAY, _BASE_DECAY = 4.5, 1.8, 0.7
_TRIPLE_GRID, _ANGULAR = np.linspace(0.0, math.log(3.4), 6), 4
_TRIPLE_SIZE = len(_TRIPLE_GRID) * _ANGULAR
_TRIPLE_WEIGHT = 3.0  # Makes the two parts vary about equally among organic molecules.
_FEATURES, _PUSHFORWARD, _PULLBACK, _JACOBIAN = range(4)


@dataclass
class AtomCentred(SmoothDescriptor):
    """The neighbourhood of each atom.

    Attributes
    ----------
    channels
        For each element, its group in the three-body part. Rare elements share one, which bounds the length.
    radial
        The number of two-body Gaussians.
    """

    name: str
    elements: list[int]
    channels: list[int]
    radial: int
    local = True

    @property
    def length(self) -> int:
        """The number of features."""
        return len(self.elements) * self.radial + math.comb(max(self.channels) + 2, 2) * _TRIPLE_SIZE

    def features(self, frames: Frames) -> Array:
        return self._run(frames, _FEATURES, np.zeros((len(frames.numbers), self.length)), np.zeros((0, 3)))[0]

    def linearize(self, frames: Frames) -> tuple[Array, Pullback]:
        return self.features(frames), lambda slopes: self._run(frames, _PULLBACK, slopes, 0 * frames.positions)[1]

    def pushforward(self, frames: Frames, displacements: Array) -> Array:
        return self._run(frames, _PUSHFORWARD, np.zeros((len(frames.numbers), self.length)), displacements)[0]

    def jacobian(self, frames: Frames, size: int) -> Array:
        """Each atom's features by its frame's coordinates, padded to `size` atoms: (atoms, 3 size, features)."""
        rows = np.zeros((len(frames.numbers) * 3 * size, self.length))
        return self._run(frames, _JACOBIAN, rows, np.zeros((0, 3)), 3 * size)[0].reshape(-1, 3 * size, self.length)

    def classes(self) -> Array:
        """(features, directions): how the logarithms of the features' scales may vary together."""
        hydrogen = np.array(self.elements) == 1
        light, far = (part.ravel() for part in np.meshgrid(hydrogen, np.linspace(-1, 1, self.radial), indexing="ij"))
        pairs = np.column_stack([light, far, far**2, np.zeros((len(far), 5))])
        in_channel = np.bincount(self.channels, hydrogen)
        lights = sum(in_channel[channel] for channel in np.tril_indices(len(in_channel)))
        grid = np.meshgrid(lights, np.arange(_ANGULAR), np.linspace(-1, 1, len(_TRIPLE_GRID)), indexing="ij")
        light, order, far = (part.ravel() for part in grid)
        triples = np.column_stack([np.zeros((len(far), 3)), np.ones_like(far), light, far, order / 3, order == 0])
        return np.vstack([pairs, triples])

    def _run(self, frames: Frames, mode: int, table: Array, vectors: Array, stride: int = 0) -> tuple[Array, Array]:
        kinds = np.searchsorted(self.elements, frames.numbers)
        channels, grid = np.array(self.channels)[kinds], np.linspace(*_PAIR_RANGE, self.radial)
        table, vectors, positions = (np.ascontiguousarray(array) for array in (table, vectors, frames.positions))
        first = len(self.elements) * self.radial

        def work(span: slice) -> None:
            offsets = frames.offsets[span.start : span.stop + 1]
            _walk(mode, table, vectors, stride, offsets, positions, kinds, channels, grid, first)

        run_all(work, spans(len(frames), 32))
        return table, vectors


@dataclass
class MeanEnvironment(Descriptor):
    """One vector per frame: for each channel, the `AtomCentred` features of its atoms, summed, over the atom count."""

    name: str
    elements: list[int]
    channels: list[int]
    radial: int

    @property
    def _atoms(self) -> AtomCentred:
        return AtomCentred("atom-centred", self.elements, self.channels, self.radial)

    def features(self, frames: Frames) -> Array:
        pooled = np.zeros((len(frames), max(self.channels) + 1, self._atoms.length))
        for span in spans(len(frames), 256):
            part = frames.section(span)[0]
            features = self._atoms.features(part)
            channels = np.array(self.channels)[np.searchsorted(self.elements, part.numbers)]
            for channel in np.unique(channels):
                pooled[span, channel] = np.add.reduceat(features * (channels == channel)[:, None], part.offsets[:-1])
        return pooled.reshape(len(frames), -1) / frames.sizes[:, None]

    def classes(self) -> Array:
        """Those of the atoms' features, and one for each channel."""
        own, count = self._atoms.classes(), max(self.channels) + 1
        return np.hstack([np.tile(own, (count, 1)), np.repeat(np.eye(count), len(own), axis=0)])


@numba.njit(cache=True, nogil=True, inline="always")
def _envelope(r: float, cutoff: float, decay: float) -> tuple[float, float]:
    """f(r) r^-decay, and the derivative of its logarithm."""
    half = 0.5 * math.pi * r / cutoff
    return math.cos(half) ** 2 * r**-decay, -math.pi / cutoff * math.tan(half) - decay / r


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _chain(
    mode: int, table: Array, vectors: Array, site: int, row: int, column: int, slope: Array, p: int, q: int, unit: Array
) -> None:
    """Carry `slope`, some features' derivative by the distance of atoms p and q, into what `mode` asks for."""
    if mode == _JACOBIAN:
        for x in range(3):
            for f in range(len(slope)):
                table[row + 3 * p + x, column + f] += unit[x] * slope[f]
                table[row + 3 * q + x, column + f] -= unit[x] * slope[f]
        return
    total = 0.0
    if mode == _PUSHFORWARD:
        for x in range(3):
            total += unit[x] * (vectors[p, x] - vectors[q, x])
        for f in range(len(slope)):
            table[site, column + f] += total * slope[f]
        return
    for f in range(len(slope)):
        total += slope[f] * table[site, column + f]
    for x in range(3):
        vectors[p, x] += total * unit[x]
        vectors[q, x] -= total * unit[x]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _walk(
    mode: int,
    table: Array,
    vectors: Array,
    stride: int,
    offsets: Array,
    positions: Array,
    kinds: Array,
    channels: Array,
    grid: Array,
    first_triple: int,
) -> None:
    """Visit all pairs and triples. `table` has a row per atom (`stride` rows for a Jacobian), `vectors` too."""
    width, triple_width = grid[1] - grid[0], 0.9 * _TRIPLE_GRID[1]
    slope, slopes = np.empty(len(grid)), np.empty((3, _TRIPLE_SIZE))
    cosines, cosine_slopes = np.ones(_ANGULAR), np.zeros(_ANGULAR)
    for frame in range(len(offsets) - 1):
        start, size = offsets[frame], offsets[frame + 1] - offsets[frame]
        xyz, moved = positions[start : start + size], vectors[start:]
        units = xyz.reshape(size, 1, 3) - xyz.reshape(1, size, 3)
        r = np.sqrt(units[:, :, 0] ** 2 + units[:, :, 1] ** 2 + units[:, :, 2] ** 2)
        units /= r.reshape(size, size, 1)
        near, legs = np.empty(size, np.int64), np.empty((size, 2))
        for i in range(size):
            site, row, count = start + i, (start + i) * stride, 0
            for j in range(size):
                a = r[i, j]
                if j == i or not a < _PAIR_CUTOFF:
                    continue
                weight, falloff = _envelope(a, _PAIR_CUTOFF, _PAIR_DECAY)
                column, log = kinds[start + j] * len(grid), math.log(a)
                for n in range(len(grid)):
                    offset = (log - grid[n]) / width
                    value = weight * math.exp(-0.5 * offset**2) if abs(offset) < 9 else 0.0
                    slope[n] = value * (falloff - offset / (width * a))
                    if mode == _FEATURES:
                        table[site, column + n] += value
                if mode != _FEATURES:
                    _chain(mode, table, moved, site, row, column, slope, i, j, units[i, j])
                if a < _TRIPLE_CUTOFF:
                    near[count] = j
                    legs[j, 0], legs[j, 1] = _envelope(a, _TRIPLE_CUTOFF, _LEG_DECAY)
                    count += 1
            for one in range(count):
                for other in range(one):
                    j, k = near[one], near[other]
                    a, b, c = r[i, j], r[i, k], r[j, k]
                    high = max(channels[start + j], channels[start + k])
                    low = min(channels[start + j], channels[start + k])
                    column = first_triple + (high * (high + 1) // 2 + low) * _TRIPLE_SIZE
                    cosine = (a * a + b * b - c * c) / (2 * a * b)
                    cosines[1], cosine_slopes[1] = cosine, 1.0
                    for m in range(2, _ANGULAR):  # Chebyshev's recurrence, and its derivative.
                        cosines[m] = 2 * cosine * cosines[m - 1] - cosines[m - 2]
                        cosine_slopes[m] = 2 * (cosines[m - 1] + cosine * cosine_slopes[m - 1]) - cosine_slopes[m - 2]
                    weight, log = _TRIPLE_WEIGHT * legs[j, 0] * legs[k, 0] * c**-_BASE_DECAY, 0.5 * math.log(a * b)
                    for n in range(len(_TRIPLE_GRID)):
                        offset = (log - _TRIPLE_GRID[n]) / triple_width
                        radial, shift = weight * math.exp(-0.5 * offset**2), 0.5 * offset / triple_width
                        for m in range(_ANGULAR):
                            f, value, turn = m * len(_TRIPLE_GRID) + n, radial * cosines[m], radial * cosine_slopes[m]
                            if mode == _FEATURES:
                                table[site, column + f] += value
                            else:
                                slopes[0, f] = value * (legs[j, 1] - shift / a) + turn * (1 / b - cosine / a)
                                slopes[1, f] = value * (legs[k, 1] - shift / b) + turn * (1 / a - cosine / b)
                                slopes[2, f] = -value * _BASE_DECAY / c - turn * c / (a * b)
                    if mode != _FEATURES:
                        _chain(mode, table, moved, site, row, column, slopes[0], i, j, units[i, j])
                        _chain(mode, table, moved, site, row, column, slopes[1], i, k, units[i, k])
                        _chain(mode, table, moved, site, row, column, slopes[2], j, k, units[j, k])
