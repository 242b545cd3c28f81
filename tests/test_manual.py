"""The manual's code blocks, run as a reader would. Those marked `not run` must at least parse."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import ase.io
import click
import numpy as np
import pytest
from ase import units
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin
from synthetic import rattled
from tblite.ase import TBLite
from threadpoolctl import threadpool_limits

from omfml_ase import Dataset
from omfml_ase.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{script}\n{result.stderr}"
    return result.stdout


def run_page(page, folder, names):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for skipped, language, code in BLOCK.findall(page.read_text()):
            if language == "sh" and not skipped:
                shell(code, folder)
            elif language == "python" and not skipped:
                exec(code, names)


def simulate(name, path, steps):
    atoms, frames = molecule(name), []
    atoms.calc = TBLite(verbosity=0)
    dynamics = Langevin(
        atoms, units.fs, temperature_K=300, friction=0.05 / units.fs, fixcm=False, rng=np.random.default_rng(0)
    )
    dynamics.attach(lambda: frames.append(ase.Atoms(atoms.numbers, atoms.positions)))
    with threadpool_limits(1):
        dynamics.run(steps)
    ase.io.write(path, frames)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A folder with what the first page makes, which the other pages go on from."""
    folder = tmp_path_factory.mktemp("manual")
    run_page(ROOT / "docs" / "first-model.md", folder, {})
    shell(
        "omfml export test.db -o test.xyz && cp test.xyz validation.xyz && mkdir water-run && cp model.omfml water-run",
        folder,
    )
    simulate("H2O", folder / "md.xyz", 1100)
    return folder


def own_data(folder):
    data = Dataset.read(folder / "data.db")
    (hf, *_, ccsd), frames = data.values.values(), [data.frames.atoms(index) for index in range(len(data))]
    bare = [ase.Atoms(atoms.numbers, atoms.positions) for atoms in frames]
    ase.io.write(folder / "md.xyz", bare[:3])
    (folder / "energies.csv").write_text(BLOCK.search((ROOT / "docs" / "own-data.md").read_text())[3])
    for name in ("hf.txt", "mp2.txt"):
        np.savetxt(folder / name, hf[:3] / units.Hartree)
    for name, energies in (("hf.traj", hf), ("mp2.xyz", ccsd), ("ccsd.xyz", ccsd)):
        for atoms, energy in zip(bare, energies, strict=True):
            atoms.calc = SinglePointCalculator(atoms, energy=energy)
        ase.io.write(folder / name, [atoms for atoms in bare if np.isfinite(atoms.get_potential_energy())])
    positions, forces = (own.reshape(-1, 3, 3) for own in (data.frames.positions, data.forces[data.levels[0]]))
    return {
        "numbers": bare[0].numbers,
        "positions": positions,
        "hf_energies": hf,
        "ccsd_energies": ccsd,
        "hf_forces": forces,
    }


def sampling(folder):
    ends = [molecule("NH3"), molecule("NH3")]
    ends[1].positions[:, 2] *= -1
    ase.io.write(folder / "path.xyz", ends)
    (folder / "library.smi").write_text("CO methanol\nCC ethane\n")


def generating(folder):
    (folder / "data.db").unlink()
    ase.io.write(folder / "frames.xyz", rattled("H2O", 64))


def run(folder):
    shutil.rmtree(folder / "water-run")
    shutil.copytree(ROOT / "examples", folder / "examples")


def spectra(_):
    wave = np.sin(0.3 * np.arange(2000))
    return {"energies": 4 + 0.05 * wave, "dipoles": np.outer(wave, [0.1, 0, 0])}


# Page -> what it takes the reader to have. A function may return names for the page's Python.
BROUGHT = {
    "own-data": own_data,
    "sampling": sampling,
    "generating": generating,
    "spectra": spectra,
    "run": run,
    "excited-states": lambda folder: simulate("H2CO", folder / "md.xyz", 1000),
}
RUN = [
    page
    for page in PAGES
    if page.stem != "first-model"
    and any(language in ("sh", "python") and not skipped for skipped, language, _ in BLOCK.findall(page.read_text()))
]


@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", RUN, ids=lambda page: page.stem)
def test_a_pages_blocks_run(page, first, tmp_path):
    folder = shutil.copytree(first, tmp_path / "reader")
    run_page(page, folder, BROUGHT.get(page.stem, lambda _: None)(folder) or {})


@pytest.mark.xdist_group("manual")
def test_the_calculator_example_finds_the_coupled_cluster_geometry(first):
    printed = shell(shlex.join(["python", str(ROOT / "examples" / "calculator.py"), "model.omfml"]), first)
    length, angle = map(float, re.search(r"O-H length: (\S+) A, angle: (\S+)", printed).groups())
    # The frozen-core CCSD(T)/cc-pVDZ minimum.
    assert (length, angle) == (pytest.approx(0.9663, abs=1e-3), pytest.approx(101.9, abs=0.2))


def test_every_command_in_the_manual_parses():
    seen = set()
    for page in PAGES:
        for _, language, code in BLOCK.findall(page.read_text()):
            if language == "python":
                compile(code, page.name, "exec")
            for line in re.findall(r"\bomfml (.*)", code.replace("\\\n", " ")) if language == "sh" else ():
                name, *arguments = shlex.split(line, comments=True)
                command = main.get_command(None, name)
                context = click.Context(command)
                assert not command.make_parser(context).parse_args(arguments)[1], line
                seen.add(name)
    assert seen == set(main.list_commands(None))
