"""What the training frames are: one molecule and its symmetry, or many; and the geometries that they cover."""

from dataclasses import dataclass

import numpy as np
from ase.data import covalent_radii
from scipy.special import gammainccinv

from omfml_ase.baseline import Baseline
from omfml_ase.descriptors.pairs import pair_images, separations
from omfml_ase.domain import Compounds, OneMolecule
from omfml_ase.graph import closure, graph_key, matches
from qc_gen.base.frames import Array, Frames
from qc_gen.base.geometry import bonded

MAX_GROUP = 144
_SAMPLE = 2**22  # Atom pairs that statistics are taken from.


@dataclass
class Molecule:
    """Frames that can all be put in one atom order.

    Attributes
    ----------
    order : (all atoms,)
        Does so.
    group : (order, atoms) or None
        The permutations that leave the molecule as it is; None if there are more than `MAX_GROUP`.
    intact
        Whether most frames have the same bonds.
    """

    numbers: Array
    bonds: Array
    order: Array
    group: Array | None
    intact: bool


def find_molecule(frames: Frames, symmetric: bool) -> Molecule | None:
    """The one molecule that the frames show, if they do. Unless `symmetric`, its group is just the identity."""
    size = int(frames.offsets[1])
    if size < 2 or (frames.sizes != size).any():
        return None
    numbers, positions = frames.numbers.reshape(-1, size), frames.positions.reshape(-1, size, 3)
    if (np.sort(numbers) != np.sort(numbers[0])).any():
        return None
    members: dict[tuple[bytes, bytes], list[int]] = {}
    for indices, _ in frames.batches():
        for index, bonds in zip(indices, bonded(numbers[indices], positions[indices]), strict=True):
            members.setdefault(graph_key(numbers[index], bonds), []).append(index)
    reference = max(members, key=lambda key: len(members[key]))
    own, bonds = numbers[members[reference][0]], np.frombuffer(reference[1], dtype=bool).reshape(size, size)
    identity, uniform = np.arange(size)[None], frames.uniform
    twins = {key: found for key in members if key != reference and len(found := matches(reference, key, 1))}
    if not uniform and any(key[0] != reference[0] and key not in twins for key in members):
        return None
    intact = size <= 6 or 2 * sum(len(members[key]) for key in (reference, *twins)) >= len(frames)
    group: Array | None = identity
    moved = [index for key in twins for index in members[key]]
    if symmetric:
        automorphisms = matches(reference, reference, MAX_GROUP + 1)
        # Frames in the same atom order with other, equivalent bonds have reacted: that swap is a symmetry too.
        group = closure(np.vstack([automorphisms, *twins.values()]), MAX_GROUP) if uniform else None
        if group is None:
            group = closure(automorphisms, MAX_GROUP)
        else:
            moved = []
    elif uniform:
        moved = []
    orders = np.tile(identity, (len(frames), 1))
    if moved:
        domain = molecule_domain(own, bonds, positions[members[reference]], identity)
        orders[moved] = domain.best_orders(numbers[moved], positions[moved])
    return Molecule(own, bonds, (orders + frames.offsets[:-1, None]).ravel(), group, intact)


def pair_classes(group: Array) -> Array:
    """The class of each atom pair, numbered from 0. The group's permutations map a class onto itself."""
    return np.unique(pair_images(group).min(axis=0), return_inverse=True)[1]


def sampled_logs(positions: Array, size: int) -> Array:
    """log r of all pairs, (frames, pairs), in evenly spaced frames of a bounded number."""
    positions = positions.reshape(-1, size, 3)
    return 0.5 * np.log(separations(positions[:: 1 + len(positions) * size**2 // _SAMPLE], size)[1] + 1e-12)


def molecule_domain(numbers: Array, bonds: Array, positions: Array, group: Array) -> OneMolecule:
    """The accepted range of each distance: what thermal motion like that of the frames reaches in a very long run."""
    logs, classes = sampled_logs(positions, len(numbers)), pair_classes(group)
    lower, typical, upper = np.empty((3, logs.shape[1]))
    for members in np.split(np.argsort(classes), np.cumsum(np.bincount(classes))[:-1]):
        seen = logs[:, members]
        typical[members] = mean = seen.mean()
        # A few frames underrate the spread, and rigid bonds have none, though files round their coordinates.
        spread = seen.std() * (1 + 2 / len(logs)) + 0.002
        # A distance that a torsion sweeps has a wide spread but hard ends, which the second bound keeps to.
        lower[members] = max(min(mean - 7 * spread, seen.min() - 2 * spread), seen.min() - 0.4)
        upper[members] = min(max(mean + 8 * spread, seen.max() + 2 * spread), seen.max() + 0.4)
    return OneMolecule(numbers, bonds, np.exp(2 * typical), np.exp(2 * lower), np.exp(2 * upper))


def energy_ceiling(energies: Array, size: int) -> float:
    """What thermal motion with the spread of these `energies` exceeds once in 1e9 samples, in a molecule of `size`.

    The potential energy of harmonic modes has a gamma distribution, with half their number as its shape.
    """
    shape = max(3 * size - 6, 1) / 2
    deviations = (gammainccinv(shape, 1e-9) - shape) / shape**0.5 * (1 + 2 / len(energies) ** 0.5)
    return float(max(energies.mean() + deviations * energies.std(), energies.max() + 2 * energies.std() + 0.3))


def compounds_domain(frames: Frames, elements: list[int], multiples: bool, blind: Array) -> Compounds:
    """Atoms may come a quarter closer than a bond, or than they were seen to."""
    closest = 0.9 * np.add.outer(covalent_radii[elements], covalent_radii[elements])
    for _, atoms in frames.batches():
        kinds = np.searchsorted(elements, frames.numbers[atoms])
        first, second = np.triu_indices(atoms.shape[1], 1)
        distances = np.linalg.norm(frames.positions[atoms[:, first]] - frames.positions[atoms[:, second]], axis=-1)
        np.minimum.at(closest, (kinds[:, first], kinds[:, second]), distances)
    counts = Baseline(elements, "sum").design(frames).astype(int)
    only = counts[0] if (counts == counts[0]).all() else None
    return Compounds(elements, 0.75 * np.minimum(closest, closest.T), only, multiples, blind)
