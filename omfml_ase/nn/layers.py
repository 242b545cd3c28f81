"""The networks' arithmetic. It is written once, for NumPy arrays in serving and for tensors in training."""

import itertools
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from omfml_ase.nn.batch import Batch
from omfml_ase.nn.convolution import CUTOFF, KNOTS, convolve
from qc_gen.base.frames import Array

GAUSSIANS = 64
HIDDEN = (128, 64, 32, 16)
_FAR = 1e6  # Taken from an empty slot's score, which leaves it no weight.

Parameters = Mapping[str, Any]


class Backend(NamedTuple):
    """What NumPy and PyTorch do not spell alike. `asarray` converts a constant."""

    module: ModuleType
    asarray: Callable[[Array], Any]
    softplus: Callable[[Any], Any]
    convolve: Callable[[Any, Any, Any, Any], Any]


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))  # Several times as fast as logaddexp.


NUMPY = Backend(np, np.asarray, _softplus, convolve)

_GRID = np.linspace(0.0, CUTOFF, KNOTS)[:, None]
_BASIS = np.exp(-0.5 * (_GRID * (GAUSSIANS - 1) / CUTOFF - np.arange(GAUSSIANS)) ** 2)
_ENVELOPE = 0.5 * (1 + np.cos(np.pi * _GRID / CUTOFF))


class Output(NamedTuple):
    """`values` (frames, levels); `weights` (frames, slots, levels or 1); the first `hidden` layer (atoms, 128)."""

    values: Any
    weights: Any
    hidden: Any


def initial(
    elements: int, inputs: int, features: int, interactions: int, levels: int, weighted: bool, rng: np.random.Generator
) -> dict[str, Array]:
    """Glorot's uniform weights and zero biases. Without interactions, each element gets its own output networks."""

    def glorot(*shape: int) -> Array:
        return rng.uniform(-1, 1, shape) * math.sqrt(6 / sum(shape[-2:]))

    found: dict[str, Array] = {}
    if interactions:
        found |= {"embedding": rng.normal(size=(elements, features)), "entry": glorot(interactions, features, features)}
        for name in ("filter0", "filter1", "update0", "update1"):
            found[name] = glorot(interactions, GAUSSIANS if name == "filter0" else features, features)
            found[f"{name}_bias"] = np.zeros((interactions, 1, features))
        if inputs:
            found["projection"] = glorot(inputs, features)
    stack = (1 if interactions else elements, 1 + weighted)  # The second network gives the pooling weights.
    for depth, (before, after) in enumerate(itertools.pairwise((features, *HIDDEN, levels))):
        # The levels' heads start alike, so that one with few labels starts from what the others teach.
        found[f"output{depth}"] = glorot(*stack, before, after if depth < len(HIDDEN) else 1) * np.ones(after)
        found[f"output{depth}_bias"] = np.zeros((*stack, 1, after))
    return {name: value.astype(np.float32) for name, value in found.items()}


def forward(parameters: Parameters, batch: Batch, pooling: str, scales: Any, backend: Backend) -> Output:
    """Each level's sum over atoms of w_i e_i (Eqs. 1 to 5), with e_i the output times that level's one of `scales`."""
    atoms = batch.inputs if batch.pairs is None else _schnet(parameters, batch, backend)
    outputs, hidden = _output_networks(parameters, atoms, batch, backend)
    energies, present = outputs[0][batch.slots] * scales, batch.present[..., None]
    xp = backend.module
    if pooling in ("sum", "average"):
        weights = present if pooling == "sum" else present / present.sum(1)[:, None]
    elif pooling == "coefficient":
        weights = present * batch.weights[batch.slots][..., None]
    else:
        scores = (outputs[1][batch.slots] if pooling in ("wa", "owa") else energies) - _FAR * (1 - present)
        scores = scores - xp.amax(scores, 1)[:, None]
        # Equivalent atoms share a maximum.
        weights = present * (scores > -1e-9) if pooling == "max" else xp.exp(scores)
        weights = weights / weights.sum(1)[:, None]
    return Output((weights * energies).sum(1), weights, hidden)


def _activated(x: Any, backend: Backend) -> Any:
    """The shifted softplus."""
    return backend.softplus(x) - math.log(2)


def _schnet(parameters: Parameters, batch: Batch, backend: Backend) -> Any:
    """The atoms' features after all interactions (Schuett et al., J. Chem. Phys. 148, 241722)."""
    atoms = parameters["embedding"][batch.kinds]
    if batch.inputs is not None:
        atoms = atoms + batch.inputs @ parameters["projection"]
    tables = parameters["tables"] if "tables" in parameters else filter_tables(parameters, backend)
    layers = (parameters[name] for name in ("entry", "update0", "update0_bias", "update1", "update1_bias"))
    for table, entry, first, first_bias, second, second_bias in zip(tables, *layers, strict=True):
        messages = backend.convolve(atoms @ entry, table, batch.pairs, batch.shares)
        atoms = atoms + (_activated(messages @ first + first_bias, backend) @ second + second_bias)
    return atoms


def filter_tables(parameters: Parameters, backend: Backend) -> Any:
    """Each interaction's filter at the knots: (interactions, knots, features)."""
    hidden = _activated(backend.asarray(_BASIS) @ parameters["filter0"] + parameters["filter0_bias"], backend)
    return (hidden @ parameters["filter1"] + parameters["filter1_bias"]) * backend.asarray(_ENVELOPE)


def _output_networks(parameters: Parameters, atoms: Any, batch: Batch, backend: Backend) -> tuple[Any, Any]:
    """The outputs (networks, atoms, levels), and the first hidden layer of the first network."""
    layers = [parameters[f"output{depth}{part}"] for depth in range(len(HIDDEN) + 1) for part in ("", "_bias")]
    outputs, hidden = [], []
    for group, *own in zip(batch.groups or [None], *layers, strict=True):
        if group is not None and not len(group):
            continue
        x = (atoms if group is None else atoms[group]) @ own[0] + own[1]
        for depth in range(2, len(own), 2):
            x = _activated(x, backend)
            hidden += [x[0]] * (depth == 2)
            x = x @ own[depth] + own[depth + 1]
        outputs.append(x)
    if batch.groups is None:
        return outputs[0], hidden[0]
    return backend.module.concat(outputs, 1)[:, batch.back], backend.module.concat(hidden, 0)[batch.back]
