"""Learning an excitation energy with its gradient."""

import numpy as np
import pytest
from synthetic import labelled

from omfml_ase import Dataset, InputError, evaluate, train


def with_gradients(names, counts, seed=0):
    """The synthetic excitation is 0.3 times the energy per atom, plus a constant."""
    frames = labelled(names, counts, forces=list(counts), seed=seed)
    for atoms in frames:
        for level in (level for level in counts if f"forces@{level}" in atoms.arrays):
            atoms.arrays[f"excitation_forces@{level}"] = 0.3 * atoms.arrays[f"forces@{level}"] / len(atoms)
    return frames


def test_gradients_lower_the_error_and_are_served():
    frames, test = with_gradients("CH3OH", {"low": 20, "high": 8}), with_gradients("CH3OH", {"low": 50, "high": 50}, 1)
    model, plain = (train(frames, property="excitation", forces=own) for own in (True, False))
    assert model.info["force_counts"] == {"low": 20, "high": 8}
    assert evaluate(model, test).summary()["mae"] < evaluate(plain, test).summary()["mae"] / 3
    true = np.concatenate([atoms.arrays["excitation_forces@high"] for atoms in test])
    for given in ((), ["low"]):
        assert np.abs(model.serve(test, forces=True, given=given).forces - true).mean() < 0.1 * np.abs(true).mean()


def test_gradients_of_the_wrong_sign_are_refused():
    frames = with_gradients("H2CO", {"high": 30})
    for atoms in frames:
        atoms.arrays["excitation_forces@high"] *= -1
    with pytest.raises(InputError, match=r"excitation_forces@high does not fit.*opposite sign"):
        Dataset.read(frames, "excitation")


def test_different_molecules_are_learned_without_them():
    model = train(with_gradients(["H2O", "NH3"], {"high": 12}), property="excitation")
    assert not model.info["force_counts"]
    assert "gradients of excitation are not used" in model.info["notes"][0]
