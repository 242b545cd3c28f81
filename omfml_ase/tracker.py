"""One model following one molecule from step to step, with all that does not change worked out once."""

from collections.abc import Iterable, Mapping

import numpy as np

from omfml_ase.model import Model
from omfml_ase.stages import Prediction, stopped
from qc_gen.base.frames import Array, Frames


class Tracker:
    """Does for a single frame what `Model.serve` does, at a fraction of the overhead."""

    def __init__(self, model: Model, frame: Frames, given: Iterable[str], guard: bool) -> None:
        self.model, self.frame, self.guard = model, frame, guard
        self.expanded, self._ceiling = model.expand(given), model.ceiling
        self._arrange(frame)
        self._offset = model.offset(frame, self.expanded)

    def _arrange(self, frame: Frames) -> None:
        order, outside = self.model.arrange(frame)
        self._order = None if (order == np.arange(len(order))).all() else order
        self._back, self._numbers, self._outside = np.argsort(order), frame.numbers[order], bool(outside[0])

    def _arranged(self, positions: Array) -> Frames:
        return Frames(self._numbers, positions if self._order is None else positions[self._order], self.frame.offsets)

    def __call__(
        self, positions: Array, forces: bool, uncertainty: bool, given: Mapping[str, Array]
    ) -> Prediction | None:
        """The prediction at (atoms, 3) positions, or None where the guard stops it. Given forces are not added."""
        frame, domain = self._arranged(positions), self.model.domain
        if domain is not None and (self._outside or not domain.inside(frame)[0]):
            self._arrange(Frames(self.frame.numbers, positions, self.frame.offsets, self.frame.info))
            if self._outside and self.guard:
                return None
            frame = self._arranged(positions)
        if given:
            frame.info.update(self.expanded.hints(given))
        prediction = self.expanded.batch(frame, forces, uncertainty)
        offset = self.model.offset(frame, self.expanded) if self.model.vector else self._offset
        prediction.values = prediction.values + offset
        for level, labels in given.items():
            prediction.values += self.expanded.given[level] * labels
        if self.guard and stopped(prediction, self._ceiling)[0]:
            return None
        if prediction.forces is not None and self._order is not None:
            prediction.forces = prediction.forces[self._back]
        if prediction.uncertainty is not None and domain is not None:
            prediction.uncertainty = np.hypot(prediction.uncertainty, domain.blindness(frame))
        return prediction

    def hessian(self, positions: Array) -> Array:
        """(3 atoms, 3 atoms), in the caller's atom order."""
        frame = self._arranged(positions)
        hessian = np.sum([weight * stage.term.hessian(frame) for stage, weight in self.expanded.parts], axis=0)
        components = (3 * self._back[:, None] + np.arange(3)).ravel()
        return hessian[np.ix_(components, components)]
