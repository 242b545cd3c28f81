"""A model with fewer centres: each kernel sum is fitted again, to its own values and gradients."""

from dataclasses import replace

import numpy as np

from omfml_ase.baseline import Baseline
from omfml_ase.fit.calibration import reach
from omfml_ase.fit.capacity import exact_rows
from omfml_ase.fit.large import LargeFit, Split
from omfml_ase.fit.likelihood import Settings
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.observations import Observations
from omfml_ase.model import Model
from omfml_ase.stages import Expanded, Stage
from omfml_ase.summary import milli
from omfml_ase.term import Readout
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array

MIN_CENTRES = 8
_DEFAULT_LOSS = 0.4  # Of the expected error. In squares, it adds 8%.
_NOISE = 1e-10  # The labels are exact. This only keeps the weights, and so the rounding in their sum, small.
_FRAMES_PER_CENTRE, _MIN_FRAMES = 12, 320  # A fit to more frames than these is no better.


def compress(model: Model, *, centres: int | None = None, loss: float | None = None, seed: int = 0) -> Model:
    """A faster copy of the model. ``info["loss"]`` is the mean absolute change in its values, at frames left out.

    Parameters
    ----------
    centres
        The most frames that a level keeps.
    loss
        Or the change to accept, in the model's unit. By default, one that adds under 10% to the expected error.
    """
    if centres is not None and loss is not None:
        raise InputError("Both the centres and the loss are given, and each fixes the other. Give one of them.")
    if centres is not None and centres < MIN_CENTRES:
        raise InputError(f"{centres} centres are too few. Give at least {MIN_CENTRES}.")
    if loss is not None and not loss > 0:
        raise InputError(f"The loss is {loss}. Give a number above 0, in {model.unit}.")
    parts = Expanded(model.stages).parts
    weights = {stage.level: abs(weight) for stage, weight in parts if not isinstance(stage.term, Readout)}
    if not weights:
        raise InputError("The model is a network, which has no centres to shed. Train it with fewer --features.")
    allowed, total, stages = (loss or _DEFAULT_LOSS * model.info["error"]) ** 2, 0.0, list(model.stages)
    largest_first = sorted(range(len(stages)), key=lambda index: -len(stages[index].term.centres))
    for index in largest_first:
        stage = stages[index]
        if stage.level not in weights or len(stage.term.centres) < 1.25 * (centres or 2 * MIN_CENTRES):
            continue
        # A level that the others take as a feature matters even where its own weight is small.
        copier, weight = _Copier(stage, model.baseline, seed), max(weights[stage.level], 1.0)
        for count in [centres] if centres else copier.counts():
            smaller, change = copier(count)
            if centres or total + (weight * change) ** 2 <= allowed:
                stages[index], total = smaller, total + (weight * change) ** 2
                break
    before, after = (sum(len(stage.term.centres) for stage in own) for own in (model.stages, stages))
    note = f"Compressed from {before} to {after} centres, which changes its values by {milli(total**0.5, model.unit)}."
    info = model.info | {
        "error": float(np.sqrt(model.info["error"] ** 2 + total)),
        "loss": total**0.5,
        "notes": [*model.info["notes"], note if after < before else "No level could be compressed as asked."],
    }
    return replace(model, stages=stages, info=info)


class _Copier:
    """Makes smaller copies of a stage. Where the kernel allows it, a centre also carries a weight per coordinate."""

    def __init__(self, stage: Stage, baseline: Baseline, seed: int) -> None:
        covariance, frames = stage.term.covariance, stage.term.centres
        # Twice the weights that the stage has are enough to copy it.
        enough = 2 * (
            stage.term.weights.size + (0 if stage.term.slopes is None else np.count_nonzero(stage.term.slopes))
        )
        sloped = covariance.smooth and covariance.kernel.order != 1 and covariance.width == 1
        sloped &= stage.term.slopes is not None or bool(enough >= MIN_CENTRES * 3 * frames.sizes.mean())
        self.stage, self.seed, self.observations = stage, seed, Observations(frames, baseline, sloped)
        own = Expanded([replace(stage, coefficients=[])])(frames, forces=sloped)
        labels = self.observations.labels(own.values, own.forces)
        self.rows = np.flatnonzero(~np.isnan(labels))
        self.labels, self.per_frame = labels[self.rows], len(self.rows) / len(frames)
        self.most = min(int(enough), exact_rows(self.observations, self.rows, covariance, None))

    def counts(self) -> Array:
        """Numbers of centres to try, ascending, each worth the loss in speed."""
        most = min(self.most / self.per_frame, len(self.observations.frames) / 2)
        counts = (most / 2 ** np.arange(5.0)[::-1]).astype(int)
        return counts[counts >= MIN_CENTRES]

    def __call__(self, count: int) -> tuple[Stage, float]:
        """The stage on up to `count` centres, and the mean absolute change in its values."""
        observations, stage, covariance = self.observations, self.stage, self.stage.term.covariance
        frames, size = np.arange(len(observations.frames)), min(int(count * self.per_frame), self.most)
        wanted = max(_MIN_FRAMES, _FRAMES_PER_CENTRE * size / self.per_frame)
        used = np.random.default_rng(self.seed).permutation(frames)[observations.owners[self.rows]] < wanted
        rows = self.rows[used]
        split = Split.of(observations.owners[rows], frames, np.ones(len(frames)), size, self.seed, count)
        settings = Settings(covariance, _NOISE, _NOISE * float(np.mean(np.square(covariance.factor))))
        factor = settings.factor(Matrices(observations, rows[split.core], covariance.descriptor))
        fit = LargeFit(observations, settings, factor, rows, split, inducing=True)
        weights, residuals = fit.solve(self.labels[used])
        term = observations.term(covariance, fit.centres, weights)
        changes = residuals[fit.held < observations.value_count]
        variance = stage.variance and replace(stage.variance, floor=stage.variance.floor + float(np.mean(changes**2)))
        own = max(reach(term, np.arange(len(term.centres))) or 0.0, stage.reach or 0.0)
        return replace(stage, term=term, variance=variance, reach=stage.reach and own), float(np.abs(changes).mean())
