"""The config of a run: read once, and checked before any work."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from omfml_ase.campaign.hierarchy import ladder
from omfml_ase.fit.search import MIN_FRAMES
from omfml_ase.planning.goal import FINEST_ERROR, read_budget, read_error
from qc_gen.base.counts import level_counts
from qc_gen.base.errors import InputError, unknown
from qc_gen.base.files import PathLike
from qc_gen.base.keys import forces_name
from qc_gen.base.read import require_file
from qc_gen.base.store import PER_ATOM
from qc_gen.levels import Level, property_name
from qc_gen.sampling.methods import MAX_KELVIN, METHODS

_Level = Annotated[str, BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)]
_STEERING_KEYS = ("target", "budget", "target_error", "cheaper", "explore")


class Config(BaseModel):
    """The keys of a config file, which docs/run.md describes. `read_config` makes one."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False)

    molecule: Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)]
    temperature: float = Field(300.0, ge=0, le=MAX_KELVIN)
    property: _Level = "energy"
    seed: int = Field(0, ge=0)
    charge: int | None = Field(None, ge=-1000, le=1000)
    multiplicity: int | None = Field(None, ge=1, le=1000)
    sampling: _Level | None = None
    levels: list[_Level] | None = Field(None, min_length=1)
    target: _Level | None = None
    budget: Annotated[float, BeforeValidator(read_budget)] | None = None
    target_error: Annotated[float, BeforeValidator(read_error)] | None = None
    cheaper: list[_Level] | None = Field(None, max_length=12)
    explore: float | None = Field(None, ge=0, le=1e6)
    forces: list[_Level] | None = None
    held_out: int | None = Field(None, ge=1, le=100_000)
    workers: int | None = Field(None, ge=1, le=1024)
    scheduler: str | None = None

    def counts(self) -> dict[str, int]:
        """Level -> frames, from `levels`."""
        return {level: count or 0 for level, count in level_counts(self.levels or []).items()}

    def allows_forces(self, level: str) -> bool:
        """Whether a run that steers itself may give forces to a level."""
        return self.forces is None or level in self.forces

    def hierarchy(self) -> list[str]:
        """The levels that the run may use, cheapest first and the target last."""
        if self.target is None:
            return list(self.counts())
        return [*(ladder(self.target) if self.cheaper is None else self.cheaper), self.target]


def read_config(source: PathLike | Mapping[str, Any]) -> Config:
    """A config from a TOML file, or from its keys. A file that it names is looked for beside it first."""
    values = dict(source) if isinstance(source, Mapping) else _read_toml(Path(source))
    for key in values:
        if key not in Config.model_fields:
            raise unknown("key", key, Config.model_fields)
    try:
        config = Config(**values)
    except ValidationError as error:
        raise _explained(error, values) from None
    _check(config)
    return config


def _read_toml(path: Path) -> dict[str, Any]:
    require_file(path)
    raw = path.read_bytes()
    try:
        values = tomllib.loads(
            raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
        )
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write key = value, with text in straight quotes: molecule = "H2O".'
        ) from None
    name = values.get("molecule")
    if isinstance(name, str) and os.path.isfile(beside := path.parent / os.path.expanduser(name)):  # noqa: PTH111, PTH113 (SMILES may be too long for a path)
        values["molecule"] = str(beside)
    return values


def _explained(error: ValidationError, values: Mapping[str, Any]) -> InputError:
    first = error.errors()[0]
    key = str(first["loc"][0])
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause
    if key not in values:
        return InputError('The config names no molecule. Add one, such as molecule = "H2O".')
    return InputError(f"Cannot use {key} = {values[key]!r}. {first['msg'].replace('Input', 'It')}.")


def _check(config: Config) -> None:
    if property_name(config.property) in PER_ATOM:
        raise InputError(f'{config.property} is given per atom. A model of property = "energy" has forces.')
    if config.sampling is not None and config.sampling not in METHODS:
        raise unknown("sampling method", config.sampling, METHODS)
    _check_goal(config)
    _check_counts(config.counts())
    _check_levels(config, config.hierarchy())


def _check_goal(config: Config) -> None:
    given = [key for key in _STEERING_KEYS if getattr(config, key) is not None]
    if config.levels is not None and given:
        raise InputError(
            f"The config has both levels and {given[0]}. Remove levels to have them chosen, or {given[0]}."
        )
    if config.levels is None and config.target is None:
        raise InputError('The config names no level. Add target = "ccsd(t)/cc-pvdz", or a list of levels with counts.')
    if config.levels is None and config.budget is None and config.target_error is None:
        raise InputError('The config does not say when to stop. Add budget = "20m", target_error = "5 meV", or both.')
    if config.target_error is not None and config.target_error < FINEST_ERROR:
        raise InputError(
            f"The target error is {config.target_error:g} eV, and labels are converged to {FINEST_ERROR:g}. Raise it."
        )


def _check_counts(counts: dict[str, int]) -> None:
    if few := [level for level, count in counts.items() if count < MIN_FRAMES]:
        raise InputError(f'{few[0]} needs a count of at least {MIN_FRAMES} frames. Write it as "{few[0]}:32".')
    if sorted(counts.values(), reverse=True) != list(counts.values()):
        raise InputError(
            f"The counts {list(counts.values())} grow. Give the levels cheapest first, with counts that do not grow."
        )


def _check_levels(config: Config, names: list[str]) -> None:
    levels = [Level.parse(name) for name in names]
    if len(set(levels)) < len(levels):
        raise InputError(f"Two of {', '.join(names)} are the same level. Give each once.")
    for level in reversed(levels):
        level.check(config.property, open_shell=False)
    for name in config.forces or []:
        if name not in names:
            raise unknown("level for forces", name, names)
        if not (label := forces_name(config.property)):
            raise InputError(f"Forces do not help to learn {config.property}. Remove the key forces.")
        Level.parse(name).check(label, open_shell=False)
