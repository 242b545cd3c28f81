"""Runs that steer themselves, on analytic labels with set prices in place of quantum chemistry."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from ase import units
from ase.build import molecule
from ase.io import write
from ase.md.langevin import Langevin
from scipy.spatial.distance import squareform
from synthetic import energy_and_forces, rattled

from omfml_ase import InputError, OMFMLCalculator, OutOfDomainError, load
from omfml_ase.campaign import labels, run
from qc_gen.base.store import Failure, Store
from qc_gen.merging import extended

LOW, NOISE, MID, HIGH = "hf/sto-3g", "hf/3-21g", "hf/6-31g", "ccsd(t)/cc-pvdz"
PRICES = {LOW: 0.05, NOISE: 0.4, MID: 0.3, HIGH: 4.0}


def analytic(numbers, positions, level):
    energy, forces = energy_and_forces(numbers, positions, {LOW: "low", HIGH: "high"}.get(level, "mid"))
    if level == NOISE:
        return np.sin(1e6 * energy), 0 * forces
    ripple = 0.0005 * (level == HIGH)  # Without it, the target would be a sum of the other levels.
    return energy + ripple * np.sin(energy), forces * (1 + ripple * np.cos(energy))


class Program:
    """Stands in for `generate`. Forces treble the price, and `bill` is what it has really charged."""

    def __init__(self):
        self.surface, self.bill, self.made = analytic, 0.0, []
        self.price, self.fails, self.shift = (lambda level: PRICES[level]), (lambda row, level: False), (lambda _: 0.0)

    def __call__(self, frames, levels, path, forces, **_):
        store, before = Store(path), self.bill
        contents, rows, *_ = extended(store, frames)
        for place, level in enumerate(levels):
            for row in rows[np.unique(np.concatenate(list(levels.values())[place:]))].tolist():
                if not contents.has(level, "forces" if level in forces else "energy")[row]:
                    self._label(store, contents.frames.atoms(row), row, level, level in forces)
        return SimpleNamespace(seconds=self.bill - before)

    def _label(self, store, atoms, row, level, with_forces):
        (energy, forces), price = self.surface(atoms.numbers, atoms.positions, level), self.price(level)
        values = {"energy": energy + self.shift(atoms), "seconds": price}
        values |= {"forces": forces, "force_seconds": 3 * price} if with_forces else {}
        self.bill += price * (3 if with_forces else 1)
        self.made.append((row, level, with_forces))
        with store.writing() as writer:
            if self.fails(row, level):
                writer.set_failure(row, level, Failure("the SCF did not converge", True))
            else:
                writer.add_labels(row, {f"{name}@{level}": value for name, value in values.items()})


@pytest.fixture
def program(monkeypatch):
    monkeypatch.setattr(labels, "generate", program := Program())
    monkeypatch.setattr("omfml_ase.campaign.running.write_report", lambda *_: None)
    return program


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    write(path := tmp_path_factory.mktemp("frames") / "frames.xyz", rattled("H2CO", 200, amplitude=0.1))
    return {"molecule": str(path), "target": HIGH, "cheaper": [LOW, NOISE, MID]}


def true_error(model):
    frames = rattled("H2CO", 200, seed=5, amplitude=0.1)
    true = [analytic(atoms.numbers, atoms.positions, HIGH)[0] for atoms in frames]
    return np.abs(model.predict(frames, guard=False) - true).mean()


def test_a_budget_is_used_well(program, config, tmp_path):
    lines = []
    outcome = run(config | {"budget": "2m"}, tmp_path, lines.append)
    assert 108 < program.bill <= 120
    assert outcome.seconds == pytest.approx(program.bill)
    assert NOISE not in outcome.model.info["counts"]
    assert outcome.model.info["force_counts"]
    assert sum("expected error" in line for line in lines) == len(outcome.folder.record.rounds) > 1
    doubling = {"molecule": config["molecule"], "levels": [f"{LOW}:100", f"{MID}:50", f"{HIGH}:25"], "forces": []}
    assert true_error(outcome.model) < true_error(run(doubling, tmp_path / "doubling").model) / 2


def test_a_small_budget_tests_on_three_frames_and_times_cheap_forces_early(program, config, tmp_path):
    write(path := tmp_path / "frames.xyz", rattled("CH3OH", 100))
    outcome = run(config | {"molecule": str(path), "cheaper": [LOW], "budget": 45}, tmp_path / "out")
    assert len(outcome.evaluation.values) == 3
    assert list(outcome.folder.record.rounds[0].forces) == [LOW]
    assert 40 < program.bill <= 45


def test_rising_prices_and_failures_do_not_break_the_budget(program, config, tmp_path):
    program.price = lambda level: PRICES[level] * (1 if program.bill < 45 else 1.8)
    program.fails = lambda row, level: row % 7 == 3 and level != LOW
    outcome = run(config | {"budget": 130}, tmp_path)
    assert 110 < program.bill <= 1.1 * 130
    assert outcome.seconds == pytest.approx(program.bill)
    assert any("failed on" in line for line in outcome.findings())


def test_held_out_labels_change_the_claim_and_nothing_else(program, config, tmp_path):
    config = config | {"target_error": "3 meV", "cheaper": [LOW, MID]}
    honest, made = run(config, tmp_path / "a"), list(program.made)
    assert true_error(honest.model) < 1.25 * 3e-3
    assert "is reached" in honest.findings()[0]
    program.bill, program.made, program.shift = 0.0, [], lambda atoms: 1.0 * (atoms.info["origin"] == "held-out")
    spoilt = run(config, tmp_path / "b")
    assert program.made == made
    assert true_error(spoilt.model) == pytest.approx(true_error(honest.model))
    assert spoilt.error == pytest.approx(1.0, abs=0.02)
    assert "above the target error" in spoilt.findings()[-1]


def test_resuming_repeats_no_label_and_follows_the_config(program, config, tmp_path):
    config, limit = config | {"budget": 90, "cheaper": [LOW]}, [0]

    def interrupting(row, level):
        if len(program.made) in limit:
            program.bill -= PRICES[level] * (3 if program.made.pop()[2] else 1)
            raise KeyboardInterrupt

    program.fails = interrupting
    for limit[0] in (5, 60):
        with pytest.raises(KeyboardInterrupt):
            run(config, tmp_path)
    limit.clear()
    first = run(config, tmp_path)
    assert len(set(program.made)) == len(program.made)
    assert 75 < program.bill <= 1.1 * 90

    bill, lines = program.bill, []
    assert (run(config | {"workers": 1}, tmp_path).error, program.bill) == (pytest.approx(first.error), bill)
    run(config | {"target": MID, "budget": 100}, tmp_path, lines.append)
    assert "changed in target, budget" in lines[0]
    assert load(tmp_path / "model.omfml").target == MID
    assert bill < program.bill <= 110
    assert all(HIGH not in own["counts"] for own in json.loads((tmp_path / "run.json").read_text())["rounds"])


def test_goals_that_cannot_be_met_are_called_so(program, config, tmp_path):
    with pytest.raises(InputError, match=r"budget of 20.0 s is too small.*takes about 4.0 s"):
        run(config | {"budget": 20}, tmp_path)
    assert program.bill == 4
    outcome = run(config | {"budget": 45, "target_error": 1e-4}, tmp_path)
    assert "out of reach: the budget is spent" in outcome.findings()[0]
    assert program.bill <= 45
    outcome = run(config | {"target": NOISE, "cheaper": [], "forces": [], "target_error": 0.01}, tmp_path / "noise")
    assert "out of reach" in outcome.findings()[0]


def stretched(numbers, positions, level):
    """Springs that make water's bonds far longer than xTB's, so that its dynamics leaves the sampled frames."""
    vectors = positions[:, None] - positions
    distances = np.linalg.norm(vectors, axis=-1) + np.eye(3)
    stretches, stiffness = distances - squareform([1.2, 1.2, 1.9]), squareform([30.0, 30.0, 5.0])
    return (stiffness * stretches**2).sum() / 4, -((stiffness * stretches / distances)[..., None] * vectors).sum(axis=1)


def test_exploration_makes_dynamics_stable(program, tmp_path):
    program.surface = stretched
    config = {"molecule": "H2O", "target": HIGH, "cheaper": [LOW], "target_error": 0.005, "workers": 1}

    def simulate(model):
        atoms = molecule("H2O", calculator=OMFMLCalculator(model))
        Langevin(atoms, units.fs, temperature_K=300, friction=0.1, fixcm=False, rng=np.random.default_rng(0)).run(1500)

    with pytest.raises(OutOfDomainError):
        simulate(run(config | {"explore": 0}, tmp_path).model)
    outcome = run(config | {"explore": 15}, tmp_path)
    assert "The model held" in outcome.findings()[1]
    simulate(outcome.model)
