"""Which frames must be held out together, because they are near copies of each other."""

import numpy as np

from omfml_ase.descriptors.pairs import separations
from qc_gen.base.frames import Array, Frames
from qc_gen.base.geometry import bonded

TIME_BLOCKS = 5
_SAMPLE = 512
_LIBRARY = 50  # With so many molecules, a model is meant for new ones, and conformers of one must stay together.


def held_out_blocks(frames: Frames) -> Array:
    """A block number per frame: by the frames' `group`, by molecule, by stretches of a trajectory, or one each."""
    if "group" in frames.info:
        groups = np.unique(frames.info["group"].astype(str), return_inverse=True)[1]
        if groups.max() + 1 >= TIME_BLOCKS:
            return groups
    if not frames.uniform:
        _, first, molecules = np.unique(_molecule_keys(frames), return_index=True, return_inverse=True)
        if len(first) >= _LIBRARY:
            return first[molecules]
    if is_trajectory(frames):
        return np.arange(len(frames)) * TIME_BLOCKS // len(frames)
    return np.arange(len(frames))


def _molecule_keys(frames: Frames) -> Array:
    """A hash of each frame's bond graph, whatever its atom order: each atom's takes in its neighbours' in turn."""
    keys = np.empty(len(frames), dtype=np.uint64)
    for indices, atoms in frames.batches():
        bonds = bonded(frames.numbers[atoms], frames.positions[atoms]).astype(np.uint64)
        hashes = frames.numbers[atoms].astype(np.uint64)
        for _ in range(8):
            hashes = (3 * hashes + np.einsum("fij,fj->fi", bonds, hashes)) * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
        keys[indices] = hashes.sum(axis=1)
    return keys


def is_trajectory(frames: Frames) -> bool:
    """Whether a frame is far nearer to the next than to a random one, in the distances between its atoms."""
    size = int(frames.offsets[1])
    if len(frames) < 3 * TIME_BLOCKS or size < 2 or not frames.uniform:
        return False
    rng = np.random.default_rng(0)
    here, elsewhere = rng.integers(len(frames) - 1, size=(2, _SAMPLE))
    positions = frames.positions.reshape(-1, size, 3)[:, :24]  # A part of a large molecule tells as much.
    own, following, other = (separations(positions[at], positions.shape[1])[1] for at in (here, here + 1, elsewhere))
    # Each distance counts by its own spread, so that one slow torsion does not speak for all.
    spread = own.var(axis=0) + 1e-12
    step, jump = (np.median(((own - far) ** 2 / spread).sum(axis=1)) for far in (following, other))
    return bool(step < 0.5 * jump)
