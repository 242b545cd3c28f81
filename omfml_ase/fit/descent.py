"""The posterior of one candidate's settings, and the descent to its peak."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from omfml_ase.fit.candidates import Candidate
from omfml_ase.fit.likelihood import Regression, Settings, span_of
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.observations import Observations
from omfml_ase.fit.solver import Factor
from omfml_ase.parallel import run_all
from qc_gen.base.frames import Array

_STEP = 0.02  # Of the finite differences, in the logarithm of a setting.
_NOISES = [1, 2]  # The coordinates that leave the kernel matrix as it is.
# Large weights cancel in the kernel sum, and rounding then spoils finite differences. This bounds eps |weights|, in eV;
# the noise in served values is about a tenth of it.
_ROUNDING = 1e-7


@dataclass
class Optimum:
    """The best point so far.

    Attributes
    ----------
    cost
        Minus the logarithm of the posterior. Half the squares of the `penalties` are its part besides the likelihood.
    determined
        How many of the settings the labels determine, rather than the prior.
    """

    point: Array
    cost: float
    penalties: Array
    settings: Settings
    matrix: Array
    factor: Factor
    regression: Regression
    determined: float = 0.0
    settled: bool = False


class Posterior:
    """The cost of a candidate's settings, where `sigma` and `regularization` do not fix them.

    A point holds logarithms: of the width over the typical distance, of the two regularizations over the diagonal,
    and of the scales of the classes of features.
    """

    def __init__(
        self,
        candidate: Candidate,
        sigma: float | None,
        regularization: float | None,
        observations: Observations,
        rows: Array,
        columns: Array,
        labels: Array,
    ) -> None:
        self.covariance, self.sigma, self.regularization = candidate.covariance, sigma, regularization
        self.classes = candidate.classes if sigma is None else None
        self.matrices = Matrices(observations, rows, self.covariance.descriptor)
        columns = columns / (np.linalg.norm(columns, axis=0) + 1e-300)
        self.columns, self.labels = columns @ span_of(columns)[0], labels
        self.tolerance = _ROUNDING * max(1.0, labels.std() / 3)
        noisy, count = regularization is None, 0 if self.classes is None else self.classes.shape[1]
        self.free = np.flatnonzero([sigma is None, noisy, noisy and self.matrices.part.gradients, *[True] * count])
        self.lower = np.array([math.log(0.1), math.log(1e-14), math.log(1e-14), *[-4.0] * count])
        self.upper = np.array([math.log(300.0), math.log(10.0), math.log(10.0), *[4.0] * count])
        # The prior is weak on the width and the regularizations, and keeps the classes' scales within factors of two.
        self.prior_mean = np.array([1.5, -14.0, -14.0, *[0.0] * count])
        self.prior_width = np.array([2.0, 12.0, 12.0, *[0.7] * count])
        self.spread = self.covariance.spread(self.matrices.part.frames, self.matrices.features)

    def start(self, near: Array | None = None) -> Optimum:
        """The best point of a coarse grid, or of a few regularizations around an earlier optimum."""
        if near is None:
            grid = itertools.product(np.log([1.0, 4.0, 16.0]), np.log([1e-11, 1e-7, 1e-4, 1e-1]))
            wanted = np.array([[width, noise, noise] for width, noise in grid])
        else:
            wanted = np.tile(near if len(near) == len(self.prior_mean) else near[:3], (3, 1))
            wanted[:, _NOISES] += [[0.0], [-3.0], [3.0]]
        points, free = np.tile(self.prior_mean, (len(wanted), 1)), self.free[self.free < wanted.shape[1]]
        points[:, free] = wanted[:, free]
        best = last = None
        for point in np.unique(points, axis=0):
            last = self(point, last)
            best = last if best is None or last.cost < best.cost else best
        assert best is not None
        return best

    def descend(self, best: Optimum, iterations: int) -> Optimum:
        """Damped Newton steps, with the average information (Gilmour et al., Biometrics 51, 1440) as the Hessian."""
        damping = 0.1
        for _ in range(iterations):
            if best.settled or not len(self.free):
                break
            slope, information, curvature = self._derivatives(best)
            before = best.cost
            for _ in range(4):
                step, damper = np.zeros_like(best.point), np.diag(damping / self.prior_width[self.free] ** 2)
                step[self.free] = -np.linalg.solve(curvature + damper, slope)
                trial = self(best.point + step / max(1.0, np.abs(step / self.prior_width).max()))
                if trial.cost < best.cost:
                    best, damping = trial, damping / 5
                    break
                damping = 8 * damping + 0.01 * len(self.labels)
            best.determined = float(np.trace(np.linalg.solve(curvature, information)))
            best.settled = before - best.cost < 0.2 + 0.002 * len(self.labels)
        return best

    def _derivatives(self, at: Optimum) -> tuple[Array, Array, Array]:
        """The cost's gradient, the information that the labels give, and that with the penalties' curvature."""

        def moved(axis: int) -> tuple[float, Array, Array]:
            step = _STEP * (5 if axis in _NOISES else 1)
            step *= -1 if at.point[axis] + step > self.upper[axis] else 1
            trial = self(at.point + step * (np.arange(len(at.point)) == axis), at)
            weights = trial.regression.weights - at.regression.weights
            deviance = trial.regression.deviance - at.regression.deviance
            return deviance / step, weights / step, (trial.penalties - at.penalties) / step

        slope, weights, penalties = map(np.array, zip(*run_all(moved, self.free.tolist()), strict=True))
        # The weights move by -inv(K) dK alpha, so L' times that is the whitened working variate of each setting.
        variates, white = at.factor.colour(weights.T), at.regression.white
        variates -= np.outer(white, white @ variates / (white @ white + 1e-300))  # The amplitude follows by itself.
        information = 0.5 * variates.T @ variates / at.regression.amplitude
        return slope + penalties @ at.penalties, information, information + penalties @ penalties.T

    def __call__(self, point: Array, other: Optimum | None = None) -> Optimum:
        """Evaluate a point. If `other` differs from it in the regularizations alone, its matrix is used again."""
        point = np.clip(point, self.lower, self.upper)
        scales = None if self.classes is None else np.exp(self.classes @ point[3:])
        typical = np.linalg.norm(self.spread * (1 if scales is None else scales), 2 - self.covariance.kernel.manhattan)
        sigma = self.sigma or math.exp(point[0]) * (float(typical) or 1.0)
        covariance = replace(self.covariance, sigma=sigma, scales=scales)
        same = other and not np.delete(point - other.point, _NOISES).any()
        matrix = other.matrix if other and same else self.matrices(covariance)
        is_gradient, diagonal = self.matrices.is_gradient, matrix.diagonal()
        sizes = [float(diagonal[kind].mean()) if kind.any() else 1.0 for kind in (~is_gradient, is_gradient)]
        fixed = self.regularization
        noises = (np.exp(point[_NOISES]) * sizes).tolist() if fixed is None else [fixed, fixed]
        factor = Factor(matrix.copy, lambda _: np.where(is_gradient, noises[1], noises[0]))
        regression = Regression(factor, self.columns, self.labels)
        rounding = np.finfo(float).eps * np.linalg.norm(regression.weights * np.sqrt(diagonal * sizes[0]))
        excess = math.log1p((rounding / self.tolerance) ** 2) * math.sqrt(len(self.labels)) / 2
        penalties = np.append((point - self.prior_mean) / self.prior_width, excess)
        cost = regression.deviance + 0.5 * penalties @ penalties + (1e6 if factor.jitter and fixed is None else 0.0)
        return Optimum(point, cost, penalties, Settings(covariance, noises[0], noises[1]), matrix, factor, regression)
