"""Co-kriging: each level is a regression on the composition and on cheaper levels, plus a kernel model of the rest."""

from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from omfml_ase.descriptors.hinted import HINT
from omfml_ase.descriptors.pairs import PairDistances
from omfml_ase.fit.calibration import calibrated_variance, reach, rescaled
from omfml_ase.fit.candidates import Candidate, hinted
from omfml_ase.fit.levels import Fit, Levels
from omfml_ase.fit.likelihood import Settings, span_of
from omfml_ase.fit.networks import Networks
from omfml_ase.fit.regression import Problem, solve_exactly, solve_large, usable
from omfml_ase.fit.search import Search
from omfml_ase.stages import Expanded, Stage
from qc_gen.base.frames import Array

_TRUST = 32  # The levels' own errors, taken as independent, count for as much as this many target-level frames.
_HEAD_MOLECULES = 200  # With fewer, too few are held out to judge a network by.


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


def cokriging(levels: Levels, search: Search, rival: Networks | None = None) -> Fit:
    """Fit every level in turn, those with the most frames first and the target last.

    A `rival` network takes the place of the cheaper levels' kernels, or of the only one, if its error is lower.
    """
    count = levels.observations.value_count
    cheaper = [level for level in levels.labels if level != levels.target]
    cheaper.sort(key=lambda level: np.isnan(levels.labels[level][:count]).sum())
    if _takes_hints(search):  # They come from the first level, which must not be a useless one.
        cheaper.sort(key=lambda level: not levels.follows(level))
    order, record, notes = [*cheaper, levels.target], None, list[str]()
    taught = _taught(levels, order) if rival else []
    fitted = _fit_levels(levels, taught, [], search)
    if rival and taught:
        network, heads, notes = _against(rival, levels, fitted)
        if heads:  # Later levels may use the network's features too.
            fitted, record = heads, network.network
            search = replace(search, candidates=[*search.candidates, Candidate(heads[0].settings.covariance)])
    fitted = _fit_levels(levels, order[len(taught) :], fitted, search)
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
    notes += [note for own in fitted for note in own.notes]
    if unused := [level for level in cheaper if level not in weights]:
        notes.append(f"Not used, since they add nothing to the other levels: {', '.join(unused)}.")
    shares = {own.stage.level: {"weight": weights.get(own.stage.level, 0.0), "mae": own.mae} for own in fitted}
    return Fit(stages, [own.settings for own in fitted], error, coefficients, notes, shares, record)


def _fit_levels(levels: Levels, names: list[str], earlier: list[_Fitted], search: Search) -> list[_Fitted]:
    """The `earlier` stages, and one more for each name. All but the very first may take its value as a hint."""
    fitted = list(earlier)
    if names and not fitted:
        fitted, names = [_fit_level(levels, names[0], [], search)], names[1:]
    if names and _takes_hints(search):
        search = _with_hints(levels, fitted[0], search)
    for level in names:
        fitted.append(_fit_level(levels, level, fitted, search))
    return fitted


def _taught(levels: Levels, order: list[str]) -> list[str]:
    """The first levels, which a rival network learns. The target is left to a kernel, which needs none held out."""
    plentiful = list(takewhile(lambda level: len(set(levels.blocks[levels.rows(level)])) >= _HEAD_MOLECULES, order))
    taught = list(takewhile(levels.follows, plentiful[: len(order) - 1])) or plentiful * (plentiful == order)
    frames = levels.observations.frames
    known = np.isin(frames.owners, [row for level in taught for row in levels.rows(level)])
    return taught if np.isin(frames.numbers, frames.numbers[known]).all() else []


def _against(rival: Networks, levels: Levels, kernels: list[_Fitted]) -> tuple[Fit, list[_Fitted], list[str]]:
    """A network of the same levels; its stages, if it predicts the last level better; and notes."""
    names = [own.stage.level for own in kernels]
    parts = Expanded([own.stage for own in kernels]).parts
    error = np.linalg.norm([weight * kernels[names.index(stage.level)].mae for stage, weight in parts])
    fit, residuals = rival.fit(levels, names)
    heads = [
        _Fitted(stage, settings, own, float(np.nanmean(np.abs(own))), float(np.nanmean(own**2)), 0.0, [])
        for stage, settings, own in zip(fit.stages, fit.settings, residuals, strict=True)
    ]
    verdict = f"{names[-1]}: the held-out error is {fit.error:.3g} eV with a network, and {error:.3g} eV with kernels."
    # Where few of the last level's labels are held out, the first level's many have a say too.
    held, first = (~np.isnan(residuals[-1])).sum(), (heads[0].mae + 1e-300) / (kernels[0].mae + 1e-300)
    wins = held * np.log((fit.error + 1e-300) / (error + 1e-300)) + _TRUST * np.log(first) < 0
    verdict += f" For {names[0]} it is {heads[0].mae:.3g} and {kernels[0].mae:.3g} eV." * (len(names) > 1)
    return fit, heads if wins else [], [*fit.notes, verdict]


def _takes_hints(search: Search) -> bool:
    """Whether this is an intensive property of different molecules, with the widths still to be chosen."""
    covariance = search.candidates[0].covariance
    one_molecule = isinstance(covariance.descriptor, PairDistances) or not covariance.descriptor.builtin
    return covariance.pooling == "average" and not one_molecule and search.sigma is None


def _with_hints(levels: Levels, first: _Fitted, search: Search) -> Search:
    """The search in which later levels get the first one's value as a feature."""
    observations = levels.observations
    values = _regressors(levels, [first], np.arange(observations.value_count))[0][:, 0]
    if first.mse > 0.5 * values.var():  # A value that cannot be predicted is no help at prediction.
        return search
    observations.frames = replace(observations.frames, info={HINT: values - first.stage.references[0]})
    return replace(search, candidates=[hinted(own, observations.frames) for own in search.candidates])


def _fit_level(levels: Levels, level: str, earlier: list[_Fitted], search: Search) -> _Fitted:
    observations, rows = levels.observations, levels.rows(level)
    labels, design = levels.labels[level][rows], observations.design(rows)
    regressors, doubts = _regressors(levels, earlier, rows)
    used = usable(regressors, design @ span_of(design)[0], labels)
    holes = doubts[:, used].sum(axis=1) > 0
    holes &= holes.mean() <= 0.5 and len(np.unique(observations.owners[rows[~holes]])) >= 8
    problem = Problem(rows, labels, design, regressors, doubts, holes, used)
    whole = problem.take(~holes)
    settings = search(observations, whole.rows, whole.columns, whole.labels, level)
    if split := levels.split(whole.rows, settings.covariance, search.seed):
        found = solve_large(levels, level, problem, settings, split)
    else:
        found = solve_exactly(levels, level, problem, settings, search.seed)

    term = observations.term(settings.covariance, found.centres, found.weights)
    stage = Stage(level, found.references, found.coefficients.tolist(), term)
    residuals = np.full(len(observations.owners), np.nan)
    residuals[found.held] = settings.optimism * found.residuals
    scored = np.intersect1d(found.held, whole.rows)
    scored = scored if len(scored) else np.sort(found.held)
    values, gradients = scored[scored < observations.value_count], scored[scored >= observations.value_count]
    errors_at, blocks = levels.held_out(values, residuals[values]), levels.blocks[levels.frames_of(found.centres)]
    stage.variance, stage.reach = calibrated_variance(settings, term.centres, blocks, errors_at), reach(term, blocks)
    if missing := len(np.unique(observations.owners[rows[doubts[:, found.coefficients != 0].any(axis=1)]])):
        found.notes.append(f"{level}: cheaper levels' models stand in for their missing labels on {missing} frames.")
    # Without forces of its own, a model's gradient errs by about its value's error over a tenth of an Angstrom.
    force_mse = float(np.mean(residuals[gradients] ** 2)) if len(gradients) else errors_at.mse / 0.1**2
    return _Fitted(stage, settings, residuals, errors_at.mae, errors_at.mse, force_mse, found.notes)


def _regressors(levels: Levels, earlier: list[_Fitted], rows: Array) -> tuple[Array, Array]:
    """The earlier levels' labels (rows, levels), and their mean squared errors where their models stood in."""
    owners = levels.observations.owners[rows]
    regressors, doubts = np.zeros((2, len(rows), len(earlier)))
    for index, own in enumerate(earlier):
        regressors[:, index] = levels.labels[own.stage.level][rows]
        missing = np.isin(owners, owners[np.isnan(regressors[:, index])])
        if missing.any():
            model = Expanded([fitted.stage for fitted in earlier[: index + 1]])
            regressors[missing, index] = levels.observations.predict(model, rows[missing])
            is_value = rows[missing] < levels.observations.value_count
            doubts[missing, index] = np.where(is_value, own.mse, own.force_mse) + 1e-300
    return regressors, doubts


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
