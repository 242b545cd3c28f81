"""Whether imported forces are forces: in the frame of the positions, and minus the slope of the energies."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from omfml_ase.importing.units import ENERGY, LENGTH
from qc_gen.base.errors import FrameError, InputError
from qc_gen.base.frames import Array, Frames
from qc_gen.base.geometry import bonded
from qc_gen.base.keys import FORCES

_MAX_FRAMES = 5000
_MAX_ATOMS = 200
_SAMPLED_ATOMS = 2000
_MIN_PAIRS = 5


def check_forces(frames: Frames) -> list[str]:
    """Refuse forces that are gradients, in other units or turned. Returns the levels whose scale cannot be judged."""
    unjudged = []
    for key, forces in frames.arrays.items():
        property, _, level = key.partition("@")
        if property in FORCES and forces.shape[1:] == (3,):
            _check_torque(frames, key)
            energies = frames.info.get(
                f"{property.rpartition('_')[0] or 'energy'}@{level}", np.full(len(frames), np.nan)
            )
            changes, expected = _energy_changes(frames, energies, forces)
            slope = _slope(changes, expected)
            if slope is None:
                unjudged.append(level)
            elif slope < 0 or abs(np.log(slope)) > _tolerance(changes, expected):
                raise InputError(f"{key} does not fit the energies: {_cause(slope)}")
    return unjudged


def _check_torque(frames: Frames, key: str) -> None:
    """An isolated molecule feels no net force or torque. DFT grids leave a little of both."""
    starts, forces = frames.offsets[:-1], np.nan_to_num(frames.arrays[key])
    arms = frames.positions - (np.add.reduceat(frames.positions, starts) / frames.sizes[:, None])[frames.owners]
    strengths = np.linalg.norm(forces, axis=1)
    causes = (
        (forces, strengths, "do not sum to zero. Those on fixed atoms may have been zeroed, or some atoms left out"),
        (
            np.cross(arms, forces),
            strengths * np.linalg.norm(arms, axis=1),
            "have a net torque. They are probably in another orientation or atom order than the positions (Gaussian's "
            "standard orientation, say), or belong to other frames",
        ),
    )
    for vectors, lengths, cause in causes:
        net, gross = np.linalg.norm(np.add.reduceat(vectors, starts), axis=1), np.add.reduceat(lengths, starts)
        # One frame stands out above the noise by itself; forces in small units show only against their own size.
        wrong = (net > 0.05 * gross + 0.05) | ((net > 0.02 * gross) & (net.sum() > 0.02 * gross.sum()) & (gross > 0.1))
        if wrong.any():
            raise FrameError(wrong.argmax(), f"the {key} {cause}. Import them as the program gave them.")


def _energy_changes(frames: Frames, energies: Array, forces: Array) -> Array:
    """Between similar frames of one molecule, (2, pairs): the change in energy, and what the forces make of it."""
    groups: dict[bytes, list[int]] = {}
    states = np.column_stack([frames.charges, frames.multiplicities])
    usable = ~np.isnan(energies + forces[frames.offsets[:-1], 0]) & (frames.sizes > 1) & (frames.sizes <= _MAX_ATOMS)
    for index in np.flatnonzero(usable)[:_MAX_FRAMES]:
        numbers, positions = frames.numbers[frames.span(index)], frames.positions[frames.span(index)]
        key = numbers.tobytes() + states[index].tobytes() + np.packbits(bonded(numbers, positions)).tobytes()
        groups.setdefault(key, []).append(index)
    changes, room = [np.empty((2, 0))], _SAMPLED_ATOMS
    for members in sorted(groups.values(), key=len, reverse=True):
        some = members[: room // frames.sizes[members[0]]]
        if len(some) > 1:
            atoms = frames.atom_indices(some).reshape(len(some), -1)
            changes.append(_trapezoids(frames.positions[atoms], energies[some], forces[atoms]))
            room -= atoms.size
    return np.hstack(changes)


def _trapezoids(positions: Array, energies: Array, forces: Array) -> Array:
    """`_energy_changes` from each frame to its two nearest, by the trapezoid rule in the logarithms of the distances.

    A straight Cartesian path would not do: where a group turns, it cuts through the bonds.
    """
    logs = np.log([pdist(frame) for frame in positions])
    slopes = np.array([_log_gradient(*frame) for frame in zip(positions, forces, strict=True)])
    apart = squareform(pdist(logs))
    apart[apart < 1e-5] = np.inf
    nearest = np.argsort(apart, axis=1)[:, :2]
    pairs = np.unique(np.sort(np.column_stack([np.arange(len(apart)).repeat(2), nearest.ravel()])), axis=0)
    first, second = pairs[np.isfinite(apart[tuple(pairs.T)])].T
    expected = ((slopes[first] + slopes[second]) * (logs[second] - logs[first])).sum(axis=1) / 2
    return np.array([energies[second] - energies[first], expected])


def _log_gradient(positions: Array, forces: Array) -> Array:
    """The smallest gradient in the log distances that gives these forces: -B pinv(B'B) F, with B = d log r / dx."""
    size, diagonal = len(positions), np.arange(len(positions))
    offsets = positions[:, None] - positions
    rates = offsets / ((offsets**2).sum(axis=2) + np.eye(size))[..., None]
    metric = -np.einsum("ija,ijb->iajb", rates, rates)
    metric[diagonal, :, diagonal] = -metric.sum(axis=2)
    moves = np.linalg.pinv(metric.reshape(3 * size, -1), rtol=1e-4, hermitian=True) @ -forces.ravel()
    moves = moves.reshape(size, 3)
    return (rates * (moves[:, None] - moves)).sum(axis=2)[np.triu_indices(size, 1)]


def _slope(changes: Array, expected: Array) -> float | None:
    """By what the forces must be multiplied to give the changes in energy; None if the pairs do not agree on it."""
    sizes = np.linalg.norm(changes), np.linalg.norm(expected)
    if len(changes) < _MIN_PAIRS or abs(changes @ expected) <= 0.9 * sizes[0] * sizes[1]:
        return None
    return float(np.copysign(sizes[0] / sizes[1], changes @ expected))


def _tolerance(changes: Array, expected: Array) -> float:
    """How far the logarithm of the slope may be from 0. Pairs that are few, or scatter, give a rough one."""
    cosine = changes @ expected / np.linalg.norm(changes) / np.linalg.norm(expected)
    return float(0.25 + 3 / len(changes) + 1.5 * np.sqrt(max(cosine**-2 - 1, 0.0) / len(changes)))


def _cause(slope: float) -> str:
    """The slip in sign or units that comes nearest to explaining `slope`."""
    slips = {
        f"The forces seem to be in {energy}/{length}: give --force-unit {energy}/{length}.": ENERGY[energy] / size
        for energy in ("hartree", "kcal/mol", "kJ/mol", "eV")
        for length, size in LENGTH.items()
    }
    slips |= {
        f"The energies seem to be in {energy}, or were converted from it twice: check --unit.": 1 / ENERGY[energy]
        for energy in ("hartree", "kcal/mol", "kJ/mol")
    }
    cause = min(slips, key=lambda slip: abs(np.log(slips[slip] / abs(slope))))
    if abs(np.log(slips[cause] / abs(slope))) > 0.2:
        cause = "Check --unit and --force-unit."
    sign = " They are gradients, of the opposite sign to forces: give --gradients, or leave it out if it was given."
    scale = "" if 0.7 < abs(slope) < 1.4 else f" {cause}"
    return f"the energies change {slope:.3g} times as fast as the forces say.{sign * (slope < 0)}{scale}"
