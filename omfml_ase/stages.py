"""A model's levels as a chain of regressions, and the weighted kernel sum that the chain expands to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from omfml_ase.covariance import TILE_ROWS
from omfml_ase.descriptors.base import SmoothDescriptor
from omfml_ase.parallel import run_all, spans
from omfml_ase.term import Term
from omfml_ase.variance import Variance
from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress


@dataclass(eq=False)
class Stage:
    """One level: baseline + coefficients . (the earlier stages) + term. MFML collapses into a single stage.

    Attributes
    ----------
    references
        The weights of the `Baseline` columns.
    reach
        How far from its nearest centre a site may be, in the term's distance. None sets no limit.
    """

    level: str
    references: Array
    coefficients: list[float]
    term: Term
    variance: Variance | None = None
    reach: float | None = None


@dataclass
class Prediction:
    """What a model says of some frames, in eV and Angstrom.

    Attributes
    ----------
    values : (frames,), or (frames, 3) for a dipole
    outside : (frames,)
        True where the frame is outside what the model knows. The other numbers of such a frame mean nothing.
    uncertainty : (frames,) or None
        One standard deviation.
    forces : (atoms, 3) or None
        Minus the gradient of the values, for all frames' atoms in the order they were given.
    """

    values: Array
    outside: Array
    uncertainty: Array | None = None
    forces: Array | None = None


class Expanded:
    """The last of some stages, as a weighted sum of all their terms and of the labels of `given` levels.

    Attributes
    ----------
    parts
        The stages that count, with their weights.
    given
        The weight of each given level's label.
    references
        The weights of the `Baseline` columns.
    """

    def __init__(self, stages: Sequence[Stage], given: Collection[str] = ()) -> None:
        weights = np.zeros(len(stages))
        weights[-1] = 1.0
        self.parts: list[tuple[Stage, float]] = []
        self.given: dict[str, float] = {}
        for index, stage in reversed(list(enumerate(stages))):
            if stage.level in given:
                self.given[stage.level] = float(weights[index])
            elif weights[index]:
                self.parts.insert(0, (stage, float(weights[index])))
                weights[:index] += weights[index] * np.array(stage.coefficients)
        self.references = np.sum([weight * stage.references for stage, weight in self.parts], axis=0)
        used = [stage.term.covariance.descriptor for stage, _ in self.parts]
        self._by_descriptor = [
            (descriptor, [part for part, own in zip(self.parts, used, strict=True) if own == descriptor])
            for index, descriptor in enumerate(used)
            if descriptor not in used[:index]
        ]
        # The stage with the most centres knows best where the data ends.
        self._guard = max((stage for stage, _ in self.parts), key=lambda stage: len(stage.term.centres))

    def __call__(self, frames: Frames, forces: bool = False, uncertainty: bool = False) -> Prediction:
        """The sum of the terms, without baseline and given labels, on all cores. Values are (frames * width,)."""
        step = TILE_ROWS
        if any(descriptor.local for descriptor, _ in self._by_descriptor):
            step = max(1, min(4 * TILE_ROWS * len(frames) // len(frames.numbers), TILE_ROWS))
        for stage, _ in self.parts:
            _ = stage.term.expansions, uncertainty and stage.variance and stage.variance.gram  # Before threads start.
        with progress("Predicting", len(frames)) as advance:
            batches = run_all(
                lambda span: self.batch(frames.take(np.arange(span.start, span.stop)), forces, uncertainty),
                spans(len(frames), step),
                lambda span: advance(span.stop - span.start),
            )
        columns = zip(*(vars(batch).values() for batch in batches), strict=True)
        return Prediction(*(None if column[0] is None else np.concatenate(column) for column in columns))  # type: ignore[arg-type]

    def batch(self, frames: Frames, forces: bool = False, uncertainty: bool = False) -> Prediction:
        """The same for a few frames, on this thread."""
        values = gradient = variance = 0.0
        outside = np.zeros(len(frames), dtype=bool)
        for descriptor, parts in self._by_descriptor:
            if forces and isinstance(descriptor, SmoothDescriptor):
                features, pullback = descriptor.linearize(frames)
            else:
                features = descriptor.features(frames)
            slopes = None
            for stage, weight in parts:
                value, slope, nearest = stage.term(frames, features, forces)
                values = values + weight * value
                if slope is not None:
                    slopes = -weight * slope if slopes is None else slopes - weight * slope
                if uncertainty and stage.variance:
                    variance = variance + weight**2 * stage.variance(frames, features)
                if stage is self._guard and stage.reach is not None:
                    if descriptor.local:
                        nearest = np.maximum.reduceat(nearest, frames.offsets[:-1])
                    outside = ~(nearest <= stage.reach)
            if slopes is not None:
                gradient = gradient + pullback(slopes)
        return Prediction(values, outside, np.sqrt(variance) if uncertainty else None, gradient if forces else None)

    def hessian(self, frame: Frames) -> Array:
        """The (3 atoms, 3 atoms) second derivative for one frame. All descriptors must be `PairDistances`."""
        total = np.zeros((frame.positions.size,) * 2)
        for stage, weight in self.parts:
            covariance = stage.term.covariance
            features = covariance.descriptor.features(frame)
            factor = np.broadcast_to(covariance.factor, features.shape[1:])
            curvature = stage.term.expansions[0].curvature(features[0] * factor) * np.outer(factor, factor)
            gradient = stage.term(frame, features, gradient=True)[1]
            total += weight * covariance.descriptor.hessian(frame, gradient[0], curvature)
        return total
