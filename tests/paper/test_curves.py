"""Learning curves, against models that are trained one by one."""

import csv
from pathlib import Path

import numpy as np
import pytest
from ase.io import write
from synthetic import dipole, labelled

from omfml_ase import Dataset, InputError, evaluate, learning_curves, train
from omfml_ase.curves import pool
from omfml_ase.curves.sizes import curve_counts

FIXED = {"descriptor": "coulomb", "kernel": "matern32", "sigma": 30.0, "regularization": 1e-7}
FLAGS = [text for name, value in FIXED.items() for text in (f"--{name}", value)]
COSTS = {"low": 1.0, "mid": 10.0, "high": 100.0}


def costed(frames):
    for atoms in frames:
        atoms.info.update(
            {f"seconds@{level}": cost for level, cost in COSTS.items() if f"energy@{level}" in atoms.info}
        )
    return frames


@pytest.fixture(scope="module")
def frames():
    return costed(labelled("H2CO", {"low": 70, "mid": 40, "high": 20}))


@pytest.fixture(scope="module")
def test():
    return labelled("H2CO", {"high": 20}, seed=1)


def assert_as_trained(frames, test, validation=None, fixed=FIXED, **options):
    data = Dataset.read(frames, options.pop("property", None), options.pop("levels", None))
    curves = learning_curves(data, test, validation=validation, draws=2, seed=5, **fixed, **options)
    for point in curves.points:
        method, other = point.method, validation if point.method == "omfml" else None
        model = train(data, levels=point.counts, method=method, validation=other, seed=6, **fixed)
        assert point.errors[1] == pytest.approx(evaluate(model, test).summary()["mae"], rel=1e-5), point
    return curves


@pytest.mark.parametrize("validated", [False, True])
def test_every_point_is_the_error_of_train(frames, test, validated):
    curves = assert_as_trained(frames, test, labelled("H2CO", {"high": 30}, seed=2) if validated else None)
    assert set(curves.lines()) == {("krr", "high")} | {(a, b) for a in ("mfml", "omfml") for b in ("low", "mid")}
    assert [point.counts for point in curves.lines()["omfml", "low"]][-1] == {"low": 64, "mid": 32, "high": 16}


def test_draws_that_share_no_matrix(frames, test, monkeypatch):
    monkeypatch.setattr(pool, "available_memory", lambda: 0)
    assert_as_trained(frames, test, sizes=[8])


def test_curves_with_forces(test):
    assert_as_trained(labelled("H2CO", {"low": 24, "high": 12}, forces=["low", "high"]), test, sizes=[4, 8])


def test_curves_of_levels_that_are_not_nested(test):
    frames = labelled("H2CO", {"low": 40}) + labelled("H2CO", {"high": 20}, seed=3)
    assert "stands in" in " ".join(assert_as_trained(frames, test, sizes=[8, 16]).notes)


def test_curves_of_different_molecules():
    names = ["CH4", "NH3", "H2O", "HCN", "H2CO"]
    frames, test = labelled(names, {"low": 70, "high": 40}), labelled(names, {"high": 10}, seed=1)
    assert_as_trained(frames, test, fixed={**FIXED, "descriptor": "slatm", "kernel": "laplacian"}, sizes=[12, 32])


def test_curves_of_a_dipole():
    frames = labelled("H2O", {"low": 36})
    for atoms in frames:
        own = dipole(atoms.numbers, atoms.positions)
        atoms.info.update({"dipole@low": 0.8 * own + 0.01 * own**2, "dipole@high": own})
    fixed = {**FIXED, "descriptor": "atom-centred", "sigma": 3.0}
    options = {"property": "dipole", "levels": ["low", "high"], "sizes": [8]}
    assert assert_as_trained(frames[:28], frames[28:], fixed=fixed, **options).unit == "e Å"


def test_cokriging_has_curves_too(frames, test):
    assert list(assert_as_trained(frames, test, methods=["cokriging"], sizes=[8]).lines()) == [("cokriging", "low")]


def test_ten_draws_differ_and_a_seed_repeats_them(frames, test):
    first, again = (learning_curves(frames, test, sizes=[8], **FIXED) for _ in range(2))
    for one, other in zip(first.points, again.points, strict=True):
        assert len(set(one.errors.round(10))) == 10
        np.testing.assert_array_equal(one.errors, other.errors)


def test_validation_labels_count_towards_the_time_of_omfml_alone(frames, test):
    validation = labelled("H2CO", {"high": 30}, seed=2)
    curves = learning_curves(frames, test, validation=validation, sizes=[8], baselines=["low"], draws=1, **FIXED)
    assert {own.method: own.seconds for own in curves.points} == {"krr": 800, "mfml": 992, "omfml": 3992}


def test_test_frames_among_the_training_frames_are_pointed_out(frames):
    notes = learning_curves(frames, frames[:6], sizes=[4], draws=1, **FIXED).notes
    assert any(note.startswith("The training data holds 6 of the test frames") for note in notes)


@pytest.mark.parametrize(
    ("largest", "sizes", "scaling", "expected"),
    [
        ((None, None, None), (), 3, [(18, 6, 2), (36, 12, 4), (72, 24, 8), (48, 16)]),
        ((90, 15, 10), (), 2, [(18, 3, 2), (45, 8, 5), (90, 15, 10)]),
        ((None, 20, 4), (6,), 1.5, [(45, 30, 6)]),
    ],
)
def test_counts(largest, sizes, scaling, expected):
    found = curve_counts({"a": 100, "b": 50, "c": 20}, dict(zip("abc", largest, strict=True)), sizes, scaling)
    assert [tuple(counts.values()) for counts in found] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["mfl"]}, "Did you mean 'mfml'"),
        ({"baselines": ["high"]}, "Unknown baseline 'high'"),
        ({"sizes": [1]}, "from 2 up"),
        ({"sizes": [21]}, "high has 20 labels, not the 21"),
        ({"draws": 0}, "at least one"),
        ({"scaling": 0.5}, "scaling factor is 0.5"),
        ({"levels": ["low:8", "high"]}, "Write high:N"),
        ({"methods": ["krr"], "coefficients": "ols"}, "Add --method omfml"),
        ({"methods": ["mfml"], "scaling": 50}, "No curve has a point"),
    ],
)
def test_bad_options_are_refused(frames, test, options, message):
    with pytest.raises(InputError, match=message):
        learning_curves(frames, test, **FIXED, **options)


def test_the_command_writes_a_table_and_figures(omfml, frames, test):
    write("data.xyz", frames)
    write("test.xyz", test)
    write("more.xyz", labelled("H2CO", {"high": 12}, seed=2))
    output = omfml("curve", "data.xyz", "--test", "test.xyz", "--validation", "more.xyz", "--draws", 3).output
    assert "o-MFML, low" in output
    assert "Kernel of KRR" in output
    for name in ("samples", "labels", "time"):
        assert Path(f"curves/curves-{name}.png").read_bytes().startswith(b"\x89PNG")
    *_, last = rows = list(csv.DictReader(Path("curves/curves.csv").read_text().splitlines()))
    assert len(rows) == 5 * 4
    assert (last["method"], last["baseline"], last["samples@low"], last["validation_samples"]) == (
        "omfml",
        "low",
        "64",
        "12",
    )
    assert float(last["mae"]) == pytest.approx(np.mean([float(last[f"mae_draw_{draw}"]) for draw in range(3)]))


def test_the_command_without_recorded_costs(omfml, test):
    write("data.xyz", labelled("H2CO", {"low": 16, "high": 8}))
    write("test.xyz", test)
    arguments = "curve", "data.xyz", "--test", "test.xyz", *FLAGS
    assert "omfml import --cost" in omfml(*arguments, "--method", "KRR", "--format", "pdf", "-o", "my.csv").output
    assert sorted(path.name for path in Path().glob("my*")) == ["my-samples.pdf", "my.csv"]
    assert "Unknown baseline" in omfml(*arguments, "--baseline", "lo", status=1).output
