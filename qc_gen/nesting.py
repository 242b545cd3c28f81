"""Which frames each level gets."""

import re

import numpy as np

from qc_gen.base.errors import InputError, unknown
from qc_gen.base.frames import Array, Frames
from qc_gen.base.store import Contents
from qc_gen.fingerprints import farthest_first
from qc_gen.request import Request

PICKS = ("random", "farthest", "first")


def ranking(frames: Frames, pick: str, seed: int, count: int) -> Array:
    """The indices of all frames, in the order in which they are handed out. Only the first `count` need be varied."""
    if pick not in PICKS:
        raise unknown("way to pick frames", pick, PICKS)
    if pick == "first":
        return np.arange(len(frames))
    order = np.random.default_rng(seed).permutation(len(frames))
    return farthest_first(frames, order, count) if pick == "farthest" else order


def nested_sets(contents: Contents, requests: list[Request], rows: Array, order: Array) -> list[Array]:
    """For each request, a mask of the store's frames that contains the next one's.

    `rows` are the given frames' places in the store, and `order` is their `ranking`. Frames that a level was asked
    for before come first, then those it has, then the same for the cheaper levels, then those with most labels. So a
    count that grows keeps what is done, and a run that is repeated chooses the same frames however far it got.
    """
    ranked, chosen = rows[order], np.zeros(len(contents.frames), dtype=bool)
    depth = sum((contents.has(level, "seconds")[ranked] for level in contents.levels), np.zeros(len(ranked), dtype=int))
    history, sets = [-depth], []
    for name in (request.level.name for request in requests):
        asked = [contents.asked(level, each) for level, each in contents.wanted if level == name]
        history += [~contents.has(name, "seconds")[ranked], ~np.any([chosen, *asked], axis=0)[ranked]]
    for place, request in reversed(list(enumerate(requests))):
        chosen[rows[request.indices]] = True
        keys = [*history[: 2 * place + 3], ~chosen[ranked]]  # later keys weigh more
        chosen[ranked[np.lexsort(keys)[: request.count]]] = True
        sets.append(chosen.copy())
    return sets[::-1]


def in_shard(shard: str | tuple[int, int] | None, count: int) -> Array:
    """Which of `count` frames in a row belong to shard I of N. I counts from 0 or from 1, since N and 0 are one."""
    text = shard if isinstance(shard, str) else "/".join(map(str, shard or (0, 1)))
    match = re.fullmatch(r"\s*(\d{1,9})/(\d{1,9})\s*", text)
    if not match or not 0 < int(match[2]) >= int(match[1]):
        raise InputError(f"Cannot read the shard {text!r}. Write I/N, with I from 1 to N or from 0 to N - 1: 3/8.")
    return np.arange(count) % int(match[2]) == int(match[1]) % int(match[2])
