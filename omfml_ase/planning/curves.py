"""Each level's learning curve on top of any cheaper levels, measured on the labels that there are.

A co-kriging model's error is the sum in squares of its stages' errors times their weights. A stage's error is taken to
fall as (m + d / 2) ** -slope, with m its number of observations and d the molecule's internal coordinates: little is
learned from fewer numbers than there are directions.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from omfml_ase.dataset import Dataset
from omfml_ase.domain import OneMolecule
from omfml_ase.fit.likelihood import Regression, span_of
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.search import MIN_FRAMES
from omfml_ase.fit.solver import Factor
from omfml_ase.model import Model
from omfml_ase.planning.stages import MEAN_OVER_DEVIATION, pool_error, stage_settings
from omfml_ase.preparation import Setup
from qc_gen.base.frames import Array, Frames

# A gradient's components come from one place, so each is worth less than a value somewhere else.
COMPONENT_WORTH = 0.6
_MOST_ROWS, _MOST_HELD = 900, 300
# The slope before any is measured: for one molecule's energy, which is very smooth, and for anything else.
_SMOOTH_SLOPE, _ROUGH_SLOPE, _SLOPE_WIDTH, _SLOPES = 1.0, 0.5, 0.3, (0.1, 3.0)
# The relative variance of one absolute error, which is 0.57 for normal errors and more for real ones.
SCATTER = 0.8
# In frames: what a Gaussian process's own estimate of its error counts for.
_VARIANCE_TRUST = 16
_FITTED_SETTINGS = 8

Names = tuple[str, ...]


def internal_coordinates(frames: Frames) -> float:
    """Of a frame, on average."""
    return float(np.maximum(3 * frames.sizes - 6, 1).mean())


@dataclass(frozen=True)
class Curve:
    """A stage whose mean absolute `error` was measured on some `frames`, which count as so many `observations`.

    `coefficients` are those of its regression on cheaper levels.
    """

    error: float
    observations: float
    frames: int
    coefficients: dict[str, float]


class Curves:
    """The curves of all levels in `data`, with the kernels of a `model` that was trained on some or all of them.

    `pool` holds the frames that the labelled ones were chosen from, unless they were drawn at random.

    Attributes
    ----------
    dimensions
        The internal coordinates of a frame, on average.
    """

    def __init__(self, data: Dataset, model: Model, pool: Frames | None = None) -> None:
        self._pool = pool
        self._levels, self._model, self._order = Setup(data).levels, model, data.levels
        self._rank = np.random.default_rng(0).permutation(len(data))
        self.dimensions = internal_coordinates(data.frames)
        self.curve, self.slope, self._trials = cache(self._curve), cache(self._slope), cache(self._make_trials)
        self._anchor = cache(self._make_anchor)

    @property
    def present_error(self) -> float:
        """The sum in squares of the stages' errors; more where cross-validation shows that they do not cancel so."""
        stages = self._model.info["stages"]
        anchors = [(own["weight"], self._anchor(level)) for level, own in stages.items()]
        independent = math.hypot(*(own["weight"] * own["mae"] for own in stages.values()))
        factor = max(self._model.info["error"] / (independent + 1e-300), 1.0)
        return factor * math.hypot(*(weight * anchor.error for weight, anchor in anchors if anchor))

    def follows(self, level: str, correlation: float) -> bool:
        """As `Levels.follows`."""
        return self._levels.follows(level, correlation)

    def errors(self, level: str, cheaper: Names, observations: Array) -> Array:
        """The stage's expected errors with so many observations. Its `curve` must exist."""
        curve = self.curve(level, cheaper)
        assert curve is not None
        return curve.error * self._growth(observations, curve.observations) ** -self.slope(level)

    def weights(self, chain: Names) -> list[float] | None:
        """The weight of each stage in the last; None if some of the levels share too few frames to tell."""
        weights = dict.fromkeys(chain[:-1], 0.0) | {chain[-1]: 1.0}
        for place, level in reversed(list(enumerate(chain))):
            if (curve := self.curve(level, chain[:place])) is None:
                return None
            for other, coefficient in curve.coefficients.items():
                weights[other] += weights[level] * coefficient
        return list(weights.values())

    def _growth(self, observations: Array | float, before: float) -> Array:
        return np.divide(observations + self.dimensions / 2, before + self.dimensions / 2)

    def _make_anchor(self, level: str) -> Curve | None:
        """The model's own stage of a level, which rests on all of its labels; else the level alone."""
        info = self._model.info
        if level not in info["stages"]:
            return self._measure(level, (), self._rows(level, ()))
        coefficients = {own["on"]: own["coefficient"] for own in info["coefficients"] if own["level"] == level}
        frames, forces = info["counts"][level], info["force_counts"].get(level, 0)
        observations = frames + COMPONENT_WORTH * self.dimensions * forces
        error = info["stages"][level]["mae"] if self._pool is None else pool_error(self._model, level, self._pool)
        error, doubt = max(error, 1e-12), 1 / (1 + (observations / _FITTED_SETTINGS) ** 2)
        # A kernel that is tuned on a handful of labels can fit them by chance. The first stage's was tuned on others.
        if doubt > 0.01 and (plain := self._measure(level, list(coefficients), self._rows(level, coefficients), True)):
            error += doubt * max(plain.error - error, 0.0)
        # Even so, a stage that looks good by luck would get no more labels to show otherwise, so it is judged harshly.
        return Curve(error * (1 + doubt), observations, frames, coefficients)

    def _curve(self, level: str, cheaper: Names) -> Curve | None:
        """The anchor, times the ratio of the errors with these regressors and with its own, on the same rows."""
        anchor = self._anchor(level)
        if anchor is None or set(cheaper) == set(anchor.coefficients):
            return anchor
        rows = self._rows(level, (*cheaper, *anchor.coefficients))
        own, usual = self._measure(level, cheaper, rows), self._measure(level, list(anchor.coefficients), rows)
        if own is None or usual is None:
            return None
        return Curve(anchor.error * own.error / usual.error, anchor.observations, own.frames, own.coefficients)

    def _slope(self, level: str) -> float:
        """From the error on a third of the frames and on all, drawn towards the first level's slope and the prior."""
        model, first = self._model, self._model.stages[0].level
        smooth = model.baseline.pooling == "sum" and isinstance(model.domain, OneMolecule)
        prior = _SMOOTH_SLOPE if smooth else _ROUGH_SLOPE
        prior = prior if level == first else (prior + self.slope(first)) / 2
        if (whole := self._anchor(level)) is None:
            return prior
        cheaper = list(whole.coefficients)
        part = self._measure(level, cheaper, self._rows(level, cheaper, whole.frames // 3))
        if part is None or (span := math.log(self._growth(whole.observations, part.observations))) <= 0:
            return prior
        own = model.info["stages"].get(level, {}).get("mae", 0.0)  # Cross-validated on chosen frames, as the part is.
        measured = np.clip(math.log(part.error / max(whole.error, own)) / span, *_SLOPES)
        weight = (_SLOPE_WIDTH * span) ** 2 / (SCATTER / part.frames + SCATTER / whole.frames)
        return float((weight * measured + prior) / (weight + 1))

    def _rows(self, level: str, cheaper: Iterable[str], most_frames: int = _MOST_ROWS) -> Array:
        """The observations that all those levels have, of whole frames in a fixed random order."""
        labels, owners = self._levels.labels, self._levels.observations.owners
        rows = np.flatnonzero(~np.isnan(sum((labels[other] for other in cheaper), labels[level])))
        rows = rows[np.argsort(self._rank[owners[rows]], kind="stable")]
        starts = np.flatnonzero(np.diff(owners[rows], prepend=-1))
        count = min(most_frames, max(2 * MIN_FRAMES, int(np.searchsorted(starts, _MOST_ROWS))))
        return rows[: starts[count]] if count < len(starts) else rows

    def _measure(self, level: str, cheaper: Sequence[str], rows: Array, plain: bool = False) -> Curve | None:
        """A fit with as many of the dearest regressors as the rows can carry. `plain`: by the first kernel."""
        labels, observations = self._levels.labels, self._levels.observations
        if (frames := len(np.unique(observations.owners[rows]))) < MIN_FRAMES:
            return None
        design = observations.design(rows)
        design = design @ span_of(design)[0]
        if (spare := len(rows) - design.shape[1] - 1) < 1 + bool(cheaper):
            return None
        used = sorted(cheaper, key=self._order.index, reverse=True)[: max(1, spare // 3)]
        columns = np.column_stack([design, *(labels[other][rows] for other in used)])
        if np.linalg.cond(columns / (np.linalg.norm(columns, axis=0) + 1e-300)) > 1e7:
            return None
        trials = self._trials(level, *rows)[-1 if plain else 0 :]
        fits = [(Regression(own.factor, columns, labels[level][rows]), own) for own in trials]
        regression, trial = min(fits, key=lambda fit: fit[0].deviance)
        worth = frames + COMPONENT_WORTH * int((rows >= observations.value_count).sum())
        coefficients = dict(zip(used, regression.coefficients[design.shape[1] :].tolist(), strict=True))
        return Curve(trial.error(regression), worth, frames, coefficients)

    def _make_trials(self, level: str, *rows: int) -> list["_Trial"]:
        """The first stage's kernel suits a whole property, and that of this stage or the next suits a difference."""
        stages = self._model.info["stages"]
        nearest = next(own for own in self._order[self._order.index(level) :] if own in stages)
        both = (stage_settings(self._model, own) for own in (nearest, self._model.stages[0].level))
        different = {id(settings.covariance): settings for settings in both}
        observations, indices = self._levels.observations, np.array(rows)
        blocks, is_value = self._levels.blocks[observations.owners[indices]], indices < observations.value_count
        return [
            _Trial(own.factor(Matrices(observations, indices, own.covariance.descriptor)), blocks, is_value)
            for own in different.values()
        ]


class _Trial:
    """One factored kernel matrix, which gives the held-out error of any regression on its rows."""

    def __init__(self, factor: Factor, blocks: Array, is_value: Array) -> None:
        names, sizes = np.unique(blocks, return_counts=True)
        held = np.flatnonzero(np.isin(blocks, names[: max(32, int(np.searchsorted(np.cumsum(sizes), _MOST_HELD)))]))
        self.factor, self._inverse, self._is_value = factor, factor.inverse_columns(held), is_value[held]
        self._groups = [np.flatnonzero(blocks[held] == name) for name in np.unique(blocks[held])]

    def error(self, regression: Regression) -> float:
        """The mean absolute error of the values: a few residuals scatter, so the process's variance steadies them."""
        inverse = self._inverse - regression.explained(self._inverse)
        residuals, variances = np.empty((2, inverse.shape[1]))
        for group in self._groups:
            covariance = np.linalg.pinv(inverse[:, group].T @ inverse[:, group], hermitian=True)
            residuals[group] = covariance @ (regression.white @ inverse[:, group])
            variances[group] = regression.amplitude * np.abs(covariance.diagonal())
        seen, count = np.abs(residuals[self._is_value]).sum(), self._is_value.sum()
        expected = MEAN_OVER_DEVIATION * math.sqrt(np.median(variances[self._is_value]))
        return max(float((seen + _VARIANCE_TRUST * expected) / (count + _VARIANCE_TRUST)), 1e-12)
