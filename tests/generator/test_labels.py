"""Labels against plain PySCF and tblite, and forces against finite differences."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.constraints import FixAtoms
from ase.units import Bohr, Hartree
from generator.molecules import ENERGY_TOLERANCE, FORCE_TOLERANCE, labelled, plain, rattled, tight
from pyscf import cc, dft, lo, mp, scf
from pyscf.cc import eom_rccsd
from tblite.ase import TBLite

from qc_gen import generate
from qc_gen.base.store import Store

(WATER,) = rattled("H2O")
(AMINO,) = rattled("NH2")
(HYDROXIDE,) = rattled("OH", charge=-1)
HI = Atoms("HI", [[0, 0, 0], [0, 0, 1.61]])


def close(value, expected, tolerance=ENERGY_TOLERANCE):
    np.testing.assert_allclose(value, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("atoms", "settings"),
    [(WATER, ""), (WATER, "~ae"), (WATER, "~df"), (AMINO, ""), (AMINO, "~df~ae"), (HYDROXIDE, "")],
)
def test_coupled_cluster_and_the_levels_under_it(tmp_path, atoms, settings):
    info = labelled(tmp_path, atoms, [f"CCSD(T)/6-31G{settings}"]).info
    solver = scf.HF(plain(atoms, "6-31g"))
    solver = tight(solver.density_fit() if "df" in settings else solver)
    frozen = None if "ae" in settings else 1
    ccsd = cc.CCSD(solver, frozen=frozen).run(conv_tol=1e-11, conv_tol_normt=1e-8)
    close(info[f"energy@hf/6-31g{settings.replace('~ae', '')}"], solver.e_tot * Hartree)
    close(info[f"energy@mp2/6-31g{settings}"], mp.MP2(solver, frozen=frozen).run().e_tot * Hartree)
    close(info[f"energy@ccsd/6-31g{settings}"], ccsd.e_tot * Hartree)
    close(info[f"energy@ccsd(t)/6-31g{settings}"], (ccsd.e_tot + ccsd.ccsd_t()) * Hartree)
    costs = [info[key][0] for key in info if key.startswith("seconds@")]
    assert len(costs) == 4
    assert 0 < costs[0] < costs[1]
    assert costs[0] < costs[2] < costs[3]


@pytest.mark.parametrize(
    ("settings", "options", "tolerance"),
    [("", {}, ENERGY_TOLERANCE), ("~conv13", {}, 5e-8), ("", {"threads": 3}, ENERGY_TOLERANCE)],
    ids=["single precision", "double precision", "by PySCF's solver"],
)
def test_each_way_to_closed_shell_coupled_cluster_with_large_amplitudes(tmp_path, settings, options, tolerance):
    atoms = Atoms("CO", [[0, 0, 0], [0.2, 0.3, 1.4]])
    info = labelled(tmp_path, atoms, [f"ccsd(t)/6-31g{settings}"], **options).info
    solver = scf.RHF(plain(atoms, "6-31g")).run(conv_tol=1e-13, conv_tol_grad=1e-8, max_cycle=200)
    ccsd = cc.CCSD(solver, frozen=2).run(conv_tol=1e-12, conv_tol_normt=1e-9, max_cycle=200)
    assert np.abs(ccsd.t1).max() > 0.1
    close(info[f"energy@ccsd/6-31g{settings}"], ccsd.e_tot * Hartree, tolerance)
    close(info[f"energy@ccsd(t)/6-31g{settings}"], (ccsd.e_tot + ccsd.ccsd_t()) * Hartree, tolerance)


@pytest.mark.parametrize(
    ("atoms", "level"),
    [
        (WATER, "b3lyp/6-31g"),
        (WATER, "pbe0-d3bj/6-31g~grid1"),
        (WATER, "r2scan-d4/6-31g~grid1~df"),
        (WATER, "cam-b3lyp/6-31g*~grid1~cart"),
        (AMINO, "wb97x/6-31g~grid1"),
        (WATER, "hse06/6-31g~grid1"),
        (WATER, "hf-d3bj/6-31g~grid1"),
        (WATER, "b97-3c/def2-mtzvp~grid1"),
    ],
)
def test_density_functionals(tmp_path, atoms, level):
    functional, basis = level.split("~")[0].split("/")
    solver = dft.KS(plain(atoms, basis, cart="cart" in level), xc=functional)
    solver.grids.level = 1 if "grid1" in level else 3
    solver = tight(solver.density_fit() if "df" in level else solver)
    close(labelled(tmp_path, atoms, [level]).info[f"energy@{level}"], solver.e_tot * Hartree)


def test_def2_brings_its_core_potential_and_the_frozen_core_counts_it(tmp_path):
    info = labelled(tmp_path, HI, ["mp2/def2-svp"]).info
    close(info["energy@hf/def2-svp"], -8088.0818, 1e-4)
    solver = tight(scf.RHF(plain(HI, "def2-svp", ecp={"I": "def2-svp"})))
    close(info["energy@mp2/def2-svp"], mp.MP2(solver, frozen=4).run().e_tot * Hartree)


@pytest.mark.parametrize(
    ("atoms", "basis", "ecp"),
    [
        (rattled("HCl")[0], "lanl2dz", {"Cl": "lanl2dz"}),
        (WATER, "ccecp-cc-pvdz", "ccecp"),
        (Atoms("Xe"), "aug-cc-pvdz-pp", "cc-pvdz-pp"),
        (HI, "def2-mtzvp", {"I": "def2-svp"}),
        (Atoms("Zn"), "cc-pwcvdz-pp", "cc-pvdz-pp"),
        (HI, "def2-sv(p)", {"I": "def2-svp"}),
        (WATER, "6-31g(d,p)", None),
        (WATER, "sto-2g", None),
    ],
)
def test_other_bases(tmp_path, atoms, basis, ecp):
    expected = tight(scf.RHF(plain(atoms, basis, ecp=ecp))).e_tot * Hartree
    close(labelled(tmp_path, atoms, [f"hf/{basis}"]).info[f"energy@hf/{basis}"], expected)


@pytest.mark.parametrize("atoms", [WATER, AMINO, HYDROXIDE])
def test_xtb(tmp_path, atoms):
    frames = labelled(tmp_path, atoms, ["GFN2-xTB"], properties=["forces", "dipole", "homo", "lumo", "homo_fraction"])
    atoms = atoms.copy()
    multiplicity = int(frames.multiplicities[0])
    atoms.calc = TBLite(charge=atoms.info.get("charge", 0), multiplicity=multiplicity, accuracy=1e-3, verbosity=0)
    close(frames.info["energy@gfn2-xtb"], atoms.get_potential_energy())
    close(frames.arrays["forces@gfn2-xtb"], atoms.get_forces(), 1e-4)
    close(frames.info["dipole@gfn2-xtb"][0], atoms.get_dipole_moment(), 1e-4)
    close(frames.arrays["homo_fraction@gfn2-xtb"].sum(), 1, 1e-8)
    assert frames.arrays["homo_fraction@gfn2-xtb"][0] > 0.9
    assert frames.info["homo@gfn2-xtb"] <= frames.info["lumo@gfn2-xtb"]


@pytest.mark.parametrize(
    ("atoms", "level"),
    [
        *((WATER, f"{method}/6-31g") for method in ("hf", "mp2", "ccsd", "ccsd(t)", "tda-hf", "td-hf")),
        *((AMINO, f"{method}/6-31g") for method in ("hf", "mp2", "ccsd", "ccsd(t)")),
        *((WATER, f"{method}/6-31g~df") for method in ("hf", "ccsd", "ccsd(t)")),
        (WATER, "ccsd(t)/6-31g~ae"),
        (HI, "mp2/def2-svp"),
        (WATER, "pbe0-d3bj/6-31g~grid0"),
        (WATER, "cam-b3lyp/6-31g~grid0~df"),
        (AMINO, "r2scan-d4/6-31g~grid0"),
        (AMINO, "pbe/6-31g~grid0~df"),
        (WATER, "tda-cam-b3lyp/sto-3g"),
        (WATER, "td-pbe-d3bj/sto-3g"),
        (AMINO, "gfn2-xtb"),
    ],
)
def test_forces_are_the_derivative_of_the_stored_energy(tmp_path, atoms, level):
    direction, step = np.random.default_rng(1).normal(size=atoms.positions.shape), 1e-3
    direction /= np.linalg.norm(direction)
    moved = [Atoms(atoms.numbers, atoms.positions + sign * step * direction, info=atoms.info) for sign in (1, -1)]
    constrained = atoms.copy()
    constrained.set_constraint(FixAtoms([0]))
    labelled(tmp_path, constrained, [level], forces=[level])
    frames = labelled(tmp_path, moved, [level])
    _, ahead, behind = frames.info[f"energy@{level}"]
    force = np.vdot(frames.arrays[f"forces@{level}"][: len(atoms)], direction)
    close(force, (behind - ahead) / (2 * step), FORCE_TOLERANCE)
    assert frames.info[f"force_seconds@{level}"][0] >= frames.info[f"seconds@{level}"][0]


@pytest.mark.parametrize("level", ["tda-hf/6-31g", "td-pbe0-d3bj/sto-3g"])
def test_excitation_forces_are_the_derivative_of_the_excitation(tmp_path, level):
    direction, step = np.random.default_rng(1).normal(size=(3, 3)) / 3, 1e-3
    moved = [Atoms(WATER.numbers, WATER.positions + sign * step * direction) for sign in (1, -1)]
    assert f"energy@{level}" not in labelled(tmp_path, WATER, [level], properties=["excitation_forces"]).info
    frames = labelled(tmp_path, moved, [level], properties=["excitation"])
    _, ahead, behind = frames.info[f"excitation@{level}"]
    force = np.vdot(frames.arrays[f"excitation_forces@{level}"][:3], direction)
    close(force, (behind - ahead) / (2 * step), FORCE_TOLERANCE)
    assert frames.info[f"force_seconds@{level}"][0] > frames.info[f"seconds@{level}"][0]


def test_forces_with_an_excitation_are_those_of_the_state_and_of_the_excitation(tmp_path):
    level = "tda-hf/sto-3g"
    arrays = labelled(tmp_path, WATER, [level], properties=["excitation"], forces=[level]).arrays
    ground = -tight(scf.RHF(plain(WATER, "sto-3g"))).nuc_grad_method().kernel() * Hartree / Bohr
    close(arrays[f"forces@{level}"] - arrays[f"excitation_forces@{level}"], ground, 1e-4)


@pytest.mark.parametrize("settings", ["", "~df"])
def test_no_root_is_skipped(tmp_path, settings):
    level = f"tda-hf/6-31g{settings}"
    info = labelled(tmp_path, molecule("H2CO"), [level], properties=["excitation3"]).info
    close([info[f"excitation{number}@{level}"][0] for number in ("", 2, 3)], [4.234, 9.265, 10.059], 2e-3)


@pytest.mark.parametrize(
    "method", ["tda-hf", "td-hf", "tda-pbe", "td-lda", "td-pbe0", "td-cam-b3lyp", "tda-m06-2x", "td-hse06"]
)
@pytest.mark.parametrize("settings", ["", "~df"])
def test_excited_states(tmp_path, method, settings):
    kind, functional = method.split("-", 1)
    level = f"{method}/6-31g{settings}" + "~grid0" * (functional != "hf")
    info = labelled(tmp_path, WATER, [level], properties=["energy", "excitation2"]).info
    solver = scf.RHF(plain(WATER, "6-31g"))
    if functional != "hf":
        solver = dft.RKS(solver.mol, xc=functional)
        solver.grids.level = 0
    solver = tight(solver.density_fit() if settings else solver)
    states = (solver.TDA() if kind == "tda" else solver.TDHF() if functional == "hf" else solver.TDDFT()).run(nstates=6)
    close([info[f"excitation{number}@{level}"][0] for number in ("", 2)], states.e[:2] * Hartree)
    close([info[f"oscillator_strength{number}@{level}"][0] for number in ("", 2)], states.oscillator_strength()[:2])
    close(info[f"energy@{level}"], states.e_tot[0] * Hartree)
    close(info[f"energy@{level.partition('-')[2]}"], solver.e_tot * Hartree)


def test_eom_ccsd(tmp_path):
    info = labelled(tmp_path, WATER, ["eom-ccsd/6-31g"], properties=["excitation2", "oscillator_strength"]).info
    solver = cc.CCSD(tight(scf.RHF(plain(WATER, "6-31g"))), frozen=1).run(conv_tol=1e-11, conv_tol_normt=1e-8)
    states = eom_rccsd.EOMEESinglet(solver).set(conv_tol=1e-11)
    states.kernel(nroots=5)
    close([info[f"excitation{number}@eom-ccsd/6-31g"][0] for number in ("", 2)], states.e[:2] * Hartree)
    close(info["oscillator_strength@eom-ccsd/6-31g"], states.oscillator_strength()[0])


@pytest.mark.parametrize("level", ["td-hf/6-31g", "td-hf/6-31g~df"])
def test_an_unstable_reference_is_a_recorded_failure(tmp_path, level):
    """The closed-shell SCF of singlet O2 is above its complex solution, so A - B is not positive."""
    summary = generate(molecule("O2"), [level], tmp_path / "data.db", properties=["excitation"])
    assert "unstable" in next(iter(summary.levels[level].failures))
    assert f"excitation@{level}" not in Store(tmp_path / "data.db").frames().info


@pytest.mark.parametrize("atoms", [WATER, AMINO])
def test_orbitals_and_dipole(tmp_path, atoms):
    frames = labelled(tmp_path, atoms, ["hf/6-31g"], properties=["homo", "lumo", "homo_fraction", "dipole"])
    solver = tight(scf.HF(plain(atoms, "6-31g")))
    energies, filled = np.ravel(solver.mo_energy), np.ravel(solver.mo_occ) > 0
    close(frames.info["homo@hf/6-31g"], energies[filled].max() * Hartree)
    close(frames.info["lumo@hf/6-31g"], energies[~filled].min() * Hartree)
    close(frames.info["dipole@hf/6-31g"][0], solver.dip_moment(unit="AU", verbose=0) * Bohr)
    orbitals = np.hstack(solver.mo_coeff) if solver.mol.spin else solver.mo_coeff
    homo = np.linalg.solve(lo.lowdin(solver.get_ovlp()), orbitals[:, np.where(filled, energies, -99).argmax()])
    expected = [np.sum(homo[start:end] ** 2) for start, end in solver.mol.aoslice_by_atom()[:, 2:]]
    close(frames.arrays["homo_fraction@hf/6-31g"], expected)


def test_a_correlated_dipole_is_the_relaxed_one(tmp_path):
    solver = cc.CCSD(tight(scf.RHF(plain(WATER, "6-31g"))), frozen=1).run(conv_tol=1e-10)
    expected = solver.nuc_grad_method().run().dip_moment(unit="AU", verbose=0) * Bohr
    close(labelled(tmp_path, WATER, ["ccsd/6-31g"], properties=["dipole"]).info["dipole@ccsd/6-31g"][0], expected, 1e-4)


def test_atomization_of_different_molecules_repeats_none(tmp_path):
    level, molecules = "ccsd(t)/6-31g", [WATER, molecule("H2")]
    labelled(tmp_path, molecules, [level])
    assert generate(molecules, [level], tmp_path / "data.db", properties=["atomization"]).done == 0
    hydrogen = tight(scf.UHF(plain(Atoms("H"), "6-31g"))).e_tot
    oxygen = cc.CCSD(tight(scf.UHF(plain(Atoms("O", info={"multiplicity": 3}), "6-31g"))), frozen=1).run(conv_tol=1e-10)
    atoms = np.array([2 * hydrogen + oxygen.e_tot + oxygen.ccsd_t(), 2 * hydrogen]) * Hartree
    info = Store(tmp_path / "data.db").frames().info
    close(info[f"atomization@{level}"], info[f"energy@{level}"] - atoms)


@pytest.mark.parametrize("basis", ["sto-3g", "6-31g"])
def test_systems_with_little_or_nothing_to_correlate(tmp_path, basis):
    triplet = rattled("H2", multiplicity=3)[0]
    frames = [Atoms("H"), Atoms("He"), Atoms("Li"), Atoms("N", info={"multiplicity": 4}), triplet]
    info = labelled(tmp_path, frames, [f"ccsd(t)/{basis}"]).info
    correlation = info[f"energy@ccsd(t)/{basis}"] - info[f"energy@hf/{basis}"]
    close(correlation[0], 0, 1e-9)
    assert (correlation[1:] < -1e-7).all() if basis == "6-31g" else (correlation <= 0).all()


def test_a_users_pyscf_config_does_not_change_b3lyp(tmp_path, monkeypatch):
    (tmp_path / "conf.py").write_text("B3LYP_WITH_VWN5 = True\n")
    monkeypatch.setenv("PYSCF_CONFIG_FILE", str(tmp_path / "conf.py"))
    labelled(tmp_path, molecule("H2"), ["b3lyp/sto-3g~grid0"], threads=2)  # other threads, so a new process
    method = Store(tmp_path / "data.db").levels()["b3lyp/sto-3g~grid0"]["method"]
    assert method["libxc"] == [[402, 1.0]]
    assert method["cartesian"] is False
