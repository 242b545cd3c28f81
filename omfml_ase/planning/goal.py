"""A budget and an error, as users write and read them."""

import math
import re

from omfml_ase.importing.units import ENERGY, TIME, lookup
from qc_gen.base.errors import InputError

# Labels are converged to about this, in eV, so no time is spent on less.
FINEST_ERROR = 1e-5
# Why more time would not help.
NO_MORE_DIGITS = "the labels themselves are no more exact"
NO_MORE_FRAMES = "the levels have all the frames that are to be had, or that fit in memory"
_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*)", re.IGNORECASE)


def read_budget(value: object, name: str = "budget", kind: str = "CPU") -> float:
    """Seconds, from a number of them or from ``90s``, ``20m``, ``8h``, ``2d``. The others word the error."""
    return _quantity(value, TIME | {"m": 60.0, "d": 86400.0}, name, f"{kind} time above 0, such as 90s, 20m or 8h")


def read_error(value: object) -> float:
    """An error in eV, from a number of them or from ``5 meV``, ``1 kcal/mol``, ``1 kJ/mol``."""
    return _quantity(value, ENERGY, "target error", "a number of eV above 0, such as 0.005 or 5meV")


def _quantity(value: object, units: dict[str, float], name: str, remedy: str) -> float:
    match = _QUANTITY.fullmatch(str(value))
    factor = match and (lookup(match[2], units) if match[2] else 1.0)
    if not match or not factor or not 0 < (amount := float(match[1]) * factor) < math.inf:
        raise InputError(f"Cannot read the {name} {value!r}. Give {remedy}.")
    return amount


def duration(seconds: float) -> str:
    """A CPU time in the unit that suits it."""
    if seconds < 600:
        return f"{seconds:.1f} s" if seconds < 100 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
