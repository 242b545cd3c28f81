"""The labels of all levels as vectors, with each level's reference energies taken out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from omfml_ase.baseline import Baseline
from omfml_ase.covariance import Covariance
from omfml_ase.dataset import Dataset
from omfml_ase.fit.calibration import HeldOut
from omfml_ase.fit.capacity import exact_rows
from omfml_ase.fit.large import Split
from omfml_ase.fit.likelihood import Settings, span_of
from omfml_ase.fit.observations import Observations
from omfml_ase.stages import Stage
from qc_gen.base.frames import Array


class Levels:
    """What the estimators work on.

    Attributes
    ----------
    labels : level -> (observations,)
        Less the level's baseline. NaN where there is none.
    references : level -> (baseline columns,)
        Fitted by least squares (Eq. 1 of the o-MFML paper). What a level's own frames leave open, such as an element
        that they lack, it takes from the level before.
    blind : (directions, baseline columns)
        Those open directions, each times the typical step between the two levels' references.
    """

    def __init__(self, data: Dataset, baseline: Baseline, exact_limit: int | None = None) -> None:
        self.observations = observations = Observations(data.frames, baseline, bool(data.forces))
        self.blocks, self.target, self.exact_limit = data.blocks, data.target, exact_limit
        self.labels: dict[str, Array] = {}
        self.references: dict[str, Array] = {}
        design = observations.design(np.arange(observations.value_count))
        references, blind = np.zeros(design.shape[1]), []
        for level in data.levels:
            labels = observations.labels(data.values[level], data.forces.get(level))
            values = labels[: observations.value_count]
            known = ~np.isnan(values)
            step = np.linalg.lstsq(design[known], values[known] - design[known] @ references, rcond=1e-10)[0]
            references = references + step
            values -= design @ references
            self.labels[level], self.references[level] = labels, references
            blind.append(span_of(design[known])[1].T * np.sqrt(np.mean(step**2)))
        self.blind = np.vstack(blind)

    def rows(self, level: str) -> Array:
        """The observations that a level has."""
        return np.flatnonzero(~np.isnan(self.labels[level]))

    def follows(self, level: str, correlation: float = 0.4) -> bool:
        """Whether a level correlates so well with the target, or shares too few labels with it to tell."""
        both = ~np.isnan(self.labels[level] + self.labels[self.target])
        own, other = self.labels[level][both], self.labels[self.target][both]
        correlated = abs(own @ other) >= correlation * np.linalg.norm(own) * np.linalg.norm(other) + 1e-12
        return bool(correlated or level == self.target or both.sum() < 8)

    def split(self, rows: Array, covariance: Covariance, seed: int, singly: bool = False) -> Split | None:
        """The core and the held-out rows of a fit that is too large to be exact; None for any other.

        With `singly`, the target's frames are held out without their neighbours in time.
        """
        observations = self.observations
        count = exact_rows(observations, rows, covariance, self.exact_limit)
        if count == len(rows):
            return None
        on_target = ~np.isnan(self.labels[self.target][: observations.value_count : observations.width])
        blocks = np.arange(len(self.blocks)) if singly else self.blocks
        return Split.of(observations.owners[rows], blocks, on_target, count, seed)

    def frames_of(self, rows: Array) -> Array:
        """The frames that some observations belong to, in the order of a `Term` on them."""
        return self.observations.restrict(rows)[1]

    def held_out(self, rows: Array, residuals: Array) -> HeldOut:
        """Residuals at the value observations `rows`, which hold each frame's components in a run."""
        frames = self.observations.owners[rows[:: self.observations.width]]
        return HeldOut(self.observations.frames.take(frames), self.blocks[frames], residuals.reshape(len(frames), -1))


@dataclass
class Fit:
    """What an estimator found. Its stages predict the labels of `Levels`, whose references are still to be added.

    Attributes
    ----------
    error
        The expected mean absolute error at the target level.
    coefficients
        One record per coefficient, for the model's `info`.
    shares
        Level -> the `weight` of its stage in the target, and the stage's own held-out `mae`. Co-kriging only.
    network
        A record of the training, if the first stages are a network's.
    """

    stages: list[Stage]
    settings: list[Settings]
    error: float
    coefficients: list[dict[str, str | int | float]]
    notes: list[str] = field(default_factory=list)
    shares: dict[str, dict[str, float]] = field(default_factory=dict)
    network: dict[str, Any] | None = None


def jitter_notes(jitter: float, level: str) -> list[str]:
    """A line on the jitter that a factorization needed, if it did."""
    return [f"The kernel matrix of {level} needed {jitter:.0e} more on its diagonal."] if jitter else []
