"""What labels will cost, and computing as many as a budget allows."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from omfml_ase.campaign.hierarchy import force_ratios, free_levels
from omfml_ase.campaign.labels import Labels, Wanted
from omfml_ase.planning.costs import frame_seconds
from qc_gen.base.frames import Array

# No job may take the total past this many times the budget.
OVERDRAFT = 1.1
# A share of the budget that is spent in one go: estimates would have to be out threefold to overdraw it.
_SMALL_SHARE = 0.04
# Time limits are wall time, and a busy machine may keep a job waiting this long.
_LEAST_TIMEOUT = 5.0


class Spending:
    """Buys labels for a run. Without a budget in its config, `budget` is infinite."""

    def __init__(self, labels: Labels) -> None:
        self.labels, self.budget = labels, labels.config.budget or math.inf
        self.free = free_levels(labels.config.hierarchy(), labels.config.property)

    @property
    def force_ratios(self) -> dict[str, float]:
        """Those of the levels whose forces can be computed for the run's molecules."""
        config = self.labels.config
        return force_ratios(config.hierarchy(), config.property, self.labels.frames.open_shell)

    @property
    def timeout(self) -> float | None:
        """What stops a job that takes far longer than its like."""
        if self.budget == math.inf:
            return None
        room = OVERDRAFT * self.budget - self.labels.spent
        return min(max(room, min(_LEAST_TIMEOUT, self.budget)), 1e9)

    def price(self, level: str, forces: bool = False) -> Array:
        """The expected seconds of a level's label on each frame, once one has been timed."""
        return frame_seconds(self.labels.frames, level, forces, self.force_ratios.get(level))

    def missing(self, levels: Sequence[str], forces: Collection[str]) -> Array:
        """The expected seconds that each frame still needs to have all of these levels."""
        labels, total = self.labels, np.zeros(len(self.labels.frames))
        for level in levels:
            lacking = ~labels.has(level)
            if level in forces:
                lacking |= ~labels.has_forces(level)
            for other in () if level in forces else levels:
                if level in self.free.get(other, ()):
                    lacking &= labels.has(other)
            total += lacking * labels.possible(level, level in forces) * self.price(level, level in forces)
        return total

    def buy(self, wanted: Wanted, forces: Collection[str] = (), reserve: float = 0.0) -> None:
        """Compute `wanted`, dearest first, and leave out what would not leave `reserve` seconds of the budget.

        Each batch takes half of what is left, so that the prices are corrected before they can do harm.
        """
        levels = list(wanted)
        queue = np.array(list(dict.fromkeys(np.concatenate(list(wanted.values())[::-1]).tolist())), dtype=int)
        depths = np.max([np.isin(queue, wanted[level]) * place for place, level in enumerate(levels)], axis=0)
        while True:
            room = self.budget - reserve - self.labels.spent
            costs = np.array([self.missing(levels[: place + 1], forces) for place in range(len(levels))])[depths, queue]
            kept = (costs > 0) & (costs <= room)
            queue, depths, costs = queue[kept], depths[kept], costs[kept]
            if not len(queue):
                return
            timed = all(self.labels.frames.has(f"force_seconds@{level}").any() for level in levels if level in forces)
            share = max(room / 2, min(room, _SMALL_SHARE * self.budget))
            count = max(1, int((np.cumsum(costs) <= share).sum()) * timed)
            batch = {level: queue[:count][depths[:count] >= place] for place, level in enumerate(levels)}
            self.labels.compute({level: own for level, own in batch.items() if len(own)}, forces, self.timeout)
            queue, depths = queue[count:], depths[count:]
