"""For one choice of levels and forces, the counts that give the least error at each cost."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omfml_ase.planning.curves import COMPONENT_WORTH, SCATTER, Curves
from qc_gen.base.frames import Array

# Values and gradient components of one level. Their kernel matrix takes 1.2 GB.
MAX_ROWS = 12_000
_COUNTS = np.unique(np.geomspace(1, MAX_ROWS, 260).round())
# What a CPU second may be worth, in eV squared. Each price gives one point of the frontier.
_PRICES = np.geomspace(1e2, 1e-19, 700)[:, None]
_FILLING_STEPS = 50  # A factor of 30 in that price.


@dataclass(frozen=True)
class Offer:
    """A level as it stands.

    Attributes
    ----------
    seconds, force_seconds
        The CPU time of one more label without forces and with them; the latter is NaN where they are not to be had.
    most, most_forces
        How many frames it can get, without forces and with them.
    done, bound : (frames,) bool
        The frames that have its label, and those of them that get forces if the level does.
    forces_done
        How many frames have its forces.
    brings
        The levels whose labels fall out of this one's.
    """

    level: str
    seconds: float
    force_seconds: float
    most: float
    most_forces: float
    done: Array
    bound: Array
    forces_done: int
    brings: Collection[str]


def training_seconds(rows: Array) -> Array:
    """Roughly what a stage's fits cost. No budget pays for them, but a level that costs nothing is not worth more."""
    return 2e-3 * rows + 60 * (rows / MAX_ROWS) ** 3


class Points(NamedTuple):
    """Counts (..., levels) with what they cost and give.

    Attributes
    ----------
    seconds, effort
        The CPU time of the labels that are missing, and that with their `training_seconds`.
    parts : (..., levels)
        Each stage's mean absolute error times its weight. `error` is their sum in squares.
    """

    counts: Array
    seconds: Array
    effort: Array
    parts: Array
    error: Array

    def first(self, seconds: float, error: float) -> int:
        """The first point that reaches the `error`, or the last within the `seconds`, or else the first of all."""
        return min(max(int((self.seconds <= seconds).sum()) - 1, 0), int((self.error > error).sum()))


class Chain:
    """Levels on nested sets of frames, cheapest first, of which the first `with_forces` have forces on all of them.

    Forces above a level without them would need that level's forces from its model, which is too poor for that.

    Attributes
    ----------
    frontier
        The least error at each effort, from the least counts that are nested to the most that can be had.
    """

    def __init__(self, offers: Sequence[Offer], with_forces: int, weights: Sequence[float], curves: Curves) -> None:
        self.offers, self.with_forces, self._weights, self._curves = offers, with_forces, weights, curves
        self.levels = tuple(offer.level for offer in offers)
        self._places = range(len(offers))
        masks = [offer.bound if place < with_forces else offer.done for place, offer in enumerate(offers)]
        self._least = [int(np.any(masks[place:], axis=0).sum()) for place in self._places]
        self._most = [self._limit(place) for place in self._places]
        self.frontier = self._points(self._frontier())

    @property
    def possible(self) -> bool:
        """Whether its least counts can be had, and fit into a kernel matrix."""
        done = [
            own.forces_done if place < self.with_forces else own.done.sum() for place, own in enumerate(self.offers)
        ]
        return bool((self._least <= np.maximum(self._most, done)).all())

    def point(self, seconds: float, error: float) -> Points:
        """One point, as `Points.first` chooses it. Time too short for a dear label goes to cheaper ones."""
        points = self.frontier
        for frozen in reversed(self._places):
            index = points.first(seconds, error)
            point = Points(*(column[index] for column in points))
            if point.error <= error or not frozen:
                break
            counts = points.counts[index : index + _FILLING_STEPS].copy()
            counts[:, frozen:] = point.counts[frozen:]
            points = self._points(counts)
        return point

    def spread(self, point: Points) -> float:
        """A factor of about two standard deviations: of each stage's measured error, and of the fall from there."""
        variance = 0.2**2
        for place, part in enumerate(point.parts):
            curve = self._curves.curve(self.levels[place], self.levels[:place])
            assert curve is not None
            fall = math.log(abs(self._weights[place]) * curve.error / abs(part)) if part else 0.0
            variance += (part / point.error) ** 2 * (SCATTER / curve.frames + (0.25 * fall) ** 2)
        return math.exp(2 * math.sqrt(variance))

    def _points(self, counts: Array) -> Points:
        parts = np.transpose([self._part(place, counts[:, place]) for place in self._places])
        seconds = np.sum([self._seconds(place, counts) for place in self._places], axis=0)
        rows = np.array([self._rows(place) for place in self._places])
        fits = training_seconds(counts * rows) - training_seconds(rows * self._least)
        return Points(counts, seconds, seconds + fits.sum(axis=1), parts, np.linalg.norm(parts, axis=1))

    def _rows(self, place: int) -> float:
        return 1 + self._curves.dimensions * (place < self.with_forces)

    def _limit(self, place: int) -> int:
        offer = self.offers[place]
        return int(min(MAX_ROWS // self._rows(place), offer.most_forces if place < self.with_forces else offer.most))

    def _part(self, place: int, counts: Array) -> Array:
        """A stage's error times its weight."""
        forces = [offer.forces_done for offer in self.offers[self.with_forces : place + 1]]
        values = np.maximum(counts, self.offers[place].done.sum())
        observations = values + COMPONENT_WORTH * self._curves.dimensions * (min(forces) if forces else counts)
        return self._weights[place] * self._curves.errors(self.levels[place], self.levels[:place], observations)

    def _bringer(self, place: int) -> int | None:
        """The first later level that brings this one's labels along."""
        later = (other for other in self._places[place:] if self.levels[place] in self.offers[other].brings)
        return None if place < self.with_forces else next(later, None)

    def _seconds(self, place: int, every: Array) -> Array:
        offer, counts, bringer = self.offers[place], every[:, place], self._bringer(place)
        if place < self.with_forces:
            return (counts - offer.forces_done) * offer.force_seconds
        brought = 0 if bringer is None else every[:, bringer]
        return (counts - np.maximum(offer.done.sum(), brought)) * offer.seconds

    def _frontier(self) -> Array:
        """At each price, minimize error ** 2 + price * effort over counts that do not grow, by dynamic programming."""
        grid, tables = np.union1d(_COUNTS, [*self._least, *self._most]), []
        grid, later = grid[grid <= max(*self._least, *self._most)], np.zeros(1)
        for place, offer in reversed(list(enumerate(self.offers))):
            price = offer.force_seconds if place < self.with_forces else offer.seconds
            price -= sum(self.offers[other].seconds for other in self._places if self._bringer(other) == place)
            effort = max(price, 0.0) * grid + training_seconds(self._rows(place) * grid)
            allowed = (grid >= self._least[place]) & (grid <= max(self._least[place], self._most[place]))
            tables.append(later + np.where(allowed, self._part(place, grid) ** 2, np.inf) + _PRICES * effort)
            later = np.minimum.accumulate(tables[-1], axis=1)
        counts = [np.full(len(_PRICES), np.inf)]
        for table in reversed(tables):
            counts.append(grid[np.where(grid <= counts[-1][:, None], table, np.inf).argmin(axis=1)])
        return np.vstack([self._least, np.transpose(counts[1:])]).astype(int)
