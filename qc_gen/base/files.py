"""Writing a file so that it is either complete or untouched."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qc_gen.base.errors import InputError

PathLike = str | os.PathLike[str]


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
