"""Adding labels to frames without ever overwriting one."""

from collections.abc import Sequence

import numpy as np

from omfml_ase.importing.matching import Match, matches
from qc_gen.base.errors import FrameError, InputError
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import COSTS, is_label

# Labels that differ by less (eV, or eV per Angstrom) are the same result, rounded differently.
_SAME = 1e-3


def add_column(frames: Frames, key: str, values: Array) -> None:
    """Add one label per frame, NaN for none, beside those already there."""
    old = frames.info.get(key, values)
    if key.partition("@")[0] not in COSTS and (clash := np.argwhere(np.abs(values - old) > _SAME)).size:
        where = tuple(clash[0])
        raise FrameError(
            where[0],
            f"{key} is already {old[where]:.6f}, and would become {values[where]:.6f}. "
            "Check the unit and the rows, or import under another level name.",
        )
    frames.info[key] = np.where(np.isnan(values), old, values)


def add_by_geometry(frames: Frames, found: Frames, names: Sequence[str]) -> list[int]:
    """Copy the labels of `found` to the frames with the same geometry. Returns which of `found` have no such frame."""
    info = {key: np.full((len(frames), *v.shape[1:]), np.nan) for key, v in found.info.items() if is_label(key)}
    for key in found.arrays:
        frames.arrays.setdefault(key, np.full((len(frames.numbers), 3), np.nan))
    sources: dict[int, int] = {}  # frame -> the one of `found` that was meant for it
    unmatched, states = [], (_states(frames), _states(found))
    for index, fits in enumerate(matches(frames, found)):
        if not fits:
            unmatched.append(index)
            continue
        fits = _in_same_state(fits, states[0], states[1][index], names[index])
        # Copies of a geometry each get their own result if there are as many, and otherwise share one.
        free = [fit for fit in fits if fit.frame not in sources]
        if free:
            sources[free[0].frame] = index
        elif _disagree(found, index, sources[fits[0].frame]):
            first = names[sources[fits[0].frame]]
            raise InputError(f"{first} and {names[index]} have the same geometry but different results. Remove one.")
        for fit in free or fits:
            _copy(found, index, fit, frames, info)
    for key, values in info.items():
        add_column(frames, key, values)
    return unmatched


def _states(frames: Frames) -> list[tuple[int, int]]:
    """Each frame's charge and multiplicity."""
    return list(zip(frames.charges.tolist(), frames.multiplicities.tolist(), strict=True))


def _in_same_state(fits: list[Match], states: list, state: tuple[int, int], name: str) -> list[Match]:
    if same := [fit for fit in fits if states[fit.frame] == state]:
        return same
    raise InputError(
        f"{name} has the charge and multiplicity {state}, but its frame has {states[fits[0].frame]}. "
        "Compute it again, or correct charge= and multiplicity= in the frames."
    )


def _disagree(found: Frames, one: int, other: int) -> bool:
    results = [key for key in found.info if is_label(key) and key.partition("@")[0] not in (*COSTS, "dipole")]
    return any(abs(found.info[key][one] - found.info[key][other]) > _SAME for key in results)


def _copy(found: Frames, index: int, fit: Match, frames: Frames, info: dict[str, Array]) -> None:
    for key, column in info.items():
        if not np.isnan(value := found.info[key][index]).any():
            column[fit.frame] = value @ fit.turn if np.shape(value) == (3,) else value
    for key, column in found.arrays.items():
        if not np.isnan(vectors := column[found.span(index)]).any():
            frames.arrays[key][frames.span(fit.frame)] = vectors[fit.order] @ fit.turn
