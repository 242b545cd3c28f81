"""Errors that the user can mend. The command line prints them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """A file, option or structure that cannot be used. The message names the value, the cause and the remedy."""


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
