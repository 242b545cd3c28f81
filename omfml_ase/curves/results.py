"""The points of learning curves, as objects, as a table, and as files."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omfml_ase.predictions import as_text
from qc_gen.base.files import PathLike, writing_text
from qc_gen.base.frames import Array

METHOD_NAMES = {"krr": "KRR", "mfml": "MFML", "omfml": "o-MFML", "cokriging": "Co-kriging", "nn": "Network"}


@dataclass
class Point:
    """One method on one set of counts.

    Attributes
    ----------
    counts
        Level -> frames, cheapest first.
    validation
        The target-level labels that it used besides those.
    seconds
        The CPU time of all these labels. NaN if some level has none recorded.
    errors : (draws,)
        The mean absolute error on the test frames, for each draw.
    """

    method: str
    counts: dict[str, int]
    validation: int
    seconds: float
    errors: Array

    @property
    def baseline(self) -> str:
        """The cheapest level."""
        return next(iter(self.counts))

    @property
    def samples(self) -> int:
        """The training frames of the target."""
        return list(self.counts.values())[-1]

    @property
    def mae(self) -> float:
        """The mean over the draws."""
        return float(self.errors.mean())

    @property
    def spread(self) -> float:
        """The standard deviation over the draws; NaN for one draw."""
        return float(self.errors.std(ddof=1)) if len(self.errors) > 1 else np.nan


@dataclass
class Curves:
    """Learning curves of one property, with its `levels` cheapest first, and `notes` on how they were made."""

    levels: list[str]
    unit: str
    points: list[Point]
    notes: list[str]

    def lines(self) -> dict[tuple[str, str], list[Point]]:
        """(Method, baseline) -> its points by rising size. Baselines nearest the target come first."""
        found: dict[tuple[str, str], list[Point]] = {}
        for point in sorted(self.points, key=lambda own: (list(METHOD_NAMES).index(own.method), len(own.counts))):
            found.setdefault((point.method, point.baseline), []).append(point)
        return found

    def table(self) -> list[list[str]]:
        """Mean errors in thousandths of the unit: a row for each curve, and a column for each target size."""
        sizes = sorted({point.samples for point in self.points})
        rows = [["Method, from baseline", *map(str, sizes)]]
        for (method, baseline), points in self.lines().items():
            errors = {point.samples: f"{float(f'{1000 * point.mae:.3g}'):g}" for point in points}
            name = METHOD_NAMES[method] + f", {baseline}" * (method != "krr")
            rows.append([name, *(errors.get(size, "") for size in sizes)])
        return rows

    def write_csv(self, path: PathLike) -> None:
        """One row per point, in eV and seconds, with the count of each level and the error of each draw."""
        header = ["method", "baseline", "target_samples", "validation_samples", "seconds", "mae", "mae_std"]
        header += [f"samples@{level}" for level in self.levels]
        header += [f"mae_draw_{draw}" for draw in range(len(self.points[0].errors))]
        with writing_text(path) as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(header)
            for own in (point for points in self.lines().values() for point in points):
                numbers = [own.samples, own.validation, own.seconds, own.mae, own.spread]
                numbers += [*(own.counts.get(level, 0) for level in self.levels), *own.errors.tolist()]
                writer.writerow([own.method, as_text(own.baseline), *("" if np.isnan(x) else x for x in numbers)])

    def save(self, path: PathLike, format: str = "png") -> list[Path]:
        """Write the CSV file `path`, and beside it the figures, whose names begin as its does. Gives the paths."""
        from omfml_ase.curves.figures import curve_figures
        from omfml_ase.plotting import save_figure

        paths = [Path(path)]
        self.write_csv(path)
        for name, figure in curve_figures(self).items():
            paths.append(paths[0].with_name(f"{paths[0].stem}-{name}.{format}"))
            save_figure(figure, paths[-1])
        return paths
