"""What a way of choosing labels hands back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from omfml_ase.campaign.labels import Labels
from omfml_ase.dataset import Dataset
from omfml_ase.fit.search import MIN_FRAMES
from omfml_ase.model import Model
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array, Frames


@dataclass
class Result:
    """A model, what it was trained on, labelled frames that it has never seen, and what the user should know."""

    model: Model
    data: Dataset
    held_out: Frames
    notes: list[str] = field(default_factory=list)


def training_set(labels: Labels, allowed: Mapping[str, Array], forces: Collection[str]) -> Dataset:
    """The labels on the frames that are `allowed` for each level, with the `forces` of some levels."""
    frames, name = labels.frames, labels.config.property
    info, used = dict(frames.info), np.zeros(len(frames), dtype=bool)
    for level, indices in allowed.items():
        known = labelled(labels, level, indices, MIN_FRAMES)
        key = f"{name}@{level}"
        info[key] = np.full_like(frames.info[key], np.nan)
        info[key][known] = frames.info[key][known]
        used[known] = True
    frames = replace(frames, info=info).take(np.flatnonzero(used))
    forces = [
        own for own in allowed if own in forces and (labels.has_forces(own) & labels.has(own))[allowed[own]].any()
    ]
    return Dataset.read(frames, name, list(allowed), forces=forces, check=False)


def labelled(labels: Labels, level: str, indices: Array, fewest: int) -> Array:
    """Those of the frames that have the label. If there are not the `fewest` needed, the error says why."""
    known = indices[labels.has(level)[indices]]
    if len(known) < fewest:
        causes = [cause for (_, own), cause in labels.failures.items() if own == level]
        remedy = f"It failed: {causes[0]}. Choose another level." if causes else "Give more frames."
        raise InputError(f"{level} has labels on {len(known)} frames, and needs {fewest}. {remedy}")
    return known


def describe_counts(counts: Mapping[str, int], forces: Mapping[str, int]) -> str:
    """Levels with their counts, in a line."""
    notes = {level: f" ({count} with forces)" for level, count in forces.items()}
    return ", ".join(f"{level}:{count}{notes.get(level, '')}" for level, count in counts.items())


def row_counts(model: Model) -> dict[str, float]:
    """Level -> about how many values and force components the model has learned from."""
    info, components = model.info, 3 * float(model.stages[0].term.centres.sizes.mean())
    return {level: count + components * info["force_counts"].get(level, 0) for level, count in info["counts"].items()}
