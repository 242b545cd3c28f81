"""A whole run, and what it found."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omfml_ase.campaign.config import read_config
from omfml_ase.campaign.figures import cost_figure
from omfml_ase.campaign.fixed import run_fixed
from omfml_ase.campaign.folder import Folder
from omfml_ase.campaign.labels import Labels
from omfml_ase.campaign.pool import Pool
from omfml_ase.campaign.result import row_counts
from omfml_ase.campaign.steering import Steering
from omfml_ase.evaluation import Evaluation, evaluate
from omfml_ase.model import Model
from omfml_ase.planning.curves import SCATTER
from omfml_ase.planning.goal import duration
from omfml_ase.report import write_report
from omfml_ase.summary import milli
from omfml_ase.training import train
from qc_gen.base.files import PathLike
from qc_gen.base.write import write_frames
from qc_gen.workers.pool import keep_workers

# The report trains once more per level, to show what each is worth, unless a level has more labels than this.
_MOST_STUDIED_ROWS = 3000


@dataclass
class Outcome:
    """What a run made.

    Attributes
    ----------
    evaluation, single_level
        On the held-out frames: the model's, and that of a model of the target level's training labels alone.
    seconds
        The CPU time of all the folder's labels.
    """

    model: Model
    folder: Folder
    evaluation: Evaluation
    single_level: Evaluation
    seconds: float
    notes: list[str]

    @property
    def error(self) -> float:
        """The mean absolute error on the held-out frames."""
        return self.evaluation.summary()["mae"]

    @property
    def error_range(self) -> tuple[float, float]:
        """About two standard deviations either way, for a mean over so few frames."""
        spread = math.exp(2 * math.sqrt(SCATTER / len(self.evaluation.values)))
        return self.error / spread, self.error * spread

    def findings(self) -> list[str]:
        """The notes, the cost and the errors, a line each."""
        model, figures = self.model, (self.error, *self.error_range, self.single_level.summary()["mae"])
        own, low, high, alone = (milli(figure, model.unit) for figure in figures)
        lines = [
            *self.notes,
            f"CPU time of all labels: {duration(self.seconds)}",
            f"Held-out mean absolute error: {own} (likely {low} to {high}), on {len(self.evaluation.values)} frames",
            f"With the {model.info['counts'][model.target]} {model.target} training labels alone: {alone}",
        ]
        if self.error > self.folder.record.config.get("target_error", math.inf):
            lines.append("The held-out error is above the target error. To go on, lower that or raise the budget.")
        return lines

    def usage(self) -> str:
        """The lines of Python that use the model."""
        name = self.model.property
        call = "atoms.get_potential_energy()" if name == "energy" else f"atoms.calc.get_property({name!r}, atoms)"
        return (
            f"from omfml_ase import OMFMLCalculator\natoms.calc = OMFMLCalculator({str(self.folder.model)!r})\n{call}"
        )


def run(
    config: PathLike | Mapping[str, Any], output: PathLike | None = None, say: Callable[[str], None] = lambda _: None
) -> Outcome:
    """Carry out a config, from a TOML file or its keys, in the folder `output`. What is there already is not repeated.

    By default the folder is the file's stem and ``-run``, in the current folder. `say` gets a line for each round.
    """
    settings = read_config(config)
    folder = Folder(output or f"{'omfml' if isinstance(config, Mapping) else Path(config).stem}-run", settings)
    labels = Labels(folder, settings)
    if labels.spent:
        change = f" The config has changed in {', '.join(folder.changed)}, so the model is made again."
        say(f"Resuming: {folder.path} has labels worth {duration(labels.spent)}.{change * bool(folder.changed)}")
    with keep_workers():
        result = run_fixed(Pool(labels)) if settings.levels else Steering(Pool(labels), say).run()
    failed = Counter(level for _, level in labels.failures)
    notes = [f"{level} failed on {count} frames; omfml status says why." for level, count in failed.items()]
    alone = train(result.data, method="krr", seed=settings.seed)
    own, single = (evaluate(model, result.held_out) for model in (result.model, alone))
    outcome = Outcome(result.model, folder, own, single, labels.spent, notes + result.notes)
    record, extra = folder.record, []
    if record.rounds:
        figure = cost_figure(record.rounds, outcome.seconds, outcome.error, outcome.error_range, result.model.unit)
        extra.append(("Error against cost", figure))
    result.model.save(folder.model)
    write_frames(folder.held_out, result.held_out)
    study = result.data if max(row_counts(result.model).values()) <= _MOST_STUDIED_ROWS else None
    write_report(folder.report, result.model, outcome.evaluation, study, extra)
    record.result = {"seconds": outcome.seconds, "error": outcome.error, "held_out": len(result.held_out)}
    folder.save()
    return outcome
