"""Fits beyond the exact solver's limit, and compression."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from ase.calculators.fd import calculate_numerical_forces
from synthetic import LEVELS, dipole, labelled, rattled

from omfml_ase import InputError, OMFMLCalculator, compress, evaluate, load, train
from omfml_ase.fit import capacity, large
from qc_gen.base.frames import Frames
from qc_gen.base.write import write_frames

FIXED = {"descriptor": "log-distance", "kernel": "matern72", "sigma": 2.0, "regularization": 1e-10}


@pytest.fixture(scope="module")
def test():
    return labelled("CH3OH", dict.fromkeys(LEVELS, 200), forces=tuple(LEVELS), seed=9)


def error(model, test, key="mae"):
    return evaluate(model, test).summary()[key]


@pytest.mark.parametrize("method", ["cokriging", "krr", "mfml", "omfml"])
@pytest.mark.parametrize(("count", "forces"), [(800, ()), (80, ("low", "high"))])
def test_the_iterative_solver_is_as_good_as_the_exact_one(test, method, count, forces):
    frames = labelled("CH3OH", {"low": count, "high": count * 7 // 8}, forces)
    exact, iterative = (train(frames, method=method, exact_limit=limit, **FIXED) for limit in (None, 200))
    assert "conjugate gradients" in " ".join(iterative.info["notes"])
    summary = evaluate(iterative, test).summary()
    assert summary["force_mae"] < 1.3 * error(exact, test, "force_mae")
    assert summary["coverage"] > 0.7  # So few frames are held out here that the error is only rough.
    assert 0.3 < iterative.info["error"] / summary["mae"] < 3


@pytest.mark.parametrize(("count", "forces"), [(2400, ()), (180, ("high",))])
def test_inducing_points_beat_the_exact_fit_to_as_many(test, monkeypatch, count, forces):
    monkeypatch.setattr(large, "_FULL_STEP", 0)
    frames = labelled("CH3OH", {"high": count}, forces)
    model = train(frames, exact_limit=260, **FIXED)
    centres = len(model.stages[0].term.centres)
    assert centres < count / 7
    assert error(model, test, "force_mae") < 0.9 * error(train(frames[:centres], **FIXED), test, "force_mae")


def test_more_labels_than_the_steps_can_afford_do_no_harm(test, monkeypatch):
    monkeypatch.setattr(large, "_FULL_STEP", 600**2)
    frames = labelled("CH3OH", {"high": 1500})
    fewer, more = (train(own, exact_limit=120, symmetry=False, **FIXED) for own in (frames[:600], frames))
    assert "are not used" in more.info["notes"][0]
    assert error(more, test, "force_mae") < 1.15 * error(fewer, test, "force_mae")


@pytest.mark.parametrize("inducing", [False, True])
def test_frames_that_lack_the_cheaper_label_are_used_and_do_no_harm(test, monkeypatch, inducing):
    monkeypatch.setattr(large, "_FULL_STEP", 0 if inducing else large._FULL_STEP)
    frames = labelled("CH3OH", {"mid": 1600 if inducing else 400, "high": 1500 if inducing else 300})
    for atoms in frames[:20]:
        del atoms.info["energy@mid"]
    model, without = (train(own, exact_limit=120, **FIXED) for own in (frames, frames[20:]))
    notes = [note for note in model.info["notes"] if note.startswith("high")]
    assert "stand in for their missing labels on 20 frames" in notes[-1]
    assert sum(map(int, re.findall(r"\d+", notes[0]))) == model.info["counts"]["high"]
    assert error(model, test) < 1.5 * error(without, test)
    if not inducing:
        assert np.isin([atoms.positions for atoms in frames[:20]], model.stages[-1].term.centres.positions).all()


def test_different_molecules_and_dipoles_go_through_the_iterative_solver():
    frames = rattled(["H2O", "NH3", "H2CO"], 190)
    for atoms in frames:
        atoms.info["dipole@high"] = dipole(atoms.numbers, atoms.positions)
    fixed = {"kernel": "matern52", "sigma": 3.0, "regularization": 1e-8}
    exact, iterative = (train(frames[:130], exact_limit=limit, **fixed) for limit in (None, 100))
    assert error(iterative, frames[130:]) < 1.5 * error(exact, frames[130:])


def test_the_memory_that_is_free_chooses_the_solver_or_refuses(monkeypatch):
    monkeypatch.setattr(capacity, "_SMALL_BYTES", 0)
    monkeypatch.setattr(capacity, "available_memory", lambda: 4_000_000)
    frames = labelled("H2CO", {"high": 900})
    assert "conjugate gradients" in train(frames, **FIXED).info["notes"][0]
    with pytest.raises(InputError, match=r"900 labels .* GiB.*--exact-limit"):
        train(frames, exact_limit=1000, **FIXED)


@pytest.fixture(scope="module")
def big():
    return train(labelled("CH3OH", {"mid": 800, "high": 24}), **FIXED)


def test_a_compressed_model_is_smaller_as_accurate_and_says_its_loss(big, test):
    small = compress(big, centres=80)
    assert [len(stage.term.centres) for stage in small.stages] == [80, 24]
    assert error(small, test) < 1.1 * error(big, test)
    assert 0.3 < small.info["loss"] / np.abs(small.predict(test) - big.predict(test)).mean() < 3
    assert small.info["error"] > big.info["error"]
    atoms = test[0].copy()
    atoms.calc = OMFMLCalculator(small)
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-4), atol=1e-4)


def test_the_command_keeps_to_a_stated_loss(big, test, omfml):
    big.save("big.omfml")
    loss = 0.5 * big.info["error"]
    assert "Compressed from 824 to" in omfml("compress", "big.omfml", "--loss", loss, "-o", "small.omfml").stdout
    assert np.abs(load("small.omfml").predict(test) - big.predict(test)).mean() < 1.5 * loss
    assert "No level could be compressed" in omfml("compress", "big.omfml", "--loss", 1e-12, "-o", "same.omfml").stdout
    assert "too few" in omfml("compress", "big.omfml", "--centres", 2, "-o", "small.omfml", status=1).stderr


@pytest.mark.parametrize("options", [{"kernel": "matern32"}, {"descriptor": "atom-centred"}, {"method": "omfml"}])
def test_other_kinds_of_model_compress(test, options):
    model = train(labelled("CH3OH", {"mid": 120, "high": 12}), **FIXED | options)
    small = compress(model, centres=40)
    assert len(small.stages[0].term.centres) <= 40
    assert np.abs(small.predict(test) - model.predict(test)).mean() < 3 * small.info["loss"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit")
def test_under_a_cap_on_memory_a_matrix_that_cannot_fit_is_refused(tmp_path):
    write_frames(tmp_path / "data.xyz", Frames.from_atoms(labelled("H2O", {"high": 18_000})))
    script = (
        "ulimit -v 2500000; exec \"$0\" -c 'from omfml_ase.cli import main; main()' train data.xyz --exact-limit 18000"
    )
    script += "".join(f" --{name} {value}" for name, value in FIXED.items())
    options = {"cwd": tmp_path, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}, "capture_output": True, "text": True}
    result = subprocess.run(["bash", "-c", script, sys.executable], **options)
    assert (result.returncode, result.stderr[:38]) == (1, "Error: A kernel matrix of 18000 labels")
