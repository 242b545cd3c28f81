"""Thermal frames, paths, trajectories and lists of molecules."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from ase.io import read, write
from ase.optimize import BFGS
from ase.vibrations import Vibrations
from generator.molecules import labelled, omfml, rattled
from rdkit import Chem
from scipy.spatial.distance import pdist
from tblite.ase import TBLite

from qc_gen import sample
from qc_gen.base.errors import InputError
from qc_gen.base.geometry import bonded
from qc_gen.sampling import SamplingWarning


def on_xtb(atoms):
    atoms.calc = TBLite(verbosity=0, accuracy=0.1)
    return atoms


def energies_above_minimum(frames):
    minimum = on_xtb(frames[0].copy())
    BFGS(minimum, logfile=None).run(fmax=1e-3)
    return np.array(
        [on_xtb(atoms).get_potential_energy() for atoms in frames]
    ) - minimum.get_potential_energy(), minimum


@pytest.mark.parametrize(("method", "heat"), [("md", 1.0), (None, 1.5)])
def test_the_potential_energy_follows_equipartition_and_frames_are_not_copies(method, heat):
    frames = sample("H2O", 320, temperature=400, method=method)
    energies, _ = energies_above_minimum(frames)
    assert energies.mean() == pytest.approx(1.5 * units.kB * 400 * heat, rel=0.2)
    angles = [atoms.get_angle(1, 0, 2) for atoms in frames]
    assert abs(np.corrcoef(angles[:-1], angles[1:])[0, 1]) < 0.3


def test_wigner_frames_hold_half_the_zero_point_energy(tmp_path):
    energies, minimum = energies_above_minimum(sample("H2O", 400, temperature=0, method="wigner"))
    vibrations = Vibrations(minimum, name=tmp_path / "vibrations")
    vibrations.run()
    assert energies.mean() == pytest.approx(vibrations.get_energies()[-3:].real.sum() / 4, rel=0.15)


def test_the_seed_alone_fixes_the_frames():
    first, longer, other = (
        np.array([atoms.positions for atoms in sample("H2", count, seed=seed, workers=workers)])
        for count, seed, workers in ((40, 1, 1), (50, 1, 2), (40, 2, 2))
    )
    assert np.array_equal(first, longer[:40])
    assert not np.allclose(first, other)


def test_torsions_turn_but_a_double_bond_keeps_its_side():
    frames = sample("C/C=C/CO", 32)
    assert len(set(np.array([atoms.get_dihedral(1, 2, 3, 4) for atoms in frames]) // 90)) >= 3
    assert all(abs(atoms.get_dihedral(0, 1, 2, 3) - 180) < 60 for atoms in frames)


def test_broken_bonds_are_reported_and_never_returned():
    with pytest.warns(SamplingWarning, match="Bonds broke"):
        frames = sample("H2O2", 32, temperature=3000)
    start = molecule("H2O2")
    assert all(
        (bonded(atoms.numbers, atoms.positions) == bonded(start.numbers, start.positions)).all() for atoms in frames
    )
    with pytest.raises(InputError, match="bonds break"):
        sample("H2O2", 32, temperature=20000)


@pytest.mark.parametrize(
    ("source", "formula", "charge", "multiplicity"),
    [("O2", "O2", 0, 3), ("CO", "CO", 0, 1), ("smiles:CO", "CH4O", 0, 1), ("O", "H2O", 0, 1), ("[OH-]", "HO", -1, 1)],
)
def test_names_and_smiles(source, formula, charge, multiplicity):
    (atoms,) = sample(source, 1)
    found = atoms.get_chemical_formula(), atoms.info["charge"], atoms.info["multiplicity"]
    assert found == (formula, charge, multiplicity)


def test_several_starts_share_the_frames():
    assert [len(atoms) for atoms in sample([molecule("H2"), molecule("H2O")], 5)] == [2, 2, 2, 3, 3]


def test_a_path_is_covered_evenly():
    ends = [Atoms("CNH", [[0, 0, 0], [1.16, 0, 0], [x, 0.3, 0]]) for x in (-1.0, 2.1)]
    bridge = Atoms("CNH", [[0, 0, 0], [1.18, 0, 0], [0.4, 1.1, 0]])
    frames = sample([ends[0], bridge, ends[1]], 40, method="path")
    angles = np.sort([atoms.get_angle(2, 0, 1) for atoms in frames])
    assert angles[0] < 25 < 150 < angles[-1]
    assert np.diff(angles).max() < 25
    assert min(pdist(atoms.positions).min() for atoms in frames) > 0.85


def test_frames_of_a_trajectory(tmp_path):
    frames = rattled("H2O", 20, size=0.01)
    frames[13].set_angle(1, 0, 2, 140)
    write(tmp_path / "md.xyz", frames)

    def picked(*options):
        assert omfml("sample", tmp_path / "md.xyz", *options, "-o", tmp_path / "out.xyz").exit_code == 0
        return [atoms.info["frame"] for atoms in read(tmp_path / "out.xyz", ":")]

    assert picked("-n", 4) == [0, 5, 10, 15]
    assert picked("--start", 2, "--stride", 6) == [2, 8, 14]
    assert 13 in picked("-n", 2, "--pick", "farthest")
    with pytest.raises(InputError, match="only 20"):
        sample(tmp_path / "md.xyz", 21)


@pytest.mark.parametrize("suffix", [".smi", ".csv", ".sdf"])
def test_a_list_is_relaxed_keeps_its_names_and_skips_a_bad_molecule(tmp_path, suffix):
    molecules = {"007": "CO", "bad one": "C(F)(F)(F)(F)F", "the ion": "[NH4+]"}
    blocks = [f"{smiles} {name}\n" for name, smiles in molecules.items()]
    if suffix == ".csv":
        blocks = ["ID,mass,SMILES\n", *(f"{name},1,{smiles}\n" for name, smiles in molecules.items())]
    if suffix == ".sdf":
        tables = [Chem.MolToMolBlock(Chem.MolFromSmiles(smiles, sanitize=False)) for smiles in molecules.values()]
        blocks = [f"{name}{table}$$$$\n" for name, table in zip(molecules, tables, strict=True)]
    (tmp_path / f"list{suffix}").write_text("".join(blocks))
    result = omfml("sample", tmp_path / f"list{suffix}", "-o", tmp_path / "out.xyz")
    assert result.exit_code == 0
    assert "Skipped bad one" in result.stderr
    frames = labelled(tmp_path, tmp_path / "out.xyz", ["gfn2-xtb"], forces=True)
    assert (list(frames.info["name"]), list(frames.charges)) == (["007", "the ion"], [0, 1])
    assert np.abs(frames.arrays["forces@gfn2-xtb"]).max() < 0.02


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("title", ["", "Our SMILES,\n\n"])
def test_a_table_of_molecules_as_spreadsheets_save_it(tmp_path, separator, title):
    (tmp_path / "list.csv").write_text(f"{title}Name,SMILES\nwater,O\n,\nmethane,C\n".replace(",", separator))
    found = [(atoms.info["name"], len(atoms)) for atoms in sample(tmp_path / "list.csv", workers=1)]
    assert found == [("water", 3), ("methane", 5)]


def test_conformers_of_one_molecule_share_a_group():
    frames = sample(["CCCC", "O"], 2)
    assert [atoms.info["group"] for atoms in frames] == [0, 0, 1]
    assert abs(np.cos(np.radians([atoms.get_dihedral(0, 1, 2, 3) for atoms in frames[:2]])) - [-1, 0.4]).max() < 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["water", "-n", 2], "not a file"),
        (["missing.xyz", "-n", 2], "does not exist"),
        (["H2O"], "-n"),
        (["H2O", "-n", 0], "Ask for 1"),
        (["H2O", "-n", 2, "--temperature", "nan"], "temperature"),
        (["H2O", "-n", 2, "--multiplicity", 2], "10 electrons"),
        (["H2O", "-n", 2, "--method", "path"], "two or more"),
        (["[He]", "-n", 2], "single atom"),
        (["O.O", "-n", 2], "fragments"),
        (["C" * 300, "-n", 2], "limit"),
        (["[U]F", "-n", 2], "Cannot sample"),
    ],
)
def test_bad_input_gets_a_message(tmp_path, arguments, message):
    result = omfml("sample", *arguments, "-o", tmp_path / "out.xyz")
    assert result.exit_code == 1
    assert message in result.output
    assert not list(tmp_path.iterdir())
