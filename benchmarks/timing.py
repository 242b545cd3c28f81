"""Timers and tables for the benchmarks."""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

OMFML = Path(sys.executable).with_name("omfml")


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The least wall time of some runs, in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def per_call(work: Callable[[int], object], calls: int, repeats: int = 3) -> float:
    """The seconds that one of ``work(0) ... work(calls - 1)`` takes, in the fastest of some rounds."""
    return timed(lambda: [work(index) for index in range(calls)], repeats)[0] / calls


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A Markdown table, with numbers to three figures. Rows are printed as they come."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def resident(field: str = "VmHWM") -> float:
    """The bytes that this process holds in memory: at its peak, or with ``VmRSS`` now. Linux only."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return 1024.0 * int(line.split()[1])


def in_new_process(work: Callable[[], Result]) -> Result:
    """The result of `work`, from a process whose peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work).result()


def run(*command: object) -> float:
    """Run a command, and return its peak memory in MB. A small process starts it, since a child inherits the peak."""
    measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    printed = subprocess.run(
        [sys.executable, "-S", "-c", measure, *map(str, command)], stdout=subprocess.PIPE, check=True
    )
    return int(printed.stdout) / 1e3
