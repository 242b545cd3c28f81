"""A run whose config says how many frames each level gets."""

from itertools import takewhile

import numpy as np

from omfml_ase.campaign.config import Config
from omfml_ase.campaign.hierarchy import force_ratios
from omfml_ase.campaign.pool import HELD_OUT, SAMPLED, Pool
from omfml_ase.campaign.result import Result, labelled, training_set
from omfml_ase.planning.allocation import MAX_ROWS
from omfml_ase.training import train
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Frames


def run_fixed(pool: Pool) -> Result:
    """Label the first frames of the pool at each level, and others at the target level alone; then train."""
    labels, config = pool.labels, pool.labels.config
    counts = config.counts()
    target, most = list(counts)[-1], max(counts.values())
    order = pool.first(SAMPLED, most)
    if len(order) < most:
        raise InputError(
            f"The levels ask for {most} frames, and the molecule's source has {len(order)} besides the "
            f"{len(pool.of(HELD_OUT))} that are held out. Lower the counts, or give more frames."
        )
    wanted = {level: order[:count] for level, count in counts.items()}
    forces = _default_forces(labels.frames.take(order), config) if config.forces is None else config.forces
    labels.compute(wanted, forces)
    data = training_set(labels, wanted, forces)
    held = pool.held_out(config.held_out or int(np.clip(counts[target] // 2, 8, 64)), target)
    if len(held):
        labels.compute({target: held})
    held = labelled(labels, target, held, 1)
    return Result(train(data, seed=config.seed), data, labels.frames.take(held))


def _default_forces(frames: Frames, config: Config) -> list[str]:
    """From the cheapest up, the levels below the target whose gradients are cheap and fit into one kernel matrix."""
    counts = config.counts()
    ratios = force_ratios(counts, config.property, frames.open_shell)

    def pays(level: str) -> bool:
        return ratios.get(level, np.inf) <= 6 and counts[level] * (3 * frames.sizes.mean() - 5) <= MAX_ROWS

    return list(takewhile(pays, list(counts)[:-1])) if config.property == "energy" else []
