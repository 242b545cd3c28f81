"""What the user asked for, read and checked before anything is written."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qc_gen.base.counts import level_counts
from qc_gen.base.errors import FrameError, InputError, unknown
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import FORCES, is_label
from qc_gen.levels import Level, of_root, property_name, root

Levels = Mapping[str, int | Sequence[int] | Array | None] | Iterable[str]


@dataclass(frozen=True)
class Request:
    """One level with its properties, on at least `count` frames, among them those at `indices`."""

    level: Level
    properties: tuple[str, ...]
    count: int
    indices: Array


def unlabelled(frames: Frames, charge: int | None = None, multiplicity: int | None = None) -> Frames:
    """The frames with their plain numbers and text, and with charge and multiplicity stated and checked."""
    info = {key: column for key, column in frames.info.items() if not is_label(key) and _is_plain(column)}
    for key, value in (("charge", charge), ("multiplicity", multiplicity)):
        if value is not None:
            info[key] = np.full(len(frames), float(value))
    frames = replace(frames, info=info, arrays={})
    charges, multiplicities = frames.charges, frames.multiplicities
    info |= {"charge": charges.astype(float), "multiplicity": multiplicities.astype(float)}
    if (strange := (frames.numbers < 1) | (frames.numbers > 118)).any():
        raise FrameError(frames.owners[strange.argmax()], "an atom has no element. Remove dummy atoms.")
    electrons = np.add.reduceat(frames.numbers, frames.offsets[:-1], dtype=int) - charges
    wrong = (multiplicities < 1) | (multiplicities > electrons + 1) | ((electrons + multiplicities) % 2 == 0)
    if (wrong := wrong | (electrons < 1)).any():
        at = wrong.argmax()
        raise FrameError(
            at,
            f"{electrons[at]} electrons (charge {charges[at]}) cannot have multiplicity {multiplicities[at]}. "
            "Correct the charge or the multiplicity.",
        )
    return frames


def _is_plain(column: Array) -> bool:
    return column.ndim == 1 and (column.dtype != object or set(map(type, column)) <= {str, int, float, type(None)})


def read_requests(
    frames: Frames, levels: Levels, properties: Iterable[str], forces: Iterable[str] | bool
) -> list[Request]:
    """One request per level, cheapest first."""
    listed = {}
    if isinstance(levels, Mapping):
        listed = {name.strip().lower(): value for name, value in levels.items() if _is_list(value)}
        levels = [name if value is None or _is_list(value) else f"{name}:{value}" for name, value in levels.items()]
    counts = level_counts(levels)
    names = [property_name(name) for name in _listed(properties)] or ["energy"]
    with_forces = _force_levels(forces or "forces" in names, counts)
    requests: list[Request] = []
    for name, count in counts.items():
        level, indices = Level.parse(name), _indices(name, listed.get(name, []), len(frames))
        wanted = _completed(names, name in with_forces)
        for each in wanted:
            level.check(each, open_shell=frames.open_shell)
        requests.append(Request(level, wanted, 0 if name in listed else count or len(frames), indices))
    _check_hierarchy(requests, len(frames))
    return requests


def _is_list(value: Any) -> bool:
    return np.ndim(value) > 0


def _listed(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def _force_levels(forces: Iterable[str] | bool, levels: Iterable[str]) -> list[str]:
    if isinstance(forces, bool):
        return list(levels) if forces else []
    names = [name.strip().lower() for name in _listed(forces)]
    if strangers := [name for name in names if name not in levels]:
        raise unknown("level for forces", strangers[0], levels)
    return names


def _indices(level: str, values: object, total: int) -> Array:
    indices = np.asarray(values)
    if indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= total):
        raise InputError(f"The frames of {level} must be indices from 0 to {total - 1}, not {indices}.")
    return indices.astype(int).ravel()


def _completed(names: list[str], forces: bool) -> tuple[str, ...]:
    """The properties with those that they imply: a value under its gradient, and the lower excited states."""
    wanted = {name for name in names if name != "forces"}
    if forces or "forces" in names or "atomization" in names:
        wanted.add("energy")
    if "excitation_forces" in names:
        wanted.add("excitation")
    wanted |= {of_root("excitation", number) for number in range(1, max(map(root, names)) + 1)}
    if forces:
        wanted |= set(FORCES) if "excitation" in wanted else {"forces"}
    return tuple(sorted(wanted))


def _check_hierarchy(requests: list[Request], total: int) -> None:
    if not requests:
        raise InputError("No level is given. Give at least one, such as --level mp2/cc-pvdz:64.")
    for place, request in enumerate(requests):
        name = request.level.name
        if request.count > total:
            raise InputError(f"{name} asks for {request.count} frames, but only {total} are given. Sample more.")
        for earlier in requests[:place]:
            if earlier.level == request.level:
                raise InputError(f"{earlier.level.name} and {name} are the same level. Give it once.")
            if 0 < earlier.count < request.count:
                raise InputError(
                    f"{name} asks for {request.count} frames, more than the {earlier.count} of {earlier.level.name} "
                    "before it. The sets are nested: give the levels cheapest first, with counts that do not grow."
                )
