"""The global spectrum of London and Axilrod-Teller-Muto potentials (Huang and von Lilienfeld, Nat. Chem. 12, 945)."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from omfml_ase.descriptors.base import Descriptor
from omfml_ase.parallel import run_all, spans
from qc_gen.base.frames import Array, Frames

# The published defaults, which qmllib uses too.
_CUTOFF, _WIDTH, _STEP = 4.8, 0.05, 0.03
_RADII = np.linspace(0.1, _CUTOFF, int((_CUTOFF - 0.1) / _STEP) + 1)
_ANGLES = np.linspace(-math.radians(20), math.radians(200), int(math.radians(220) / _STEP) + 1)
_NORM = _STEP / (_WIDTH * math.sqrt(2 * math.pi))
_REACH = 9 * _WIDTH  # Beyond it a Gaussian is under 1e-17 of its peak.


@dataclass
class Slatm(Descriptor):
    """Per element: Z times its count. Per pair of elements: a histogram over r. Per triple: one over the angle."""

    name: str
    elements: list[int]

    @cached_property
    def _layout(self) -> tuple[Array, Array, int]:
        """Where each pair's and each triple's histogram starts, and the total length."""
        count = len(self.elements)
        pairs, triples = np.zeros((count,) * 2, dtype=np.int64), np.zeros((count,) * 3, dtype=np.int64)
        start = count
        for a, b in itertools.combinations_with_replacement(range(count), 2):
            pairs[a, b] = pairs[b, a] = start
            start += len(_RADII)
            for apex in range(count):
                triples[a, apex, b] = triples[b, apex, a] = start
                start += len(_ANGLES)
        return pairs, triples, start

    def features(self, frames: Frames) -> Array:
        pairs, triples, length = self._layout
        features = np.empty((len(frames), length), order="F")  # Distances read it by feature, so this saves a copy.
        kinds, charges = np.searchsorted(self.elements, frames.numbers), frames.numbers.astype(float)

        def fill(span: slice) -> None:
            offsets, rows = frames.offsets[span.start : span.stop + 1], np.zeros(features[span].shape)
            _spectra(rows, offsets, kinds, charges, frames.positions, pairs, triples)
            features[span] = rows

        run_all(fill, spans(len(frames), 64))
        return features


@numba.njit(cache=True, nogil=True)
def _add_peak(out: Array, grid: Array, centre: float, flat: float, shaped: float, shape: Array) -> None:
    """Add (flat + shaped * shape) times a Gaussian at `centre`. On an even grid, two products give the next point."""
    step = grid[1] - grid[0]
    first = max(0, math.ceil((centre - _REACH - grid[0]) / step))
    last = min(len(grid), math.ceil((centre + _REACH - grid[0]) / step))
    offset, delta = (grid[first] - centre) / _WIDTH, step / _WIDTH
    peak, ratio = math.exp(-0.5 * offset**2), math.exp(-offset * delta - 0.5 * delta**2)
    shrink = math.exp(-(delta**2))
    for point in range(first, last):
        out[point] += (flat + shaped * shape[point]) * peak
        peak *= ratio
        ratio *= shrink


@numba.njit(cache=True, nogil=True)
def _spectra(
    out: Array, offsets: Array, kinds: Array, charges: Array, positions: Array, pairs: Array, triples: Array
) -> None:
    london, cosines = _RADII**-6.0, np.cos(_ANGLES)
    for frame in range(len(out)):
        start, size, row = offsets[frame], offsets[frame + 1] - offsets[frame], out[frame]
        kind, z, xyz = kinds[start:], charges[start:], positions[start:]
        r = np.zeros((size, size))
        for i in range(size):
            row[kind[i]] += z[i]
            for j in range(i):
                square = (xyz[i, 0] - xyz[j, 0]) ** 2 + (xyz[i, 1] - xyz[j, 1]) ** 2 + (xyz[i, 2] - xyz[j, 2]) ** 2
                r[i, j] = r[j, i] = math.sqrt(square)
                if r[i, j] < _CUTOFF:
                    _add_peak(row[pairs[kind[i], kind[j]] :], _RADII, r[i, j], 0.0, _NORM * z[i] * z[j], london)
        for i in range(size):
            for k in range(i):
                c = r[i, k]
                for apex in range(size if c <= _CUTOFF else 0):
                    a, b = r[i, apex], r[k, apex]
                    if apex in (i, k) or max(a, b) > _CUTOFF:
                        continue
                    angle = math.acos(min(1.0, max(-1.0, (a * a + b * b - c * c) / (2 * a * b))))
                    others = (a * a + c * c - b * b) / (2 * a * c) * (b * b + c * c - a * a) / (2 * b * c)
                    weight = _NORM * z[i] * z[apex] * z[k] / (3 * (a * b * c) ** 3)
                    histogram = row[triples[kind[i], kind[apex], kind[k]] :]
                    _add_peak(histogram, _ANGLES, angle, weight, weight * others, cosines)
