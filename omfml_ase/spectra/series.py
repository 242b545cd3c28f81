"""A property along a trajectory, read back from the table that `omfml predict` wrote."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omfml_ase.importing.cells import Table, read_table
from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike
from qc_gen.base.frames import Array

_NOT_VALUES = re.compile(r"|frame|time|time_fs|name|uncertainty(_.*)?")


@dataclass
class Series:
    """Predictions frame by frame.

    Attributes
    ----------
    frames : (frames,)
        The frames' numbers in the trajectory.
    values : (frames, molecules), or (frames, molecules, 3) for a dipole
        NaN where a molecule was outside what the model knows.
    times : (frames,) or None
        In fs.
    """

    property: str
    frames: Array
    values: Array
    times: Array | None

    def timestep(self) -> float:
        """The time between rows in fs, which must be the same throughout."""
        if self.times is None or len(self.times) < 2:
            raise InputError("The table has no time_fs column. Give the time between frames with --timestep.")
        step = (self.times[-1] - self.times[0]) / (len(self.times) - 1)
        # Time stamps in single precision are off by more than a little late in a long run.
        slack = 0.01 * step + 1e-6 * np.abs(self.times).max()
        if not (step > 0 and np.abs(np.diff(self.times) - step).max() <= slack):
            row = np.abs(np.diff(self.times) - np.median(np.diff(self.times))).argmax()
            raise InputError(
                f"The rows are not evenly spaced in time: frame {self.frames[row]:.0f} is at {self.times[row]:g} fs "
                f"and the next at {self.times[row + 1]:g} fs. Use one unbroken run, in order, or give --timestep."
            )
        return float(step)


def read_series(path: PathLike, timestep: float | None = None) -> Series:
    """Read the table. `timestep`, the fs between consecutive frame numbers, replaces its time stamps."""
    table = read_table(Path(path))
    table = table.keep(row for row, cells in enumerate(table.rows) if any(cells))
    header = ["_".join(name.lower().split()) for name in table.header]
    places = [place for place, name in enumerate(header) if not _NOT_VALUES.fullmatch(name)]
    places = [place for place in places if table.holds_values(place)]
    if "frame" not in header or not places:
        raise InputError(f"{path} needs a frame column and a column of values, as omfml predict writes them.")
    property = _property([header[place] for place in places], path)
    values = np.column_stack([table.numbers(place, missing="nan") for place in places])
    if property == "dipole":
        values = values.reshape(len(values), -1, 3)
    frames = _complete(table, header.index("frame"))
    stamps = _complete(table, header.index("time_fs")) if "time_fs" in header and timestep is None else None
    return Series(property, frames, values, stamps if timestep is None else frames * timestep)


def _property(names: list[str], path: PathLike) -> str:
    """The one property that the columns hold: alone, by residue, or by axis."""
    if len(names) % 3 == 0 and all(name.startswith(f"dipole_{'xyz'[place % 3]}") for place, name in enumerate(names)):
        return "dipole"
    properties = {name.partition("_")[0] for name in names}
    if len(properties) > 1 or properties == {"dipole"}:
        raise InputError(f"{path} must hold one property, but has the columns {', '.join(names[:8])}. Remove the rest.")
    return names[0] if len(names) == 1 else properties.pop()


def _complete(table: Table, place: int) -> Array:
    numbers = table.numbers(place)
    if np.isnan(numbers).any():
        raise table.fault(int(np.isnan(numbers).argmax()), place, "is empty, and every row needs it.")
    return numbers
