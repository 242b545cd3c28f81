"""For one choice of levels and forces, the counts that lower the error most per CPU second."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from omfml_ase.planning.curves import COMPONENT_WORTH, Curves
from qc_gen.base.frames import Array

# Values and gradient components of one level. Their kernel matrix takes 1.2 GB, and a few seconds to factor.
MAX_ROWS = 12_000
_STEP = 0.06


@dataclass(frozen=True)
class Offer:
    """A level as it stands.

    Attributes
    ----------
    seconds, force_seconds
        The CPU time of one more label without forces and with them; the latter is NaN where they are not to be had.
    done : (frames,) bool
    forces_done
        How many of those frames have forces.
    brings
        The levels whose labels fall out of this one's.
    """

    level: str
    seconds: float
    force_seconds: float
    done: Array
    forces_done: int
    brings: Collection[str]


class Chain:
    """Levels on nested sets of frames, cheapest first, of which the first `with_forces` have forces on all of them.

    Forces above a level without them would need that level's forces from its model, which is too poor for that.
    """

    def __init__(
        self, offers: Sequence[Offer], with_forces: int, weights: Sequence[float], curves: Curves, most_frames: float
    ) -> None:
        self.offers, self.with_forces, self.weights, self._curves = offers, with_forces, weights, curves
        self.levels = tuple(offer.level for offer in offers)
        self._done = [int(offer.done.sum()) for offer in offers]
        self.least, nested = [0] * len(offers), offers[-1].done
        for place in reversed(range(len(offers))):
            nested = nested | offers[place].done
            self.least[place] = int(nested.sum())
        rows = 1 + curves.dimensions * bool(with_forces)
        self._most = int(min(MAX_ROWS // rows, most_frames))

    @property
    def fits(self) -> bool:
        """Whether the forces that it would add fit into a kernel matrix."""
        return not self.with_forces or self.least[0] <= max(self._most, self.offers[0].forces_done)

    def seconds(self, counts: Sequence[int]) -> float:
        """The CPU time still to be spent to reach these counts."""
        total = 0.0
        for place, (offer, count) in enumerate(zip(self.offers, counts, strict=True)):
            if place < self.with_forces:
                total += (count - offer.forces_done) * offer.force_seconds
            else:
                brought = (own for other, own in zip(self.offers, counts, strict=True) if offer.level in other.brings)
                total += (count - max([self._done[place], *brought])) * offer.seconds
        return total

    def parts(self, counts: Sequence[int]) -> list[float]:
        """Each stage's error times its weight."""
        parts, gradient = [], COMPONENT_WORTH * self._curves.dimensions
        for place, (offer, count) in enumerate(zip(self.offers, counts, strict=True)):
            observations = count + gradient * (count if place < self.with_forces else self._usable_forces(place))
            parts.append(self.weights[place] * self._curves.error(offer.level, self.levels[:place], observations))
        return parts

    def _usable_forces(self, place: int) -> int:
        return min(offer.forces_done for offer in self.offers[self.with_forces : place + 1])

    def error(self, counts: Sequence[int]) -> float:
        """The model's expected mean absolute error."""
        return math.hypot(*self.parts(counts))

    def allocate(self, seconds: float, error: float) -> list[int]:
        """Grow the counts in small steps, the best first, until the `error` is reached or the `seconds` are spent."""
        counts, step = self.least, _STEP
        while (now := self.error(counts)) > error:
            spent = self.seconds(counts)
            gains = [
                ((now**2 - self.error(grown) ** 2) / (cost - spent + 1e-9), grown)
                for place, count in enumerate(counts)
                if count < self._most
                and (cost := self.seconds(grown := self._grown(counts, place, step))) <= max(seconds, spent)
            ]
            if gains:
                counts = max(gains)[1]
            elif step:
                step = 0.0
            else:
                break
        return counts

    def _grown(self, counts: list[int], place: int, step: float) -> list[int]:
        count = min(counts[place] + 1 + int(step * counts[place]), self._most)
        return [max(own, count) if at <= place else own for at, own in enumerate(counts)]
