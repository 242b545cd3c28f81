"""MFML and o-MFML on any hierarchy, against kernel ridge models that are trained one by one."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from synthetic import LEVELS, labelled, rattled, values

from omfml_ase import Dataset, evaluate, train
from omfml_ase.fit.nested import NestedFits, chains
from omfml_ase.fit.solver import Factor

FIXED = {"descriptor": "inverse-distance", "kernel": "matern32", "sigma": 1.0, "regularization": 1e-7}
MIXED = ["CH4", "NH3", "H2O", "CH3OH", "C2H4", "H2CO", "HCN"]
COULOMB = {"descriptor": "sorted-coulomb", "kernel": "laplacian", "sigma": 400.0, "regularization": 1e-8}
QUERIES = rattled("CH3OH", 10, seed=1)


def krr(frames, labels, queries=QUERIES):
    known, asked = (np.array([1 / pdist(atoms.positions) for atoms in own]) for own in (frames, queries))
    kernel = Matern(1.0, nu=1.5)
    fitted = KernelRidge(1e-7, kernel="precomputed").fit(kernel(known), labels - labels.mean())
    return fitted.predict(kernel(asked, known)) + labels.mean()


def at(level, frames, queries=QUERIES):
    return krr(frames, values(frames, f"energy@{level}"), queries)


def difference(lower, level, frames):
    return krr(frames, values(frames, f"energy@{level}") - values(frames, f"energy@{lower}"))


def fitted(frames, method="mfml", **options):
    return train(frames, method=method, symmetry=False, **FIXED, **options)


def assert_predicts(model, expected):
    np.testing.assert_allclose(model.predict(QUERIES, guard=False), expected, atol=1e-7, rtol=0)


def test_any_counts_any_baseline_and_a_level_dropped_from_the_middle():
    frames = labelled("CH3OH", {"low": 50, "mid": 23, "high": 7})
    top = difference("mid", "high", frames[:7])
    assert_predicts(fitted(frames), at("low", frames) + difference("low", "mid", frames[:23]) + top)
    assert_predicts(fitted(frames, levels=["mid", "high"]), at("mid", frames[:23]) + top)
    assert_predicts(fitted(frames, levels=["low", "high"]), at("low", frames) + difference("low", "high", frames[:7]))


def test_a_difference_leaves_out_failed_calculations_and_says_so():
    frames = labelled("CH3OH", {"low": 40, "mid": 20, "high": 10})
    del frames[0].info["energy@mid"], frames[1].info["energy@low"], frames[12].info["energy@low"]
    low = [atoms for atoms in frames if "energy@low" in atoms.info]
    both = [atoms for atoms in low if "energy@mid" in atoms.info]
    model = fitted(frames)
    assert_predicts(model, at("low", low) + difference("low", "mid", both) + difference("mid", "high", frames[1:10]))
    assert model.info["notes"] == [
        "low has no labels on 2 of the frames of mid: their difference leaves those out.",
        "mid has no labels on 1 of the frames of high: their difference leaves those out.",
    ]


def test_the_cheaper_model_stands_in_where_levels_share_no_frames():
    cheap, costly = labelled("CH3OH", {"low": 40}), labelled("CH3OH", {"high": 15}, seed=3)
    model = fitted(cheap + costly)
    assert_predicts(model, at("low", cheap) + krr(costly, values(costly) - at("low", cheap, costly)))
    assert model.info["notes"] == [
        "low has no labels on 15 of the frames of high: the model up to there stands in for them."
    ]


def test_missing_forces_are_not_called_missing_labels():
    model = fitted(labelled("H2O", {"low": 16, "high": 8}, forces=["high"]))
    assert "low has no forces on 8 of the frames of high" in model.info["notes"][0]


def test_without_a_validation_set_the_coefficients_fit_left_out_predictions():
    frames = labelled("CH3OH", {"low": 36, "high": 18})
    parts = [("low", frames), ("low", frames[:18]), ("high", frames[:18])]

    def left_out(level, own, index):
        labels = values(own, f"energy@{level}")
        known = np.array([1 / pdist(atoms.positions) for atoms in own])
        kernel, rest = Matern(1.0, nu=1.5)(known), np.arange(len(own)) != index
        weights = np.linalg.solve(kernel[rest][:, rest] + 1e-7 * np.eye(rest.sum()), labels[rest] - labels.mean())
        return kernel[index, rest] @ weights

    columns = np.array([[*(left_out(*part, index) for part in parts), 1.0] for index in range(18)])
    expected = np.linalg.lstsq(columns, values(frames[:18]) - values(frames[:18]).mean())[0][:3]
    found = [record["coefficient"] for record in fitted(frames, "omfml", coefficients="ols").info["coefficients"]]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("blocks", [np.arange(30), np.arange(30) // 4], ids=["frames", "blocks"])
@pytest.mark.parametrize("held_below", [0, 4, 12, 30])
def test_nested_fits_equal_separate_solves(blocks, held_below):
    rng = np.random.default_rng(0)
    matrix = Matern(2.0, nu=1.5)(rng.normal(size=(30, 3))) + 1e-6 * np.eye(30)
    order, held = rng.permutation(30), np.arange(30) < held_below
    sets, labels = [np.sort(order[:count]) for count in (30, 19, 8)], rng.normal(size=(30, 3))
    fits = NestedFits(sets, blocks, held, lambda rows: Factor(lambda: matrix[np.ix_(rows, rows)], np.zeros_like))
    inside = np.column_stack([np.isin(np.arange(30), rows) for rows in sets])
    weights, residuals = (own[np.argsort(fits.rows)] for own in fits.solve(np.where(inside, labels, np.nan)[fits.rows]))
    for column, rows in enumerate(sets):
        expected = np.linalg.solve(matrix[np.ix_(rows, rows)], labels[rows, column])
        np.testing.assert_allclose(weights[rows, column], expected, atol=1e-8)
        for row in rows[held[rows]]:
            rest = rows[blocks[rows] != blocks[row]]
            predicted = matrix[row, rest] @ np.linalg.solve(matrix[np.ix_(rest, rest)], labels[rest, column])
            assert residuals[row, column] == pytest.approx(labels[row, column] - predicted, abs=1e-8)


def test_sets_that_are_not_nested_get_their_own_chains():
    sets = [np.array(rows) for rows in ([0, 1], [0, 1, 2, 3], [3, 4, 5], [4], [1])]
    assert chains(sets) == [[1, 0, 4], [2, 3]]


@pytest.mark.parametrize("method", ["krr", "mfml", "omfml"])
def test_total_energies_work_as_well_as_atomization_energies(method):
    totals, queries = labelled(MIXED, {"low": 84, "mid": 42, "high": 21}), rattled(MIXED, 7, seed=1)
    small = [atoms.copy() for atoms in totals]
    for atoms in small:
        for level in LEVELS:
            if f"energy@{level}" in atoms.info:
                atoms.info[f"energy@{level}"] -= LEVELS[level][2] * atoms.numbers.sum()
    one, other = (train(own, method=method, **COULOMB).predict(queries, guard=False) for own in (totals, small))
    np.testing.assert_allclose(one - other, [LEVELS["high"][2] * own.numbers.sum() for own in queries], atol=1e-6)


def test_an_element_that_the_target_lacks_follows_the_fitted_combination_of_levels():
    frames = labelled(["CH4", "C2H4", "C2H6"], {"low": 30, "high": 30}) + labelled("CH3OH", {"low": 30})
    queries = labelled("CH3OH", {"low": 5}, seed=1)
    for atoms in frames + queries:  # The target is the middle level, which the cheapest misses by 3 eV per oxygen.
        atoms.info["energy@mid"] = atoms.info["energy@low"] + 3 * (atoms.numbers == 8).sum()
        if "energy@high" in atoms.info:
            atoms.info["energy@high"] = atoms.info["energy@mid"]
    model = train(frames, levels=list(LEVELS), method="omfml", **COULOMB)
    cheap = train(frames, levels=["mid"], method="krr", **COULOMB)
    np.testing.assert_allclose(model.predict(queries, guard=False), cheap.predict(queries, guard=False), atol=0.05)


@pytest.mark.parametrize("coefficients", ["ols", "ridge", "lasso", 1, 3, "inf"])
def test_every_fit_mends_a_level_with_the_wrong_scale(coefficients):
    frames, test = labelled("H2CO", {"low": 120, "high": 30}), labelled("H2CO", {"high": 50}, seed=1)
    for atoms in frames:
        atoms.info["energy@low"] *= 3
    data = Dataset.read(frames)
    plain, optimized = fitted(data), fitted(data, "omfml", coefficients=coefficients)
    assert evaluate(optimized, test).summary()["mae"] < evaluate(plain, test).summary()["mae"] / 2


@pytest.mark.parametrize("coefficients", ["ridge", "ols"])
def test_labels_that_cannot_be_learned_get_no_small_announced_error(coefficients):
    frames = rattled("H2O", 40)
    for index, (atoms, noise) in enumerate(zip(frames, np.random.default_rng(0).normal(size=40), strict=True)):
        atoms.info.update({"energy@low": noise} | ({"energy@high": 1.1 * noise} if index < 20 else {}))
    fixed = {**FIXED, "sigma": 100.0, "regularization": 1.0}
    error = train(frames, method="omfml", coefficients=coefficients, **fixed).info["error"]
    assert 0.5 < error / values(frames[:20]).std() < 1.5


def test_the_announced_error_is_right_on_average():
    """That of one training set scatters by a factor of two, since a few remote frames carry most of it."""
    test, errors = labelled("H2CO", {"high": 300}, seed=99), []
    for seed in range(12):
        model = fitted(labelled("H2CO", {"low": 80, "high": 40}, seed=seed), "omfml")
        errors.append((model.info["error"], evaluate(model, test).summary()["mae"]))
    announced, measured = np.mean(errors, axis=0)
    assert announced == pytest.approx(measured, rel=0.2)
