"""KRR, MFML and o-MFML (Vinod, Kleinekathöfer and Zaspel): linear combinations of sub-models with one kernel."""

from dataclasses import replace

import numpy as np

from omfml_ase.fit.calibration import HeldOut, calibrated_variance, choose_held_out, reach
from omfml_ase.fit.coefficients import CoefficientFit, cross_validated, free_columns
from omfml_ase.fit.levels import Fit, Levels
from omfml_ase.fit.likelihood import Settings
from omfml_ase.fit.search import Search
from omfml_ase.fit.submodels import SharedKernel, SubModel, signs_of, stacked, submodels_of
from qc_gen.base.frames import Array
from qc_gen.base.progress import progress

_HELD_ROWS = 1024  # Residuals of so many rows, or of an eighth of a larger matrix, cost little beside its factor.


def mfml(levels: Levels, search: Search, fit: CoefficientFit | None, validation: HeldOut | None) -> Fit:
    """The sum of Eq. 6, with MFML's signs or with coefficients from `fit`. One level gives plain KRR.

    `validation` holds target-level frames with their labels as its residuals. Without it, the sub-models' held-out
    predictions at the target-level training frames take its place.
    """
    settings = choose_settings(levels, search)
    kernel, (submodels, notes) = SharedKernel(levels, settings), submodels_of(levels)
    scored = np.zeros(0, dtype=int) if validation else scored_rows(levels, search.seed, fit is not None)
    with progress("Fitting the sub-models", None):
        notes += kernel.solve([submodels], kernel.blocks[scored])
        if validation is None:
            validation = levels.held_out(scored, levels.labels[levels.target][scored])
            predictions, optimism = held_out_predictions(kernel, submodels, scored), settings.optimism
        else:
            predictions, optimism = kernel.predict(submodels, validation.frames), 1.0
        coefficients, shift, residuals = _combine(levels, fit, predictions, signs_of(submodels), validation)
        errors = replace(validation, residuals=optimism * residuals.reshape(validation.residuals.shape))
        stage, blocks = kernel.collapse(submodels, coefficients), levels.blocks[levels.frames_of(stacked(submodels)[0])]
        stage.references += shift
        stage.variance = calibrated_variance(settings, stage.term.centres, blocks, errors)
        stage.reach = reach(stage.term, blocks)
    owners = levels.observations.owners
    records: list[dict[str, str | int | float]] = [
        {"level": own.level, "frames": len(np.unique(owners[own.rows])), "sign": own.sign, "coefficient": beta}
        for own, beta in zip(submodels, coefficients.tolist(), strict=True)
    ]
    return Fit([stage], [settings], errors.mae, records, notes)


def choose_settings(levels: Levels, search: Search) -> Settings:
    """Those of the level with the most labels, among the levels that follow the target."""
    target = levels.labels[levels.target]

    def size(level: str) -> int:
        both = ~np.isnan(levels.labels[level] + target)
        own, other = levels.labels[level][both], target[both]
        follows = abs(own @ other) >= 0.4 * np.linalg.norm(own) * np.linalg.norm(other) + 1e-12
        return len(levels.rows(level)) if follows or level == levels.target or both.sum() < 8 else 0

    level = max(levels.labels, key=size)
    rows = levels.rows(level)
    search = replace(search, earlier={level: search.earlier.get(levels.target, {})})  # A model files it so.
    return search(levels.observations, rows, levels.observations.design(rows), levels.labels[level][rows], level)


def scored_rows(levels: Levels, seed: int, for_coefficients: bool) -> Array:
    """The target's value observations that stand in for a validation set: all, or whole blocks of a large set."""
    observations, target = levels.observations, levels.rows(levels.target)
    blocks = levels.blocks[observations.owners]
    largest = max(map(levels.rows, levels.labels), key=len)
    rows = np.union1d(largest[np.isin(blocks[largest], blocks[target])], target)
    budget = max(_HELD_ROWS, len(largest) // 8)
    rows = rows[choose_held_out(blocks[rows], np.ones(len(rows)), budget, np.random.default_rng(seed))]
    scored = target[np.isin(target, rows) & (target < observations.value_count)]
    if len(rows) > 2 * budget and not for_coefficients:  # One long stretch of a trajectory shows the error.
        return scored[blocks[scored] == np.bincount(blocks[scored]).argmax()]
    return scored


def held_out_predictions(kernel: SharedKernel, submodels: list[SubModel], scored: Array) -> Array:
    """The sub-models' (scored rows, sub-models) predictions, each without the row's block."""
    observations = kernel.observations
    predictions = np.full((len(submodels), len(observations.owners)), np.nan)
    for own, column in zip(submodels, predictions, strict=True):
        column[own.rows] = np.asarray(own.labels) - own.residuals
    predictions = predictions[:, scored].T
    unseen = np.isnan(predictions)
    if unseen.any():  # A sub-model that never saw a frame predicts it as it is.
        frames = observations.frames.take(observations.owners[scored[:: observations.width]])
        predictions[unseen] = kernel.predict(submodels, frames)[unseen]
    return predictions


def _combine(
    levels: Levels, fit: CoefficientFit | None, predictions: Array, signs: Array, validation: HeldOut
) -> tuple[Array, Array | float, Array]:
    """The coefficients, the change in the references that goes with them, and residuals from outside their fit."""
    labels = validation.residuals.ravel()
    if fit is None:
        return signs, 0.0, labels - predictions @ signs
    free = free_columns(levels.observations.baseline.design(validation.frames))
    coefficients, shift = np.split(fit(predictions, free, labels, signs), [len(signs)])
    blocks = np.repeat(validation.blocks, levels.observations.width)
    return coefficients, shift, cross_validated(fit, predictions, free, labels, signs, blocks)
