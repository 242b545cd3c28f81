"""The labels that are missing, as jobs. Frames that lack the same labels are described together, to keep it small."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ase.data import ground_state_magnetic_moments

from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import FORCES
from qc_gen.base.store import Contents
from qc_gen.jobs import Job, Requests
from qc_gen.levels import Level
from qc_gen.sizes import Needs, needs

# Very short frames run with their neighbours in the store, for about this long, so that a commit rewrites few pages.
NEIGHBOUR_SECONDS = 0.1

# (level, property) -> which of the store's frames
Masks = dict[tuple[str, str], Array]


class Group(NamedTuple):
    """Frames with the same jobs. `indices` are their `Job.frame`, and `chain` has one entry per basis."""

    indices: Array
    frames: Frames
    chain: list[Requests]

    def needs(self, contents: Contents) -> list[list[tuple[str, Needs]]]:
        """The `needs` of each level of each job."""
        return [
            [
                (name, needs(self.frames, Level.parse(name), contents.levels[name], not set(each).isdisjoint(FORCES)))
                for name, each in job
            ]
            for job in self.chain
        ]


class Chain(NamedTuple):
    """The jobs of one frame, cheapest first, and their guessed CPU seconds by `kind`."""

    jobs: list[Job]
    kind: int
    guess: float


def missing_groups(contents: Contents, wanted: Masks, retry_failed: bool) -> list[Group]:
    """What is `wanted` and neither stored nor failed for good, with the levels that come free and the free atoms."""
    blocked = defaultdict(list)
    for (frame, level), failure in contents.failures.items():
        if failure.final and not retry_failed:
            blocked[level].append(frame)
    missing, atoms = {}, defaultdict(list)
    for (level, name), mask in wanted.items():
        if name == "atomization":
            for number in np.unique(contents.frames.numbers[mask[contents.frames.owners]]).tolist():
                if (level, number) not in contents.atoms and -number not in blocked[level]:
                    atoms[number].append((level, "energy"))
        else:
            missing[level, name] = mask & ~contents.has(level, name)
            missing[level, name][[frame for frame in blocked[level] if frame >= 0]] = False
    groups = [Group(np.array([-number]), _free_atom(number), _chain(labels)) for number, labels in atoms.items()]
    table = np.column_stack(list(missing.values()))
    rows = np.flatnonzero(table.any(axis=1))
    packed = np.packbits(table[rows], axis=1)
    _, first, kinds = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    bare = Frames(contents.frames.numbers, contents.frames.positions, contents.frames.offsets)
    bare.info = {key: contents.frames.info[key] for key in ("charge", "multiplicity")}
    for kind, example in enumerate(rows[first]):
        labels = [label for label, mask in missing.items() if mask[example]]
        groups.append(Group(rows[kinds == kind], bare.take(rows[kinds == kind]), _chain(labels)))
    return groups


def _free_atom(number: int) -> Frames:
    """A neutral atom in its ground spin state."""
    atom = Frames.of_molecule([number], np.zeros((1, 1, 3)))
    unpaired = ground_state_magnetic_moments[number]
    atom.info["multiplicity"] = np.array([1 + unpaired if unpaired % 2 == number % 2 else np.nan])
    return atom


def _chain(labels: list[tuple[str, str]]) -> list[Requests]:
    """One job per basis. A level's energy brings along those of the levels that it passes through."""
    jobs: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, each in labels:
        level = Level.parse(name)
        for free in level.free if each == "energy" else ():
            jobs[level.basis][free.name].add("energy")
        jobs[level.basis][name].add(each)
    return [tuple((name, tuple(sorted(each))) for name, each in job.items()) for job in jobs.values()]


class Work:
    """All the frames of a run.

    Attributes
    ----------
    needs
        Per frame: the guessed seconds of all its jobs, and the most that any of them needs of the rest.
    guesses
        The guessed seconds of all frames of each kind of `Chain`.
    """

    def __init__(self, contents: Contents, groups: list[Group], rank: Array) -> None:
        self._groups, self._rank, parts = groups, rank, []
        for group in groups:
            jobs = np.array([np.max([each for _, each in job], axis=0) for job in group.needs(contents)])
            parts.append(Needs(*jobs.max(axis=0))._replace(seconds=jobs[:, 0].sum(axis=0)))
        self.needs = Needs(*np.concatenate(parts, axis=1))
        self.guesses = np.array([part.seconds.sum() for part in parts])

    def chains(self, chosen: Array | None = None) -> Iterator[Chain]:
        """Of all frames or the `chosen` ones: free atoms first, then the longest, and otherwise by `rank`."""
        indices, guesses = np.concatenate([group.indices for group in self._groups]), self.needs.seconds
        sizes = [len(group.indices) for group in self._groups]
        kinds, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes])
        states = [(group.frames.charges, group.frames.multiplicities) for group in self._groups]
        neighbours = np.maximum(1, NEIGHBOUR_SECONDS / guesses).astype(int)
        order = np.lexsort([self._rank[indices.clip(0) // neighbours * neighbours], -guesses, indices >= 0])
        for place in order if chosen is None else order[chosen[order]]:
            kind = int(kinds[place])
            group, row = self._groups[kind], place - starts[kind]
            atoms, (charges, multiplicities) = group.frames.span(row), states[kind]
            numbers, positions = group.frames.numbers[atoms], group.frames.positions[atoms]
            frame = int(indices[place]), numbers, positions, int(charges[row]), int(multiplicities[row])
            yield Chain([Job(*frame, requests) for requests in group.chain], kind, float(guesses[place]))
