"""A run's folder, and the record in it that keeps a changed config from reusing what no longer fits."""

import hashlib
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from omfml_ase.campaign.config import Config
from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike, writing_text
from qc_gen.base.store import Store

# The keys that say which geometries a run is about. The others only say what to compute on them.
_SAMPLING_KEYS = {"molecule", "temperature", "seed", "charge", "multiplicity", "sampling"}


class Record(BaseModel):
    """What run.json holds.

    Attributes
    ----------
    sampling
        The settings that the frames were made with.
    config
        Of the last run that finished, with its defaults filled in.
    """

    sampling: dict[str, Any]
    config: dict[str, Any] = {}


class Folder:
    """The files of a run. Opening one that holds labels of other geometries is refused, and changes nothing."""

    def __init__(self, path: PathLike, config: Config) -> None:
        self.path = Path(path)
        self.store, self.model, self.report = (self.path / name for name in ("data.db", "model.omfml", "report.html"))
        self.held_out, self._file = self.path / "held-out.xyz", self.path / "run.json"
        self.record = self._resumed(_sampling(config))

    def _resumed(self, sampling: dict[str, Any]) -> Record:
        if not self._file.exists():
            if found := [path for path in (self.store, self.model, self.report, self.held_out) if path.exists()]:
                raise InputError(
                    f"{found[0]} was not made by omfml run, and would be changed. Give another folder (-o)."
                )
            return Record(sampling=sampling)
        try:
            record = Record.model_validate_json(self._file.read_bytes())
        except ValidationError:
            raise InputError(f"{self._file} is damaged or is not a run's record. Give another folder (-o).") from None
        store = Store(self.store)
        changed = [key for key, value in sampling.items() if record.sampling.get(key) != value]
        if store.exists and not changed:
            return record
        if store.exists and any("@" in key for key in store.frames(jumps=True).info):
            raise InputError(
                f"{self.path} holds labels for {changed[0]} = {record.sampling.get(changed[0])!r}, and the config now "
                f"has {sampling[changed[0]]!r}. Change it back to resume, or give another folder (-o) for a new run."
            )
        self.store.unlink(missing_ok=True)
        return Record(sampling=sampling)

    def save(self) -> None:
        """Write the record, and make the folder if need be."""
        self.path.mkdir(parents=True, exist_ok=True)
        with writing_text(self._file) as file:
            file.write(self.record.model_dump_json(indent=2) + "\n")


def _sampling(config: Config) -> dict[str, Any]:
    """A file counts by its content, so that it may be moved but not edited."""
    values = config.model_dump(include=_SAMPLING_KEYS)
    if isinstance(config.molecule, str) and os.path.isfile(config.molecule):  # noqa: PTH113 (as in the config)
        with Path(config.molecule).open("rb") as file:
            values["molecule"] = f"a file with the checksum {hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
    return values
