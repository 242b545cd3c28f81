"""Frames from a file of any supported format, at once or as a stream."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count, islice
from os import PathLike as OsPathLike
from pathlib import Path

import numpy as np
from ase import Atoms

from qc_gen.base.chunks import EVERY_FRAME, Chunk, batched
from qc_gen.base.elements import VIRTUAL, stated_elements
from qc_gen.base.errors import InputError, located
from qc_gen.base.files import PathLike
from qc_gen.base.frames import Frames, periodic_cells
from qc_gen.base.geometry import check_plausible
from qc_gen.base.keys import STATE
from qc_gen.base.progress import progress
from qc_gen.base.write import write_frames
from qc_gen.base.xyz import holds_xyz, read_xyz

__all__ = ["FrameSource", "as_frames", "read_frames", "stream_frames", "write_frames"]

FrameSource = PathLike | Atoms | Iterable[Atoms] | Frames

# What is read of each frame when its labels are not wanted.
UNLABELLED = (*STATE, "name", "time", "time_fs")
_COORDINATES_ONLY = (".xtc", ".trr", ".dcd", ".nc", ".ncdf", ".mdcrd", ".trj")


def as_frames(source: FrameSource, *, labels: bool = True, check: bool = True) -> Frames:
    """Frames from a path, one Atoms, a sequence of them, or Frames. `check` applies to files only."""
    if isinstance(source, Frames):
        return source
    if isinstance(source, str | OsPathLike):
        return read_frames(source, labels=labels, check=check)
    return Frames.from_atoms([source] if isinstance(source, Atoms) else source, labels=labels)


def read_frames(path: PathLike, *, labels: bool = True, check: bool = True, frames: slice = EVERY_FRAME) -> Frames:
    """Read XYZ (plain or extended, compressed or not), a store, or any format that ASE knows.

    Parameters
    ----------
    labels
        If false, take only the geometry, charge, multiplicity, name and time.
    check
        Refuse geometries that `check_plausible` refuses.
    frames
        Which frames to take, counted from 0.
    """
    chunks = list(stream_frames(path, keys=None if labels else UNLABELLED, frames=frames))
    found = Frames.concatenate([chunk.frames for chunk in chunks])
    if check:
        with located(np.concatenate([chunk.indices for chunk in chunks]), path):
            check_plausible(found)
    return found


def stream_frames(
    path: PathLike, *, keys: Collection[str] | None = None, frames: slice = EVERY_FRAME
) -> Iterator[Chunk]:
    """Yield the whole molecules of a file in chunks of bounded size, with at least these `keys` (None for all)."""
    for chunk in followed(read_chunks(Path(path), frames, keys, {}), path):
        with chunk.located(path):
            found = isolated(chunk)
        yield chunk._replace(frames=found, cells=None)


def isolated(chunk: Chunk) -> Frames:
    """The frames of a chunk without their virtual sites, made whole."""
    frames = chunk.frames
    if (frames.numbers == VIRTUAL).any():
        frames = frames.keep(frames.numbers != VIRTUAL)
    return frames if chunk.cells is None else frames.whole(chunk.cells)


def followed(chunks: Iterable[Chunk], path: PathLike) -> Iterator[Chunk]:
    """Pass the chunks on while showing progress, and refuse a file that gives none."""
    chunks = iter(chunks)
    chunk = next(chunks, None)
    if chunk is None:
        raise InputError(f"{path} holds no frames in the range asked for.")
    done = 0.0
    with progress(Path(path).name, None if chunk.done is None else 1.0) as advance:
        while chunk is not None:
            yield chunk
            advance((chunk.done or done) - done)
            done, chunk = chunk.done or done, next(chunks, None)


def read_chunks(
    path: Path, frames: slice, keys: Collection[str] | None, elements: Mapping[str, str] | None
) -> Iterator[Chunk]:
    """Some frames of a file, as they are written there. With `elements` None, the atom names of XYZ are ignored."""
    require_file(path)
    check_range(frames)
    if holds_xyz(path):
        return read_xyz(path, frames, keys, None if elements is None else stated_elements(elements))
    if path.suffix.lower() in _COORDINATES_ONLY:
        raise InputError(
            f"{path} holds coordinates but no elements. Give it to predict or sample with --topology and a file "
            "that names the atoms (TPR, PRMTOP, PSF, GRO or PDB)."
        )
    if path.suffix.lower() == ".db":
        return _read_database(path, frames)
    return _read_with_ase(path, frames)


def check_range(frames: slice) -> None:
    """Refuse a range that a stream cannot give."""
    if min(frames.start or 0, frames.stop or 0) < 0 or (frames.step is not None and frames.step < 1):
        raise InputError(f"Start and stop count from 0, and the stride is at least 1; {frames} does not fit.")


def require_file(path: Path) -> None:
    """Refuse a path that is missing, a folder, an empty file, or one of which only a part would be read."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Check that it was written or copied completely.")
    if path.suffix.lower() == ".gro" and _has_second_frame(path):
        raise InputError(f"{path} holds several frames, but only one can be read from GRO. Convert it to XTC or PDB.")


def _has_second_frame(path: Path) -> bool:
    with path.open("rb") as lines:
        size = b"".join(islice(lines, 1, 2)).strip()
        return size.isdigit() and len(size) < 12 and any(line.strip() for line in islice(lines, int(size) + 1, None))


def _read_database(path: Path, frames: slice) -> Iterator[Chunk]:
    from qc_gen.base.store import Store, is_store

    if not is_store(path):
        yield from _read_with_ase(path, frames)
        return
    stored = Store(path).frames()
    if len(indices := np.arange(len(stored))[frames]):
        yield Chunk(indices, stored.take(indices))


def _read_with_ase(path: Path, frames: slice) -> Iterator[Chunk]:
    numbers = count(frames.start or 0, frames.step or 1)
    for images in batched(islice(_images(path), frames.start, frames.stop, frames.step), len):
        indices = np.fromiter(numbers, int, len(images))
        cells = periodic_cells(images)
        cells[(cells == np.eye(3)).all(axis=(1, 2))] = 0  # the PDB format's way to say that there is no cell
        with located(indices, path):
            found = Frames.from_atoms(images, whole=False)
        yield Chunk(indices, found, cells)


def _rows(path: Path) -> Iterator[Atoms]:
    """The rows of an ordinary ASE database with their own values, which `ase.io.iread` leaves out."""
    from ase.db import connect

    for row in connect(path.resolve(), type="db", use_lock_file=False).select():
        atoms = row.toatoms()
        atoms.info = {**row.data, **row.key_value_pairs}
        yield atoms


def _images(path: Path) -> Iterator[Atoms]:
    from ase.io import iread

    try:
        if path.suffix.lower() == ".db":
            yield from _rows(path)
        else:
            # ASE makes an empty frame of the END record that follows a PDB file's last model.
            yield from filter(len, iread(path.resolve(), do_not_split_by_at_sign=True, parallel=False))
    except Exception as error:  # ASE's readers raise every kind of error on a damaged file
        raise InputError(
            f"Cannot read frames from {path} ({type(error).__name__}: {error}). The file may be damaged, or its name "
            "may not end as its format does (.xyz, .traj, .pdb, ...)."
        ) from error
