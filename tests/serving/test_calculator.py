import copy
import pickle
import subprocess
import sys

import ase.db
import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator, PropertyNotImplementedError
from ase.calculators.lj import LennardJones
from ase.calculators.mixing import SumCalculator
from ase.constraints import FixAtoms
from ase.md.langevin import Langevin
from ase.md.nose_hoover_chain import NoseHooverChainNVT
from ase.md.verlet import VelocityVerlet
from ase.mep import NEB
from ase.optimize import BFGS, FIRE, BFGSLineSearch
from ase.vibrations import Infrared, Vibrations, VibrationsData
from synthetic import dipole, energy_and_forces, label, labelled, rattled

from omfml_ase import InputError, OMFMLCalculator, OutOfDomainError, train
from qc_gen.base.frames import Frames


class Exact(Calculator):
    """The synthetic labels themselves."""

    implemented_properties = ("energy", "forces", "dipole")

    def calculate(self, atoms=None, properties=None, system_changes=()):
        super().calculate(atoms)
        energy, forces = energy_and_forces(atoms.numbers, atoms.positions, self.parameters.get("level", "high"))
        self.results = {"energy": energy, "forces": forces, "dipole": dipole(atoms.numbers, atoms.positions)}


def heated(atoms, temperature, seed=0):
    spread = np.sqrt(atoms.get_masses() * units.kB * temperature)[:, None]
    atoms.set_momenta(np.random.default_rng(seed).normal(0, spread, atoms.positions.shape))
    return atoms


def thermostat(atoms, temperature, seed=0):
    options = {"temperature_K": temperature, "friction": 0.05 / units.fs, "rng": np.random.default_rng(seed)}
    return Langevin(heated(atoms, temperature, seed), 0.5 * units.fs, fixcm=False, **options)


@pytest.fixture(scope="module")
def minimum():
    atoms = molecule("NH3")
    atoms.calc = Exact()
    BFGS(atoms, logfile=None).run(fmax=1e-5)
    return atoms.copy()


@pytest.fixture(scope="module")
def thermal(minimum):
    atoms, frames = minimum.copy(), []
    atoms.calc = Exact()
    dynamics = thermostat(atoms, 600)
    for _ in range(60):
        dynamics.run(60)
        frames.append(label(atoms.copy(), ["mid", "high"], ["mid", "high"]))
        frames[-1].info["dipole@high"] = dipole(atoms.numbers, atoms.positions)
    return frames


@pytest.fixture(scope="module")
def models(thermal):
    levels = {"energy": ["mid", "high:30"], "excitation": ["high"], "dipole": ["high"]}
    return {name: train(thermal, property=name, levels=own) for name, own in levels.items()}


@pytest.fixture
def atoms(models, thermal):
    atoms = ase.Atoms(thermal[0].numbers, thermal[0].positions + np.random.default_rng(1).normal(0, 0.01, (4, 3)))
    atoms.calc = OMFMLCalculator(list(models.values()))
    return atoms


@pytest.mark.parametrize("optimizer", [BFGS, FIRE, BFGSLineSearch])
def test_optimizers_find_the_minimum(atoms, minimum, optimizer):
    assert optimizer(atoms, logfile=None).run(fmax=1e-3, steps=500)
    np.testing.assert_allclose(atoms.get_all_distances(), minimum.get_all_distances(), atol=1e-3)


def test_vibrations_hessian_and_infrared_match_the_exact_surface(atoms, minimum, tmp_path):
    spectra = []
    for name, calculator in (("exact", Exact()), ("model", atoms.calc)):
        own = minimum.copy()
        own.calc = calculator
        spectra.append(Infrared(own, name=str(tmp_path / name), delta=0.002))
        spectra[-1].run()
    exact, learned = (spectrum.get_frequencies()[6:].real for spectrum in spectra)
    np.testing.assert_allclose(learned, exact, atol=2)
    np.testing.assert_allclose(spectra[1].intensities[6:].sum(), spectra[0].intensities[6:].sum(), rtol=0.02)
    analytic = VibrationsData.from_2d(own, own.calc.get_hessian(own)).get_frequencies()[6:].real
    vibrations = Vibrations(own, name=str(tmp_path / "plain"), delta=0.002)
    vibrations.run()
    np.testing.assert_allclose(analytic, vibrations.get_frequencies()[6:].real, atol=0.2)


def test_nve_dynamics_conserves_energy(atoms):
    dynamics, totals = VelocityVerlet(heated(atoms, 300), 0.1 * units.fs), []
    dynamics.attach(lambda: totals.append(atoms.get_total_energy()))
    dynamics.run(2000)
    assert np.ptp(totals) < 1e-3
    assert abs(np.mean(totals[:1000]) - np.mean(totals[1000:])) < 1e-5


def test_nose_hoover_gets_its_free_energy(atoms):
    NoseHooverChainNVT(heated(atoms, 300), 0.5 * units.fs, 300, 50 * units.fs).run(10)
    assert atoms.get_potential_energy(force_consistent=True) == atoms.get_potential_energy()


def test_a_trajectory_holds_each_frames_own_values(atoms, models, tmp_path):
    models["energy"].save(tmp_path / "energy.omfml")
    atoms.calc = OMFMLCalculator([tmp_path / "energy.omfml", models["excitation"]])
    with ase.io.Trajectory(tmp_path / "md.traj", "w", atoms) as trajectory:
        dynamics = thermostat(atoms, 300)
        dynamics.attach(trajectory.write)
        dynamics.run(5)
    frames = ase.io.read(tmp_path / "md.traj", ":")
    written = [[frame.get_potential_energy() for frame in frames], [frame.info["excitation"] for frame in frames]]
    np.testing.assert_allclose(
        written, [models[name].predict(frames) for name in ("energy", "excitation")], atol=1e-6, rtol=0
    )


def test_custom_properties_reach_get_properties_and_files(atoms, models, tmp_path):
    (excitation,) = models["excitation"].predict([atoms])
    assert atoms.calc.get_property("excitation", atoms) == pytest.approx(excitation, abs=1e-6)
    found = atoms.get_properties(["energy", "forces", "excitation"])
    assert (found["energy"], found["excitation"]) == (atoms.get_potential_energy(), atoms.info["excitation"])
    ase.io.write(tmp_path / "frame.xyz", atoms)
    written = ase.io.read(tmp_path / "frame.xyz")
    assert written.info["excitation"] == pytest.approx(excitation, abs=1e-6)
    assert written.get_potential_energy() == pytest.approx(found["energy"], abs=1e-8)
    database = ase.db.connect(tmp_path / "frames.db")
    row = database.get(database.write(atoms, data=atoms.info))
    assert (row.energy, row.data["excitation"]) == (found["energy"], found["excitation"])


def test_a_stale_custom_value_is_not_written(atoms, tmp_path):
    atoms.get_potential_energy()
    atoms.positions[0, 0] += 0.01
    ase.io.write(tmp_path / "frame.traj", atoms)
    assert "excitation" not in ase.io.read(tmp_path / "frame.traj").info


def test_a_model_without_an_energy_refuses_to_give_one(atoms, models):
    atoms.calc = OMFMLCalculator(models["excitation"])
    with pytest.raises(PropertyNotImplementedError, match=r"no energy.*excitation"):
        atoms.get_potential_energy()


def test_results_are_cached_until_the_atoms_change(atoms):
    forces = atoms.get_forces()
    forces[:] = 0
    assert atoms.get_forces().any()
    assert not atoms.calc.calculation_required(atoms, ["energy", "forces"])
    before = atoms.get_potential_energy()
    atoms.positions[1, 0] += 1e-3
    assert atoms.calc.calculation_required(atoms, ["energy"])
    assert atoms.get_potential_energy() != before
    np.testing.assert_array_equal(atoms.calc.get_atoms().positions, atoms.positions)


def test_constraints_are_applied_by_ase_alone(atoms):
    free = atoms.get_forces()
    atoms.set_constraint(FixAtoms([0]))
    assert not atoms.get_forces()[0].any()
    np.testing.assert_array_equal(atoms.get_forces(apply_constraint=False), free)


def test_copies_and_pickles_work_after_a_calculation(atoms):
    energy = atoms.get_potential_energy()
    for other in (copy.deepcopy(atoms), pickle.loads(pickle.dumps(atoms))):
        other.positions[0, 0] += 0.01
        assert other.get_potential_energy() != energy
        other.positions = atoms.positions
        assert other.get_potential_energy() == pytest.approx(energy, abs=1e-7)


def test_neb_and_sum_calculator(atoms, models):
    images = [atoms.copy() for _ in range(4)]
    images[-1].positions[1] += 0.05
    band = NEB(images, method="improvedtangent")
    band.interpolate()
    forces = []
    for make in (Exact, lambda: OMFMLCalculator(models["energy"])):
        for image in images:
            image.calc = make()
        forces.append(band.get_forces())
    np.testing.assert_allclose(*forces, atol=5e-3)
    own, extra = atoms.get_potential_energy(), LennardJones().get_potential_energy(atoms)
    atoms.calc = SumCalculator([atoms.calc, LennardJones()])
    assert atoms.get_potential_energy() == pytest.approx(own + extra, abs=1e-7)


def test_it_runs_on_top_of_a_live_cheap_calculator():
    model = train(labelled("CH3OH", {"mid": 30, "high": 30}), levels=["mid", "high"])
    (atoms,) = rattled("CH3OH", 1, seed=3)
    exact = energy_and_forces(atoms.numbers, atoms.positions)[1]
    errors = []
    for given in ({}, {"MID": Exact(level="mid")}):
        atoms.calc = OMFMLCalculator(model, given=given)
        errors.append(np.abs(atoms.get_forces() - exact).mean())
    assert errors[1] < errors[0] / 5
    assert atoms.get_potential_energy() == pytest.approx(model.predict([label(atoms)], given=["mid"])[0], abs=1e-7)
    with pytest.raises(InputError, match="no cheaper level 'low'"):
        OMFMLCalculator(model, given={"low": Exact()})


def test_misspelt_keywords_are_refused(models):
    with pytest.raises(TypeError, match="gaurd"):
        OMFMLCalculator(models["energy"], gaurd=False)
    with pytest.raises(TypeError, match="gaurd"):
        OMFMLCalculator(models["energy"]).set(gaurd=False)


def test_another_order_wrapped_across_a_box_gives_the_same(atoms):
    order = [2, 0, 3, 1]
    other = atoms[order]
    other.set_cell([[9, 0, 0], [2, 9, 0], [0, 1, 9]])
    other.pbc = True
    other.translate(-other.positions.mean(axis=0))
    other.wrap()
    assert other.get_all_distances().max() > 5
    energy, forces = atoms.get_potential_energy(), atoms.get_forces()
    other.calc = atoms.calc
    assert other.get_potential_energy() == pytest.approx(energy, abs=1e-6)
    np.testing.assert_allclose(other.get_forces(), forces[order], atol=1e-5)


@pytest.mark.parametrize(("key", "value"), [("charge", 1), ("multiplicity", 3), ("Charge", -1)])
def test_a_changed_charge_or_spin_is_noticed_and_refused(atoms, key, value):
    atoms.get_potential_energy()
    atoms.info[key] = value
    with pytest.raises(InputError, match=f"{key.lower()} is {value}"):
        atoms.get_potential_energy()


def test_other_molecules_and_crystals_are_refused(atoms):
    with pytest.raises(InputError, match="molecule is H2O, and the model is for H3N"):
        atoms.calc.get_potential_energy(molecule("H2O"))
    with pytest.raises(InputError, match="periodic"):
        atoms.calc.get_potential_energy(bulk("Cu"))


def test_the_guard_is_quiet_at_the_training_temperature_and_on_rounded_coordinates(atoms, models):
    atoms.calc, frames = OMFMLCalculator(models["energy"]), []
    dynamics = thermostat(atoms, 600, seed=4)
    dynamics.attach(lambda: frames.append(ase.Atoms(atoms.numbers, atoms.positions.round(2))), 10)
    dynamics.run(4000)
    assert not models["energy"].serve(frames).outside.any()


@pytest.mark.parametrize("seed", range(3))
def test_the_guard_stops_hot_dynamics_before_it_is_nonsense(atoms, models, seed):
    atoms.calc, errors = OMFMLCalculator(models["energy"]), []
    dynamics = thermostat(atoms, 5000, seed)
    dynamics.attach(lambda: errors.append(atoms.get_potential_energy() - Exact().get_potential_energy(atoms)))
    with pytest.raises(OutOfDomainError, match="outside what the energy model knows") as caught:
        dynamics.run(20000)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(caught.value)).atoms.positions, atoms.positions)
    assert np.abs(errors).max() < 0.3


def test_an_energy_far_above_the_data_is_outside_though_every_distance_is_in_range():
    model, frames = (
        train(labelled("C6H6", {"high": 40}, amplitude=0.02), kernel="matern52"),
        rattled("C6H6", 200, 3, 0.05),
    )
    hot = [atoms for atoms in frames if not model.arrange(Frames.from_atoms([atoms]))[1][0]]
    above = np.array([energy_and_forces(atoms.numbers, atoms.positions)[0] for atoms in hot]) - model.ceiling
    np.testing.assert_array_equal(model.serve(hot).outside[above > 0.3], True)
    with pytest.raises(OutOfDomainError, match="in energy"):
        OMFMLCalculator(model).get_potential_energy(hot[above.argmax()])


@pytest.mark.parametrize("descriptor", ["log-distance", "atom-centred"])
@pytest.mark.parametrize("length", [0.0, 0.4, 2.0, 9.0])
def test_a_pulled_or_crushed_bond_is_outside(atoms, thermal, descriptor, length):
    model = train(
        thermal[:30], levels=["high"], descriptor=descriptor, kernel="matern52", sigma=3.0, regularization=1e-8
    )
    good = atoms.copy()
    atoms.set_distance(0, 2, length, fix=0)
    with pytest.raises(OutOfDomainError):
        OMFMLCalculator(model).get_forces(atoms)
    with pytest.warns(UserWarning, match="1 of 2 frames are outside"):
        assert np.isnan(model.predict([good, atoms])).tolist() == [False, True]
    if length:
        assert np.isfinite(OMFMLCalculator(model, guard=False).get_potential_energy(atoms))


def test_serving_imports_nothing_heavy(models, tmp_path):
    models["energy"].save(tmp_path / "model.omfml")
    script = (
        "import sys; from ase import Atoms; from omfml_ase import OMFMLCalculator\n"
        f"atoms = Atoms('NH3', {models['energy'].stages[0].term.centres.positions[:4].tolist()})\n"
        "atoms.calc = OMFMLCalculator(sys.argv[1]); atoms.get_forces(); print(*sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "model.omfml"], capture_output=True, text=True, check=True
    )
    assert "omfml_ase.term" in result.stdout.split()
    assert not {"pyscf", "torch", "dask", "matplotlib", "numba", "scipy", "networkx"} & set(result.stdout.split())


def test_ase_lists_the_plugin():
    result = subprocess.run([sys.executable, "-m", "ase", "info", "--plugins"], capture_output=True, text=True)
    assert "omfml" in result.stdout, result.stderr
