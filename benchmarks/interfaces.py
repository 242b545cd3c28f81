"""Every feature through the command, Python and the calculator, on 3 to 137 atoms, with synthetic labels.

python benchmarks/interfaces.py [--frames N ...] [MOLECULE ...]

Commands are fresh processes, timed from start to end. The limit beside a kernel sum is the time that BLAS
would take for its matrix products alone, at the rate of a large product in this same run.
"""

import argparse
import tempfile
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from molecules import SMILES, rattled
from timing import OMFML, per_call, print_table, run, timed

from omfml_ase import Model, OMFMLCalculator, train
from qc_gen.base.frames import Frames
from qc_gen.base.write import write_frames

MAX_FLOPS = 2e12  # Sizes that would take more than this are left out.
Row = list[object]


def flops(model: Model, frame: Frames) -> float:
    """Of the distance products for one frame's value."""
    return sum(
        2.0
        * own.layout.table.size
        * (1 + (own.directions is not None))
        * ((frame.numbers == kind).sum() if kind else 1)
        for stage, _ in model.expand().parts
        for kind, own in stage.term.expansions.items()
    )


def command(*arguments: object) -> tuple[float, float]:
    """Seconds and peak MB."""
    return timed(partial(run, OMFML, *arguments))


def rows(name: str, sizes: list[int], folder: Path, rate: float) -> Iterator[Row]:
    data, path, test = folder / "data.xyz", folder / "model.omfml", folder / "test.xyz"
    counts = {"mid": 256, "high": 32}
    labelled = rattled(name, 256, 0, counts)
    for level, seconds in (("mid", 1.0), ("high", 20.0)):
        labelled.info[f"seconds@{level}"] = np.where(labelled.has(f"energy@{level}"), seconds, np.nan)
    write_frames(data, labelled)
    write_frames(test, rattled(name, 100, 1, {"high": 100}))
    seconds, model = timed(partial(train, labelled))
    yield ["train, 256/32", "Python", seconds, "", "", ""]
    yield ["train, 256/32", "command", *command("train", data, "-o", path), "", ""]
    yield ["evaluate, 100", "command", *command("evaluate", path, test), "", ""]
    yield ["compress", "command", *command("compress", path, "--centres", 16, "-o", folder / "small.omfml"), "", ""]
    yield ["plan", "command", *command("plan", data, "--budget", "1h"), "", ""]
    curve = ("--test", test, "--draws", 3, "-o", folder / "curves")
    yield ["curve, 3 draws", "command", *command("curve", data, *curve), "", ""]
    write_frames(few := folder / "few.xyz", labelled.take(np.arange(4 if labelled.sizes[0] > 100 else 100)))
    cheap = ("--level", "gfn2-xtb", "--no-check", "-o", folder / "data.db")
    yield ["generate, xTB", "command", *command("generate", few, *cheap), "", ""]
    if labelled.sizes[0] < 100:
        thermal = (f"smiles:{SMILES[name]}", "-n", 8, "-o", folder / "sampled.xyz")
        yield ["sample, 8", "command", *command("sample", *thermal), "", ""]
    work = flops(model, labelled.take([0]))
    for size in (size for size in sizes if size * work < MAX_FLOPS):
        write_frames(long := folder / "long.xyz", frames := rattled(name, size, 2))
        limit = ["BLAS", size * work / rate]
        yield [
            f"predict, {size}",
            "Python",
            timed(partial(model.predict, frames), 1 + (size * work < 1e11))[0],
            "",
            *limit,
        ]
        read = timed(lambda long=long: deque(ase.io.iread(long), 0))[0]
        peer = ["ase.io.iread", read]
        yield [f"predict, {size}", "command", *command("predict", path, long, "-o", folder / "out.csv"), *peer]
        yield [f"export, {size}", "command", *command("export", long, "-o", folder / "out.xyz"), *peer]
        np.savetxt(table := folder / "own.txt", np.arange(size))
        imported = (long, table, "--property", "own", "--unit", "eV", "-o", folder / "out.xyz")
        yield [f"import, {size}", "command", *command("import", *imported), *peer]
        yield [
            f"spectrum, {size}",
            "command",
            *command("spectrum", folder / "out.csv", "-o", folder / "spectra"),
            "",
            "",
        ]
    images = [labelled.atoms(index) for index in range(20)]
    atoms = Atoms(images[0].numbers, calculator=OMFMLCalculator(model))

    def ask(name: str, index: int) -> None:
        atoms.positions = images[index].positions + 1e-3
        atoms.calc.get_property(name, atoms)

    for own in ("energy", "uncertainty", "forces", "hessian"):
        calls = (1, 1) if own == "hessian" else (20, 2)
        limit = ["BLAS", work * (1 + (own == "forces")) / rate] if own in ("energy", "forces") else ["", ""]
        yield [own, "calculator", per_call(partial(ask, own), *calls), "", *limit]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("molecules", nargs="*", default=list(SMILES), help=", ".join(SMILES))
    parser.add_argument("--frames", type=int, nargs="+", default=[100, 100_000])
    options, square = parser.parse_args(), np.ones((2000, 2000))
    rate = 2 * len(square) ** 3 / timed(lambda: square @ square, 3)[0]
    print(f"BLAS: {rate / 1e9:.0f} GFLOP/s")
    for name in options.molecules:
        print(f"\n{name}\n")
        with tempfile.TemporaryDirectory() as folder:
            header = ["Feature", "Through", "Seconds", "Peak MB", "Beside", "Its seconds"]
            print_table(header, rows(name, options.frames, Path(folder), rate))


if __name__ == "__main__":
    main()
