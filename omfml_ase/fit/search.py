"""Choosing descriptor, kernel, widths and regularization by restricted marginal likelihood, on a subset."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from omfml_ase.covariance import Covariance
from omfml_ase.fit.candidates import Candidate
from omfml_ase.fit.likelihood import Regression, Settings, span_of
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.observations import Observations
from omfml_ase.fit.solver import Factor
from omfml_ase.parallel import one_blas_thread, run_all
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array
from qc_gen.base.progress import progress

MIN_FRAMES = 4
_ROWS, _SCREENING = 1000, 0.4  # The subset's size, and the share of it on which all candidates are compared.
_FINALISTS = 2
_STEP = 0.02  # Of the finite differences, in the logarithm of a setting.
# Weights so large that rounding moves a value by more than this, in eV, would spoil finite differences and MD.
_ROUNDING = 1e-8


@dataclass
class Search:
    """What may be chosen, and what the user has fixed."""

    candidates: list[Candidate]
    sigma: float | None = None
    regularization: float | None = None
    seed: int = 0

    def __call__(self, observations: Observations, rows: Array, columns: Array, labels: Array, level: str) -> Settings:
        """The best settings for `labels` at the observations `rows`, given regressors `columns` (rows, any)."""
        if len(self.candidates) == 1 and self.sigma is not None and self.regularization is not None:
            covariance = replace(self.candidates[0].covariance, sigma=self.sigma)
            return Settings(covariance, self.regularization, self.regularization)
        owners = observations.owners[rows]
        frames = np.random.default_rng(self.seed).permutation(np.unique(owners))
        needed = max(MIN_FRAMES, len(frames) + span_of(columns)[0].shape[1] + 3 - len(rows))
        if len(frames) < needed:
            raise InputError(
                f"{level} has {len(frames)} frames, too few to choose a kernel: at least {needed} are needed. Add frames."
            )

        def problem(candidate: Candidate, count: int) -> _Problem:
            own = np.isin(owners, frames[:count])
            return _Problem(self, candidate, observations, rows[own], columns[own], labels[own])

        def affordable(candidate: Candidate) -> int:
            return _affordable(candidate.covariance, observations, rows, frames)

        def screen(candidate: Candidate) -> _Optimum:
            own = problem(replace(candidate, classes=None), count)
            return own.descend(own.start(), 4)

        count = max(min(map(affordable, self.candidates)), 1)
        count = max(int(_SCREENING * count), min(count, 12))
        with one_blas_thread(), progress(f"Choosing the kernel of {level}", 2 * len(self.candidates)) as advance:
            screened = run_all(screen, self.candidates, lambda _: advance(1))
            ranked = np.argsort([optimum.cost for optimum in screened], kind="stable")
            finalists = _finalists([self.candidates[index] for index in ranked])
            count, finals = min(affordable(self.candidates[ranked[place]]) for place in finalists), []
            for index in ranked[finalists]:
                own = problem(self.candidates[index], count)
                finals.append(own.descend(own.start(screened[index].point), 12))
                advance(len(self.candidates) / len(finalists))
        best = min(finals, key=lambda optimum: optimum.cost)
        # Each setting that the labels determine flatters the likelihood of the frames it was chosen on by about 1.
        return replace(best.settings, optimism=math.exp(min(best.determined / len(rows), 0.5)))


def _finalists(ranked: list[Candidate]) -> list[int]:
    """The places of the best candidate, and of the best with another descriptor or, failing that, the second best."""
    others = sorted(
        range(1, len(ranked)), key=lambda i: ranked[i].covariance.descriptor == ranked[0].covariance.descriptor
    )
    return [0, *others][:_FINALISTS]


def _affordable(covariance: Covariance, observations: Observations, rows: Array, frames: Array) -> int:
    """How many of the frames make a matrix that is built and factored in a few hundredths of a second, or tenths."""
    per_frame = np.bincount(observations.owners[rows], minlength=len(observations.frames))[frames]
    if covariance.descriptor.local:
        sizes = observations.frames.sizes[frames]
        work = np.where(per_frame > observations.width, sizes**1.5 / 1400, sizes / 7000)
    else:
        copies = 1 if covariance.permutations is None else len(covariance.permutations)
        work = per_frame * math.sqrt(copies) / 3000
    return max(int((np.cumsum(np.maximum(work, per_frame / _ROWS)) <= 1).sum()), min(len(frames), MIN_FRAMES))


@dataclass
class _Optimum:
    """A point of a search. `cost` is minus the logarithm of the posterior; `penalties` are its part as squares."""

    point: Array
    cost: float
    penalties: Array
    settings: Settings
    factor: Factor
    regression: Regression
    determined: float = 0.0


class _Problem:
    """The likelihood of one candidate as a function of a point: the logarithms of the width (over the typical
    distance), of the two regularizations (over the diagonal), and of the classes' scales."""

    def __init__(
        self,
        search: Search,
        candidate: Candidate,
        observations: Observations,
        rows: Array,
        columns: Array,
        labels: Array,
    ) -> None:
        self.search, self.covariance = search, candidate.covariance
        self.classes = candidate.classes if search.sigma is None else None
        self.matrices = Matrices(observations, rows, self.covariance.descriptor)
        columns = columns / (np.linalg.norm(columns, axis=0) + 1e-300)
        self.columns, self.labels = columns @ span_of(columns)[0], labels
        self.tolerance = _ROUNDING * max(1.0, labels.std() / 3)
        free = search.regularization is None
        directions = 0 if self.classes is None else self.classes.shape[1]
        self.free = np.flatnonzero(
            [search.sigma is None, free, free and self.matrices.part.gradients, *[True] * directions]
        )
        self.lower = np.array([math.log(0.1), math.log(1e-14), math.log(1e-14), *[-4.0] * directions])
        self.upper = np.array([math.log(300.0), math.log(10.0), math.log(10.0), *[4.0] * directions])
        # The prior is weak on the width and the regularizations, and keeps the classes' scales within factors of e.
        self.prior_mean = np.array([1.5, -14.0, -14.0, *[0.0] * directions])
        self.prior_width = np.array([2.0, 12.0, 12.0, *[1.0] * directions])
        sites = self.covariance.sites(self.matrices.part.frames, self.matrices.features).values()
        offsets = np.vstack([kind.points - kind.points.mean(axis=0) for kind in sites]) / self.covariance.factor
        self.spread = np.abs(offsets).mean(axis=0) if self.covariance.kernel.manhattan else offsets.std(axis=0)
        self._built: tuple[bytes, Array] | None = None

    def start(self, near: Array | None = None) -> _Optimum:
        """The best point of a coarse grid, or of a few around an earlier optimum."""
        grid = itertools.product(np.log([1.0, 4.0, 16.0]), np.log([1e-11, 1e-7, 1e-4, 1e-1]))
        points = [[width, noise, noise] for width, noise in grid]
        if near is not None:
            points = [near[:3] + shift * np.array([0, 1, 1]) for shift in (0.0, -3.0, 3.0)]
        full = np.tile(self.prior_mean, (len(points), 1))
        free = self.free[self.free < 3]
        full[:, free] = np.array(points)[:, free]
        return min(map(self, np.unique(full, axis=0)), key=lambda optimum: optimum.cost)

    def descend(self, best: _Optimum, iterations: int) -> _Optimum:
        """Damped Newton steps, with the average information matrix (Gilmour et al., Biometrics 51, 1440) as Hessian."""
        damping = 0.1
        for _ in range(iterations if len(self.free) else 0):
            slope, information, curvature = self._derivatives(best)
            before = best.cost
            for _ in range(4):
                step = np.zeros_like(best.point)
                step[self.free] = -np.linalg.solve(
                    curvature + np.diag(damping / self.prior_width[self.free] ** 2), slope
                )
                step /= max(1.0, np.abs(step / self.prior_width).max())
                trial = self(best.point + step)
                if trial.cost < best.cost:
                    best, damping = trial, damping / 5
                    break
                damping = 8 * damping + 0.01 * len(self.labels)
            best.determined = float(np.trace(np.linalg.solve(curvature, information)))
            if before - best.cost < 0.2 + 0.001 * len(self.labels):
                break
        return best

    def _derivatives(self, at: _Optimum) -> tuple[Array, Array, Array]:
        """The cost's gradient, the information that the labels give, and that with the penalties' curvature."""

        def moved(axis: int) -> tuple[float, Array, Array]:
            step = _STEP * (5 if axis in (1, 2) else 1)
            step *= -1 if at.point[axis] + step > self.upper[axis] else 1
            trial = self(at.point + step * (np.arange(len(at.point)) == axis))
            weights = trial.regression.weights - at.regression.weights
            deviance = trial.regression.deviance - at.regression.deviance
            return deviance / step, weights / step, (trial.penalties - at.penalties) / step

        slope, weights, penalties = map(np.array, zip(*run_all(moved, self.free), strict=True))
        # The weights move by -inv(K) dK alpha, so L' times that is the whitened working variate of each setting.
        variates, white = at.factor.colour(weights.T), at.regression.white
        variates -= np.outer(white, white @ variates / (white @ white + 1e-300))  # The amplitude follows by itself.
        information = 0.5 * variates.T @ variates / at.regression.amplitude
        return slope + penalties @ at.penalties, information, information + penalties @ penalties.T

    def __call__(self, point: Array) -> _Optimum:
        point = np.clip(point, self.lower, self.upper)
        scales = None if self.classes is None else np.exp(self.classes @ point[3:])
        typical = np.linalg.norm(self.spread * (1 if scales is None else scales), 2 - self.covariance.kernel.manhattan)
        sigma = self.search.sigma or math.exp(point[0]) * (float(typical) or 1.0)
        covariance = replace(self.covariance, sigma=sigma, scales=scales)
        key, built = np.delete(point, [1, 2]).tobytes(), self._built
        if built is None or built[0] != key:
            built = self._built = key, self.matrices(covariance)
        is_gradient, diagonal = self.matrices.is_gradient, built[1].diagonal()
        sizes = [float(diagonal[kind].mean()) if kind.any() else 1.0 for kind in (~is_gradient, is_gradient)]
        fixed = self.search.regularization
        noises = (np.exp(point[1:3]) * sizes).tolist() if fixed is None else [fixed, fixed]
        factor = Factor(built[1].copy, lambda _: np.where(is_gradient, noises[1], noises[0]))
        regression = Regression(factor, self.columns, self.labels)
        rounding = np.finfo(float).eps * np.linalg.norm(regression.weights * np.sqrt(diagonal * sizes[0]))
        excess = math.log(max(rounding / self.tolerance, 1.0)) * math.sqrt(len(self.labels))
        penalties = np.append((point - self.prior_mean) / self.prior_width, excess)
        cost = regression.deviance + 0.5 * penalties @ penalties + (1e6 if factor.jitter and fixed is None else 0.0)
        return _Optimum(point, cost, penalties, Settings(covariance, *noises), factor, regression)
