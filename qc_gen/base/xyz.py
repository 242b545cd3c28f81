"""Reading plain and extended XYZ. The atom lines of many frames go through NumPy's parser in one call."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qc_gen.base.chunks import Chunk, batched
from qc_gen.base.elements import VIRTUAL, element_of
from qc_gen.base.errors import FrameError, InputError, frame_name, located
from qc_gen.base.files import format_suffix, open_text
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import by_key, info_column, is_label, require_finite

PLAIN = "species:S:1:pos:R:3"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
# key=value. A bare word matches too, so that the search never starts again inside one.
_PAIR = re.compile(rf"""({_QUOTED}|[^\s=]+)(?:\s*=\s*({_QUOTED}|'[^']*'|\{{[^{{}}]*\}}|\[[^=]*\]|\S+))?""")
_PROPERTIES = re.compile(r"[^:]+:[RISL]:[1-9]\d{0,3}(:[^:]+:[RISL]:[1-9]\d{0,3})*")
# Upper-case atom name -> atomic number, where the user states it; None to ignore all names.
Elements = Mapping[str, int] | None
_LAYOUT_KEYS = ("properties", "lattice", "pbc")


class _Block(NamedTuple):
    """The text of one frame. `line` is the number of its first line."""

    frame: int
    line: int
    comment: str
    atoms: list[str]


def is_xyz(path: Path) -> bool:
    """Whether the name is that of an XYZ file, plain or compressed."""
    return format_suffix(path) in (".xyz", ".extxyz")


def holds_xyz(path: Path) -> bool:
    """Whether a file is to be read as XYZ. xtb names its trajectories .trj, as AMBER does, whose start is a title."""
    if format_suffix(path) != ".trj":
        return is_xyz(path)
    with open_text(path) as (lines, _):
        return lines.readline(100).strip().isdecimal()


def read_xyz(path: Path, frames: slice, keys: Collection[str] | None, elements: Elements) -> Iterator[Chunk]:
    """Yield some `frames` of a file, with only these `keys` (None for all)."""
    with open_text(path) as (lines, done):
        wanted = islice(_blocks(lines, path), frames.start, frames.stop, frames.step)
        for blocks in batched(wanted, lambda block: len(block.atoms)):
            indices = np.array([block.frame for block in blocks])
            with located(indices, path):
                parsed = _parse(blocks, keys, elements)
            yield Chunk(indices, *parsed, done())


def _blocks(lines: Iterator[str], path: Path) -> Iterator[_Block]:
    """Split the lines into frames. Blank lines between frames are skipped."""
    frame = number = 0
    for line in lines:
        number += 1
        if not (words := line.split(None, 1)):
            continue
        if not (words[0].isdecimal() and 0 < len(words[0]) < 9 and int(words[0])) or _is_atom(line):
            hint = "Check the atom count of the frame before." if frame else "Is this an XYZ file, saved as UTF-8?"
            raise InputError(
                f"{path}, line {number}: expected the number of atoms of {frame_name(frame)}, "
                f"but found {line.strip()[:60]!r}. {hint}"
            )
        count = int(words[0])
        comment, atoms = next(lines, ""), list(islice(lines, count))
        if len(atoms) < count:
            raise InputError(
                f"{path}, line {number}: {frame_name(frame)} is incomplete. The file ends after {len(atoms)} of its "
                f"{count} atoms. If the file was cut short, remove that frame (predict and sample also take --stop "
                f"{frame}). Otherwise check its count and its comment line."
            )
        yield _Block(frame, number, comment, atoms)
        frame, number = frame + 1, number + count + 1


def _is_atom(line: str) -> bool:
    """Whether a line that starts with a whole number goes on with coordinates."""
    return "." in line and len(line.split()) > 3


def _parse(blocks: Sequence[_Block], keys: Collection[str] | None, elements: Elements) -> tuple[Frames, Array | None]:
    """The frames of `blocks`, and their cells."""
    pairs = {comment: _pairs(comment) for comment in {block.comment for block in blocks}}
    texts = by_key([pairs[block.comment] for block in blocks])
    layout: dict[str, list[Any]] = {key: [None] * len(blocks) for key in _LAYOUT_KEYS}
    for key in [key for key in texts if key.lower() in layout]:
        layout[key.lower()] = [new or old for new, old in zip(texts.pop(key), layout[key.lower()], strict=True)]
    groups: dict[str | None, list[int]] = {}
    for index, properties in enumerate(layout["properties"]):
        groups.setdefault(properties, []).append(index)
    parts = []
    for properties, members in groups.items():
        with located(members):
            parts.append(_atoms([blocks[index] for index in members], properties, keys, elements))
    frames = Frames.concatenate(parts)
    if len(parts) > 1:
        frames = frames.take(np.argsort(np.concatenate(list(groups.values()))))
    frames.info = {key: _column(key, values) for key, values in texts.items() if keys is None or key in keys}
    if texts.keys() >= {"i", "time", "E"}:  # CP2K's comment line, whose time has a known unit
        frames.info["time_fs"] = _column("time", texts["time"])
    return frames, _cells(layout["lattice"], layout["pbc"])


def _pairs(comment: str) -> dict[str, str]:
    """The key=value pairs of a comment line. Values are still quoted; other words are left out."""
    return {_unquoted(key) if key[0] == '"' else key: value for key, value in _PAIR.findall(comment) if value}


def _unquoted(text: str) -> str:
    if len(text) > 1 and text[0] + text[-1] in ('""', "''"):
        return re.sub(r"\\(.)", r"\1", text[1:-1])
    return text.rstrip(",;")


def _column(key: str, texts: Sequence[str | None]) -> Array:
    return info_column(key, [text and (_unquoted(text) if key == "name" else _value(text)) for text in texts])


def _value(text: str) -> Any:
    """A number, a list of numbers, or else the text."""
    try:
        return float(text)
    except ValueError:
        text = _unquoted(text)
    if re.fullmatch(r"[-+]?\d+,\d+", text):  # a decimal comma, not two numbers
        return text
    try:
        numbers = [float(word) for word in re.findall(r"[^\s,\[\]{}]+", text)]
    except ValueError:
        return text
    return numbers[0] if len(numbers) == 1 else numbers or text


def _cells(lattices: Sequence[str | None], pbcs: Sequence[str | None]) -> Array | None:
    if not any(lattices):
        return None
    cells = np.zeros((len(lattices), 3, 3))
    known: dict[tuple[str | None, str | None], Array] = {}
    for index, (lattice, pbc) in enumerate(zip(lattices, pbcs, strict=True)):
        if lattice and (lattice, pbc) not in known:
            numbers = _value(lattice)
            flags = [word[0] in "Tt1" for word in re.findall(r"\w+", pbc or "T")]
            if np.shape(numbers) != (9,) or not np.isfinite(numbers).all() or len(flags) not in (1, 3):
                raise FrameError(index, f"Lattice must be nine numbers, and pbc three of T or F: {lattice} {pbc or ''}")
            known[lattice, pbc] = np.reshape(numbers, (3, 3)) * np.array(flags)[:, None]
        cells[index] = known.get((lattice, pbc), 0)
    return cells


def _columns(properties: str | None, keys: Collection[str] | None) -> tuple[np.dtype, list[int]]:
    """The fields to read from an atom line, and their columns."""
    layout = _unquoted(properties) if properties else PLAIN
    parts = layout.split(":") if _PROPERTIES.fullmatch(layout) else []
    fields: dict[str, tuple[Any, range]] = {}
    start = 0
    for name, kind, count in zip(parts[::3], parts[1::3], map(int, parts[2::3]), strict=True):
        lower, columns, start = name.lower(), range(start, start + count), start + count
        key = lower if is_label(lower) else name
        if lower in ("species", "z") and count == 1:
            fields.setdefault("species", ("U12", columns))
        elif lower in ("pos", "positions") and count == 3:
            fields["pos"] = ((float, 3), columns)
        elif (kind == "R" or is_label(key)) and (keys is None or key in keys):
            fields[key] = ((float, count) if count > 1 else float, columns)
    if not fields.keys() >= {"species", "pos"}:
        raise FrameError(0, f"cannot read Properties={layout}. It must have this form, and hold at least {PLAIN}.")
    dtype = np.dtype([(key, kind) for key, (kind, _) in fields.items()])
    return dtype, [column for _, columns in fields.values() for column in columns]


def _atoms(
    blocks: Sequence[_Block], properties: str | None, keys: Collection[str] | None, elements: Elements
) -> Frames:
    """The atoms of frames that share one Properties string."""
    dtype, columns = _columns(properties, keys)
    lines = list(chain.from_iterable(block.atoms for block in blocks))
    offsets = np.cumsum([0, *(len(block.atoms) for block in blocks)])

    def fault(row: int, cause: str) -> FrameError:
        frame = int(np.searchsorted(offsets, row, side="right")) - 1
        return FrameError(frame, f"line {blocks[frame].line + 2 + row - offsets[frame]} {cause}")

    table = _table(lines, dtype, columns)
    if table is None:
        row = next(row for row, line in enumerate(lines) if _table([line], dtype, columns) is None)
        raise fault(
            row,
            f"is {lines[row].strip()[:80]!r}, but should hold an element and {len(columns) - 1} numbers with decimal "
            "points, separated by spaces. Correct it, or the frame's atom count if the frame is incomplete.",
        )
    names = table["species"].tolist()
    known: dict[str, int | None] = dict.fromkeys(names, VIRTUAL)
    if elements is not None:
        known = {name: elements.get(name.upper(), element_of(name)) for name in known}
    for name in (name for name, number in known.items() if number is None):
        cause = "which is no element. Write element symbols in place of atom names"
        raise fault(names.index(name), f"names an atom {name!r}, {cause} (predict and sample also take --element).")
    frames = Frames(np.fromiter(map(known.get, names), int, len(names)), table["pos"].copy(), offsets)
    frames.arrays = {key: table[key].copy() for key in dtype.names or () if key not in ("species", "pos")}
    owners = frames.owners
    require_finite("a position", frames.positions, owners)
    for key in filter(is_label, frames.arrays):
        require_finite(key, frames.arrays[key], owners)
    return frames


def _table(lines: list[str], dtype: np.dtype, columns: list[int]) -> Array | None:
    """The lines as a structured array, or None if one of them is blank or cannot be read."""
    if lines[0].isspace():
        return None
    try:
        table = np.loadtxt(lines, dtype=dtype, usecols=columns, comments=None, ndmin=1)
    except ValueError:
        return None
    return table if len(table) == len(lines) else None
