"""What a level will need, roughly, from the numbers of orbitals alone."""

from typing import Any, NamedTuple

import numpy as np
from ase.data import atomic_numbers

from qc_gen.base.frames import Array, Frames
from qc_gen.levels import CORRELATED, EXCITED, Level

PROCESS_BYTES = 200e6


class Needs(NamedTuple):
    """Per frame: CPU seconds, the least memory and scratch in bytes, and the number of basis functions."""

    seconds: Array
    memory: Array
    scratch: Array
    functions: Array


def needs(frames: Frames, level: Level, settings: dict[str, Any], forces: bool) -> Needs:
    """Memory counts the arrays that PySCF cannot split into blocks. Times only order jobs and seed an estimate."""
    atoms = frames.sizes.astype(float)
    if level.method == "xtb":
        return Needs(1e-4 + 2e-5 * atoms**2, PROCESS_BYTES + 4e3 * atoms**2, 0 * atoms, 0 * atoms)
    n, ecp, frozen = (_total(frames, settings, key) for key in ("functions", "ecp_electrons", "frozen_orbitals"))
    filled = (np.add.reduceat(frames.numbers, frames.offsets[:-1], dtype=int) - frames.charges - ecp) / 2
    o, v = (filled - frozen).clip(0), (n - filled).clip(0)
    seconds = 3e-3 + 1.3e-8 * n**4 + (level.functional != "hf") * 2e-3 * atoms * n
    memory, scratch = 50 * n**2, level.df * 2 * n**3
    if level.method in EXCITED:
        seconds, memory = 4 * seconds, memory + 1000 * o * v
    if level.method == "mp2":
        memory, scratch = memory + 4 * o * v**2 + forces * 4 * (o * n) ** 2, scratch + (o * v) ** 2 + (o * n) ** 2 / 2
    elif level.method in CORRELATED:
        seconds = seconds + 0.01 + 1e-9 * (o**2 * v**4 + 4 * (o * v) ** 3)
        memory = memory + (8 + 6 * forces) * (o * v) ** 2
        scratch = scratch + (not level.df) * v**4 / 2 + 2 * o * v**3 + 12 * (o * v) ** 2 + forces * n**4
    if level.method == "ccsd(t)":
        seconds = seconds + 2.4e-10 * o**3 * v**4 * (1 + 10 * forces)
        memory = memory + forces * 4 * np.where(frames.multiplicities > 1, (o * v) ** 3, o * v**3)
    if level.method == "eom-ccsd":
        memory = memory + 4 * o * v**3 + 20 * (o * v) ** 2
    spins = np.where(frames.multiplicities > 1, 3, 1)
    return Needs(seconds * spins * (1 + 3 * forces), PROCESS_BYTES + 8 * spins * memory, 8 * spins * scratch, n)


def _total(frames: Frames, settings: dict[str, Any], key: str) -> Array:
    per_element = np.zeros(len(atomic_numbers))
    for symbol, element in settings["elements"].items():
        per_element[atomic_numbers[symbol]] = element[key]
    return np.add.reduceat(per_element[frames.numbers], frames.offsets[:-1])
