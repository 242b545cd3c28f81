"""Test error against the CPU seconds of all labels: KRR, the paper's o-MFML, `auto` on its doubling, and the planner.

    python benchmarks/planning.py DATA [--case NAME]... [--figure docs/benchmarks/error-against-cost.png]

DATA has a folder per case with train.xyz.gz and test.xyz.gz; benchmarks/planning_labels.py makes three of them. Every
method takes its labels from the train file and is charged their recorded seconds. The test file only scores.
"""

import csv
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import click
import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter
from planning_labels import SETS
from planning_replay import draws, replay
from timing import print_table

from omfml_ase import Dataset, evaluate, train
from omfml_ase.campaign.config import Config
from omfml_ase.campaign.hierarchy import free_levels
from omfml_ase.model import Model
from omfml_ase.plotting import COLORS, MARKERS, new_figure, save_figure, styled
from qc_gen.base.files import writing_text
from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress
from qc_gen.base.read import as_frames

KRR, PAPER, AUTO, FORCES, PLANNER = METHODS = (
    "single-level KRR",
    "the paper's o-MFML",
    "auto, doubling",
    "auto, doubling, with forces",
    "planner",
)
RECIPE = {"method": "omfml", "descriptor": "coulomb", "kernel": "matern32", "regularization": 1e-9}
VALIDATION_FRAMES = (24, 64)
# With forces, the doubling is beyond the planner's dearest point from here on.
LARGEST_WITH_FORCES = 40

# Method -> (points, 2): the mean CPU seconds and the mean error in meV, over the seeds.
Curves = dict[str, Array]


@dataclass
class Case:
    """`reserved` frames validate o-MFML and test the planner. `sizes` and `budgets` count target-level labels."""

    title: str
    property: str
    levels: list[str]
    reserved: range
    sizes: tuple[int, ...]
    budgets: tuple[int, ...]
    time_columns: list[str] = field(default_factory=list)

    def read(self, folder: Path) -> Frames:
        """The train file. A level that it has no times for gets the mean of its column of timecosts.csv."""
        frames = as_frames(folder / "train.xyz.gz")
        for level, column in zip(self.levels, self.time_columns, strict=False):
            with (folder / "timecosts.csv").open() as file:
                seconds = np.mean([float(row[column]) for row in csv.DictReader(file) if row[column]])
            frames.info[f"seconds@{level}"] = np.full(len(frames), seconds)
        return frames


CASES = {
    "methanol": Case(
        "Methanol energy, CCSD(T)/cc-pVDZ",
        "energy",
        ["hf/sto-3g", "mp2/6-31g", "mp2/cc-pvdz", "ccsd(t)/cc-pvdz"],
        range(192, 256),
        (5, 10, 20, 40, 96),
        (17, 34, 84, 170),
    ),
    "ethanol": Case(
        "Ethanol energy, CCSD(T)/cc-pVDZ",
        "energy",
        list(SETS["ethanol"].counts),
        range(40, 64),
        (5, 10, 18, 30),
        (12, 14, 25, 45),
    ),
    "formaldehyde-excitation": Case(
        "Formaldehyde excitation, EOM-CCSD/cc-pVDZ",
        "excitation",
        list(SETS["formaldehyde-excitation"].counts),
        range(48, 72),
        (5, 10, 18, 32),
        (16, 32, 56),
    ),
    "acetaldehyde-excitation": Case(
        "Acetaldehyde excitation, TD-PBE0/def2-SVP",
        "excitation",
        list(SETS["acetaldehyde-excitation"].counts),
        range(32, 56),
        (5, 10, 18, 28),
        (16, 32, 56),
    ),
    "benzene": Case(
        "Benzene excitation, TD-DFT/def2-TZVP",
        "excitation",
        ["zindo", "lc-dftb", "def2-tzvp"],
        range(1848, 2048),
        (8, 20, 60, 256),
        (16, 48, 128),
        ["Time_ZINDO(s)", "Time_LC-DFTB(s)", "Time_def2-TZVP(s)"],
    ),
}


def nested(case: Case, frames: Frames, counts: dict[str, int], forces: bool, seed: int) -> tuple[Dataset, float] | None:
    """The first frames of a draw at each level, and their seconds; None if the file lacks some of those labels."""
    order = np.argsort(draws(frames, seed))
    order, data = order[~np.isin(order, case.reserved)], Dataset.read(frames, case.property, case.levels)
    masks = {level: np.isin(np.arange(len(frames)), order[:count]) for level, count in counts.items()}
    with_forces, free, seconds = list(counts)[:-1] * forces, free_levels(counts, case.property), 0.0
    for level, mask in masks.items():
        brought = [own for other, own in masks.items() if level in free.get(other, ()) and level not in with_forces]
        times = frames.info.get(f"{'force_' * (level in with_forces)}seconds@{level}", np.full(len(frames), np.nan))
        seconds += times[mask & ~np.any([np.zeros_like(mask), *brought], axis=0)].sum()
    if np.isnan(seconds) or max(counts.values()) > len(order):
        return None
    return data.masked(masks, with_forces).take(np.sort(order[: max(counts.values())])), seconds


def models(case: Case, frames: Frames, method: str, size: int, seed: int) -> Iterator[tuple[Model, float]]:
    """One method's model at one size with its cost, if the labels allow it."""
    *cheaper, target = case.levels
    if method == PLANNER:
        budget = size * np.nanmean(frames.info[f"seconds@{target}"])
        config = Config(molecule="given", property=case.property, target=target, cheaper=cheaper, budget=budget)
        run = replay(config.model_copy(update={"seed": seed}), frames, np.array(case.reserved))
        yield run.result.model, run.seconds
        return
    if method == FORCES and size > LARGEST_WITH_FORCES:
        return
    counts = {level: size * 2**place for place, level in reversed(list(enumerate(reversed(case.levels))))}
    if found := nested(case, frames, {target: size} if method == KRR else counts, method == FORCES, seed):
        data, seconds = found
        if method == PAPER:
            count = min(int(np.clip(size, *VALIDATION_FRAMES)), len(case.reserved))
            validation = frames.take(case.reserved.start + np.arange(count) * len(case.reserved) // count)
            yield train(data, validation=validation, **RECIPE), seconds + validation.info[f"seconds@{target}"].sum()
        else:
            yield train(data, method="krr" if method == KRR else "auto"), seconds


def measure(case: Case, frames: Frames, test: Frames, seeds: int, methods: Sequence[str]) -> Curves:
    """Each method's curve."""
    jobs = [(method, size) for method in methods for size in (case.budgets if method == PLANNER else case.sizes)]
    curves: dict[str, list[Array]] = {}
    with progress(case.title, len(jobs)) as advance:
        for method, size in jobs:
            runs = [run for seed in range(seeds) for run in models(case, frames, method, size, seed)]
            if len(runs) == seeds:
                points = [(seconds, 1e3 * evaluate(model, test).summary()["mae"]) for model, seconds in runs]
                curves.setdefault(method, []).append(np.mean(points, axis=0))
            advance(1)
    return {method: np.array(points) for method, points in curves.items()}


def error_at(curve: Array | None, seconds: float) -> float | str:
    """Read between a curve's points, on logarithmic axes."""
    if curve is None or not curve[0, 0] <= seconds <= curve[-1, 0]:
        return ""
    return float(np.exp(np.interp(np.log(seconds), *np.log(curve).T)))


def report(case: Case, curves: Curves, unit: float) -> None:
    """All methods at the planner's costs, then the last point of each."""
    print(f"\n### {case.title}\n\nOne target-level label takes {unit:.2f} s. Errors are in meV.\n")
    rows = [[cost, cost / unit, *(error_at(curves.get(own), cost) for own in curves)] for cost, _ in curves[PLANNER]]
    print_table(["CPU s", "in target labels", *curves], rows)
    print()
    print_table(
        ["last point", "CPU s", "in target labels", "error"],
        ([m, c[-1, 0], c[-1, 0] / unit, c[-1, 1]] for m, c in curves.items()),
    )


@styled
def draw(results: dict[str, Curves], path: Path) -> None:
    """A panel per case."""
    columns = min(2, len(results))
    figure, grid = new_figure(-(-len(results) // columns), columns, squeeze=False)
    styles, lines = dict(zip(METHODS, zip((7, 1, 2, 4, 0), MARKERS, strict=False), strict=True)), {}
    for axes, (name, curves) in zip(grid.flat, results.items(), strict=False):
        for method, curve in curves.items():
            colour, marker = styles[method]
            (lines[method],) = axes.loglog(*curve.T, color=COLORS[colour], marker=marker, lw=1.3 + (method == PLANNER))
        axes.set(title=CASES[name].title, xlabel="CPU seconds of quantum chemistry", ylabel="Test error (meV)")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
    for axes in grid.flat[len(results) :]:
        axes.remove()
    figure.legend(list(lines.values()), list(lines), loc="outside lower center", ncols=len(lines))
    save_figure(figure, path)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--case", "names", multiple=True, type=click.Choice(list(CASES)), default=list(CASES))
@click.option("--seeds", default=3, show_default=True)
@click.option("--small", is_flag=True, help="Only the planner's two least budgets, against doubling: for more seeds.")
@click.option("--results", "kept", type=click.Path(file_okay=False, path_type=Path), help="Keep and reuse curves here.")
@click.option("--figure", type=click.Path(dir_okay=False, path_type=Path))
def main(data: Path, names: tuple[str, ...], seeds: int, small: bool, kept: Path | None, figure: Path | None) -> None:
    results = {}
    for name in names:
        case, methods = CASES[name], (AUTO, PLANNER) if small else METHODS
        case = replace(case, sizes=case.sizes[:3], budgets=case.budgets[:2]) if small else case
        frames = case.read(data / name)
        if kept and (path := kept / f"{name}.json").exists():
            results[name] = {method: np.array(curve) for method, curve in json.loads(path.read_text()).items()}
        else:
            results[name] = measure(case, frames, as_frames(data / name / "test.xyz.gz"), seeds, methods)
        if kept:
            kept.mkdir(exist_ok=True)
            with writing_text(path) as file:
                json.dump({method: curve.tolist() for method, curve in results[name].items()}, file)
        report(case, results[name], float(np.nanmean(frames.info[f"seconds@{case.levels[-1]}"])))
    if figure:
        draw(results, figure)


if __name__ == "__main__":
    main()
