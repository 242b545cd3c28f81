"""Thermal geometries on the GFN2-xTB surface. Each function is run by a worker, and yields positions.

None in place of positions stands for an attempt in which bonds broke or formed, or a cluster came apart.
"""

from collections.abc import Callable, Iterator

import numpy as np
from ase import Atoms, units
from ase.data import atomic_masses
from scipy.linalg import null_space
from scipy.spatial.distance import pdist, squareform
from scipy.spatial.transform import Rotation

from qc_gen.base.frames import Array
from qc_gen.engine.bonds import Bonds
from qc_gen.engine.xtb import Surface
from qc_gen.jobs import Job, NoResult

# The distribution of geometries does not depend on the masses. With all equal, hydrogen does not limit the time step.
MASS = 12.0
TIME_STEP = 1.5 * units.fs
STEPS = (40, 80)
SETTLING_FRAMES = 4
# Barriers, in kT, that a long simulation may cross. Higher ones, such as a double bond's, are left standing.
BARRIER = 20.0
TURNS_PER_FRAME = 3
# In eV: the springs that hold a frame near its place on a path, across the path and along it.
SPRING_ACROSS, SPRING_ALONG = 3.0, 300.0
# Straight displacements along softer modes would stretch bonds, so those are sampled as if they were this stiff.
SOFTEST_MODE = 200 * units.invcm
HBAR = units._hbar * units.J * units.second

Forces = Callable[[Array], Array]


def _segment(
    forces: Forces, positions: Array, kt: float, rng: np.random.Generator, bonds: Bonds | None = None
) -> Array:
    """Velocity Verlet from fresh thermal velocities, for a random time, so that no mode stays in step."""
    velocities = rng.normal(scale=np.sqrt(kt / MASS), size=positions.shape)
    velocities -= velocities.mean(axis=0)
    for step in range(rng.integers(*STEPS)):
        velocities += forces(positions) * (TIME_STEP / MASS * (1 if step else 0.5))
        positions = positions + TIME_STEP * velocities
        if bonds and step % 8 == 7 and bonds.changed(positions):
            break  # the SCF of the fragments is slow, and the frame is lost anyway
    return positions


def _turn(
    surface: Surface, positions: Array, torsion: tuple, kt: float, heat: float, rng: np.random.Generator
) -> Array:
    """A Metropolis move at `heat` times the temperature that turns one bond, unless a high barrier is in the way."""
    first, second, side = torsion
    axis, angle = positions[second] - positions[first], rng.uniform(-np.pi, np.pi)
    energies, turned = [surface.energy(positions)], positions.copy()
    for part in np.linspace(0, angle, 2 + int(abs(angle) / np.radians(30)))[1:]:
        rotation = Rotation.from_rotvec(axis * part / np.linalg.norm(axis))
        turned[side] = rotation.apply(positions[side] - positions[first]) + positions[first]
        energies.append(surface.energy(turned))
        if max(energies) > min(energies[0], energies[-1]) + BARRIER * kt:
            return positions
    return turned if energies[-1] - energies[0] < heat * kt * rng.exponential() else positions


def dynamics(start: Job, count: int, temperature: float, seed: tuple[int, ...], broad: bool) -> Iterator[Array | None]:
    """Boltzmann-distributed frames, or `broad` ones: vibrations at 1 to 2 times the temperature, torsions at 3."""
    rng, kt = np.random.default_rng(seed), units.kB * temperature
    surface, bonds = Surface(start), Bonds(start.numbers, start.positions)
    positions, torsions, made = start.positions, bonds.torsions(), -SETTLING_FRAMES
    while made < count:
        trial = positions
        try:
            for index in rng.permutation(len(torsions))[:TURNS_PER_FRAME]:
                trial = _turn(surface, trial, torsions[index], kt, 3.0 if broad else 1.0, rng)
            trial = _segment(surface.forces, trial, kt * (rng.uniform(1, 2) if broad else 1), rng, bonds)
        except NoResult:
            yield None
            continue
        if bonds.changed(trial) or bonds.evaporated(trial):
            yield None
        else:
            positions, made = trial, made + 1
            if made > 0:
                yield positions


def along_path(start: Job, anchors: Array, tangents: Array, temperature: float, seed: tuple) -> Iterator[Array]:
    """One frame near each of the `anchors` of a path, by umbrella sampling."""
    rng, surface = np.random.default_rng(seed), Surface(start)
    for positions, tangent in zip(anchors, tangents, strict=True):
        forces = _umbrella(surface, positions, tangent)
        for _ in range(SETTLING_FRAMES):
            positions = _segment(forces, positions, units.kB * temperature, rng)
        yield positions


def _umbrella(surface: Surface, anchor: Array, tangent: Array) -> Forces:
    """The forces with springs on the logarithms of all distances, which a rotation of the molecule cannot relax."""
    centre = np.log(pdist(anchor))
    along = np.log(pdist(anchor + 1e-3 * tangent)) - centre
    along /= np.linalg.norm(along)

    def forces(positions: Array) -> Array:
        distances = pdist(positions)
        away = np.log(distances) - centre
        pulls = squareform((SPRING_ACROSS * away + SPRING_ALONG * (away @ along) * along) / distances**2)
        return surface.forces(positions) - pulls.sum(axis=1)[:, None] * positions + pulls @ positions

    return forces


def relaxed(start: Job, fmax: float = 0.01) -> Iterator[Array]:
    """The nearest minimum, which must have the same bonds."""
    from ase.calculators.calculator import CalculatorError
    from ase.optimize import BFGS
    from tblite.ase import TBLite

    atoms = Atoms(start.numbers, start.positions)
    atoms.calc = TBLite(charge=start.charge, multiplicity=start.multiplicity, accuracy=0.1, verbosity=0)
    try:
        converged = BFGS(atoms, logfile=None).run(fmax=fmax, steps=2000)
    except CalculatorError as error:
        raise NoResult(f"xTB failed: {error}") from None
    if not converged:
        raise NoResult("the xTB relaxation did not converge in 2000 steps")
    if Bonds(start.numbers, start.positions).changed(atoms.positions):
        raise NoResult("bonds broke or formed when it was relaxed with xTB")
    yield atoms.positions


def wigner(start: Job, count: int, temperature: float, seed: tuple[int, ...]) -> Iterator[Array | None]:
    """The harmonic Wigner distribution: each mode is normal, with variance hbar / (2 w) coth(hbar w / 2 kT)."""
    rng = np.random.default_rng(seed)
    # Rattled, since a symmetric start could relax to a saddle point.
    (minimum,) = relaxed(start._replace(positions=rng.normal(start.positions, 0.01)), fmax=0.001)
    quanta, modes = _normal_modes(start._replace(positions=minimum))
    widths = HBAR / np.sqrt(2 * quanta * np.tanh(quanta / (2 * units.kB * max(temperature, 1e-3))))
    bonds = Bonds(start.numbers, minimum)
    while count:
        positions = minimum + (modes @ rng.normal(scale=widths)).reshape(-1, 3)
        intact = not bonds.changed(positions)
        count -= intact
        yield positions if intact else None


def _normal_modes(minimum: Job) -> tuple[Array, Array]:
    """hbar w in eV, and (3 atoms, modes) displacements per unit of mass-weighted coordinate."""
    surface, positions, step = Surface(minimum, accuracy=0.01), minimum.positions, 0.005
    shifts = step * np.eye(positions.size).reshape(-1, *positions.shape)
    hessian = np.array([(surface.forces(positions - d) - surface.forces(positions + d)).ravel() for d in shifts]) / (
        2 * step
    )
    roots = np.repeat(np.sqrt(atomic_masses[minimum.numbers]), 3)
    centred = positions - positions.mean(axis=0)
    rigid = [motion.ravel() * roots for axis in np.eye(3) for motion in (0 * centred + axis, np.cross(axis, centred))]
    internal = null_space(np.array(rigid), rcond=2e-3) / roots[:, None]
    squares, vectors = np.linalg.eigh(internal.T @ (hessian + hessian.T) @ internal / 2)
    quanta = HBAR * np.sqrt(np.abs(squares))
    return quanta.clip(SOFTEST_MODE), internal @ vectors
