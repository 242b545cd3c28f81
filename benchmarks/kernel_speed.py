"""Fitting and serving o-MFML on rattled benzene with synthetic labels, beside mfml-4-qc, qmllib and bare LAPACK.

python benchmarks/kernel_speed.py
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import molecule
from scipy.linalg import lapack
from timing import in_new_process, per_call, print_table, resident, timed

from omfml_ase import Dataset, Model, OMFMLCalculator, train

COUNTS, VALIDATION, QUERIES = (8192, 4096, 2048, 1024, 512), 712, 2712
SIGMA, REGULARIZATION = 715.0, 1e-9
BENZENE = molecule("C6H6")


def rattled(count: int, seed: int) -> np.ndarray:
    return BENZENE.positions + np.random.default_rng(seed).normal(0, 0.03, (count, 12, 3))


def coulomb_features(positions: np.ndarray) -> np.ndarray:
    """The 78 numbers of the unsorted Coulomb matrix's upper triangle."""
    first, second = np.triu_indices(12)
    distances = np.linalg.norm(positions[:, first] - positions[:, second], axis=-1) + (first == second)
    charges = BENZENE.numbers
    return np.where(first == second, 0.5 * charges[first] ** 2.4, charges[first] * charges[second] / distances)


def labels(positions: np.ndarray, level: int) -> np.ndarray:
    """A smooth function, with a smooth bias that halves from level to level."""
    shifts = coulomb_features(positions) - coulomb_features(BENZENE.positions[None])
    waves = np.sin(shifts @ np.random.default_rng(0).normal(0, 0.15, (78, 6)))
    return waves[:, :5].sum(axis=1) + 0.5**level * waves[:, 5]


def fit(positions: np.ndarray, values: list[np.ndarray], validation: tuple[np.ndarray, np.ndarray]) -> Model:
    """From geometries, with the coefficients, the error bars and the guard."""
    padded = {
        f"level{i}": np.pad(own, (0, len(positions) - len(own)), constant_values=np.nan) for i, own in enumerate(values)
    }
    data = Dataset.from_arrays(BENZENE.numbers, positions, padded)
    held = Dataset.from_arrays(BENZENE.numbers, validation[0], {data.target: validation[1]})
    settings = {"descriptor": "coulomb", "kernel": "matern32", "sigma": SIGMA, "regularization": REGULARIZATION}
    return train(data, method="omfml", validation=held, **settings)


def problem() -> tuple[np.ndarray, list[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    positions, held = rattled(COUNTS[0], 1), rattled(VALIDATION, 2)
    return positions, [labels(positions[:n], i) for i, n in enumerate(COUNTS)], (held, labels(held, len(COUNTS) - 1))


def matrices_of_memory() -> float:
    """The fit's peak memory above the imports, in kernel matrices. It must run in a new process."""
    inputs = problem()
    before = resident("VmRSS")
    fit(*inputs)
    return (resident() - before) / (8 * COUNTS[0] ** 2)


def start_up(model: Model) -> tuple[float, float]:
    """The seconds of a new process that gives one energy, and of one that imports ase.io."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.omfml")
        script = (
            "import sys; from ase import Atoms; from omfml_ase import OMFMLCalculator\n"
            f"OMFMLCalculator(sys.argv[1]).get_potential_energy(Atoms('C6H6', {BENZENE.positions.tolist()}))"
        )
        runs = [
            partial(subprocess.run, [sys.executable, "-c", own, path], check=True) for own in (script, "import ase.io")
        ]
        return timed(runs[0], 5)[0], timed(runs[1], 5)[0]


def main() -> None:
    from mfml_qc.mfml import ModelMFML
    from qmllib.kernels import matern_kernel

    memory = in_new_process(matrices_of_memory)
    positions, values, validation = inputs = problem()
    queries = rattled(QUERIES, 3)
    features, held, asked = map(coulomb_features, (positions, validation[0], queries))
    ours, model = timed(partial(fit, *inputs), 3)

    def peer_fit() -> ModelMFML:
        peer = ModelMFML(reg=REGULARIZATION, kernel="matern", sigma=SIGMA, nu=1.5)
        indexes = np.array([np.column_stack([np.arange(n)] * 2) for n in COUNTS], dtype=object)
        peer.train(features, y_trains=np.array([own - own.mean() for own in values], dtype=object), indexes=indexes)
        peer.predict(asked[:1], X_val=held, y_val=validation[1] - values[-1].mean(), optimiser="OLS")
        return peer

    theirs, peer = timed(peer_fit)
    rows = [["Fit", ours, "mfml-4-qc", theirs]]
    matrix = np.eye(COUNTS[0], order="F")
    rows.append(["Fit", ours, "a bare Cholesky", timed(partial(lapack.dpotrf, matrix, clean=0, overwrite_a=1), 2)[0]])
    del matrix

    frames = [Atoms(BENZENE.numbers, own) for own in queries]
    ours, predicted = timed(partial(model.predict, frames), 5)
    sizes = (*COUNTS, *COUNTS[1:])
    theirs = timed(lambda: [np.ones(n) @ matern_kernel(features[:n], asked, SIGMA, 1, "l2") for n in sizes])[0]
    rows.append([f"Predict {QUERIES} frames", ours, "qmllib, nine sub-models", theirs])

    atoms = Atoms(BENZENE.numbers, calculator=OMFMLCalculator(model))

    def query(index: int) -> float:
        atoms.positions = queries[index]
        return atoms.get_potential_energy()

    rows.append(
        ["One query", per_call(query, 1000), "mfml-4-qc", per_call(lambda i: peer.predict(asked[i : i + 1]), 100)]
    )
    ours, theirs = start_up(model)
    rows.append(["Import, load and first energy", ours, "import ase.io", theirs])
    print_table(["Work", "Seconds", "Against", "Seconds", "Theirs / ours"], ([*row, row[3] / row[1]] for row in rows))
    truth = labels(queries, len(COUNTS) - 1)
    other = peer.predict(asked[:300], X_val=held, y_val=validation[1] - values[-1].mean(), optimiser="OLS")
    errors = [np.abs(own - truth[:300]).mean() for own in (predicted[:300], other + values[-1].mean())]
    print(f"\nMean absolute error on 300 frames: {errors[0]:.3g}; mfml-4-qc {errors[1]:.3g}")
    print(f"Peak memory of the fit: {memory:.2f} kernel matrices above the imports")


if __name__ == "__main__":
    main()
