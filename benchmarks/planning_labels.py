"""Make the labels of three of the cases that benchmarks/planning.py replays. It resumes.

python benchmarks/planning_labels.py DATA      # about 25 CPU minutes
"""

from pathlib import Path
from typing import NamedTuple

import click

from qc_gen import generate, keep_workers
from qc_gen.base.keys import forces_name
from qc_gen.base.store import Store
from qc_gen.base.write import write_frames
from qc_gen.sampling import sample_frames

KELVIN, TEST_FRAMES = 500, 40


class Labelling(NamedTuple):
    """How many of a molecule's frames get a property at each level, and how many of those get forces."""

    molecule: str
    property: str
    counts: dict[str, int]
    forces: dict[str, int]


SETS = {
    "ethanol": Labelling(
        "CH3CH2OH",
        "energy",
        {"gfn2-xtb": 512, "hf/sto-3g": 512, "mp2/6-31g": 256, "mp2/cc-pvdz": 128, "ccsd(t)/cc-pvdz": 64},
        {"gfn2-xtb": 512, "hf/sto-3g": 160, "mp2/6-31g": 64, "mp2/cc-pvdz": 20},
    ),
    "formaldehyde-excitation": Labelling(
        "H2CO",
        "excitation",
        {
            "tda-hf/sto-3g": 536,
            "tda-hf/6-31g": 280,
            "tda-hf/cc-pvdz": 152,
            "eom-ccsd/6-31g": 152,
            "eom-ccsd/cc-pvdz": 72,
        },
        {"tda-hf/sto-3g": 160, "tda-hf/6-31g": 96, "tda-hf/cc-pvdz": 64},
    ),
    "acetaldehyde-excitation": Labelling(
        "CH3CHO",
        "excitation",
        {"tda-hf/sto-3g": 320, "tda-hf/6-31g": 160, "tda-pbe0/6-31g": 80, "td-pbe0/def2-svp": 56},
        {"tda-hf/sto-3g": 160, "tda-hf/6-31g": 80, "tda-pbe0/6-31g": 28, "td-pbe0/def2-svp": 16},
    ),
}


def label(path: Path, labelling: Labelling, seed: int, workers: int | None) -> None:
    """Sample one GFN2-xTB run, label it in the store at `path`, and export that."""
    store, (molecule, name, counts, forces) = Store(path), labelling
    count = max(counts.values())
    frames = store.frames() if store.exists else sample_frames(molecule, count, KELVIN, seed=seed, method="md")
    for levels in filter(None, (forces, counts)):
        properties = [name, forces_name(name)] if levels is forces else [name]
        generate(frames, levels, path, properties=properties, pick="first", workers=workers, threads=1)
    write_frames(path.with_suffix(".xyz.gz"), store.frames())


@click.command()
@click.argument("data", type=click.Path(file_okay=False, path_type=Path))
@click.option("--case", "cases", multiple=True, type=click.Choice(list(SETS)), default=list(SETS))
@click.option("--workers", type=int)
def main(data: Path, cases: tuple[str, ...], workers: int | None) -> None:
    """Write DATA/CASE/train.xyz.gz and test.xyz.gz."""
    with keep_workers():
        for case in cases:
            (data / case).mkdir(parents=True, exist_ok=True)
            labelling, target = SETS[case], list(SETS[case].counts)[-1]
            label(data / case / "train.db", labelling, 0, workers)
            label(data / case / "test.db", labelling._replace(counts={target: TEST_FRAMES}, forces={}), 1, workers)


if __name__ == "__main__":
    main()
