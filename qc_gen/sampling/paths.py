"""Evenly spaced points on a reaction path through a few given structures."""

from itertools import pairwise

import numpy as np

from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array, Frames

# Structures further apart than this, in Angstrom over all coordinates, get images between them.
SPACING = 0.3
MAX_IMAGES = 32


def path_points(structures: Frames, count: int) -> tuple[Array, Array]:
    """(count, atoms, 3) points from the first structure to the last, and the unit tangents there."""
    if len(structures) < 2 or not structures.uniform:
        raise InputError("A path needs two or more structures with the same atoms in the same order.")
    images = _images(structures)
    steps = np.diff(images, axis=0)
    lengths = np.linalg.norm(steps, axis=(1, 2))
    if lengths.sum() < 1e-3:
        raise InputError("The structures of the path are all the same. Give its two ends.")
    starts, places = np.cumsum(lengths) - lengths, (np.arange(count) + 0.5) / count * lengths.sum()
    legs = np.searchsorted(starts, places, side="right") - 1
    tangents = steps[legs] / lengths[legs, None, None]
    return images[legs] + tangents * (places - starts[legs])[:, None, None], tangents


def _images(structures: Frames) -> Array:
    """The structures, aligned, with gaps filled by IDPP (Smidstrup et al., J. Chem. Phys. 140, 214106 (2014))."""
    from ase.build import minimize_rotation_and_translation
    from ase.mep import NEB, idpp_interpolate

    given = [structures.atoms(index) for index in range(len(structures))]
    images, rng = [given[0].positions], np.random.default_rng(0)
    for before, after in pairwise(given):
        minimize_rotation_and_translation(before, after)
        between = min(int(np.linalg.norm(after.positions - before.positions) / SPACING), MAX_IMAGES)
        band = [before.copy() for _ in range(between + 1)] + [after]
        if between:
            neb = NEB(band, method="improvedtangent")
            neb.interpolate()
            for image in band[1:-1]:  # off any line of symmetry, on which atoms would pass through each other
                image.positions += rng.normal(scale=0.02, size=image.positions.shape)
            idpp_interpolate(neb, traj=None, log=None, steps=300)
        images += [image.positions for image in band[1:]]
    return np.array(images)
