"""Does a hierarchy of levels help? Each level against the target, and the model without each level."""

from dataclasses import dataclass, field

import numpy as np

from omfml_ase.baseline import Baseline
from omfml_ase.dataset import Dataset
from omfml_ase.evaluation import evaluate
from omfml_ase.model import Model
from omfml_ase.training import train
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array
from qc_gen.base.progress import progress
from qc_gen.base.read import FrameSource


@dataclass
class Comparison:
    """One level against the target, on the `frames` that have both. A figure that they are too few for is NaN.

    Attributes
    ----------
    mean_difference
        Of the labels as they are: the level minus the target.
    values, target_values
        The labels less their mean or, for a sum over atoms, less per-element references. Total energies of different
        molecules would otherwise correlate perfectly at any level.
    correlation, spread
        Pearson's r of those two, and the standard deviation of their difference.
    """

    level: str
    frames: int
    mean_difference: float
    correlation: float
    spread: float
    values: Array = field(repr=False)
    target_values: Array = field(repr=False)


@dataclass
class Omission:
    """The model, trained again without one `level`.

    Attributes
    ----------
    expected, mae
        Its mean absolute error as estimated from the training data, and on the test frames.
    seconds
        The CPU time of that level's labels, which is saved. NaN if none is recorded.
    """

    level: str
    expected: float
    mae: float
    seconds: float


@dataclass
class Hierarchy:
    """What each cheaper level is worth. `expected` and `mae` are those of the model trained again with all levels."""

    comparisons: list[Comparison]
    omissions: list[Omission]
    expected: float
    mae: float
    seconds: float
    notes: list[str]

    def summary(self) -> dict[str, dict[str, float | None]]:
        """Level -> its figures, as plain JSON. The changes are those that leaving the level out brings."""
        found = {}
        for comparison, omission in zip(self.comparisons, self.omissions, strict=True):
            figures = {
                "frames": comparison.frames,
                "correlation": comparison.correlation,
                "mean_difference": comparison.mean_difference,
                "spread": comparison.spread,
                "expected_change": omission.expected - self.expected,
                "mae_change": omission.mae - self.mae,
                "seconds_saved": omission.seconds,
            }
            found[comparison.level] = {name: value if np.isfinite(value) else None for name, value in figures.items()}
        return found


def study_hierarchy(
    model: Model,
    data: Dataset | FrameSource,
    test: Dataset | FrameSource,
    validation: Dataset | FrameSource | None = None,
    seed: int = 0,
) -> Hierarchy:
    """Compare the model's levels, and train it again with all of them and without each.

    The other levels keep their frames, as in section 3.1.1 of the o-MFML paper. Where `data` has more labels than the
    model used, as many are drawn by `seed`. `validation` is as for `train`.
    """
    counts, forces = model.info["counts"], list(model.info["force_counts"])
    if isinstance(data, Dataset):
        data = data.select(counts, forces=forces, seed=seed)
    else:
        data = Dataset.read(data, model.property, counts, forces=forces, seed=seed)
    cheaper = data.levels[:-1]
    notes: list[str] = []
    seconds = sum(label_seconds(data, level) for level in data.levels)
    if not cheaper:
        return Hierarchy([], [], model.info["error"], evaluate(model, test).summary()["mae"], seconds, notes)

    def errors_without(omitted: str | None) -> tuple[float, float]:
        part = data.select([level for level in data.levels if level != omitted])
        options = {"method": model.info["method"], **model.info.get("options", {})}
        again = train(part, validation=validation, seed=seed, like=model, **options)
        return again.info["error"], evaluate(again, test).summary()["mae"]

    with progress("Leaving out each level", len(data.levels)) as advance:
        complete, omissions = errors_without(None), []
        for level in cheaper:
            advance(1)
            try:
                errors = errors_without(level)
            except InputError as error:  # That level alone may hold an element of the test frames.
                errors = np.nan, np.nan
                notes.append(f"The model cannot do without {level}. {error}")
            omissions.append(Omission(level, *errors, label_seconds(data, level)))
    if model.info.get("validation") and validation is None:
        notes.append("The model had a validation set, and these fits have none. Give it with --validation.")
    if np.isnan(seconds):
        notes.append("Some levels have no recorded CPU time. State it with omfml import --cost or --force-cost.")
    return Hierarchy([compare(data, level, model.baseline) for level in cheaper], omissions, *complete, seconds, notes)


def compare(data: Dataset, level: str, baseline: Baseline) -> Comparison:
    """One level against the target, both less their own fit of the `baseline`."""
    both = np.flatnonzero(data.mask(level) & data.mask(data.target))
    if not len(both):
        return Comparison(level, 0, np.nan, np.nan, np.nan, np.zeros(0), np.zeros(0))
    labels = np.column_stack([data.values[own][both].ravel() for own in (level, data.target)])
    design = np.ones((len(labels), 1)) if baseline.pooling == "dipole" else baseline.design(data.frames.take(both))
    references, _, rank, _ = np.linalg.lstsq(design, labels, rcond=1e-10)
    own, target = (labels - design @ references).T
    correlation = spread = np.nan
    if len(labels) >= rank + 2:
        spread = np.linalg.norm(own - target) / np.sqrt(len(labels) - rank)
        norms = np.linalg.norm(own), np.linalg.norm(target)
        if min(norms) > 1e-12 * np.linalg.norm(labels):  # Labels that do not vary leave only rounding.
            correlation = own @ target / np.prod(norms)
    difference = float(np.mean(labels[:, 0] - labels[:, 1]))
    return Comparison(level, len(both), difference, float(correlation), float(spread), own, target)


def label_seconds(data: Dataset, level: str) -> float:
    """The CPU time of a level's labels, with forces where they are used. NaN if it is not recorded."""
    with_forces = int(data.force_mask(level).sum())
    counts = {True: with_forces, False: int(data.mask(level).sum()) - with_forces}
    return sum(count * data.cost(level, forces) for forces, count in counts.items() if count)
