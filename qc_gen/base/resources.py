"""The cores and memory that this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_MOUNT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_THREAD_BYTES = 2**28  # Address space that stacks and BLAS buffers may still claim.


def available_cores() -> int:
    """The number of cores allowed by the affinity mask and by every enclosing cgroup's CPU quota."""
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups("cpu"):
        quota = _numbers(group / "cpu.max") + _numbers(group / "cpu.cfs_quota_us")
        quota += _numbers(group / "cpu.cfs_period_us")
        if len(quota) == 2:
            cores.append(math.ceil(quota[0] / quota[1]))
    return min(cores)


def available_memory() -> int:
    """The bytes that can still be allocated, on the machine, under `ulimit -v` and under every cgroup's limit."""
    import psutil

    room, process = [psutil.virtual_memory().available], psutil.Process()
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(max(0, cap - process.memory_info().vms - _THREAD_BYTES))
    for group in _cgroups("memory"):
        for limit in _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes"):
            room.append(max(0, limit - _anonymous_bytes(group)))
    return min(room)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups (v1 and v2) and of their ancestors, whose limits hold too."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_MOUNT / controllers / folder for folder in (group, *group.parents))


def _anonymous_bytes(group: Path) -> int:
    """What a cgroup holds apart from the file cache, which the kernel gives back."""
    counters = dict(line.split() for line in _text(group / "memory.stat").splitlines())
    return int(counters.get("anon", counters.get("total_rss", 0)))


def _numbers(path: Path) -> list[int]:
    """The numbers in a cgroup file. "No limit" is written as ``max`` or ``-1``, and yields none."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
