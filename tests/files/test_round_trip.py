"""`omfml export --needed`, another program, and `omfml import`."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.units import Hartree
from files.program_outputs import gaussian, orca
from files.samples import springs, turn
from synthetic import rattled

from omfml_ase.importing.labels import import_labels
from qc_gen.base.errors import InputError
from qc_gen.base.read import read_frames

pytest.importorskip("cclib")

IMAGES = rattled("CH3OH", 20)
LEVELS = ("--needed", "--level", "hf/6-31g*:12", "--level", "b3lyp/def2-svp:6")
OFFSET = -3130.0


def listed(folder):
    return (folder / "needed.txt").read_text().split()


def compute(folder, names, program):
    for index, name in enumerate(names):
        atoms = ase.io.read(folder / name)
        energy, forces = springs(atoms, "CH3OH")
        text = (
            orca(atoms, energy + OFFSET, forces)
            if program is orca
            else gaussian(atoms, energy + OFFSET, forces, turn(index))
        )
        (folder / f"job{index}.log").write_text(text)


@pytest.mark.parametrize(
    ("program", "level", "folder", "seconds"),
    [(gaussian, "hf/6-31g*", "hf_6-31gs", 12), (orca, "b3lyp/def2-svp", "b3lyp_def2-svp", 90)],
)
def test_round_trip(omfml, tmp_path, program, level, folder, seconds):
    ase.io.write(tmp_path / "frames.xyz", IMAGES)
    omfml("export", tmp_path / "frames.xyz", *LEVELS, "-o", tmp_path)
    cheap, dear, names = (listed(tmp_path / name) for name in ("hf_6-31gs", "b3lyp_def2-svp", folder))
    assert (len(cheap), len(dear)) == (12, 6) and set(dear) < set(cheap)

    compute(tmp_path / folder, names[:-1], program)
    unfinished = tmp_path / folder / "job0.log"
    unfinished.write_text(unfinished.read_text()[:-120])
    result = omfml("import", tmp_path / "frames.xyz", tmp_path / folder, "--level", level, "-o", tmp_path / "data.xyz")
    assert "job0.log: the calculation did not finish" in result.output
    frames = read_frames(tmp_path / "data.xyz")
    assert frames.has(f"energy@{level}").sum() == len(names) - 2
    for index in np.flatnonzero(frames.has(f"energy@{level}")):
        atoms, (energy, forces) = frames.atoms(index), springs(IMAGES[index], "CH3OH")
        assert atoms.info[f"energy@{level}"] == pytest.approx(energy + OFFSET, abs=1e-6)
        assert atoms.info[f"force_seconds@{level}"] == seconds
        np.testing.assert_allclose(atoms.arrays[f"forces@{level}"], forces, atol=1e-4)

    omfml("export", tmp_path / "data.xyz", *LEVELS, "-o", tmp_path)
    assert listed(tmp_path / folder) == [names[0], names[-1]]
    assert set(listed(tmp_path / "hf_6-31gs")) <= set(cheap) and set(listed(tmp_path / "b3lyp_def2-svp")) <= set(dear)


def test_names_do_not_depend_on_the_order_and_templates_are_filled(omfml, tmp_path):
    (tmp_path / "job.inp").write_text("! HF\n* xyz $charge $multiplicity\n$geometry\n*\n")
    for name, images in (("a", IMAGES[:3]), ("b", IMAGES[2::-1])):
        ase.io.write(tmp_path / f"{name}.xyz", images)
        options = ("--needed", "--level", "hf", "--template", tmp_path / "job.inp")
        omfml("export", tmp_path / f"{name}.xyz", *options, "-o", tmp_path / name)
    names = listed(tmp_path / "a/hf")
    assert names == listed(tmp_path / "b/hf")[::-1]
    lines = (tmp_path / "a/hf" / names[0]).read_text().splitlines()
    assert lines[1] == "* xyz 0 1"
    np.testing.assert_allclose(np.loadtxt(lines[2:-1], usecols=(1, 2, 3)), IMAGES[0].positions, atol=1e-8)


@pytest.mark.parametrize("along", [{}, {"oscillator_strength@zindo": 0.1, "excitation2@zindo": 6.0}])
def test_the_datas_only_property_is_what_the_levels_need(omfml, tmp_path, along):
    labels = {"excitation@zindo": 4.5, **along}
    images = [Atoms(atoms, info=labels if index < 3 else {}) for index, atoms in enumerate(IMAGES)]
    ase.io.write(tmp_path / "a.xyz", images)
    command = ("export", "a.xyz", "--needed", "--level", "zindo:5", "-o")
    assert "2 geometries need their excitation" in omfml(*command, "jobs").output
    assert "5 geometries need their energy" in omfml(*command, "jobs", "--property", "energy").output
    assert "must be a folder" in omfml(*command, "jobs.xyz", status=1).output


def imported(tmp_path, texts, property="energy", level="dft"):
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.out").write_text(text)
    return import_labels(IMAGES[:2], [tmp_path], property, levels=[level]).frames


def test_roots_are_counted_among_singlets_and_the_energy_is_the_ground_states(tmp_path):
    text = orca(IMAGES[0], OFFSET, np.ones((6, 3)), {"SINGLETS": [6.5, 7.25], "TRIPLETS": [5.0, 6.75]})
    assert imported(tmp_path, [text], "excitation").info["excitation@dft"][0] == pytest.approx(6.5, abs=1e-4)
    assert imported(tmp_path, [text], "excitation2").info["excitation2@dft"][0] == pytest.approx(7.25, abs=1e-4)
    ground = imported(tmp_path, [text])
    assert ground.info["energy@dft"][0] == pytest.approx(OFFSET, abs=1e-6) and not ground.arrays


def test_a_double_hybrid_has_its_second_order_part(tmp_path):
    extra = " E2(B2PLYP) =    -0.1000000000D+00 E(B2PLYP) =    -0.11510000000000D+03\n"
    text = gaussian(IMAGES[0], -115 * Hartree, np.zeros((6, 3)), turn(0), "RB2PLYP", extra)
    assert imported(tmp_path, [text]).info["energy@dft"][0] == pytest.approx(-115.1 * Hartree, abs=1e-8)


def test_a_radical_and_a_closed_shell_are_of_one_level(tmp_path):
    images = [IMAGES[0], rattled("CH3", 1)[0]]
    images[1].info["multiplicity"] = 2
    extra = " E2 =    -0.1000000000D+00 EUMP2 =    -0.11510000000000D+03\n"
    for atoms, method in zip(images, ("RHF", "UHF"), strict=True):
        text = gaussian(atoms, -115 * Hartree, np.zeros((len(atoms), 3)), turn(0), method, extra)
        (tmp_path / f"{method}.log").write_text(text)
    frames = import_labels(images, [tmp_path], levels=["mp2/cc-pvdz"]).frames
    np.testing.assert_allclose(frames.info["energy@mp2/cc-pvdz"], -115.1 * Hartree, rtol=0, atol=1e-8)


def test_outputs_that_are_not_what_they_are_called(tmp_path):
    first, ion = orca(IMAGES[0], OFFSET), IMAGES[0].copy()
    ion.info["charge"] = 2
    cases = {
        "calculation, not CCSD": ([first], "ccsd(t)/def2-svp"),
        "did not converge": ([first.replace("SCF CONVERGED", "SCF NOT CONVERGED")], "dft"),
        "charge and multiplicity": ([orca(ion, OFFSET)], "dft"),
        "not all of one level": ([first, orca(IMAGES[1], OFFSET, basis="def2-TZVP")], "dft"),
        "same geometry but different results": ([first, orca(IMAGES[0], OFFSET + 1)], "dft"),
    }
    for message, (texts, level) in cases.items():
        with pytest.raises(InputError, match=message):
            imported(tmp_path, texts, level=level)


def test_export_keeps_order_and_labels_and_never_replaces_its_input(omfml, tmp_path):
    images = [atoms.copy() for atoms in IMAGES[:3]]
    images[1].info["energy@hf"] = -1 / 3
    ase.io.write(tmp_path / "a.traj", images)
    omfml("export", tmp_path / "a.traj", "-o", tmp_path / "a.xyz")
    exported = ase.io.read(tmp_path / "a.xyz", ":")
    assert exported == images and [atoms.info for atoms in exported] == [{}, {"energy@hf": -1 / 3}, {}]
    assert "also an input" in omfml("export", tmp_path / "a.xyz", "-o", tmp_path / "a.xyz", status=1).output
