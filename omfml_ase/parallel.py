"""Tiles of work on all cores. NumPy, BLAS and the compiled loops release the interpreter lock."""

import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from qc_gen.base.resources import available_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread = threading.local()


def spans(count: int, step: int) -> list[slice]:
    """Consecutive slices of at most `step` that cover ``range(count)``."""
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def even_spans(count: int, parts: float) -> list[slice]:
    """About `parts` slices that cover ``range(count)``, so many that the cores get equal shares."""
    return spans(count, math.ceil(count / (1 if parts < 0.5 else _cores() * math.ceil(parts / _cores()))))


def run_all(
    work: Callable[[Item], Result], items: Iterable[Item], done: Callable[[Item], object] | None = None
) -> list[Result]:
    """``work(item)`` for each item, in order, calling ``done(item)`` as each ends. Nested calls run in their thread."""
    items = list(items)
    if len(items) < 2 or getattr(_thread, "busy", False):
        return [work(item) for item in items]
    results = []
    with one_blas_thread():
        pool = ThreadPoolExecutor(_cores(), initializer=setattr, initargs=(_thread, "busy", True))
        try:
            for item, result in zip(items, pool.map(work, items), strict=True):
                results.append(result)
                if done:
                    done(item)
        finally:
            pool.shutdown(cancel_futures=True)
    return results


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS on the calling thread, which is faster for small matrices and for work that is already parallel."""
    if getattr(_thread, "busy", False):
        yield
        return
    with _libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
        yield


@cache
def _libraries(with_scipy: bool) -> Any:
    """The BLAS libraries loaded so far. SciPy brings its own, so the search is repeated once it is imported."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


_cores = cache(available_cores)
