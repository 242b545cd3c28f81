"""One level's linear system: a regression on composition and on cheaper levels, plus a kernel model of the rest."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from omfml_ase.fit.calibration import choose_held_out
from omfml_ase.fit.large import LargeFit, Split
from omfml_ase.fit.levels import Levels, jitter_notes
from omfml_ase.fit.likelihood import Regression, Settings, span_of
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.solver import Factor, held_out_residuals
from qc_gen.base.frames import Array

_CONFIDENCE = 0.99  # That a coefficient is not zero, for its level to be kept as a regressor.


@dataclass
class Problem:
    """A level's labels at the observations `rows`, with what they are regressed on.

    Attributes
    ----------
    regressors, doubts : (rows, earlier levels)
        Their labels; and the mean squared error of each, where a level's model stood in.
    used
        The earlier levels worth trying.
    holes : (rows,)
        A few stand-ins among true labels are outliers: they take no part in any choice, and count as noisy in the fit.
    """

    rows: Array
    labels: Array
    design: Array
    regressors: Array
    doubts: Array
    holes: Array
    used: list[int]

    def take(self, which: Array) -> "Problem":
        *arrays, used = vars(self).values()
        return Problem(*(array[which] for array in arrays), used=used)  # type: ignore[misc]

    @property
    def columns(self) -> Array:
        return np.hstack([self.design, self.regressors[:, self.used]])


@dataclass
class Solution:
    """Weights on the observations `centres`, coefficients of the design and of all regressors, held-out residuals."""

    centres: Array
    weights: Array
    references: Array
    coefficients: Array
    held: Array
    residuals: Array
    notes: list[str]


def solve_exactly(levels: Levels, level: str, problem: Problem, settings: Settings, seed: int) -> Solution:
    observations, owners = levels.observations, levels.observations.owners[problem.rows]
    on_target = ~np.isnan(levels.labels[levels.target][owners * observations.width])
    held = choose_held_out(levels.blocks[owners], on_target, max(1500, len(owners) // 8), np.random.default_rng(seed))
    order = np.lexsort((owners, held))  # Residuals of the last rows are the cheapest.
    problem, held, blocks = problem.take(order), held[order], levels.blocks[owners[order]]
    descriptor, more_noise = settings.covariance.descriptor, np.zeros(len(owners))
    if problem.holes.any():
        whole = problem.take(~problem.holes)
        first, _, coefficients = _pruned(settings.factor(Matrices(observations, whole.rows, descriptor)), whole)
        more_noise = problem.doubts @ coefficients**2 / first.amplitude
    factor = settings.factor(Matrices(observations, problem.rows, descriptor), more_noise)
    regression, references, coefficients = _pruned(factor, problem)
    residuals, notes = _held_out(factor, regression, held, blocks), jitter_notes(factor.jitter, level)
    return Solution(problem.rows, regression.weights, references, coefficients, problem.rows[held], residuals, notes)


def solve_large(levels: Levels, level: str, problem: Problem, settings: Settings, split: Split) -> Solution:
    """The core alone fixes the regression's few coefficients. `split` is of the rows that are no holes."""
    masks = np.zeros((2, len(problem.rows)), dtype=bool)
    masks[:, ~problem.holes] = split.core, split.held
    observations, core = levels.observations, problem.take(masks[0])
    factor = settings.factor(Matrices(observations, core.rows, settings.covariance.descriptor))
    regression, references, coefficients = _pruned(factor, core)
    fit = LargeFit(observations, settings, factor, problem.rows, Split(*masks))
    rest = problem.labels - problem.design @ references - problem.regressors @ coefficients
    weights, residuals = fit.solve(rest, problem.holes * (problem.doubts @ coefficients**2), regression.amplitude)
    notes = [fit.note(level), *jitter_notes(factor.jitter, level)]
    return Solution(fit.centres, weights, references, coefficients, fit.held, residuals, notes)


def usable(regressors: Array, design: Array, labels: Array) -> list[int]:
    """The regressors that are independent, and as many as the labels can carry: those most like the labels."""
    both = np.column_stack([regressors, labels])
    both -= design @ np.linalg.lstsq(design, both)[0]
    norms = np.linalg.norm(both, axis=0)
    both /= norms + 1e-300
    used: list[int] = []
    for index in np.argsort(-np.abs(both[:, -1] @ both[:, :-1]), kind="stable"):
        independent = np.linalg.svd(both[:, [*used, index]], compute_uv=False)[-1] > 1e-5
        if independent and norms[index] > 1e-9 and len(used) < (len(labels) - design.shape[1] - 1) // 3:
            used.append(int(index))
    return used


def _pruned(factor: Factor, problem: Problem) -> tuple[Regression, Array, Array]:
    """The regression after dropping, weakest first, the levels whose coefficients could be chance.

    With it come its coefficients: those of the design, and one for each earlier level.
    """
    used, directions = list(problem.used), span_of(problem.design)[0]
    design, count = problem.design @ directions, directions.shape[1]
    while True:
        regression = Regression(factor, np.hstack([design, problem.regressors[:, used]]), problem.labels)
        significance = regression.significance[count:]
        if not used or significance.min() > stdtrit(regression.freedom, _CONFIDENCE):
            break
        used.pop(int(significance.argmin()))
    coefficients = np.zeros(problem.regressors.shape[1])
    coefficients[used] = regression.coefficients[count:]
    return regression, directions @ regression.coefficients[:count], coefficients


def _held_out(factor: Factor, regression: Regression, held: Array, blocks: Array) -> Array:
    """Residuals of the `held` rows, with the regression's coefficients fitted again without each block."""
    inverse = factor.inverse_columns(np.flatnonzero(held))
    inverse -= regression.explained(inverse)
    return held_out_residuals(inverse, regression.white[:, None], blocks[held])[:, 0]
