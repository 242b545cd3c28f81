"""Frames and sources of any kind, to labelled frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from omfml_ase.importing.forces import check_forces
from omfml_ase.importing.merge import add_by_geometry, add_column
from omfml_ase.importing.outputs import is_output, read_outputs
from omfml_ase.importing.per_level import level_labels, without_labels
from omfml_ase.importing.tables import table_labels
from omfml_ase.importing.units import force_factor, key_part
from qc_gen.base.errors import InputError, frame_name, unknown
from qc_gen.base.files import PathLike, plain_name
from qc_gen.base.frames import Frames
from qc_gen.base.read import FrameSource, as_frames, read_frames
from qc_gen.base.xyz import is_xyz


@dataclass
class Imported:
    """Labelled frames, and what the user should know about how they came about."""

    frames: Frames
    notes: list[str] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        """``PROPERTY@LEVEL`` -> the number of frames that have it."""
        return {key: int(self.frames.has(key).sum()) for key in self.frames.info | self.frames.arrays if "@" in key}


def import_labels(
    frames: FrameSource,
    sources: Sequence[PathLike],
    property: str = "energy",
    *,
    unit: str | None = None,
    levels: Sequence[str] = (),
    rows: slice | None = None,
    force_unit: str = "eV/A",
    gradients: bool = False,
    extensive: bool = False,
    costs: Mapping[str, float] | None = None,
    force_costs: Mapping[str, float] | None = None,
) -> Imported:
    """Add labels from other programs to `frames`, whose own labels are kept.

    Parameters
    ----------
    sources
        Tables with a row per frame; or one ASE file per level; or ORCA and Gaussian outputs, or folders of them.
    unit
        That of the values. Tables need it, ASE files default to eV, and outputs state their own.
    levels
        The columns to take (``HEADING`` or ``HEADING=LEVEL``), or the level of each column or file in order.
    rows
        The rows of the tables that belong to the frames.
    force_unit, gradients
        How to read the forces in ASE files.
    extensive
        Record that the property is a sum over atoms.
    costs, force_costs
        Level -> CPU seconds of one frame, without and with forces.
    """
    given, property = as_frames(frames), key_part("property", property)
    property = "energy" if property == "forces" else property
    result = Imported(replace(given, info=dict(given.info), arrays={k: v.copy() for k, v in given.arrays.items()}))
    paths = [Path(source) for source in sources]
    kinds = {_kind(path) for path in paths}
    if len(kinds) > 1:
        raise InputError(f"The sources are of different kinds ({', '.join(sorted(kinds))}). Import one kind at a time.")
    if rows and kinds != {"tables"}:
        raise InputError("--rows applies to tables only. Other sources are matched to the frames by geometry.")
    if kinds == {"tables"}:
        _from_tables(result, paths, property, unit, levels, rows)
    elif kinds == {"outputs"}:
        _from_outputs(result, paths, property, levels)
    elif kinds:
        _from_frames(result, paths, property, unit, levels, force_factor(force_unit) * (-1 if gradients else 1))
    _state_costs(result.frames, "seconds", costs or {})
    _state_costs(result.frames, "force_seconds", force_costs or {})
    if extensive:
        names = " ".join(sorted(result.frames.extensive | {property}))
        result.frames.info["extensive"] = np.full(len(given), names, dtype=object)
    if unjudged := check_forces(result.frames):
        levels_text = ", ".join(level or "no level" for level in unjudged)
        result.notes.append(f"The energies could not confirm the sign and unit of the forces at: {levels_text}.")
    return result


def _kind(path: Path) -> str:
    if path.is_dir() or (is_output(path) and not _starts_with_numbers(path)):
        return "outputs"
    return "frames" if is_xyz(path) or path.suffix.lower() in (".traj", ".db", ".json") else "tables"


def _starts_with_numbers(path: Path) -> bool:
    """Scripts call their columns of numbers .out too."""
    with path.open("rb") as file:
        start = file.read(400)
    return bool(start.strip()) and not start.strip(b"0123456789.,;+-eE \t\r\n")


def _from_tables(
    result: Imported, paths: list[Path], property: str, unit: str | None, levels: Sequence[str], rows: slice | None
) -> None:
    if unit is None:
        raise InputError("State the unit of the tables' values with --unit: eV, hartree, kcal/mol, kJ/mol or cm-1.")
    labels, result.notes = table_labels(result.frames, paths, property, unit, levels, rows)
    for key, values in labels.items():
        add_column(result.frames, key, values)


def _from_outputs(result: Imported, paths: list[Path], property: str, levels: Sequence[str]) -> None:
    if len(levels) != 1:
        raise InputError("Name the level of these output files with one --level, and import each level by itself.")
    files = [
        file for path in paths for file in (sorted(filter(is_output, path.rglob("*"))) if path.is_dir() else [path])
    ]
    found, result.notes = read_outputs(
        [file for file in files if file.is_file()], property, key_part("level", levels[0])
    )
    _add_all(result.frames, Frames.from_atoms(found.values()), list(found))


def _from_frames(
    result: Imported, paths: list[Path], property: str, unit: str | None, levels: Sequence[str], force_scale: float
) -> None:
    if levels and len(levels) != len(paths):
        raise InputError(f"There are {len(paths)} files and {len(levels)} levels. Give one --level per file, in order.")
    # The frames are often the cheapest level's own file, whose plain labels are about to get their level's name.
    result.frames.info, result.frames.arrays = without_labels(result.frames.info), without_labels(result.frames.arrays)
    for path, level in zip(paths, levels or [plain_name(path).stem for path in paths], strict=True):
        found = level_labels(read_frames(path), str(path), property, level, unit, force_scale)
        _add_all(result.frames, found, [f"{frame_name(index)} of {path}" for index in range(len(found))])


def _add_all(frames: Frames, found: Frames, names: list[str]) -> None:
    if unmatched := add_by_geometry(frames, found, names):
        raise InputError(
            f"{len(unmatched)} of {len(names)} geometries match none of the frames, among them {names[unmatched[0]]}. "
            "Were they made from other frames, optimized, or written with fewer than four decimals?"
        )


def _state_costs(frames: Frames, name: str, costs: Mapping[str, float]) -> None:
    """Record a cost on every frame that has a label of its level."""
    for written, seconds in costs.items():
        level = key_part("level", written)
        masks = [frames.has(key) for key in frames.info if key.endswith(f"@{level}")]
        if not masks:
            raise unknown("level", written, {key.partition("@")[2]: None for key in frames.info if "@" in key})
        frames.info[f"{name}@{level}"] = np.where(np.any(masks, axis=0), seconds, np.nan)
