"""Which frames must be held out together, because they are near copies of each other."""

import numpy as np

from omfml_ase.descriptors.pairs import separations
from qc_gen.base.frames import Array, Frames

TIME_BLOCKS = 5
_SAMPLE = 512


def held_out_blocks(frames: Frames) -> Array:
    """A block number per frame: by the frames' `group`, by stretches of a trajectory, or one block for each frame."""
    if "group" in frames.info:
        groups = np.unique(frames.info["group"].astype(str), return_inverse=True)[1]
        if groups.max() + 1 >= TIME_BLOCKS:
            return groups
    if is_trajectory(frames):
        return np.arange(len(frames)) * TIME_BLOCKS // len(frames)
    return np.arange(len(frames))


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
