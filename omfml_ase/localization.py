"""Where an orbital sits: its fractions on the atoms, and its locality index."""

from collections.abc import Sequence

import numpy as np

from omfml_ase.dataset import columns
from qc_gen.base.errors import FrameError, InputError, unknown
from qc_gen.base.frames import Array, Frames

LOCALIZED, DELOCALIZED = 0.8, 0.4  # The paper's bounds on the locality index.
CLASSES = ("localized", "delocalized")


def fractions_of(frames: Frames, property: str, levels: Sequence[str] = ()) -> Array | None:
    """Each atom's share (atoms,) of the orbital, NaN in frames without one; None if no frame has any.

    A frame takes ``PROPERTY_fraction`` from the first of `levels` that it has it at, or else from any other level.
    """
    found = columns(frames.arrays, f"{property}_fraction")
    if not found:
        return None
    fractions = np.full(len(frames.numbers), np.nan)
    for level in dict.fromkeys([*(level for level in levels if level in found), *found]):
        if found[level].size != len(fractions):
            raise InputError(f"{property}_fraction@{level} must have one number per atom. Correct or remove the key.")
        fractions = np.where(np.isnan(fractions), found[level].ravel(), fractions)
    fractions = fractions.clip(0)  # Mulliken's populations can be slightly negative.
    totals = np.add.reduceat(fractions, frames.offsets[:-1])
    if (totals == 0).any():
        raise FrameError((totals == 0).argmax(), f"no {property}_fraction is above 0. Remove the key from that frame.")
    return fractions / totals[frames.owners]


def locality(frames: Frames, fractions: Array) -> Array:
    """L, the largest fraction less the smallest: 1 for an orbital on one atom, and 0 for one shared evenly by all."""
    return np.maximum.reduceat(fractions, frames.offsets[:-1]) - np.minimum.reduceat(fractions, frames.offsets[:-1])


def in_class(index: Array, name: str) -> Array:
    """Which of these locality indices are `localized`, or `delocalized`."""
    if name.lower() not in CLASSES:
        raise unknown("class of orbital", name, CLASSES)
    return index >= LOCALIZED if name.lower() == "localized" else index < DELOCALIZED


def correlation(weights: Array, fractions: Array) -> float | None:
    """Pearson's R over the atoms that have a fraction. None where either does not vary."""
    known = ~np.isnan(fractions)
    if not known.any() or not np.ptp(weights[known]) or not np.ptp(fractions[known]):
        return None
    return float(np.corrcoef(weights[known], fractions[known])[0, 1])
