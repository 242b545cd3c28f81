"""How alike geometries are, whatever their orientation and atom order, and the most varied among them."""

from collections import defaultdict

import numpy as np

from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array, Frames

MAX_VALUES = 2**28
# Beyond this many picks the order hardly matters, and each costs a pass over all frames.
MAX_FARTHEST = 4096


def by_sequence(frames: Frames) -> list[Array]:
    """The indices of the frames, grouped by their sequence of elements."""
    groups, edges = defaultdict(list), frames.offsets.tolist()
    text = frames.numbers.astype(np.uint8).tobytes()
    for index in range(len(frames)):
        groups[text[edges[index] : edges[index + 1]]].append(index)
    return [np.array(indices) for indices in groups.values()]


def fingerprints(frames: Frames) -> Array:
    """(frames, features): inverse distances, sorted within each pair of elements and padded with zeros.

    This is the bag of bonds of Hansen et al., J. Phys. Chem. Lett. 6, 2326 (2015), without the nuclear charges.
    """
    groups, widths = [], defaultdict[int, int](int)
    for indices in by_sequence(frames):
        numbers = frames.numbers[frames.span(indices[0])].astype(int)
        first, second = np.triu_indices(len(numbers), 1)
        kinds = 256 * np.minimum(numbers[first], numbers[second]) + np.maximum(numbers[first], numbers[second])
        for kind in np.unique(kinds):
            groups.append((indices, kind, first[kinds == kind], second[kinds == kind]))
            widths[kind] = max(widths[kind], int((kinds == kind).sum()))
    if len(frames) * sum(widths.values()) > MAX_VALUES:
        raise InputError(f"{len(frames)} frames of this size are too many to compare. Use a stride, or pick at random.")
    starts = dict(zip(widths, np.cumsum([0, *widths.values()]), strict=False))
    features = np.zeros((len(frames), sum(widths.values())), dtype=np.float32)
    for indices, kind, first, second in groups:
        origins = frames.offsets[indices, None]
        distances = np.linalg.norm(frames.positions[origins + first] - frames.positions[origins + second], axis=2)
        features[indices, starts[kind] : starts[kind] + len(first)] = 1 / np.sort(distances, axis=1).clip(0.1)
    return features


def farthest_first(frames: Frames, order: Array, count: int) -> Array:
    """`order` rearranged so that each of its first `count` frames is the farthest from those before it."""
    features = fingerprints(frames)[order]
    features -= features.mean(axis=0)
    squares = np.einsum("ij,ij->i", features, features)
    nearest, picked = np.full(len(order), np.inf), []
    for _ in range(min(count, len(order), MAX_FARTHEST)):
        picked.append(last := int(nearest.argmax()))
        np.minimum(nearest, squares + squares[last] - 2 * (features @ features[last]), out=nearest)
        nearest[last] = -np.inf
    return np.concatenate([order[picked], np.delete(order, picked)])
