"""KRR, MFML and o-MFML (Vinod, Kleinekathöfer and Zaspel): sub-models that share one kernel and one factorization."""

from dataclasses import dataclass

import numpy as np

from omfml_ase.covariance import Gram
from omfml_ase.fit.calibration import HeldOut, calibrated_variance, choose_held_out, reach
from omfml_ase.fit.coefficients import CoefficientFit, cross_validated
from omfml_ase.fit.levels import Fit, Levels, jitter_notes
from omfml_ase.fit.likelihood import Settings
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.search import Search
from omfml_ase.fit.solver import Factor, held_out_residuals
from omfml_ase.stages import Expanded, Stage
from qc_gen.base.frames import Array, Frames


@dataclass
class SubModel:
    """KRR of one level's `labels` at the observations `rows`, which MFML adds with the sign `sign` (Eq. 7).

    Attributes
    ----------
    weights : (observations,)
    references : (baseline columns,)
        The labels are centred on these.
    held_out : (observations,)
        Its predictions with the observation's block left out; NaN where they were not computed.
    """

    level: str
    rows: Array
    labels: Array
    sign: float
    weights: Array
    references: Array
    held_out: Array


def mfml(levels: Levels, search: Search, fit: CoefficientFit | None, validation: HeldOut | None) -> Fit:
    """The sum of Eq. 6, with MFML's signs or with coefficients from `fit`. One level gives plain KRR.

    `validation` holds target-level frames with their labels as its residuals. Without it, the sub-models' held-out
    predictions at the target-level training frames take its place.
    """
    observations, settings = levels.observations, _choose_settings(levels, search)
    rows = levels.rows(levels.target)
    rows = rows[rows < observations.value_count]
    scored = rows[:0]
    if validation is None:
        # A held-out row costs a triangular solve with the largest factor. These cost a fifth of making it, or little.
        size = max(len(levels.rows(level)) for level in levels.labels)
        blocks = levels.blocks[observations.owners[rows]]
        budget = max(size // 16, int(2e10 / size**2)) * len(rows) // len(levels.rows(levels.target))
        scored = rows[choose_held_out(blocks, np.ones(len(rows)), max(budget, 32), np.random.default_rng(search.seed))]
    submodels, notes = solve_submodels(levels, settings, levels.blocks[observations.owners[scored]])
    if validation is None:
        validation = levels.held_out(scored, levels.labels[levels.target][scored])
        predictions = np.column_stack([submodel.held_out[scored] for submodel in submodels])
        if np.isnan(predictions).any():  # A sub-model that never saw a frame predicts it as it is.
            predictions = np.where(
                np.isnan(predictions), predict_each(levels, settings, submodels, validation.frames), predictions
            )
        optimism = settings.optimism
    else:
        predictions, optimism = predict_each(levels, settings, submodels, validation.frames), 1.0

    labels, signs = validation.residuals.ravel(), np.array([submodel.sign for submodel in submodels])
    coefficients, shift, residuals = signs, 0.0, labels - predictions @ signs
    if fit is not None:
        free = observations.baseline.design(validation.frames)
        free = free * (len(labels) > 4 * np.linalg.matrix_rank(free))
        coefficients, shift = np.split(fit(predictions, free, labels, signs), [len(signs)])
        residuals = cross_validated(
            fit, predictions, free, labels, signs, np.repeat(validation.blocks, observations.width)
        )
    stage = collapse(levels, settings, submodels, coefficients)
    stage.references += shift
    errors = HeldOut(validation.frames, validation.blocks, optimism * residuals.reshape(len(validation.frames), -1))
    blocks = levels.blocks[levels.frames_of(_union(submodels))]
    stage.variance = calibrated_variance(settings, stage.term.centres, blocks, errors)
    stage.reach = reach(stage.term, blocks)
    records: list[dict[str, str | int | float]] = [
        {
            "level": own.level,
            "frames": len(np.unique(observations.owners[own.rows])),
            "sign": own.sign,
            "coefficient": beta,
        }
        for own, beta in zip(submodels, coefficients.tolist(), strict=True)
    ]
    return Fit([stage], [settings], errors.mae, records, notes)


def _choose_settings(levels: Levels, search: Search) -> Settings:
    """Those of the level with the most labels, among the levels that follow the target."""
    target = levels.labels[levels.target]

    def size(level: str) -> int:
        both = ~np.isnan(levels.labels[level] + target)
        own, other = levels.labels[level][both], target[both]
        follows = abs(own @ other) >= 0.4 * np.linalg.norm(own) * np.linalg.norm(other) + 1e-12
        return len(levels.rows(level)) if follows or level == levels.target or both.sum() < 8 else 0

    level = max(levels.labels, key=size)
    rows = levels.rows(level)
    return search(levels.observations, rows, levels.observations.design(rows), levels.labels[level][rows], level)


def solve_submodels(levels: Levels, settings: Settings, held_blocks: Array) -> tuple[list[SubModel], list[str]]:
    """All sub-models, with held-out predictions in `held_blocks`, and notes on labels that were not nested.

    The two sub-models of a difference use the same observations, or their errors would not cancel. A run of levels
    whose observations are nested shares one factorization.
    """
    observations, names = levels.observations, list(levels.labels)
    solved: list[SubModel] = []
    run: list[SubModel] = []
    notes: list[str] = []

    def add(level: str, rows: Array, labels: Array, sign: float) -> None:
        design = observations.design(rows)
        references = np.linalg.lstsq(design, labels, rcond=1e-10)[0]
        blank = np.zeros(len(observations.owners))
        run.append(SubModel(level, rows, labels - design @ references, sign, blank, references, blank + np.nan))

    def finish_run() -> None:
        if run:
            notes.extend(jitter_notes(_solve_run(levels, settings, run, held_blocks), run[0].level))
            solved.extend(run)
            run.clear()

    add(names[0], levels.rows(names[0]), levels.labels[names[0]][levels.rows(names[0])], 1.0)
    for lower, level in zip(names, names[1:], strict=False):
        rows = levels.rows(level)
        below = levels.labels[lower][rows]
        missing = np.isnan(below)
        lacking = f"{len(np.unique(observations.owners[rows[missing]]))} frames of {level} lack labels of {lower}"
        if missing.mean() > 0.5:
            finish_run()
            so_far = collapse(levels, settings, solved, np.array([submodel.sign for submodel in solved]))
            below = observations.predict(Expanded([so_far]), rows)
            notes.append(f"{lacking}: the model up to that level stands in for them.")
        elif missing.any():
            rows, below = rows[~missing], below[~missing]
            notes.append(f"{lacking}: these are left out of the difference between the two.")
        if run and not np.isin(rows, run[-1].rows).all():
            finish_run()
        add(lower, rows, below, -1.0)
        add(level, rows, levels.labels[level][rows], 1.0)
    finish_run()
    return solved, notes


def solve_leading(factor: Factor, labels: Array, sizes: Array) -> tuple[Array, Array]:
    """Solve each column of `labels` (rows, fits) with the leading block of its size: the whitened labels and weights."""
    white = factor.whiten(labels) * (np.arange(len(labels))[:, None] < sizes)
    return white, factor.unwhiten(white)


def _solve_run(levels: Levels, settings: Settings, run: list[SubModel], held_blocks: Array) -> float:
    """Fill in the weights and held-out predictions of sub-models with nested rows. Gives the jitter."""
    observations = levels.observations
    depth = np.bincount(np.concatenate([submodel.rows for submodel in run]))[run[0].rows]
    rows = run[0].rows[np.argsort(-depth, kind="stable")]  # Each sub-model's rows now lead.
    factor = settings.factor(Matrices(observations, rows, settings.covariance.descriptor))
    labels = np.zeros((len(observations.owners), len(run)))
    for column, submodel in enumerate(run):
        labels[submodel.rows, column] = submodel.labels
    labels, sizes = labels[rows], np.array([len(submodel.rows) for submodel in run])
    white, weights = solve_leading(factor, labels, sizes)
    for submodel, column in zip(run, weights.T, strict=True):
        submodel.weights[rows] = column
    blocks = levels.blocks[observations.owners[rows]]
    held = np.flatnonzero(np.isin(blocks, held_blocks))
    if len(held):
        inverse = factor.inverse_columns(held)
        for size in np.unique(sizes[sizes > held[0]]):
            own, fits = held[held < size], np.flatnonzero(sizes == size)
            residuals = held_out_residuals(inverse[:size, : len(own)], white[:size, fits], blocks[own])
            for fit, residual in zip(fits, residuals.T, strict=True):
                baseline = observations.design(rows[own]) @ run[fit].references
                run[fit].held_out[rows[own]] = labels[own, fit] - residual + baseline
    return factor.jitter


def _union(submodels: list[SubModel]) -> Array:
    return np.unique(np.concatenate([submodel.rows for submodel in submodels]))


def collapse(levels: Levels, settings: Settings, submodels: list[SubModel], coefficients: Array) -> Stage:
    """A linear combination of sub-models, as one kernel sum."""
    rows = _union(submodels)
    weights = coefficients @ np.array([submodel.weights[rows] for submodel in submodels])
    references = coefficients @ np.array([submodel.references for submodel in submodels])
    return Stage(levels.target, references, [], levels.observations.term(settings.covariance, rows, weights))


def predict_each(levels: Levels, settings: Settings, submodels: list[SubModel], frames: Frames) -> Array:
    """Every sub-model's values for some frames, (frames * width, sub-models)."""
    observations, covariance, rows = levels.observations, settings.covariance, _union(submodels)
    baselines = observations.baseline.design(frames) @ np.array([submodel.references for submodel in submodels]).T
    if (rows >= observations.value_count).any():
        stages = [collapse(levels, settings, [submodel], np.ones(1)) for submodel in submodels]
        return baselines + np.column_stack([Expanded([stage])(frames).values for stage in stages])
    centres, features = observations.restrict(rows)[0].frames, covariance.descriptor.features
    matrix = Gram(covariance, centres, features(centres))(frames, features(frames))
    return baselines + matrix @ np.array([submodel.weights[rows] for submodel in submodels]).T
