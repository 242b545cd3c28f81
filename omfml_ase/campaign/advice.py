"""A plan for labels that were made outside a run, and the commands that carry it out."""

import math
import shlex
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from omfml_ase.campaign.hierarchy import force_ratios, free_levels, gradient_property, parsed
from omfml_ase.dataset import Dataset
from omfml_ase.planning.costs import spent_seconds, timed_levels
from omfml_ase.planning.goal import FINEST_ERROR, NO_MORE_DIGITS, NO_MORE_FRAMES, duration, read_budget, read_error
from omfml_ase.planning.planner import Plan, Planner, require_times
from omfml_ase.summary import milli
from omfml_ase.training import train
from qc_gen.base.counts import LevelCounts
from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike
from qc_gen.base.read import as_frames
from qc_gen.base.store import is_store


@dataclass
class Advice:
    """A plan for the `data` at `path`.

    Attributes
    ----------
    present_error, unit
        Of a model of all the data.
    frames
        How many the file holds, labelled or not.
    spent
        The CPU seconds of its labels.
    """

    plan: Plan
    path: Path
    data: Dataset
    present_error: float
    unit: str
    frames: int
    spent: float
    target_error: float | None

    @property
    def reached(self) -> bool:
        """Whether the expected error meets the target, if there is one."""
        return self.plan.error <= (self.target_error or math.inf)

    def summary(self) -> dict[str, Any]:
        """As plain JSON. The frames and `seconds` include the work that is done, and `new_seconds` does not."""
        plan = self.plan
        return {
            "levels": {level: {"frames": n, "forces": level in plan.forces} for level, n in plan.counts.items()},
            "seconds": self.spent + plan.seconds,
            "error": plan.error,
            "new_seconds": plan.seconds,
            "error_range": list(plan.error_range),
            "reached": self.reached,
            "dropped": plan.dropped,
            "commands": self.commands(),
        }

    def table(self) -> list[list[str]]:
        """Each level's frames now and as planned."""
        plan, rows = self.plan, [["level", "done", "planned", "forces"]]
        for level, done in self.data.counts.items():
            own = [str(plan.counts[level]), "yes" if level in plan.forces else "no"] if level in plan.counts else None
            rows.append([level, str(done), *(own or ["not worth running", ""])])
        return rows

    def findings(self) -> list[str]:
        """The error, the time and what stands in the way, a line each."""
        plan = self.plan
        now, error, low, high = (milli(own, self.unit) for own in (self.present_error, plan.error, *plan.error_range))
        lines = [
            f"Expected mean absolute error: {error} (likely {low} to {high}); now {now}",
            f"CPU time: {duration(plan.seconds)} more, {duration(self.spent + plan.seconds)} in all",
        ]
        limit = f"{NO_MORE_FRAMES} (see --frames)" * plan.exhausted
        limit = NO_MORE_DIGITS if plan.error <= FINEST_ERROR else limit
        if self.target_error and not self.reached:
            goal = milli(self.target_error, self.unit)
            lines.append(f"The target error of {goal} is out of reach: {limit or 'the budget does not suffice'}.")
        elif limit and not self.target_error:
            lines.append(f"More time would not help: {limit}.")
        if plan.seconds > 10 * self.spent:
            lines.append("This looks far beyond the labels that there are. Carry out a part of it, and plan again.")
        return lines

    def commands(self) -> list[str]:
        """Shell commands that label and train. There are none for labels that `omfml generate` cannot add to."""
        plan, name = self.plan, self.data.property
        if not (self.path.suffix == ".db" and is_store(self.path) and all(map(parsed, plan.counts))):
            return []
        store = str(self.path.absolute() if str(self.path).startswith("-") else self.path)
        first, most = next(iter(plan.counts.items()))
        learned = [] if name == "energy" else ["--property", name]

        def generate(source: str, counts: dict[str, int]) -> list[list[str]]:
            words = {level: ["--level", f"{level}:{count}"] for level, count in counts.items()}
            forces, options = [level for level in counts if level in plan.forces], [[*learned, *chain(*words.values())]]
            if forces and (label := gradient_property(name)):
                options.insert(0, ["--property", label, *chain(*(words[level] for level in forces))])
            else:
                options[0] += [word for level in forces for word in ("--forces", level)]
            return [["generate", source, *own, "-o", store] for own in options]

        commands = generate(store, plan.counts)
        if (more := most - self.frames) > 0:
            commands = [generate("more.xyz", {first: more})[0], *commands]
        commands.append(["train", store, *learned, *(word for level in plan.counts for word in ("--level", level))])
        return [shlex.join(["omfml", *command]) for command in commands]

    def instructions(self) -> list[str]:
        """The `commands`, with what to do before them; or why there are none."""
        if not (commands := self.commands()):
            return [
                f"{self.path} is not a store that omfml generate can add to. Compute the missing labels as you did "
                "these, each level on the frames of all later ones."
            ]
        more = max(self.plan.counts.values()) - self.frames
        first = f"sample {more} new frames into more.xyz, with another --seed than before, and then " * (more > 0)
        return [f"To carry it out, {first}run:", "", *(f"    {command}" for command in commands)]


def advise(
    source: PathLike,
    *,
    budget: float | str | None = None,
    target_error: float | str | None = None,
    property: str | None = None,
    levels: LevelCounts | None = None,
    forces: bool = True,
    frames: int | None = None,
    seed: int = 0,
) -> Advice:
    """Plan from the labels and their recorded times in a store or a file of labelled frames.

    Parameters
    ----------
    budget, target_error
        One or both. The budget is CPU time for new labels: those that are there cost nothing.
    property, levels, seed
        As for `Dataset.read`.
    forces
        Whether levels may get forces.
    frames
        The most that a level can get. By default those of the file if it has unlabelled ones, else any number.
    """
    if budget is None and target_error is None:
        raise InputError("There is nothing to plan for. Give --budget TIME, --target-error E, or both.")
    seconds = math.inf if budget is None else read_budget(budget)
    error = None if target_error is None else read_error(target_error)
    given = as_frames(source)
    data = Dataset.read(given, property, levels, forces=forces, seed=seed)
    require_times(data)
    timed = timed_levels(given)
    spare = not np.any(
        [given.has(f"{kind}@{level}") for level in timed for kind in ("seconds", data.property)], axis=0
    ).all()
    most = frames or (len(given) if spare else math.inf)
    model = train(data, method="cokriging", seed=seed)
    ratios = force_ratios(data.levels, data.property, given.open_shell)
    planner = Planner(
        data, model, free_levels(data.levels, data.property), ratios, lambda _, own: most if forces or not own else 0
    )
    spent = spent_seconds(given, free_levels(timed, "energy"))
    return Advice(
        planner.plan(seconds, error or 0.0),
        Path(source),
        data,
        planner.present_error,
        model.unit,
        len(given),
        spent,
        error,
    )
