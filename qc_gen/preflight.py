"""The checks before the first job: levels against elements and earlier settings, and jobs against the machine."""

from collections import defaultdict
from typing import Any

import numpy as np

from qc_gen.base.errors import InputError, frame_name
from qc_gen.base.store import Contents
from qc_gen.work import Group
from qc_gen.workers.pool import borrowed


def resolve_levels(contents: Contents, groups: list[Group], run: str) -> None:
    """Have a worker resolve the levels of these jobs, and add their settings to `contents`."""
    names, numbers = defaultdict[str, set[str]](set), defaultdict[str, set[int]](set)
    for group in groups:
        for level, properties in (request for job in group.chain for request in job):
            names[level].update(properties)
            numbers[level].update(np.unique(group.frames.numbers).tolist())
    # From the top down, so that an error names a level that was asked for rather than one that comes free.
    levels = [(level, tuple(names[level]), sorted(numbers[level])) for level in reversed(names)]
    with borrowed(run) as worker:
        resolved = list(worker.call("qc_gen.engine.settings:resolve", levels))
    for level, settings in zip(names, reversed(resolved), strict=True):
        contents.levels[level] = joined_settings(level, contents.levels.get(level), settings)


def joined_settings(level: str, old: dict[str, Any] | None, new: dict[str, Any]) -> dict[str, Any]:
    """The settings of a level for the elements of both, or an error if the name has changed its meaning."""
    if old is None:
        return new
    changed = [key for key in old["method"] | new["method"] if old["method"].get(key) != new["method"].get(key)]
    changed += [f"basis of {key}" for key, value in old["elements"].items() if new["elements"].get(key, value) != value]
    if changed:
        raise InputError(
            f"{level} differs in its {changed[0]} between {old['program']} and {new['program']}, so the labels "
            "cannot be mixed. Install the same version, or use a new store."
        )
    return old | {"elements": old["elements"] | new["elements"]}


def check_room(contents: Contents, groups: list[Group], memory: float, scratch: float) -> None:
    """Refuse a job that cannot fit in `memory` or `scratch` bytes even when it runs alone."""
    remedies = {
        "memory": "Choose a cheaper level, or a machine with more (--memory).",
        "scratch space": "Point PYSCF_TMPDIR or TMPDIR at a larger disk, or choose a cheaper level.",
    }
    for group in groups:
        for level, needs in (each for job in group.needs(contents) for each in job):
            for what, need, room in zip(remedies, (needs.memory, needs.scratch), (memory, scratch), strict=True):
                if need.max() > room:
                    raise InputError(
                        f"{level} needs about {need.max() / 1e9:,.3g} GB of {what} for "
                        f"{frame_name(max(0, group.indices[need.argmax()]))}, and {room / 1e9:,.3g} GB is available. "
                        f"{remedies[what]}"
                    )
