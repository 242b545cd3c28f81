"""Labels that jump against the neighbouring levels: another SCF solution, or another excited state.

Over the frames of one formula, the difference between two levels is a smooth function of the geometry. A Gaussian
process predicts each frame's difference from the other frames. A jump is a residual that is large in eV, and large
against that prediction's uncertainty, which is wide for a geometry with no near neighbours.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from qc_gen.base.frames import Array, Frames
from qc_gen.base.store import Contents, Jump
from qc_gen.fingerprints import by_sequence, fingerprints
from qc_gen.levels import Level

MIN_FRAMES = 16
MIN_SIZE = 0.3  # eV
MIN_DEVIATIONS = 10.0
BLOCK = 256
NOISE = 1e-2


def find_jumps(contents: Contents) -> list[Jump]:
    """The jumps in energies and excitation energies."""
    frames, jumps = contents.frames, {}
    columns = defaultdict(list)
    for key in frames.info:
        name, _, level = key.partition("@")
        if level in contents.levels and (name == "energy" or name.startswith("excitation")):
            columns[name].append(level)
    pairs = [(name, pair) for name, levels in columns.items() for pair in pairwise(levels)]
    for indices in _molecules(frames) if pairs else ():
        for name, pair in pairs:
            values = np.column_stack([frames.info[f"{name}@{level}"][indices] for level in pair])
            known = ~np.isnan(values).any(axis=1)
            for frame, side, size in _outliers(frames, indices[known], values[known]):
                for level in _tainted(pair, side, columns[name] if name == "energy" else []):
                    if contents.has(level, name)[frame]:
                        jumps[frame, level, name] = Jump(frame, level, name, size)
    return sorted(jumps.values())


def _tainted(pair: tuple[str, str], side: int, levels: list[str]) -> list[str]:
    """The level at fault, and all that share its SCF if the other of the pair has a different one."""
    reference, other = (Level.parse(pair[index]).reference for index in (side, 1 - side))
    return [pair[side], *(level for level in levels if other != reference == Level.parse(level).reference)]


def _molecules(frames: Frames) -> list[Array]:
    """The frames of each formula, charge and multiplicity that has enough of them."""
    groups, states = defaultdict(list), np.column_stack([frames.charges, frames.multiplicities])
    for indices in by_sequence(frames):
        formula = np.sort(frames.numbers[frames.span(indices[0])]).tobytes()
        for state in np.unique(states[indices], axis=0):
            groups[formula, *state].append(indices[(states[indices] == state).all(axis=1)])
    return [np.concatenate(parts) for parts in groups.values() if sum(map(len, parts)) >= MIN_FRAMES]


def _outliers(frames: Frames, indices: Array, values: Array) -> Iterator[tuple[int, int, float]]:
    """Yield (frame, which of the two columns of `values` is at fault, size in eV)."""
    if len(indices) < MIN_FRAMES:
        return
    for block in np.array_split(np.arange(len(indices)), -(-len(indices) // BLOCK)):
        if np.ptp(values[block, 1] - values[block, 0]) > MIN_SIZE:
            for row, side, size in _in_block(fingerprints(frames.take(indices[block])).astype(float), values[block]):
                yield int(indices[block[row]]), side, size


def _in_block(features: Array, values: Array) -> Iterator[tuple[int, int, float]]:
    features = features - features.mean(axis=0)
    products = features @ features.T
    squares = (products.diagonal()[:, None] + products.diagonal() - 2 * products).clip(0)
    scale = max(np.median(squares), 1e-8)
    distances = np.sqrt(3 * squares / scale) / 2
    # A constant, a linear trend and a Matern 3/2 kernel.
    inverse = np.linalg.inv(
        100 + 4 * products / scale + (1 + distances) * np.exp(-distances) + NOISE * np.eye(len(values))
    )
    values, rows = values - np.median(values, axis=0), np.arange(len(values))
    # One jump spoils its neighbours' residuals. So the worst tenth are set aside in turn, and judged by the rest.
    suspects = []
    for _ in range(len(values) // 10 + 1):
        worst = np.abs(_deviations(inverse, values[rows])).argmax()
        suspects.append((rows[worst], inverse[worst] @ values[rows] / inverse[worst, worst], inverse[worst, worst]))
        inverse = inverse - np.outer(inverse[worst], inverse[worst]) / inverse[worst, worst]
        inverse, rows = np.delete(np.delete(inverse, worst, 0), worst, 1), np.delete(rows, worst)
    spread = np.sqrt(np.mean(_deviations(inverse, values[rows]) ** 2))
    # Between isomers, the difference itself varies by more than any model of a few frames can follow.
    least = max(MIN_SIZE, 2 * np.std(values[rows, 1] - values[rows, 0]))
    for row, residuals, precision in suspects:
        size = abs(residuals[1] - residuals[0])
        if size > least and size * np.sqrt(precision) > MIN_DEVIATIONS * spread:
            yield row, int(np.abs(residuals).argmax()), round(float(size), 3)


def _deviations(inverse: Array, values: Array) -> Array:
    """The leave-one-out residuals of the difference, over their standard deviations."""
    return inverse @ (values[:, 1] - values[:, 0]) / np.sqrt(inverse.diagonal())
