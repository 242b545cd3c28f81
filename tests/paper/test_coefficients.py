"""The coefficient fits against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy import optimize
from sklearn.linear_model import Lasso, LinearRegression, QuantileRegressor, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from omfml_ase import InputError
from omfml_ase.fit.coefficients import coefficient_fit, cross_validated

SIGNS = np.array([1.0, -1, 1, -1, 1])
TRUE = np.array([0.6, -0.5, 0.0, 0.0, 0.9])
FITS = ["ols", "ridge", "lasso", "ridge:1e-6", "lasso:1e-6", 1, 1.5, 2, 7, "inf"]


def problem(count=60, true=TRUE, noise=0.05):
    """Predictions that are alike, as sub-models' are, a constant column, and labels."""
    rng = np.random.default_rng(0)
    predictions = rng.normal(size=(count, 1)) + 0.3 * rng.normal(size=(count, 5))
    return predictions, np.ones((count, 1)), predictions @ true + 2 + noise * rng.normal(size=count)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("ols", LinearRegression()),
        (2, LinearRegression()),
        (1, QuantileRegressor(alpha=0)),
        ("lasso:0.01", Lasso(0.01, tol=1e-12, max_iter=100000)),
    ],
)
def test_fits_equal_scikit_learns(name, reference):
    predictions, free, labels = problem()
    reference.fit(predictions, labels)
    found = coefficient_fit(name)(predictions, free, labels, SIGNS)
    np.testing.assert_allclose(found, [*reference.coef_, reference.intercept_], atol=1e-6)


def test_ridge_is_scikit_learns_about_the_signs():
    predictions, free, labels = problem()
    reference = Ridge(0.7).fit(predictions, labels - predictions @ SIGNS)
    found = coefficient_fit("ridge:0.7")(predictions, free, labels, SIGNS)
    np.testing.assert_allclose(found, [*(SIGNS + reference.coef_), reference.intercept_], atol=1e-10)


@pytest.mark.parametrize("power", [1.1, 1.5, 3, 10, 200, np.inf])
def test_a_norm_is_at_its_minimum(power):
    predictions, free, labels = problem()
    columns = np.hstack([predictions, free])

    def norm(coefficients):
        return np.linalg.norm(20 * (labels - columns @ coefficients), power)

    found = coefficient_fit(power)(predictions, free, labels, SIGNS)
    better = optimize.minimize(norm, found, method="Nelder-Mead", options={"fatol": 1e-10, "xatol": 1e-8})
    assert norm(found) < (1 + 1e-6) * better.fun
    assert norm(found) < 0.999 * norm(np.linalg.lstsq(columns, labels)[0])


def test_ridge_keeps_to_the_signs_unless_the_labels_say_otherwise():
    few, many = problem(12, SIGNS), problem(400)
    ridge, ols = (coefficient_fit(name)(*few, SIGNS)[:5] - SIGNS for name in ("ridge", "ols"))
    assert np.linalg.norm(ridge) < np.linalg.norm(ols) / 3
    np.testing.assert_allclose(coefficient_fit("ridge")(*many, SIGNS), [*TRUE, 2], atol=0.03)


def test_ridge_is_not_led_by_an_outlier():
    predictions, free, labels = problem()
    labels[0] += 5
    ridge, ols = (coefficient_fit(name)(predictions, free, labels, SIGNS) - [*TRUE, 2] for name in ("ridge", "ols"))
    assert np.linalg.norm(ridge) < np.linalg.norm(ols) / 3


def test_lasso_drops_a_useless_submodel():
    found = coefficient_fit("lasso")(*problem(), SIGNS)[:5]
    assert (found[2:4] == 0).any()
    np.testing.assert_allclose(found, TRUE, atol=0.07)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("case", ["twins", "exact", "constant", "few"])
def test_degenerate_problems_are_fitted(name, case):
    predictions, free, labels = problem(3 if case == "few" else 30, noise=0.0)
    if case == "twins":
        predictions[:, 3] = predictions[:, 2]
    if case == "constant":
        predictions, labels = 0 * predictions, 0 * labels
    found = coefficient_fit(name)(predictions, free, labels, SIGNS)
    assert np.abs(found).max() < 10
    if (name, case) != ("ridge", "few"):  # Three labels cannot choose a penalty, so the signs stay.
        np.testing.assert_allclose(np.hstack([predictions, free]) @ found, labels, atol=1e-3)


def test_residuals_come_from_outside_the_fit():
    predictions, free, labels = problem()
    blocks = np.arange(60) // 12
    expected = labels - cross_val_predict(LinearRegression(), predictions, labels, cv=PredefinedSplit(blocks))
    found = cross_validated(coefficient_fit("ols"), predictions, free, labels, SIGNS, blocks)
    np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("name", ["rigde", 0.5, "nan", "ridge:0", "lasso:", "ols:1", "2:1"])
def test_unknown_fits_are_refused(name):
    with pytest.raises(InputError, match="Give ols, ridge, lasso"):
        coefficient_fit(name)
