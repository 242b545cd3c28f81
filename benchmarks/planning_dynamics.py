"""Is a short config's model safe to use? Long dynamics through ASE, and frequencies against the target level's own.

python benchmarks/planning_dynamics.py CONFIG FOLDER [--no-frequencies]
"""

from pathlib import Path

import click
import numpy as np
from ase import Atoms, units
from ase.md.bussi import Bussi
from ase.md.velocitydistribution import thermalize_momenta
from ase.optimize import BFGS
from ase.vibrations import VibrationsData
from timing import print_table

from omfml_ase import OMFMLCalculator, OutOfDomainError
from omfml_ase.campaign import read_config, run
from qc_gen import generate
from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress
from qc_gen.base.store import Store
from qc_gen.engine.bonds import Bonds

RUNS, PICOSECONDS, FEMTOSECONDS, DISPLACEMENT = 5, 100, 1.0, 0.005


def held(start: Atoms, calculator: OMFMLCalculator, kelvin: float, seed: int) -> int:
    """The picoseconds that a run lasts before the guard stops it or a bond changes."""
    atoms, rng, bonds = start.copy(), np.random.default_rng(seed), Bonds(start.numbers, start.positions)
    atoms.calc = calculator
    thermalize_momenta(atoms, kelvin, rng=rng)
    dynamics = Bussi(atoms, FEMTOSECONDS * units.fs, kelvin, 100 * units.fs, rng=rng)
    with progress("Dynamics", PICOSECONDS) as advance:
        for done in range(PICOSECONDS):
            try:
                dynamics.run(round(1000 / FEMTOSECONDS))
            except OutOfDomainError:
                return done
            if bonds.changed(atoms.positions):
                return done
            advance(1)
    return PICOSECONDS


def direct(atoms: Atoms, level: str, store: Path) -> tuple[Array, Array]:
    """The level's own forces there, and its Hessian from differences of its forces."""
    steps = DISPLACEMENT * np.eye(atoms.positions.size).reshape(-1, len(atoms), 3)
    store.unlink(missing_ok=True)
    generate(
        Frames.of_molecule(atoms.numbers, atoms.positions + np.vstack([steps, -steps])), [level], store, forces=True
    )
    ahead, back = Store(store).frames().arrays[f"forces@{level}"].reshape(2, len(steps), -1)
    hessian = (back - ahead) / (2 * DISPLACEMENT)
    return (ahead + back).mean(axis=0) / 2, (hessian + hessian.T) / 2


def frequencies(atoms: Atoms, hessian: Array) -> Array:
    """Of a bent molecule's vibrations, in wavenumbers."""
    return VibrationsData.from_2d(atoms, hessian).get_frequencies().real[6:]


def compare(atoms: Atoms, level: str, store: Path) -> None:
    """Each at its own minimum. The level's is one Newton step from the model's."""
    forces, hessian = direct(atoms, level, store)
    minimum = atoms.copy()
    minimum.positions += (np.linalg.pinv(hessian, rcond=5e-3) @ forces).reshape(-1, 3)
    own, true = (
        frequencies(atoms, atoms.calc.get_hessian(atoms)),
        frequencies(minimum, direct(minimum, level, store)[1]),
    )
    print_table(
        ["model (cm-1)", level, "difference"],
        ([f"{a:.1f}", f"{b:.1f}", f"{a - b:+.1f}"] for a, b in zip(own, true, strict=True)),
    )
    print(f"\nDistances differ by up to {np.abs(atoms.get_all_distances() - minimum.get_all_distances()).max():.5f} A.")


@click.command(help=__doc__)
@click.argument("config", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--frequencies/--no-frequencies", "with_frequencies", default=True)
@click.option("--runs", default=RUNS, show_default=True)
def main(config: Path, folder: Path, with_frequencies: bool, runs: int) -> None:
    outcome, kelvin = run(config, folder, print), read_config(config).temperature
    print("\n".join(outcome.findings()), end="\n\n")
    atoms = outcome.evaluation.frames.atoms(0)
    atoms.calc = calculator = OMFMLCalculator(outcome.model)
    BFGS(atoms, logfile=None, maxstep=0.03).run(fmax=1e-4)
    if with_frequencies:
        compare(atoms, outcome.model.target, folder / "direct.db")
    print(f"\nPicoseconds held at {kelvin:g} K:", [held(atoms, calculator, kelvin, seed) for seed in range(runs)])


if __name__ == "__main__":
    main()
