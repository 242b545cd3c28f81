"""Failed frames, crashes, signals, a full disk, and a Dask cluster that loses workers."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest
from ase.io import write
from ase.units import Hartree
from generator.molecules import ENERGY_TOLERANCE, assert_same_labels, labelled, omfml, plain, rattled, tight
from pyscf import cc, scf

from qc_gen import generate, status
from qc_gen.base.store import Store

LEVELS = ["gfn2-xtb", "hf/sto-3g:500", "mp2/6-31g:120"]
SLOW = ["--level", "hf/sto-3g", "--level", "ccsd(t)/cc-pvdz"]


class Bench:
    """Processes of the command and of Dask, in one folder with a scratch folder of its own."""

    def __init__(self, folder, stack):
        self.folder, self.store, self.scratch, self._stack = folder, folder / "data.db", folder / "scratch", stack
        self.scratch.mkdir()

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


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The command's arguments for a run of a few seconds, and its labels."""
    folder = tmp_path_factory.mktemp("undisturbed")
    write(folder / "frames.xyz", rattled("H2O", 600))
    arguments = [folder / "frames.xyz", *(f"--level={level}" for level in LEVELS), "--forces=mp2/6-31g", "--workers=2"]
    return arguments, labelled(folder, folder / "frames.xyz", LEVELS, forces=["mp2/6-31g"])


@pytest.fixture
def benzene(tmp_path):
    write(tmp_path / "benzene.xyz", rattled("C6H6"))
    return tmp_path / "benzene.xyz"


def assert_nested(store):
    contents = Store(store).contents()
    cheap, middle, top = (contents.has(level.partition(":")[0], "energy") for level in LEVELS)
    assert (cheap >= middle).all()
    assert (middle >= top).all()


def assert_resumes(bench, arguments, expected):
    """The run ends with the undisturbed labels, and computes exactly those that were missing."""
    missing = 600 + 500 + 2 * 120 - bench.done()
    output = bench.generate(*arguments, stdout=subprocess.PIPE, text=True).stdout.read()
    assert f"Computed {missing} labels" in output
    assert_same_labels(Store(bench.store).frames(), expected)
    until(lambda: not list(bench.scratch.iterdir()))


def test_an_unconverged_frame_is_recorded_and_the_rest_go_on(tmp_path):
    write(tmp_path / "frames.xyz", [*rattled("H2"), *rattled("H2CO")])
    arguments = ["generate", tmp_path / "frames.xyz", "--level", "mp2/sto-3g~cycles2", "-o", tmp_path / "data.db"]
    assert omfml(*arguments).exit_code == 1
    assert "frame 1 (counted from 0): the SCF did not converge" in omfml("status", tmp_path / "data.db").output
    assert list(np.isnan(Store(tmp_path / "data.db").frames().info["energy@mp2/sto-3g~cycles2"])) == [False, True]
    again = [generate(*arguments[1:4:2], arguments[-1], retry_failed=flag) for flag in (False, True)]
    assert [(summary.failed, summary.seconds > 0) for summary in again] == [(1, False), (1, True)]


def test_sturdier_settings_rescue_a_frame(tmp_path):
    (atoms,) = rattled("H2CO")
    assert not scf.RHF(plain(atoms, "sto-3g")).run(max_cycle=6).converged
    info = labelled(tmp_path, atoms, ["ccsd/sto-3g~cycles8", "hf/sto-3g~cycles6"]).info
    solver = tight(scf.RHF(plain(atoms, "sto-3g")))
    assert abs(info["energy@hf/sto-3g~cycles6"] - solver.e_tot * Hartree) < ENERGY_TOLERANCE
    assert not cc.CCSD(solver, frozen=2).run(max_cycle=8).converged
    expected = cc.CCSD(solver, frozen=2).run(conv_tol=1e-10).e_tot * Hartree
    assert abs(info["energy@ccsd/sto-3g~cycles8"] - expected) < ENERGY_TOLERANCE


def test_a_timeout_costs_one_job_and_a_retry_clears_it(tmp_path):
    frames, levels = [*rattled("C6H6"), *rattled("H2")], ["gfn2-xtb", "ccsd(t)/cc-pvtz"]
    report = generate(frames, levels, tmp_path / "a.db", timeout=1.5).levels
    assert report["ccsd(t)/cc-pvtz"].failures == {"timed out after 1.5 s": [0]}
    assert [report[level].done for level in levels] == [2, 1]
    assert generate(rattled("CH3OH"), ["hf/cc-pvdz"], tmp_path / "b.db", timeout=1e-4).failed == 1
    assert generate(rattled("CH3OH"), ["hf/cc-pvdz"], tmp_path / "b.db", retry_failed=True).failed == 0
    assert not Store(tmp_path / "b.db").contents().failures


def test_a_job_that_always_crashes_is_recorded_and_the_rest_go_on(bench):
    write(bench.folder / "frames.xyz", [*rattled("C6H6"), *rattled("H2", 2)])

    def limit():  # the kernel kills a process after three seconds of CPU time
        resource.setrlimit(resource.RLIMIT_CPU, (3, 3))

    assert bench.generate("frames.xyz", "--level=hf/cc-pvqz", "--memory=1", preexec_fn=limit).wait() == 1
    level = status(bench.store)["hf/cc-pvqz"]
    assert (level.done, list(level.failures.values())) == (2, [[0]])
    assert "crashed" in next(iter(level.failures))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_no_scratch(bench, benzene, number):
    process = bench.generate(
        benzene, *SLOW, "--threads=1", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    (worker,) = until(lambda: workers_of(process))
    until(lambda: sum(worker.cpu_times()[:2]) > 2)
    process.send_signal(number)
    assert process.wait(20) != 0
    until(lambda: gone([worker]) and not list(bench.scratch.iterdir()), 20)
    assert status(bench.store)["ccsd(t)/cc-pvdz"].pending == 1


def test_sigkill_of_parents_and_workers_at_random_moments(bench, undisturbed):
    rng = np.random.default_rng(0)
    for attempt in range(7):
        process = bench.generate(*undisturbed[0])
        until(lambda process=process: workers_of(process) or process.poll() is not None)
        if attempt % 2:
            bench.wait_for_progress(process)
        for target in (lambda process=process: workers_of(process)[:1], lambda process=process: [process]):
            time.sleep(rng.uniform(0, 0.4))
            with suppress(psutil.Error):
                for victim in target():
                    victim.kill()
        process.wait()
        if bench.store.exists():
            assert_nested(bench.store)
    assert_resumes(bench, *undisturbed)


def test_a_full_disk(bench, undisturbed):
    for size in (20_000, 470_000):

        def limit(size=size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        process = bench.generate(*undisturbed[0], preexec_fn=limit, stderr=subprocess.PIPE, text=True)
        message = process.stderr.read()
        assert "disk may be full" in message
        assert "Traceback" not in message
        assert process.wait() == 1
    assert_nested(bench.store)
    assert_resumes(bench, *undisturbed)


def test_dask_workers_that_are_killed_fail_no_frame(bench, undisturbed):
    _, address = bench.scheduler()
    process, rng = bench.generate(*undisturbed[0], "--scheduler", address), np.random.default_rng(0)
    for _ in range(6):  # Dask gives up on a task after three
        worker = bench.dask_worker(address, "--no-nanny", "--nthreads=1")
        until(lambda worker=worker: workers_of(worker) or process.poll() is not None)
        children = workers_of(worker)
        time.sleep(rng.uniform(0, 1.2))
        worker.kill()
        until(lambda children=children: gone(children))
    bench.dask_worker(address, "--no-nanny", "--nthreads=2")
    assert process.wait(120) == 0
    assert_resumes(bench, *undisturbed)


def test_timeouts_threads_and_stopping_on_a_default_dask_worker(bench, benzene):
    from distributed import Client

    scheduler, address = bench.scheduler()
    nanny = bench.dask_worker(address, "--nthreads=1")
    try:
        with Client(address) as client:
            summary = generate(benzene, ["hf/cc-pvqz"], bench.store, executor=client.get_executor(), timeout=0.2)
        assert summary.levels["hf/cc-pvqz"].failures == {"timed out after 0.2 s": [0]}
        process = bench.generate(benzene, *SLOW, "--threads=2", "--scheduler", address)
        (worker,) = until(lambda: workers_of(nanny))
        assert worker.environ()["OMP_NUM_THREADS"] == "2"
        process.terminate()
        process.wait(20)
        until(lambda: gone([worker]), 20)
        process = bench.generate(benzene, *SLOW, "--scheduler", address, stderr=subprocess.PIPE, text=True)
        until(lambda: workers_of(nanny))
        scheduler.kill()
        assert "Run again to resume" in process.stderr.read()
        assert process.wait() == 1
    finally:
        for child in psutil.Process(nanny.pid).children() if nanny.poll() is None else ():
            child.kill()
