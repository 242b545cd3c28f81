"""A run whose config says how many frames each level gets."""

from itertools import takewhile

import numpy as np

from omfml_ase.campaign.config import Config
from omfml_ase.campaign.hierarchy import force_ratio
from omfml_ase.campaign.pool import HELD_OUT, SAMPLED, Pool
from omfml_ase.campaign.result import Result, labelled, training_set
from omfml_ase.training import train
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Frames

MAX_ROWS = 12_000


def run_fixed(pool: Pool, config: Config) -> Result:
    """Label the first frames of the pool at each level, and others at the target level alone; then train."""
    counts, labels = config.counts(), pool.labels
    target, most = list(counts)[-1], max(counts.values())
    order = pool.first(SAMPLED, most)
    if len(order) < most:
        raise InputError(
            f"The levels ask for {most} frames, and the molecule's source has {len(order)} besides the "
            f"{len(pool.of(HELD_OUT))} that are held out. Lower the counts, or give more frames."
        )
    held = pool.first(HELD_OUT, config.held_out or int(np.clip(counts[target] // 2, 8, 64)))
    wanted = {level: order[:count] for level, count in counts.items()}
    forces = _default_forces(labels.frames.take(order), config) if config.forces is None else config.forces
    labels.compute(wanted, forces)
    labels.compute({target: held})
    data = training_set(labels, config.property, wanted, forces)
    held = labelled(labels, config.property, target, held, 1)
    return Result(train(data, seed=config.seed), data, labels.frames.take(held))


def _default_forces(frames: Frames, config: Config) -> list[str]:
    """From the cheapest up, the levels below the target whose gradients are cheap and fit into one kernel matrix."""
    counts, open_shell = config.counts(), bool((frames.multiplicities > 1).any())

    def pays(level: str) -> bool:
        ratio = force_ratio(level, open_shell)
        return ratio is not None and ratio <= 6 and counts[level] * (3 * frames.sizes.mean() - 5) <= MAX_ROWS

    return list(takewhile(pays, list(counts)[:-1])) if config.property == "energy" else []
