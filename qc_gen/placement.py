"""How many jobs run side by side on this machine, and with how many threads each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qc_gen.base.frames import Array
from qc_gen.sizes import Needs

# A second thread slows a job with fewer basis functions than this.
THREADED_FUNCTIONS = 100


class Share(NamedTuple):
    """The frames where `chosen` is true run `workers` at a time, with so many `threads` each."""

    chosen: Array
    workers: int
    threads: int


def shares(needs: Needs, workers: int, memory: float, scratch: float) -> Iterator[Share]:
    """Split frames into those that `workers` can run at once and those that need more room, the largest first.

    So a few large jobs get the cores as threads, and do not hold the many small ones down to their own number.
    """
    fitting = np.minimum(memory / needs.memory, scratch / needs.scratch.clip(1)).clip(1, workers)
    halvings = np.unique(np.ceil(workers / 2 ** np.arange(workers.bit_length() + 1))).astype(int)
    crowds = halvings[np.searchsorted(halvings, fitting, side="right") - 1]
    threaded = needs.functions >= THREADED_FUNCTIONS
    # Jobs that on one core would still be running when all the others have ended.
    outlasting = threaded & (needs.seconds > needs.seconds.sum() / workers)
    if outlasting.sum() <= workers // 2:
        crowds[outlasting] = np.minimum(crowds[outlasting], outlasting.sum())
    for crowd in np.unique(crowds):
        chosen = crowds == crowd
        count = int(min(crowd, chosen.sum()))
        yield Share(chosen, count, workers // count if threaded[chosen].any() else 1)
