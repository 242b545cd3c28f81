"""The variance of a term's error, from a factor of bounded size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omfml_ase.covariance import Covariance, Gram
from omfml_ase.kernels import lay_out
from omfml_ase.parallel import spans
from qc_gen.base.frames import Array, Frames


def prior_variance(covariance: Covariance, frames: Frames, features: Array) -> Array:
    """K(A, A) for each frame, (frames * width,)."""
    if covariance.descriptor.local:
        parts = []
        for span in spans(len(frames), 16):
            part, atoms = frames.section(span)
            parts.append(np.diag(Gram(covariance, part, features[atoms])(part, features[atoms])))
        return np.concatenate(parts)
    if covariance.images is None:
        return np.ones(len(frames))
    points = np.ascontiguousarray((features * covariance.factor).T)  # Whole rows are the quickest to permute.
    distances = np.empty((covariance.copies, len(frames)))
    for image, own in zip(covariance.images, distances, strict=True):
        offsets = points[image] - points
        np.sum(np.abs(offsets) if covariance.kernel.manhattan else np.square(offsets), axis=0, out=own)
    return covariance.kernel.profile(distances)[0].mean(axis=0)


class _ImageGram:
    """A `Gram` that permutes its few fixed frames once, which is cheaper than permuting every query."""

    def __init__(self, covariance: Covariance, frames: Frames, features: Array) -> None:
        self.covariance, self.size = covariance, len(frames)
        points = covariance.sites(frames, features, images=True)[0].points
        by_image = points.reshape(self.size, -1, points.shape[1]).swapaxes(0, 1)
        self._layout = lay_out(by_image.reshape(points.shape), covariance.kernel)

    def __call__(self, frames: Frames, features: Array) -> Array:
        covariance, layout = self.covariance, self._layout
        lifted, total = layout.lift(features * covariance.factor), np.zeros((len(frames), self.size))
        for span in spans(self.size * covariance.copies, self.size):
            total += covariance.kernel.profile(layout.tile(lifted, span))[0]
        return total / covariance.copies


@dataclass(eq=False)
class Variance:
    """floor + gain * v, with v the Gaussian-process variance given the values at a few `anchors`.

    v says where errors are larger. Their size, which is `floor` and `gain`, comes from held-out residuals.

    Attributes
    ----------
    whitener : (anchors * width, anchors * width)
        The inverse of the lower Cholesky factor of the anchors' kernel matrix.
    """

    covariance: Covariance
    anchors: Frames
    whitener: Array
    floor: float
    gain: float

    @cached_property
    def gram(self) -> Gram | _ImageGram:
        """Kernel matrices with the anchors."""
        kind = Gram if self.covariance.permutations is None else _ImageGram
        return kind(self.covariance, self.anchors, self.covariance.descriptor.features(self.anchors))

    def __call__(self, frames: Frames, features: Array) -> Array:
        """The variance at each frame; for a vector, the mean over its components."""
        white = self.gram(frames, features) @ self.whitener.T
        left = prior_variance(self.covariance, frames, features) - np.vecdot(white, white)
        return self.floor + self.gain * np.maximum(left, 0.0).reshape(len(frames), -1).mean(axis=1)
