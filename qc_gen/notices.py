"""What the user should know about frames, though the work goes on."""

import warnings

import numpy as np

from qc_gen.base.errors import frame_name
from qc_gen.base.frames import Array, Frames
from qc_gen.base.geometry import bonded

# A pair that starts near the limit of a bond crosses it by vibrating. A reaction moves it further than this.
REACTION_ANGSTROM = 0.35


class SamplingWarning(UserWarning):
    """Frames or molecules were left out, or are not what they seem."""


def report(message: str) -> None:
    """Tell the user."""
    warnings.warn(message, SamplingWarning, stacklevel=2)


def reacted(numbers: Array, start: Array, positions: Array) -> Array:
    """Whether a bond has broken or formed between (atoms, 3) `start` and each of (frames, atoms, 3) `positions`."""
    frames, first, second = np.nonzero(bonded(numbers, positions) != bonded(numbers, start))
    before = np.linalg.norm(start[first] - start[second], axis=1)
    after = np.linalg.norm(positions[frames, first] - positions[frames, second], axis=1)
    return np.bincount(frames[np.abs(after - before) > REACTION_ANGSTROM], minlength=len(positions)) > 0


def report_reactions(frames: Frames) -> None:
    """Report frames that have the atoms and the name of the first, but other bonds."""
    if not frames.uniform or len(set(frames.info.get("name", ()))) > 1:
        return
    numbers, start = frames.numbers[frames.span(0)], frames.positions[frames.span(0)]
    changed = np.concatenate([reacted(numbers, start, frames.positions[atoms]) for _, atoms in frames.batches()])
    if changed.any():
        report(
            f"In {changed.sum()} of {len(frames)} frames, starting with {frame_name(changed.argmax())}, bonds have "
            "broken or formed since the first. If they are meant to be one molecule, stop and leave them out."
        )
