"""What `train` does with no options."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from synthetic import LEVELS, dipole, label, labelled, rattled, values

from omfml_ase import Dataset, InputError, evaluate, train

MIXED = ["CH4", "NH3", "H2O", "CH3OH", "C2H4", "H2CO", "HCN"]


def held_out(names="CH3OH", count=200, amplitude=0.06):
    return labelled(names, dict.fromkeys(LEVELS, count), forces=tuple(LEVELS), seed=9, amplitude=amplitude)


def error(model, test, **options):
    return evaluate(model, test, **options).summary()["mae"]


def test_it_beats_the_papers_recipe_and_single_level_learning(methanol_frames, methanol_model):
    test = held_out()
    paper = train(methanol_frames, method="omfml", descriptor="coulomb", kernel="matern32", forces=False)
    assert error(methanol_model, test) < error(paper, test) / 10
    assert error(methanol_model, test) < error(train(methanol_frames, method="krr"), test) / 10


@pytest.mark.parametrize("method", ["auto", "krr", "mfml", "omfml"])
def test_error_bars_and_announced_error_are_honest(method):
    test, found = held_out("H2CO", 500, 0.04), []
    for seed in range(4):  # These errors have heavy tails, so that one draw says little.
        model = train(labelled("H2CO", {"low": 160, "high": 80}, seed=seed), method=method)
        summary = evaluate(model, test).summary()
        found.append([summary["coverage"], model.info["error"], summary["mae"], summary["outside"]])
    coverage, announced, measured, outside = np.mean(found, axis=0)
    assert 0.88 < coverage < 0.995
    assert 1 / 1.5 < announced / measured < 1.5
    assert outside == 0


@pytest.mark.parametrize("method", ["cokriging", "krr", "mfml", "omfml"])
def test_every_method_gains_from_forces(method):
    frames, test = labelled("H2CO", {"low": 24, "high": 12}, forces=("low", "high")), held_out("H2CO", 50, 0.04)
    assert error(train(frames, method=method), test) < error(train(frames, method=method, forces=False), test) / 4


@pytest.mark.parametrize("method", ["cokriging", "mfml"])
def test_forces_at_the_target_alone_are_used(method):
    frames, test = labelled("H2CO", {"low": 24, "high": 12}, forces=["high"]), held_out("H2CO", 50, 0.04)
    model = train(frames, method=method)
    assert error(model, test) < error(train(frames, method=method, forces=False), test) / 3
    assert model.info["force_counts"] == {"high": 12}


@pytest.mark.parametrize("noise", [0.0, 1.0])
@pytest.mark.parametrize("place", [0, 1])
def test_a_useless_level_costs_little(noise, place):
    frames, test = labelled("H2CO", {"low": 100, "high": 25}), held_out("H2CO", 200, 0.04)
    for atoms, value in zip(frames, np.random.default_rng(0).normal(-7.0, noise, 100), strict=True):
        atoms.info["energy@useless"] = value
    levels = ["low", "high"]
    plain = error(train(frames, levels=levels), test)
    levels.insert(place, "useless")
    assert error(train(frames, levels=levels), test) < 1.1 * plain


def test_failed_cheap_calculations_cost_little():
    frames, test = labelled("H2CO", {"low": 100, "high": 30}), held_out("H2CO", 200, 0.04)
    whole = error(train(frames), test)
    for atoms in frames[:3]:
        del atoms.info["energy@low"]
    model = train(frames)
    assert error(model, test) < 1.5 * whole
    assert "stand in for their missing labels on 3 frames" in " ".join(model.info["notes"])


def test_levels_need_not_be_nested():
    cheap, costly = labelled("H2CO", {"low": 40}, forces=["low"]), labelled("H2CO", {"high": 20}, seed=3)
    test = held_out("H2CO", 100, 0.04)
    assert error(train(cheap + costly), test) < error(train(costly), test) / 3


def test_given_labels_replace_a_levels_model():
    model, test = train(labelled("CH3OH", {"mid": 40, "high": 30})), held_out(amplitude=0.04)
    assert error(model, test, given=["MID"]) < error(model, test) / 5
    alone, helped = (model.serve(test, uncertainty=True, given=given).uncertainty for given in ([], ["mid"]))
    assert (helped < alone).all()
    with pytest.raises(InputError, match="no energy@mid"):
        model.predict(rattled("CH3OH", 2), given=["mid"])
    with pytest.raises(InputError, match="Choose from: mid"):
        model.predict(test, given=["low"])


@pytest.mark.parametrize(("name", "order"), [("H2O", 2), ("CH3OH", 6), ("C6H6", 12), ("HCN", 1), ("CH3CH2OH", 12)])
def test_the_bond_graphs_symmetries_are_found(name, order):
    model = train(labelled(name, {"high": 8}), kernel="gaussian", sigma=1.0, regularization=1e-6)
    assert model.info["kernels"]["high"]["permutations"] == order


def test_a_proton_transfer_in_the_data_is_a_symmetry():
    skeleton = [[0, -1.0, 0], [1.25, -0.35, 0], [-1.25, -0.35, 0], [1.3, 0.95, 0], [-1.3, 0.95, 0]]
    hydrogens = [[0, -2.08, 0], [2.2, -0.9, 0], [-2.2, -0.9, 0]]
    frames, rng = [], np.random.default_rng(0)
    for side in [1] * 20 + [-1] * 10:
        positions = np.array([*skeleton, *hydrogens, [0.35 * side, 1.25, 0]])
        frames.append(label(Atoms("C3O2H4", positions + rng.normal(0, 0.02, (9, 3)))))
    fixed = {"levels": ["high"], "kernel": "gaussian", "sigma": 1.0, "regularization": 1e-8}
    assert train(frames[:20], **fixed).info["kernels"]["high"]["permutations"] == 1
    model = train(frames, **fixed)
    assert model.info["kernels"]["high"]["permutations"] == 2
    mirrored = [atoms[[0, 2, 1, 4, 3, 5, 7, 6, 8]] for atoms in frames]
    np.testing.assert_allclose(model.predict(mirrored), model.predict(frames), atol=1e-7, rtol=0)


@pytest.mark.parametrize("descriptor", ["log-distance", "coulomb"])
def test_training_frames_may_list_their_atoms_in_any_order(descriptor):
    frames, test = labelled("CH3CH2OH", {"high": 20}, forces=["high"]), held_out("CH3CH2OH", 20, 0.04)
    rng = np.random.default_rng(0)
    shuffled = [atoms[rng.permutation(9)] for atoms in frames]
    sigma = {"coulomb": 30.0, "log-distance": 2.0}[descriptor]
    fixed = {"descriptor": descriptor, "kernel": "matern52", "sigma": sigma, "regularization": 1e-8}
    assert error(train(shuffled, **fixed), test) < 1.5 * error(train(frames, **fixed), test)


def test_a_group_too_large_to_sum_switches_to_the_atom_centred_kernel():
    frames = labelled("isobutane", {"high": 12})
    assert train(frames).info["kernels"]["high"]["descriptor"] == "atom-centred"
    with pytest.raises(InputError, match="too many to sum"):
        train(frames, descriptor="log-distance")


@pytest.fixture(scope="module")
def mixed():
    return labelled(MIXED, {"low": 70, "high": 35}, forces=["low"])


def two_far_copies(atoms):
    other = atoms.copy()
    other.translate((30, 0, 0))
    return atoms + other


def test_energies_of_different_molecules_are_learned_and_extensive(mixed):
    model, test = train(mixed, kernel="matern52"), held_out(MIXED, 70, 0.04)
    summary = evaluate(model, test).summary()
    assert summary["mae"] < 0.03
    assert summary["force_mae"] < 0.3
    assert summary["outside"] == 0
    single, double = model.predict([test[3], two_far_copies(test[3])])
    assert double == pytest.approx(2 * single, abs=1e-6)
    with pytest.raises(InputError, match="holds S"):
        model.predict([molecule("SH2")])


def test_an_intensive_property_is_not_summed(mixed):
    model, test = train(mixed, property="excitation", descriptor="atom-centred"), held_out(MIXED, 70, 0.04)
    assert error(model, test) < 0.1 * values(test, "excitation@high").std()
    single, double = model.predict([test[3], two_far_copies(test[3])])
    assert double == pytest.approx(single, abs=1e-8)


def test_a_level_may_depend_on_the_cheapest_in_a_nonlinear_way():
    frames = labelled(MIXED, {"low": 260})
    for atoms in frames:
        atoms.info["excitation@high"] = np.sin(9 * atoms.info["excitation@low"])
    data = Dataset.read(frames[:200], "excitation", {"low": 200, "high": 40})
    model = train(data, descriptor="mean-environment")
    assert (
        error(model, frames[200:], given=["low"])
        < error(train(data, descriptor="mean-environment", method="krr"), frames[200:]) / 2
    )


def test_a_useless_cheapest_level_does_not_take_the_place_of_that_feature():
    frames = labelled(MIXED, {"low": 70, "high": 28})
    for atoms, value in zip(frames, np.random.default_rng(0).normal(size=70), strict=True):
        atoms.info["excitation@noise"] = value
    options = {"property": "excitation", "descriptor": "mean-environment"}
    plain, noisy = (train(frames, levels=[*first, "low", "high"], **options) for first in ([], ["noise"]))
    assert noisy.expand().hint_source.level == "low"
    assert error(noisy, held_out(MIXED, 70, 0.04)) < 1.1 * error(plain, held_out(MIXED, 70, 0.04))


def test_an_element_that_the_target_level_never_saw_is_outside():
    frames = labelled(["CH4", "C2H4", "C2H6"], {"low": 30, "high": 30}) + labelled("H2O", {"low": 10})
    model = train(frames, kernel="matern52", sigma=5.0, regularization=1e-8)
    assert model.serve(rattled(["C2H4", "H2O"], 2, seed=4)).outside.tolist() == [False, True]


@pytest.mark.parametrize("charge", [0, 1])
def test_dipoles_are_learned_and_rotate(charge):
    frames = rattled("NH3", 60)
    for atoms in frames:
        atoms.translate(np.full(3, 3.0))
        own = dipole(atoms.numbers, atoms.positions) + charge * atoms.positions.mean(axis=0)
        atoms.info.update({"dipole@high": own, "charge": charge})
    model = train(frames[:40])
    assert error(model, frames[40:]) < 0.01 * values(frames, "dipole@high").std(axis=0).mean()
    moved = frames[-1][[2, 0, 3, 1]]
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    moved.positions = moved.positions @ rotation + 5
    np.testing.assert_allclose(model.predict([moved]), model.predict(frames[-1:]) @ rotation + 5 * charge, atol=1e-7)


def test_near_copies_along_a_trajectory_do_not_flatter_the_announced_error():
    rng, start = np.random.default_rng(0), molecule("CH3OH")
    modes, rates = rng.normal(0, 0.015, (18, 6, 3)), rng.uniform(0.02, 0.1, 18)
    path = np.tensordot(np.sin(np.outer(np.arange(900), rates) + rng.uniform(0, 6, 18)), modes, 1)
    frames = [label(Atoms(start.numbers, start.positions + step), ["high"]) for step in path]
    model = train(frames[:300], descriptor="log-distance", kernel="matern52")
    assert 0.3 < model.info["error"] / error(model, frames[400:]) < 3


def test_a_search_can_start_from_an_earlier_model(methanol_frames, methanol_model):
    again = train(methanol_frames, like=methanol_model)
    for level, chosen in methanol_model.info["kernels"].items():
        assert again.info["kernels"][level]["candidate"] == chosen["candidate"]
    assert error(again, held_out()) < 1.3 * error(methanol_model, held_out())


@pytest.mark.parametrize("method", ["auto", "omfml"])
@pytest.mark.parametrize("name", ["N2", "CO2"])
def test_diatomic_and_linear_molecules(name, method):
    frames = labelled(name, {"low": 30, "high": 15}, forces=["low", "high"])
    assert error(train(frames, method=method), held_out(name, 20, 0.03)) < 2e-3
