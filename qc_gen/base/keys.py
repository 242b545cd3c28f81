"""The keys of labelled frames, and how their values become columns."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qc_gen.base.errors import FrameError

Array = NDArray[Any]

PLAIN_LABELS = ("energy", "forces", "dipole")
STATE = ("charge", "multiplicity")
COSTS = ("seconds", "force_seconds")
# The per-atom labels that hold minus a gradient: of the energy, and of the lowest excitation energy.
FORCES = ("forces", "excitation_forces")


@lru_cache(maxsize=4096)
def stored_key(key: str) -> str:
    """A key as it is stored: lower case where it has a meaning here, else as the user wrote it."""
    lower = key.lower()
    return lower if is_label(lower) or lower in (*STATE, "name", "time") else key


def is_label(key: str) -> bool:
    """Whether a stored key holds a computed result: ``PROPERTY@LEVEL``, or ASE's plain energy, forces or dipole."""
    return "@" in key or key in PLAIN_LABELS


def forces_name(property: str) -> str | None:
    """The label that holds minus a property's gradient, if there is one."""
    return {"energy": "forces", "atomization": "forces", "excitation": "excitation_forces"}.get(property)


def forces_key(property: str, level: str) -> str:
    """The key of minus a property's gradient at a level. A property without a label of its own goes by ``forces``."""
    return f"{forces_name(property) or 'forces'}@{level}"


def unit_of(property: str) -> str:
    """The unit of a property's values."""
    return "e Å" if property == "dipole" else "eV"


def by_key(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Turn one mapping per frame into one list per stored key, with None for the frames that lack it."""
    columns: dict[str, list[Any]] = {}
    for written in dict.fromkeys(key for keys in dict.fromkeys(map(tuple, rows)) for key in keys):
        key, values = stored_key(str(written)), [row.get(written) for row in rows]
        for index, other in enumerate(columns.get(key, ())):
            if values[index] is None:
                values[index] = other
            elif other is not None:
                raise FrameError(index, f"the key {key} is there twice, in different letter case. Remove one.")
        columns[key] = values
    return columns


def info_column(key: str, values: Sequence[Any]) -> Array:
    """One value per frame (None for none) as a column of `Frames.info`. Labels must be finite numbers."""
    present = np.flatnonzero([value is not None for value in values])
    given = [value for value in values if value is not None]
    if key == "name":
        return np.array([None if value is None else str(value) for value in values], dtype=object)
    numbers = _numbers(given)
    if is_label(key) or key in STATE:
        numbers = _checked(key, given, numbers, present)
    if numbers is None:
        return np.fromiter(values, dtype=object, count=len(values))
    column = np.full((len(values), *numbers.shape[1:]), np.nan)
    column[present] = numbers
    return column


def array_column(key: str, values: Sequence[Array | None], sizes: Array) -> Array | None:
    """One per-atom array per frame (None for none) as a column of `Frames.arrays`; None for what is not kept."""
    given = [value for value in values if value is not None]
    if not given or (not is_label(key) and given[0].dtype.kind != "f"):
        return None
    present = np.array([value is not None for value in values])
    for index, value in zip(np.flatnonzero(present), given, strict=True):
        if value.shape != (sizes[index], *given[0].shape[1:]) or value.dtype.kind not in "fiu":
            raise FrameError(index, f"{key} must hold the same count of numbers for every atom of every frame.")
    numbers, atoms = np.concatenate(given), np.repeat(present, sizes)
    if is_label(key):
        require_finite(key, numbers, np.repeat(np.arange(len(sizes)), sizes)[atoms])
    column = np.full((len(atoms), *numbers.shape[1:]), np.nan)
    column[atoms] = numbers
    return column


def require_finite(key: str, values: Array, owners: Array) -> None:
    """Refuse NaN and infinity among `values`, whose rows belong to the frames `owners`."""
    if not np.isfinite(values).all():
        where = tuple(np.argwhere(~np.isfinite(values))[0])
        remedy = "Remove the key from frames that were not computed." if is_label(key) else "Correct or remove it."
        value = "NaN" if np.isnan(values[where]) else "infinite"
        raise FrameError(owners[where[0]], f"{key} is {value}, not a finite number. {remedy}")


def _numbers(values: Sequence[Any]) -> Array | None:
    """The values as one float array, or None if they are not numbers of one shape."""
    try:
        numbers = np.array(values)
    except ValueError:
        return None
    return numbers.astype(float) if numbers.dtype.kind in "fiu" else None


def _checked(key: str, given: Sequence[Any], numbers: Array | None, frames: Array) -> Array:
    """The numbers of a key that must have them, or an error that names the first frame at fault."""
    if numbers is None:
        at = next((i for i, value in enumerate(given) if _numbers([given[0], value]) is None), 0)
        wanted = "a number" if _numbers([given[at]]) is None else "as many numbers as in earlier frames"
        raise FrameError(frames[at], f"{key} is {given[at]!r}, which is not {wanted}. Correct or remove the key.")
    require_finite(key, numbers, frames)
    if key in STATE:
        lowest = 1 if key == "multiplicity" else -1000
        wrong = (numbers != np.rint(numbers)) | (numbers < lowest) | (numbers > 1000) | (numbers.ndim > 1)
        if wrong.any():
            at = int(np.argwhere(wrong)[0, 0])
            raise FrameError(frames[at], f"{key} is {given[at]}. Give one whole number from {lowest} to 1000.")
    return numbers
