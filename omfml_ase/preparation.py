"""What every estimator starts from, and how its fit becomes a model."""

import math
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from omfml_ase.baseline import Baseline
from omfml_ase.covariance import Covariance, centroids
from omfml_ase.dataset import EXTENSIVE, Dataset
from omfml_ase.descriptors import PAIR_DESCRIPTORS, descriptor_name
from omfml_ase.descriptors.base import Descriptor
from omfml_ase.descriptors.pairs import PairDistances
from omfml_ase.domain import Domain, OneMolecule
from omfml_ase.evaluation import reference_labels
from omfml_ase.fit.calibration import HeldOut
from omfml_ase.fit.candidates import Candidate, candidates, default_descriptors
from omfml_ase.fit.capacity import MIN_LIMIT
from omfml_ase.fit.levels import Fit, Levels
from omfml_ase.fit.molecule import compounds_domain, energy_ceiling, find_molecule, molecule_domain
from omfml_ase.fit.search import Search
from omfml_ase.kernels import KERNELS, kernel_named
from omfml_ase.model import Model, check_state
from omfml_ase.stages import Expanded
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array, Frames
from qc_gen.base.read import FrameSource

KERNEL_POOLINGS = ("sum", "average")


class Setup:
    """What is settled before any fit: the atom order, the labels as vectors, the domain and the kernels to try.

    The parameters are those of `train`.
    """

    def __init__(
        self,
        data: Dataset,
        descriptor: str | Descriptor | None = None,
        kernel: str | None = None,
        sigma: float | None = None,
        regularization: float | None = None,
        symmetry: bool | None = None,
        pooling: str | None = None,
        seed: int = 0,
        exact_limit: int | None = None,
    ) -> None:
        _check(data, sigma, regularization, exact_limit)
        pooling, elements = _pooling(data, pooling), np.unique(data.frames.numbers).tolist()
        own_kernel = None if kernel is None else kernel_named(kernel)
        molecule = None
        if isinstance(descriptor, Descriptor):
            kernels = [own_kernel] if own_kernel else KERNELS.values()
            found = [Candidate(Covariance(descriptor, own, 1.0, pooling=pooling)) for own in kernels]
        else:
            name = descriptor and descriptor_name(descriptor)
            if not name or name in PAIR_DESCRIPTORS:
                molecule = find_molecule(data.frames, name != "coulomb" if symmetry is None else symmetry)
            data = _reordered(data, molecule.order) if molecule else data
            names = (name,) if name else default_descriptors(molecule, pooling, elements)
            found = candidates(names, own_kernel, data.frames, molecule, pooling, bool(data.forces))
        self.notes: list[str] = []
        if data.forces and pooling == "average" and not _learns_intensive_gradient(found[0].covariance):
            self.notes.append(
                f"The gradients of {data.property} are not used: that takes one molecule, a descriptor of its "
                "distances and a smooth kernel."
            )
            data = replace(data, forces={})
        if data.forces and not found[0].covariance.smooth:
            covariance = found[0].covariance
            culprit = covariance.kernel.name if kernel and covariance.kernel.manhattan else covariance.descriptor.name
            raise InputError(
                f"{culprit} is not smooth, so it cannot learn the forces of {', '.join(data.forces)}. "
                "Leave that option out, or pass --no-forces."
            )
        self.data, self.search = data, Search(found, sigma, regularization, seed)
        self.charge, self.multiplicity = _state(data.frames)
        self.baseline = Baseline(elements, pooling)
        values = {level: self._neutral(data.frames, column) for level, column in data.values.items()}
        self.levels = Levels(replace(data, values=values), self.baseline, exact_limit)
        self.domain: Domain | None = None
        first = found[0].covariance.descriptor
        if molecule and molecule.group is not None and isinstance(first, PairDistances):
            self.domain = molecule_domain(molecule.numbers, molecule.bonds, data.frames.positions, molecule.group)
        elif first.builtin:
            blind = self.levels.blind if pooling == "sum" else np.zeros((0, len(elements)))
            self.domain = compounds_domain(data.frames, elements, first.local and pooling != "average", blind)

    def _neutral(self, frames: Frames, values: Array) -> Array:
        """Values without an ion's own dipole, which depends on the origin."""
        return values - self.charge * centroids(frames) if self.baseline.pooling == "dipole" else values

    def held_out(self, source: Dataset | FrameSource) -> HeldOut:
        """Other frames in the model's atom order, with their target-level labels, less the baseline, as residuals."""
        frames, values, _ = reference_labels(source, self.data.property, self.data.target)
        if len(frames) < 4:
            raise InputError(f"The validation set has {len(frames)} labels, and at least 4 are needed. Add frames.")
        check_state(frames, self.charge, self.multiplicity)
        if self.domain is not None:
            order = self.domain.arrange(frames)[0]
            frames = Frames(frames.numbers[order], frames.positions[order], frames.offsets)
        baseline = self.baseline.design(frames) @ self.levels.references[self.data.target]
        residuals = self._neutral(frames, values).ravel() - baseline
        return HeldOut(frames, -1 - np.arange(len(frames)), residuals.reshape(len(frames), -1))

    def model(self, fit: Fit, method: str) -> Model:
        """The model of a fit, with the levels' references put back."""
        references, data = self.levels.references, self.data
        stages = []
        for stage in fit.stages:
            inherited = sum(c * references[own.level] for c, own in zip(stage.coefficients, fit.stages, strict=False))
            stages.append(replace(stage, references=stage.references + references[stage.level] - inherited))
        info = {
            "method": method,
            "counts": data.counts,
            "force_counts": {level: int(data.force_mask(level).sum()) for level in data.forces},
            "kernels": {stage.level: own.record() for stage, own in zip(stages, fit.settings, strict=True)},
            "coefficients": fit.coefficients,
            "error": fit.error,
            "stages": fit.shares,
            "notes": [*self.notes, *fit.notes],
            "versions": {package: version(package) for package in ("omfml-ase", "ase", "numpy", "scipy")},
        }
        domain = self.domain
        if isinstance(domain, OneMolecule) and data.property in EXTENSIVE:
            frames, expanded = data.frames.take(np.arange(0, len(data), 1 + len(data) // 384)), Expanded(stages)
            energies = expanded(frames).values + self.baseline.design(frames) @ expanded.references
            # A rare high frame of a large set may be missing from that sample.
            highest = np.nanmax(data.values[data.target]) + 2 * energies.std()
            domain = replace(domain, ceiling=max(energy_ceiling(energies, len(domain.numbers)), float(highest)))
        return Model(data.property, self.baseline, stages, domain, self.charge, self.multiplicity, info)


def _check(data: Dataset, sigma: float | None, regularization: float | None, exact_limit: int | None) -> None:
    if exact_limit is not None and exact_limit < MIN_LIMIT:
        raise InputError(f"The exact limit is {exact_limit}. Give at least {MIN_LIMIT}, or leave it to be chosen.")
    if sigma is not None and not 0 < sigma < math.inf:
        raise InputError(f"The kernel width is {sigma}. Give a number above 0, or leave it to be chosen.")
    if regularization is not None and not 0 <= regularization < math.inf:
        raise InputError(f"The regularization is {regularization}. Give a number from 0 up, or leave it to be chosen.")
    for level, count in data.counts.items():
        if count < 2 or len(np.unique(data.blocks[data.mask(level)])) < 2:
            raise InputError(f"{level} has too few frames to learn from and to test on: {count}. Add frames.")


def _pooling(data: Dataset, pooling: str | None) -> str:
    if pooling is not None and pooling.lower() not in KERNEL_POOLINGS:
        raise InputError(f"Kernels pool by sum or average, not by {pooling!r}. Give one of those, or --method nn.")
    chosen = "dipole" if data.property == "dipole" else (pooling or ("sum" if data.extensive else "average")).lower()
    if data.forces and data.extensive and chosen != "sum":
        raise InputError("Forces are learned for a sum over atoms. Leave --pooling out, or pass --no-forces.")
    return chosen


def _learns_intensive_gradient(covariance: Covariance) -> bool:
    """Gradient blocks exist for sums over atoms, and for whole molecules, where pooling makes no difference."""
    return covariance.smooth and isinstance(covariance.descriptor, PairDistances)


def _reordered(data: Dataset, order: Array) -> Dataset:
    frames = Frames(data.frames.numbers[order], data.frames.positions[order], data.frames.offsets, data.frames.info)
    return replace(data, frames=frames, forces={level: column[order] for level, column in data.forces.items()})


def _state(frames: Frames) -> tuple[int, int | None]:
    """The frames' one charge, and their one multiplicity or None where each has its lowest."""
    charges, spins = np.unique(frames.charges), np.unique(frames.multiplicities)
    for name, found in (("charges", charges), ("multiplicities", spins if spins.max() > 2 else spins[:1])):
        if len(found) > 1:
            raise InputError(
                f"The frames have the {name} {found.tolist()}. Geometry does not show them: train one model each."
            )
    return int(charges[0]), int(spins[0]) if len(spins) == 1 else None
