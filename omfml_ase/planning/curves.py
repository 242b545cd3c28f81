"""Each level's learning curve on top of any cheaper levels, measured on the labels that there are.

A co-kriging model's error is the sum in squares of its stages' errors times their weights. A stage's error is taken to
fall as (m + d) ** -slope, with m its number of observations and d the molecule's internal coordinates: little is
learned from fewer numbers than there are directions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from omfml_ase.dataset import Dataset
from omfml_ase.fit.likelihood import Regression, Settings, span_of
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.search import MIN_FRAMES
from omfml_ase.fit.solver import Factor
from omfml_ase.model import Model
from omfml_ase.training import Setup
from qc_gen.base.frames import Array

# A gradient's components come from one place, so each is worth less than a value somewhere else.
COMPONENT_WORTH = 0.6
_MOST_ROWS, _MOST_HELD = 2000, 500
_PRIOR_SLOPE, _SLOPES = 0.6, (0.2, 2.0)
# In frames: what the prior slope counts for, and what a Gaussian process's own estimate of its error counts for.
_SLOPE_TRUST, _VARIANCE_TRUST = 24, 8


@dataclass(frozen=True)
class Curve:
    """A stage's mean absolute `error` at some `observations`, and its `coefficients` on the cheaper levels."""

    error: float
    observations: float
    frames: int
    coefficients: dict[str, float]


def stage_settings(model: Model, level: str) -> Settings:
    """The kernel and the noise that the model chose for a level; its first level's if that has none of geometry."""
    stages = {stage.level: stage for stage in model.stages if not hasattr(stage.term.covariance.descriptor, "inner")}
    stage = stages.get(level, model.stages[0])
    record = model.info["kernels"][stage.level]
    return Settings(stage.term.covariance, record["regularization"], record["force_regularization"])


class Curves:
    """The curves of all levels in `data`, with the kernels of a `model` that was trained on some or all of them.

    Attributes
    ----------
    dimensions
        The internal coordinates of a frame, on average.
    """

    def __init__(self, data: Dataset, model: Model) -> None:
        self._levels, self._model, self._order = Setup(data).levels, model, data.levels
        self._rank = np.random.default_rng(0).permutation(len(data))
        self.dimensions = float(np.maximum(3 * data.frames.sizes - 6, 1).mean())
        self.curve, self.slope, self._trials = cache(self._curve), cache(self._slope), cache(self._make_trials)

    def error(self, level: str, cheaper: tuple[str, ...], observations: float) -> float:
        """The stage's expected error with so many observations. Its `curve` must exist."""
        curve = self.curve(level, cheaper)
        assert curve is not None
        growth = (observations + self.dimensions) / (curve.observations + self.dimensions)
        return curve.error * growth ** -self.slope(level)

    def weights(self, chain: Sequence[str]) -> list[float] | None:
        """The weight of each stage in the last; None if some of the levels share too few frames to tell."""
        weights = dict.fromkeys(chain[:-1], 0.0) | {chain[-1]: 1.0}
        for place, level in reversed(list(enumerate(chain))):
            if (curve := self.curve(level, tuple(chain[:place]))) is None:
                return None
            for other, coefficient in curve.coefficients.items():
                weights[other] += weights[level] * coefficient
        return list(weights.values())

    def _curve(self, level: str, cheaper: tuple[str, ...], share: float = 1.0) -> Curve | None:
        """Measured on a `share` of the frames that have all those levels."""
        labels, observations = self._levels.labels, self._levels.observations
        rows = np.flatnonzero(~np.isnan(sum((labels[other] for other in cheaper), labels[level])))
        rows = rows[np.argsort(self._rank[observations.owners[rows]], kind="stable")]
        starts = np.flatnonzero(rows < observations.value_count)[:: observations.width]
        count = int(share * np.searchsorted(starts, _MOST_ROWS))
        rows = rows[: starts[count]] if count < len(starts) else rows
        if count < MIN_FRAMES:
            return None
        design = observations.design(rows)
        design = design @ span_of(design)[0]
        if (spare := len(rows) - design.shape[1] - 1) < 1:
            return None
        used = cheaper[::-1][: max(1, spare // 4)]  # As many of the nearest levels as the labels can carry.
        columns = np.column_stack([design, *(labels[other][rows] for other in used)])
        if spare < 2 * bool(used) or np.linalg.cond(columns / (np.linalg.norm(columns, axis=0) + 1e-300)) > 1e7:
            return None
        fits = [(Regression(own.factor, columns, labels[level][rows]), own) for own in self._trials(level, *rows)]
        regression, trial = min(fits, key=lambda fit: fit[0].deviance)
        values = count * observations.width
        worth = (values + COMPONENT_WORTH * (len(rows) - values)) / observations.width
        coefficients = dict(zip(used, regression.coefficients[design.shape[1] :].tolist(), strict=True))
        return Curve(trial.error(regression), worth, count, coefficients)

    def _make_trials(self, level: str, *rows: int) -> list["_Trial"]:
        """A level's own kernel suits what the model left for it to learn, and the first level's suits a whole."""
        both = (stage_settings(self._model, own) for own in (level, ""))
        different = {id(settings.covariance): settings for settings in both}
        observations, indices = self._levels.observations, np.array(rows)
        blocks, is_value = self._levels.blocks[observations.owners[indices]], indices < observations.value_count
        return [
            _Trial(own.factor(Matrices(observations, indices, own.covariance.descriptor)), blocks, is_value)
            for own in different.values()
        ]

    def _slope(self, level: str) -> float:
        """From the error on a third of the frames and on all, drawn towards the first level's slope or the prior."""
        first = self._model.stages[0].level
        prior = _PRIOR_SLOPE if level == first else self.slope(first)
        earlier = self._order[: self._order.index(level)]
        cheaper = tuple(other for other in earlier if other in self._model.info["counts"] and level != first)
        whole, part = self.curve(level, cheaper), self.curve(level, cheaper, 1 / 3)
        if whole is None or part is None:
            return prior
        growth = (whole.observations + self.dimensions) / (part.observations + self.dimensions)
        measured = np.clip(math.log(part.error / whole.error) / math.log(growth), *_SLOPES)
        weight = math.sqrt(whole.frames * whole.observations) * math.log(growth) ** 2
        return float((weight * measured + _SLOPE_TRUST * prior) / (weight + _SLOPE_TRUST))


class _Trial:
    """One factored kernel matrix, which gives the held-out error of any regression on its rows."""

    def __init__(self, factor: Factor, blocks: Array, is_value: Array) -> None:
        names, sizes = np.unique(blocks, return_counts=True)
        held = np.flatnonzero(np.isin(blocks, names[: max(24, np.searchsorted(np.cumsum(sizes), _MOST_HELD))]))
        self.factor, self._inverse, self._is_value = factor, factor.inverse_columns(held), is_value[held]
        self._groups = [np.flatnonzero(blocks[held] == name) for name in np.unique(blocks[held])]

    def error(self, regression: Regression) -> float:
        """The mean absolute error of the values: a few residuals scatter, so the process's variance steadies them."""
        # Not quite all of the projection goes, or a block that alone fixes a coefficient would be singular.
        inverse = self._inverse - regression.basis @ ((1 - 1e-5) * (regression.basis.T @ self._inverse))
        residuals, variances = np.empty((2, inverse.shape[1]))
        for group in self._groups:
            covariance = np.linalg.inv(inverse[:, group].T @ inverse[:, group])
            residuals[group] = covariance @ (regression.white @ inverse[:, group])
            variances[group] = regression.amplitude * np.abs(covariance.diagonal())
        seen, count = np.abs(residuals[self._is_value]).sum(), self._is_value.sum()
        expected = math.sqrt(2 / math.pi * np.median(variances[self._is_value]))
        return max(float((seen + _VARIANCE_TRUST * expected) / (count + _VARIANCE_TRUST)), 1e-12)
