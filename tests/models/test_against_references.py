"""The estimators against scikit-learn and against their definitions, written out the slow way."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel
from synthetic import labelled, rattled, values

from omfml_ase import Dataset, train
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.solver import Factor
from omfml_ase.preparation import Setup

KERNELS = {
    "laplacian": lambda sigma: lambda a, b: laplacian_kernel(a, b, gamma=1 / sigma),
    "gaussian": RBF,
    "matern32": lambda sigma: Matern(sigma, nu=1.5),
    "matern52": lambda sigma: Matern(sigma, nu=2.5),
    "matern72": lambda sigma: Matern(sigma, nu=3.5),
}
FIXED = {"descriptor": "coulomb", "kernel": "matern32", "sigma": 20.0, "regularization": 1e-7}


def features(frames, descriptor="coulomb"):
    distances = np.array([pdist(atoms.positions) for atoms in frames])
    charges = pdist(frames[0].numbers[:, None], lambda a, b: a[0] * b[0])
    return {"coulomb": charges / distances, "inverse-distance": 1 / distances, "log-distance": np.log(distances)}[
        descriptor
    ]


def ridge(frames, labels, queries, descriptor, kernel, sigma, regularization):
    known, asked, function = features(frames, descriptor), features(queries, descriptor), KERNELS[kernel](sigma)
    fitted = KernelRidge(alpha=regularization, kernel="precomputed").fit(function(known, known), labels - labels.mean())
    return fitted.predict(function(asked, known)) + labels.mean()


def separate_submodels(frames, queries):
    """The five sub-models of three levels on 60, 30 and 15 frames, in the order that the model lists them."""
    parts = [("low", 60), ("low", 30), ("mid", 30), ("mid", 15), ("high", 15)]
    return np.column_stack(
        [ridge(frames[:count], values(frames[:count], f"energy@{level}"), queries, **FIXED) for level, count in parts]
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("descriptor", "sigma"), [("coulomb", 15.0), ("inverse-distance", 0.8), ("log-distance", 1.1)])
def test_one_level_equals_kernel_ridge(descriptor, sigma, kernel):
    frames, queries = labelled("CH3OH", {"high": 150}), rattled("CH3OH", 140, seed=1)
    settings = {"descriptor": descriptor, "kernel": kernel, "sigma": sigma, "regularization": 1e-6}
    expected = ridge(frames, values(frames), queries, **settings)
    for method in ("krr", "mfml"):
        model = train(frames, method=method, symmetry=False, **settings)
        np.testing.assert_allclose(model.predict(queries), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("method", ["mfml", "omfml"])
def test_collapsed_model_equals_its_separately_trained_submodels(method):
    frames, queries = labelled("CH3OH", {"low": 60, "mid": 30, "high": 15}), rattled("CH3OH", 20, seed=1)
    shuffled = [frames[index] for index in np.random.default_rng(0).permutation(60)]
    model = train(shuffled, method=method, **FIXED)
    coefficients = [record["coefficient"] for record in model.info["coefficients"]]
    difference = model.predict(queries) - separate_submodels(frames, queries) @ coefficients
    assert len(model.stages) == 1
    assert np.ptp(difference) < 1e-7  # o-MFML fits a constant too.
    if method == "mfml":
        assert coefficients == [1, -1, 1, -1, 1]
        assert abs(difference[0]) < 1e-7


def test_coefficients_from_a_validation_set_are_its_least_squares():
    frames, queries = labelled("CH3OH", {"low": 60, "mid": 30, "high": 15}), rattled("CH3OH", 20, seed=1)
    validation = labelled("CH3OH", {"high": 40}, seed=2)
    known, asked = separate_submodels(frames, validation), separate_submodels(frames, queries)
    mean, labels = known.mean(axis=0), values(validation)
    expected = (asked - mean) @ np.linalg.lstsq(known - mean, labels - labels.mean())[0] + labels.mean()
    model = train(frames, method="omfml", validation=validation, **FIXED)
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("descriptor", ["log-distance", "atom-centred"])
def test_announced_error_is_that_of_leaving_each_frame_out_with_its_forces(descriptor):
    frames = labelled("H2O", {"high": 12}, forces=["high"])
    fixed = {"descriptor": descriptor, "kernel": "matern52", "sigma": 2.0, "regularization": 1e-6}
    model = train(frames, **fixed)
    covariance = model.stages[0].term.covariance
    fixed["descriptor"] = covariance.descriptor if covariance.descriptor.local else descriptor
    errors = [
        train(frames[:index] + frames[index + 1 :], **fixed).predict([atoms], guard=False) - values([atoms])
        for index, atoms in enumerate(frames)
    ]
    assert model.info["error"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)


@pytest.mark.parametrize(
    ("names", "descriptor"), [("NH3", "inverse-distance"), ("H2CO", "coulomb"), (["NH3", "H2O"], "atom-centred")]
)
def test_gradient_blocks_are_differences_of_the_value_kernel(names, descriptor):
    frames = labelled(names, {"high": 3}, forces=["high"])
    del frames[1].arrays["forces@high"]
    setup = Setup(Dataset.read(frames), descriptor, "matern72")
    covariance, observations = setup.search.candidates[0].covariance, setup.levels.observations
    rows = np.random.default_rng(0).permutation(setup.levels.rows("high"))
    matrix = Matrices(observations, rows, covariance.descriptor)(covariance)

    # Every observation is a difference of values at displaced frames.
    displaced, differences, step = [], np.zeros((len(rows), 2 * len(rows))), 2e-4
    for place, row in enumerate(rows):
        for side, sign in enumerate((1, -1)):
            moved = observations.frames.take(np.arange(3))
            if row >= 3:
                moved.positions.flat[row - 3] += sign * step
            displaced.append(moved.take([observations.owners[row]]))
            differences[place, 2 * place + side] = sign / (2 * step) if row >= 3 else 0.5
    plain = type(observations)(type(moved).concatenate(displaced), observations.baseline, False)
    lower = np.tril(Matrices(plain, np.arange(len(displaced)), covariance.descriptor)(covariance))
    expected = differences @ (lower + np.tril(lower, -1).T) @ differences.T
    np.testing.assert_allclose(np.tril(matrix), np.tril(expected), atol=2e-4 * np.abs(expected).max())


def test_cokriging_equals_generalized_least_squares_level_by_level():
    frames, queries = labelled("CH3OH", {"low": 60, "high": 25}), rattled("CH3OH", 20, seed=1)
    kernel, known, asked = KERNELS["matern32"](20.0), features(frames), features(queries)

    def kriging(count, labels, regressors, at_queries):
        inverse = np.linalg.inv(kernel(known[:count]) + 1e-7 * np.eye(count))
        slopes = np.linalg.solve(regressors.T @ inverse @ regressors, regressors.T @ inverse @ labels)
        return at_queries @ slopes + kernel(asked, known[:count]) @ inverse @ (labels - regressors @ slopes)

    low, high = values(frames, "energy@low"), values(frames[:25])
    low -= low.mean()
    cheap = kriging(60, low, np.ones((60, 1)), np.ones((20, 1)))
    expected = kriging(25, high - high[0], np.c_[np.ones(25), low[:25]], np.c_[np.ones(20), cheap]) + high[0]
    np.testing.assert_allclose(train(frames, method="cokriging", **FIXED).predict(queries), expected, atol=1e-6, rtol=0)


def test_jitter_is_added_only_where_needed_and_reported():
    assert Factor(lambda: np.eye(3), lambda diagonal: 0 * diagonal).jitter == 0
    frames = labelled("H2O", {"high": 20})
    model = train(frames + frames, method="krr", **{**FIXED, "regularization": 0.0})
    assert "more on its diagonal" in model.info["notes"][0]
    np.testing.assert_allclose(model.predict(frames), values(frames), atol=1e-4, rtol=0)
