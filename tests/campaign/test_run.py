import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase.build import molecule
from ase.io import read, write
from ase.optimize import BFGS
from pyscf import cc, gto
from synthetic import rattled

from omfml_ase import Dataset, InputError, OMFMLCalculator, load
from omfml_ase.campaign import run
from qc_gen import keep_workers
from qc_gen.base.store import Store

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = {"molecule": "H2", "levels": ["hf/sto-3g:8", "hf/6-31g:6"], "held_out": 4, "workers": 1}


@pytest.fixture(scope="module", autouse=True)
def _warm_workers():
    with keep_workers():
        yield


def _coupled_cluster(length, angle):
    half = np.radians(angle) / 2
    atoms = [("O", (0, 0, 0)), *(("H", (0, side * length * np.sin(half), length * np.cos(half))) for side in (1, -1))]
    solver = cc.CCSD(gto.M(atom=atoms, basis="cc-pvdz", verbose=0).RHF().run(), frozen=1).run(conv_tol=1e-9)
    return solver.e_tot + solver.ccsd_t()


def _contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["water", "water-fixed"])
def test_the_water_examples(omfml, name):
    result = omfml("run", EXAMPLES / f"{name}.toml")
    model, held = load(f"{name}-run/model.omfml"), read(f"{name}-run/held-out.xyz", ":")
    error = np.abs(model.predict(held) - [atoms.info["energy@ccsd(t)/cc-pvdz"] for atoms in held]).mean()
    assert error < 1e-3
    assert float(result.output.split("Held-out mean absolute error: ")[1].split()[0]) == pytest.approx(
        1e3 * error, 0.01
    )
    seen = np.concatenate([stage.term.centres.positions for stage in model.stages])
    assert not np.isin(np.round([atoms.positions for atoms in held], 7), seen.round(7)).all(axis=(1, 2)).any()

    atoms = molecule("H2O")
    exec(result.output.split("To use the model:")[1].replace("    ", ""), {"atoms": atoms})
    assert isinstance(atoms.calc, OMFMLCalculator)
    BFGS(atoms, logfile=None).run(fmax=1e-4)
    length, angle = atoms.get_distance(0, 1), atoms.get_angle(1, 0, 2)
    below, at, above = (_coupled_cluster(length + step, angle) for step in (-0.004, 0, 0.004))
    assert abs(0.002 * (below - above) / (below - 2 * at + above)) < 0.0005  # The distance to the parabola's minimum.


@pytest.mark.parametrize(("name", "error"), [("excitation", 0.02), ("molecules", 0.3)])
def test_the_other_examples(omfml, name, error):
    output = omfml("run", EXAMPLES / f"{name}.toml").stdout
    model, held = load(f"{name}-run/model.omfml"), read(f"{name}-run/held-out.xyz", ":")
    true = [atoms.info[f"{model.property}@{model.target}"] for atoms in held]
    assert np.abs(model.predict(held, guard=False) - true).mean() < error
    assert "expected error" in output
    assert "Error against cost" in Path(f"{name}-run/report.html").read_text(encoding="utf-8")


def test_a_run_learns_an_excitation_with_its_gradient(tmp_path):
    write(path := tmp_path / "frames.xyz", rattled("H2CO", 40))
    levels = ["tda-hf/sto-3g", "tda-hf/3-21g"]
    config = {"molecule": str(path), "property": "excitation", "held_out": 6, "workers": 1}
    config["levels"] = [f"{levels[0]}:12", f"{levels[1]}:6"]
    plain, sloped = (run(config | {"forces": forces}, tmp_path / "out") for forces in ([], levels))
    assert sloped.model.info["force_counts"] == sloped.model.info["counts"]
    assert sloped.error < plain.error / 2
    assert Dataset.read(sloped.folder.store).property == "excitation"


def test_a_killed_run_resumes_on_a_dask_cluster(tmp_path):
    from distributed import LocalCluster

    text = 'molecule = "H2"\ntarget = "ccsd/cc-pvdz"\ncheaper = ["hf/sto-3g", "hf/nosuch"]\ntarget_error = 2e-5\n'
    (config := tmp_path / "a.toml").write_text(f"{text}explore = 2\nheld_out = 6\nworkers = 1\n")
    command = [sys.executable, "-c", "from omfml_ase.cli import main; main()", "run", config, "-o", tmp_path / "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert "Going on without hf/nosuch" in process.stdout.readline()
        process.kill()
    before, key = Store(tmp_path / "out/data.db").frames(), "seconds@ccsd/cc-pvdz"
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        config.write_text(f'{config.read_text()}scheduler = "{cluster.scheduler_address}"\n')
        outcome = run(config, tmp_path / "out")
        assert cluster.workers[0].state.executed_count > 0
    kept = np.flatnonzero(before.has(key))
    assert Store(outcome.folder.store).frames().info[key][kept].tolist() == before.info[key][kept].tolist() != []
    assert outcome.error < 1e-3


def test_a_label_that_would_overdraw_the_budget_is_stopped(tmp_path):
    write(path := tmp_path / "frames.xyz", rattled("C6H6", 20))
    with pytest.raises(InputError, match="was spent before ccsd/cc-pvdz had a label"):
        run({"molecule": str(path), "target": "ccsd/cc-pvdz", "budget": 0.3, "workers": 1}, tmp_path / "out")


def test_resuming_keeps_labels_and_follows_the_config(tmp_path):
    run(SMALL, tmp_path)
    before = Store(tmp_path / "data.db").frames().info["seconds@hf/6-31g"]
    grown = run(SMALL | {"levels": ["hf/sto-3g:12", "hf/6-31g:8"]}, tmp_path)
    after = Store(tmp_path / "data.db").frames().info["seconds@hf/6-31g"]
    assert grown.model.info["counts"] == {"hf/sto-3g": 12, "hf/6-31g": 8}
    assert np.isfinite(after).sum() == 12
    assert np.array_equal(after[: len(before)][np.isfinite(before)], before[np.isfinite(before)])

    run(SMALL | {"levels": ["hf/sto-3g:5"]}, tmp_path)
    assert load(tmp_path / "model.omfml").info["counts"] == {"hf/sto-3g": 5}

    files = _contents(tmp_path)
    for key, value in {"temperature": 500, "molecule": "LiH", "seed": 1, "charge": 1}.items():
        with pytest.raises(InputError, match=f"holds labels for {key}"):
            run(SMALL | {key: value}, tmp_path)
    assert _contents(tmp_path) == files


def test_given_frames_are_split_and_an_edited_file_is_noticed(tmp_path):
    write(path := tmp_path / "frames.xyz", rattled("H2", 25))
    config = SMALL | {"molecule": str(path)}
    with pytest.raises(InputError, match="has 20 besides the 5"):
        run(config | {"levels": ["hf/sto-3g:25"]}, tmp_path / "out")
    assert len(run(config, tmp_path / "out").evaluation.values) == 4
    write(path, rattled("H2", 25, seed=1))
    with pytest.raises(InputError, match="holds labels for molecule"):
        run(config, tmp_path / "out")


def test_files_of_others_are_left_alone(tmp_path):
    (tmp_path / "model.omfml").write_text("mine")
    with pytest.raises(InputError, match="not made by omfml run"):
        run(SMALL, tmp_path)
    assert _contents(tmp_path) == {"model.omfml": b"mine"}
