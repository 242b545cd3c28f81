"""`omfml predict` and `predict_trajectory`, against the calculator frame by frame."""

import csv

import ase.io
import numpy as np
import pytest
from ase import Atoms
from files.samples import springs, turn
from synthetic import rattled

import omfml_ase
from qc_gen.base import chunks

IMAGES = rattled("H2O", 12, seed=1, amplitude=0.02)
BOX = 12.0


@pytest.fixture(scope="module")
def data():
    images = rattled("H2O", 60)
    for index, atoms in enumerate(images):
        atoms.info["energy@cheap"] = energy = springs(atoms, "H2O")[0]
        atoms.info["dipole@cheap"] = np.array([-0.8, 0.4, 0.4]) @ atoms.positions
        if index < 40:
            atoms.info["energy@dear"] = 1.1 * energy - 2000
    return images


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "water.omfml"
    omfml_ase.train(omfml_ase.Dataset.read(data)).save(path)
    return path


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ATOMS", 12)


def calculated(model, images):
    calculator = omfml_ase.OMFMLCalculator(model)
    return [calculator.get_potential_energy(atoms) for atoms in images]


def predict(omfml, model, path, *options):
    return list(csv.DictReader(omfml("predict", model, path, *options).stdout.splitlines()))


def column(rows, name):
    return [float(row[name]) for row in rows]


def test_rows_equal_the_calculator_in_any_atom_order(omfml, model, tmp_path):
    ase.io.write(tmp_path / "a.xyz", [atoms[[1, 0, 2]] if index % 2 else atoms for index, atoms in enumerate(IMAGES)])
    omfml("predict", model, tmp_path / "a.xyz", "-o", tmp_path / "a.csv", "--start", 1, "--stop", 11, "--stride", 3)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert list(rows[0]) == ["frame", "energy", "uncertainty"] and column(rows, "frame") == [1, 4, 7, 10]
    np.testing.assert_allclose(column(rows, "energy"), calculated(model, IMAGES[1:11:3]), rtol=0, atol=1e-6)


def test_frames_outside_are_marked_and_counted(omfml, model, tmp_path):
    images = [atoms.copy() for atoms in IMAGES]
    images[0].positions *= 1.9
    images[9].set_distance(0, 1, 2.5, fix=0)
    ase.io.write(tmp_path / "a.xyz", images)
    rows = predict(omfml, model, tmp_path / "a.xyz")
    assert [row["frame"] for row in rows if (row["energy"], row["uncertainty"]) == ("nan", "inf")] == ["0", "9"]
    assert "2 of 12 frames" in omfml("predict", model, tmp_path / "a.xyz", "--forces", "-o", tmp_path / "o.xyz").stderr
    written = ase.io.read(tmp_path / "o.xyz", ":")
    assert written[9].info["outside"] and written[9].calc is None
    expected = omfml_ase.OMFMLCalculator(model).get_forces(IMAGES[5])
    np.testing.assert_allclose(written[5].get_forces(), expected, atol=1e-5)
    assert [row.frame for row in omfml_ase.predict_trajectory(model, tmp_path / "a.xyz") if row.outside] == [0, 9]


def test_names_stay_text_and_times_are_carried(omfml, model, tmp_path):
    images = [Atoms(a, info={"name": n, "time": 0.5}) for a, n in zip(IMAGES, ["=1+1", "007", "a, b"], strict=False)]
    ase.io.write(tmp_path / "a.xyz", images)
    rows = predict(omfml, model, tmp_path / "a.xyz")
    assert [row["name"] for row in rows] == ["'=1+1", "007", "a, b"] and column(rows, "time") == [0.5] * 3


def test_labels_are_used_only_when_given(omfml, model, tmp_path):
    images = [Atoms(atoms, info={"energy@cheap": springs(atoms, "H2O")[0] + 1}) for atoms in IMAGES]
    ase.io.write(tmp_path / "a.xyz", images)
    alone, given = (
        column(predict(omfml, model, tmp_path / "a.xyz", *more), "energy") for more in ((), ("--given", "cheap"))
    )
    np.testing.assert_allclose(np.subtract(given, alone), 1.1, atol=0.02)
    del images[10].info["energy@cheap"]
    ase.io.write(tmp_path / "a.xyz", images)
    assert "index 10" in omfml("predict", model, tmp_path / "a.xyz", "--given", "cheap", status=1).stderr


def test_another_molecule_late_in_the_file_leaves_the_old_output(omfml, model, tmp_path):
    ase.io.write(tmp_path / "a.xyz", IMAGES + rattled("NH3", 1))
    (tmp_path / "o.csv").write_text("old")
    assert "index 12" in omfml("predict", model, tmp_path / "a.xyz", "-o", tmp_path / "o.csv", status=1).stderr
    assert (tmp_path / "o.csv").read_text() == "old"


def test_a_trajectory_that_is_cut_short_can_be_taken_up_to_the_cut(omfml, model, tmp_path):
    ase.io.write(tmp_path / "a.xyz", IMAGES)
    (tmp_path / "a.xyz").write_text((tmp_path / "a.xyz").read_text()[:-80])
    assert "--stop 11" in omfml("predict", model, "a.xyz", status=1).stderr
    assert len(predict(omfml, model, "a.xyz", "--stop", 11)) == 11


def test_a_dipole_has_three_columns(omfml, data, tmp_path):
    omfml_ase.train(omfml_ase.Dataset.read(data, "dipole")).save(tmp_path / "dipole.omfml")
    ase.io.write(tmp_path / "a.xyz", IMAGES)
    rows = predict(omfml, tmp_path / "dipole.omfml", tmp_path / "a.xyz")
    expected = [np.array([-0.8, 0.4, 0.4]) @ atoms.positions for atoms in IMAGES]
    np.testing.assert_allclose(np.transpose([column(rows, f"dipole_{axis}") for axis in "xyz"]), expected, atol=5e-3)


def test_dask_gives_the_same_rows(omfml, model, tmp_path):
    distributed = pytest.importorskip("distributed")
    ase.io.write(tmp_path / "a.xyz", IMAGES)
    with distributed.LocalCluster(
        n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        rows = predict(omfml, model, tmp_path / "a.xyz", "--scheduler", cluster.scheduler_address)
    np.testing.assert_allclose(column(rows, "energy"), calculated(model, IMAGES), rtol=0, atol=1e-6)


@pytest.fixture
def simulation(tmp_path):
    """Four frames of three four-site waters and a sodium ion, wrapped in a box. Gives a writer of their trajectory."""
    mda = pytest.importorskip("MDAnalysis")
    universe = mda.Universe.empty(13, 4, atom_resindex=np.arange(13) // 4, trajectory=True)
    universe.add_TopologyAttr("names", ["OW", "HW1", "HW2", "MW"] * 3 + ["NA"])
    universe.add_TopologyAttr("resnames", ["SOL"] * 3 + ["NA"])
    universe.add_TopologyAttr("resids", [1, 2, 3, 4])
    universe.dimensions = [BOX] * 3 + [90] * 3

    def write(name):
        with mda.Writer(str(tmp_path / name), 13, **({"dt": 0.002} if name.endswith("dcd") else {})) as writer:
            for frame in range(4):
                waters = [IMAGES[3 * frame + i].positions[[0, 1, 2, 0]] @ turn(frame + i) + 4 * i for i in range(3)]
                universe.atoms.positions = np.vstack([*waters, [[2, 9, 6]]]) % BOX
                universe.trajectory.ts.time = 0.002 * frame
                writer.write(universe.atoms)
        universe.atoms.write(str(tmp_path / "box.gro"))
        return tmp_path / name, "--topology", tmp_path / "box.gro"

    return write


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("suffix", "tolerance"), [("trr", 1e-4), ("dcd", 1e-4), ("ncdf", 1e-4), ("xtc", 0.05)])
def test_one_column_per_residue(omfml, model, simulation, suffix, tolerance):
    rows = predict(omfml, model, *simulation(f"md.{suffix}"), "--select", "resname SOL", "--per-residue")
    found = np.transpose([column(rows, f"energy_SOL{number}") for number in (1, 2, 3)])
    np.testing.assert_allclose(found.ravel(), calculated(model, IMAGES), rtol=0, atol=tolerance)
    np.testing.assert_allclose(column(rows, "time_fs"), [0, 2, 4, 6], atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_the_iterator_with_a_selection(model, simulation):
    path, _, topology = simulation("md.trr")
    expected = calculated(model, IMAGES)
    for select in ("resid 2", "4-6"):
        rows = list(omfml_ase.predict_trajectory(model, path, topology=topology, select=select, start=1, stride=2))
        assert [(row.frame, row.time_fs) for row in rows] == [(1, 2), (3, 6)]
        np.testing.assert_allclose([row.value for row in rows], expected[4::6], rtol=0, atol=1e-4)
    rows = list(omfml_ase.predict_trajectory(model, path, topology=topology, select="resname SOL", per_residue=True))
    assert rows[3].residues == ("SOL1", "SOL2", "SOL3")
    np.testing.assert_allclose(rows[3].value, expected[9:], rtol=0, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_indices_in_a_gro_file_drop_its_virtual_site(omfml, model, simulation):
    rows = predict(omfml, model, simulation("md.trr")[-1], "--select", "4-7")
    assert column(rows, "energy") == pytest.approx(calculated(model, [IMAGES[10]]), abs=0.05)


@pytest.mark.filterwarnings("ignore")
def test_faults_in_a_simulation_are_named(omfml, model, simulation):
    path, *topology = simulation("md.trr")
    cases = {
        "with --topology": (),
        "Residues: NA, SOL": (*topology, "--select", "resname WAT"),
        "Cannot select": (*topology, "--select", "rename SOL"),
        "residue NA4": (*topology, "--per-residue"),
        "Unknown atom name 'OX'": (*topology, "--element", "OX=O"),
        "no frames in the range": (*topology, "--start", 4),
    }
    for message, options in cases.items():
        assert message in omfml("predict", model, path, *options, status=1).stderr
    path.write_bytes(path.read_bytes()[:-40])
    assert "cut short" in omfml("predict", model, path, *topology, "--select", "resid 1", status=1).stderr


def test_a_selection_and_stated_elements_in_xyz(omfml, model, tmp_path):
    ase.io.write(tmp_path / "a.xyz", [Atoms("Ar", [[9, 9, 9]]) + atoms for atoms in IMAGES])
    (tmp_path / "a.xyz").write_text((tmp_path / "a.xyz").read_text().replace("\nH ", "\nHO "))
    rows = predict(omfml, model, tmp_path / "a.xyz", "--select", "1-3", "--element", "HO=H")
    np.testing.assert_allclose(column(rows, "energy"), calculated(model, IMAGES), rtol=0, atol=1e-6)
