"""Does a run meet the error that it was asked for? Ten real runs, each scored on frames from new xTB dynamics.

python benchmarks/planning_targets.py FOLDER
"""

from collections.abc import Iterator
from pathlib import Path

import click
from timing import print_table

from omfml_ase import evaluate
from omfml_ase.campaign import run
from qc_gen import generate, keep_workers
from qc_gen.sampling import sample_frames

# Molecule, Kelvin, property, target level, and the requested error in meV. Each run's seed is its place here.
RUNS = [
    ("H2O", 1000, "energy", "ccsd(t)/cc-pvdz", 0.2),
    ("NH3", 500, "energy", "ccsd/6-31g", 1.0),
    ("H2CO", 600, "energy", "mp2/cc-pvdz", 1.0),
    ("H2O2", 400, "energy", "ccsd(t)/6-31g", 3.0),
    ("CH3OH", 300, "energy", "mp2/6-31g", 8.0),
    ("HCN", 800, "energy", "ccsd(t)/6-31g", 0.5),
    ("CH4", 600, "energy", "mp2/cc-pvdz", 3.0),
    ("HCOOH", 300, "energy", "hf/6-31g", 8.0),
    ("H2CO", 500, "excitation", "tda-hf/cc-pvdz", 1.0),
    ("NH3", 400, "homo", "hf/cc-pvdz", 1.0),
]
TEST_FRAMES, TEST_SEED = 64, 1000


def rows(folder: Path, workers: int) -> Iterator[list[object]]:
    """One per run. The test frames are sampled as the run's are, at 1 to 2 times the temperature."""
    for seed, (molecule, kelvin, name, target, requested) in enumerate(RUNS):
        config = {"molecule": molecule, "temperature": kelvin, "property": name, "target": target, "seed": seed}
        # Stability is another benchmark's subject.
        config |= {"target_error": requested / 1e3, "explore": 20, "workers": workers}
        outcome, store = run(config, folder / f"run-{seed}"), folder / f"test-{seed}.db"
        if not store.exists():
            test = sample_frames(molecule, TEST_FRAMES, kelvin, seed=TEST_SEED + seed, workers=workers)
        generate(store if store.exists() else test, [target], store, properties=[name], workers=workers)
        errors = outcome.folder.record.rounds[-1].error, outcome.error, evaluate(outcome.model, store).summary()["mae"]
        case = f"{molecule}, {kelvin} K, {name}@{target}"
        yield [case, outcome.seconds, requested, *(1e3 * error for error in errors), 1e3 * errors[-1] / requested]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--workers", default=1, show_default=True)
def main(folder: Path, workers: int) -> None:
    with keep_workers():
        header = ["run", "CPU s", "requested (meV)", "expected", "claimed", "true", "true / requested"]
        print_table(header, rows(folder, workers))


if __name__ == "__main__":
    main()
