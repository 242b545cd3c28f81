"""What the readers of all formats yield."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from qc_gen.base.errors import FrameError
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
    residues
        If there are any, each frame of the file gave one molecule per name, and its index is repeated as often.
    """

    indices: Array
    frames: Frames
    cells: Array | None = None
    done: float | None = None
    residues: tuple[str, ...] = ()

    def tagged(self) -> Frames:
        """The frames, with where they came from in their info: `frame`, and `residue` where it applies."""
        origin = {"frame": self.indices.astype(float)}
        if self.residues:
            origin["residue"] = np.resize(np.array(self.residues, dtype=object), len(self.indices))
        return replace(self.frames, info=self.frames.info | origin)

    @contextmanager
    def located(self, source: object) -> Iterator[None]:
        """Give a `FrameError` about these frames the frame's place in `source`, and its residue."""
        try:
            yield
        except FrameError as error:
            residue = f"residue {self.residues[error.index % len(self.residues)]}: " if self.residues else ""
            raise FrameError(self.indices[error.index], residue + error.cause, str(source)) from None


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
