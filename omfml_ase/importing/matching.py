"""Finding the frames that another program computed, however it moved, turned or renumbered them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress

# Angstrom. Above the rounding of printed coordinates, and below what atoms move in one step of dynamics.
TOLERANCE = 1e-3
# Frames that fit within this of the best one are copies of it.
_TIE = 2e-6


class Match(NamedTuple):
    """Per-atom vectors of the other program become the frame's as ``vectors[order] @ turn``."""

    frame: int
    order: Array
    turn: Array
    deviation: float


def matches(frames: Frames, others: Frames) -> list[list[Match]]:
    """For each of `others`, the frames with its geometry: none, one, or several copies."""
    tree, found = KDTree(_fingerprints(frames)), []
    with progress("Matching geometries", len(others)) as advance:
        for index, near in enumerate(tree.query_ball_point(_fingerprints(others), 2 * TOLERANCE, p=np.inf)):
            fits = [fit for frame in sorted(near) if (fit := _fit(frames, frame, others, index))]
            best = min((fit.deviation for fit in fits), default=0.0)
            found.append([fit for fit in fits if fit.deviation <= best + _TIE])
            advance(1)
    return found


def _best_turn(moved: Array, fixed: Array) -> Array:
    """The orthogonal matrix that brings centred `moved` closest to `fixed`, as ``moved @ turn``.

    Reflections are allowed, since a mirror image has the same energy and mirrored forces.
    """
    left, _, right = np.linalg.svd(moved.mT @ fixed)
    return left @ right


def _fingerprints(frames: Frames) -> Array:
    """Numbers that no rigid motion or renumbering changes, and that move by no more than the atoms do."""
    prints = np.empty((len(frames), 7))
    for indices, atoms in frames.batches():
        numbers, positions = frames.numbers[atoms], _centred(frames.positions[atoms])
        radii = np.linalg.norm(positions, axis=2)
        padded = np.concatenate([positions, np.zeros((len(indices), 2, 3))], axis=1)
        widths = np.linalg.svd(padded, compute_uv=False) / np.sqrt(atoms.shape[1])
        composition = [numbers.sum(axis=1), (numbers**2).sum(axis=1)]
        prints[indices] = np.column_stack([*composition, radii.min(axis=1), radii.max(axis=1), widths])
    return prints


def _centred(positions: Array) -> Array:
    return positions - positions.mean(axis=-2, keepdims=True)


def _fit(frames: Frames, frame: int, others: Frames, other: int) -> Match | None:
    numbers, fixed = frames.numbers[frames.span(frame)], _centred(frames.positions[frames.span(frame)])
    theirs, moved = others.numbers[others.span(other)], _centred(others.positions[others.span(other)])
    if len(numbers) != len(theirs):
        return None
    for order in _orders(numbers, fixed, theirs, moved):
        turn = _best_turn(moved[order], fixed)
        deviation = float(np.abs(moved[order] @ turn - fixed).max())
        if deviation < TOLERANCE and (theirs[order] == numbers).all():
            return Match(frame, order, turn, deviation)
    return None


def _orders(numbers: Array, fixed: Array, theirs: Array, moved: Array) -> Iterator[Array]:
    """The atoms in the same order, and then paired by their distances to all the others."""
    yield np.arange(len(numbers))
    profiles = [np.sort(cdist(positions, positions), axis=1) for positions in (fixed, moved)]
    yield linear_sum_assignment(cdist(*profiles) + 1e3 * (numbers[:, None] != theirs))[1]
