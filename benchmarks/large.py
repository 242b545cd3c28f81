"""Training on more labels than an exact solver holds, and compression.

python benchmarks/large.py [energies] [solvers] [forces] [compression] [growth] [--keep FOLDER]

With --keep, the xTB labels of aspirin are left in that folder, and a later run uses them again.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet
from molecules import SMILES, rattled
from timing import in_new_process, print_table, resident, timed

from omfml_ase import OMFMLCalculator, compress, evaluate, train
from qc_gen.base.frames import Frames
from qc_gen.base.read import as_frames

MOLECULE = "chlorofluorobenzene"  # Twelve atoms, no two of them alike.
HEADER = ["Frames", "Exact limit", "Centres", "Error, meV", "Announced", "Force error, meV/Å", "Seconds", "Peak GB"]


def row(data: Frames, test: Frames, **options: object) -> list[object]:
    seconds, model = timed(partial(train, data, **options))
    peak, summary = resident() / 1e9, evaluate(model, test).summary()
    errors = [1e3 * own for own in (summary["mae"], model.info["error"], summary["force_mae"])]
    return [len(data), options.get("exact_limit", "default"), len(model.stages[0].term.centres), *errors, seconds, peak]


def synthetic_row(count: int, **options: object) -> list[object]:
    return row(
        rattled(MOLECULE, count, 0, {"low": count}), rattled(MOLECULE, 1000, 1, {"low": 1000}, ("low",)), **options
    )


def energies(_: Path) -> None:
    print_table(HEADER, [in_new_process(partial(synthetic_row, 200_000))])


def solvers(_: Path) -> None:
    print_table(
        HEADER, (in_new_process(partial(synthetic_row, 20_000, **own)) for own in ({}, {"exact_limit": 10_000}))
    )


def growth(_: Path) -> None:
    """At fixed settings and with the same core, so that only the number of frames changes."""
    fixed = {"descriptor": "log-distance", "kernel": "matern72", "sigma": 5.0, "regularization": 1e-10}
    print_table(
        HEADER, (in_new_process(partial(synthetic_row, n, exact_limit=5000, **fixed)) for n in (10_000, 100_000))
    )


def aspirin(folder: Path) -> Frames:
    from qc_gen import generate, sample

    if not (store := folder / "aspirin.db").exists():
        frames = sample(f"smiles:{SMILES['aspirin']}", 2200, temperature=500, method="wigner")
        generate(frames, levels=["gfn2-xtb"], forces=["gfn2-xtb"], output=store)
    return as_frames(store)


def forces(folder: Path) -> None:
    frames = aspirin(folder)
    frames = frames.take(np.random.default_rng(0).permutation(len(frames)))  # They come conformer by conformer.
    test = frames.take(np.arange(2000, len(frames)))
    print_table(HEADER, (in_new_process(partial(row, frames.take(np.arange(count)), test)) for count in (250, 2000)))


def compressed_rows(name: str, count: int) -> Iterator[list[object]]:
    data, test = rattled(name, count, 0, {"mid": count, "high": 100}), rattled(name, 1000, 1, {"high": 1000}, ("high",))
    model, start = train(data), test.atoms(0)
    tenth = (count + 100) // 10 - 100
    for label, options in (("As trained", None), (f"--centres {tenth}", {"centres": tenth}), ("By default", {})):
        seconds, own = (0.0, model) if options is None else timed(partial(compress, model, **options))
        atoms = Atoms(start.numbers, start.positions, calculator=OMFMLCalculator(own))
        step = timed(partial(VelocityVerlet(atoms, 0.001 * units.fs).run, 200), 5)[0] / 200
        summary, centres = evaluate(own, test).summary(), sum(len(stage.term.centres) for stage in own.stages)
        errors = [1e3 * error for error in (summary["mae"], own.info["error"], summary["force_mae"])]
        yield [name, label, centres, *errors, 1e6 * step, seconds]


def compression(_: Path) -> None:
    rows = (own for name, count in (("aspirin", 5000), (MOLECULE, 10_000)) for own in compressed_rows(name, count))
    print_table(["Molecule", "Model", *HEADER[2:6], "VelocityVerlet step, µs", "Seconds to compress"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (energies, solvers, forces, compression, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            print(f"\n{name}\n")
            parts[name](options.keep or Path(scratch))


if __name__ == "__main__":
    main()
