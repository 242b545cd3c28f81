"""Opening a text file, and writing a file so that it is either complete or untouched."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from qc_gen.base.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def open_text(path: Path) -> Iterator[tuple[io.TextIOWrapper, Callable[[], float]]]:
    """Yield a UTF-8 file, gzipped if its name says so, and a function that gives the share read so far."""
    size = max(path.stat().st_size, 1)
    with path.open("rb") as raw:
        data = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        try:
            with io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace") as text:
                yield text, lambda: raw.tell() / size
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is not a complete gzip file ({error}). Copy or compress it again.") from None


def check_output(path: PathLike, *inputs: PathLike | None) -> None:
    """Refuse, before any long work, an output that cannot be written or that would replace one of the `inputs`."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"The output {path} is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it first.")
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
    """Yield a UTF-8 file to write, gzipped if its name says so, which takes its place once the block has succeeded."""
    opener: Any = gzip.open if Path(path).suffix.lower() == ".gz" else open
    with atomic_path(path) as partial, opener(partial, "wt", encoding="utf-8", newline="\n") as file:
        yield file
