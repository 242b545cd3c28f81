"""A model's errors on labelled frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omfml_ase.dataset import EXTENSIVE, UNNAMED, Dataset, columns
from omfml_ase.model import Model
from omfml_ase.stages import Prediction
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array, Frames
from qc_gen.base.read import FrameSource, as_frames


@dataclass
class Evaluation:
    """Predictions beside their reference labels, (frames,) or (frames, 3), and reference forces (NaN where none)."""

    prediction: Prediction
    values: Array
    forces: Array | None
    frames: Frames

    @property
    def errors(self) -> Array:
        """Predicted minus reference values, for all frames, those outside what the model knows too."""
        return self.prediction.values - self.values

    def summary(self) -> dict[str, float]:
        """`frames`, `mae`, `rmse`, `outside`, `coverage` (by two standard deviations) and, with forces, `force_mae`."""
        summary = {
            "frames": len(self.values),
            "mae": float(np.abs(self.errors).mean()),
            "rmse": float(np.sqrt(np.square(self.errors).mean())),
            "outside": int(self.prediction.outside.sum()),
        }
        if self.prediction.uncertainty is not None:
            summary["coverage"] = float((np.abs(self.errors.T) <= 2 * self.prediction.uncertainty).mean())
        if self.forces is not None:
            summary["force_mae"] = float(np.nanmean(np.abs(self.prediction.forces - self.forces)))
        return summary


def evaluate(model: Model, test: Dataset | FrameSource, *, given: Sequence[str] = ()) -> Evaluation:
    """Compare the model with those frames of `test` that have labels at its target level. `given` as for `predict`."""
    frames, values, forces = reference_labels(test, model.property, model.target)
    forces = forces if model.has_forces else None
    if any(np.isnan(frames.arrays.get(f"forces@{level.lower()}", np.nan)).any() for level in given):
        forces = None
    prediction = model.serve(frames, uncertainty=True, forces=forces is not None, given=given)
    return Evaluation(prediction, values, forces, frames)


def reference_labels(source: Dataset | FrameSource, name: str, level: str) -> tuple[Frames, Array, Array | None]:
    """The frames that have a property at a level (or, in an ordinary ASE file, at none), its values and its forces."""
    if isinstance(source, Dataset):
        frames, values, forces = source.frames, source.values if source.property == name else {}, source.forces
    else:
        frames = as_frames(source)
        values, forces = columns(frames.info, name), columns(frames.arrays, "forces") if name in EXTENSIVE else {}
    key = level if level in values else UNNAMED
    if key not in values:
        have = f"They have it at: {', '.join(values)}." if values else "Compute it for some of them."
        raise InputError(f"None of the frames has {name}@{level}. {have}")
    known = np.flatnonzero(~np.isnan(values[key].reshape(len(frames), -1)[:, 0]))
    own = forces[key][frames.atom_indices(known)] if key in forces else None
    return frames.take(known), values[key][known], None if own is None or np.isnan(own).all() else own
