"""Orbital energies of public data sets, by networks, by kernels and by default.

python benchmarks/networks.py DATA_FOLDER [--seed S] [CASE ...]
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import CASES as KERNEL_CASES
from timing import print_table

from omfml_ase import evaluate, train
from omfml_ase.covariance import Covariance, Gram, Sites
from omfml_ase.dataset import Dataset
from omfml_ase.fit.candidates import Candidate, atom_centred
from omfml_ase.fit.likelihood import Regression
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.search import Search
from omfml_ase.kernels import KERNELS
from omfml_ase.model import Model
from omfml_ase.preparation import Setup
from qc_gen.base.frames import Array, Frames
from qc_gen.base.read import as_frames

QM7B = KERNEL_CASES["qm7b-homo"].levels
CASES: dict[str, dict[str, Any]] = {
    "qm9-nn": {"method": "nn"},
    "qm9-default": {},
    "qm9-kernels": {"method": "cokriging"},
    "qm7b-nn": {"method": "nn", "levels": QM7B},
    "qm7b-nn-alone": {"method": "nn", "levels": {"gw": 128}},
    "qm7b-default": {"levels": QM7B},
    "oe62-nn": {"method": "nn", "batch_size": 32},
    "oe62-default": {},
    "oe62-kernels": {"method": "cokriging"},
}
HYBRID_MOLECULES = 3000


def read(folder: Path, case: str) -> tuple[Frames, Frames]:
    return as_frames(folder / case.partition("-")[0] / "train.xyz.gz"), as_frames(
        folder / case.partition("-")[0] / "test.xyz.gz"
    )


def row(folder: Path, case: str, seed: int) -> list[object]:
    (pool, test), start = read(folder, case), time.process_time()
    model = train(pool, property="homo", seed=seed, **CASES[case])
    minutes, summary = (time.process_time() - start) / 60, evaluate(model, test).summary()
    used = ", ".join(own["descriptor"] for own in model.info["kernels"].values())
    errors = [summary["mae"], summary["rmse"], model.info["error"], f"{summary['coverage']:.0%}", summary["outside"]]
    return [case, *errors, model.info.get("network", {}).get("epochs", ""), minutes, used]


@dataclass(frozen=True, eq=False)
class WeightedCovariance(Covariance):
    """Atoms count by the frames' `weights` in place of equally."""

    def sites(self, frames: Frames, features: Array, images: bool = False) -> dict[int, Sites]:
        found = super().sites(frames, features)
        for element, sites in found.items():
            sites.weights = frames.arrays["weights"][frames.numbers == element, None]
        return found


def kernel_error(candidate: Candidate, pool: Frames, test: Frames) -> float:
    """Of a kernel on one candidate, with its settings chosen as `train` does."""
    data = Dataset.read(pool, "homo")
    observations, labels, rows = Setup(data).levels.observations, data.values[data.target], np.arange(len(pool))
    settings = Search([candidate])(observations, rows, observations.design(rows), labels, data.target)
    matrices, covariance = Matrices(observations, rows, candidate.covariance.descriptor), settings.covariance
    fit = Regression(settings.factor(matrices), observations.design(rows), labels)
    cross = Gram(covariance, matrices.part.frames, matrices.features)(test, covariance.descriptor.features(test))
    return float(np.abs(cross @ fit.weights + fit.coefficients - test.info[f"homo@{data.target}"]).mean())


def hybrids(folder: Path, seed: int) -> None:
    """Kernels that borrow from a network, on some of QM9's training molecules. The next thousand test them."""
    frames = read(folder, "qm9")[0]
    pool, test = frames.take(np.arange(HYBRID_MOLECULES)), frames.take(HYBRID_MOLECULES + np.arange(1000))
    model: Model = train(pool, property="homo", descriptor="angular-schnet", interactions=3, epochs=60, seed=seed)
    for part in (pool, test):
        part.arrays["weights"] = model.serve(part).weights
    atoms, kernel = atom_centred(pool, 32), KERNELS["matern52"]
    candidates = {
        "Atom-centred kernel, averaged": Candidate(Covariance(atoms, kernel, 1.0, pooling="average"), atoms.classes()),
        "With the network's weights": Candidate(WeightedCovariance(atoms, kernel, 1.0), atoms.classes()),
        "Kernel on the network's features": Candidate(Covariance(model.stages[0].descriptor, kernel, 1.0)),
    }
    rows = [["The network", evaluate(model, test).summary()["mae"]]]
    print_table(
        ["Model", "MAE (eV)"], rows + [[name, kernel_error(own, pool, test)] for name, own in candidates.items()]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=[*CASES, "hybrids"], help=", ".join([*CASES, "hybrids"]))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    print_table(
        ["Case", "MAE (eV)", "RMSE", "Announced", "Within 2 sd", "Outside", "Epochs", "CPU minutes", "Descriptors"],
        (row(options.folder, case, options.seed) for case in options.cases if case != "hybrids"),
    )
    if "hybrids" in options.cases:
        hybrids(options.folder, options.seed)


if __name__ == "__main__":
    main()
