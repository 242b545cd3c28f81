"""Frames per second of `omfml generate` against plain PySCF loops, at equal convergence.

    python benchmarks/generator_throughput.py [CASE ...] [--scale FACTOR]

Every contender is a fresh process, timed from start to end, and its labels are compared with the generator's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

BASES = ("sto-3g", "6-31g", "cc-pvdz")
# Case -> molecule, methods, property, frames, and the loops that it is compared with.
CASES = {
    "methanol": ("CH3OH", ("mp2", "ccsd(t)"), "energy", 32, ("plain", "plain per core", "careful per core")),
    "propanol": ("C3H7OH", ("mp2", "ccsd(t)"), "energy", 2, ("careful per core",)),
    "tda-hf": ("CH3OH", ("tda-hf",), "excitation", 32, ("careful per core",)),
    "tda-pbe0": ("CH3OH", ("tda-pbe0",), "excitation", 4, ("careful per core",)),
    "tda-cam-b3lyp": ("CH3OH", ("tda-cam-b3lyp",), "excitation", 4, ("careful per core",)),
}


def reference(atoms: list, basis: str, method: str):
    from pyscf import dft, gto, scf

    mol = gto.M(atom=atoms, basis=basis, verbose=0)
    functional = method.removeprefix("tda-") if method.startswith("tda-") else "hf"
    solver = scf.RHF(mol) if functional == "hf" else dft.RKS(mol, xc=functional)
    return solver.run(conv_tol=1e-10, conv_tol_grad=1e-6)


def label(solver, method: str) -> float:
    from pyscf import cc, mp
    from pyscf.data.elements import chemcore

    if method == "mp2":
        return mp.MP2(solver, frozen=chemcore(solver.mol)).run().e_tot
    if method == "ccsd(t)":
        ccsd = cc.CCSD(solver, frozen=chemcore(solver.mol)).set(conv_tol=1e-8, conv_tol_normt=1e-5)
        integrals = ccsd.ao2mo()
        ccsd.kernel(eris=integrals)
        return ccsd.e_tot + ccsd.ccsd_t(eris=integrals)
    return solver.TDA().run(nstates=3, conv_tol=1e-5).e[0]  # PySCF's default of three roots, for the lowest


def loop(path: str, methods: list[str], shared: bool, part: int, parts: int) -> None:
    """The peer: print the labels of every `parts`-th frame, with one SCF per basis if `shared`, else per level."""
    labels = []
    for atoms in json.loads(Path(path).read_text())[part::parts]:
        labels.append([])
        for basis in BASES:
            solver = reference(atoms, basis, methods[0]) if shared else None
            labels[-1] += [label(solver or reference(atoms, basis, method), method) for method in methods]
    print(json.dumps(labels))


def run_loop(kind: str, path: Path, methods: tuple[str, ...], cores: int) -> np.ndarray:
    parts = cores if "per core" in kind else 1
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") if parts > 1 else {}
    commands = [json.dumps([str(path), methods, "careful" in kind, part, parts]) for part in range(parts)]
    processes = [
        subprocess.Popen([sys.executable, __file__, "--loop", each], env=os.environ | threads, stdout=subprocess.PIPE)
        for each in commands
    ]
    shares = [json.loads(process.communicate()[0]) for process in processes]
    return np.array([shares[index % parts][index // parts] for index in range(sum(map(len, shares)))])


def frames_of(name: str, count: int) -> list:
    from qc_gen import sample

    return sample("CCCO" if name == "C3H7OH" else name, count, method="md")


def compare(case: str, scale: float, folder: Path):
    from ase.io import write
    from ase.units import Hartree
    from timing import timed

    from qc_gen.base.resources import available_cores
    from qc_gen.base.store import Store

    name, methods, quantity, count, loops = CASES[case]
    cores = available_cores()
    frames = frames_of(name, cores * max(1, round(count * scale / cores)))
    write(folder / "frames.xyz", frames)
    (folder / "frames.json").write_text(
        json.dumps([list(zip(a.symbols, a.positions.tolist(), strict=True)) for a in frames])
    )
    levels = [f"{method}/{basis}" for basis in BASES for method in methods]
    command = [Path(sys.executable).with_name("omfml"), "generate", folder / "frames.xyz", "-o", folder / "data.db"]
    command += [f"--property={quantity}", *(f"--level={level}" for level in levels)]
    ours, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    info = Store(folder / "data.db").frames().info
    values = np.column_stack([info[f"{quantity}@{level}"] for level in levels])
    for kind in loops:
        theirs, labels = timed(lambda kind=kind: run_loop(kind, folder / "frames.json", methods, cores))
        yield case, len(frames), kind, theirs, ours, theirs / ours, f"{np.abs(labels * Hartree - values).max():.0e}"


def rows(cases: list[str], scale: float):
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            yield from compare(case, scale, Path(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of frames")
    parser.add_argument("--loop", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.loop:
        loop(*json.loads(options.loop))
    else:
        from timing import print_table

        header = ["Case", "Frames", "Loop", "Loop, s", "Generator, s", "Ratio", "Largest difference, eV"]
        print_table(header, rows(options.cases or list(CASES), options.scale))
