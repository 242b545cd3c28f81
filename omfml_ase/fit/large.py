"""Fits to more labels than a matrix can hold: a core of them is solved exactly, and conjugate gradients add the rest.

Let A be the core's matrix with its noise, B the kernel between the other rows and the core, D that of the other rows
with their noise, and r what the core's exact fit leaves of the other labels. B and D are never stored.

- Where products with D are affordable, all rows get weights. Those of the other rows solve the Schur complement,
  (D - B inv(A) B') x = r, and the result tends to the exact fit.
- Otherwise the core's rows are inducing points. Their labels are shifted by the u that minimizes
  |u|^2 + |r - B inv(A) u|^2.

Either way inv(A) takes out the kernel's large eigenvalues, so few steps are needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from omfml_ase.fit.likelihood import Settings
from omfml_ase.fit.observations import Observations
from omfml_ase.fit.solver import Factor
from qc_gen.base.frames import Array
from qc_gen.base.progress import progress

_HELD_FRAMES, _HELD_SHARE = 1000, 1 / 40
# Kernel values between two sites: in all steps, which is a few minutes on two cores; and in one step with D.
_WORK, _FULL_STEP = 1e11, 1.6e9
# Times rows^0.9, this keeps the time in proportion to the labels: large sums are slower per value.
_WORK_PER_ROW = 1e6
# With r times the core's labels, inducing points do about as well as an exact fit to r to this power times as many.
_INDUCING_POWER = 0.35
_STEPS = 10, 500
_INDUCING_STEPS = 30  # More only fit the training labels better.
# The steps end when the last third of them has cut the squared residual by less than one share, or when the residual
# is another share of the held-out error.
_GAIN, _ENOUGH = 0.01, 0.03


@dataclass
class Split:
    """Masks of a level's rows, by whole frames: the core, and those left out to measure the error."""

    core: Array
    held: Array

    @classmethod
    def of(
        cls, owners: Array, blocks: Array, preferred: Array, count: int, seed: int, most: int | None = None
    ) -> "Split":
        """A core of up to `count` rows and `most` frames, among rows of the frames `owners`.

        `blocks` and the mask `preferred` are by frame.
        The held-out frames are whole blocks, first those with preferred frames, or one stretch of a large block.
        """
        rng, sizes = np.random.default_rng(seed), np.bincount(owners, minlength=len(blocks))
        frames = np.flatnonzero(sizes)
        rank = rng.random(blocks.max() + 1) + (np.bincount(blocks, preferred) == 0)  # The same for every level.
        left_out = min(int(np.clip(_HELD_SHARE * len(frames), 8, _HELD_FRAMES)), 1 + len(frames) // 5)
        held, rest = np.split(frames[np.argsort(rank[blocks[frames]], kind="stable")], [left_out])
        rest = rng.permutation(rest)
        core = rest[: max(1, np.searchsorted(np.cumsum(sizes[rest]), count, side="right"))][:most]
        return cls(np.isin(owners, core), np.isin(owners, held))


class LargeFit:
    """Solves for any labels at the observations `rows`, given the `factor` of the core's matrix.

    Attributes
    ----------
    centres
        The observations that get weights: the core's, then the others unless they are too many or `inducing` is set.
    """

    def __init__(
        self,
        observations: Observations,
        settings: Settings,
        factor: Factor,
        rows: Array,
        split: Split,
        inducing: bool = False,
    ) -> None:
        self.observations, self.settings, self.factor, self.split = observations, settings, factor, split
        self._others = ~(split.core | split.held)
        core, others = self._sites(rows[split.core]), self._sites(rows[self._others])
        affordable = max(_FULL_STEP**0.5, 2 * core)
        # Where D is too large, a random part of it is still better than inducing points, up to a point.
        self.full = not inducing and affordable >= core * (1 + others / core) ** _INDUCING_POWER
        if self.full and core + others > affordable:
            luck = np.random.default_rng(0).random(len(observations.frames))[observations.owners[rows]]
            self._others &= luck < (affordable - core) / others
            others = affordable - core
        self.core, self.others, self.held = rows[split.core], rows[self._others], rows[split.held]
        self.centres = np.concatenate([self.core, self.others]) if self.full else self.core
        if self.full:
            work = min(_WORK, _WORK_PER_ROW * max(len(rows), core + others) ** 0.9)
            self._steps = int(np.clip(work / (2 * core * others + others**2 + 1), *_STEPS))
        else:
            self._steps = int(np.clip(_WORK / (2 * core * others + 1), _STEPS[0], _INDUCING_STEPS))

    def _sites(self, rows: Array) -> float:
        """A number whose products for two sets of rows are the work between them, in plain kernel values."""
        observations, covariance = self.observations, self.settings.covariance
        frames = np.unique(observations.owners[rows])
        length = covariance.descriptor.features(observations.frames.take([0])).shape[1]
        cost = max(1.0, length / 100) * (4 if (rows >= observations.value_count).any() else 1)
        if covariance.descriptor.local:  # About two pairs of atoms in five are of one element.
            return float(observations.frames.sizes[frames].sum()) * (0.4 * cost) ** 0.5
        return len(frames) * (covariance.copies * cost) ** 0.5

    def _sums(self, centres: Array, weights: Array, rows: Array) -> Array:
        return self.observations.sums(self.settings.covariance, centres, weights, rows)

    def note(self, level: str) -> str:
        """What is done, in a line."""
        how = "are added by conjugate gradients" if self.full else "adjust their weights by least squares"
        unused = len(self._others) - len(self.core) - len(self.others) - len(self.held)
        return (
            f"{level}: {len(self.core)} labels are solved exactly, {len(self.others)} {how}, "
            f"and {len(self.held)} are held out."
        ) + f" {unused} are not used, as they would take too long; a higher --exact-limit uses more." * bool(unused)

    def solve(self, labels: Array, doubts: Array | None = None, amplitude: float = 1.0) -> tuple[Array, Array]:
        """From a label for each row: the weights of the `centres`, and the residuals at the held-out rows.

        `doubts` are the mean squared errors of labels outside the core, which count as noise against the `amplitude`
        of the kernel.
        """
        doubts = np.zeros(len(self.others)) if doubts is None else doubts[self._others]
        start = self.factor.solve(labels[self.split.core])
        rest = labels[self._others] - self._sums(self.core, start, self.others)
        # Values and gradient components count by the size of their errors.
        sloped = np.arange(len(self.observations.owners)) >= self.observations.value_count
        sizes = [_size(rest[(sloped[self.others] == kind) & (doubts == 0)]) for kind in (0, 1)]
        units = np.where(sloped, *(size or max(sizes) or 1.0 for size in sizes[::-1]))
        weights = np.pad(start, (0, len(self.centres) - len(start)))
        residuals, errors = labels[self.split.held] - self._sums(self.core, start, self.held), []
        own = np.hypot(units[self.others], np.sqrt(doubts))
        if self.full:
            steps = self._schur(rest, self.settings.noise(sloped[self.others]) + doubts / amplitude, own)
        else:
            steps = self._least_squares(rest, units[self.core], own)
        with progress(f"Fitting {len(labels)} labels", self._steps) as advance:
            for change, left in islice(steps, self._steps):
                weights += change
                residuals -= self._sums(self.centres, change, self.held)
                errors.append(left @ left)
                advance(1)
                stalled = len(errors) >= _STEPS[0] and errors[-1] > (1 - _GAIN) * errors[2 * len(errors) // 3]
                if stalled or _size(left) < _ENOUGH * _size(residuals / units[self.held]):
                    break
        return weights, residuals

    def _schur(self, rest: Array, noise: Array, units: Array) -> Iterator[tuple[Array, Array]]:
        """Each step's change in the weights, and the residual in `units`: conjugate residuals, which only fall."""
        rest, change, effect, last = rest / units, np.zeros(len(self.centres)), np.zeros_like(rest), 1.0
        while rest.any():
            own = rest / units
            weights = np.concatenate([-self.factor.solve(self._sums(self.others, own, self.core)), own])
            product = (self._sums(self.centres, weights, self.others) + noise * own) / units
            if not (size := float(rest @ product)) > 0:  # Rounding is all that is left.
                return
            change, effect, last = weights + size / last * change, product + size / last * effect, size
            step = size / (effect @ effect)
            rest = rest - step * effect
            yield step * change, rest

    def _least_squares(self, rest: Array, core_units: Array, units: Array) -> Iterator[tuple[Array, Array]]:
        """The same, by conjugate gradients on the normal equations."""
        shift, direction, last, rest = np.zeros_like(core_units), np.zeros_like(core_units), 1.0, rest / units
        while (slope := core_units * self.factor.solve(self._sums(self.others, rest / units, self.core)) - shift).any():
            size = float(slope @ slope)
            direction, last = slope + direction * (size / last), size
            change = self.factor.solve(core_units * direction)
            effect = self._sums(self.core, change, self.others) / units
            step = (slope @ direction) / (effect @ effect + direction @ direction)
            shift, rest = shift + step * direction, rest - step * effect
            yield step * change, rest


def _size(errors: Array) -> float:
    """The mean absolute value; 0 for none."""
    return float(np.abs(errors).sum() / max(len(errors), 1))
