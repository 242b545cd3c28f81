import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from synthetic import chains, labelled, rattled, values

from omfml_ase import Dataset, InputError, compress, evaluate, load, train, training
from omfml_ase.blocks import held_out_blocks
from omfml_ase.localization import fractions_of, locality
from omfml_ase.nn import descent, learning
from omfml_ase.nn.options import POOLINGS, REPRESENTATIONS
from omfml_ase.summary import describe
from qc_gen.base.frames import Frames

TINY = {"method": "nn", "features": 8, "interactions": 1, "epochs": 2}
SMALL = {"method": "nn", "features": 16, "interactions": 2, "epochs": 30, "learning_rate": 3e-3}
TEST = chains(200, seed=1)


def test_owa_learns_the_orbital_and_knows_its_error(owa_model):
    summary = evaluate(owa_model, TEST).summary()
    assert summary["mae"] < 0.15 * values(TEST, "homo@high").std()
    assert summary["localized_weight_correlation"] > 0.95
    assert 0.6 < owa_model.info["error"] / summary["mae"] < 1.6
    assert summary["coverage"] > 0.85 and not summary["outside"]


def test_owa_carries_over_to_larger_molecules_and_a_sum_does_not(owa_model):
    larger, summed = chains(100, (10, 14), seed=2), train(chains(400), pooling="sum", **SMALL)
    assert evaluate(owa_model, larger).summary()["mae"] < 0.25 * evaluate(summed, larger).summary()["mae"]


@pytest.mark.parametrize(("descriptor", "pooling"), list(itertools.product(REPRESENTATIONS, POOLINGS)))
def test_every_network_is_invariant_and_survives_its_file(descriptor, pooling, tmp_path):
    model = train(chains(30), descriptor=descriptor, pooling=pooling, **TINY)
    before = model.serve(TEST[:3], uncertainty=True)
    model.save(tmp_path / "model.omfml")
    moved = TEST[1][::-1]
    moved.rotate(50, (1, 2, 3))
    moved.translate((4, 0, -2))
    after = load(tmp_path / "model.omfml").serve([moved], uncertainty=True)
    own = before.weights[len(TEST[0]) :][: len(moved)]
    assert np.ptp(before.values) > 1e-4
    assert (after.values[0], after.uncertainty[0]) == pytest.approx((before.values[1], before.uncertainty[1]), abs=1e-6)
    np.testing.assert_allclose(after.weights[::-1], own, atol=1e-6)
    assert own.sum() == pytest.approx(len(moved) if pooling == "sum" else 1)


def test_coefficient_pooling_takes_its_weights_from_a_network_of_the_fractions():
    summary = evaluate(train(chains(300), pooling="coefficient", **SMALL), TEST).summary()
    assert summary["weight_correlation"] > 0.9 and summary["mae"] < 0.2 * values(TEST, "homo@high").std()


def test_molecules_without_fractions_still_teach_the_value():
    frames = chains(300)
    for atoms in frames[20:]:
        del atoms.arrays["homo_fraction@high"]
    few, all_of_them = (evaluate(train(own, **SMALL), TEST).summary()["mae"] for own in (frames[:20], frames))
    assert all_of_them < 0.5 * few


def test_cheap_levels_halve_the_error_of_a_few_target_labels():
    frames = chains(400, counts={"low": 400, "mid": 80, "high": 32})
    model, alone = train(frames, **SMALL), train(frames, levels=["high"], **SMALL)
    assert [own["level"] for own in model.info["coefficients"]] == ["low", "mid", "high"]
    assert model.info["network"]["with_fractions"] == 400
    assert evaluate(model, TEST).summary()["mae"] < 0.5 * evaluate(alone, TEST).summary()["mae"]


def test_a_given_label_corrects_a_network():
    model = train(chains(200, counts={"low": 200, "high": 200}), levels=["low", "high"], **SMALL)
    test = chains(50, seed=1, counts={"low": 50, "high": 50})
    alone, corrected = (evaluate(model, test, given=own).summary() for own in ([], ["low"]))
    assert corrected["mae"] < 0.5 * alone["mae"] and min(alone["coverage"], corrected["coverage"]) > 0.8


def test_a_validation_set_gives_the_error():
    model = train(chains(40), validation=TEST, **TINY)
    assert model.info["error"] == pytest.approx(evaluate(model, TEST).summary()["mae"])


def test_fractions_come_from_the_cheapest_level_that_has_them():
    images = [molecule("CO") for _ in range(3)]
    images[0].arrays["homo_fraction@low"] = np.array([75.0, 25.0])
    for atoms in images[:2]:
        atoms.arrays["homo_fraction@high"] = np.array([-0.02, 1.02])
    frames = Frames.from_atoms(images[::-1])
    fractions = fractions_of(frames, "homo", ["low", "high"])
    np.testing.assert_allclose(fractions, [np.nan, np.nan, 0, 1, 0.75, 0.25])
    np.testing.assert_allclose(locality(frames, fractions), [np.nan, 1, 0.5])
    assert fractions_of(frames, "lumo") is None


def test_conformers_stay_together_without_being_told():
    from ase.collections import g2

    names = [name for name in g2.names if len(g2[name]) > 4 and "_" not in name]
    images = rattled(names, 2 * len(names), amplitude=0.01)
    frames = Frames.from_atoms(images[: len(names)] + [own[::-1] for own in images[len(names) :]])
    blocks = held_out_blocks(frames)
    first, second = blocks.reshape(2, -1)
    assert (first == second).all() and len(set(first)) == len(names)
    for seed in range(20):
        held = learning._held_out(frames, {"high": np.zeros(len(blocks))}, blocks, np.random.default_rng(seed))
        assert held.any() and not set(blocks[held]) & set(blocks[~held])
        assert set(frames.numbers[~held[frames.owners]]) == set(frames.numbers)


@pytest.mark.parametrize("pooling", ["owa", "coefficient"])
def test_a_training_in_pieces_ends_as_one_in_one_go(pooling, tmp_path):
    frames, path, options = chains(60), tmp_path / "state", {**TINY, "batch_size": 20, "pooling": pooling}
    whole = train(frames, **options)
    for _ in range(5 if pooling == "owa" else 10):  # A step each time, of six for each network.
        assert "time limit" in train(frames, time_limit=1e-9, checkpoint=path, **options).info["notes"][-1]
    model = train(frames, time_limit=1e-9, checkpoint=path, **options)
    assert not path.exists()
    np.testing.assert_array_equal(model.predict(TEST, guard=False), whole.predict(TEST, guard=False))


def test_an_interrupted_training_resumes(tmp_path, monkeypatch):
    frames, path, step = chains(60), tmp_path / "state", descent.Descent._learn
    whole, calls = train(frames, batch_size=10, **TINY), itertools.count()

    def interrupted(self, indices):
        if next(calls) == 7:
            raise KeyboardInterrupt
        step(self, indices)

    monkeypatch.setattr(descent, "_SAVE_SECONDS", -1.0)
    monkeypatch.setattr(descent.Descent, "_learn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(frames, batch_size=10, checkpoint=path, **TINY)
    model = train(frames, batch_size=10, checkpoint=path, **TINY)
    assert next(calls) == 11
    np.testing.assert_array_equal(model.predict(TEST, guard=False), whole.predict(TEST, guard=False))


def test_another_trainings_checkpoint_is_not_resumed_and_another_file_is_not_lost(tmp_path):
    frames, path = chains(40), tmp_path / "state"
    train(frames, time_limit=1e-9, checkpoint=path, **TINY)
    frames[3].info["homo@high"] += 0.1
    again = train(frames, checkpoint=path, **TINY)
    assert "afresh" in again.info["notes"][0]
    np.testing.assert_array_equal(again.predict(TEST, guard=False), train(frames, **TINY).predict(TEST, guard=False))
    path.write_text("my notes")
    with pytest.raises(InputError, match="not a checkpoint"):
        train(frames, checkpoint=path, **TINY)
    assert path.read_text() == "my notes"


def test_the_rate_falls_after_ten_flat_epochs_and_training_stops_at_the_best():
    frames, rng = chains(40), np.random.default_rng(0)
    for atoms in frames:
        atoms.info["homo@high"] = rng.normal()
    options = {**TINY, "pooling": "average", "learning_rate": 0.01}
    settings = torch.get_num_threads(), torch.backends.mkldnn.matmul.fp32_precision
    model = train(frames, **options | {"epochs": 500})
    _, losses, rates = np.transpose(model.info["network"]["history"])
    best = losses.argmin()
    assert len(losses) == best + 31
    np.testing.assert_allclose(rates[best + 1 :] / rates[best + 1], np.repeat([1, 0.8, 0.64], 10))
    shorter = train(frames, **options | {"epochs": best + 1})
    np.testing.assert_array_equal(model.predict(frames), shorter.predict(frames))
    assert settings == (torch.get_num_threads(), torch.backends.mkldnn.matmul.fp32_precision)


def test_an_energy_is_a_sum_without_forces():
    model = train(labelled(["H2O", "NH3", "CH4"], {"high": 30}, ["high"]), **TINY)
    assert model.info["network"]["pooling"] == "sum" and model.info["error"] < 1
    assert not model.has_forces and not model.info["force_counts"] and "forces" in model.info["notes"][-1]
    with pytest.raises(InputError, match="no centres"):
        compress(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pooling": "mean"}, "Unknown pooling"),
        ({"descriptor": "slatm"}, "representation"),
        ({"kernel": "gaussian"}, "no kernel"),
        ({"method": "krr"}, "has no features"),
        ({"epochs": 0}, "epochs is 0"),
        ({"features": 2.5}, "features is 2.5"),
        ({"learning_rate": float("nan")}, "learning_rate is nan"),
        ({"learning_rate": 1e12, "epochs": 9}, "diverged"),
        ({"time_limit": "soon"}, "time limit 'soon'"),
        ({"device": "abacus"}, "device 'abacus'"),
        ({"device": "cuda:99"}, "device 'cuda:99'"),
        ({"levels": {"high": 5}}, "5 frames"),
        ({"property": "lumo", "pooling": "coefficient"}, "needs lumo_fraction"),
    ],
)
def test_bad_options_are_named(options, message):
    frames = chains(20)
    for atoms in frames:
        atoms.info["lumo@high"] = atoms.info["homo@high"] + 5
    with pytest.raises(InputError, match=message):
        train(frames, **{"property": "homo", **TINY, **options})


@pytest.fixture
def library(monkeypatch):
    monkeypatch.setattr(training, "_RIVAL_MOLECULES", 50)
    return Dataset.read(chains(300, (6, 12), counts={"low": 300, "mid": 280, "high": 24}))


def test_auto_takes_the_network_where_it_wins_and_keeps_delta_learning(library, tmp_path):
    test = chains(100, (6, 12), seed=3, counts={"low": 100, "high": 100})
    train(library, features=16, epochs=40, learning_rate=3e-3).save(tmp_path / "model.omfml")
    model, kernel = load(tmp_path / "model.omfml"), train(library, method="cokriging")
    error = evaluate(model, test).summary()["mae"]
    assert model.has_weights and error < evaluate(kernel, test).summary()["mae"]
    assert "Network of low, mid" in describe(model)
    assert 0.5 < model.info["error"] / error < 2
    assert evaluate(model, test, given=["low"]).summary()["mae"] < 0.1 * error


def test_auto_keeps_the_kernel_where_the_network_loses_or_cannot_run(library, monkeypatch):
    losing = train(library, features=1, epochs=1, learning_rate=1e-6)
    monkeypatch.setitem(sys.modules, "torch", None)
    without = train(library)
    assert not losing.has_weights and "nn extra" in without.info["notes"][-1]
    np.testing.assert_allclose(losing.predict(TEST, guard=False), without.predict(TEST, guard=False))
    with pytest.raises(InputError, match="'nn' extra"):
        train(library, method="nn")


def test_auto_tries_no_network_that_would_lack_an_element(library):
    frames = [library.frames.atoms(index) for index in range(len(library))]
    frames[0].numbers[0] = 9
    del frames[0].info["homo@low"], frames[0].info["homo@mid"]
    assert not any("with a network" in note for note in train(frames, epochs=1).info["notes"])


def test_serving_needs_no_torch(owa_model, tmp_path):
    owa_model.save(tmp_path / "model.omfml")
    code = "import sys; sys.modules['torch'] = None; import ase, omfml_ase\n"
    code += "print(omfml_ase.load(sys.argv[1]).predict([ase.Atoms('CN', [[0, 0, 0], [1.4, 0, 0]])])[0])"
    printed = subprocess.run([sys.executable, "-c", code, tmp_path / "model.omfml"], capture_output=True, check=True)
    assert float(printed.stdout) == pytest.approx(owa_model.predict([Atoms("CN", [[0, 0, 0], [1.4, 0, 0]])])[0])
