"""Fixed features of atoms, which a network starts from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from omfml_ase.descriptors.base import Descriptor
from omfml_ase.parallel import spans
from qc_gen.base.errors import import_extra
from qc_gen.base.frames import Array, Frames

_RADIAL, _ANGULAR = 6, 3
_SAMPLE_ATOMS = 4000  # Of each element, for its principal components.


@dataclass
class Soap(Descriptor):
    """DScribe's power spectrum at each of some `cutoffs`, normalized, with Gaussians an eighth as wide.

    One of the two densities is summed over the elements (Darby et al., npj Comput. Mater. 8, 166), so that the length
    grows with their number and not with its square.
    """

    name: str
    elements: list[int]
    cutoffs: list[float]
    local = True

    @classmethod
    def for_elements(cls, elements: list[int]) -> "Soap":
        """By the ASAP package's long-range rule, with twice an element's covalent radius as its bond length."""
        lengths = 1.3 * 1.8 * 2 * covalent_radii[elements]
        inner = max(2.0, float(lengths.min()))
        return cls("soap", elements, [inner, max(1.2 * inner, float(lengths.max()))])

    @cached_property
    def _spectra(self) -> list[Any]:
        soap = import_extra("dscribe.descriptors", "nn").SOAP
        options = {"n_max": _RADIAL, "l_max": _ANGULAR, "species": self.elements, "compression": {"mode": "mu1nu1"}}
        return [soap(r_cut=cutoff, sigma=cutoff / 8, **options) for cutoff in self.cutoffs]

    def features(self, frames: Frames) -> Array:
        images = [Atoms(frames.numbers[span], frames.positions[span]) for span in map(frames.span, range(len(frames)))]
        parts = [np.vstack([spectrum.create_single(atoms) for atoms in images]) for spectrum in self._spectra]
        return np.hstack([part / np.sqrt(np.vecdot(part, part))[:, None] for part in parts])


@dataclass(eq=False)
class Components(Descriptor):
    """The leading principal components of a local descriptor, about each element's mean.

    They keep a first layer, and the training set's features, a tenth or less of the size.

    Attributes
    ----------
    means, bases : (elements, length), (elements or 1, length, components)
    """

    descriptor: Descriptor
    elements: list[int]
    means: Array
    bases: Array
    local = True

    @classmethod
    def fit(
        cls, descriptor: Descriptor, frames: Frames, count: int, shared: bool, rng: np.random.Generator
    ) -> "Components":
        """From a sample of each element's atoms. `shared` components are the same for all, each by its abundance."""
        elements, means, bases = np.unique(frames.numbers).tolist(), [], []
        most = np.bincount(frames.numbers).max()
        for element in elements:
            counts = np.bincount(frames.owners[frames.numbers == element], minlength=len(frames))
            holders = rng.permutation(np.flatnonzero(counts))
            holders = holders[: 1 + np.searchsorted(np.cumsum(np.maximum(counts[holders], 4)), _SAMPLE_ATOMS)]
            parts = (frames.take(holders[span]) for span in spans(len(holders), 32))
            sample = np.vstack([descriptor.features(part)[part.numbers == element] for part in parts])
            means.append(sample.mean(axis=0))
            sample -= means[-1]
            bases.append(sample[: 1 + len(sample) * counts.sum() // most] if shared else _basis(sample, count, rng))
        bases = [_basis(np.vstack(bases), count, rng)] if shared else bases
        return cls(descriptor, elements, np.array(means, dtype=np.float32), np.array(bases, dtype=np.float32))

    def features(self, frames: Frames) -> Array:
        features, out = self.descriptor.features(frames), np.empty((len(frames.numbers), self.bases.shape[2]))
        for element, mean, basis in zip(self.elements, self.means, self._bases, strict=True):
            atoms = frames.numbers == element
            out[atoms] = (features[atoms] - mean) @ basis
        return out

    @cached_property
    def _bases(self) -> Array:
        return np.broadcast_to(self.bases.astype(float), (len(self.elements), *self.bases.shape[1:]))


def _basis(centred: Array, count: int, rng: np.random.Generator) -> Array:
    """(length, count) directions, by a randomized SVD, scaled so that the components have a mean square of about 1.

    Each is divided by the square root of its deviation: left alone, the small ones would take long to be noticed.
    """
    span = np.linalg.qr(centred @ (centred.T @ (centred @ rng.normal(size=(centred.shape[1], count + 16)))))[0]
    _, singular, directions = np.linalg.svd(span.T @ centred, full_matrices=False)
    deviations = singular[:count] / len(centred) ** 0.5
    # An element with few atoms has few components, and a new atom of it lies far from them all: hence the floors.
    deviations = np.maximum(deviations, max(1e-3 * deviations[0], 1e-4))[deviations > 1e-9]
    basis = np.zeros((centred.shape[1], count))
    if len(deviations):
        basis[:, : len(deviations)] = directions[: len(deviations)].T / np.sqrt(
            deviations * max(deviations.mean(), 3e-3)
        )
    return basis
