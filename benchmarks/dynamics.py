"""Long dynamics with a default model of methanol at 600 K: energy drift, and when the guard speaks.

python benchmarks/dynamics.py DATA_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.md.langevin import Langevin
from ase.md.verlet import VelocityVerlet
from timing import print_table

from omfml_ase import Dataset, Model, OMFMLCalculator, OutOfDomainError, train

LEVELS = {"hf/sto-3g": 128, "mp2/cc-pvdz": 32, "ccsd(t)/cc-pvdz": 16}


def started(model: Model, data: Dataset, kelvin: float, seed: int) -> Atoms:
    """A training frame with thermal velocities."""
    frame = data.frames.atoms(seed)
    atoms = Atoms(frame.numbers, frame.positions, calculator=OMFMLCalculator(model))
    spread = np.sqrt(atoms.get_masses() * units.kB * kelvin)[:, None]
    atoms.set_momenta(np.random.default_rng(seed).normal(0, spread, atoms.positions.shape))
    return atoms


def drift(atoms: Atoms) -> float:
    """The slope of the total energy over 100 ps at 0.25 fs, in meV per atom per ps."""
    dynamics, totals = VelocityVerlet(atoms, 0.25 * units.fs), []
    dynamics.attach(lambda: totals.append(atoms.get_total_energy()), 40)
    dynamics.run(400_000)
    return float(np.polyfit(np.linspace(0, 100, len(totals)), totals, 1)[0] * 1000 / len(atoms))


def thermostat(model: Model, data: Dataset, kelvin: float, seed: int) -> list[object]:
    """Up to 100 ps: when it stopped, its shortest distance, and how many frames are outside once rounded as in XTC."""
    atoms, frames = started(model, data, kelvin, seed), []
    options = {"temperature_K": kelvin, "friction": 0.01 / units.fs, "rng": np.random.default_rng(seed + 100)}
    dynamics = Langevin(atoms, 0.5 * units.fs, fixcm=False, **options)
    dynamics.attach(lambda: frames.append(Atoms(atoms.numbers, atoms.positions.round(2))), 20)
    try:
        dynamics.run(200_000)
        end = "100 ps done"
    except OutOfDomainError:
        end = f"the guard, at {dynamics.nsteps / 2000:.2f} ps"
    shortest = min(own.get_all_distances()[np.triu_indices(len(own), 1)].min() for own in [*frames, atoms])
    return [kelvin, seed, end, shortest, f"{model.serve(frames).outside.sum()} of {len(frames)}"]


def pulled(atoms: Atoms, first: int, second: int) -> float:
    """The length at which the guard stops a bond from being stretched."""
    for length in np.arange(atoms.get_distance(first, second), 6.0, 0.01):
        atoms.set_distance(first, second, length, fix=0)
        try:
            atoms.get_forces()
        except OutOfDomainError:
            return float(length)
    return float("inf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    data = Dataset.read(parser.parse_args().folder / "methanol" / "train.xyz.gz", "energy", LEVELS)
    model, frame = train(data), data.frames.atoms(0)
    bonds = np.argwhere(np.triu(frame.get_all_distances() < 1.65, 1) & (frame.numbers > 1)[:, None])
    rows = ([f"{frame[i].symbol}{i}-{frame[j].symbol}{j}", pulled(started(model, data, 0, 0), i, j)] for i, j in bonds)
    print_table(["Bond pulled", "Stopped at, Å"], rows)
    print(f"\nNVE drift: {drift(started(model, data, 600, 0)):.2g} meV per atom per ps\n")
    rows = (thermostat(model, data, kelvin, seed) for kelvin in (3000, 600) for seed in range(5))
    print_table(["Kelvin", "Seed", "Ended by", "Shortest distance, Å", "Rounded frames outside"], rows)


if __name__ == "__main__":
    main()
