"""Labels from tables: which columns are levels, and which row belongs to which frame."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from omfml_ase.importing.cells import Table, is_number, read_table
from omfml_ase.importing.units import factor, key_part, lookup, split_unit, units_of
from qc_gen.base.errors import InputError, unknown
from qc_gen.base.files import plain_name
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import COSTS

# Headings of columns that number or name the rows.
_BOOKKEEPING = re.compile(
    r"(|#|n|i|t|no\.?|nr\.?|row|time|date|charge|multiplicity|unnamed: \d+|time_[fp]s|(.*[ _-])?(id|idx|index|name)"
    r"|(frame|step|snapshot|molecule|mol|geometry|structure|config|conformer|sample)s?([ _-]?(no\.?|nr\.?|number))?)",
    re.IGNORECASE,
)
# Cost tables name their columns Time_LEVEL or the like.
_COST_PREFIX = re.compile(r"^(cpu[ _]?)?(time|cost|seconds)[ _]+", re.IGNORECASE)


class _Column(NamedTuple):
    table: Table
    place: int
    heading: str
    level: str
    unit: str | None


def table_labels(
    frames: Frames, paths: Sequence[Path], property: str, unit: str, levels: Sequence[str], rows: slice | None
) -> tuple[dict[str, Array], list[str]]:
    """``PROPERTY@LEVEL`` -> one value per frame from the tables, and notes on what was left out.

    `levels` picks columns (``HEADING`` or ``HEADING=LEVEL``), or names all of them in order. `rows` is the part of
    each table that belongs to the frames.
    """
    if property in ("forces", "dipole"):
        raise InputError(f"A table holds one number per frame and level, so not {property}. Give extended XYZ files.")
    known = units_of(property)
    scale = factor(unit, known)
    tables = [_aligned(read_table(path), frames, rows) for path in paths]
    every = [column for table in tables for column in _columns(table, property)]
    chosen = _chosen(every, levels)
    labels = {}
    for column in chosen:
        if column.unit and lookup(column.unit, known) != scale:
            raise InputError(
                f"{column.table.path}: the column {column.heading!r} is in {column.unit}, not in {unit}. "
                "Correct --unit, or pick the columns to import with --level."
            )
        key = f"{property}@{key_part('level', column.level)}"
        if key in labels:
            raise InputError(f"Two columns would both be {key}. Rename one, or name all of them in order with --level.")
        labels[key] = column.table.numbers(column.place) * scale
    used = {(column.table.path, column.place) for column in chosen}
    left = [
        name if any(table.column(place)) else f"{name} (empty)"
        for table in tables
        for place, name in enumerate(table.header)
        if name and (table.path, place) not in used
    ]
    return labels, [f"Columns not imported: {', '.join(dict.fromkeys(left))}."] if left else []


def _columns(table: Table, property: str) -> list[_Column]:
    """The columns that hold values of the property."""
    width, stem = len(table.rows[0]), plain_name(table.path).stem
    if not table.header:
        return [_Column(table, place, stem, stem if width == 1 else "", None) for place in range(width)]
    columns = []
    for place, heading in enumerate(table.header):
        name, unit = split_unit(heading)
        named, at, level = name.rpartition("@")
        bookkeeping = _BOOKKEEPING.fullmatch(name) and not (width == 1 and name)
        if not bookkeeping and (not at or named.lower() == property) and table.holds_values(place):
            level = _COST_PREFIX.sub("", level) if property in COSTS else level
            columns.append(_Column(table, place, heading, level, unit))
    if len(columns) == 1 and columns[0].level.lower() in (property, "energy", "energies", "e", "value", "time", "cost"):
        return [columns[0]._replace(level=stem)]
    if not columns:
        raise InputError(f"{table.path} has no column of {property} values among: {', '.join(table.header)}.")
    return columns


def _chosen(columns: list[_Column], levels: Sequence[str]) -> list[_Column]:
    """The columns that `levels` picks or names."""

    def named(text: str) -> list[_Column]:
        return [column for column in columns if text.strip().lower() in (column.heading.lower(), column.level.lower())]

    requests = [level.partition("=") for level in levels]
    if levels and all(named(heading) for heading, _, _ in requests):
        return [column._replace(level=new or column.level) for old, _, new in requests for column in named(old)]
    # Names are taken in order only if none of them is also the name of a column in another place.
    in_order = len(levels) == len(columns) and not any("=" in level for level in levels)
    if in_order and all(named(level) in ([], [column]) for level, column in zip(levels, columns, strict=True)):
        return [column._replace(level=level) for level, column in zip(levels, columns, strict=True)]
    if nameless := [column for column in columns if not column.level]:
        raise InputError(
            f"{nameless[0].table.path} has several columns and no header. Add a line that names each column's level "
            "(and 'frame' above a running number). If it is one column with decimal commas, use decimal points."
        )
    for heading, _, _ in requests:
        if not named(heading):
            error = unknown("column", heading, [column.level for column in columns])
            raise InputError(f"{error} To give a column another name, write --level COLUMN=LEVEL.")
    return columns


def _aligned(table: Table, frames: Frames, rows: slice | None) -> Table:
    """The table with exactly one row per frame, in the frames' order."""
    keys = {split_unit(name)[0].lower(): place for place, name in enumerate(table.header)}
    filled = [row for row, cells in enumerate(table.rows) if any(cells)]
    if any(_BOOKKEEPING.fullmatch(name) and all(table.rows[row][keys[name]] for row in filled) for name in keys):
        table = table.keep(filled) if len(keys) > 1 else table  # each frame's row has its number, so others are spacers
    elif rows is None:
        table = table.keep(range(min(len(table.rows), max(len(frames), filled[-1] + 1))))
    if rows is not None:
        if (rows.stop or 0) > len(table.rows):
            raise InputError(f"{table.path} has {len(table.rows)} rows, so --rows cannot end at {rows.stop}.")
        table = table.keep(range(len(table.rows))[rows])
    if len(table.rows) != len(frames):
        raise _miscounted(table, len(frames))
    if "name" in keys and "name" in frames.info:
        return _by_name(table, keys["name"], frames.info["name"].tolist())
    return _by_number(table, keys["frame"]) if "frame" in keys else table


def _miscounted(table: Table, frames: int) -> InputError:
    empty = [line for line, cells in zip(table.lines, table.rows, strict=True) if not any(cells)]
    counted = f" The rows are lines {table.lines[0]} to {table.lines[-1]}" if table.rows else ""
    counted += f", and empty ones such as line {empty[0]} count." if empty else "." * bool(counted)
    return InputError(
        f"{table.path} has {len(table.rows)} rows, but there are {frames} frames.{counted} Each frame needs one row, "
        "with empty cells where it was not computed. If the frames are a range of the rows, give it as "
        "--rows START:STOP, counting from 0 below the header."
    )


def _by_name(table: Table, place: int, names: list[str]) -> Table:
    given = table.column(place)
    if given == names:
        return table
    counts = Counter(names)
    for row, name in enumerate(given):
        if counts.pop(name, 0) != 1:
            raise table.fault(row, place, "is not the name of exactly one frame and row. Correct or remove the column.")
    rows = {name: row for row, name in enumerate(given)}
    return table.keep(rows[name] for name in names)


def _by_number(table: Table, place: int) -> Table:
    """Undo a sort by another column."""
    if not all(map(is_number, table.column(place))):
        return table
    numbers = table.numbers(place)
    order = np.argsort(numbers)
    if (np.diff(numbers[order]) == 1).all():
        return table.keep(order)
    if (falling := np.flatnonzero(np.diff(numbers) <= 0)).size:
        cause = "does not follow the row above. Put the rows in the order of the frames, or rename the column."
        raise table.fault(falling[0] + 1, place, cause)
    return table
