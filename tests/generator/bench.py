"""Runs that are disturbed in several ways and then resumed. benchmarks/generator_faults.py does so at length."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
from ase.io import write
from generator.molecules import assert_same_labels, labelled, rattled

from qc_gen import generate, status
from qc_gen.base.store import Store

LEVELS = ["gfn2-xtb", "hf/sto-3g", "mp2/6-31g"]


class Run:
    """Water frames on three levels, and their `labels` from an undisturbed run."""

    def __init__(self, folder, *counts):
        self.frames, self.levels = folder / "frames.xyz", dict(zip(LEVELS, counts, strict=True))
        write(self.frames, rattled("H2O", counts[0]))
        levels = [f"--level={level}:{count}" for level, count in self.levels.items()]
        self.arguments = [self.frames, *levels, f"--forces={LEVELS[-1]}", "--workers=2"]
        self.labels = labelled(folder, self.frames, self.levels, forces=LEVELS[-1:])


class Recorder(ThreadPoolExecutor):
    """Notes the (frame, level) of every result that it computes."""

    def __init__(self):
        super().__init__(2)
        self.computed = []

    def submit(self, task):
        def noted():
            results = task()
            self.computed.extend(result[:2] for result in results if result.level in LEVELS)
            return results

        return super().submit(noted)


class Bench:
    """Processes of the command and of Dask, in one folder with a scratch folder of its own."""

    def __init__(self, folder, stack):
        self.folder, self.store, self.scratch, self._stack = folder, folder / "data.db", folder / "scratch", stack
        self.scratch.mkdir()
        self._seen = {}

    def start(self, module, *arguments, **options):
        code = f"from {module} import main; main()"
        process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"PYSCF_TMPDIR": str(self.scratch), "DASK_TEMPORARY_DIRECTORY": str(self.folder)},
            **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options,
        )
        self._stack.callback(process.communicate)
        self._stack.callback(process.kill)
        return process

    def generate(self, frames, *options, **popen):
        return self.start("omfml_ase.cli", "generate", frames, *options, "-o", self.store, **popen)

    def scheduler(self):
        file = self.folder / "scheduler.json"
        options = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = self.start("dask.__main__", "scheduler", *options, "--scheduler-file", file)
        until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        return process, json.loads(file.read_text())["address"]

    def dask_worker(self, address, *options):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return self.start("dask.__main__", "worker", address, *local, *options)

    def done(self):
        return sum(level.done for level in status(self.store).values()) if self.store.exists() else 0

    def wait_for_progress(self, process):
        before = self.done()
        until(lambda: self.done() > before or process.poll() is not None)

    def check(self):
        """The store is nested, and has every label that it had at the last check, untouched. Gives what it has."""
        if self.store.exists():
            frames = Store(self.store).frames()
            cheap, middle, top = (frames.has(f"energy@{level}") for level in LEVELS)
            assert (cheap >= middle).all()
            assert (middle >= top).all()
            times = {key: frames.info[f"seconds@{key[1]}"][key[0]] for key in labels_of(frames)}
            assert times.items() >= self._seen.items()
            self._seen = times
        return set(self._seen)

    def resume(self, run):
        """The run computes exactly what was missing, once, and ends with the undisturbed labels."""
        missing = labels_of(run.labels) - self.check()
        with Recorder() as executor:
            generate(run.frames, run.levels, self.store, forces=LEVELS[-1:], executor=executor)
        assert sorted(executor.computed) == sorted(missing)
        self.check()
        assert_same_labels(Store(self.store).frames(), run.labels)
        until(lambda: not list(self.scratch.iterdir()))
        return len(missing)

    def kill_parents(self, run, delays):
        """Start the command again and again, and kill it after each delay. Gives the kills that hit a live run."""
        kills = 0
        for number, delay in enumerate(delays):
            process = self.generate(*run.arguments)
            if number % 2:  # every other kill is sure to come among the commits
                self.wait_for_progress(process)
            time.sleep(delay)
            process.kill()
            kills += process.wait() < 0
            self.check()
        return kills

    def kill_workers(self, run, delays):
        """Kill a worker after each delay, in one run. It may only give up on jobs that were hit three times."""
        process, kills = self.generate(*run.arguments), 0
        for number, delay in enumerate(delays):
            self.wait_for_progress(process)
            time.sleep(delay)
            with suppress(psutil.Error, IndexError):
                workers_of(process)[number % 2].kill()
                kills += 1
        code = process.wait(600)
        causes = [cause for level in status(self.store).values() for cause in level.failures]
        assert code == bool(causes)
        assert all("tried 3 times" in cause for cause in causes)
        return kills

    def kill_dask_workers(self, run, delays):
        """Start one Dask worker after another and kill each, in one run that must still succeed."""
        address, kills = self.scheduler()[1], 0
        process = self.generate(*run.arguments, "--scheduler", address)
        for delay in delays:
            worker = self.dask_worker(address, "--no-nanny", "--nthreads=1")
            until(lambda worker=worker: workers_of(worker) or process.poll() is not None)
            children = workers_of(worker)
            time.sleep(delay)
            kills += process.poll() is None
            worker.kill()
            until(lambda children=children: gone(children))
        self.dask_worker(address, "--no-nanny", "--nthreads=2")
        assert process.wait(600) == 0
        return kills

    def assert_stopped_by_the_disk(self, run, **popen):
        process = self.generate(*run.arguments, "--workers=1", stderr=subprocess.PIPE, text=True, **popen)
        message = process.stderr.read()
        assert "disk may be full" in message or "No space left" in message, message
        assert "Traceback" not in message
        assert process.wait() == 1


def labels_of(frames):
    return {(int(frame), level) for level in LEVELS for frame in np.flatnonzero(frames.has(f"energy@{level}"))}


def until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return value


def workers_of(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * ("qc_gen.workers.serve" in child.cmdline())
    return found


def gone(processes):
    with suppress(psutil.NoSuchProcess):
        return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)
