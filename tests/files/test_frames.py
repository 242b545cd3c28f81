"""Frames from Atoms, geometry, ASE's other formats, and progress."""

import time

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.collections import g2, s22
from ase.constraints import FixAtoms
from files.samples import turn
from synthetic import rattled

from qc_gen.base import progress
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Frames
from qc_gen.base.geometry import bonded, check_plausible, make_whole
from qc_gen.base.read import as_frames, read_frames


def test_a_calculators_results_are_taken_without_constraints():
    atoms, forces = molecule("H2O"), np.arange(9.0).reshape(3, 3)
    atoms.set_constraint(FixAtoms([0]))
    atoms.calc = SinglePointCalculator(atoms, energy=-3.0, forces=forces)
    frames = as_frames(atoms)
    assert frames.info["energy"] == [-3.0]
    np.testing.assert_array_equal(frames.arrays["forces"], forces)
    assert not as_frames(atoms, labels=False).info


def test_a_shared_calculator_labels_only_the_frame_it_computed():
    images, calculator = rattled("H2O", 3), EMT()
    for atoms in images:
        atoms.calc = calculator
    energy = images[1].get_potential_energy()
    np.testing.assert_array_equal(Frames.from_atoms(images).info["energy"], [np.nan, energy, np.nan])


def test_charges_multiplicities_and_joining():
    ion, triplet = molecule("OH"), molecule("O2")
    ion.info, triplet.info = {"Charge": -1, "Energy@HF": 2.0}, {"multiplicity": 3, "name": 7}
    frames = Frames.concatenate([as_frames([molecule("OH"), ion]), as_frames(triplet)])
    assert (frames.charges.tolist(), frames.multiplicities.tolist()) == ([0, -1, 0], [2, 1, 3])
    assert frames.has("energy@hf").tolist() == [False, True, False]
    assert frames.atoms(-1).info == {"multiplicity": 3, "name": "7"}


def test_an_infinite_force_names_its_frame_and_key():
    images = rattled("H2O", 3)
    images[1].arrays["forces@hf"] = np.full((3, 3), np.inf)
    with pytest.raises(InputError, match=r"index 1.*forces@hf is infinite"):
        Frames.from_atoms(images)


def test_bonds_survive_heat():
    cold = molecule("CH3CH2OH")
    hot = np.array([atoms.positions for atoms in rattled("CH3CH2OH", 200, amplitude=0.07)])
    assert bonded(cold.numbers, cold.positions).sum() == 2 * 8
    assert (bonded(cold.numbers, hot) == bonded(cold.numbers, cold.positions)).all()


@pytest.mark.parametrize("pbc", [(True, True, True), (True, False, True)])
@pytest.mark.parametrize(
    ("atoms", "cell"),
    [
        (molecule("C6H6"), [20, 20, 20]),
        (molecule("C6H6"), [9, 9, 10, 70, 80, 110]),
        (molecule("CH3OH"), [5.8, 5.8, 5.8]),
        (s22["Water_dimer"], [12, 12, 12]),
        (Atoms("C12", np.outer(np.arange(12), [0.9, 0.9, 0])), [9, 30, 9]),  # longer than its cell
    ],
)
def test_wrapped_molecules_come_back_whole(atoms, cell, pbc):
    for shift in np.random.default_rng(0).uniform(0, 20, (8, 3)):
        boxed = Atoms(atoms.numbers, atoms.positions + shift, cell=cell, pbc=pbc)
        boxed.wrap()
        for whole in (make_whole(boxed.numbers, boxed.positions, boxed.cell, pbc), as_frames(boxed).positions):
            np.testing.assert_allclose(whole - whole[0], atoms.positions - atoms.positions[0], atol=1e-10)


@pytest.mark.parametrize(
    "atoms",
    [
        bulk("Si"),
        bulk("Ar", cubic=True),
        Atoms("C2", [[0, 0, 0], [1.3, 0, 0]], cell=[2.6, 0, 0], pbc=[True, False, False]),
        Atoms("OH2", molecule("H2O").positions, cell=[3.1] * 3, pbc=True).repeat(3),
    ],
)
def test_periodic_systems_are_refused(atoms):
    with pytest.raises(InputError, match="is periodic"):
        as_frames(atoms)


def test_real_molecules_and_a_dissociation_curve_are_plausible():
    curve = [Atoms("H2", [[0, 0, 0], [0, 0, length]]) for length in np.linspace(0.5, 4, 20)]
    check_plausible(Frames.from_atoms([*g2, *s22, *curve]))


@pytest.mark.parametrize(("symbol", "atom", "name"), [("Ca", 0, "calcium"), ("Hg", 6, "mercury"), ("He", 6, "helium")])
def test_atom_names_read_as_elements(symbol, atom, name):
    atoms = molecule("C6H6")
    atoms.symbols[atom], atoms.positions = symbol, atoms.positions @ turn(1)
    with pytest.raises(InputError, match=f"read as {name}"):
        check_plausible(as_frames(atoms))


@pytest.mark.parametrize("name", ["a.traj", "a.db", "a@1.json", "a.pdb"])
def test_ases_other_formats(tmp_path, name):
    images = rattled("CH3OH", 5)
    ase.io.write(tmp_path / name, images)
    frames = read_frames(tmp_path / name, frames=slice(1, 5, 2))
    np.testing.assert_allclose(frames.positions, np.vstack([images[1].positions, images[3].positions]), atol=1e-3)


def test_an_ordinary_database_keeps_its_values(tmp_path):
    ase.db.connect(tmp_path / "a.db").write(molecule("H2O"), gap=7.5, data={"energy@hf": -2.0})
    assert read_frames(tmp_path / "a.db").atoms(0).info == {"gap": 7.5, "energy@hf": -2.0}


@pytest.mark.parametrize("name", ["a.traj", "a.db", "a.unknown", "a.xtc"])
def test_damaged_files_get_a_message(tmp_path, name):
    (tmp_path / name).write_bytes(b"not frames at all\n" * 20)
    with pytest.raises(InputError, match=name):
        read_frames(tmp_path / name)


def test_progress_is_silent_for_short_work_and_logs_nested_long_work(capsys, monkeypatch):
    with progress.progress("short", 1):
        pass
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.02)
    with progress.progress("outer", 4) as advance, progress.progress("inner", None):
        advance(1)
        log, deadline = "", time.monotonic() + 20
        while "inner" not in log and time.monotonic() < deadline:
            time.sleep(0.01)
            log += capsys.readouterr().err
    assert "outer: 25%" in log and "inner" in log
