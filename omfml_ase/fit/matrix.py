"""The kernel matrix of a set of observations."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from omfml_ase.covariance import Covariance, Gram
from omfml_ase.descriptors.base import Descriptor
from omfml_ase.descriptors.pairs import PairDistances
from omfml_ase.fit.capacity import check_memory, memory_needed, row_bytes, seconds_needed
from omfml_ase.fit.observations import Observations
from qc_gen.base.frames import Array

if TYPE_CHECKING:
    from omfml_ase.fit.atom_blocks import AtomBlocks
    from omfml_ase.fit.pair_blocks import PairBlocks


class Matrices:
    """Builds the kernel matrix of some `rows` for any covariance on one descriptor, whose features it keeps."""

    def __init__(self, observations: Observations, rows: Array, descriptor: Descriptor) -> None:
        self.part, _, self.rows = observations.restrict(rows)
        self.descriptor = descriptor
        self.is_gradient = self.rows >= self.part.value_count
        self.row_bytes = row_bytes(self.part, self.rows, descriptor)
        check_memory(len(rows), self.row_bytes)
        self.features = descriptor.features(self.part.frames)

    def __call__(self, covariance: Covariance) -> Array:
        """A (rows, rows) array whose lower triangle is the matrix."""
        frames = self.part.frames
        if self.part.gradients:
            return self._derivatives(covariance)
        in_order = np.array_equal(self.rows, np.arange(self.part.value_count))
        matrix = Gram(covariance, frames, self.features)(frames, self.features, lower=in_order)
        return matrix if in_order else matrix[np.ix_(self.rows, self.rows)]

    def forecast(self, covariance: Covariance) -> str:
        """The memory and time that building and factoring the matrix will take, in words."""
        rows, owners = len(self.rows), self.part.owners[self.rows]
        sample = Matrices(self.part, self.rows[owners <= len(self.part.frames) // 16], self.descriptor)
        seconds = seconds_needed(rows, len(sample.rows), lambda: sample(covariance))
        return f"{rows} labels: up to {memory_needed(rows, self.row_bytes) / 2**30:.1f} GiB and about {seconds:.0f} s"

    @cached_property
    def _derivatives(self) -> "PairBlocks | AtomBlocks":
        from omfml_ase.fit.atom_blocks import AtomBlocks
        from omfml_ase.fit.pair_blocks import PairBlocks

        # Each frame's rows in the matrix: its value, then its gradient's components. -1 where it has none.
        frames = self.part.frames
        row_of = np.full(len(self.part.owners), -1)
        row_of[self.rows] = np.arange(len(self.rows))
        places = np.full((len(frames), 1 + 3 * frames.sizes.max()), -1)
        places[:, 0] = row_of[: len(frames)]
        places[:, 1:][np.arange(places.shape[1] - 1) < 3 * frames.sizes[:, None]] = row_of[len(frames) :]
        blocks = PairBlocks if isinstance(self.descriptor, PairDistances) else AtomBlocks
        return blocks(self.descriptor, frames, self.features, places)  # type: ignore[arg-type]
