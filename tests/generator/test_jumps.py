"""Labels that jump against the neighbouring levels."""

import numpy as np
import pytest
from ase.units import Hartree
from generator.molecules import omfml, plain, tight
from pyscf import scf

from qc_gen import generate, sample
from qc_gen.base.store import Store
from qc_gen.merging import flag_jumps

LEVELS = ["gfn2-xtb", "hf/sto-3g", "mp2/6-31g"]


@pytest.fixture(scope="module")
def frames():
    return sample("H2O", 48, temperature=1500)


def plant(store, frames, index, labels):
    """Start a store in which one frame has these labels already."""
    generate(frames, {LEVELS[0]: [index]}, store.path)
    with store.writing() as writer:
        writer.add_labels(index, labels)


@pytest.mark.parametrize("count", [3, 16, 24, 48])
def test_hot_frames_raise_no_alarm(tmp_path, frames, count):
    generate(frames[:count], LEVELS, tmp_path / "data.db")
    assert not flag_jumps(Store(tmp_path / "data.db")).jumps


def test_another_scf_solution_is_reported_and_left_out(tmp_path, frames):
    ground = tight(scf.UHF(plain(frames[5], "6-31g")))
    filling = np.array(ground.mo_occ)
    filling[0, 4:6] = 0, 1
    excited = scf.addons.mom_occ(scf.UHF(ground.mol), ground.mo_coeff, filling)
    energy = excited.kernel(ground.make_rdm1(mo_occ=filling)) * Hartree
    store = Store(tmp_path / "data.db")
    plant(store, frames, 5, {"energy@hf/6-31g": energy, "energy@mp2/6-31g": energy - 3.5})
    generate(frames, LEVELS, store.path, forces=True)
    assert {jump[:2] for jump in store.contents().jumps} == {(5, "hf/6-31g"), (5, "mp2/6-31g")}
    assert "on frame 5 " in omfml("status", store.path).output
    kept = store.frames()
    assert set(store.frames(jumps=True).atoms(5).info) - set(kept.atoms(5).info) == {
        "energy@hf/6-31g",
        "energy@mp2/6-31g",
    }
    assert np.isnan(kept.arrays["forces@mp2/6-31g"]).any(axis=1).sum() == 3
    generate(frames, LEVELS, store.path, keep_jumps=True)
    assert store.frames().has("energy@mp2/6-31g").all()


def test_another_root_is_reported(tmp_path, frames):
    generate(frames[9], ["tda-hf/6-31g"], tmp_path / "roots.db", properties=["excitation2"])
    (second,) = Store(tmp_path / "roots.db").frames().info["excitation2@tda-hf/6-31g"]
    store = Store(tmp_path / "data.db")
    plant(store, frames, 9, {"excitation@tda-hf/6-31g": second})
    generate(frames, ["tda-hf/sto-3g", "tda-hf/6-31g"], store.path, properties=["excitation"])
    assert [jump[:3] for jump in store.contents().jumps] == [(9, "tda-hf/6-31g", "excitation")]
