"""Co-kriging: each level is a regression on the composition and on cheaper levels, plus a kernel model of the rest."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from omfml_ase.descriptors.hinted import HINT
from omfml_ase.descriptors.pairs import PairDistances
from omfml_ase.fit.calibration import calibrated_variance, choose_held_out, reach, rescaled
from omfml_ase.fit.candidates import hinted
from omfml_ase.fit.levels import Fit, Levels, jitter_notes
from omfml_ase.fit.likelihood import Regression, Settings, span_of
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.search import Search
from omfml_ase.fit.solver import Factor, held_out_residuals
from omfml_ase.stages import Expanded, Stage
from qc_gen.base.frames import Array

_CONFIDENCE = 0.99  # That a coefficient is not zero, for its level to be kept as a regressor.
_TRUST = 32  # The levels' own errors, taken as independent, count for as much as this many target-level frames.


@dataclass
class _Fitted:
    """A stage with its held-out residuals (observations,), NaN where there is none, and their mean squares."""

    stage: Stage
    settings: Settings
    residuals: Array
    mae: float
    mse: float
    force_mse: float
    notes: list[str]


def cokriging(levels: Levels, search: Search) -> Fit:
    """Fit every level in turn, those with the most frames first and the target last."""
    count = levels.observations.value_count
    cheaper = [level for level in levels.labels if level != levels.target]
    fitted: list[_Fitted] = []
    for level in [*sorted(cheaper, key=lambda level: np.isnan(levels.labels[level][:count]).sum()), levels.target]:
        if len(fitted) == 1:
            search = _with_hints(levels, fitted[0], search)
        fitted.append(_fit_level(levels, level, fitted, search))
    stages = [own.stage for own in fitted]
    weights = {stage.level: weight for stage, weight in Expanded(stages).parts}
    error, factor = _total_error(
        levels, [(own, weights[own.stage.level]) for own in fitted if own.stage.level in weights]
    )
    for stage in stages:
        stage.variance = stage.variance and rescaled(stage.variance, factor)
    coefficients: list[dict[str, str | int | float]] = [
        {"level": stage.level, "on": earlier.level, "coefficient": coefficient}
        for stage in stages
        for earlier, coefficient in zip(stages, stage.coefficients, strict=False)
        if coefficient
    ]
    notes = [note for own in fitted for note in own.notes]
    if unused := [level for level in cheaper if level not in weights]:
        notes.append(f"Not used, since they add nothing to the other levels: {', '.join(unused)}.")
    shares = {own.stage.level: {"weight": weights.get(own.stage.level, 0.0), "mae": own.mae} for own in fitted}
    return Fit(stages, [own.settings for own in fitted], error, coefficients, notes, shares)


def _with_hints(levels: Levels, first: _Fitted, search: Search) -> Search:
    """For an intensive property of different molecules, later levels get the first one's value as a feature."""
    observations, covariance = levels.observations, first.settings.covariance
    one_molecule = isinstance(covariance.descriptor, PairDistances) or not covariance.descriptor.builtin
    if covariance.pooling != "average" or one_molecule or search.sigma is not None:
        return search
    values = _regressors(levels, [first], np.arange(observations.value_count))[0][:, 0]
    if first.mse > 0.5 * values.var():  # A value that cannot be predicted is no help at prediction.
        return search
    observations.frames = replace(observations.frames, info={HINT: values - first.stage.references[0]})
    return replace(search, candidates=[hinted(own, observations.frames) for own in search.candidates])


def _fit_level(levels: Levels, level: str, earlier: list[_Fitted], search: Search) -> _Fitted:
    observations, rows = levels.observations, levels.rows(level)
    owners = observations.owners[rows]
    on_target = ~np.isnan(levels.labels[levels.target][owners * observations.width])
    held = choose_held_out(
        levels.blocks[owners], on_target, max(1500, len(rows) // 8), np.random.default_rng(search.seed)
    )
    order = np.lexsort((owners, held))  # Residuals of the last rows are the cheapest.
    rows, held = rows[order], held[order]
    labels, design = levels.labels[level][rows], observations.design(rows)
    directions = span_of(design)[0]
    design = design @ directions
    regressors, stood_in = _regressors(levels, earlier, rows)
    used = _usable(regressors, design, labels)
    # A few stand-ins among true labels are outliers: they take no part in the choice, and count as noisy in the fit.
    holes = stood_in[:, used].any(axis=1)
    holes &= holes.mean() <= 0.5 and len(np.unique(observations.owners[rows[~holes]])) >= 8
    columns = np.hstack([design, regressors[:, used]])
    settings = search(observations, rows[~holes], columns[~holes], labels[~holes], level)
    matrices = Matrices(observations, rows, settings.covariance.descriptor)
    more_noise = np.zeros(len(rows))
    if holes.any():
        whole = settings.factor(Matrices(observations, rows[~holes], settings.covariance.descriptor))
        seen = span_of(columns[~holes])[0]
        first = Regression(whole, columns[~holes] @ seen, labels[~holes])
        errors = np.array([np.where(matrices.is_gradient, earlier[m].force_mse, earlier[m].mse) for m in used]).T
        more_noise = (
            (stood_in[:, used] * errors) @ (seen @ first.coefficients)[design.shape[1] :] ** 2 / first.amplitude
        )
    factor = settings.factor(matrices, more_noise)
    regression, used = _pruned(factor, design, regressors, used, labels)

    coefficients = np.zeros(len(earlier))
    coefficients[used] = regression.coefficients[design.shape[1] :]
    term = observations.term(settings.covariance, rows, regression.weights)
    stage = Stage(level, directions @ regression.coefficients[: design.shape[1]], coefficients.tolist(), term)
    residuals = np.full(len(observations.owners), np.nan)
    residuals[rows[held]] = settings.optimism * _held_out(
        factor, regression, held, levels.blocks[observations.owners[rows]]
    )
    notes = jitter_notes(factor.jitter, level)
    del factor, matrices
    scored = held & ~holes if (held & ~holes).any() else held
    values, gradients = (
        rows[scored & kind] for kind in (rows < observations.value_count, rows >= observations.value_count)
    )
    errors_at, blocks = levels.held_out(values, residuals[values]), levels.blocks[levels.frames_of(rows)]
    stage.variance, stage.reach = calibrated_variance(settings, term.centres, blocks, errors_at), reach(term, blocks)
    if missing := len(np.unique(observations.owners[rows[stood_in[:, used].any(axis=1)]])):
        notes.append(f"{level}: cheaper levels' models stand in for their missing labels on {missing} frames.")
    # Without forces of its own, a model's gradient errs by about its value's error over a tenth of an Angstrom.
    force_mse = float(np.mean(residuals[gradients] ** 2)) if len(gradients) else errors_at.mse / 0.1**2
    return _Fitted(stage, settings, residuals, errors_at.mae, errors_at.mse, force_mse, notes)


def _regressors(levels: Levels, earlier: list[_Fitted], rows: Array) -> tuple[Array, Array]:
    """The earlier levels' labels (rows, levels), and a mask of the frames where their models had to stand in."""
    owners = levels.observations.owners[rows]
    regressors, stood_in = np.empty((len(rows), len(earlier))), np.empty((len(rows), len(earlier)), dtype=bool)
    for index, own in enumerate(earlier):
        regressors[:, index] = levels.labels[own.stage.level][rows]
        stood_in[:, index] = missing = np.isin(owners, owners[np.isnan(regressors[:, index])])
        if missing.any():
            model = Expanded([fitted.stage for fitted in earlier[: index + 1]])
            regressors[missing, index] = levels.observations.predict(model, rows[missing])
    return regressors, stood_in


def _usable(regressors: Array, design: Array, labels: Array) -> list[int]:
    """The regressors that are independent, and as many as the labels can carry: those most like the labels."""
    both = np.column_stack([regressors, labels])
    both -= design @ np.linalg.lstsq(design, both)[0]
    norms = np.linalg.norm(both, axis=0)
    both /= norms + 1e-300
    used: list[int] = []
    for index in np.argsort(-np.abs(both[:, -1] @ both[:, :-1]), kind="stable"):
        independent = np.linalg.svd(both[:, [*used, index]], compute_uv=False)[-1] > 1e-5
        if independent and norms[index] > 1e-9 and len(used) < (len(labels) - design.shape[1] - 1) // 3:
            used.append(int(index))
    return used


def _pruned(
    factor: Factor, design: Array, regressors: Array, used: list[int], labels: Array
) -> tuple[Regression, list[int]]:
    """The regression after dropping, weakest first, the levels whose coefficients could be chance."""
    used = list(used)
    while True:
        regression = Regression(factor, np.hstack([design, regressors[:, used]]), labels)
        significance = regression.significance[design.shape[1] :]
        if not used or significance.min() > stdtrit(regression.freedom, _CONFIDENCE):
            return regression, used
        used.pop(int(significance.argmin()))


def _held_out(factor: Factor, regression: Regression, held: Array, blocks: Array) -> Array:
    """Residuals of the `held` rows, with the regression's coefficients fitted again without each block."""
    inverse = factor.inverse_columns(np.flatnonzero(held))
    # Not quite all of the projection goes, or a block that alone fixes a coefficient would be singular.
    inverse -= regression.basis @ ((1 - 1e-5) * (regression.basis.T @ inverse))
    return held_out_residuals(inverse, regression.white[:, None], blocks[held])[:, 0]


def _total_error(levels: Levels, parts: list[tuple[_Fitted, float]]) -> tuple[float, float]:
    """The target's expected mean absolute error, and the factor that makes the stages' variances add up to its own.

    At a target frame, the stages' held-out residuals add up to the model's. Such frames are few, so they are blended
    with the sum in squares of the stages' own errors, which rests on far more.
    """
    count = levels.observations.value_count
    on_target = ~np.isnan(levels.labels[levels.target][:count])
    direct, independent = np.zeros(count), np.zeros(2)
    for own, weight in parts:
        # Where a level has no label, its model stood in, and the error of that is in a later stage's residual.
        labelled = ~np.isnan(levels.labels[own.stage.level][:count])
        direct += weight * np.where(labelled, own.residuals[:count], 0.0)
        independent += weight**2 * labelled[on_target].mean() * np.array([own.mae**2, own.mse])
    direct = direct[on_target & ~np.isnan(direct)]
    mae = (np.abs(direct).sum() + _TRUST * independent[0] ** 0.5) / (len(direct) + _TRUST)
    mse = (np.square(direct).sum() + _TRUST * independent[1]) / (len(direct) + _TRUST)
    return float(mae), float(mse / (sum(weight**2 * own.mse for own, weight in parts) + 1e-300))
