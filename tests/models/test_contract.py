"""What holds for every descriptor, kernel and method."""

import copy
import pickle

import numpy as np
import pytest
from ase.calculators.fd import calculate_numerical_forces
from synthetic import labelled, rattled

from omfml_ase import InputError, OMFMLCalculator, load, train

# descriptor, kernel, sigma, method, whether forces are learned
SMOOTH = [
    ("coulomb", "matern32", 20.0, "omfml", False),
    ("coulomb", "laplacian", 50.0, "krr", False),
    ("coulomb", "gaussian", 10.0, "mfml", True),
    ("inverse-distance", "gaussian", 0.5, "cokriging", True),
    ("inverse-distance", "matern52", 1.0, "omfml", True),
    ("log-distance", "matern72", 1.0, "cokriging", True),
    ("log-distance", "matern32", 1.0, "krr", True),
    ("log-distance", "laplacian", 5.0, "cokriging", False),
    ("atom-centred", "gaussian", 2.0, "cokriging", True),
    ("atom-centred", "matern52", 3.0, "omfml", False),
]
ROUGH = [
    ("sorted-coulomb", "laplacian", 100.0, "omfml", False),
    ("slatm", "laplacian", 400.0, "mfml", False),
    ("mean-environment", "matern32", 2.0, "cokriging", False),
]
MODELS = {}


def trained(case):
    descriptor, kernel, sigma, method, forces = case
    if case not in MODELS:
        frames = labelled("CH3OH", {"low": 24, "high": 12}, forces=("low", "high"))
        options = {"descriptor": descriptor, "kernel": kernel, "sigma": sigma, "method": method, "forces": forces}
        MODELS[case] = train(frames, regularization=1e-6, **options)
    return MODELS[case]


def attached(case):
    (atoms,) = rattled("CH3OH", 1, seed=5)
    atoms.calc = OMFMLCalculator(trained(case))
    return atoms


def cases(chosen):
    return pytest.mark.parametrize("case", chosen, ids=lambda case: "-".join(map(str, case)))


@cases(SMOOTH)
def test_forces_are_finite_differences(case):
    atoms = attached(case)
    step = 1e-6 if case[1] == "laplacian" else 1e-4  # It has kinks.
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, step), atol=2e-5)
    np.testing.assert_allclose(trained(case).serve([atoms], forces=True).forces, atoms.get_forces(), atol=1e-8)


@cases([case for case in SMOOTH if case[1] != "laplacian"])
def test_hessian_is_finite_differences_in_the_callers_order(case):
    atoms = attached(case)[[3, 1, 5, 0, 2, 4]]
    atoms.calc = OMFMLCalculator(trained(case))
    hessian, start = atoms.calc.get_hessian(atoms), atoms.positions.copy()
    for row, step in enumerate(1e-4 * np.eye(18).reshape(18, 6, 3)):
        atoms.positions = start + step
        ahead = atoms.get_forces()
        atoms.positions = start - step
        np.testing.assert_allclose(hessian[row], (atoms.get_forces() - ahead).ravel() / 2e-4, atol=2e-2)


@cases(SMOOTH)
def test_forces_are_finite_on_a_training_frame(case):
    (atoms,) = rattled("CH3OH", 1)
    atoms.calc = OMFMLCalculator(trained(case))
    assert np.abs(atoms.get_forces()).max() < 50


@cases(SMOOTH + ROUGH)
def test_rotation_translation_and_reflection_change_nothing(case):
    atoms = attached(case)
    moved = atoms.copy()
    moved.rotate(71, (1, 2, 3))
    moved.positions = 100 - moved.positions
    assert trained(case).predict([moved])[0] == pytest.approx(atoms.get_potential_energy(), abs=1e-7)


@cases([case for case in SMOOTH + ROUGH if case[0] != "coulomb"])
def test_every_atom_order_gives_the_same(case):
    atoms, model = attached(case), trained(case)
    orders = [np.random.default_rng(seed).permutation(6) for seed in range(20)] + [np.array([0, 1, 3, 2, 4, 5])]
    prediction = model.serve([atoms[order] for order in orders], forces=model.has_forces, uncertainty=True)
    assert not prediction.outside.any()
    np.testing.assert_allclose(prediction.values, atoms.get_potential_energy(), atol=1e-7, rtol=0)
    np.testing.assert_allclose(prediction.uncertainty, atoms.calc.get_property("uncertainty", atoms), rtol=1e-4)
    if model.has_forces:
        np.testing.assert_allclose(prediction.forces, atoms.get_forces()[np.concatenate(orders)], atol=1e-6)


@cases(SMOOTH + ROUGH)
def test_saving_copying_and_pickling_keep_the_answer(case, tmp_path):
    model, frames = trained(case), rattled("CH3OH", 5, seed=6)
    expected = model.serve(frames, uncertainty=True)
    model.save(tmp_path / "model.omfml")
    for other in (load(tmp_path / "model.omfml"), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        found = other.serve(frames, uncertainty=True)
        np.testing.assert_allclose(found.values, expected.values, atol=1e-9, rtol=0)
        np.testing.assert_allclose(found.uncertainty, expected.uncertainty, rtol=1e-6)
        assert other.info == model.info
    assert (expected.uncertainty > 0).all()


@cases(ROUGH)
def test_a_descriptor_without_a_jacobian_refuses_forces(case):
    with pytest.raises(NotImplementedError, match=f"{case[0]} model has no forces"):
        attached(case).get_forces()
    with pytest.raises(InputError, match=f"{case[0]} is not smooth"):
        train(labelled("H2O", {"high": 8}, forces=["high"]), descriptor=case[0])


def test_the_laplacian_kernel_refuses_to_learn_forces():
    with pytest.raises(InputError, match=r"laplacian is not smooth.*--no-forces"):
        train(labelled("H2O", {"high": 8}, forces=["high"]), kernel="laplacian")
