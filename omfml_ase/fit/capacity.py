"""How large a kernel matrix may be, and what it will cost."""

import math
import time
from collections.abc import Callable

import numpy as np

from omfml_ase.covariance import Covariance
from omfml_ase.descriptors.base import Descriptor
from omfml_ase.fit.observations import Observations
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array
from qc_gen.base.resources import available_memory

EXACT_LIMIT = 20_000  # Rows: 3 GiB, and half a minute on two cores.
MIN_LIMIT = 100
_SQUARE_BYTES = 12  # The matrix, and half as much again for the held-out residuals.
_SMALL_BYTES = 2**26
_SPARE = 0.85  # Of the free memory, which changes while a fit runs.


def row_bytes(observations: Observations, rows: Array, descriptor: Descriptor) -> float:
    """The memory of what a matrix is built from, per row: features, and Jacobians if they are atom-centred."""
    frames, owners = observations.frames, observations.owners[rows]
    site, sizes = descriptor.features(frames.take(owners[:1]))[0].nbytes, frames.sizes
    present = np.bincount(owners, minlength=len(frames)) > 0
    if not descriptor.local:
        return 4 * site * int(present.sum()) / len(rows)
    sloped = np.bincount(owners[rows >= observations.value_count], minlength=len(frames)) > 0
    return site * float(4 * sizes[present].sum() + 3 * sizes[present].max() * sizes[sloped].sum()) / len(rows)


def memory_needed(rows: int, per_row: float) -> float:
    """The bytes for an exact fit."""
    return (_SQUARE_BYTES * rows + per_row) * rows


def check_memory(rows: int, per_row: float) -> None:
    """Refuse at once a matrix that does not fit in memory."""
    needed = memory_needed(rows, per_row)
    if needed > _SMALL_BYTES and needed > (free := available_memory()):
        raise InputError(
            f"A kernel matrix of {rows} labels (values and force components) needs {needed / 2**30:.2f} GiB, and "
            f"{free / 2**30:.2f} GiB are free. Free some memory, or use fewer with --exact-limit or --level LEVEL:N."
        )


def exact_rows(observations: Observations, rows: Array, covariance: Covariance, limit: int | None) -> int:
    """How many of the `rows` to solve exactly: up to `limit`, or by default to what is quick and fits in memory."""
    count, per_row = min(len(rows), limit or EXACT_LIMIT), row_bytes(observations, rows, covariance.descriptor)
    per_row *= covariance.copies  # The fitted kernel sum holds every image of its centres.
    if limit is None and memory_needed(count, per_row) > _SMALL_BYTES:
        room = _SPARE * available_memory()
        fitting = (math.sqrt(per_row**2 + 4 * _SQUARE_BYTES * room) - per_row) / (2 * _SQUARE_BYTES)
        count = min(count, max(int(fitting), MIN_LIMIT))
    check_memory(count, per_row)
    return count


def seconds_needed(rows: int, sample: int, build: Callable[[], object]) -> float:
    """The time to build and factor a matrix, from that of a matrix product and of `build` on `sample` of its rows."""
    square = np.ones((600, 600))
    product, building = (min(_seconds(work) for _ in range(2)) for work in (lambda: square @ square, build))
    return product * (rows / len(square)) ** 3 / 6 + building * (rows / sample) ** 2


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
