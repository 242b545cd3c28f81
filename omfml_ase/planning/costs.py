"""What labels have cost, and what more of them would."""

from collections.abc import Collection, Mapping

import numpy as np

from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import COSTS

# Level -> the levels whose energies fall out of its calculation.
Free = Mapping[str, Collection[str]]
# Time grows about as this power of the electron count, until molecules of different sizes say otherwise.
_POWER, _POWER_WEIGHT = 2.5, 0.1


def timed_levels(frames: Frames) -> list[str]:
    """The levels that have a recorded time."""
    keys = (key.partition("@") for key in frames.info)
    return list(dict.fromkeys(level for name, _, level in keys if name in COSTS))


def _recorded(frames: Frames, level: str, forces: bool) -> Array:
    return frames.info.get(f"{'force_' * forces}seconds@{level}", np.full(len(frames), np.nan))


def spent_seconds(frames: Frames, free: Free) -> float:
    """The CPU time of all labels, each as if run alone. An energy that came with a dearer level costs nothing."""
    levels, total = timed_levels(frames), 0.0
    for level in levels:
        seconds = _recorded(frames, level, False).copy()
        for other in levels:
            if level in free.get(other, ()):
                seconds[frames.has(f"seconds@{other}")] = 0.0
        total += float(np.nansum(np.fmax(seconds, _recorded(frames, level, True))))
    return total


def frame_seconds(frames: Frames, level: str, forces: bool, force_ratio: float | None = None) -> Array:
    """The expected CPU time of one label on each frame; NaN if there is nothing to go by.

    Where no gradient has been timed, it is taken to cost `force_ratio` times the energy.
    """
    seconds = _recorded(frames, level, forces)
    known = ~np.isnan(seconds)
    if not known.any():
        return (force_ratio or np.nan) * frame_seconds(frames, level, False) if forces else seconds
    seconds = seconds[known].clip(1e-6)
    sizes = np.log(np.add.reduceat(frames.numbers, frames.offsets[:-1], dtype=int))
    sizes -= sizes[known].mean()
    power = (sizes[known] @ np.log(seconds) + _POWER_WEIGHT * _POWER) / (sizes[known] @ sizes[known] + _POWER_WEIGHT)
    shape = np.exp(power * sizes)
    return shape * seconds.sum() / shape[known].sum()
