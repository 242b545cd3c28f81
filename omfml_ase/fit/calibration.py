"""From held-out residuals to error bars, and from the spread of the centres to the guard's reach."""

from dataclasses import dataclass, replace

import numpy as np

from omfml_ase.covariance import Gram
from omfml_ase.fit.likelihood import Settings
from omfml_ase.fit.solver import Factor
from omfml_ase.kernels import lay_out
from omfml_ase.term import Term
from omfml_ase.variance import Variance, prior_variance
from qc_gen.base.frames import Array, Frames

_ANCHORS, _ANCHOR_ATOMS = 256, 4000
_FLAT = 0.3  # The share of a typical variance that does not depend on where the frame is.
_PROBES, _REACH_FRAMES = 256, 1024


@dataclass
class HeldOut:
    """The errors (frames, width) of a fit at `frames` that it had not seen, nor any frame of their `blocks`."""

    frames: Frames
    blocks: Array
    residuals: Array

    @property
    def mae(self) -> float:
        """The mean absolute error."""
        return float(np.abs(self.residuals).mean())

    @property
    def mse(self) -> float:
        """The mean squared error."""
        return float(np.square(self.residuals).mean())


def choose_held_out(blocks: Array, preferred: Array, budget: int, rng: np.random.Generator) -> Array:
    """A mask of rows to hold out: whole `blocks`, first those with `preferred` rows, to about `budget` rows."""
    _, index, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    order = np.lexsort((rng.random(len(sizes)), np.bincount(index, preferred) == 0))
    return np.isin(index, order[: max(3, np.searchsorted(np.cumsum(sizes[order]), budget, side="right"))])


def calibrated_variance(settings: Settings, centres: Frames, blocks: Array, held: HeldOut) -> Variance:
    """A variance anchored on some of the `centres`, which lie in `blocks`, and scaled to the held-out errors."""
    covariance, width = settings.covariance, settings.covariance.width
    # Each image of an anchor costs a query as much as a centre does.
    count = np.clip(4 * _ANCHORS // covariance.copies, _ANCHORS // 8, _ANCHORS // width)
    chosen = np.random.default_rng(0).permutation(len(centres))[:count]
    if covariance.descriptor.local:
        chosen = chosen[: max(8, np.searchsorted(np.cumsum(centres.sizes[chosen]), _ANCHOR_ATOMS))]
    anchors, anchor_blocks = centres.take(chosen), np.repeat(blocks[chosen], width)
    own, features = covariance.descriptor.features(anchors), covariance.descriptor.features(held.frames)
    gram = Gram(covariance, anchors, own)
    factor = Factor(lambda: gram(anchors, own), lambda diagonal: settings.regularization + 1e-11 * diagonal)
    whitener = np.ascontiguousarray(factor.whiten(np.eye(len(factor))))
    white = whitener @ gram(held.frames, features).T
    left = prior_variance(covariance, held.frames, features) - np.square(white).sum(axis=0)
    # Without the anchors of its own block, a frame's variance regains what they explained.
    own_blocks = np.repeat(held.blocks, width)
    for block in np.intersect1d(held.blocks, anchor_blocks):
        basis = np.linalg.qr(whitener[:, anchor_blocks == block])[0]
        left[own_blocks == block] += np.square(basis.T @ white[:, own_blocks == block]).sum(axis=0)
    left = np.maximum(left, 0.0).reshape(-1, width).mean(axis=1)
    gain = (1 - _FLAT) / (float(np.median(left)) + 1e-14)
    scale = float((np.square(held.residuals).mean(axis=1) / (_FLAT + gain * left)).mean())
    scale *= 1 + 4 / len(left)  # A scale from few residuals is itself uncertain, which widens the errors' tails.
    return Variance(covariance, anchors, whitener, _FLAT * scale, gain * scale)


def rescaled(variance: Variance, factor: float) -> Variance:
    """The variance times a factor."""
    return replace(variance, floor=variance.floor * factor, gain=variance.gain * factor)


def reach(term: Term, blocks: Array) -> float | None:
    """A distance to the nearest centre well beyond any that frames like the centres, in `blocks`, have."""
    covariance, centres = term.covariance, term.centres
    if len(np.unique(blocks)) < 8:
        return None
    # Fewer centres only lengthen the reach, which among so many is set by their spread.
    some = np.arange(0, len(centres), 1 + len(centres) // _REACH_FRAMES)
    centres, blocks = centres.take(some), blocks[some]
    features, power = covariance.descriptor.features(centres), 1 if covariance.kernel.manhattan else 2
    images, farthest = covariance.sites(centres, features, images=True), 0.0
    for kind, sites in covariance.sites(centres, features).items():
        layout, others = lay_out(images[kind].points, covariance.kernel), blocks[images[kind].owners]
        step = 1 + len(sites.points) // _PROBES
        distances = layout.tile(layout.lift(sites.points[::step]), slice(0, len(others)))
        distances[blocks[sites.owners[::step], None] == others] = np.inf
        nearest = distances.min(axis=1)
        farthest = max(farthest, 2.5**power * nearest[np.isfinite(nearest)].max(initial=0.0))
        if not (covariance.descriptor.local and centres.uniform):
            # Dense data in few dimensions has tiny gaps, yet a long run strays beyond its rim by about its radius.
            # Among different molecules, too, a new one can be far from all others and still be predicted well.
            radius = np.mean(np.sum(np.abs(sites.points[::step] - sites.points.mean(axis=0)) ** power, axis=1))
            farthest = max(farthest, 3**power * radius)
    return float(farthest) or None
