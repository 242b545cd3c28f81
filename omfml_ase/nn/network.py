"""A trained network, served by NumPy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omfml_ase.descriptors.base import PooledDescriptor
from omfml_ase.nn.batch import Batches
from omfml_ase.nn.inputs import Components
from omfml_ase.nn.layers import NUMPY, filter_tables, forward
from omfml_ase.parallel import run_all, spans
from qc_gen.base.frames import Array, Frames

_BATCH_ATOMS = 512


@dataclass(eq=False, repr=False)
class Network(PooledDescriptor):
    """A frame's features are each level's prediction, then the weighted mean of its atoms' first hidden layer.

    Attributes
    ----------
    scales : (levels,)
        Turn the outputs into eV.
    parameters
        As `layers.initial` names them.
    inputs
        The fixed features of atoms that it starts from, if any.
    weigher
        For `coefficient` pooling, the network that gives the weights.
    """

    name: str
    elements: list[int]
    pooling: str
    scales: Array
    parameters: dict[str, Array]
    inputs: Components | None = None
    weigher: "Network | None" = None

    def __repr__(self) -> str:
        return f"Network({self.name}, {self.pooling})"

    def __eq__(self, other: object) -> bool:
        """Stages that share a network each get a copy when they are loaded, and it should still run only once."""
        return isinstance(other, Network) and np.array_equal(self.parameters["output0"], other.parameters["output0"])

    @cached_property
    def _served(self) -> dict[str, Array]:
        """In double precision, so that a value does not depend on the batch or the orientation."""
        served = {name: value.astype(float) for name, value in self.parameters.items()}
        return served | ({"tables": filter_tables(served, NUMPY)} if "embedding" in served else {})

    def batches(self, frames: Frames, inputs: Array | None) -> Batches:
        """The frames, ready for `forward`. `inputs` are their fixed features, which the weigher shares."""
        weights = self.weigher.run(frames, inputs)[1] if self.weigher else None
        return Batches(frames, self.elements, inputs, weights, "embedding" in self.parameters)

    def pooled(self, frames: Frames) -> tuple[Array, Array]:
        return self.run(frames, None)

    def run(self, frames: Frames, inputs: Array | None) -> tuple[Array, Array]:
        """`pooled`, for frames whose fixed features may be known."""
        parameters = self._served

        def work(span: slice) -> tuple[Array, Array]:
            part, atoms = frames.section(span)
            own = None if inputs is None else inputs[atoms].astype(float)
            if own is None and self.inputs:
                own = self.inputs.features(part)
            batch = self.batches(part, own)[np.arange(len(part))]
            values, weights, hidden = forward(parameters, batch, self.pooling, self.scales, NUMPY)
            weights = weights[..., -1]
            means = (weights[:, None] @ hidden[batch.slots])[:, 0] / weights.sum(axis=1, keepdims=True)
            return np.hstack([values, means]), weights[batch.present > 0]

        step = max(1, _BATCH_ATOMS * len(frames) // len(frames.numbers))
        features, weights = zip(*run_all(work, spans(len(frames), step)), strict=True)
        return np.vstack(features), np.concatenate(weights)
