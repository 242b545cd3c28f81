"""The kernel between two frames: a radial kernel, summed over their sites."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omfml_ase.descriptors.base import Descriptor, SmoothDescriptor
from omfml_ase.descriptors.pairs import pair_images
from omfml_ase.kernels import Kernel, lay_out
from omfml_ase.parallel import run_all, spans
from qc_gen.base.frames import Array, Frames

TILE_ROWS, TILE_COLUMNS = 128, 384  # A tile and its few temporaries fit in a core's second-level cache.


def atom_weights(frames: Frames, pooling: str) -> Array:
    """How each atom's contribution enters its frame's value: (atoms, 1), or (atoms, 3) for a `dipole`.

    A dipole is the sum of learned charges times positions about the centroid, which rotates as it must.
    """
    if pooling == "dipole":
        return frames.positions - centroids(frames)[frames.owners]
    return np.repeat(1.0 / frames.sizes if pooling == "average" else np.ones(len(frames)), frames.sizes)[:, None]


def centroids(frames: Frames) -> Array:
    """The mean position in each frame, (frames, 3)."""
    return np.add.reduceat(frames.positions, frames.offsets[:-1]) / frames.sizes[:, None]


@dataclass
class Sites:
    """Feature vectors of one kind: the atoms of one element, or whole frames.

    Attributes
    ----------
    points : (sites, features)
        Scaled, so that the kernel has unit width.
    owners : (sites,)
        The frame of each, ascending.
    weights : (sites, width) or None
        How each enters its frame's value. None where the sites are the frames.
    """

    points: Array
    owners: Array
    weights: Array | None

    def of_frames(self, frames: slice) -> slice:
        """The sites that belong to a range of frames."""
        return slice(*np.searchsorted(self.owners, [frames.start, frames.stop]))

    def pool(self, span: slice) -> tuple[slice, Array | None]:
        """The values that a range of sites adds to, and the (values, sites) matrix that does it."""
        if self.weights is None:
            return span, None
        owners, width = self.owners[span], self.weights.shape[1]
        matrix = np.zeros((owners[-1] - owners[0] + 1, width, len(owners)))
        matrix[owners - owners[0], :, np.arange(len(owners))] = self.weights[span]
        return slice(owners[0] * width, (owners[-1] + 1) * width), matrix.reshape(-1, len(owners))


@dataclass(frozen=True, eq=False)
class Covariance:
    """K(A, B) = sum over sites i of A and j of B, of the same kind, of w_i w_j k(|x_i - x_j| / sigma).

    Attributes
    ----------
    scales : (features,) or None
        Multiply the features, which gives each class of them a width of its own.
    permutations : (group, atoms) or None
        A group of atom permutations. One side's site is replaced by the mean over its images.
    pooling
        `sum`, `average` or `dipole`: see `atom_weights`.
    """

    descriptor: Descriptor
    kernel: Kernel
    sigma: float
    scales: Array | None = None
    permutations: Array | None = None
    pooling: str = "sum"

    @cached_property
    def factor(self) -> Array | float:
        """What multiplies the descriptor's features."""
        return (1.0 if self.scales is None else self.scales) * self.kernel.stretch / self.sigma

    @property
    def width(self) -> int:
        """The numbers in one frame's value."""
        return 3 if self.pooling == "dipole" else 1

    @property
    def copies(self) -> int:
        """The size of the permutation group."""
        return 1 if self.permutations is None else len(self.permutations)

    @cached_property
    def images(self) -> Array | None:
        """The permutations as they act on the features: (group, features)."""
        return None if self.permutations is None else pair_images(self.permutations)

    @property
    def identity(self) -> str:
        """Its descriptor and kernel, as text that another fit can compare."""
        return f"{self.kernel.name} {getattr(self.descriptor, 'inner', self.descriptor)}"

    @property
    def smooth(self) -> bool:
        """Whether it has the second derivatives that training on forces needs."""
        return isinstance(self.descriptor, SmoothDescriptor) and not self.kernel.manhattan

    def sites(self, frames: Frames, features: Array, images: bool = False) -> dict[int, Sites]:
        """Scale any (sites, features) array and split it by kind: the element, or 0 for whole frames.

        With `images`, each frame has one site per permutation.
        """
        if self.descriptor.local:
            owners, weights = frames.owners, atom_weights(frames, self.pooling)
            masks = {int(element): frames.numbers == element for element in np.unique(frames.numbers)}
            return {z: Sites(features[mask] * self.factor, owners[mask], weights[mask]) for z, mask in masks.items()}
        points, owners = features * self.factor, np.arange(len(frames))
        if not images or self.images is None:
            return {0: Sites(points, owners, None)}
        order = self.copies
        points = points.take(self.images, axis=1).reshape(-1, points.shape[1])
        return {0: Sites(points, np.repeat(owners, order), np.full((len(points), 1), 1 / order))}

    def spread(self, frames: Frames, features: Array) -> Array:
        """How far each feature strays from its mean among sites of a kind, unscaled, in the kernel's norm."""
        sites = self.sites(frames, features).values()
        offsets = np.vstack([kind.points - kind.points.mean(axis=0) for kind in sites]) / self.factor
        return np.abs(offsets).mean(axis=0) if self.kernel.manhattan else offsets.std(axis=0)


class Gram:
    """Kernel matrices between any frames and a fixed set of them."""

    def __init__(self, covariance: Covariance, frames: Frames, features: Array) -> None:
        self.covariance, self.size = covariance, len(frames) * covariance.width
        self._columns = {
            kind: (
                lay_out(sites.points, covariance.kernel),
                [(span, *sites.pool(span)) for span in spans(len(sites.points), TILE_COLUMNS)],
            )
            for kind, sites in covariance.sites(frames, features).items()
        }

    def __call__(self, frames: Frames, features: Array, lower: bool = False) -> Array:
        """The (frames, fixed frames) matrix, times the width on each side. `lower` fills just the lower triangle."""
        covariance, width = self.covariance, self.covariance.width
        out = np.zeros((len(frames) * width, self.size))
        sites_per_frame = len(features) / len(frames) / 4 if covariance.descriptor.local else covariance.copies

        def fill(rows: slice) -> None:
            part, atoms = frames.section(rows)
            own = atoms if covariance.descriptor.local else rows
            block = out[rows.start * width : rows.stop * width]
            for kind, sites in covariance.sites(part, features[own], images=True).items():
                if kind in self._columns:
                    self._add(block, sites, kind, rows.stop * width if lower else self.size)

        run_all(fill, spans(len(frames), max(1, int(TILE_ROWS / sites_per_frame)))[::-1])
        return out

    def _add(self, block: Array, sites: Sites, kind: int, limit: int) -> None:
        layout, tiles = self._columns[kind]
        lifted = layout.lift(sites.points)
        rows, row_pool = sites.pool(slice(0, len(lifted)))
        for span, columns, column_pool in tiles:
            if columns.start >= limit:
                break
            (tile,) = self.covariance.kernel.profile(layout.tile(lifted, span))
            if row_pool is not None:
                tile = row_pool @ tile
            if column_pool is None:
                block[rows, columns] = tile
            else:
                block[rows, columns] += tile @ column_pool.T
