"""The best levels, forces and counts for a budget or an error."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from omfml_ase.dataset import EXTENSIVE, Dataset
from omfml_ase.model import Model
from omfml_ase.planning.allocation import Chain, Offer
from omfml_ase.planning.costs import Free, frame_seconds
from omfml_ase.planning.curves import Curves
from qc_gen.base.errors import InputError

# Labels are converged to about this, in eV, so no budget is spent on less.
FINEST_ERROR = 1e-5
# What a level must gain, in the logarithm of the error, to be worth its place. A pilot can show as much by chance.
_MARGIN = 0.03
_BEAM = 4


@dataclass
class Plan:
    """What to compute. Counts and times include the work that is done already.

    Attributes
    ----------
    counts : level -> frames
        Cheapest first.
    forces, dropped
        The levels that get forces, and those that are not worth running.
    error, error_range
        The expected mean absolute error, and a range that should hold the true one.
    """

    counts: dict[str, int]
    forces: list[str]
    dropped: list[str]
    seconds: float
    error: float
    error_range: tuple[float, float]
    target_error: float | None

    @property
    def reached(self) -> bool:
        """Whether the expected error meets the target, if there is one."""
        return self.target_error is None or self.error <= self.target_error

    def summary(self) -> dict[str, Any]:
        """As plain JSON."""
        return {
            "levels": {level: {"frames": n, "forces": level in self.forces} for level, n in self.counts.items()},
            "seconds": self.seconds,
            "error": self.error,
            "error_range": list(self.error_range),
            "reached": self.reached,
            "dropped": self.dropped,
        }


class Planner:
    """Plans from the labels in `data`, which have cost `spent` seconds, and a `model` of them.

    Parameters
    ----------
    free
        Level -> the levels that fall out of it.
    force_ratios
        Level -> a guess at the cost of its forces over that of its energy, for when none have been timed.
    most_frames
        That a level can get.
    """

    def __init__(
        self,
        data: Dataset,
        model: Model,
        spent: float,
        free: Free,
        force_ratios: Mapping[str, float],
        most_frames: float = math.inf,
    ) -> None:
        self._offers = [_offer(data, level, free, force_ratios.get(level)) for level in data.levels]
        self._curves, self._spent, self._most = Curves(data, model), spent, most_frames

    def plan(self, budget: float | None = None, target_error: float | None = None, like: Plan | None = None) -> Plan:
        """The least error within a total of `budget` seconds, or the least time to a `target_error`, or both.

        With `like`, the levels and the forces are that plan's, and only the counts are chosen.
        """
        seconds, error = math.inf if budget is None else budget - self._spent, target_error or FINEST_ERROR
        if like is None:
            chain = self._best_chain(seconds, error)
        else:
            places = [place for place, offer in enumerate(self._offers) if offer.level in like.counts]
            chain = next(own for own in self._chains(tuple(places)) if own.with_forces == len(like.forces))
        counts = chain.allocate(seconds, error)
        expected, spread = chain.error(counts), self._spread(chain, counts)
        return Plan(
            dict(zip(chain.levels, counts, strict=True)),
            list(chain.levels[: chain.with_forces]),
            [offer.level for offer in self._offers if offer.level not in chain.levels],
            self._spent + chain.seconds(counts),
            expected,
            (expected / spread, expected * spread),
            target_error,
        )

    def _best_chain(self, seconds: float, error: float) -> Chain:
        """A beam search that starts from the target alone and adds a level at a time."""

        def badness(chain: Chain) -> tuple[bool, float, int]:
            """Among chains that reach the error, the time counts, which changes about twice as fast as an error."""
            counts = chain.allocate(seconds, error)
            reached, cost = chain.error(counts) <= error, chain.seconds(counts)
            size = math.log(cost + 0.1 * self._spent) / 2 if reached else math.log(chain.error(counts))
            size += _MARGIN * len(counts) + 1e6 * (cost > max(seconds, 0.0))
            return not reached or size > 1e5, size, -chain.with_forces

        target, ranked = len(self._offers) - 1, []
        sets = {(target,)}
        while sets:
            found = [(badness(chain), places, chain) for places in sorted(sets) for chain in self._chains(places)]
            found.sort(key=lambda entry: entry[0])
            ranked += found[:1]
            kept = list(dict.fromkeys(places for _, places, _ in found))[:_BEAM]
            sets = {tuple(sorted((*own, more))) for own in kept for more in range(target) if more not in own}
            if len(ranked) > 2 and min(entry[0] for entry in ranked[-2:]) > ranked[-3][0]:
                break
        if not ranked:
            raise InputError(f"{self._offers[-1].level} has too few labels to measure its errors. Compute some more.")
        return min(ranked, key=lambda entry: entry[0])[2]

    def _chains(self, places: tuple[int, ...]) -> Iterator[Chain]:
        """Those levels with each possible choice of forces."""
        offers = [self._offers[place] for place in places]
        if (weights := self._curves.weights([offer.level for offer in offers])) is None:
            return
        for with_forces in range(len(offers) + 1):
            if with_forces and math.isnan(offers[with_forces - 1].force_seconds):
                return
            if (chain := Chain(offers, with_forces, weights, self._curves, self._most)).fits:
                yield chain

    def _spread(self, chain: Chain, counts: list[int]) -> float:
        """A factor of about two standard deviations: of each stage's measured error, and of the fall from there."""
        variance, total = 0.1**2, chain.error(counts)
        for place, (level, part) in enumerate(zip(chain.levels, chain.parts(counts), strict=True)):
            curve, weight = self._curves.curve(level, chain.levels[:place]), chain.weights[place]
            assert curve is not None
            fall = math.log(abs(weight) * curve.error / abs(part)) if part else 0.0
            variance += (part / total) ** 2 * (0.5 / curve.frames + (0.25 * fall) ** 2)
        return math.exp(2 * math.sqrt(variance))


def _offer(data: Dataset, level: str, free: Free, force_ratio: float | None) -> Offer:
    done = data.mask(level)
    seconds, force_seconds = (
        float(frame_seconds(data.frames, level, forces, force_ratio).mean()) for forces in (False, True)
    )
    if math.isnan(seconds := float(np.fmin(seconds, force_seconds))):
        raise InputError(
            f"{level} has no recorded CPU time (seconds@{level}), which a plan needs. State it with omfml import "
            "--cost, or leave the level out by naming the others with --level."
        )
    if data.property not in EXTENSIVE:
        force_seconds = math.nan
    return Offer(level, seconds, force_seconds, done, int((data.force_mask(level) & done).sum()), free.get(level, ()))
