"""Writing labelled frames as extended XYZ."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike, check_output, writing_text
from qc_gen.base.frames import Frames
from qc_gen.base.progress import progress
from qc_gen.base.xyz import PLAIN, is_xyz

_NEEDS_QUOTES = re.compile(r"""[\s"'{}\[\]=\\,;]""")


def check_frames_output(path: PathLike, *inputs: PathLike | None) -> None:
    """`check_output` for a file that `write_frames` is to write."""
    check_output(path, *inputs)
    if not is_xyz(Path(path)):
        raise InputError(f"Frames are written as extended XYZ, so {path} must end in .xyz, .extxyz or .xyz.gz.")


def write_frames(path: PathLike, frames: Frames | Iterable[Frames]) -> None:
    """Write frames, or a stream of them, atomically. Every number is read back exactly, here and by ASE."""
    check_frames_output(path)
    with writing_text(path) as file:
        for part in [frames] if isinstance(frames, Frames) else frames:
            if odd := [key for key in part.arrays if ":" in key]:
                raise InputError(f"Extended XYZ cannot hold the colon in the per-atom key {odd[0]!r}. Rename it.")
            with progress(f"Writing {Path(path).name}", len(part)) as advance:
                for index in range(len(part)):
                    file.write(frame_text(part, index))
                    advance(1)


def frame_text(frames: Frames, index: int) -> str:
    """One frame as extended XYZ."""
    info, arrays = frames.values(index)
    atoms = frames.span(index)
    numbers = frames.numbers[atoms].tolist()
    columns = {key: values.reshape(len(numbers), -1) for key, values in arrays.items()}
    properties = PLAIN + "".join(f":{key}:R:{values.shape[1]}" for key, values in columns.items())
    texts = {key: _text(value) for key, value in {"Properties": properties, **info, "pbc": "F F F"}.items()}
    comment = " ".join(f"{_quoted(key)}={_quoted(text)}" for key, text in texts.items() if text)
    table = np.hstack([frames.positions[atoms], *columns.values()])
    line = "%-2s" + " %15r" * table.shape[1] + "\n"
    rows = (line % (chemical_symbols[number], *row) for number, row in zip(numbers, table.tolist(), strict=True))
    return f"{len(numbers)}\n{comment}\n{''.join(rows)}"


def _text(value: Any) -> str:
    if isinstance(value, str):
        return " ".join(value.splitlines())
    if isinstance(value, bool | np.bool_):
        return "T" if value else "F"
    if isinstance(value, int | float | np.number):
        return str(value)
    if isinstance(value, np.ndarray | list) and all(isinstance(item, int | float | np.ndarray) for item in value):
        return " ".join(map(str, np.ravel(value).tolist()))
    return "_JSON " + json.dumps(value, default=str)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"' if _NEEDS_QUOTES.search(text) else text
