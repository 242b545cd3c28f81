"""From a plan's counts to the frames that get them."""

import numpy as np

from omfml_ase.campaign.labels import Wanted
from omfml_ase.campaign.pool import EXPLORED, SAMPLED, Pool
from omfml_ase.campaign.spending import Spending
from omfml_ase.model import Model
from omfml_ase.planning.planner import Plan
from omfml_ase.planning.selection import most_useful

# Sampled frames per labelled one. Sampling a frame costs about as much as the cheapest label.
_CHOICE = 1.5


def choose_frames(pool: Pool, spending: Spending, model: Model, plan: Plan) -> Wanted:
    """Each level's frames, from the target down. The first level also gets explored ones that have no label yet."""
    labels, levels = pool.labels, list(plan.counts)
    pool.first(SAMPLED, int(_CHOICE * plan.counts[levels[0]]))
    explored = pool.of(EXPLORED)
    unsure = explored[~np.any([labels.has(level)[explored] for level in labels.config.hierarchy()], axis=0)]
    rng = np.random.default_rng([labels.config.seed, *plan.counts.values()])
    order, chosen, wanted = rng.permutation(pool.training), np.zeros(0, dtype=int), {}
    for place, level in reversed(list(enumerate(levels))):
        chain = levels[: place + 1]
        done = labels.has_forces(level) if level in plan.forces else labels.has(level)
        known = np.concatenate([chosen, order[done[order]], [] if place else unsure]).astype(int)
        known = known[np.sort(np.unique(known, return_index=True)[1])]
        possible = np.all([labels.possible(own, own in plan.forces) for own in chain], axis=0)
        options = order[possible[order] & ~np.isin(order, known)]
        # The cheaper levels get new frames anyway, so a frame that has them already is no saving.
        seconds = spending.price(level, level in plan.forces)
        new = most_useful(model, level, labels.frames, known, options, seconds, plan.counts[level] - len(known))
        wanted[level] = chosen = np.concatenate([known, new])
    return {level: wanted[level] for level in levels}
