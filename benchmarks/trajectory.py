"""`omfml predict` on long trajectories: its speed, its growth, its memory, and real simulations per residue.

    python benchmarks/trajectory.py DATA [speed] [growth] [memory] [simulations] [--keep FOLDER]

DATA holds benzene/train.xyz.gz. Commands are fresh processes, timed from start to end. `simulations` needs the package
MDAnalysisTests. With --keep, the files are left in that folder, and a later run uses its benzene models again.
"""

import argparse
import csv
import gzip
import io
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from timing import print_table, run, timed

OMFML = Path(sys.executable).with_name("omfml")
LEVELS = ("--level", "lc-dftb:512", "--level", "def2-tzvp:256")
MODELS = {"default": LEVELS, "paper": (*LEVELS, "--method", "omfml", "--descriptor", "coulomb", "--kernel", "matern32")}
LINES_PER_FRAME = 14


def benzene(data: Path, folder: Path, frames: int) -> Path:
    with gzip.open(data / "benzene/train.xyz.gz") as source, (folder / f"{frames}.xyz").open("wb") as file:
        file.writelines(islice(cycle(source), frames * LINES_PER_FRAME))
    return folder / f"{frames}.xyz"


def model(data: Path, folder: Path, name: str) -> Path:
    path = folder / f"{name}.omfml"
    if not path.exists():
        run(OMFML, "train", data / "benzene/train.xyz.gz", *MODELS[name], "-o", path)
    return path


def speed(data: Path, folder: Path) -> None:
    path = benzene(data, folder, 100_000)
    read = "import sys, ase.io\nfor atoms in ase.io.iread(sys.argv[1]): pass"
    peer, _ = timed(lambda: run(sys.executable, "-c", read, path))
    rows = [("ase.io.iread alone", peer, 1.0)]
    for name in MODELS:
        command = (OMFML, "predict", model(data, folder, name), path, "-o", folder / "out.csv")
        for options in ((), ("--no-uncertainty",)):
            seconds, _ = timed(partial(run, *command, *options))
            rows.append((" ".join(["omfml predict,", name, "model", *options]), seconds, peer / seconds))
    print_table(("100,000 benzene frames", "Seconds", "Times as fast"), rows)


def growth(data: Path, folder: Path) -> None:
    path = model(data, folder, "default")
    files = [benzene(data, folder, count) for count in (10_000, 100_000)]
    with ProcessPoolExecutor(1) as child:
        child.submit(warm_times, path, *files).result()


def warm_times(path: Path, small: Path, large: Path) -> None:
    """Times in one warm process, since the start of a command would hide how its work grows."""
    from omfml_ase.cli import main
    from qc_gen.base.read import read_frames

    def command(*arguments) -> None:
        with redirect_stdout(io.StringIO()):
            main(list(map(str, arguments)), standalone_mode=False)

    works = {
        "Reading": read_frames,
        "omfml export": lambda file: command("export", file, "-o", file.with_name("out.xyz")),
        "omfml predict": lambda file: command("predict", path, file, "-o", file.with_name("out.csv")),
    }
    rows = []
    for name, work in works.items():
        few, many = timed(partial(work, small), 3)[0], timed(partial(work, large), 2)[0]
        rows.append((name, few, many, many / few))
    print_table(("Seconds", "10,000 frames", "100,000 frames", "Ratio"), rows)


def memory(data: Path, folder: Path) -> None:
    path, counts = model(data, folder, "default"), (100_000, 1_000_000)
    peaks = [run(OMFML, "predict", path, benzene(data, folder, count), "-o", folder / "out.csv") for count in counts]
    print_table(("Frames", "Peak MB", "Ratio"), [(n, mb, mb / peaks[0]) for n, mb in zip(counts, peaks, strict=True)])


def simulations(data: Path, folder: Path) -> None:
    from MDAnalysisTests import datafiles

    run(OMFML, "sample", "H2O", "-n", 128, "-o", folder / "water.xyz")
    run(OMFML, "generate", folder / "water.xyz", "--level", "gfn2-xtb", "-o", folder / "water.db")
    run(OMFML, "train", folder / "water.db", "-o", folder / "water.omfml")
    cases = {
        "GROMACS XTC, TIP4P": (datafiles.TPR, datafiles.XTC, "resname SOL"),
        "AMBER NetCDF, TIP3P": (datafiles.PRMncdf, datafiles.NCDF, "resname WAT"),
        "CHARMM DCD, TIP3P": (datafiles.PSF_TRICLINIC, datafiles.DCD_TRICLINIC, "all"),
    }
    header = ("Simulation", "Molecules x frames", "Seconds", "Outside", "Largest difference from the calculator (eV)")
    print_table(header, ((name, *per_residue(folder, *case)) for name, case in cases.items()))


def per_residue(folder: Path, topology: str, trajectory: str, select: str) -> tuple:
    """Compare every value with the calculator's for the same water, still wrapped in its box."""
    import MDAnalysis
    import numpy as np
    from ase import Atoms

    from omfml_ase import OMFMLCalculator

    options = ("--topology", topology, "--select", select, "--per-residue", "-o", folder / "out.csv")
    seconds, _ = timed(lambda: run(OMFML, "predict", folder / "water.omfml", trajectory, *options))
    with (folder / "out.csv").open() as file:
        ours = np.array([[row[key] for key in row if key.startswith("energy")] for row in csv.DictReader(file)], float)
    universe, calculator = MDAnalysis.Universe(topology, trajectory), OMFMLCalculator(folder / "water.omfml")
    waters = [residue.atoms.ix[:3] for residue in universe.select_atoms(select).residues]
    theirs = []
    for step in universe.trajectory:
        box = {"cell": step.triclinic_dimensions, "pbc": True}
        theirs.append([calculator.get_potential_energy(Atoms("OH2", step.positions[i], **box)) for i in waters])
    return f"{ours.shape[1]} x {len(ours)}", seconds, np.isnan(ours).sum(), f"{np.abs(ours - theirs).max():.0e}"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, growth, memory, simulations)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in sorted(arguments.parts or parts, key=list(parts).index):
            parts[name](arguments.data, folder)
