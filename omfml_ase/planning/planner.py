"""The best levels, forces and counts for a budget or an error."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from omfml_ase.dataset import EXTENSIVE, Dataset
from omfml_ase.descriptors import PAIR_DESCRIPTORS
from omfml_ase.fit.candidates import default_descriptors
from omfml_ase.fit.molecule import find_molecule
from omfml_ase.model import Model
from omfml_ase.planning.allocation import Chain, Offer
from omfml_ase.planning.costs import Free, frame_seconds
from omfml_ase.planning.curves import Curves
from omfml_ase.planning.goal import FINEST_ERROR
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Frames
from qc_gen.base.keys import forces_name

# What a level must gain, in the logarithm of the error, to be worth its place. A pilot can show as much by chance.
_MARGIN = 0.05
# What a cautious plan lets a level seem to cost before dropping it, if it correlates so well with the target.
_PATIENCE, _RELATED = 0.1, 0.8
_BEAM = 3
# A pilot seldom meets the worst frames, and curves flatten, so the error's range reaches further up than down.
_SKEW = 1.4
# With fewer frames of each formula, a molecule's forces say little about the next molecule's energy.
_FRAMES_FOR_FORCES = 4


@dataclass
class Plan:
    """What to compute.

    Attributes
    ----------
    counts : level -> frames
        Cheapest first, with the frames that are done.
    forces, dropped
        The levels that get forces, and those that are not worth running.
    seconds
        The CPU time of the labels that are missing.
    error, error_range
        The expected mean absolute error, and a range that should hold the true one.
    exhausted
        Whether more time would not help, since the levels have all the frames that they can get.
    """

    counts: dict[str, int]
    forces: list[str]
    dropped: list[str]
    seconds: float
    error: float
    error_range: tuple[float, float]
    exhausted: bool


class Planner:
    """Plans from the labels in `data`, and a co-kriging `model` of all its levels or of some, the target among them.

    Parameters
    ----------
    free
        Level -> the levels that fall out of it.
    force_ratios
        Level -> a guess at the cost of its forces over that of its energy, for when none have been timed.
    most
        How many frames a level can get, given whether they are to have forces.
    pool
        As for `Curves`.
    partial_forces
        Whether a level may get forces on fewer frames than it has labels on. Its count is then of those with forces.
    cautious
        Whether a level that follows the target stays unless it clearly does harm, as suits a plan that is made again
        later: a few frames often hide a level's use, and once it is dropped, new frames cannot show it.
    """

    def __init__(
        self,
        data: Dataset,
        model: Model,
        free: Free,
        force_ratios: Mapping[str, float],
        most: Callable[[str, bool], float],
        pool: Frames | None = None,
        partial_forces: bool = False,
        cautious: bool = False,
    ) -> None:
        helpful = forces_help(data.frames, data.property)
        self._offers = [
            _offer(
                data, level, free, force_ratios.get(level), (most(level, False), most(level, True) if helpful else 0)
            )
            for level in data.levels
        ]
        if partial_forces:
            self._offers = [replace(own, bound=own.done & data.force_mask(own.level)) for own in self._offers]
        self._curves, self._chains = Curves(data, model, pool), cache(lambda own: list(self._make_chains(own)))
        self.present_error = self._curves.present_error
        self._margins = {
            level: -_PATIENCE if cautious and self._curves.follows(level, _RELATED) else _MARGIN
            for level in data.levels
        }

    def plan(self, seconds: float = math.inf, error: float = 0.0, like: Plan | None = None) -> Plan:
        """The least error within so many more CPU `seconds`, or the least time to an `error`, whichever comes first.

        With `like`, the levels and the forces are that plan's, and only the counts are chosen.
        """
        error = max(error, FINEST_ERROR)
        if like is None:
            chain = self._best_chain(seconds, error)
        else:
            places = tuple(place for place, offer in enumerate(self._offers) if offer.level in like.counts)
            chain = next(own for own in self._chains(places) if own.with_forces == len(like.forces))
        point = chain.point(seconds, error)
        expected, spread = float(point.error), chain.spread(point)
        return Plan(
            dict(zip(chain.levels, point.counts.tolist(), strict=True)),
            list(chain.levels[: chain.with_forces]),
            [offer.level for offer in self._offers if offer.level not in chain.levels],
            float(point.seconds),
            expected,
            (expected / spread, expected * spread**_SKEW),
            bool((point.counts == chain.frontier.counts[-1]).all()),
        )

    def _best_chain(self, seconds: float, error: float) -> Chain:
        """A beam search that starts from the target alone and adds a level at a time."""

        @cache
        def badness(chain: Chain) -> tuple[bool, bool, float]:
            """Among chains that reach the error, the time counts, which changes about twice as fast as an error."""
            point = chain.point(seconds, error)
            reached, size = point.error <= error, math.log(point.error)
            if reached:  # The error still decides between those that need nothing more.
                size = math.log(point.effort + self._offers[-1].seconds + 1e-9) / 2 + size / 5
            size += sum(self._margins[level] for level in chain.levels)
            return bool(point.seconds > max(seconds, 0.0)), not reached, size

        target, best = len(self._offers) - 1, list[Chain]()
        sets: set[tuple[int, ...]] = {(target,)}
        while sets and (len(best) < 3 or badness(best[-3]) > min(map(badness, best[-2:]))):
            found = [(places, chain) for places in sorted(sets) for chain in self._chains(places)]
            found.sort(key=lambda entry: badness(entry[1]))
            best += [chain for _, chain in found[:1]]
            kept = list(dict.fromkeys(places for places, _ in found))[:_BEAM]
            sets = {tuple(sorted((*own, more))) for own in kept for more in range(target) if more not in own}
        if not best:
            raise InputError(f"{self._offers[-1].level} has too few labels to measure its errors. Compute some more.")
        return min(best, key=badness)

    def _make_chains(self, places: tuple[int, ...]) -> Iterator[Chain]:
        """Those levels with each possible choice of forces."""
        offers = [self._offers[place] for place in places]
        if (weights := self._curves.weights(tuple(offer.level for offer in offers))) is None:
            return
        for with_forces in range(len(offers) + 1):
            if with_forces and math.isnan(offers[with_forces - 1].force_seconds):
                return
            if (chain := Chain(offers, with_forces, weights, self._curves)).possible:
                yield chain


def require_times(data: Dataset) -> None:
    """Refuse a level whose cost is not known."""
    for level in data.levels:
        if math.isnan(data.cost(level)) and math.isnan(data.cost(level, forces=True)):
            raise InputError(
                f"{level} has no recorded CPU time (seconds@{level}), which a plan needs. State it with omfml import "
                "--cost, or leave the level out by naming the others with --level."
            )


def forces_help(frames: Frames, property: str) -> bool:
    """Whether forces can be worth their cost: with several frames of each molecule, and only one for an excitation."""
    if not forces_name(property):
        return False
    formulas = {np.sort(frames.numbers[frames.span(index)]).tobytes() for index in range(len(frames))}
    if len(frames) < _FRAMES_FOR_FORCES * len(formulas):
        return False
    return property in EXTENSIVE or (len(formulas) == 1 and _has_pair_descriptor(frames))


def _has_pair_descriptor(frames: Frames) -> bool:
    """Only kernels of a molecule's distances learn the gradient of an intensive property."""
    return default_descriptors(find_molecule(frames, True), "average", [])[0] in PAIR_DESCRIPTORS


def _offer(data: Dataset, level: str, free: Free, ratio: float | None, limits: tuple[float, float]) -> Offer:
    seconds, force_seconds = (float(frame_seconds(data.frames, level, own, ratio).mean()) for own in (False, True))
    seconds = float(np.fmin(seconds, force_seconds))
    if not limits[1]:
        force_seconds = math.nan
    done = data.mask(level)
    forces_done = int((data.force_mask(level) & done).sum())
    return Offer(level, seconds, force_seconds, *limits, done, done, forces_done, free.get(level, ()))
