"""`omfml import` with one ASE file per level, and the checks on forces."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import Bohr, Hartree, kcal, mol
from files.samples import springs, turn
from synthetic import rattled

from omfml_ase.importing.per_level import frames_from_levels
from qc_gen.base.errors import InputError
from qc_gen.base.read import read_frames

IMAGES = rattled("CH3OH", 24)


def computed(images, scale=1.0, energy_scale=1.0, moved=False, spoil=lambda forces: forces):
    results = []
    for index, atoms in enumerate(images):
        energy, forces = springs(atoms, "CH3OH")
        order, rotation = (np.arange(6)[::-1], turn(index)) if moved else (np.arange(6), np.eye(3))
        results.append(Atoms(atoms.numbers[order], atoms.positions[order] @ rotation + 3 * moved))
        forces = spoil(scale * forces[order] @ rotation)
        results[-1].calc = SinglePointCalculator(results[-1], energy=energy_scale * energy, forces=forces)
    return results


def test_levels_are_matched_whatever_their_order_and_orientation():
    frames = frames_from_levels({"HF": computed(IMAGES[:20]), "MP2": computed(IMAGES[:15:-1], 1.1, 1.1, moved=True)})
    assert frames.has("energy@mp2").tolist() == [False] * 16 + [True] * 8
    assert frames.has("forces@hf").tolist() == [True] * 20 + [False] * 4
    both = frames.take(range(16, 20))
    np.testing.assert_allclose(both.info["energy@mp2"], 1.1 * both.info["energy@hf"])
    np.testing.assert_allclose(both.arrays["forces@mp2"], 1.1 * both.arrays["forces@hf"], atol=1e-10)


SLIPS = {
    "They are gradients": {"scale": -1},
    "in hartree/bohr": {"scale": Bohr / Hartree},
    "in kcal/mol/A": {"scale": mol / kcal},
    "in eV/bohr": {"scale": Bohr},
    "energies seem to be in hartree": {"energy_scale": 1 / Hartree},
    "another orientation": {"spoil": lambda forces: forces @ turn(0)},
    "fixed atoms": {"spoil": lambda forces: forces * (np.arange(6) > 0)[:, None]},
}


@pytest.mark.parametrize(("message", "slip"), SLIPS.items(), ids=SLIPS)
def test_slips_in_the_forces_are_named(message, slip):
    with pytest.raises(InputError, match=message):
        frames_from_levels({"hf": computed(IMAGES, **slip)})


def test_gradients_in_atomic_units_through_the_command(omfml, tmp_path):
    ase.io.write(tmp_path / "frames.xyz", IMAGES)
    ase.io.write(tmp_path / "mp2.traj", computed(IMAGES[4:], -Bohr / Hartree, 1 / Hartree, moved=True))
    command = ("import", tmp_path / "frames.xyz", tmp_path / "mp2.traj", "-o", tmp_path / "o.xyz", "--unit", "hartree")
    assert "--gradients" in omfml(*command, status=1).output
    omfml(*command, "--gradients", "--force-unit", "hartree/bohr")
    atoms, (energy, forces) = read_frames(tmp_path / "o.xyz").atoms(7), springs(IMAGES[7], "CH3OH")
    assert atoms.info["energy@mp2"] == pytest.approx(energy)
    np.testing.assert_allclose(atoms.arrays["forces@mp2"], forces, atol=1e-6)


def test_a_geometry_that_is_not_among_the_frames_is_refused(omfml, tmp_path):
    ase.io.write(tmp_path / "frames.xyz", IMAGES[:3])
    ase.io.write(tmp_path / "mp2.xyz", computed(IMAGES[:4]))
    result = omfml("import", tmp_path / "frames.xyz", tmp_path / "mp2.xyz", "-o", tmp_path / "o.xyz", status=1)
    assert "match none of the frames, among them the 4th frame" in result.output
