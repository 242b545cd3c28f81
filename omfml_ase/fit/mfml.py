"""KRR, MFML and o-MFML (Vinod, Kleinekathöfer and Zaspel): linear combinations of sub-models with one kernel."""

from dataclasses import replace

import numpy as np

from omfml_ase.fit.calibration import HeldOut, calibrated_variance, choose_held_out, reach
from omfml_ase.fit.coefficients import CoefficientFit, cross_validated, free_columns
from omfml_ase.fit.levels import Fit, Levels
from omfml_ase.fit.likelihood import Settings, span_of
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
    target = levels.rows(levels.target)
    if validation is None and (split := levels.split(target, settings.covariance, 0)):
        scored = target[split.held & (target < levels.observations.value_count)]
    with progress("Fitting the sub-models", None):
        notes += kernel.solve([submodels], kernel.blocks[scored])
        if validation is None:
            for own in submodels:  # One that is too large for a matrix holds out only some of them.
                scored = np.setdiff1d(scored, own.rows[np.isnan(own.residuals)])
            validation = levels.held_out(scored, levels.labels[levels.target][scored])
            predictions, optimism = held_out_predictions(kernel, submodels, scored), settings.optimism
        else:
            predictions, optimism = kernel.predict(submodels, validation.frames), 1.0
        coefficients, shift, residuals = _combine(levels, fit, submodels, predictions, validation)
        if fit and len(scored):
            residuals = np.hypot(residuals, _leak(kernel, submodels, coefficients)[kernel.blocks[scored]])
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
    level = max(filter(levels.follows, levels.labels), key=lambda level: len(levels.rows(level)))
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


def optimized(
    fit: CoefficientFit, levels: Levels, submodels: list[SubModel], predictions: Array, design: Array, labels: Array
) -> tuple[Array, Array]:
    """The coefficients of o-MFML, and the change in the target's references that goes with them.

    `predictions`, the baseline's `design` and `labels` have a row for each label that they are fitted to.
    """
    coefficients, shift = np.split(
        fit(predictions, free_columns(design), labels, signs_of(submodels)), [len(submodels)]
    )
    # An element that these labels lack gets the same combination of the levels' references as the rest of the model.
    references, unseen = levels.references, span_of(design)[1]
    origin = references[submodels[0].level]
    combined = origin + coefficients @ np.array([references[own.level] - origin for own in submodels])
    return coefficients, shift + unseen @ (unseen.T @ (combined - references[levels.target]))


def _combine(
    levels: Levels, fit: CoefficientFit | None, submodels: list[SubModel], predictions: Array, validation: HeldOut
) -> tuple[Array, Array | float, Array]:
    """The coefficients, the change in the references that goes with them, and residuals from outside their fit."""
    labels, signs = validation.residuals.ravel(), signs_of(submodels)
    if fit is None:
        return signs, 0.0, labels - predictions @ signs
    design = levels.observations.baseline.design(validation.frames)
    blocks = np.repeat(validation.blocks, levels.observations.width)
    residuals = cross_validated(fit, predictions, free_columns(design), labels, signs, blocks)
    return *optimized(fit, levels, submodels, predictions, design, labels), residuals


def _leak(kernel: SharedKernel, submodels: list[SubModel], coefficients: Array) -> Array:
    """For each block, the part of the combined held-out prediction that may come from the block's own labels.

    Leaving a block out moves a sub-model's mean away from its labels. Where little can be learned, large coefficients
    read the labels back from that, and the residuals vanish though no new frame is predicted any better.
    """
    leak = np.zeros(kernel.blocks.max() + 1)
    for own, coefficient in zip(submodels, coefficients, strict=True):
        values = own.rows < kernel.observations.value_count
        sums = np.bincount(kernel.blocks[own.rows[values]], np.nan_to_num(own.residuals[values]), len(leak))
        leak += coefficient * sums / values.sum()
    return leak
