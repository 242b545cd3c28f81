"""The results of the o-MFML paper (Vinod, Kleinekathöfer and Zaspel), and our speed beside qmllib and mfml-4-qc.

Usage: python benchmarks/paper.py DATA [--part NAME]...
"""

import resource
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
from accuracy import CASES, QM7B_LEVELS
from ase.units import kcal, mol
from timing import print_table, timed

from omfml_ase import Dataset, train
from omfml_ase.curves.compute import learning_curves
from omfml_ase.curves.results import METHOD_NAMES, Curves

KCAL = kcal / mol
QM7B_COUNTS = CASES["qm7b-energy"].levels
QM7B_KERNEL: dict[str, Any] = {"descriptor": "slatm", "kernel": "laplacian", "sigma": 400.0, "regularization": 1e-10}
BENZENE_COUNTS = {"zindo": 512, "lc-dftb": 256, "def2-tzvp": 128}
BENZENE_KERNEL: dict[str, Any] = {"descriptor": "coulomb", "kernel": "matern32", "sigma": 715.0, "regularization": 1e-9}
# The paper's errors in kcal/mol: by target samples (Fig. 3), and with and without one level (section 3.1.1).
PAPER_OMFML = {2: 7.30, 4: 5.71, 8: 4.32, 16: 3.28, 32: 2.35, 64: 1.85, 128: 1.40}
PAPER_MFML, PAPER_DROPPED = 2.73, (1.421, 1.431)


def read_qm7b(folder: Path) -> tuple[Dataset, Dataset, Dataset]:
    """The training, validation and test sets."""
    data = Dataset.read(folder / "qm7b/train.xyz.gz", "energy", QM7B_LEVELS)
    validation, test = (
        Dataset.read(folder / f"qm7b/{name}.xyz.gz", "energy", [data.target]) for name in ("validation", "test")
    )
    return data, validation, test


def read_benzene(folder: Path) -> tuple[Dataset, Dataset, Dataset]:
    """The same, with 712 random training frames set aside for validation."""
    data, test = (
        Dataset.read(folder / f"benzene/{name}.xyz.gz", "excitation", list(BENZENE_COUNTS))
        for name in ("train", "test")
    )
    validation, rest = np.split(np.random.default_rng(0).permutation(len(data)), [712])
    return data.take(np.sort(rest)), data.take(np.sort(validation)), test


def errors(curves: Curves, method: str, unit: float) -> dict[int, float]:
    """Target samples -> the mean error of a method, on its curve from the cheapest baseline."""
    *_, points = (points for (own, _), points in curves.lines().items() if own == method)
    return {point.samples: point.mae / unit for point in points}


def qm7b(folder: Path) -> None:
    """QM7b: mean absolute errors in kcal/mol, over ten draws."""
    data, validation, test = read_qm7b(folder)

    def curves(counts: dict[str, int], **options: Any) -> Curves:
        return learning_curves(data, test, levels=counts, baselines=QM7B_LEVELS[:1], **options, **QM7B_KERNEL)

    complete = curves(QM7B_COUNTS, validation=validation)
    omfml, mfml = errors(complete, "omfml", KCAL), errors(complete, "mfml", KCAL)[128]
    compared = [(f"o-MFML, {size} target samples", omfml[size], paper) for size, paper in PAPER_OMFML.items()]
    compared.append(("MFML, 128 target samples", mfml, PAPER_MFML))
    fewer = {level: count for level, count in QM7B_COUNTS.items() if level != "ccsd(t)/6-31g"}
    dropped = errors(curves(fewer, validation=validation, methods=["omfml"], sizes=[128]), "omfml", KCAL)[128]
    compared.append(("o-MFML, 128, without ccsd(t)/6-31g", dropped, PAPER_DROPPED[1]))
    rows: list[list[object]] = [[name, own, paper, f"{own / paper - 1:+.1%}"] for name, own, paper in compared]
    changes = dropped / omfml[128] - 1, PAPER_DROPPED[1] / PAPER_DROPPED[0] - 1
    rows.append(["Change from dropping that level", *(f"{change:+.1%}" for change in changes), ""])
    alone = errors(curves(QM7B_COUNTS, methods=["omfml"], sizes=[128]), "omfml", KCAL)[128]
    rows.append(["o-MFML, 128, no validation set", alone, "", ""])
    rows.append(["KRR, 128 target samples", errors(complete, "krr", KCAL)[128], "", ""])
    print_table(["Model", "Here", "Paper", "Difference"], rows)


def benzene(folder: Path) -> None:
    """Benzene, 512/256/128 samples: mean absolute errors in meV, over ten draws."""
    data, validation, test = read_benzene(folder)
    options = {"levels": BENZENE_COUNTS, "sizes": [128], **BENZENE_KERNEL}
    curves = learning_curves(data, test, validation=validation, **options)
    found = {METHOD_NAMES[method]: errors(curves, method, 1e-3)[128] for method in ("krr", "mfml", "omfml")}
    alone = learning_curves(data, test, methods=["omfml"], **options)
    found["o-MFML, no validation set"] = errors(alone, "omfml", 1e-3)[128]
    print_table(["Model", "Error", "Over KRR's"], ([name, own, own / found["KRR"]] for name, own in found.items()))


def qm7b_speed(folder: Path) -> None:
    """One o-MFML fit of QM7b from geometries, 4096 ... 128 samples, beside qmllib."""
    import paper_peers

    pool, validation, test = read_qm7b(folder)
    data = pool.select(QM7B_COUNTS)
    train(pool.select(dict.fromkeys(QM7B_LEVELS, 16)), method="omfml", **QM7B_KERNEL)  # Loads the compiled loops.
    seconds, model = timed(lambda: train(data, method="omfml", validation=validation, **QM7B_KERNEL))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    described = timed(lambda: model.stages[0].descriptor.features(data.frames).shape)[0]
    peer_seconds, (peer, peer_described) = timed(lambda: paper_peers.qmllib_omfml(data, validation, **QM7B_KERNEL))
    mae = [np.abs(own(test.frames) - test.values[test.target]).mean() / KCAL for own in (model.predict, peer)]
    rows = [
        ["Whole fit (s)", seconds, peer_seconds, peer_seconds / seconds],
        ["SLATM of the 4096 molecules (s)", described, peer_described, peer_described / described],
        ["Peak memory of the process (GB)", peak, "", ""],
        ["Test error of this draw (kcal/mol)", *mae, ""],
    ]
    print_table(["", "Here", "qmllib", "Speed-up"], rows)


def benzene_speed(folder: Path) -> None:
    """All benzene learning curves (KRR, MFML, o-MFML; each baseline and size; ten draws), beside mfml-4-qc."""
    import paper_peers

    data, validation, test = read_benzene(folder)
    seconds, curves = timed(lambda: learning_curves(data, test, validation=validation, **BENZENE_KERNEL), 3)
    peer = paper_peers.MfmlCurves(data, validation, test, **BENZENE_KERNEL)
    peer([BENZENE_COUNTS], 1)  # Compiles its kernels.
    counts = [point.counts for point in curves.points if point.method != "mfml"]
    peer_seconds, found = timed(lambda: peer(counts, 10))
    rows = [[f"{len(curves.points)} points (s)", seconds, peer_seconds, peer_seconds / seconds]]
    own, theirs = errors(curves, "omfml", 1e-3)[128], 1000 * found[counts.index(BENZENE_COUNTS)]["OLS"]
    rows.append(["o-MFML's error at 512/256/128 (meV)", own, theirs, ""])
    print_table(["", "Here", "mfml-4-qc", "Speed-up"], rows)


# The first reads the process's peak memory, which the others would raise.
PARTS: dict[str, Callable[[Path], None]] = {
    "qm7b-speed": qm7b_speed,
    "benzene-speed": benzene_speed,
    "qm7b": qm7b,
    "benzene": benzene,
}


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), help="Run only these. Default: all.")
def main(data: Path, parts: tuple[str, ...]) -> None:
    """Print our figures beside the paper's and the peers'. DATA holds the folders qm7b and benzene."""
    for name, part in PARTS.items():
        if name in parts or not parts:
            print(f"\n{part.__doc__}\n", flush=True)
            part(data)


if __name__ == "__main__":
    main()
