"""Training on forces and serving them through ASE, beside sGDML and a calculator that does nothing.

python benchmarks/force_speed.py DATA_FOLDER

sGDML needs torch and NumPy below 2.3, so run this in an environment of its own.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import Calculator
from ase.md.verlet import VelocityVerlet
from timing import per_call, print_table, timed

from omfml_ase import Dataset, OMFMLCalculator, train
from qc_gen.base.read import as_frames

LEVELS = {"methanol": "mp2/cc-pvdz", "formaldehyde": "ccsd(t)-f12/aug-cc-pvtz"}
FIXED = {"descriptor": "inverse-distance", "kernel": "matern52", "sigma": 10.0, "regularization": 1e-10}


class Zero(Calculator):
    implemented_properties = ("energy", "forces")

    def calculate(self, atoms: Any = None, properties: Any = None, system_changes: Any = ()) -> None:
        super().calculate(atoms, properties, system_changes)
        self.results = {"energy": 0.0, "forces": np.zeros((len(atoms), 3))}


def sgdml_task(data: Dataset, permutations: np.ndarray) -> dict[str, Any]:
    """sGDML's description of a fit to all frames of `data`, with the kernel of `FIXED`."""
    size, count = permutations.shape[1], len(data)
    return {
        "type": "t", "code_version": "", "dataset_name": "", "dataset_theory": "", "md5_train": "", "md5_valid": "",
        "z": data.frames.numbers[:size],
        "R_train": data.frames.positions.reshape(count, size, 3),
        "F_train": data.forces[data.target].reshape(count, size, 3),
        "E_train": data.values[data.target],
        "idxs_train": np.arange(count), "idxs_valid": np.arange(0),
        "sig": FIXED["sigma"], "lam": FIXED["regularization"], "perms": permutations,
        "use_E": True, "use_E_cstr": False, "use_sym": True,
    }  # fmt: skip


def call_time(calculator: Calculator, frames: list[Atoms]) -> tuple[float, np.ndarray]:
    """The seconds for one frame's energy and forces, and the forces of all."""
    atoms = Atoms(frames[0].numbers, calculator=calculator)

    def ask(index: int) -> np.ndarray:
        atoms.positions = frames[index].positions
        atoms.get_potential_energy()
        return atoms.get_forces()

    return per_call(ask, len(frames), 10), np.array([ask(index) for index in range(len(frames))])


def against_sgdml(folder: Path) -> Iterator[list[object]]:
    from sgdml.intf.ase_calc import SGDMLCalculator
    from sgdml.train import GDMLTrain

    trainer = GDMLTrain()
    for name, level in LEVELS.items():
        pool, test = (as_frames(folder / name / f"{part}.xyz.gz") for part in ("train", "test"))
        frames = [test.atoms(index) for index in range(200)]
        truth = np.array([atoms.arrays[f"forces@{level}"] for atoms in frames])
        for count in (64, 256):
            data = Dataset.read(pool, "energy", {level: count})
            ours, fixed = timed(partial(train, data, **FIXED), 3)
            task = sgdml_task(data, fixed.stages[0].term.covariance.permutations)
            theirs, peer = timed(partial(trainer.train, task), 2)
            yield [f"Train, {name}, {count}", 1e3 * ours, 1e3 * theirs, theirs / ours, "", ""]
            with tempfile.TemporaryDirectory() as scratch:
                np.savez(path := Path(scratch) / "peer.npz", **peer)
                theirs, their_forces = call_time(SGDMLCalculator(path, E_to_eV=1.0, F_to_eV_Ang=1.0), frames)
            ours, forces = call_time(OMFMLCalculator(train(data)), frames)
            errors = [1e3 * np.abs(own - truth).mean() for own in (forces, their_forces)]
            yield [f"Energy and forces, {name}, {count}", 1e3 * ours, 1e3 * theirs, theirs / ours, *errors]


def verlet_steps(folder: Path) -> Iterator[list[object]]:
    data = Dataset.read(folder / "methanol" / "train.xyz.gz", "energy", {LEVELS["methanol"]: 128})
    model, start = train(data), data.frames.atoms(0)
    calculators = {"Zeros": Zero(), "Model": OMFMLCalculator(model), "Unguarded": OMFMLCalculator(model, guard=False)}
    runs = [
        VelocityVerlet(Atoms(start.numbers, start.positions, calculator=own), 0.25 * units.fs)
        for own in calculators.values()
    ]
    seconds = np.min([[timed(partial(run.run, 500))[0] / 500 for run in runs] for _ in range(10)], axis=0)
    yield from ([name, 1e6 * own, own / seconds[0]] for name, own in zip(calculators, seconds, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.disable(logging.WARNING)
    print_table(["VelocityVerlet step", "Microseconds", "Over zeros"], verlet_steps(folder))
    print()
    header = ["Work", "Ours, ms", "sGDML, ms", "Theirs / ours", "Our force error, meV/Å", "Theirs"]
    print_table(header, against_sgdml(folder))


if __name__ == "__main__":
    main()
