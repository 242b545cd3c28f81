"""The scikit-learn regressor."""

import importlib
import pickle
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from omfml_ase import InputError, MultifidelityRegressor
from omfml_ase.estimator import target_scorer

FIXED = {"kernel": "gaussian", "sigma": 1.0, "regularization": 1e-6}


def problem(count=120, costly=30, seed=0):
    """Features, and the labels of a cheap level and of the target, which has only the first few."""
    features = np.random.default_rng(seed).uniform(-2, 2, (count, 2))
    target = np.sin(2 * features[:, 0]) * np.cos(2 * features[:, 1]) + 100
    labels = np.column_stack([0.7 * target + 0.1 * features[:, 0], target])
    labels[costly:, 1] = np.nan
    return features, labels


QUERIES, TRUTH = problem(100, 100, seed=1)


def error(estimator):
    return np.abs(estimator.predict(QUERIES) - TRUTH[:, 1]).mean()


@parametrize_with_checks(
    [MultifidelityRegressor("mfml", kernel="matern32", sigma=3.0, regularization=1e-4)],
    expected_failed_checks=lambda _: {"check_supervised_y_2d": "A column is one level, so it needs no warning."},
)
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("kernel", "name", "gamma"), [("gaussian", "rbf", 0.5), ("laplacian", "laplacian", 1.0)])
def test_one_level_is_kernel_ridge(kernel, name, gamma):
    features, labels = problem(costly=120)
    target = labels[:, 1]
    expected = KernelRidge(1e-6, kernel=name, gamma=gamma).fit(features, target - target.mean()).predict(QUERIES)
    found = MultifidelityRegressor("krr", **{**FIXED, "kernel": kernel}).fit(features, target).predict(QUERIES)
    np.testing.assert_allclose(found, expected + target.mean(), atol=1e-7, rtol=0)


@pytest.mark.parametrize("method", ["auto", "mfml", "omfml"])
def test_the_cheap_level_helps_with_nothing_given(method):
    alone, helped = (MultifidelityRegressor(own).fit(*problem()) for own in ("krr", method))
    assert error(helped) < error(alone) / 2
    assert helped.info_["counts"] == {"column 0": 120, "column 1": 30}
    predicted, deviations = helped.predict(QUERIES, return_std=True)
    assert np.mean(np.abs(predicted - TRUTH[:, 1]) < 2 * deviations) > 0.7


def test_pipeline_clone_grid_search_and_pickle():
    pipeline = make_pipeline(StandardScaler(), MultifidelityRegressor("omfml", **FIXED))
    grid = {"multifidelityregressor__sigma": [0.01, 1.0, 1000.0]}
    for scoring in (None, target_scorer("neg_mean_absolute_error")):
        folds = KFold(3, shuffle=True, random_state=0)
        search = GridSearchCV(clone(pipeline), grid, scoring=scoring, cv=folds, error_score="raise").fit(*problem())
        assert search.best_params_ == {"multifidelityregressor__sigma": 1.0}
    assert error(pickle.loads(pickle.dumps(search))) == error(search) < 0.02
    assert search.score(QUERIES, TRUTH) == pytest.approx(-error(search))


def test_a_validation_set_gives_the_coefficients():
    features, labels = problem(costly=5)
    more, known = problem(40, 40, seed=2)
    estimator = MultifidelityRegressor("omfml", **FIXED).fit(features, labels, X_val=more, y_val=known[:, 1])
    assert estimator.info_["coefficients"][0]["coefficient"] == pytest.approx(1 / 0.7, abs=0.1)


def test_groups_keep_near_copies_from_flattering_the_expected_error():
    features, labels = problem(30)
    features, labels, groups = np.tile(features, (2, 1)), np.tile(labels[:, 1], 2), np.tile(np.arange(30), 2)
    leaked, honest = (MultifidelityRegressor("krr", **FIXED).fit(features, labels, own) for own in (None, groups))
    assert leaked.info_["error"] < error(honest) / 10
    assert 0.5 < honest.info_["error"] / error(honest) < 2


def test_faults_are_named():
    features, labels = problem()
    with pytest.raises(InputError, match=r"column 1 is all NaN.*shuffle"):
        MultifidelityRegressor().fit(features[30:], labels[30:])
    with pytest.raises(InputError, match="both X_val and y_val"):
        MultifidelityRegressor().fit(features, labels, X_val=features)
    with pytest.raises(InputError, match="Did you mean 'gaussian'"):
        MultifidelityRegressor(kernel="gausian").fit(features, labels)
    with pytest.raises(InputError, match="None of these samples"):
        MultifidelityRegressor(**FIXED).fit(features, labels).score(features[30:], labels[30:])
    with pytest.raises(ValueError, match="mean_error"):
        target_scorer("mean_error")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "omfml_ase.estimator")
    with pytest.raises(InputError, match="'sklearn' extra"):
        importlib.import_module("omfml_ase.estimator")
