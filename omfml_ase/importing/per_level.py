"""Labels from one ordinary ASE file per level, in which the keys name no level."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from omfml_ase.importing.forces import check_forces
from omfml_ase.importing.merge import add_by_geometry
from omfml_ase.importing.units import factor, force_factor, key_part, units_of
from qc_gen.base.errors import InputError, frame_name
from qc_gen.base.frames import Frames
from qc_gen.base.keys import PLAIN_LABELS, is_label
from qc_gen.base.read import FrameSource, as_frames


def frames_from_levels(
    sources: Mapping[str, FrameSource], property: str = "energy", *, unit: str | None = None, force_unit: str = "eV/A"
) -> Frames:
    """Labelled frames from level -> a file or a list of Atoms, ready for `Dataset.read`.

    Geometries are matched across the levels whatever their order and orientation. Those that only later levels have
    are added at the end. The forces come with the energy, and are checked against it.
    """
    if not sources:
        raise InputError("No levels are given. Map each level's name to its file.")
    frames = None
    for level, source in sources.items():
        given = as_frames(source)
        found = level_labels(given, f"The level {level}", property.lower(), level, unit, force_factor(force_unit))
        labelled = replace(given, info=without_labels(given.info) | found.info, arrays=found.arrays)
        if frames is None:
            frames = labelled
        elif new := add_by_geometry(frames, found, [f"{frame_name(i)} of {level}" for i in range(len(found))]):
            frames = Frames.concatenate([frames, labelled.take(new)])
    assert frames is not None
    check_forces(frames)
    return frames


def without_labels(table: dict) -> dict:
    """A table of `Frames` without the labels that name no level."""
    return {key: values for key, values in table.items() if key not in PLAIN_LABELS}


def level_labels(given: Frames, name: str, property: str, level: str, unit: str | None, force_scale: float) -> Frames:
    """The frames with their plain `property` (and forces, times `force_scale`) as the labels of `level`."""
    level = key_part("level", level)
    keys = [key for key in given.info if key.lower() in (f"{property}@{level}", property)]
    if not keys or given.info[keys[0]].dtype == object:
        numeric = [key for key, values in given.info.items() if values.dtype != object]
        raise InputError(
            f"{name} has no numbers under the key {property!r} or '{property}@{level}'. Choose --property and --level "
            f"from its keys: {', '.join(numeric) or 'none'}."
        )
    values = given.info[max(keys, key=len)]
    if values.shape[1:] != ((3,) if property == "dipole" else ()):
        raise InputError(f"{name} has {values[0].size} numbers per frame as {property}. Only a dipole has three.")
    info = {key: column for key, column in given.info.items() if not is_label(key)}
    info[f"{property}@{level}"] = values * (factor(unit, units_of(property)) if unit else 1.0)
    forces = next((given.arrays[k] for k in (f"forces@{level}", "forces", "force") if k in given.arrays), None)
    if forces is None or property != "energy":
        return replace(given, info=info, arrays={})
    if np.shape(forces)[1:] != (3,):
        raise InputError(f"{name} must have three numbers per atom as forces. Correct or remove them.")
    return replace(given, info=info, arrays={f"forces@{level}": forces * force_scale})
