"""Failed frames, crashes, signals, a full disk, and a Dask cluster that loses workers."""

import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import psutil
import pytest
from ase.io import write
from ase.units import Hartree
from generator.bench import Bench, Run, gone, until, workers_of
from generator.molecules import ENERGY_TOLERANCE, labelled, omfml, plain, rattled, tight
from pyscf import cc, scf

from qc_gen import generate, status
from qc_gen.base.errors import InputError
from qc_gen.base.store import Store

SLOW = ["--level", "hf/sto-3g", "--level", "ccsd(t)/cc-pvdz"]


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("undisturbed"), 400, 300, 40)


@pytest.fixture
def benzene(tmp_path):
    write(tmp_path / "benzene.xyz", rattled("C6H6"))
    return tmp_path / "benzene.xyz"


def test_an_unconverged_frame_is_recorded_and_the_rest_go_on(tmp_path):
    write(tmp_path / "frames.xyz", [*rattled("H2"), *rattled("H2CO")])
    arguments = ["generate", tmp_path / "frames.xyz", "--level", "mp2/sto-3g~cycles2", "-o", tmp_path / "data.db"]
    assert omfml(*arguments).exit_code == 1
    assert "frame 1 (counted from 0): the SCF did not converge" in omfml("status", tmp_path / "data.db").output
    assert list(np.isnan(Store(tmp_path / "data.db").frames().info["energy@mp2/sto-3g~cycles2"])) == [False, True]
    again = [generate(*arguments[1:4:2], arguments[-1], retry_failed=flag) for flag in (False, True)]
    assert [(summary.failed, summary.seconds > 0) for summary in again] == [(1, False), (1, True)]


def test_no_triples_on_unconverged_amplitudes(tmp_path):
    """Symmetry fixes the orbitals of H2 in a minimal basis, so its SCF needs no cycles. Its amplitudes do."""
    summary = generate(rattled("H2"), ["ccsd(t)/sto-3g~cycles2~conv13"], tmp_path / "data.db")
    assert [level.done for level in summary.levels.values()] == [1, 1, 0, 0]
    assert "CCSD did not converge" in next(iter(summary.levels["ccsd(t)/sto-3g~cycles2~conv13"].failures))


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
    until(lambda: bench.store.exists() and sum(worker.cpu_times()[:2]) > 2)
    process.send_signal(number)
    assert process.wait(20) != 0
    until(lambda: gone([worker]) and not list(bench.scratch.iterdir()), 20)
    assert status(bench.store)["ccsd(t)/cc-pvdz"].pending == 1


def test_sigkill_of_parents_and_workers_at_random_moments(bench, undisturbed):
    rng = np.random.default_rng(0)
    assert bench.kill_parents(undisturbed, rng.uniform(0, [1.5, 0.2]))
    assert bench.kill_workers(undisturbed, rng.uniform(0, 0.2, 1))
    assert bench.resume(undisturbed) == 0


def test_a_full_disk(bench, undisturbed):
    for size in (20_000, 330_000):
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))
        bench.assert_stopped_by_the_disk(undisturbed, preexec_fn=limit)
    assert bench.store.exists()
    assert bench.resume(undisturbed) > 0


def test_dask_workers_that_are_killed_fail_no_frame(bench, undisturbed):
    # Dask gives up on a task after three.
    assert bench.kill_dask_workers(undisturbed, np.random.default_rng(0).uniform(0, 0.6, 4)) == 4
    assert bench.resume(undisturbed) == 0


def test_a_worker_with_another_pyscf_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("qc_gen.generation.programs", lambda: "pyscf 2.2")
    with ThreadPoolExecutor(1) as executor, pytest.raises(InputError, match="same versions"):
        generate(rattled("H2"), ["hf/sto-3g"], tmp_path / "data.db", executor=executor)


def test_a_cluster_without_the_package_is_refused(bench, monkeypatch):
    (bench.folder / "other").mkdir()
    (bench.folder / "other" / "qc_gen.py").write_text("raise ModuleNotFoundError('no qc_gen')")
    monkeypatch.setenv("PYTHONPATH", str(bench.folder / "other"))
    with pytest.raises(InputError, match="needs omfml-ase"):
        generate(rattled("H2"), ["gfn2-xtb"], bench.store, scheduler=bench.scheduler()[1])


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
