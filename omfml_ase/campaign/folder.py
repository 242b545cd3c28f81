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
# The keys that say what is learned, and from what; and those that change no result.
_LEARNING_KEYS, _MACHINE_KEYS = ("property", "levels", "target", "cheaper", "forces"), ("workers", "scheduler")


class Round(BaseModel):
    """One model of a run that chooses its own counts.

    Attributes
    ----------
    seconds, error
        The CPU time of all labels so far, and the mean absolute error that is expected of the model.
    counts, forces
        Level -> its frames, and those with forces.
    explored, escapes
        The picoseconds of dynamics that were run with it, and how many of the walkers left what it knows.
    verdict
        Why the run stopped here, if it did.
    """

    seconds: float
    error: float
    counts: dict[str, int]
    forces: dict[str, int]
    explored: float = 0.0
    escapes: int = 0
    verdict: str = ""


class Record(BaseModel):
    """What run.json holds.

    Attributes
    ----------
    sampling
        The settings that the frames were made with.
    config
        Of the last run, with its defaults filled in.
    unrecorded
        The CPU seconds that were spent beyond those stored with the labels, as on failures.
    levels
        Those that the pilot has found usable.
    result
        Of the last run that finished.
    """

    sampling: dict[str, Any]
    config: dict[str, Any] = {}
    unrecorded: float = 0.0
    levels: list[str] = []
    rounds: list[Round] = []
    result: dict[str, Any] = {}


class Folder:
    """The files of a run. Opening one that holds labels of other geometries is refused, and changes nothing.

    Attributes
    ----------
    changed
        The keys in which the config differs from that of the folder's last run.
    """

    def __init__(self, path: PathLike, config: Config) -> None:
        self.path = Path(path)
        self.store, self.model, self.report = (self.path / name for name in ("data.db", "model.omfml", "report.html"))
        self.held_out, self._file = self.path / "held-out.xyz", self.path / "run.json"
        self.checkpoint = self.path / ".round.omfml"
        self.record = self._resumed(_sampling(config))
        self.changed = self._follow(config.model_dump(exclude_none=True, exclude={"molecule"}))

    def _follow(self, config: dict[str, Any]) -> list[str]:
        """Forget what the last run concluded from keys that have changed since, and name those."""
        record, before = self.record, self.record.config
        changed = [key for key in config | before if config.get(key) != before.get(key) and key not in _MACHINE_KEYS]
        if any(key in changed for key in _LEARNING_KEYS):
            record.rounds = []
        if changed:
            record.config, record.levels, record.result = config, [], {}
            for own in record.rounds:
                own.verdict = ""
        return changed if before else []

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
