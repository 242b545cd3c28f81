"""One worker process, seen from its parent.

It is a plain subprocess, not a `multiprocessing` child: so it never imports the user's script, may be started by a
Dask worker, shares no lock that a kill could leave held, and has its threads and scratch set before PySCF is imported.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from qc_gen.base.errors import InputError

RECYCLE_BYTES = 2**30
RECYCLE_SECONDS = 3600

_PREFIX = f"omfml-scratch-{socket.gethostname()}-"
_PYSCF_CONFIG = Path(__file__).with_name("pyscf_config.py")


class Crashed(ChildProcessError):
    """A worker process ended in the middle of a call."""


def scratch_root() -> Path:
    """The folder in which each worker has a private one."""
    root = Path(os.environ.get("PYSCF_TMPDIR") or tempfile.gettempdir()).resolve()
    if not root.is_dir():
        raise InputError(f"The scratch folder {root} does not exist. Create it, or change PYSCF_TMPDIR.")
    return root


def remove_abandoned_scratch() -> None:
    """Remove the folders of this machine's workers that were killed together with their parent."""
    for folder in scratch_root().glob(f"{_PREFIX}*"):
        parent = folder.name.removeprefix(_PREFIX).partition("-")[0]
        if parent.isdecimal() and not psutil.pid_exists(int(parent)):
            shutil.rmtree(folder, ignore_errors=True)


def _environment(threads: int, scratch: str) -> dict[str, str]:
    return {
        "OMP_STACKSIZE": "256M",
        **os.environ,
        # glibc would hand every large array back to the kernel, and fault its pages in again for the next.
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)),
        **dict.fromkeys(("PYSCF_TMPDIR", "TMPDIR"), scratch),
        "PYSCF_CONFIG_FILE": str(_PYSCF_CONFIG),
        "PYTHONPATH": os.pathsep.join([*filter(os.path.isabs, sys.path), str(Path(__file__).parents[2])]),
    }


class Worker:
    """A process with a fixed number of threads and a scratch folder of its own. It imports `modules` at once."""

    def __init__(self, threads: int, *modules: str) -> None:
        self.threads, self._born = threads, time.monotonic()
        self._scratch = tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-", dir=scratch_root())
        self._log = Path(self._scratch, "stderr")
        self._connection, theirs = Pipe()
        with theirs, self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "qc_gen.workers.serve", str(theirs.fileno()), self._scratch, *modules],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[theirs.fileno()],
                cwd=self._scratch,
                env=_environment(threads, self._scratch),
                process_group=0,  # Ctrl-C goes to the parent alone
            )
        self.deadline: float | None = None
        self.calling = False

    def call(self, function: str, *arguments: Any) -> Iterator[Any]:
        """Yield what the generator ``module:function`` yields there. Past `deadline`, raise TimeoutError."""
        self.deadline, self.calling = None, True
        try:
            self._connection.send((function, arguments))
        except OSError:
            raise self._crash() from None
        while not isinstance(item := self._receive(), Exception):
            yield item
        self.calling = False
        if not isinstance(item, StopIteration):
            raise item

    def _receive(self) -> Any:
        while self.deadline is not None and not self._connection.poll(min(self.deadline - time.monotonic(), 3600)):
            if time.monotonic() >= self.deadline:
                raise TimeoutError
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise self._crash() from None

    def _crash(self) -> Crashed:
        code = self._process.wait()
        how = (signal.strsignal(-code) or "signal").lower() if code < 0 else f"exit status {code}"
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        last = self._log.read_text(errors="replace").strip().splitlines()[-1:] if self._log.exists() else []
        return Crashed(": ".join([f"the worker process crashed ({how}{hint})", *last]))

    @property
    def fit(self) -> bool:
        """Whether it is alive, and neither old nor grown."""
        if self._process.poll() is not None or time.monotonic() - self._born > RECYCLE_SECONDS:
            return False
        return psutil.Process(self._process.pid).memory_info().rss < RECYCLE_BYTES

    def kill(self) -> None:
        """End the process and remove its scratch. Safe while another thread is in `call`."""
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def close(self) -> None:
        """`kill`, and release the pipes."""
        self.kill()
        self._connection.close()
        if self._process.stdin:
            self._process.stdin.close()
