"""The store: an ASE database with one row per frame, and a few tables of our own. See docs/generating.md."""

import fcntl
import glob
import hashlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase.data import atomic_masses

from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike, atomic_path, check_output
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import FORCES, by_key, info_column

FORMAT = 1
PER_ATOM = (*FORCES, "homo_fraction")

_TABLES = f"""
INSERT INTO information VALUES ('omfml_format', '{FORMAT}');
CREATE TABLE omfml_levels (level TEXT PRIMARY KEY, settings TEXT);
CREATE TABLE omfml_wanted (level TEXT, property TEXT, frames BLOB, PRIMARY KEY (level, property));
CREATE TABLE omfml_atoms (level TEXT, number INTEGER, energy REAL, PRIMARY KEY (level, number));
CREATE TABLE omfml_failures (frame INTEGER, level TEXT, cause TEXT, final INTEGER, PRIMARY KEY (frame, level));
CREATE TABLE omfml_jumps (frame INTEGER, level TEXT, property TEXT, size REAL);
"""
_INSERT = """
INSERT INTO systems (id, unique_id, numbers, positions, data, natoms, mass, charge, cell, pbc, key_value_pairs, ctime,
mtime) VALUES (?, ?, ?, ?, ?, ?, ?, ?, zeroblob(72), 0, '{}', ?, ?)
"""
_ROWS_AT_ONCE = 4096
# What is wrong too where an energy jumps.
_OF_GROUND_STATE = ("energy", "forces", "atomization", "dipole", "homo", "lumo", "homo_fraction")


class Failure(NamedTuple):
    """Why a level failed on a frame, and whether trying again would end in the same way."""

    cause: str
    final: bool


class Jump(NamedTuple):
    """A label that lies `size` eV from where the neighbouring levels and geometries put it."""

    frame: int
    level: str
    property: str
    size: float


@dataclass
class Contents:
    """All that a store holds.

    Attributes
    ----------
    frames
        With every label, jumps included.
    levels : level -> resolved settings
    wanted : (level, property) -> (frames,) bool
    atoms : (level, atomic number) -> energy of the free atom
    failures : (frame, level) -> Failure
        A free atom's frame is minus its atomic number.
    """

    frames: Frames
    levels: dict[str, dict[str, Any]] = field(default_factory=dict)
    wanted: dict[tuple[str, str], Array] = field(default_factory=dict)
    atoms: dict[tuple[str, int], float] = field(default_factory=dict)
    failures: dict[tuple[int, str], Failure] = field(default_factory=dict)
    jumps: list[Jump] = field(default_factory=list)

    def has(self, level: str, name: str) -> Array:
        """Which frames have this label."""
        return self.frames.has(f"{name}@{level}")

    def drop_jumps(self) -> Frames:
        """Take the labels that jump out of `frames`, and give those."""
        frames = self.frames
        for jump in self.jumps:
            strength = jump.property.replace("excitation", "oscillator_strength")
            of_state = (jump.property, strength, f"{jump.property}_forces")
            for name in _OF_GROUND_STATE if jump.property == "energy" else of_state:
                if (key := f"{name}@{jump.level}") in frames.info:
                    frames.info[key][jump.frame] = np.nan
                elif key in frames.arrays:
                    frames.arrays[key][frames.span(jump.frame)] = np.nan
        return frames

    def asked(self, level: str, name: str) -> Array:
        """Which frames this label was asked for."""
        mask = self.wanted.get((level, name), np.zeros(0, dtype=bool))
        return np.pad(mask, (0, len(self.frames) - len(mask)))


def is_store(path: PathLike) -> bool:
    """Whether a ``.db`` file is ours to read or to refuse, rather than a sound ASE database from elsewhere."""
    try:
        with closing(_connect(Path(path))) as connection:
            return _format(connection) is not None
    except sqlite3.Error:
        return True


def identities(frames: Frames) -> list[str]:
    """A key per frame that survives the 8 decimals of extended XYZ. Repeats of a geometry are numbered."""
    table = np.column_stack([frames.numbers, np.rint(frames.positions * 1e8)]).astype("<i8")
    edges, seen, keys = frames.offsets.tolist(), Counter[str](), []
    for start, end, *state in zip(
        edges, edges[1:], frames.charges.tolist(), frames.multiplicities.tolist(), strict=False
    ):
        digest = hashlib.blake2b(table[start:end].tobytes() + str(state).encode(), digest_size=12).hexdigest()
        keys.append(f"{digest}-{seen[digest]}")
        seen[digest] += 1
    return keys


class Store:
    """A store on disk. Reading is safe while another process writes."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    @property
    def exists(self) -> bool:
        """Whether there is a file, and it is not empty."""
        return self.path.is_file() and self.path.stat().st_size > 0

    def frames(self, *, jumps: bool = False) -> Frames:
        """All frames in the order given, with their labels. Labels that jump are left out, unless `jumps` is true."""
        contents = self.contents()
        return contents.frames if jumps else contents.drop_jumps()

    def contents(self) -> Contents:
        """Everything, as it was at one moment."""
        with self._transaction() as connection:
            rows = connection.execute
            contents = Contents(
                _read_frames(connection),
                _read_levels(connection),
                {(level, name): _mask(blob) for level, name, blob in rows("SELECT * FROM omfml_wanted")},
                {(level, number): energy for level, number, energy in rows("SELECT * FROM omfml_atoms")},
                {row[:2]: Failure(row[2], bool(row[3])) for row in rows("SELECT * FROM omfml_failures")},
                [Jump(*row) for row in rows("SELECT * FROM omfml_jumps")],
            )
        _add_atomization(contents)
        _sort_labels(contents)
        return contents

    def levels(self) -> dict[str, dict[str, Any]]:
        """Level -> the settings that its name resolved to."""
        with self._transaction() as connection:
            return _read_levels(connection)

    def identities(self) -> list[str]:
        """The `identities` of the frames, in their order."""
        with self._transaction() as connection:
            return [key for (key,) in connection.execute("SELECT unique_id FROM systems ORDER BY id")]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the only writer. The lock is the kernel's, so it ends with the process, however that ends."""
        check_output(self.path)
        if self.path.suffix != ".db":
            raise InputError(f"The store {self.path} must end in .db. `omfml export` makes extended XYZ of it.")
        real = self.path.resolve()
        lock = real.with_name(f".{real.name}.writer")
        with lock.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                current = os.path.samestat(os.fstat(file.fileno()), lock.stat())
            except (BlockingIOError, FileNotFoundError):
                current = False
            except OSError as error:
                lock.unlink()
                raise InputError(
                    f"The file system of {self.path} cannot lock files ({error}), which a store needs. "
                    "Put the store on a local disk and copy it afterwards."
                ) from error
            if not current:
                raise InputError(
                    f"Another process is writing {self.path}. Wait for it, or write to a second store and merge them."
                )
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)

    @contextmanager
    def writing(self) -> Iterator["Writer"]:
        """One transaction: all of it is stored, or none. The first one makes the file."""
        if self.exists:
            with self._transaction(write=True) as connection:
                yield Writer(connection)
            return
        from ase.db.sqlite import SQLite3Database

        # Left by a killed run: a first attempt at the file, or the journal of a store that has since been deleted,
        # which SQLite would play back into the new one.
        real = self.path.resolve()
        for pattern in (f".{'[0-9a-f]' * 8}-{{}}", f".{'[0-9a-f]' * 8}-{{}}-journal", "{}-journal"):
            for stale in real.parent.glob(pattern.format(glob.escape(real.name))):
                stale.unlink()
        with self._explained(), atomic_path(self.path) as partial:
            with SQLite3Database(str(partial)) as database:
                database.count()
                database.connection.executescript(_TABLES)
            with Store(partial).writing() as writer:
                yield writer

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        if not self.exists:
            raise InputError(f"The store {self.path} is missing or empty. `omfml generate` makes one.")
        with self._explained(), closing(_connect(self.path)) as connection:
            version = _begin(connection, write)
            if version is None:
                raise InputError(f"{self.path} is an ASE database, but not a store made by omfml. Use another name.")
            if version != str(FORMAT):
                raise InputError(
                    f"{self.path} has store format {version}, and this release reads {FORMAT}. Upgrade omfml-ase."
                )
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (sqlite3.Error, ValueError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
                raise OSError(
                    f"Cannot use {self.path} ({error}). The disk may be full or read-only, or unable to lock files. "
                    "What was stored is safe: free some space or move the store to a local disk, and run again."
                ) from error
            raise InputError(
                f"{self.path} is damaged or is not a store ({error}). Use a copy or a new name."
            ) from error


class Writer:
    """The changes that a transaction can make."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add_frames(self, frames: Frames, keys: Iterable[str]) -> None:
        """Append frames with their `info`, which holds no labels."""
        if not len(frames):
            return
        from ase.db.core import now

        self._connection.execute("PRAGMA cache_size = -65536")  # the index of keys is filled in random order
        first = self._connection.execute("SELECT count(*) FROM systems").fetchone()[0] + 1
        numbers, positions, time = frames.numbers.astype("<i4"), frames.positions.astype("<f8"), now()
        masses = np.add.reduceat(atomic_masses[numbers], frames.offsets[:-1]).tolist()
        charges = frames.charges.tolist()

        def row(index: int, key: str) -> tuple[Any, ...]:
            atoms, text = frames.span(index), _encode(frames.values(index)[0])
            geometry = numbers[atoms].tobytes(), positions[atoms].tobytes()
            return first + index, key, *geometry, text, len(numbers[atoms]), masses[index], charges[index], time, time

        self._connection.executemany(_INSERT, (row(*pair) for pair in enumerate(keys)))
        species, counts = np.unique((frames.owners + first) * 256 + numbers, return_counts=True)
        table = np.column_stack([species % 256, counts, species // 256])
        self._connection.executemany("INSERT INTO species VALUES (?, ?, ?)", map(np.ndarray.tolist, table))

    def add_labels(self, frame: int, labels: Mapping[str, Any]) -> list[str]:
        """Add ``PROPERTY@LEVEL`` values to a frame, and give the new keys. A label that it has already is kept."""
        (stored,) = self._connection.execute("SELECT data FROM systems WHERE id = ?", (frame + 1,)).fetchone()
        values = _decode(stored)
        new = {key: value for key, value in labels.items() if key not in values}
        self._connection.execute("UPDATE systems SET data = ? WHERE id = ?", (_encode(values | new), frame + 1))
        return list(new)

    def add_atom(self, level: str, number: int, energy: float) -> None:
        """Record a free atom's energy."""
        self._connection.execute("INSERT OR IGNORE INTO omfml_atoms VALUES (?, ?, ?)", (level, number, energy))

    def set_failure(self, frame: int, level: str, failure: Failure | None) -> None:
        """Record a failure, or forget one."""
        self._connection.execute("DELETE FROM omfml_failures WHERE frame = ? AND level = ?", (frame, level))
        if failure:
            self._connection.execute("INSERT INTO omfml_failures VALUES (?, ?, ?, ?)", (frame, level, *failure))

    def set_plan(self, contents: Contents) -> None:
        """Replace the levels' settings and what is wanted."""
        self._replace("omfml_levels", [(level, json.dumps(settings)) for level, settings in contents.levels.items()])
        self._replace("omfml_wanted", [(*key, _blob(mask)) for key, mask in contents.wanted.items()])

    def set_jumps(self, jumps: list[Jump]) -> None:
        """Replace the list of labels that jump."""
        self._replace("omfml_jumps", jumps)

    def _replace(self, table: str, rows: list[Any]) -> None:
        self._connection.execute(f"DELETE FROM {table}")
        if rows:
            self._connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _connect(path: Path) -> sqlite3.Connection:
    # Readers open for writing too, where they may: the first one after a crash has to roll the journal back.
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=1, isolation_level=None)


def _format(connection: sqlite3.Connection) -> str | None:
    row = connection.execute("SELECT value FROM information WHERE name = 'omfml_format'").fetchone()
    return row and row[0]


def _begin(connection: sqlite3.Connection, write: bool) -> str | None:
    """Start a transaction and give the format. Others are waited for a second at a time, so that Ctrl-C is heard."""
    while True:
        try:
            if not connection.in_transaction:
                connection.execute("BEGIN EXCLUSIVE" if write else "BEGIN")
            return _format(connection)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise


_encode = json.JSONEncoder(separators=(",", ":"), default=lambda value: value.tolist()).encode


def _decode(data: str | bytes) -> dict[str, Any]:
    if isinstance(data, str):
        return json.loads(data)
    from ase.db.core import bytes_to_object  # ASE's own `update` rewrites a row's data in its binary form

    return bytes_to_object(data)


def _blob(mask: Array) -> bytes:
    return np.packbits(mask).tobytes()


def _mask(blob: bytes) -> Array:
    return np.trim_zeros(np.unpackbits(np.frombuffer(blob, np.uint8)).astype(bool), "b")


def _read_levels(connection: sqlite3.Connection) -> dict[str, dict[str, Any]]:
    return {level: json.loads(text) for level, text in connection.execute("SELECT * FROM omfml_levels ORDER BY rowid")}


def _read_frames(connection: sqlite3.Connection) -> Frames:
    # Other tables refer to frames by their place. Our keys have a dash, and ASE's own have none.
    ours = connection.execute("SELECT count(*) FROM systems WHERE unique_id LIKE '%-%'").fetchone()
    if ours != connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'systems'").fetchone():
        raise ValueError("another program has added or deleted rows")
    cursor = connection.execute("SELECT numbers, positions, data FROM systems ORDER BY id")
    return Frames.concatenate([_frames_of(rows) for rows in iter(lambda: cursor.fetchmany(_ROWS_AT_ONCE), [])])


def _frames_of(rows: list[Any]) -> Frames:
    numbers, positions, data = zip(*rows, strict=True)
    if None in numbers or None in positions or None in data:
        raise ValueError("a row is incomplete")
    sizes = np.fromiter(map(len, numbers), int) // 4
    frames = Frames(
        np.frombuffer(b"".join(numbers), "<i4").astype(int),
        np.frombuffer(b"".join(positions), "<f8").reshape(sizes.sum(), 3).astype(float),
        np.concatenate([[0], np.cumsum(sizes)]),
    )
    for key, values in by_key([_decode(text) for text in data]).items():
        if "@" in key and key.partition("@")[0] in PER_ATOM:
            given = np.array(list(chain.from_iterable(value for value in values if value is not None)), dtype=float)
            frames.arrays[key] = np.full((sizes.sum(), *given.shape[1:]), np.nan)
            frames.arrays[key][np.repeat([value is not None for value in values], sizes)] = given
        else:
            frames.info[key] = info_column(key, values)
    return frames


def _add_atomization(contents: Contents) -> None:
    """``atomization`` is the energy minus those of the free atoms, so asking for it later repeats no molecule."""
    frames = contents.frames
    for level in {level for level, _ in contents.atoms if f"energy@{level}" in frames.info}:
        free = np.array([contents.atoms.get((level, number), np.nan) for number in range(frames.numbers.max() + 1)])
        atoms = np.add.reduceat(free[frames.numbers], frames.offsets[:-1])
        frames.info[f"atomization@{level}"] = frames.info[f"energy@{level}"] - atoms


def _sort_labels(contents: Contents) -> None:
    """Put the keys in the order of the levels, whatever the order in which the jobs ended."""
    place = {level: index for index, level in enumerate(contents.levels)}
    for columns in (contents.frames.info, contents.frames.arrays):
        for key in sorted(columns, key=lambda key: (place.get(key.partition("@")[2], -1), key)):
            columns[key] = columns.pop(key)
