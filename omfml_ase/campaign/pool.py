"""The geometries of a run: where they come from, and which of them are held out."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from omfml_ase.blocks import held_out_blocks
from omfml_ase.campaign.labels import Labels
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array, Frames
from qc_gen.base.trajectory import Selection
from qc_gen.sampling import sample_frames
from qc_gen.sampling.chemistry import CANDIDATES
from qc_gen.sampling.methods import MAX_STARTS
from qc_gen.sampling.sources import read_source

SAMPLED, HELD_OUT, EXPLORED = ORIGINS = ("sampled", "held-out", "explored")
_MOST_GIVEN = 20_000
_MOST_RESERVED = 256


class Pool:
    """Hands out frames by their `origin`, always in the order of their `draw`. The store keeps both with each frame.

    Thermal frames are sampled as they are needed, the held-out ones by runs of their own. Of given frames or
    molecules, a fifth is set aside at the start, with near copies on the same side.
    """

    def __init__(self, labels: Labels) -> None:
        self.labels, self._config = labels, labels.config

    @cached_property
    def _method(self) -> tuple[str, int]:
        """The way to sample, and the number of structures or molecules in the source."""
        source = read_source(self._config.molecule, Selection())
        if isinstance(source, list):
            default = "relax" if len(source) > 1 else "broad"
        else:
            default = "pick" if len(source) > MAX_STARTS else "broad"
        return self._config.sampling or default, len(source)

    @property
    def endless(self) -> bool:
        """Whether more frames can be sampled."""
        return self._method[0] not in ("pick", "relax")

    @property
    def thermal(self) -> bool:
        """Whether the frames stand for dynamics at the config's temperature."""
        return self._method[0] in ("broad", "md")

    def of(self, origin: str) -> Array:
        """The indices of the frames that there are of one origin."""
        info = self.labels.frames.info
        found = np.flatnonzero(info.get("origin", np.zeros(0, dtype=object)) == origin)
        return found[np.argsort(info.get("draw", np.zeros(0))[found])]

    @property
    def training(self) -> Array:
        """The indices of all frames that are not held out."""
        return np.concatenate([self.of(SAMPLED), self.of(EXPLORED)])

    def held_out(self, count: int, target: str) -> Array:
        """The first `count` held-out frames, less those with an element that no target-level training label has."""
        held, frames = self.first(HELD_OUT, count), self.labels.frames
        known = frames.take(self.training[self.labels.has(target)[self.training]]).numbers
        return held[~np.isin(held, frames.owners[~np.isin(frames.numbers, known)])]

    def first(self, origin: str, count: int) -> Array:
        """The first `count` frames of one origin; fewer only if the source has no more."""
        if not self.endless and not len(self.labels.frames):
            self._split(self._sample(min(self._method[1], _MOST_GIVEN) if self._method[0] == "pick" else None))
        elif self.endless and (missing := count - len(self.of(origin))) > 0:
            # Fewer frames than there are conformers to start from would all be of the first molecules.
            self.add(self._sample(max(missing, CANDIDATES * self._method[1]), origin), origin)
        return self.of(origin)[:count]

    def add(self, frames: Frames, origins: str | Array) -> None:
        """Append frames, which are drawn after all earlier ones and in a random order."""
        start = len(self.labels.frames)
        draws = start + np.random.default_rng([self._config.seed, start]).permutation(len(frames)).astype(float)
        origins = np.broadcast_to(origins, len(frames)).astype(object)
        # Sampled frames are no near copies, even where their order looks like a trajectory's to cross-validation.
        info = {"origin": origins, "draw": draws} | ({"group": draws} if self.endless else {})
        self.labels.add(replace(frames, info=frames.info | info))

    def _sample(self, count: int | None, origin: str = SAMPLED) -> Frames:
        config = self._config
        seed = np.random.default_rng([config.seed, ORIGINS.index(origin), len(self.of(origin))]).integers(2**31)
        return sample_frames(
            config.molecule,
            count,
            config.temperature,
            seed=int(seed),
            method=self._method[0],
            charge=config.charge,
            multiplicity=config.multiplicity,
            workers=config.workers,
        )

    def _split(self, frames: Frames) -> None:
        if len(charges := np.unique(frames.charges)) > 1:
            raise InputError(f"The molecules have the charges {charges.tolist()}. Make one run for each charge.")
        _, blocks, sizes = np.unique(held_out_blocks(frames), return_inverse=True, return_counts=True)
        order = np.random.default_rng(self._config.seed).permutation(len(sizes))
        enough = np.searchsorted(np.cumsum(sizes[order]), min(len(frames) // 5, _MOST_RESERVED))
        self.add(frames, np.where(np.isin(blocks, order[: enough + 1]), HELD_OUT, SAMPLED))
