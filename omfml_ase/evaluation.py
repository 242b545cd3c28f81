"""A model's errors on labelled frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omfml_ase.dataset import UNNAMED, Dataset, columns
from omfml_ase.localization import CLASSES, correlation, fractions_of, in_class, locality
from omfml_ase.model import Model
from omfml_ase.stages import Prediction
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import forces_key, forces_name
from qc_gen.base.read import FrameSource, as_frames


@dataclass
class Evaluation:
    """Predictions beside their reference labels, (frames,) or (frames, 3), and reference forces (NaN where none).

    `fractions` are the orbital's on each atom, where the frames have them.
    """

    prediction: Prediction
    values: Array
    forces: Array | None
    frames: Frames
    fractions: Array | None = None

    @property
    def errors(self) -> Array:
        """Predicted minus reference values, for all frames, those outside what the model knows too."""
        return self.prediction.values - self.values

    def summary(self) -> dict[str, float]:
        """`frames`, `mae`, `rmse`, `outside`, `coverage` (by two standard deviations) and, with forces, `force_mae`.

        With fractions, also `weight_correlation`, and `frames`, `mae`, `rmse` and that for each class of orbital.
        """
        summary = _sizes(self.errors) | {"outside": int(self.prediction.outside.sum())}
        if self.prediction.uncertainty is not None:
            summary["coverage"] = float((np.abs(self.errors.T) <= 2 * self.prediction.uncertainty).mean())
        if self.forces is not None:
            summary["force_mae"] = float(np.nanmean(np.abs(self.prediction.forces - self.forces)))
        if self.fractions is not None:
            summary |= self._of_orbitals(self.fractions)
        return summary

    def _of_orbitals(self, fractions: Array) -> dict[str, float]:
        index, weights = locality(self.frames, fractions), self.prediction.weights
        found: dict[str, float | None] = {}
        for prefix, chosen in [("", ~np.isnan(index)), *((f"{name}_", in_class(index, name)) for name in CLASSES)]:
            if prefix and chosen.any():
                found |= {prefix + name: value for name, value in _sizes(self.errors[chosen]).items()}
            if weights is not None:
                atoms = chosen[self.frames.owners]
                found[f"{prefix}weight_correlation"] = correlation(weights[atoms], fractions[atoms])
        return {name: value for name, value in found.items() if value is not None}


def _sizes(errors: Array) -> dict[str, float]:
    return {
        "frames": len(errors),
        "mae": float(np.abs(errors).mean()),
        "rmse": float(np.sqrt(np.square(errors).mean())),
    }


def evaluate(model: Model, test: Dataset | FrameSource, *, given: Sequence[str] = ()) -> Evaluation:
    """Compare the model with those frames of `test` that have labels at its target level. `given` as for `predict`."""
    frames, values, forces = reference_labels(test, model.property, model.target)
    forces = forces if model.has_forces else None
    if any(np.isnan(frames.arrays.get(forces_key(model.property, level.lower()), np.nan)).any() for level in given):
        forces = None
    prediction = model.serve(frames, uncertainty=True, forces=forces is not None, given=given)
    return Evaluation(prediction, values, forces, frames, fractions_of(frames, model.property, [model.target]))


def reference_labels(source: Dataset | FrameSource, name: str, level: str) -> tuple[Frames, Array, Array | None]:
    """The frames that have a property at a level (or, in an ordinary ASE file, at none), its values and its forces."""
    if isinstance(source, Dataset):
        frames, values, forces = source.frames, source.values if source.property == name else {}, source.forces
    else:
        frames, label = as_frames(source), forces_name(name)
        values, forces = columns(frames.info, name), columns(frames.arrays, label) if label else {}
    key = level if level in values else UNNAMED
    if key not in values:
        have = f"They have it at: {', '.join(values)}." if values else "Compute it for some of them."
        raise InputError(f"None of the frames has {name}@{level}. {have}")
    known = np.flatnonzero(~np.isnan(values[key].reshape(len(frames), -1)[:, 0]))
    own = forces[key][frames.atom_indices(known)] if key in forces else None
    return frames.take(known), values[key][known], None if own is None or np.isnan(own).all() else own
