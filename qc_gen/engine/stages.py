"""Steps that several levels share: each runs once, and each level is charged for those that it needs."""

import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from qc_gen.jobs import NoResult

T = TypeVar("T")


class Stages:
    """The finished steps of one job, with their CPU times."""

    def __init__(self) -> None:
        self._done: dict[Hashable, tuple[Any, float]] = {}
        self._used: set[Hashable] = set()

    def run(self, key: Hashable, function: Callable[..., T], *arguments: Any) -> T:
        """``function(*arguments)``, computed once per `key`. Earlier steps belong in `arguments`, to be charged."""
        if key not in self._done:
            start = time.process_time()
            try:
                outcome: Any = function(*arguments)
            except NoResult as failure:
                outcome = failure
            self._done[key] = outcome, time.process_time() - start
        self._used.add(key)
        outcome = self._done[key][0]
        if isinstance(outcome, NoResult):
            raise NoResult(*outcome.args)
        return outcome

    def release(self, key: Hashable) -> None:
        """Free a step's memory. It stays on this level's bill, and would be computed again for another."""
        if key in self._done:
            self._used.discard(key)
            self._used.add(spent := object())
            self._done[spent] = None, self._done.pop(key)[1]

    def begin_level(self) -> None:
        """Start a new bill."""
        self._used.clear()

    @property
    def seconds(self) -> float:
        """What the steps used since `begin_level` would cost alone."""
        return sum(self._done[key][1] for key in self._used)
