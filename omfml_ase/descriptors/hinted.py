"""A descriptor with one more feature: the value at the cheapest level."""

from dataclasses import dataclass

import numpy as np

from omfml_ase.descriptors.base import Descriptor
from qc_gen.base.frames import Array, Frames

# The key in `Frames.info` of the cheapest level's value less its constant: a label in training, else a prediction.
HINT = "hint"


@dataclass
class Hinted(Descriptor):
    """Lets a level depend on the cheapest one in more than a linear way (Perdikaris et al., Proc. R. Soc. A 473).

    Among different molecules, an orbital energy tells which kind of orbital it is, and each kind has its own error.
    """

    name: str
    inner: Descriptor
    weight: float

    def __post_init__(self) -> None:
        self.local = self.inner.local

    def features(self, frames: Frames) -> Array:
        return self.extended(frames, self.inner.features(frames))

    def extended(self, frames: Frames, inner: Array) -> Array:
        """The features, from those of the `inner` descriptor."""
        hints = self.weight * frames.info[HINT]
        return np.column_stack([inner, hints[frames.owners] if self.local else hints])

    def refusal(self, frames: Frames) -> str | None:
        return self.inner.refusal(frames)
