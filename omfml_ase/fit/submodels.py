"""The KRR sub-models that MFML combines: which there are, and the kernel work that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from omfml_ase.covariance import Gram
from omfml_ase.fit.large import LargeFit, Split
from omfml_ase.fit.levels import Levels, jitter_notes
from omfml_ase.fit.likelihood import Settings
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.nested import NestedFits, chains
from omfml_ase.fit.solver import Factor
from omfml_ase.stages import Expanded, Stage
from qc_gen.base.frames import Array, Frames


@dataclass(eq=False)
class SubModel:
    """KRR of one level at the observations `rows`, which MFML adds with the sign `sign` (Eq. 7).

    Attributes
    ----------
    labels : (rows,) or None
        None where the level lacks most of them, and the sub-models before this one stand in.
    references : (baseline columns,)
        The labels are centred on these.
    centres, weights
        The observations that carry weights, and those weights. All `rows` do, unless they are very many.
    residuals : (rows,)
        Label minus prediction, with the row's block left out; NaN where that was not asked for.
    """

    level: str
    rows: Array
    sign: float
    labels: Array | None
    references: Array = field(init=False)
    centres: Array = field(init=False)
    weights: Array = field(init=False)
    residuals: Array = field(init=False)


def submodels_of(levels: Levels) -> tuple[list[SubModel], list[str]]:
    """The sub-models of Eq. 5, still unsolved, and notes on labels that were not nested.

    The two sub-models of a difference use the same observations, or their errors would not cancel.
    """
    first, notes = next(iter(levels.labels)), []
    submodels = [SubModel(first, rows := levels.rows(first), 1.0, levels.labels[first][rows])]
    for lower, level in pairwise(levels.labels):
        rows = levels.rows(level)
        missing = np.isnan(levels.labels[lower][rows])
        stand_in = missing.mean() > 0.5
        if missing.any():
            frames = len(np.unique(levels.observations.owners[rows[missing]]))
            done = "the model up to there stands in for them" if stand_in else "their difference leaves those out"
            kind = "labels" if (rows[missing] < levels.observations.value_count).any() else "forces"
            notes.append(f"{lower} has no {kind} on {frames} of the frames of {level}: {done}.")
        rows = rows if stand_in else rows[~missing]
        submodels.append(SubModel(lower, rows, -1.0, None if stand_in else levels.labels[lower][rows]))
        submodels.append(SubModel(level, rows, 1.0, levels.labels[level][rows]))
    return submodels, notes


class SharedKernel:
    """Solves and evaluates sub-models that have one kernel, with one factorization for each chain of nested rows."""

    def __init__(self, levels: Levels, settings: Settings) -> None:
        self.levels, self.observations, self.settings = levels, levels.observations, settings
        self.blocks = levels.blocks[self.observations.owners]

    def factor(self, rows: Array) -> Factor:
        """Of the kernel matrix of some observations."""
        return self.settings.factor(Matrices(self.observations, rows, self.settings.covariance.descriptor))

    def sums(self, frames: Frames, rows: Array, weights: Array) -> Array:
        """The kernel sums with (rows, fits) `weights`, at some frames: (frames * width, fits)."""
        observations, covariance = self.observations, self.settings.covariance
        features = covariance.descriptor.features(frames)
        if rows[-1] >= observations.value_count:
            return np.column_stack([observations.term(covariance, rows, own)(frames, features)[0] for own in weights.T])
        centres = observations.restrict(rows)[0].frames
        # The few frames are the fixed side, which is the one that has to be laid out.
        return Gram(covariance, frames, features)(centres, covariance.descriptor.features(centres)).T @ weights

    def solve(self, models: Sequence[list[SubModel]], held_blocks: Array) -> list[str]:
        """Fill in the sub-models of some models, with residuals in `held_blocks`. Gives notes on any jitter."""
        held = np.isin(self.blocks, held_blocks)
        notes = self._solve([own for submodels in models for own in submodels if own.labels is not None], held)
        for submodels in models:
            for index, own in enumerate(submodels):
                if own.labels is None:
                    own.labels = self._signed_sum(submodels[:index], own.rows)
                    notes += self._solve([own], held)
        return list(dict.fromkeys(notes))

    def _solve(self, submodels: list[SubModel], held: Array) -> list[str]:
        notes = []
        for chain in chains([own.rows for own in submodels]):
            members = [submodels[index] for index in chain]
            for own in members:
                design = self.observations.design(own.rows)
                own.references = np.linalg.lstsq(design, np.asarray(own.labels), rcond=1e-10)[0]
            while members and (split := self._split(members[0].rows)):
                same = sum(len(own.rows) == len(members[0].rows) for own in members)
                notes += self._solve_large(members[:same], split)
                members = members[same:]
            if not members:
                continue
            fits = NestedFits([own.rows for own in members], self.blocks, held, self.factor)
            place = np.empty(len(held), dtype=int)
            place[fits.rows] = np.arange(len(fits.rows))
            labels = np.full((len(members), len(fits.rows)), np.nan)
            for own, column in zip(members, labels, strict=True):
                column[place[own.rows]] = self._centred(own)
            weights, residuals = fits.solve(labels.T)
            for index, own in enumerate(members):
                own.centres, own.weights = own.rows, weights[place[own.rows], index]
                own.residuals = residuals[place[own.rows], index]
            notes += jitter_notes(fits.factor.jitter, members[0].level)
            del fits  # Before the next chain's matrix is made.
        return notes

    def _centred(self, own: SubModel) -> Array:
        return np.asarray(own.labels) - self.observations.design(own.rows) @ own.references

    def _split(self, rows: Array) -> Split | None:
        """A stretch of a trajectory holds enough of the target's frames only if those are very many too."""
        levels, covariance = self.levels, self.settings.covariance
        if not levels.split(rows, covariance, 0):
            return None
        return levels.split(rows, covariance, 0, singly=not levels.split(levels.rows(levels.target), covariance, 0))

    def _solve_large(self, members: list[SubModel], split: Split) -> list[str]:
        """Sub-models with the same rows, which are too many for one matrix."""
        rows = members[0].rows
        fit = LargeFit(self.observations, self.settings, self.factor(rows[split.core]), rows, split)
        for own in members:
            own.centres, own.residuals = fit.centres, np.full(len(rows), np.nan)
            own.weights, own.residuals[split.held] = fit.solve(self._centred(own))
        return [fit.note(members[-1].level), *jitter_notes(fit.factor.jitter, members[-1].level)]

    def _signed_sum(self, submodels: list[SubModel], rows: Array) -> Array:
        """What MFML of these sub-models gives for the observations `rows`."""
        return self.observations.predict(Expanded([self.collapse(submodels, signs_of(submodels))]), rows)

    def predict(self, submodels: Sequence[SubModel], frames: Frames) -> Array:
        """Every sub-model's values for some frames, (frames * width, sub-models)."""
        references = np.array([own.references for own in submodels])
        return self.observations.baseline.design(frames) @ references.T + self.sums(frames, *stacked(submodels))

    def collapse(self, submodels: Sequence[SubModel], coefficients: Array) -> Stage:
        """A linear combination of sub-models, as one kernel sum."""
        rows, weights = stacked(submodels)
        term = self.observations.term(self.settings.covariance, rows, weights @ coefficients)
        return Stage(submodels[-1].level, coefficients @ np.array([own.references for own in submodels]), [], term)


def signs_of(submodels: Sequence[SubModel]) -> Array:
    """MFML's coefficients."""
    return np.array([own.sign for own in submodels])


def stacked(submodels: Sequence[SubModel]) -> tuple[Array, Array]:
    """The centres of any of the sub-models, ascending, and their (rows, sub-models) weights."""
    used = np.bincount(np.concatenate([own.centres for own in submodels])) > 0
    place, weights = np.cumsum(used) - 1, np.zeros((len(submodels), used.sum()))
    for own, column in zip(submodels, weights, strict=True):
        column[place[own.centres]] = own.weights
    return np.flatnonzero(used), weights.T
