"""Joining frames and stores. A geometry that a store has already is recognised, and not added again."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike
from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress
from qc_gen.base.store import Contents, Store, identities
from qc_gen.jumps import find_jumps
from qc_gen.preflight import joined_settings
from qc_gen.request import unlabelled


class Extension(NamedTuple):
    """A store's `contents` with some frames in it, their `rows` there, and those that are `new`, with their `keys`."""

    contents: Contents
    rows: Array
    new: Frames
    keys: list[str]


def extended(store: Store, frames: Frames) -> Extension:
    """What the store would hold with `frames`. Nothing is written."""
    keys = identities(frames)
    if not store.exists:
        return Extension(Contents(frames), np.arange(len(frames)), frames, keys)
    contents, known = store.contents(), {key: row for row, key in enumerate(store.identities())}
    rows = np.array([known.get(key, -1) for key in keys])
    new = np.flatnonzero(rows < 0)
    rows[new] = len(known) + np.arange(len(new))
    added = frames.take(new)
    if len(new):
        contents = replace(contents, frames=Frames.concatenate([contents.frames, added]))
    return Extension(contents, rows, added, [keys[index] for index in new])


def flag_jumps(store: Store, keep: bool = False) -> Contents:
    """Bring the store's list of jumps up to date, or empty it to `keep` all labels, and give its contents."""
    contents = store.contents()
    if (jumps := [] if keep else find_jumps(contents)) != contents.jumps:
        with store.writing() as writer:
            writer.set_jumps(jumps)
    return replace(contents, jumps=jumps)


def merge(stores: Iterable[PathLike], output: PathLike) -> None:
    """Add the frames, labels, failures and pending work of `stores` to `output`, which is made if need be.

    Where two have the same label, the first is kept. Each store is added whole or not at all.
    """
    sources, target = [Store(path) for path in stores], Store(output)
    if not sources:
        raise InputError("No store to merge is given. Give at least one.")
    with target.claimed(), progress("Merging", len(sources)) as advance:
        levels: dict[str, dict] = {}
        for store in [target] * target.exists + sources:  # refuse a misfit before anything is written
            for level, settings in store.levels().items():
                levels[level] = joined_settings(level, levels.get(level), settings)
        for source in sources:
            _add(source.contents(), target, levels)
            advance(1)
        flag_jumps(target)


def _add(source: Contents, target: Store, levels: dict[str, dict]) -> None:
    contents, rows, new, keys = extended(target, unlabelled(source.frames))
    contents.levels = levels
    for label in source.wanted:
        contents.wanted[label] = contents.asked(*label)
        contents.wanted[label][rows] |= source.asked(*label)
    labelled = np.any([np.zeros(len(rows), dtype=bool), *(source.has(level, "seconds") for level in levels)], axis=0)
    with target.writing() as writer:
        writer.add_frames(new, keys)
        writer.set_plan(contents)
        for index in np.flatnonzero(labelled):
            info, arrays = source.frames.values(index)
            labels = {key: value for key, value in (info | arrays).items() if key.partition("@")[2] in levels}
            writer.add_labels(int(rows[index]), {key: labels[key] for key in labels if "atomization@" not in key})
        for (level, number), energy in source.atoms.items():
            writer.add_atom(level, number, energy)
        for (frame, level), failure in source.failures.items():
            writer.set_failure(int(rows[frame]) if frame >= 0 else frame, level, failure)
