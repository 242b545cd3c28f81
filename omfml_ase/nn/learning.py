"""From labels to a trained network: the split, the inputs, the tasks and the time limit."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from omfml_ase.fit.candidates import atom_centred
from omfml_ase.nn.checkpoint import Checkpoint
from omfml_ase.nn.descent import Descent, Task
from omfml_ase.nn.inputs import Components, Soap
from omfml_ase.nn.layers import initial
from omfml_ase.nn.network import Network
from omfml_ase.nn.options import NetworkOptions
from omfml_ase.nn.tensors import backend_on
from omfml_ase.parallel import run_all, spans
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress
from qc_gen.base.resources import available_memory

_MIN_FRAMES = 8
_VALIDATION, _MOST_HELD, _ENOUGH_HELD = 0.1, 2000, 40
_ANGULAR_INPUTS = 128
_PAIR_BYTES = 400  # For each atom: about 20 pairs of 20 bytes.


@dataclass
class Trained:
    """A network, the frames (indices) that it was validated on, what to record of it, and what to tell the user."""

    network: Network
    held: Array
    record: dict[str, Any]
    notes: list[str]
    finished: bool


def learn(
    frames: Frames,
    labels: dict[str, Array],
    fractions: Array | None,
    blocks: Array,
    representation: str,
    pooling: str,
    options: NetworkOptions,
    seed: int,
) -> Trained:
    """Train one network with a head for each level of `labels`, which are (frames,) and less their baselines."""
    limit = options.seconds
    deadline, rng, table = time.monotonic() + limit, np.random.default_rng(seed), np.column_stack([*labels.values()])
    backend_on(options.device)  # Refuses a missing device before any long work.
    held = _held_out(frames, labels, blocks, rng)
    width = {"schnet": 0, "soap": options.features}.get(representation, _ANGULAR_INPUTS)
    _check_memory(len(frames.numbers), width)
    epochs = options.epochs or (100 if representation == "soap" else 200)
    recipe = {name: value for name, value in options.recipe.items() if name != "epochs"}
    identity = frames.numbers, frames.positions, frames.offsets, table.round(9), fractions, held
    checkpoint = Checkpoint(options.checkpoint, [*identity, representation, pooling, recipe, seed])
    components, inputs = _inputs(frames, representation, width, rng)
    elements = np.unique(frames.numbers).tolist()
    descents: list[Descent] = []

    def trained(name: str, pooling: str, alpha: float, until: float, weigher: Network | None = None) -> Network:
        sizes = len(elements), width, options.features
        interactions = options.interactions * (representation != "soap")
        parameters = initial(*sizes, interactions, len(labels), pooling in ("wa", "owa"), rng)
        scales = np.nanstd(table, axis=0) / (frames.sizes.mean() ** 0.5 if pooling == "sum" else 1)
        network = Network(representation, elements, pooling, scales, parameters, None, weigher)
        split = np.flatnonzero(~held), np.flatnonzero(held)
        wanted = fractions if pooling == "owa" else None
        task = Task(network.batches(frames, inputs), table, wanted, alpha, options.beta, *split)
        # On the weights of an unfinished network, this one is only a stopgap, and starts again next time.
        lasting = checkpoint if all(own.finished for own in descents) else Checkpoint(None, ())
        descents.append(descent := Descent(network, task, options, epochs, seed))
        if state := lasting.get(name):
            descent.resume(state)
        return descent.run(until, partial(lasting.put, name), f"the network of the {name}")

    weigher = None
    if pooling == "coefficient":
        weigher = trained("fractions", "owa", 0.0, deadline - limit / 2 if limit < math.inf else deadline)
    network = replace(
        trained("values", pooling, options.alpha if pooling == "owa" else 1.0, deadline, weigher), inputs=components
    )
    notes, history = checkpoint.notes, descents[-1].history
    if pooling == "owa" and fractions is None:
        notes.append("No frame has orbital fractions, so the weights were learned from the values alone, as for wa.")
    if not (finished := all(descent.finished for descent in descents)):
        more = f" The same command goes on from {checkpoint.path.name}." if checkpoint.path else ""
        notes.append(f"The time limit ended the training after {len(history)} of up to {epochs} epochs.{more}")
    record = {"representation": representation, "pooling": pooling, **recipe, "epochs": len(history)}
    record["parameters"] = sum(value.size for own in (network, weigher) if own for value in own.parameters.values())
    record["with_fractions"] = 0 if fractions is None else int((~np.isnan(fractions[frames.offsets[:-1]])).sum())
    record |= {"validation": int(held.sum()), "history": [list(own) for own in history]}
    return Trained(network, np.flatnonzero(held), record, notes, finished)


def _held_out(frames: Frames, labels: dict[str, Array], blocks: Array, rng: np.random.Generator) -> Array:
    """A mask of validation frames: whole blocks, a tenth of each level's, or up to a quarter where those are few."""
    _, index = np.unique(blocks, return_inverse=True)
    luck, held, settled = rng.permutation(index.max() + 1), *np.zeros((2, index.max() + 1), dtype=bool)
    for element in np.unique(frames.numbers):  # Each must be learned from some block.
        settled[luck[np.isin(luck, index[frames.owners[frames.numbers == element]])][-1]] = True
    for level, column in sorted(labels.items(), key=lambda item: -np.isnan(item[1]).sum()):
        own, count = luck[np.isin(luck, index[~np.isnan(column)])], int((~np.isnan(column)).sum())
        wanted = min(max(_VALIDATION * len(own), min(len(own) / 4, _ENOUGH_HELD), 1), _MOST_HELD)
        held[own[~settled[own]][: max(0, round(wanted) - held[own].sum())]] = True
        settled[own] = True
        if count < _MIN_FRAMES or held[own].all() or not held[own].any():
            raise InputError(
                f"{level} has {count} frames, too few for a network to learn from and be validated on. "
                "Add other molecules, or leave --method out."
            )
    return held[index]


def _check_memory(atoms: int, inputs: int) -> None:
    needed, free = atoms * (_PAIR_BYTES + 4 * inputs), available_memory()
    if needed > free:
        raise InputError(
            f"A network on {atoms:,} atoms needs {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB are free. "
            "Free some memory, or use fewer frames with --level LEVEL:N."
        )


def _inputs(
    frames: Frames, representation: str, count: int, rng: np.random.Generator
) -> tuple[Components | None, Array | None]:
    """The fixed features that a representation starts from, and their values (atoms, count)."""
    if representation == "schnet":
        return None, None
    elements = np.unique(frames.numbers).tolist()
    descriptor = Soap.for_elements(elements) if representation == "soap" else atom_centred(frames, 32)
    inputs = np.empty((len(frames.numbers), count), dtype=np.float32)
    with progress("Describing the atoms", len(frames)) as advance:
        components = Components.fit(descriptor, frames, count, representation != "soap", rng)

        def fill(span: slice) -> None:
            part, atoms = frames.section(span)
            inputs[atoms] = components.features(part)

        run_all(fill, spans(len(frames), 32), lambda span: advance(span.stop - span.start))
    return components, inputs
