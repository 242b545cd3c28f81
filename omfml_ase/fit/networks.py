"""A network as a model's stages: its heads combined as in o-MFML, with error bars and a guard from its features."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from omfml_ase.covariance import Covariance
from omfml_ase.descriptors.base import Descriptor
from omfml_ase.fit.calibration import HeldOut, calibrated_variance, reach
from omfml_ase.fit.coefficients import CoefficientFit, cross_validated, free_columns
from omfml_ase.fit.levels import Fit, Levels
from omfml_ase.fit.likelihood import Settings
from omfml_ase.kernels import KERNELS
from omfml_ase.nn.options import NetworkOptions
from omfml_ase.stages import Stage
from omfml_ase.term import Readout
from qc_gen.base.errors import import_extra
from qc_gen.base.frames import Array, Frames

_CENTRES, _PROBES = 128, 2048
_NOISE = 1e-3  # Of the kernel on the features, which only says how far a frame is from the training frames.
_MIN_SHARED = 8  # Held-out frames with labels at two levels, to tell how their errors go together.


@dataclass
class Networks:
    """Which network to train. `fractions` are as from `fractions_of`."""

    representation: str
    pooling: str
    options: NetworkOptions
    fractions: Array | None
    seed: int
    _finished = False

    def tidy(self) -> None:
        """Remove the checkpoint of a finished training, once the model is made."""
        if self._finished and self.options.checkpoint:
            Path(self.options.checkpoint).unlink(missing_ok=True)

    def fit(
        self, levels: Levels, names: list[str], combine: CoefficientFit | None = None, validation: HeldOut | None = None
    ) -> tuple[Fit, Array]:
        """A stage for each of the levels `names`, and their residuals (levels, frames), NaN but where held out.

        `combine` makes the last level a sum over all heads, fitted to the `validation` set or to the frames held out.
        """
        import_extra("torch", "nn")
        from omfml_ase.nn.learning import learn

        labels, everything = np.array([levels.labels[name] for name in names]), levels.observations.frames
        everything = Frames(everything.numbers, everything.positions, everything.offsets)
        used = np.flatnonzero(~np.isnan(labels).all(axis=0))
        fractions = None if self.fractions is None else self.fractions[everything.atom_indices(used)]
        data = everything.take(used), dict(zip(names, labels[:, used], strict=True)), fractions, levels.blocks[used]
        trained = learn(*data, self.representation, self.pooling, self.options, self.seed)
        self._finished = trained.finished
        network, held, fitted = trained.network, used[trained.held], np.delete(used, trained.held)

        features, residuals = network.features(everything.take(held)), np.full_like(labels, np.nan)
        readouts = np.eye(len(names), features.shape[1])
        shifts = np.zeros((len(names), len(levels.references[names[0]])))
        residuals[:, held] = labels[:, held] - readouts @ features.T
        scored = np.flatnonzero(~np.isnan(residuals[-1]))
        known = validation or levels.held_out(scored, labels[-1, scored])
        if combine and len(names) > 1 and len(np.unique(known.blocks)) > 4 * len(names):
            heads = network.features(known.frames) if validation else features[np.isin(held, scored)]
            design = free_columns(levels.observations.baseline.design(known.frames))
            problem = heads[:, : len(names)], design, known.residuals[:, 0], np.eye(len(names))[-1]
            readouts[-1, : len(names)], shifts[-1] = np.split(combine(*problem), [len(names)])
            residuals[-1, held] = (
                labels[-1, held] - features @ readouts[-1] - levels.observations.design(held) @ shifts[-1]
            )
            if not validation:
                residuals[-1, scored] = cross_validated(combine, *problem, known.blocks)
        error = float(np.nanmean(np.abs(residuals[-1])))
        coefficients: list[dict[str, str | int | float]] = [
            {"level": name, "frames": int((~np.isnan(own[fitted])).sum()), "coefficient": float(coefficient)}
            for name, own, coefficient in zip(names, labels, readouts[-1], strict=False)
        ]

        chosen = np.random.default_rng(self.seed).permutation(fitted)
        centres, blocks = everything.take(chosen[:_CENTRES]), levels.blocks[chosen[:_CENTRES]]
        settings, term, farthest = _surroundings(network, centres, blocks, everything.take(chosen[:_PROBES]))
        stages = []
        for index, link in reversed(list(enumerate(_links(residuals)))):
            residuals[index] -= link * residuals[index - 1] if link else 0.0
            rows = np.flatnonzero(~np.isnan(residuals[index]))
            variance = calibrated_variance(settings, centres, blocks, levels.held_out(rows, residuals[index, rows]))
            own = replace(term, linear=readouts[index] - link * readouts[index - 1])
            stages.append(Stage(names[index], shifts[index], [*[0.0] * index, link][1:], own, variance, farthest))
        fit = Fit(stages[::-1], [settings] * len(names), error, coefficients, trained.notes, network=trained.record)
        return fit, residuals


def _links(residuals: Array) -> list[float]:
    """How much of each level's error follows from that of the level before.

    A stage is that much of the earlier stage plus the rest of its head. This changes no prediction, but lets a label
    that is given for the earlier level correct the later one.
    """
    links = [0.0]
    for earlier, later in pairwise(residuals):
        both = ~np.isnan(earlier + later)
        square = earlier[both] @ earlier[both]
        links.append(float(earlier[both] @ later[both] / square) if square and both.sum() >= _MIN_SHARED else 0.0)
    return links


def _surroundings(
    network: Descriptor, centres: Frames, blocks: Array, probes: Frames
) -> tuple[Settings, Readout, float | None]:
    """A kernel on the network's features, a term with it that is zero so far, and the guard's reach."""
    features = network.features(probes)
    width = 2 * float(np.linalg.norm(features.std(axis=0))) or 1.0
    settings = Settings(Covariance(network, KERNELS["matern32"], width, pooling="average"), _NOISE, _NOISE)
    term = Readout(settings.covariance, centres, np.zeros((len(centres), 1)), linear=np.zeros(features.shape[1]))
    # Learned features have heavy tails, which the few centres do not show.
    usual = reach(term, blocks)
    return settings, term, usual and max(usual, 6 * float(term(probes, features)[2].max()))
