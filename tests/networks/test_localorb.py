import ase.io
import numpy as np
import pytest
from rdkit import Chem

from qc_gen.base.errors import InputError
from qc_gen.sampling.localorb import BACKBONES, SIDE_GROUPS, localorb


def test_every_backbone_and_side_group_is_a_closed_shell_molecule():
    assert (len(set(BACKBONES)), len(set(SIDE_GROUPS))) == (32, 41)
    written = [own.replace("R", "F") for own in BACKBONES] + [f"C({group})C" for group in SIDE_GROUPS]
    for molecule in map(Chem.MolFromSmiles, written):
        assert not Chem.GetFormalCharge(molecule)
        assert not any(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms())


def test_a_draw_has_different_molecules_and_starts_with_a_smaller_one():
    few, many, other = localorb("50", 1), localorb("1500", 1), localorb("50", 2)
    assert len({Chem.MolToInchi(entry.molecule, "/SNon") for entry in many}) == 1500
    assert [own.name for own in few] == [own.name for own in many[:50]] != [own.name for own in other]


@pytest.mark.parametrize("count", ["", "0", "-3", "many"])
def test_the_count_must_be_given(count):
    with pytest.raises(InputError, match="localorb:3000"):
        localorb(count, 0)


def test_from_the_builder_to_labelled_conformers(omfml):
    omfml("sample", "LocalOrb:3", "-n", 2, "--method", "embed", "-o", "frames.xyz")
    omfml(
        "generate",
        "frames.xyz",
        "--level",
        "gfn2-xtb",
        "--property",
        "homo",
        "--property",
        "homo_fraction",
        "-o",
        "data.db",
    )
    omfml("export", "data.db", "-o", "data.xyz")
    frames = ase.io.read("data.xyz", ":")
    assert len(frames) > len({(atoms.info["name"], atoms.info["group"]) for atoms in frames}) == 3
    np.testing.assert_allclose([atoms.arrays["homo_fraction@gfn2-xtb"].sum() for atoms in frames], 1, atol=1e-6)
    assert all(-13 < atoms.info["homo@gfn2-xtb"] < -7 for atoms in frames)
    assert "needs bonds" in omfml("sample", "H2O", "--method", "embed", "-o", "water.xyz", status=1).output
