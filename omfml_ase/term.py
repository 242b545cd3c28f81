"""A fitted kernel sum: the one form in which every estimator's result is served."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from omfml_ase.covariance import TILE_COLUMNS, TILE_ROWS, Covariance, atom_weights
from omfml_ase.descriptors.base import SmoothDescriptor
from omfml_ase.descriptors.pairs import PairDistances
from omfml_ase.kernels import Euclidean, Kernel, lay_out
from omfml_ase.parallel import run_all
from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress

_DISPLACEMENT = 1e-3  # Angstrom.


class Expansion:
    """f(x) = sum over centres c of a_c g_0 + g_1 v_c . (x - c), with g_j the kernel's `profile` at |x - c|.

    The second part is the kernel's derivative by its centre along v_c, which training on forces brings.
    """

    def __init__(self, kernel: Kernel, centres: Array, weights: Array, directions: Array | None) -> None:
        self.kernel, self.weights, self.layout = kernel, weights, lay_out(centres, kernel)
        self.directions = None
        if directions is not None and isinstance(self.layout, Euclidean):
            offsets = np.vecdot(directions, self.layout.origin - centres)
            self.directions = np.ascontiguousarray(np.vstack([directions.T, offsets, np.zeros_like(offsets)]))

    def __call__(self, points: Array, gradient: bool) -> tuple[Array, Array | None, Array]:
        """At (rows, features) points: f, its gradient if asked for, and the least `layout` distance to a centre."""
        lifted = self.layout.lift(points)
        step = max(TILE_COLUMNS, TILE_ROWS * TILE_COLUMNS // len(points))
        count = len(self.weights)
        values, slopes, nearest = self._tile(lifted, slice(0, min(step, count)), gradient)
        for start in range(step, count, step):
            more = self._tile(lifted, slice(start, min(start + step, count)), gradient)
            values += more[0]
            slopes = slopes if slopes is None else slopes + more[1]
            nearest = np.minimum(nearest, more[2])
        return values, slopes, nearest

    def _tile(self, lifted: Array, span: slice, gradient: bool) -> tuple[Array, Array | None, Array]:
        tile, weights = self.layout.tile(lifted, span), self.weights[span]
        nearest = np.minimum.reduce(tile, axis=1)
        g = self.kernel.profile(tile, gradient + (self.directions is not None))
        values = g[0] @ weights
        if self.directions is not None:
            directions = self.directions[:, span]
            along = lifted @ directions
            values += np.vecdot(g[1], along)
        if not gradient:
            return values, None, nearest
        pulls, table = g[1] * weights, self.layout.table[:, span]
        if self.kernel.manhattan:
            rows = [np.sign(table - point[:, None]) @ pull for point, pull in zip(lifted, pulls, strict=True)]
            return values, np.array(rows), nearest
        if self.directions is not None:
            along *= g[2]
            pulls += along
        moments = pulls @ table.T  # The sums of -2 c, of |c|^2 and of 1, weighted by the pulls.
        slopes = -0.5 * moments[:, :-2] - moments[:, -1:] * lifted[:, :-2]
        if self.directions is not None:
            slopes += g[1] @ directions[:-2].T
        return values, slopes, nearest

    def curvature(self, point: Array) -> Array:
        """The (features, features) second derivative of f at one point."""
        lifted = self.layout.lift(point[None])
        offsets = lifted[:, :-2] + 0.5 * self.layout.table[:-2].T
        g = self.kernel.profile(np.vecdot(offsets, offsets), 2 + (self.directions is not None))
        pulls, bends, mixed = g[1] * self.weights, g[2] * self.weights, np.zeros((len(point),) * 2)
        if self.directions is not None:
            along = lifted[0] @ self.directions
            pulls, bends = pulls + g[2] * along, bends + g[3] * along
            mixed = (self.directions[:-2] * g[2]) @ offsets
        return (offsets.T * bends) @ offsets - mixed - mixed.T - pulls.sum() * np.eye(len(point))


@dataclass(eq=False)
class Term:
    """A covariance, with weights on the values and on the gradients at some frames.

    Attributes
    ----------
    weights : (centres, width)
    slopes : (atoms of the centres, 3) or None
    """

    covariance: Covariance
    centres: Frames
    weights: Array
    slopes: Array | None = None

    @cached_property
    def expansions(self) -> dict[int, Expansion]:
        """One per kind of site."""
        covariance, descriptor = self.covariance, self.covariance.descriptor
        directions = None
        if self.slopes is not None and isinstance(descriptor, SmoothDescriptor):
            directions = covariance.sites(self.centres, descriptor.pushforward(self.centres, self.slopes), images=True)
        expansions = {}
        for kind, sites in covariance.sites(self.centres, descriptor.features(self.centres), images=True).items():
            pooled = np.ones((len(sites.owners), 1)) if sites.weights is None else sites.weights
            expansions[kind] = Expansion(
                covariance.kernel,
                sites.points,
                np.vecdot(pooled, self.weights[sites.owners]),
                None if directions is None else directions[kind].points * pooled,
            )
        return expansions

    def __call__(self, frames: Frames, features: Array, gradient: bool = False) -> tuple[Array, Array | None, Array]:
        """The frames' values (frames * width,), their gradient by the features, and each site's nearest centre."""
        factor = self.covariance.factor
        points = features * factor
        if not self.covariance.descriptor.local:
            values, slopes, nearest = self.expansions[0](points, gradient)
            return values, None if slopes is None else slopes * factor, nearest
        values, nearest = np.zeros(len(points)), np.full(len(points), np.inf)
        slopes = np.zeros_like(points) if gradient else None
        for element, expansion in self.expansions.items():
            atoms = np.flatnonzero(frames.numbers == element)
            if len(atoms):
                values[atoms], part, nearest[atoms] = expansion(points[atoms], gradient)
                if slopes is not None:
                    slopes[atoms] = part
        weights = atom_weights(frames, self.covariance.pooling)
        values = np.add.reduceat(weights * values[:, None], frames.offsets[:-1]).ravel()
        return values, None if slopes is None else slopes * factor * weights, nearest

    def hessian(self, frame: Frames) -> Array:
        """The (3 atoms, 3 atoms) second derivative for one frame: analytic for pair descriptors."""
        descriptor = self.covariance.descriptor
        if not (isinstance(descriptor, PairDistances) and self.covariance.smooth):
            return self._hessian_by_differences(frame)
        (features,) = descriptor.features(frame)
        factor = np.broadcast_to(self.covariance.factor, features.shape)
        expansion = self.expansions[0]
        gradient = np.asarray(expansion(features[None] * factor, True)[1])[0] * factor
        return descriptor.hessian(frame, gradient, expansion.curvature(features * factor) * np.outer(factor, factor))

    def _hessian_by_differences(self, frame: Frames) -> Array:
        descriptor = self.covariance.descriptor
        assert isinstance(descriptor, SmoothDescriptor)
        plain = descriptor.features(frame)
        slopes = np.asarray(self(frame, plain, True)[1])

        def row(step: Array) -> Array:
            moved = Frames.of_molecule(frame.numbers, frame.positions + np.array([step, -step]))
            features, pullback = descriptor.linearize(moved)
            own = np.tile(slopes, (2, 1))
            # Only the atoms near the one that moved need their kernel sums again.
            near = np.tile((features.reshape(2, *plain.shape) != plain).any(axis=(0, 2)), 2)
            near |= not descriptor.local or self.covariance.pooling != "sum"
            if near.any():
                own[near] = self(moved.keep(near) if descriptor.local else moved, features[near], True)[1]
            ahead, back = pullback(own).reshape(2, -1)
            return (ahead - back) / (2 * _DISPLACEMENT)

        steps = _DISPLACEMENT * np.eye(frame.positions.size).reshape(-1, *frame.positions.shape)
        with progress("Hessian", len(steps)) as advance:
            rows = np.array(run_all(row, steps, lambda _: advance(1)))
        return (rows + rows.T) / 2


@dataclass(eq=False)
class Readout(Term):
    """A term plus a `linear` (features,) function of a frame's features, which is how a network's heads are served."""

    linear: Array = field(kw_only=True)

    def __call__(self, frames: Frames, features: Array, gradient: bool = False) -> tuple[Array, Array | None, Array]:
        values, _, nearest = super().__call__(frames, features)
        return values + features @ self.linear, None, nearest
