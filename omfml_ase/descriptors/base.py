"""What every descriptor provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from qc_gen.base.frames import Array, Frames

Pullback = Callable[[Array], Array]


class Descriptor(ABC):
    """Turns frames into feature vectors: one per frame, or one per atom if it is `local`.

    Subclasses are dataclasses whose fields are plain JSON, which is how a model file stores them.
    """

    name: str
    local = False
    builtin = True  # Whether the geometry is all that it reads from a frame.

    @abstractmethod
    def features(self, frames: Frames) -> Array:
        """Shape (sites, features), a site being a frame or an atom."""

    def refusal(self, frames: Frames) -> str | None:
        """Why these frames cannot be described, if they cannot."""
        return None


class SmoothDescriptor(Descriptor):
    """A descriptor with a Jacobian J, the derivative of the features by the positions. Forces need one."""

    @abstractmethod
    def linearize(self, frames: Frames) -> tuple[Array, Pullback]:
        """The features, and the function that multiplies a (sites, features) gradient by J into (atoms, 3)."""

    @abstractmethod
    def pushforward(self, frames: Frames, displacements: Array) -> Array:
        """J times (atoms, 3) displacements, as (sites, features)."""


class PooledDescriptor(Descriptor):
    """A descriptor of frames that is a weighted sum over their atoms, with weights worth looking at."""

    @abstractmethod
    def pooled(self, frames: Frames) -> tuple[Array, Array]:
        """The features, and the weights (atoms,)."""

    def features(self, frames: Frames) -> Array:
        return self.pooled(frames)[0]
