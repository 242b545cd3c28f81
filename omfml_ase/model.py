"""A trained model: what it predicts, for which frames, and how it was made."""

import builtins
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from omfml_ase.baseline import Baseline
from omfml_ase.covariance import centroids
from omfml_ase.descriptors.base import PooledDescriptor, SmoothDescriptor
from omfml_ase.domain import Domain, OneMolecule
from omfml_ase.stages import Expanded, Prediction, Stage, stopped
from qc_gen.base.errors import FrameError, InputError
from qc_gen.base.files import PathLike
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import forces_key, unit_of
from qc_gen.base.read import FrameSource, as_frames


@dataclass(eq=False)
class Model:
    """Predicts one property at the target level from geometry.

    Attributes
    ----------
    property
        The name of what it predicts, such as ``energy``.
    charge, multiplicity
        Of the training frames. A multiplicity of None is each molecule's lowest.
    info
        How it was trained, as plain JSON: ``method``, ``counts``, ``force_counts``, ``coefficients``, ``error`` (the
        expected mean absolute error), ``notes``, ``versions`` and, if it has one, ``network``.
    """

    property: str
    baseline: Baseline
    stages: list[Stage]
    domain: Domain | None
    charge: int = 0
    multiplicity: int | None = None
    info: dict[str, Any] = field(default_factory=dict)

    @builtins.property
    def target(self) -> str:
        """The level that it predicts."""
        return self.stages[-1].level

    @builtins.property
    def vector(self) -> bool:
        """Whether a value is three numbers."""
        return self.baseline.pooling == "dipole"

    @builtins.property
    def unit(self) -> str:
        """The unit of its values."""
        return unit_of(self.property)

    @builtins.property
    def ceiling(self) -> float | None:
        """The highest value that the guard accepts, if it has such a limit."""
        return self.domain.ceiling if isinstance(self.domain, OneMolecule) else None

    @builtins.property
    def has_forces(self) -> bool:
        """Whether its values have a gradient."""
        return not self.vector and all(isinstance(stage.descriptor, SmoothDescriptor) for stage in self.stages)

    @builtins.property
    def has_weights(self) -> bool:
        """Whether its predictions come with a weight for each atom."""
        return any(isinstance(stage.descriptor, PooledDescriptor) for stage, _ in Expanded(self.stages).parts)

    @builtins.property
    def force_refusal(self) -> str:
        """Why there are no forces, unless `has_forces`."""
        name = "dipole" if self.vector else self.stages[-1].descriptor.name
        return f"A {name} model has no forces. Train an energy on inverse-distance, log-distance or atom-centred."

    def predict(self, frames: FrameSource, *, given: Sequence[str] = (), guard: bool = True) -> Array:
        """One value per frame, (frames,); (frames, 3) for a dipole.

        A frame outside what the model knows gets NaN and a warning, unless `guard` is off. `given` names cheaper
        levels whose labels in the frames replace those levels' models.
        """
        prediction = self.serve(frames, given=given)
        if guard and prediction.outside.any():
            prediction.values[prediction.outside] = np.nan
            warnings.warn(
                f"{prediction.outside.sum()} of {len(prediction.outside)} frames are outside what the model knows and "
                f"get NaN; the first has index {prediction.outside.argmax()}. Label such frames and train again.",
                stacklevel=2,
            )
        return prediction.values

    def serve(
        self, frames: FrameSource, *, uncertainty: bool = False, forces: bool = False, given: Sequence[str] = ()
    ) -> Prediction:
        """Values and the guard's verdict, with uncertainties and forces on request. Atoms may be in any order."""
        expanded = self.expand(given)
        frames = as_frames(frames, labels=bool(expanded.given))
        if forces and not self.has_forces:
            raise InputError(self.force_refusal)
        order, outside = self.arrange(frames)
        frames_in_order = Frames(frames.numbers[order], frames.positions[order], frames.offsets)
        if not self.stages[0].descriptor.builtin:
            frames_in_order.info.update(frames.info)
        labels = {
            level: _given(frames.info, f"{self.property}@{level}", np.arange(len(frames))) for level in expanded.given
        }
        frames_in_order.info.update(expanded.hints(labels))
        prediction = expanded(frames_in_order, forces, uncertainty)
        prediction.outside |= outside
        if self.vector:
            prediction.values = prediction.values.reshape(-1, 3)
        prediction.values += self.offset(frames, expanded)
        if prediction.forces is not None:
            prediction.forces[order] = prediction.forces.copy()
        if prediction.uncertainty is not None and self.domain is not None:
            prediction.uncertainty = np.hypot(prediction.uncertainty, self.domain.blindness(frames))
        for level, weight in expanded.given.items():
            prediction.values += weight * labels[level]
            if prediction.forces is not None:
                prediction.forces += weight * _given(frames.arrays, forces_key(self.property, level), frames.owners)
        prediction.outside = stopped(prediction, self.ceiling)
        return prediction

    def expand(self, given: Iterable[str] = ()) -> Expanded:
        """The model as one weighted sum, with the labels of the `given` levels in place of their models."""
        given = [level.lower() for level in ([given] if isinstance(given, str) else given)]
        cheaper = [stage.level for stage in self.stages[:-1]]
        for level in given:
            if level not in cheaper:
                remedy = f"Choose from: {', '.join(cheaper)}." if cheaper else "Train with cokriging on that level too."
                raise InputError(f"The model has no cheaper level {level!r} whose labels could be given. {remedy}")
        return Expanded(self.stages, given)

    def offset(self, frames: Frames, expanded: Expanded) -> Array:
        """What the values hold besides the kernel sum and given labels: the baseline, and an ion's own dipole."""
        values = self.baseline.design(frames) @ expanded.references
        if not self.vector:
            return values
        return values.reshape(-1, 3) + (1 - sum(expanded.given.values())) * self.charge * centroids(frames)

    def arrange(self, frames: Frames) -> tuple[Array, Array]:
        """Refuse other molecules, charges and spins. Gives the atoms' order for the model, and the frames outside."""
        if self.domain is None:
            return np.arange(len(frames.numbers)), np.zeros(len(frames), dtype=bool)
        arranged = self.domain.arrange(frames)
        check_state(frames, self.charge, self.multiplicity)
        for stage in self.stages:
            if cause := stage.descriptor.refusal(frames):
                raise InputError(f"A frame {cause}. Train with such molecules, or with --descriptor atom-centred.")
        return arranged

    def save(self, path: PathLike) -> None:
        """Write the model file, atomically."""
        from omfml_ase.modelfile import save

        save(self, path)


def check_state(frames: Frames, charge: int, multiplicity: int | None) -> None:
    """Refuse frames of another charge or multiplicity. None stands for the lowest, a singlet or a doublet."""
    for name, found, own in (
        ("charge", frames.charges, [charge]),
        ("multiplicity", frames.multiplicities, [multiplicity] if multiplicity else [1, 2]),
    ):
        if (other := ~np.isin(found, own)).any():
            raise FrameError(
                other.argmax(),
                f"the {name} is {found[other.argmax()]}, and the model was trained for {' or '.join(map(str, own))}. "
                f"Set info[{name!r}], or train a model for that {name}.",
            )


def _given(columns: dict[str, Array], key: str, owners: Array) -> Array:
    labels = columns.get(key, np.full(len(owners), np.nan))
    missing = np.isnan(labels).reshape(len(owners), -1).any(axis=1)
    if missing.any():
        raise FrameError(
            owners[missing.argmax()], f"there is no {key}. Compute it, or do not name that level as given."
        )
    return labels
