"""What `omfml generate` costs beside the quantum chemistry, on very many frames of the cheapest level.

    python benchmarks/generator_overhead.py [--frames 100000] [--molecule H2O] [--level gfn2-xtb]

Every command is a fresh process, timed from start to end.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from ase.build import molecule
from timing import OMFML, print_table, timed

from qc_gen import status
from qc_gen.base.frames import Frames
from qc_gen.base.resources import available_cores
from qc_gen.base.write import write_frames


def watched(command: list) -> tuple[float, float, np.ndarray]:
    """The wall seconds, the workers' CPU seconds, and the MB of (parent, largest worker) at regular times."""
    start, cpu, memory = time.perf_counter(), {}, []
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error, ValueError):
            workers = process.children()
            cpu |= {worker.pid: sum(worker.cpu_times()[:2]) for worker in workers}
            memory.append([process.memory_info().rss, max(worker.memory_info().rss for worker in workers)])
        time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, sum(cpu.values()), np.array(memory) / 1e6


def rows(folder: Path, name: str, count: int, level: str):
    start, store = molecule(name), folder / "data.db"
    positions = np.random.default_rng(0).normal(start.positions, 0.03, (count, len(start), 3))
    write_frames(folder / "frames.xyz", Frames.of_molecule(start.numbers, positions))
    command = [OMFML, "generate", folder / "frames.xyz", "--level", level, "-o", store]
    wall, cpu, memory = watched(command)
    report = status(store)[level]
    yield "Frames labelled", report.done
    yield "Wall time, s", wall
    yield "Workers busy, % of the cores over the whole command", 100 * cpu / (wall * available_cores())
    yield "In the quantum chemistry itself, % of the same", 100 * report.seconds / (wall * available_cores())
    for column, who in enumerate(["parent", "largest worker"]):
        marks = memory[(np.array([0.25, 0.5, 0.75, 0.95]) * len(memory)).astype(int), column]
        yield f"Memory of the {who} at 25, 50, 75 and 95% of the run, MB", ", ".join(f"{mark:.0f}" for mark in marks)
    reading = f"from omfml_ase import Dataset; Dataset.read({str(store)!r}, property='energy')"
    later = {"`omfml status`": [OMFML, "status", store], "Resuming": command}
    for what, each in (later | {"`Dataset.read`": [sys.executable, "-c", reading]}).items():
        yield f"{what}, s", timed(lambda each=each: subprocess.run(each, check=True, capture_output=True))[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--molecule", default="H2O")
    parser.add_argument("--level", default="gfn2-xtb")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Figure", "Value"], rows(Path(folder), options.molecule, options.frames, options.level))
