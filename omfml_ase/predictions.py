"""Streams of predictions, written as CSV or as extended XYZ."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TextIO

import numpy as np

from omfml_ase.stages import Prediction
from qc_gen.base.chunks import Chunk
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import PLAIN_LABELS

Served = Iterable[tuple[Chunk, Prediction]]


@dataclass
class Tally:
    """Counts the molecules that pass through `count`, and those outside what the model knows. Keeps the first few."""

    frames: int = 0
    molecules: int = 0
    outside: int = 0
    first_outside: int | None = None
    first: tuple[Frames, Prediction] | None = None

    def count(self, served: Served) -> Served:
        """Pass the stream on."""
        for chunk, prediction in served:
            self.first = self.first or (chunk.frames, prediction)
            self.frames += len(chunk.indices) // max(len(chunk.residues), 1)
            self.molecules += len(chunk.indices)
            self.outside += int(prediction.outside.sum())
            if self.outside and self.first_outside is None:
                self.first_outside = int(chunk.indices[prediction.outside.argmax()])
            yield chunk, prediction


def write_csv(file: TextIO, served: Served, property: str) -> None:
    """One row per frame: `frame`, the property, `uncertainty`, then the time and name if the frames have them."""
    writer = csv.writer(file, lineterminator="\n")
    stamps = None
    for chunk, prediction in served:
        copies, info = max(len(chunk.residues), 1), chunk.frames.info
        if stamps is None:
            stamps = [key for key in ("time_fs" if "time_fs" in info else "time", "name") if key in info]
            writer.writerow(map(as_text, ["frame", *_headings(property, prediction, chunk.residues), *stamps]))
        frames = chunk.indices[::copies].tolist()
        fields = [field for field in (prediction.values, prediction.uncertainty) if field is not None]
        numbers = np.hstack([field.reshape(len(frames), -1) for field in fields]).T.tolist()
        texts = [_cells(info[key][::copies]) if key in info else [""] * len(frames) for key in stamps]
        writer.writerows(zip(frames, *numbers, *texts, strict=True))


def _headings(property: str, prediction: Prediction, residues: Sequence[str]) -> list[str]:
    endings = [f"_{residue}" for residue in residues] or [""]
    axes = ("_x", "_y", "_z") if prediction.values.ndim > 1 else ("",)
    headings = [property + axis + ending for ending in endings for axis in axes]
    return headings if prediction.uncertainty is None else headings + [f"uncertainty{ending}" for ending in endings]


def _cells(column: Array) -> list[Any]:
    return ["" if value is None or value != value else as_text(value) for value in column.tolist()]


def as_text(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def predicted_frames(served: Served, property: str) -> Iterator[Frames]:
    """The molecules with their predictions under plain keys, which no one can take for the labels of a level."""
    stale = (*PLAIN_LABELS, "free_energy", property, "uncertainty", "outside")
    for chunk, prediction in served:
        frames = chunk.tagged()
        info = {key: values for key, values in frames.info.items() if key not in stale} | {property: prediction.values}
        arrays = {key: values for key, values in frames.arrays.items() if key not in stale}
        if prediction.uncertainty is not None:
            info["uncertainty"] = np.where(prediction.outside, np.nan, prediction.uncertainty)
        if prediction.forces is not None:
            arrays["forces"] = prediction.forces
        if prediction.weights is not None:
            arrays["weights"] = prediction.weights
        info["outside"] = np.array([True if outside else None for outside in prediction.outside], dtype=object)
        yield replace(frames, info=info, arrays=arrays)
