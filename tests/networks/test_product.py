"""A network through the commands and the calculator."""

import csv
import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import molecule
from ase.calculators.calculator import PropertyNotImplementedError
from synthetic import chains

from omfml_ase import InputError, OMFMLCalculator, OutOfDomainError, load

TINY = ("--features", 8, "--interactions", 1, "--epochs", 2)
TEST = chains(60, seed=1)


def test_the_calculator_gives_the_value_and_the_weights(owa_model):
    atoms, expected = TEST[0].copy(), owa_model.serve(TEST[:1], uncertainty=True)
    atoms.calc = OMFMLCalculator(owa_model)
    for name, value in (("weights", expected.weights), ("homo_weights", expected.weights), ("homo", expected.values)):
        np.testing.assert_allclose(atoms.calc.get_property(name, atoms), value)
    assert atoms.calc.get_property("uncertainty", atoms) == pytest.approx(expected.uncertainty[0])
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_forces()
    atoms.positions[1] = atoms.positions[0] + 0.2
    with pytest.raises(OutOfDomainError):
        atoms.calc.get_property("homo", atoms)
    with pytest.raises(InputError, match="holds H"):
        atoms.calc.get_property("homo", molecule("H2O"))


def test_train_predict_evaluate_and_report(omfml):
    ase.io.write("data.xyz", chains(80, counts={"low": 80, "high": 30}))
    ase.io.write("test.xyz", TEST)
    arguments = "train", "data.xyz", "--property", "homo", "--method", "NN", "--pooling", "OWA", *TINY
    assert "goes on from model.omfml.checkpoint" in omfml(*arguments, "--time-limit", "1e-9s").output
    assert "Resumed" in omfml(*arguments).output and not Path("model.omfml.checkpoint").exists()
    assert "schnet, owa pooling, 8 features" in omfml("info", "model.omfml").output

    omfml("predict", "model.omfml", "test.xyz", "-o", "out.xyz", "--draw", "weights.png")
    written, expected = ase.io.read("out.xyz", ":"), load("model.omfml").serve("test.xyz")
    np.testing.assert_allclose([atoms.info["homo"] for atoms in written], expected.values)
    weights = np.concatenate([atoms.arrays["weights"] for atoms in written])
    np.testing.assert_allclose(weights, expected.weights, atol=1e-7)
    assert Path("weights.png").read_bytes().startswith(b"\x89PNG")

    summary = json.loads(omfml("evaluate", "model.omfml", "test.xyz", "--json").stdout)
    fractions = [atoms.arrays["homo_fraction@high"] for atoms in TEST]
    errors = np.array([atoms.info["homo"] - atoms.info["homo@high"] for atoms in written])
    localized = np.array([own.max() - own.min() >= 0.8 for own in fractions])
    assert summary["localized_frames"] == localized.sum() > 0
    assert summary["localized_mae"] == pytest.approx(np.abs(errors[localized]).mean())
    assert summary["weight_correlation"] == pytest.approx(np.corrcoef(weights, np.concatenate(fractions))[0, 1], 1e-4)

    omfml("evaluate", "model.omfml", "test.xyz", "--report", "report.html", "--data", "data.xyz")
    for title in ("Locality", "Error by size", "Weights on some test molecules", "Leaving out each level"):
        assert f"<h2>{title}</h2>" in Path("report.html").read_text()


def test_a_curve_of_a_network_beside_a_kernel_on_localized_orbitals(omfml):
    ase.io.write("data.xyz", chains(40))
    ase.io.write("test.xyz", TEST)
    methods = "--method", "nn", "--method", "krr", "--pooling", "wa", "--kernel", "gaussian", *TINY
    omfml("curve", "data.xyz", "--test", "test.xyz", *methods, "--size", 30, "--draws", 1, "--only", "localized")
    with Path("curves/curves.csv").open() as file:
        errors = {row["method"]: float(row["mae"]) for row in csv.DictReader(file)}
    omfml("train", "data.xyz", "--level", "high:30", "--pooling", "wa", *TINY)
    summary = json.loads(omfml("evaluate", "model.omfml", "test.xyz", "--json").stdout)
    assert set(errors) == {"krr", "nn"} and errors["nn"] == pytest.approx(summary["localized_mae"])


def test_a_kernel_model_has_no_weights_to_draw(omfml, methanol_model):
    methanol_model.save("model.omfml")
    ase.io.write("test.xyz", molecule("CH3OH"))
    assert "no weights" in omfml("predict", "model.omfml", "test.xyz", "--draw", "w.png", status=2).output
