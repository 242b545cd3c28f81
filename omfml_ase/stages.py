"""A model's levels as a chain of regressions, and the weighted kernel sum that the chain expands to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from omfml_ase.covariance import TILE_ROWS
from omfml_ase.descriptors.base import Descriptor, PooledDescriptor, SmoothDescriptor
from omfml_ase.descriptors.hinted import HINT, Hinted
from omfml_ase.parallel import even_spans, run_all
from omfml_ase.term import Term
from omfml_ase.variance import Variance
from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress

_VARIANCE_SHARE = 0.6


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

    @property
    def descriptor(self) -> Descriptor:
        """That of its term."""
        return self.term.covariance.descriptor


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
    weights : (atoms,) or None
        How much each atom counts in its frame's value, if the model has a network.
    """

    values: Array
    outside: Array
    uncertainty: Array | None = None
    forces: Array | None = None
    weights: Array | None = None


def stopped(prediction: Prediction, ceiling: float | None) -> Array:
    """Which frames the guard stops, of those whose distances are in range: the far ones, and those above the ceiling.

    The values must be whole, with the baseline and any given labels.
    """
    return prediction.outside if ceiling is None else prediction.outside | (prediction.values > ceiling)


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
    hint_source
        The first stage, if a later one takes its term's value as a feature. Frames that hold a `HINT` keep theirs.
    """

    def __init__(self, stages: Sequence[Stage], given: Collection[str] = ()) -> None:
        weights = np.zeros(len(stages))
        weights[-1] = 1.0
        self.parts: list[tuple[Stage, float]] = []
        self.given: dict[str, float] = {}
        self.hint_source: Stage | None = None
        for index, stage in reversed(list(enumerate(stages))):
            if stage.level in given:
                self.given[stage.level] = float(weights[index])
            elif weights[index] or stage is self.hint_source:
                self.parts.insert(0, (stage, float(weights[index])))
                weights[:index] += weights[index] * np.array(stage.coefficients)
                self.hint_source = stages[0] if isinstance(stage.descriptor, Hinted) else self.hint_source
        self.references = np.sum([weight * stage.references for stage, weight in self.parts], axis=0)
        used = [stage.descriptor for stage, _ in self.parts]
        self._by_descriptor = [
            (descriptor, [part for part in self.parts if part[0].descriptor == descriptor])
            for index, descriptor in enumerate(used)
            if descriptor not in used[:index]
        ]
        # The stage with the most centres knows best where the data ends.
        self._guard = max((stage for stage, _ in self.parts), key=lambda stage: len(stage.term.centres))
        self._variances = _variances(self.parts)

    def hints(self, labels: Mapping[str, Array]) -> dict[str, Array]:
        """The `Frames.info` that passes given `labels` on to the stages that take the first level as a feature."""
        source = self.hint_source
        return {HINT: labels[source.level] - source.references} if source and source.level in labels else {}

    def __call__(self, frames: Frames, forces: bool = False, uncertainty: bool = False) -> Prediction:
        """The sum of the terms, without baseline and given labels, on all cores. Values are (frames * width,)."""
        rows = len(frames.numbers) // 2 if any(descriptor.local for descriptor, _ in self._by_descriptor) else 0
        parts = even_spans(len(frames), max(rows, len(frames)) / (3 * TILE_ROWS))
        for stage, _ in self.parts:  # What is cached is made before the threads start.
            _ = stage.term.expansions, uncertainty and stage in self._variances and self._variances[stage][0].gram

        def work(span: slice) -> Prediction:
            with np.errstate(divide="ignore", invalid="ignore"):  # Coincident atoms, which the guard marks.
                return self.batch(frames.section(span)[0], forces, uncertainty)

        with progress("Predicting", len(frames)) as advance:
            batches = run_all(work, parts, lambda span: advance(span.stop - span.start))
        columns: list[Any] = list(zip(*(vars(batch).values() for batch in batches), strict=True))
        columns = [None if column[0] is None else np.concatenate(column) for column in columns]
        return Prediction(*columns)

    def batch(self, frames: Frames, forces: bool = False, uncertainty: bool = False) -> Prediction:
        """The same for a few frames, on this thread."""
        values = gradient = variance = outside = weights = None
        first: tuple[Descriptor, Array] | None = None
        for descriptor, parts in self._by_descriptor:
            if forces and isinstance(descriptor, SmoothDescriptor):
                features, pullback = descriptor.linearize(frames)
            elif isinstance(descriptor, PooledDescriptor):
                features, weights = descriptor.pooled(frames)
            elif first and isinstance(descriptor, Hinted) and descriptor.inner == first[0]:
                features = descriptor.extended(frames, first[1])
            else:
                features = descriptor.features(frames)
            first = first or (descriptor, features)
            slopes = None
            for stage, weight in parts:
                value, slope, nearest = stage.term(frames, features, forces)
                values = _plus(values, weight, value)
                if slope is not None:
                    slopes = _plus(slopes, weight, slope)
                if uncertainty and stage in self._variances:
                    own, share = self._variances[stage]
                    variance = _plus(variance, share, own(frames, features))
                if stage is self.hint_source and HINT not in frames.info:
                    frames = replace(frames, info={HINT: value})
                if stage is self._guard:
                    nearest = np.maximum.reduceat(nearest, frames.offsets[:-1]) if descriptor.local else nearest
                    outside = ~(nearest <= (stage.reach or np.inf))
            if slopes is not None:
                gradient = _plus(gradient, -1.0, pullback(slopes))
        assert values is not None and outside is not None
        return Prediction(values, outside, None if variance is None else np.sqrt(variance), gradient, weights)


def _variances(parts: list[tuple[Stage, float]]) -> dict[Stage, tuple[Variance, float]]:
    """The variances worth computing, with their weights. The smallest are taken to rise and fall with the rest."""
    found = {stage: (stage.variance, weight**2) for stage, weight in parts if stage.variance}
    sizes = {stage: own.floor * weight for stage, (own, weight) in found.items()}
    total = kept = sum(sizes.values())
    for stage in sorted(list(found)[:-1], key=sizes.__getitem__):  # The target's labels are the sparsest: it stays.
        if kept - sizes[stage] > _VARIANCE_SHARE * total:
            kept -= sizes[stage]
            del found[stage]
    return {stage: (own, weight * (total / kept if kept else 1.0)) for stage, (own, weight) in found.items()}


def _plus(total: Array | None, weight: float, part: Array) -> Array:
    part = part if weight == 1.0 else weight * part
    return part if total is None else total + part
