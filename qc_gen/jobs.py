"""What is sent to a worker, and what comes back."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from qc_gen.base.frames import Array

# Level names with their properties, in the order in which they are computed.
Requests = tuple[tuple[str, tuple[str, ...]], ...]


class NoResult(Exception):
    """A calculation has no trustworthy answer, and trying again would not give one."""


class Job(NamedTuple):
    """One frame in one basis. `frame` is its index in the store, or minus the atomic number of a free atom."""

    frame: int
    numbers: Array
    positions: Array
    charge: int
    multiplicity: int
    requests: Requests


class Result(NamedTuple):
    """One level of one job: its values by property, or the `cause` of its failure.

    `seconds` is the CPU time really spent, with shared work counted once. A failure is `final` if trying again would
    end in the same way; a crash or a full disk is not.
    """

    frame: int
    level: str
    values: dict[str, Any]
    seconds: float = 0.0
    cause: str = ""
    final: bool = False


def unanswered(jobs: Iterable[Job], answered: int) -> list[Job]:
    """What remains of `jobs` after their first `answered` results."""
    remaining = []
    for job in jobs:
        if answered < len(job.requests):
            remaining.append(job._replace(requests=job.requests[max(answered, 0) :]))
        answered -= len(job.requests)
    return remaining
