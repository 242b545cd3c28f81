"""A whole run, and what it found."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omfml_ase.campaign.config import read_config
from omfml_ase.campaign.fixed import run_fixed
from omfml_ase.campaign.folder import Folder
from omfml_ase.campaign.labels import Labels
from omfml_ase.campaign.pool import Pool
from omfml_ase.evaluation import Evaluation, evaluate
from omfml_ase.model import Model
from omfml_ase.report import write_report
from omfml_ase.summary import milli
from omfml_ase.training import train
from qc_gen.base.files import PathLike
from qc_gen.base.write import write_frames
from qc_gen.workers.pool import keep_workers


@dataclass
class Outcome:
    """What a run made.

    Attributes
    ----------
    evaluation, single_level
        On the held-out frames: the model's, and that of a model of the target level's training labels alone.
    """

    model: Model
    folder: Folder
    evaluation: Evaluation
    single_level: Evaluation
    notes: list[str]

    def findings(self) -> list[str]:
        """The errors and the notes, a line each."""
        model, summary = self.model, self.evaluation.summary()
        own, alone = (milli(each["mae"], model.unit) for each in (summary, self.single_level.summary()))
        return [
            *self.notes,
            f"Held-out mean absolute error: {own}, on {summary['frames']} frames at {model.target}",
            f"With the {model.info['counts'][model.target]} {model.target} training labels alone: {alone}",
        ]

    def usage(self) -> str:
        """The lines of Python that use the model."""
        name = self.model.property
        call = "atoms.get_potential_energy()" if name == "energy" else f"atoms.calc.get_property({name!r}, atoms)"
        return (
            f"from omfml_ase import OMFMLCalculator\natoms.calc = OMFMLCalculator({str(self.folder.model)!r})\n{call}"
        )


def run(config: PathLike | Mapping[str, Any], output: PathLike | None = None) -> Outcome:
    """Carry out a config, from a TOML file or its keys, in the folder `output`. What is there already is not repeated.

    By default the folder is the file's stem and ``-run``, in the current folder.
    """
    settings = read_config(config)
    folder = Folder(output or f"{'omfml' if isinstance(config, Mapping) else Path(config).stem}-run", settings)
    labels = Labels(folder, settings)
    with keep_workers():
        result = run_fixed(Pool(labels, settings), settings)
    failed = Counter(level for _, level in labels.failures)
    notes = [f"{level} failed on {count} frames; omfml status says why." for level, count in failed.items()]
    alone = train(result.data, method="krr", seed=settings.seed)
    evaluation = evaluate(result.model, result.held_out)
    outcome = Outcome(result.model, folder, evaluation, evaluate(alone, result.held_out), notes + result.notes)
    result.model.save(folder.model)
    write_frames(folder.held_out, result.held_out)
    write_report(folder.report, result.model, evaluation, result.data)
    folder.record.config = settings.model_dump(exclude_none=True)
    folder.save()
    return outcome
