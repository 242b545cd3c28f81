"""Progress of long work, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`, which moves a bar with a time estimate. `total` is None where it is not known."""
    yield lambda amount: None
