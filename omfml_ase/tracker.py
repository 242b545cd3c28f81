"""One model following one molecule from step to step, with all that does not change worked out once."""

from collections.abc import Iterable

import numpy as np

from omfml_ase.descriptors.pairs import PairDistances
from omfml_ase.model import Model
from omfml_ase.stages import Prediction
from qc_gen.base.frames import Array, Frames

_DISPLACEMENT = 2e-3  # Angstrom, for the Hessians that are differences of forces.


class Tracker:
    """Does for a single frame what `Model.serve` does, but for given labels, at a fraction of the overhead."""

    def __init__(self, model: Model, frame: Frames, given: Iterable[str], guard: bool) -> None:
        self.model, self.frame, self.guard = model, frame, guard
        self.expanded = model.expand(given)
        self._arrange(frame)
        self._offset = model.offset(frame, self.expanded)

    def _arrange(self, frame: Frames) -> None:
        order, outside = self.model.arrange(frame)
        self._order = None if (order == np.arange(len(order))).all() else order
        self._back, self._numbers, self._outside = np.argsort(order), frame.numbers[order], bool(outside[0])

    def _arranged(self, positions: Array) -> Frames:
        return Frames(self._numbers, positions if self._order is None else positions[self._order], self.frame.offsets)

    def __call__(self, positions: Array, forces: bool = False, uncertainty: bool = False) -> Prediction | None:
        """The prediction at (atoms, 3) positions, or None where the guard stops it."""
        frame, domain = self._arranged(positions), self.model.domain
        if domain is not None and (self._outside or not domain.inside(frame)[0]):
            self._arrange(Frames(self.frame.numbers, positions, self.frame.offsets, self.frame.info))
            if self._outside and self.guard:
                return None
            frame = self._arranged(positions)
        prediction = self.expanded.batch(frame, forces, uncertainty)
        if self.guard and prediction.outside[0]:
            return None
        offset = self.model.offset(frame, self.expanded) if self.model.vector else self._offset
        prediction.values = prediction.values + offset
        if prediction.forces is not None and self._order is not None:
            prediction.forces = prediction.forces[self._back]
        if prediction.uncertainty is not None and domain is not None:
            prediction.uncertainty = np.hypot(prediction.uncertainty, domain.blindness(frame))
        return prediction

    def hessian(self, positions: Array) -> Array:
        """(3 atoms, 3 atoms), in the caller's atom order: analytic for pair descriptors, else from the forces."""
        frame, covariances = self._arranged(positions), [stage.term.covariance for stage, _ in self.expanded.parts]
        if all(isinstance(own.descriptor, PairDistances) and own.smooth for own in covariances):
            hessian = self.expanded.hessian(frame)
        else:
            steps = _DISPLACEMENT * np.eye(positions.size).reshape(-1, *positions.shape)
            moved = Frames.of_molecule(frame.numbers, frame.positions + np.concatenate([-steps, steps]))
            back, ahead = np.reshape(self.expanded(moved, forces=True).forces, (2, positions.size, -1))
            hessian = (back - ahead + (back - ahead).T) / (4 * _DISPLACEMENT)
        components = (3 * self._back[:, None] + np.arange(3)).ravel()
        return hessian[np.ix_(components, components)]
