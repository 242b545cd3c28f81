"""`omfml train`, `evaluate` and `info`."""

import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from synthetic import labelled, values

from omfml_ase import load


@pytest.fixture
def files(omfml):
    ase.io.write("data.xyz", labelled("H2O", {"low": 30, "high": 12}, ["low"]))
    ase.io.write("test.xyz", labelled("H2O", {"low": 20, "high": 15}, ["high"], seed=1))


def test_train_prints_what_it_chose_and_evaluate_measures_it(omfml, files):
    printed = omfml("train", "data.xyz", "-o", "model.omfml").stdout
    assert printed.index("low: 30 frames, 30 with forces") < printed.index("high: 12 frames")
    assert "sigma" in printed
    assert "Expected mean absolute error" in omfml("info", "model.omfml").stdout
    summary, test = (
        json.loads(omfml("evaluate", "model.omfml", "test.xyz", "--json").stdout),
        ase.io.read("test.xyz", ":15"),
    )
    prediction = load("model.omfml").serve(test, forces=True)
    errors, forces = prediction.values - values(test), np.concatenate([atoms.arrays["forces@high"] for atoms in test])
    expected = [15, np.abs(errors).mean(), np.sqrt(np.mean(errors**2)), np.abs(prediction.forces - forces).mean()]
    assert [summary[key] for key in ("frames", "mae", "rmse", "force_mae")] == pytest.approx(expected, rel=1e-3)
    assert "Mean absolute force error" in omfml("evaluate", "model.omfml", "test.xyz").stdout


def test_options_reach_the_model(omfml, files):
    options = "--method OMFML --descriptor Coulomb --kernel Matern32 --sigma 30 --regularization 1e-8 --no-forces"
    omfml("train", "data.xyz", "--level", "LOW:20", "--level", "high:10", "--validation", "test.xyz", *options.split())
    info = json.loads(omfml("info", "model.omfml", "--json").stdout)
    assert (info["method"], info["counts"], info["force_counts"]) == ("omfml", {"low": 20, "high": 10}, {})
    assert (info["kernels"]["high"]["sigma"], info["kernels"]["high"]["regularization"]) == (30, 1e-8)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("train missing.xyz", 2, "does not exist"),
        ("train empty.xyz", 1, "is empty"),
        ("train nan.xyz", 1, "energy@high is NaN"),
        ("train data.xyz --level mp2/sto-3g", 1, "Unknown level"),
        ("train data.xyz --level high:2", 1, "too few frames"),
        ("train data.xyz --property homo", 1, "Unknown property 'homo'"),
        ("train data.xyz --forces low --no-forces", 2, "contradict"),
        ("train data.xyz --validation other.xyz", 1, "model is for H2O"),
        ("train data.xyz -o data.xyz", 1, "also an input"),
        ("train data.xyz -o nowhere/model.omfml", 1, "does not exist"),
        ("evaluate model.omfml other.xyz", 1, "molecule is H3N"),
        ("evaluate data.xyz test.xyz", 1, "not a model file"),
        ("info empty.xyz", 1, "not a model file"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(omfml, files, arguments, status, message):
    omfml(
        "train", "data.xyz", "--descriptor", "coulomb", "--kernel", "gaussian", "--sigma", 5, "--regularization", 1e-8
    )
    ase.io.write("other.xyz", labelled("NH3", {"high": 6}))
    broken = labelled("H2O", {"high": 8})
    broken[2].info["energy@high"] = np.nan
    ase.io.write("nan.xyz", broken)
    Path("empty.xyz").touch()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in omfml(*arguments.split(), status=status).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
