"""A network as a model's stage: its heads combined as in o-MFML, with error bars and a guard from its features."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from omfml_ase.covariance import Covariance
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

_CENTRES, _PROBES = 256, 2048
_NOISE = 1e-3  # Of the kernel on the features, which only says how far a frame is from the training frames.


@dataclass
class NetworkFit(Fit):
    """A fit that holds a network, with a `record` of its training for the model's `info`."""

    record: dict[str, Any] = field(kw_only=True)


@dataclass
class Networks:
    """Which network to train. `fractions` are as from `fractions_of`."""

    representation: str
    pooling: str
    options: NetworkOptions
    fractions: Array | None
    seed: int

    def fit(
        self, levels: Levels, names: list[str], combine: CoefficientFit | None = None, validation: HeldOut | None = None
    ) -> tuple[NetworkFit, Array]:
        """A model of the last of the levels `names`, and its residuals (frames,), NaN but for those held out.

        The coefficients and the error come from the `validation` set, or else from the frames held out.
        """
        import_extra("torch", "nn")
        from omfml_ase.nn.learning import learn

        used = np.flatnonzero(np.any([~np.isnan(levels.labels[name]) for name in names], axis=0))
        labels, blocks = {name: levels.labels[name][used] for name in names}, levels.blocks[used]
        everything = levels.observations.frames
        frames = Frames(everything.numbers, everything.positions, everything.offsets).take(used)
        fractions = None if self.fractions is None else self.fractions[everything.atom_indices(used)]
        trained = learn(frames, labels, fractions, blocks, self.representation, self.pooling, self.options, self.seed)
        fitted = np.setdiff1d(np.arange(len(frames)), trained.held)
        scored = used[trained.held[~np.isnan(labels[names[-1]][trained.held])]]
        held = validation or levels.held_out(scored, levels.labels[names[-1]][scored])

        features = trained.network.features(held.frames)
        heads, wanted, signs = features[:, : len(names)], held.residuals.ravel(), np.eye(len(names))[-1]
        design = free_columns(levels.observations.baseline.design(held.frames))
        linear, shift, residuals = np.zeros(features.shape[1]), np.zeros(design.shape[1]), wanted - heads @ signs
        linear[: len(names)] = signs
        if combine and len(names) > 1 and len(np.unique(held.blocks)) > 2 * len(names):
            linear[: len(names)], shift = np.split(combine(heads, design, wanted, signs), [len(names)])
            residuals = cross_validated(combine, heads, design, wanted, signs, held.blocks)
        errors = replace(held, residuals=residuals[:, None])

        chosen = np.random.default_rng(self.seed).permutation(fitted)[:_CENTRES]
        centres = frames.take(chosen)
        width = 2 * float(np.linalg.norm(trained.network.features(centres).std(axis=0))) or 1.0
        settings = Settings(Covariance(trained.network, KERNELS["matern32"], width, pooling="average"), _NOISE, _NOISE)
        term = Readout(settings.covariance, centres, np.zeros((len(centres), 1)), linear=linear)
        variance = calibrated_variance(settings, centres, blocks[chosen], errors)
        # Learned features have heavy tails, which the few centres do not show.
        probes = frames.take(np.arange(0, len(frames), 1 + len(frames) // _PROBES))
        farthest = float(term(probes, trained.network.features(probes))[2].max())
        stage = Stage(names[-1], shift, [], term, variance, max(reach(term, blocks[chosen]) or 0, 6 * farthest) or None)
        coefficients: list[dict[str, str | int | float]] = [
            {"level": name, "frames": int((~np.isnan(labels[name][fitted])).sum()), "coefficient": float(coefficient)}
            for name, coefficient in zip(names, linear, strict=False)
        ]
        by_frame = np.full(len(everything), np.nan)
        by_frame[scored] = np.nan if validation else residuals
        return NetworkFit([stage], [settings], errors.mae, coefficients, trained.notes, record=trained.record), by_frame
