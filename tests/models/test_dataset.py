import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from hypothesis import given
from hypothesis import strategies as st
from synthetic import labelled, rattled, values

from omfml_ase import Dataset, InputError, train
from omfml_ase.importing import forces

FULL = Dataset.read(labelled("H2O", dict.fromkeys(["low", "mid", "high"], 30), ["low"]), levels=["low", "mid", "high"])


@given(st.lists(st.integers(1, 30), min_size=3, max_size=3), st.integers(0, 99))
def test_draws_are_nested_and_keep_the_frames_order(counts, seed):
    counts = dict(zip(FULL.levels, sorted(counts, reverse=True), strict=True))
    data = FULL.select(counts, seed=seed)
    assert data.counts == counts
    assert (data.mask("high") <= data.mask("mid")).all()
    assert (data.mask("mid") <= data.mask("low")).all()
    assert (data.force_mask("low") == data.mask("low")).all()
    places = [FULL.values["low"].tolist().index(value) for value in data.values["low"]]
    assert places == sorted(places)


def test_the_seed_decides_the_draw():
    one, same, other = (FULL.select(["HIGH:10"], seed=seed).values["high"].tolist() for seed in (1, 1, 2))
    assert one == same != other


def test_draws_avoid_frames_whose_cheap_calculation_failed():
    frames = labelled("H2O", {"low": 30, "high": 30})
    for atoms in frames[:15]:
        del atoms.info["energy@low"]
    data = Dataset.read(frames, levels={"low": 15, "high": 10})
    assert len(data) == 15


def test_levels_are_ordered_by_cost_or_else_by_count():
    assert Dataset.read(labelled("H2O", {"high": 4, "low": 9, "mid": 6})).levels == ["low", "mid", "high"]
    frames = labelled("H2O", {"high": 6, "low": 6, "mid": 6})
    with pytest.raises(InputError, match=r"in doubt.*--level"):
        Dataset.read(frames)
    for atoms in frames:
        atoms.info.update({"seconds@high": 9.0, "seconds@mid": 1.1, "seconds@low": 1.0})
    assert Dataset.read(frames).levels == ["low", "mid", "high"]


def test_plain_arrays_give_the_same_as_frames():
    frames = labelled("H2O", {"low": 12, "high": 6}, ["low"])
    table = {level: [atoms.info.get(f"energy@{level}", np.nan) for atoms in frames] for level in ("low", "high")}
    forces = {"low": np.array([atoms.arrays["forces@low"] for atoms in frames])}
    data = Dataset.from_arrays([8, 1, 1], [atoms.positions for atoms in frames], table, forces=forces)
    np.testing.assert_array_equal(train(data).predict(frames), train(frames).predict(frames))
    with pytest.raises(InputError, match="11 rows, not 12"):
        Dataset.from_arrays([8, 1, 1], [atoms.positions for atoms in frames], {"low": table["low"][1:]})


def test_an_ordinary_ase_file_is_one_level():
    frames = labelled("H2O", {"high": 10}, ["high"])
    plain = rattled("H2O", 10)
    for atoms, own in zip(plain, frames, strict=True):
        atoms.calc = SinglePointCalculator(atoms, energy=own.info["energy@high"], forces=own.arrays["forces@high"])
    model = train(plain)
    assert model.info["force_counts"] == {"reference": 10}
    np.testing.assert_allclose(model.predict(plain), values(frames), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": ["hihg"]}, "Did you mean 'high'"),
        ({"levels": ["high:31"]}, "has 30 labels, not the 31"),
        ({"levels": ["high:0"]}, "N above 0"),
        ({"levels": ["high", "HIGH"]}, "given twice"),
        ({"levels": ["low", "high"], "forces": ["high"]}, "no forces@high"),
        ({"levels": ["high:1"]}, "too few frames"),
        ({"levels": ["high:3"]}, "too few frames"),
        ({"property": "homo"}, "holds energy, not homo"),
        ({"method": "mfm"}, "Did you mean 'mfml'"),
        ({"kernel": "matern"}, "Unknown kernel"),
        ({"descriptor": "mbtr"}, "Unknown descriptor"),
        ({"sigma": float("nan")}, "width is nan"),
        ({"regularization": -1.0}, "regularization is -1"),
        ({"coefficients": "ols"}, "--method omfml"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        train(FULL, **options)


def test_frames_of_different_charge_are_not_mixed():
    frames = labelled("H2O", {"high": 10})
    frames[3].info["charge"] = 2
    with pytest.raises(InputError, match=r"charges \[0, 2\]"):
        train(frames)


@pytest.mark.parametrize(("factor", "cause"), [(-1.0, "They are gradients"), (1 / 51.422, "hartree/bohr")])
def test_forces_that_do_not_fit_the_energies_are_refused(factor, cause):
    frames = labelled("H2CO", {"high": 30}, forces=["high"])
    for atoms in frames:
        atoms.arrays["forces@high"] *= factor
    with pytest.raises(InputError, match=f"{cause}.*--no-forces"):
        Dataset.read(frames)
    assert not Dataset.read(frames, forces=False).forces


def test_too_many_levels_or_frames_are_refused(monkeypatch):
    positions = [atoms.positions for atoms in labelled("H2O", {"high": 6})]
    with pytest.raises(InputError, match="33 levels, and the limit is 32"):
        Dataset.from_arrays([8, 1, 1], positions, {f"level{index}": np.arange(6.0) for index in range(33)})
    monkeypatch.setattr("omfml_ase.dataset.MAX_FRAMES", 5)
    with pytest.raises(InputError, match="6 frames, and the limit is 5"):
        Dataset.from_arrays([8, 1, 1], positions, {"high": np.arange(6.0)})


def test_a_few_scattered_pairs_do_not_condemn_forces_but_consistent_ones_do(monkeypatch):
    """Between distant frames the trapezoid rule is rough. Both sets of pairs have a slope of about 0.45."""
    frames, expected = labelled("H2O", {"high": 6}, ["high"]), np.array([0.3, -0.2, 0.1, 0.25, -0.15, 0.05, 0.2, -0.1])
    scatter = np.array([0.04, 0.05, -0.04, -0.03, -0.04, 0.03, 0.02, 0.04])
    monkeypatch.setattr(forces, "_energy_changes", lambda *_: (0.42 * expected + scatter, expected))
    assert Dataset.read(frames).forces
    monkeypatch.setattr(forces, "_energy_changes", lambda *_: (0.45 * expected, expected))
    with pytest.raises(InputError, match="times as fast"):
        Dataset.read(frames)
    assert Dataset.read(frames, check=False).forces
