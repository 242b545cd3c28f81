"""Writes a small model of each new kind, and what it predicts, into a folder named after the format version.

Run it once for each new version, from the tests folder: python -m serving.models.write. Released folders never change.
"""

import json
from functools import partial
from pathlib import Path

from synthetic import dipole, labelled, rattled

from omfml_ase import compress, train
from omfml_ase.modelfile import FORMAT_VERSION

MIXED = ["H2O", "NH3"]
NETWORK = {"features": 4, "interactions": 1, "epochs": 2}
FIXED = {"kernel": "matern52", "sigma": 3.0, "regularization": 1e-6}


def models():
    """Name -> the model, and the molecules that it knows."""
    water, mixed = labelled("H2O", {"low": 16, "high": 10}, ["low"]), labelled(MIXED, {"low": 24, "high": 12})
    for atoms in mixed:
        atoms.info["dipole@high"] = dipole(atoms.numbers, atoms.positions)
    orbitals = labelled(MIXED, {"low": 24, "high": 12})
    for atoms in orbitals:
        atoms.arrays["excitation_fraction@low"] = atoms.numbers / atoms.numbers.sum()
    network = partial(train, orbitals, property="excitation", **NETWORK)
    return {
        "angular-coefficient": (network(descriptor="angular-schnet", pooling="coefficient"), MIXED),
        "soap-average": (network(descriptor="soap", pooling="average"), MIXED),
        "cokriging": (train(water), ["H2O"]),
        "compressed": (compress(train(labelled("H2O", {"high": 30}), **FIXED), centres=8), ["H2O"]),
        "omfml-coulomb": (train(water, method="omfml", descriptor="coulomb", **FIXED), ["H2O"]),
        "mfml-slatm": (train(mixed, method="mfml", descriptor="slatm", kernel="laplacian"), MIXED),
        "krr-sorted-coulomb": (train(mixed, method="krr", descriptor="sorted-coulomb"), MIXED),
        "atom-centred": (train(labelled(MIXED, {"high": 10}, ["high"]), **FIXED), MIXED),
        "hinted": (train(mixed, property="excitation", descriptor="mean-environment"), MIXED),
        "dipole": (train(mixed, property="dipole", **FIXED), MIXED),
    }


if __name__ == "__main__":
    folder, expected = Path(__file__).with_name(f"format-{FORMAT_VERSION}"), {}
    stored = {path.stem for path in folder.parent.glob("format-*/*.omfml")}
    folder.mkdir()
    for name, (model, molecules) in models().items():
        if name in stored:
            continue
        model.save(folder / f"{name}.omfml")
        frames = rattled(molecules, 2, seed=7)
        prediction = model.serve(frames, uncertainty=True, forces=model.has_forces)
        expected[name] = {key: value.tolist() for key, value in vars(prediction).items() if value is not None}
        expected[name]["frames"] = [
            {"numbers": own.numbers.tolist(), "positions": own.positions.tolist()} for own in frames
        ]
    (folder / "expected.json").write_text(json.dumps(expected))
