"""The test errors of KRR, MFML and o-MFML on many draws, whose sizes and baselines share their factorizations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from omfml_ase.curves.pool import kernel_for
from omfml_ase.fit.calibration import HeldOut
from omfml_ase.fit.coefficients import CoefficientFit
from omfml_ase.fit.levels import Levels
from omfml_ase.fit.likelihood import Settings
from omfml_ase.fit.mfml import held_out_predictions, optimized, scored_rows
from omfml_ase.fit.submodels import SharedKernel, SubModel, signs_of, submodels_of
from omfml_ase.parallel import run_all
from omfml_ase.preparation import Setup
from qc_gen.base.frames import Array, Frames

_SIDE_BY_SIDE = 2048  # Draws of up to so many labels run one on each core; larger ones use all cores themselves.


@dataclass
class Sample:
    """The frames of each level, as masks, in one draw at one size and baseline; and the methods to fit to them."""

    masks: dict[str, Array]
    methods: tuple[str, ...]


class Scorer:
    """Fits samples of the data of a `setup`, and measures their errors on `test`.

    `test` and `validation` are from `Setup.held_out`. `fit` gives the coefficients of o-MFML.

    Attributes
    ----------
    notes
        On labels that were not nested, and on jitter: one line of each kind.
    """

    def __init__(self, setup: Setup, test: HeldOut, validation: HeldOut | None, fit: CoefficientFit) -> None:
        self.setup, self.fit, self.validated = setup, fit, validation is not None
        parts = [test, validation] if validation else [test]
        self.frames = Frames.concatenate([part.frames for part in parts])
        self.design, self.tested = setup.baseline.design(self.frames), test.residuals.size
        self.labels = np.concatenate([part.residuals.ravel() for part in parts])
        self.notes: dict[str, str] = {}
        # Each sample fits its own references, as `train` would, so the pool's are put back.
        levels, count = setup.levels, setup.levels.observations.value_count
        design = levels.observations.design(np.arange(count))
        values = {
            level: (levels.labels[level][:count] + design @ levels.references[level]).reshape(column.shape)
            for level, column in setup.data.values.items()
        }
        self.data = replace(setup.data, values=values)

    def __call__(
        self, settings: Settings, draws: Sequence[list[Sample]], seed: int, done: Callable[[], object]
    ) -> list[list[float]]:
        """For each draw, the mean absolute error of each sample's each method. Draw i is seeded with `seed` + i."""
        drawn = [np.any([mask for sample in samples for mask in sample.masks.values()], axis=0) for samples in draws]
        kernel = kernel_for(self.setup.levels, settings, drawn, self.frames)

        def score(index: int) -> list[float]:
            errors = self._draw(kernel, draws[index], seed + index)
            done()
            return errors

        small = drawn[0][kernel.observations.owners].sum() <= _SIDE_BY_SIDE
        return run_all(score, range(len(draws))) if small else [score(index) for index in range(len(draws))]

    def _draw(self, kernel: SharedKernel, samples: list[Sample], seed: int) -> list[float]:
        hierarchies, models, scored = [], [], []
        for sample in samples:
            forces = [level for level in self.data.forces if level in sample.masks]
            hierarchies.append(levels := Levels(self.data.masked(sample.masks, forces), self.setup.baseline))
            submodels, notes = submodels_of(levels)
            models.append(submodels)
            self.notes.update((note.partition(" has no ")[0], f"In one of the draws, {note}") for note in notes)
            holds_out = "omfml" in sample.methods and not self.validated
            scored.append(scored_rows(levels, seed, True) if holds_out else np.zeros(0, dtype=int))
        for note in kernel.solve(models, kernel.blocks[np.concatenate(scored)]):
            self.notes["jitter"] = note
        predictions = kernel.predict([own for submodels in models for own in submodels], self.frames)
        columns = np.split(predictions, np.cumsum([len(submodels) for submodels in models])[:-1], axis=1)
        return [
            self._error(method, kernel, levels, submodels, rows, own)
            for sample, levels, submodels, rows, own in zip(samples, hierarchies, models, scored, columns, strict=True)
            for method in sample.methods
        ]

    def _error(
        self,
        method: str,
        kernel: SharedKernel,
        levels: Levels,
        submodels: list[SubModel],
        scored: Array,
        predictions: Array,
    ) -> float:
        target, signs, tested = levels.target, signs_of(submodels), self.tested
        labels = self.labels + self.design @ (self.setup.levels.references[target] - levels.references[target])
        if method != "omfml":
            return float(np.abs(predictions[:tested] @ signs - labels[:tested]).mean())
        if self.validated:
            known = predictions[tested:], self.design[tested:], labels[tested:]
        else:
            held = held_out_predictions(kernel, submodels, scored)
            known = held, levels.observations.design(scored), levels.labels[target][scored]
        coefficients, shift = optimized(self.fit, levels, submodels, *known)
        predicted = predictions[:tested] @ coefficients + self.design[:tested] @ shift
        return float(np.abs(predicted - labels[:tested]).mean())
