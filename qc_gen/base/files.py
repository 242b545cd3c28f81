"""Opening a text file, and writing a file so that it is either complete or untouched."""

import importlib
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from qc_gen.base.errors import InputError

PathLike = str | os.PathLike[str]

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


def plain_name(path: PathLike) -> Path:
    """The path without the suffix of its compression, so that its own suffix is that of the format."""
    path = Path(path)
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSORS else path


def format_suffix(path: PathLike) -> str:
    """The lower-case suffix that names a file's format: ``.xyz`` for ``A.XYZ.gz``."""
    return plain_name(path).suffix.lower()


def _compressor(path: PathLike) -> Any:
    """The module that packs a file of this name, or None. Some builds of Python lack one, so none is imported early."""
    module = _COMPRESSORS.get(Path(path).suffix.lower())
    return module and importlib.import_module(module)


@contextmanager
def open_text(path: Path) -> Iterator[tuple[io.TextIOWrapper, Callable[[], float]]]:
    """Yield a UTF-8 file, compressed if its name says so, and a function that gives the share read so far."""
    size, compressor = max(path.stat().st_size, 1), _compressor(path)
    with path.open("rb") as raw:
        data = compressor.open(raw) if compressor else raw
        try:
            with io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace") as text:
                yield text, lambda: raw.tell() / size
        except (EOFError, OSError, getattr(compressor, "LZMAError", zlib.error)) as error:
            kind = compressor.__name__ if compressor else "text"
            raise InputError(f"{path} is not a complete {kind} file ({error}). Copy or save it again.") from None


def check_output(path: PathLike, *inputs: PathLike | None) -> None:
    """Refuse, before any long work, an output that cannot be written or that would replace one of the `inputs`."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"The output {path} is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it first.")
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only. Choose another one.")
    if path.exists() and any(other and Path(other).exists() and path.samefile(other) for other in inputs):
        raise InputError(f"The output {path} is also an input, and would be lost. Choose another name.")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffixes, which replaces `path` once the block has succeeded."""
    check_output(path)
    path = Path(path).resolve()
    partial = path.with_name(f".{os.urandom(4).hex()}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing_text(path: PathLike) -> Iterator[TextIO]:
    """Yield a UTF-8 file to write, compressed if its name says so, which takes its place if the block succeeds."""
    compressor = _compressor(path)
    with atomic_path(path) as partial, io.FileIO(partial, "w") as raw, io.BufferedWriter(raw) as data:
        raw.name = Path(path).name  # gzip records it, and some programs unpack to that name
        with io.TextIOWrapper(compressor.open(data, "wb") if compressor else data, "utf-8", newline="\n") as file:
            yield file
