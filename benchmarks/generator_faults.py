"""Runs that are killed at random moments or fill their disk, against an undisturbed one.

    python benchmarks/generator_faults.py [parents] [workers] [dask] [disk] [--kills 20] [--small-disk FOLDER]

After each fault the store must be nested and keep every label that it had. At the end, resuming must compute exactly
what is missing and give the undisturbed labels. `disk` fills the file system of FOLDER, so give it one of its own:

    mkdir small && unshare -rm sh -c 'mount -t tmpfs -o size=8m none small &&
        python benchmarks/generator_faults.py disk --small-disk small'
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from timing import print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from generator.bench import Bench, Run

LARGEST_DISK = 2**26


def fill_disk(bench: Bench, run: Run, disk: Path, count: int, rng: np.random.Generator) -> int:
    """Leave the store a random and too small amount of room, `count` times."""
    bench.store, ballast = disk / "data.db", disk / "ballast"
    final = run.frames.with_name("data.db").stat().st_size
    for share in np.sort(rng.uniform(0.3, 1, count)):
        used = bench.store.stat().st_size if bench.store.exists() else 0
        ballast.write_bytes(bytes(shutil.disk_usage(disk).free - max(0, int(share * final) - used)))
        bench.assert_stopped_by_the_disk(run)
        ballast.unlink()
        bench.check()
    return count


def rows(options: argparse.Namespace):
    with tempfile.TemporaryDirectory() as name:
        run, rng = Run(Path(name), 3000, 2000, 500), np.random.default_rng(options.seed)
        count = options.kills
        faults = {
            "parents": lambda bench: bench.kill_parents(run, rng.uniform(0, np.resize([1.5, 0.4], count))),
            "workers": lambda bench: bench.kill_workers(run, rng.uniform(0, 0.3, count)),
            "dask": lambda bench: bench.kill_dask_workers(run, rng.uniform(0, 2, count)),
            "disk": lambda bench: fill_disk(bench, run, options.small_disk.resolve(), count, rng),
        }
        for fault in options.faults or ["parents", "workers", "dask"]:
            with ExitStack() as stack:
                bench = Bench(Path(tempfile.mkdtemp(dir=name)), stack)
                hits, kept = faults[fault](bench), len(bench.check())
                yield fault, hits, kept, bench.resume(run), "the same"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("faults", nargs="*")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path)
    options = parser.parse_args()
    if "disk" in options.faults and not (
        options.small_disk and shutil.disk_usage(options.small_disk)[0] < LARGEST_DISK
    ):
        parser.error("disk needs --small-disk, on a file system of under 64 MB")
    print_table(["Fault", "Hits", "Labels stored", "Left for resuming", "Against the undisturbed run"], rows(options))
