"""Errors that the user can mend. The command line prints them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, SupportsInt


class InputError(ValueError):
    """A file, option or structure that cannot be used. The message names the value, the cause and the remedy."""


class FrameError(InputError):
    """A fault of the frame at `index`. A reader that knows more passes it on with `located`."""

    def __init__(self, index: SupportsInt, cause: str, source: str = "") -> None:
        super().__init__(int(index), cause, source)
        self.index, self.cause, self.source = int(index), cause, source

    def __str__(self) -> str:
        return f"In {frame_name(self.index)}{' of ' + self.source if self.source else ''}: {self.cause}"


@contextmanager
def located(indices: Any, source: object = "") -> Iterator[None]:
    """Renumber a `FrameError` about some of the frames, which have these `indices` in all of `source`."""
    try:
        yield
    except FrameError as error:
        raise FrameError(indices[error.index], error.cause, str(source) or error.source) from None


def frame_name(index: SupportsInt) -> str:
    """A frame's name in messages, clear whether one counts from 0 or from 1: ``the 3rd frame (index 2)``."""
    count = int(index) + 1
    ending = "th" if count % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(count % 10, "th")
    return f"the {count}{ending} frame (index {count - 1})"


def unknown(kind: str, value: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one."""
    choices = list(choices)
    nearest = difflib.get_close_matches(value, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which cannot be imported ({error}). "
            f"Install omfml-ase with its {extra!r} extra: pip install '.[{extra}]' in the source folder."
        ) from error
