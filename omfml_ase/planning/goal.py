"""A budget and an error, as users write them."""

import math
import re

from qc_gen.base.errors import InputError

_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*"
_SECONDS = {"": 1.0, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_ELECTRONVOLTS = {"": 1.0, "ev": 1.0, "mev": 1e-3, "kcal/mol": 0.0433641, "kj/mol": 0.0103643}


def read_budget(value: object) -> float:
    """CPU seconds, from a number of them or from ``90s``, ``20m``, ``8h``, ``2d``."""
    return _quantity(value, _SECONDS, "budget", "CPU time above 0, such as 90s, 20m or 8h")


def read_error(value: object) -> float:
    """An error in eV, from a number of them or from ``5 meV``, ``1 kcal/mol``, ``1 kJ/mol``."""
    return _quantity(value, _ELECTRONVOLTS, "target error", "a number of eV above 0, such as 0.005 or 5meV")


def _quantity(value: object, units: dict[str, float], name: str, remedy: str) -> float:
    match = re.fullmatch(rf"{_NUMBER}([a-z/]*)\s*", str(value).lower())
    if not match or match[2] not in units or not 0 < (amount := float(match[1]) * units[match[2]]) < math.inf:
        raise InputError(f"Cannot read the {name} {value!r}. Give {remedy}.")
    return amount


def duration(seconds: float) -> str:
    """A CPU time in the unit that suits it."""
    if seconds < 600:
        return f"{seconds:.1f} s" if seconds < 100 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
