"""What the readers of all formats yield."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from qc_gen.base.frames import Array, Frames

T = TypeVar("T")

CHUNK_ATOMS = 50_000
EVERY_FRAME = slice(None)


class Chunk(NamedTuple):
    """Some frames of a file as they are written there, not yet made whole.

    Attributes
    ----------
    indices : (frames,)
        Their places in the file, from 0.
    cells : (frames, 3, 3) or None
        Rows are zero in the directions that are not periodic.
    done : float or None
        The share of the file that has been read, where it is known.
    """

    indices: Array
    frames: Frames
    cells: Array | None = None
    done: float | None = None


def batched(items: Iterable[T], atoms: Callable[[T], int]) -> Iterator[list[T]]:
    """Gather frames into lists of about `CHUNK_ATOMS` atoms."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += atoms(item)
        if total >= CHUNK_ATOMS:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
