"""The errors of co-kriging with default options on public data, beside the named methods and with a useless level.

python benchmarks/accuracy.py DATA_FOLDER [--draws N] [--compare] [CASE ...]
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from timing import print_table, timed

from omfml_ase import Dataset, evaluate, train
from qc_gen.base.read import as_frames

QM7B_LEVELS = [f"{method}/{basis}" for method in ("mp2", "ccsd(t)") for basis in ("sto-3g", "6-31g", "cc-pvdz")]
UNITS = {"kcal/mol": 0.0433641, "meV": 1e-3, "meV/Å": 1e-3}


@dataclass
class Case:
    folder: str
    property: str
    levels: dict[str, int]
    unit: str = "meV"


CASES = {
    "qm7b-energy": Case("qm7b", "energy", {level: 4096 >> i for i, level in enumerate(QM7B_LEVELS)}, "kcal/mol"),
    "qm7b-homo": Case("qm7b", "homo", {"zindo": 4096, "pbe0": 512, "gw": 128}),
    "benzene": Case("benzene", "excitation", {"zindo": 512, "lc-dftb": 256, "def2-tzvp": 128}),
    "naphthalene": Case("naphthalene", "excitation", {"def2-tzvp": 128}),
    "formaldehyde-forces": Case("formaldehyde", "energy", {"ccsd(t)-f12/aug-cc-pvtz": 64}, "meV/Å"),
    "methanol-forces": Case("methanol", "energy", {"mp2/cc-pvdz": 128}, "meV/Å"),
    "methanol-energy": Case("methanol", "energy", {"hf/sto-3g": 128, "mp2/cc-pvdz": 32, "ccsd(t)/cc-pvdz": 16}),
}


def with_useless_level(data: Dataset, spread: float, seed: int) -> Dataset:
    """A level of noise, or a constant, on the cheapest level's frames."""
    labels = np.where(data.mask(data.levels[0]), np.random.default_rng(seed).normal(3.0, spread, len(data)), np.nan)
    return replace(data, values={"useless": labels, **data.values})


def rows(folder: Path, name: str, draws: int, compare: bool) -> Iterator[list[object]]:
    """One row per variant: the means over the draws."""
    case = CASES[name]
    pool, test = (as_frames(folder / case.folder / f"{part}.xyz.gz") for part in ("train", "test"))
    sets = [Dataset.read(pool, case.property, case.levels, seed=seed) for seed in range(draws)]
    variants = [("cokriging", sets, "cokriging")]
    if compare:
        variants += [(method, sets, method) for method in ("krr", "mfml", "omfml")[: 2 * len(case.levels) - 1]]
        for label, spread in (("with noise", 1.0), ("with a constant", 0.0)):
            variants.append((label, [with_useless_level(own, spread, i) for i, own in enumerate(sets)], "cokriging"))
    for label, drawn, method in variants:
        found = []
        for seed, data in enumerate(drawn):
            seconds, model = timed(partial(train, data, method=method, seed=seed))
            summary = evaluate(model, test).summary()
            error = summary["force_mae" if case.unit == "meV/Å" else "mae"] / UNITS[case.unit]
            found.append([error, summary["coverage"], model.info["error"], summary["mae"], summary["outside"], seconds])
        errors = ", ".join(f"{own[0]:.3g}" for own in found)
        error, coverage, announced, mae, outside, seconds = np.mean(found, axis=0)
        yield [name, label, error, case.unit, errors, f"{coverage:.0%}", announced / mae, outside, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--compare", action="store_true", help="Also the named methods, and with a useless level.")
    options = parser.parse_intermixed_args()
    print_table(
        ["Case", "Method", "Error", "Unit", "By draw", "Within 2 sd", "Announced / true", "Outside", "Seconds"],
        (row for name in options.cases for row in rows(options.folder, name, options.draws, options.compare)),
    )


if __name__ == "__main__":
    main()
