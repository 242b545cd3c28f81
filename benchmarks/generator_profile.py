"""Where one methanol frame spends its CPU time, step by step, in plain PySCF and in the generator, on one core.

    python benchmarks/generator_profile.py

It also counts the SCF cycles that a guess projected from the next smaller basis would save.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from generator_throughput import BASES, frames_of, reference
from pyscf import cc, mp, scf
from threadpoolctl import threadpool_limits
from timing import print_table

from qc_gen import generate
from qc_gen.base.store import Store


def plain_steps(geometry: list, basis: str, smaller):
    """The CPU seconds of the four steps, the SCF's cycles from each guess, and the SCF."""
    marks = [time.process_time()]
    solver = reference(geometry, basis, "hf")
    marks.append(time.process_time())
    mp.MP2(solver, frozen=2).run()
    marks.append(time.process_time())
    ccsd = cc.CCSD(solver, frozen=2).set(conv_tol=1e-8, conv_tol_normt=1e-5)
    ccsd.kernel(eris=(integrals := ccsd.ao2mo()))
    marks.append(time.process_time())
    ccsd.ccsd_t(eris=integrals)
    marks.append(time.process_time())
    cycles = [solver.cycles, np.nan]
    if smaller:
        cycles[1] = solver.run(scf.addons.project_dm_nr2nr(smaller.mol, smaller.make_rdm1(), solver.mol)).cycles
    return [*np.diff(marks), *cycles], solver


def rows(path: Path):
    frames = frames_of("CH3OH", 5)
    generate(frames, [f"ccsd(t)/{basis}" for basis in BASES], path, workers=1)
    info, solvers = Store(path).frames().info, [None] * len(frames)
    geometries = [list(zip(atoms.symbols, atoms.positions, strict=True)) for atoms in frames]
    for basis in BASES:
        steps, solvers = zip(*map(plain_steps, geometries, [basis] * len(frames), solvers), strict=True)
        *theirs, atomic, projected = np.median(steps, axis=0)
        hf, mp2, ccsd, top = (info[f"seconds@{method}/{basis}"] for method in ("hf", "mp2", "ccsd", "ccsd(t)"))
        ours = np.median([hf, mp2 - hf, ccsd - hf, top - ccsd], axis=1)
        cells = (f"{1e3 * before:.0f} / {1e3 * after:.0f}" for before, after in zip(theirs, ours, strict=True))
        yield basis, *cells, f"{atomic:.0f} / {projected:.0f}".replace("nan", "-")


if __name__ == "__main__":
    print("Milliseconds, plain PySCF / the generator. Cycles, from the atomic guess / from the projected one.\n")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        print_table(["Basis", "Integrals and SCF", "MP2", "CCSD", "(T)", "SCF cycles"], rows(Path(folder, "data.db")))
