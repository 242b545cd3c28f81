"""Frames with the labels of one property at several levels."""

import builtins
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cmp_to_key

import numpy as np
from numpy.typing import ArrayLike

from omfml_ase.blocks import held_out_blocks
from qc_gen.base.counts import LevelCounts, level_counts
from qc_gen.base.errors import InputError, unknown
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import COSTS, STATE, forces_key, forces_name
from qc_gen.base.read import FrameSource, as_frames

MAX_LEVELS, MAX_FRAMES = 32, 2_000_000
EXTENSIVE = ("energy", "atomization")
# The level of labels that name none, such as the plain energy in an ordinary ASE file.
UNNAMED = "reference"


@dataclass
class Dataset:
    """What a model is trained on. The frames keep their original order.

    Attributes
    ----------
    values : level -> (frames,), or (frames, 3) for a dipole
        Cheapest level first, the target last. NaN where a frame has no label.
    forces : level -> (atoms, 3)
        Minus the gradient of the values, for the levels where that is used. NaN where a frame has none.
    extensive
        Whether the property is a sum over atoms.
    blocks : (frames,)
        Frames with the same number are near copies of each other, and are held out together.
    """

    frames: Frames
    property: str
    values: dict[str, Array]
    forces: dict[str, Array]
    extensive: bool
    blocks: Array

    @classmethod
    def read(
        cls,
        source: FrameSource,
        property: str | None = None,
        levels: LevelCounts | None = None,
        *,
        forces: bool | Iterable[str] = True,
        seed: int = 0,
        check: bool = True,
    ) -> "Dataset":
        """Read a store, labelled frames, or a sequence of Atoms. The options are those of `select`.

        `property` defaults to the energy, or to the data's only property. Without `levels`, all are used, ordered by
        recorded cost or else by count. `check` compares forces with the values, which labels made here do not need.
        """
        frames = as_frames(source)
        named, property = property, default_property(frames) if property is None else property.lower()
        if not (values := columns(frames.info, property)):
            raise _without(frames, named)
        for level, column in values.items():
            if column.shape[1:] != ((3,) if property == "dipole" else ()):
                raise InputError(f"{property}@{level} has the shape {column.shape[1:]}. Only a dipole may be a vector.")
        gradients = columns(frames.arrays, name) if (name := forces_name(property)) else {}
        for level, column in gradients.items():
            if column.shape[1:] != (3,):
                raise InputError(f"{name}@{level} must have three numbers per atom. Correct or remove the key.")
        extensive = property in EXTENSIVE or property in frames.extensive
        data = cls(frames, property, values, gradients, extensive, held_out_blocks(frames))
        data = data.select(levels or data._order(), forces=forces, seed=seed)
        for level in data.forces if check else ():
            _check_forces(frames, property, level, values[level], gradients[level])
        return data

    @classmethod
    def from_arrays(
        cls,
        numbers: ArrayLike | Sequence[ArrayLike],
        positions: ArrayLike | Sequence[ArrayLike],
        values: Mapping[str, ArrayLike],
        *,
        forces: Mapping[str, ArrayLike | Sequence[ArrayLike]] | None = None,
        property: str = "energy",
        extensive: bool | None = None,
    ) -> "Dataset":
        """Build it from plain arrays, in eV and Angstrom.

        Parameters
        ----------
        numbers, positions
            One (atoms,) and one (atoms, 3) array per frame; for one molecule, a single `numbers` will do.
        values, forces
            Level -> one value or one (atoms, 3) array per frame, cheapest level first. NaN is "not computed".
        """
        frames = _frames_of(numbers, positions)
        for level, column in values.items():
            frames.info[f"{property}@{level}".lower()] = _labels(f"The values of {level}", column, len(frames))
        for level, parts in (forces or {}).items():
            joined = np.concatenate(parts)  # type: ignore[arg-type]
            key = forces_key(property.lower(), level.lower())
            frames.arrays[key] = _labels(f"The forces of {level}", joined, len(frames.numbers))
        data = cls.read(frames, property, list(values))
        return data if extensive is None else replace(data, extensive=extensive)

    @builtins.property
    def levels(self) -> list[str]:
        """Cheapest first."""
        return list(self.values)

    @builtins.property
    def target(self) -> str:
        """The last level."""
        return self.levels[-1]

    @builtins.property
    def counts(self) -> dict[str, int]:
        """How many frames each level labels."""
        return {level: int(self.mask(level).sum()) for level in self.values}

    def __len__(self) -> int:
        return len(self.frames)

    def mask(self, level: str) -> Array:
        """Which frames have a value at that level."""
        return ~np.isnan(self.values[level].reshape(len(self), -1)[:, 0])

    def force_mask(self, level: str) -> Array:
        """Which frames have forces at that level."""
        if level not in self.forces:
            return np.zeros(len(self), dtype=bool)
        return ~np.isnan(self.forces[level][self.frames.offsets[:-1], 0])

    def cost(self, level: str, forces: bool = False) -> float:
        """The mean recorded CPU seconds of one label, with or without forces. NaN if none is recorded."""
        seconds = self.frames.info.get(f"{'force_' * forces}seconds@{level}", np.array([]))
        seconds = seconds[~np.isnan(seconds)]
        return float(seconds.mean()) if len(seconds) else float("nan")

    def select(
        self, levels: LevelCounts | None = None, *, forces: bool | Iterable[str] = True, seed: int = 0
    ) -> "Dataset":
        """Some of the levels, each on some of its frames.

        Parameters
        ----------
        levels
            Level -> count (None for all), or ``LEVEL[:N]`` strings, cheapest first. The frames are drawn by `seed`,
            so that a level has the frames of all later ones wherever it has labels for them.
        forces
            The levels whose forces are kept; True for all, False for none.
        """
        counts = level_counts(levels or self.levels)
        if len(counts) > MAX_LEVELS:
            raise InputError(f"There are {len(counts)} levels, and the limit is {MAX_LEVELS}. Name those to use.")
        for level in counts:
            if level not in self.values:
                raise unknown(f"level of {self.property}", level, self.values)
        masks = nested_draw({level: self.mask(level) for level in counts}, counts, seed)
        used = np.flatnonzero(np.any(list(masks.values()), axis=0))
        if len(used) > MAX_FRAMES:
            raise InputError(
                f"There are {len(used)} frames, and the limit is {MAX_FRAMES}. Use fewer: --level LEVEL:N."
            )
        have = [level for level in counts if (self.force_mask(level) & masks[level]).any()]
        wanted = have if forces is True else list(level_counts(forces or []))
        for level in wanted:
            if level not in have:
                key = forces_key(self.property, level)
                raise InputError(f"The frames used have no {key}. Compute them, or do not name that level.")
        return self.masked(masks, wanted).take(used)

    def masked(self, masks: Mapping[str, Array], forces: Iterable[str]) -> "Dataset":
        """All frames, with the labels of some levels where their `masks` are true, and some of their `forces`."""
        return replace(
            self,
            values={level: _masked(self.values[level], mask) for level, mask in masks.items()},
            forces={level: _masked(self.forces[level], masks[level][self.frames.owners]) for level in forces},
        )

    def take(self, indices: ArrayLike) -> "Dataset":
        """The given frames, with all their labels."""
        indices, atoms = np.asarray(indices), self.frames.atom_indices(indices)
        return replace(
            self,
            frames=self.frames.take(indices),
            values={level: column[indices] for level, column in self.values.items()},
            forces={level: column[atoms] for level, column in self.forces.items()},
            blocks=self.blocks[indices],
        )

    def _order(self) -> list[str]:
        """The levels, cheapest first. Timings scatter, so among costs within a factor of two the counts decide."""
        counts, costs = self.counts, {level: self.cost(level) for level in self.values}

        def compare(first: str, second: str) -> float:
            one, other = costs[first], costs[second]
            if one > 2 * other or other > 2 * one or (counts[first] == counts[second] and np.isfinite(one - other)):
                return one - other
            return counts[second] - counts[first]

        order = sorted(self.values, key=cmp_to_key(compare))  # type: ignore[arg-type]
        rivals = [level for level in order if compare(level, order[-1]) >= 0]
        if len(rivals) > 1:
            raise InputError(
                f"The target level is in doubt: {', '.join(rivals)} have as many {self.property} labels, and no "
                "recorded cost tells them apart. Name the levels with --level, cheapest first and the target last."
            )
        return order


def as_dataset(
    data: Dataset | FrameSource,
    property: str | None,
    levels: LevelCounts | None,
    forces: bool | Iterable[str],
    seed: int,
) -> Dataset:
    """`Dataset.read` of a source; or a data set, narrowed by the same options."""
    if not isinstance(data, Dataset):
        return Dataset.read(data, property, levels, forces=forces, seed=seed)
    if property is not None and property.lower() != data.property:
        raise InputError(f"The data set holds {data.property}, not {property}. Read it again with that property.")
    return data.select(levels, forces=forces, seed=seed) if levels or forces is not True else data


def columns(table: Mapping[str, Array], name: str) -> dict[str, Array]:
    """Level -> the labels ``name@level`` in a `Frames` table; else its plain `name`, as the level `UNNAMED`."""
    found = {key.partition("@")[2]: column for key, column in table.items() if key.startswith(f"{name}@")}
    if not found and name in table and table[name].dtype != object:
        found = {UNNAMED: table[name]}
    return {level: column for level, column in found.items() if not np.isnan(column).all()}


def default_property(frames: Frames) -> str:
    """The property that is meant where none is named: the energy, unless the frames have just one other."""
    known = _properties(frames)
    if "excitation" in known:  # Higher roots and oscillator strengths come with it.
        known = [own for own in known if not re.fullmatch(r"excitation\d+|oscillator_strength\d*", own)]
    return known[0] if len(known) == 1 else "energy"


def _properties(frames: Frames) -> list[str]:
    names = dict.fromkeys(key.partition("@")[0] for key in frames.info if "@" in key or key in ("energy", "dipole"))
    return [name for name in names if name not in COSTS and columns(frames.info, name)]


def _without(frames: Frames, named: str | None) -> InputError:
    """Why there are no labels of the property that was `named`, or of the default one."""
    if not (known := _properties(frames)):
        return InputError("The frames have no labels. Make them with omfml generate, or add them with omfml import.")
    if named is None:
        return InputError(f"The data has several properties: {', '.join(known)}. Choose one with --property.")
    return unknown("property", named, known)


def _check_forces(frames: Frames, property: str, level: str, values: Array, forces: Array) -> None:
    from omfml_ase.importing.forces import check_forces

    info = {name: frames.info[name] for name in STATE if name in frames.info}
    info[f"{'energy' if property in EXTENSIVE else property}@{level}"] = values
    try:
        check_forces(replace(frames, info=info, arrays={forces_key(property, level): forces}))
    except InputError as error:
        remedy = "Bring them in with omfml import" if property in EXTENSIVE else "Correct them in the file"
        raise InputError(f"{error} {remedy}, or train with --no-forces.") from None


def nested_draw(masks: dict[str, Array], counts: dict[str, int | None], seed: int) -> dict[str, Array]:
    """From the target down, each level takes the frames already taken, then those that most cheaper levels label."""
    levels, size = list(masks), len(next(iter(masks.values())))
    luck, taken = np.random.default_rng(seed).permutation(size), np.zeros(size, dtype=int)
    drawn = {}
    for index, level in reversed(list(enumerate(levels))):
        have, count = np.flatnonzero(masks[level]), counts[level]
        if count is not None and count > len(have):
            raise InputError(f"{level} has {len(have)} labels, not the {count} asked for. Ask for fewer, or add some.")
        cheaper = sum((masks[other].astype(int) for other in levels[:index]), np.zeros(size, dtype=int))
        chosen = have[np.lexsort((luck[have], -cheaper[have], -taken[have]))[:count]]
        drawn[level] = np.isin(np.arange(size), chosen, kind="table")
        taken[chosen] += 1
    return {level: drawn[level] for level in levels}


def _masked(column: Array, mask: Array) -> Array:
    return np.where(mask.reshape(-1, *[1] * (column.ndim - 1)), column, np.nan)


def _frames_of(numbers: ArrayLike | Sequence[ArrayLike], positions: ArrayLike | Sequence[ArrayLike]) -> Frames:
    geometries = [np.asarray(frame, dtype=float) for frame in positions]  # type: ignore[union-attr]
    elements = [np.asarray(frame) for frame in numbers]  # type: ignore[union-attr]
    if elements and elements[0].ndim == 0:
        elements = [np.array(elements)] * len(geometries)
    if not geometries or [frame.shape for frame in geometries] != [(len(frame), 3) for frame in elements]:
        raise InputError("The positions must be one (atoms, 3) array per frame, with as many atoms as the numbers.")
    sizes = [len(frame) for frame in geometries]
    frames = Frames(np.concatenate(elements).astype(int), np.concatenate(geometries), np.cumsum([0, *sizes]))
    if not np.isfinite(frames.positions).all():
        raise InputError("A position is not a finite number. Correct it, or remove its frame.")
    return frames


def _labels(what: str, column: ArrayLike, rows: int) -> Array:
    column = np.array(column, dtype=float, ndmin=1)
    if len(column) != rows:
        raise InputError(f"{what} have {len(column)} rows, not {rows}. Put NaN where nothing was computed.")
    missing = np.isnan(column).reshape(rows, -1)
    if np.isinf(column).any() or (missing.any(axis=1) != missing.all(axis=1)).any():
        raise InputError(f"{what} hold an infinity, or a vector that is partly NaN. Correct it, or make it all NaN.")
    return column
