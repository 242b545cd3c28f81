import itertools
import json
import math
import shlex
from types import SimpleNamespace

import numpy as np
import pytest
from ase.io import write
from synthetic import labelled, rattled, values

from omfml_ase import Dataset, InputError, load, train
from omfml_ase.campaign.hierarchy import ladder
from omfml_ase.planning.allocation import Chain, Offer, training_seconds
from omfml_ase.planning.goal import read_budget, read_error
from omfml_ase.planning.selection import most_useful
from qc_gen import Level, generate, keep_workers, status
from qc_gen.base.frames import Frames

PRICES = {"low": 0.05, "noise": 0.2, "mid": 0.5, "high": 8.0}
PILOT = 48 * 0.15 + 24 * 0.2 + 24 * 1.5 + 12 * 8


def frames_of(counts, forces, seed=0):
    return labelled("CH3OH", counts, forces, seed, amplitude=0.085)


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    frames, rng = frames_of({"low": 48, "mid": 24, "high": 12}, ["low", "mid"]), np.random.default_rng(0)
    for atoms in frames[:24]:
        atoms.info["energy@noise"] = rng.normal()
    for atoms, (level, price) in itertools.product(frames, PRICES.items()):
        if f"energy@{level}" in atoms.info:
            atoms.info[f"seconds@{level}"] = price
        if f"forces@{level}" in atoms.arrays:
            atoms.info[f"force_seconds@{level}"] = 3 * price
    write(path := tmp_path_factory.mktemp("pilot") / "pilot.xyz", frames)
    return path


def test_a_plan_keeps_its_budget_and_its_promise(omfml, pilot):
    plan = json.loads(omfml("plan", pilot, "--budget", "30s", "--json").stdout)
    counts = {level: own["frames"] for level, own in plan["levels"].items()}
    forces = [level for level, own in plan["levels"].items() if own["forces"]]
    assert plan["dropped"] == ["noise"]
    assert list(counts.values()) == sorted(counts.values(), reverse=True)
    done = {"low": 48, "mid": 24, "high": 12}
    cost = sum((counts[level] - done[level]) * PRICES[level] * (3 if level in forces else 1) for level in counts)
    assert 27 < cost <= 30
    assert (plan["new_seconds"], plan["seconds"]) == pytest.approx((cost, cost + PILOT))
    test = frames_of({"high": 200}, [], seed=1)
    error = np.abs(
        train(frames_of(counts, forces), levels=list(counts)).predict(test, guard=False) - values(test)
    ).mean()
    assert plan["error_range"][0] < error < plan["error_range"][1] < 30 * plan["error_range"][0]


def test_targets_met_within_reach_and_out_of_it(omfml, pilot):
    met = json.loads(omfml("plan", pilot, "--target-error", "1", "--json").stdout)
    assert met["new_seconds"] == 0
    near = json.loads(omfml("plan", pilot, "--target-error", met["error"] / 3, "--json").stdout)
    assert near["reached"]
    assert near["error"] <= met["error"] / 3 < 1.3 * near["error"]
    assert near["new_seconds"] > 0
    output = omfml("plan", pilot, "--target-error", "0.02meV", "--frames", 50, "--no-forces").stdout
    assert "0.02 meV is out of reach" in output
    assert "yes" not in output


def test_bad_requests(omfml, pilot):
    assert "--budget TIME" in omfml("plan", pilot, status=1).output
    assert "'soon'" in omfml("plan", pilot, "--budget", "soon", status=1).output
    write("untimed.xyz", frames_of({"low": 12, "high": 6}, []))
    assert "no recorded CPU time" in omfml("plan", "untimed.xyz", "--budget", "1h", status=1).output


def test_the_printed_commands_carry_the_plan_out(omfml):
    store, target = "it's $HOME.db", "mp2/cc-pvdz"
    with keep_workers():
        generate(rattled("H2O", 12), {"hf/sto-3g": 12, target: 6}, store, workers=1)
        plan = json.loads(omfml("plan", store, "--budget", "1h", "--frames", 16, "--no-forces", "--json").stdout)
        write("more.xyz", rattled("H2O", max(own["frames"] for own in plan["levels"].values()) - 12, seed=1))
        for command in plan["commands"]:
            omfml(*shlex.split(command)[1:])
    assert (
        status(store)[target].done == load("model.omfml").info["counts"][target] == plan["levels"][target]["frames"] > 6
    )


def test_the_commands_for_an_excitation_add_its_gradient_and_no_energy(omfml):
    levels = {"tda-hf/sto-3g": 8, "tda-hf/3-21g": 5}
    with keep_workers():
        generate(rattled("H2CO", 10), levels, "data.db", properties=["excitation"], workers=1)
        plan = json.loads(omfml("plan", "data.db", "--budget", "1h", "--json").stdout)
        for command in plan["commands"]:
            omfml(*shlex.split(command)[1:])
    counts = {level: own["frames"] for level, own in plan["levels"].items() if own["forces"]}
    assert load("model.omfml").info["force_counts"] == counts != {}
    assert Dataset.read("data.db", levels=list(levels)).property == "excitation"


def test_the_frontier_is_as_good_as_a_search_of_all_counts():
    sizes, prices, done = {"a": 3.0, "b": 0.5, "c": 0.1}, (0.1, 1.0, 6.0), (6, 5, 5)
    curves = SimpleNamespace(dimensions=3.0, errors=lambda level, _, observations: sizes[level] / observations)
    offers = [
        Offer(level, price, math.nan, 40, 0, *[np.arange(40) < count] * 2, 0, ())
        for level, price, count in zip(sizes, prices, done, strict=True)
    ]
    chain = Chain(offers, 0, [1.0, 1.0, 1.0], curves)
    frontier = chain.frontier
    every = np.array([own[::-1] for own in itertools.combinations_with_replacement(range(5, 41), 3) if own[-1] >= 6])
    efforts = (every - done) @ prices + (training_seconds(every) - training_seconds(np.array(done))).sum(axis=1)
    errors = np.linalg.norm(list(sizes.values()) / every, axis=1)
    assert frontier.counts[[0, -1]].tolist() == [list(done), [40, 40, 40]]
    assert frontier.error == pytest.approx(
        [errors[efforts <= effort + 1e-9].min() for effort in frontier.effort], rel=0.01
    )
    assert all(0.9 * seconds < chain.point(seconds, 0.0).seconds <= seconds for seconds in (20, 35, 60))


def test_chosen_frames_are_new_varied_and_cheap():
    frames = frames_of({"high": 40}, [])
    model, copies = train(frames[:20]), Frames.from_atoms([*frames, *frames[:20], *frames[20:]])
    known, options, seconds = np.arange(20), np.arange(20, 80), np.ones(80)
    seconds[20:40] = 2.0
    assert sorted(most_useful(model, "high", copies, known, options, seconds, 20)) == list(range(60, 80))


@pytest.mark.parametrize(
    ("target", "cheaper"),
    [
        ("ccsd(t)/cc-pvdz", ["gfn2-xtb", "hf/sto-3g", "mp2/6-31g", "mp2/cc-pvdz"]),
        ("ccsd/cc-pvtz~ae", ["gfn2-xtb", "hf/sto-3g", "mp2/6-31g", "mp2/cc-pvdz", "ccsd/cc-pvdz", "mp2/cc-pvtz~ae"]),
        ("pbe0/def2-svp", ["gfn2-xtb", "hf/sto-3g", "hf/6-31g", "pbe0/6-31g"]),
        ("td-pbe0/def2-svp", ["tda-hf/sto-3g", "tda-hf/6-31g", "tda-pbe0/6-31g", "tda-pbe0/def2-svp"]),
        ("eom-ccsd/6-31g~ae", ["tda-hf/sto-3g", "tda-hf/6-31g"]),
        ("hf/sto-3g", ["gfn2-xtb"]),
        ("gfn2-xtb", []),
    ],
)
def test_the_cheaper_levels_of_a_target(target, cheaper):
    assert ladder(target) == cheaper
    assert len(set(map(Level.parse, [*cheaper, target]))) == len(cheaper) + 1


def test_times_and_errors_as_users_write_them():
    assert [read_budget(text) for text in (90, "90s", "1.5 min", "20m", "8H", "2d")] == [
        90,
        90,
        90,
        1200,
        28800,
        172800,
    ]
    assert [read_error(text) for text in (0.005, "5meV", "5e-3 eV")] == pytest.approx([0.005] * 3)
    assert read_error("1 kcal/mol") == pytest.approx(0.0433641)
    for text in ("", "-1", "0", "1,5h", "1e999", "nan", "5 meV", True):
        with pytest.raises(InputError, match="Cannot read the budget"):
            read_budget(text)
