"""The covariances worth trying on some frames, within what the user has fixed."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import block_diag

from omfml_ase.covariance import Covariance
from omfml_ase.descriptors import PAIR_DESCRIPTORS, descriptor_class
from omfml_ase.descriptors.base import Descriptor
from omfml_ase.descriptors.hinted import HINT, Hinted
from omfml_ase.descriptors.pairs import PairDistances
from omfml_ase.fit.molecule import MAX_GROUP, Molecule, pair_classes, sampled_logs
from omfml_ase.kernels import KERNELS, Kernel
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array, Frames

if TYPE_CHECKING:
    from omfml_ase.descriptors.atomic import AtomCentred, MeanEnvironment

MAX_PAIR_ATOMS = 40  # Beyond it the many far pairs drown the near ones, and the atom-centred kernel is the default.
_MAX_SLATM_ELEMENTS = 7  # Its length grows as the cube of their number.
_SMOOTH = ("gaussian", "matern72", "matern52")


@dataclass
class Candidate:
    """A covariance whose width is still to be found.

    Attributes
    ----------
    classes : (features, directions) or None
        The logarithms of the features' scales are `classes` times a vector that the search finds.
    """

    covariance: Covariance
    classes: Array | None = None


def default_descriptors(molecule: Molecule | None, pooling: str, elements: list[int]) -> tuple[str, ...]:
    """The descriptors that `auto` compares."""
    if pooling == "dipole":
        return ("atom-centred",)
    if molecule and molecule.intact and molecule.group is not None and len(molecule.numbers) <= MAX_PAIR_ATOMS:
        return ("inverse-distance", "log-distance")
    if pooling == "sum":
        return ("atom-centred",)
    return ("atom-centred", "mean-environment", *["slatm"] * (len(elements) <= _MAX_SLATM_ELEMENTS))


def candidates(
    names: tuple[str, ...], kernel: Kernel | None, frames: Frames, molecule: Molecule | None, pooling: str, forces: bool
) -> list[Candidate]:
    """Each descriptor with the given kernel, or with those that suit it. `frames` are in the molecule's order."""
    found = []
    for name in names:
        if pooling == "dipole" and name != "atom-centred":
            raise InputError(f"A dipole is a sum over atoms, which {name} cannot give. Use --descriptor atom-centred.")
        for descriptor, group, classes in _descriptors(name, frames, molecule, forces):
            kernels = [kernel] if kernel else [KERNELS[own] for own in _kernels(descriptor, pooling)]
            found += [Candidate(Covariance(descriptor, own, 1.0, None, group, pooling), classes) for own in kernels]
    return found


def hinted(candidate: Candidate, frames: Frames) -> Candidate:
    """The candidate with the frames' hints as one more feature, which starts at a third of the others' spread."""
    covariance, sample = candidate.covariance, frames.take(np.arange(0, len(frames), 1 + len(frames) // 64))
    features = covariance.descriptor.features(sample)
    weight = covariance.spread(sample, features) / (3 * sample.info[HINT].std() + 1e-12)
    size = np.linalg.norm(weight, 1 if covariance.kernel.manhattan else 2)
    descriptor = Hinted(covariance.descriptor.name, covariance.descriptor, float(size))
    classes = np.zeros((features.shape[1], 0)) if candidate.classes is None else candidate.classes
    return Candidate(replace(covariance, descriptor=descriptor), block_diag(classes, 1.5))


def _kernels(descriptor: Descriptor, pooling: str) -> tuple[str, ...]:
    if isinstance(descriptor, PairDistances):
        return _SMOOTH if pooling == "sum" else (*_SMOOTH, "matern32")
    if descriptor.local:
        return ("gaussian", "matern52")
    if descriptor.name == "mean-environment":
        return ("matern32",)
    return ("laplacian", "matern32")


def _descriptors(
    name: str, frames: Frames, molecule: Molecule | None, forces: bool
) -> list[tuple[Descriptor, Array | None, Array | None]]:
    """The variants of a descriptor, each with its permutations and its classes of features."""
    if name in PAIR_DESCRIPTORS and molecule:
        if molecule.group is None:
            raise InputError(
                f"The molecule has over {MAX_GROUP} symmetric atom orders, too many to sum {name} over. "
                "Use --descriptor atom-centred, or --no-symmetry."
            )
        classes = None if name == "coulomb" else _pair_directions(frames, molecule, molecule.group, forces)
        group = molecule.group if len(molecule.group) > 1 else None
        return [(PairDistances(name, molecule.numbers.tolist()), group, classes)]
    if name.endswith("coulomb"):
        return [(descriptor_class("CoulombMatrix")(name, int(frames.sizes.max())), None, None)]
    if name in PAIR_DESCRIPTORS:
        raise InputError(f"{name} describes one molecule, and the frames hold several. Use --descriptor atom-centred.")
    if name == "slatm":
        return [(descriptor_class("Slatm")(name, np.unique(frames.numbers).tolist()), None, None)]
    # Relaxed molecules differ by hundredths of an Angstrom in their bonds; thermal ones want smoother features.
    variants = [atom_centred(frames, radial, name) for radial in ((32, 12) if name == "atom-centred" else (32,))]
    return [(variant, None, variant.classes()) for variant in variants]


def atom_centred(frames: Frames, radial: int, name: str = "atom-centred") -> "AtomCentred | MeanEnvironment":
    """That descriptor, or `mean-environment`, for the frames' elements. The rarest share a channel."""
    from omfml_ase.descriptors.atomic import MAX_CHANNELS, AtomCentred, MeanEnvironment

    elements, counts = np.unique(frames.numbers, return_counts=True)
    channels = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), MAX_CHANNELS - 1).tolist()
    return (AtomCentred if name == "atom-centred" else MeanEnvironment)(name, elements.tolist(), channels, radial)


def _pair_directions(frames: Frames, molecule: Molecule, group: Array, forces: bool) -> Array | None:
    """A width for each class of pair where the search can afford that; and one by length, and by kind of pair."""
    classes, size = pair_classes(group), len(molecule.numbers)
    if not classes.any():
        return None
    length = sampled_logs(frames.positions, size).mean(axis=0)
    length = (np.bincount(classes, length) / np.bincount(classes))[classes]
    first, second = np.triu_indices(size, 1)
    hydrogens = (molecule.numbers[first] == 1).astype(int) + (molecule.numbers[second] == 1)
    trends = np.column_stack([2 * (length - length.mean()), hydrogens - hydrogens.mean()])
    if classes.max() >= (16 if forces else 64):
        shells = np.minimum(np.exp(length) // 0.9, 4)  # Bonded, second, third and further neighbours, roughly.
        classes = np.unique(3 * shells + hydrogens, return_inverse=True)[1]
    own = np.eye(classes.max() + 1)[classes]
    return own if own.shape[1] < 4 else np.hstack([trends, 0.7 * own])
