"""The poolings on LocalOrb, and the analyses of the paper by Chen et al.

omfml sample localorb:3200 -n 2 --method embed -o frames.xyz
omfml generate frames.xyz --level gfn2-xtb --property homo --property homo_fraction -o localorb.db
python benchmarks/localorb.py localorb.db RESULTS_FOLDER [--figure FILE]

Each training's result is kept in the folder. Several processes can share it, and a later run goes on where one ended.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from timing import print_table

from omfml_ase import evaluate, train
from omfml_ase.localization import CLASSES, fractions_of, in_class, locality
from omfml_ase.nn.options import POOLINGS
from omfml_ase.plotting import new_figure, save_figure, styled
from qc_gen.base.files import writing_text
from qc_gen.base.frames import Array, Frames
from qc_gen.base.read import as_frames

SEEDS = range(3)
EPOCHS = {"schnet": 80, "soap": 40}
SMALL, LARGE = 35, 44  # Atoms: train on up to the first, test from the second on.
SIZE_BINS = (0, 30, 38, 46, 100)
COUNTS, SHARES, WIDTHS = (320, 900, 0), (0.0, 0.03, 0.1, 0.25), (16, 32, 64, 128)
PAIR = ("average", "owa")


class Run(NamedTuple):
    """`count` molecules (0 for all), of which a `share` is localized; or the `small` ones."""

    pooling: str
    seed: int = 0
    descriptor: str = "schnet"
    features: int = 64
    count: int = 0
    share: float | None = None
    small: bool = False
    alpha: float = 0.1


TABLE = [Run(pooling, 0, descriptor) for descriptor in EPOCHS for pooling in POOLINGS]
TABLE += [Run("owa", 0, descriptor, alpha=10.0) for descriptor in EPOCHS]


def runs() -> Iterator[Run]:
    for seed in SEEDS:
        yield from (Run(pooling, seed, small=True) for pooling in ("sum", *PAIR))
        yield from (run._replace(seed=seed) for run in TABLE)
    for pooling in PAIR:
        yield from (Run(pooling, seed, count=count) for count in COUNTS for seed in SEEDS)
        yield from (Run(pooling, count=900, share=share) for share in SHARES)
    yield from (Run("average", features=features) for features in WIDTHS)


def split(frames: Frames, index: Array, run: Run) -> tuple[Array, Array]:
    """Training frames, one conformer of each molecule; and test frames, all conformers of a fifth of the molecules."""
    rng, groups = np.random.default_rng(run.seed), frames.info["group"]
    firsts = rng.permutation(np.unique(groups, return_index=True)[1])
    if run.small:
        return firsts[frames.sizes[firsts] <= SMALL], np.flatnonzero(frames.sizes >= LARGE)
    tested, pool = np.split(firsts, [len(firsts) // 5])
    if run.share is not None:
        localized, count = in_class(index[pool], "localized"), round(run.share * run.count)
        pool = np.concatenate([pool[localized][:count], pool[~localized]])
    return pool[: run.count or None], np.flatnonzero(np.isin(groups, groups[tested]))


def measure(frames: Frames, index: Array, run: Run) -> dict[str, Any]:
    training, test = map(frames.take, split(frames, index, run))
    options = {"descriptor": run.descriptor, "pooling": run.pooling, "features": run.features, "seed": run.seed}
    options |= {"alpha": run.alpha, "interactions": 3, "epochs": EPOCHS[run.descriptor]}
    start = time.process_time()
    model = train(training, property="homo", method="nn", **options)
    seconds, evaluation = time.process_time() - start, evaluate(model, test)
    bins = np.digitize(test.sizes, SIZE_BINS[1:])
    squares = np.bincount(bins, evaluation.errors**2, 4) / np.bincount(bins, minlength=4).clip(1)
    found = {"by_size": np.sqrt(squares).tolist(), "seconds": seconds, "molecules": len(training)}
    return evaluation.summary() | found


class Results(dict[Run, dict[str, Any]]):
    def mean(self, run: Run, key: str) -> Any:
        return np.mean(self.by_seed(run, key), axis=0)

    def by_seed(self, run: Run, key: str) -> list[Any]:
        return [self[run._replace(seed=seed)][key] for seed in SEEDS]

    def cell(self, run: Run, key: str) -> str:
        return f"{1000 * self.mean(run, key):.0f} ± {1000 * np.std(self.by_seed(run, key), ddof=1):.0f}"


def tables(results: Results) -> None:
    errors = ("rmse", "localized_rmse", "delocalized_rmse")
    print_table(
        ["Representation", "Pooling", "RMSE (meV)", "Localized", "Delocalized", "R, localized", "R, delocalized"],
        (
            [run.descriptor, run.pooling + f", alpha {run.alpha:g}" * (run.pooling == "owa")]
            + [results.cell(run, key) for key in errors]
            + [
                "" if run.pooling in ("sum", "average") else f"{results.mean(run, f'{name}_weight_correlation'):.3f}"
                for name in CLASSES
            ]
            for run in TABLE
        ),
    )
    small = [Run(pooling, small=True) for pooling in ("sum", *PAIR)]
    print(
        f"\nTrained on {results[small[0]]['molecules']} small molecules, tested on {results[small[0]]['frames']} large"
    )
    rows = ([run.pooling, results.cell(run, "rmse"), results.cell(run, "mae")] for run in small)
    print_table(["Pooling", "RMSE (meV)", "MAE (meV)"], rows)
    coverage = np.mean([own["coverage"] for run, own in results.items() if not run.small])
    print(f"\n{sum(own['seconds'] for own in results.values()) / 60:.0f} CPU minutes; coverage {coverage:.0%}")


@styled
def analyses(results: Results, index: Array) -> Figure:
    figure, grid = new_figure(2, 3, panel=(3.1, 2.6))
    spread, *curves, size, share, width = grid.flat
    spread.hist(index, bins=20, range=(0, 1), edgecolor="white")
    spread.set(xlabel="Locality index $L$", ylabel="Frames", title="All frames")
    for pooling in PAIR:
        for axes, name in zip(curves, CLASSES, strict=True):
            line = [Run(pooling, count=count) for count in COUNTS]
            errors = [1000 * results.mean(run, f"{name}_rmse") for run in line]
            axes.plot([results[run]["molecules"] for run in line], errors, "o-", label=pooling)
            axes.set(xlabel="Training molecules", title=f"{name.capitalize()} orbitals")
        size.plot(["< 30", "30-37", "38-45", "> 45"], 1000 * results.mean(Run(pooling), "by_size"), "o-")
        errors = [1000 * results[Run(pooling, count=900, share=own)]["localized_rmse"] for own in SHARES]
        share.plot(100 * np.array(SHARES), errors, "o-")
    width.plot(list(map(str, WIDTHS)), [1000 * results[Run("average", features=own)]["rmse"] for own in WIDTHS], "o-")
    width.plot("64", 1000 * results[Run("owa")]["rmse"], "o")
    size.set(xlabel="Atoms in the molecule", title="All orbitals")
    share.set(xlabel="Localized among 900 molecules (%)", title="Localized orbitals")
    width.set(xlabel="Features", title="All orbitals")
    for axes in grid.flat[1:]:
        axes.set(ylabel="RMSE (meV)", ylim=(0, None))
    curves[0].legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--figure", type=Path, default="localorb.png")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    frames, results = as_frames(options.data), Results()
    index = locality(frames, fractions_of(frames, "homo"))
    paths = {run: options.folder / ("-".join(map(str, run)) + ".json") for run in runs()}
    for run, path in paths.items():
        if not path.exists():
            path.touch()  # Claims it.
            try:
                with writing_text(path) as file:
                    json.dump(measure(frames, index, run), file)
            except BaseException:
                path.unlink()
                raise
    if unfinished := [path.name for path in paths.values() if not path.stat().st_size]:
        raise SystemExit(f"Other processes have claimed {', '.join(unfinished)}. Delete those that none is working on.")
    results.update({run: json.loads(path.read_text()) for run, path in paths.items()})
    tables(results)
    save_figure(analyses(results, index), options.figure)


if __name__ == "__main__":
    main()
