"""A model's predictions along a trajectory of any length, streamed."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from omfml_ase.model import Model
from omfml_ase.modelfile import load
from omfml_ase.stages import Prediction
from qc_gen.base.chunks import Chunk
from qc_gen.base.errors import InputError, import_extra
from qc_gen.base.files import PathLike
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import forces_key
from qc_gen.base.read import UNLABELLED
from qc_gen.base.trajectory import Selection, stream_trajectory

_STAMPS = ("time_fs", "name")


class FramePrediction(NamedTuple):
    """What a model says of one frame.

    With `residues`, each of `value`, `uncertainty` and `outside` has one entry per residue. Where `outside` is true,
    the frame is beyond what the model knows: the value is NaN and the uncertainty infinite.
    """

    frame: int
    value: float | Array
    uncertainty: float | Array | None
    outside: bool | Array
    time_fs: float | None
    name: str | None
    residues: tuple[str, ...]


def predict_trajectory(
    model: Model | PathLike,
    path: PathLike,
    *,
    given: Sequence[str] = (),
    uncertainty: bool = True,
    scheduler: str | None = None,
    **selection: Any,
) -> Iterator[FramePrediction]:
    """Yield the prediction for each frame of a file, in order, in constant memory.

    Parameters
    ----------
    given
        Cheaper levels whose labels in the frames replace those levels' models.
    scheduler
        The address of a Dask scheduler whose workers are to do the work.
    **selection
        The fields of `Selection`: topology, select, per_residue, elements, start, stop, stride, charge, multiplicity
        and check.
    """
    model = load(model) if isinstance(model, str | os.PathLike) else model
    options: dict[str, Any] = {"given": given, "uncertainty": uncertainty, "scheduler": scheduler}
    for chunk, prediction in predict_chunks(model, path, Selection(**selection), **options):
        copies = max(len(chunk.residues), 1)
        for row in range(0, len(chunk.indices), copies):
            rows = slice(row, row + copies) if chunk.residues else row
            spread = None if prediction.uncertainty is None else prediction.uncertainty[rows]
            time, name = (chunk.frames.info[key][row] if key in chunk.frames.info else None for key in _STAMPS)
            frame, outside = int(chunk.indices[row]), prediction.outside[rows]
            yield FramePrediction(frame, prediction.values[rows], spread, outside, time, name, chunk.residues)


def predict_chunks(
    model: Model,
    path: PathLike,
    selection: Selection,
    *,
    given: Sequence[str] = (),
    uncertainty: bool = True,
    forces: bool = False,
    all_keys: bool = False,
    scheduler: str | None = None,
) -> Iterator[tuple[Chunk, Prediction]]:
    """Yield chunks of molecules with their predictions. The file is read while earlier chunks are being served."""
    given = list(model.expand(given).given)
    labels = [key for level in given for key in (f"{model.property}@{level}", forces_key(model.property, level))]
    keys: Collection[str] | None = None if all_keys else (*UNLABELLED, *labels)
    options = {"given": given, "uncertainty": uncertainty, "forces": forces}
    pending: deque[tuple[Chunk, Any]] = deque()

    def finished() -> tuple[Chunk, Prediction]:
        chunk, future = pending.popleft()
        with chunk.located(path):
            return chunk, future.result()

    with _workers(model, scheduler) as (submit, ahead), closing(stream_trajectory(path, selection, keys)) as chunks:
        for chunk in chunks:
            pending.append((chunk, submit(chunk.frames, options)))
            if len(pending) > ahead():
                yield finished()
        while pending:
            yield finished()


def _serve(model: Model, frames: Frames, options: dict[str, Any]) -> Prediction:
    """`Model.serve`, leaving no ordinary number on a frame that is outside."""
    prediction = model.serve(frames, **options)
    prediction.outside |= ~np.isfinite(prediction.values.reshape(len(frames), -1)).all(axis=1)
    prediction.values[prediction.outside] = np.nan
    if prediction.uncertainty is not None:
        prediction.uncertainty[prediction.outside] = np.inf
    for per_atom in (prediction.forces, prediction.weights):
        if per_atom is not None:
            per_atom[prediction.outside[frames.owners]] = np.nan
    return prediction


@contextmanager
def _workers(model: Model, scheduler: str | None) -> Iterator[tuple[Callable[..., Any], Callable[[], int]]]:
    """Yield `submit(frames, options)`, which returns a future, and how many chunks to keep under way."""
    if scheduler is None:
        with ThreadPoolExecutor(1) as thread:  # `serve` spreads each chunk over the cores by itself
            yield lambda frames, options: thread.submit(_serve, model, frames, options), lambda: 1
        return
    try:
        client = import_extra("distributed", "dask").Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        # The result of a task, unlike scattered data, is made again if its worker is lost.
        remote = client.submit(_same, model, pure=False)
        yield partial(client.submit, _serve, remote, pure=False), lambda: 2 * sum(client.nthreads().values()) + 1


def _same(model: Model) -> Model:
    return model
