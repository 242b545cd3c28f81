"""The state of an unfinished training, as arrays in one file."""

import hashlib
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike, atomic_path, check_output
from qc_gen.base.frames import Array

_KEY = "omfml-checkpoint"


class Checkpoint:
    """The states of one training's networks, by name. Without a `path`, nothing is kept.

    `identity` is all that the training depends on. A file from another training is never resumed.

    Attributes
    ----------
    notes
        On a file that was found.
    """

    def __init__(self, path: PathLike | None, identity: Iterable[object]) -> None:
        self.path = None if path is None else Path(path)
        self.notes: list[str] = []
        self._arrays: dict[str, Any] = {}
        digest = hashlib.sha256()
        for part in identity:
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        if self.path:
            check_output(self.path)
        if self.path and self.path.exists():
            stored = _read(self.path)
            if stored[_KEY] == digest.hexdigest():
                self._arrays, self.notes = stored, [f"Resumed from {self.path.name}."]
            else:
                self.notes = [f"{self.path.name} was for other data or options, so training started afresh."]
        self._arrays[_KEY] = np.array(digest.hexdigest())

    def get(self, network: str) -> dict[str, Array]:
        """A network's state; empty if there is none."""
        prefix = f"{network}/"
        return {key.removeprefix(prefix): value for key, value in self._arrays.items() if key.startswith(prefix)}

    def put(self, network: str, state: dict[str, Array]) -> None:
        """Store a network's state, atomically."""
        if self.path:
            self._arrays |= {f"{network}/{key}": value for key, value in state.items()}
            with atomic_path(self.path) as partial, partial.open("wb") as file:
                np.savez(file, **self._arrays)


def _read(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            return {_KEY: stored[_KEY], **stored}
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged or not a checkpoint. Delete it, or name another file.") from error
