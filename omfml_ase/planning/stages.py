"""What planning takes from a model's stages."""

import math

import numpy as np

from omfml_ase.fit.likelihood import Settings
from omfml_ase.model import Model
from omfml_ase.stages import Stage
from qc_gen.base.frames import Frames

# A normal error's mean absolute value over its standard deviation.
MEAN_OVER_DEVIATION = math.sqrt(2 / math.pi)
_SAMPLE = 256


def _of_geometry(model: Model) -> dict[str, Stage]:
    """The stages whose kernels need no other level's value."""
    return {stage.level: stage for stage in model.stages if not hasattr(stage.descriptor, "inner")}


def stage_settings(model: Model, level: str) -> Settings:
    """The kernel and the noise that the model chose for a level; its first level's if that has none of geometry."""
    stage = _of_geometry(model).get(level, model.stages[0])
    record = model.info["kernels"][stage.level]
    return Settings(stage.term.covariance, record["regularization"], record["force_regularization"])


def arranged(model: Model, frames: Frames) -> Frames:
    """The frames with their atoms in the model's order, and without per-atom values."""
    order = model.arrange(frames)[0]
    return Frames(frames.numbers[order], frames.positions[order], frames.offsets, frames.info)


def pool_error(model: Model, level: str, pool: Frames) -> float:
    """A stage's mean absolute error over the `pool` that its frames were chosen from.

    Chosen frames are the hard ones, so cross-validation on them alone overrates the error. The frames that were passed
    over count with the stage's own error bars.
    """
    error, stage = model.info["stages"][level]["mae"], _of_geometry(model).get(level)
    passed = np.flatnonzero(~pool.has(f"{model.property}@{level}"))
    if stage is None or stage.variance is None or not len(passed):
        return error
    frames = arranged(model, pool.take(passed[:_SAMPLE]))
    others = MEAN_OVER_DEVIATION * np.sqrt(stage.variance(frames, stage.descriptor.features(frames))).mean()
    return float(error + (others - error) * len(passed) / len(pool))
